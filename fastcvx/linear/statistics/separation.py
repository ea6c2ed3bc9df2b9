"""Separated classes: a proof that the likelihood has no maximum, and the columns to blame.

On separated data a fit runs off along a separating direction. So its own weights, less the part
that moves the rows still in doubt, are nearly always the proof; a linear program settles the rest.
"""

from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from fastcvx.linear.data.arrays import Array, Indices
from fastcvx.linear.data.scaling import Scaling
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
from fastcvx.solvers.objective import Point
from fastcvx.solvers.result import Result

# Each round clears the suspects that the last direction did not lift, and a few usually settle it.
MAX_ROUNDS = 30
# This nudge leaves no lead at zero by chance, as on a column that the fit never moved.
NUDGE = 1e-6


@dataclass(frozen=True)
class Separation:
    """A `direction`, of shape (size, classes − 1) as in `Gram`, that lifts all the `separated`
    pairs and moves no others."""

    direction: Array
    separated: Suspects

    def sparse_direction(self, collinear: NullSpace | None) -> Array:
        """`direction` without the part that collinear columns share among themselves."""
        direction = self.direction.copy()
        if isinstance(collinear, NullProjection):
            # The relations are unknown, but at this size rare columns are the usual cause.
            part = self.separated.own_part(direction)
            direction = direction if part is None else part
        for relation in collinear.basis.T if isinstance(collinear, NullBasis) else ():
            members = np.flatnonzero(relation)
            shares = direction[members] / relation[members, None]
            direction[members] -= relation[members, None] * np.median(shares, axis=0)
        return np.where(np.abs(direction) > NEGLIGIBLE * np.abs(direction).max(), direction, 0.0)

    def columns(self, scaling: Scaling, collinear: NullSpace | None) -> Indices:
        """The columns that the direction uses, the strongest first."""
        sizes = np.abs(self.sparse_direction(collinear)[: scaling.count]).max(axis=1)
        sizes *= scaling.unit > 0
        return np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]


def find_separation(data: Sums, scaling: Scaling, point: Point) -> Separation | None:
    """The separation that the fit at `point` is running into, if there is one."""
    suspects = suspects_of(data, scaling, point.cache.state, point.cache.loss)
    guess = cast(LogisticLoss, data.loss).contrasts(point.x.reshape(-1, data.width)).ravel()
    guess = guess + NUDGE * np.random.default_rng(0).normal(size=len(guess))
    live = np.append(scaling.unit > 0, [True] * scaling.intercept)[:, None]
    programmed = False
    for _ in range(MAX_ROUNDS):
        if not suspects.count:
            break
        gram = Gram(data, scaling, suspects.others_state())
        if suspects.complete and (suspects.leads(gram.embed(guess)) > 0).all():
            return Separation(guess.reshape(scaling.size, -1) * live, suspects)
        flat = null_space(gram)
        direction = flat.project(guess)
        leads = suspects.leads(gram.embed(direction))
        if isinstance(flat, NullBasis) and not programmed and leads.any() and leads.min() <= 0:
            programmed, best = True, suspects.best_direction(flat)
            if best is not None:
                guess = direction = best
                leads = suspects.leads(gram.embed(direction))
        if (leads > 0).all():
            return Separation(direction.reshape(scaling.size, -1) * live, suspects)
        suspects.keep_lifted(gram.embed(direction))
    return None


def separation_advice(result: Result, feature_names: Any = None) -> str:
    """What to tell the user of a fit that ended on separated data; otherwise nothing."""
    columns = result.get("separating_columns")
    if columns is None:
        return ""
    return (
        f"The likelihood rises for ever along {name_columns(columns, feature_names)}, so coef_ is "
        "only where the fit stopped. Use a finite C, such as C=1.0."
    )
