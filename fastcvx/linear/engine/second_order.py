"""The method that every other way to the optimum starts from or falls back on."""

from functools import partial

from fastcvx.linear.engine.exact import exact_steps
from fastcvx.linear.engine.forecast import affords_exact, has_dear_factors
from fastcvx.linear.engine.objective import LinearObjective
from fastcvx.solvers.methods.dual import hand_over, shrinks
from fastcvx.solvers.methods.lbfgs import FEWEST_PAIRS, lbfgs
from fastcvx.solvers.methods.prox_newton import prox_newton
from fastcvx.solvers.objective import Iterates, Vector

# On a cross-tabulation, L-BFGS does without the pairs that it has no room for while it divides the
# gap by this factor within so many iterations.
SPARING_PACE = 100, 20
# With so many rows for each weight in use, L1 seldom lets go of those that it has taken up.
AMPLE_ROWS = 10


def second_order(objective: LinearObjective, x0: Vector) -> Iterates:
    """The method that reaches the optimum of any data, however it is scaled."""
    kinks = objective.problem.kinks
    if kinks is not None:
        sums = objective.problem.sums
        dense = sums.local is not None and sums.local.design.dense
        return prox_newton(objective, x0, kinks, sums.rows * sums.width // AMPLE_ROWS, dense)
    if affords_exact(objective.problem):
        return exact_steps(objective, x0)
    room = objective.problem.sums.spare_bytes / (2 * x0.nbytes)
    if room >= FEWEST_PAIRS or objective.budget.crosstab_plan() is None:
        frugal = has_dear_factors(objective.problem, objective.budget)
        return objective.roughly(partial(lbfgs, objective, frugal=frugal), x0)
    sparing = lbfgs(objective, x0, max(int(room), 1))
    return hand_over(sparing, shrinks(*SPARING_PACE), lambda best: lbfgs(objective, best.x))
