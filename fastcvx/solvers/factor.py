"""Solving with a positive semidefinite matrix that may be singular, sparse or badly scaled."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.linalg import lapack, qr, solve_triangular

from fastcvx import _core
from fastcvx.solvers.objective import LinearMap, Vector

Array = NDArray[np.float64]
Indices = NDArray[np.intp]

# The share of its diagonal that makes a singular matrix definite: a little above its rounding.
DAMPING = 1e-14
# It grows by this factor, so that few tries fail. A finite matrix needs far less than the most.
MORE_DAMPING, MOST_DAMPING = 100, 1e30
# A factorisation's measured cost: side³ over the first, plus side² times the second.
CUBE_SPEED, SQUARE_COST = 40, 20
# Below this a diagonal entry has underflowed, and its coordinate takes a plain gradient step.
NO_CURVATURE = 1e-290
# A column that the others explain but for this share of its square may depend on them.
SUSPECT_PIVOT = 1e-9
# A direction is flat if its margins are this share of the terms that they are summed from. That
# is the rounding of numbers that were once written with 15 digits.
FLAT = 1e-13
# Each suspect direction costs a product with the data.
MAX_REFINED = 300


def factor_work(side: int) -> float:
    """The cost of a factorisation, in the units of `threads.split`."""
    return side * side * (side / CUBE_SPEED + SQUARE_COST)


class Cholesky:
    """The map v → scale·(A + δ·diag A)⁻¹v, with δ at rounding level, or as much as A needs.

    Attributes
    ----------
    pivot : float
        The smallest pivot of A scaled to a unit diagonal: near δ when A is singular.
    damping : ndarray or float
        δ·diag A.
    """

    damping: Vector | float = 0.0
    scale = 1.0

    def __init__(self, matrix: NDArray[Any]) -> None:
        matrix, damping = np.ascontiguousarray(matrix, np.float64), DAMPING
        matrix = matrix if matrix.flags.aligned else matrix.copy()
        self._factor, self.damping = np.empty_like(matrix), np.empty(len(matrix))
        terms = NO_CURVATURE, self._factor, self.damping
        while math.isnan(pivot := _core.linear.damped_cholesky(matrix, damping, *terms)):
            damping *= MORE_DAMPING
            if damping > MOST_DAMPING:
                raise ValueError("the Hessian holds NaN or infinity")
        self.pivot: float = pivot

    @classmethod
    def of_root(cls, root: Array) -> "Cholesky":
        """The factor of ``rootᵀ·root``, which is never formed, so its small pivots stay exact."""
        self = cls.__new__(cls)
        self._factor = np.ascontiguousarray(qr(root, mode="r")[0][: root.shape[1]])
        self.pivot = float((self._factor.diagonal() ** 2 / (root * root).sum(axis=0)).min())
        return self

    def __call__(self, vector: Vector) -> Vector:
        solution = np.array(vector, np.float64).reshape(len(self._factor))
        _core.linear.cholesky_solve(self._factor, self.scale, solution)
        return solution


def dependencies(matrix: Array, least_pivot: float) -> tuple[Indices, Indices, Array, Array]:
    """Independent columns, the others, the former's Cholesky factor and a basis of the null space.

    The basis is the identity on the dependent columns, so it is as sparse as the relations are.
    """
    factor, order, rank, _ = lapack.dpstrf(matrix, tol=least_pivot, lower=True)
    rank *= bool(matrix.diagonal().max() > least_pivot)  # LAPACK never tests the first pivot.
    basic, free = order[:rank].astype(np.intp) - 1, order[rank:].astype(np.intp) - 1
    basis = np.zeros((len(matrix), len(free)))
    basis[free, np.arange(len(free))] = 1
    head = np.asfortranarray(np.tril(factor[:rank, :rank]))
    if rank and len(free):
        basis[basic] = -solve_triangular(head, factor[rank:, :rank].T, trans=1, lower=True)
    return basic, free, head, basis


def refined_root(
    matrix: Array, product: LinearMap, sizes: Vector, ridge: Vector, bounded: bool
) -> Array | None:
    """R with RᵀR = `matrix`, right even along directions that the matrix has lost to rounding.

    A Gram matrix squares the condition number, so it cannot tell columns apart that agree to
    eight digits. `product` multiplies by it through the data, which resolves thirteen. `sizes`
    are the lengths that the rounding of each column is relative to, and `ridge` is the part of
    the diagonal that is not from the data. None means that the matrix serves as it is.

    Flat directions are damped, or rounding in the gradient would send steps far along them. They
    need not be if such steps are `bounded`, as a change of sign bounds them under L1.
    """
    scale = np.where(matrix.diagonal() > NO_CURVATURE, matrix.diagonal(), 1) ** -0.5
    basic, free, head, basis = dependencies(matrix * scale * scale[:, None], SUSPECT_PIVOT)
    if not len(basic) or not 0 < len(free) <= MAX_REFINED:
        return None

    def measure(vectors: Array) -> tuple[Array, Array, bool]:
        """`vectors` refined, a root of their curvatures, and whether the data gives them none."""
        images = np.column_stack([scale * product(scale * vector) for vector in vectors.T])
        errors = lapack.dpotrs(head, images[basic], lower=True)[0]
        curvatures, axes = np.linalg.eigh(vectors.T @ images - errors.T @ images[basic])
        vectors[basic] -= errors
        directions = np.abs(vectors @ axes) * scale[:, None]
        noise = (FLAT * sizes @ directions) ** 2 + DAMPING * curvatures[-1]
        flat = curvatures - (1 + SUSPECT_PIVOT**0.5) * ridge @ directions**2 <= noise
        roots = np.where(curvatures > noise, curvatures, noise if bounded else DAMPING) ** 0.5
        return vectors, (axes * roots).T, bool(flat.all())

    mix = np.random.default_rng(0).normal(size=(len(free), 1))
    if not bounded and len(free) > 2 and measure(basis @ mix)[-1]:
        return None
    basis, corner, flat = measure(basis)
    if flat and not bounded:
        return None
    root, rank = np.zeros_like(matrix), len(basic)
    root[:rank, basic], root[:rank, free] = head.T, -head.T @ basis[basic]
    root[rank:, free] = corner
    return np.asarray(root / scale)


def inverse_of(matrix: Any) -> LinearMap:
    """The damped inverse of a dense or sparse positive semidefinite matrix."""
    if isinstance(matrix, np.ndarray):
        return Cholesky(matrix)
    from scipy.sparse.linalg import splu

    diagonal = matrix.diagonal()
    damping = np.where(diagonal > NO_CURVATURE, DAMPING * diagonal, 1 - diagonal)
    damped = sparse.csc_array(matrix + sparse.diags_array(damping))
    options = {"permc_spec": "MMD_AT_PLUS_A", "options": {"SymmetricMode": True}}
    return splu(damped, diag_pivot_thresh=0, **options).solve


def by_margin(maps: Sequence[LinearMap]) -> LinearMap:
    """The map that applies each of `maps` to the coordinates of one margin."""

    def solve(vector: Vector) -> Vector:
        parts = zip(maps, vector.reshape(-1, len(maps)).T, strict=True)
        return np.column_stack([each(part) for each, part in parts]).ravel()

    return maps[0] if len(maps) == 1 else solve
