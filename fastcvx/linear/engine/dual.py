"""Dual coordinate ascent on the logistic objective with an L2 penalty, in the user's units."""

import math
from collections.abc import Callable
from typing import cast

import numpy as np
from scipy.special import entr

from fastcvx import _core
from fastcvx._core.threads import split
from fastcvx.linear.data.arrays import Array, Indices
from fastcvx.linear.data.scaling import Scaling
from fastcvx.linear.engine.forecast import row_work
from fastcvx.linear.engine.problem import Problem
from fastcvx.linear.engine.proof import rounding_error
from fastcvx.linear.losses.logistic import LogisticLoss
from fastcvx.linear.sums import LocalSums
from fastcvx.solvers.objective import Point, Vector
from fastcvx.solvers.revisits import worklist

# Full sweeps between two evaluations of the primal, or a third of those so far if that is more.
SWEEPS = 4
# Sweeps that each divide the gap by this need no watching.
BRISK = 2
# The intercept acts as a column with this share of a row's square. More would slow every step.
INTERCEPT_SHARE = 0.1
# The sweeps' own estimate of the gap lags, so they pause within the first multiple of the wanted
# gap, and a proof is worth its pass within the second.
PAUSE_WITHIN, PROVE_WITHIN = 2, 10
# Shrunk columns that nearly repeat each other are held too tightly. While they hold most of the
# gap, their anchors run ahead by this share of their last move.
MOMENTUM = 0.75


class DualEpochs:
    """Keeps a probability vector q for each row, and the weights ``−Σ cᵢ·xᵢ(qᵢ − yᵢ)ᵀ/l2``.

    A free intercept would tie all the rows together, so it is held by a proximal term around its
    last value instead, which is the method of multipliers.
    """

    def __init__(self, problem: Problem, sums: LocalSums, wanted: Callable[[Point], float]) -> None:
        self._problem, self._wanted, self.wanted = problem, wanted, 0.0
        self._sums = sums.with_strength(sums.strength / problem.by_column.l2)
        self._costs = np.full(sums.rows, self._sums.terms.costs)
        self._squares = self._row_squares()
        typical = float(np.average(self._squares, weights=sums.terms.weights))
        typical = max(typical, sums.rows / self._sums.mass)  # Up to a coupling of 1 it slows none.
        self._intercept_square = INTERCEPT_SHARE * typical * problem.scaling.intercept
        self._gaps, self._sweeps, self._pause = np.zeros(sums.rows), 0, float(PAUSE_WITHIN)
        self._dual: Array | None = None

    def _row_squares(self) -> Vector:
        return self._swept.design.row_squares(Scaling.identity(self._sums.columns))

    @property
    def _swept(self) -> LocalSums:
        return self._sums

    def _x(self) -> Vector:
        return self._problem.scaling.from_weights(self._weights)

    def _transposed_times(self, residuals: Array) -> Array:
        return self._sums.design.transposed_times(residuals)

    def _start(self, point: Point) -> Array:
        """The dual point on the way from the labels to the probabilities of `point` whose
        weights lie nearest to those of `point`."""
        sums, labels = self._sums, self._sums.terms.labels
        weights = self._problem.scaling.to_weights(point.x)
        dual = np.zeros((sums.rows, sums.loss.classes))
        dual[np.arange(sums.rows), labels] = 1
        if weights[:-1].any():
            totals, state = sums.evaluate(weights)
            pull = -totals[:-1].reshape(weights.shape)[:-1]
            share = np.clip(np.vdot(pull, weights[:-1]) / (np.vdot(pull, pull) or 1), 0, 1)
            weights[:-1] = share * pull
            dual += share * (
                cast(LogisticLoss, sums.loss).probabilities(np.asarray(state), labels) - dual
            )
        self._weights = weights
        return dual

    def _sweep(self, order: Indices) -> None:
        share = len(order) / self._sums.rows
        self._sums.design.count(share)
        for start, stop in split(len(order), 4 * share * self._sums.work, math.inf):
            _core.linear.logistic_dual_steps(
                *(self._swept.kernel, order[start:stop], self._squares, self._intercept_square),
                *(self._dual, self._weights, self._gaps),
            )

    def _full_sweep(self, point: Point, rng: np.random.Generator) -> None:
        if self._dual is None:
            self._dual = self._start(point)
        if self._problem.scaling.intercept:
            excess = self._costs @ self._dual - self._sums.class_mass
            self._weights[-1] -= self._intercept_square * excess[-self._sums.width :]
        self._visit_all(rng)

    def _visit_all(self, rng: np.random.Generator) -> None:
        self._sweep(rng.permutation(self._sums.rows))

    def _revisit(self, rng: np.random.Generator) -> None:
        for hardest, repeats in worklist(self._gaps, row_work(self._problem)):
            self._sweep(rng.permutation(hardest)[None].repeat(repeats, axis=0).ravel())

    def run(
        self, point: Point, rng: np.random.Generator, evaluate: Callable[[Vector], Point]
    ) -> Point:
        """A few sweeps, fewer if the gap nears the wanted one, and then the primal point."""
        self.wanted = wanted = self._wanted(point)
        due, estimate = self._sweeps + max(SWEEPS, self._sweeps // 3), math.inf
        while True:
            # Revisits come first, as they upset the other rows' margins until a sweep mends them.
            if self._sweeps:
                self._revisit(rng)
            self._full_sweep(point, rng)
            earlier, estimate, self._sweeps = estimate, self.estimate, self._sweeps + 1
            brisk = 0 < BRISK * estimate < earlier
            if estimate < self._pause * wanted or (self._sweeps >= due and not brisk):
                break
        following = evaluate(self._x())
        following.remaining = estimate
        following.bound = self.bound_near(following, wanted)
        if wanted < (gap := following.value - following.bound) < math.inf:
            self._pause = estimate / gap / PAUSE_WITHIN  # The estimate was too hopeful.
        return following

    @property
    def estimate(self) -> float:
        """The gap as the latest steps met it."""
        return float(self._problem.by_column.l2 * self._gaps.sum())

    def bound_near(self, point: Point, wanted: float) -> float:
        """The proven bound, or -inf if `point` looks too far from the `wanted` gap."""
        if not point.remaining < PROVE_WITHIN * wanted:
            return -math.inf
        return self.lower_bound() - rounding_error(self._problem, point, min(wanted, point.value))

    def lower_bound(self) -> float:
        """The dual objective, ``Σ cᵢ·entropy(qᵢ) + Σ rᵢᵀoffsetᵢ − ‖Xᵀr‖²/(2·l2)``.

        With an intercept, each class's residuals r must sum to zero. Mixing the least share of
        one distribution into every q achieves that.
        """
        problem, sums = self._problem, self._sums
        assert self._dual is not None
        dual = np.maximum(self._dual, 0)
        if problem.scaling.intercept:
            totals = self._costs @ dual
            kept = min(1.0, float((sums.class_mass / totals).min()))
            dual = kept * dual + np.maximum(sums.class_mass - kept * totals, 0) / sums.mass
        entropy = self._costs @ entr(dual).sum(axis=1)
        dual[np.arange(sums.rows), sums.terms.labels] -= 1
        residuals = self._costs[:, None] * dual[:, -sums.width :]
        weights = self._transposed_times(residuals)[:-1]
        linear = 0 if sums.terms.offset is None else np.vdot(residuals, sums.terms.offset)
        return problem.by_column.l2 * float(entropy + linear - np.vdot(weights, weights) / 2)


class ShrunkEpochs(DualEpochs):
    """The same on a copy of the rows in the coordinates of `frame`, whose units are at most 1.

    A column that many rows share ties them together as an intercept does. A proximal term of
    1/unit² − 1 around its last weight makes it act as a shorter one. Dense copies are float32,
    which halves the time of a sweep; the proof still reads the rows themselves.
    """

    def __init__(
        self, problem: Problem, sums: LocalSums, wanted: Callable[[Point], float], frame: Scaling
    ) -> None:
        self._frame, self._held = frame, np.flatnonzero(frame.unit < 1)
        self._units = frame.unit[self._held, None]
        copy = sums.on(sums.design.standard_copy(frame), sums.terms.offset)
        self._copy = copy.with_strength(sums.strength / problem.by_column.l2)
        super().__init__(problem, sums, wanted)

    @property
    def _swept(self) -> LocalSums:
        return self._copy

    def _x(self) -> Vector:
        return self._problem.scaling.from_weights(self._frame.to_weights(self._weights.ravel()))

    def _start(self, point: Point) -> Array:
        dual, frame = super()._start(point), self._frame
        if frame.center.any():  # Centred columns also feel the classes' imbalance.
            excess = self._costs @ dual - self._sums.class_mass
            self._weights[:-1] += np.outer(frame.center, excess[-self._sums.width :])
            self._weights[-1] = point.x[-self._sums.width :] - frame.center @ self._weights[:-1]
        self._weights = frame.from_weights(self._weights).reshape(self._weights.shape)
        self._anchor = self._last = self._weights[self._held]
        return dual

    def _visit_all(self, rng: np.random.Generator) -> None:
        now, earlier, lags = self._weights[self._held], self._anchor, self._lag > super().estimate
        self._anchor, self._last = now + MOMENTUM * lags * (now - self._last), now
        self._weights[self._held] += (1 - self._units**2) * (self._anchor - earlier)
        super()._visit_all(rng)

    @property
    def _lag(self) -> float:
        """The part of the gap that the proximal terms hold."""
        pulls = (1 / self._units - self._units) * (self._weights[self._held] - self._anchor)
        return self._problem.by_column.l2 * float(np.vdot(pulls, pulls)) / 2

    @property
    def estimate(self) -> float:
        return super().estimate + self._lag
