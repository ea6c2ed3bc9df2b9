"""Epochs of stochastic gradient steps on a linear objective."""

import math

import numpy as np
from scipy.linalg import pinvh
from scipy.linalg.blas import dasum

from fastcvx import _core
from fastcvx._core.threads import map_blocks, split
from fastcvx.linear.engine.dual import DualEpochs
from fastcvx.linear.engine.metric import bound_diagonal, bound_matrix, is_full
from fastcvx.linear.engine.problem import BLUR, MARGIN_ROUNDING, Evaluation, Problem
from fastcvx.solvers.factor import FLAT
from fastcvx.solvers.objective import Point, Schedule, Vector

# The metric of even columns comes from this many rows for each, and at least so many in all. The
# step size is halved when it is too long, so the metric's eigenvalue need only be rough.
ROWS_PER_COLUMN, LEAST_ROWS, ROUGH = 50, 20_000, 0.2
# A batch of fewer rows cannot fill the vector units.
LEAST_BATCH = 16
# A batch is at least this many runs of adjacent rows, in case they are sorted. These are the
# longest runs, for rows that are stored whole and for columns.
LEAST_RUNS, ROW_RUN, COLUMN_RUN = 4, 32, 256
# An implicit epoch skips the rows whose gap is under this share of the mean. They are often most of
# the rows, and hold about a twentieth of the gap.
SETTLED = 0.3


class StochasticEpochs:
    """Mini-batch steps in the fixed metric, with the anchor's gradient as a control variate.

    The control variate lets one constant step reach any accuracy. A batch is just large enough to
    pay for the update of all the weights, so sparse data needs no lazy bookkeeping.
    """

    def __init__(self, problem: Problem, seed: int) -> None:
        data, size = problem.sums.local, problem.scaling.size
        if data is None or data.kernel is None:
            raise ValueError("solver='sgd' needs rows in memory, and a loss that has a kernel")
        self._problem, self._data = problem, data
        sample = max(ROWS_PER_COLUMN * size, LEAST_ROWS)
        sampled = data.rows > 4 * sample and problem.statistics.even
        part = data.sample(sample, seed) if sampled else data
        if is_full(problem):
            self._inverse = np.ascontiguousarray(pinvh(bound_matrix(problem, part), rtol=FLAT))
            update_work, trace = size * size + 8.0 * size, float(size)
        else:
            self._inverse = 1 / bound_diagonal(problem, part, seed, ROUGH)[None]
            update_work = 3.0 * size
            trace = float(self._inverse.sum()) * data.mass / data.width / 4
        batch = math.ceil(2 * update_work * data.rows / data.design.work)
        batch = min(max(LEAST_BATCH, batch), data.rows)
        longest = ROW_RUN if data.design.row_major else COLUMN_RUN
        self._run_length = max(1, min(batch // LEAST_RUNS, longest))
        self._batch_runs = max(1, batch // self._run_length)
        # In the metric the smoothness is 1, and a batch adds trace/batch of variance to it.
        self.schedule = Schedule(1 / (1 + trace / batch))

    def epoch(
        self, x: Vector, step: float, anchor: Point, rng: np.random.Generator
    ) -> tuple[Vector, Vector]:
        problem, data = self._problem, self._data
        data.design.count()
        runs = rng.permutation(np.arange(0, data.rows, self._run_length))
        batches = -(-len(runs) // self._batch_runs)
        anchor_gradient = anchor.gradient - problem.ridge * anchor.x
        x, total = x.copy(), np.zeros_like(x)
        for first, last in split(batches, 2 * data.work, math.inf):
            _core.linear.stochastic_steps(
                *(data.kernel, problem.scaling.frame),
                runs[first * self._batch_runs : last * self._batch_runs],
                *(
                    self._run_length,
                    self._batch_runs,
                    step,
                    np.asarray(anchor.cache.state),
                    anchor_gradient,
                ),
                *(problem.ridge, *(problem.kinks or (None, None)), self._inverse, x, total),
            )
        return x, total / batches


class ImplicitEpochs(DualEpochs):
    """Dual steps as epochs: each is an implicit stochastic gradient step, whose control variate is
    the row's last residual. They need no gradient, and their dual point proves the gap."""

    # These steps size themselves. Any decay tells `sgd` not to adjust them.
    schedule = Schedule(1.0, decay=1.0)
    _measured = False

    def epoch(
        self, x: Vector, step: float, anchor: Point, rng: np.random.Generator
    ) -> tuple[Vector, Vector]:
        self._measured = not len(anchor.gradient)
        self._full_sweep(anchor, rng)
        x = self._problem.scaling.from_weights(self._weights)
        return x, x

    def _visit_all(self, rng: np.random.Generator) -> None:
        least = SETTLED * self._gaps.mean() * self._measured
        self._sweep(rng.permutation(np.flatnonzero(~(self._gaps < least))))

    def without_gradient(self, x: Vector) -> Point | None:
        """The point from half a pass, unless it needs the care of `Problem.evaluate`."""
        problem, sums = self._problem, self._sums
        blur = MARGIN_ROUNDING * problem.largest_reach * float(dasum(x))
        if self._dual is None or not (blur <= BLUR and dasum(x[: problem.weighted])):
            return None
        state = np.empty((sums.width, sums.rows))
        terms = problem.scaling.to_weights(x), self._dual, state, self._gaps

        def add(block: tuple[int, int]) -> float:
            return _core.linear.loss_and_gaps(sums.kernel, *block, *terms)

        sums.design.count(0.5)
        loss = problem.by_column.l2 * sum(map_blocks(add, split(sums.rows, sums.work)))
        value = loss + problem.penalty.value(x)
        return Point(x, value, np.zeros(0), cache=Evaluation(loss, state, blur))
