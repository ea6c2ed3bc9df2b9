"""Quadratic models of a problem on a few coordinates, for proximal Newton."""

from typing import Any, NamedTuple

import numpy as np

from fastcvx._core.caching import cached_property
from fastcvx.linear.data.arrays import Array, Indices
from fastcvx.linear.data.column_copy import ColumnCopy
from fastcvx.linear.engine import forecast
from fastcvx.linear.engine.column_model import ColumnModel
from fastcvx.linear.engine.crosstab_model import CrosstabModel, Table, suits
from fastcvx.linear.engine.curvature import CRAWL_STEPS, Curvature, CurvatureBudget
from fastcvx.linear.engine.problem import Problem
from fastcvx.linear.engine.product_model import ProductModel
from fastcvx.linear.losses.base import Loss
from fastcvx.linear.sums.local import Sketch
from fastcvx.solvers.factor import DAMPING, Cholesky
from fastcvx.solvers.methods.prox_newton import SMALL_SIZE, CoordinateModel, MatrixModel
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
    positions: Indices
    hessian: Array | None
    by_columns: ColumnModel | None


class WorkingSet:
    """Builds the models, and keeps a Hessian or a copy of columns while it covers the set."""

    def __init__(self, problem: Problem, budget: CurvatureBudget, legacy: Legacy | None) -> None:
        self._problem, self._sums, self._budget = problem, problem.sums, budget
        self._positions: Indices = np.zeros(0, np.intp)
        self._hessian: Array | None = None
        self._root: Array | None = None
        self._table: Table | None = None
        self._previous: Point | None = None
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
            return Legacy(self._budget, self._problem, self._positions, hessian, self._by_columns)
        return self._legacy

    def _inherit(self, legacy: Legacy, point: Point) -> None:
        """The loss's part of the Hessian is in proportion to C."""
        problem, old, positions = self._problem, legacy.problem, legacy.positions
        leap, self._legacy = self._sums.strength / old.sums.strength, None
        usable = legacy.hessian is not None and 1 < leap < MAX_LEAP and point.cache.exact is None
        if not self._budget.resume(legacy.budget, point, usable) or legacy.hessian is None:
            return
        self._positions, self._hessian = positions, leap * legacy.hessian
        if problem.by_column.l2:
            inside, diagonal = problem.coordinates(positions), np.diag_indices_from(self._hessian)
            units = np.append(np.nan_to_num(problem.scaling.unit / old.scaling.unit, nan=1), 1)
            units = units[inside // self._sums.width]
            self._hessian *= np.outer(units, units)
            self._hessian[diagonal] += problem.ridge[inside] - leap * old.ridge[inside] * units**2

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
        needed = np.zeros(problem.scaling.size, bool)
        needed[coordinates // width] = True
        covered = np.count_nonzero(needed[self._positions]) == np.count_nonzero(needed)
        if self._table is not None:
            outdated = self._table.is_stale(problem, point) or self._suspects_close_columns(point)
        elif self._hessian is None:
            outdated = True
        else:
            outdated = self._budget.due(point)
        if outdated or not covered:
            self._cover(point, needed, len(coordinates))
        elif self._hessian is not None and self._root is None and self._previous is not None:
            self._update(self._hessian, self._previous, point)
        self._previous = point
        if self._hessian is None and self._table is None and local is not None:
            self._by_columns = self._by_columns or ColumnModel(ColumnCopy(local.design))
            self._by_columns.load(problem, point, coordinates, kinks, wanted)
            return self._by_columns
        ridge = problem.ridge[coordinates]
        slots = np.searchsorted(self._positions, coordinates // width)
        start = point.x[coordinates], point.gradient[coordinates], kinks.take(coordinates)
        if self._table is not None:
            return CrosstabModel(problem, point, start[2], self._table, coordinates)
        if self._hessian is not None:
            inside, loss = slots * width + coordinates % width, self._sums.loss
            root = None if self._root is None else self._root[:, inside]
            model = *start, self._hessian[inside].take(inside, axis=1), root
            kinked = coordinates[: coordinates.searchsorted(problem.unshiftable * width)]
            if len(groups := loss.shift_groups(kinked)):
                return ShiftingModel(*model, ridge=ridge, groups=groups, loss=loss)
            return MatrixModel(*model)
        return ProductModel(problem, point, coordinates, start[2])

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

    def _suits_matrix(self, size: int, count: int) -> bool:
        """Whether a matrix on `size` columns is the cheaper model for `count` coordinates."""
        problem, sums, side = self._problem, self._sums, size * self._sums.width
        if side > MAX_MATRIX_SIDE:
            return False
        if sums.local is None:
            return side * side <= forecast.FULLNESS * sums.work
        if side <= SMALL_SIZE or self._budget.steps > CRAWL_STEPS:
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

    def _cover(self, point: Point, needed: Any, count: int) -> None:
        whole = self._problem.scaling
        suits_matrix = self._suits_matrix(int(np.count_nonzero(needed)), count)
        self._positions = np.flatnonzero(needed)
        scaling = whole.take(self._positions[: -whole.intercept or None])
        self._hessian = self._root = self._table = None
        suspects = self._suspects_close_columns(point)
        if not (suspects and suits_matrix) and suits(self._problem, self._positions):
            self._table = Table.at(self._problem, point, self._positions)
        elif suits_matrix:
            terms = point, scaling, self._problem.coordinates(self._positions)
            self._hessian = self._budget.hessian(*terms)
            if suspects:
                self._root = self._budget.root(*terms, Cholesky(self._hessian))
            if self._root is not None:
                self._hessian = self._root.T @ self._root

    def _update(self, hessian: Array, previous: Point, point: Point) -> None:
        """The BFGS correction by the last step, which mends what sampling and age got wrong."""
        inside = self._problem.coordinates(self._positions)
        step = point.x[inside] - previous.x[inside]
        change = point.gradient[inside] - previous.gradient[inside]
        image = hessian @ step
        measured, modelled = step @ change, step @ image
        if 0 < modelled / MAX_SURPRISE < measured < MAX_SURPRISE * modelled:
            vectors = np.array([change, image])
            hessian += vectors.T @ (vectors / [[measured], [-modelled]])
