"""Dual block-coordinate ascent."""

import numpy as np

from fastcvx.solvers.objective import Iterates, Objective, Offer, Vector, method


@method("dual", Offer.DUAL_EPOCH)
def dual_ascent(objective: Objective, x0: Vector, rng: np.random.Generator) -> Iterates:
    """Maximise the dual over one sample's variables at a time, in random order.

    The primal point follows from the dual, so there is no step size. The gap falls linearly for a
    smooth loss and as 1/T for a hinge.
    """
    point = objective.evaluate(x0)
    while True:
        yield point
        point = objective.dual_epoch(point, rng)
