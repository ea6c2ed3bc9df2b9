"""The support vector objective and its optimum in many digits. Shares no code with fastcvx."""

import decimal

import numpy as np

from .hostile import exact_margins

# Enough for the square of any condition number that the tests make.
DIGITS = 120
exact = np.vectorize(lambda value: decimal.Decimal(float(value)), otypes=[object])


def signs_and_costs(y, C=1.0, sample_weight=None, class_weight=None):
    """Each of shape (rows, problems), for labels 0, 1, ..."""
    own = y[:, None] == (np.arange(y.max() + 1) if y.max() > 1 else [1])
    factors = np.array([(class_weight or {}).get(label, 1.0) for label in y])[:, None]
    weights = 1.0 if sample_weight is None else sample_weight[:, None]
    return np.where(own, 1.0, -1.0), C * weights * np.where(own | (y.max() == 1), factors, 1.0)


def objectives(X, signs, costs, loss, coef, intercept):
    """The objective of each row of `coef`, in long double."""
    misses = np.maximum(-signs * exact_margins(X, coef, intercept, -signs), 0)
    penalty = np.sum(np.longdouble(coef) ** 2, axis=1) + np.longdouble(intercept) ** 2
    return penalty / 2 + np.sum(costs * (misses if loss == "hinge" else misses**2), axis=0)


def _solve(matrix, target):
    table = np.column_stack([matrix, target])
    for k in range(len(table)):
        pivot = table[k, k:] / table[k, k]
        table[:, k:] -= np.outer(table[:, k], pivot)
        table[k, k:] = pivot
    return table[:, -1]


def optimum(X, signs, costs, loss, fit_intercept=True, accuracy=1e-12):
    """The least objective of one problem and its weights, the intercept last.

    Newton's method follows the barrier path of the dual, until primal and dual values agree.
    """
    with decimal.localcontext(prec=DIGITS):
        A = exact(signs[:, None] * np.column_stack([X, np.full(len(X), float(fit_intercept))]))
        costs, hinge, wide = exact(costs), int(loss == "hinge"), len(A) < A.shape[1]
        kernel, bend = A @ A.T if wide else None, (1 - hinge) / (2 * costs)
        duals, barrier = costs / 2, costs.sum()
        low, high = barrier / duals, hinge * barrier / duals
        for _ in range(2000):
            weights = duals @ A
            misses, rest = 1 - A @ weights, costs - hinge * duals
            value = weights @ weights / 2 + costs @ np.maximum(misses, 0) ** (2 - hinge)
            bound = duals.sum() - bend @ duals**2 / 2 - weights @ weights / 2
            if value - bound < decimal.Decimal(accuracy) * value:
                return float(value), weights.astype(float)
            barrier = (duals @ low + rest @ high) / (20 * len(A))
            diagonal = bend + low / duals + high / rest
            target = misses - bend * duals + barrier / duals - hinge * barrier / rest
            if wide:
                move = _solve(kernel + np.diag(diagonal), target)
            else:
                matrix = (A.T / diagonal) @ A + np.eye(A.shape[1], dtype=int).astype(object)
                move = (target - A @ _solve(matrix, (target / diagonal) @ A)) / diagonal
            low_move = (barrier - low * move) / duals - low
            high_move = hinge * (barrier + high * move) / rest - high
            shares = [*(-move / duals), *(-low_move / low)]
            shares += [*(move / rest), *(-high_move / high)] if hinge else []
            step = 1 / max(max(shares) * 21 / 20, decimal.Decimal(1))
            duals, low, high = duals + step * move, low + step * low_move, high + step * high_move
    raise AssertionError("the reference did not converge")
