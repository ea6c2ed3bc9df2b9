"""Nonlinear conjugate gradients."""

from fastcvx.solvers.line_search import STALLED, wolfe
from fastcvx.solvers.objective import Iterates, Objective, Offer, Vector, method, norm

# Directions stay conjugate only if each search leaves no more than this share of its slope.
FLATNESS = 0.01


@method("cg", Offer.GRADIENT)
def cg(objective: Objective, x0: Vector) -> Iterates:
    """d ← −g₊ + max(0, g₊ᵀy / dᵀy)·d, where y = g₊ − g (Hestenes-Stiefel), and a near-exact search.

    It keeps three vectors. On a quadratic the error falls as ((√κ − 1)/(√κ + 1))^2T.
    """
    point = objective.evaluate(x0)
    direction, curvature = -point.gradient, 0.0
    while True:
        yield point
        following = None
        for candidate, guess in (direction, curvature), (-point.gradient, 0.0):
            direction = candidate / (norm(candidate) or 1.0)
            # The first trial is the minimum if the curvature is that of the last step. Along
            # a far flatter line that is lost in rounding, so a second try starts afresh.
            step = -float(point.gradient @ direction) / guess if guess > 0 else 1.0
            if following := wolfe(objective, point, direction, step, flatness=FLATNESS):
                break
        if following is None:
            return STALLED
        following.remaining = abs(point.value - following.value)
        change = following.gradient - point.gradient
        bend = float(direction @ change)
        curvature = bend / norm(following.x - point.x)
        share = float(following.gradient @ (change / bend)) if bend > 0 else 0.0
        point, direction = following, max(share, 0.0) * direction - following.gradient
