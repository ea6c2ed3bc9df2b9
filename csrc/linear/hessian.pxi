cdef enum:
    HESSIAN_ROWS = 128  # So many rows of a small matrix stay in the first cache.


cpdef void pin_shifts(double[:, :] hessian, Size width, Size loose, double trace) noexcept nogil:
    """Add to each position's block its least curvature, against a shift of all classes. More would
    hold back that class's own steps. The first `loose` get at most `trace` times their most."""
    cdef Size p, k, m
    cdef double least, most
    for p in range(hessian.shape[0] // width):
        least, most = INFINITY, 0
        for k in range(p * width, (p + 1) * width):
            least, most = min(least, hessian[k, k]), max(most, hessian[k, k])
        least = (min(least, trace * most) if p < loose else least) / width
        for k in range(p * width, (p + 1) * width):
            for m in range(p * width, (p + 1) * width):
                hessian[k, m] += least


cdef void copy_standard(Matrix matrix, Frame frame, Size start, Size count, Row* row,
                        double* out) noexcept nogil:
    """Write up to HESSIAN_ROWS standard rows, column by column, over zeros."""
    cdef Size i, e
    cdef Size[HESSIAN_ROWS] rows
    if matrix.by_column:
        for i in range(count):
            rows[i], out[(frame.size - 1) * count + i] = start + i, 1
        for e in range(frame.count):
            matrix.standard_column(rows, count, frame, e, out + e * count)
        return
    for i in range(count):
        matrix.standard_row(start + i, frame, row)
        for e in range(row.length):
            out[(row.positions[e] if row.positions else e) * count + i] = row.values[e]


cdef class ExactHessian:
    """The factored Hessian of a small problem, from a copy of its standard rows.

    A row's second derivative is Σ_{k<m} pₖpₘ·(eₖ − eₘ)(eₖ − eₘ)ᵀ, so each pair of classes has a
    Gram matrix. `solve` multiplies by `scale` and by the inverse.
    """

    cdef Loss loss
    cdef Size size, rows, width
    cdef const double[::1] ridge
    cdef double[:, ::1] matrix, factor
    cdef double[::1] added
    cdef Scratch scratch
    cdef double* tiles  # Runs of rows, each stored by column.
    cdef double* gram
    cdef public double scale

    def __init__(self, Loss loss, Frame frame, const double[::1] ridge):
        cdef Size count, start = 0, side = ridge.shape[0]
        self.loss, self.ridge, self.scratch = loss, ridge, Scratch()
        self.size, self.rows, self.width = frame.size, loss.matrix.rows, loss.width
        cdef double[:, :, ::1] room = empty((2, side + 1, side))
        self.matrix, self.factor, self.added = room[0, :side], room[1, :side], room[0, side]
        self.tiles = self.scratch.take(self.rows * self.size)
        self.gram = self.scratch.take(self.size * self.size)
        cdef Row row = loss.matrix.new_row(frame, self.scratch)
        with nogil:
            while start < self.rows:
                count = min(<Size>HESSIAN_ROWS, self.rows - start)
                copy_standard(loss.matrix, frame, start, count, &row,
                              self.tiles + start * self.size)
                start += count

    cdef void sum_pair(self, const double* first, const double* second) noexcept nogil:
        """The lower triangle of a Gram matrix, from the states of two classes or of one margin."""
        cdef Size i, p, count, start = 0, size = self.size
        cdef double[HESSIAN_ROWS] weights
        cdef double[HESSIAN_ROWS] weighted
        cdef const double* tile
        memset(self.gram, 0, size * size * sizeof(double))
        while start < self.rows:
            count, tile = min(<Size>HESSIAN_ROWS, self.rows - start), self.tiles + start * size
            self.loss.load_costs(start, count, weights)
            if second:
                for i in range(count):
                    weights[i] *= first[start + i] * second[start + i]
            else:
                self.loss.diagonal(count, first + start, weights)
            for p in range(size):
                for i in range(count):
                    weighted[i] = weights[i] * tile[p * count + i]
                add_inner_products(tile, min(p + 4 & ~3, size), count, count, weighted,
                                   self.gram + p * size, 0)
            start += count

    cdef void add_block(self, Size k, Size m, double sign) noexcept nogil:
        cdef Size p, q, size = self.size, width = self.width
        cdef double* line
        for p in range(size):
            line = &self.matrix[p * width + k, m]
            for q in range(size):
                line[q * width] += sign * self.gram[max(p, q) * size + min(p, q)]

    def update(self, const double[:, ::1] state, const double[::1] gradient, double damping,
               double least):
        """Factor the Hessian at `state`. Returns the pivot of `damped_cholesky`, and the decrease
        that Newton's step promises."""
        cdef Size k, m, side = self.ridge.shape[0]
        with nogil:
            memset(&self.matrix[0, 0], 0, side * side * sizeof(double))
            for k in range(side):
                self.matrix[k, k] = self.ridge[k]
            if self.width == 1:
                self.sum_pair(&state[0, 0], NULL)
                self.add_block(0, 0, 1)
            else:
                for k in range(self.width):
                    for m in range(k):
                        self.sum_pair(&state[k, 0], &state[m, 0])
                        self.add_block(k, k, 1)
                        self.add_block(m, m, 1)
                        self.add_block(k, m, -1)
                        self.add_block(m, k, -1)
                pin_shifts(self.matrix, self.width, 0, 0)
        pivot = damped_cholesky(self.matrix, damping, least, self.factor, self.added)
        self.scale = 1
        memcpy(&self.added[0], &gradient[0], side * sizeof(double))
        cholesky_solve(self.factor, 1, self.added)
        return pivot, fc_dot(&gradient[0], &self.added[0], side) / 2

    def solve(self, vector):
        vector = vector.copy()
        cholesky_solve(self.factor, self.scale, vector)
        return vector
