"""A quadratic model for proximal Newton that needs only products with the Hessian."""

from collections import deque
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from fastcvx.linear.data.rows import Indices
from fastcvx.solvers.methods.lbfgs import InverseHessian
from fastcvx.solvers.methods.prox_newton import CoordinateModel
from fastcvx.solvers.objective import Point, Vector

if TYPE_CHECKING:
    from fastcvx.linear.engine.objective import LinearObjective

MEMORY = 20
MAX_PRODUCTS = 100


class ProductModel(CoordinateModel):
    """The exact Hessian on a working set too large for a matrix, at one pass a product.

    A sweep over single coordinates would take a pass for each, so all move at once: by L-BFGS
    steps on the free coordinates, which stop at zero.
    """

    accuracy = 0.01

    def __init__(
        self, objective: "LinearObjective", point: Point, coordinates: Indices, lasso: Vector
    ) -> None:
        super().__init__(point.x[coordinates], lasso)
        self._objective, self._point, self._coordinates = objective, point, coordinates
        self._gradient = point.gradient[coordinates]
        data, terms = objective.data, (point.cache.state, objective.scaling)
        objective.passes += 2
        diagonal, sizes = data.diagonal(*terms), data.magnitudes(*terms)
        # A rare column's few rows may have no curvature yet. This damping lets one coordinate
        # move a margin by a few units at most, and fades with the coordinate's own violation.
        squares = diagonal.reshape(len(sizes), -1).sum(axis=1)
        typical = np.divide(squares, sizes, out=np.ones_like(sizes), where=sizes > 0)
        self._damping = 0.5 * typical[coordinates // data.width] * np.abs(self._slopes())
        diagonal = (diagonal + objective.ridge)[coordinates] + self._damping
        self._inverse_diagonal = 1 / np.maximum(diagonal, 1e-100 * point.value)

    def _slopes(self) -> Vector:
        """The shortest subgradient."""
        at_zero = self._gradient - self._gradient.clip(-self.lasso, self.lasso)
        return np.where(self.x == 0, at_zero, self._gradient + self.lasso * np.sign(self.x))

    def _times(self, vector: Vector) -> Vector:
        whole = np.zeros(self._objective.dimension)
        whole[self._coordinates] = vector
        image = self._objective.hessian_product(self._point, whole)[self._coordinates]
        return image + self._damping * vector

    def minimise(self) -> None:
        pairs: deque[tuple[Vector, Vector]] = deque(maxlen=MEMORY)
        target = self.accuracy * (self._slopes() ** 2 @ self._inverse_diagonal)
        for _ in range(MAX_PRODUCTS):
            slopes = self._slopes()
            if slopes**2 @ self._inverse_diagonal <= target:
                return
            free = np.flatnonzero((self.x != 0) | (slopes != 0))
            inverse = InverseHessian(MEMORY, partial(np.multiply, self._inverse_diagonal[free]))
            for step, image in pairs:
                inverse.update(step[free], image[free])
            direction = np.zeros_like(slopes)
            direction[free] = inverse.direction(slopes[free])
            signs = np.sign(np.where(self.x != 0, self.x, -slopes)) * (self.lasso > 0)
            # Stopping at zero can turn a long step uphill; a short enough one goes down.
            for length in 0.5 ** np.arange(40):
                step = length * direction
                step = np.where(signs * (self.x + step) < 0, -self.x, step)
                if slopes @ step < 0:
                    break
            else:
                return
            image = self._times(step)
            pairs.append((step, image))
            fall, bend = -float(slopes @ step), float(step @ image)
            # The whole step is preferred, as it leaves exact zeros.
            length = 1.0 if bend < 1.8 * fall else fall / bend
            self.x += length * step
            self._gradient += length * image
