# The best path through a table of scores.

from libc.math cimport INFINITY
from libc.stdint cimport int32_t
from libc.string cimport memcpy, memset

cdef extern from "lanes.h" nogil:
    void fc_max_plus(
        double *out, const double *base, const double *previous, const double *table,
        Py_ssize_t width, Py_ssize_t count)

cdef struct Links:
    Py_ssize_t n_labels
    Py_ssize_t width
    Py_ssize_t n_tables
    const double *transition  # (n_tables, n_labels, width); the last table repeats.
    const double *start
    const double *end


cdef Links links_of(const double[:, :, ::1] transition, const double[::1] start,
                    const double[::1] end) except *:
    return Links(
        transition.shape[1], transition.shape[2], transition.shape[0],
        &transition[0, 0, 0], &start[0], &end[0])


cdef inline const double *table_at(const Links *links, Py_ssize_t i) noexcept nogil:
    """The bigram scores from position i to i + 1."""
    return links.transition + min(i, links.n_tables - 1) * links.n_labels * links.width


cdef inline Py_ssize_t bigram_effort(const Links *links) noexcept nogil:
    """One position's bigrams, in the steps of `heed_signals`."""
    return 8 + (links.n_labels * links.width >> 4)


cdef inline int32_t best_sum(
    const double *row, const double *column, Py_ssize_t stride, Py_ssize_t count
) noexcept nogil:
    """The first j that maximises row[j] + column[j·stride]."""
    cdef Py_ssize_t j, best = 0
    cdef double score, top = -INFINITY
    for j in range(count):
        score = row[j] + column[j * stride]
        best = j if score > top else best
        top = score if score > top else top
    return <int32_t>best


cdef inline double best_path(
    const Links *links, const double *unary, Py_ssize_t length, double *prefix, int32_t *path
) except? -1 nogil:
    """Viterbi, for length ≥ 1: fill `path` and return its score. `prefix` may be `unary`."""
    return best_path_by(links, unary, links.width, length, prefix, path)


cdef inline double best_path_by(
    const Links *links, const double *unary, Py_ssize_t stride, Py_ssize_t length, double *prefix,
    int32_t *path,
) except? -1 nogil:
    """`best_path` for rows `stride` apart, which need no padding if `prefix` is another table.

    prefix[i, k] = unary[i, k] + max_j (prefix[i − 1, j] + transition[j, k]). No back pointers are
    kept: finding the one argmax that the path needs costs a column, not a table.
    """
    cdef Py_ssize_t i, k, count = links.n_labels, width = links.width, work = 0
    cdef double *row = prefix
    cdef const double *scores
    for k in range(stride):
        row[k] = unary[k] + links.start[k]
    for i in range(1, length):
        scores = unary + i * stride
        # The next row serves as padding, which nothing reads back. The last rows have none.
        if (length - i) * stride < width:
            memset(row + width, 0, width * sizeof(double))
            scores = <double *>memcpy(row + width, scores, stride * sizeof(double))
        fc_max_plus(row + width, scores, row, table_at(links, i - 1), width, count)
        row += width
        heed_signals(&work, bigram_effort(links))
    k = path[length - 1] = best_sum(row, links.end, 1, count)
    cdef double score = row[k] + links.end[k]
    for i in range(length - 2, -1, -1):
        row -= width
        k = path[i] = best_sum(row, table_at(links, i) + k, width, count)
        heed_signals(&work, count)
    return score
