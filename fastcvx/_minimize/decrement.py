"""Whether a Newton step would gain next to nothing, measured by differences of gradients.

A run cannot tell that by itself. Where a variable nearly repeats a blend of others, most of the
decrease may lie along a flat direction v, whose slope is far below those that the run is still
working on. So conjugate gradients solve H·d = g + r, where r is random and as large as g. No change
of the gradient has a part along v, so the residual keeps r·v. It falls far below r only if no
direction is flat, or once the steps have gone along it and measured its gain.
"""

import itertools
import math

import numpy as np

from fastcvx._minimize.problem import Problem
from fastcvx.solvers.linear_cg import conjugate_gradients
from fastcvx.solvers.loop import ROUNDING
from fastcvx.solvers.objective import Point, Vector, norm

# Each entry of the residual must fall to this share of r. That is also about the chance that r·v is
# small enough for a flat direction to go unseen.
UNSEEN = 1e-4
# A difference spans eps to this power of x. At ½ its rounding and its bend would be equal, but
# rounding weighs more along the flatter directions.
WIDTH = 0.4
# The solution must hold to the share `LINEAR` over `WIDER` times that width, and on the other side.
# It does not at a kink, beside a pole, or where the differences were rounding.
LINEAR, WIDER = 1e-2, 10
# A coordinate that the prox term holds counts as free if this many times the largest slope would
# free it, as the slopes that are left may be all that holds it.
LOOSELY_HELD = 10
# The squared residual grows to this many times its first size as the steps near a flat direction.
DIVERGING = 1e3


def _interior(problem: Problem, point: Point, push: Vector) -> tuple[Point, Vector]:
    """A point beside `point` with room on both sides of each free coordinate, and those as 1s."""
    if problem.prox is None or point.landing is None:
        return point, np.ones(len(push))
    target, step = point.landing
    # A push that is lost in rounding would make a free coordinate in large units look held.
    push = step * push + np.copysign(ROUNDING * target, push)
    ahead, behind = (problem.prox.prox(target + way, step) for way in (push, -push))
    return problem.probe((ahead + behind) / 2), 1.0 * (ahead != behind)


def gains_little(problem: Problem, point: Point, allowed: float, steps: int) -> bool:
    """Whether at most `steps` gradients show that gᵀH⁻¹g, twice Newton's gain, is `allowed`."""
    gradient, size = point.whole_gradient(), max(norm(point.x), norm(point.x - problem.start.x))
    slope, inverse = float(np.abs(gradient).max()), point.inverse
    if not 0 < slope < math.inf:
        return False
    random = np.random.default_rng(0).normal(size=len(gradient))
    centre, free = _interior(problem, point, np.copysign(LOOSELY_HELD * slope, random))
    # The function is divided by `slope`, so that no square overflows or underflows.
    gradient, room = gradient / slope, allowed / slope
    target, weights = (gradient + random) * free, free / slope

    def product(way: Vector, width: float = problem.base.eps**WIDTH * size) -> Vector:
        nonlocal room
        share = width / (norm(way) or 1.0) or math.nan
        moved = problem.probe(centre.x + share * way, project=False)
        image = (moved.gradient - centre.gradient) * weights / share
        along = float(gradient.dot(way))  # The ways are conjugate, so their gains add up.
        room -= along * (along / (float(way.dot(image)) or math.nan))
        return image

    def solve(vector: Vector) -> Vector:
        return vector if inverse is None else inverse(slope * vector)

    solves = itertools.islice(conjugate_gradients(product, target, inverse and solve), steps)
    for count, (solution, residual, left) in enumerate(solves):
        # The ways meet only a part of g where curvatures are equal. The first step's tells those.
        if not count:
            bulk = float(gradient.dot(solve(gradient))) * norm(solution) / norm(solve(target))
        if not (room >= 0 and bulk <= allowed / slope and left < DIVERGING):
            break
        if np.abs(residual).max() <= UNSEEN:
            image = product(solution, -WIDER * problem.base.eps**WIDTH * size)
            return bool(np.abs(image - target).max() <= LINEAR)
    return False
