"""Dual coordinate ascent on the logistic objective with an L2 penalty, in the user's units."""

import math
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import entr

from fastcvx import _core
from fastcvx._core.threads import split
from fastcvx.linear.data.rows import Array, Indices
from fastcvx.linear.data.scaling import Scaling
from fastcvx.linear.likelihood import Likelihood
from fastcvx.solvers.objective import Point, Schedule, Vector

if TYPE_CHECKING:
    from fastcvx.linear.engine.objective import LinearObjective

# Past this coupling a primal method is faster.
MAX_COUPLING = 300
# Full sweeps between two evaluations of the primal.
SWEEPS = 4
# After a full sweep, the rows with the largest gaps are swept again, up to this often.
REVISITS = 12
REVISITED_SHARE = 0.03


class DualEpochs:
    """Keeps a probability vector q for each row, and the weights ``−Σ cᵢ·xᵢ(qᵢ − yᵢ)ᵀ/l2``.

    A free intercept would tie all the rows together, so it is held by a proximal term around its
    last value instead, which is the method of multipliers.

    Attributes
    ----------
    coupling : float
        The mean of ``cᵢ·‖xᵢ‖²/l2``. The sweeps needed grow with it, times the typical curvature.
    """

    # These steps size themselves. Any decay tells `sgd` not to adjust them.
    schedule = Schedule(1.0, decay=1.0)

    def __init__(self, objective: "LinearObjective") -> None:
        self._objective, data = objective, objective.data
        assert isinstance(data, Likelihood)
        self._data = data.with_strength(data.strength / objective.l2)
        self._costs = np.full(data.rows, self._data.strength)
        if data.weights is not None:
            self._costs *= data.weights
        self._squares = data.row_squares(Scaling.identity(data.columns))
        objective.passes += 1
        typical = float(np.average(self._squares, weights=data.weights))
        self.coupling = typical * self._data.mass / data.rows
        self._intercept_square = 0.1 * (typical or 1) * objective.scaling.intercept
        self._gaps = np.zeros(data.rows)
        self._dual: Array | None = None

    def _start(self, point: Point) -> Array:
        """The dual point on the way from the labels to the probabilities of `point` whose
        weights lie nearest to those of `point`."""
        objective, data = self._objective, self._data
        weights = objective.scaling.to_weights(point.x)
        dual = np.zeros((data.rows, data.classes))
        dual[np.arange(data.rows), data.labels] = 1
        if weights[:-1].any():
            objective.passes += 1
            sums, state = data.evaluate(weights)
            pull = -sums[:-1].reshape(weights.shape)[:-1]
            share = np.clip(np.vdot(pull, weights[:-1]) / (np.vdot(pull, pull) or 1), 0, 1)
            weights[:-1] = share * pull
            dual += share * (state.T * (1 - 2 * dual) if data.width == 1 else state.T - dual)
        self._weights = weights
        return dual

    def _sweep(self, order: Indices) -> None:
        share = len(order) / self._data.rows
        self._objective.passes += share
        for start, stop in split(len(order), 4 * share * self._data.work, math.inf):
            _core.linear.logistic_dual_steps(
                *(self._data.kernel, order[start:stop], self._squares, self._intercept_square),
                *(self._dual, self._weights, self._gaps),
            )

    def _full_sweep(self, point: Point, rng: np.random.Generator) -> None:
        if self._dual is None:
            self._dual = self._start(point)
        if self._objective.scaling.intercept:
            excess = self._costs @ self._dual - self._data.class_mass
            self._weights[-1] -= self._intercept_square * excess[-self._data.width :]
        self._sweep(rng.permutation(self._data.rows))

    def epoch(
        self, x: Vector, step: float, anchor: Point, rng: np.random.Generator
    ) -> tuple[Vector, Vector]:
        """One sweep, as an epoch of "sgd": each step is an implicit stochastic gradient step
        whose control variate is the row's last residual."""
        self._full_sweep(anchor, rng)
        x = self._objective.scaling.from_weights(self._weights)
        return x, x

    def run(self, point: Point, rng: np.random.Generator, wanted: float) -> Point:
        """A few sweeps, fewer if the gap nears `wanted`, and then the primal point."""
        objective, data = self._objective, self._data
        estimate = math.inf
        for _ in range(SWEEPS):
            self._full_sweep(point, rng)
            # Near-duplicate rows with different labels undo each other's steps, and are few.
            count = int(REVISITED_SHARE * data.rows) + 1
            hardest = np.argpartition(self._gaps, -count)[-count:]
            estimate = objective.l2 * self._gaps.sum()
            for _ in range(REVISITS):
                self._sweep(rng.permutation(hardest))
                if objective.l2 * self._gaps[hardest].sum() < estimate / 100:
                    break
            if estimate < 2 * wanted:
                break
        following = objective.evaluate(objective.scaling.from_weights(self._weights))
        following.remaining = estimate
        if estimate < 10 * wanted:
            following.bound = self.lower_bound()
        return following

    def lower_bound(self) -> float:
        """The dual objective, ``Σ cᵢ·entropy(qᵢ) + Σ rᵢᵀoffsetᵢ − ‖Xᵀr‖²/(2·l2)``.

        With an intercept, each class's residuals r must sum to zero. Mixing the least share of
        one distribution into every q achieves that.
        """
        objective, data = self._objective, self._data
        assert self._dual is not None
        dual = np.maximum(self._dual, 0)
        if objective.scaling.intercept:
            totals = self._costs @ dual
            kept = min(1.0, float((data.class_mass / totals).min()))
            dual = kept * dual + np.maximum(data.class_mass - kept * totals, 0) / data.mass
        entropy = self._costs @ entr(dual).sum(axis=1)
        dual[np.arange(data.rows), data.labels] -= 1
        residuals = self._costs[:, None] * dual[:, -data.width :]
        objective.passes += 1
        weights = data.design.transposed_times(residuals)[:-1]
        linear = 0 if data.offset is None else np.vdot(residuals, data.offset)
        return float(objective.l2 * (entropy + linear - np.vdot(weights, weights) / 2))
