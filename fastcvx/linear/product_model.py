"""A quadratic model for proximal Newton that needs only products with the Hessian."""

import itertools
from typing import TYPE_CHECKING

import numpy as np

from fastcvx.linear.design import Indices
from fastcvx.solvers.line_search import MAX_TRIALS
from fastcvx.solvers.linear_cg import conjugate_gradients
from fastcvx.solvers.objective import Point, Vector
from fastcvx.solvers.prox_newton import CoordinateModel

if TYPE_CHECKING:
    from fastcvx.linear.objective import LinearObjective


class ProductModel(CoordinateModel):
    """The exact Hessian on a working set too large for a matrix, at one pass a product.

    A sweep moves all the coordinates at once, by a proximal step in the diagonal metric.
    """

    sweeps_per_solve = 2
    accuracy = 0.05

    def __init__(
        self, objective: "LinearObjective", point: Point, coordinates: Indices, lasso: Vector
    ) -> None:
        super().__init__(point.x[coordinates], lasso)
        self._objective, self._point, self._coordinates = objective, point, coordinates
        self._gradient = point.gradient[coordinates]
        objective.passes += 1
        diagonal = objective.data.diagonal(point.cache.state, objective.scaling) + objective.ridge
        self._diagonal = np.maximum(diagonal[coordinates], 1e-12 * point.value)
        self._length = 1.0

    def _times(self, chosen: Indices, vector: Vector) -> Vector:
        whole = np.zeros(self._objective.dimension)
        whole[self._coordinates[chosen]] = vector
        return self._objective.hessian_product(self._point, whole)[self._coordinates]

    def sweep(self) -> float:
        for _ in range(MAX_TRIALS):
            reach = self._length / self._diagonal
            target = self.x - reach * self._gradient
            step = np.sign(target) * np.maximum(np.abs(target) - reach * self.lasso, 0) - self.x
            image = self._times(np.arange(len(step)), step)
            moved, bend = float(step**2 @ self._diagonal), float(step @ image)
            length, self._length = self._length, moved / bend if bend > 0 else 1.0
            if length < 1.9 * self._length:
                self.x += step
                self._gradient += image
                return moved / length**2
        return 0.0

    def gradient(self, chosen: Indices) -> Vector:
        return self._gradient[chosen]

    def product(self, chosen: Indices, vector: Vector) -> Vector:
        return self._times(chosen, vector)[chosen]

    def solve(self, chosen: Indices, target: Vector) -> Vector:
        diagonal = self._diagonal[chosen]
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
        self._gradient += self._times(chosen, step)
