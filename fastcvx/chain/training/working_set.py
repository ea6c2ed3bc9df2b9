"""L1 fits of the CRF on just the weights that are not zero, or that may soon leave it.

An L1 part keeps a few percent of the weights, and passes over those alone are much cheaper. Steps
are taken in rounds. Between rounds the whole gradient renews the set and proves the gap.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from fastcvx.chain.data.problem import Problem
from fastcvx.chain.tables import Offsets, aligned_zeros
from fastcvx.chain.training.likelihood import MIXING, Likelihood
from fastcvx.chain.training.proof import Plane
from fastcvx.solvers.line_search import STALLED
from fastcvx.solvers.methods.owlqn import owlqn
from fastcvx.solvers.objective import Iterates, LinearMap, Point, Vector

# A zero weight stays in the set while its gradient is above this share of l1, as it may soon move.
NEAR = 0.8
# Copying the rows for a set pays once it is at most this share of a model of this size or more.
SMALL_SHARE, MIN_SIZE = 0.3, 10_000
# The set changes less and less, so a round has half as many steps as all before it, within these.
FIRST_STEPS, LONGEST_ROUND = 10, 50
# A round ends at this share of the wanted gap, which leaves the rest to the weights outside it.
ROUND_GAP = 0.9
# Pairs are short within a set, so twice the usual number cost less than the steps that they save.
MEMORY = 20


class Restricted(Likelihood):
    """`whole` as a function of its weights in `slots` alone, with the others at zero."""

    def __init__(self, whole: Likelihood, point: Point) -> None:
        problem, self.slots, self._places = _restrict(whole.problem, _near(whole, point))
        super().__init__(problem, whole.l1, whole.tol, whole.curvature.rng)
        self._whole_size, self._theta = len(point.x), aligned_zeros(problem.layout.size)
        self._theta[self._places] = point.x[self.slots]
        inverse = self.curvature.inverse_at(self._theta)
        assert inverse is not None
        self._scales = inverse(np.ones(len(self._theta)))[self._places]

    def preconditioner(self, point: Point) -> LinearMap:
        return partial(np.multiply, self._scales)

    def outdated(self, point: Point) -> bool:
        """Whether a weight outside the set would move."""
        outside = np.abs(point.gradient) > self.l1
        outside[self.slots] = False
        return bool(outside.any())

    def widened(self, x: Vector) -> Vector:
        wide = np.zeros(self._whole_size)
        wide[self.slots] = x
        return wide

    def _summed(self, x: Vector, size: int, floor: float, doubts: Vector) -> Vector:
        self._theta[self._places] = x
        total = super()._summed(self._theta, len(self._theta), floor, doubts)
        return np.append(total[self._places], total[-1])

    def _prove(self, plane: Plane, point: Point) -> None:
        """This bound only tells when to end a round, so it may ignore rounding."""
        self.proof.bound = max(self.proof.bound, self.proof.least(plane.height, plane.slope))


def orthant_steps(whole: Likelihood, x0: Vector) -> Iterates:
    """`owlqn`, on working sets once they pay."""
    may_pay = whole.problem.batch.dense is None and len(x0) >= MIN_SIZE
    for steps, point in enumerate(owlqn(whole, x0, whole.l1)):
        yield point
        if may_pay and steps >= FIRST_STEPS and _near(whole, point).mean() <= SMALL_SHARE:
            return (yield from _rounds(whole, point, steps))
    return STALLED


def _rounds(whole: Likelihood, point: Point, steps: int) -> Iterates:
    part = None
    while True:
        if part is None or part.outdated(point):
            part = Restricted(whole, point)
            iterates = owlqn(part, point.x[part.slots], part.l1, MEMORY)
            mean = next(iterates).x.copy()
        found, count = None, min((steps + FIRST_STEPS) // 2, LONGEST_ROUND)
        for left, found in zip(range(count, 0, -1), iterates, strict=False):
            steps += 1
            mean += MIXING * (found.x - mean)
            gap = found.value - part.lower_bound(found, 0.0)
            if left == 1 or gap <= ROUND_GAP * whole.tol * part.proof.bound:
                break
            yield Point(part.widened(found.x), found.value, np.empty(0))
        if found is None:
            # Rounding has stopped the steps inside the set. All weights get a last try.
            return (yield from owlqn(whole, point.x, whole.l1))
        point = whole.evaluate(part.widened(found.x))
        # The gradient at the mean of the iterates is about the mean of their gradients.
        middle = whole.evaluate(part.widened(mean))
        whole.proof.add(middle.cache, middle.x, middle.value)
        yield point


def _near(whole: Likelihood, point: Point) -> np.ndarray:
    return (point.x != 0) | (np.abs(point.gradient) > NEAR * whole.l1)


def _restrict(problem: Problem, kept: np.ndarray) -> tuple[Problem, Offsets, Offsets]:
    """The problem on the columns with a `kept` slot; then where those slots and the links lie in
    the old θ, and in the new."""
    batch, layout = problem.batch, problem.layout
    assert batch.indices is not None and batch.indptr is not None
    slots = np.flatnonzero(kept[: layout.transition_at])
    if layout.offsets is None or layout.slot_labels is None:
        columns, labels = np.divmod(slots, layout.width)
    else:
        columns = np.searchsorted(layout.offsets, slots, "right") - 1
        labels = layout.slot_labels[slots]
    # Full rows are quicker than lists here: they stay in cache, and need no branch.
    used, rows = np.unique(columns, return_inverse=True)
    narrow = replace(layout, n_columns=len(used), offsets=None, slot_labels=None)
    renamed = np.full(layout.n_columns, -1, np.int32)
    renamed[used] = np.arange(len(used))
    indices = renamed.take(batch.indices)
    stored = np.flatnonzero(indices >= 0)
    batch = replace(
        batch,
        n_features=len(used),
        indptr=np.searchsorted(stored, batch.indptr).astype(np.int64),
        indices=indices[stored],
        values=None if batch.values is None else batch.values[stored],
    )
    return (
        replace(problem, batch=batch, layout=narrow, features=problem.features[used]),
        np.r_[slots, layout.transition_at : layout.size],
        np.r_[rows * layout.width + labels, narrow.transition_at : narrow.size],
    )
