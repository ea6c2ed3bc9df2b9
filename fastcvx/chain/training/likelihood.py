"""The objective of the chain CRF.

    f(θ) = L(θ) + l1·‖θ‖₁ + ½·l2·‖θ‖²,    L(θ) = Σ cₛ·(log Zₛ(θ) − score of the truth)

The model's own distributions at θ give the plane of `proof` with v = −∇L(θ) and H = L(θ) + v·θ.
"""

import math
from typing import Any

import numpy as np
from numpy.random import Generator

from fastcvx import _core
from fastcvx._core import threads
from fastcvx.chain.data.problem import Problem
from fastcvx.chain.inference.marginals import Factors
from fastcvx.chain.training.curvature import Curvature
from fastcvx.chain.training.proof import NEGLIGIBLE, PRECISION, Plane, Proof
from fastcvx.prox import L1
from fastcvx.solvers.methods.owlqn import Orthant
from fastcvx.solvers.objective import LinearMap, Objective, Offer, Point, Vector, norm
from fastcvx.solvers.penalty import Penalty

# The share of each iterate in the running mixture of planes. ‖v‖∞ is set by the weights that swing
# most between iterates, and about ten iterates average that out.
MIXING = 0.1
# Without L1 the gap is about ‖∇f‖²/2. While that is too large, a proof only shows the loop that the
# fit gains, and one in this many steps will do.
PROOF_STEPS = 8
# Short sequences are taken together up to this many rows, whose tables stay in cache.
TILE_ROWS = 256


class Likelihood(Objective):
    """f, with the L1 part as its prox term."""

    offers = Offer.GRADIENT

    def __init__(self, problem: Problem, l1_ratio: float, tol: float, rng: Generator) -> None:
        self.problem, self.weights, self.tol = problem, problem.costs, tol
        self.l1, self.l2 = l1_ratio, 1 - l1_ratio
        self.penalty = Penalty(self.l2, l1_ratio or None)
        self.prox = L1(l1_ratio) if l1_ratio else None
        self.proof = Proof(problem, self.penalty, tol)
        batch, layout = problem.batch, problem.layout
        # A pass scores and scatters each row, and runs over its bigrams three times.
        self.row_work = 2 * layout.row_work(batch) + layout.n_labels * layout.width / 4
        self.curvature = Curvature(problem, self.row_work, l1_ratio > 0, rng)
        self._precision = min(PRECISION, NEGLIGIBLE * tol)
        self._asked = 0
        self._mixture: Plane | None = None
        self._blocks = batch.split(self.row_work, layout.size)
        self._tile_rows = max(TILE_ROWS, int(batch.lengths.max()))

    def evaluate(self, x: Vector, *, gradient: bool = True) -> Point:
        """With the gradient, the point's `cache` is its plane."""
        with np.errstate(all="ignore"):
            penalty, doubts = self.penalty.value(x), np.empty(self.problem.batch.n_rows)
            total = self._summed(x, len(x) * gradient, penalty / len(self.weights), doubts)
            loss, slope = float(total[-1]), total[:-1]
            height = (
                loss - float(slope @ x) - 2 * self._precision * (loss + penalty)
                if gradient
                else 0.0
            )
        if not math.isfinite(loss + penalty + height):
            return Point(x, math.inf, slope)
        if not gradient:
            return Point(x, loss + penalty, slope)
        whole = slope + (x if self.l2 == 1 else self.l2 * x)
        return Point(x, loss + penalty, whole, cache=Plane(height, slope, doubts))

    def lower_bound(self, point: Point, wanted: float) -> float:
        if point.cache is None:
            return self.proof.bound
        if self.l1:
            self._mixture = (self._mixture or point.cache).towards(point.cache, MIXING)
            self._prove(self._mixture, point)
        self._asked += 1
        if self.l1 or self._asked % PROOF_STEPS == 0 or norm(point.gradient) <= (2 * wanted) ** 0.5:
            self._prove(point.cache, point)
        return self.proof.bound

    def _prove(self, plane: Plane, point: Point) -> None:
        self.proof.add(plane, point.x, point.value)

    def error_share(self, point: Point) -> float:
        """The error beside θ, both in the scores and in the features' weights alone.

        The gap bounds the error. Where that is too coarse, a diagonal Newton step estimates it.
        """
        proof, layout = self.proof, self.problem.layout
        effects, stiffness = layout.spread(proof.effects), layout.spread(1 + self.problem.squares)
        sizes, unary = point.x**2, slice(layout.transition_at)
        gains = sizes @ effects, sizes[unary] @ stiffness[unary]
        errors: tuple[Any, ...] = (2 * (point.value - proof.bound),) * 2
        if errors[0] > self.tol * min(gains) and point.cache is not None:
            orthant, steps = Orthant(point.x, point.gradient, self.l1), np.zeros(len(sizes))
            steps[orthant.free] = np.abs(orthant.slopes)
            steps -= layout.spread(proof.errors(point.cache.doubts))
            steps = (np.maximum(steps, 0) / stiffness) ** 2
            errors = steps @ effects, steps[unary] @ stiffness[unary]
        pairs = zip(errors, gains, strict=True)
        return max(error and (error / gain if gain else math.inf) for error, gain in pairs)

    def preconditioner(self, point: Point) -> LinearMap | None:
        return self.curvature.inverse_at(point.x)

    def _summed(self, x: Vector, size: int, floor: float, doubts: Vector) -> Vector:
        """∇L(x) if `size` is that of x, or nothing if it is 0; and then L(x)."""
        batch, layout, labels = self.problem.batch, self.problem.layout, self.problem.labels
        factors = Factors(layout.links(x))

        def part(block: tuple[int, int]) -> Vector:
            out = np.zeros(size + 1)
            with self.curvature.workspaces.borrow(self._tile_rows) as work:
                out[-1] = _core.crf.likelihood(
                    *(batch, layout, x, factors, labels, self.weights, *block),
                    *(out[:-1] if size else None, work, self._precision, floor, doubts),
                )
            return out

        total = threads.sum_blocks(part, self._blocks)
        return layout.project(total) if size else total
