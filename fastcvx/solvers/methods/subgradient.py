"""Subgradient descent."""

import dataclasses
import itertools
import math
from typing import Literal

import numpy as np

from fastcvx.solvers.line_search import MAX_TRIALS
from fastcvx.solvers.loop import ROUNDING
from fastcvx.solvers.objective import (
    Iterates,
    Objective,
    Point,
    Schedule,
    Vector,
    land,
    method,
    nearest,
    norm,
)
from fastcvx.solvers.status import stalled

# The first distance, as a share of x₀. One that is too short soon grows, and one too long does not
# shrink before the first recentring.
FIRST_DISTANCE, FIRST_RECENTRING = 1e-4, 64


class Minorant:
    """A quadratic ``lowest + (α/2)‖x − centre‖²`` that lies below an α-strongly convex function.

    Each oracle answer gives one, and so does any average of them. For a structured SVM `centre`
    is the primal image of the averaged answers and `lowest` is their dual value. `error` bounds
    what rounding has added to `lowest`.
    """

    def __init__(self, point: Point, strong_convexity: float) -> None:
        self._alpha = strong_convexity
        gradient = point.whole_gradient()
        self.centre = point.x - gradient / strong_convexity
        self.lowest = point.value - point.slack - float(gradient @ gradient) / (2 * self._alpha)
        self.error = ROUNDING * (abs(point.value) + abs(self.lowest))

    def blend(self, point: Point, weight: float) -> None:
        """Give `weight` to the answer at `point`, and the rest to the average so far."""
        gradient, offset = point.whole_gradient(), self.centre - point.x
        # The new quadratic, expanded about the present centre, avoids cancelling ‖g‖²/2α.
        height = float(gradient @ offset) + self._alpha / 2 * float(offset @ offset)
        height += point.value - point.slack
        shift = weight * (offset + gradient / self._alpha)
        drop = self._alpha / 2 * float(shift @ shift)
        # The centre is rounded too, which tilts the quadratic.
        tilt = float(np.abs(weight * gradient) @ (np.abs(point.x) + np.abs(offset)))
        sizes = weight * (abs(point.value) + abs(height) + abs(self.lowest)) + drop + tilt
        self.error += ROUNDING * sizes - weight * self.error
        self.lowest += weight * (height - self.lowest) - drop
        self.centre -= shift


class Plane:
    """A weighted average of the tangent planes met so far, which lies below a convex function."""

    def __init__(self, x0: Vector) -> None:
        self._x0, self._slope, self._height, self._count = x0, 0 * x0, 0.0, 0

    def blend(self, point: Point, gradient: Vector) -> None:
        """Add the plane at `point`. The k-th has weight k³, which forgets the start."""
        weight, self._count = 4 / (self._count + 4), self._count + 1
        height = point.value - point.slack + float(gradient @ (self._x0 - point.x))
        self._height += weight * (height - self._height)
        self._slope += weight * (gradient - self._slope)

    def errors(self, point: Point) -> tuple[float, float]:
        """How far the plane lies below `point`, and how far it falls over the distance travelled.

        Long steps raise the first, and short ones the second.
        """
        way = point.x - self._x0
        below = point.value - self._height - float(self._slope @ way)
        return abs(below), norm(self._slope) * norm(way) if self._count > 1 else math.inf


class Distances:
    """A 1/√k schedule that needs no constants: the farthest distance from x₀ over √Σ‖g‖².

    With `recentre`, each doubling of k moves x₀ to the iterate, and halves the distance if the
    steps are `too_long` and went less far. Near a sharp minimum the steps then shrink much faster.
    """

    def __init__(self, x0: Vector, recentre: bool) -> None:
        self._centre, self._distance, self._lengths = x0, FIRST_DISTANCE * (norm(x0) or 1.0), 0.0
        self._latest = 0.0
        self._count, self._farthest, self._next = 0, 0.0, FIRST_RECENTRING if recentre else math.inf

    def step(self, point: Point, too_long: bool) -> float:
        self._count += 1
        self._farthest = max(self._farthest, norm(point.x - self._centre))
        if self._count == self._next:
            self._distance = max(self._distance / (2 if too_long else 1), self._farthest)
            self._centre, self._farthest, self._next = point.x, 0.0, 2 * self._next
            # The slopes of a steep start would hold the steps down for ever.
            self._lengths, self._latest = min(self._lengths, 2 * self._latest), 0.0
        length = norm(point.whole_gradient())
        self._lengths, self._latest = (math.hypot(s, length) for s in (self._lengths, self._latest))
        return max(self._distance, self._farthest) / (self._lengths or math.inf)


@method("subgradient", takes_prox=True)
def subgradient(
    objective: Objective,
    x0: Vector,
    schedule: Schedule | Distances | None = None,
    *,
    strong_convexity: float = 0.0,
    optimum: float | None = None,
    keep: Literal["best", "average"] = "best",
    best: Point | None = None,
) -> Iterates:
    """x ← prox(x − ηₖ·g) for a subgradient g. An iterate is the best or the averaged point so far.

    With ‖g‖ ≤ L and ‖x₀ − x*‖ ≤ R, the error is at most (R² + L²·Σηₖ²)/(2·Σηₖ), so about RL/√T for
    ηₖ = R/(L√(k+1)). With strong convexity, ηₖ = 2/(α(k+2)) gives 2L²/(α(T+2)), and the average of
    the oracle's answers proves a lower bound. Without a `schedule` the step is Polyak's,
    (f(x) − f*)/‖g‖², where f* is `optimum` or else that bound: Frank-Wolfe on the dual. `best` is
    a point from another run, which is reported until this one beats it.
    """
    on_bound = schedule is None and optimum is None
    if on_bound and (not strong_convexity > 0 or objective.prox is not None):
        raise ValueError("Polyak's step needs the optimum, or strong convexity and no prox term")
    point = objective.evaluate(x0)
    kept = best if best and best.value < point.value else point
    plane = Plane(x0) if strong_convexity == 0 and optimum is None else None
    minorant, average, total, bound = None, x0, 0.0, -math.inf
    below, fall = 0.0, math.inf
    for k in itertools.count():
        gradient = point.whole_gradient()
        size = norm(gradient)
        if minorant is None and strong_convexity > 0 and (k > 0 or objective.prox is None):
            minorant = Minorant(point, strong_convexity)
        if schedule is not None:
            step = (
                schedule(k)
                if isinstance(schedule, Schedule)
                else schedule.step(point, below > fall)
            )
        else:
            target = minorant.lowest if minorant and on_bound else optimum or 0.0
            step = max(point.value - point.slack - target, 0.0) / size / size if size else 0.0
        if minorant is not None:
            minorant.blend(point, min(step * strong_convexity, 1) if on_bound else 2 / (k + 2))
            bound = max(bound, minorant.lowest - minorant.error)
        if plane is not None and (k > 0 or objective.prox is None):
            plane.blend(point, gradient)

        if keep == "average" and size > 0:
            weight = step if isinstance(schedule, Schedule) and schedule.slow else k + 1
            total += weight
            average = average + weight / (total or 1.0) * (point.x - average)
            kept = objective.evaluate(nearest(objective.prox, average)) if k else point
        elif point.value <= kept.value:
            kept = point
        bound = max(bound, kept.bound, point.bound)
        if plane is not None:
            below, fall = plane.errors(kept)
        remaining = below + fall
        if size == 0 and point.value <= kept.value:
            remaining = point.slack
        yield dataclasses.replace(kept, bound=bound, remaining=remaining)

        # Under Polyak's step on the bound, the centre is x − η·g from the second step on.
        move = minorant.centre - point.x if minorant and on_bound else -step * point.gradient
        if not step > 0 or (objective.prox is None and not move.any()):
            if point.value < kept.value:  # The iterates stay here, so their average ends here.
                yield dataclasses.replace(point, bound=bound, remaining=remaining)
            break
        for _ in range(MAX_TRIALS):
            following = land(objective, point.x + move, step)
            if following.value < math.inf:
                break
            move, step = move / 2, step / 2
        else:
            return stalled("every step leaves the domain")
        point = following
    return stalled("the step is zero")
