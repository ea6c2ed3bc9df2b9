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
from fastcvx.linear.data.arrays import Array
from fastcvx.linear.data.scaling import Scaling
from fastcvx.linear.losses.base import Squares
from fastcvx.linear.sums import Sums
from fastcvx.linear.sums.local import State
from fastcvx.solvers.factor import FLAT, SUSPECT_PIVOT, dependencies, factor_work
from fastcvx.solvers.linear_cg import conjugate_gradients
from fastcvx.solvers.objective import LinearMap, Vector

# Conjugate gradients cannot tell a flat direction from one within this share.
ROUGHLY_FLAT = 1e-9
# The least curvature, per unit of weight, that rounding cannot account for.
CURVED = 1e-9
# Conjugate gradients stop after this many products, or at the first share of the squared residual.
# From the second on it may be all rounding, which shows as a rise by the factor that follows.
MAX_PRODUCTS, SOLVED, NEARLY_SOLVED, DRIFT = 5_000, 1e-26, 1e-20, 1e4
# A factorisation is used up to the first side always, and up to the second if it costs less than
# the passes that conjugate gradients usually take.
ALWAYS_DENSE, MAX_DENSE, USUAL_PRODUCTS = 1_500, 6_000, 500
# A sample with this many rows for each weight, and so many more, usually has a definite matrix.
ROWS_PER_WEIGHT, SPARE_ROWS = 5, 500
# Entries of a basis within this multiple of its measured error are zero, up to this size.
NOISE_MARGIN, MAX_NOISE = 30, 1e-6


def affords_matrix(data: Sums, side: int) -> bool:
    """Whether to factorise a matrix of `side` rather than iterate with products."""
    return side <= ALWAYS_DENSE or (
        side <= MAX_DENSE and factor_work(side) < USUAL_PRODUCTS * data.work
    )


def sample_size(data: Sums, side: int) -> int | None:
    """How many rows will usually show that a matrix of `side` is definite, if that is a few."""
    rows = ROWS_PER_WEIGHT * side + SPARE_ROWS
    return rows if 4 * rows < data.rows else None


class Gram:
    """The Hessian at `state` in standard coordinates, for each class against the first.

    Without a state it is the Gram matrix of the columns. Vectors hold `width` values a position.
    """

    def __init__(self, data: Sums, scaling: Scaling, state: State = None) -> None:
        self.data = data.with_loss(Squares()) if state is None else data
        self.scaling, self.state, self.width = scaling, state, self.data.loss.classes - 1
        self.side = scaling.size * self.width
        self.live = np.ones(self.side, bool)
        self.live[: scaling.count * self.width] = scaling.unit.repeat(self.width)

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
        square = float(sums[-1])
        return self.own(self.scaling.pull_back(sums, self.data.width)), square

    def matrix(self, thinned: bool = False) -> Array:
        size, width, own = self.scaling.size, self.data.width, slice(-self.width, None)
        blocks = self.data.hessian(self.state, self.scaling, thinned).reshape(size, width, size, -1)
        return np.asarray(blocks[:, own, :, own].reshape(self.side, -1))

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
        matrix = self.matrix(thinned=True)
        matrix.flat[:: self.side + 1] -= np.where(self.live, least, -1)
        return not linalg.lapack.dpotrf(matrix, lower=True, clean=False)[1]

    def is_flat(self, vector: Vector, share: float) -> bool:
        return bool(self.product(vector)[1] ** 0.5 <= share * (self.magnitudes @ np.abs(vector)))


class NullBasis:
    """The flat directions of a `Gram` as a matrix: those within `share` of their terms.

    Attributes
    ----------
    basis : ndarray of shape (side, nullity)
        Exactly zero at the coordinates that take no part.
    free : ndarray of shape (nullity,)
        The coordinates on which `basis` is diagonal. The others are independent.
    has_near_misses : bool
        Whether other directions are nearly flat.
    """

    def __init__(self, gram: Gram, share: float = FLAT) -> None:
        self.gram, self._share, self._scale = gram, share, 1 / gram.lengths
        self.has_near_misses = False
        if gram.scaling.intercept:
            self._scale[-gram.width :] *= 2  # The largest diagonal is pivoted first.
        matrix = gram.matrix() * self._scale * self._scale[:, None]
        self._basic, self.free, self._factor, basis = dependencies(matrix, SUSPECT_PIVOT)
        self.basis = basis * self._scale[:, None]
        if not len(self.free):
            return
        noise, flat = self._probe()
        if not flat:
            self.has_near_misses = True
            self._keep_flat()
            noise = self._probe()[0]
        self.basis[
            np.abs(self.basis) < min(NOISE_MARGIN * noise + FLAT, MAX_NOISE) * self._scale[:, None]
        ] = 0

    def _probe(self) -> tuple[float, bool]:
        """The error in a random mix of the basis, and whether that mix is flat once refined."""
        rough = self.basis @ np.random.default_rng(0).normal(size=len(self.free))
        probe = self._refined(rough)
        return float(np.abs((probe - rough) / self._scale).max()), self.gram.is_flat(
            probe, self._share
        )

    def explained(self, image: Vector) -> Vector:
        """The mix of independent coordinates whose product with the `Gram` is `image` on them."""
        mix, scale = np.zeros_like(image), self._scale[self._basic]
        if len(scale):
            left = scale * image[self._basic]
            mix[self._basic] = scale * linalg.lapack.dpotrs(self._factor, left, lower=True)[0]
        return mix

    def _refined(self, vector: Vector) -> Vector:
        for _ in range(2):
            vector = vector - self.explained(self.gram.product(vector)[0])
        return vector

    def _keep_flat(self) -> None:
        """Some proposals are only nearly flat. Their own Gram matrix tells the mixes that are."""
        basis = np.column_stack([self._refined(vector) for vector in self.basis.T])
        sizes = self.gram.magnitudes @ np.abs(basis)
        images = np.column_stack([self.gram.product(vector)[0] for vector in basis.T])
        matrix = basis.T @ images / sizes / sizes[:, None]
        least = max(self._share**2, 1e-15 * matrix.diagonal().max() ** 0.5 * SUSPECT_PIVOT**0.5)
        _, free, _, mixes = dependencies(matrix, least)
        basis = basis @ (mixes * sizes[free] / sizes[:, None])
        flat = np.array([self.gram.is_flat(vector, self._share) for vector in basis.T], dtype=bool)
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
        if least < SOLVED or (least < NEARLY_SOLVED and left > DRIFT * least):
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
