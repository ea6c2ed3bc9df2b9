"""What the linear and the chain estimators share: checks of settings, and the end of a fit."""

import math
import numbers
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning

from fastcvx.solvers.objective import Vector
from fastcvx.solvers.result import Result


def check_number(name: str, value: Any, low: float, high: float, *, ends: str = "[]") -> float:
    """`value` as a float, if it lies in the interval whose brackets are `ends`."""
    if (
        not isinstance(value, numbers.Real)
        or not low <= float(value) <= high
        or (value == low and ends[0] == "(")
        or (value == high and ends[1] == ")")
    ):
        interval = f"{ends[0]}{low:g}, {high:g}{ends[1]}"
        raise ValueError(f"{name} must be a number in {interval}, not {value!r}")
    return float(value)


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    if not isinstance(value, str | int | np.bool_ | None) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def check_stopping(tol: Any, max_iter: Any, default_tol: float) -> float:
    """Check `tol` and `max_iter`, and return the tolerance to use."""
    if max_iter is not None and (not isinstance(max_iter, numbers.Integral) or int(max_iter) < 0):
        raise ValueError(f"max_iter must be None or an integer from 0 up, not {max_iter!r}")
    return default_tol if tol is None else check_number("tol", tol, 0, math.inf, ends="[)")


def check_seed(random_state: Any) -> int:
    """A seed for numpy's generators from scikit-learn's kinds of `random_state`."""
    if isinstance(random_state, numbers.Integral) and int(random_state) >= 0:
        return int(random_state)
    if random_state is None or isinstance(random_state, np.random.Generator):
        return int(np.random.default_rng(random_state).integers(2**31))
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31 - 1))
    raise ValueError(
        f"random_state must be None, an integer from 0 up or a generator, not {random_state!r}"
    )


def check_finite(name: str, values: ArrayLike, shape: tuple[int, ...]) -> Vector:
    """`values` as a contiguous float64 array of `shape`. A single number is repeated."""
    if isinstance(values, np.ma.MaskedArray) and values.mask.any():
        place = np.argwhere(values.mask)[0]
        raise ValueError(f"{name}{place.tolist()} is masked: fill in missing values")
    try:
        array = np.asarray(values)
        if array.dtype.kind == "c":
            raise TypeError("complex numbers are not supported")
        if array.dtype.kind in "mM":
            raise TypeError(f"convert {array.dtype} to numbers in a unit of your choice")
        array = np.full(shape, float(array)) if array.ndim == 0 else array
        array = np.require(array, np.float64, ["C", "A"])
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold real numbers: {error}") from error
    if array.shape != shape:
        raise ValueError(f"{name} has shape {array.shape}, but {shape} is needed")
    if not np.isfinite(array).all():
        place = np.argwhere(~np.isfinite(array))[0]
        found = "NaN" if np.isnan(array[tuple(place)]) else "infinity"
        raise ValueError(f"{name}[{', '.join(map(str, place))}] is {found}")
    return array


def check_sample_weight(sample_weight: ArrayLike | None, count: int) -> Vector | None:
    """One finite weight from 0 up for each sample, not all zero; or None."""
    if sample_weight is None:
        return None
    weights = check_finite("sample_weight", sample_weight, (count,))
    if weights.min() < 0:
        place = int(weights.argmin())
        raise ValueError(f"sample_weight[{place}] is {weights[place]:g}, but must not be negative")
    if not weights.any():
        raise ValueError("sample_weight is zero for all samples: one weight must be positive")
    return weights


@contextmanager
def all_or_nothing(estimator: object) -> Iterator[None]:
    """Put the estimator's attributes back if the block fails or is interrupted."""
    before = dict(vars(estimator))
    try:
        yield
    except BaseException:
        estimator.__dict__ = before
        raise


def warn_unless_converged(result: Result, advice: str = "") -> None:
    """Warn, at the line that called `fit`, about a run that did not succeed."""
    if not result.success:
        gap = "no proven gap" if result.gap is None else f"a proven gap of {result.gap:.3g}"
        message = f"The fit ended at objective {result.fun:.8g} with {gap}: {result.message}."
        warnings.warn(f"{message} {advice}".rstrip(), ConvergenceWarning, stacklevel=3)
