"""Preconditioned conjugate gradients for a positive semidefinite linear system."""

from collections.abc import Iterator

import numpy as np

from fastcvx.solvers.objective import LinearMap, Vector


def conjugate_gradients(
    product: LinearMap, target: Vector, preconditioner: LinearMap | None
) -> Iterator[tuple[Vector, Vector, float]]:
    """Approach the solution of A·x = target from 0, one product with A to a step.

    Yields x, the residual r = target − A·x, and rᵀM⁻¹r as a share of its first value. The arrays
    are updated in place. Ends where A has no curvature left along the search direction.
    """
    solution, residual = np.zeros_like(target), target.copy()
    direction = target.copy() if preconditioner is None else preconditioner(residual)
    size = first_size = float(residual @ direction)
    while size > 0:
        image = product(direction)
        curvature = float(direction @ image)
        if not curvature > 0:
            return
        solution += size / curvature * direction
        residual -= size / curvature * image
        solved = residual if preconditioner is None else preconditioner(residual)
        previous, size = size, float(residual @ solved)
        yield solution, residual, size / first_size
        direction = solved + size / previous * direction
