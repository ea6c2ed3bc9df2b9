"""From what users hold to checked arrays: features, labels, weights and offsets."""

import contextlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray
from sklearn.utils.validation import check_array, column_or_1d

from fastcvx._checks import (
    FLOATS,
    check_number,
    check_reals,
    check_sample_weight,
    check_sparse,
    exact_float,
)
from fastcvx.linear.data.frames import distinct_labels, frame_values, is_frame, is_series
from fastcvx.solvers.objective import Vector

# Kernels and BLAS count columns in 32 bits; the same cap bounds the model and its probabilities.
MAX_COUNT = 2**31 - 4


def check_matrix(X: Any) -> Any:
    """`X` as a float array or a CSR matrix that kernels can read, copied only if it must be.

    Values are not read here: a pass that meets NaN or infinity says so.
    """
    if is_frame(X):
        X = frame_values(X)
    if type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype in FLOATS and X.flags.aligned:
        pass
    elif sp.issparse(X):
        X = check_sparse("X", X)
    elif np.ma.is_masked(X):
        raise ValueError(f"X{np.argwhere(X.mask)[0].tolist()} is masked: fill in missing values")
    else:
        X = _checked_array(X)
    if X.shape[1] > MAX_COUNT:
        raise ValueError(f"X has {X.shape[1]:,} features, and the limit is {MAX_COUNT:,}")
    return X


def is_integer_matrix(X: Any) -> bool:
    return type(X) is np.ndarray and X.dtype.kind in "biu" and X.ndim == 2 and X.size > 0


def _checked_array(X: Any) -> Any:
    if isinstance(X, list | tuple) and all(isinstance(row, list | tuple) for row in X):
        lengths = np.fromiter(map(len, X), np.intp, len(X))
        if (uneven := lengths != lengths[:1]).any():
            row = uneven.argmax()
            raise ValueError(f"X[{row}] has {lengths[row]} values but X[0] has {lengths[0]}")
    dtype: Any = FLOATS
    if isinstance(X, np.ndarray):
        X, dtype = np.asarray(X), exact_float(X.dtype)
        if X.dtype.kind in "mMV":
            raise ValueError(f"X has dtype {X.dtype}: convert it to a plain array of numbers")
        if is_integer_matrix(X):
            return X.astype(dtype)
    X = check_array(X, dtype=dtype, ensure_all_finite=False, input_name="X")
    return np.require(X, X.dtype if X.dtype in FLOATS else np.float64, "A")


def encode_labels(y: Any, rows: int) -> tuple[NDArray[Any], NDArray[np.int32]]:
    """The sorted classes, and each row's place among them."""
    if y is None:
        raise ValueError("fit requires y to be passed, but the target y is None")
    if np.ma.is_masked(y):
        raise ValueError(f"y[{y.mask.argmax()}] is masked: every row needs a label")
    if is_series(y):
        if len(y) == rows and (found := distinct_labels(y)) is not None:
            # Labels that are refused are read again below, so that the error names their row.
            with contextlib.suppress(ValueError):
                classes, order = encode_labels(found[0], len(found[0]))
                return classes, order.take(found[1])
        y = np.asarray(y)
    elif isinstance(y, list | tuple):
        # numpy would turn numbers, and NaN, into text if they stood beside it.
        mixed = len({issubclass(kind, str) for kind in set(map(type, y))}) > 1
        y = np.array(y, dtype=object if mixed else None)
    if type(y) is not np.ndarray or y.ndim != 1 or y.dtype.kind == "c":
        y = column_or_1d(y, warn=True)
    if len(y) != rows:
        raise ValueError(f"y has {len(y)} labels but X has {rows} rows")
    if y.dtype.kind not in "biuf":
        return _encode_few_words(y) or _encode_objects(y)
    low, high = y.min(), y.max()
    if not (np.isfinite(low) and np.isfinite(high)):
        check_reals("y", y, y.shape)
    is_high = y == high
    if np.count_nonzero(is_high) + np.count_nonzero(y == low) == rows:
        return np.array([low, high], dtype=y.dtype), is_high.astype(np.int32)
    if y.dtype.kind == "f" and (fractional := y != np.floor(y)).any():
        raise ValueError(
            f"Unknown label type: continuous. y[{fractional.argmax()}] is "
            f"{y[fractional.argmax()]}, but a classifier needs discrete classes"
        )
    classes = np.unique(y)
    return classes, np.searchsorted(classes, y).astype(np.int32)


def _encode_few_words(y: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.int32]] | None:
    """Fixed-width text by one comparison for each class, if a sample shows them all and few."""
    if y.dtype.kind not in "US" or len(classes := np.unique(y[:: len(y) // 256 + 1])) > 8:
        return None
    codes = np.full(len(y), -1, np.int32)
    for place, label in enumerate(classes):
        codes += (y == label) * np.int32(place + 1)
    return None if codes.min() < 0 else (classes, codes)


def _encode_objects(y: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.int32]]:
    labels = y.tolist()
    try:
        distinct = dict.fromkeys(labels)
        for label in distinct:
            # pandas' NA compares as NA, and NaN and NaT are unequal to themselves.
            if label is None or str(label == label) != "True":
                row = next(row for row, other in enumerate(labels) if other is label)
                raise ValueError(f"y[{row}] is missing ({label!r}): every row needs a label")
        ordered = sorted(distinct)
    except TypeError as error:
        raise ValueError(f"Unknown label type: y's labels cannot be sorted ({error})") from error
    places = {label: place for place, label in enumerate(ordered)}
    codes = np.fromiter(map(places.__getitem__, labels), np.int32, len(labels))
    first_rows = np.full(len(ordered), len(y))
    np.minimum.at(first_rows, codes, np.arange(len(y)))
    if y.dtype == object and len(ordered) > 2 and any(isinstance(c, float) for c in ordered):
        encode_labels(np.array(labels), len(y))
    return y[first_rows], codes


def matches(y: Any, predicted: NDArray[Any]) -> NDArray[np.bool_]:
    """Which labels equal their predictions. It takes every kind of label that a fit takes."""
    classes, codes = encode_labels(y, len(predicted))
    given, fitted = classes[:1].tolist()[0], predicted[:1].tolist()[0]
    if any(isinstance(given, text) != isinstance(fitted, text) for text in (str, bytes)):
        raise ValueError(f"y has labels like {given!r}, but the model's are like {fitted!r}")
    return np.asarray(classes.take(codes) == predicted)


class Targets(NamedTuple):
    """Checked labels, as places in `classes`, with their rows' weights and offsets."""

    classes: NDArray[Any]
    labels: NDArray[np.int32]
    weights: Vector | None
    """Sample weight times class weight. A row of weight 0 has an arbitrary label."""
    offset: NDArray[np.float64] | None


def margin_count(classes: int) -> int:
    """Margins per row: two classes share one."""
    return 1 if classes == 2 else classes


def check_offset(offset: Any, rows: int, width: int) -> NDArray[np.float64] | None:
    """`offset` with shape (rows, width), or None."""
    if offset is None:
        return None
    flat = width == 1 and np.ndim(offset) < 2
    return check_reals("offset", offset, (rows,) if flat else (rows, width)).reshape(rows, width)


def class_factors(class_weight: Any, classes: NDArray[Any], totals: Vector) -> Vector:
    """The weight of each class, given its total sample weight."""
    if isinstance(class_weight, str) and class_weight == "balanced":
        return totals.sum() / np.count_nonzero(totals) / np.where(totals > 0, totals, np.inf)
    if not isinstance(class_weight, Mapping):
        raise ValueError(f"class_weight must be None, 'balanced' or a dict, not {class_weight!r}")
    labels = classes.tolist()
    unknown = [label for label in class_weight if label not in labels]
    if unknown and any(label not in class_weight for label in labels):
        raise ValueError(f"class_weight names {unknown[0]!r}, which is not among {labels}")
    factors = [(f"class_weight[{label!r}]", class_weight.get(label, 1)) for label in labels]
    return np.array([check_number(*factor, ends="[)") for factor in factors])


def check_class_count(classes: NDArray[Any], rows: int, columns: int) -> None:
    count = len(classes)
    if count < 2:
        found = f"only one class, {classes.tolist()[0]!r}" if count else "no class"
        raise ValueError(f"y has {found}, among rows of positive weight; at least 2 are needed")
    if count > max(100, rows / 2):
        raise ValueError(
            f"y has {count:,} classes in {rows:,} rows, so it looks like a continuous target"
        )
    if count > 2 and count * max(rows, columns + 1, count) > MAX_COUNT:
        raise ValueError(
            f"y has {count:,} classes; classes times rows, features or classes may be at most "
            f"{MAX_COUNT:,}"
        )


def check_targets(
    shape: tuple[int, int], y: Any, sample_weight: Any, class_weight: Any, offset: Any
) -> Targets:
    """Weight 0 removes a row, and with its last row a class."""
    rows, columns = shape
    classes, labels = encode_labels(y, rows)
    check_class_count(classes, rows, columns)
    weights = check_sample_weight(sample_weight, rows)
    offset = check_offset(offset, rows, margin_count(len(classes)))
    if class_weight is not None:
        totals = np.bincount(labels, weights, len(classes)).astype(np.float64)
        factors = class_factors(class_weight, classes, totals)[labels]
        weights = factors if weights is None else factors * weights
    if weights is not None and not (kept := np.bincount(labels, weights, len(classes)) > 0).all():
        classes, labels = classes[kept], (np.cumsum(kept, dtype=np.int32) - 1).clip(0)[labels]
        check_class_count(classes, rows, columns)
        if offset is not None:
            offset = offset[:, kept]
            offset = np.ascontiguousarray(np.diff(offset) if len(classes) == 2 else offset)
    return Targets(classes, labels, weights, offset)
