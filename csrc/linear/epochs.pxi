def stochastic_steps(Loss loss, Frame frame, const Size[::1] runs, Size run_length,
                     Size batch_runs, double step, const double[:, ::1] anchor_state,
                     const double[::1] anchor_gradient, const double[::1] ridge,
                     const double[::1] lasso, const double[:, :] bounds,
                     const double[:, ::1] inverse_metric, double[::1] x, double[::1] total):
    """Mini-batch steps x ← prox(x − step·M⁻¹ĝ), adding each iterate to `total`.

    A batch is `batch_runs` of `runs`, the first rows of stretches of `run_length`. ĝ is the
    anchor's loss gradient, plus the batch's estimate of its change since, plus ridge·x.
    M⁻¹ is one row for a diagonal, or else square and shared by the classes.
    """
    cdef Matrix matrix = loss.matrix
    cdef Size width = loss.width, most = min(matrix.tile_rows(width), run_length)
    cdef Size size = x.shape[0], batch = 0, run, start, stop, count, i, p
    cdef Scratch scratch = Scratch()
    cdef Tile tile = matrix.new_tile(width, scratch)
    cdef double* weights = scratch.take((matrix.columns + 1) * width)
    cdef double* gradient = scratch.take((matrix.columns + 1) * width)
    cdef double* margins = scratch.take(most * width)
    cdef double* state = scratch.take(most * width)
    cdef double* costs = scratch.take(4 * most)
    cdef double value, threshold, growth = <double>matrix.rows / (run_length * batch_runs)
    cdef bint diagonal = inverse_metric.shape[0] == 1, sparsifying = lasso is not None
    cdef bint bounded = bounds is not None
    with nogil:
        while batch < runs.shape[0]:
            frame._to_weights(&x[0], width, weights)
            memset(gradient, 0, (matrix.columns + 1) * width * sizeof(double))
            for run in range(batch, min(batch + batch_runs, runs.shape[0])):
                start, stop = runs[run], min(runs[run] + run_length, matrix.rows)
                matrix.prefetch(runs[min(run + 2, runs.shape[0] - 1)])
                while start < stop:
                    count = min(most, stop - start)
                    matrix.load(start, count, &tile)
                    loss.load_margins(&tile, weights, margins)
                    loss.load_costs(start, count, costs)
                    loss.link(start, count, margins, state, count, costs + most)
                    loss.residuals(start, count, state, count, costs, margins)
                    loss.residuals(start, count, &anchor_state[0, start], anchor_state.shape[1],
                                   costs, state)
                    fc_add_scaled(-1, state, count * width, margins)
                    matrix.add_gradient(&tile, margins, width, gradient)
                    start += count
            batch += batch_runs
            frame._pull_back(gradient, width)
            for i in range(size):
                gradient[i] = -step * (growth * gradient[i] + anchor_gradient[i] + ridge[i] * x[i])
            if diagonal:
                for i in range(size):
                    x[i] += inverse_metric[0, i] * gradient[i]
            elif width == 1:
                add_combination(&inverse_metric[0, 0], size, size, size, gradient, &x[0], 0)
            else:
                for p in range(frame.size):
                    add_combination(gradient, frame.size, width, width, &inverse_metric[p, 0],
                                    &x[p * width], 0)
            if sparsifying:
                for i in range(size):
                    value, threshold = x[i], step * inverse_metric[0, i] * lasso[i]
                    x[i] = value - max(-threshold, min(value, threshold))
            if bounded:
                for i in range(size):
                    x[i] = max(bounds[0, i], min(x[i], bounds[1, i]))
            fc_add_scaled(1, &x[0], size, &total[0])


# Rows in random order are fetched this many ahead, as short ones take less than memory's delay.
cdef Size VISITS_AHEAD = 5
# A step of the log-odds within this is taken as exact.
cdef double ROUGH_STEP = 0.25
# With more classes, a step takes up to so many rounds. Its rises and falls may differ by this share
# before the larger are shortened.
cdef Size DUAL_ROUNDS = 5
cdef double UNBALANCED = 0.1


cdef inline double raise_entropy_dual(double* margins, double* dual, Size classes, double coupling,
                                      double* work) noexcept nogil:
    """Raise H(q) + marginsᵀq − coupling·‖q − dual‖²/2 over the simplex, from q = dual.

    Each round moves towards p = t·softmax(margins). The entropy's curvature on the way is at least
    1/max(p, q), so no class overshoots by the step (p − q)/(1 + coupling·max(p, q)). The steps
    must sum to zero, which Newton's method on t comes near, and shortening some achieves.
    Returns the first Σ (p − q)²/max(p, q)/2, which is about the row's share of the gap.
    """
    cdef Size k, turn
    cdef double top, total, factor, slope, rise, fall, target, first = 0
    cdef double* change = work + classes
    cdef double* spare = change + classes
    for turn in range(DUAL_ROUNDS):
        top = fc_top(margins, classes)
        for k in range(classes):
            work[k] = fc_exp(margins[k] - top)
        factor = 1 / fc_total(work, classes)
        if not turn:
            for k in range(classes):
                target = factor * work[k]
                change[k] = (target - dual[k]) * (target - dual[k]) / max(target, dual[k] + 1e-300)
            first = fc_total(change, classes)
        for _ in range(DUAL_ROUNDS):
            for k in range(classes):
                target = factor * work[k]
                top = 1 / (1 + coupling * max(target, dual[k]))
                change[k] = (target - dual[k]) * top
                spare[k] = target * top * top * (1 + coupling * dual[k])
            total, slope = fc_total(change, classes), fc_total(spare, classes)
            for k in range(classes):
                spare[k] = max(change[k], 0.0)
            rise = fc_total(spare, classes)
            if not fabs(total) > UNBALANCED * rise:
                break
            factor *= max(1 - total / slope, 0.1)
        fall = rise - total
        if not (rise > 0 and fall > 0):
            break
        rise, fall = min(fall / rise, 1.0), min(rise / fall, 1.0)
        for k in range(classes):
            change[k] *= rise if change[k] > 0 else fall
            dual[k] = max(dual[k] + change[k], 0.0)
            margins[k] -= coupling * change[k]
        if coupling * fc_largest(change, classes) < ROUGH_STEP:
            break
    return first / 2


cdef inline double raise_binary_dual(double margin, double* dual, double coupling) noexcept nogil:
    """The same for two classes, whose first has the margin 0.

    One such round is a Newton step if q is near p. Otherwise Newton's steps on the log-odds follow,
    which need no bound on the curvature.
    """
    cdef Size rare = margin < 0
    cdef double odds = fc_exp(-fabs(margin)), first = dual[rare], q = first, common, step
    cdef double p = odds / (1 + odds), change = p - q
    cdef double most = max(p, q) * (1 - min(p, q)) + 1e-300
    q += change / (1 + coupling * most)
    if coupling * fabs(change) > ROUGH_STEP:
        for _ in range(3):
            common = 1 - q
            if not q * common > 0:
                break
            step = log(common / q) - fabs(margin) - coupling * (q - first)
            step /= 1 + coupling * q * common
            odds = q * (1 + step) if step > 0 else q / (1 - step + step * step / 2)
            q = odds / (odds + common)
            if fabs(step) < ROUGH_STEP:
                break
    dual[rare], dual[1 - rare] = q, 1 - q
    return change * change / most / 2


def logistic_dual_steps(Loss loss, const Size[::1] order, const double[::1] squares,
                        double intercept_square, double[:, ::1] dual, double[:, ::1] weights,
                        double[::1] gaps):
    """One dual step on each row of `order`, for the penalty ‖weights‖²/2.

    `dual` (rows, classes) holds probabilities q, and weights = −Σ cᵢ·xᵢ(qᵢ − yᵢ)ᵀ follows it.
    `squares` are the rows' ‖xᵢ‖². The intercept acts as a column whose square is given.
    `gaps` gets each row's estimated share of the gap before its step.
    """
    cdef Matrix matrix = loss.matrix
    cdef Size width = loss.width, classes = dual.shape[1], visit, i, k, last = order.shape[0] - 1
    cdef Size ahead, skipped = classes - width  # The first of two classes has margin 0.
    cdef Scratch scratch = Scratch()
    cdef Tile tile = matrix.new_tile(width, scratch)
    cdef double* margins = scratch.take(5 * classes)
    cdef double* before = margins + classes
    cdef double cost, coupling
    with nogil:
        for visit in range(order.shape[0]):
            i, ahead = order[visit], order[min(visit + VISITS_AHEAD, last)]
            matrix.foresee(order[min(visit + 3 * VISITS_AHEAD, last)])
            matrix.prefetch(ahead)
            fc_prefetch(&dual[ahead, 0])
            fc_prefetch(&squares[ahead])
            fc_prefetch(&gaps[ahead])
            matrix.load(i, 1, &tile)
            tile.first_ahead *= order[min(visit + 1, last)] - i  # A dense tile fetches ahead.
            tile.second_ahead = tile.first_ahead
            loss.load_margins(&tile, &weights[0, 0], margins)
            loss.load_costs(i, 1, &cost)
            coupling = cost * (squares[i] + intercept_square)
            if width == 1:
                before[0], before[1] = dual[i, 0], dual[i, 1]
                gaps[i] = cost * raise_binary_dual(margins[0], &dual[i, 0], coupling)
            else:
                memcpy(before, &dual[i, 0], classes * sizeof(double))
                gaps[i] = cost * raise_entropy_dual(margins, &dual[i, 0], classes, coupling,
                                                    before + classes)
            for k in range(width):
                margins[k] = cost * (before[k + skipped] - dual[i, k + skipped])
                weights[matrix.columns, k] += intercept_square * margins[k]
            matrix.add_transposed(&tile, margins, width, &weights[0, 0])


def loss_and_gaps(Loss loss, Size start, Size stop, const double[:, ::1] weights,
                  const double[:, ::1] dual, double[:, ::1] state, double[::1] gaps):
    """The loss of these rows. Fills in their state, and the `gaps` that a dual step would find."""
    cdef Size width = loss.width, most = loss.matrix.tile_rows(width), count, i, k
    cdef Scratch scratch = Scratch()
    cdef Tile tile = loss.matrix.new_tile(width, scratch)
    cdef double* margins = scratch.take(most * (width + 4))
    cdef double* costs = margins + most * width
    cdef double* work = costs + most
    cdef double total = 0, p, q, gap
    with nogil:
        while start < stop:
            count = min(most, stop - start)
            loss.matrix.load(start, count, &tile)
            loss.load_margins(&tile, &weights[0, 0], margins)
            loss.link(start, count, margins, &state[0, start], state.shape[1], work)
            loss.load_costs(start, count, costs)
            total += fc_dot(costs, work, count)
            for i in range(start, start + count):
                if width == 1:
                    p, q = state[0, i], dual[i, 1 - loss.sides[i]]
                    gap = (p - q) * (p - q) / (max(p, q) * (1 - min(p, q)) + 1e-300)
                else:
                    gap = 0
                    for k in range(width):
                        p, q = state[k, i], dual[i, k]
                        gap += (p - q) * (p - q) / max(p, q + 1e-300)
                gaps[i] = costs[i - start] * gap / 2
            start += count
    return total
