"""Warm starts: each fit begins where the fits at smaller C point."""

import math
import threading
import time
from collections.abc import Sequence

import numpy as np

from fastcvx.linear.data.arrays import Array
from fastcvx.linear.data.schema import Schema
from fastcvx.linear.fit import Fitter
from fastcvx.linear.statistics.separation import separation_advice
from fastcvx.solvers.objective import Vector
from fastcvx.solvers.progress import Progress
from fastcvx.solvers.result import Result

# Weights grow as C under a strong L2 penalty, as log C on separable data, and otherwise settle as
# 1/C. A rule is a polynomial through some fits, in that power of C; a tiny power is a logarithm.
RULES = [(1, 1.0), *((fits, power) for fits in (2, 3) for power in (-1.0, -1e-3, 1.0))]
# The longest rule takes three fits, and is judged on a fourth.
REMEMBERED = 4
# Far beyond close fits, a polynomial would only magnify their errors. This much is allowed.
MAX_MAGNIFICATION = 1000


def first_failure(Cs: Vector, results: Sequence[Result], schema: Schema) -> tuple[Result, str]:
    """The result to warn about and its place, among one or more paths laid end to end."""
    first = int(np.argmin([result.success for result in results]))
    count = f"{sum(not result.success for result in results)} of {len(results)}"
    C, advice = Cs[first % len(Cs)], separation_advice(results[first], schema.labels)
    return results[first], f"That was at C={C:g}; {count} fits fell short. {advice}"


class PathProgress(Progress):
    """One bar that counts the fits of all threads."""

    def __init__(self, verbose: bool | None, total: int | None) -> None:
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


class Follower:
    """Fits one data set at one C after another, and remembers its last few optima."""

    def __init__(self, fitter: Fitter, progress: PathProgress) -> None:
        self.fitter, self._progress = fitter, progress
        self._recent: list[tuple[float, Array]] = []

    def fit(self, C: float) -> tuple[Array, Result]:
        """As `Fitter.solve`. It forgets the fits at this C or more."""
        recent, start = [fit for fit in self._recent if fit[0] < C], None
        if recent:
            Cs, known = map(np.array, zip(*recent, strict=True))
            start = _extrapolate(Cs, known, C, np.append(self.fitter.statistics.spread, 0)[:, None])
            if self.fitter.settings.l1_ratio:
                start[:-1] *= np.sign(start[:-1]) == np.sign(known[-1, :-1])
        weights, result = self.fitter.solve(C, start)
        self._recent = [*recent, (C, weights)][-REMEMBERED:]
        self._progress.add(result)
        return weights, result

    def fill(self, Cs: Vector, weights: Array) -> list[Result]:
        """Fit each of `Cs`, from the smallest up, into its place in `weights`."""
        results: dict[int, Result] = {}
        last = None
        for index in np.argsort(Cs, kind="stable").tolist():
            if last is not None and Cs[index] == Cs[last]:
                weights[index], results[index] = weights[last], results[last]
                self._progress.add(results[index])
            else:
                weights[index], results[index] = self.fit(float(Cs[index]))
            last = index
        return [results[index] for index in range(len(Cs))]

    def loss(self, weights: Array) -> float:
        """The mean loss of the rows."""
        sums = self.fitter.sums
        return float(sums.evaluate(weights)[0][-1]) / sums.mass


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
