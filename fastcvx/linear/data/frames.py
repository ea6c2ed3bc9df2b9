"""The columns of pandas, polars and pyarrow frames, none of which is imported here.

narwhals tells the libraries apart and reads polars' and pyarrow's columns. A library is called
itself for a category's codes, which narwhals does not give, and for a whole frame of numbers or a
few rows, since wrapping a frame costs more than a small prediction.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, cast

import narwhals.stable.v2 as nw
import numpy as np
from narwhals import dependencies as known
from numpy.typing import NDArray

from fastcvx.linear.data.levels import RUN, Coded, objects, runs

# So many cells cost next to nothing to compare. If they hold less than this share of distinct
# objects, a long column holds few.
SAMPLED_CELLS, SHARED = 4096, 0.9


class Library(NamedTuple):
    """How to read the frames of one library."""

    names: Callable[[Any], list[Any]]
    numbers: Callable[[Any], Any]
    """The frame as one array, in place if it allows; or None unless that is cheap and right."""
    rows: Callable[[Any], Iterable[Any]]
    columns: Callable[[Any], Iterable[Any]]
    read: Callable[[Any, bool], Any]
    """A column as an array of numbers or objects, a sparse one or `Coded`; or its dtype, refused.

    The flag says that it will be categorical, so that integers must not be rounded.
    """


def _texts(values: Any, as_list: Callable[[Any], list[Any]]) -> NDArray[Any]:
    """A library's text as an array, which if it is long holds no Python object for each."""
    if len(values) <= RUN:
        return objects(as_list(values))
    out = np.empty(len(values), np.dtypes.StringDType())
    for run in runs(len(out)):
        out[run] = as_list(values[run])
    return out


def _category(codes: NDArray[Any], count: int, values: Callable[[Any], Any]) -> Coded:
    """A category of `count` levels. ``values(places)`` reads no more of them than it has rows."""
    if count <= len(codes):
        return Coded(codes, values(None), True, np.arange(count))
    used = np.unique(codes[codes >= 0])
    return Coded(np.where(codes < 0, -1, used.searchsorted(codes)), values(used), True, used)


def _pandas_numbers(X: Any) -> Any:
    every = X.dtypes.tolist()
    dtypes = dict(zip(map(id, every), every, strict=True)).values()  # A hash would read the levels.
    if all(isinstance(t, np.dtype) and t.kind in "biuf" for t in dtypes):
        return X.to_numpy(np.result_type(np.float32, *dtypes))
    plain = all(t.kind in "biuf" and not _is_sparse(t) for t in dtypes)
    return X.to_numpy(np.float64, na_value=np.nan) if plain else None


def _is_sparse(dtype: Any) -> bool:
    return bool(dtype.kind in "biuf" and getattr(dtype, "fill_value", None) == 0)


def _pandas_values(values: Any) -> NDArray[Any]:
    """Distinct values, from an index or an array."""
    if values.dtype.kind in "biuf" or values.dtype == object:
        return np.asarray(values)
    if known.get_pandas().api.types.is_string_dtype(values.dtype):
        return _texts(values, lambda part: np.asarray(part).tolist())
    return objects(values.tolist())


def _pandas_column(column: Any, categorical: bool) -> Any:
    dtype, array = column.dtype, column.array
    if hasattr(dtype, "pyarrow_dtype"):
        return _arrow_column(array.__arrow_array__(), categorical)
    if dtype.name == "category":
        levels = dtype.categories
        read = lambda used: _pandas_values(levels if used is None else levels[used])  # noqa: E731
        return _category(array.codes, len(levels), read)
    if dtype.kind in "mMc":
        return dtype
    if isinstance(dtype, np.dtype):
        values = np.asarray(array)
        is_text = dtype.kind == "O" and str in map(type, values[:SAMPLED_CELLS])
        return _shared(values) if is_text else values
    if dtype.kind not in "biuf" or categorical:
        codes, values = array.factorize()
        return Coded(codes, _pandas_values(values))
    if _is_sparse(dtype):
        return Stored(array.sp_values, array.sp_index.indices)
    return column.to_numpy(np.float64, na_value=np.nan)


class Stored(NamedTuple):
    """A sparse column."""

    values: NDArray[Any]
    rows: NDArray[Any]


def _shared(cells: NDArray[Any]) -> Any:
    """Objects, coded by pandas. Readers of files share one object among many equal cells, and
    addresses are several times as quick to hash as text."""
    factorize, places = known.get_pandas().factorize, None
    if len(cells) > SAMPLED_CELLS > len(set(map(id, cells[:SAMPLED_CELLS]))) / SHARED:
        places, addresses = factorize(np.frombuffer(cells.tobytes(), np.intp))
        rows = np.empty(len(addresses), np.intp)
        rows[places] = np.arange(len(cells))
    try:
        codes, values = factorize(cells if places is None else cells[rows])
    except TypeError:
        return cells  # `Coded.of` names the cell that cannot be hashed.
    return Coded(codes if places is None else codes.take(places), values)


def _polars_numbers(X: Any) -> Any:
    kinds: Any = set(map(type, X.dtypes))
    plain = all(t.is_float() or t.is_integer() or t is known.get_polars().Boolean for t in kinds)
    return X.to_numpy() if plain else None


def _is_polars_text(dtype: Any) -> bool:
    pl = known.get_polars()
    return dtype in (pl.String, pl.Categorical, pl.Enum)


def _polars_column(column: Any, categorical: bool) -> Any:
    pl, dtype = known.get_polars(), column.dtype
    if not _is_polars_text(dtype):
        return _other_column(column, categorical)
    if dtype != pl.Enum:
        column = column.cast(pl.String)
        column = column.cast(pl.Enum(column.unique().drop_nulls().sort()))
    codes, levels = column.to_physical(), column.dtype.categories
    codes = (codes.cast(pl.Int32).fill_null(-1) if codes.null_count() else codes).to_numpy()
    read = lambda used: _texts(levels if used is None else levels[used], pl.Series.to_list)  # noqa: E731
    coded = _category(codes, len(levels), read)
    return coded if dtype == pl.Enum else Coded(*coded[:2], dtype == pl.Categorical)


def _arrow_column(column: Any, categorical: bool) -> Any:
    pa = known.get_pyarrow()
    declared = pa.types.is_dictionary(column.type)
    if not declared and _dtype(column) != nw.String:
        return _other_column(column, categorical)
    column = column if declared else column.dictionary_encode()
    column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    codes, levels = column.indices, column.dictionary
    codes = (codes.cast(pa.int32()).fill_null(-1) if codes.null_count else codes).to_numpy()
    if pa.types.is_string_view(levels.type):  # Arrow cannot take from views.
        levels = levels.cast(pa.large_string())
    coded = _category(
        codes, len(levels), lambda used: levels if used is None else levels.take(used)
    )
    levels = cast(Any, coded.values)
    if _dtype(pa.chunked_array([levels])) == nw.String and (
        not declared or len(levels.unique().drop_null()) == len(levels)
    ):
        values = _texts(levels, pa.Array.to_pylist)
        return coded._replace(values=values) if declared else Coded(coded.codes, values)
    # A dictionary may hold a null, a NaN, or a value twice.
    is_numeric = pa.types.is_integer(levels.type) and not levels.null_count
    tidy = Coded.of(levels.to_numpy() if is_numeric else objects(levels.to_pylist()))
    ranks = np.zeros(len(tidy.values) + 1, np.intp)
    ranks[tidy.codes[::-1]] = np.asarray(coded.ranks)[::-1]
    codes = coded.recoded(np.append(tidy.codes, -1), len(tidy.values))
    return Coded(codes, tidy.values, True, ranks[:-1])


def _dtype(column: Any) -> Any:
    return nw.from_native(column, series_only=True).dtype


def _other_column(native: Any, categorical: bool) -> Any:
    """A column of polars or pyarrow that holds neither text nor categories."""
    column = nw.from_native(native, series_only=True)
    dtype = column.dtype
    if dtype.is_temporal() or dtype.is_nested():
        return dtype
    if not (dtype.is_numeric() or dtype == nw.Boolean) or (categorical and dtype == nw.Decimal):
        return objects(column.to_list())
    if dtype in (nw.Decimal, nw.Int128):
        return column.cast(nw.Float64).to_numpy()
    if not column.null_count():
        return column.to_numpy()
    if not categorical or dtype.is_float():
        return column.cast(nw.Float64).to_numpy()
    codes, coded = np.full(len(column), -1, np.int32), Coded.of(column.drop_nulls().to_numpy())
    codes[~column.is_null().to_numpy()] = coded.codes
    return coded._replace(codes=codes)


_PANDAS = Library(
    lambda X: X.columns.tolist(),
    _pandas_numbers,
    lambda X: zip(*(column.array for _, column in X.items()), strict=True),
    lambda X: (column for _, column in X.items()),
    _pandas_column,
)
_POLARS = Library(
    lambda X: X.columns, _polars_numbers, lambda X: X.rows(), lambda X: X, _polars_column
)
_ARROW = Library(
    lambda X: X.column_names,
    lambda X: None,
    lambda X: zip(*(column.to_pylist() for column in X.columns), strict=True),
    lambda X: X.columns,
    _arrow_column,
)
_TESTS = (
    (known.is_pandas_dataframe, _PANDAS),
    (known.is_polars_dataframe, _POLARS),
    (known.is_pyarrow_table, _ARROW),
    (lambda X: _is_arrow(X, "RecordBatch"), _ARROW),
)
_BY_TYPE: dict[type, Library | None] = {}


def _is_arrow(value: Any, kind: str) -> bool:
    return isinstance(value, getattr(known.get_pyarrow(), kind, ()))


def library_of(X: Any) -> Library | None:
    """The library of a frame, or None for anything else."""
    if type(X) not in _BY_TYPE:
        _BY_TYPE[type(X)] = next((library for test, library in _TESTS if test(X)), None)
    return _BY_TYPE[type(X)]


def unbatched(X: Any) -> Any:
    """A record batch as a table, from which scikit-learn can take rows; another frame as it is."""
    return known.get_pyarrow().table(X) if _is_arrow(X, "RecordBatch") else X


def category_order(y: Any) -> list[Any]:
    """The levels of a series, if it is a category with an order of its own."""
    if known.is_pyarrow_chunked_array(y) or _is_arrow(y, "Array"):
        column = _arrow_column(known.get_pyarrow().chunked_array(y), True)
    elif known.is_polars_series(y):
        column = _polars_column(y, True)
    else:  # pandas' series and arrays, and Dask's series.
        return list(getattr(getattr(y, "dtype", None), "categories", ()))
    return column.values.tolist() if getattr(column, "ranks", None) is not None else []


def is_lazy(X: Any) -> bool:
    return known.is_polars_lazyframe(X)


def is_series(y: Any) -> bool:
    return type(y) is not np.ndarray and (known.is_pandas_series(y) or known.is_polars_series(y))


def distinct_labels(y: Any) -> tuple[NDArray[Any], NDArray[Any]] | None:
    """The distinct values of a series of text or categories, and each row's place among them.

    None for other series, which convert to arrays cheaply, and for those with missing values.
    """
    if known.is_polars_series(y):
        if not _is_polars_text(y.dtype) or y.null_count():
            return None
        text = y.cast(str)
        distinct = text.unique().sort()
        return np.array(distinct.to_list(), dtype=object), distinct.search_sorted(text).to_numpy()
    if isinstance(y.dtype, np.dtype) or y.dtype.kind in "biuf":
        return None
    places, distinct = y.array.factorize()
    return None if (places < 0).any() else (np.asarray(distinct), places)
