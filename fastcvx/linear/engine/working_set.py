"""Quadratic models of a problem on a few coordinates, for proximal Newton."""

import functools
from typing import Any, NamedTuple

import numpy as np

from fastcvx._core.caching import cached_property
from fastcvx.linear.data.arrays import Array, Indices
from fastcvx.linear.data.rows import Columns
from fastcvx.linear.engine import crosstab
from fastcvx.linear.engine.column_model import ColumnModel, FieldModel
from fastcvx.linear.engine.crosstab_model import CrosstabModel, Table, suits
from fastcvx.linear.engine.curvature import CRAWL_STEPS, Curvature, CurvatureBudget
from fastcvx.linear.engine.problem import Problem
from fastcvx.linear.engine.product_model import ProductModel
from fastcvx.linear.losses.base import Loss
from fastcvx.linear.sums.local import Sketch
from fastcvx.solvers.factor import DAMPING, Cholesky, factor_work
from fastcvx.solvers.methods.prox_newton import SMALL_SIZE, CoordinateModel, MatrixModel
from fastcvx.solvers.objective import LinearMap, Point, Vector
from fastcvx.solvers.penalty import Kinks

# Past this side, the factorisations of a model take seconds.
MAX_MATRIX_SIDE = 2_500
# A model on a matrix takes about this many sweeps.
MATRIX_SWEEPS = 80
# Columns in use are the frequent ones: about this many times as full as the mean column.
FULLNESS = 4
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
    strength: float
    positions: Indices
    hessian: Array | None


class WorkingSet:
    """Builds the models, and keeps a Hessian or a copy of columns while it covers the set."""

    def __init__(self, problem: Problem, budget: CurvatureBudget, legacy: Legacy | None) -> None:
        self._problem, self._sums, self._budget = problem, problem.sums, budget
        self._positions: Indices = np.zeros(0, np.intp)
        self._hessian: Array | None = None
        self._root: Array | None = None
        self._columns: Columns | None = None
        self._table: Table | None = None
        self._room = np.empty((2, 0), np.int32)
        self._by_columns: ColumnModel | None = None
        self._previous: Point | None = None
        self._legacy = legacy if problem.by_column.l1 else None

    @cached_property
    def kinks(self) -> Kinks:
        """Those of the problem, or zeros if it is smooth."""
        return self._problem.kinks or Kinks(np.zeros(self._problem.dimension))

    def legacy(self) -> Legacy | None:
        """Only under pure L1 is the whole Hessian in proportion to C, and so of use again."""
        if self._hessian is None or not self._problem.by_column.l1:
            return self._legacy
        hessian = self._hessian if self._root is None and not self._problem.by_column.l2 else None
        return Legacy(self._budget, self._sums.strength, self._positions, hessian)

    def _inherit(self, legacy: Legacy, point: Point) -> None:
        leap, self._legacy = self._sums.strength / legacy.strength, None
        usable = legacy.hessian is not None and 1 < leap < MAX_LEAP and point.cache.exact is None
        if self._budget.resume(legacy.budget, point, usable) and legacy.hessian is not None:
            self._positions, self._hessian = legacy.positions, leap * legacy.hessian

    def model(self, point: Point, coordinates: Indices) -> CoordinateModel:
        problem, width, local = self._problem, self._sums.width, self._sums.local
        if self._legacy is not None:
            self._inherit(self._legacy, point)
        needed = np.zeros(problem.scaling.size, bool)
        needed[coordinates // width] = True
        covered = np.count_nonzero(needed[self._positions]) == np.count_nonzero(needed)
        if self._table is not None:
            outdated = self._table.is_stale(problem, point) or self._suspects_close_columns(point)
        elif self._hessian is None:
            outdated = self._suits_matrix(int(np.count_nonzero(needed)))
        else:
            outdated = self._budget.due(point)
        if outdated or not covered:
            self._cover(point, needed)
        elif self._hessian is not None and self._root is None and self._previous is not None:
            self._update(self._hessian, self._previous, point)
        self._previous = point
        ridge = problem.ridge[coordinates]
        slots = np.searchsorted(self._positions, coordinates // width)
        start = point.x[coordinates], point.gradient[coordinates], self.kinks.take(coordinates)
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
        if local is None:
            return ProductModel(problem, point, coordinates, start[2])
        assert self._columns is not None
        roots, columns = local.hessian_roots(point.cache.state), self._columns.take(slots)
        if (entries := columns.lengths.sum()) >= self._room.shape[1]:
            self._room = np.empty((2, 2 * entries + 1), np.int32)  # Kept, as fresh pages are slow.
        terms = *start, ridge, columns, coordinates % width, *roots, self._room
        # A cross-tabulation misses the flat directions in which margins are coupled.
        plain = roots[1] is None and self.kinks.bounds is None
        if plain and (plan := self._budget.crosstab_plan()) is not None:
            invert = functools.partial(crosstab.inverse_on, problem, point, plan, coordinates)
            self._by_columns = FieldModel(*terms, invert=invert)
        else:
            self._by_columns = ColumnModel(*terms)
        return self._by_columns

    def curvature(self, point: Point) -> Curvature:
        """The curvature on the coordinates that are in use at `point`."""
        problem = self._problem
        free = np.flatnonzero(self.kinks.is_smooth(point.x))
        model = self.model(point, free) if self._hessian is not None and len(free) else None
        damping = np.full(problem.dimension, DAMPING * point.cache.loss)
        if isinstance(model, MatrixModel):
            factor, sketch = model.inverse(np.arange(len(free))), self._budget.latest.sketch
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

    def _suits_matrix(self, size: int) -> bool:
        """Whether a matrix on `size` columns is the cheaper model."""
        sums, side = self._sums, size * self._sums.width
        if side > MAX_MATRIX_SIDE:
            return False
        if sums.local is None:
            return side * side <= FULLNESS * sums.work
        # Nearly collinear columns make sweeps crawl, until a few factorisations would cost less.
        if self._by_columns and self._by_columns.work > factor_work(side) + MATRIX_SWEEPS * side**2:
            return True
        # A sweep costs side² on a matrix, and the stored values of the columns otherwise.
        stored = sums.local.design.work * min(1, FULLNESS * size / sums.columns) * sums.width
        return side <= SMALL_SIZE or side * side <= stored or self._budget.steps > CRAWL_STEPS

    def _suspects_close_columns(self, point: Point) -> bool:
        """They show as huge weights or as a crawl. Copies alone are not worth the test."""
        return point.cache.exact is not None or self._budget.steps > CRAWL_STEPS

    def _cover(self, point: Point, needed: Any) -> None:
        whole, local = self._problem.scaling, self._sums.local
        suits_matrix = self._suits_matrix(int(np.count_nonzero(needed)))
        self._positions = np.flatnonzero(needed)
        scaling = whole.take(self._positions[: -whole.intercept or None])
        self._hessian = self._root = self._columns = self._table = None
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
        elif local is not None:
            self._columns = local.design.standard_columns(scaling)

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
