"""A quadratic model for proximal Newton with one margin, where most of the working set is levels
of one field.

Their block D of the Hessian ``[[A, Bᵀ], [B, D]]`` is diagonal, so given the other weights, the
*head*, each has its minimum in closed form. What is left is a small problem in the head that is
smooth but for the head's own kinks, with the Hessian ``A − BᵀD⁻¹B`` over the levels off a kink.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

from fastcvx.linear.data.arrays import Array, Indices
from fastcvx.linear.data.fields import Slots, crosstab_work
from fastcvx.linear.data.rows import BLAS_SPEED
from fastcvx.linear.engine.crosstab import CALLS_WORK, DAMPING
from fastcvx.linear.engine.problem import Problem
from fastcvx.linear.sums import LocalSums
from fastcvx.solvers.factor import NO_CURVATURE, factor_work
from fastcvx.solvers.methods.prox_newton import SMALL_SIZE, CoordinateModel, MatrixModel
from fastcvx.solvers.objective import Point, Vector
from fastcvx.solvers.penalty import Kinks

# Past these many passes for a table, or for each step in the head, sweeps over columns do better.
TABLE_PASSES, STEP_PASSES = 12, 4
# A rare level's few rows may have no curvature yet. This share of its violation, as damping, lets
# it move a margin by a few units at most, and fades as it nears its optimum.
RARE_DAMPING = 0.15
# A table serves until a weight has moved some margin by this much.
STALE_MOVE = 0.05
# The steps in the head end when one promises this share of the first's fall, or after so many.
ACCURACY, MAX_STEPS = 1e-4, 40
# Where fields nest, only the levels' kinks limit a step. Some of the curvature lasso/|x| stands in
# for them: a share that falls by this factor after a whole step, and rises after a short one.
FIRST_SHARE, SHARE_FACTOR, SHORT_STEP = 0.1, 10, 0.5


def _in_largest(problem: Problem, positions: Indices) -> Indices:
    """Which of `positions` are levels of the largest field that are not centred."""
    field = problem.sums.fields[-1]
    inside = np.arange(*positions.searchsorted([field.start, field.stop]))
    return np.asarray(inside[problem.scaling.center[positions[inside]] == 0])


def suits(problem: Problem, positions: Indices) -> bool:
    """Whether this is the cheapest model on these positions. A table is one Gram matrix."""
    sums = problem.sums
    if not sums.fields or sums.loss.pairs > 1 or len(positions) <= SMALL_SIZE:
        return False
    numbers = sums.columns - sum(field.stop - field.start for field in sums.fields)
    levels, budget = len(_in_largest(problem, positions)), sums.work + CALLS_WORK
    side = len(positions) - levels + numbers
    table = sums.rows * crosstab_work(len(sums.fields), numbers)
    step = factor_work(side) + levels * side**2 / BLAS_SPEED
    return 2 * levels > side and table < TABLE_PASSES * budget and step < STEP_PASSES * budget


class Table(NamedTuple):
    """The loss's Hessian at `x`: A on the positions `head`, B and D on those of `levels`."""

    x: Vector
    head: Indices
    levels: Indices
    square: Array
    cross: Array
    diagonal: Vector

    @classmethod
    def at(cls, problem: Problem, point: Point, positions: Indices) -> "Table":
        sums, scaling, inside = problem.sums, problem.scaling, _in_largest(problem, positions)
        head, levels = np.delete(positions, inside), positions[inside]
        is_level = np.zeros(scaling.size, bool)
        for field in sums.fields:
            is_level[field] = True
        own, places = head[is_level[head]], np.zeros(scaling.size, np.int32)
        first, numbers = len(own) + 1, np.flatnonzero(~is_level)
        side = first + len(numbers) + (not scaling.intercept)
        places[own], places[numbers] = np.arange(1, first), first + np.arange(len(numbers))
        places[levels] = side + np.arange(len(levels))
        slots, state = Slots(places, first, side, side + len(levels)), point.cache.state
        (table,) = sums.total_at(LocalSums.crosstabs, state, scaling, slots)
        totals = sums.total_at(LocalSums.curved_totals, state)[:, 0]
        table[1:first, -1], table[side:, -1] = totals[own], totals[levels]
        table[:side] += table[:side].T.copy()
        table[places[own], places[own]] = totals[own]
        units, centers = np.ones(len(head)), np.zeros(len(head))
        units[is_level[head]], centers[is_level[head]] = scaling.unit[own], scaling.center[own]

        def standard(products: Array) -> Array:
            return np.asarray((products[:, places[head]] - products[:, -1:] * centers) * units)

        unit = scaling.unit[levels]
        square, cross = standard(standard(table[:side]).T), standard(table[side:]) * unit[:, None]
        return cls(point.x, head, levels, square, cross, totals[levels] * unit * unit)

    def is_stale(self, problem: Problem, point: Point) -> bool:
        moves = np.abs(point.x - self.x)
        for field in problem.sums.fields:
            moves[field] *= problem.scaling.unit[field]
        return bool(moves.max() > STALE_MOVE)


class CrosstabModel(CoordinateModel):
    def __init__(
        self, problem: Problem, point: Point, kinks: Kinks, table: Table, coordinates: Indices
    ) -> None:
        self.x, self.kinks = point.x[coordinates], kinks
        self._levels = _in_largest(problem, coordinates)
        self._head = np.delete(np.arange(len(coordinates)), self._levels)
        head = table.head.searchsorted(coordinates[self._head])
        levels = table.levels.searchsorted(coordinates[self._levels])
        self._gradient, ridge = point.gradient[coordinates], problem.ridge[coordinates]
        self._square = table.square[head].take(head, axis=1)
        self._cross, self._diagonal = table.cross[levels].take(head, axis=1), table.diagonal[levels]
        violation = np.maximum(kinks.violation(self.x, self._gradient), 0)
        for field in problem.sums.fields:
            own = slice(*coordinates.searchsorted([field.start, field.stop]))
            ridge[own] += RARE_DAMPING * violation[own] * problem.scaling.unit[coordinates[own]]
        ridge[self._head] += DAMPING * self._square.diagonal()
        self.damp(ridge + NO_CURVATURE)

    def damp(self, curvature: Vector) -> None:
        self._square.reshape(-1)[:: len(self._head) + 1] += curvature[self._head]
        self._diagonal += curvature[self._levels]

    def minimise(self) -> None:
        head, start = self.x[self._head], self.x[self._levels]
        kinks, level_kinks = self.kinks.take(self._head), self.kinks.take(self._levels)
        square, cross, diagonal = self._square, self._cross, self._diagonal
        gradient, pulls = self._gradient[self._head], self._gradient[self._levels]

        def levels_at(pulls: Vector) -> Vector:
            return level_kinks.prox(start - pulls / diagonal, 1 / diagonal)

        def slope(length: float) -> float:
            """The derivative along `step`, from below."""
            signs = np.sign(head + length * step)
            signs = np.where(signs, signs, np.sign(step) * (-1 if length else 1))
            moved = levels_at(pulls + length * change) - levels
            return float((whole + length * bend + kinks.lasso * signs) @ step + change @ moved)

        levels, share = levels_at(pulls), FIRST_SHARE
        fall = float(diagonal @ (levels - start) ** 2)
        for _ in range(MAX_STEPS if len(head) else 0):
            whole = gradient + (levels - start) @ cross
            free = np.flatnonzero(level_kinks.is_smooth(levels))
            stiffer = share * level_kinks.lasso[free] / (np.abs(levels[free]) + NO_CURVATURE)
            rooted = cross[free] / np.sqrt(diagonal[free] + stiffer)[:, None]
            model = MatrixModel(head.copy(), whole.copy(), kinks, square - rooted.T @ rooted)
            model.minimise()
            step = model.x - head
            change, bend = cross @ step, square @ step
            if not (promised := -slope(0.0)) > 0:
                break
            length = brentq(slope, 0, 1, disp=False) if slope(1.0) > 0 else 1.0
            head = model.x if length == 1 else kinks.clip(head + length * step)
            gradient, pulls = gradient + length * bend, pulls + length * change
            levels, fall = levels_at(pulls), max(fall, length * promised)
            if promised < ACCURACY * fall:
                break
            share = min(share * SHARE_FACTOR, 1) if length < SHORT_STEP else share / SHARE_FACTOR
        self.x[self._head], self.x[self._levels] = head, levels
