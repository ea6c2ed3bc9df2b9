"""The hinge objective of one class against the rest, with the best of what its methods found."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from fastcvx import _core
from fastcvx.linear.engine.hinge.basis import Basis, Rotation
from fastcvx.linear.engine.hinge.proof import Problem, mended_bound, plain_bound
from fastcvx.linear.engine.publish import BLAMED_SHARE, TRUSTED_SHARE, imprecise, is_trusted, moved
from fastcvx.solvers.loop import RelativeGap, Run
from fastcvx.solvers.objective import Objective, Point, Vector, norm
from fastcvx.solvers.status import Status

# Weights that separate the rows are tried this share of `tol` longer than they need to be.
CLEARANCE = 1 / 8
# Above this share of the objective, a gain is large beside any gap that would end the run.
SMALL_GAIN = 0.01
# Enough rows to show the quartiles of the margins.
SAMPLED_ROWS = 200


class HingeObjective(Objective):
    """No method is monotone, so each offers its points and its duals, and this keeps the best.

    Attributes
    ----------
    basis : Basis
        The coordinates of the vectors that methods pass in, `original` or a rotation of it.
    best : Point
        The lowest point so far in the original coordinates, with its margins and the highest bound.
    worst : float
        Its value, or that at the rounded margins that predictions use if that is higher.
    reached : float
        The lowest value before weights were rounded to the original coordinates.
    latest : ndarray
        The last duals, whose proof can wait until a run is cut short.
    """

    def __init__(self, problem: Problem, basis: Basis, sizes: Vector, tol: float) -> None:
        """`sizes` holds the root of Σ cᵢ·zᵢ² for each column, or one for all of them together."""
        self.problem, self.original, self.basis, self.sizes = problem, basis, basis, sizes
        self.goal, self.mass = RelativeGap(tol), float(problem.costs.sum())
        self.best = Point(np.zeros(basis.rows.columns + 1), self.mass, np.zeros(0), bound=0.0)
        self.worst, self.reached, self._blur = self.mass, self.mass, 0.0
        self.latest = self.best.cache = np.zeros(basis.rows.rows)

    @property
    def gap(self) -> float:
        return self.worst - self.best.bound

    @property
    def wanted(self) -> float:
        return self.goal.wanted(self.best)

    def margins(self, x: Vector) -> Vector:
        return self.problem.signs * self.basis.times(x)

    def combine(self, duals: Vector) -> Vector:
        """v = Σ cᵢ·aᵢ·zᵢ, the weights that go with a dual point."""
        return self.basis.transposed_times(duals * self.problem.costs * self.problem.signs)

    def sharpen(self, weights: Vector) -> bool:
        """Change the basis if a matrix with these row weights would be singular in it."""
        if not len(columns := self.basis.blurred(weights)):
            return False
        columns = columns if self.basis is self.original else self.original.blurred(weights)
        self.basis = Rotation(self.original, columns, weights) if len(columns) else self.original
        return True

    def duals(self, margins: Vector, anchor: Vector, damping: float) -> tuple[Vector, float, float]:
        """The best dual point for `margins` when held near `anchor`; the loss; the rows' gain."""
        (loss, _, costs), duals = self.problem, np.empty(len(margins))
        terms = margins, costs, anchor, damping, loss.bend, loss.top
        total, gain = _core.linear.hinge_duals(*terms, duals)
        return duals, total, gain

    def loss(self, margins: Vector) -> float:
        return self.duals(margins, margins, 1.0)[1]

    def offer(self, x: Vector, margins: Vector, loss: float) -> None:
        """Keep `x` if it is the best so far. Of two that rounding cannot rank, the later is.

        Where it separates the rows, so does the multiple of it that has no loss at all. When the
        costs dwarf the objective, even a margin that is short by rounding would spoil `x` itself.
        """
        penalty, tol, tie = float(x @ x) / 2, self.goal.tol, 1 + self.basis.precision
        candidates = [(penalty + loss, 1.0)]
        if (least := margins.min()) > 0:
            stretch = (1 + CLEARANCE * tol) / least
            candidates.append((penalty * stretch * stretch, stretch))
        # Margins are updated step by step, so they keep the rounding of the longest weights.
        x = self.basis.to_original(x)
        self._blur = max(self._blur, math.ulp(2.0) * norm(self.sizes * x) * math.sqrt(self.mass))
        for value, stretch in sorted(candidates):
            if value <= self.worst * tie:
                self.reached, found = min(self.reached, value), stretch * x
                blur = self._blur * stretch if self.basis is self.original else math.inf
                # A value that was rounded down would refute a sound bound.
                close = blur <= TRUSTED_SHARE * tol * value
                value, worst = (value + blur, value) if close else self._public_values(found)
                if worst <= self.worst * tie:
                    self.best = Point(found, value, np.zeros(0), self.best.bound, cache=margins)
                    self.worst = worst

    def _public_values(self, x: Vector) -> tuple[float, float]:
        """The exact objective of the weights that the user would get, and their `worst`."""
        (loss, signs, costs), basis = self.problem, self.original
        exact = basis.rows.exact_times(basis.with_constant(x)[:, None], -signs[:, None])[:, 0]
        penalty, total = float(x @ x) / 2, float(costs @ loss.of_misses(-signs * exact))
        return penalty + total, penalty + max(total, self.loss(signs * basis.times(x)))

    def prove(self, duals: Vector, v: Vector, x: Vector | None = None) -> None:
        """Raise the bound to that of `duals`. If that falls short, mend them to match `x`."""
        best, terms, self.latest = self.best, (self.problem, self.basis, duals), duals
        best.bound = max(best.bound, plain := plain_bound(*terms, v, norm(self.sizes)))
        if x is not None and (self.gap > self.wanted or plain < best.bound < best.value):
            best.bound = max(best.bound, mended_bound(*terms, x, min(self.wanted, self.gap)))

    def lower_bound(self, point: Point, wanted: float) -> float:
        if wanted == math.inf:
            self.prove(self.latest, self.combine(self.latest))
        return self.best.bound

    def published(self, run: Run, names: Any) -> Run:
        """`run` with the value of its weights, and the columns to blame if rounding spoils them."""
        x, costs = run.point.x, self.problem.costs
        if not is_trusted(self.best.value - self.worst, self.worst, self.goal.tol):
            run = moved(run, replace(run.point, value=self._public_values(x)[0]))
        spoilt = self.gap > self.wanted > self.reached - run.bound
        if not spoilt or run.ending.status is Status.MAX_ITER:
            return run
        terms = (np.abs(x) * np.sqrt(self.original.squares(costs)))[:-1]
        blamed = np.flatnonzero(terms >= BLAMED_SHARE * terms.max())
        return replace(run, ending=imprecise(blamed, names))

    def error_share(self, point: Point) -> float:
        """The error left at `point`, over what it gains on the best intercept alone."""
        if self.gap > self.wanted:
            return math.inf
        (loss, signs, costs), precision = self.problem, self.basis.precision
        pull = abs(float(signs @ costs)) * min(loss.top, 1 / (loss.bend or 1))
        curvature = self.mass / (loss.bend or math.inf) + (self.original.constant or 1e-150) ** -2
        margin = min(pull / curvature, 1.0)
        null = self.mass * (1 - precision) - margin * (pull - curvature * margin / 2)
        # A few huge rows can hold all the gain, so it counts only as far as typical margins spread.
        every = len(costs) // SAMPLED_ROWS + 1
        scores = np.sort(signs[::every] * point.cache[::every])
        spread = float(scores[3 * len(scores) // 4] - scores[len(scores) // 4])
        # By strong convexity the optimum gains at least its weights' penalty.
        least = float(point.x[:-1] @ point.x[:-1]) / 2 or math.ulp(0.0)
        gain = max(min(null - self.worst, self.mass * spread), least)
        error = self.gap
        if error > self.goal.tol * gain and gain < SMALL_GAIN * point.value:
            error = min(error, self._summed_gap(point.x))
        return error / gain

    def _summed_gap(self, x: Vector) -> float:
        """The gap between `x` and the latest duals, from terms that are never negative and each
        leave out what rounding may explain."""
        (loss, signs, costs), duals, basis = self.problem, self.latest, self.original
        slopes = 1 - signs * basis.times(x) - loss.bend * duals
        slopes -= slopes.clip(-basis.precision, basis.precision)
        moves = (slopes / (loss.bend or math.ulp(0.0))).clip(-duals, loss.top - duals)
        mismatch = np.abs(basis.transposed_times(signs * costs * duals) - x)
        hidden = basis.precision * basis.magnitudes(costs * duals)
        rows = float(costs @ (moves * (slopes - loss.bend * moves / 2)))
        return rows + norm((mismatch - hidden).clip(0)) ** 2 / 2
