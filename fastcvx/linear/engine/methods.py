"""The method behind each name of a solver."""

import itertools
import math
from typing import cast

import numpy as np

from fastcvx.linear.engine.copied_columns import on_copied_columns, suits_copy
from fastcvx.linear.engine.forecast import sweep_work
from fastcvx.linear.engine.objective import LinearObjective
from fastcvx.linear.engine.second_order import second_order
from fastcvx.linear.engine.start import best_start, fit_row_space
from fastcvx.solvers.loop import FIRST_ORDER, SECOND_ORDER, run
from fastcvx.solvers.methods.dual import closes, dual_ascent, hand_over
from fastcvx.solvers.methods.gd import gd
from fastcvx.solvers.methods.lbfgs import lbfgs
from fastcvx.solvers.methods.newton import newton
from fastcvx.solvers.methods.newton_cg import newton_cg
from fastcvx.solvers.methods.prox_newton import prox_newton
from fastcvx.solvers.methods.sgd import sgd
from fastcvx.solvers.objective import Iterates, Point, Vector
from fastcvx.solvers.status import Ending

SMOOTH = ("newton", "newton-cg", "lbfgs")
ROUGH = ("gd", "sgd")
# The bound that a first-order method borrows leaves it all but this share of the tolerance.
BORROWED_SHARE = 1 / 8


def horizon(solver: str) -> int:
    return FIRST_ORDER if solver in ROUGH else SECOND_ORDER


def iterates(solver: str, objective: LinearObjective, x0: Vector) -> Iterates:
    if objective.evaluate(x0).value == math.inf:
        raise ValueError("X or offset holds values so large that the loss overflows: rescale them")
    if solver == "auto":
        return fastest(objective, x0)
    if solver == "cd":
        return prox_newton(objective, x0, objective.working_set.kinks)
    if solver == "newton":
        return newton(objective, x0, objective.budget.exact)
    if solver in SMOOTH:
        return lbfgs(objective, x0) if solver == "lbfgs" else newton_cg(objective, x0)
    rng = np.random.default_rng(objective.seed)
    steps = gd(objective, x0) if solver == "gd" else sgd(objective, x0, rng)
    return _with_borrowed_bound(objective, steps)


def fastest(objective: LinearObjective, x0: Vector) -> Iterates:
    """Dual ascent for as long as it looks the cheapest, and then `second_order`."""
    if suits_copy(objective.problem):
        return on_copied_columns(objective, x0)
    if objective.dual is None:
        return second_order(objective, x0)

    def then(best: Point) -> Iterates:
        guess = fit_row_space(objective)
        return second_order(objective, best.x if guess is None else best_start(objective, guess))

    problem, dual = objective.problem, objective.dual
    sweeps = objective.rival_work / sweep_work(problem)
    pace = closes(lambda: dual.wanted, lambda: problem.sums.passes, sweeps)
    return hand_over(dual_ascent(objective, x0, np.random.default_rng(objective.seed)), pace, then)


def _with_borrowed_bound(objective: LinearObjective, steps: Iterates) -> Iterates:
    """Give a first-order method a tight dual point once its progress has become small or slow.

    Its own iterates are too rough in the steep directions to prove much, so the dual point comes
    from a run of "auto" from one of them. They never see that run.
    """
    goal, bound, counts = objective.goal, None, itertools.count()
    while True:
        try:
            point = next(steps)
        except StopIteration as stop:
            return cast(Ending, stop.value).adding("; use solver='auto'")
        slow = next(counts) == SECOND_ORDER
        if bound is None and (slow or point.remaining <= goal.wanted(point)):
            lender = LinearObjective(objective.problem, BORROWED_SHARE * goal.tol, objective.seed)
            lent = run(lender, fastest(lender, point.x.copy()), lender.goal, horizon=SECOND_ORDER)
            bound = lent.bound
        point.bound, point.remaining = -math.inf if bound is None else bound, math.inf
        yield point
