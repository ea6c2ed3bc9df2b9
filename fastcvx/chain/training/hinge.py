"""The chain SVM's objective.

    P(θ) = ½‖θ‖² + Σₛ cₛ·max_y [dist(yₛ, y) + θ·d(s, y)],   d(s, y) = features(y) − features(yₛ)

Any masses α on each sequence's labellings that sum to one prove a lower bound on it:

    D(α) = Σₛ cₛ·E[dist] − ½‖w‖²,   w = −Σₛ cₛ·E[d]
"""

import dataclasses
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastcvx import _core
from fastcvx._core import threads
from fastcvx._core.caching import cached_property
from fastcvx.chain.data.batch import Batch
from fastcvx.chain.data.problem import Problem
from fastcvx.chain.tables import Codes, aligned_zeros
from fastcvx.chain.training.proof import PRECISION, ULPS, Plane, Proof
from fastcvx.chain.training.search import Search
from fastcvx.solvers.methods.dual import shrinks
from fastcvx.solvers.objective import Objective, Offer, Point, Schedule, Vector
from fastcvx.solvers.penalty import Penalty

# Where rounding matters, θ is lengthened by this share, which takes margins clear of their kinks.
# That may cost at most the second share of `tol`.
CLEARANCE, CLEARANCE_COST = 1e-8, 1 / 8
# Once the gap is proven, work on the direction of θ goes on while this many iterations halve it.
DIRECTION_PATIENCE = 20


class Answers(NamedTuple):
    """What the oracle found for all sequences."""

    paths: Codes
    losses: Codes
    hinges: Vector
    """(n, 2): each sequence's hinge from above, and that of its path."""
    allowances: Vector | None
    """What each row adds to its wrong labels, so that rounding cannot hide a hinge."""

    @property
    def is_open(self) -> NDArray[np.bool_]:
        """Whether each sequence's search ended before it had proved its path the best."""
        return self.hinges[:, 0] > self.hinges[:, 1]


class ChainHinge(Objective):
    """The objective, its best point and its stochastic steps. Dense rows need label-major θ."""

    offers = Offer.STOCHASTIC_EPOCH

    def __init__(self, problem: Problem, search: Search, tol: float, x0: Vector) -> None:
        self.problem, self.search, self._tol, layout = problem, search, tol, problem.layout
        self.costs, self.edit = problem.costs, search.edit
        # Kernels point into this cached array, so two threads must not each make their own.
        self._slot_index = layout.slot_index
        self.is_open = np.ones(layout.n_columns + layout.size - layout.transition_at)
        """1 or 0 for each column and then each later slot."""
        self.is_open[-3 * layout.width :] = layout.fit_intercept
        self.proof = Proof(problem, Penalty(1.0), tol)
        self._largest_error = self.proof.largest_error(problem.row_costs)
        self._theta = aligned_zeros(layout.size)
        self.best = self.evaluate(x0)
        self._mean: Plane | None = None
        self.dual_gaps: list[float] = []
        """The gap by the labellings found, after each iteration of dual ascent."""

    @contextmanager
    def barred(self, theta: Vector) -> Iterator[Vector]:
        """`theta` as kernels take it, with -inf for the links that no path may use."""
        theta[self.problem.layout.barred] = -np.inf
        yield theta
        theta[self.problem.layout.barred] = 0

    def evaluate(self, x: Vector) -> Point:
        """The value counts what the search left open, the point's `slack`. `cache` has Answers."""
        batch, allowances = self.problem.batch, self._allowances(x)
        hinges = np.zeros((len(batch), 2))
        hinges[:, 0] = math.inf
        paths, losses = np.empty(batch.n_rows, np.int32), np.empty(len(batch), np.int32)
        if allowances is not None:
            x = x * (1 + min(CLEARANCE + 4 * allowances.max(), CLEARANCE_COST * self._tol))
        return self._answered(x, Answers(paths, losses, hinges, allowances))

    def _answered(self, x: Vector, answers: Answers) -> Point:
        problem, batch, nodes = self.problem, self.problem.batch, self.search.nodes
        self._theta[:] = x
        with self.barred(self._theta) as theta:
            threads.map_blocks(
                lambda rows: _core.margin.answer(problem, theta, self.edit, nodes, *rows, answers),
                batch.split(problem.layout.row_work(batch) + self.search.row_work),
            )
        above, found = np.maximum(answers.hinges.T, 0)
        value, slack = float(x @ x / 2 + self.costs @ above), float(self.costs @ (above - found))
        return Point(x, value, np.empty(0), self.proof.bound, cache=answers, slack=slack)

    def _allowances(self, x: Vector) -> Vector | None:
        """The rounding of each row's scores, unless it is too small to show in the value."""
        row_costs, layout, square = self.problem.row_costs, self.problem.layout, float(x @ x)
        harmless = PRECISION * max(self.proof.bound, square / 2)
        if self._largest_error * math.sqrt(len(x) * square) <= harmless:
            return None
        sizes, table = np.abs(x), np.empty((len(row_costs), layout.width))
        _core.chain.scores(self._absolute, layout, sizes, 0, len(table), table)
        allowances = 2 * ULPS * (1 + table.max(axis=1) + sizes[layout.transition_at :].max())
        return allowances if row_costs @ allowances > harmless else None

    @cached_property
    def _absolute(self) -> Batch:
        batch = self.problem.batch
        dense, values = (None if x is None else np.abs(x) for x in (batch.dense, batch.values))
        return dataclasses.replace(batch, dense=dense, values=values)

    def keep(self, point: Point) -> Point:
        """The best point so far, by the labellings that were found, with the best bound."""
        best = min(self.best, point, key=lambda each: each.value - each.slack)
        bound = self.proof.bound
        self.best, best.bound, best.remaining = best, bound, best.value - bound
        return best

    def close(self, needed: Callable[[Point], bool]) -> bool:
        """Search on at the best point, while that is cheap or `needed`. False if it was neither."""
        changed, answers = False, self.best.cache
        while answers.is_open.any() and self.search.widen(answers.is_open, needed(self.best)):
            changed, self.best = True, self._answered(self.best.x, answers)
        return changed

    def prove(self, plane: Plane) -> None:
        self.proof.add(plane, self.best.x, self.best.value)

    def plane(self, losses: Vector | Codes, w: Vector) -> Plane:
        """The plane of masses with these mean `losses`. A wrong labelling loses 1 or more."""
        doubts = np.repeat(self.costs * np.minimum(losses, 1), self.problem.batch.lengths)
        return Plane(float(self.costs @ losses), w, doubts)

    def image(self, paths: Codes) -> Vector:
        """w for all mass on `paths`."""
        batch, layout = self.problem.batch, self.problem.layout

        def part(block: tuple[int, int]) -> Vector:
            out = np.zeros(layout.size)
            _core.margin.add_paths(self.problem, paths, -self.costs, self.is_open, *block, out)
            return out

        return threads.sum_blocks(part, batch.split(layout.row_work(batch), layout.size))

    def error_share(self, point: Point) -> float:
        """The gap beside what θ gains, or beside what a feature of noise would if that is more.

        It is 0 once dual ascent has slowed down, as a hinge may never reach its rounding.
        """
        proof, layout, squares = self.proof, self.problem.layout, self.problem.squares
        if not shrinks(2, DIRECTION_PATIENCE)(self.dual_gaps):
            return 0.0
        noise = (self.costs.mean() * squares * proof.effects)[: layout.n_columns or None]
        gain = layout.spread(proof.effects) @ point.x**2
        gain = max(gain, noise.min(where=noise > 0, initial=math.inf))
        return float(2 * max(point.value * (1 - 8 * ULPS) - point.slack - proof.bound, 0) / gain)

    def schedule(self) -> Schedule:
        """Each epoch's share of the way to its own w: about 2/epochs, but at first so small that a
        step moves a sequence's margins by less than one."""
        batch = self.problem.batch
        curvature = self.problem.squares[: batch.n_features].sum() / len(batch) + self.costs.max()
        size = min(0.5 / curvature, 0.5)
        return Schedule(size, size / 2)

    def stochastic_epoch(
        self, x: Vector, schedule: Schedule, epoch: int, anchor: Point, rng: np.random.Generator
    ) -> tuple[Vector, Vector]:
        """θ ← θ − ηₖ·(θ + n·cₛ·d) for each sequence once, in random order.

        With γ = schedule(epoch), the epoch ends at (1 − γ)·x + γ·w, where w is the dual image of
        the labellings that it met. Their average, with weight epoch², proves the bound.
        """
        count, share = len(self.costs), schedule(epoch)
        scales = 1 - share + share * np.arange(count) / count
        paths, losses = np.empty_like(self.problem.labels), np.empty(count, np.int32)
        with self.barred(np.multiply(1 - share, x, out=self._theta)) as theta:
            _core.margin.subgradient_steps(
                *(self.problem, theta, rng.permutation(count), scales, -share * self.costs),
                *(self.is_open, self.edit, self.search.nodes, paths, losses),
            )
        w = x + (theta - x) / share
        if ULPS * np.abs(x).max() > PRECISION * share * np.abs(w).max():
            w = self.image(paths)  # The step was too short to be read back from θ.
        plane = self.plane(losses, w)
        self._mean = (self._mean or plane).towards(plane, 3 / (epoch + 3))
        self.prove(self._mean)
        return (theta := theta.copy()), theta
