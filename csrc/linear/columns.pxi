cdef enum:
    COLUMN_ROWS = 512


cdef int add_moments_by_column(Matrix matrix, Frame frame, Size start, Size stop,
                               const double[::1] weights, double[:, :] out) except -1:
    cdef Size i, p, count
    cdef Size[COLUMN_ROWS] rows
    cdef double[COLUMN_ROWS] values
    cdef double[COLUMN_ROWS] weighted
    cdef bint plain = weights is None
    with nogil:
        while start < stop:
            count = min(<Size>COLUMN_ROWS, stop - start)
            for i in range(count):
                rows[i] = start + i
            for p in range(frame.count):
                matrix.standard_column(rows, count, frame, p, values)
                for i in range(count):
                    weighted[i] = values[i] if plain else values[i] * weights[start + i]
                out[0, p] += fc_total(weighted, count)
                out[1, p] += fc_dot(weighted, values, count)
                for i in range(count):
                    weighted[i] = fabs(weighted[i])
                out[2, p] += fc_total(weighted, count)
            start += count
    return 0


cdef int add_moments_by_tile(Matrix matrix, Frame frame, Size start, Size stop,
                             const double[::1] weights, double[:, :] out) except -1:
    """Of all the columns of a dense matrix that is stored by row."""
    cdef Scratch scratch = Scratch()
    cdef Size k
    cdef Tile tile = matrix.new_tile(1, scratch)
    cdef const double* factors = NULL
    if weights is not None:
        factors = &weights[0] + start
    with nogil:
        while start < stop:
            matrix.load(start, min(matrix.tile_rows(1), stop - start), &tile)
            fc_add_moments(tile.values, tile.single, tile.count, tile.stride, frame.count,
                           &frame.center[0], &frame.unit[0], factors,
                           &out[0, 0], out.shape[1], tile.first_ahead)
            for k in range(3 * frame.intercept):
                out[k, frame.count] += fc_total(factors, tile.count) if factors else tile.count
            start += tile.count
            if factors:
                factors += tile.count
    return 0


def add_moments(Matrix matrix, Frame frame, Size start, Size stop, const double[::1] weights,
                double[:, :] out):
    """Add Σ w·x, Σ w·x² and Σ w·|x| of each standard column x to the three rows of `out`.

    It is in C order for dense rows, and else in Fortran's, so that an entry meets one cache line.
    """
    if matrix.by_column:
        add_moments_by_column(matrix, frame, start, stop, weights, out)
        return
    if matrix.dense and not frame.chosen:
        add_moments_by_tile(matrix, frame, start, stop, weights, out)
        return
    cdef Scratch scratch = Scratch()
    cdef Row row = matrix.new_row(frame, scratch)
    cdef Size i, e, p
    cdef double weight, value
    cdef double* first = &out[0, 0]
    cdef double* second = &out[1, 0]
    cdef double* absolute = &out[2, 0]
    cdef bint weighted = weights is not None
    with nogil:
        for i in range(start, stop):
            if matrix.chosen:
                matrix.prefetch(i + 8)
            matrix.standard_row(i, frame, &row)
            weight = weights[i] if weighted else 1
            if row.positions:
                for e in range(row.length):
                    p, value = 3 * row.positions[e], row.values[e]
                    first[p] += weight * value
                    second[p] += weight * value * value
                    absolute[p] += weight * fabs(value)
            else:
                for p in range(row.length):
                    value = row.values[p]
                    first[p] += weight * value
                    second[p] += weight * value * value
                    absolute[p] += weight * fabs(value)


def add_squares(Matrix matrix, Frame frame, Size start, Size stop, const double[:, ::1] weights,
                double[:, ::1] out):
    """out[p, k] += Σᵢ weights[k, i]·xᵢₚ² in standard coordinates."""
    cdef Scratch scratch = Scratch()
    cdef Row row = matrix.new_row(frame, scratch)
    cdef Size i, e, k, width = weights.shape[0]
    cdef double* own = scratch.take(width)
    cdef double* sums = &out[0, 0]
    with nogil:
        for i in range(start, stop):
            matrix.standard_row(i, frame, &row)
            for k in range(width):
                own[k] = weights[k, i]
            for e in range(row.length):
                row.values[e] *= row.values[e]
            if width == 1 and not row.positions:
                fc_add_scaled(own[0], row.values, row.length, sums)
            elif width == 1:
                for e in range(row.length):
                    sums[row.positions[e]] += own[0] * row.values[e]
            else:
                for e in range(row.length):
                    fc_add_scaled(row.values[e], own, width,
                                  sums + (row.positions[e] if row.positions else e) * width)


def row_squares(Matrix matrix, Frame frame, Size start, Size stop, double[::1] out):
    """out[i] = ‖xᵢ‖² in standard coordinates."""
    cdef Scratch scratch = Scratch()
    cdef Row row = matrix.new_row(frame, scratch)
    cdef Size i
    with nogil:
        for i in range(start, stop):
            matrix.standard_row(i, frame, &row)
            out[i] = fc_dot(row.values, row.values, row.length)


def copy_rows(Matrix matrix, Frame frame, Size start, Size stop, float[:, ::1] out):
    """out[i] = xᵢ in standard coordinates, without the intercept. The matrix is dense."""
    cdef Scratch scratch = Scratch()
    cdef Row row = matrix.new_row(frame, scratch)
    cdef Size i
    with nogil:
        for i in range(start, stop):
            matrix.standard_row(i, frame, &row)
            convert(row.values, 1, NULL, frame.count, &out[i, 0])


def sort_by_column(Matrix matrix, Frame frame, Size start, Size stop, Size[::1] ends,
                   int32_t[::1] rows, double[::1] values):
    """Write each entry of these rows at ends[its position], which then rises by one.

    The matrix is not dense. Without `rows` and `values`, this only counts.
    """
    cdef Scratch scratch = Scratch()
    cdef Row row = matrix.new_row(frame, scratch)
    cdef Size i, e, p
    cdef bint writing = rows is not None
    with nogil:
        for i in range(start, stop):
            matrix.standard_row(i, frame, &row)
            for e in range(row.length):
                p = row.positions[e]
                if writing:
                    rows[ends[p]], values[ends[p]] = <int32_t>i, row.values[e]
                ends[p] += 1


cdef inline void add_exactly(double a, double b, double* total, double* lost) noexcept nogil:
    """total += a·b, and lost += what rounding took from that: Ogita, Rump and Oishi's Dot2."""
    cdef double term = fma(a, b, 0.0)  # A plain product could be fused into the sum that follows.
    cdef double following = total[0] + term
    cdef double part = following - total[0]
    lost[0] += fma(a, b, -term) + (total[0] - (following - part) + (term - part))
    total[0] = following


# Whole numbers are exact up to 2⁵³. Larger ones, such as nanoseconds, are rounded only in their
# last bit, which is this share of what a fraction can lose in a text of 15 digits.
cdef double LARGEST_EXACT = 9007199254740992.0, WHOLE_ROUNDING = 2e-3


def add_exact_product(Matrix matrix, Frame frame, Size start, Size stop,
                      const double[:, ::1] weights, double[:, ::1] out, double[:, ::1] rounded):
    """out[i] += xᵢ @ weights as if in twice the precision.

    rounded[i] gets the magnitudes of the terms whose cell may itself have been rounded.
    """
    cdef Scratch scratch = Scratch()
    cdef Row row = matrix.new_row(frame, scratch)
    cdef Size i, e, k
    cdef double value, weight, total, lost, sizes
    with nogil:
        for i in range(start, stop):
            matrix.standard_row(i, frame, &row)
            for k in range(weights.shape[1]):
                total, lost, sizes = out[i, k], 0, 0
                for e in range(row.length):
                    value = row.values[e]
                    weight = weights[row.positions[e] if row.positions else e, k]
                    add_exactly(value, weight, &total, &lost)
                    if value != floor(value):
                        sizes += fabs(value * weight)
                    elif fabs(value) > LARGEST_EXACT:
                        sizes += WHOLE_ROUNDING * fabs(value * weight)
                out[i, k], rounded[i, k] = total + lost, sizes


def add_exact_transposed(Matrix matrix, Frame frame, Size start, Size stop,
                         const double[:, ::1] factors, double[:, :, ::1] out):
    """out[0] + out[1] += Σ xᵢ·factors[:, i]ᵀ, as if in twice the precision."""
    cdef Scratch scratch = Scratch()
    cdef Row row = matrix.new_row(frame, scratch)
    cdef Size i, e, k, p
    with nogil:
        for i in range(start, stop):
            matrix.standard_row(i, frame, &row)
            for e in range(row.length):
                p = row.positions[e] if row.positions else e
                for k in range(factors.shape[0]):
                    add_exactly(row.values[e], factors[k, i], &out[0, p, k], &out[1, p, k])
