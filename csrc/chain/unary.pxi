# Unary scores of a batch's rows, and their adjoint. See chain/data/layout.py for the weights.

from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy
from scipy.linalg.cython_blas cimport dgemm

cdef extern from "lanes.h" nogil:
    void fc_prefetch(const void *address)
    void fc_add_row(double *y, double a, const double *x, Py_ssize_t width)
    void fc_gather_rows(
        double *out, const double *base, const double *table, Py_ssize_t width,
        const int32_t *rows, const double *values, Py_ssize_t count)
    void fc_scatter_rows(
        double *table, const double *row, Py_ssize_t width,
        const int32_t *rows, const double *values, Py_ssize_t count)
    void fc_gather_slots(
        double *out, const double *table, Py_ssize_t width,
        const int32_t *slots, const double *values, Py_ssize_t count)
    void fc_scatter_slots(
        double *table, const double *row, Py_ssize_t width,
        const int32_t *slots, const double *values, Py_ssize_t count)

cdef enum:
    PIECE = 1 << 26  # Multiply-adds between looks at Ctrl-C. It also keeps BLAS's sizes in 32 bits.
    SORTED = 64  # Stored entries taken at once.
    LOOKAHEAD = 24  # Stored entries between a prefetch and its use.

cdef struct Design:
    const int64_t *starts  # Sequence s has rows starts[s] to starts[s + 1].
    Py_ssize_t n_columns
    const double *dense  # NULL for sparse rows.
    const int64_t *indptr
    const int32_t *indices
    const double *values  # NULL if all are 1.
    Py_ssize_t n_stored
    Py_ssize_t row_size  # Stored entries in an average row.
    Py_ssize_t piece_rows
    Py_ssize_t n_labels
    Py_ssize_t width
    Py_ssize_t n_tables
    const int64_t *offsets  # NULL if every column has a full row of weights.
    const int32_t *slot_labels
    const int32_t *slot_index  # Set only by `training_design`.
    Py_ssize_t transition_at
    Py_ssize_t intercept_at
    Py_ssize_t start_at
    Py_ssize_t end_at
    bint fit_intercept
    bint label_major


cdef inline const double *doubles(const double[::1] array) except? NULL:
    if array is None or array.shape[0] == 0:
        return NULL
    return &array[0]


cdef inline const int32_t *ints(const int32_t[::1] array) except? NULL:
    if array is None or array.shape[0] == 0:
        return NULL
    return &array[0]


cdef inline const int64_t *longs(const int64_t[::1] array) except? NULL:
    if array is None or array.shape[0] == 0:
        return NULL
    return &array[0]


cdef Design design_of(batch, layout) except *:
    """Pointers into a Batch and its Layout, valid while those live."""
    cdef Design design
    design.starts = longs(batch.starts)
    design.n_columns = batch.n_features
    design.dense = doubles(None if batch.dense is None else batch.dense.reshape(-1))
    design.indptr = longs(batch.indptr)
    design.indices = ints(batch.indices)
    design.values = doubles(batch.values)
    design.n_stored = batch.n_stored
    design.row_size = batch.n_stored // max(batch.n_rows, 1)
    design.n_labels = layout.n_labels
    design.width = layout.width
    design.piece_rows = piece_rows(design.row_size, design.width)
    design.n_tables = layout.n_tables
    design.offsets = longs(layout.offsets)
    design.slot_labels = ints(layout.slot_labels)
    design.slot_index = NULL
    design.transition_at = layout.transition_at
    design.intercept_at = layout.intercept_at
    design.start_at = layout.start_at
    design.end_at = layout.end_at
    design.fit_intercept = layout.fit_intercept
    design.label_major = layout.label_major
    return design


cdef struct Sorted:
    # Stored entries of a row, by whether their weights are a full row or a list.
    int32_t full_at[SORTED]
    double full_values[SORTED]
    int32_t list_at[SORTED]
    int32_t list_end[SORTED]
    double list_values[SORTED]
    Py_ssize_t n_full, n_lists


cdef inline Py_ssize_t sort_entries(
    const Design *design, const double *weights, Py_ssize_t first, Py_ssize_t last, Sorted *out
) noexcept nogil:
    """Sort entries from `first` on without a branch, and return where that stopped."""
    cdef Py_ssize_t j, at, end, ahead, n_full = 0, n_lists = 0
    cdef double value
    last = min(last, first + SORTED)
    for j in range(first, last):
        if j + 2 * LOOKAHEAD < design.n_stored:
            fc_prefetch(design.offsets + design.indices[j + 2 * LOOKAHEAD])
            ahead = design.offsets[design.indices[j + LOOKAHEAD]]
            fc_prefetch(weights + ahead)
            fc_prefetch(design.slot_labels + ahead)
        at, end = design.offsets[design.indices[j]], design.offsets[design.indices[j] + 1]
        value = design.values[j] if design.values else 1.0
        out.full_at[n_full], out.full_values[n_full] = at, value
        out.list_at[n_lists], out.list_end[n_lists], out.list_values[n_lists] = at, end, value
        n_full += end - at == design.width
        n_lists += end - at != design.width
    out.n_full, out.n_lists = n_full, n_lists
    return last


cdef inline void listed_scores(
    const Design *design, const double *theta, Py_ssize_t row, double *out
) noexcept nogil:
    cdef Py_ssize_t j, slot, done = design.indptr[row]
    cdef Sorted entries
    while done < design.indptr[row + 1]:
        done = sort_entries(design, theta, done, design.indptr[row + 1], &entries)
        fc_gather_slots(
            out, theta, design.width, entries.full_at, entries.full_values, entries.n_full)
        for j in range(entries.n_lists):
            for slot in range(entries.list_at[j], entries.list_end[j]):
                out[design.slot_labels[slot]] += entries.list_values[j] * theta[slot]


cdef inline Py_ssize_t piece_rows(Py_ssize_t columns, Py_ssize_t width) noexcept nogil:
    """The rows to take at once in a product with a (columns, width) table."""
    return 64 + PIECE // ((columns + 16) * width)


cdef int unary_scores(
    const Design *design, const double *theta, Py_ssize_t first, Py_ssize_t last, double *out
) except -1 nogil:
    """out[i − first, k] = w[k]·x[i] + intercept[k] for rows first to last. Padding gets 0."""
    cdef Py_ssize_t work = 0
    while last - first > design.piece_rows:
        score_rows(design, theta, first, first + design.piece_rows, out)
        first, out = first + design.piece_rows, out + design.piece_rows * design.width
        heed_signals(&work, PIECE // 8)
    score_rows(design, theta, first, last, out)
    return 0


cdef void score_rows(
    const Design *design, const double *theta, Py_ssize_t first, Py_ssize_t last, double *out
) noexcept nogil:
    cdef int width = <int>design.width, columns = <int>design.n_columns
    cdef int rows = <int>(last - first)
    cdef int stride = columns if design.label_major else width
    cdef char order = b"T" if design.label_major else b"N"
    cdef const double *intercept = theta + design.intercept_at
    cdef double one = 1.0
    cdef Py_ssize_t i, at
    if design.indptr and not design.offsets:
        for i in range(first, last):
            at = design.indptr[i]
            fc_gather_rows(
                out + (i - first) * width, intercept, theta, width, design.indices + at,
                design.values + at if design.values else NULL, design.indptr[i + 1] - at)
        return
    for i in range(first, last):
        memcpy(out + (i - first) * width, intercept, width * sizeof(double))
        if design.offsets:
            listed_scores(design, theta, i, out + (i - first) * width)
    if design.dense:
        dgemm(
            &order, "N", &width, &rows, &columns, &one, <double *>theta, &stride,
            <double *>design.dense + first * columns, &columns, &one, out, &width)


cdef inline void listed_scatter(
    const Design *design, const double *residual, Py_ssize_t row, double *gradient
) noexcept nogil:
    cdef Py_ssize_t j, slot, done = design.indptr[row]
    cdef Sorted entries
    while done < design.indptr[row + 1]:
        done = sort_entries(design, gradient, done, design.indptr[row + 1], &entries)
        fc_scatter_slots(
            gradient, residual, design.width, entries.full_at, entries.full_values, entries.n_full)
        for j in range(entries.n_lists):
            for slot in range(entries.list_at[j], entries.list_end[j]):
                gradient[slot] += entries.list_values[j] * residual[design.slot_labels[slot]]


cdef inline int scatter_unary(
    const Design *design, const double *residual, Py_ssize_t first, Py_ssize_t last,
    double *gradient,
) except -1 nogil:
    """Add residual[i − first, k]·x[i] to w[k], and the residual to the intercept.

    The residual's padding must be 0. Closed slots are written too: see Layout.project. The
    layout must not be label-major.
    """
    cdef Py_ssize_t work = 0
    while last - first > design.piece_rows:
        scatter_rows(design, residual, first, first + design.piece_rows, gradient)
        first, residual = first + design.piece_rows, residual + design.piece_rows * design.width
        heed_signals(&work, PIECE // 8)
    scatter_rows(design, residual, first, last, gradient)
    return 0


cdef inline void scatter_rows(
    const Design *design, const double *residual, Py_ssize_t first, Py_ssize_t last,
    double *gradient,
) noexcept nogil:
    cdef int width = <int>design.width, columns = <int>design.n_columns
    cdef int rows = <int>(last - first)
    cdef double one = 1.0
    cdef Py_ssize_t i, at
    for i in range(first, last):
        fc_add_row(gradient + design.intercept_at, 1.0, residual + (i - first) * width, width)
        if design.offsets:
            listed_scatter(design, residual + (i - first) * width, i, gradient)
        elif design.indptr:
            at = design.indptr[i]
            fc_scatter_rows(
                gradient, residual + (i - first) * width, width, design.indices + at,
                design.values + at if design.values else NULL, design.indptr[i + 1] - at)
    if design.dense:
        dgemm(
            "N", "T", &width, &columns, &rows, &one, <double *>residual, &width,
            <double *>design.dense + first * columns, &columns, &one, gradient, &width)
