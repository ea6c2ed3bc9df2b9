def hinge_duals(const double[::1] margins, const double[::1] costs, const double[::1] anchor,
                double damping, double bend, double top, double[::1] duals):
    """Write the 0 ≤ a ≤ top that maximises a·(1 − margin) − bend·a²/2 − damping·(a − anchor)²/2.

    Margins carry their label's sign, and the loss has either a bend or a top, but not both.
    Returns the loss Σ cᵢ·lossᵢ and the rows' part of the dual objective, Σ cᵢ·(aᵢ − bend·aᵢ²/2).
    """
    cdef Size i, start = 0, count
    cdef double linear = 0 if bend else top, quadratic = 0.5 / bend if bend else 0
    cdef double inverse = 1 / (bend + damping), miss, dual, loss = 0, gain = 0
    cdef double[256] losses
    cdef double[256] gains
    with nogil:
        while start < margins.shape[0]:
            count = min(256, margins.shape[0] - start)
            for i in range(count):
                miss = 1 - margins[start + i]
                dual = min(max((miss + damping * anchor[start + i]) * inverse, 0.0), top)
                duals[start + i], gains[i] = dual, dual - bend / 2 * dual * dual
                miss = max(miss, 0.0)
                losses[i] = miss * (linear + quadratic * miss)
            loss += fc_dot(&costs[start], losses, count)
            gain += fc_dot(&costs[start], gains, count)
            start += count
    return loss, gain


def hinge_slope(double step, const double[::1] margins, const double[::1] changes,
                const double[::1] costs, const double[::1] anchor, double damping, double bend,
                double top):
    """The first two derivatives in `step` of the rows' maxima in `hinge_duals`, when the margins
    are margins + step·changes."""
    cdef Size i, start = 0, count
    cdef double inverse = 1 / (bend + damping), change, free, dual, slope = 0, curvature = 0
    cdef double[256] slopes
    cdef double[256] bends
    with nogil:
        while start < margins.shape[0]:
            count = min(256, margins.shape[0] - start)
            for i in range(count):
                change = changes[start + i]
                free = 1 - margins[start + i] - step * change + damping * anchor[start + i]
                dual = min(max(free * inverse, 0.0), top)
                slopes[i] = dual * change
                bends[i] = change * change if dual == free * inverse else 0.0
            slope -= fc_dot(&costs[start], slopes, count)
            curvature += fc_dot(&costs[start], bends, count)
            start += count
    return slope, curvature * inverse


def hinge_dual_steps(Matrix matrix, const Size[::1] order, const double[::1] signs,
                     const double[::1] costs, const double[::1] squares, double intercept_square,
                     double bend, double top, double[::1] duals, double[::1] weights,
                     double[::1] misses, double[::1] gains):
    """Maximise the dual in each row of `order` in turn, for the penalty ‖weights‖²/2.

    weights = Σ cᵢ·aᵢ·signᵢ·xᵢ follows the `duals` a. `squares` are the rows' ‖xᵢ‖², with the
    intercept as a column whose square is given. `misses` gets 1 − margin before each step, and
    `gains` about what the step added to the dual objective.
    """
    cdef Size visit, i, ahead, last = order.shape[0] - 1
    cdef Scratch scratch = Scratch()
    cdef Tile tile = matrix.new_tile(1, scratch)
    cdef double margin, slope, dual, change
    with nogil:
        for visit in range(order.shape[0]):
            i, ahead = order[visit], order[min(visit + VISITS_AHEAD, last)]
            matrix.prefetch(ahead)
            fc_prefetch(&duals[ahead])
            fc_prefetch(&squares[ahead])
            fc_prefetch(&signs[ahead])
            fc_prefetch(&costs[ahead])
            fc_prefetch(&misses[ahead])
            fc_prefetch(&gains[ahead])
            matrix.load(i, 1, &tile)
            matrix.margins(&tile, &weights[0], 1, &margin)
            misses[i] = 1 - signs[i] * margin
            slope = misses[i] - bend * duals[i]
            dual = min(max(duals[i] + slope / (costs[i] * squares[i] + bend + 1e-300), 0.0), top)
            change = costs[i] * (dual - duals[i])
            duals[i], gains[i] = dual, change * slope
            if change != 0:
                change *= signs[i]
                weights[matrix.columns] += intercept_square * change
                matrix.add_transposed(&tile, &change, 1, &weights[0])


def exact_product(const double[:, ::1] left, const double[:, ::1] right, double[:, ::1] out):
    """out = left @ rightᵀ, as if in twice the precision."""
    cdef Size i, j, k
    cdef double total, lost
    with nogil:
        for i in range(left.shape[0]):
            for k in range(right.shape[0]):
                total = lost = 0
                for j in range(left.shape[1]):
                    add_exactly(left[i, j], right[k, j], &total, &lost)
                out[i, k] = total + lost
