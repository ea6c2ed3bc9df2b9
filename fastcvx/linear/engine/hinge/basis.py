"""The columns that the methods see: those of X and the intercept's, or a rotation of them."""

import functools
import math
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from fastcvx._core.caching import cached_property
from fastcvx.linear.data.arrays import Array, Indices, exact_sum
from fastcvx.linear.data.rows import Rows
from fastcvx.linear.data.scaling import Scaling
from fastcvx.solvers.objective import Vector
from fastcvx.solvers.rotation import axes, exact_product

# A direction with this share of its columns' curvature leaves a solve about four digits. The
# penalty adds 1, so it takes a heavy column, whose squares sum to over the inverse, to fall below.
LEAST_CURVATURE = 1e-10
# Each rotation cancels up to sixteen digits between columns.
MAX_TURNS = 3
# Exact products take a hundred times as long, so they are kept for the rows with terms of this many
# times a column's typical result. The others lose three digits at most.
CANCELLING = 1e3
# So many more columns are rotated with the heavy ones, whose differences they may explain.
FEW = 16
# More columns than these would take minutes, or a dense copy much larger than a sparse X.
MAX_ROTATED, ROTATED_CELLS = 1000, 10**7


@dataclass
class Basis:
    """A vector holds a weight for each column of `rows`, then one for a column of `constant`."""

    rows: Rows
    constant: float
    exact_cells = True

    @cached_property
    def precision(self) -> float:
        """The rounding of a sum along a column or a row, as a share of its terms' magnitudes."""
        return (4 + math.sqrt(self.rows.rows + self.rows.entries)) * math.ulp(1.0)

    @cached_property
    def scaling(self) -> Scaling:
        return Scaling.identity(self.rows.columns, True)

    def with_constant(self, x: Vector, power: int = 1) -> Vector:
        """Rows take the last column to be 1, which this makes up for."""
        x = x.copy()
        x[-1] *= self.constant**power
        return x

    def times(self, x: Vector) -> Vector:
        return self.rows.times(self.with_constant(x)[:, None])[:, 0]

    def transposed_times(self, factors: Vector) -> Vector:
        rows = self.rows
        if rows.row_major and 0 < 2 * np.count_nonzero(used := factors != 0) < rows.rows:
            chosen = np.flatnonzero(used)
            rows, factors = rows.take(chosen), factors[chosen]
        return self.with_constant(rows.transposed_times(factors[:, None])[:, 0])

    def summed(self, factors: Vector, x: Vector, allowed: float) -> tuple[Vector, Vector]:
        """`transposed_times` and its rounding, made small if it costs `x` over `allowed`."""
        errors = self.precision * self.magnitudes(np.abs(factors))
        if errors @ np.abs(x) <= allowed or not self.exact_cells:
            return self.transposed_times(factors), errors
        parts = self.rows.exact_transposed(np.arange(self.rows.columns), factors[None])
        sums = self.with_constant(exact_sum(parts)[:, 0])
        return sums, self.precision * (np.abs(sums) + errors)

    def squares(self, weights: Vector) -> Vector:
        """Σ weightsᵢ·xᵢ² for each column."""
        return self.with_constant(self.rows.squares(self.scaling, weights[None])[:, 0], 2)

    def magnitudes(self, weights: Vector) -> Vector:
        """Σ weightsᵢ·|xᵢ| for each column, which the rounding of its sum is relative to."""
        return self.with_constant(self.rows.moments(self.scaling, weights)[2])

    def gram(self, weights: Vector, columns: Indices | None = None) -> Array:
        """Σ weightsᵢ·xᵢxᵢᵀ, on these ascending `columns` and the last."""
        rows, used = self.rows, np.flatnonzero(weights != 0)
        if len(used) < rows.rows:
            rows, weights = rows.take(used), weights[used]
        gram = rows.gram(self.scaling if columns is None else self.scaling.take(columns), weights)
        gram[-1] *= self.constant
        gram[:, -1] *= self.constant
        return gram

    def dense(self, columns: Indices) -> Array:
        """These rising columns and the last."""
        block = self.rows.of_columns(columns).to_array()
        return np.column_stack([block, np.full(self.rows.rows, self.constant)])

    def blurred(self, weights: Vector) -> Indices:
        """The heavy columns and the next few, if `weights` make columns nearly dependent."""
        rows, squares = self.rows, self.squares(weights)[:-1]
        most = min(max(ROTATED_CELLS / rows.rows, 2 * rows.entries), MAX_ROTATED)
        count = np.count_nonzero(squares > 1 / LEAST_CURVATURE)
        columns = np.sort(np.argsort(-squares)[: FEW + count * (count <= most)])
        if count > most and 2 * squares[columns].sum() < squares.sum():
            return columns[:0]  # Huge rows make all columns heavy, and turning a few gains nothing.
        return columns if count and _singular(self.gram(weights, columns)) else columns[:0]

    def to_original(self, x: Vector) -> Vector:
        return x

    def from_original(self, x: Vector) -> Vector:
        return x


class Rotation(Basis):
    """The light columns of `original`, and then a rotation of the `heavy` ones and the constant."""

    exact_cells = False

    def __init__(self, original: Basis, heavy: Indices, weights: Vector) -> None:
        rows, roots = original.rows, np.sqrt(weights)[:, None]
        self._light = np.delete(np.arange(rows.columns), heavy)
        self._heavy = np.append(heavy, rows.columns)
        block = original.dense(heavy)
        self._turns, self._terms = [], original.precision * np.abs(block)
        for _ in range(MAX_TURNS):
            turn = axes(roots * block)
            block, terms = _turned(block, turn, 1 / roots.max())
            self._turns.append(turn)
            self._terms = self._terms @ np.abs(turn) + terms
            # What is left of an exact copy is all rounding, which no weight should be fitted to.
            block[np.abs(block) < math.ulp(1.0) * self._terms] = 0
            if not _singular((weighted := roots * block).T @ weighted):
                break
        super().__init__(rows.of_columns(self._light).beside(block), 0.0)

    def magnitudes(self, weights: Vector) -> Vector:
        light = super().magnitudes(weights)[: len(self._light)]
        return np.concatenate([light, weights @ self._terms, [0.0]])

    def to_original(self, x: Vector) -> Vector:
        original, block = np.empty(len(x) - 1), x[len(self._light) : -1, None]
        for turn in reversed(self._turns):
            block = exact_product(turn, block)
        original[self._light], original[self._heavy] = x[: len(self._light)], block[:, 0]
        return original

    def from_original(self, x: Vector) -> Vector:
        block = functools.reduce(exact_product, self._turns, x[None, self._heavy])
        return np.concatenate([x[self._light], block[0], [0.0]])


def _turned(block: Array, turn: Array, least: float) -> tuple[Array, Array]:
    """``block @ turn``, and what the rounding of each cell is relative to. The penalty outweighs
    a column of results below `least`."""
    turned, terms = block @ turn, np.abs(block) @ np.abs(turn)
    cancel = (terms > CANCELLING * np.median(np.abs(turned), axis=0).clip(least)).any(axis=1)
    turned[cancel] = exact_product(block[cancel], turn)
    terms[cancel] = np.abs(turned[cancel])
    return turned, terms


def _singular(gram: Array) -> bool:
    return bool(lapack.dpotrf(gram + np.diag(1 - LEAST_CURVATURE * gram.diagonal()))[1])
