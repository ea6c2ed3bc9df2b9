"""The method behind each name of a solver."""

import math

import numpy as np

from fastcvx.linear.engine.copied_columns import on_copied_columns, suits_copy
from fastcvx.linear.engine.first_order import proven_gd, proven_sgd
from fastcvx.linear.engine.forecast import DOUBT, HOPEFUL, TRIAL_SHARE, sweep_work
from fastcvx.linear.engine.objective import LinearObjective
from fastcvx.linear.engine.second_order import second_order
from fastcvx.linear.engine.start import best_start, fit_row_space
from fastcvx.solvers.loop import FIRST_ORDER, SECOND_ORDER
from fastcvx.solvers.methods.dual import closes, dual_ascent, hand_over
from fastcvx.solvers.methods.lbfgs import lbfgs
from fastcvx.solvers.methods.newton import newton
from fastcvx.solvers.methods.newton_cg import newton_cg
from fastcvx.solvers.methods.prox_newton import prox_newton
from fastcvx.solvers.objective import Iterates, Point, Vector

SMOOTH = ("newton", "newton-cg", "lbfgs")
ROUGH = ("gd", "sgd")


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
    return proven_gd(objective, x0) if solver == "gd" else proven_sgd(objective, x0)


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
    sweeps = DOUBT * objective.rival_work / sweep_work(problem)
    closing = closes(lambda: dual.wanted, lambda: problem.sums.passes, sweeps)
    trial = problem.sums.passes + TRIAL_SHARE * sweeps
    hopeful = HOPEFUL * objective.evaluate(x0).value

    def pace(gaps: list[float]) -> bool:
        return closing(gaps) or (gaps[-1] < hopeful and problem.sums.passes < trial)

    return hand_over(dual_ascent(objective, x0, np.random.default_rng(objective.seed)), pace, then)
