"""Labels of any sortable type, as places among their sorted classes."""

import contextlib
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.validation import column_or_1d

from fastcvx._checks import RowError, check_reals, check_unmasked
from fastcvx.linear.data.arrays import Indices
from fastcvx.linear.data.frames import category_order, distinct_labels, is_series

# Up to this many classes of text, a comparison with each costs less than hashing every label.
FEW_WORDS = 8
# A sample of this size costs next to nothing, and seldom misses one of so few classes.
SAMPLED_WORDS = 256


def encode_labels(y: Any, rows: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """The sorted classes, and each row's place among them, in 8 or 32 bits."""
    if y is None:
        raise ValueError("fit requires y to be passed, but the target y is None")
    check_unmasked("y", y)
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
    is_other = y != (first := y[0])
    is_pair = np.count_nonzero(y == (other := y[is_other.argmax()])) == np.count_nonzero(is_other)
    if is_pair and math.isfinite(first) and math.isfinite(other):
        codes = is_other if first < other else ~is_other
        return np.array(sorted([first, other]), y.dtype), codes.view(np.int8)
    if y.dtype.kind == "f" and (fractional := check_reals("y", y) != np.floor(y)).any():
        row = fractional.argmax()
        problem = f"is {y[row]}, but a classifier needs discrete classes"
        raise RowError("Unknown label type: continuous. y", row, problem)
    classes = np.unique(y)
    return classes, classes.searchsorted(y).astype(np.int32)


def _encode_few_words(y: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.int32]] | None:
    """Fixed-width text by one comparison for each class, if a sample shows them all and few."""
    sample = y[:: len(y) // SAMPLED_WORDS + 1]
    if y.dtype.kind not in "US" or len(classes := np.unique(sample)) > FEW_WORDS:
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
                raise RowError("y", row, f"is missing ({label!r}): every row needs a label")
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


def base_first(classes: NDArray[Any], base: Any, y: Any) -> Indices:
    """The places of the `classes`, with that of `base` or of y's first level moved to the front."""
    labels = classes.tolist()
    if base is None:
        base = next((level for level in category_order(y) if level in labels), labels[0])
    elif np.ndim(base) or base not in labels:
        raise ValueError(f"base must be one of the classes {labels!r:.200}, not {base!r:.80}")
    return np.argsort(np.arange(len(labels)) != labels.index(base), kind="stable")
