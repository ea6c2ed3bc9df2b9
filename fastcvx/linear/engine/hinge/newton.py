"""Newton's method on the hinge objective, which no choice of units slows down.

The squared hinge is piecewise quadratic, so Newton steps with an exact line search end at its
optimum. The hinge is made so by the method of multipliers: hold the dual near an `anchor` with
some `damping`, minimise, move the anchor to the new dual point and lower the damping.
"""

import itertools
import math

import numpy as np
from numpy.typing import NDArray

from fastcvx import _core
from fastcvx.linear.data.rows import Array, Indices
from fastcvx.linear.data.scaling import Scaling
from fastcvx.linear.engine.curvature import MAX_FACTOR_SIDE
from fastcvx.linear.engine.hinge.objective import Hinge
from fastcvx.linear.sums import LocalSums
from fastcvx.solvers.factor import Cholesky
from fastcvx.solvers.line_search import MAX_TRIALS
from fastcvx.solvers.linear_cg import conjugate_gradients
from fastcvx.solvers.loop import ROUNDING
from fastcvx.solvers.objective import Iterates, Vector
from fastcvx.solvers.status import stalled

Mask = NDArray[np.bool_]

# The cost of a step of conjugate gradients beyond its product, in the units of `threads.split`.
CG_STEP_WORK = 200_000
# They stop at this share of the squared residual.
CG_ACCURACY = 1e-2
# At this damping, and with no anchor, the hinge starts out as a squared hinge.
FIRST_DAMPING = 2.0
LEAST_DAMPING = 1e-7
# The anchor moves once the decrease that is left is this share of the damping term.
INNER_ACCURACY = 0.2
# The most columns that a proof gives a step of their own.
MAX_MENDED = 300
# Steps without a smaller gap that count as a stall.
PATIENCE = 100


def matrix_work(data: LocalSums, rows: int) -> float:
    """The cost of adding `rows` to a Gram matrix and of factorising it."""
    side = data.columns + 1
    if side > MAX_FACTOR_SIDE:
        return math.inf
    return rows * data.gram_work(side, False) + side * side * (side / 30 + 20)


def first_cg_work(data: LocalSums) -> float:
    """What conjugate gradients are taken to cost until they have been tried."""
    return 10 * (data.work + CG_STEP_WORK)


def gram_matrix(data: LocalSums, scaling: Scaling) -> Array:
    """Σ cᵢ·xᵢxᵢᵀ in the coordinates of `scaling`."""
    return data.hessian(None, scaling)


class NewtonSystem:
    """Solves (I + bend·Σ cᵢ·xᵢxᵢᵀ)·d = target, where the sum is over the curved rows.

    It works on columns scaled by `unit`, so that no square overflows. Conjugate gradients serve
    until they cost more than a matrix, which is then updated by the rows that come and go.
    `spread` is each column's root mean square, and `gram` the unscaled sum over all rows, if known.
    """

    def __init__(self, objective: Hinge, spread: Vector, gram: Array | None) -> None:
        unit = 1 / np.maximum(spread, 1)
        self._objective, self._data = objective, objective.data
        self._scaling = Scaling(np.zeros(len(unit)), unit, True)
        # The scaling's last column is 1, which stands for the intercept's if there is one.
        self._last = min(objective.constant, 1.0)
        self.unit = np.append(unit, 1 / max(objective.constant, 1.0))
        self._gram: Array | None = None
        self._cg_work = first_cg_work(self._data)
        self._curved, self._peak = np.ones(self._data.rows, bool), np.zeros(0)
        if gram is not None:
            factors = np.append(unit, self._last)
            self._gram = gram * factors * factors[:, None]
            self._peak = self._gram.diagonal().copy()

    @property
    def exact(self) -> bool:
        """Whether solves use the matrix."""
        return self._gram is not None

    def solve(self, curved: Mask, bend: float, target: Vector) -> Vector:
        rows = np.flatnonzero(curved)
        if not len(rows):
            return target
        if self._gram is None and matrix_work(self._data, len(rows) // 4) > self._cg_work:
            return self.unit * self._by_products(rows, bend, self.unit * target)
        hessian = bend * self._updated_gram(curved, rows)
        hessian.reshape(-1)[:: len(hessian) + 1] += self.unit**2
        return self.unit * Cholesky(hessian)(self.unit * target)

    def _gram_of(self, rows: Indices) -> Array:
        if not len(rows):
            return np.zeros((len(self.unit),) * 2)
        self._objective.passes += len(rows) / self._data.rows
        gram = gram_matrix(self._part(rows), self._scaling)
        gram[-1] *= self._last
        gram[:, -1] *= self._last
        return gram

    def _part(self, rows: Indices) -> LocalSums:
        return self._data if len(rows) == self._data.rows else self._data.take(rows)

    def _updated_gram(self, curved: Mask, rows: Indices) -> Array:
        changed = np.count_nonzero(curved != self._curved)
        if self._gram is not None and changed <= max(len(rows) - 500, 0):
            self._gram += self._gram_of(np.flatnonzero(curved > self._curved))
            self._peak = np.maximum(self._peak, self._gram.diagonal())
            self._gram -= self._gram_of(np.flatnonzero(curved < self._curved))
            self._curved = curved
            # Subtraction leaves rounding in proportion to what was once there.
            if (self._gram.diagonal() + self.unit**2 > 1e-6 * self._peak).all():
                return self._gram
        self._gram, self._curved = self._gram_of(rows), curved
        self._peak = self._gram.diagonal().copy()
        return self._gram

    def _by_products(self, rows: Indices, bend: float, target: Vector) -> Vector:
        objective, ridge, part = self._objective, self.unit**2, self._part(rows)

        def product(vector: Vector) -> Vector:
            sums = part.product(None, objective.to_weights(self.unit * vector))[:-1]
            sums[-1] *= objective.constant
            return bend * self.unit * sums + ridge * vector

        diagonal = bend * part.diagonal(None, self._scaling)
        diagonal[-1] *= self._last**2
        # Few rows leave most eigenvalues at exactly 1, a cluster that scaling every column would
        # spread. So only as many columns as there are rows are scaled, down to the next one.
        sizes = np.sort(diagonal / np.maximum(ridge, 1e-300))
        cap = max(sizes[-len(rows) - 1] if len(rows) < len(sizes) else 0.0, 1.0)
        inverse = 1 / np.maximum(diagonal + cap * ridge, 1e-300)
        steps = conjugate_gradients(product, target, lambda vector: inverse * vector)
        solution, falls = np.zeros_like(target), [0.0, 0.0]
        limit = 50 + 2 * min(len(rows), len(target))
        for solution, residual, left in itertools.islice(steps, limit):
            falls.append(float(solution @ target))
            # The matrix is at least I, so the residual's square bounds the fall that is left.
            # Short of that, the fall must level off: one steep direction can fill the residual.
            level = (len(falls) - 2) * (falls[-1] - falls[-3]) < falls[-1] / 2
            small = np.sum((residual / self.unit) ** 2) < falls[-1] / 10
            if left < CG_ACCURACY and (level or small):
                break
        count = len(falls) - 2
        objective.passes += (count + 1) * len(rows) / self._data.rows
        self._cg_work = count * (part.work + CG_STEP_WORK + 20 * len(target))
        return solution


class HingeNewton:
    """Starts from the best point so far, and from the dual point `anchor`."""

    def __init__(
        self, objective: Hinge, spread: Vector, gram: Array | None, anchor: Vector
    ) -> None:
        self._objective, self._system = objective, NewtonSystem(objective, spread, gram)
        self._anchor, data = anchor, objective.data
        self._top = math.inf if objective.squared else 1.0
        self._damping = 0.0 if objective.squared else FIRST_DAMPING
        if data.columns > max(100, data.rows / 3):
            # Such rows can often be separated. Newton's steps then find the support vectors one
            # at a time, unless the damping starts at the rows' own curvature.
            curvature = data.mass / data.rows * float(spread @ spread)
            self._damping = max(self._damping, curvature / 10)

    def iterates(self) -> Iterates:
        objective, x = self._objective, self._objective.best.x
        margins = objective.margins(x) if x.any() else np.zeros(objective.data.rows)
        steps, idle, gap, step = 0, 0, math.inf, 1.0
        weights: Vector | None = None
        while idle < PATIENCE:
            duals, loss, gain = objective.duals(margins, self._anchor, self._damping)
            objective.offer(x, margins, loss)
            if weights is None or objective.closes(gain, weights):
                weights = objective.combine(duals)
                objective.prove(gain, weights)
            yield objective.confirmed()
            curved = self._curved(duals)
            if step < 1e-9:
                # A huge row can stop a step at its kink with a dual that rounds to 0.
                curved |= np.abs(1 - margins + self._damping * self._anchor) < 1e-9
            bend, descent = 1 / (objective.squared / 2 + self._damping), weights - x
            direction = self._system.solve(curved, bend, descent)
            decrease, changes = float(descent @ direction) / 2, objective.margins(direction)
            # The part of the gap that the anchor's pull leaves, however well this is solved.
            pull = loss - gain + float((objective.costs * duals) @ margins)
            step = self._line_search(x, direction, margins, changes, 2 * decrease)
            expected_gap = objective.best.value - (loss + x @ x / 2 - decrease - pull)
            settled = abs(step - 1) < 0.3 or decrease < objective.wanted / 100
            if settled and expected_gap < objective.wanted:
                corrected = (duals - bend * curved * changes).clip(0, self._top)
                self._prove(corrected, x + direction)
                if objective.gap <= objective.wanted:
                    yield objective.confirmed()
            x, margins = x + step * direction, margins + step * changes
            objective.travel += step * float(np.abs(direction) @ (1 / self._system.unit))
            if idle % 10 == 9:
                margins = objective.margins(x)
            steps += 1
            if self._move_anchor(duals, margins, decrease * (step > 0), steps):
                steps, weights = 0, None
            elif self._system.exact and steps % 4 and self._system.unit.min() > 1e-3:
                # The matrix tells how the curved rows moved the weights. That serves for a few
                # steps, until rounding has had time to gather.
                rest = self._unforeseen(duals, curved, -step * bend, changes, margins)
                weights = weights - step * (descent - direction) + objective.combine(rest)
            else:
                weights = None
            idle, gap = 0 if objective.gap < gap else idle + 1, objective.gap
        return stalled("the gap no longer falls")

    def _curved(self, duals: Vector) -> Mask:
        return (duals > 0) & (duals < self._top)

    def _unforeseen(
        self, duals: Vector, curved: Mask, rate: float, changes: Vector, margins: Vector
    ) -> Vector:
        """How the duals at `margins` differ from `duals` plus rate·changes on the curved rows."""
        following = self._objective.duals(margins, self._anchor, self._damping)[0]
        foreseen = ((following == duals) & ~curved) | (curved & self._curved(following))
        rows, rest = np.flatnonzero(~foreseen), np.zeros(len(duals))
        rest[rows] = following[rows] - duals[rows] - rate * curved[rows] * changes[rows]
        return rest

    def _move_anchor(self, duals: Vector, margins: Vector, decrease: float, steps: int) -> bool:
        """Go on to the next problem if this one is solved well enough, and say whether it was."""
        objective = self._objective
        # Where the costs dwarf the objective, only damping keeps 1 − margin above rounding.
        stiffness = max(1.0, objective.data.mass / objective.data.rows / objective.best.value)
        if stiffness > 1e4 and self._damping < LEAST_DAMPING * stiffness / 100:
            self._anchor, self._damping = np.zeros(len(margins)), stiffness
            return True
        if not self._damping:
            return False
        moved = self._damping * float(objective.costs @ (duals - self._anchor) ** 2) / 2
        if decrease > INNER_ACCURACY * moved + 1e-12 * objective.wanted:
            return False
        self._anchor = objective.duals(margins, self._anchor, self._damping)[0]
        shrink = 0.05 if steps == 1 and self._damping > 10 else 0.4 if steps < 6 else 0.8
        self._damping = max(shrink * self._damping, LEAST_DAMPING * stiffness)
        return True

    def _line_search(
        self, x: Vector, direction: Vector, margins: Vector, changes: Vector, fall: float
    ) -> float:
        """The root of the slope, which rises piecewise linearly from −`fall`, by Newton's steps."""
        if not fall > 0:
            return 0.0
        terms = self._objective.costs, self._anchor, self._damping, self._objective.squared
        inner, square = float(x @ direction), float(direction @ direction)
        low, high, step, cut = 0.0, math.inf, 1.0, 0.1
        for _ in range(MAX_TRIALS):
            slope, curvature = _core.linear.hinge_slope(margins, changes, step, *terms)
            slope += inner + step * square
            if abs(slope) <= 1e-3 * fall or high - low < 1e-12 * low:
                return step
            low, high = (step, high) if slope < 0 else (low, step)
            step -= slope / (curvature + square or math.inf)
            if high == math.inf:
                step = min(step, 100 * low)
            elif not low < step < high and low:
                step = math.sqrt(low) * math.sqrt(high)
            elif not low < step < high:
                step, cut = high * cut, max(cut * cut, 1e-16)
        return low

    def _prove(self, duals: Vector, x: Vector) -> None:
        """The bound of `duals`, once their weights are made to match `x` in the large columns.

        The gap holds the squared mismatch in the user's units, so a column of size 1e9 needs
        nine more digits than the rest. It gets them from a small Newton step of its own, on which
        each row moves in proportion to its room.
        """
        objective, data, unit = self._objective, self._objective.data, self._system.unit[:-1]
        identity, side = Scaling.identity(data.columns), min(len(unit), MAX_MENDED)
        for rounds_left in (3, 2, 1, 0):
            weights = objective.combine(duals)
            objective.prove(objective.gain(duals), weights)
            modest = unit.min() > 0.1 and data.mass < 1e12
            if objective.gap <= objective.wanted or modest:
                return
            # What lies within the rounding of a column's own sum is no mismatch.
            slack = ROUNDING * data.design.moments(identity, objective.costs * duals)[2]
            objective.passes += 1
            weights[:-1] -= weights[:-1].clip(-slack, slack)
            objective.prove(objective.gain(duals), weights)
            mismatch = (weights - x)[:-1] * (unit < 1)
            columns = np.sort(np.argpartition(np.abs(mismatch), -side)[-side:])
            left = weights - x
            left[columns] -= mismatch[columns]
            room = np.minimum(duals, self._top - duals)
            rows = np.flatnonzero(room)
            hopeless = left @ left / 2 > objective.wanted or not rounds_left or not len(rows)
            if hopeless or objective.gap <= objective.wanted:
                return
            part = data.take(rows, room[rows])
            scaling = Scaling(np.zeros(len(unit)), unit, False).take(columns)
            hessian = gram_matrix(part, scaling)
            hessian.reshape(-1)[:: side + 1] += unit[columns] ** 2
            move = np.zeros(len(x))
            move[columns] = unit[columns] * Cholesky(hessian)((unit * (weights - x)[:-1])[columns])
            duals = (duals - room * objective.margins(move)).clip(0, self._top)
