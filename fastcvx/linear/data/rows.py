"""The design matrix: the only Python code that knows dense from sparse storage."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from fastcvx import _core
from fastcvx._checks import bad_entry
from fastcvx._core.caching import cached_property
from fastcvx._core.threads import map_blocks, split, sum_blocks
from fastcvx.solvers.objective import Vector

if TYPE_CHECKING:
    from fastcvx.linear.data.scaling import Scaling

Array = NDArray[np.float64]
Indices = NDArray[np.intp]

# A stored entry of a sparse row costs about this many entries of a dense one.
SPARSE_WORK = 4
# Past this many columns the weights leave the cache, which doubles that.
CACHED_COLUMNS = 500_000
# Up to one row in this many of a column-major matrix may be copied.
COPIED_ROWS = 16


def aligned(values: Any) -> Any:
    """`values` as kernels need them: an unpickled array may lie at any address."""
    return (
        values
        if values is None or (values.flags.aligned and values.flags.c_contiguous)
        else values.copy()
    )


class Rows:
    """A matrix that passed `inputs.check_matrix`, or a view of some of its rows.

    Attributes
    ----------
    rows, columns : int
    entries : float
        Stored values per row.
    work : float
        The cost of one product with a vector, in the units of `threads.split`.
    """

    def __init__(self, matrix: Any, chosen: Indices | None = None) -> None:
        self.matrix, self.chosen = matrix, chosen
        self.dense = isinstance(matrix, np.ndarray)
        self.columns: int = matrix.shape[1]
        self.kernel: Any
        if self.dense:
            self.kernel = _core.linear.Dense(matrix, chosen)
            self.entries = float(self.columns)
        else:
            arrays = matrix.data, matrix.indices, matrix.indptr
            self.kernel = _core.linear.Sparse(*arrays, self.columns, chosen)
            self.entries = float(matrix.indptr[-1]) / max(matrix.shape[0], 1)
        self.rows: int = self.kernel.rows
        entry_work = 1 if self.dense else SPARSE_WORK * (1 + (self.columns > CACHED_COLUMNS))
        self.work = self.rows * (self.entries * entry_work + 4)

    @property
    def row_major(self) -> bool:
        """Whether single rows are cheap to read."""
        return not self.dense or abs(self.matrix.strides[1]) <= abs(self.matrix.strides[0])

    def without_repeats(self) -> "Rows":
        """The design with repeated sparse entries added up, as sums of squares need."""
        if self.dense:
            return self
        check = functools.partial(
            _core.linear.has_repeats, self.matrix.indices, self.matrix.indptr, self.columns
        )
        blocks = split(self.matrix.shape[0], self.work, self.columns)
        if not any(map_blocks(lambda block: check(*block), blocks)):
            return self
        arrays = self.matrix.data.astype(np.float64), self.matrix.indices, self.matrix.indptr
        merged = sp.csr_array(arrays, shape=self.matrix.shape, copy=True)
        merged.sum_duplicates()
        return Rows(merged, self.chosen)

    def take(self, rows: Indices) -> "Rows":
        """These rows, as a view. A few rows of a column-major matrix are copied together."""
        rows = rows if self.chosen is None else self.chosen[rows]
        if not self.row_major and COPIED_ROWS * len(rows) <= self.matrix.shape[0]:
            copy = np.empty((self.columns, len(rows)), self.matrix.dtype)

            def gather(block: tuple[int, int]) -> None:
                for column in range(*block):
                    copy[column] = self.matrix[:, column][rows]

            map_blocks(gather, split(self.columns, 10.0 * copy.size))
            return Rows(copy.T)
        return Rows(self.matrix, rows)

    def minus(self, shift: Vector) -> "Rows":
        """A float64 copy with `shift` taken from each row."""
        matrix = self.matrix if self.chosen is None else self.matrix[self.chosen]
        if self.dense:
            return Rows(np.subtract(matrix, shift, order="F"))
        return Rows(matrix - sp.csr_array(np.ones((self.rows, 1))) @ sp.csr_array(shift[None]))

    def require_finite(self) -> None:
        """Raise a ValueError that names the first NaN or infinity in the whole matrix."""
        values = self.matrix if self.dense else self.matrix.data[: self.matrix.indptr[-1], None]
        for start, stop in split(len(values), 200.0 * values.size):
            if not (finite := np.isfinite(values[start:stop])).all():
                row, column = np.argwhere(~finite)[0] + (start, 0)
                value = values[row, column]
                if not self.dense:
                    column = self.matrix.indices[row]
                    row = np.searchsorted(self.matrix.indptr, row, "right") - 1
                raise bad_entry("X", (row, column), value)

    def sum_rows(self, add: Callable[[int, int, Array], None], shape: Any, work: float) -> Array:
        """The array that ``add(start, stop, out)`` builds up from zeros, over all rows."""

        def part(block: tuple[int, int]) -> Array:
            out = np.zeros(shape)
            add(*block, out)
            return out

        size = shape if isinstance(shape, int) else shape[0] * shape[1]
        total: Array = sum_blocks(part, split(self.rows, work, 4 * size))
        return total

    def product_work(self, width: int) -> float:
        """The cost of a product with `width` vectors, which share the reading of X."""
        return self.work * (1 if width == 1 else 1 + width / 6) + 1.0 * self.rows * width

    def times(self, weights: Array) -> Array:
        """``X @ weights[:-1] + weights[-1]`` for C-ordered weights of shape (columns + 1, K)."""
        out, weights = np.empty((self.rows, weights.shape[1])), aligned(weights)
        blocks = split(self.rows, self.product_work(weights.shape[1]))
        map_blocks(lambda block: self.kernel.times(*block, weights, out), blocks)
        return out

    def transposed_times(self, factors: Array) -> Array:
        """``[X, 1].T @ factors`` for C-ordered factors of shape (rows, K)."""
        width = factors.shape[1]
        return self.sum_rows(
            lambda start, stop, out: self.kernel.transposed_times(start, stop, factors, out),
            (self.columns + 1, width),
            self.product_work(width),
        )

    def moments(self, scaling: "Scaling", weights: Vector | None) -> Array:
        """Σ w·x, Σ w·x² and Σ w·|x| of each standard column x, as three rows."""
        add, frame = _core.linear.add_moments, scaling.frame
        return self.sum_rows(
            lambda start, stop, out: add(self.kernel, frame, start, stop, weights, out),
            (3, scaling.size),
            3 * self.work + 20 * self.rows,
        )

    def squares(self, scaling: "Scaling", weights: Array) -> Array:
        """Σᵢ weights[k, i]·xᵢₚ² for each standard column p, with shape (size, K)."""
        add, frame = _core.linear.add_squares, scaling.frame
        return self.sum_rows(
            lambda start, stop, out: add(self.kernel, frame, start, stop, weights, out),
            (scaling.size, len(weights)),
            2 * self.product_work(len(weights)),
        )

    def row_squares(self, scaling: "Scaling") -> Vector:
        """The squared length of each standard row."""
        out, frame = np.empty(self.rows), scaling.frame
        map_blocks(
            lambda block: _core.linear.row_squares(self.kernel, frame, *block, out),
            split(self.rows, 2 * self.work),
        )
        return out

    def row_products(self, center: Vector) -> Array:
        """``(X − center) @ (X − center).T`` of a dense design."""
        rows = slice(None) if self.chosen is None else self.chosen

        def part(block: tuple[int, int]) -> Array:
            total = np.zeros((self.rows, self.rows))
            for start in range(*block, 1024):
                columns = slice(start, min(start + 1024, block[1]))
                centred = self.matrix[rows, columns] - center[columns]
                total += centred @ centred.T
            return total

        blocks = split(self.columns, self.work * self.rows / 24, 50 * self.rows**2)
        return np.asarray(sum_blocks(part, blocks))

    @cached_property
    def _by_column(self) -> Any:
        if self.dense:
            return sp.csc_array((self.rows, 0))
        matrix = (self.matrix if self.chosen is None else self.matrix[self.chosen]).tocsc()
        return matrix.astype(np.float64, copy=False)

    def standard_columns(self, scaling: "Scaling") -> "Columns":
        """The columns of `scaling` in column-major order. A sparse matrix is converted once."""
        assert scaling.columns is not None
        full = np.flatnonzero(np.logical_or(self.dense, scaling.center))
        dense = np.ones((len(full) + scaling.intercept, self.rows))
        if self.dense:
            for start, stop in split(self.rows, 1000.0 * dense.size):
                rows = slice(start, stop) if self.chosen is None else self.chosen[start:stop, None]
                dense[: len(full), start:stop] = self.matrix[rows, scaling.columns].T
        elif len(full):
            dense[: len(full)] = self._by_column[:, scaling.columns[full]].T.toarray()
        dense[: len(full)] -= scaling.center[full, None]
        places = np.append(len(dense) + scaling.columns, len(full))
        places[full] = np.arange(len(full))
        sparse = self._by_column
        starts = sparse.indptr.astype(np.intp)
        arrays = dense, sparse.data, sparse.indices.astype(np.int32, copy=False), starts
        lengths = np.append(np.full(len(dense), self.rows), np.diff(starts))
        places = places[: scaling.size]
        return Columns(arrays, places, np.append(scaling.unit, 1), lengths[places])


class Columns(NamedTuple):
    """Standard columns as the `ColumnHessian` kernel reads them."""

    arrays: tuple[Any, ...]
    """Centred columns and the intercept as dense rows; then CSC values, rows and starts."""
    places: Indices
    """Each position's place among the dense columns or, past those, the sparse ones."""
    units: Vector
    lengths: Indices

    def take(self, positions: Indices) -> "Columns":
        places, units, lengths = self.places[positions], self.units[positions], self.lengths
        return Columns(self.arrays, places, units, lengths[positions])
