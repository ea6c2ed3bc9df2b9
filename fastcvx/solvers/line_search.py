"""Line searches for convex functions, which back off from points outside the domain."""

import math

import numpy as np

from fastcvx.solvers.loop import ROUNDING
from fastcvx.solvers.objective import Objective, Point, Vector, land, norm
from fastcvx.solvers.status import stalled

# A step must deliver this share of the promised decrease, and keep no more than that of its slope.
# These are the usual ones, which let a quasi-Newton step pass at once.
ARMIJO, FLATNESS = 1e-4, 0.9
EPS = math.ulp(1.0)
VALUE_NOISE = Objective.value_noise
# Enough halvings to lose any step in rounding.
MAX_TRIALS = 60
# A search with no upper end lengthens its step by at most this factor, and a bracket with ends this
# far apart is cut at its geometric mean.
STRIDE = 100.0
# A trial keeps this share of the bracket from its ends, or `RETREAT` from an end that was not
# lower, so that the bracket always shrinks. One that is `CLOSED` holds nothing more to gain.
MARGIN, RETREAT, CLOSED = 0.1, 0.4, 1e-6
# Backtracking goes to the step that the curvature allows, or to `CUT` of the last if that is less.
# The curvature at `FAR_OUT` times that step says little. `SLACK` forgives its rounding.
CUT, FAR_OUT, SLACK = 0.8, 1e3, 1 + 1e-9
STALLED = stalled("the line search found no lower point")


def decreases(
    start: Point, trial: Point, predicted: float, end_slope: float, noise: float = VALUE_NOISE
) -> bool:
    """Armijo's test for a step whose slopes, times its length, are `predicted` and `end_slope`.

    Where the values differ by no more than rounding, the trapezoid rule on the slopes stands in.
    """
    change = trial.value - start.value
    if abs(change) <= noise * abs(start.value) >= -predicted:
        change = (predicted + end_slope) / 2
    return change <= ARMIJO * predicted


def chord(objective: Objective, start: Point, end: Point) -> tuple[float, float, float]:
    """The change in f, without the prox term, and the changes that the two slopes predict."""
    step, change = end.x - start.x, end.value - start.value
    if objective.prox is not None:
        change -= objective.prox.value(end.x) - objective.prox.value(start.x)
    return change, float(start.gradient.dot(step)), float(end.gradient.dot(step))


def is_parabola(objective: Objective, start: Point, end: Point, share: float) -> bool:
    """Whether the trapezoid rule misses the change in f by at most `share` of the step's bend."""
    change, first, last = chord(objective, start, end)
    return abs(change - (first + last) / 2) <= share * (last - first) + ROUNDING * abs(end.value)


def wolfe(
    objective: Objective,
    start: Point,
    direction: Vector,
    step: float = 1.0,
    flatness: float = FLATNESS,
    *,
    weak: bool = False,
) -> Point | None:
    """A lower point along `direction` whose slope is at most `flatness` times the first in size.

    A `weak` search takes any upward slope, as it must to step over a kink.
    Failing that, the last point that was lower; None if there was none.
    """
    slope = float(start.gradient.dot(direction))
    if not -math.inf < slope < 0:
        return None
    low, low_slope, high, high_slope = 0.0, slope, math.inf, math.nan
    best, shrink, noise = None, MARGIN, objective.value_noise
    for _ in range(MAX_TRIALS):
        trial = objective.evaluate(start.x + (direction if step == 1 else step * direction))
        inside = math.isfinite(trial.value)
        trial_slope = float(trial.gradient.dot(direction)) if inside else math.nan
        lower = inside and decreases(start, trial, step * slope, step * trial_slope, noise)
        if lower and (-trial_slope if weak else abs(trial_slope)) <= -flatness * slope:
            return trial
        if lower:
            best = trial
        if lower and trial_slope < 0:
            low, low_slope = step, trial_slope
        else:
            high, high_slope = step, trial_slope
        if high == math.inf:
            # The secant of the slope finds the minimum of a quadratic.
            secant = slope / (slope - low_slope) if low_slope > slope else math.inf
            step *= min(max(secant, 2.0), STRIDE)
        elif low == 0 and (
            not trial.value - start.value < -step * slope
            or (not lower and 0 <= trial_slope < -slope * MARGIN)
        ):
            # Far too long, or far past a sharp bend. Shrink ever faster: a singular Hessian can
            # be off by any factor.
            step, shrink = step * shrink, max(shrink * shrink, EPS)
        elif 0 < STRIDE * low < high:
            step = math.sqrt(low * high)
        else:
            secant = low_slope / (low_slope - high_slope) if high_slope > low_slope else 0.5
            step = low + (high - low) * min(max(secant, MARGIN), 1 - (MARGIN if lower else RETREAT))
        if high - low <= CLOSED * low or (low == 0 and np.array_equal(trial.x, start.x)):
            break
    return None if best is None or np.array_equal(best.x, start.x) else best


def unit_step(point: Point) -> float:
    """A first step size that does not depend on the function's scale: it moves x by 1."""
    return 1 / (norm(point.gradient) or 1.0)


def backtrack(
    objective: Objective, origin: Point, step: float, share: float = 1.0, good: float = -math.inf
) -> tuple[Point | None, float, float]:
    """A proximal gradient step from `origin`, cut until step × curvature along it ≤ `share`.

    Returns the point (None if there is none), the step, and the longest step that the curvature
    would have allowed. Curvature is read from gradients, which stay exact where values are all
    rounding. A share of 1 proves descent, and ½ the quadratic upper bound with β = 1/step.
    A point whose value is below `good` is taken whatever the curvature.
    """
    shrink = 0.5
    for _ in range(MAX_TRIALS):
        target = -step * origin.gradient
        target += origin.x
        trial = land(objective, target, step)
        if trial.value < math.inf:
            move = trial.x - origin.x
            bend = float(move.dot(trial.gradient - origin.gradient))
            allowed = share * float(move.dot(move)) / bend if bend > 0 else math.inf
            if step <= allowed * SLACK or trial.value < good:
                return trial, step, allowed
            if allowed * FAR_OUT > step:
                step = min(allowed, CUT * step)
                continue
        # Far too long, and the curvature out there says little. Shrink ever faster.
        step, shrink = step * shrink, max(shrink * shrink, EPS**0.5)
    return None, step, 0.0
