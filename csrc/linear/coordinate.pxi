cdef inline double lasso_step(double value, double slope, double curvature,
                              double lasso) noexcept nogil:
    """The u that minimises slope·(u − value) + curvature·(u − value)²/2 + lasso·|u|."""
    cdef double pull = curvature * value - slope
    if fabs(pull) <= lasso or not curvature > 0:
        return 0 if fabs(pull) <= lasso and lasso > 0 else value
    return value - (slope + (lasso if pull > 0 else -lasso)) / curvature


def matrix_sweep(const double[:, ::1] hessian, const double[::1] lasso, const double[:, :] bounds,
                 double[::1] x, double[::1] gradient):
    """One cycle of coordinate descent on a quadratic with kinks. Returns Σ Hⱼⱼ·Δxⱼ²."""
    cdef bint bounded = bounds is not None
    cdef Size j, size = x.shape[0]
    cdef double change, value, moved = 0
    with nogil:
        for j in range(size):
            value = lasso_step(x[j], gradient[j], hessian[j, j], lasso[j])
            if bounded:
                value = max(bounds[0, j], min(value, bounds[1, j]))
            change, x[j] = value - x[j], value
            if change != 0:
                fc_add_scaled(change, &hessian[j, 0], size, &gradient[0])
                moved += hessian[j, j] * change * change
    return moved


# Entries that carry less than this share of their column's mean curvature are left out.
cdef double NEGLIGIBLE = 1e-4


cdef class ColumnHessian:
    """The logistic Hessian on chosen coordinates, as compact columns of B in H = Bᵀ(I − rrᵀ)B.

    Coordinate j belongs to class classes[j]. Its column is its standard column times that class's
    `scales`: √(cᵢpᵢₖ), where r is `roots` = √pᵢₖ; or for two classes √(cᵢpᵢ(1 − pᵢ)), with no r.
    It has room from starts[j] on. A `trace` holds B·v by class and then, if there is an r, rᵀB·v.
    Rounding B to float32 leaves H positive semidefinite, and the gradients stay exact.
    """

    cdef const double[:, ::1] scales, roots
    cdef const Size[::1] starts, classes
    cdef float[::1] values
    cdef int32_t[::1] rows
    cdef double[::1] units, lengths
    cdef bint coupled

    def __init__(self, const double[:, ::1] scales, const double[:, ::1] roots,
                 const Size[::1] classes, const Size[::1] starts, float[::1] values,
                 int32_t[::1] rows, double[::1] units, double[::1] lengths):
        self.scales, self.roots, self.coupled = scales, roots, roots is not None
        self.classes, self.starts, self.values, self.rows = classes, starts, values, rows
        self.units, self.lengths = units, lengths

    cdef void compact(self, Size j, const double* source, const int32_t* rows, Size length,
                      double* work, double* diagonal, double* largest) noexcept nogil:
        """Store `source` (dense if `rows` is NULL), which units[j] scales, as column j."""
        cdef const double* scales = &self.scales[self.classes[j], 0]
        cdef const double* roots = &self.roots[self.classes[j], 0] if self.coupled else NULL
        cdef float* values = &self.values[self.starts[j]]
        cdef int32_t* kept_rows = &self.rows[self.starts[j]]
        cdef Size e, kept = 0
        cdef double root, least, inverse, unit = self.units[j], total = 0
        largest[0] = unit * fc_largest(source, length)
        for e in range(length):
            work[e] = unit * source[e] * scales[rows[e] if rows else e]
        self.units[j] = fc_largest(work, length) + 1e-300
        inverse = 1 / self.units[j]
        if self.coupled:
            for e in range(length):
                root = roots[rows[e] if rows else e]
                total += work[e] * work[e] * (1 - root * root)
        else:
            total = fc_dot(work, work, length)
        least = sqrt(NEGLIGIBLE * total / (length + 1)) if rows or self.coupled else 0
        for e in range(length):
            values[kept], kept_rows[kept] = <float>(inverse * work[e]), rows[e] if rows else <int>e
            kept += fabs(work[e]) >= least
        self.lengths[j], diagonal[0] = kept, total

    def fill(self, Size first, Size last, const double[:, ::1] dense, const double[::1] values,
             const int32_t[::1] rows, const Size[::1] starts, const Size[::1] columns,
             double[::1] diagonal, double[::1] largest):
        """Build these coordinates from `columns`: rows of `dense` or, past those, CSC columns.

        Writes each one's diagonal entry, and the largest magnitude in its standard column.
        """
        cdef Scratch scratch = Scratch()
        cdef double* work = scratch.take(dense.shape[1])
        cdef Size j, start, length, column
        with nogil:
            for j in range(first, last):
                column = columns[j] - dense.shape[0]
                if column < 0:
                    self.compact(j, &dense[columns[j], 0], NULL, dense.shape[1], work,
                                 &diagonal[j], &largest[j])
                    continue
                start, length = starts[column], starts[column + 1] - starts[column]
                self.compact(j, &values[start] if length else NULL,
                             &rows[start] if length else NULL, length, work, &diagonal[j],
                             &largest[j])

    cdef double read(self, Size j, double* trace) noexcept nogil:
        """Coordinate j of the Hessian times the traced vector."""
        cdef const float* values = &self.values[self.starts[j]]
        cdef const int32_t* rows = &self.rows[self.starts[j]]
        cdef Size e, length = <Size>self.lengths[j], n = self.scales.shape[1]
        cdef double* own = trace + self.classes[j] * n
        cdef double* mean = trace + self.scales.shape[0] * n
        cdef const double* roots
        cdef double total = 0
        if self.coupled:
            roots = &self.roots[self.classes[j], 0]
            for e in range(length):
                total += values[e] * (own[rows[e]] - roots[rows[e]] * mean[rows[e]])
        elif length == n:
            total = fc_mixed_dot(values, own, n)
        else:
            total = sparse_inner(values, rows, length, own)
        return self.units[j] * total

    cdef void write(self, Size j, double change, double* trace) noexcept nogil:
        """Add `change` to coordinate j of the traced vector."""
        cdef const float* values = &self.values[self.starts[j]]
        cdef const int32_t* rows = &self.rows[self.starts[j]]
        cdef Size e, length = <Size>self.lengths[j], n = self.scales.shape[1]
        cdef double* own = trace + self.classes[j] * n
        cdef double* mean = trace + self.scales.shape[0] * n
        cdef const double* roots
        change *= self.units[j]
        if self.coupled:
            roots = &self.roots[self.classes[j], 0]
            for e in range(length):
                own[rows[e]] += change * values[e]
                mean[rows[e]] += change * values[e] * roots[rows[e]]
        elif length == n:
            for e in range(n):
                own[e] += change * values[e]
        else:
            sparse_add(change, values, rows, length, own)

    def add_to_trace(self, const Size[::1] chosen, const double[::1] vector, double[::1] trace):
        """Add vector[c] to coordinate chosen[c] of the traced vector."""
        cdef Size c
        with nogil:
            for c in range(chosen.shape[0]):
                if vector[c] != 0:
                    self.write(chosen[c], vector[c], &trace[0])

    def read_trace(self, const Size[::1] chosen, double[::1] trace, double[::1] out):
        """out[c] = coordinate chosen[c] of the Hessian times the traced vector."""
        cdef Size c
        with nogil:
            for c in range(chosen.shape[0]):
                out[c] = self.read(chosen[c], &trace[0])

    def sweep(self, const Size[::1] order, Size repeats, const double[::1] diagonal,
              const double[::1] ridge, const double[::1] lasso, const double[:, :] bounds,
              const double[::1] linear, double[::1] x, double[::1] trace, double[::1] moved):
        """Coordinate descent for the gradient linear + ridge·x + H·(the traced vector).

        Goes through `order` up to `repeats` times, and stops once a round moves a hundredth as
        much as the first. Leaves each coordinate's last Hⱼⱼ·Δxⱼ² in `moved`.
        """
        cdef Size c, j
        cdef double change, value, slope, total, first = 0
        cdef bint bounded = bounds is not None
        with nogil:
            for _ in range(repeats):
                total = 0
                for c in range(order.shape[0]):
                    j = order[c]
                    slope = linear[j] + ridge[j] * x[j] + self.read(j, &trace[0])
                    value = lasso_step(x[j], slope, diagonal[j], lasso[j])
                    if bounded:
                        value = max(bounds[0, j], min(value, bounds[1, j]))
                    change, x[j] = value - x[j], value
                    moved[j] = diagonal[j] * change * change
                    total += moved[j]
                    if change != 0:
                        self.write(j, change, &trace[0])
                first = first or total
                if total <= first / 100:
                    break
