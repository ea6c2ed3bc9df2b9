"""Mirror descent."""

import dataclasses
import itertools
import math
from typing import Literal

import numpy as np

from fastcvx.solvers.line_search import MAX_TRIALS, STALLED
from fastcvx.solvers.loop import ROUNDING
from fastcvx.solvers.objective import (
    Iterates,
    LinearMap,
    Objective,
    Point,
    Schedule,
    Vector,
    method,
)

# A searched step grows by this factor, so that about one trial in three has to be halved.
GROWTH = 1.25


def softmax(dual: Vector) -> Vector:
    weights = np.exp(dual - dual.max())
    return weights / weights.sum()


def _corners(point: Point, total: float) -> Vector:
    """The height of the tangent plane at each corner of the simplex, less its rounding error."""
    rises, level = total * point.gradient, float(point.gradient @ point.x)
    sizes = abs(point.value) + np.abs(rises) + float(np.abs(point.gradient) @ point.x)
    return point.value + rises - level - ROUNDING * sizes


@method("mirror", takes_prox=True)
def mirror(
    objective: Objective,
    x0: Vector,
    schedule: Schedule | None = None,
    maps: tuple[LinearMap, LinearMap] | None = None,
    keep: Literal["best", "average"] = "best",
) -> Iterates:
    """x ← ∇ψ*(∇ψ(x) − ηₖ·g), where `maps` is (∇ψ, ∇ψ*) or ψ is the entropy on the simplex.

    If ψ is 1-strongly convex in a norm whose dual has ‖g‖ ≤ L, and D(x*, x₀) ≤ R²/2, the error is
    at most (R² + L²·Σηₖ²)/(2·Σηₖ). From the centre of the simplex, L is in the ∞-norm and
    R² = 2·log n. Without a `schedule`, f must be smooth and the step is searched for. On the
    simplex, the lowest corner of a tangent plane, or of their average, proves a lower bound.
    """
    total = float(x0.sum())
    to_dual, to_primal = maps or (np.log, lambda dual: total * softmax(dual))
    point = kept = objective.evaluate(x0)
    dual, step = to_dual(x0), 1 / (float(np.abs(point.gradient).max()) or 1.0)
    average, heights, weights, bound = x0, 0 * x0, 0.0, -math.inf
    for k in itertools.count():
        step = step if schedule is None else schedule(k)
        if maps is None:
            latest = _corners(point, total)
            heights = (k * heights + 2 * latest) / (k + 2)
            bound = max(bound, float(latest.min()), float(heights.min()))
        if keep == "average":
            weights += step
            average = average + step / weights * (point.x - average)
            kept = objective.evaluate(average) if k else point
        elif point.value <= kept.value or schedule is None:
            kept = point
        yield dataclasses.replace(kept, bound=bound)

        for _ in range(MAX_TRIALS):
            target = dual - step * point.gradient
            following = objective.evaluate(to_primal(target))
            if following.value < math.inf:
                # The slope along the move must not turn uphill, which proves descent. On the
                # simplex, a constant added to the gradient would only add rounding.
                level = 0.0 if maps else float(point.gradient @ point.x) / total
                slope = float((following.gradient - level) @ (following.x - point.x))
                if schedule is not None or slope <= 0:
                    break
            step /= 2
        else:
            break
        point, dual, step = following, target, GROWTH * step
    return STALLED
