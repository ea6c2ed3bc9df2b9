"""Dual coordinate ascent on the hinge objective, for wide data with rows of modest length."""

import math

import numpy as np

from fastcvx import _core
from fastcvx._core.threads import split
from fastcvx.linear.data.arrays import Indices
from fastcvx.linear.engine.hinge.objective import HingeObjective
from fastcvx.solvers.methods.dual import Pace, closes
from fastcvx.solvers.objective import Iterates, Vector
from fastcvx.solvers.revisits import worklist

# A step pays this much for its row beyond its values, in the units of `threads.split`.
ROW_WORK = 80
# Sweeps over the rows in play between two looks at all the rows.
SWEEPS = 4
# A row stays in play within this many typical slopes of leaving its bound.
ROOM = 3
# The multiples of the weights that are tried, from the longest down.
STRETCHES = 1 + 0.3 * 0.5 ** np.arange(20)
# The first iterates say little about the pace of the rest, and the gap falls in stairs. So a trial
# lasts this many iterates, and this share of the budget.
TRIAL_ITERATES, TRIAL_SHARE = 3, 0.1


class HingeAscent:
    """Keeps the dual point and the weights that go with it, for a `budget` of whole sweeps."""

    def __init__(self, objective: HingeObjective, squares: Vector, budget: float, seed: int):
        self._objective, self._rng = objective, np.random.default_rng(seed)
        self._squares = squares
        self._duals, self._misses, self._gains = np.zeros((3, len(squares)))
        self._weights, self._spent = np.zeros_like(objective.best.x), 0.0
        closing = closes(lambda: objective.wanted, lambda: self._spent, budget, TRIAL_ITERATES)
        self.pace: Pace = lambda gaps: closing(gaps) or self._spent < TRIAL_SHARE * budget

    def _sweep(self, order: Indices) -> None:
        (loss, signs, costs), basis = self._objective.problem, self._objective.basis
        share = len(order) / len(costs)
        basis.rows.count(share)
        self._spent += share
        for start, stop in split(len(order), 4 * share * basis.rows.work, math.inf):
            _core.linear.hinge_dual_steps(
                *(basis.rows.kernel, order[start:stop], signs, costs, self._squares),
                *(basis.constant**2, loss.bend, loss.top),
                *(self._duals, self._weights, self._misses, self._gains),
            )

    def _revisit(self, rows: Indices) -> None:
        gains, design = self._gains[rows], self._objective.basis.rows
        for hardest, repeats in worklist(gains, design.work / design.rows + ROW_WORK):
            self._sweep(np.tile(self._rng.permutation(rows[hardest]), repeats))
            gains[hardest] = self._gains[rows[hardest]]

    def _in_play(self, rows: Indices) -> Indices:
        """Without the rows that rest at a bound, by more than margins are now moving."""
        loss, duals = self._objective.problem.loss, self._duals[rows]
        slopes, free = self._misses[rows] - loss.bend * duals, (duals > 0) & (duals < loss.top)
        room = ROOM * math.sqrt(slopes[free] @ slopes[free] / (int(free.sum()) or 1))
        return rows[free | np.where(duals > 0, slopes < room, slopes > -room)]

    def _offer(self, x: Vector, margins: Vector) -> None:
        """Dual steps leave half of the support vectors just short of their margin. Each pays its
        whole cost for that, where a slightly longer `x` pays only the row's dual."""
        objective, penalty, lowest, stretch = self._objective, x @ x / 2, math.inf, 1.0
        for trial in STRETCHES:
            if (value := penalty * trial * trial + objective.loss(trial * margins)) > lowest:
                break
            lowest, stretch = value, trial
        if penalty + objective.loss(margins) > lowest * (1 + objective.basis.precision):
            x, margins = stretch * x, stretch * margins
        objective.offer(x, margins, objective.loss(margins))

    def iterates(self) -> Iterates:
        objective, duals, rng = self._objective, self._duals, self._rng
        (loss, _, costs), objective.latest = objective.problem, duals
        everything = rows = np.arange(len(duals))
        while True:
            for _ in range(SWEEPS):
                self._sweep(rng.permutation(rows))
                self._revisit(rows)
                rows = self._in_play(rows)
            x = self._weights.copy()
            x[-1] /= objective.basis.constant or 1
            margins = objective.margins(x)
            self._offer(x, margins)
            gap = objective.best.value - costs @ (duals - loss.bend * duals**2 / 2) + x @ x / 2
            # The weights have gathered rounding step by step, so the proof sums them afresh.
            if gap <= objective.wanted:
                objective.prove(duals, objective.combine(duals))
            objective.best.remaining = float(gap)
            yield objective.best
            self._misses[:] = 1 - margins
            rows = self._in_play(everything)
            self._spent += 1
