"""pandas and polars objects as arrays, through their own methods: neither is imported here."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray


def _library(value: Any, kind: str) -> str | None:
    """The package whose class named `kind` is the type of `value`, or one of its bases."""
    for base in type(value).__mro__:
        if base.__name__ == kind:
            package = base.__module__.partition(".")[0]
            if package in ("pandas", "polars"):
                return package
    return None


def is_frame(X: Any) -> bool:
    return _library(X, "DataFrame") is not None


def text_names(X: Any) -> list[str] | None:
    """The column names of a frame, if they are distinct strings."""
    if not is_frame(X):
        return None
    names = X.columns
    names = names if isinstance(names, list) else names.tolist()
    return names if set(map(type, names)) == {str} and len(set(names)) == len(names) else None


def frame_values(X: Any) -> Any:
    """A frame's numbers as an array, in place if the frame allows, or as a sparse matrix."""
    if _library(X, "DataFrame") == "polars":
        dtypes = set(X.dtypes)
        if all(t.is_float() or t.is_integer() or t.to_python() is bool for t in dtypes):
            return X.to_numpy()
        return _by_column(X.shape, [(column.name, column) for column in X.iter_columns()])
    dtypes = X.dtypes.tolist()
    distinct = set(dtypes)
    if all(isinstance(t, np.dtype) and t.kind in "biuf" for t in distinct):
        return X.to_numpy(np.result_type(np.float32, *distinct))
    if 2 * sum(map(_is_sparse, dtypes)) > len(dtypes):
        return _sparse_values(X)
    if all(t.kind in "biuf" for t in distinct):
        return X.to_numpy(np.float64, na_value=np.nan)
    return _by_column(X.shape, X.items())


def _is_sparse(dtype: Any) -> bool:
    return bool(getattr(dtype, "fill_value", None) == 0 and dtype.kind in "biuf")


def _by_column(shape: tuple[int, int], columns: Any) -> NDArray[np.float64]:
    out = np.empty(shape, order="F")
    for place, (name, column) in enumerate(columns):
        out[:, place] = _column_values(name, column)
    return out


def _column_values(name: Any, column: Any) -> NDArray[np.float64]:
    values, place = np.asarray(column), f"column {name!r} of X has dtype {column.dtype}"
    if values.dtype.kind in "mM":
        # The stored integers count in a unit that differs from file to file, and NaT is one too.
        raise ValueError(f"{place}: convert it to numbers in a unit of your choice, such as days")
    if values.dtype.kind == "c" or values.ndim != 1:
        raise ValueError(f"{place}, but must hold real numbers")
    if values.dtype == object and hasattr(column, "isna"):
        values = np.where(column.isna(), np.nan, values)
    try:
        return values.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{place}, but must hold numbers ({error}): convert it, encode it or drop it"
        ) from error


def _sparse_values(X: Any) -> Any:
    values, rows = [], []
    for name, column in X.items():
        if _is_sparse(column.dtype):
            values.append(column.array.sp_values)
            rows.append(column.array.sp_index.indices)
        else:
            dense = _column_values(name, column)
            rows.append(np.flatnonzero(dense))
            values.append(dense[rows[-1]])
    starts = np.cumsum([0, *map(len, rows)])
    arrays = np.concatenate(values, dtype=np.float64), np.concatenate(rows), starts
    return sp.csc_array(arrays, shape=X.shape)


def is_series(y: Any) -> bool:
    return _library(y, "Series") is not None


def distinct_labels(y: Any) -> tuple[NDArray[Any], NDArray[Any]] | None:
    """The distinct values of a series of text or categories, and each row's place among them.

    None for other series, which convert to arrays cheaply, and for those with missing values.
    """
    if _library(y, "Series") == "polars":
        if y.dtype.to_python() is not str or y.null_count():
            return None
        text = y.cast(str)
        distinct = text.unique().sort()
        return np.array(distinct.to_list(), dtype=object), distinct.search_sorted(text).to_numpy()
    if isinstance(y.dtype, np.dtype) or y.dtype.kind in "biuf":
        return None
    places, distinct = y.array.factorize()
    return None if (places < 0).any() else (np.asarray(distinct), places)
