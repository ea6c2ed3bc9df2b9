"""Of the L1 optima that copies of a column or a full set of dummies allow, the shortest one.

Such dummies add up to the intercept's column, so a shift of all their weights can be moved into
the intercept. L1 takes any shift that is a weighted median, which for two levels is a whole range.
"""

import functools

import numpy as np

from fastcvx._core.caching import cached_property
from fastcvx.linear.data.arrays import Array, Indices
from fastcvx.linear.engine.problem import Problem
from fastcvx.linear.statistics.collinearity import TIE
from fastcvx.linear.statistics.null_space import Gram
from fastcvx.solvers.objective import Point, Vector

# Running sums of shares, over as many as millions of columns, are right to this much.
SLACK = 1e-9


class Copies:
    """The columns that are equal, or equal and opposite. L1 is indifferent to how they share.

    They have tied gradients, so only a fit with ties pays for the pass that marks each column by
    its product with random margins. A path pays for it once.
    """

    def __init__(self) -> None:
        self._marked: tuple[Indices, Indices, Array] | None = None
        self._asked = False

    def shared(self, problem: Problem, point: Point) -> Vector:
        """The weights of `point`, spread evenly. Columns that one huge row dominates tie too, so
        the margins may move by `TIE` times the change."""
        if self._marked is not None and not len(self._marked[0]):
            return point.x
        assert problem.kinks is not None
        width, first = problem.sums.width, problem.weighted
        by_column, lasso = point.x.reshape(-1, width), problem.kinks.lasso[:first:width]
        slopes = functools.reduce(np.maximum, np.abs(point.gradient[:first]).reshape(-1, width).T)
        if self._marked is None:
            near = np.flatnonzero((slopes > lasso / 2) & (lasso > 0))
            if not (self._asked or by_column[near[_groups(slopes[near])[0]]].any()):
                self._asked = True
                return point.x
            self._marked = _mark(problem, lasso)
        columns, groups, signs = self._marked
        # Among very many columns, two marks may tie by chance.
        places = np.flatnonzero(np.bincount(groups, by_column[columns].any(axis=1))[groups])
        own = slopes[columns[places]]
        leaders = slopes[columns[groups.searchsorted(groups[places])]]
        places = places[~np.isin(groups[places], groups[places[np.abs(own - leaders) > TIE * own]])]
        if not len(places):
            return point.x
        columns, groups, signs, x = columns[places], groups[places], signs[places], by_column.copy()
        firsts, sizes = np.unique(groups, return_index=True, return_counts=True)[1:]
        means = np.add.reduceat(signs * x[columns], firsts) / sizes[:, None]
        x[columns] = signs * means.repeat(sizes, axis=0)
        return problem.feasible(x.ravel())


def _mark(problem: Problem, lasso: Vector) -> tuple[Indices, Indices, Array]:
    """The columns whose marks tie, their rising groups and their signs."""
    probe = np.random.default_rng(0).normal(size=problem.scaling.size)
    marks = Gram(problem.sums, problem.scaling).product(probe)[0][: len(lasso)]
    # By their lasso, because L1 does prefer the larger of two columns that differ by a factor.
    columns, groups = _groups(np.where(lasso > 0, np.abs(marks) / lasso, 0.0))
    return columns, groups, np.sign(marks[columns])[:, None]


def _groups(keys: Vector) -> tuple[Indices, Indices]:
    """The places of the positive keys that tie with another up to rounding, and their groups."""
    order = np.argsort(keys, kind="stable")
    groups = np.cumsum(np.diff(keys[order], prepend=0) > TIE * keys[order], dtype=np.intp)
    tied = (np.bincount(groups)[groups] > 1) & (groups > 0)
    return order[tied], groups[tied]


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
