cdef enum:
    PENALTY_RUN = 512  # So many terms stay in the first cache.


cdef inline void balance(double* gradient, Size width) noexcept nogil:
    """Restore a zero sum over the classes. Centring magnifies its rounding error, which would
    push the weights along a shift of all classes, where the loss has no curvature."""
    cdef Size k
    cdef double size = 0, excess = fc_total(gradient, width)
    for k in range(width):
        size += fabs(gradient[k])
    for k in range(width if size > 0 else 0):
        gradient[k] -= excess * (fabs(gradient[k]) / size)


cdef class Frame:
    """Standard coordinates: position p holds (X[:, columns[p]] − center[p])·unit[p].

    `columns` is None for all of them. With an intercept, one more position holds 1.
    """

    cdef const double[::1] center, unit
    cdef const Size[::1] columns
    cdef readonly Size count, size
    cdef bint intercept, chosen, identity
    # For sparse rows: the positions with a centre, which every row has, and where each column
    # goes: its position, −1 if it is left out, or −2 − (its place among the centred).
    cdef Scratch scratch
    cdef Size* centred
    cdef Size centred_count
    cdef int32_t* place

    def __init__(self, const double[::1] center, const double[::1] unit,
                 const Size[::1] columns, Size all_columns, bint intercept):
        cdef Size p, j, centred = 0
        self.center, self.unit, self.columns, self.intercept = center, unit, columns, intercept
        self.chosen = columns is not None
        self.count = center.shape[0]
        self.size = self.count + intercept
        self.scratch = Scratch()
        for p in range(self.count):
            centred += center[p] != 0
        self.centred = <Size*>self.scratch.take(centred)
        self.place = <int32_t*>self.scratch.take(all_columns // 2 + 1)
        memset(self.place, 0xff, all_columns * sizeof(int32_t))
        self.identity = not self.chosen
        for p in range(self.count):
            self.identity &= center[p] == 0 and unit[p] == 1
            j = columns[p] if self.chosen else p
            self.place[j] = <int32_t>p
            if center[p] != 0:
                self.place[j] = <int32_t>(-2 - self.centred_count)
                self.centred[self.centred_count] = p
                self.centred_count += 1

    cdef void _to_weights(self, const double* x, Size width, double* weights) noexcept nogil:
        cdef Size p, k
        cdef double* intercept = weights + self.count * width
        if width == 1:
            for p in range(self.count):
                weights[p] = x[p] * self.unit[p]
        else:
            for p in range(self.count):
                for k in range(width):
                    weights[p * width + k] = x[p * width + k] * self.unit[p]
        for k in range(width):
            intercept[k] = x[self.count * width + k] if self.intercept else 0
        for k in range(self.centred_count):
            p = self.centred[k]
            fc_add_scaled(-self.center[p], weights + p * width, width, intercept)

    cdef void _pull_back(self, double* sums, Size width) noexcept nogil:
        cdef Size p, k
        for k in range(self.centred_count):
            p = self.centred[k]
            fc_add_scaled(-self.center[p], sums + self.count * width, width, sums + p * width)
            if width > 1:
                balance(sums + p * width, width)
        if width == 1:
            for p in range(self.count):
                sums[p] *= self.unit[p]
        else:
            for p in range(self.count):
                for k in range(width):
                    sums[p * width + k] *= self.unit[p]

    def to_weights(self, const double[::1] x, double[:, ::1] weights):
        """Write the weights, in the user's units, that the standard coordinates `x` stand for."""
        with nogil:
            self._to_weights(&x[0], weights.shape[1], &weights[0, 0])

    def pull_back(self, double[::1] sums, Size width):
        """Turn a gradient in the weights into one in standard coordinates, in place."""
        with nogil:
            self._pull_back(&sums[0], width)

    cpdef tuple penalise(self, double[::1] sums, const double[::1] x, const double[::1] ridge,
                         const double[::1] lasso):
        """`pull_back` the gradient of the loss that ends `sums`, and add that of Σ ridge·x²/2.

        Returns that loss, and its sum with both penalties, which is inf if anything overflowed.
        """
        cdef Size j, count = x.shape[0]
        cdef double loss = sums[sums.shape[0] - 1], value = loss
        cdef double[PENALTY_RUN] terms
        cdef bint sparsifying = lasso is not None
        cdef Size first = 0, run
        with nogil:
            self._pull_back(&sums[0], count // self.size)
            while first < count:
                run = min(<Size>PENALTY_RUN, count - first)
                for j in range(run):
                    terms[j] = ridge[first + j] * x[first + j]
                    sums[first + j] += terms[j]
                value += fc_dot(terms, &x[first], run) / 2 + 0 * fc_total(&sums[first], run)
                if sparsifying:
                    for j in range(run):
                        terms[j] = fabs(x[first + j])
                    value += fc_dot(terms, &lasso[first], run)
                first += run
        return loss, value if value < INFINITY else INFINITY
