"""Whether some slopes change in lockstep, as those of an intercept and a timestamp do.

The difference of such variables is a flat direction. Its slope is too small for a run to notice,
though much of the decrease may lie along it. The gradients of the run show it in at most one call.
"""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from fastcvx._minimize.problem import Problem
from fastcvx.solvers.objective import Point, Vector

# Two slopes are twins if their changes are this close, as a share of their size. A wider angle
# leaves a slope that stands out before a run makes its claim.
ANGLE = 1e-3
# Over the steps between this many points, unrelated slopes are seldom that close by chance.
POINTS = 7
# Once the variables are sorted by one feature of their changes, twins are at most this far apart.
NEIGHBOURS = 2
# The move that tests twins is this share of the run: far above rounding, and too short to bend.
MOVE = 1e-3


def _changes(points: list[Point]) -> tuple[NDArray[np.float64], Vector]:
    """The changes of slope, with a row for each step and unit columns, and the columns' sizes.

    A step counts by the root of its change in value, so that no variable's unit matters. A slope
    that never changed has a column of zeros and a size of inf.
    """
    gradients = np.array([point.gradient for point in points])
    changes = gradients[1:] - gradients[:-1]
    weights = [(abs(a.value - b.value) or np.inf) ** -0.5 for a, b in pairwise(points)]
    changes *= np.array(weights)[:, None]
    sizes = np.einsum("kj,kj->j", changes, changes) ** 0.5
    sizes[sizes == 0] = np.inf
    changes *= 1 / sizes
    return changes, sizes


def has_twins(problem: Problem, early: list[Point], point: Point) -> bool:
    """Whether two slopes keep one ratio over the `early` points, and in a move from `point`."""
    changes, sizes = _changes(early[:POINTS])
    if not len(changes):
        return False
    sums = changes.sum(axis=0)
    order = np.abs(sums).argsort()
    lasts, pairs = np.abs(changes[-1]).take(order), []
    for apart in range(1, NEIGHBOURS + 1):
        # One step rules out nearly all pairs, at little cost.
        near = (np.abs(lasts[apart:] - lasts[:-apart]) < ANGLE).nonzero()[0]
        if near.size:
            cosines = (changes[:, order[near]] * changes[:, order[near + apart]]).sum(axis=0)
            near = near[np.abs(cosines) > 1 - ANGLE**2 / 2]
        if near.size:
            pairs.append((near, near + apart))
    if not pairs:
        return False
    places = np.hstack(pairs)
    # Variables that merely play the same part fall out of step once they move by unequal amounts.
    twins, move = order[places], np.zeros(len(order))
    units = np.copysign(sizes[twins], sums[twins])
    move[twins] = (1 + places % (NEIGHBOURS + 1)) / units
    moved = problem.probe(point.x + MOVE * abs(early[0].value - point.value) ** 0.5 * move)
    first, second = (moved.gradient - point.gradient)[twins] / units
    return not (np.abs(first - second) >= ANGLE * np.abs(first)).all()


def least_angle(points: list[Point]) -> float:
    """How near a slope comes to a blend of the others, given more `points` than variables."""
    changes, sizes = _changes(points)
    moved = changes[:, sizes < np.inf]
    if not np.isfinite(moved).all():
        return 0.0
    return float(np.linalg.svd(moved, compute_uv=False).min(initial=1))
