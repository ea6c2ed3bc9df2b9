"""Quadratic models of a linear objective on a few coordinates, for proximal Newton."""

import itertools
from typing import TYPE_CHECKING, Any

import numpy as np

from fastcvx._core.threads import map_blocks, split, sum_blocks
from fastcvx.linear.design import Array, Columns, Indices
from fastcvx.linear.hessian import pin_class_shift
from fastcvx.linear.likelihood import Likelihood
from fastcvx.linear.product_model import ProductModel
from fastcvx.solvers.linear_cg import conjugate_gradients
from fastcvx.solvers.objective import Point, Vector
from fastcvx.solvers.prox_newton import CoordinateModel, MatrixModel

if TYPE_CHECKING:
    from fastcvx.linear.objective import LinearObjective

# A column whose gradient has reached this share of its L1 threshold may soon be needed.
NEARLY_ACTIVE = 0.8
MAX_MATRIX_SIDE = 2_500
# After a sweep, the coordinates that moved most for their cost, up to this share of a sweep's
# cost, are swept again up to this often.
REVISITS = ((0.06, 5), (0.002, 200))


class WorkingSet:
    """Builds the models, and keeps a Hessian or a copy of columns while it covers the set."""

    def __init__(self, objective: "LinearObjective") -> None:
        self._objective = objective
        self._lasso = np.zeros(objective.dimension) if objective.lasso is None else objective.lasso
        self._positions: Indices = np.zeros(0, np.intp)
        self._hessian: Array | None = None
        self._columns: Columns | None = None
        self._previous: Point | None = None

    def model(self, point: Point, coordinates: Indices) -> CoordinateModel:
        objective, width = self._objective, self._objective.data.width
        needed = np.zeros(objective.scaling.size, bool)
        needed[coordinates // width] = True
        covered = np.count_nonzero(needed[self._positions]) == np.count_nonzero(needed)
        if not covered or (self._hessian is not None and objective.curvature.due(point)):
            self._cover(point, needed)
        elif self._hessian is not None:
            self._update(self._hessian, point)
        self._previous = point
        slots = np.searchsorted(self._positions, coordinates // width)
        start = point.x[coordinates], point.gradient[coordinates], self._lasso[coordinates]
        if self._hessian is not None:
            inside = slots * width + coordinates % width
            return MatrixModel(*start, self._hessian[inside][:, inside])
        if not isinstance(objective.data, Likelihood):
            return ProductModel(objective, point, coordinates, start[2])
        assert self._columns is not None
        arrays, places, units = self._columns
        kernel = objective.data.column_hessian(
            point.cache.state, *arrays, places[slots], units[slots], coordinates % width
        )
        trace_size = objective.data.rows * (1 if width == 1 else width + 1)
        return ColumnModel(*start, kernel, objective.ridge[coordinates], trace_size)

    def _coordinates(self) -> Indices:
        width = self._objective.data.width
        return np.asarray((self._positions[:, None] * width + np.arange(width)).ravel())

    def _cover(self, point: Point, needed: Any) -> None:
        objective, data = self._objective, self._objective.data
        near = np.abs(point.gradient) > NEARLY_ACTIVE * self._lasso
        padded = needed | near.reshape(-1, data.width).any(axis=1)
        if np.count_nonzero(padded) <= 1.5 * np.count_nonzero(needed):
            needed = padded
        self._positions = np.flatnonzero(needed)
        scaling = objective.scaling.take(self._positions[: -objective.scaling.intercept or None])
        self._hessian = self._columns = None
        side = scaling.size * data.width
        if isinstance(data, Likelihood):
            # A sweep costs side² on a matrix, and the stored values of the columns otherwise.
            stored = data.design.work * min(1, 4 * scaling.size / data.columns) * data.width
            if side > MAX_MATRIX_SIDE or (side > 200 and side * side > stored):
                self._columns = data.design.standard_columns(scaling)
                return
        elif side > MAX_MATRIX_SIDE or side * side > 4 * data.work:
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


class ColumnModel(CoordinateModel):
    """The exact Hessian, applied through a column-major copy of the working columns."""

    sweeps_per_solve = 3
    accuracy = 0.05

    def __init__(
        self, x: Vector, gradient: Vector, lasso: Vector, kernel: Any, ridge: Vector, size: int
    ) -> None:
        super().__init__(x, lasso)
        self._kernel, self._trace = kernel, np.zeros(size)
        self._diagonal, largest, self._costs, self._moved = np.empty((4, len(x)))
        kernel.measure(self._diagonal, largest, self._costs)
        self._costs += 15
        # A rare column's few rows may have no curvature yet. This damping lets one coordinate
        # move a margin by a few units at most, and fades with the coordinate's own violation.
        violation = np.abs(gradient + lasso * np.sign(x)) - lasso * (x == 0)
        self._ridge = ridge + 0.15 * np.maximum(violation, 0) * largest
        self._linear = gradient - self._ridge * x
        self._diagonal += self._ridge
        self._rng = np.random.default_rng(0)

    def _sweep(self, order: Indices, repeats: int) -> None:
        terms = self._diagonal, self._ridge, self.lasso, self._linear
        self._kernel.sweep(order, repeats, *terms, self.x, self._trace, self._moved)

    def sweep(self) -> float:
        self._sweep(self._rng.permutation(len(self.x)), 1)
        moved = float(self._moved.sum())
        # Rare columns that share their few rows are nearly collinear, and cheap to revisit.
        chosen, whole = np.flatnonzero(self._moved), self._costs.sum()
        for share, repeats in REVISITS:
            chosen = chosen[np.argsort(-self._moved[chosen] / self._costs[chosen])]
            chosen = chosen[: np.searchsorted(self._costs[chosen].cumsum(), share * whole)]
            self._sweep(self._rng.permutation(chosen), repeats)
        return moved

    def _shares(self, chosen: Indices) -> list[slice]:
        """Stretches of `chosen` that cost about the same."""
        costs = self._costs[chosen].cumsum()
        count = len(split(len(chosen), 2 * costs[-1], 2 * len(self._trace)))
        ends = [*np.searchsorted(costs, costs[-1] * np.arange(count) / count), len(chosen)]
        return list(itertools.starmap(slice, itertools.pairwise(ends)))

    def _read(self, chosen: Indices, trace: Vector) -> Vector:
        out, read = np.empty(len(chosen)), self._kernel.read_trace
        map_blocks(lambda part: read(chosen[part], trace, out[part]), self._shares(chosen))
        return out

    def _traced(self, chosen: Indices, vector: Vector) -> Vector:
        def add(part: slice) -> Vector:
            trace = np.zeros_like(self._trace)
            self._kernel.add_to_trace(chosen[part], vector[part], trace)
            return trace

        return np.asarray(sum_blocks(add, self._shares(chosen)))

    def gradient(self, chosen: Indices) -> Vector:
        return self._read(chosen, self._trace) + (self._linear + self._ridge * self.x)[chosen]

    def product(self, chosen: Indices, vector: Vector) -> Vector:
        return self._read(chosen, self._traced(chosen, vector)) + self._ridge[chosen] * vector

    def solve(self, chosen: Indices, target: Vector) -> Vector:
        diagonal = np.maximum(self._diagonal[chosen], 1e-300)
        # The damping bounds the step where columns are collinear and no solution exists.
        steps = conjugate_gradients(
            lambda vector: self.product(chosen, vector) + 1e-3 * diagonal * vector,
            target,
            lambda vector: vector / diagonal,
        )
        solution = np.zeros_like(target)
        for solution, _, left in itertools.islice(steps, 40):  # noqa: B007
            if left < 1e-2:
                break
        return solution

    def move(self, chosen: Indices, step: Vector) -> None:
        self.x[chosen] += step
        self._trace += self._traced(chosen, step)
