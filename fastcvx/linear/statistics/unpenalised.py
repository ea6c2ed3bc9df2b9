"""Fits with free columns, whose optimum may be missing (separation) or not unique (collinearity).

Ordinary data pays for two small factorisations. A proven gap is a dual point with probabilities
inside (0, 1) and a gradient at rounding level; if even a sample of the rows has a Hessian far from
singular, that rounding hides nothing, so the optimum exists and is unique.
"""

import itertools
import math
from dataclasses import replace
from typing import Any

from fastcvx.linear.engine.methods import ROUGH, horizon, iterates
from fastcvx.linear.engine.objective import LinearObjective
from fastcvx.linear.engine.problem import Problem
from fastcvx.linear.engine.publish import SAME_VALUE, moved
from fastcvx.linear.engine.second_order import second_order
from fastcvx.linear.statistics.collinearity import shortest, without_relations
from fastcvx.linear.statistics.null_space import (
    CURVED,
    Gram,
    NullBasis,
    NullSpace,
    affords_matrix,
    sample_size,
)
from fastcvx.linear.statistics.separation import Separation, find_separation, open_columns
from fastcvx.solvers.loop import ROUNDING, Run, run
from fastcvx.solvers.objective import Point, Vector
from fastcvx.solvers.status import Ending, Status, stalled

# A run without a proof is examined once it has this share of its loss left to gain, or once all
# its rows together have this share of one row's weight as their loss. After an examination in
# vain, it has to gain that last share again, or the third of what it had left.
SETTLED, FITTED, SETTLED_AGAIN = 1e-11, 1e-3, 1e-6
# Data with an optimum seldom takes more steps than these, so a longer run is examined sooner.
USUAL_STEPS, EARLIER = 25, 1e5
# Separation leaves a direction with under this many times as much curvature as is left to gain.
FADED = 100
# Standard weights beyond this cost the margins digits that a summary needs. Modest ones may lose
# these shares of the loss and of one row's weight, and are found within so many steps.
RUNAWAY, LOSS_SPARED, ROW_SPARED, MAX_STEPS_BACK = 1e5, 1e-8, 1e-6, 300
# The way back sets out from the last iterate whose weights were below this.
MODEST = RUNAWAY / 100
# The tolerance of a run that looks for separation on behalf of a slow method.
SCOUT_TOL = 1e-6


class Examination:
    """Runs a method on an objective with free columns, and stops it on separated data.

    Attributes
    ----------
    separation : Separation or None
    """

    def __init__(self, objective: LinearObjective) -> None:
        self._objective, self._problem = objective, objective.problem
        self._data = self._problem.sums
        self.separation: Separation | None = None
        self._row_mass = self._data.mass / self._data.rows
        self._settled, self._fitted = SETTLED, FITTED * self._row_mass

    def run(self, solver: str, x0: Vector, **options: Any) -> Run:
        objective, options["horizon"] = self._objective, horizon(solver)
        steps, self._modest = iterates(solver, objective, x0), self._problem.feasible(0 * x0)
        ended = run(objective, steps, objective.goal, callback=self._watch, **options)
        point = ended.point
        if self.separation is None and not (ended.bound > 0 and self._is_curved(point, CURVED)):
            self.separation = find_separation(self._problem, point)
        if self.separation is None:
            return ended
        kind = "complete" if self.separation.separated.complete else "quasi-complete"
        ended = replace(ended, bound=-math.inf, ending=Ending(Status.SEPARATED, kind))
        return moved(ended, self._come_back(point)) if abs(point.x).max() > RUNAWAY else ended

    def _come_back(self, far: Point) -> Point:
        """Where curvature has underflowed, one step can go so far that the margins of the other
        rows are lost in rounding. A trace of ridge reaches the same loss with modest weights."""
        spare = LOSS_SPARED * far.value + ROW_SPARED * self._row_mass
        near = LinearObjective(replace(self._problem, ridge=self._problem.ridge + spare / RUNAWAY))
        for point in itertools.islice(second_order(near, self._modest), MAX_STEPS_BACK):
            value = point.cache.loss + self._problem.penalty.value(point.x)
            if point.remaining <= spare / 100 or value <= far.value + spare:
                break
        rounding = 4 * ROUNDING * abs(far.x).max() * self._data.mass
        return replace(point, value=value) if value <= far.value + spare + rounding else far

    def _watch(self, point: Point) -> None:
        self._objective.watch(point)
        if abs(point.x).max() < MODEST:
            self._modest = point.x
        early = EARLIER if self._objective.budget.steps > USUAL_STEPS else 1
        if point.value < self._fitted:
            self._fitted = point.value * FITTED
        elif point.remaining < self._settled * early * point.value:
            self._settled = point.remaining / point.value * SETTLED_AGAIN / early
            if self._is_curved(point, max(CURVED, FADED * point.remaining / self._row_mass)):
                return
        else:
            return
        self.separation = find_separation(self._problem, point)
        if self.separation is not None:
            raise StopIteration
        self._objective.budget.close_columns = True

    def _is_curved(self, point: Point, least: float) -> bool:
        """Whether every open direction has a curvature of `least` per unit of weight."""
        if not len(columns := open_columns(self._problem, point)):
            return True
        scaling = self._problem.scaling_of(columns)
        side = scaling.size * self._data.width
        if not affords_matrix(self._data, side):
            return False
        sketch, least = self._objective.budget.latest.sketch, least * self._data.mass
        data, state = sketch.sums, sketch.state(point.cache.state)
        if rows := sample_size(data, side):
            part = data.sketch(state, rows, self._objective.seed, None)
            if Gram(part.sums, scaling, part.state(state)).exceeds(least):
                return True
        return Gram(data, scaling, state).exceeds(least)


def run_with_free_columns(
    objective: LinearObjective, relations: NullSpace | None, solver: str, x0: Vector, **options: Any
) -> tuple[Run, Separation | None]:
    """Run `solver` until it proves separation, or to the optimum that has the least norm."""
    problem, seed = objective.problem, objective.seed
    reduced, x0 = without_relations(problem, relations, x0)
    if reduced is not problem:
        objective = LinearObjective(reduced, objective.goal.tol, seed)
    examination = Examination(LinearObjective(reduced, SCOUT_TOL, seed))
    if solver in ROUGH and options["max_iter"] != 0:
        # These creep towards infinity too slowly to show where they are going.
        ended = examination.run("auto", x0)
    if examination.separation is None:
        examination = Examination(objective)
        ended = examination.run(solver, x0, **options)
    separation = examination.separation
    if relations is not None and (separation is None or isinstance(relations, NullBasis)):
        ended = _shortened(problem, ended, shortest(relations, ended.point.x))
    return ended, separation


def _shortened(problem: Problem, ended: Run, x: Vector) -> Run:
    """`ended` at `x`, which should have the same margins."""
    if (x == ended.point.x).all():
        return ended
    point = problem.evaluate(x)
    if point.value <= (1 + SAME_VALUE) * ended.point.value:
        return moved(ended, point)
    if ended.ending.status is not Status.SUCCESS:
        return ended
    failure = stalled("the columns are collinear, and the shortest optimum was not found")
    return replace(ended, ending=failure)
