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
    cdef const int32_t *longer
    cdef const int32_t *shorter
    cdef Py_ssize_t s, c, rows, columns, radius, distance, total = 0, work = 0
    with nogil:
        for s in range(a_starts.shape[0] - 1):
            rows, columns = a_starts[s + 1] - a_starts[s], b_starts[s + 1] - b_starts[s]
            if not rows or not columns:
                total += rows + columns
                continue
            longer, shorter = &a[a_starts[s]], &b[b_starts[s]]
            if rows < columns:
                longer, shorter, rows, columns = shorter, longer, columns, rows
            while columns and longer[0] == shorter[0]:
                longer, shorter, rows, columns = longer + 1, shorter + 1, rows - 1, columns - 1
            while columns and longer[rows - 1] == shorter[columns - 1]:
                rows, columns = rows - 1, columns - 1
            for c in range(columns):
                padded[c] = shorter[c]
            distance, radius = rows, 64 + rows - columns
            while columns:
                # Fill the square table, then step back along its last row over the padding.
                distance = banded_distance(
                    longer, &padded[0], rows, radius, &matches[0], &across[0])
                for c in range(columns, rows):
                    distance -= across[c]
                if distance <= radius:  # An alignment that leaves the band costs more.
                    break
                radius = min(4 * radius, distance)
            total += distance
            heed_signals(&work, rows * (1 + distance // 32))
    return total
