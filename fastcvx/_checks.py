"""Checks of the arguments that users hand in. Each error names the argument and what it held."""

import math
import numbers
from collections.abc import Collection
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from fastcvx import _core

FLOATS = (np.dtype(np.float64), np.dtype(np.float32))
# The built-in types come first, because a test against an abstract one is slow.
REALS, INTEGERS = (float, int, numbers.Real), (int, numbers.Integral)
CHOICES = str, int, type(None), np.bool_


def check_number(
    name: str, value: Any, low: float = 0, high: float = math.inf, *, ends: str = "()"
) -> float:
    """`value` as a float, if it lies in the interval whose brackets are `ends`."""
    if (
        not isinstance(value, REALS)
        or not low <= float(value) <= high
        or (value == low and ends[0] == "(")
        or (value == high and ends[1] == ")")
    ):
        interval = f"{ends[0]}{low:g}, {high:g}{ends[1]}"
        raise ValueError(f"{name} must be a number in {interval}, not {value!r}")
    return float(value)


def check_count(name: str, value: Any, least: int = 1) -> int:
    if not isinstance(value, INTEGERS) or int(value) < least:
        raise ValueError(f"{name} must be an integer of at least {least}, not {value!r}")
    return int(value)


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    if not isinstance(value, CHOICES) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def check_stopping(tol: Any, max_iter: Any, default_tol: float) -> float:
    """Check `tol` and `max_iter`, and return the tolerance to use."""
    if max_iter is not None:
        check_count("max_iter", max_iter, 0)
    return default_tol if tol is None else check_number("tol", tol, ends="[)")


def check_seed(random_state: Any) -> int:
    """A seed for numpy's generators from scikit-learn's kinds of `random_state`."""
    if isinstance(random_state, INTEGERS) and int(random_state) >= 0:
        return int(random_state)
    if random_state is None or isinstance(random_state, np.random.Generator):
        return int(np.random.default_rng(random_state).integers(2**31))
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31 - 1))
    raise ValueError(
        f"random_state must be None, an integer from 0 up or a generator, not {random_state!r}"
    )


class RowError(ValueError):
    """An error at one place of an array. Code that passed on only some rows can correct `row`."""

    def __init__(self, name: str, place: Any, problem: str) -> None:
        super().__init__(name, [int(index) for index in np.ravel(place)], problem)

    def __str__(self) -> str:
        name, place, problem = self.args
        return f"{name}{place or ''} {problem}"

    @property
    def row(self) -> int:
        return int(self.args[1][0]) if self.args[1] else 0

    def at(self, row: int) -> "RowError":
        name, place, problem = self.args
        return RowError(name, [row, *place[1:]] if place else [], problem)


def check_unmasked(name: str, values: Any) -> None:
    if isinstance(values, np.ma.MaskedArray) and values.mask.any():
        raise RowError(name, np.argwhere(values.mask)[0], "is masked: fill in missing values")


def bad_entry(name: str, place: Any, value: float, need: str = "a finite number") -> RowError:
    found = "NaN" if math.isnan(value) else "infinity" if math.isinf(value) else f"{value:g}"
    return RowError(name, place, f"is {found}, but must be {need}")


def check_reals(
    name: str,
    values: Any,
    shape: tuple[int, ...] | None = None,
    *,
    infinite: bool = False,
    least: float = -math.inf,
) -> NDArray[np.float64]:
    """`values` as a float64 array without NaN, and without infinity unless that is allowed.

    With a `shape`, the array is C-contiguous and a single number is repeated. Without one, it
    must not be empty.
    """
    check_unmasked(name, values)
    try:
        array = np.asarray(values)
        if array.dtype.kind == "c":
            raise TypeError("complex numbers are not supported")
        if array.dtype.kind in "mM":
            raise TypeError(f"convert {array.dtype} to numbers in a unit of your choice")
        array = array.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold real numbers: {error}") from error
    if shape is not None:
        array = np.require(array, None, ["C", "A"]) if array.ndim else np.full(shape, array)
        if array.shape != shape:
            raise ValueError(f"{name} has shape {array.shape}, but {shape} is needed")
    elif not array.size:
        raise ValueError(f"{name} is empty")
    good = ~np.isnan(array) if infinite else np.isfinite(array)
    if least > -math.inf:
        good &= array >= least
    if not good.all():
        place = np.unravel_index(np.argmin(good), array.shape)
        need = f"at least {least:g}" if array[place] < least else "a finite number"
        raise bad_entry(name, place, float(array[place]), need)
    return array


def check_sample_weight(sample_weight: Any, count: int) -> NDArray[np.float64] | None:
    """One finite weight from 0 up for each sample, not all zero; or None."""
    if sample_weight is None:
        return None
    weights = check_reals("sample_weight", sample_weight, (count,), least=0)
    if not weights.any():
        raise ValueError("sample_weight is zero for all samples: one weight must be positive")
    return weights


def check_real_matrix(name: str, given: Any) -> Any:
    """`given` as a finite float64 matrix: a dense array, or CSR without repeated entries."""
    if np.ndim(given) != 2:
        raise ValueError(f"{name} must have two dimensions, but has shape {np.shape(given)}")
    if not sp.issparse(given):
        matrix = check_reals(name, given)
        return matrix if matrix.flags.forc and matrix.flags.aligned else matrix.copy()
    csr = sp.csr_array(check_sparse(name, given), dtype=np.float64, copy=True)
    csr.sum_duplicates()
    if not np.isfinite(csr.data).all():
        k = np.argmin(np.isfinite(csr.data))
        place = np.searchsorted(csr.indptr, k, "right") - 1, csr.indices[k]
        raise bad_entry(name, place, csr.data[k])
    return csr


def exact_float(dtype: np.dtype[Any]) -> type:
    """The smallest float that holds every value of `dtype`."""
    return np.float32 if dtype.kind in "biuf" and np.can_cast(dtype, np.float32) else np.float64


def check_sparse(name: str, X: Any) -> Any:
    """What ``X.toarray()`` holds, as float CSR that kernels can read, copied only if it must be.

    scipy's conversions trust their input, so the structure is checked before any of them.
    """
    if X.ndim != 2 or 0 in X.shape:
        raise ValueError(f"{name} has shape {X.shape}, but needs at least one row and one column")
    if X.dtype.kind not in "biuf":
        raise ValueError(f"{name} has dtype {X.dtype}, but must hold real numbers")
    if X.format in ("csr", "csc"):
        _check_compressed(name, X, *(X.shape if X.format == "csr" else X.shape[::-1]))
    else:
        if X.format == "bsr":
            _check_compressed(name, X, X.shape[0] // X.blocksize[0], X.shape[1] // X.blocksize[1])
        X = X.tocoo()
        if not X.row.shape == X.col.shape == X.data.shape:
            raise ValueError(f"{name}.row, {name}.col and {name}.data must have the same length")
        _check_range(f"{name}.row", X.row, X.shape[0])
        _check_range(f"{name}.col", X.col, X.shape[1])
        X = X.tocsr()
    index = np.int32 if X.indices.dtype == X.indptr.dtype == "i4" else np.int64
    places = [np.require(array, index, ["C", "A"]) for array in (X.indices, X.indptr)]
    lines, length = X.shape if X.format == "csr" else X.shape[::-1]
    if X.dtype.kind != "f" and _core.linear.has_repeats(*places, length, 0, lines):
        # Repeated entries add up in the matrix's own dtype, in which True and True make True.
        X = type(X)((X.data, *places), shape=X.shape, copy=True)
        X.sum_duplicates()
        places = [X.indices, X.indptr]
    arrays = np.require(X.data, exact_float(X.dtype), ["C", "A"]), *places
    if any(new is not old for new, old in zip(arrays, (X.data, X.indices, X.indptr), strict=True)):
        X = type(X)(arrays, shape=X.shape)
    return X.tocsr()


def _check_compressed(name: str, X: Any, lines: int, length: int) -> None:
    starts = X.indptr
    if starts.shape != (lines + 1,) or starts.dtype.kind not in "iu" or starts[0] != 0:
        raise ValueError(f"{name}.indptr must hold {lines + 1} integers that start at 0")
    if (falling := starts[1:] < starts[:-1]).any():
        raise ValueError(f"{name}.indptr falls at position {falling.argmax() + 1}")
    dimensions = 3 if X.format == "bsr" else 1
    if X.indices.ndim != 1 or X.data.ndim != dimensions or len(X.indices) != len(X.data):
        raise ValueError(f"{name}.indices and {name}.data must have the same length")
    if starts[-1] > len(X.data):
        raise ValueError(
            f"{name}.indptr ends at {starts[-1]}, but {name}.data has {len(X.data)} values"
        )
    _check_range(f"{name}.indices", X.indices[: starts[-1]], length)


def _check_range(name: str, indices: NDArray[Any], length: int) -> None:
    if indices.dtype.kind not in "iu":
        raise ValueError(f"{name} has dtype {indices.dtype}, but must hold integers")
    if len(indices) and (indices.min() < 0 or indices.max() >= length):
        place = ((indices < 0) | (indices >= length)).argmax()
        raise ValueError(f"{name}[{place}] is {indices[place]}, outside 0 to {length - 1}")
