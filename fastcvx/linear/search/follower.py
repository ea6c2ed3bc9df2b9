"""Warm starts: each fit begins where the fits at smaller C point."""

import functools
import itertools
import math
import threading
import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastcvx.linear.data.arrays import Array, Indices
from fastcvx.linear.data.schema import Schema
from fastcvx.linear.engine.memory import Memory
from fastcvx.linear.fit import Fitter
from fastcvx.linear.search.screen import Screen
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
# Slopes are guessed too if the last three fits are within this factor of the next C.
MAX_SPAN = 3
# After so many fits on a part of the columns have failed, one is made on all of them.
MAX_TRIES = 3
EVERY = slice(None)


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


class Fit(NamedTuple):
    C: float
    weights: Array
    slopes: Array | None = None


class Follower:
    """Fits one data set at one C after another, and remembers its last few optima.

    Those are on the columns that it fits, which a `Screen` may cut down to a part.
    """

    def __init__(self, fitter: Fitter, progress: PathProgress) -> None:
        self.fitter, self._progress = fitter, progress
        fitter.prepare_for_path()
        self._screen, self._passes = Screen.of(fitter), 0.0
        self._part, self._memory = fitter, Memory()
        self._places: Indices | slice = EVERY
        self._recent: list[Fit] = []

    def fit(self, C: float) -> tuple[Array, Result]:
        """As `Fitter.solve`. It forgets the fits at this C or more."""
        self._recent, screen = [fit for fit in self._recent if fit.C < C], self._screen
        for tries in itertools.count():
            if screen is not None:
                self._choose(screen, C, tries)
            start, slopes = self._guess(C) if self._recent else (None, None)
            weights, result = self._part.solve(C, start, self._memory, slopes)
            whole = self._part is self.fitter
            if screen is None or (screen.holds(C, self._memory) and (result.success or whole)):
                break
        self._recent = [*self._recent, Fit(C, weights, self._memory.slopes)][-REMEMBERED:]
        if not whole:
            weights = self.fitter.widened(self._places, weights, result)
        passes = self.fitter.sums.passes
        result.passes, self._passes = passes - self._passes, passes
        self._progress.add(result)
        return weights, result

    def _choose(self, screen: Screen, C: float, tries: int) -> None:
        """Go on with the columns that a fit at `C` needs, after so many `tries` in vain."""
        before, whole = screen.columns, functools.partial(self.fitter.widened, self._places)
        if self._recent and tries < MAX_TRIES:
            screen.choose(C, lambda: whole(self._recent[-1].weights))
        if not self._recent or (tries and screen.columns is before):
            screen.columns = None
        if (columns := screen.columns) is not before:
            places = EVERY if columns is None else np.append(columns, -1)
            self._recent = [Fit(fit.C, whole(fit.weights)[places]) for fit in self._recent]
            self._part = self.fitter if columns is None else self.fitter.narrowed(columns)
            self._places, self._memory = places, Memory()

    def _guess(self, C: float) -> tuple[Array, Array | None]:
        """The weights at `C`, and after close L1 fits their slopes too."""
        Cs, known, slopes = zip(*self._recent, strict=True)
        if len(Cs) > 2 and MAX_SPAN * Cs[-3] > C and all(each is not None for each in slopes[-3:]):
            with np.errstate(all="ignore"):
                a, b, c = _lagrange(list(np.log(Cs[-3:]) - math.log(C)), 0.0)
            if abs(a) + abs(b) + abs(c) < MAX_MAGNIFICATION:
                start, guess = (a * at[-3] + b * at[-2] + c * at[-1] for at in (known, slopes))
                return start, guess
        spread = np.append(self._part.statistics.spread, 0)[:, None]
        start = _extrapolate(np.array(Cs), np.array(known), C, spread)
        if self.fitter.settings.l1_ratio:
            start[:-1] *= np.sign(start[:-1]) == np.sign(known[-1][:-1])
        return start, None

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

    def loss(self) -> float:
        """The mean loss of the rows at the latest fit."""
        return self._memory.loss / self.fitter.sums.mass


def _extrapolate(Cs: Vector, weights: Array, C: float, spread: Array) -> Array:
    """A guess at the optimum for `C`, by the rule that would have guessed the last fit best."""
    with np.errstate(all="ignore"):
        to_last, to_next = _rules(tuple((np.append(Cs, C) / Cs[-1]).astype(np.float32).tolist()))
        misses = ((weights - weights[-1]) * spread).reshape(len(Cs), -1)
        errors = ((to_last @ (misses @ misses.T)) * to_last).sum(axis=1)
        shares = to_next[np.argmin(np.where(errors < math.inf, errors, math.inf))]
        return np.asarray(shares @ weights.reshape(len(Cs), -1)).reshape(weights.shape[1:])


@functools.lru_cache(maxsize=16)
def _rules(Cs: tuple[float, ...]) -> Array:
    """Each rule's shares of the known fits, in a guess at the last of them and in one at the next.

    `Cs` ends with those two, rounded so that an even grid gives the same ones at every step.
    """
    known = len(Cs) - 1
    rules = np.zeros((2, len(RULES), known))
    rules[:, :, -1], rules[0] = 1, np.nan
    for rule, (fits, power) in enumerate(RULES):
        if fits < known and Cs[-1] < math.inf:
            rules[0, rule] = np.pad(_shares(Cs[-2 - fits : -1], power), (known - fits - 1, 1))
            if np.abs(shares := _shares(Cs[-1 - fits :], power)).sum() < MAX_MAGNIFICATION:
                rules[1, rule, -fits:] = shares
    return rules


def _shares(Cs: Sequence[float], power: float) -> Vector:
    """Lagrange's weights at the last of `Cs`, for a polynomial in ``C**power`` through the rest."""
    *nodes, at = np.array(Cs) ** power
    return np.array(_lagrange(nodes, at), dtype=np.float64)


def _lagrange(nodes: Sequence[float], at: float) -> list[float]:
    return [math.prod((at - b) / (a - b) for b in nodes if b is not a) for a in nodes]
