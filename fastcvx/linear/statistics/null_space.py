"""Directions that change no margin: on all the rows, or on those that a state gives curvature.

A Gram matrix squares the condition number, so it only proposes directions. Products with the data
then refine each proposal and decide whether it is flat to rounding.
"""

import itertools
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from fastcvx._core.caching import cached_property
from fastcvx.linear.data.rows import Array, Indices
from fastcvx.linear.data.scaling import Scaling
from fastcvx.linear.engine.hessian import loss_hessian
from fastcvx.linear.row_sums import RowSums
from fastcvx.solvers.linear_cg import conjugate_gradients
from fastcvx.solvers.objective import LinearMap, Vector

# A column that the others explain but for this share of its square may depend on them.
SUSPECT_PIVOT = 1e-9
# A direction is flat if its margins are this share of the terms that they are summed from.
FLAT = 1e-13
# Conjugate gradients cannot tell a flat direction from one within this share.
ROUGHLY_FLAT = 1e-9
# The least curvature, per unit of weight, that rounding cannot account for.
CURVED = 1e-9
MAX_PRODUCTS = 5_000
# A factorisation is used up to the first side always, and up to the second where passes are dear.
ALWAYS_DENSE, MAX_DENSE = 1_500, 6_000


def affords_matrix(data: RowSums, side: int) -> bool:
    """Whether to factorise a matrix of `side` rather than iterate with products."""
    return side <= ALWAYS_DENSE or (side <= MAX_DENSE and side**3 / 40 < 500 * data.work)


def sample_size(data: RowSums, side: int) -> int | None:
    """How many rows will usually show that a matrix of `side` is definite, if that is a few."""
    rows = 5 * side + 500
    return rows if 4 * rows < data.rows else None


class Gram:
    """The Hessian at `state` in standard coordinates, for each class against the first.

    Without a state it is the Gram matrix of the columns. Vectors hold `width` values a position.
    """

    def __init__(self, data: RowSums, scaling: Scaling, state: Array | None = None) -> None:
        self.data, self.scaling = data, scaling
        self.state = data.even_state() if state is None else state
        self.width = 1 if state is None else data.classes - 1
        self.side = scaling.size * self.width

    def own(self, values: NDArray[Any]) -> NDArray[Any]:
        """The inverse of `embed`."""
        return values.reshape(-1, self.data.width)[:, -self.width :].ravel()

    def embed(self, vector: Vector) -> Vector:
        """`vector` with zeros for the classes that it leaves out."""
        whole = np.zeros((self.scaling.size, self.data.width))
        whole[:, -self.width :] = vector.reshape(-1, self.width)
        return whole.ravel()

    def product(self, vector: Vector) -> tuple[Vector, float]:
        """G·v, and vᵀG·v as a sum of squares, which stays exact where it is tiny."""
        sums = self.data.product(self.state, self.scaling.to_weights(self.embed(vector)))
        return self.own(self.scaling.pull_back(sums, self.data.width)), float(sums[-2])

    def matrix(self, thinned: bool = False) -> Array:
        """`thinned` samples the pairs of classes in each row, as `loss_hessian` does."""
        if self.width == 1:
            pair = np.zeros((1, 2), np.intp)
            return np.asarray(
                self.data.grams(self.state, self.scaling, pair, np.zeros(1), False)[0]
            )
        own = self.own(np.arange(self.scaling.size * self.data.width))
        return loss_hessian(self.data, self.state, self.scaling, thinned=thinned)[np.ix_(own, own)]

    @cached_property
    def lengths(self) -> Vector:
        """The root of the diagonal, with 1 in place of 0."""
        lengths = np.sqrt(self.own(self.data.diagonal(self.state, self.scaling)))
        return np.where(lengths > 1e-140, lengths, 1.0)

    @cached_property
    def magnitudes(self) -> Vector:
        """`lengths` before centring, which is what rounding is relative to."""
        lengths = self.lengths.reshape(-1, self.width).copy()
        shifts = np.abs(self.scaling.center * self.scaling.unit)
        lengths[: len(shifts)] += shifts[:, None] * lengths[-1]
        return lengths.ravel()

    def exceeds(self, least: float) -> bool:
        """Whether every direction in the columns with a unit has more curvature than `least`."""
        unit = np.append(self.scaling.unit, [1.0] * self.scaling.intercept)
        matrix = self.matrix(thinned=True)
        matrix[np.diag_indices(self.side)] -= np.repeat(np.where(unit > 0, least, -1), self.width)
        return not linalg.lapack.dpotrf(matrix, lower=True, clean=False)[1]

    def is_flat(self, vector: Vector, share: float) -> bool:
        return bool(self.product(vector)[1] ** 0.5 <= share * (self.magnitudes @ np.abs(vector)))


def _dependencies(matrix: Array, least_pivot: float) -> tuple[Indices, Indices, Array, Array]:
    """Independent columns, the others, the former's Cholesky factor and a basis of the null space.

    The basis is the identity on the dependent columns, so it is as sparse as the relations are.
    """
    factor, order, rank, _ = linalg.lapack.dpstrf(matrix, tol=least_pivot, lower=True)
    rank *= bool(matrix.diagonal().max() > least_pivot)  # LAPACK never tests the first pivot.
    basic, free = order[:rank].astype(np.intp) - 1, order[rank:].astype(np.intp) - 1
    basis = np.zeros((len(matrix), len(free)))
    basis[free, np.arange(len(free))] = 1
    head = np.asfortranarray(factor[:rank, :rank])
    if rank and len(free):
        basis[basic] = -linalg.solve_triangular(head, factor[rank:, :rank].T, trans=1, lower=True)
    return basic, free, head, basis


class NullBasis:
    """The flat directions of a `Gram` as a matrix.

    Attributes
    ----------
    basis : ndarray of shape (side, nullity)
        Exactly zero at the coordinates that take no part.
    free : ndarray of shape (nullity,)
        The coordinates on which `basis` is diagonal. The others are independent.
    """

    def __init__(self, gram: Gram) -> None:
        self.gram, self._scale = gram, 1 / gram.lengths
        if gram.scaling.intercept:
            self._scale[-gram.width :] *= 2  # The largest diagonal is pivoted first.
        matrix = gram.matrix() * self._scale * self._scale[:, None]
        self._basic, self.free, self._factor, basis = _dependencies(matrix, SUSPECT_PIVOT)
        self.basis = basis * self._scale[:, None]
        if not len(self.free):
            return
        noise, flat = self._probe()
        if not flat:
            self._keep_flat()
            noise = self._probe()[0]
        self.basis[np.abs(self.basis) < min(30 * noise + FLAT, 1e-6) * self._scale[:, None]] = 0

    def _probe(self) -> tuple[float, bool]:
        """The error in a random mix of the basis, and whether that mix is flat once refined."""
        rough = self.basis @ np.random.default_rng(0).normal(size=len(self.free))
        probe = self._refined(rough)
        return float(np.abs((probe - rough) / self._scale).max()), self.gram.is_flat(probe, FLAT)

    def _refined(self, vector: Vector) -> Vector:
        vector, scale = vector.copy(), self._scale[self._basic]
        for _ in range(2 if len(scale) else 0):
            left = scale * self.gram.product(vector)[0][self._basic]
            vector[self._basic] -= scale * linalg.lapack.dpotrs(self._factor, left, lower=True)[0]
        return vector

    def _keep_flat(self) -> None:
        """Some proposals are only nearly flat. Their own Gram matrix tells the mixes that are."""
        basis = np.column_stack([self._refined(vector) for vector in self.basis.T])
        sizes = self.gram.magnitudes @ np.abs(basis)
        images = np.column_stack([self.gram.product(vector)[0] for vector in basis.T])
        matrix = basis.T @ images / sizes / sizes[:, None]
        least = max(FLAT**2, 1e-15 * matrix.diagonal().max() ** 0.5 * SUSPECT_PIVOT**0.5)
        _, free, _, mixes = _dependencies(matrix, least)
        basis = basis @ (mixes * sizes[free] / sizes[:, None])
        flat = np.array([self.gram.is_flat(vector, FLAT) for vector in basis.T], dtype=bool)
        self.basis, self.free = basis[:, flat], self.free[free[flat]]

    def project(self, vector: Vector) -> Vector:
        """The flat direction that agrees with `vector` on the free coordinates."""
        flat = self._refined(self.basis @ (vector / self._scale)[self.free])
        return np.where(self.basis.any(axis=1), flat, 0.0)


def approach(product: LinearMap, target: Vector, inverse_metric: Vector) -> Vector:
    """The solution of a consistent, singular system that is shortest in a diagonal metric.

    Once the residual is all rounding, further steps drift along the null space.
    """
    best, least = np.zeros_like(target), 1.0
    steps = conjugate_gradients(product, target, lambda residual: inverse_metric * residual)
    for solution, _, left in itertools.islice(steps, MAX_PRODUCTS):
        if left < least:
            best, least = solution.copy(), left
        if least < 1e-26 or (least < 1e-20 and left > 1e4 * least):
            break
    return best


class NullProjection:
    """The flat directions of a `Gram` that is too large to factorise."""

    def __init__(self, gram: Gram) -> None:
        self.gram = gram

    def project(self, vector: Vector) -> Vector:
        """The flat direction nearest to `vector`, or zero if none is found."""
        gram, flat = self.gram, vector
        image = gram.product(vector)[0]
        if image.any():
            flat = vector - approach(lambda v: gram.product(v)[0], image, gram.lengths**-2)
        if not gram.is_flat(flat, ROUGHLY_FLAT):
            return np.zeros_like(flat)
        return flat


NullSpace = NullBasis | NullProjection


def null_space(gram: Gram) -> NullSpace:
    return NullBasis(gram) if affords_matrix(gram.data, gram.side) else NullProjection(gram)
