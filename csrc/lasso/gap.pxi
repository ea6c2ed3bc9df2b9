def penalty_gap(const double[:] x, const double[::1] gradient, const double[:] ridge,
                const double[:] lasso, const double[:, :] bounds, const double[::1] slack,
                double loss, double distance, double square, double linear, double doubt):
    """The duality gap at x for the penalty R = Σ ridge·x²/2 + lasso·|x|, or inf.

    `gradient` is v + ridge·x, where v = Xᵀ(residuals of the dual point), and `distance` bounds
    that point's divergence from the model's probabilities. Scaling the residuals by ρ ≤ 1 gives
        gap ≤ ρ·distance + (1 − ρ)·loss + R(x) + R*(−ρv) + ρ·vᵀx,
    taken at ρ = 1 and at the largest ρ where R* is 0. The first two terms bound the divergence
    of the scaled point, and so does 3·distance + square·(1 − ρ)² + linear·(1 − ρ).

    Each v may move by its rounding `slack`. Without bounds, each may also be off by `doubt`.
    A bound's multiplier cancels a pull towards it, at the price of that pull times the way there.
    """
    cdef Size j
    cdef double weight, excess, room, dual, whole = 0, share = 1, penalty = 0, inner = 0, give = 0
    cdef bint sparsifying = lasso is not None, rounded = slack is not None
    cdef bint bounded = bounds is not None
    with nogil:
        for j in range(x.shape[0]):
            weight = lasso[j] if sparsifying else 0
            if x[j] == 0 and fabs(gradient[j]) + doubt <= weight:
                continue
            room = slack[j] if rounded else 0
            # Split the gradient into −(a subgradient of lasso·|x|) and what is left over.
            if x[j] == 0:
                dual = max(-weight, min(gradient[j], weight))
            else:
                dual = -weight if x[j] > 0 else weight
            excess = gradient[j] - dual
            excess -= max(-room, min(excess, room))
            if bounded and excess != 0:
                room = x[j] - bounds[0, j] if excess > 0 else bounds[1, j] - x[j]
                if room == 0 or (2 * ridge[j] * room < fabs(excess) and (ridge[j] or not weight)):
                    distance += fabs(excess) * room
                    excess = 0
            if x[j] * excess > 0 and fabs(excess) > ridge[j] * fabs(x[j]) and weight > 0:
                # v lies on the near side of the L1 threshold, where R* is flat.
                whole += x[j] * (excess - ridge[j] * x[j] / 2)
                room = fabs(excess - ridge[j] * x[j]) - 2 * weight
                if room > 0:
                    whole += room * room / (2 * ridge[j])
            elif excess != 0:
                whole += excess / ridge[j] * excess / 2
            dual += excess - ridge[j] * x[j]
            if share * (fabs(dual) + doubt) > weight:
                share = weight / (fabs(dual) + doubt)
            penalty += ridge[j] * x[j] * x[j] / 2 + weight * fabs(x[j])
            inner += dual * x[j] + doubt * fabs(x[j])
            if doubt:
                give += doubt / ridge[j] * doubt / 2
    # The terms at ρ = 1 are convex in v, at least 0, and curve by at most 1/ridge.
    whole = distance + (whole + 2 * sqrt(whole * give) + give if doubt else whole)
    cdef double rest = 1 - share
    distance = min(share * distance + rest * loss, 3 * distance + (square * rest + linear) * rest)
    return max(0.0, min(whole if whole == whole else INFINITY, distance + share * inner + penalty))
