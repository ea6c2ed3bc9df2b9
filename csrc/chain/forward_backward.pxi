# Marginals and the log partition function of a chain, from its table of scores.

from libc.math cimport log
from libc.string cimport memset

cdef extern from "chain/sum_product.h" nogil:
    void fc_exp_inplace(double *x, Py_ssize_t n)
    double fc_subtract_max(double *out, const double *row, Py_ssize_t width)
    double fc_forward_row(double *a, double *e, double scale, double lift, Py_ssize_t width)
    double fc_backward_row(double *b, double *e, const double *a, Py_ssize_t width)
    void fc_flush_and_scale(double *x, double least, double scale, Py_ssize_t n)

# Products of probabilities can underflow and so lose a path that later turns out to be the best.
# LIFT, added to each forward entry, outweighs any such loss, so the true partition function lies
# between the computed one and that without the lifted paths. Their share is LIFT·Σβ: while Σβ
# stays below MAX_BACKWARD it is under NEGLIGIBLE, and otherwise logarithms take over.
cdef double LIFT = 1e-200
cdef double MAX_BACKWARD = 1e100
cdef double NEGLIGIBLE = 1e-80

cdef enum:
    STRETCH = 128  # Rows exponentiated at once, which are still in cache when they are used.

cdef struct Chain:
    Links links
    const double *shifts  # The largest entry of each table of transitions.
    const double *factors  # E = exp(transition − shift), with padding 0.
    const double *transposed  # Eᵀ.
    const int32_t *every_label  # 0, 1, 2, ...
    const double *zeros


cdef Chain chain_of(factors) except *:
    """Pointers into a marginals.Factors, valid while it lives."""
    return Chain(
        links_of(factors.transition, factors.start, factors.end), doubles(factors.shifts),
        doubles(factors.forward.reshape(-1)), doubles(factors.backward.reshape(-1)),
        ints(factors.every_label), doubles(factors.zeros))


cdef inline void multiply(
    const Chain *chain, const double *tables, Py_ssize_t i, const double *row, double *out
) noexcept nogil:
    """out = row · (the table of `tables` between positions i and i + 1)."""
    cdef const Links *links = &chain.links
    fc_gather_rows(
        out, chain.zeros, tables + (table_at(links, i) - links.transition), links.width,
        chain.every_label, row, links.n_labels)


cdef inline double exponentiate(
    const double *unary, Py_ssize_t rows, Py_ssize_t width, double *out
) noexcept nogil:
    """out = exp(unary − each row's maximum). Returns the sum of the maxima."""
    cdef Py_ssize_t i
    cdef double total = 0
    for i in range(rows):
        total += fc_subtract_max(out + i * width, unary + i * width, width)
    fc_exp_inplace(out, rows * width)
    return total


cdef bint sum_products(
    const Chain *chain, const double *unary, Py_ssize_t length, double *forward, double *backward,
    double *marginals, double *log_partition,
) except -1 nogil:
    """Forward-backward on rescaled probabilities. False if underflow may have mattered.

    With e[i] = exp(unary[i] − max) / Σα[i − 1]:  α[i] = (α[i − 1]·E)∘e[i],  β[i − 1] = E·(e∘β)[i].
    `forward` gets α and `backward` e∘β, so bigram (i, i + 1) has marginals E∘(α[i] ⊗ (e∘β)[i + 1]).
    """
    cdef Py_ssize_t i, k, at, work = 0, width = chain.links.width
    cdef double total = 0, mass = 1, product = 1
    for k in range(width):
        forward[k] = 1
    for i in range(length):
        at = i * width
        if i % STRETCH == 0:
            total += exponentiate(unary + at, min(length - i, STRETCH), width, backward + at)
        heed_signals(&work, bigram_effort(&chain.links))
        if i:
            multiply(chain, chain.factors, i - 1, forward + at - width, forward + at)
            total += chain.shifts[min(i, chain.links.n_tables) - 1]
        mass = fc_forward_row(forward + at, backward + at, 1 / mass, LIFT, width)
        product *= mass
        if not 1e-100 < product < 1e100:
            total, product = total + log(product), 1
    log_partition[0] = total + log(product)
    for k in range(width):
        marginals[(length - 1) * width + k] = 1 / mass
    for i in range(length - 1, -1, -1):
        at = i * width
        if not fc_backward_row(marginals + at, backward + at, forward + at, width) < MAX_BACKWARD:
            return False
        heed_signals(&work, bigram_effort(&chain.links))
        if i:
            multiply(chain, chain.transposed, i - 1, backward + at, marginals + at - width)
    return True


cdef inline double log_sum(
    const double *row, const double *column, Py_ssize_t stride, Py_ssize_t count, double *shares
) noexcept nogil:
    """log Σ_j exp(row[j] + column[j·stride]), with each term's share of it in `shares`."""
    cdef Py_ssize_t j = best_sum(row, column, stride, count)
    cdef double top = row[j] + column[j * stride], total = 0
    if top == -INFINITY:
        memset(shares, 0, count * sizeof(double))
        return top
    for j in range(count):
        shares[j] = (row[j] + column[j * stride]) - top
    fc_exp_inplace(shares, count)
    for j in range(count):
        total += shares[j]
    fc_flush_and_scale(shares, 0, 1 / total, count)
    return top + log(total)


cdef double sum_logarithms(
    const Chain *chain, const double *unary, Py_ssize_t length, double *forward, double *shares,
    double *marginals, const int32_t *labels, double weight, double *bigrams,
) except? -1 nogil:
    """The same for any scores, at K² exponentials a position. Returns the log partition function.

    The backward pass hands each label's marginal to its predecessors in proportion to their
    forward terms, so marginals sum to 1 whatever was rounded. Unless `labels` is NULL, `weight`
    times each wrong bigram's marginal moves in `bigrams` from the true one to it.
    """
    cdef const Links *links = &chain.links
    cdef Py_ssize_t i, j, k, work = 0, count = links.n_labels, width = links.width
    cdef double *row = forward
    cdef const double *table
    cdef double *counts
    cdef double mass, total = 0
    memset(marginals, 0, length * width * sizeof(double))
    for i in range(length):
        row = forward + i * width
        memcpy(row, unary + i * width, width * sizeof(double))
        if i:
            for k in range(count):
                row[k] += log_sum(row - width, table_at(links, i - 1) + k, width, count, shares)
        mass = fc_subtract_max(row, row, width)
        if mass == -INFINITY:
            return mass
        total += mass
        heed_signals(&work, count * (count + 8))
    total += log_sum(row, chain.zeros, 1, count, marginals + (length - 1) * width)
    for i in range(length - 2, -1, -1):
        table = table_at(links, i)
        heed_signals(&work, count * (count + 8))
        for k in range(count):
            mass = marginals[(i + 1) * width + k]
            if mass == 0:
                continue
            log_sum(forward + i * width, table + k, width, count, shares)
            for j in range(count):
                marginals[i * width + j] += mass * shares[j]
                if labels and (j != labels[i] or k != labels[i + 1]):
                    counts = bigrams + (table - links.transition)
                    counts[j * width + k] += weight * mass * shares[j]
                    counts[labels[i] * width + labels[i + 1]] -= weight * mass * shares[j]
    return total


cdef void add_edges(const Links *links, double *unary, Py_ssize_t length) noexcept nogil:
    """Give `unary` the start and end scores, and -inf as its padding."""
    cdef Py_ssize_t i, k, width = links.width
    for k in range(links.n_labels):
        unary[k] += links.start[k]
        unary[(length - 1) * width + k] += links.end[k]
    for i in range(length if links.n_labels < width else 0):
        for k in range(links.n_labels, width):
            unary[i * width + k] = -INFINITY


cdef double forward_backward(
    const Chain *chain, double *unary, Py_ssize_t length, double *forward, double *backward,
    double *marginals,
) except? -1 nogil:
    """Fill `marginals` for length ≥ 1. Returns log Z, which is -inf without a feasible path."""
    cdef double log_partition
    add_edges(&chain.links, unary, length)
    if not sum_products(chain, unary, length, forward, backward, marginals, &log_partition):
        log_partition = sum_logarithms(
            chain, unary, length, forward, backward, marginals, NULL, 0, NULL)
    fc_flush_and_scale(marginals, NEGLIGIBLE, 1, length * chain.links.width)
    return log_partition
