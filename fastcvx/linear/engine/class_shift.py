"""Adding one number to all classes' weights of a column, which the multinomial loss ignores."""

import numpy as np

from fastcvx.linear.data.rows import Array, Indices
from fastcvx.solvers.methods.prox_newton import MatrixModel
from fastcvx.solvers.objective import Vector


def pin_class_shift(hessian: Array, width: int, loose: int = 0) -> None:
    """Add curvature against the shifts, in place.

    The gradient has no part along them, so this changes no Newton step but keeps the matrix well
    conditioned. An L1 term does pull along them, so the first `loose` positions get only enough
    curvature to hold them against rounding.
    """
    if width > 1:
        size = len(hessian) // width
        positions, diagonal = np.arange(size), hessian.diagonal().reshape(size, width)
        pin = np.maximum(diagonal.min(axis=1) * (positions >= loose), 1e-11 * diagonal.max(axis=1))
        blocks = hessian.reshape(size, width, size, width)
        blocks[positions, :, positions] += pin[:, None, None] / width


def best_shift(weights: Array, reach: Vector | float) -> Vector:
    """For each row w, the s that minimises ``reach·Σ|wₖ − s| + Σ(wₖ − s)²/2``; reach may be inf.

    It is the median of the weights and of the minima of the pieces between them.
    """
    width = weights.shape[1]
    slopes = (width - 2 * np.arange(width + 1)) / width
    minima = weights.mean(axis=1, keepdims=True) + np.minimum(reach, 1e300)[..., None] * slopes
    return np.sort(np.hstack([weights, minima]), axis=1)[:, width]


class ShiftingModel(MatrixModel):
    """A multinomial model that sets the shifts exactly, however weakly the L1 term pulls."""

    def __init__(self, *model: Vector, ridge: Vector, coordinates: Indices, width: int) -> None:
        super().__init__(*model)
        first = np.flatnonzero(coordinates[width - 1 :] - coordinates[: 1 - width] == width - 1)
        first = first[(coordinates[first] % width == 0) & (self.lasso[first] > 0)]
        self._groups = first[:, None] + np.arange(width)
        self._reach = self.lasso[first] / ridge[first]

    def minimise(self) -> None:
        super().minimise()
        self.x[self._groups] -= best_shift(self.x[self._groups], self._reach)[:, None]
