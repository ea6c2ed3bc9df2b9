# A dual correction that changes no probability by more than this share of itself stays feasible.
cdef double SAFE_SHARE = 0.25


cdef class Loss:
    """Σ cᵢ·loss(yᵢ, marginsᵢ) with cᵢ = strength·weights[i], and its passes over the rows.

    A subclass gives the per-row formulas. They share a `state` of `width` numbers a row, with
    `stride` between classes; `start` is the first row's place in the data. A state that is passed
    in begins at the row `first`.
    """

    cdef Matrix matrix
    cdef const int32_t[::1] labels
    cdef const int8_t[::1] sides  # The labels of two classes, in a quarter of the room.
    cdef const double[::1] weights
    cdef const double[:, ::1] offset
    cdef double strength
    cdef Size width
    cdef bint weighted, shifted

    def __init__(self, Matrix matrix, labels, Size width, double strength,
                 const double[::1] weights, const double[:, ::1] offset):
        if width == 1:
            self.sides = labels.astype("i1", copy=False)
        else:
            self.labels = labels.astype("i4", copy=False)
        self.matrix, self.width, self.strength = matrix, width, strength
        self.weights, self.weighted = weights, weights is not None
        self.offset, self.shifted = offset, offset is not None

    cdef void link(self, Size start, Size count, double* margins, double* state, Size stride,
                   double* work) noexcept nogil:
        """Margins (spoilt) to the state, and to each row's loss in work[:count] of 3·count."""

    cdef void residuals(self, Size start, Size count, const double* state, Size stride,
                        const double* costs, double* out) noexcept nogil:
        """cᵢ times the loss's derivative in the margins."""

    cdef void bend(self, Size count, const double* state, Size stride, const double* costs,
                   double* changes, double* work) noexcept nogil:
        """Multiply changes t of the margins by cᵢ·Dᵢ, the second derivative.

        Leaves cᵢ·tᵀDᵢt in work[:count], and in the next `count` the largest share by which Dᵢ·t
        changes a probability.
        """

    cdef void diagonal(self, Size count, const double* state, double* values) noexcept nogil:
        """Multiply `values` by Dᵢ[k, k], given the state of class k."""

    cdef inline void load_costs(self, Size start, Size count, double* costs) noexcept nogil:
        cdef Size i
        cdef double strength = self.strength
        if self.weighted:
            for i in range(count):
                costs[i] = strength * self.weights[start + i]
        else:
            for i in range(count):
                costs[i] = strength

    cdef inline void load_margins(self, Tile* tile, const double* weights,
                                  double* margins) noexcept nogil:
        cdef Size i, k
        self.matrix.margins(tile, weights, self.width, margins)
        if self.shifted:
            for k in range(self.width):
                for i in range(tile.count):
                    margins[k * tile.count + i] += self.offset[tile.start + i, k]

    cdef int add_rows(self, Size start, Size stop, const double* weights, double* state,
                      Size stride, double* sums, bint rough) except -1:
        cdef Size count, most = min(self.matrix.tile_rows(self.width), stop - start)
        cdef Scratch scratch = Scratch()
        cdef Tile tile = self.matrix.new_tile(self.width, scratch, rough)
        cdef double* margins = scratch.take(most * (self.width + 4))
        cdef double* costs = margins + most * self.width
        cdef double* work = costs + most
        with nogil:
            while start < stop:
                count = min(most, stop - start)
                self.matrix.load(start, count, &tile)
                self.load_margins(&tile, weights, margins)
                self.link(start, count, margins, state, stride, work)
                if sums:
                    self.load_costs(start, count, costs)
                    self.residuals(start, count, state, stride, costs, margins)
                    self.matrix.add_gradient(&tile, margins, self.width, sums)
                    sums[(self.matrix.columns + 1) * self.width] += fc_dot(costs, work, count)
                start, state = start + count, state + count
        return 0

    def evaluate(self, Size start, Size stop, const double[:, ::1] weights, double[:, ::1] state,
                 Size first, double[::1] sums, bint rough=False):
        """Fill in these rows' state, and add their gradient and then their loss to any `sums`.

        A `rough` pass may multiply in float32.
        """
        if start < stop:
            self.add_rows(start, stop, &weights[0, 0], &state[0, start - first], state.shape[1],
                          NULL if sums is None else &sums[0], rough)

    def evaluate_standard(self, Frame frame, const double[::1] x, const double[::1] ridge,
                          const double[::1] lasso):
        """`Frame.penalise` of all the rows at the standard coordinates `x`, and then the gradient
        and the state."""
        cdef Size rows = self.matrix.rows, size = (frame.count + 1) * self.width
        cdef Scratch scratch = Scratch()
        cdef double* weights = scratch.take(size)
        totals, kept = zeros(size + 1), empty((self.width, rows))
        cdef double[::1] sums = totals
        cdef double[:, ::1] state = kept
        frame._to_weights(&x[0], self.width, weights)
        self.add_rows(0, rows, weights, &state[0, 0], rows, &sums[0], False)
        return frame.penalise(sums, x, ridge, lasso) + (totals[: x.shape[0]], kept)

    def product(self, Size start, Size stop, const double[:, ::1] direction,
                const double[:, ::1] state, Size first, const double[::1] boost, double[::1] sums):
        """Add these rows' Hessian times `direction` to `sums`, and then two numbers.

        They describe the dual correction boostᵢ·Dᵢ·t, for sampled rows whose costs hold the same
        boost: its χ² distance, and how many rows it moves by more than SAFE_SHARE.
        """
        cdef Size i, count, most = self.matrix.tile_rows(self.width), last = sums.shape[0] - 1
        cdef Scratch scratch = Scratch()
        cdef Tile tile = self.matrix.new_tile(self.width, scratch)
        cdef double* changes = scratch.take(most * (self.width + 4))
        cdef double* costs = changes + most * self.width
        cdef double* work = costs + most
        cdef bint boosted = boost is not None
        cdef Size unsafe = 0
        with nogil:
            while start < stop:
                count = min(most, stop - start)
                self.matrix.load(start, count, &tile)
                self.matrix.margins(&tile, &direction[0, 0], self.width, changes)
                self.load_costs(start, count, costs)
                self.bend(count, &state[0, start - first], state.shape[1], costs, changes, work)
                self.matrix.add_gradient(&tile, changes, self.width, &sums[0])
                if boosted:
                    for i in range(count):
                        work[i] *= boost[start + i]
                        work[count + i] *= boost[start + i]
                sums[last - 1] += fc_total(work, count)
                for i in range(count):
                    unsafe += not work[count + i] <= SAFE_SHARE
                start += count
            sums[last] += unsafe

    def curvature(self, Size start, const double[:, ::1] state, Size first, double[:, ::1] out):
        """out[k, i − start] = cᵢ·Dᵢ[k, k]."""
        cdef Size k
        with nogil:
            for k in range(self.width):
                self.load_costs(start, out.shape[1], &out[k, 0])
                self.diagonal(out.shape[1], &state[k, start - first], &out[k, 0])

    def slopes(self, const double[:, ::1] state, double[:, ::1] out):
        """out[k, i] = cᵢ times the loss's derivative in margin k."""
        cdef Scratch scratch = Scratch()
        cdef double* costs = scratch.take(out.shape[1])
        with nogil:
            self.load_costs(0, out.shape[1], costs)
            self.residuals(0, out.shape[1], &state[0, 0], out.shape[1], costs, &out[0, 0])
