# Dual coordinate ascent for the CRF. See chain/training/crf_dual.py.

cdef extern from "chain/sum_product.h" nogil:
    double fc_dot(const double *x, const double *y, Py_ssize_t count)
    double fc_move_one(double *v, double *theta, double move, double l1, double inverse_l2)
    void fc_move_row(
        double *v, double *theta, const double *row, double scale, const int32_t *slot_labels,
        double l1, double inverse_l2, double *growth, Py_ssize_t width)

# The quadratic model of the entropy is rough, and shorter steps than its own converge sooner.
cdef double RELAXATION = 0.7

cdef struct Penalty:
    double *slope  # v
    double *theta  # soft(v, l1)/l2
    double l1
    double inverse_l2
    double *growth  # A row of partial sums of the change in ‖θ‖².


cdef inline void move_row(
    const Penalty *penalty, Py_ssize_t slot, const double *row, double scale,
    const int32_t *slot_labels, Py_ssize_t width,
) noexcept nogil:
    fc_move_row(
        penalty.slope + slot, penalty.theta + slot, row, scale, slot_labels, penalty.l1,
        penalty.inverse_l2, penalty.growth, width)


cdef double move_weights(
    const Design *design, const Penalty *penalty, Py_ssize_t s, const double *unary,
    const double *bigrams, double scale,
) noexcept nogil:
    """v += scale·(the features of sequence s, counted by these tables). Returns ‖θ‖²'s growth."""
    cdef Py_ssize_t i, j, slot, first, last, width = design.width
    cdef Py_ssize_t top = design.starts[s], bottom = design.starts[s + 1]
    cdef const double *row = unary
    cdef double value, growth = 0
    memset(penalty.growth, 0, width * sizeof(double))
    for i in range(top, bottom):
        row = unary + (i - top) * width
        for j in range(design.indptr[i], design.indptr[i + 1]):
            value = scale * design.values[j] if design.values else scale
            if not design.offsets:
                move_row(penalty, design.indices[j] * width, row, value, NULL, width)
                continue
            first, last = design.offsets[design.indices[j]], design.offsets[design.indices[j] + 1]
            if last - first == width:
                move_row(penalty, first, row, value, design.slot_labels + first, width)
                continue
            for slot in range(first, last):
                growth += fc_move_one(
                    penalty.slope + slot, penalty.theta + slot,
                    value * row[design.slot_labels[slot]], penalty.l1, penalty.inverse_l2)
        if design.fit_intercept:
            move_row(penalty, design.intercept_at, row, scale, NULL, width)
    if design.fit_intercept:
        move_row(penalty, design.start_at, unary, scale, NULL, width)
        move_row(penalty, design.end_at, row, scale, NULL, width)
    for i in range(design.n_labels):
        move_row(penalty, design.transition_at + i * width, bigrams + i * width, scale, NULL, width)
    for j in range(width):
        growth += penalty.growth[j]
    return growth


cdef void refresh(
    Chain *chain, const Design *design, const double *theta, const double *barrier
) noexcept nogil:
    """Set the arrays of a chain with one table from `theta`, as marginals.Factors does."""
    cdef Py_ssize_t j, k, count = design.n_labels, width = design.width, size = count * width
    cdef double *transition = <double *>chain.links.transition
    cdef double *factors = <double *>chain.factors
    for k in range(size):
        transition[k] = theta[design.transition_at + k] + barrier[k]
    for k in range(width):
        (<double *>chain.links.start)[k] = theta[design.start_at + k] + barrier[size + k]
        (<double *>chain.links.end)[k] = theta[design.end_at + k] + barrier[size + width + k]
    (<double *>chain.shifts)[0] = fc_subtract_max(factors, transition, size)
    if chain.shifts[0] == -INFINITY:
        memset(factors, 0, size * sizeof(double))
    else:
        fc_exp_inplace(factors, size)
    for j in range(count):
        for k in range(count):
            (<double *>chain.transposed)[k * width + j] = factors[j * width + k]


cdef inline double step_size(double gap, double curvature) noexcept nogil:
    """Along a step γ the dual gains about gap·(2γ − γ²) − curvature·γ²/2."""
    return RELAXATION * 2 * gap / (2 * gap + max(curvature, 0.0))


def ascend(dual, layout, factors, const int32_t[::1] labels, const double[::1] weights, double l1,
           const int64_t[::1] order, const double[::1] given):
    """Step on each sequence in `order`, using `factors` as scratch space.

    With `given` weights, a sequence takes their distribution instead.
    """
    cdef Design design = design_of(dual.batch, layout)
    cdef Chain chain = chain_of(factors)
    cdef double[:, ::1] kept_unary = dual.unary, kept_bigrams = dual.bigrams
    cdef double[::1] entropies = dual.entropies, gaps = dual.gaps, stiffness = dual.stiffness
    cdef double[::1] slope = dual.slope, theta = dual.theta
    cdef const double *barrier = doubles(layout.barrier.reshape(-1))
    cdef const double *scoring = &theta[0]
    if given is not None:
        scoring = &given[0]
    cdef const double *transition = scoring + design.transition_at
    cdef Py_ssize_t visit, s, k, top, length, cells, width = design.width
    cdef Py_ssize_t size = design.n_labels * width
    cdef double[:, ::1] work = np.empty((4, dual.batch.lengths.max() * width))
    cdef double[:, ::1] tables = np.empty((3, size))
    cdef double *unary = &work[0, 0]
    cdef double *change = &work[3, 0]
    cdef double *bigrams = &tables[0, 0]
    cdef double *products = &tables[1, 0]
    cdef Penalty penalty = Penalty(&slope[0], &theta[0], l1, 1 / (1 - l1), &tables[2, 0])
    cdef Loss loss
    cdef double entropy, gain, distance, step, better, growth, curvature
    with nogil:
        for visit in range(order.shape[0]):
            s = order[visit]
            top, length = design.starts[s], design.starts[s + 1] - design.starts[s]
            cells = length * width
            for k in range(0, min(cells, 2048), 8):
                fc_prefetch(&kept_unary[top, 0] + k)
            for k in range(0, size, 8):
                fc_prefetch(&kept_bigrams[s, k])
            refresh(&chain, &design, scoring, barrier)
            unary_scores(&design, scoring, top, top + length, unary)
            memset(bigrams, 0, 2 * size * sizeof(double))
            sequence_loss(
                &chain, unary, &labels[top], length, &work[1, 0], &work[2, 0], change, 1, bigrams,
                1, INFINITY, &loss)
            add_late_products(&chain.links, &work[1, 0], &work[2, 0], length, products)
            for k in range(size):
                bigrams[k] += products[k] * chain.factors[k]
            for k in range(cells):
                # What is forbidden has no mass, and 0·∞ must count as 0.
                unary[k] = unary[k] if unary[k] > -INFINITY else 0.0
            entropy = loss.value - fc_dot(change, unary, cells) - fc_dot(bigrams, transition, size)
            # Its terms cancel, and so their rounding is taken off. No entropy is negative.
            entropy -= 2 * ULPS * (loss.size + loss.value)
            entropy = entropy if entropy > 0 else 0.0
            fc_add_row(change, -1, &kept_unary[top, 0], cells)
            fc_add_row(bigrams, -1, &kept_bigrams[s, 0], size)
            gain = fc_dot(change, unary, cells) + fc_dot(bigrams, transition, size)
            gaps[s] = gain + entropy - entropies[s]
            distance = fc_dot(change, change, cells) + fc_dot(bigrams, bigrams, size)
            if given is None and not gaps[s] > 0:
                continue
            # The curvature is guessed from the last visit, and measured while the weights move:
            # a second walk over them is needed only if the guess was far off.
            step = step_size(gaps[s], stiffness[s] * distance) if given is None else 1.0
            growth = move_weights(&design, &penalty, s, change, bigrams, -step * weights[s])
            if given is None and distance > 0 and step > 1e-100:
                curvature = (growth / (penalty.inverse_l2 * weights[s] * step) + 2 * gain) / step
                stiffness[s] = curvature / distance
                better = step_size(gaps[s], curvature)
                if fabs(step - better) > 0.5 * better:
                    move_weights(
                        &design, &penalty, s, change, bigrams, (step - better) * weights[s])
                    step = better
            fc_add_row(&kept_unary[top, 0], step, change, cells)
            fc_add_row(&kept_bigrams[s, 0], step, bigrams, size)
            entropies[s] += step * (entropy - entropies[s])
