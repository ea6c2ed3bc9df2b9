"""A quadratic model for proximal Newton on compact columns, for large working sets."""

import math

import numpy as np

from fastcvx import _core
from fastcvx._core.threads import MAX_BLOCK_WORK, checkpoint, map_blocks, split
from fastcvx.linear.data.arrays import Indices
from fastcvx.linear.data.column_copy import GROWTH, ColumnCopy
from fastcvx.linear.engine import forecast
from fastcvx.linear.engine.problem import Problem
from fastcvx.linear.engine.proof import USUAL_ODDS
from fastcvx.solvers.methods.prox_newton import CoordinateModel
from fastcvx.solvers.objective import Point
from fastcvx.solvers.penalty import Kinks

# A rare column's few rows may have no curvature yet, so a step lets each coordinate move a margin
# by at most 1 over the damping. That starts at the most, as many of them move at once. It eases to
# the least after whole steps, and stiffens after those that were cut.
MOST_DAMPING, LEAST_DAMPING, EASING, STIFFENING = 0.6, 0.02, 0.6, 3
# Rows below this share of the mean curvature are sampled. They may be all that bends a flat valley,
# so the share falls by the second factor after each step that was cut.
NEGLIGIBLE, FINER = 3e-3, 0.03
# A model is done once a round adds this share to its fall. After so many a new one serves better.
ACCURACY, MAX_ROUNDS = 0.008, 100
# It is also done once its own gap is this share of the wanted one. That shrinks by the second
# factor each time that the run goes on even so.
GAP_SHARE, DISTRUST = 0.6, 3


class ColumnModel(CoordinateModel):
    """The Hessian on the pairs of a row and a class that carry it. `load` starts each step's model.

    Attributes
    ----------
    rounds : int
        The sweeps that a model is expected to take, by the last one that had no Gram matrices.
    spent : float
        The cost of this run's models so far, in the units of `threads.split`.
    """

    def __init__(self, copy: ColumnCopy) -> None:
        self.copy, self._room = copy, np.empty(0, np.float32)
        self.rounds, self.spent, self._seed = forecast.USUAL_ROUNDS, 0.0, 0
        self._damping, self._gap_share, self._negligible = MOST_DAMPING, GAP_SHARE, NEGLIGIBLE

    def next_run(self) -> None:
        self._damping, self._gap_share, self.spent = LEAST_DAMPING, GAP_SHARE, 0.0

    def overshot(self) -> None:
        self._damping = min(self._damping * STIFFENING, MOST_DAMPING) / EASING
        self._negligible *= FINER

    def load(
        self, problem: Problem, point: Point, chosen: Indices, kinks: Kinks, wanted: float
    ) -> None:
        sums = problem.sums.local
        assert sums is not None
        self._damping = max(self._damping * EASING, LEAST_DAMPING)
        self._problem, self._seed = problem, self._seed + 1
        self._stop = ACCURACY, self._gap_share * wanted, USUAL_ODDS * point.cache.loss
        positions, classes = np.divmod(chosen, sums.width)
        arrays = self.copy.arrays(problem.scaling, positions)
        self._sides = np.bincount(classes, minlength=sums.width)
        lengths = self.copy.lengths if sums.design.dense else None
        sampling = lengths, forecast.model_rows(sums, self._sides), self._negligible, self._seed
        factors = sums.hessian_factors(point.cache.state)
        self._pairs = pairs = _core.lasso.Pairs(*factors, *sampling)
        terms = point.x, point.gradient, problem.ridge, *kinks, self._damping, arrays
        self._columns = columns = _core.lasso.Columns(pairs, chosen, *terms)
        if columns.entries >= len(self._room):  # It is kept, as fresh pages are slow.
            self._room = np.empty(int(GROWTH * columns.entries) + 1, np.float32)
        columns.lay_out(self._room)
        parts = len(split(len(chosen), forecast.FILL_WORK * columns.work, 2 * sums.rows))
        map_blocks(lambda part: columns.fill(part, parts), range(parts))
        self.x = point.x[chosen]

    def minimise(self) -> None:
        """Each class gets a Gram matrix, once sweeps have cost as much."""
        descent = _core.lasso.Descent(self._columns, self._problem.scaling.intercept)
        terms = self._columns.work, self._sides, self._pairs.count / len(self._sides)
        patience = forecast.rounds_per_gram(*terms)
        sweeps = self.rounds <= patience or patience >= MAX_ROUNDS
        swept = sweeps and self._run(descent, min(patience, MAX_ROUNDS))
        if swept or patience >= MAX_ROUNDS:
            self.rounds = descent.rounds
        else:
            self.rounds = max(self.rounds, 2 * descent.rounds)
            descent.make_room_for_grams()
            map_blocks(descent.form_gram, range(len(self._sides)))
            self._run(descent, MAX_ROUNDS)
        descent.result(self.x)
        self.spent += self._columns.work * (
            forecast.FILL_WORK + forecast.ROUND_WORK * descent.rounds
        )
        if descent.gap < self._stop[1]:
            self._gap_share /= DISTRUST

    def _run(self, descent: "_core.lasso.Descent", rounds: float) -> bool:
        batch = MAX_BLOCK_WORK / (forecast.ROUND_WORK * self._columns.work)
        while descent.rounds < rounds:
            checkpoint()
            if descent.run(math.ceil(min(rounds - descent.rounds, batch)), *self._stop):
                return True
        return False
