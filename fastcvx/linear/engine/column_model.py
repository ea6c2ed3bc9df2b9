"""A quadratic model for proximal Newton on working sets too large for a matrix."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastcvx import _core
from fastcvx._core.threads import map_blocks, split, sum_blocks
from fastcvx.linear.data.arrays import Array, Indices
from fastcvx.linear.data.rows import Columns
from fastcvx.linear.data.storage import SPARSE_WORK
from fastcvx.solvers.linear_cg import conjugate_gradients
from fastcvx.solvers.methods.prox_newton import CoordinateModel
from fastcvx.solvers.objective import LinearMap, Vector
from fastcvx.solvers.penalty import Kinks
from fastcvx.solvers.revisits import worklist

# One coordinate costs as much as this many of its entries.
COORDINATE_WORK = 15
# A rare column's few rows may have no curvature yet. This share of its violation, as damping, lets
# one coordinate move a margin by a few units at most, and fades as it nears its optimum.
RARE_DAMPING = 0.15
# A solve need only show the way between sweeps: it stops at this share of its squared residual, or
# after so many products. Its damping bounds the step where collinear columns leave no solution.
SOLVE_ACCURACY, MAX_PRODUCTS, SOLVE_DAMPING = 1e-2, 40, 1e-3
# The interpreter's share of a product.
CALL_WORK = 150_000
# Among fields a solve sees the flat directions, where only kinks limit a step. This share of the
# curvature lasso/|x| stands in for them, and the second, of the diagonal, outweighs rounding.
KINK_DAMPING, LEAST_DAMPING = 0.01, 1e-8
# If so many such solves leave a model unsettled, the table misses some flat directions, as when
# two large fields are copies. More of them would only undo the sweeps' work.
FIELD_SOLVES = 2


class ColumnModel(CoordinateModel):
    """The Hessian, applied through a compact column-major copy of the working columns.

    Attributes
    ----------
    work : float
        The cost of its sweeps and products so far, in the units of `threads.split`.
    """

    sweeps_per_solve = 7
    accuracy = 0.05

    def __init__(
        self,
        x: Vector,
        gradient: Vector,
        kinks: Kinks,
        ridge: Vector,
        columns: Columns,
        classes: Indices,
        scales: Array,
        roots: Array | None,
        room: NDArray[np.int32],
    ) -> None:
        """`room` has two rows, each longer than all the columns together."""
        super().__init__(x, kinks)
        self._trace = np.zeros(scales.size + (0 if roots is None else scales.shape[1]))
        self._diagonal, largest, lengths, self._moved = np.empty((4, len(x)))
        starts = np.append(0, columns.lengths.cumsum())
        self._kernel = _core.linear.ColumnHessian(
            scales,
            roots,
            classes,
            starts,
            room[0].view(np.float32),
            room[1],
            columns.units,
            lengths,
        )
        self._costs = 2.0 * columns.lengths + COORDINATE_WORK
        sources = *columns.arrays, columns.places, self._diagonal, largest
        map_blocks(
            lambda part: self._kernel.fill(part.start, part.stop, *sources),
            self._shares(np.arange(len(x))),
        )
        self._costs = lengths + COORDINATE_WORK
        self.work, self._visit_work = 0.0, 4 * float(self._costs.sum()) + CALL_WORK
        violation = kinks.violation(x, gradient)
        self._ridge = ridge + RARE_DAMPING * np.maximum(violation, 0) * largest
        self._linear = gradient - self._ridge * x
        self._diagonal += self._ridge
        self._rng = np.random.default_rng(0)

    def _sweep(self, order: Indices, repeats: int) -> None:
        terms = self._diagonal, self._ridge, *self.kinks, self._linear
        self._kernel.sweep(order, repeats, *terms, self.x, self._trace, self._moved)

    def sweep(self) -> float:
        self._sweep(self._rng.permutation(len(self.x)), 1)
        moved = float(self._moved.sum())
        self.work += 2 * self._visit_work
        # Rare columns that share their few rows are nearly collinear, and cheap to revisit.
        for chosen, repeats in worklist(self._moved, SPARSE_WORK * self._costs):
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
        self.work += self._visit_work
        return self._read(chosen, self._traced(chosen, vector)) + self._ridge[chosen] * vector

    def _damped(self, chosen: Indices, diagonal: Vector) -> tuple[Vector, LinearMap]:
        """The damping of a solve, and its preconditioner."""
        return SOLVE_DAMPING * diagonal, lambda vector: vector / diagonal

    def solve(self, chosen: Indices, target: Vector) -> Vector:
        damping, inverse = self._damped(chosen, np.maximum(self._diagonal[chosen], 1e-300))
        steps = conjugate_gradients(
            lambda vector: self.product(chosen, vector) + damping * vector, target, inverse
        )
        solution = np.zeros_like(target)
        for solution, _, left in itertools.islice(steps, MAX_PRODUCTS):  # noqa: B007
            if left < SOLVE_ACCURACY:
                break
        return solution

    def move(self, chosen: Indices, step: Vector) -> None:
        self._trace += self._traced(chosen, step)


class FieldModel(ColumnModel):
    """The same for categorical columns without bounds, along whose flat directions sweeps crawl.

    ``invert(chosen, ridge)`` gives an inverse that knows those directions.
    """

    sweeps_per_solve = 3

    def __init__(self, *model: Any, invert: Callable[[Indices, Vector], LinearMap]) -> None:
        super().__init__(*model)
        self._invert, self._solves = invert, 0

    def _damped(self, chosen: Indices, diagonal: Vector) -> tuple[Vector, LinearMap]:
        if self._solves > FIELD_SOLVES:
            return super()._damped(chosen, diagonal)
        by_kinks = KINK_DAMPING * self.kinks.lasso[chosen] / (np.abs(self.x[chosen]) + 1e-300)
        damping = np.minimum(by_kinks, SOLVE_DAMPING * diagonal) + LEAST_DAMPING * diagonal
        return damping, self._invert(chosen, self._ridge[chosen] + damping)

    def _step_within_signs(self) -> bool:
        """A clipped step would leave a flat direction, so this one passes through the kinks."""
        self._solves += 1
        if self._solves > FIELD_SOLVES:
            self.sweeps_per_solve = ColumnModel.sweeps_per_solve
            return super()._step_within_signs()
        free = np.flatnonzero(self.kinks.is_smooth(self.x))
        if not len(free):
            return False
        x, lasso = self.x[free], self.kinks.lasso[free]
        slope = self.gradient(free) + lasso * np.sign(x)
        direction = self.solve(free, -slope)
        if (bend := direction @ self.product(free, direction)) > 0:
            crossing = np.flatnonzero(x * direction < 0)
            order = (lengths := -x[crossing] / direction[crossing]).argsort()
            jumps = 2 * np.abs(lasso * direction)[crossing[order]].cumsum()
            # The minimum of each piece's parabola, held to that piece's end.
            minima = -(slope @ direction + np.append(0, jumps)) / bend
            step = max(np.minimum(minima, np.append(lengths[order], np.inf)).max(), 0) * direction
            self.move(free, step)
            self.x[free] = x + step
        return False
