"""An inverse Hessian for categorical columns, from their cross-tabulation.

The levels of each field sum to the intercept, and fields nest in each other. Along those
directions only the penalty bends the objective, which a diagonal misjudges by any factor.

No row has two levels of one field, so the block D of the largest field is diagonal. The Hessian
``[[A, Bᵀ], [B, D]]`` is then solved exactly by a factor of ``A − BᵀD⁻¹B``, whose side is that of
the *head*: the other fields, the numbers and the intercept. Where that is still too much, the
rarest levels of each field share one *slot* there, and only their differences get a diagonal.
"""

import math
from typing import NamedTuple

import numpy as np

from fastcvx import _core
from fastcvx.linear.data.arrays import Array, Indices
from fastcvx.linear.data.fields import Slots, crosstab_work
from fastcvx.linear.data.rows import BLAS_SPEED
from fastcvx.linear.engine.problem import Problem
from fastcvx.linear.sums import LocalSums
from fastcvx.solvers.factor import NO_CURVATURE, Cholesky, by_margin, factor_work
from fastcvx.solvers.objective import LinearMap, Point, Vector

# The factor may cost this many passes, and a solve this share of one.
FACTOR_PASSES, SOLVE_SHARE = 1.0, 0.3
# The interpreter's share of building and applying one margin's inverse.
CALLS_WORK = 3_000_000
# This share of the diagonal outweighs the rounding of the subtraction where fields nest exactly.
DAMPING = 1e-11
# A rare level may have next to no curvature yet. It gets enough to move its margins only this far.
MAX_MOVE = 2.0


class Plan(NamedTuple):
    """How many levels get slots of their own, in the head and the largest field; and the cost."""

    head: int
    largest: int
    work: float


def plan(problem: Problem, pass_work: float, effort: int, longest: int) -> Plan:
    """The most that is worth building for passes of this cost, up to a side of `longest`."""
    sums, sizes = problem.sums, [field.stop - field.start for field in problem.sums.fields]
    numbers, head = sums.columns - sum(sizes), min(sum(sizes[:-1]), longest)
    budget = min(effort * FACTOR_PASSES * pass_work, factor_work(longest)) / sums.width
    cells = (
        min(effort * min(SOLVE_SHARE * pass_work, sums.spare_bytes / 16), longest**2) / sums.width
    )
    while head and (factor_work(head + numbers) > budget or 2 * head**2 > cells):
        head = head * 7 // 8
    side = head + numbers + len(sizes) + 1
    largest = max(min(int(min(cells / side, BLAS_SPEED * budget / side**2)), sizes[-1]), 1)
    row_work = crosstab_work(len(sizes), numbers)
    work = sums.rows * row_work + factor_work(side) + largest * side**2 / BLAS_SPEED + CALLS_WORK
    return Plan(head, largest, sums.width * work + sums.work if numbers < longest else math.inf)


def _most(weights: Vector, count: int) -> Indices:
    """The rising places of the `count` largest weights, less those that are zero."""
    if count >= np.count_nonzero(weights):
        return np.flatnonzero(weights)
    least = np.partition(weights, -count)[-count]
    above = np.flatnonzero(weights > least)
    return np.union1d(above, np.flatnonzero(weights == least)[: count - len(above)])


def _slots(problem: Problem, weights: Vector, held: Indices, sizes: Plan) -> Slots:
    """The slots for levels of these `weights`, which are spoilt."""
    (*others, last), scaling = problem.sums.fields, problem.scaling
    places = np.zeros(scaling.size, np.int32)
    for shared, field in enumerate((*others, last), 1):
        places[field] = shared
    numbers = np.flatnonzero(places == 0)
    weights[scaling.center != 0] = math.inf
    weights[numbers[: len(numbers) - scaling.intercept]] = weights[held] = 0
    largest = last.start + _most(weights[last], sizes.largest)
    weights[last] = 0
    head = _most(weights, max(sizes.head, len(others), 1))
    first = len(others) + 1 + len(head)
    side = first + len(numbers) + (not scaling.intercept)
    places[head] = np.arange(first - len(head), first)
    places[numbers] = first + np.arange(len(numbers))
    places[last] = side
    places[largest] = side + 1 + np.arange(len(largest))
    places[held] = 0
    return Slots(places, first, side, side + 1 + len(largest))


class _Inverse:
    """The inverse of one margin's Hessian: exact among the slots, and a diagonal within each.

    `table` is the margin's crosstab, and `parts` are its totals, its ridge and its gradient.
    """

    def __init__(self, problem: Problem, slots: Slots, table: Array, *parts: Vector) -> None:
        (places, first, side, size), fields = slots, len(problem.sums.fields)
        self._map = _core.linear.SlotMap(problem.scaling.frame, places, fields, first, side)
        self._within, self._mass = np.empty(len(places), np.float32), problem.sums.mass
        totals, added = sums = np.zeros((2, size))
        self._map.diagonals(*parts, MAX_MOVE, self._mass, sums, self._within)
        table[:, -1] += totals
        head, self._cross = table[:side], table[side:]
        head += head.T.copy()
        totals[first:side] = head.diagonal()[first:]
        diagonal = (totals + added) * (1 + DAMPING)
        unused = np.ones(size, bool)
        unused[places], unused[0] = False, True
        table[unused] = table[:, unused[:side]] = 0
        diagonal[unused | (diagonal < NO_CURVATURE)] = 1
        np.fill_diagonal(head, diagonal[:side])
        self._shared = np.append(np.arange(1, fields), side)
        self._shared_inverse, self._roots = 1 / diagonal[self._shared], diagonal[side:] ** -0.5
        self._cross *= self._roots[:, None]
        head -= self._cross.T @ self._cross
        self._factor = Cholesky(head)

    def __call__(self, vector: Vector) -> Vector:
        side, solution = self._cross.shape[1], np.empty(len(vector))
        self._map.gather(vector, sums := np.zeros(side + len(self._cross)))
        twice = sums[self._shared] * self._shared_inverse  # The diagonal makes these moves too.
        head, largest = sums[:side], sums[side:]
        largest *= self._roots
        head[:] = self._factor(head - largest @ self._cross)
        largest -= self._cross @ head
        largest *= self._roots
        sums[self._shared] -= twice
        self._map.spread(sums, self._within, self._mass, vector, solution)
        return solution


def inverse(
    problem: Problem, point: Point, sizes: Plan, held: Indices, ridge: Vector, gradient: Vector
) -> LinearMap:
    """The inverse of each margin's own block of the Hessian, without the positions `held`."""
    sums, scaling, state = problem.sums, problem.scaling, point.cache.state
    totals = sums.total_at(LocalSums.curved_totals, state)
    slots = _slots(problem, totals[:-1].sum(axis=1), held, sizes)
    tables = sums.total_at(LocalSums.crosstabs, state, scaling, slots)
    parts = (each.reshape(-1, sums.width).T for each in (totals, ridge, gradient))
    return by_margin([_Inverse(problem, slots, *own) for own in zip(tables, *parts, strict=True)])


def whole_inverse(problem: Problem, point: Point, sizes: Plan) -> LinearMap:
    held = np.flatnonzero(problem.scaling.unit == 0)
    return inverse(problem, point, sizes, held, problem.ridge, point.gradient)


def inverse_on(
    problem: Problem, point: Point, sizes: Plan, among: Indices, chosen: Indices, ridge: Vector
) -> LinearMap:
    """`inverse` on the coordinates ``among[chosen]`` of one margin, which have this `ridge`."""
    coordinates = among[chosen]

    def whole(values: Vector | float) -> Vector:
        vector = np.zeros(problem.dimension)
        vector[coordinates] = values
        return vector

    held = np.flatnonzero(whole(1.0)[: problem.weighted] * problem.scaling.unit == 0)
    solve = inverse(problem, point, sizes, held, whole(ridge), whole(0.0))
    return lambda vector: solve(whole(vector))[coordinates]
