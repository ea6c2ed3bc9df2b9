"""Orthant-wise limited-memory quasi-Newton, for a smooth function plus an L1 penalty."""

from collections import deque
from functools import partial

import numpy as np

from fastcvx.solvers.line_search import MAX_TRIALS, STALLED, decreases
from fastcvx.solvers.methods.lbfgs import InverseHessian
from fastcvx.solvers.objective import Iterates, Objective, Offer, Point, Vector, method


@method("owlqn", Offer.GRADIENT, takes_prox=True)
def owlqn(objective: Objective, x0: Vector, l1: float, memory: int = 10) -> Iterates:
    """x ← π(x − t·H⁻¹g) for f + l1·‖x‖₁, where g is the shortest subgradient and π stops each
    coordinate at zero.

    H is the L-BFGS model of f on the free coordinates alone: those that are not zero, or that g
    moves off zero. Unlike the textbook method, a step may go against the sign of g, without which
    correlated coordinates crawl. The objective's preconditioner must be diagonal.
    """
    point = objective.evaluate(x0)
    pairs: deque[tuple[Vector, Vector]] = deque(maxlen=memory)
    while True:
        yield point
        free = np.flatnonzero((point.x != 0) | (np.abs(point.gradient) > l1))
        x, gradient = point.x[free], point.gradient[free]
        signs = np.sign(np.where(x != 0, x, -gradient))
        gradient += l1 * signs
        inverse = InverseHessian(memory)
        if (preconditioner := objective.preconditioner(point)) is not None:
            inverse.preconditioner = partial(np.multiply, preconditioner(np.ones(len(x0)))[free])
        for step, change in pairs:
            inverse.update(step[free], change[free])
        following = _search(objective, point, l1, free, signs, inverse.direction(gradient))
        if following is None:
            pairs.clear()
            inverse.pairs.clear()
            following = _search(objective, point, l1, free, signs, inverse.direction(gradient))
        if following is None:
            return STALLED
        pairs.append((following.x - point.x, following.gradient - point.gradient))
        point = following


def _search(
    objective: Objective,
    start: Point,
    l1: float,
    free: np.ndarray,
    signs: Vector,
    direction: Vector,
) -> Point | None:
    """Backtrack along `direction` from `start`, inside the orthant of `signs`."""
    origin, slopes = start.x[free], start.gradient[free] + l1 * signs
    step = 1.0
    for trials in range(MAX_TRIALS):
        target = origin + step * direction
        target[target * signs < 0] = 0
        move = target - origin
        if not move.any():
            break
        predicted = float(slopes @ move)
        # Stopping at zero can turn a long step uphill; a short enough one goes down.
        if predicted < 0:
            x = np.zeros(len(start.x))
            x[free] = target
            trial = objective.evaluate(x)
            if trial.value < np.inf:
                end_slope = float((trial.gradient[free] + l1 * signs) @ move)
                if decreases(start, trial, predicted, end_slope, objective.value_noise):
                    return trial
        step *= 0.5 if trials < 4 else 0.1
    return None
