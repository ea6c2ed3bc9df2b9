# Buffers that grow inside nogil code, and Ctrl-C inside a long call.

from cpython.exc cimport PyErr_CheckSignals
from libc.stdlib cimport calloc, free, realloc

from fastcvx._core.threads import checkpoint


cdef inline void *zeros(Py_ssize_t count, size_t item) except NULL nogil:
    cdef void *memory = calloc(count + 1, item)
    if not memory:
        with gil:
            raise MemoryError()
    return memory


cdef inline void *resized(void *memory, Py_ssize_t count, size_t item) except NULL nogil:
    """`memory` with room for `count` items. If that fails, `memory` stays valid."""
    memory = realloc(memory, (count + 1) * item)
    if not memory:
        with gil:
            raise MemoryError()
    return memory


cdef inline int heed_signals(Py_ssize_t *work, Py_ssize_t more) except -1 nogil:
    """Count `more` steps of a few nanoseconds, and raise if the call has been interrupted."""
    work[0] += more
    if work[0] > 1 << 23:
        work[0] = 0
        with gil:
            PyErr_CheckSignals()
            checkpoint()  # Only the main thread sees signals.
    return 0
