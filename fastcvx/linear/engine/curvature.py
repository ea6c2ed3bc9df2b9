"""How much of the Hessian to build, and when.

Passes give exact gradients, so a rough Hessian only slows the last steps and never biases the
answer. The first one costs about as much as a pass or two. It is rebuilt when the fit has moved
enough to change the curvature, and at a larger budget when the passes made on it have cost more
than a better one would.
"""

import math
from typing import TYPE_CHECKING

import numpy as np

from fastcvx._core.threads import map_blocks, split
from fastcvx.linear.data.rows import Array
from fastcvx.linear.data.scaling import Scaling
from fastcvx.linear.engine.class_shift import pin_class_shift
from fastcvx.linear.engine.hessian import PAIRS_PER_ROW, class_hessians, loss_hessian
from fastcvx.linear.likelihood import Sketch
from fastcvx.solvers.factor import Cholesky
from fastcvx.solvers.objective import LinearMap, Point, Vector

if TYPE_CHECKING:
    from fastcvx.linear.engine.objective import LinearObjective

# Costs are in the units of `threads.split`. This is the interpreter's share of an iteration.
STEP_WORK = 120_000
# Below this an exact float64 Hessian is built, so that small fits do not depend on a sample.
SMALL_WORK = 1_000_000
# A factorisation of this side takes a few seconds, and Ctrl-C waits for it.
MAX_FACTOR_SIDE = 6_000
# Within these bounds, a sketch has as many rows as FIRST_BUDGET passes pay for.
ROWS_PER_WEIGHT, MAX_ROWS_PER_WEIGHT = 6, 1_500
FIRST_BUDGET = 0.7
# A diagonal needs so many more passes that a factor is worth up to this many.
MAX_FIRST_COST = 40
# Once the passes on an estimate have cost as much as it did, a drop in the objective by this share
# of the loss calls for a new one. With more classes, half of it does.
STALE = 0.04


class Curvature:
    """The latest Hessian estimate of one objective.

    Attributes
    ----------
    sketch : Sketch
        The rows that it was built from.
    factored : bool
        Whether the preconditioner is more than a diagonal.
    """

    def __init__(self, objective: "LinearObjective", seed: int) -> None:
        self._objective, self._data, self._seed = objective, objective.data, seed
        self.sketch = Sketch(self._data)
        self.factored = False
        step_work = STEP_WORK * (6 if objective.l1 else 1)  # Its inner loop has many calls.
        self._pass_work = self._data.work + step_work + 20 * objective.dimension
        # The proof for L1 needs twice the digits, which repays a better Hessian.
        self._first_budget = FIRST_BUDGET * (2 if objective.l1 else 1) * self._pass_work
        self._effort = 1.0
        self._single = True
        self._lengths: Vector | None = None
        self._map: LinearMap | None = None
        self._built_value, self._built_passes, self._built_cost = math.inf, 0.0, 0.0
        self._exact = False

    def due(self, point: Point) -> bool:
        """Whether to rebuild at `point`. Slow progress also raises the budget."""
        passes = self._objective.passes - self._built_passes
        if self._built_value == math.inf:
            return True
        # The drop in the objective measures the curvature-weighted change of the margins.
        drop = (self._built_value - point.value) / max(point.cache.loss, 1e-300)
        if passes >= 8 + 3 * max(self._built_cost, self._effort) * (not self._exact):
            self._effort *= 3
            return True
        rent = passes / max(self._built_cost, 2)
        return rent >= 0.5 and drop * rent**3 > STALE / min(self._data.width, 2)

    def _row_work(self, size: int) -> float:
        pairs = self._data.width * (self._data.width - 1) // 2
        gram = self._data.gram_work(size, self._single)[0]
        return gram * max(1, min(pairs, PAIRS_PER_ROW)) + 2 * pairs

    def _least_work(self, size: int, side: int) -> float:
        """The cost of the roughest useful estimate, in factors of `side`."""
        if side > MAX_FACTOR_SIDE or self._objective.dimension * side > 4 * MAX_FACTOR_SIDE**2:
            return math.inf
        rows = min(self._data.rows, ROWS_PER_WEIGHT * size * self._data.width)
        factors = size * self._data.width * side * (side / 40 + 20)
        return rows * self._row_work(size) + factors

    def _draw(self, point: Point, size: int, side: int) -> Array:
        """Choose the rows for an estimate at `point`, and give their state."""
        data, row_work = self._data, self._row_work(size)
        pairs = max(1, data.width * (data.width - 1) // 2)
        self._exact = data.rows * pairs * data.gram_work(size, False)[0] <= SMALL_WORK
        affordable = min(
            self._first_budget / row_work, data.spare_rows, MAX_ROWS_PER_WEIGHT * size * data.width
        )
        rows = self._effort * max(affordable, ROWS_PER_WEIGHT * size * (data.width + 0.5))
        self._exact |= rows > data.rows * pairs and self._effort > 1
        uneven = self._effort > 1 or not self._objective.statistics.even
        if self._exact or (2 * rows > data.rows and not (uneven and pairs > 1)):
            self.sketch = Sketch(data)
        else:
            if uneven and self._lengths is None:
                # Long standard rows hold the rare columns and the outliers.
                self._lengths = data.row_squares(self._objective.scaling)
                self._objective.passes += 1
            self._seed += 1
            count = int(rows) if 2 * rows <= data.rows else 10 * data.rows
            self.sketch = data.sketch(point.cache.state, count, self._seed, self._lengths)
        rows = self.sketch.data.rows
        work = rows * row_work + size * data.width * side * (side / 40 + 20)
        self._built(point, 2.0 if work < SMALL_WORK else (work + STEP_WORK) / self._pass_work)
        return self.sketch.state(point.cache.state)

    def _built(self, point: Point, cost: float) -> None:
        self._built_value, self._built_cost = point.value, cost
        self._built_passes = self._objective.passes

    def hessian(self, point: Point, scaling: Scaling) -> Array:
        """A new estimate of the loss's Hessian on the columns of `scaling`."""
        state = self._draw(point, scaling.size, scaling.size * self._data.width)
        rough = not self._exact
        single = rough and self._single and self._effort < 9
        return loss_hessian(self.sketch.data, state, scaling, thinned=rough, single=single)

    def preconditioner(self, point: Point) -> LinearMap:
        if self._map is None or self.due(point):
            self._map = self._new_preconditioner(point)
            if self.factored and self._data.width == 1:
                self._map = _stretched(self._map, point)
        return self._map

    def affords_factor(self, side: int | None = None) -> bool:
        """Whether factors of `side`, by default one for each class, are within the budget."""
        size, passes = self._objective.scaling.size, self._objective.passes
        side, budget = side or size, max(MAX_FIRST_COST * self._effort, 2 * passes)
        if side > size and self.affords_factor():
            budget /= 4  # A factor for each class is a far better fallback than a diagonal.
        return side <= 64 or self._least_work(size, side) <= budget * self._pass_work

    def _new_preconditioner(self, point: Point) -> LinearMap:
        objective = self._objective
        self.factored = True
        if self.affords_factor(objective.dimension):
            return self._whole(point)
        if self.affords_factor():
            return self._by_class(point)
        self.factored = self._exact = False
        self.sketch = Sketch(self._data)
        objective.passes += 1
        diagonal = self._data.diagonal(point.cache.state, objective.scaling)
        # On wide data most directions feel only the penalty, and a full diagonal misjudges them.
        diagonal *= min(1, self._data.rows / self._data.columns)
        diagonal += objective.ridge
        self._built(point, max(6.0, 2 * objective.passes))
        # Without a penalty a rare column's curvature can vanish while its gradient does not.
        floor = 0.0 if objective.penalised else np.abs(point.gradient).max()
        inverse = 1 / np.maximum(diagonal, floor + 1e-100 * self._data.mass)
        return self._without_class_shift(lambda vector: inverse * vector)

    def _whole(self, point: Point) -> LinearMap:
        hessian = self.hessian(point, self._objective.scaling)
        hessian.reshape(-1)[:: len(hessian) + 1] += self._objective.ridge
        pin_class_shift(hessian, self._data.width)
        factor = Cholesky(hessian)
        # Pivots this small are at the level of float32's rounding.
        if self._single and not self._exact and factor.pivot < 1e-5:
            self._single = False
            return self._whole(point)
        return factor

    def _by_class(self, point: Point) -> LinearMap:
        scaling, width = self._objective.scaling, self._data.width
        state = self._draw(point, scaling.size, scaling.size)
        self._exact = False
        blocks = class_hessians(self.sketch.data, state, scaling, self._effort < 9)
        blocks.reshape(width, -1)[:, :: scaling.size + 1] += self._objective.ridge[::width]
        groups = split(width, blocks.size * scaling.size / 40)
        parts = map_blocks(lambda group: list(map(Cholesky, blocks[slice(*group)])), groups)
        factors = [factor for part in parts for factor in part]

        def solve(vector: Vector) -> Vector:
            by_class = vector.reshape(-1, width).T
            return np.column_stack([f(v) for f, v in zip(factors, by_class, strict=True)]).ravel()

        return self._without_class_shift(solve)

    def _without_class_shift(self, solve: LinearMap) -> LinearMap:
        """Keep steps summing to zero over the classes, as the optimum does."""
        width = self._data.width
        if width == 1:
            return solve
        averaging = np.full(width, 1 / width)

        def centred(vector: Vector) -> Vector:
            solution = solve(vector).reshape(-1, width)
            solution -= (solution @ averaging)[:, None]
            return solution.ravel()

        return centred


def _stretched(solve: LinearMap, point: Point) -> LinearMap:
    """Lengthen steps that promise a large share of the loss: curvature fades as margins grow, so
    far from the optimum Newton's step falls short by up to a half."""
    promised = float(point.gradient @ solve(point.gradient)) / 2
    stretch = 1 + min(2 * promised / max(point.cache.loss, 1e-300), 1)
    return lambda vector: stretch * solve(vector)
