"""Coordinate descent."""

import math
from typing import Any

import numpy as np

from fastcvx.solvers.line_search import CUT, MAX_TRIALS, SLACK, STRIDE, unit_step
from fastcvx.solvers.methods.gd import descend
from fastcvx.solvers.objective import Iterates, Objective, Offer, Partials, Point, Vector, method

# The first trial moves a coordinate by at least this share of itself.
LEAST_MOVE = 1e-13
# A step grows by at most this factor from sweep to sweep, as a flat stretch may end.
GROWTH = 10


def _no_prox(j: int, x: float, step: float) -> float:
    return x


def _update(
    place: Partials, shrink: Any, j: int, old: float, step: float
) -> tuple[float, float, float, float]:
    """Step along coordinate `j`: its new value, the step's target and size, and the next size."""
    slope, here = place.partial(j), old
    for _ in range(MAX_TRIALS):
        target = old - step * slope
        new = shrink(j, target, step)
        if new != here:
            place.move(j, here, new)
            here = new
        if new == old or place.curvatures is not None:
            return new, target, step, step
        # step × curvature ≤ 1 along the move proves descent.
        curvature = (place.partial(j) - slope) / (new - old)
        if step * curvature <= SLACK:
            return new, target, step, 1 / max(curvature, 1 / (GROWTH * step))
        step = min(max(1 / curvature, step / STRIDE), CUT * step) if curvature > 0 else step / 2
    place.move(j, here, old)
    return old, math.nan, step, step


@method("cd", Offer.GRADIENT | Offer.PARTIALS, takes_prox=True)
def cd(objective: Objective, x0: Vector, rng: np.random.Generator) -> Iterates:
    """xⱼ ← proxⱼ(xⱼ − ∂ⱼf / βⱼ) for each j in random order. An iterate is a whole sweep.

    βⱼ bounds the curvature along coordinate j, and is searched for if it is not known. The rate is
    1/T, and linear with strong convexity. The prox term must be a sum over coordinates.
    """
    prox = objective.prox
    shrink = _no_prox if prox is None else getattr(prox, "prox_coordinate", None)
    if shrink is None:
        raise ValueError(f"'cd' needs a prox term that is a sum over coordinates, not {prox!r}")
    first = objective.evaluate(x0)
    steps = np.full(len(x0), unit_step(first))
    known = objective.partials(first).curvatures
    if known is not None:
        np.divide(1, known, out=steps, where=known > 0)

    def sweep(point: Point) -> Point | None:
        # Coordinates that would stay put, such as most zeros of a lasso, sit this sweep out.
        if known is None:  # A step that suited a steep start may be lost in rounding by now.
            least = LEAST_MOVE * np.abs(point.x / point.gradient)
            np.maximum(steps, least, out=steps, where=least < math.inf)
        targets = point.x - steps * point.gradient
        moved = targets if prox is None else prox.prox(targets, steps)
        x, sizes, place = point.x.copy(), steps.copy(), objective.partials(point)
        for j in rng.permutation(np.flatnonzero(moved != x)).tolist():
            x[j], targets[j], sizes[j], steps[j] = _update(
                place, shrink, j, x.item(j), steps.item(j)
            )
        following = objective.evaluate(x)
        if not following.value < math.inf or np.isnan(targets).any():
            return None
        following.landing = None if prox is None else (targets, sizes)
        return following

    return descend(objective, first, sweep)
