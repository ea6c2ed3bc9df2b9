"""Dual block-coordinate ascent for the chain SVM, inside a proximal-point method.

Plain ascent slows as C or a feature's scale grows, because one sequence's step then moves θ far
for all the others. So the sweeps work on P(θ) + ½‖θ − z‖²_M, for a diagonal M in proportion to each
feature's sum of squares. That problem has the same masses α, with θ = (w + M·z)/(1 + M), and steps
that are 1 + M times gentler. After each sweep the centre z moves to θ, and a little beyond.

The masses stay feasible for the problem without M, so D(α) is always a proof. The gap splits as

    P(θ) − D(α) = Σₛ cₛ·(best gain − mean gain) + ½‖θ − w‖²,

where more M shrinks the first part and less M the second. M is adjusted to keep both falling.
"""

import math

import numpy as np

from fastcvx import _core
from fastcvx.chain.tables import aligned_copy
from fastcvx.chain.training.hinge import ChainHinge
from fastcvx.chain.training.proof import ULPS
from fastcvx.solvers.objective import Iterates, Vector

# A sweep over the labellings in hand costs under half of one that asks the oracle, so several
# follow each of those. If the gap rises, there are more of them and the momentum is halved.
SWEEPS, MAX_SWEEPS, MOMENTUM = 3, 12, 0.5
# The range for the second part of the gap over the first, and M's change when it is left.
BALANCE, CHANGE = (0.03, 3.0), 3.0
# A change takes a few epochs to show, and longer in a long average: this many, or this share.
REVIEW_EPOCHS, REVIEW_SHARE = 3, 0.25
# Up to this epoch, a gap that rises is only the start's overshoot.
SETTLED = 12
# An average forgets its past only polynomially, while the iterates converge linearly. So it forgets
# half each time the gap has fallen by this factor, or has risen so because the search has grown.
FORGET = 5
# At first, one row's step moves its own margin by this much, a little under the margin itself.
# A sequence steps on all its rows at once, so past this length each does less, as 1/√length.
FIRST_MOVE, SHORT = 0.8, 8
# A warm start has no masses yet, so M is this much larger, to hold θ near it while they build up.
WARM_STIFFNESS = 30
# The two parts of a gap below this share of the bound are mostly rounding.
ROUNDED_GAP = 1e-12
# w = θ + M·(θ − z) has M times the rounding of θ. Past this M, the proof sums w from the masses.
MAX_IMPLIED = 1e4


class ProximalAscent:
    """The dual masses, and the state of the proximal-point method around them."""

    def __init__(self, objective: ChainHinge, x0: Vector) -> None:
        self.objective, costs = objective, objective.costs
        self._reach = np.empty_like(objective.is_open)
        self._masses = _core.margin.Dual(objective.problem, costs, self._reach, objective.edit)
        self._losses, self._mean_losses = np.zeros((2, len(costs)))
        self._state = np.zeros((5, len(x0)))
        self._stiffness, self._centre, last, self._mean, self._mean_w = self._state
        self._scale = self._first_scale() * (WARM_STIFFNESS if x0.any() else 1)
        self._stiffen()
        self._centre[:] = last[:] = x0
        self._theta = aligned_copy(x0 * self._stiffness / (1 + self._stiffness))
        self._sweeps, self._momentum = SWEEPS, MOMENTUM
        self._averaged, self._next_review = 0, REVIEW_EPOCHS
        self._restart_gap = self._reviewed_gap = math.inf

    def iterates(self, rng: np.random.Generator) -> Iterates:
        """The best average of θ so far, after each few sweeps. The first asks the oracle."""
        objective, count, epoch = self.objective, len(self._losses), 0
        while True:
            epoch += 1
            for sweep in range(self._sweeps):
                order, nodes = rng.permutation(count), objective.search.nodes
                with objective.barred(self._theta) as theta:
                    self._masses.sweep(theta, order, self._losses, sweep == 0, nodes)
                self._averaged += 1
                share = 4 / (self._averaged + 3)  # Sweep t has a weight of about t³.
                self._mean_losses += share * (self._losses - self._mean_losses)
                self._recentre(share)
            mean = objective.evaluate(self._mean.copy())
            objective.keep(mean)
            plane = objective.plane(self._mean_losses, self._mean_w)
            objective.prove(plane._replace(height=plane.height - self._drift(epoch)))
            self._review(epoch, mean.value - mean.slack - objective.proof.least(*plane[:2]))
            best = objective.keep(mean)
            objective.dual_gaps.append(best.remaining - best.slack)
            yield best

    def _drift(self, epoch: int) -> float:
        """What the rounding of θ's steps may have added to the bound, if w is implied by θ."""
        stiffest = self._stiffest if self._stiffest <= MAX_IMPLIED else 0
        return ULPS * (1 + stiffest) * math.sqrt(epoch) * float(self._mean_w @ self._mean_w)

    def _recentre(self, share: float) -> None:
        """Update the averages, and move the centre."""
        if self._stiffest <= MAX_IMPLIED:
            return _core.margin.recentre(self._theta, self._state, share, self._momentum)
        w = np.zeros_like(self._theta)
        self._masses.add_image(w, self.objective.is_open)
        self._theta[:] = self._centre + (w - self._centre) / (1 + self._stiffness)
        mean_w = self._mean_w + share * (w - self._mean_w)
        _core.margin.recentre(self._theta, self._state, share, self._momentum)
        self._mean_w[:] = mean_w

    def _review(self, epoch: int, gap: float) -> None:
        """Adjust the method to the `gap` of the averages, leaving out what the search left open."""
        if not self._restart_gap / FORGET <= gap <= FORGET * self._restart_gap:
            self._averaged, self._restart_gap = self._averaged // 2, gap
        if epoch < self._next_review:
            return
        self._next_review += max(REVIEW_EPOCHS, int(REVIEW_SHARE * epoch))
        if gap > self._reviewed_gap and epoch > SETTLED:
            # The proximal-point method is sure to converge if each problem is solved well.
            self._sweeps, self._momentum = min(self._sweeps + 1, MAX_SWEEPS), self._momentum / 2
        self._reviewed_gap = gap
        offset = self._mean - self._mean_w
        second = offset @ offset / 2
        low, high = (share * (gap - second) for share in BALANCE)
        if gap > ROUNDED_GAP * self.objective.proof.bound and not low <= second <= high:
            change = CHANGE if second < low else 1 / CHANGE
            self._scale *= change
            self._stiffen()
            self._masses.refresh()
            # M·(θ − z) stays as it was, and so do θ and w.
            self._centre[:] = self._theta + (self._centre - self._theta) / change

    def _stiffen(self) -> None:
        objective = self.objective
        stiffness = self._scale * objective.proof.squares * objective.is_open
        self._stiffest = stiffness.max()
        self._reach[:] = objective.is_open / (1 + stiffness)
        self._stiffness[:] = objective.problem.layout.spread(stiffness)

    def _first_scale(self) -> float:
        """The least M over `squares`, from a wide grid, whose steps keep to `FIRST_MOVE`."""
        batch, squares = self.objective.problem.batch, self.objective.proof.squares
        # Rare features hardly tie sequences together. Near sizes are pooled to keep this quick.
        common = squares[: batch.n_features][squares[: batch.n_features] >= 1]
        common = np.append(common, self.objective.proof.row_costs.sum())  # For the links.
        _, sizes, counts = np.unique(np.frexp(common)[1], return_inverse=True, return_counts=True)
        sums = np.bincount(sizes, common)
        scales = 2.0 ** np.arange(-40, 40, 0.25) / np.median(common)
        moves = (sums / (1 + scales[:, None] * sums / counts)).sum(axis=1) / batch.n_rows
        wanted = FIRST_MOVE / math.sqrt(max(batch.n_rows / len(batch) / SHORT, 1))
        return float(scales[np.argmax(moves <= wanted)])
