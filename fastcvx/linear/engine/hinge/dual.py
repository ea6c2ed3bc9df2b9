"""Dual coordinate ascent on the hinge objective, for wide data with rows of modest length."""

import math

import numpy as np

from fastcvx import _core
from fastcvx._core.threads import split
from fastcvx.linear.data.rows import Indices
from fastcvx.linear.engine.hinge.objective import Hinge
from fastcvx.solvers.objective import Iterates, Vector
from fastcvx.solvers.status import stalled

# After a sweep, this share of the rows, by their last gain, is swept again so many times. Near
# duplicates with different labels undo each other's steps, and are few.
REVISITS = ((0.03, 4), (0.004, 30))
# Sweeps over the rows in play between two looks at all the rows.
SWEEPS = 4
# A row stays in play within this many typical slopes of leaving its bound.
ROOM = 3


class HingeAscent:
    """Keeps the dual point and the weights that go with it.

    Attributes
    ----------
    duals : ndarray of shape (rows,)
    """

    def __init__(self, objective: Hinge, squares: Vector, seed: int) -> None:
        self._objective, self._rng = objective, np.random.default_rng(seed)
        self._squares = squares + objective.constant**2
        self.duals, self._misses, self._gains = np.zeros((3, objective.data.rows))
        objective.latest = self.duals
        self._weights = np.zeros(objective.data.columns + 1)

    def _sweep(self, order: Indices) -> None:
        objective, data = self._objective, self._objective.data
        objective.passes += len(order) / data.rows
        for start, stop in split(len(order), 4 * data.work * len(order) / data.rows, math.inf):
            _core.linear.hinge_dual_steps(
                *(data.design.kernel, order[start:stop], objective.signs, objective.costs),
                *(self._squares, objective.constant**2, objective.squared),
                *(self.duals, self._weights, self._misses, self._gains),
            )

    def _round(self, rows: Indices) -> None:
        """Sweep `rows`, and the hardest of them again."""
        self._sweep(self._rng.permutation(rows))
        for share, repeats in REVISITS:
            count = min(int(share * len(self.duals)) + 2, len(rows))
            rows = rows[np.argpartition(self._gains[rows], -count)[-count:]]
            self._sweep(self._rng.permuted(np.tile(rows, (repeats, 1)), axis=1).ravel())

    def _in_play(self, rows: Indices) -> Indices:
        """Without the rows that rest at a bound, by more than margins are now moving."""
        misses, duals = self._misses[rows], self.duals[rows]
        slopes = misses - duals / 2 * self._objective.squared
        top = math.inf if self._objective.squared else 1
        free = (duals > 0) & (duals < top)
        room = ROOM * math.sqrt(slopes[free] @ slopes[free] / (int(free.sum()) or 1))
        return rows[free | np.where(duals > 0, slopes < room, slopes > -room)]

    def iterates(self, budget: float) -> Iterates:
        """A few sweeps to an iterate, while the gap looks set to close within `budget` passes."""
        objective, history = self._objective, []
        everything = rows = np.arange(objective.data.rows)
        while True:
            for _ in range(SWEEPS):
                if len(rows):
                    self._round(rows)
                    rows = self._in_play(rows)
            x = self._weights.copy()
            x[-1] /= objective.constant or 1
            margins = objective.margins(x)
            objective.offer_stretched(x, margins)
            gain = objective.gain(self.duals)
            gap = objective.best.value - gain + float(x @ x) / 2
            # The weights have gathered rounding step by step, so the proof sums them afresh.
            if gap <= objective.wanted:
                objective.prove(gain, objective.combine(self.duals))
            yield objective.best
            history.append((objective.passes, math.log(max(gap, 1e-300))))
            (passes, then), now = history[len(history) // 2 - 1], history[-1][1]
            to_go = max(now - math.log(max(objective.wanted, 1e-300)), 1)
            if len(history) > 3 and not (then - now) * budget > to_go * (objective.passes - passes):
                return stalled("too slow")
            self._misses[:] = 1 - margins
            rows = self._in_play(everything)
