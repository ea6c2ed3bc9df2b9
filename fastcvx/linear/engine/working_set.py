"""Quadratic models of a problem on a few coordinates, for proximal Newton."""

from typing import Any, NamedTuple

import numpy as np

from fastcvx import _core
from fastcvx._core.caching import cached_property
from fastcvx.linear.data.arrays import Array, Indices
from fastcvx.linear.data.column_copy import ColumnCopy
from fastcvx.linear.engine import forecast
from fastcvx.linear.engine.column_model import ColumnModel
from fastcvx.linear.engine.crosstab_model import CrosstabModel, Table, suits
from fastcvx.linear.engine.curvature import CRAWL_STEPS, Curvature, CurvatureBudget
from fastcvx.linear.engine.problem import Problem
from fastcvx.linear.engine.product_model import ProductModel
from fastcvx.linear.engine.walls import Walls
from fastcvx.linear.losses.base import Loss
from fastcvx.linear.sums.local import Sketch
from fastcvx.solvers.factor import DAMPING, Cholesky
from fastcvx.solvers.methods.prox_newton import SMALL_SIZE, UNSEEN, CoordinateModel, MatrixModel
from fastcvx.solvers.objective import LinearMap, Point, Vector
from fastcvx.solvers.penalty import Kinks

# Past this side, the factorisations of a model take seconds.
MAX_MATRIX_SIDE = 2_500
# Sweeps crawl along flat valleys, where a matrix ends a run in about so many steps. So it takes
# over once the sweeps have cost as much.
LAST_STEPS = 3
# A step whose curvature is off by more than this factor says that the matrix is beyond mending.
MAX_SURPRISE = 10
# Once C has grown by more than this factor, the last fit's Hessian says little of the next one's.
MAX_LEAP = 2


class ShiftingModel(MatrixModel):
    """A model that sets the shifts that its loss ignores exactly, however weakly L1 pulls."""

    def __init__(self, *model: Any, ridge: Vector, groups: Indices, loss: Loss) -> None:
        super().__init__(*model)
        self._groups, self._ridge, self._loss = groups, ridge, loss

    def minimise(self) -> None:
        super().minimise()
        weights, first = self.x[self._groups], self._groups[:, 0]
        lasso, bounds = self.kinks.take(first)
        self._loss.shorten(weights, np.where(lasso, lasso / self._ridge[first], 0.0), bounds)
        self.x[self._groups] = weights


class Legacy(NamedTuple):
    """What an L1 run at the C of `strength` leaves to the next one of a path."""

    budget: CurvatureBudget
    problem: Problem
    covered: Indices
    slots: Indices
    hessian: Array | None
    by_columns: ColumnModel | None


class WorkingSet:
    """Builds the models, and keeps a Hessian or a copy of columns while it covers the set."""

    def __init__(self, problem: Problem, budget: CurvatureBudget, legacy: Legacy | None) -> None:
        self._problem, self._sums, self._budget = problem, problem.sums, budget
        # The coordinates of the Hessian or the table, and each coordinate's place there or −1.
        self._covered: Indices = np.zeros(0, np.intp)
        self._slots = self._covered
        self._hessian: Array | None = None
        self._root: Array | None = None
        self._table: Table | None = None
        self._previous: Point | None = None
        self._walls = Walls(problem.sums)
        self._legacy = legacy if problem.by_column.l1 else None
        self._by_columns = None if legacy is None else legacy.by_columns
        if self._by_columns is not None:
            self._by_columns.next_run()

    @cached_property
    def kinks(self) -> Kinks:
        """Those of the problem, or zeros if it is smooth."""
        return self._problem.kinks or Kinks(np.zeros(self._problem.dimension))

    def legacy(self) -> Legacy | None:
        if self._problem.by_column.l1 and self._legacy is None:
            hessian = self._hessian if self._root is None else None
            kept = self._covered, self._slots, hessian, self._by_columns
            return Legacy(self._budget, self._problem, *kept)
        return self._legacy

    def _inherit(self, legacy: Legacy, point: Point) -> None:
        """The loss's part of the Hessian is in proportion to C."""
        problem, old, inside = self._problem, legacy.problem, legacy.covered
        leap, self._legacy = self._sums.strength / old.sums.strength, None
        usable = legacy.hessian is not None and 1 < leap < MAX_LEAP and point.cache.exact is None
        if not self._budget.resume(legacy.budget, point, usable) or legacy.hessian is None:
            return
        self._covered, self._slots, self._hessian = inside, legacy.slots, leap * legacy.hessian
        if problem.by_column.l2:
            diagonal = np.diag_indices_from(self._hessian)
            units = np.append(np.nan_to_num(problem.scaling.unit / old.scaling.unit, nan=1), 1)
            units = units[inside // self._sums.width]
            self._hessian *= np.outer(units, units)
            self._hessian[diagonal] += problem.ridge[inside] - leap * old.ridge[inside] * units**2

    def overshot(self, trial: Point) -> None:
        self._walls.hit(trial)
        if self._by_columns is not None:
            self._by_columns.overshot()

    def has_matrix(self) -> bool:
        return self._hessian is not None

    def forget_point(self) -> None:
        """The latest model was at a guessed point, so the step from it tells nothing."""
        self._previous = None

    def model(
        self, point: Point, coordinates: Indices, kinks: Kinks, wanted: float = 0.0
    ) -> CoordinateModel:
        """The model under these `kinks`. It need not be minimised far past a gap of `wanted`."""
        problem, width, local = self._problem, self._sums.width, self._sums.local
        if self._legacy is not None:
            self._inherit(self._legacy, point)
        if self._table is not None:
            outdated = self._table.is_stale(problem, point) or self._suspects_close_columns(point)
        else:
            outdated = self._hessian is None or self._budget.due(point)
        outdated = outdated or self._walls.active or self._slots[coordinates].min() < 0
        if outdated or not self._mend(point):
            point = self._walls.guarded(point)
            self._cover(point, coordinates)
        self._previous, hessian = point, self._hessian
        if hessian is None and self._table is None and local is not None:
            self._by_columns = self._by_columns or ColumnModel(ColumnCopy(local.design))
            self._by_columns.load(problem, point, coordinates, kinks, wanted)
            return self._by_columns
        kinks = kinks.take(coordinates)
        if self._table is not None:
            return CrosstabModel(problem, point, kinks, self._table, coordinates)
        if hessian is None:
            return ProductModel(problem, point, coordinates, kinks)
        if len(inside := self._slots[coordinates]) < len(hessian):
            hessian = hessian.take(inside, axis=0).take(inside, axis=1)
        root = None if self._root is None else self._root[:, inside]
        model = point.x[coordinates], point.gradient[coordinates], kinks, hessian, root
        loss, kinked = self._sums.loss, coordinates.searchsorted(problem.unshiftable * width)
        if len(groups := loss.shift_groups(coordinates[:kinked])):
            return ShiftingModel(*model, ridge=problem.ridge[coordinates], groups=groups, loss=loss)
        return MatrixModel(*model)

    def curvature(self, point: Point) -> Curvature:
        """The curvature on the coordinates that are in use at `point`."""
        problem = self._problem
        free = np.flatnonzero(self.kinks.is_smooth(point.x))
        by_matrix = self._hessian is not None and len(free)
        model = self.model(point, free, self.kinks) if by_matrix else None
        damping = np.full(problem.dimension, DAMPING * point.cache.loss)
        if isinstance(model, MatrixModel):
            factor, sketch = model.inverse(), self._budget.latest.sketch
            inverse: LinearMap = factor
            damping[free] = factor.damping
            damping += self._budget.latest.damping
        else:
            diagonal = self._sums.diagonal(point.cache.state, problem.scaling) + problem.ridge
            inverse, sketch = (1 / diagonal[free].clip(1e-300)).__mul__, Sketch(self._sums)

        def solve(vector: Vector) -> Vector:
            solution = np.zeros_like(vector)
            solution[free] = inverse(vector[free])
            return solution

        return Curvature(sketch, solve, damping)

    def _mend(self, point: Point) -> bool:
        """Correct the Hessian for what sampling and age got wrong. False if it is beyond that."""
        previous = self._previous
        if self._hessian is None or self._root is not None or not previous or previous.x is point.x:
            return True
        ends = previous.x, point.x, previous.gradient, point.gradient
        mended = _core.lasso.mend_matrix(self._hessian, self._covered, *ends, MAX_SURPRISE)
        # The last steps are too short for their gradients to tell anything.
        return mended or previous.value - point.value < UNSEEN * point.value

    def _suits_matrix(self, size: int, count: int) -> bool:
        """Whether a matrix on `size` columns is the cheaper model for `count` coordinates."""
        problem, sums, side = self._problem, self._sums, size * self._sums.width
        if side > MAX_MATRIX_SIDE:
            return False
        if sums.local is None:
            return side * side <= forecast.FULLNESS * sums.work
        if side <= SMALL_SIZE:
            return True
        latest = self._by_columns
        rounds, spent = (latest.rounds, latest.spent) if latest else (forecast.USUAL_ROUNDS, 0.0)
        by_columns = max(
            forecast.column_model_work(problem, size, count, rounds), spent / LAST_STEPS
        )
        return forecast.matrix_model_work(problem, self._budget, size, count) < by_columns

    def _suspects_close_columns(self, point: Point) -> bool:
        """They show as huge weights or as a crawl. Copies alone are not worth the test."""
        return point.cache.exact is not None or self._budget.steps > CRAWL_STEPS

    def _cover(self, point: Point, coordinates: Indices) -> None:
        positions = coordinates // self._sums.width
        positions = positions[np.append(True, positions[1:] != positions[:-1])]
        suits_matrix = self._suits_matrix(len(positions), len(coordinates))
        self._hessian = self._root = self._table = None
        suspects = self._suspects_close_columns(point)
        by_table = not (suspects and suits_matrix) and suits(self._problem, positions)
        if by_table or suits_matrix:
            self._covered = self._problem.coordinates(positions)
            self._slots = np.full(self._problem.dimension, -1)
            self._slots[self._covered] = np.arange(len(self._covered))
        if by_table:
            self._table = Table.at(self._problem, point, positions)
        elif suits_matrix:
            whole = self._problem.scaling
            terms = point, whole.take(positions[: -whole.intercept or None]), self._covered
            self._hessian = np.ascontiguousarray(self._budget.hessian(*terms))
            if suspects:
                self._root = self._budget.root(*terms, Cholesky(self._hessian))
            if self._root is not None:
                self._hessian = self._root.T @ self._root
