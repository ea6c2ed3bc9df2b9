"""Solving with a block-diagonal matrix of many equal blocks, on threads and in little memory."""

from typing import Any

import numpy as np

from fastcvx import _core
from fastcvx._core.threads import map_blocks, split
from fastcvx.solvers.factor import DAMPING, NO_CURVATURE, factor_work
from fastcvx.solvers.objective import Vector

# `DAMPING` for float32.
SINGLE_DAMPING = 1e-6


class BlockCholesky:
    """The damped inverse of the blocks ``typical·(A + Aᵀ) + diag(ridge)``, whose `halves` A it
    overwrites. A vector holds the first coordinate of each block, then the second, and so on.

    Given a `typical` size the factors are float32, which halves their cost and suits a
    preconditioner.
    """

    def __init__(self, halves: Any, typical: float | None, ridge: Vector) -> None:
        count, side, _ = halves.shape
        diagonal = 2 * (typical or 1.0) * halves.diagonal(axis1=1, axis2=2).astype(np.float64)
        diagonal += ridge
        self._scales = np.where(diagonal > NO_CURVATURE, diagonal, 1.0) ** -0.5
        self._factors = np.require(halves, np.float32 if typical else np.float64, ["C", "A", "W"])
        scales = np.ascontiguousarray(self._scales * (typical or 1.0) ** 0.5)
        terms = self._factors, scales, SINGLE_DAMPING if typical else DAMPING
        groups = split(count, count * factor_work(side))
        if not all(map_blocks(lambda group: _core.linear.factor_blocks(*group, *terms), groups)):
            raise ValueError("the Hessian holds NaN or infinity")
        self._groups = split(count, 2.0 * halves.size)

    def __call__(self, vector: Vector) -> Vector:
        scaled = vector.reshape(-1, len(self._scales)).T * self._scales
        size = np.abs(scaled).max() or 1.0
        parts = np.ascontiguousarray(scaled / size, self._factors.dtype)
        solve = _core.linear.solve_blocks
        map_blocks(lambda group: solve(*group, self._factors, parts), self._groups)
        return np.ravel((size * self._scales * parts).T)
