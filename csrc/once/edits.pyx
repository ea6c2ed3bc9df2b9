"""Levenshtein distances between sequences of any two lengths."""

from libc.stdint cimport int64_t

import numpy as np

include "chain/memory.pxi"
include "chain/distance.pxi"


def total_distance(const int32_t[::1] a, const int64_t[::1] a_starts, const int32_t[::1] b,
                   const int64_t[::1] b_starts, Py_ssize_t n_labels):
    """The sum over the pairs of sequences in two batches of codes below `n_labels`."""
    cdef Py_ssize_t most = max(np.diff(a_starts).max(), np.diff(b_starts).max())
    cdef uint64_t[::1] matches = np.zeros(n_labels, np.uint64)
    cdef int8_t[::1] across = np.empty(most, np.int8)
    cdef int32_t[::1] padded = np.zeros(most, np.int32)
    cdef const int32_t[::1] longer, shorter
    cdef Py_ssize_t s, c, radius, distance, total = 0
    for s in range(a_starts.shape[0] - 1):
        longer, shorter = a[a_starts[s]:a_starts[s + 1]], b[b_starts[s]:b_starts[s + 1]]
        if longer.shape[0] < shorter.shape[0]:
            longer, shorter = shorter, longer
        for c in range(shorter.shape[0]):
            padded[c] = shorter[c]
        distance, radius = longer.shape[0], 64 + longer.shape[0] - shorter.shape[0]
        while shorter.shape[0]:
            # Fill the square table, then step back along its last row over the padding.
            with nogil:
                distance = banded_distance(
                    &longer[0], &padded[0], longer.shape[0], radius, &matches[0], &across[0])
            for c in range(shorter.shape[0], longer.shape[0]):
                distance -= across[c]
            if distance <= radius:  # An alignment that leaves the band costs more.
                break
            radius = min(4 * radius, distance)
        total += distance
    return total
