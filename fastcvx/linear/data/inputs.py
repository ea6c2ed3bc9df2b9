"""From what users hold to checked arrays: features, labels, weights and offsets."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray
from sklearn.utils.validation import check_array

from fastcvx._checks import (
    FLOATS,
    check_number,
    check_reals,
    check_sample_weight,
    check_sparse,
    check_unmasked,
    exact_float,
)
from fastcvx.linear.data.arrays import Array, Indices
from fastcvx.linear.data.labels import encode_labels
from fastcvx.solvers.objective import Vector

# Kernels and BLAS count columns in 32 bits; the same cap bounds the model and its probabilities.
MAX_COUNT = 2**31 - 4
# Above this many classes, with under two rows to each, y is taken for a continuous target.
MANY_CLASSES = 100


def check_matrix(X: Any) -> Any:
    """`X` as a float array or a CSR matrix that kernels can read, copied only if it must be.

    Values are not read here: a pass that meets NaN or infinity says so.
    """
    if type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype in FLOATS and X.flags.aligned:
        pass
    elif sp.issparse(X):
        X = check_sparse("X", X)
    else:
        check_unmasked("X", X)
        X = _checked_array(X)
    if X.shape[1] > MAX_COUNT:
        raise ValueError(f"X has {X.shape[1]:,} features, and the limit is {MAX_COUNT:,}")
    return X


def is_integer_matrix(X: Any) -> bool:
    return type(X) is np.ndarray and X.dtype.kind in "biu" and X.ndim == 2 and X.size > 0


def _checked_array(X: Any) -> Any:
    dtype: Any = FLOATS
    if isinstance(X, np.ndarray):
        X, dtype = np.asarray(X), exact_float(X.dtype)
        if X.dtype.kind in "mMV":
            raise ValueError(f"X has dtype {X.dtype}: convert it to a plain array of numbers")
        if is_integer_matrix(X):
            return X.astype(dtype)
    X = check_array(X, dtype=dtype, ensure_all_finite=False, input_name="X")
    return np.require(X, X.dtype if X.dtype in FLOATS else np.float64, "A")


def margin_count(classes: int) -> int:
    """Margins per row: two classes share one."""
    return 1 if classes == 2 else classes


def reordered(margins: Array, order: Indices) -> Array:
    """Margins, weights or offsets, once the classes are put in a new `order` that moves some."""
    return -margins if len(order) == 2 else np.ascontiguousarray(margins[:, order])


def check_offset(offset: Any, rows: int, width: int) -> Array | None:
    """`offset` with shape (rows, width), or None."""
    if offset is None:
        return None
    flat = width == 1 and np.ndim(offset) < 2
    return check_reals("offset", offset, (rows,) if flat else (rows, width)).reshape(rows, width)


def _class_factors(class_weight: Any, classes: NDArray[Any], totals: Vector) -> Vector:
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


def _require_two(classes: NDArray[Any]) -> None:
    if len(classes) < 2:
        found = f"only one class, {classes.tolist()[0]!r}" if len(classes) else "no class"
        raise ValueError(f"y has {found}, among rows of positive weight; at least 2 are needed")


def check_class_count(classes: NDArray[Any], rows: int, columns: int) -> None:
    _require_two(classes)
    count = len(classes)
    if count > max(MANY_CLASSES, rows / 2):
        raise ValueError(
            f"y has {count:,} classes in {rows:,} rows, so it looks like a continuous target"
        )
    if count > 2 and count * max(rows, columns + 1, count) > MAX_COUNT:
        raise ValueError(
            f"y has {count:,} classes; classes times rows, features or classes may be at most "
            f"{MAX_COUNT:,}"
        )


@dataclass(frozen=True, eq=False)
class Classes:
    """The classes of y, and which of them are live: those with any weight.

    A fit sees only the live ones, and `len` counts only those. `published` puts the others back.

    Attributes
    ----------
    labels : ndarray
        All of them, sorted.
    live : ndarray of bool
    factors : ndarray or None
        The class weights.
    """

    labels: NDArray[Any]
    live: NDArray[np.bool_]
    factors: Vector | None = None

    @classmethod
    def weighed(cls, labels: NDArray[Any], totals: Vector, class_weight: Any) -> "Classes":
        """The classes, given the total sample weight of each."""
        factors = None if class_weight is None else _class_factors(class_weight, labels, totals)
        classes = cls(labels, (totals if factors is None else totals * factors) > 0, factors)
        _require_two(classes.live_labels)
        return classes

    def __len__(self) -> int:
        return int(self.live.tolist().count(True))

    @property
    def live_labels(self) -> NDArray[Any]:
        return self.labels[self.live]

    def targets(self, codes: NDArray[np.int32], weights: Vector | None, offset: Any) -> "Targets":
        """What a fit sees of rows whose labels are these places in `labels`."""
        if self.factors is not None:
            weights = self.factors.take(codes) * (1 if weights is None else weights)
        if len(self) < len(self.labels):
            codes = (np.cumsum(self.live, dtype=np.int32) - 1).clip(0).take(codes)
            offset = None if offset is None else self.of_live(offset)
        return Targets(self, codes, weights, offset)

    def of_live(self, values: Array) -> Array:
        """From a column for each published margin to one for each margin of the fit."""
        if len(self) == len(self.labels):
            return values
        values = values[:, self.live]
        return np.ascontiguousarray(np.diff(values) if len(self) == 2 else values)

    def published(self, weights: Array, mirrored: bool = False) -> Array:
        """Fitted weights of shape (..., columns + 1, width), with a margin for every class.

        A class without weight gets coefficients of 0 and an intercept of −∞. If that leaves two,
        the second gets their one margin, and the first its negative if `mirrored`, or else 0.
        """
        if len(self) == len(self.labels):
            return weights
        out = np.zeros((*weights.shape[:-1], len(self.labels)))
        out[..., self.live] = weights * [-1.0 * mirrored, 1.0] + 0.0 if len(self) == 2 else weights
        out[..., -1, ~self.live] = -np.inf
        return out


class Targets(NamedTuple):
    """Checked labels, as places among the live classes, with their rows' weights and offsets."""

    classes: Classes
    labels: NDArray[np.int32]
    weights: Vector | None
    """Sample weight times class weight. A row of weight 0 has an arbitrary label."""
    offset: Array | None


def check_targets(
    shape: tuple[int, int], y: Any, sample_weight: Any, class_weight: Any, offset: Any
) -> Targets:
    rows, columns = shape
    labels, codes = encode_labels(y, rows)
    check_class_count(labels, rows, columns)
    if len(labels) == 2:
        codes = codes.astype(np.int8, copy=False)  # As the binary kernel reads them.
    weights = check_sample_weight(sample_weight, rows)
    offset = check_offset(offset, rows, margin_count(len(labels)))
    if weights is None and class_weight is None:
        return Targets(Classes(labels, np.array([True] * len(labels))), codes, None, offset)
    totals = np.bincount(codes, weights, len(labels)).astype(np.float64)
    return Classes.weighed(labels, totals, class_weight).targets(codes, weights, offset)
