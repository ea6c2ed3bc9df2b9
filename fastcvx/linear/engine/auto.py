"""The methods that solver="auto" runs."""

import math

import numpy as np

from fastcvx.linear.engine.objective import LinearObjective
from fastcvx.solvers.methods.dual import dual_ascent
from fastcvx.solvers.methods.lbfgs import lbfgs
from fastcvx.solvers.methods.prox_newton import prox_newton
from fastcvx.solvers.objective import Iterates, Vector


def second_order(objective: LinearObjective, x0: Vector) -> Iterates:
    """The method that reaches the optimum of any data, however it is scaled."""
    if objective.lasso is None:
        return lbfgs(objective, x0)
    return prox_newton(objective, x0, objective.lasso)


def fastest(objective: LinearObjective, x0: Vector) -> Iterates:
    """Dual ascent where it suits and for as long as it gains fast, and then `second_order`."""
    if objective.suits_dual:
        estimate = lowest = math.inf
        for point in dual_ascent(objective, x0, np.random.default_rng(objective.seed)):
            yield point
            if point.value < lowest:
                lowest, x0 = point.value, point.x
            if not point.remaining <= estimate / 5 or point.remaining == 0:
                break
            estimate = point.remaining
    return (yield from second_order(objective, x0))
