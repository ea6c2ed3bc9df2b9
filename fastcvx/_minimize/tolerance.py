"""The error that `tol` allows at a point. It does not depend on how far off the run began.

`tol` is a share of the decrease from a near start: a point on the way back to x0 that is no further
from x than x is from 0, and up to which the function is not much steeper than a parabola. The
error must also be small beside the value itself. Scaling the function changes none of this.
"""

import math

import numpy as np

from fastcvx._minimize.problem import Problem
from fastcvx.solvers.objective import Point, Vector, norm

# The error may be tol to this power times the value. At 1e-8 that asks for nothing more of a run
# that falls to a fortieth of its first value, as an ordinary fit does.
OF_VALUE = 0.8
# A rise is steep if it grows more than this over the second half of the way. A quartic's grows 16.
STEEP = 20
# A start is tested for that if its slope would give this many times the decrease; a parabola's, 2.
STEEP_SLOPE = 8
# Measured rounding errors are samples, so a difference must be this many times larger to count.
NOISE_MARGIN = 10
# They are drawn at so many points, this many ulps away: enough to change every rounding.
NOISE_SAMPLES, NOISE_ULPS = 6, 4


def value_noise(problem: Problem, point: Point) -> float:
    """The rounding error of the value at `point`, which cancellation can lift above eps·|f|."""
    eps, rng = problem.base.eps, np.random.default_rng(0)
    nearby = point.x * (1 + NOISE_ULPS * eps * rng.normal(size=(NOISE_SAMPLES, len(point.x))))
    changes = [abs(problem.value_near(x) - point.value) for x in nearby]
    return max(eps * abs(point.value), *(change if change < math.inf else 0 for change in changes))


def _rise(problem: Problem, point: Point, way: Vector, share: float) -> float:
    """The rise over `share` of the `way` back to x0, or over as much of that as is not steep."""
    start = problem.start
    rise = start.value - point.value
    if share < 0.5:
        rise = problem.value_near(point.x + share * way) - point.value
    elif start.gradient.size and start.gradient.dot(way) <= STEEP_SLOPE * rise:
        return rise
    else:
        share = 1.0
    while rise > 0 and share:
        share /= 2
        half = problem.value_near(point.x + share * way) - point.value
        if rise <= STEEP * half < math.inf:
            return rise
        rise = half
    return min(rise, 0.0)


def near_decrease(problem: Problem, point: Point) -> float:
    """The decrease to `point` from a near start. The first slopes weigh the coordinates' units."""
    start = problem.start
    way = start.x - point.x
    weights = np.abs(start.gradient) if start.gradient.size else np.ones(len(way))
    size, distance = float(weights.dot(np.abs(point.x))), float(weights.dot(np.abs(way)))
    return _rise(problem, point, way, size / distance if distance else 1.0)


def unit_decrease(problem: Problem, point: Point) -> float:
    """The decrease to `point` from a start within a distance of 1."""
    way = problem.start.x - point.x
    return _rise(problem, point, way, 1 / (norm(way) or 1.0))


def strict(tol: float, point: Point, decrease: float) -> float:
    """The error allowed at `point`, given its `near_decrease`."""
    return float(min(tol * decrease, tol**OF_VALUE * abs(point.value)))


def at_minimum(
    problem: Problem, tol: float, point: Point, resolution: float, smooth: bool
) -> float:
    """The error allowed beside a minimum whose value is known to within `resolution`.

    A value of zero sets no scale, and an x of zero leaves only rounding. If both are zero, or the
    method cannot reach rounding level, a start is near within a distance of 1.
    """
    decrease = near_decrease(problem, point)
    if not (smooth or problem.base.exact):  # Differences locate x to half its digits.
        resolution = max(resolution, problem.base.eps * decrease)
    if abs(decrease) <= resolution and (abs(point.value) <= resolution or not smooth):
        decrease = unit_decrease(problem, point)
    return strict(tol, point, decrease) if abs(point.value) > resolution else tol * decrease
