"""Solving with a block-diagonal matrix of many equal blocks, on threads and in little memory."""

from typing import Any

import numpy as np
from scipy.linalg.blas import strmm
from scipy.linalg.lapack import strtri

from fastcvx import _core
from fastcvx._core.threads import map_blocks, split
from fastcvx.solvers.factor import DAMPING, NO_CURVATURE, factor_work
from fastcvx.solvers.objective import LinearMap, Vector

# `DAMPING` for float32.
SINGLE_DAMPING = 1e-6
# A block that shares a factor counts as at least this share of the mean block.
FLATTEST = 0.03


class BlockCholesky:
    """The damped inverse of the blocks ``typical·(A + Aᵀ) + diag(ridge)``, whose `halves` A it
    overwrites. A vector holds the first coordinate of each block, then the second, and so on.

    Given a `typical` size the factors are float32, which halves their cost and suits a
    preconditioner.

    Attributes
    ----------
    scales, factors : ndarray
        What gives each block a unit diagonal, and then its upper triangular factor.
    """

    def __init__(self, halves: Any, typical: float | None, ridge: Vector) -> None:
        count, side, _ = halves.shape
        diagonal = 2 * (typical or 1.0) * halves.diagonal(axis1=1, axis2=2).astype(np.float64)
        diagonal += ridge
        self.scales = np.where(diagonal > NO_CURVATURE, diagonal, 1.0) ** -0.5
        self.factors = np.require(halves, np.float32 if typical else np.float64, ["C", "A", "W"])
        scales = np.ascontiguousarray(self.scales * (typical or 1.0) ** 0.5)
        terms = self.factors, scales, SINGLE_DAMPING if typical else DAMPING
        groups = split(count, count * factor_work(side))
        if not all(map_blocks(lambda group: _core.linear.factor_blocks(*group, *terms), groups)):
            raise ValueError("the Hessian holds NaN or infinity")
        self._groups = split(count, 2.0 * halves.size)

    def __call__(self, vector: Vector) -> Vector:
        scaled = vector.reshape(-1, len(self.scales)).T * self.scales
        size = np.abs(scaled).max() or 1.0
        parts = np.ascontiguousarray(scaled / size, self.factors.dtype)
        solve = _core.linear.solve_blocks
        map_blocks(lambda group: solve(*group, self.factors, parts), self._groups)
        return np.ravel((size * self.scales * parts).T)


def pooled_inverse(half: Any, typical: float, shares: Vector, ridge: Vector) -> LinearMap:
    """The inverse of about ``shares[k]·typical·(half + halfᵀ) + diag(ridge)`` as block k."""
    factor = BlockCholesky(half / len(shares), typical, ridge)
    root = strtri(factor.factors[0].T, lower=True, overwrite_c=True)[0]
    # Only the data's part of the curvature follows a block's share, and that is this much of it.
    data = 1 - ridge * factor.scales[0] ** 2
    growth = 1 + np.outer(data, np.maximum(shares * len(shares), FLATTEST) - 1)
    scales = factor.scales.T / np.sqrt(growth)

    def solve(vector: Vector) -> Vector:
        scaled = vector.reshape(scales.shape) * scales
        size = np.abs(scaled).max() or 1.0
        part = strmm(1, root, (scaled / size).T, side=True, lower=True, trans_a=True)
        part = strmm(1, root, part, side=True, lower=True, overwrite_b=True)
        return np.ravel(size * scales * part.T)

    return solve
