# One label's weights against one row: what a step between two labellings touches.
#
# A cell is position·width + label, in the sequence that starts at row `first`.
# `reach` scales a step: one factor for each column, then one for each slot past the unary part.

from libc.stdint cimport uint32_t

cdef extern from "lanes.h" nogil:
    double fc_dot(const double *x, const double *y, Py_ssize_t count)
    uint32_t fc_count_bits(uint32_t bits)


cdef Design training_design(problem) except *:
    cdef Design design = design_of(problem.batch, problem.layout)
    design.slot_index = ints(problem.layout.slot_index)
    return design


cdef inline Py_ssize_t slot_of(
    const Design *design, Py_ssize_t j, Py_ssize_t label, double *value
) noexcept nogil:
    """The slot for stored entry j and `label`, and the entry's value.

    A closed pair gets the value 0 and the slot of the intercept. That needs no branch, and a branch
    here would be mispredicted half of the time.
    """
    cdef Py_ssize_t column = design.indices[j]
    value[0] = design.values[j] if design.values else 1.0
    if not design.slot_index:
        return column * design.width + label
    cdef const int32_t *entry = design.slot_index + 2 * (
        column * ((design.n_labels + 31) >> 5) + (label >> 5))
    cdef uint32_t mask = entry[0], first = entry[1], is_open = mask >> (label & 31) & 1
    cdef uint32_t before = (mask | -(first & 1)) & ((<uint32_t>1 << (label & 31)) - 1)
    cdef uint32_t slot = (first >> 1) + fc_count_bits(before)
    value[0] *= is_open
    return slot & -is_open | <uint32_t>(design.intercept_at + label) & (is_open - 1)


cdef inline double cell_score(
    const Design *design, const double *theta, Py_ssize_t first, uint32_t cell
) noexcept nogil:
    """w[label]·x[row] + intercept[label]."""
    cdef Py_ssize_t j, slot, count = design.n_columns
    cdef Py_ssize_t row = first + cell // <uint32_t>design.width
    cdef Py_ssize_t label = cell % <uint32_t>design.width
    cdef double value, other = 0, total = theta[design.intercept_at + label]
    if not design.indptr:
        return total + fc_dot(design.dense + row * count, theta + label * count, count)
    for j in range(design.indptr[row], design.indptr[row + 1]):
        slot = slot_of(design, j, label, &value)
        # Two sums in turn, so that an addition does not wait for the one before it.
        total, other = other, total + theta[slot] * value
    return total + other


cdef inline void cell_add(
    const Design *design, double *theta, Py_ssize_t first, uint32_t cell, double step,
    const double *reach,
) noexcept nogil:
    """Add step·reach·x[row] to w[label], and likewise to its intercept."""
    cdef Py_ssize_t j, slot, count = design.n_columns
    cdef Py_ssize_t row = first + cell // <uint32_t>design.width
    cdef Py_ssize_t label = cell % <uint32_t>design.width, bias = design.intercept_at + label
    cdef const double *x
    cdef double value
    theta[bias] += step * reach[count + bias - design.transition_at]
    if not design.indptr:
        x, theta = design.dense + row * count, theta + label * count
        for j in range(count):
            theta[j] += step * reach[j] * x[j]
        return
    for j in range(design.indptr[row], design.indptr[row + 1]):
        slot = slot_of(design, j, label, &value)
        theta[slot] += step * reach[design.indices[j]] * value


cdef inline void cell_clear(
    const Design *design, double *theta, Py_ssize_t first, uint32_t cell
) noexcept nogil:
    """Zero every weight that `cell_add` may have changed."""
    cdef Py_ssize_t j, count = design.n_columns
    cdef Py_ssize_t row = first + cell // <uint32_t>design.width
    cdef Py_ssize_t label = cell % <uint32_t>design.width
    cdef double value
    theta[design.intercept_at + label] = 0
    if not design.indptr:
        memset(theta + label * count, 0, count * sizeof(double))
        return
    for j in range(design.indptr[row], design.indptr[row + 1]):
        theta[slot_of(design, j, label, &value)] = 0


# The features of a labelling minus those of the truth are a list of pairs (added, removed): first
# of cells, and then of the slots of θ for bigrams, the start and the end.

cdef struct Pair:
    int32_t added
    int32_t removed


cdef Py_ssize_t cell_pairs(
    const Design *design, const int32_t *truth, const int32_t *path, Py_ssize_t length, Pair *out
) noexcept nogil:
    """Write the pairs of cells, and return how many. `out` has room for length + 1."""
    cdef Py_ssize_t i, count = 0
    for i in range(length):
        out[count] = Pair(i * design.width + path[i], i * design.width + truth[i])
        count += path[i] != truth[i]
    return count


cdef Py_ssize_t link_pairs(
    const Design *design, const int32_t *truth, const int32_t *path, Py_ssize_t length, Pair *out
) noexcept nogil:
    """Write the pairs of slots, and return how many. `out` has room for length + 1."""
    cdef Py_ssize_t i, table, width = design.width, count = path[0] != truth[0]
    out[0] = Pair(design.start_at + path[0], design.start_at + truth[0])
    for i in range(length - 1):
        table = design.transition_at + min(i, design.n_tables - 1) * design.n_labels * width
        out[count].added = table + path[i] * width + path[i + 1]
        out[count].removed = table + truth[i] * width + truth[i + 1]
        count += out[count].added != out[count].removed
    out[count] = Pair(design.end_at + path[length - 1], design.end_at + truth[length - 1])
    return count + (path[length - 1] != truth[length - 1])


cdef inline double pair_sum(const double *values, const Pair *pairs, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t j
    cdef double total = 0.0
    for j in range(n):
        total += values[pairs[j].added] - values[pairs[j].removed]
    return total


cdef inline void add_links(
    const Design *design, double *theta, const Pair *pairs, Py_ssize_t count, double step,
    const double *reach,
) noexcept nogil:
    cdef Py_ssize_t j, shift = design.n_columns - design.transition_at
    for j in range(count):
        theta[pairs[j].added] += step * reach[shift + pairs[j].added]
        theta[pairs[j].removed] -= step * reach[shift + pairs[j].removed]


cdef void add_labelling(
    const Design *design, double *theta, Py_ssize_t first_row, const Pair *pairs,
    Py_ssize_t n_cells, Py_ssize_t n_links, double step, const double *reach,
) noexcept nogil:
    """θ += step·reach·(the labelling's features − the truth's)."""
    cdef Py_ssize_t j
    for j in range(n_cells):
        cell_add(design, theta, first_row, pairs[j].added, step, reach)
        cell_add(design, theta, first_row, pairs[j].removed, -step, reach)
    add_links(design, theta, pairs + n_cells, n_links, step, reach)


cdef Links links_in(const Design *design, const double *theta) noexcept nogil:
    """The links of a θ that holds -inf for padding and for what is forbidden."""
    return Links(
        design.n_labels, design.width, design.n_tables, theta + design.transition_at,
        theta + design.start_at, theta + design.end_at)


cdef inline Py_ssize_t effort(
    const Design *design, Py_ssize_t rows, Py_ssize_t pairs
) noexcept nogil:
    """The work of scoring and decoding `rows` and of stepping on `pairs`, for `heed_signals`."""
    return (rows * design.width // 8 + pairs + 1) * (design.row_size + design.width) // 2
