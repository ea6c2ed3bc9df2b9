"""Solving with a positive semidefinite matrix that may be singular, sparse or badly scaled."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.linalg import blas, lapack

from fastcvx.solvers.objective import LinearMap, Vector


class Cholesky:
    """The map v → (A + δ·diag A)⁻¹v, with δ at rounding level, or as much more as A needs.

    Attributes
    ----------
    pivot : float
        The smallest pivot of A scaled to a unit diagonal: near δ when A is singular.
    """

    def __init__(self, matrix: NDArray[Any]) -> None:
        matrix = np.asarray(matrix, dtype=np.float64)
        diagonal = matrix.diagonal()
        # A coordinate without curvature takes a plain gradient step.
        diagonal = np.where(diagonal > 1e-290, diagonal, 1)
        damping = 1e-14
        while True:
            damped = matrix.copy()
            damped.reshape(-1)[:: len(matrix) + 1] = diagonal * (1 + damping)
            self._factor, failed = lapack.dpotrf(
                damped.T, lower=True, overwrite_a=True, clean=False
            )
            if not failed:
                break
            damping *= 100
            if damping > 1e30:
                raise ValueError("the Hessian holds NaN or infinity")
        self.pivot = float((self._factor.diagonal() ** 2 / diagonal).min())

    def __call__(self, vector: Vector) -> Vector:
        half = blas.dtrsv(self._factor, vector, lower=True)
        return np.asarray(blas.dtrsv(self._factor, half, lower=True, trans=1, overwrite_x=True))


def inverse_of(matrix: Any) -> LinearMap:
    """The damped inverse of a dense or sparse positive semidefinite matrix."""
    if isinstance(matrix, np.ndarray):
        return Cholesky(matrix)
    from scipy.sparse.linalg import splu

    diagonal = matrix.diagonal()
    damping = np.where(diagonal > 1e-290, 1e-14 * diagonal, 1 - diagonal)
    damped = sparse.csc_array(matrix + sparse.diags_array(damping))
    options = {"permc_spec": "MMD_AT_PLUS_A", "options": {"SymmetricMode": True}}
    return splu(damped, diag_pivot_thresh=0, **options).solve
