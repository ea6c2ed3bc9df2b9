"""Separated classes: a proof that the likelihood has no maximum, and the columns to blame.

On separated data a fit runs off along a separating direction. So its own weights, less the part
that moves the rows still in doubt, are nearly always the proof; a linear program settles the rest.
"""

from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from fastcvx.linear.data.arrays import Array, Indices
from fastcvx.linear.data.scaling import Scaling
from fastcvx.linear.engine.problem import Problem
from fastcvx.linear.engine.publish import name_columns
from fastcvx.linear.losses.logistic import LogisticLoss
from fastcvx.linear.statistics.chunked_overlap import suspects_of
from fastcvx.linear.statistics.null_space import (
    Gram,
    NullBasis,
    NullProjection,
    NullSpace,
    null_space,
)
from fastcvx.linear.statistics.overlap import Suspects
from fastcvx.linear.statistics.resolution import NEGLIGIBLE
from fastcvx.linear.sums import Sums
from fastcvx.solvers.objective import Point, Vector
from fastcvx.solvers.result import Result

# Each round clears the suspects that the last direction did not lift, and a few usually settle it.
MAX_ROUNDS = 30
# This nudge leaves no lead at zero by chance, as on a column that the fit never moved.
NUDGE = 1e-6


@dataclass(frozen=True)
class Separation:
    """A `direction` in `scaling`, of shape (size, classes − 1) as in `Gram`, that lifts all the
    `separated` pairs and moves no others."""

    scaling: Scaling
    direction: Array
    separated: Suspects

    def sparse_direction(self, collinear: NullSpace | None) -> Array:
        """`direction` on all columns, less the part that collinear ones share among themselves."""
        # Relations may be unknown, but at such a size rare columns are the usual cause.
        unknown = isinstance(collinear, NullProjection)
        part = self.separated.own_part(self.direction) if unknown else None
        size = self.scaling.all_columns + self.scaling.intercept
        direction = np.zeros((size, self.direction.shape[1]))
        direction[self.scaling.positions] = self.direction if part is None else part
        if isinstance(collinear, NullBasis):
            positions = collinear.gram.scaling.positions
            for relation in collinear.basis.T:
                members, terms = positions[relation != 0], relation[relation != 0, None]
                direction[members] -= terms * np.median(direction[members] / terms, axis=0)
        return np.where(np.abs(direction) > NEGLIGIBLE * np.abs(direction).max(), direction, 0.0)

    def columns(self, scaling: Scaling, collinear: NullSpace | None) -> Indices:
        """The columns that the direction uses, the strongest first."""
        sizes = np.abs(self.sparse_direction(collinear)[: scaling.count]).max(axis=1)
        sizes *= scaling.unit > 0
        return np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]


def open_columns(problem: Problem, point: Point) -> Indices:
    """The columns along which a fit at `point` may be running off: free, and open on one side."""
    columns, bounds = problem.free, problem.penalty.bounds
    if bounds is None:
        return columns
    first = columns * problem.sums.width
    ends = bounds[:, first]
    return columns[np.isinf(ends).any(axis=0) & (point.x[first] != ends).all(axis=0)]


def find_separation(problem: Problem, point: Point) -> Separation | None:
    """The separation that the fit at `point` is running into, if there is one."""
    columns, bounds = open_columns(problem, point), problem.by_column.bounds
    while len(columns):
        scaling = problem.scaling_of(columns)
        guess = point.x[problem.coordinates(scaling.positions)]
        found = separation_in(problem.sums, scaling, point, guess)
        if found is None or bounds is None:
            return found
        moves = found.sparse_direction(None)[columns, 0]
        blocked = (moves != 0) & np.isfinite(np.where(moves < 0, *bounds[:, columns]))
        if not blocked.any():
            return found
        columns = columns[~blocked]
    return None


def separation_in(data: Sums, scaling: Scaling, point: Point, guess: Vector) -> Separation | None:
    """The same among the positions of `scaling`, whose weights at `point` are `guess`."""
    suspects = suspects_of(data, scaling, point.cache.state, point.cache.loss)
    guess = cast(LogisticLoss, data.loss).contrasts(guess.reshape(-1, data.width)).ravel()
    guess = guess + NUDGE * np.random.default_rng(0).normal(size=len(guess))
    live = np.append(scaling.unit > 0, [True] * scaling.intercept)[:, None]
    programmed = False
    for _ in range(MAX_ROUNDS):
        if not suspects.count:
            break
        gram = Gram(data, scaling, suspects.others_state())
        if suspects.complete and (suspects.leads(gram.embed(guess)) > 0).all():
            return Separation(scaling, guess.reshape(scaling.size, -1) * live, suspects)
        flat = null_space(gram)
        direction = flat.project(guess)
        leads = suspects.leads(gram.embed(direction))
        if isinstance(flat, NullBasis) and not programmed and leads.any() and leads.min() <= 0:
            programmed, best = True, suspects.best_direction(flat)
            if best is not None:
                guess = direction = best
                leads = suspects.leads(gram.embed(direction))
        if (leads > 0).all():
            return Separation(scaling, direction.reshape(scaling.size, -1) * live, suspects)
        suspects.keep_lifted(gram.embed(direction))
    return None


def separation_advice(result: Result, feature_names: Any = None) -> str:
    """What to tell the user of a fit that ended on separated data; otherwise nothing."""
    columns = result.get("separating_columns")
    if columns is None:
        return ""
    return (
        f"The likelihood rises for ever along {name_columns(columns, feature_names)}, so coef_ is "
        "only where the fit stopped. Use a finite C, such as C=1.0, and no penalty_factor of 0 on "
        "those columns."
    )
