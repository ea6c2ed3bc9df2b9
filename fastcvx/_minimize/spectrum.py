"""The extreme eigenvalues of a positive semidefinite matrix, rounded outwards."""

import math
from typing import Any

import numpy as np
from scipy import sparse

from fastcvx.solvers.objective import LinearMap

# A full eigendecomposition takes about half a second at this size.
DENSE_SIZE = 2000
# Up to this size Lanczos needs as many products as the whole matrix does. Its error only shortens
# a step by the same share.
LANCZOS_SIZE, LANCZOS_TOL = 50, 1e-4
# A row's sum is rounded by at most this share, and an eigenvalue by so many ulps times √n.
SUM_ERROR, EIGENVALUE_ULPS = 1e-12, 4
# A matrix rounded to float32 keeps its zero eigenvalues only to this precision.
SINGLE = 1e-6


def eigenvalue_range(matrix: Any) -> tuple[float, float]:
    """Bounds on the least and greatest eigenvalue: tight up to `DENSE_SIZE`, then Gershgorin's."""
    n, diagonal = matrix.shape[0], matrix.diagonal()
    if n > DENSE_SIZE or (sparse.issparse(matrix) and matrix.nnz == np.count_nonzero(diagonal)):
        reach = abs(matrix).sum(axis=1) - diagonal
        lowest = diagonal - reach * (1 + SUM_ERROR)
        return max(float(lowest.min()), 0.0), float((diagonal + reach).max())
    values = np.linalg.eigvalsh(matrix.toarray() if sparse.issparse(matrix) else matrix)
    if values[0] < -SINGLE * values[-1]:
        raise ValueError(f"A has the eigenvalue {values[0]:.6g}, so the function is not convex")
    error = EIGENVALUE_ULPS * math.sqrt(n) * math.ulp(values[-1])
    return max(float(values[0]) - error, 0.0), float(values[-1]) + error


def largest_eigenvalue(product: LinearMap, size: int) -> float:
    """The greatest eigenvalue from products alone, by Lanczos iteration."""
    if size <= LANCZOS_SIZE:
        return eigenvalue_range(np.array([product(unit) for unit in np.eye(size)]))[1]
    from scipy.sparse.linalg import LinearOperator, eigsh

    start = np.random.default_rng(0).normal(size=size)
    if not product(start).any():
        return 0.0
    operator = LinearOperator((size, size), matvec=product, dtype=np.float64)
    (value,) = eigsh(operator, 1, v0=start, tol=LANCZOS_TOL, return_eigenvectors=False)
    return float(value) * (1 + 2 * LANCZOS_TOL)


def squared_norm(matrix: Any) -> float:
    """‖A‖₂² of anything that multiplies and transposes."""
    return largest_eigenvalue(lambda v: matrix.T @ (matrix @ v), matrix.shape[1])
