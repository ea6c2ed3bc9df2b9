"""Quadratic models of a linear objective on a few coordinates, for proximal Newton."""

from typing import TYPE_CHECKING, Any

import numpy as np

from fastcvx.linear.data.rows import Array, Columns, Indices
from fastcvx.linear.engine.class_shift import ShiftingModel, pin_class_shift
from fastcvx.linear.engine.column_model import ColumnModel
from fastcvx.linear.engine.product_model import ProductModel
from fastcvx.linear.likelihood import Likelihood
from fastcvx.solvers.methods.prox_newton import CoordinateModel, MatrixModel
from fastcvx.solvers.objective import Point

if TYPE_CHECKING:
    from fastcvx.linear.engine.objective import LinearObjective

# A column whose gradient has reached this share of its L1 threshold may soon be needed.
NEARLY_ACTIVE = 0.8
MAX_MATRIX_SIDE = 2_500


class WorkingSet:
    """Builds the models, and keeps a Hessian or a copy of columns while it covers the set."""

    def __init__(self, objective: "LinearObjective") -> None:
        self._objective = objective
        self._lasso = np.zeros(objective.dimension) if objective.lasso is None else objective.lasso
        self._positions: Indices = np.zeros(0, np.intp)
        self._hessian: Array | None = None
        self._columns: Columns | None = None
        self._room = np.empty((2, 0), np.int32)
        self._by_columns: ColumnModel | None = None
        self._previous: Point | None = None

    def model(self, point: Point, coordinates: Indices) -> CoordinateModel:
        objective, width = self._objective, self._objective.data.width
        needed = np.zeros(objective.scaling.size, bool)
        needed[coordinates // width] = True
        covered = np.count_nonzero(needed[self._positions]) == np.count_nonzero(needed)
        if self._hessian is None:
            outdated = self._suits_matrix(int(np.count_nonzero(needed)))
        else:
            outdated = objective.curvature.due(point)
        if outdated or not covered:
            self._cover(point, needed)
        elif self._hessian is not None:
            self._update(self._hessian, point)
        self._previous = point
        ridge = objective.ridge[coordinates]
        slots = np.searchsorted(self._positions, coordinates // width)
        start = point.x[coordinates], point.gradient[coordinates], self._lasso[coordinates]
        if self._hessian is not None:
            inside = slots * width + coordinates % width
            matrix = self._hessian[inside].take(inside, axis=1)
            if width == 1:
                return MatrixModel(*start, matrix)
            return ShiftingModel(*start, matrix, ridge=ridge, coordinates=coordinates, width=width)
        if not isinstance(objective.data, Likelihood):
            return ProductModel(objective, point, coordinates, start[2])
        assert self._columns is not None
        roots = objective.data.hessian_roots(point.cache.state)
        columns = self._columns.take(slots)
        if (entries := columns.lengths.sum()) >= self._room.shape[1]:
            self._room = np.empty((2, 2 * entries + 1), np.int32)  # Kept, as fresh pages are slow.
        self._by_columns = ColumnModel(
            *start, ridge, columns, coordinates % width, *roots, self._room
        )
        return self._by_columns

    def _suits_matrix(self, size: int) -> bool:
        """Whether a matrix on `size` columns is the cheaper model."""
        data = self._objective.data
        side = size * data.width
        if side > MAX_MATRIX_SIDE:
            return False
        if not isinstance(data, Likelihood):
            return side * side <= 4 * data.work
        # Nearly collinear columns make sweeps crawl, until a few factorisations would cost less.
        if self._by_columns is not None and self._by_columns.work > side**3 / 40 + 100 * side**2:
            return True
        # A sweep costs side² on a matrix, and the stored values of the columns otherwise.
        stored = data.design.work * min(1, 4 * size / data.columns) * data.width
        return side <= 200 or side * side <= stored

    def _coordinates(self) -> Indices:
        width = self._objective.data.width
        return np.asarray((self._positions[:, None] * width + np.arange(width)).ravel())

    def _cover(self, point: Point, needed: Any) -> None:
        objective, data = self._objective, self._objective.data
        suits_matrix = self._suits_matrix(int(np.count_nonzero(needed)))
        near = np.abs(point.gradient) > NEARLY_ACTIVE * self._lasso
        padded = needed | near.reshape(-1, data.width).any(axis=1)
        if np.count_nonzero(padded) <= 1.3 * np.count_nonzero(needed):
            needed = padded
        self._positions = np.flatnonzero(needed)
        scaling = objective.scaling.take(self._positions[: -objective.scaling.intercept or None])
        self._hessian = self._columns = None
        side = scaling.size * data.width
        if not suits_matrix:
            if isinstance(data, Likelihood):
                self._columns = data.design.standard_columns(scaling)
            return
        self._hessian = objective.curvature.hessian(point, scaling)
        self._hessian.reshape(-1)[:: side + 1] += objective.ridge[self._coordinates()]
        pin_class_shift(self._hessian, data.width, scaling.count if objective.l1 else 0)

    def _update(self, hessian: Array, point: Point) -> None:
        """The BFGS correction by the last step, which mends what sampling and age got wrong."""
        assert self._previous is not None
        inside = self._coordinates()
        step = point.x[inside] - self._previous.x[inside]
        change = point.gradient[inside] - self._previous.gradient[inside]
        image = hessian @ step
        measured, modelled = step @ change, step @ image
        if 0 < modelled / 10 < measured < 10 * modelled:
            vectors = np.array([change, image])
            hessian += vectors.T @ (vectors / [[measured], [-modelled]])
