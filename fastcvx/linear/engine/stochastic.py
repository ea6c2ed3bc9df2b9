"""Epochs of stochastic gradient steps on a linear objective."""

import math
from typing import TYPE_CHECKING

import numpy as np
from scipy.linalg import pinvh

from fastcvx import _core
from fastcvx._core.threads import split
from fastcvx.linear.engine.metric import bound_diagonal, bound_matrix, is_full
from fastcvx.linear.likelihood import Likelihood
from fastcvx.solvers.objective import Point, Schedule, Vector

if TYPE_CHECKING:
    from fastcvx.linear.engine.objective import LinearObjective


class StochasticEpochs:
    """Mini-batch steps in the fixed metric, with the anchor's gradient as a control variate.

    The control variate lets one constant step reach any accuracy. A batch is just large enough to
    pay for the update of all the weights, so sparse data needs no lazy bookkeeping.
    """

    def __init__(self, objective: "LinearObjective") -> None:
        self._objective = objective
        data, size = objective.data, objective.scaling.size
        assert isinstance(data, Likelihood)
        self._data = data
        sample = max(50 * size, 20_000)
        part = data.sample(sample, objective.seed) if data.rows > 4 * sample else data
        if not objective.statistics.even:
            part = data
        if is_full(objective):
            self._inverse = np.ascontiguousarray(pinvh(bound_matrix(objective, part), rtol=1e-13))
            update_work, trace = size * size + 8.0 * size, float(size)
        else:
            self._inverse = 1 / bound_diagonal(objective, part, 0.2)[None]
            update_work = 3.0 * size
            trace = float(self._inverse.sum()) * data.mass / data.width / 4
        batch = min(max(16, math.ceil(2 * update_work * data.rows / data.design.work)), data.rows)
        self._run_length = max(1, min(batch // 4, 32 if data.design.row_major else 256))
        self._batch_runs = max(1, batch // self._run_length)
        # In the metric the smoothness is 1, and a batch adds trace/batch of variance to it.
        self.schedule = Schedule(1 / (1 + trace / batch))

    def epoch(
        self, x: Vector, step: float, anchor: Point, rng: np.random.Generator
    ) -> tuple[Vector, Vector]:
        objective, data = self._objective, self._data
        objective.passes += 1
        runs = rng.permutation(np.arange(0, data.rows, self._run_length))
        batches = -(-len(runs) // self._batch_runs)
        anchor_gradient = anchor.gradient - objective.ridge * anchor.x
        x, total = x.copy(), np.zeros_like(x)
        for first, last in split(batches, 2 * data.work, math.inf):
            _core.linear.stochastic_steps(
                *(data.kernel, objective.scaling.frame),
                runs[first * self._batch_runs : last * self._batch_runs],
                *(self._run_length, self._batch_runs, step, anchor.cache.state, anchor_gradient),
                *(objective.ridge, objective.lasso, self._inverse, x, total),
            )
        return x, total / batches
