"""Gradient descent, and with a prox term the proximal gradient method."""

import math
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from fastcvx.solvers.line_search import MAX_TRIALS, STALLED, backtrack, unit_step, wolfe
from fastcvx.solvers.objective import Iterates, Objective, Offer, Point, Vector, land, method
from fastcvx.solvers.status import Ending, Status, stalled

TOO_LONG = Ending(Status.DIVERGED, "the step is too long for the smoothness of the function")
TOO_SHORT = stalled("the step is below rounding level")


def fixed_step(objective: Objective, origin: Point, inverse: Any) -> Point | None:
    """prox(x − M⁻¹∇f) for M⁻¹ = `inverse`, halved while that is outside the domain."""
    if inverse is None:
        raise ValueError("a fixed step needs the smoothness of the objective")
    move = inverse(origin.gradient) if callable(inverse) else inverse * origin.gradient
    for _ in range(MAX_TRIALS):
        point = land(objective, origin.x - move, inverse)
        if point.value < math.inf:
            return point
        move, inverse = move / 2, inverse if callable(inverse) else inverse / 2
    return None


def descend(
    objective: Objective, first: Point, advance: Callable[[Point], Any], rise: Ending = STALLED
) -> Iterates:
    """Repeat `advance` from `first` while it moves. A value above the first ends in `rise`."""
    ceiling = first.value + objective.value_noise * abs(first.value)
    point = first
    yield point
    while (following := advance(point)) is not None:
        if following.value > ceiling:
            return rise
        following.remaining = abs(point.value - following.value)
        # A step that stays put is still news: it shows that the prox term cancels the gradient.
        yield following
        if following.remaining == 0 and np.array_equal(following.x, point.x):
            return TOO_SHORT
        point = following
    return STALLED


@method("gd", Offer.GRADIENT, takes_prox=True)
def gd(
    objective: Objective, x0: Vector, rule: Literal["fixed", "backtracking", "wolfe"] = "fixed"
) -> Iterates:
    """x ← prox(x − M⁻¹∇f), where the fixed metric M bounds the Hessian; M = β·I is step 1/β.

    f(x_T) − f* ≤ ‖x₀ − x*‖²_M / 2T, and with strong convexity (1 − 1/κ)^T·(f(x₀) − f*). The other
    rules search for a scalar step, and keep these rates up to a constant.
    """
    inverse = objective.metric() if rule == "fixed" else None
    if rule == "wolfe" and objective.prox is not None:
        raise ValueError("a Wolfe search cannot take a prox term")
    first = objective.evaluate(x0)
    step = unit_step(first)

    def advance(point: Point) -> Point | None:
        nonlocal step
        if rule == "fixed":
            return fixed_step(objective, point, inverse)
        if rule == "backtracking":
            following, step, allowed = backtrack(objective, point, step)
            step = min(2 * step, allowed)
        elif following := wolfe(objective, point, -step * point.gradient, flatness=0.5):
            step = unit_step(point) * float(np.linalg.norm(following.x - point.x))
        return following

    return descend(objective, first, advance, TOO_LONG if rule == "fixed" else STALLED)
