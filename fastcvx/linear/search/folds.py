"""The folds of a cross-validation: their training rows, and their fits side by side."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

from fastcvx._core import threads
from fastcvx.linear.data.arrays import Array, Indices
from fastcvx.linear.data.inputs import Classes
from fastcvx.linear.data.schema import Schema
from fastcvx.linear.fit import Fitter, Settings
from fastcvx.linear.search.follower import Follower, PathProgress
from fastcvx.linear.search.grid import Step, check_size, walk
from fastcvx.linear.search.scoring import LOG_LOSS, Judge
from fastcvx.linear.sums import LocalSums
from fastcvx.solvers.objective import Vector
from fastcvx.solvers.result import Result

Out = TypeVar("Out")
# A fold and the place of an l1_ratio.
Task = tuple[int, ...]

# The weight, relative to the lightest row, of the row that stands in for a missing class.
STAND_IN_WEIGHT = 1e-8
# A pass of this much work, for each thread, shares out better than whole folds do.
WORK_PER_THREAD = 10_000_000


def check_folds(splits: Any, rows: int) -> list[tuple[Indices, Indices]]:
    """Each split's training and test rows, as indices that the kernels can trust."""
    folds = [
        (
            _check_rows(f"split {k}'s training", train, rows),
            _check_rows(f"split {k}'s test", test, rows),
        )
        for k, (train, test) in enumerate(splits)
    ]
    if not folds:
        raise ValueError("cv gave no splits")
    return folds


def _check_rows(name: str, chosen: Any, rows: int) -> Indices:
    chosen = np.asarray(chosen)
    if chosen.dtype == bool and chosen.shape == (rows,):
        chosen = np.flatnonzero(chosen)
    if chosen.ndim != 1 or not len(chosen) or chosen.dtype.kind not in "iu":
        raise ValueError(f"cv: {name} rows must be one or more integers, or a mask of {rows} rows")
    for extreme in (int(chosen.min()), int(chosen.max())):
        if not -rows <= extreme < rows:
            raise ValueError(f"cv: {name} rows include {extreme}, but X has {rows} rows")
    chosen = chosen.astype(np.intp)
    chosen[chosen < 0] += rows
    return np.asarray(chosen)


def training_rows(whole: LocalSums, rows: Indices, fold: int) -> LocalSums:
    """A view of those of `rows` that have weight.

    A class that they lack would have its optimum at an intercept of −∞. One row of negligible
    weight keeps that intercept finite, and leaves the other classes as they are.
    """
    if whole.terms.weights is not None:
        rows = rows[whole.terms.weights[rows] > 0]
    missing = np.flatnonzero(
        np.bincount(whole.terms.labels[rows], minlength=whole.loss.classes) == 0
    )
    if whole.loss.classes - len(missing) < 2:
        raise ValueError(
            f"cv: split {fold}'s training rows of positive weight hold fewer than 2 classes: "
            "use a stratified or shuffled splitter"
        )
    if not len(missing):
        return whole.take(rows)
    part = whole.take(np.append(rows, rows[:1].repeat(len(missing))))
    labels, weights = (
        part.terms.labels,
        np.ones(part.rows) if part.terms.weights is None else part.terms.weights,
    )
    labels[len(rows) :], weights[len(rows) :] = missing, STAND_IN_WEIGHT * weights.min()
    return LocalSums(part.design, whole.loss, part.terms._replace(weights=weights))


class Tried(NamedTuple):
    """A grid, and the weights, scores and runs of its fits by fold, l1_ratio and C."""

    Cs: Vector
    paths: Array
    scores: Array
    results: list[Result]


@dataclass(frozen=True, eq=False)
class Folds:
    """One path for each split and each of `settings`. Scorers run in the calling thread."""

    whole: LocalSums
    classes: Classes
    schema: Schema
    splits: list[tuple[Indices, Indices]]
    settings: list[Settings]
    judge: Judge
    cores: int

    def follow(self, Cs: Vector, verbose: bool | None) -> Tried:
        """Try `Cs`, one whole path after another."""
        count = len(self.splits) * len(self.settings) * len(Cs)
        check_size(count, self.whole)
        paths = self._room(len(Cs))

        def run(task: Task) -> list[Result]:
            results = self._follower(task, progress).fill(Cs, paths[task])
            for result in results:
                result.x = None
            return results

        with PathProgress(verbose, count) as progress:
            results = list(itertools.chain(*self._map(run).values()))
        return Tried(Cs, paths, self._scores(paths, self.judge.name), results)

    def explore(self, verbose: bool | None) -> Tried:
        """Take the grid from the data. The paths advance together, so that their scores can end it.

        The log loss always has a say in that, because other scores may be flat or ragged.
        """
        names = dict.fromkeys([self.judge.name, LOG_LOSS])

        def fits(C: float) -> tuple[Array, Step]:
            weights, losses = self._room(), np.empty((len(self.splits), len(self.settings)))

            def run(task: Task) -> Result:
                weights[task], result = followers[task].fit(C)
                losses[task], result.x = followers[task].loss(), None
                return result

            results = list(self._map(run).values())
            scores = np.array([self._scores(weights, name) for name in names])
            return weights, Step(results, losses.mean(axis=0), scores)

        with PathProgress(verbose, None) as progress:
            followers = self._map(lambda task: self._follower(task, progress))
            whole = self.whole.weighted()
            Cs, paths, steps = walk([Fitter(whole, s, self.schema) for s in self.settings], fits)
        scores = np.stack([step.scores[0] for step in steps], axis=-1)
        results = itertools.chain(*zip(*(step.results for step in steps), strict=True))
        return Tried(Cs, np.moveaxis(paths, 0, 2), scores, list(results))

    def _room(self, *Cs: int) -> Array:
        shape = len(self.splits), len(self.settings), *Cs, self.whole.columns + 1, self.whole.width
        return np.empty(shape)

    def _follower(self, task: Task, progress: PathProgress) -> Follower:
        data = training_rows(self.whole, self.splits[task[0]][0], task[0]).counted()
        return Follower(Fitter(data, self.settings[task[1]], self.schema), progress)

    def _map(self, run: Callable[[Task], Out]) -> dict[Task, Out]:
        """Small paths get a thread each. The rest take turns, each with all the threads."""
        tasks = list(np.ndindex(len(self.splits), len(self.settings)))
        small = self.whole.work <= WORK_PER_THREAD * self.cores
        side_by_side = small * (len(tasks) - (len(tasks) % self.cores == 1))
        outs = threads.map_blocks(run, tasks[:side_by_side])
        return dict(zip(tasks, [*outs, *map(run, tasks[side_by_side:])], strict=True))

    def _scores(self, paths: Array, name: str | None) -> Array:
        published = self.classes.published
        scores = [
            self.judge.scores(test, published(fold.reshape(-1, *fold.shape[-2:])), name)
            for (_, test), fold in zip(self.splits, paths, strict=True)
        ]
        return np.reshape(scores, paths.shape[:-2])
