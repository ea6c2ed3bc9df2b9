# −log p(true labels) of one sequence, and its derivatives by the scores.

from libc.math cimport fabs, isfinite, log1p

cdef extern from "chain/sum_product.h" nogil:
    double fc_row_sum(const double *row, Py_ssize_t width)

cdef double ULPS = 2.0 ** -51  # Of the terms of a sum, by which it is rounded.

cdef struct Loss:
    double value
    double size  # Of the scores that it sums.


cdef double conditional_loss(
    const Chain *chain, const double *forward, const int32_t *labels, Py_ssize_t length,
    double *shares,
) noexcept nogil:
    """Σ −log p(yᵢ | yᵢ₊₁) from the `forward` of `sum_logarithms`. No term is negative."""
    cdef const Links *links = &chain.links
    cdef Py_ssize_t i, j, width = links.width
    cdef const double *column
    cdef double whole, others, total = 0
    for i in range(length):
        column, j = chain.zeros, 0
        if i + 1 < length:
            column, j = table_at(links, i) + labels[i + 1], width
        whole = log_sum(forward + i * width, column, j, links.n_labels, shares)
        whole -= forward[i * width + labels[i]] + column[labels[i] * j]
        others = shares[labels[i]] = 0
        for j in range(links.n_labels):
            others += shares[j]
        total += -log1p(-others) if others < 0.5 else whole
    return total


cdef int sequence_loss(
    const Chain *chain, double *unary, const int32_t *labels, Py_ssize_t length, double *forward,
    double *backward, double *residual, double weight, double *bigrams, double precision,
    double floor, Loss *loss,
) except -1 nogil:
    """Fill `loss`, and `residual` with weight·(marginals − truth), for length ≥ 1.

    `bigrams` gains the same for bigrams, but for the products that `sum_products` leaves in
    `forward` and `backward`. `unary` goes through `add_edges`. The quick log Z − true score is
    taken only if its rounding is within `precision` of itself plus `floor`.
    """
    cdef const Links *links = &chain.links
    cdef Py_ssize_t i, at, width = links.width, cells = length * width
    cdef double term, score = 0, size = length, least = NEGLIGIBLE
    add_edges(links, unary, length)
    for i in range(length):
        term = table_at(links, i - 1)[labels[i - 1] * width + labels[i]] if i else 0.0
        score += term + unary[i * width + labels[i]]
        size += fabs(term) + fabs(unary[i * width + labels[i]])
    loss.size = size
    if (sum_products(chain, unary, length, forward, backward, residual, &term)
            and ULPS * size <= precision * (term - score + floor)):
        loss.value = term - score
        if weight != 1:
            fc_flush_and_scale(backward, 0, weight, cells)
        for i in range(1, length):
            at = table_at(links, i - 1) - links.transition
            bigrams[at + labels[i - 1] * width + labels[i]] -= weight
    else:
        loss.value = INFINITY
        if isfinite(sum_logarithms(
                chain, unary, length, forward, backward, residual, labels, weight, bigrams)):
            loss.value = conditional_loss(chain, forward, labels, length, backward)
        least = 0
        memset(forward, 0, cells * sizeof(double))
        memset(backward, 0, cells * sizeof(double))
    # p − 1 would lose the digits of a small residual, which a large feature multiplies.
    for i in range(length):
        residual[i * width + labels[i]] = 0
    fc_flush_and_scale(residual, least, weight, cells)
    for i in range(length):
        residual[i * width + labels[i]] = -fc_row_sum(residual + i * width, width)
    return 0
