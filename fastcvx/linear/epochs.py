"""Passes that update the weights as they go: stochastic gradients and dual coordinate ascent."""

import math
from typing import TYPE_CHECKING

import numpy as np
from scipy.linalg import pinvh

from fastcvx import _core
from fastcvx._core.threads import split
from fastcvx.linear.design import Array
from fastcvx.linear.metric import bound_diagonal, bound_matrix, is_full
from fastcvx.linear.scaling import Scaling
from fastcvx.solvers.objective import Point, Schedule, Vector

if TYPE_CHECKING:
    from fastcvx.linear.objective import LinearObjective


class StochasticEpochs:
    """Mini-batch steps in the fixed metric, with the anchor's gradient as a control variate.

    The control variate lets one constant step reach any accuracy. A batch is just large enough to
    pay for the update of all the weights, so sparse data needs no lazy bookkeeping.
    """

    def __init__(self, objective: "LinearObjective") -> None:
        self._objective = objective
        data, size = objective.data, objective.scaling.size
        sample = max(50 * size, 20_000)
        part = data.sample(sample, objective.seed) if data.rows > 4 * sample else data
        if not objective.statistics.even:
            part = data
        if is_full(objective):
            self._inverse = np.ascontiguousarray(pinvh(bound_matrix(objective, part), rtol=1e-13))
            update_work, trace = size * size + 8.0 * size, float(size)
        else:
            self._inverse = 1 / bound_diagonal(objective, part, 0.2)[None]
            update_work = 12.0 * size
            trace = float(self._inverse.sum()) * data.mass / data.width / 4
        batch = min(max(16, math.ceil(2 * update_work * data.rows / data.design.work)), data.rows)
        self._run_length = max(1, min(batch // 4, 32 if data.design.row_major else 256))
        self._batch_runs = max(1, batch // self._run_length)
        # In the metric the smoothness is 1, and a batch adds trace/batch of variance to it.
        self.schedule = Schedule(1 / (1 + trace / batch))

    def run(
        self, x: Vector, step: float, anchor: Point, rng: np.random.Generator
    ) -> tuple[Vector, Vector]:
        objective, data = self._objective, self._objective.data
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


class DualEpochs:
    """Dual coordinate ascent for an L2 penalty, in the user's units.

    A free intercept would tie all the dual variables together, so it is held by a proximal term
    around its last value instead, which is the method of multipliers.

    Attributes
    ----------
    coupling : float
        The mean of ``cᵢ·‖xᵢ‖²/l2``. The epochs needed grow with it, times the typical curvature.
    """

    def __init__(self, objective: "LinearObjective") -> None:
        self._objective, data = objective, objective.data
        self._data = data.with_strength(data.strength / objective.l2)
        self._squares = data.row_squares(Scaling.identity(data.columns))
        objective.passes += 1
        typical = float(np.average(self._squares, weights=data.weights))
        self.coupling = typical * self._data.mass / data.rows
        self._intercept_square = 0.1 * (typical or 1) * objective.scaling.intercept
        self._dual: Array | None = None

    def _start(self, point: Point) -> Array:
        """The dual point on the way from the labels to the probabilities of `point` whose
        weights lie nearest to those of `point`."""
        objective, data = self._objective, self._data
        weights = objective.scaling.to_weights(point.x)
        dual = np.zeros((data.rows, data.classes))
        dual[np.arange(data.rows), data.labels] = 1
        self._weights = np.zeros_like(weights)
        self._weights[-1] = weights[-1]
        if weights[:-1].any():
            objective.passes += 1
            sums, state = data.evaluate(weights)
            pull = -sums[:-1].reshape(weights.shape)[:-1]
            share = min(max(np.vdot(pull, weights[:-1]) / (np.vdot(pull, pull) or 1), 0), 1)
            self._weights[:-1] = share * pull
            if data.width == 1:
                dual += share * state.T * (1 - 2 * dual)
            else:
                dual += share * (state.T - dual)
        return dual

    def run(self, point: Point, rng: np.random.Generator) -> Point:
        objective, data = self._objective, self._data
        if self._dual is None:
            self._dual = self._start(point)
        objective.passes += 1
        order = rng.permutation(data.rows)
        if objective.scaling.intercept:
            costs = np.full(data.rows, data.strength) * (
                1 if data.weights is None else data.weights
            )
            excess = costs @ self._dual - data.class_mass
            self._weights[-1] -= self._intercept_square * excess[-data.width :]
        for start, stop in split(data.rows, 4 * data.work, math.inf):
            _core.linear.logistic_dual_steps(
                *(data.kernel, order[start:stop], self._squares),
                *(self._intercept_square, self._dual, self._weights),
            )
        following = objective.evaluate(objective.scaling.from_weights(self._weights))
        following.remaining = abs(point.value - following.value)
        return following
