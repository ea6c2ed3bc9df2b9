"""The method that every other way to the optimum starts from or falls back on."""

from fastcvx.linear.engine.objective import LinearObjective
from fastcvx.solvers.methods.lbfgs import FEWEST_PAIRS, lbfgs
from fastcvx.solvers.methods.prox_newton import prox_newton
from fastcvx.solvers.objective import Iterates, Vector


def second_order(objective: LinearObjective, x0: Vector) -> Iterates:
    """The method that reaches the optimum of any data, however it is scaled."""
    kinks = objective.problem.kinks
    if kinks is not None:
        return prox_newton(objective, x0, kinks)
    # On a cross-tabulation old pairs gain so little that they are not worth scarce room.
    room = objective.problem.sums.spare_bytes / (2 * x0.nbytes)
    scarce = room < FEWEST_PAIRS and objective.budget.crosstab_plan()
    return lbfgs(objective, x0, max(int(room), 1) if scarce else FEWEST_PAIRS)
