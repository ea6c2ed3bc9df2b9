"""A quadratic model for proximal Newton that needs only products with the Hessian."""

from collections import deque

import numpy as np

from fastcvx.linear.data.arrays import Indices
from fastcvx.linear.engine.problem import Problem
from fastcvx.solvers.methods.owlqn import Orthant
from fastcvx.solvers.methods.prox_newton import CoordinateModel
from fastcvx.solvers.objective import Point, Vector
from fastcvx.solvers.penalty import Kinks

# A product is a round on chunks, so a long memory is cheap beside it. A model that needs more
# products than these is better built anew.
MEMORY, MAX_PRODUCTS = 20, 100
# As `crosstab_model.RARE_DAMPING`, but for a column's typical value and not its largest.
RARE_DAMPING = 0.5
# The whole step leaves exact zeros, so it is taken unless it is this many times too long.
MAX_OVERSHOOT = 1.8


class ProductModel(CoordinateModel):
    """The exact Hessian on a working set too large for a matrix, at one pass a product.

    A sweep over single coordinates would take a pass for each, so all move at once, orthant-wise.
    """

    accuracy = 0.01

    def __init__(self, problem: Problem, point: Point, coordinates: Indices, kinks: Kinks) -> None:
        self.x, self.kinks = point.x[coordinates], kinks
        self._problem, self._state, self._coordinates = problem, point.cache.state, coordinates
        self._gradient, sums = point.gradient[coordinates], problem.sums
        _, squares, sizes = sums.curved_moments(self._state, problem.scaling)
        typical = np.divide(squares, sizes, out=np.ones_like(sizes), where=sizes > 0)
        orthant, self._ridge = Orthant(self.x, self._gradient, *kinks), problem.ridge[coordinates]
        damping = RARE_DAMPING * typical[coordinates[orthant.free] // sums.width]
        self._ridge[orthant.free] += damping * np.abs(orthant.slopes)
        diagonal = sums.diagonal(self._state, problem.scaling)[coordinates] + self._ridge
        self._inverse_diagonal = 1 / np.maximum(diagonal, 1e-100 * point.value)

    def _times(self, vector: Vector) -> Vector:
        problem, whole = self._problem, np.zeros(self._problem.dimension)
        whole[self._coordinates] = vector
        image = problem.loss_product(problem.sums, self._state, whole)[self._coordinates]
        return image + self._ridge * vector

    def minimise(self) -> None:
        pairs: deque[tuple[Vector, Vector]] = deque(maxlen=MEMORY)
        target = 0.0
        for _ in range(MAX_PRODUCTS):
            orthant, step = Orthant(self.x, self._gradient, *self.kinks), np.zeros_like(self.x)
            left = float(orthant.slopes**2 @ self._inverse_diagonal[orthant.free])
            target = target or self.accuracy * left
            if left <= target or not (
                move := next(orthant.moves(pairs, self._inverse_diagonal), None)
            ):
                return
            step[orthant.free], fall = move[0], -move[1]
            image = self._times(step)
            pairs.append((step, image))
            bend = float(step @ image)
            length = 1.0 if bend < MAX_OVERSHOOT * fall else fall / bend
            self.x = self.kinks.clip(self.x + length * step)
            self._gradient += length * image
