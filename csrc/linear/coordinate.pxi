cdef inline double lasso_step(double value, double slope, double curvature,
                              double lasso) noexcept nogil:
    """The u that minimises slope·(u − value) + curvature·(u − value)²/2 + lasso·|u|."""
    cdef double pull = curvature * value - slope
    if fabs(pull) <= lasso or not curvature > 0:
        return 0 if fabs(pull) <= lasso and lasso > 0 else value
    return value - (slope + (lasso if pull > 0 else -lasso)) / curvature


def matrix_sweep(const double[:, ::1] hessian, const double[::1] lasso, double[::1] x,
                 double[::1] gradient):
    """One cycle of coordinate descent on a quadratic with an L1 term. Returns Σ Hⱼⱼ·Δxⱼ²."""
    cdef Size j, size = x.shape[0]
    cdef double change, value, moved = 0
    with nogil:
        for j in range(size):
            value = lasso_step(x[j], gradient[j], hessian[j, j], lasso[j])
            change, x[j] = value - x[j], value
            if change != 0:
                fc_add_scaled(change, &hessian[j, 0], size, &gradient[0])
                moved += hessian[j, j] * change * change
    return moved


cdef class ColumnHessian:
    """The logistic Hessian on chosen coordinates, applied through the columns of X.

    Coordinate j is class classes[j] of units[j] times column columns[j]: a row of `dense`, or past
    those a column of the CSC arrays.

    Row i has the second derivative diag(cᵢpᵢ) − cᵢpᵢpᵢᵀ, where `scaled` is cᵢpᵢ; for two classes
    `scaled` is all of it and `probabilities` is None.
    `trace` holds a vector's margins t by class and, for more classes, a last row of pᵢᵀtᵢ.
    """

    cdef const double[:, ::1] dense, scaled, probabilities
    cdef const double[::1] values, units
    cdef const int32_t[::1] rows
    cdef const Size[::1] starts, columns, classes
    cdef bint coupled

    def __init__(self, const double[:, ::1] dense, const double[::1] values,
                 const int32_t[::1] rows, const Size[::1] starts, const Size[::1] columns,
                 const double[::1] units, const Size[::1] classes,
                 const double[:, ::1] scaled, const double[:, ::1] probabilities):
        self.dense, self.values, self.rows, self.starts = dense, values, rows, starts
        self.columns, self.units, self.classes = columns, units, classes
        self.scaled, self.probabilities = scaled, probabilities
        self.coupled = probabilities is not None

    cdef inline Size column(self, Size j, const double** values,
                            const int32_t** rows) noexcept nogil:
        """Point at coordinate j's values and rows (NULL if dense), and give their number."""
        cdef Size first, column = self.columns[j] - self.dense.shape[0]
        if column < 0:
            values[0], rows[0] = &self.dense[self.columns[j], 0], NULL
            return self.dense.shape[1]
        first = self.starts[column]
        if first < self.starts[column + 1]:
            values[0], rows[0] = &self.values[first], &self.rows[first]
        return self.starts[column + 1] - first

    cdef double read(self, Size j, double* trace) noexcept nogil:
        """Coordinate j of the Hessian times the traced vector."""
        cdef const double* values = NULL
        cdef const int32_t* rows = NULL
        cdef Size e, i, length = self.column(j, &values, &rows), n = self.scaled.shape[1]
        cdef const double* scaled = &self.scaled[self.classes[j], 0]
        cdef double* margins = trace + self.classes[j] * n
        cdef double* mean = trace + self.scaled.shape[0] * n
        cdef double total = 0
        if not self.coupled:  # The trace already holds the curvature.
            if rows:
                return self.units[j] * sparse_inner(values, rows, length, margins)
            return self.units[j] * fc_inner(values, margins, length)
        for e in range(length):
            i = rows[e] if rows else e
            total += values[e] * scaled[i] * (margins[i] - mean[i])
        return self.units[j] * total

    cdef void write(self, Size j, double change, double* trace) noexcept nogil:
        """Add `change` to coordinate j of the traced vector."""
        cdef const double* values = NULL
        cdef const int32_t* rows = NULL
        cdef Size e, i, length = self.column(j, &values, &rows), n = self.scaled.shape[1]
        cdef const double* scaled = &self.scaled[0, 0]
        cdef double* margins = trace + self.classes[j] * n
        cdef double* mean = trace + self.scaled.shape[0] * n
        change *= self.units[j]
        if self.coupled:
            scaled = &self.probabilities[self.classes[j], 0]
            for e in range(length):
                i = rows[e] if rows else e
                margins[i] += change * values[e]
                mean[i] += change * values[e] * scaled[i]
        elif rows:
            for e in range(length):
                margins[rows[e]] += change * values[e] * scaled[rows[e]]
        else:
            for e in range(length):
                margins[e] += change * values[e] * scaled[e]

    def measure(self, double[::1] diagonal, double[::1] largest, double[::1] lengths):
        """Write the diagonal, and each coordinate's largest magnitude and count of values."""
        cdef const double* values = NULL
        cdef const int32_t* rows = NULL
        cdef Size j, e, i, k, length
        cdef double total, curvature, top, value
        with nogil:
            for j in range(diagonal.shape[0]):
                total, top, k = 0, 0, self.classes[j]
                length = self.column(j, &values, &rows)
                for e in range(length):
                    i = rows[e] if rows else e
                    curvature = self.scaled[k, i]
                    if self.coupled:
                        curvature *= 1 - self.probabilities[k, i]
                    value = self.units[j] * values[e]
                    total += curvature * value * value
                    top = max(top, fabs(value))
                diagonal[j], largest[j], lengths[j] = total, top, length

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
              const double[::1] ridge, const double[::1] lasso, const double[::1] linear,
              double[::1] x, double[::1] trace, double[::1] moved):
        """Coordinate descent for the gradient linear + ridge·x + H·(the traced vector).

        Goes through `order` up to `repeats` times, and stops once a round moves a hundredth as
        much as the first. Leaves each coordinate's last Hⱼⱼ·Δxⱼ² in `moved`.
        """
        cdef Size c, j
        cdef double change, value, slope, total, first = 0
        with nogil:
            for _ in range(repeats):
                total = 0
                for c in range(order.shape[0]):
                    j = order[c]
                    slope = linear[j] + ridge[j] * x[j] + self.read(j, &trace[0])
                    value = lasso_step(x[j], slope, diagonal[j], lasso[j])
                    change, x[j] = value - x[j], value
                    moved[j] = diagonal[j] * change * change
                    total += moved[j]
                    if change != 0:
                        self.write(j, change, &trace[0])
                first = first or total
                if total <= first / 100:
                    break
