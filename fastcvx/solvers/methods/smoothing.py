"""Nesterov's smoothing of max-type terms."""

from fastcvx.solvers.loop import ROUNDING
from fastcvx.solvers.methods.fista import fista
from fastcvx.solvers.methods.lbfgs import FEWEST_PAIRS, lbfgs
from fastcvx.solvers.objective import TINY, Iterates, Objective, Offer, Point, Vector, method, norm
from fastcvx.solvers.status import stalled

# The blur falls by this factor, which leaves each stage a start near its minimum.
SHRINK = 0.25


class _Smoothed(Objective):
    """The smooth stand-in for `objective`. Each point holds the true one in its cache."""

    offers = Offer.GRADIENT

    def __init__(self, objective: Objective, blur: float) -> None:
        self._objective, self._blur, self.prox = objective, blur, objective.prox

    def evaluate(self, x: Vector) -> Point:
        true = self._objective.smoothed(x, self._blur)
        return Point(x, true.cache, true.gradient, cache=true)


@method("smoothing", Offer.SMOOTHING, takes_prox=True)
def smoothing(
    objective: Objective, x0: Vector, strong_convexity: float = 0.0, memory: int = FEWEST_PAIRS
) -> Iterates:
    """Minimise f_μ(x) = max_u uᵀ(Ax − b) − μ·d(u) in place of the plain max, for ever smaller μ.

    With 0 ≤ d ≤ D, f_μ is within μD of f and ‖A‖²/μ-smooth, so an accelerated method needs 1/ε
    steps where subgradients need 1/ε². The maximiser u also gives a plane below f, and μ shrinks
    once that plane's slope matters less than its distance from f.
    """
    start = objective.evaluate(x0)
    yield start
    x, blur = x0, abs(start.value) or 1.0
    while blur > TINY:
        stand_in = _Smoothed(objective, blur)
        stage = lbfgs(stand_in, x, memory) if objective.prox is None else fista(stand_in, x)
        next(stage)
        last, moved = x, False
        for inner in stage:
            point, x, moved = inner.cache, inner.x, True
            point.landing = inner.landing
            slope = norm(point.whole_gradient())
            if strong_convexity > 0:
                unsolved = slope * slope / (2 * strong_convexity)
            else:
                unsolved = slope * norm(x - x0)
            point.remaining = point.slack + unsolved
            yield point
            if unsolved <= point.slack:
                break
        if not moved or x is last:
            # A start at the stand-in's minimum has nothing to do but sharpen it.
            point = objective.smoothed(x, blur)
            if not point.slack > ROUNDING / 2 * abs(point.value):
                break
        blur *= SHRINK
    return stalled("the smoothing is at rounding level")
