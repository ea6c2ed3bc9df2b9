"""Regularisation paths: each fit starts where the fits at smaller C point."""

import math
import numbers
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastcvx._checks import check_number
from fastcvx._core import threads
from fastcvx._estimator import warn_unless_converged
from fastcvx.linear.base import LinearClassifier
from fastcvx.linear.data.arrays import Array
from fastcvx.linear.data.inputs import MAX_COUNT
from fastcvx.linear.fit import Fitter, Settings
from fastcvx.linear.sums import LocalSums
from fastcvx.solvers.objective import Vector
from fastcvx.solvers.progress import Progress
from fastcvx.solvers.result import Result

# A longer grid is surely a mistake, and checking it alone would take seconds.
MAX_GRID = 100_000
# Weights grow as C under a strong L2 penalty, as log C on separable data, and otherwise settle as
# 1/C. A rule is a polynomial through some fits, in that power of C; a tiny power is a logarithm.
RULES = [(1, 1.0), *((fits, power) for fits in (2, 3) for power in (-1.0, -1e-3, 1.0))]
# The longest rule takes three fits, and is judged on a fourth.
REMEMBERED = 4
# Far beyond close fits, a polynomial would only magnify their errors. This much is allowed.
MAX_MAGNIFICATION = 1000


@dataclass(frozen=True, eq=False)
class LogisticPath:
    """The optima at several values of C.

    Attributes
    ----------
    Cs : ndarray of shape (n_Cs,)
        In the order given.
    coefs : ndarray of shape (n_Cs, 1, n_features) or (n_Cs, n_classes, n_features)
    intercepts : ndarray of shape (n_Cs, 1) or (n_Cs, n_classes)
    results : list of Result
        Each fit's objective and proven gap.
    classes : ndarray of shape (n_classes,)
    feature_names : ndarray of shape (n_features,) or None
    """

    Cs: Vector
    coefs: Array
    intercepts: Array
    results: list[Result]
    classes: NDArray[Any]
    feature_names: NDArray[Any] | None


def logistic_path(
    X: Any,
    y: ArrayLike,
    Cs: int | ArrayLike = 30,
    *,
    l1_ratio: float = 0.0,
    fit_intercept: bool = True,
    class_weight: Any = None,
    sample_weight: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    solver: str = "auto",
    tol: float | None = None,
    max_iter: int | None = None,
    n_jobs: int | None = None,
    random_state: Any = 0,
    verbose: bool | None = None,
) -> LogisticPath:
    """Fit `LogisticRegression` at each of `Cs`, sooner than separate fits would.

    Parameters
    ----------
    X, y, sample_weight, offset
        As in `LogisticRegression.fit`.
    Cs : int or sequence of float, default=30
        The values of C in any order, or a count of them, log-spaced from 1e-4 to 1e4.
    l1_ratio, fit_intercept, class_weight, solver, tol, max_iter, n_jobs, random_state, verbose
        As in `LogisticRegression`. `tol` and `max_iter` hold for each fit.

    Returns
    -------
    LogisticPath
        With `Cs`, `coefs`, `intercepts`, `results`, `classes` and `feature_names`.
    """
    grid = check_grid(Cs)
    settings = Settings.checked(l1_ratio, fit_intercept, solver, tol, max_iter, random_state, False)
    for C in grid:
        settings.penalty(C)
    reader = LinearClassifier()
    with threads.using(n_jobs), PathProgress(verbose, len(grid)) as progress:
        design, targets = reader._read(X, y, sample_weight, class_weight, offset)
        data = LocalSums.of(design, targets)
        check_size(len(grid), data)
        names = getattr(reader, "feature_names_in_", None)
        weights, results = follow(Fitter(data, settings, reader._schema), grid, progress)
    warn_unless_converged(*first_failure(grid, results))
    weights = targets.classes.published(weights)
    coefs = np.ascontiguousarray(weights[:, :-1].transpose(0, 2, 1))
    return LogisticPath(grid, coefs, weights[:, -1].copy(), results, targets.classes.labels, names)


def check_values(name: str, values: Any, high: float, ends: str) -> Vector:
    """A non-empty list of numbers between 0 and `high`."""
    items = np.asarray(values, dtype=object)
    if items.ndim != 1 or not 0 < len(items) <= MAX_GRID:
        raise ValueError(f"{name} must be a list of 1 to {MAX_GRID:,} numbers, not {values!r:.80}")
    checked = (check_number(f"{name}[{i}]", v, 0, high, ends=ends) for i, v in enumerate(items))
    return np.fromiter(checked, np.float64)


def check_grid(Cs: Any) -> Vector:
    if isinstance(Cs, numbers.Integral):
        return np.logspace(-4, 4, int(check_number("Cs", Cs, 1, MAX_GRID, ends="[]")))
    return check_values("Cs", Cs, math.inf, "(]")


def check_size(fits: int, data: LocalSums) -> None:
    if (size := fits * (data.columns + 1) * data.width) > MAX_COUNT:
        raise ValueError(
            f"{fits:,} fits have {size:,} coefficients in all, and the limit is {MAX_COUNT:,}: "
            "use fewer Cs"
        )


def first_failure(Cs: Vector, results: Sequence[Result]) -> tuple[Result, str]:
    """The result to warn about and its place, among one or more paths laid end to end."""
    first = int(np.argmin([result.success for result in results]))
    count = f"{sum(not result.success for result in results)} of {len(results)}"
    return results[first], f"That was at C={Cs[first % len(Cs)]:g}; {count} fits fell short."


class PathProgress(Progress):
    """One bar that counts the fits of all threads."""

    def __init__(self, verbose: bool | None, total: int) -> None:
        super().__init__(verbose, total)
        self._lock, self._fits, self._started = threading.Lock(), 0, time.perf_counter()

    def add(self, result: Result) -> None:
        with self._lock:
            self._fits += 1
            gap = math.inf if result.gap is None else result.gap
            self.show(self._fits, time.perf_counter() - self._started, result.fun, gap)

    def __enter__(self) -> "PathProgress":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


def follow(fitter: Fitter, Cs: Vector, progress: PathProgress) -> tuple[Array, list[Result]]:
    """Weights of shape (len(Cs), columns + 1, width), and the runs, which go by rising C."""
    data = fitter.sums
    weights = np.empty((len(Cs), data.columns + 1, data.width))
    results: dict[int, Result] = {}
    recent: list[int] = []
    spread = np.append(fitter.statistics.spread, 0)[:, None]
    for index in np.argsort(Cs, kind="stable").tolist():
        if recent and Cs[index] == Cs[recent[-1]]:
            weights[index], results[index] = weights[recent[-1]], results[recent[-1]]
            progress.add(results[index])
            continue
        start = _extrapolate(Cs[recent], weights[recent], Cs[index], spread) if recent else None
        if start is not None and fitter.settings.l1_ratio:
            start[:-1] *= np.sign(start[:-1]) == np.sign(weights[recent[-1], :-1])
        weights[index], results[index] = fitter.solve(float(Cs[index]), start)
        progress.add(results[index])
        recent = [*recent, index][-REMEMBERED:]
    return weights, [results[index] for index in range(len(Cs))]


def _extrapolate(Cs: Vector, weights: Array, C: float, spread: Array) -> Array:
    """A guess at the optimum for `C`, by the rule that would have guessed the last fit best."""
    known, rule = Cs.tolist(), RULES[0]
    with np.errstate(all="ignore"):
        misses = ((weights[:-1] - weights[-1]) * spread).reshape(-1, weights[0].size)
        gram, least = misses @ misses.T, math.inf
        for fits, power in RULES:
            if fits < len(known) and math.inf > C:
                shares = _shares(known[-1 - fits : -1], known[-1], power)
                if (miss := shares @ gram[-fits:, -fits:] @ shares) < least:
                    rule, least = (fits, power), miss
        shares = _shares(known[-rule[0] :], C, rule[1])
        if not np.abs(shares).sum() < MAX_MAGNIFICATION:
            return np.array(weights[-1])
        return np.tensordot(shares, weights[-len(shares) :], 1)


def _shares(Cs: Sequence[float], C: float, power: float) -> Vector:
    """Lagrange's weights at `C`, for a polynomial in ``C**power`` through `Cs`."""
    *nodes, at = (np.array([*Cs, C]) / Cs[-1]) ** power
    factors = [[(at - b) / (a - b) for b in nodes if b is not a] for a in nodes]
    return np.array([math.prod(row) for row in factors], dtype=np.float64)
