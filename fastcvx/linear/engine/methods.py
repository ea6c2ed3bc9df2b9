"""The method behind each name of a solver."""

import itertools
import math
from typing import cast

import numpy as np

from fastcvx.linear.engine.objective import LinearObjective
from fastcvx.solvers.loop import FIRST_ORDER, SECOND_ORDER, run
from fastcvx.solvers.methods.dual import dual_ascent, hand_over, shrinks
from fastcvx.solvers.methods.gd import gd
from fastcvx.solvers.methods.lbfgs import FEWEST_PAIRS, lbfgs
from fastcvx.solvers.methods.newton import newton
from fastcvx.solvers.methods.newton_cg import newton_cg
from fastcvx.solvers.methods.prox_newton import prox_newton
from fastcvx.solvers.methods.sgd import sgd
from fastcvx.solvers.objective import Iterates, Vector
from fastcvx.solvers.penalty import Kinks
from fastcvx.solvers.status import Ending

SMOOTH = ("newton", "newton-cg", "lbfgs")
ROUGH = ("gd", "sgd")
# Dual ascent beats a primal method while each of its iterations divides the gap by this.
DUAL_PACE = 5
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
        return prox_newton(objective, x0, objective.problem.kinks or Kinks(np.zeros(len(x0))))
    if solver == "newton":
        return newton(objective, x0, objective.budget.exact)
    if solver in SMOOTH:
        return lbfgs(objective, x0) if solver == "lbfgs" else newton_cg(objective, x0)
    rng = np.random.default_rng(objective.seed)
    steps = gd(objective, x0) if solver == "gd" else sgd(objective, x0, rng)
    return _with_borrowed_bound(objective, steps)


def second_order(objective: LinearObjective, x0: Vector) -> Iterates:
    """The method that reaches the optimum of any data, however it is scaled."""
    kinks = objective.problem.kinks
    if kinks is not None:
        return prox_newton(objective, x0, kinks)
    # On a cross-tabulation old pairs gain so little that they are not worth scarce room.
    room = objective.problem.sums.spare_bytes / (2 * x0.nbytes)
    scarce = room < FEWEST_PAIRS and objective.budget.crosstab_plan()
    return lbfgs(objective, x0, max(int(room), 1) if scarce else FEWEST_PAIRS)


def fastest(objective: LinearObjective, x0: Vector) -> Iterates:
    """Dual ascent where it suits and for as long as it gains fast, and then `second_order`."""
    if objective.dual is None:
        return second_order(objective, x0)
    ascent = dual_ascent(objective, x0, np.random.default_rng(objective.seed))
    return hand_over(ascent, shrinks(DUAL_PACE), lambda best: second_order(objective, best.x))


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
