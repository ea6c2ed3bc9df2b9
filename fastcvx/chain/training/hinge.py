"""The chain SVM's objective.

    P(θ) = ½‖θ‖² + Σₛ cₛ·max_y [dist(yₛ, y) + θ·d(s, y)],   d(s, y) = features(y) − features(yₛ)

Any masses α on each sequence's labellings that sum to one prove a lower bound on it:

    D(α) = Σₛ cₛ·E[dist] − ½‖w‖²,   w = −Σₛ cₛ·E[d]
"""

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from fastcvx import _core
from fastcvx._core import threads
from fastcvx._core.caching import cached_property
from fastcvx.chain.data.problem import Problem
from fastcvx.chain.tables import Codes, aligned_copy
from fastcvx.chain.training.search import SearchBudget
from fastcvx.solvers.objective import Objective, Offer, Point, Schedule, Vector


class Answers(NamedTuple):
    """What the oracle found for all sequences."""

    paths: Codes
    losses: Codes
    """(n, 2): each path's distance from the truth, from above and from below."""
    hinges: Vector
    """(n, 2): each sequence's hinge from above, and that of its path."""


class ChainHinge(Objective):
    """The objective, with subgradients and stochastic steps. Dense rows need label-major θ."""

    offers = Offer.STOCHASTIC_EPOCH

    def __init__(self, problem: Problem, C: float, edit: bool, *, subgradients: bool = False):
        self.problem, self.edit, self._subgradients = problem, edit, subgradients
        self.costs = C * problem.sample_weight
        layout = problem.layout
        # Kernels point into this cached array, so two threads must not each make their own.
        self._slot_index = layout.slot_index
        self.is_open = np.ones(layout.n_columns + layout.size - layout.transition_at)
        """1 or 0 for each column and then each later slot."""
        self.is_open[-3 * layout.width :] = layout.fit_intercept
        self.search = SearchBudget(problem.batch.n_rows)
        self.bound = 0.0
        """The best D(α) so far. All mass on the truth gives 0."""
        self._mean_w, self._mean_loss = np.zeros(layout.size), 0.0

    @contextmanager
    def barred(self, theta: Vector) -> Iterator[Vector]:
        """`theta` as kernels take it, with -inf for the links that no path may use."""
        theta[self.problem.layout.barred] = -np.inf
        yield theta
        theta[self.problem.layout.barred] = 0

    def evaluate(self, x: Vector) -> Point:
        """The value counts the search's open bounds, whose sum is the point's `cache`."""
        problem, batch, layout = self.problem, self.problem.batch, self.problem.layout
        count = len(batch)
        answers = Answers(
            np.empty(batch.n_rows, np.int32), np.empty((count, 2), np.int32), np.empty((count, 2))
        )
        with self.barred(aligned_copy(x)) as theta:
            threads.map_blocks(
                lambda block: _core.margin.answer(
                    problem, theta, self.edit, self.search.nodes, *block, answers
                ),
                batch.split(layout.row_work(batch) + 4 * self.search.nodes),
            )
        above, found = answers.hinges.T
        unproven = above - found + answers.losses[:, 0] - answers.losses[:, 1]
        value = float(x @ x / 2 + self.costs @ np.maximum(above, 0))
        gradient = x + self._slope(answers.paths) if self._subgradients else np.empty(0)
        open_bounds, slack = float(self.costs @ (above - found)), float(self.costs @ unproven)
        self.search.record(value, slack)
        return Point(x, value, gradient, self.bound, cache=open_bounds, slack=slack)

    def _slope(self, paths: Codes) -> Vector:
        """Σₛ cₛ·d(s, pathₛ)."""
        batch, layout = self.problem.batch, self.problem.layout

        def part(block: tuple[int, int]) -> Vector:
            out = np.zeros(layout.size)
            _core.margin.add_paths(self.problem, paths, self.costs, self.is_open, *block, out)
            return out

        return threads.sum_blocks(part, batch.split(layout.row_work(batch), layout.size))

    def lower_bound(self, point: Point, wanted: float) -> float:
        return self.bound

    def watch(self, point: Point, tol: float) -> None:
        """Tell the search budget about an iterate. May end the run, by StopIteration."""
        self.search.adjust(point.value, max(point.bound, self.bound), tol)

    @cached_property
    def squares(self) -> Vector:
        """About Σ cₛ·x² over all rows, for each column and then each later slot."""
        batch, layout = self.problem.batch, self.problem.layout
        if batch.indices is None:
            columns = np.einsum("ij,ij->j", batch.matrix(), batch.matrix())
        else:
            columns, step = np.zeros(batch.n_features), max(2**18, batch.n_features)
            for first in range(0, batch.n_stored, step):  # bincount copies its input.
                part = slice(first, first + step)
                weights = None if batch.values is None else batch.values[part] ** 2
                columns += np.bincount(batch.indices[part], weights, batch.n_features)
        links = layout.intercept_at - layout.transition_at
        tail = batch.n_rows / layout.n_labels / layout.n_tables, batch.n_rows, len(batch)
        tail_squares = np.repeat(tail, [links, layout.width, 2 * layout.width])
        return self.costs.mean() * np.concatenate([columns, tail_squares])

    def schedule(self) -> Schedule:
        """Each epoch's share of the way to its own w: about 2/epochs, but at first so small that a
        step moves a sequence's margins by less than one."""
        batch = self.problem.batch
        curvature = self.squares[: batch.n_features].sum() / len(batch) + self.costs.max()
        size = min(0.5 / curvature, 0.5)
        return Schedule(size, size / 2)

    def stochastic_epoch(
        self, x: Vector, schedule: Schedule, epoch: int, anchor: Point, rng: np.random.Generator
    ) -> tuple[Vector, Vector]:
        """θ ← θ − ηₖ·(θ + n·cₛ·d) for each sequence once, in random order.

        With γ = schedule(epoch), the epoch ends at (1 − γ)·x + γ·w, where w is the dual image of
        the labellings that it met. Their average over epochs proves the bound.
        """
        count, share = len(self.costs), schedule(epoch)
        scales = 1 - share + share * np.arange(count) / count
        losses = np.empty((count, 2), np.int32)
        with self.barred(aligned_copy((1 - share) * x)) as theta:
            _core.margin.subgradient_steps(
                self.problem,
                theta,
                rng.permutation(count),
                scales,
                -share * self.costs,
                self.is_open,
                self.edit,
                self.search.nodes,
                losses,
            )
        weight = 3 / (epoch + 3)
        self._mean_w += weight * (x + (theta - x) / share - self._mean_w)
        self._mean_loss += weight * (float(self.costs @ losses[:, 1]) - self._mean_loss)
        self.bound = max(self.bound, float(self._mean_loss - self._mean_w @ self._mean_w / 2))
        return theta, theta


def label_major(problem: Problem) -> Problem:
    """`problem` in the layout that the SVM's kernels need."""
    layout = dataclasses.replace(problem.layout, label_major=problem.batch.dense is not None)
    return dataclasses.replace(problem, layout=layout)
