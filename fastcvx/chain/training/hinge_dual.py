"""Dual block-coordinate ascent for the chain SVM, inside a proximal-point method.

Plain ascent slows as C or a feature's scale grows, because one sequence's step then moves θ far
for all the others. So the sweeps work on P(θ) + ½‖θ − z‖²_M, for a diagonal M in proportion to each
feature's sum of squares. That problem has the same masses α, with θ = (w + M·z)/(1 + M), and steps
that are 1 + M times gentler. After each sweep the centre z moves to θ, and a little beyond.

The masses stay feasible for the problem without M, so D(α) is always a proof. The gap splits as

    P(θ) − D(α) = Σₛ cₛ·(best gain − mean gain) + ½‖θ − w‖²,

where more M shrinks the first part and less M the second. M is adjusted to keep both falling.
The second part of a very large column is removed by `tilt` instead.
"""

import math

import numpy as np

from fastcvx import _core
from fastcvx.chain.tables import Offsets, aligned_copy
from fastcvx.chain.training.hinge import ChainHinge
from fastcvx.chain.training.proof import ULPS
from fastcvx.chain.training.tilt import tilted
from fastcvx.solvers.methods.dual import hand_over, shrinks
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
# An M this many octaves below 1 is as good as none. One as far above takes hundreds of iterations
# to come down, so none is tried first, for as long as that keeps this pace.
OCTAVES, PLAIN_PACE = 40, shrinks(1.1, within=50)
# A warm start has no masses yet, so M is this much larger, to hold θ near it while they build up.
WARM_STIFFNESS = 30
# The two parts of a gap below this share of the bound are mostly rounding.
ROUNDED_GAP = 1e-12
# w = θ + M·(θ − z) has M times the rounding of θ. Past this M, the proof sums w from the masses.
MAX_IMPLIED = 1e4
# The proof tilts the masses to suit the weights with such an M, if they are at most this many.
# That costs their square for each labelling, which is then about as much as ten sweeps.
MAX_TILTED = 128
# A column's mean square is that of outliers if the labellings with mass show under this share of
# it. Ordinary columns keep well above that.
OUTLYING = 1e-3


class ProximalAscent:
    """The dual masses, and the state of the proximal-point method around them."""

    def __init__(self, objective: ChainHinge, x0: Vector, scale: float) -> None:
        self.objective, costs = objective, objective.costs
        self._reach = np.empty_like(objective.is_open)
        self._masses = _core.margin.Dual(objective.problem, costs, self._reach, objective.edit)
        self._losses, self._mean_losses = np.zeros((2, len(costs)))
        self._state = np.zeros((5, len(x0)))
        self._stiffness, self._centre, last, self._mean, self._mean_w = self._state
        self._squares = objective.problem.squares.copy()
        self._scale = scale * (WARM_STIFFNESS if x0.any() else 1)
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
                self._recentre(share, tilt=sweep == self._sweeps - 1)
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

    def _recentre(self, share: float, tilt: bool) -> None:
        """Update the averages, and move the centre."""
        if self._stiffest <= MAX_IMPLIED:
            self._mean_losses += share * (self._losses - self._mean_losses)
            return _core.margin.recentre(self._theta, self._state, share, self._momentum)
        losses, w, earlier = self._losses, self._image(), (1 - share) * self._mean_w
        self._theta[:] = self._centre + (w - self._centre) / (1 + self._stiffness)
        _core.margin.recentre(self._theta, self._state, share, self._momentum)
        if tilt:
            losses, w = self._tilted(w, (self._mean - earlier) / share, share)
        self._mean_losses += share * (losses - self._mean_losses)
        self._mean_w[:] = earlier + share * w

    def _image(self, masses: Vector | None = None) -> Vector:
        w = np.zeros_like(self._theta)
        self._masses.add_image(w, self.objective.is_open, masses)
        return w

    def _stiff_slots(self, offset: Vector) -> Offsets:
        """The slots with a large M at which θ and w differ, or none if they are too many."""
        slots = np.flatnonzero((self._stiffness > MAX_IMPLIED) & (offset != 0))
        return slots if len(slots) <= MAX_TILTED else slots[:0]

    def _tilted(self, w: Vector, target: Vector, share: float) -> tuple[Vector, Vector]:
        """The losses and image of masses that take the stiff slots of `w` to `target`. They are
        those in hand if that is better for the bound, of which they make up a `share`."""
        objective, offset = self.objective, w - target
        if not len(slots := self._stiff_slots(offset)):
            return self._losses, w
        owners, masses, losses, terms = self._masses.support(slots, objective.is_open)
        sizes = np.sqrt(self._stiffness[slots])
        masses = tilted(owners, masses, terms / sizes, objective.costs, offset[slots] / sizes)

        def worth(losses: Vector, w: Vector) -> float:
            miss = w - target
            return float(objective.costs @ losses - self._mean @ w - share * (miss @ miss) / 2)

        means = np.bincount(owners, masses * losses).astype(float)
        choices = (self._losses, w), (means, self._image(masses))
        return max(choices, key=lambda choice: worth(*choice))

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
            shares = 1.0 if second < low else self._discount_outliers(offset)
            self._scale *= change
            self._stiffen()
            self._masses.refresh()
            # M·(θ − z) stays as it was, and so do θ and w.
            self._centre[:] = self._theta + (self._centre - self._theta) / (change * shares)

    def _discount_outliers(self, offset: Vector) -> Vector | float:
        """Take a column's size from the labellings with mass, if that is far smaller. Gives the
        share of each slot's M that is left.

        A sentinel soon settles its own position. Its square would then only keep the weight from
        moving as the column's ordinary values ask.
        """
        objective, squares = self.objective, self._squares
        spread = objective.problem.layout.spread
        if not len(slots := self._stiff_slots(offset)):
            return 1.0
        owners, masses, _, terms = self._masses.support(slots, objective.is_open)
        columns = spread(np.arange(len(squares), dtype=float))[slots].astype(np.intp)
        weights = objective.costs[owners] * masses
        sums = np.bincount(columns, weights @ terms**2, len(squares))
        totals = np.bincount(columns, weights @ (terms != 0), len(squares))
        shares, seen = np.ones(len(squares)), sums > 0
        shares[seen] = sums[seen] / totals[seen] * objective.problem.row_costs.sum() / squares[seen]
        shares[shares > OUTLYING] = 1
        squares *= shares
        return spread(shares)

    def _stiffen(self) -> None:
        objective = self.objective
        stiffness = self._scale * self._squares * objective.is_open
        self._stiffest = stiffness.max()
        self._reach[:] = objective.is_open / (1 + stiffness)
        self._stiffness[:] = objective.problem.layout.spread(stiffness)


def ascent(objective: ChainHinge, x0: Vector, rng: np.random.Generator) -> Iterates:
    """The iterates of `ProximalAscent` from a first M that suits the features.

    Where most columns are huge, labels that they can separate need next to no M, and other labels
    a huge one. Only trying the first tells which.
    """
    gentle, middle = _first_scale(objective)
    if gentle < 2**OCTAVES:
        return ProximalAscent(objective, x0, gentle / middle).iterates(rng)
    return hand_over(
        ProximalAscent(objective, x0, 2**-OCTAVES / middle).iterates(rng),
        PLAIN_PACE,
        lambda _: ProximalAscent(objective, 0 * x0, gentle / middle).iterates(rng),
    )


def _first_scale(objective: ChainHinge) -> tuple[float, float]:
    """The least M of the median column whose steps keep to `FIRST_MOVE`, and its `squares`."""
    batch, squares = objective.problem.batch, objective.problem.squares
    # Rare features hardly tie sequences together. Near sizes are pooled to keep this quick.
    common = squares[: batch.n_features][squares[: batch.n_features] >= 1]
    common = np.append(common, objective.problem.row_costs.sum())  # For the links.
    _, sizes, counts = np.unique(np.frexp(common)[1], return_inverse=True, return_counts=True)
    sums, middle = np.bincount(sizes, common), float(np.median(common))
    wanted = FIRST_MOVE / math.sqrt(max(batch.n_rows / len(batch) / SHORT, 1))
    # A column moves a margin by less than 1/(scale·rows), so the grid's last M is always enough.
    last = math.log2(middle * len(common) / (batch.n_rows * wanted))
    grid = 2.0 ** np.arange(-OCTAVES, max(last, 0) + 1, 0.25)
    moves = (sums / (1 + grid[:, None] / middle * sums / counts)).sum(axis=1) / batch.n_rows
    return float(grid[np.argmax(moves <= wanted)]), middle
