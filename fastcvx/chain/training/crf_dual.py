"""Dual coordinate ascent for the CRF: one sequence's distribution at a time.

Each sequence keeps its marginals and a lower bound on its entropy (see `proof`), and a step
mixes in the model's own distribution. With many rare features, sequences hardly interact, and
this needs a tenth of the passes of L-BFGS.
"""

import math
from dataclasses import dataclass

import numpy as np

from fastcvx import _core
from fastcvx._core import threads
from fastcvx.chain.data.batch import Batch
from fastcvx.chain.inference.marginals import Factors
from fastcvx.chain.training.likelihood import Likelihood
from fastcvx.chain.training.proof import Plane
from fastcvx.solvers.objective import Offer, Point, Vector

# Epochs between two evaluations of the primal, so that those cost little beside them.
EPOCHS = 4
# This share of the visits goes to all sequences alike, and the rest in proportion to their gaps.
UNIFORM_SHARE = 0.15
# Numbers that the dual may hold when "auto" chooses it (1 GB), and at all (8 GB).
CHOSEN_SIZE = 2**27
MAX_SIZE = 2**30
# The costs that "auto" compares, fitted to tagging tasks. Any data takes this many passes.
BASE_EPOCHS, BASE_PASSES = 15, 20
# In passes: a serial epoch, and for each weight, reading L-BFGS's pairs without L1 and with it.
EPOCH_COST, PAIR_COSTS = 2.5, (40, 80)
# Sequences must be this many and about this short, as each takes one step size for all positions.
MIN_SEQUENCES, SHORT = 100, 50


@dataclass(eq=False)
class DualPoint:
    """The state that `_core.crf.ascend` updates. It starts with all mass on the true labels."""

    batch: Batch
    """The training rows, stored sparse."""
    unary: Vector
    """(rows, width): marginals minus the truth's indicator."""
    bigrams: Vector
    """(sequences, K·width): expected minus true counts."""
    entropies: Vector
    gaps: Vector
    """Each sequence's share of the gap at its last visit, before its weight."""
    stiffness: Vector
    """The penalty's curvature along each sequence's last step, per squared change in marginals."""
    slope: Vector
    """v."""
    theta: Vector
    """soft(v, l1)/l2. Without an L1 part it is the same array as `slope`."""
    epochs: int = 0


class DualLikelihood(Likelihood):
    """`Likelihood` with dual epochs."""

    offers = Offer.GRADIENT | Offer.DUAL_EPOCH
    _point: DualPoint | None = None

    def dual_size(self) -> int:
        batch, layout = self.problem.batch, self.problem.layout
        return (batch.n_rows + len(batch) * layout.n_labels) * layout.width

    def dual_pays(self) -> bool:
        """Whether the dual should beat quasi-Newton steps.

        Its epochs grow with c·‖x‖² for one row, and their passes with the root of the total weight.
        """
        batch, layout = self.problem.batch, self.problem.layout
        if not self.l2 or layout.n_tables > 1 or batch.dense is not None:
            return False
        if self.dual_size() > CHOSEN_SIZE or self.curvature.rank == layout.n_columns:
            return False
        squares = batch.n_stored if batch.values is None else float(batch.values @ batch.values)
        length, weight = batch.n_rows / len(batch), float(self.weights.mean()) / self.l2
        epochs = BASE_EPOCHS + weight * squares / batch.n_rows * max(1, length / SHORT) / 2
        passes = BASE_PASSES + math.sqrt(weight * batch.n_rows) / 2
        step_cost = 1 + PAIR_COSTS[self.l1 > 0] * layout.size / (self.row_work * batch.n_rows)
        return len(batch) >= MIN_SEQUENCES and EPOCH_COST * epochs < passes * step_cost

    def dual_epoch(self, point: Point, rng: np.random.Generator) -> Point:
        count, fresh = len(self.weights), self._point is None
        dual = self._point = self._point or self._first_point()
        if fresh:
            # A warm start takes the distributions of its weights as they are.
            self._visit(dual, rng.permutation(count), point.x if point.x.any() else None)
        for _ in range(EPOCHS - fresh):
            gaps = self.weights * np.maximum(dual.gaps, 0)
            shares = UNIFORM_SHARE + (1 - UNIFORM_SHARE) * gaps / (gaps.mean() or 1.0)
            visits = np.diff(np.floor(np.cumsum(shares) + rng.random()), prepend=0)
            self._visit(dual, rng.permutation(np.repeat(np.arange(count), visits.astype(np.intp))))
        point = self.evaluate(dual.theta.copy(), gradient=False)
        # v is summed step by step, so every visit adds its rounding.
        doubts = self.problem.row_costs * dual.epochs
        plane = Plane(float(self.weights @ dual.entropies), dual.slope, doubts)
        if point.value < math.inf:
            point.bound = self.proof.add(plane, point.x, point.value)
        return point

    def release_dual(self) -> None:
        self._point = None

    def _first_point(self) -> DualPoint:
        if self.dual_size() > MAX_SIZE:
            raise ValueError(
                f"solver='dual' would hold {self.dual_size():,} numbers, and the limit is "
                f"{MAX_SIZE:,}: use solver='lbfgs'"
            )
        batch, layout = self.problem.batch.compressed(), self.problem.layout
        slope, (entropies, gaps, stiffness) = np.zeros(layout.size), np.zeros((3, len(batch)))
        unary = np.zeros((batch.n_rows, layout.width))
        bigrams = np.zeros((len(batch), layout.n_labels * layout.width))
        theta = np.zeros(layout.size) if self.l1 else slope
        return DualPoint(batch, unary, bigrams, entropies, gaps, stiffness, slope, theta)

    def _visit(self, dual: DualPoint, order: np.ndarray, given: Vector | None = None) -> None:
        layout, labels = self.problem.layout, self.problem.labels
        factors = Factors(layout.links(dual.theta))
        dual.epochs += 1
        # Short calls, so that Ctrl-C is seen.
        work = np.cumsum(dual.batch.lengths[order]) * self.row_work // threads.MAX_BLOCK_WORK
        for part in np.split(order, np.flatnonzero(np.diff(work)) + 1):
            _core.crf.ascend(dual, layout, factors, labels, self.weights, self.l1, part, given)
