"""Dual block-coordinate ascent for the chain SVM, inside a proximal-point method.

Plain ascent slows as C or a feature's scale grows, because one sequence's step then moves θ far
for all the others. So the sweeps work on P(θ) + ½‖θ − z‖²_M, for a diagonal M in proportion to each
feature's sum of squares. That problem has the same masses α, with θ = (w + M·z)/(1 + M), and steps
that are 1 + M times gentler. After each sweep the centre z moves to θ, and a little beyond.

The masses stay feasible for the problem without M, so D(α) is always a proof. The gap splits as

    P(θ) − D(α) = Σₛ cₛ·(best gain − mean gain) + ½‖θ − w‖²,

where more M shrinks the first part and less M the second. M is adjusted to keep both falling.
"""

import dataclasses
import math

import numpy as np

from fastcvx import _core
from fastcvx.chain.data.problem import Problem
from fastcvx.chain.tables import aligned_copy
from fastcvx.chain.training.hinge import ChainHinge
from fastcvx.solvers.objective import Offer, Point, Vector

# A sweep over the labellings in hand costs under half of one that asks the oracle.
SWEEPS = 3
MOMENTUM = 0.5
# The range for the second part of the gap over the first, and M's change when it is left.
BALANCE, CHANGE = (0.03, 3.0), 3.0
REVIEW_EPOCHS = 3
# w = θ + M·(θ − z) has M times the rounding of θ. Past this M, the proof sums w from the masses.
MAX_IMPLIED = 1e4


class ChainHingeDual(ChainHinge):
    """The objective together with its dual masses."""

    offers = Offer.DUAL_EPOCH

    def __init__(self, problem: Problem, C: float, edit: bool, x0: Vector) -> None:
        super().__init__(problem, C, edit)
        self._reach = np.empty_like(self.is_open)
        self._masses = _core.margin.Dual(problem, self.costs, self._reach, edit)
        self._expected = np.zeros((2, len(self.costs)))
        self._state = np.zeros((5, len(x0)))
        self._stiffness, self._centre, last, self._mean, self._mean_w = self._state
        # A warm start has no masses yet, so θ is held near it while they build up.
        self._scale = self._first_scale() * (30 if x0.any() else 1)
        self._stiffen()
        self._centre[:] = last[:] = x0
        self._theta = aligned_copy(x0 * self._stiffness / (1 + self._stiffness))
        self._mean_losses = np.zeros(2)
        self._sweeps, self._momentum = SWEEPS, MOMENTUM
        self._epoch, self._averaged, self._next_review = 0, 0, REVIEW_EPOCHS
        self._restart_gap = self._reviewed_gap = math.inf

    def dual_epoch(self, point: Point, rng: np.random.Generator) -> Point:
        """A few sweeps, the first with the oracle. Gives the best average of θ so far."""
        for sweep in range(self._sweeps):
            order = rng.permutation(len(self.costs))
            with self.barred(self._theta) as theta:
                self._masses.sweep(theta, order, self._expected, sweep == 0, self.search.nodes)
            self._averaged += 1
            share = 4 / (self._averaged + 3)  # Sweep t has a weight of about t³.
            losses = self._expected @ self.costs
            size = self._recentre(share)
            self._mean_losses += share * (losses - self._mean_losses)
            self.bound = max(self.bound, float(losses[1] - size / 2))
        assumed, proven = self._mean_losses - self._mean_w @ self._mean_w / 2
        self.bound = max(self.bound, float(proven))
        mean = self.evaluate(self._mean.copy())
        self._epoch += 1
        if self._epoch >= max(self._next_review, 6 * REVIEW_EPOCHS):
            # If the data are separable and C is large, the gap may be all in margins just short of
            # their targets. A slightly longer θ clears them, for a quarter of the gap at most.
            stretch = 1 + min(1 - self.bound / point.value, 1) / 8
            mean = min(mean, self.evaluate(stretch * mean.x), key=lambda found: found.value)
        self._review(mean.value - mean.cache - assumed)
        best = mean if mean.value <= point.value else point
        return dataclasses.replace(best, bound=self.bound)

    def _recentre(self, share: float) -> float:
        """Update the averages, move the centre, and return ‖w‖²."""
        stiffness = self._stiffness
        if self._stiffest <= MAX_IMPLIED:
            return _core.margin.recentre(self._theta, self._state, share, self._momentum)
        w = np.zeros_like(self._theta)
        self._masses.add_image(w, self.is_open)
        self._theta[:] = self._centre + (w - self._centre) / (1 + stiffness)
        mean_w = self._mean_w + share * (w - self._mean_w)
        _core.margin.recentre(self._theta, self._state, share, self._momentum)
        self._mean_w[:] = mean_w
        return float(w @ w)

    def _review(self, gap: float) -> None:
        """Adjust the method to the `gap` of the averages, leaving out what the search left open."""
        if gap < self._restart_gap / 5:
            # An average forgets its past only polynomially, while the iterates converge linearly.
            self._averaged, self._restart_gap = self._averaged // 2, gap
        if self._epoch < self._next_review:
            return
        self._next_review += max(REVIEW_EPOCHS, self._epoch // 4)
        if gap > self._reviewed_gap and self._epoch > 4 * REVIEW_EPOCHS:
            # The proximal-point method is sure to converge if each problem is solved well.
            self._sweeps, self._momentum = min(self._sweeps + 1, 4 * SWEEPS), self._momentum / 2
        self._reviewed_gap = gap
        offset = self._mean - self._mean_w
        second = offset @ offset / 2
        low, high = (share * (gap - second) for share in BALANCE)
        if gap > 1e-12 * self.bound and not low <= second <= high:
            change = CHANGE if second < low else 1 / CHANGE
            self._scale *= change
            self._stiffen()
            self._masses.refresh()
            # M·(θ − z) stays as it was, and so do θ and w.
            self._centre[:] = self._theta + (self._centre - self._theta) / change

    def _stiffen(self) -> None:
        stiffness = self._scale * self.squares * self.is_open
        self._stiffest = stiffness.max()
        self._reach[:] = self.is_open / (1 + stiffness)
        self._stiffness[:] = self.problem.layout.spread(stiffness)

    def _first_scale(self) -> float:
        """M over `squares`, such that one row's step moves its own margin by a little under one.

        Where plain steps are far larger, part of the way there does better. Long sequences step
        on many rows at once, so each must do less.
        """
        batch, squares = self.problem.batch, self.squares
        # Rare features hardly tie sequences together. Near sizes are pooled to keep this quick.
        common = squares[: batch.n_features][squares[: batch.n_features] >= 1]
        common = np.append(common, self.costs.mean() * batch.n_rows)  # For the links.
        _, sizes, counts = np.unique(np.frexp(common)[1], return_inverse=True, return_counts=True)
        sums = np.bincount(sizes, common)
        scales = 2.0 ** np.arange(-40, 40, 0.25) / np.median(common)
        moves = (sums / (1 + scales[:, None] * sums / counts)).sum(axis=1) / batch.n_rows
        plain = np.median(common) * len(common) / batch.n_rows
        wanted = 0.8 * np.clip(plain / 3, 1, 100) ** 0.25
        wanted /= math.sqrt(max(batch.n_rows / len(batch) / 8, 1))
        # The reviews would take long to climb from an M far below 1.
        return float(max(scales[np.argmax(moves <= wanted)], 0.1 / common.max()))
