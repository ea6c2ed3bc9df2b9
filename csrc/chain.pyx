"""Scores and best paths of a batch of sequences."""

from libc.stdint cimport uint8_t

import numpy as np

include "chain/memory.pxi"
include "chain/unary.pxi"
include "chain/viterbi.pxi"


def scores(batch, layout, const double[::1] theta, Py_ssize_t first, Py_ssize_t last,
           double[:, ::1] out):
    """Write the unary scores of rows first to last into `out`."""
    cdef Design design = design_of(batch, layout)
    if last > first:
        with nogil:
            unary_scores(&design, &theta[0], first, last, &out[0, 0])


def scatter(batch, layout, const double[:, ::1] residual, Py_ssize_t first, Py_ssize_t last,
            double[::1] gradient):
    """Add the adjoint of `scores` at `residual` to `gradient`."""
    cdef Design design = design_of(batch, layout)
    if last > first:
        with nogil:
            scatter_unary(&design, &residual[0, 0], first, last, &gradient[0])


def viterbi(double[:, ::1] unary, const int64_t[::1] starts, transition, start, end,
            int32_t[::1] paths, double[::1] totals):
    """Decode each sequence of `unary`, which is overwritten. Its first row is row starts[0]."""
    cdef Links links = links_of(transition, start, end)
    cdef Py_ssize_t s, at, length
    with nogil:
        for s in range(starts.shape[0] - 1):
            at, length = starts[s] - starts[0], starts[s + 1] - starts[s]
            totals[s] = 0.0
            if length:
                totals[s] = best_path(&links, &unary[at, 0], length, &unary[at, 0], &paths[at])


def decode(const double[:, ::1] unary, transition, start, end, double[:, ::1] prefix,
           int32_t[::1] path):
    """Fill `prefix` and `path` for one unpadded sequence of length ≥ 1, and return the score."""
    cdef Links links = links_of(transition, start, end)
    with nogil:
        score = best_path_by(
            &links, &unary[0, 0], unary.shape[1], unary.shape[0], &prefix[0, 0], &path[0])
    return score


def compress(const double[:, ::1] dense, int64_t[::1] counts):
    """The column indices and values of the non-zeros, and into `counts` how many each row has."""
    indices = np.empty(dense.shape[0] * dense.shape[1] + 1, np.int32)
    cdef int32_t[::1] columns = indices
    cdef double[::1] kept
    cdef Py_ssize_t i, j, before, stored = 0
    with nogil:
        for i in range(dense.shape[0]):
            before = stored
            for j in range(dense.shape[1]):
                columns[stored] = <int32_t>j
                stored += dense[i, j] != 0
            counts[i] = stored - before
    kept = values = np.empty(stored)
    with nogil:
        stored = 0
        for i in range(dense.shape[0]):
            for j in range(stored, stored + counts[i]):
                kept[j] = dense[i, columns[j]]
            stored += counts[i]
    return indices[:stored].copy(), values


def mark_pairs(batch, const int32_t[::1] labels, uint8_t[:, ::1] seen):
    """Set bit k of seen[f] wherever column f is non-zero in a row with label k."""
    cdef const int64_t *indptr = longs(batch.indptr)
    cdef const int32_t *indices = ints(batch.indices)
    cdef const double *values = doubles(batch.values)
    cdef Py_ssize_t i, j
    with nogil:
        for i in range(labels.shape[0]):
            for j in range(indptr[i], indptr[i + 1]):
                if not values or values[j] != 0:
                    seen[indices[j], labels[i] >> 3] |= 1 << (labels[i] & 7)


def add_columns(batch, const double[::1] factors, bint squared, double[::1] out):
    """out[f] += Σ factors[i]·|x[i, f]|, or the same with x², over all rows."""
    cdef const int64_t *indptr = longs(batch.indptr)
    cdef const int32_t *indices = ints(batch.indices)
    cdef const double *values = doubles(batch.values)
    cdef const double *dense = doubles(None if batch.dense is None else batch.dense.reshape(-1))
    cdef Py_ssize_t i, j, count = out.shape[0]
    cdef double size, factor
    with nogil:
        for i in range(factors.shape[0]):
            factor = factors[i]
            if not indptr:
                for j in range(count):
                    size = abs(dense[i * count + j])
                    out[j] += factor * size * (size if squared else 1.0)
                continue
            for j in range(indptr[i], indptr[i + 1]):
                size = abs(values[j]) if values else 1.0
                out[indices[j]] += factor * size * (size if squared else 1.0)
