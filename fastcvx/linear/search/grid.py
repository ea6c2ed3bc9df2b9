"""The values of C: those that the user gives, or a walk that takes them from the data.

The walk starts at the strongest useful penalty and takes even steps until it is at rest: the
deviance has stopped changing, or the held-out scores have passed their best. That may be only a
plateau, on which columns in small units still wait their turn. So it scouts on in strides, as far
as the C that frees the last of them. If a stride finds more, it walks on from there. The scouts
beyond its last find are dropped.
"""

import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastcvx._checks import check_number
from fastcvx.linear.data.arrays import Array
from fastcvx.linear.data.inputs import MAX_COUNT
from fastcvx.linear.fit import MAX_MASS, Fitter
from fastcvx.linear.search.choice import best_place, mean_and_error, scored_folds
from fastcvx.linear.sums import Sums
from fastcvx.solvers.objective import Vector
from fastcvx.solvers.result import Result

# A longer grid is surely a mistake, and checking it alone would take seconds.
MAX_GRID = 100_000
# Steps for each tenfold fall in the size of the columns that the penalty lets in. That size goes as
# 1/C under L1, and as 1/√C under L2. Near its best, a held-out loss moves well under 1% in a step.
STEPS_PER_DECADE = 10
# The first C is this share of the threshold, so that rounding leaves no trace of a coefficient.
INSIDE = 1 - 1e-9
# Change is judged over this many steps, and scouts stride as far. The valley that a column makes in
# the held-out loss, before noise of its own size follows it in, is about twice as wide.
STRIDE = 5
# A curve is flat if a stride moves it by under this share. It nears its limit as 1/C or faster, so
# less than that is left.
FLAT = 1e-3
# With this share of the first deviance left, the classes are as good as separated, as in glmnet.
SATURATED = 1e-3
# A change below this share of the first deviance is lost in the error of the fits.
UNSEEN = 1e-8
# A score is clearly past its best once it is this many standard errors below it.
CLEARLY = 2
# Up to this many columns, their Gram matrix costs no more than a few fits.
NARROW = 300
# Its eigenvalues under this are rounding, and mark columns that depend on each other exactly.
LEAST_EIGENVALUE = 1e-13


def check_values(name: str, values: Any, high: float, ends: str) -> Vector:
    """A non-empty list of numbers between 0 and `high`."""
    items = np.asarray(values, dtype=object)
    if items.ndim != 1 or not 0 < len(items) <= MAX_GRID:
        raise ValueError(f"{name} must be a list of 1 to {MAX_GRID:,} numbers, not {values!r:.80}")
    checked = (check_number(f"{name}[{i}]", v, 0, high, ends=ends) for i, v in enumerate(items))
    return np.fromiter(checked, np.float64)


def check_grid(Cs: Any) -> Vector | None:
    if Cs is None:
        return None
    if isinstance(Cs, numbers.Integral):
        return np.logspace(-4, 4, int(check_number("Cs", Cs, 1, MAX_GRID, ends="[]")))
    return check_values("Cs", Cs, math.inf, "(]")


def check_size(fits: int, data: Sums) -> None:
    if (size := fits * (data.columns + 1) * data.width) > MAX_COUNT:
        raise ValueError(
            f"{fits:,} fits have {size:,} coefficients in all, and the limit is {MAX_COUNT:,}: "
            "use fewer Cs"
        )


class Step(NamedTuple):
    """What the fits at one C showed.

    Attributes
    ----------
    results : list of Result
    losses : ndarray of shape (n_l1_ratios,)
        The mean training loss.
    scores : ndarray of shape (n_scorers, n_folds, n_l1_ratios)
        Held-out scores, of which the first chooses. A path has none.
    """

    results: list[Result]
    losses: Vector
    scores: Array = np.zeros((0, 1, 1))


Fits = Callable[[float], tuple[Array, Step]]


def walk(fitters: Sequence[Fitter], fits: Fits) -> tuple[Vector, Array, list[Step]]:
    """A rising grid for `fitters`, one for each l1_ratio; and what `fits` gave at each C of it."""
    trail = _Trail(fitters, fits)
    trail.add(0)
    if trail.moves:
        _ascend(trail, np.array([_freeing(fitter) for fitter in fitters]))
        _descend(trail)
    return trail.Cs(), trail.weights(), trail.steps


class _Trail:
    """The fits so far, in the order of their places, which count steps from the first C."""

    def __init__(self, fitters: Sequence[Fitter], fits: Fits) -> None:
        self._fits, self._sums = fits, fitters[0].sums
        firsts = [INSIDE * first for first in map(Fitter.strongest, fitters) if first is not None]
        power = 1 if any(fitter.settings.l1_ratio for fitter in fitters) else 2
        self._factor, self.moves = 10 ** (power / STEPS_PER_DECADE), bool(firsts)
        # Each fold's share of the mass has to stay within the limits too.
        room = MAX_MASS / self._sums.rows / self._factor**STRIDE
        self._limits = 1 / room / self._sums.mass, room / self._sums.mass
        if min(firsts, default=0.0) > self._limits[1]:
            raise ValueError("X's columns are too small for any C to fit: pass standardize=True")
        self._first = float(np.clip(min(firsts, default=1.0), *self._limits))
        self.places: list[int] = []
        self.steps: list[Step] = []
        self._shape: tuple[int, ...] = ()
        self._weights = bytearray()  # It grows in place, where a stack of arrays would be a copy.

    def Cs(self) -> Vector:
        return np.asarray(self._first * self._factor ** np.array(self.places))

    def weights(self) -> Array:
        return np.frombuffer(self._weights).reshape(-1, *self._shape)

    def has_room(self) -> bool:
        return self._limits[0] <= self.Cs()[0] and self.Cs()[-1] <= self._limits[1]

    def add(self, place: int) -> None:
        """Fit at a `place` beyond either end."""
        weights, step = self._fits(self._first * self._factor**place)
        check_size((len(self.steps) + 1) * len(step.results), self._sums)
        index = 0 if place < 0 else len(self.steps)
        self.places.insert(index, place)
        self.steps.insert(index, step)
        self._weights[index * weights.nbytes : index * weights.nbytes] = weights.data
        self._shape = weights.shape

    def keep(self, count: int) -> None:
        del self._weights[count * len(self._weights) // len(self.steps) :]
        del self.places[count:], self.steps[count:]

    def scores(self) -> Array:
        """Of shape (n_scorers, n_folds, n_l1_ratios, n_Cs)."""
        return np.stack([step.scores for step in self.steps], axis=-1)


def _ascend(trail: _Trail, freeing: Vector) -> None:
    """Go towards weaker penalties. `freeing` has the C that each l1_ratio's scouts must reach."""
    rested, found = None, STRIDE
    while trail.has_room():
        place = trail.places[-1] + (1 if rested is None else STRIDE)
        trail.add(place)
        if place < found:
            continue
        resting, saturated = _judge(trail)
        if resting.all():
            rested = rested or len(trail.steps)
            if (saturated | (trail.Cs()[-1] >= freeing)).all():
                break
        elif rested is not None:
            trail.keep(len(trail.steps) - 1)
            rested, found = None, place
    trail.keep(rested or len(trail.steps))


def _descend(trail: _Trail) -> None:
    """Go towards stronger penalties, while the best score is at that edge and the fits differ."""
    while len(scores := trail.scores()) and trail.has_room():
        if (best := best_place(scores[0])) is None or best[1]:
            return
        change = 1 - trail.steps[1].losses[best[0]] / trail.steps[0].losses[best[0]]
        if not change > FLAT**2:
            return
        trail.add(trail.places[0] - (1 if change > FLAT else STRIDE))


def _judge(trail: _Trail) -> tuple[Any, Any]:
    """For each l1_ratio, whether the last stride left it at rest, and whether it separates."""
    back = int(np.searchsorted(trail.places, trail.places[-1] - STRIDE, "right")) - 1
    first, before, loss = (trail.steps[index].losses for index in (0, back, -1))
    saturated = loss <= SATURATED * first
    flat = before - loss <= np.maximum(FLAT * np.minimum(first - loss, loss), UNSEEN * first)
    rising, passed = np.zeros(len(loss), bool), np.full(len(loss), len(trail.steps[0].scores) > 0)
    with np.errstate(all="ignore"):
        for scores in trail.scores():
            for ratio, curves in enumerate(scores[scored_folds(scores)].swapaxes(0, 1)):
                rises, falls = _trend(curves, back)
                rising[ratio] |= rises
                passed[ratio] &= falls
    # Some scores rise for as long as the weights grow, which on separable data is for ever.
    rising &= loss > UNSEEN * first
    return (flat | saturated | passed) & ~rising, saturated


def _trend(curves: Array, back: int) -> tuple[bool, bool]:
    """Whether the folds' mean score has risen since `back`, and whether it is past its best."""
    means = curves.sum(axis=0)
    if not len(curves) or not len(finite := means[np.isfinite(means)]):
        return False, False
    best = int(np.nanargmax(means))
    # One wild fold makes the error of the fall as large as the fall, but spares that of the best.
    both = np.c_[curves[:, best] - curves[:, -1], curves[:, best]]
    (fall, _), errors = mean_and_error(both, np.ones(len(curves)))
    rises = means[-1] - means[back] > FLAT * np.ptp(finite)
    return bool(rises), bool(best <= back and fall > CLEARLY * errors.min())


def _freeing(fitter: Fitter) -> float:
    """The C at which the penalty lets even noise into the smallest column, or into the smallest
    difference of columns if there are few.

    A column of deviation 1 has a curvature of about ``mass·v``, where v is the share of the rarest
    class, and noise gives it a gradient of ``mass·√(v/rows)``. A column whose rows weigh less
    than one mean row can change next to nothing, so it counts as if they weighed that much.
    """
    sums, statistics = fitter.sums, fitter.statistics
    penalty = fitter.problem(1 / sums.mass).by_column
    used = (statistics.spread > 0) & (True if penalty.held is None else ~penalty.held)
    least, rarest = 1.0, sums.class_mass.min() / sums.mass
    if sums.local is not None and sums.columns <= NARROW:
        shares = np.full(sums.rows, sums.local.terms.costs / sums.mass)
        spectrum = np.linalg.eigvalsh(sums.local.design.gram(statistics.scaling(), shares))
        least = spectrum[spectrum > LEAST_EIGENVALUE].min(initial=least)
    _, square, size = sums.moments(statistics.scaling())[:, : sums.columns]
    with np.errstate(all="ignore"):
        spread = statistics.spread * np.fmax(square / size / math.sqrt(sums.rows), 1)
        grips = penalty.scales / spread / math.sqrt(least * rarest)
        needed = penalty.factors * grips * (penalty.l1 * math.sqrt(sums.rows) + penalty.l2 * grips)
        return float(needed[used].max(initial=0.0) / sums.mass)
