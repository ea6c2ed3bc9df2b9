"""Subgradient descent."""

import dataclasses
import itertools
import math
from typing import Literal

from fastcvx.solvers.line_search import MAX_TRIALS
from fastcvx.solvers.objective import Iterates, Objective, Point, Schedule, Vector, land, method


class Minorant:
    """A quadratic ``lowest + (α/2)‖x − centre‖²`` that lies below an α-strongly convex function.

    Each oracle answer gives one, and so does any average of them. For a structured SVM `centre`
    is the primal image of the averaged answers and `lowest` is their dual value.
    """

    def __init__(self, point: Point, strong_convexity: float) -> None:
        self._alpha = strong_convexity
        gradient = point.whole_gradient()
        self.centre = point.x - gradient / strong_convexity
        self.lowest = point.value - point.slack - float(gradient @ gradient) / (2 * self._alpha)

    def blend(self, point: Point, weight: float) -> None:
        """Give `weight` to the answer at `point`, and the rest to the average so far."""
        gradient, offset = point.whole_gradient(), self.centre - point.x
        # The new quadratic, expanded about the present centre, avoids cancelling ‖g‖²/2α.
        height = float(gradient @ offset) + self._alpha / 2 * float(offset @ offset)
        height += point.value - point.slack
        shift = weight * (offset + gradient / self._alpha)
        self.lowest += weight * (height - self.lowest) - self._alpha / 2 * float(shift @ shift)
        self.centre -= shift


@method("subgradient", takes_prox=True)
def subgradient(
    objective: Objective,
    x0: Vector,
    schedule: Schedule | None = None,
    *,
    strong_convexity: float = 0.0,
    optimum: float | None = None,
    keep: Literal["best", "average"] = "best",
) -> Iterates:
    """x ← prox(x − ηₖ·g) for a subgradient g. An iterate is the best or the averaged point so far.

    With ‖g‖ ≤ L and ‖x₀ − x*‖ ≤ R, the error is at most (R² + L²·Σηₖ²)/(2·Σηₖ), so about RL/√T for
    ηₖ = R/(L√(k+1)). With strong convexity, ηₖ = 2/(α(k+2)) gives 2L²/(α(T+2)), and the average of
    the oracle's answers proves a lower bound. Without a `schedule` the step is Polyak's,
    (f(x) − f*)/‖g‖², where f* is `optimum` or else that bound: Frank-Wolfe on the dual.
    """
    on_bound = schedule is None and optimum is None
    if on_bound and (not strong_convexity > 0 or objective.prox is not None):
        raise ValueError("Polyak's step needs the optimum, or strong convexity and no prox term")
    point = kept = objective.evaluate(x0)
    minorant, average, total, bound = None, x0, 0.0, -math.inf
    for k in itertools.count():
        gradient = point.whole_gradient()
        size = float(gradient @ gradient)
        if minorant is None and strong_convexity > 0 and (k > 0 or objective.prox is None):
            minorant = Minorant(point, strong_convexity)
        if schedule is not None:
            step = schedule(k)
        else:
            target = minorant.lowest if minorant and on_bound else optimum or 0.0
            step = max(point.value - point.slack - target, 0.0) / (size or math.inf)
        if minorant is not None:
            minorant.blend(point, min(step * strong_convexity, 1) if on_bound else 2 / (k + 2))
            bound = max(bound, minorant.lowest)

        if keep == "average" and k > 0 and (size > 0 or objective.prox is not None):
            weight = k if strong_convexity > 0 else step
            total += weight
            average = average + weight / (total or 1.0) * (point.x - average)
            kept = objective.evaluate(average)
        elif point.value <= kept.value:
            kept = point
        bound = max(bound, kept.bound, point.bound)
        yield dataclasses.replace(kept, bound=bound)

        # Under Polyak's step on the bound, the centre is x − η·g from the second step on.
        move = minorant.centre - point.x if minorant and on_bound else -step * point.gradient
        if not step > 0 or (objective.prox is None and not move.any()):
            break
        for _ in range(MAX_TRIALS):
            following = land(objective, point.x + move, step)
            if following.value < math.inf:
                break
            move, step = move / 2, step / 2
        else:
            return "stalled: every step leaves the domain"
        point = following
    return "stalled: the step is zero"
