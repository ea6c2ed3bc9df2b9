"""Of the L1 optima that a full set of dummies allows, the one with the shortest weights.

Such dummies add up to the intercept's column, so a shift of all their weights can be moved into
the intercept. L1 takes any shift that is a weighted median, which for two levels is a whole range.
"""

import numpy as np

from fastcvx._core.caching import cached_property
from fastcvx.linear.data.arrays import Array, Indices
from fastcvx.linear.engine.problem import Problem
from fastcvx.linear.statistics.collinearity import TIE
from fastcvx.linear.statistics.null_space import Gram

# Running sums of shares, over as many as millions of columns, are right to this much.
SLACK = 1e-9


class DummySets:
    """The runs of adjacent penalised dummies whose shares of the rows add up to 1.

    They are found from the columns' moments, so levels and hand-made dummies get the same answer.
    """

    def __init__(self, problem: Problem) -> None:
        self._problem, penalty, statistics = problem, problem.by_column, problem.statistics
        strengths = (problem.scaling.unit > 0) * penalty.factors * penalty.scales
        # A dummy's mean is its mean square, and only those above a half are centred.
        shares = np.where(statistics.center, statistics.center, statistics.spread.clip(0, 1) ** 2)
        self._columns = np.flatnonzero((strengths > 0) & (shares > 0) & (shares < 1))
        self._strengths, totals = strengths[self._columns], _running(shares[self._columns])
        stops = totals.searchsorted(totals + (1 - SLACK))
        whole = np.abs(totals.take(stops, mode="clip") - totals - 1) < SLACK
        self._starts = np.flatnonzero(whole & (stops > np.arange(len(stops)) + 1))
        self._stops = stops[self._starts]

    @cached_property
    def _real(self) -> Indices:
        """The runs that do add up to 1 in every row, by a product with random margins."""
        scaling, columns = self._problem.scaling, self._columns
        probe = np.random.default_rng(0).normal(size=scaling.size)
        sums = Gram(self._problem.sums, scaling).product(probe)[0]
        parts = sums[columns] / scaling.unit[columns] + scaling.center[columns] * sums[-1]
        real, end = [], 0
        for run, (start, stop) in enumerate(zip(self._starts, self._stops, strict=True)):
            own = parts[start:stop]
            if start >= end and abs(own.sum() - sums[-1]) <= TIE * np.abs(own).sum():
                real.append(run)
                end = stop
        return np.array(real, np.intp)

    def shorten(self, weights: Array) -> bool:
        """Shift each set in `weights`, of shape (columns + 1, width). False if none could move."""
        if not len(self._starts):
            return False
        # Zero is the only median unless the other weights carry half of a set's strength.
        every = _running(self._strengths)
        used = _running(self._strengths * weights[self._columns].any(axis=1))
        totals, carried = (each[self._stops] - each[self._starts] for each in (every, used))
        loose = carried >= (0.5 - SLACK) * totals
        if not loose.any() or not len(runs := self._real[loose[self._real]]):
            return False
        sizes = (self._stops - self._starts)[runs]
        firsts, owners = sizes.cumsum() - sizes, np.arange(len(runs)).repeat(sizes)
        places = np.arange(len(owners)) + (self._starts[runs] - firsts)[owners]
        columns, strengths = self._columns[places], self._strengths[places]
        shares, halves = strengths / np.bincount(owners, strengths)[owners], owners[firsts] + 0.5
        for margin in weights.T:
            own = margin[columns]
            order = np.lexsort((own, owners))
            medians = own[order][shares[order].cumsum().searchsorted([halves - TIE, halves + TIE])]
            shifts = (np.bincount(owners, own) / sizes).clip(*medians)
            if (bounds := self._problem.by_column.bounds) is not None:
                most, least = own - bounds[:, columns]
                ends = np.maximum.reduceat(least, firsts), np.minimum.reduceat(most, firsts)
                shifts = shifts.clip(*ends)
            margin[columns] -= shifts[owners]
            margin[-1] += shifts.sum()
        return True


def _running(values: Array) -> Array:
    return np.append(0.0, values.cumsum())
