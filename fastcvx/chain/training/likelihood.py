"""The objective of the chain CRF, and the lower bounds that prove its gap.

    f(θ) = L(θ) + l1·‖θ‖₁ + ½·l2·‖θ‖²,    L(θ) = Σ cₛ·(log Zₛ(θ) − score of the truth)

Any distributions pₛ over labellings give L(θ) ≥ H − v·θ for all θ, with H = Σ cₛ·entropy(pₛ) and
v = Σ cₛ·(the truth's features − their mean under pₛ). So the optimum is at least
H − ‖soft(v, l1)‖²/(2·l2), or H itself once ‖v‖∞ ≤ l1. The model's own distributions at θ have
v = −∇L(θ) and H = L(θ) + v·θ, and entropy is concave, so mixtures of pairs (H, v) are valid too.
"""

import math

import numpy as np

from fastcvx import _core
from fastcvx._core import threads
from fastcvx.chain.data.problem import Problem
from fastcvx.chain.inference.marginals import Factors
from fastcvx.chain.training.curvature import Curvature
from fastcvx.prox import L1
from fastcvx.solvers.objective import LinearMap, Objective, Offer, Point, Vector

# The share of each iterate in the running mixture of dual points.
MIXING = 0.05
# Short sequences are taken together up to this many rows, whose tables stay in cache.
TILE_ROWS = 256


class Likelihood(Objective):
    """f, with the L1 part as its prox term."""

    offers = Offer.GRADIENT
    wanted = 0.0
    """The gap that would have ended the run at the last iterate."""

    def __init__(
        self, problem: Problem, C: float, l1_ratio: float, rng: np.random.Generator
    ) -> None:
        self.problem, self.weights = problem, C * problem.sample_weight
        self.l1, self.l2 = l1_ratio, 1 - l1_ratio
        self.prox = L1(l1_ratio) if l1_ratio else None
        batch, layout = problem.batch, problem.layout
        self.row_work = 2 * layout.row_work(batch) + layout.n_labels * layout.width / 4
        self.curvature = Curvature(problem, self.weights, self.row_work, l1_ratio > 0, rng)
        self._mixture: tuple[float, Vector] | None = None
        self._tile_rows = max(TILE_ROWS, int(batch.lengths.max()))

    def evaluate(self, x: Vector) -> Point:
        total = self._summed(x, len(x))
        loss, gradient = float(total[-1]), total[:-1]
        with np.errstate(all="ignore"):
            value, entropy = loss + self.penalty(x), loss - float(gradient @ x)
        if not math.isfinite(value + entropy):
            return Point(x, math.inf, gradient)
        gradient += x if self.l2 == 1 else self.l2 * x
        return Point(x, value, gradient, cache=entropy)

    def value(self, x: Vector) -> float:
        """f(x) without its gradient."""
        return float(self._summed(x, 0)[-1]) + self.penalty(x)

    def penalty(self, x: Vector) -> float:
        return self.l2 * float(x @ x) / 2 + (self.prox.value(x) if self.prox else 0.0)

    def lower_bound(self, point: Point, wanted: float) -> float:
        self.wanted = wanted
        if point.cache is None:
            return point.bound
        if not self.l1:
            with np.errstate(over="ignore"):
                return max(point.value - float(point.gradient @ point.gradient) / 2, 0.0)
        entropy, slope = point.cache, self.l2 * point.x - point.gradient
        # ‖v‖∞ is set by the coordinates that swing most between iterates, and those average out.
        mixed_entropy, mixed_slope = self._mixture or (entropy, slope)
        self._mixture = (
            mixed_entropy + MIXING * (entropy - mixed_entropy),
            mixed_slope + MIXING * (slope - mixed_slope),
        )
        return max(self._dual(entropy, slope), self._dual(*self._mixture), 0.0)

    def own_bound(self, point: Point) -> float:
        """With an L1 part, the bound from the model's distributions at `point` alone."""
        if point.cache is None:
            return 0.0
        return self._dual(point.cache, self.l2 * point.x - point.gradient)

    def preconditioner(self, point: Point) -> LinearMap | None:
        return self.curvature.inverse_at(point.x)

    def _dual(self, entropy: float, slope: Vector) -> float:
        """The bound from (H, v), or from its mixture with the truth's (0, 0) that has ‖v‖∞ ≤ l1."""
        sizes = np.abs(slope)
        excess = sizes[sizes > self.l1] - self.l1
        shrunk = entropy * self.l1 / (self.l1 + float(excess.max(initial=0)))
        with np.errstate(over="ignore"):
            return (
                max(shrunk, entropy - float(excess @ excess) / 2 / self.l2) if self.l2 else shrunk
            )

    def _summed(self, x: Vector, size: int) -> Vector:
        """∇L(x) if `size` is that of x, or nothing if it is 0; and then L(x)."""
        batch, layout, labels = self.problem.batch, self.problem.layout, self.problem.labels
        with np.errstate(invalid="ignore"):
            factors = Factors(layout.links(x))

        def part(block: tuple[int, int]) -> Vector:
            out = np.zeros(size + 1)
            gradient = out[:-1] if size else None
            with self.curvature.workspaces.borrow(self._tile_rows) as work:
                out[-1] = _core.crf.likelihood(
                    batch, layout, x, factors, labels, self.weights, *block, gradient, work
                )
            return out

        with np.errstate(all="ignore"):
            total = threads.sum_blocks(part, batch.split(self.row_work, size))
        return layout.project(total) if size else total
