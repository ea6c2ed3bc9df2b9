# Buffers that grow inside nogil code, and Ctrl-C inside a long call.

from cpython.exc cimport PyErr_CheckSignals
from libc.stdlib cimport calloc, free, realloc


cdef void *zeros(Py_ssize_t count, size_t item) except NULL nogil:
    cdef void *memory = calloc(count + 1, item)
    if not memory:
        with gil:
            raise MemoryError()
    return memory


cdef void *resized(void *memory, Py_ssize_t count, size_t item) except NULL nogil:
    """`memory` with room for `count` items. If that fails, `memory` stays valid."""
    memory = realloc(memory, (count + 1) * item)
    if not memory:
        with gil:
            raise MemoryError()
    return memory


cdef inline int heed_signals(Py_ssize_t *work, Py_ssize_t more) except -1 nogil:
    """Count `more` steps of a few nanoseconds, and raise KeyboardInterrupt if one is due."""
    work[0] += more
    if work[0] > 1 << 23:
        work[0] = 0
        with gil:
            PyErr_CheckSignals()
    return 0
