cdef class Secants:
    """The latest `memory` pairs of a step s and its gradient change y, and their BFGS updates.

    With the pairs as rows of S and Y, and R the upper triangle of SYᵀ in order of age, each of
    the two loops of the usual recursion is two matrix-vector products and one with R⁻¹.
    """

    cdef double[:, :, ::1] pairs
    cdef Scratch scratch
    cdef double* inverse
    cdef double* curvatures
    cdef double* products
    cdef double* weights
    cdef Size memory, size, added

    def __init__(self, Size memory, Size size):
        self.memory, self.size, self.scratch = memory, size, Scratch()
        self.pairs = empty((2, memory, size))
        self.inverse = self.scratch.take(memory * (memory + 3))
        self.curvatures = self.inverse + memory * memory
        self.products, self.weights = self.curvatures + memory, self.curvatures + 2 * memory

    cdef void weigh(self, const double* vector) noexcept nogil:
        """weights = R⁻¹·S·vector."""
        cdef Size used = min(self.added, self.memory)
        memset(self.products, 0, 2 * self.memory * sizeof(double))
        add_inner_products(&self.pairs[0, 0, 0], used, self.size, self.size, vector,
                           self.products, 0)
        add_inner_products(self.inverse, used, self.memory, used, self.products, self.weights, 0)

    def add(self, Size count, const double[::1] step, const double[::1] change, double curvature):
        """Add a pair with the `curvature` sᵀy, after `count` others."""
        cdef Size k, memory = self.memory, row = count % memory
        with nogil:
            self.added, self.curvatures[row] = count + 1, curvature
            memcpy(&self.pairs[0, row, 0], &step[0], self.size * sizeof(double))
            memcpy(&self.pairs[1, row, 0], &change[0], self.size * sizeof(double))
            # Dropping the oldest pair leaves the rest of R⁻¹ as it is; a new one adds a column.
            for k in range(memory):
                self.inverse[row * memory + k] = self.inverse[k * memory + row] = 0
            self.weigh(&change[0])
            for k in range(memory):
                self.inverse[k * memory + row] = (1 if k == row else -self.weights[k]) / curvature

    def combine(self, const double[:, ::1] vectors, double[::1] out):
        """out += Vᵀ·R⁻¹·S·gradient, during `direction`'s call of its preconditioner."""
        with nogil:
            add_combination(&vectors[0, 0], min(self.added, self.memory), self.size, self.size,
                            self.weights, &out[0], 0)

    def direction(self, const double[::1] gradient, preconditioner, double scale):
        """−H⁻¹·gradient, for the updates of scale·M⁻¹, where `preconditioner` applies M⁻¹."""
        cdef Size k, size = self.size, used = min(self.added, self.memory)
        cdef const double* changes = &self.pairs[1, 0, 0]
        result = empty(size)
        cdef double[::1] out = result
        with nogil:
            self.weigh(&gradient[0])
            for k in range(size):
                out[k] = -gradient[k]
            add_combination(changes, used, size, size, self.weights, &out[0], 0)
        if preconditioner is not None:
            out = result = ascontiguousarray(preconditioner(result), float)
        with nogil:
            for k in range(size):
                out[k] *= scale
            for k in range(used):
                self.weights[k] *= self.curvatures[k]
            add_inner_products(changes, used, size, size, &out[0], self.weights, 0)
            memset(self.products, 0, used * sizeof(double))
            add_combination(self.inverse, used, self.memory, used, self.weights, self.products, 0)
            for k in range(used):
                self.products[k] *= -1
            add_combination(&self.pairs[0, 0, 0], used, size, size, self.products, &out[0], 0)
        return result
