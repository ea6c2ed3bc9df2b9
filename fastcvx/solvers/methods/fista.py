"""Accelerated proximal gradient."""

import math

import numpy as np

from fastcvx.solvers.line_search import STALLED, backtrack, is_parabola, unit_step
from fastcvx.solvers.methods.gd import TOO_LONG, descend, fixed_step
from fastcvx.solvers.objective import Iterates, Objective, Offer, Point, Vector, method, nearest

# The searched step grows by this factor, since a sparse or constrained solution meets far less
# curvature than β. It stays at `HEADROOM` times the longest allowed, so that few trials fail. The
# first step is a guess, and may be off by far more.
GROWTH, HEADROOM, FIRST_GROWTH = 1.25, 0.7, 1e6
# A function counts as quadratic if the trapezoid rule misses by this share of a step's bend. The
# test costs two values of the prox term, so it waits this many steps after a no, and after a yes.
QUADRATIC, RECHECK = 1e-3, (8, 32)


def _extend(first: Vector, second: Vector, share: float) -> Vector:
    beyond = second - first
    beyond *= share
    beyond += second
    return beyond


def _look_ahead(
    objective: Objective, before: Point, point: Point, momentum: float, flat: bool
) -> Point:
    """The point `momentum` times the last step beyond `point`, or `point` if f ends before it.

    Where f is quadratic (`flat`) its gradient extrapolates too, which halves the evaluations.
    Elsewhere a constraint projects the point, which brings it no further from the minimum.
    """
    x = _extend(before.x, point.x, momentum)
    if flat:
        return Point(x, math.nan, _extend(before.gradient, point.gradient, momentum))
    ahead = objective.evaluate(nearest(objective.prox, x))
    return ahead if np.isfinite(ahead.gradient).all() else point


@method("fista", Offer.GRADIENT, takes_prox=True)
def fista(
    objective: Objective, x0: Vector, *, fixed: bool = False, restart: bool = True
) -> Iterates:
    """x₊ = prox(y − η·∇f(y)) from y = x + (t − 1)/t₊·(x − x₋), where t₊ = (1 + √(1 + 4t²))/2.

    With the `fixed` step η = 1/β, f(x_T) − f* ≤ 2β‖x₀ − x*‖²/(T + 1)²; else η is searched for.
    `restart` resets t whenever the momentum points uphill, which in practice gives a strongly
    convex function the rate (1 − 1/√κ)^T with no knowledge of κ.
    """
    inverse = objective.metric() if fixed else None
    before = objective.evaluate(x0)
    step, t, count, flat = unit_step(before), 1.0, 0, False

    def step_from(origin: Point, good: float = -math.inf) -> Point | None:
        nonlocal step
        if fixed:
            return fixed_step(objective, origin, inverse)
        following, step, allowed = backtrack(objective, origin, step, 1.0 if restart else 0.5, good)
        if count == 1:
            step = min(allowed, FIRST_GROWTH * step)  # The first step was a guess.
        elif restart:
            step = max(step if step <= allowed else 0.0, min(GROWTH * step, HEADROOM * allowed))
        return following

    def advance(point: Point) -> Point | None:
        nonlocal before, t, count, flat, step
        count += 1
        if restart and count % RECHECK[bool(flat)] == 2:
            flat = is_parabola(objective, before, point, QUADRATIC)
        last_t, t = t, 1.0 if count == 1 else (1 + math.sqrt(1 + 4 * t * t)) / 2
        origin = point
        if last_t > 1:
            origin = _look_ahead(objective, before, point, (last_t - 1) / t, flat)
        following = step_from(origin, point.value if restart and last_t > 1 else -math.inf)
        if origin is not point:
            rise = math.inf if following is None else following.value - point.value
            if following is None or (restart and rise > objective.value_noise * abs(point.value)):
                following, t = step_from(point), 1.0
            elif restart and (origin.x - following.x).dot(following.x - point.x) > 0:
                t = 1.0
        if following and following.value == point.value and np.array_equal(following.x, point.x):
            # Only a fresh step from `point` itself shows whether staying there is optimal.
            step, t = max(step, unit_step(point)), 1.0
            following = step_from(point) or following
        before = point
        return following

    return descend(objective, before, advance, TOO_LONG if fixed else STALLED)
