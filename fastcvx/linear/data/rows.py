"""The rows of X, and every product and sum over them, whatever their storage."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from operator import methodcaller
from typing import Any, NamedTuple

import numpy as np

from fastcvx import _core
from fastcvx._core.threads import MIN_BLOCK_WORK, checkpoint, map_blocks, split, sum_blocks
from fastcvx.linear.data.arrays import Array, Indices, aligned
from fastcvx.linear.data.cells import not_finite
from fastcvx.linear.data.scaling import Scaling
from fastcvx.linear.data.storage import Storage, stored
from fastcvx.solvers.objective import Vector

# Up to one row in this many of a matrix that is stored by column may be copied.
COPIED_ROWS = 16
# Past this size a matrix is not in cache, and scattered rows of a column-major one cost a pass.
CACHED_WORK = 4_000_000
# BLAS multiplies so many times as fast in cache as a pass reads memory; twice that in float32.
BLAS_SPEED = 24
# Up to this side the rows of a Gram matrix are too short for float32 to be faster.
SHORT_SIDE = 16
# With this many Gram matrices, threads share them out, which spares each thread a copy of all.
MANY_GRAMS = 8
# A term that is summed in twice the precision costs this many plain ones.
EXACT_WORK = 15
# Columns are centred in runs of this many, or of as many as the rows, so that adding up the runs'
# products costs little.
CENTRED_COLUMNS = 1024

_ONE_PAIR, _UNTHINNED = np.zeros((1, 2), np.intp), np.zeros(1)


@dataclass
class Meter:
    """The passes over a matrix of so many `cells`, to which its samples and copies add too."""

    cells: int
    passes: float = 0.0


class Pairs(NamedTuple):
    """Weights for several Gram matrices: ``left[k]·right[l]`` for each (k, l) of `pairs`.

    Rows whose weight is below the pair's quantum are sampled. No `right` means ones.
    """

    left: Array
    right: Array | None = None
    pairs: Indices = _ONE_PAIR
    quanta: Vector = _UNTHINNED


class Rows:
    """An array or CSR matrix that passed `inputs.check_matrix`, or `Blocks`; or some of its rows.

    Attributes
    ----------
    rows, columns : int
    entries : float
        Stored values per row.
    work : float
        The cost of one product with a vector, in the units of `threads.split`.
    meter : Meter
        A product with the rows and one with their transpose make a pass, as does a sum over their
        values. Gram matrices are bound by arithmetic, and do not count.
    """

    def __init__(
        self, matrix: Any, chosen: Indices | None = None, meter: Meter | None = None
    ) -> None:
        self.storage = matrix if isinstance(matrix, Storage) else stored(matrix)
        self.matrix, self.chosen = self.storage.matrix, chosen
        self.kernel = self.storage.kernel(chosen)
        self.rows: int = self.kernel.rows
        self.columns: int = self.kernel.columns
        self.dense: bool = self.kernel.dense
        self.entries, self.fields = self.storage.entries, self.storage.fields
        self.work = self.rows * (self.storage.row_work + 4)
        self.meter = meter or Meter(self.rows * self.columns)

    def counted(self) -> "Rows":
        """The same rows with a meter of their own."""
        return Rows(self.storage, self.chosen)

    def count(self, passes: float = 1.0) -> None:
        """Note `passes` over these rows."""
        self.meter.passes += passes * self.rows * self.columns / (self.meter.cells or 1)

    @property
    def spare_rows(self) -> float:
        """The most rows that a sample can have and still be cheap."""
        scattered = not self.row_major and self.work > CACHED_WORK
        return self.rows / (COPIED_ROWS + 1) if scattered else np.inf

    @property
    def spare_bytes(self) -> float:
        return self.storage.spare_bytes

    @property
    def row_major(self) -> bool:
        """Whether single rows are cheap to read."""
        return self.storage.row_major

    def without_repeats(self) -> "Rows":
        """The design with repeated sparse entries added up, as sums of squares need."""
        merged = self.storage.without_repeats()
        return self if merged is self.matrix else Rows(merged, self.chosen)

    def take(self, rows: Indices) -> "Rows":
        """These rows, as a view. A few rows of a matrix that is stored by column are copied."""
        rows = rows if self.chosen is None else self.chosen[rows]
        if COPIED_ROWS * len(rows) <= self.matrix.shape[0] and self.storage.by_column:
            return Rows(self.storage.gather(rows), None, self.meter)
        return Rows(self.storage, rows, self.meter)

    def to_matrix(self, rows: Indices | None = None) -> Any:
        """These rows, or some of them, stored as X is."""
        if self.chosen is not None:
            rows = self.chosen if rows is None else self.chosen[rows]
        return self.matrix if rows is None else self.storage.of_rows(rows)

    def to_array(self) -> Any:
        """These rows as a dense array."""
        return stored(self.to_matrix()).to_array()

    def of_columns(self, columns: Indices) -> "Rows":
        """A compact copy of these rising columns, on the same meter."""
        narrow = self.storage.of_columns(columns)
        if self.chosen is not None:
            narrow = stored(narrow).of_rows(self.chosen)
        return Rows(narrow, None, self.meter)

    def standard_copy(self, scaling: Scaling) -> "Rows":
        """A row-major copy in standard coordinates. Only a dense one, in float32, has centres."""
        self.count()
        if not self.dense:
            return Rows(stored(self.to_matrix()).scaled(scaling.unit), None, self.meter)
        out, frame = np.empty((self.rows, self.columns), np.float32), scaling.frame
        map_blocks(
            lambda block: _core.linear.copy_rows(self.kernel, frame, *block, out),
            split(self.rows, 4 * self.work),
        )
        return Rows(out, None, self.meter)

    def beside(self, values: Array) -> "Rows":
        """These rows with the columns of `values` after their own, on the same meter."""
        return Rows(stored(self.to_matrix()).beside(values), None, self.meter)

    def require_finite(self) -> None:
        """Raise a ValueError that names the first NaN or infinity in the whole matrix."""
        if (cell := self.storage.first_bad()) is not None:
            raise not_finite(cell[2], cell[:2])

    def sum_rows(
        self, add: Callable[[int, int, Array], None], shape: Any, work: float, passes: float = 1
    ) -> Array:
        """The array that ``add(start, stop, out)`` builds up from zeros, over all rows."""
        self.count(passes)
        if work < MIN_BLOCK_WORK:
            checkpoint()
            add(0, self.rows, whole := np.zeros(shape))
            return whole

        def part(blocks: list[tuple[int, int]]) -> Array:
            out = np.zeros(shape)
            for block in blocks:
                checkpoint()
                add(*block, out)
            return out

        size = shape if isinstance(shape, int) else math.prod(shape)
        blocks, shared = split(self.rows, work, 4 * size), 1
        while len(blocks) > 2 * shared and len(blocks) * 8 * size > shared * self.spare_bytes:
            shared *= 2  # So many blocks add to one array, and two threads still have work.
        groups = [blocks[first : first + shared] for first in range(0, len(blocks), shared)]
        total: Array = sum_blocks(part, groups)
        return total

    def product_work(self, width: int) -> float:
        """The cost of a product with `width` vectors, which share the reading of X."""
        return self.work * (1 if width == 1 else 1 + width / 6) + 1.0 * self.rows * width

    def times(self, weights: Array) -> Array:
        """``X @ weights[:-1] + weights[-1]`` for C-ordered weights of shape (columns + 1, K)."""
        out, weights = np.empty((self.rows, weights.shape[1])), aligned(weights)
        blocks = split(self.rows, self.product_work(weights.shape[1]))
        map_blocks(lambda block: self.kernel.times(*block, weights, out), blocks)
        self.count(0.5)
        return out

    def transposed_times(self, factors: Array) -> Array:
        """``[X, 1].T @ factors`` for factors of shape (rows, K)."""
        add, width = self.kernel.transposed_times, factors.shape[1]
        return self.sum_rows(
            lambda start, stop, out: add(start, stop, factors[start:stop], out),
            (self.columns + 1, width),
            self.product_work(width),
            0.5,
        )

    def exact_times(self, weights: Array, offset: Any = 0.0) -> Array:
        """``times(weights) + offset``, as if summed in twice the precision."""
        return self.exact_terms(weights, offset)[0]

    def exact_terms(self, weights: Array, offset: Any = 0.0) -> tuple[Array, Array]:
        """`exact_times`, and the magnitude of its terms from cells that may be rounded."""
        out, rounded = np.zeros((2, self.rows, weights.shape[1]))
        out += offset
        used = np.flatnonzero(weights[:-1].any(axis=1))
        frame, blocks = self._exactly(used, weights.shape[1])
        add = functools.partial(_core.linear.add_exact_product, self.kernel, frame)
        weights = np.ascontiguousarray(weights[np.append(used, -1)])
        map_blocks(lambda block: add(*block, weights, out, rounded), blocks)
        return out, rounded

    def exact_transposed(self, columns: Indices, factors: Array) -> list[Array]:
        """Arrays whose sum is ``[X[:, columns], 1].T @ factors.T`` in twice the precision."""
        frame, blocks = self._exactly(columns, len(factors))

        def add(block: tuple[int, int]) -> Array:
            out = np.zeros((2, len(columns) + 1, len(factors)))
            _core.linear.add_exact_transposed(self.kernel, frame, *block, factors, out)
            return out

        return [half for halves in map_blocks(add, blocks) for half in halves]

    def _exactly(self, columns: Indices, width: int) -> tuple[Any, list[tuple[int, int]]]:
        """The frame and the blocks of an exact product with these columns and the intercept."""
        self.count(0.5 * (len(columns) + 1) / (self.columns + 1))
        work = self.work + EXACT_WORK * width * self.rows * min(self.entries, len(columns))
        frame = Scaling.identity(self.columns, True).take(columns).frame
        return frame, split(self.rows, work, 2 * width * len(columns))

    def gram_product(self, weights: Vector, direction: Array) -> Vector:
        """``Σ weightsᵢ·tᵢ·[xᵢ, 1]`` and then ``Σ weightsᵢ·tᵢ²``, for t = ``times(direction)``."""
        add, direction = self.kernel.gram_product, aligned(direction)
        return self.sum_rows(
            lambda start, stop, out: add(start, stop, direction, weights, out),
            self.columns + 2,
            self.work,
        )

    def gram_work(self, size: int, single: bool = False) -> tuple[float, bool]:
        """The cost of one row of a Gram matrix, and whether it is taken entry by entry."""
        read = self.work / max(self.rows, 1) + (10 if self.columns < 12 else 40)
        by_blas = 2 * size + size * size / (BLAS_SPEED * (1 + single))
        entries = (
            max(self.entries * min(1, 2 * size / self.columns), min(self.storage.full, size)) + 2
        )
        by_entry = 1.5 * entries * entries
        if self.dense or by_blas < by_entry:
            return read + by_blas, False
        return read + by_entry, True

    def gram(self, scaling: Scaling, weights: Vector) -> Array:
        """``Σ weightsᵢ·xᵢxᵢᵀ`` in standard coordinates."""
        return np.asarray(self.grams(scaling, Pairs(weights[None]))[0])

    def grams(
        self,
        scaling: Scaling,
        terms: Pairs,
        emphasis: Vector | None = None,
        typical: float | None = None,
    ) -> Array:
        """A `gram` for each pair. Sampling keeps a row `emphasis` times as often.

        Given the `typical` weight, which keeps the sums in range, they may be taken in float32.
        """
        halves = self.gram_halves(scaling, terms, emphasis, typical)
        grams = np.add(halves, halves.transpose(0, 2, 1), dtype=np.float64)
        if typical:
            grams *= typical
        return np.asarray(grams)

    def gram_halves(
        self, scaling: Scaling, terms: Pairs, emphasis: Vector | None, typical: float | None
    ) -> Any:
        """For each of `grams`, an A for which that is ``typical·(A + Aᵀ)``."""
        size, frame, count = scaling.size, scaling.frame, len(terms.pairs)
        row_work, by_entry = self.gram_work(size, typical is not None)
        single = typical is not None and not by_entry and size > SHORT_SIDE
        dtype, shape = np.float32 if single else np.float64, (count, size, size)
        # Thinning leaves each row in a few of the matrices.
        work = self.rows * row_work * (min(count, 4) if terms.quanta[0] else count)

        def add(block: tuple[int, int], out: Any, group: slice = slice(None)) -> Any:
            _core.linear.add_grams(
                *(self.kernel, frame, *block, terms.left, terms.right, terms.pairs[group]),
                *(terms.quanta[group], emphasis, typical or 1.0, by_entry, out[group]),
            )
            return out

        if work < MIN_BLOCK_WORK:
            halves = add((0, self.rows), np.zeros(shape, dtype))
        elif count < MANY_GRAMS:
            blocks = split(self.rows, work, count * size * size)
            halves = sum_blocks(lambda block: add(block, np.zeros(shape, dtype)), blocks)
        else:
            halves = np.zeros(shape, dtype)
            groups = [slice(*group) for group in split(count, work)]
            for block in split(self.rows, work / len(groups), np.inf):
                map_blocks(functools.partial(add, block, halves), groups)
        return halves

    def moments(self, scaling: Scaling, weights: Vector | None) -> Array:
        """Σ w·x, Σ w·x² and Σ w·|x| of each standard column x, as three rows."""
        add, frame = _core.linear.add_moments, scaling.frame
        laid = methodcaller("reshape", (3, -1), order="C" if self.dense else "F")
        sums = self.sum_rows(
            lambda start, stop, out: add(self.kernel, frame, start, stop, weights, laid(out)),
            3 * scaling.size,
            3 * self.work + 20 * self.rows,
        )
        return np.ascontiguousarray(laid(sums))

    def squares(self, scaling: Scaling, weights: Array) -> Array:
        """Σᵢ weights[k, i]·xᵢₚ² for each standard column p, with shape (size, K)."""
        add, frame = _core.linear.add_squares, scaling.frame
        return self.sum_rows(
            lambda start, stop, out: add(self.kernel, frame, start, stop, weights, out),
            (scaling.size, len(weights)),
            2 * self.product_work(len(weights)),
        )

    def row_squares(self, scaling: Scaling) -> Vector:
        """The squared length of each standard row."""
        out, frame = np.empty(self.rows), scaling.frame
        map_blocks(
            lambda block: _core.linear.row_squares(self.kernel, frame, *block, out),
            split(self.rows, 2 * self.work),
        )
        self.count()
        return out

    def row_products(self, scaling: Scaling) -> Array:
        """The products of all pairs of standard rows of a dense design."""
        rows = slice(None) if self.chosen is None else self.chosen

        def part(block: tuple[int, int]) -> Array:
            total, run = np.zeros((self.rows, self.rows)), max(CENTRED_COLUMNS, self.rows)
            for start in range(*block, run):
                columns = slice(start, min(start + run, block[1]))
                centred = self.matrix[rows, columns] - scaling.center[columns]
                centred *= scaling.unit[columns]
                total += centred @ centred.T
            return total

        blocks = split(self.columns, self.work * self.rows / BLAS_SPEED, 50 * self.rows**2)
        return np.asarray(sum_blocks(part, blocks))
