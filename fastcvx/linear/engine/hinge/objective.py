"""The hinge objective of one class against the rest, and the proof of its gap.

With margins m that carry their label's sign, and costs c, the primal and the dual are

    ‖w‖²/2 + Σ cᵢ·max(0, 1 − mᵢ)ᵖ    and    Σ cᵢ·(aᵢ − bend·aᵢ²/2) − ‖Σ cᵢ·aᵢ·signᵢ·xᵢ‖²/2,

where the squared hinge has p = 2, bend = ½ and a ≥ 0, and the hinge p = 1, bend = 0 and
0 ≤ a ≤ 1. The intercept is the weight of one more column, so any such `a` proves a bound.
"""

import math

import numpy as np

from fastcvx import _core
from fastcvx.linear.data.rows import Array
from fastcvx.linear.sums import LocalSums
from fastcvx.solvers.objective import Objective, Point, Vector


class Hinge(Objective):
    """A vector holds the weights, and then the intercept divided by `constant`.

    Attributes
    ----------
    data : LocalSums
        The rows and their costs. Its sums at equal probabilities are those of a squared loss.
    constant : float
        The value of the intercept's column, or 0.
    travel : float
        The typical size of all the updates made to a margin, which sets its rounding.
    latest : ndarray or None
        A dual point whose proof can wait until a run is cut short.
    best : Point
        The lowest point so far, with the highest bound. Neither method is monotone in both.
    """

    def __init__(self, data: LocalSums, constant: float, squared: bool, tol: float) -> None:
        self.data, self.constant, self.squared, self.tol = data, constant, squared, tol
        self.signs = 2.0 * data.terms.labels - 1
        self.costs = np.full(data.rows, data.strength)
        if data.terms.weights is not None:
            self.costs *= data.terms.weights
        self._signed_costs = self.signs * self.costs
        self.passes = self.travel = 0.0
        self.latest: Vector | None = None
        self.best = Point(np.zeros(data.columns + 1), data.mass, np.zeros(0), bound=0.0)

    def to_weights(self, x: Vector) -> Array:
        weights = x.copy()
        weights[-1] *= self.constant
        return weights[:, None]

    def margins(self, x: Vector) -> Vector:
        self.passes += 0.5
        margins = self.data.design.times(self.to_weights(x))[:, 0]
        margins *= self.signs
        return margins

    def combine(self, duals: Vector) -> Vector:
        """Σ cᵢ·aᵢ·signᵢ·xᵢ, the weights that go with a dual point."""
        design, factors = self.data.design, duals * self._signed_costs
        if design.row_major and 2 * np.count_nonzero(used := duals != 0) < design.rows:
            rows = np.flatnonzero(used)
            if not len(rows):
                return np.zeros(design.columns + 1)
            design, factors = design.take(rows), factors[rows]
        self.passes += 0.5 * design.rows / self.data.rows
        return self.to_weights(design.transposed_times(factors[:, None])[:, 0])[:, 0]

    def duals(self, margins: Vector, anchor: Vector, damping: float) -> tuple[Vector, float, float]:
        """The best dual point for `margins` when held near `anchor`; the loss; the rows' gain."""
        duals = np.empty(len(margins))
        terms = margins, self.costs, anchor, damping, self.squared
        loss, gain = _core.linear.hinge_duals(*terms, duals)
        return duals, loss, gain

    def gain(self, duals: Vector) -> float:
        """The rows' part of the dual objective."""
        return float(self.costs @ (duals - duals * duals / 4 if self.squared else duals))

    def loss(self, margins: Vector) -> float:
        return self.duals(margins, margins, 1.0)[1]

    def offer(self, x: Vector, margins: Vector, loss: float) -> None:
        """Keep `x` if it is the best so far.

        Where it separates the rows, so does the multiple of it that has no loss at all. When the
        costs dwarf the objective, even a margin that is short by rounding would spoil `x` itself.
        """
        penalty = float(x @ x) / 2
        candidates = [(penalty + loss, 1.0)]
        if (least := margins.min()) > 0:
            stretch = (1 + min(self.tol / 100, 1e-8)) / least
            candidates.append((penalty * stretch * stretch, stretch))
        value, stretch = min(candidates)
        if value < self.best.value:
            self.best = Point(stretch * x, value, self.best.gradient, self.best.bound)

    def offer_stretched(self, x: Vector, margins: Vector) -> None:
        """`offer` the best of a few multiples of `x`.

        Dual steps leave half of the support vectors just short of their margin. Each pays its
        whole cost for that, where a slightly longer `x` pays only the row's dual.
        """
        self.offer(x, margins, self.loss(margins))
        penalty, lowest, stretch = float(x @ x) / 2, math.inf, 1.0
        for trial in 1 + 0.3 * 0.5 ** np.arange(20):
            value = penalty * trial * trial + self.loss(trial * margins)
            if value > lowest:
                break
            lowest, stretch = value, trial
        if lowest < self.best.value:
            self.offer(stretch * x, stretch * margins, self.loss(stretch * margins))

    def confirmed(self) -> Point:
        """`best`, evaluated afresh if it would end the run: updated margins gather rounding."""
        if self.gap <= self.wanted < 1e-9 * self.travel * self.data.mass:
            x = self.best.x
            self.best.value = float(x @ x) / 2 + self.loss(self.margins(x))
        return self.best

    def closes(self, gain: float, weights: Vector) -> bool:
        """Whether `prove` would end the run."""
        return self.best.value - gain + float(weights @ weights) / 2 <= self.wanted

    def prove(self, gain: float, weights: Vector) -> None:
        """Raise the bound to that of a dual point with this gain and these combined weights."""
        self.best.bound = max(self.best.bound, gain - float(weights @ weights) / 2)

    def lower_bound(self, point: Point, wanted: float) -> float:
        if wanted == math.inf and self.latest is not None:
            self.prove(self.gain(self.latest), self.combine(self.latest))
        return self.best.bound

    @property
    def gap(self) -> float:
        return self.best.value - self.best.bound

    @property
    def wanted(self) -> float:
        return self.best.value * self.tol / (1 + self.tol)
