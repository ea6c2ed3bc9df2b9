"""All that differs between an array, a CSR matrix and `Blocks`, in one class for each."""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp

from fastcvx import _core
from fastcvx._core.threads import map_blocks, split
from fastcvx.linear.data.arrays import Array, Indices, aligned
from fastcvx.linear.data.blocks import Blocks, Field, Numbers
from fastcvx.linear.data.scaling import Scaling

# A stored entry of a sparse row, and a code, cost about this many entries of a dense one.
SPARSE_WORK, CODE_WORK = 4, 3
# Past this many columns the weights leave the cache, which doubles that.
CACHED_COLUMNS = 500_000
# Codes take so little room that a fit could need many times as much. So each of its larger arrays
# is held to this share of their size, where that is more than these bytes.
SPARE_SHARE, SPARE_BYTES = 1 / 8, 2**24

# The row, the column and the value of one entry.
Cell = tuple[int, int, float]
# ``read(columns, full, out)`` writes ``columns[full]`` into the rows of `out`. It returns a float64
# CSC matrix that holds the other columns, and the place of each of `columns` there.
ColumnReader = Callable[[Indices, Indices, Array], tuple[Any, Indices]]


class Storage(ABC):
    """A `matrix`. The methods that give another give it in the same form, as a copy.

    Attributes
    ----------
    entries, row_work, row_bytes : float
        The stored values in a row, the cost of multiplying them, and their size.
    full : int
        The columns that every row stores.
    spare_bytes : float
        The room that a fit may take for one purpose, if it has a choice.
    row_major, by_column : bool
        Whether single rows are cheap to read, and whether the values of a column lie together.
    fields : list of slice
        The columns of each categorical field, from the field of fewest levels up.
    """

    matrix: Any
    entries: float
    row_work: float
    row_bytes: float
    full, spare_bytes = 0, math.inf
    row_major, by_column = True, False
    fields: Sequence[slice] = ()

    @abstractmethod
    def kernel(self, chosen: Indices | None) -> Any:
        """The kernels' view of the `chosen` rows, or of all."""

    def of_rows(self, rows: Indices) -> Any:
        return self.matrix[rows]

    def gather(self, rows: Indices) -> Any:
        """`of_rows`, for a few of many."""
        return self.of_rows(rows)

    def of_columns(self, columns: Indices) -> Any:
        return self.matrix[:, columns]

    @abstractmethod
    def beside(self, values: Array) -> Any:
        """The matrix with the columns of `values` after its own."""

    @abstractmethod
    def to_array(self) -> Any: ...

    def scaled(self, units: Array) -> Any:
        """The matrix as CSR, with each column multiplied by its unit."""
        read, none = self.column_reader(None), np.zeros(0, np.intp)
        by_column = read(np.arange(len(units)), none, np.zeros((0, 0)))[0]
        return Sparse(by_column.tocsr()).scaled(units)

    def without_repeats(self) -> Any:
        """The matrix itself, unless a row holds a column twice."""
        return self.matrix

    @abstractmethod
    def first_bad(self) -> Cell | None:
        """The first NaN or infinity."""

    @abstractmethod
    def column_reader(self, chosen: Indices | None) -> ColumnReader: ...


class Dense(Storage):
    def __init__(self, matrix: Any) -> None:
        self.matrix = matrix
        self.entries = self.row_work = self.full = matrix.shape[1]
        self.row_bytes = self.entries * matrix.itemsize
        self.by_column = abs(matrix.strides[1]) > abs(matrix.strides[0])
        self.row_major = not self.by_column

    def kernel(self, chosen: Indices | None) -> Any:
        return _core.linear.Dense(self.matrix, chosen)

    def gather(self, rows: Indices) -> Any:
        part = np.empty((self.matrix.shape[1], len(rows)), self.matrix.dtype)

        def copy(block: tuple[int, int]) -> None:
            for column in range(*block):
                part[column] = self.matrix[:, column][rows]

        map_blocks(copy, split(len(part), 10.0 * part.size))
        return part.T

    def beside(self, values: Array) -> Any:
        return np.hstack([self.matrix, values])

    def to_array(self) -> Any:
        return self.matrix

    def first_bad(self) -> Cell | None:
        for start, stop in split(len(self.matrix), 200.0 * self.matrix.size):
            if not (finite := np.isfinite(self.matrix[start:stop])).all():
                row, column = np.argwhere(~finite)[0] + (start, 0)
                return row, column, self.matrix[row, column]
        return None

    def column_reader(self, chosen: Indices | None) -> ColumnReader:
        matrix = self.matrix
        empty = sp.csc_array((len(matrix if chosen is None else chosen), 0))

        def read(columns: Indices, full: Indices, out: Array) -> tuple[Any, Indices]:
            if self.by_column:
                part = matrix.T[columns[full]]
                out[:] = part if chosen is None else part[:, chosen]
                return empty, columns
            for start, stop in split(out.shape[1], 1000.0 * out.size):
                rows = slice(start, stop) if chosen is None else chosen[start:stop, None]
                out[:, start:stop] = matrix[rows, columns[full]].T
            return empty, columns

        return read


class Sparse(Storage):
    def __init__(self, matrix: Any) -> None:
        self.matrix = matrix
        self.entries = float(matrix.indptr[-1]) / max(matrix.shape[0], 1)
        self.row_bytes = self.entries * (matrix.data.itemsize + matrix.indices.itemsize)
        self.row_work = self.entries * SPARSE_WORK * (1 + (matrix.shape[1] > CACHED_COLUMNS))

    def kernel(self, chosen: Indices | None) -> Any:
        arrays = self.matrix.data, self.matrix.indices, self.matrix.indptr
        return _core.linear.Sparse(*arrays, self.matrix.shape[1], chosen)

    def beside(self, values: Array) -> Any:
        return sp.hstack([self.matrix, values], "csr")

    def to_array(self) -> Any:
        return self.matrix.toarray()

    def scaled(self, units: Array) -> Any:
        matrix, used = self.matrix, slice(self.matrix.indptr[-1])
        values = units.take(matrix.indices[used])
        values *= matrix.data[used]
        return sp.csr_array((values, matrix.indices[used], matrix.indptr), matrix.shape)

    def without_repeats(self) -> Any:
        matrix, (rows, columns) = self.matrix, self.matrix.shape
        check = functools.partial(_core.linear.has_repeats, matrix.indices, matrix.indptr, columns)
        blocks = split(rows, rows * (self.row_work + 4), columns)
        if not any(map_blocks(lambda block: check(*block), blocks)):
            return matrix
        arrays = matrix.data.astype(np.float64), matrix.indices, matrix.indptr
        merged = sp.csr_array(arrays, shape=matrix.shape, copy=True)
        merged.sum_duplicates()
        return merged

    def first_bad(self) -> Cell | None:
        starts = self.matrix.indptr
        if (cell := Dense(self.matrix.data[: starts[-1], None]).first_bad()) is None:
            return None
        row = int(np.searchsorted(starts, cell[0], "right")) - 1
        return row, self.matrix.indices[cell[0]], cell[2]

    def column_reader(self, chosen: Indices | None) -> ColumnReader:
        """The whole matrix is converted once."""
        sparse = (self.matrix if chosen is None else self.matrix[chosen]).tocsc()
        sparse = sparse.astype(np.float64, copy=False)

        def read(columns: Indices, full: Indices, out: Array) -> tuple[Any, Indices]:
            if len(full):
                out[:] = sparse[:, columns[full]].T.toarray()
            return sparse, columns

        return read


class Mixed(Storage):
    by_column = True

    def __init__(self, matrix: Blocks) -> None:
        self.matrix = matrix
        self._numbers = [(stored(values), columns) for values, columns in matrix.numbers]
        self._fields = sorted(matrix.fields, key=lambda field: field.levels)
        self.fields = [slice(start, start + levels) for _, start, levels in self._fields]
        parts = [part for part, _ in self._numbers]
        self.entries = len(matrix.fields) + sum(part.entries for part in parts)
        self.row_work = sum(part.row_work for part in parts) + CODE_WORK * sum(
            1 + (field.levels > CACHED_COLUMNS) for field in matrix.fields
        )
        self.full = sum(part.full for part in parts)
        self.row_bytes = sum(part.row_bytes for part in parts)
        self.row_bytes += sum(field.codes.itemsize for field in matrix.fields)
        self.spare_bytes = max(SPARE_SHARE * self.row_bytes * matrix.shape[0], SPARE_BYTES)
        self._placed = [_placed(*numbers, matrix.shape[1]) for numbers in matrix.numbers]

    def kernel(self, chosen: Indices | None) -> Any:
        fields = [(aligned(codes), start, levels) for codes, start, levels in self._fields]
        parts = [(part.kernel(chosen), places) for part, places in self._placed]
        return _core.linear.Mixed(fields, parts, self.matrix.shape, chosen)

    def of_rows(self, rows: Indices) -> Blocks:
        numbers = (Numbers(part.of_rows(rows), columns) for part, columns in self._numbers)
        fields = (field._replace(codes=field.codes.take(rows)) for field in self.matrix.fields)
        return Blocks((len(rows), self.matrix.shape[1]), tuple(numbers), tuple(fields))

    def of_columns(self, columns: Indices) -> Blocks:
        numbers, fields = [], []
        for part, own in self._numbers:
            _, places, kept = np.intersect1d(columns, own, assume_unique=True, return_indices=True)
            if len(kept):
                numbers.append(Numbers(part.of_columns(kept), places))
        for codes, start, levels in self.matrix.fields:
            first, last = map(int, np.searchsorted(columns, [start, start + levels]))
            if 0 < (count := last - first) < levels:
                table = np.full(levels + 2, count, np.min_scalar_type(count))
                table[columns[first:last] - start + 1] = np.arange(count)
                codes = table.take(codes + np.intp(1), mode="clip")
            if count:
                fields.append(Field(codes, first, count))
        return Blocks((self.matrix.shape[0], len(columns)), tuple(numbers), tuple(fields))

    def beside(self, values: Array) -> Blocks:
        (rows, columns), count = self.matrix.shape, values.shape[1]
        numbers = *self.matrix.numbers, Numbers(values, columns + np.arange(count))
        return Blocks((rows, columns + count), numbers, self.matrix.fields)

    def to_array(self) -> Any:
        array = np.zeros(self.matrix.shape)
        for part, columns in self._numbers:
            array[:, columns] = part.to_array()
        for codes, start, levels in self.matrix.fields:
            array[:, start : start + levels] = codes[:, None] == np.arange(levels)
        return array

    def without_repeats(self) -> Blocks:
        numbers = tuple(Numbers(part.without_repeats(), columns) for part, columns in self._numbers)
        if all(
            new.values is old.values for new, old in zip(numbers, self.matrix.numbers, strict=True)
        ):
            return self.matrix
        return Blocks(self.matrix.shape, numbers, self.matrix.fields)

    def first_bad(self) -> Cell | None:
        cells = [(part.first_bad(), columns) for part, columns in self._numbers]
        return min(((at[0], columns[at[1]], at[2]) for at, columns in cells if at), default=None)

    def column_reader(self, chosen: Indices | None) -> ColumnReader:
        """Only the columns that are asked for are ever written out."""
        kernel, work = self.kernel(chosen), self.row_work

        def read(columns: Indices, full: Indices, out: Array) -> tuple[Any, Indices]:
            frame = Scaling.identity(kernel.columns).take(columns).frame
            sort = functools.partial(_core.linear.sort_by_column, kernel, frame)
            blocks = split(kernel.rows, 4 * kernel.rows * work, 8 * len(columns))
            counts = np.zeros((len(blocks), len(columns)), np.intp)
            jobs = list(zip(blocks, counts, strict=True))
            map_blocks(lambda job: sort(*job[0], job[1], None, None), jobs)
            starts = np.append(0, counts.sum(axis=0).cumsum())
            counts[:] = starts[:-1] + counts.cumsum(axis=0) - counts
            rows, values = np.empty(starts[-1], np.int32), np.empty(starts[-1])
            map_blocks(lambda job: sort(*job[0], job[1], rows, values), jobs)
            sparse = sp.csc_array((kernel.rows, len(columns)))
            sparse.data, sparse.indices, sparse.indptr = values, rows, starts
            for line, position in zip(out, full, strict=True):
                entries = slice(*starts[position : position + 2])
                line[:], line[rows[entries]] = 0, values[entries]
            return sparse, np.arange(len(columns))

        return read


def _placed(values: Any, columns: Indices, whole: int) -> tuple[Storage, Indices | None]:
    """Numbers as the kernel takes them: dense ones with their places, sparse ones renumbered."""
    if isinstance(values, np.ndarray):
        return Dense(np.require(values, requirements="A")), aligned(columns)
    indices = columns.astype(values.indptr.dtype).take(values.indices[: values.indptr[-1]])
    arrays = aligned(values.data[: len(indices)]), indices, aligned(values.indptr)
    return Sparse(sp.csr_array(arrays, (values.shape[0], whole))), None


def stored(matrix: Any) -> Storage:
    if isinstance(matrix, np.ndarray):
        return Dense(matrix)
    return Mixed(matrix) if isinstance(matrix, Blocks) else Sparse(matrix)


def stacked(matrices: Sequence[Any]) -> Any:
    """The rows of all the `matrices`. `Blocks` must have their fields and numbers in common."""
    if isinstance(first := matrices[0], Blocks):
        numbers = (
            Numbers(stacked([each.numbers[k].values for each in matrices]), columns)
            for k, (_, columns) in enumerate(first.numbers)
        )
        fields = (
            field._replace(codes=_joined([each.fields[k].codes for each in matrices]))
            for k, field in enumerate(first.fields)
        )
        shape = sum(each.shape[0] for each in matrices), first.shape[1]
        return Blocks(shape, tuple(numbers), tuple(fields))
    if any(map(sp.issparse, matrices)):
        return sp.vstack([sp.csr_array(matrix) for matrix in matrices], "csr")
    return np.concatenate(matrices)


def _joined(parts: list[Any]) -> Any:
    codes = np.concatenate(parts)
    return codes if codes.itemsize <= 4 else codes.astype(np.int32)
