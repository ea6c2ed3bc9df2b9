"""Marginals of a batch of sequences, and the likelihood of their labels with its gradient."""

import numpy as np

include "chain/memory.pxi"
include "chain/unary.pxi"
include "chain/viterbi.pxi"
include "chain/forward_backward.pxi"
include "chain/sequence_loss.pxi"


def marginals(double[:, :, ::1] work, const int64_t[::1] starts, factors,
              double[::1] log_partitions):
    """See marginals.marginals. The entry of an empty sequence is left alone."""
    cdef Chain chain = chain_of(factors)
    cdef Py_ssize_t s, at
    with nogil:
        for s in range(starts.shape[0] - 1):
            at = starts[s] - starts[0]
            if starts[s + 1] > starts[s]:
                log_partitions[s] = forward_backward(
                    &chain, &work[0, at, 0], starts[s + 1] - starts[s], &work[1, 0, 0],
                    &work[2, 0, 0], &work[3, at, 0])


cdef void add_early_products(
    const Chain *chain, const double *forward, double *backward, Py_ssize_t length, double *products
) noexcept nogil:
    """Add α[i] ⊗ (e∘β)[i + 1] to each table but the last, clearing the rows of `backward` used."""
    cdef Py_ssize_t i, count = chain.links.n_labels, width = chain.links.width
    cdef Py_ssize_t early = min(length, chain.links.n_tables)
    for i in range(early - 1):
        fc_scatter_rows(
            products + i * count * width, backward + (i + 1) * width, width, chain.every_label,
            forward + i * width, count)
    memset(backward, 0, early * width * sizeof(double))


cdef int add_late_products(
    const Links *links, double *forward, double *backward, Py_ssize_t rows, double *products
) except -1 nogil:
    """Add the remaining products of a whole tile to the last table, as one matrix product."""
    cdef int count = <int>links.n_labels, width = <int>links.width, size
    cdef double one = 1.0
    cdef Py_ssize_t i = 1, work = 0
    products += (links.n_tables - 1) * count * width
    while i < rows:
        size = <int>min(rows - i, piece_rows(count, width))
        dgemm(
            "N", "T", &width, &count, &size, &one, backward + i * width, &width,
            forward + (i - 1) * width, &width, &one, products, &width)
        i += size
        heed_signals(&work, size * bigram_effort(links))
    return 0


def likelihood(batch, layout, const double[::1] theta, factors, const int32_t[::1] labels,
               const double[::1] weights, Py_ssize_t first, Py_ssize_t last, double[::1] gradient,
               double[:, :, ::1] work, double precision, double floor, double[::1] doubts):
    """Σ weight·(log Z − true score) over sequences first to last.

    Adds to any `gradient`, and gives each row's `doubts` its weight·(1 − p(true label)). A term is
    rounded by at most `precision` of itself plus `floor`.
    `work` is (4, rows, width), with rows for any sequence. As many as fit are taken at a time.
    """
    cdef Design design = design_of(batch, layout)
    cdef Chain chain = chain_of(factors)
    cdef const int64_t *starts = design.starts
    cdef Py_ssize_t i, s, stop, at, length, width = design.width
    cdef double[::1] products = np.zeros(design.intercept_at - design.transition_at)
    cdef double *unary = &work[0, 0, 0]
    cdef double *forward = &work[1, 0, 0]
    cdef double *backward = &work[2, 0, 0]
    cdef double *residual = &work[3, 0, 0]
    cdef double *bigrams = &products[0] if gradient is None else &gradient[design.transition_at]
    cdef double total = 0
    cdef Loss loss
    with nogil:
        while first < last:
            stop = first + 1
            while stop < last and starts[stop + 1] - starts[first] <= work.shape[1]:
                stop += 1
            unary_scores(&design, &theta[0], starts[first], starts[stop], unary)
            for s in range(first, stop):
                at, length = (starts[s] - starts[first]) * width, starts[s + 1] - starts[s]
                sequence_loss(
                    &chain, unary + at, &labels[starts[s]], length, forward + at, backward + at,
                    residual + at, weights[s], bigrams, precision, floor / weights[s], &loss)
                total += weights[s] * loss.value
                for i in range(starts[s], starts[s + 1]):
                    doubts[i] = -residual[(i - starts[first]) * width + labels[i]]
                if gradient is None:
                    continue
                add_early_products(&chain, forward + at, backward + at, length, &products[0])
                fc_add_row(&gradient[design.start_at], 1, residual + at, width)
                fc_add_row(&gradient[design.end_at], 1, residual + at + (length - 1) * width, width)
            if gradient is not None:
                add_late_products(
                    &chain.links, forward, backward, starts[stop] - starts[first], &products[0])
                scatter_unary(&design, residual, starts[first], starts[stop], &gradient[0])
            first = stop
        for at in range(products.shape[0]):
            bigrams[at] += products[at] * chain.factors[at]
    return total


include "chain/crf_dual.pxi"
