"""Label sequences as integer codes, in one walk over the Python objects."""

from cpython.dict cimport PyDict_GetItemWithError
from cpython.object cimport PyObject
from libc.stdint cimport int32_t, int64_t

import numpy as np

cdef object ARRAY = np.ndarray

cdef enum:
    UNSET = -2
    QUICK_CHARACTERS = 256


cdef inline int32_t code_of(label, dict codes, bint learn) except UNSET:
    cdef PyObject *found = PyDict_GetItemWithError(codes, label)
    if found:
        return <object>found
    return codes.setdefault(label, len(codes)) if learn else -1


def encode(list sequences, dict codes, bint learn):
    """The joined `codes` of all labels, and where each sequence starts among them.

    Any other label is added to `codes` if `learn`, and otherwise gets -1.
    """
    cdef Py_ssize_t s, at, count = len(sequences)
    cdef int64_t[::1] starts
    cdef int32_t[::1] out
    cdef int32_t known[QUICK_CHARACTERS]
    cdef Py_UCS4 character
    starts = offsets = np.zeros(count + 1, np.int64)
    for s in range(count):
        starts[s + 1] = starts[s] + len(sequences[s])
    out = joined = np.empty(starts[count], np.int32)
    for at in range(QUICK_CHARACTERS):
        known[at] = UNSET
    for s in range(count):
        sequence, at = sequences[s], starts[s]
        if type(sequence) is str:
            for character in <str>sequence:
                if character >= QUICK_CHARACTERS:
                    out[at] = code_of(character, codes, learn)
                else:
                    if known[character] == UNSET:
                        known[character] = code_of(character, codes, learn)
                    out[at] = known[character]
                at += 1
            continue
        # Python's own scalars hash much faster than numpy's.
        if type(sequence) is ARRAY and sequence.dtype.kind not in "mM":
            sequence = sequence.tolist()
        for label in sequence:
            if at < starts[s + 1]:
                out[at] = code_of(label, codes, learn)
            at += 1
        if at != starts[s + 1]:
            raise TypeError(f"a {type(sequence).__name__} gives other items than its length counts")
    return joined, offsets
