"""A table's columns, split into numbers and categories, and encoded by a schema."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from fastcvx._checks import RowError, check_unmasked
from fastcvx.linear.data.arrays import Indices
from fastcvx.linear.data.blocks import Blocks, Field, Numbers
from fastcvx.linear.data.cells import PLAIN_TYPES, is_number, not_finite
from fastcvx.linear.data.frames import Stored, is_lazy, is_series, library_of, unbatched
from fastcvx.linear.data.inputs import check_matrix
from fastcvx.linear.data.levels import UNSEEN, Coded
from fastcvx.linear.data.schema import Schema


class Table(NamedTuple):
    """X as one checked matrix of its `numbers`, or None, and its `coded` columns by place."""

    shape: tuple[int, int]
    numbers: Any
    coded: dict[int, Coded]

    @property
    def places(self) -> Indices:
        """The places in X of the columns of `numbers`."""
        return np.delete(np.arange(self.shape[1]), list(self.coded))

    def holes(self) -> tuple[Indices, Indices, Any]:
        """The row and the column of `numbers` of each cell that is not finite, and its value."""
        if not sp.issparse(self.numbers):
            good = np.isfinite(self.numbers)
            rows, columns = np.nonzero(good[:0] if good.all() else ~good)
            return rows, columns, self.numbers[rows, columns]
        starts, values = self.numbers.indptr, self.numbers.data
        bad = np.flatnonzero(~np.isfinite(values[: starts[-1]]))
        return starts.searchsorted(bad, "right") - 1, self.numbers.indices[bad], values[bad]

    def ranges(self, present: NDArray[np.bool_] | None) -> Any:
        """The least and the greatest of each column of `numbers` in the `present` rows, of which
        there must be some. NaN does not count."""
        numbers = self.numbers if present is None else self.numbers[present]
        if not sp.issparse(numbers):
            return np.fmin.reduce(numbers), np.fmax.reduce(numbers)
        return numbers.nanmin(0).toarray().ravel(), numbers.nanmax(0).toarray().ravel()

    def filled(self, fills: Any) -> Any:
        """`numbers` with each column's entry of `fills` in place of what is not finite."""
        if not sp.issparse(self.numbers):
            return np.where(np.isfinite(self.numbers), self.numbers, fills)
        out = sp.csr_array(self.numbers, dtype=np.float64, copy=True)
        bad = ~np.isfinite(out.data)
        out.data[bad] = fills[out.indices[bad]]
        return out


def as_table(X: Any) -> Any:
    """X as a frame or an array of integers, text or objects; or else as a checked matrix."""
    if type(X) is np.ndarray and X.dtype.kind == "f":
        return check_matrix(X)
    if library_of(X) is not None:
        return unbatched(X) if all(X.shape) else check_matrix(np.empty(X.shape))
    if isinstance(X, list | tuple) and X:
        X = _from_list(X)
    if isinstance(X, np.ndarray) and X.dtype.kind in "biuOUT" and X.ndim == 2 and X.size:
        check_unmasked("X", X)
        return np.asarray(X)
    if isinstance(X, np.ndarray) or sp.issparse(X):
        return check_matrix(X)
    if is_lazy(X):
        raise ValueError("X is a polars LazyFrame: pass X.collect()")
    if is_series(X):
        raise ValueError("X is a series: pass one column as a frame, or one row as a dict")
    if isinstance(X, Mapping):
        raise ValueError("X is a dict, which only predictions take, as one row: make it a frame")
    return check_matrix(X)


def _from_list(X: Any) -> Any:
    if isinstance(X[0], Mapping):
        raise ValueError("X is a list of dicts, which only predictions take: make it a frame")
    if not all(isinstance(row, list | tuple | np.ndarray) and np.iterable(row) for row in X):
        return X
    lengths = np.fromiter(map(len, X), np.intp, len(X))
    if (uneven := lengths != lengths[0]).any():
        row = uneven.argmax()
        raise ValueError(f"X[{row}] has {lengths[row]} values but X[0] has {lengths[0]}")
    array = np.array(X)
    # numpy would turn numbers, and NaN, into text if they stood beside it.
    return np.array(X, object) if array.dtype.kind == "U" else array


def _has_text(cells: NDArray[Any]) -> bool:
    if cells.dtype != object:
        return cells.dtype.kind in "UT"
    return any(issubclass(kind, str) for kind in set(map(type, cells.flat)))


def read_table(X: Any, listed: Collection[int] = (), infer: bool = False) -> Table:
    """What `as_table` gave, with the `listed` columns coded and, if told to `infer`, those of
    text and categories."""
    if (library := library_of(X)) is not None:
        if listed or (numbers := library.numbers(X)) is None:
            columns = (
                library.read(column, place in listed)
                for place, column in enumerate(library.columns(X))
            )
            return _split(X.shape, columns, listed, infer, library.names(X))
        return Table(numbers.shape, check_matrix(numbers), {})
    if isinstance(X, np.ndarray):
        if listed or _has_text(X):
            return _split(X.shape, X.T, listed, infer, range(X.shape[1]))
        X = check_matrix(X)
    table = Table(X.shape, X, {})
    if not listed:
        return table
    chosen = (Coded.of(line.toarray()[0]) for line in sp.csr_matrix(X[:, sorted(listed)].T))
    table.coded.update(zip(sorted(listed), chosen, strict=True))
    rest = table.places
    return table._replace(numbers=check_matrix(X[:, rest]) if len(rest) else None)


def read_numbers(X: Any) -> Any:
    """Any X as a checked matrix of numbers."""
    return read_table(as_table(X)).numbers


def _split(
    shape: Any, columns: Iterable[Any], listed: Collection[int], infer: bool, names: Any
) -> Table:
    numbers, coded = [], {}
    for place, column in enumerate(columns):
        if not isinstance(column, np.ndarray | Coded | Stored):
            # A date's integers count in a unit that differs from file to file.
            raise ValueError(
                f"column {names[place]!r} of X has dtype {column}: convert it to real numbers, in "
                "a unit of your choice such as days, or to a category"
            )
        with in_column(place):
            column = _typed(column, place in listed, infer)
        if isinstance(column, Coded):
            coded[place] = column
        else:
            numbers.append(column)
    return Table(shape, _joined(shape[0], numbers) if numbers else None, coded)


@contextmanager
def in_column(place: int) -> Iterator[None]:
    """Add the column to the place of an error that knows only its row."""
    try:
        yield
    except RowError as error:
        raise RowError("X", (error.row, place), error.args[2]) from None


def _typed(column: Any, listed: bool, infer: bool) -> Any:
    """A column as numbers, or as `Coded` if it is categorical."""
    if isinstance(column, np.ndarray):
        if not listed and column.dtype.kind in "biuf":
            return column
        if not listed and set(map(type, column)) <= PLAIN_TYPES | {Decimal, type(None)}:
            return column.astype(np.float64)
        column = Coded.of(column)
    elif isinstance(column, Stored) or (infer and not len(column.values)):
        return column  # A column of a text dtype is categorical even if it is all holes.
    if listed:
        return column
    return column if infer and (column.declared or _is_text(column.values)) else column.numbers()


def _is_text(values: NDArray[Any]) -> bool:
    """Whether distinct `values` are text, with nothing but numbers among them."""
    if values.dtype != object:
        return _has_text(values)
    samples = dict(zip(map(type, values), values, strict=True)).values()
    return _has_text(values) and all(isinstance(v, str) or is_number(v) for v in samples)


def _joined(rows: int, columns: list[Any]) -> Any:
    """Columns of numbers as one matrix, which is sparse if most of them are."""
    if 2 * sum(isinstance(column, Stored) for column in columns) > len(columns):
        columns = [
            c if isinstance(c, Stored) else Stored(c[c != 0], c.nonzero()[0]) for c in columns
        ]
        values, places = zip(*columns, strict=True)
        starts = np.cumsum([0, *map(len, places)])
        arrays = np.concatenate(values, dtype=np.float64), np.concatenate(places), starts
        return check_matrix(sp.csc_array(arrays, shape=(rows, len(columns))))
    dtypes = {(c.values if isinstance(c, Stored) else c).dtype for c in columns}
    single = all(np.can_cast(dtype, np.float32) for dtype in dtypes)
    out = np.zeros((rows, len(columns)), np.float32 if single else np.float64, order="F")
    for place, column in enumerate(columns):
        if isinstance(column, Stored):
            out[column.rows, place] = column.values
        else:
            out[:, place] = column
    return out


def encoded(table: Table, schema: Schema, codes: dict[int, NDArray[Any]] | None = None) -> Any:
    """The matrix whose columns are those of `coef_`. `codes` are the table's, if they are known."""
    if schema.is_plain:
        return table.numbers
    fields = []
    for place, levels in schema.levels.items():
        with in_column(place):
            own = codes[place] if codes else levels.matched(table.coded[place], schema.least(place))
        if len(levels):
            fields.append(Field(own, int(schema.starts[place]), len(levels)))
    numbers = () if table.numbers is None else _numbers(table, schema)
    if not fields and len(numbers) == 1:
        return numbers[0].values
    return Blocks((table.shape[0], schema.columns), numbers, tuple(fields))


def _numbers(table: Table, schema: Schema) -> tuple[Numbers, ...]:
    """The numbers with their holes filled, and their companions."""
    values, places = table.numbers, table.places
    rows, columns, found = table.holes()
    if (bad := np.isinf(found) | (schema.means is None)).any():
        first = bad.argmax()
        raise not_finite(found[first], (rows[first], places[columns[first]]))
    if len(rows) and schema.means is not None:
        values = table.filled(schema.means[places])
    numbers = Numbers(values, schema.starts[places])
    if not schema.marked:
        return (numbers,)
    marked = np.isin(places[columns], schema.marked)
    cells = rows[marked], np.searchsorted(schema.marked, places[columns[marked]])
    ones = np.ones(len(cells[0]), np.float32)
    marks = sp.csr_array((ones, cells), shape=(table.shape[0], len(schema.marked)))
    return numbers, Numbers(check_matrix(marks), schema.companions)


def encode(X: Any, schema: Schema) -> Any:
    """What `as_table` gave, as the model of this `schema` reads it."""
    return encoded(read_table(X, schema.levels), schema)


def without_levels(matrix: Blocks, firsts: Indices) -> Blocks:
    """`matrix` with zeros in these columns, each of which is a field's first level."""
    fields = (
        Field(np.where(codes, codes, UNSEEN).astype(np.int32), start, levels)
        if start in firsts
        else Field(codes, start, levels)
        for codes, start, levels in matrix.fields
    )
    return replace(matrix, fields=tuple(fields))
