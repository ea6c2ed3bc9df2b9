"""An inverse Hessian for categorical columns, from their cross-tabulation.

The levels of each field sum to the intercept, and fields nest in each other. Along those
directions only the penalty bends the objective, which a diagonal misjudges by any factor.

No row has two levels of one field, so the block D of the largest field is diagonal. The Hessian
``[[A, Bᵀ], [B, D]]`` is then solved exactly by a factor of ``A − BᵀD⁻¹B``, whose side is that of
the *head*: the other fields, the numbers and the intercept. Where that is still too much, the
rarest levels of each field share one *slot* there, and only their differences get a diagonal.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from fastcvx.linear.data.arrays import Array, Indices
from fastcvx.linear.data.fields import Slots, crosstab_work
from fastcvx.linear.data.rows import BLAS_SPEED
from fastcvx.linear.data.scaling import Scaling
from fastcvx.linear.engine.problem import Problem
from fastcvx.linear.sums import LocalSums
from fastcvx.solvers.factor import NO_CURVATURE, Cholesky, factor_work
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


def plan(problem: Problem, pass_work: float, longest: int) -> Plan:
    """The most that is worth building for passes of this cost, up to a side of `longest`."""
    sums, sizes = problem.sums, [field.stop - field.start for field in problem.sums.fields]
    numbers, head = sums.columns - sum(sizes), min(sum(sizes[:-1]), longest)
    budget = min(FACTOR_PASSES * pass_work, factor_work(longest)) / sums.width
    cells = min(SOLVE_SHARE * pass_work, longest**2) / sums.width
    while head and factor_work(head + numbers) > budget:
        head = head * 7 // 8
    side = head + numbers + len(sizes) + 1
    largest = max(min(int(min(cells / side, BLAS_SPEED * budget / side**2)), sizes[-1]), 1)
    row_work = crosstab_work(len(sizes), numbers) + 2 * numbers + numbers**2 / BLAS_SPEED
    work = sums.rows * row_work + factor_work(side) + largest * side**2 / BLAS_SPEED + CALLS_WORK
    return Plan(head, largest, sums.width * work + sums.work if numbers < longest else math.inf)


def _most(weights: Vector, count: int) -> Indices:
    """The rising places of the `count` largest weights, less those that are zero."""
    places = np.flatnonzero(weights)
    if count < len(places):
        places = np.sort(places[np.argpartition(weights[places], -count)[-count:]])
    return places


def _slots(problem: Problem, weights: Vector, sizes: Plan) -> Slots:
    """The slots for levels of these `weights`, which are spoilt."""
    (*others, last), scaling = problem.sums.fields, problem.scaling
    places = np.zeros(scaling.size, np.int32)
    for shared, field in enumerate((*others, last), 1):
        places[field] = shared
    numbers, held = np.flatnonzero(places == 0), np.flatnonzero(scaling.unit == 0)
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


def _spreading(scaling: Scaling, slots: Slots) -> Any:
    """The sparse matrix that takes the slots' weights to standard coordinates.

    Those of levels are in the user's units and not centred. Slot 0 takes nothing anywhere.
    """
    places, values = slots.places, np.ones(scaling.size)
    levels = ((places < slots.first) | (places >= slots.side))[: scaling.count]
    np.divide(1, scaling.unit, out=values[: scaling.count], where=levels & (scaling.unit > 0))
    values[places == 0] = 0
    centred = np.flatnonzero(levels & (scaling.center != 0) & (scaling.unit > 0))
    starts = np.arange(scaling.size + 1, dtype=np.int32)
    starts[-1] += len(centred)  # Only a fit with an intercept, which is last, has centres.
    arrays = np.append(values, scaling.center[centred]), np.append(places, places[centred]), starts
    return sp.csr_array(arrays, (scaling.size, slots.size))


class _Inverse:
    """The inverse of one margin's Hessian: exact among the slots, and a diagonal within each.

    `table` holds A and then B, with the sums of the slots of levels in its last column. `added`
    is the rest of the diagonal, and `within` the inverse diagonal of the levels that share a slot.
    """

    def __init__(
        self,
        spreading: Any,
        slots: Slots,
        shared: Indices,
        table: Array,
        added: Vector,
        within: Vector,
    ) -> None:
        self._spreading, self._gathering = spreading, spreading.T
        self._within, self._shared, side = within, shared, slots.side
        diagonal = table[:, -1].copy()
        diagonal[slots.first : side] = table.diagonal()[slots.first :]
        diagonal = (diagonal + added) * (1 + DAMPING)
        unused = np.bincount(slots.places, minlength=slots.size) == 0
        unused[0] = True
        table[unused] = table[:, unused[:side]] = 0
        diagonal[unused | (diagonal < NO_CURVATURE)] = 1
        self._shared_inverse, self._roots = 1 / diagonal[shared], diagonal[side:] ** -0.5
        head, self._cross = table[:side], table[side:]
        np.fill_diagonal(head, diagonal[:side])
        self._cross *= self._roots[:, None]
        self._factor = Cholesky(head - self._cross.T @ self._cross)

    def __call__(self, vector: Vector) -> Vector:
        sums, side = self._gathering @ vector, self._cross.shape[1]
        twice = sums[self._shared] * self._shared_inverse  # The diagonal makes these moves too.
        head, largest = sums[:side], sums[side:]
        largest *= self._roots
        head[:] = self._factor(head - largest @ self._cross)
        largest -= self._cross @ head
        largest *= self._roots
        sums[self._shared] -= twice
        solution: Vector = self._spreading @ sums
        solution += self._within * vector
        return solution


def inverses(problem: Problem, point: Point, sizes: Plan) -> list[LinearMap]:
    """For each margin, the inverse of its own block of the Hessian."""
    sums, scaling, state = problem.sums, problem.scaling, point.cache.state
    totals = sums.total_at(LocalSums.curved_totals, state)[: scaling.size]
    slots = _slots(problem, totals[: scaling.count].sum(axis=1), sizes)
    tables = sums.total_at(LocalSums.crosstabs, state, scaling, slots)
    spreading, places = _spreading(scaling, slots), slots.places
    lifts = spreading.data[: scaling.size]
    shared = np.append(np.arange(1, len(sums.fields)), slots.side)
    sharing = (places > 0) & (places < len(sums.fields)) | (places == slots.side)
    levels = (places < slots.first) | (places >= slots.side)
    maps: list[LinearMap] = []
    for margin, table in enumerate(tables):
        own, curvature = slice(margin, None, sums.width), totals[:, margin] * levels
        added = np.abs(point.gradient[own]) * lifts * levels / MAX_MOVE - curvature
        np.maximum(added, problem.ridge[own] * lifts * lifts, out=added)
        by_slot = np.bincount(places, curvature, slots.size)
        table[: slots.first, -1] = table[slots.side - 1, : slots.first] = by_slot[: slots.first]
        table[slots.side :, -1] = by_slot[slots.side :]
        within = lifts * lifts * sharing / np.maximum(curvature + added, NO_CURVATURE)
        rest: Any = np.bincount(places, added, slots.size)
        maps.append(_Inverse(spreading, slots, shared, table, rest, within))
    return maps
