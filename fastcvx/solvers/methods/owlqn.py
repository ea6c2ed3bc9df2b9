"""Orthant-wise limited-memory quasi-Newton, for a smooth function plus an L1 penalty."""

from collections import deque
from collections.abc import Collection, Iterator
from functools import partial
from typing import Any

import numpy as np

from fastcvx.solvers.line_search import MAX_TRIALS, STALLED, decreases
from fastcvx.solvers.methods.lbfgs import InverseHessian
from fastcvx.solvers.objective import Iterates, Objective, Offer, Point, Vector, method
from fastcvx.solvers.penalty import Bounds, Kinks

# A step that this many halvings do not mend is off by orders of magnitude, and is cut by tens.
HALVINGS = 4


class Orthant:
    """The signs on which f + Σ l1·|x| is smooth around `x`, given the `gradient` of f there.

    Attributes
    ----------
    free : ndarray
        The coordinates that are not zero, or that the gradient moves off zero, unless it presses
        them against their `bounds`.
    pull, slopes : ndarray
        On those, the gradient of the L1 term, and that of the sum: its shortest subgradient.
    """

    def __init__(self, x: Vector, gradient: Vector, l1: Any, bounds: Bounds = None) -> None:
        free = (x != 0) | (np.abs(gradient) > l1)
        if bounds is not None:
            free &= Kinks(l1, bounds).violation(x, gradient) > -np.inf
        self.free = np.flatnonzero(free)
        self._bounds = None if bounds is None else bounds[:, self.free]
        self._origin, gradient = x[self.free], gradient[self.free]
        self.pull = np.sign(np.where(self._origin != 0, self._origin, -gradient))
        self.pull *= np.broadcast_to(l1, x.shape)[self.free]
        self.slopes = gradient + self.pull

    def moves(
        self, pairs: Collection[tuple[Vector, Vector]], inverse_diagonal: Vector | None
    ) -> Iterator[tuple[Vector, float]]:
        """Ever shorter downhill moves of the free coordinates, each with its product with `slopes`.

        They follow −H⁻¹·slopes, where H is the L-BFGS model from `pairs` of a step and its change
        in the gradient. A penalised coordinate stops at zero: adding its move gives exactly 0.
        """
        inverse = InverseHessian(len(pairs))
        if inverse_diagonal is not None:
            inverse.preconditioner = partial(np.multiply, inverse_diagonal[self.free])
        for step, change in pairs:
            inverse.update(step[self.free], change[self.free])
        direction = inverse.direction(self.slopes)
        for trial in range(MAX_TRIALS):
            target = self._origin + direction
            target[target * self.pull < 0] = 0
            if self._bounds is not None:
                target = target.clip(*self._bounds)
            move = target - self._origin
            if not move.any():
                return
            # Stopping at zero can turn a long step uphill; a short enough one goes down.
            if (predicted := float(self.slopes @ move)) < 0:
                yield move, predicted
            direction *= 0.5 if trial < HALVINGS else 0.1


@method("owlqn", Offer.GRADIENT, takes_prox=True)
def owlqn(objective: Objective, x0: Vector, l1: float, memory: int = 10) -> Iterates:
    """x ← π(x − t·H⁻¹g) for f + l1·‖x‖₁, where g is the shortest subgradient and π stops each
    coordinate at zero.

    H is the L-BFGS model of f on the free coordinates alone. Unlike the textbook method, a step may
    go against the sign of g, without which correlated coordinates crawl. The objective's
    preconditioner must be diagonal.
    """
    point = objective.evaluate(x0)
    pairs: deque[tuple[Vector, Vector]] = deque(maxlen=memory)
    while True:
        yield point
        orthant, inverse = Orthant(point.x, point.gradient, l1), objective.preconditioner(point)
        diagonal = None if inverse is None else inverse(np.ones(len(x0)))
        following = _search(objective, point, orthant, orthant.moves(pairs, diagonal))
        if following is None and pairs:
            pairs.clear()
            following = _search(objective, point, orthant, orthant.moves(pairs, diagonal))
        if following is None:
            return STALLED
        pairs.append((following.x - point.x, following.gradient - point.gradient))
        point = following


def _search(
    objective: Objective, start: Point, orthant: Orthant, moves: Iterator[tuple[Vector, float]]
) -> Point | None:
    """The end of the first of `moves` that passes Armijo's test."""
    for move, predicted in moves:
        x = start.x.copy()
        x[orthant.free] += move
        trial = objective.evaluate(x)
        if trial.value < np.inf:
            end_slope = float((trial.gradient[orthant.free] + orthant.pull) @ move)
            if decreases(start, trial, predicted, end_slope, objective.value_noise):
                return trial
    return None
