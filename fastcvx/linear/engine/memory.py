"""What one fit of a path leaves to the next, and the start that this makes of a guess."""

import math
from dataclasses import dataclass

import numpy as np

from fastcvx.linear.data.arrays import Array
from fastcvx.linear.engine.objective import LinearObjective
from fastcvx.linear.engine.start import best_start
from fastcvx.linear.engine.working_set import Legacy
from fastcvx.solvers.loop import Run
from fastcvx.solvers.methods.prox_newton import propose
from fastcvx.solvers.objective import Point, Vector


@dataclass
class Memory:
    """The latest fit. Its objective is ``C·loss + penalty``.

    Attributes
    ----------
    point, slopes : or None
        For a plain L1 fit, its last point and the loss's gradient there: at C = 1, and for centred
        columns in the user's units.
    distance : float
        That of its `Proof`, or inf if the bound did not come from its last point.
    """

    weights: Array | None = None
    loss: float = math.inf
    penalty: float = 0.0
    legacy: Legacy | None = None
    point: Point | None = None
    slopes: Array | None = None
    distance: float = math.inf

    def keep(self, objective: LinearObjective, point: Point, ended: Run, weights: Array) -> None:
        """Note a run whose last `point` was published as `ended`, with these `weights`."""
        problem, loss, proof = objective.problem, point.cache.loss, objective.prover.proof_at(point)
        self.loss, self.penalty = loss / problem.sums.strength, ended.point.value - loss
        self.weights, self.legacy = weights, objective.working_set.legacy()
        own = proof is not None and proof.bound - proof.error >= ended.bound
        self.distance = proof.distance if proof and own else math.inf
        self.point = self.slopes = None
        if problem.by_column.l1 and problem.by_column.bounds is None and point.cache.exact is None:
            slopes = (point.gradient - problem.ridge * point.x) / problem.sums.strength
            self.point, self.slopes = point, slopes.reshape(problem.scaling.size, -1)
            self.slopes[: problem.scaling.count] *= problem.scaling.inverse_unit

    def start(self, objective: LinearObjective, weights: Array, slopes: Array | None) -> Vector:
        """A start from a guess at the next `weights`, and perhaps at the `slopes` there.

        Between nearly dependent columns, a guess can be far worse than the latest weights.
        """
        problem, goal = objective.problem, objective.goal
        x, loss = problem.scaling.from_weights(weights), problem.sums.strength * self.loss
        known = loss + problem.penalised * self.penalty
        if slopes is None or self.point is None or not problem.penalised:
            x = best_start(objective, x)
        else:
            cache = self.point.cache._replace(loss=loss)
            x = _step_ahead(objective, Point(x, known, slopes, cache=cache))
            point = objective.evaluate(x)
            point.remaining = goal.wanted(point)  # It is worth a proof.
        if self.weights is None or objective.evaluate(x).value <= (1 + goal.tol) * known:
            return x
        return best_start(objective, problem.scaling.from_weights(self.weights))


def _step_ahead(objective: LinearObjective, guessed: Point) -> Vector:
    """An L1 step that takes no pass, from guessed weights and slopes and the last fit's state.

    A polynomial through earlier fits and their gradients is true to third order, whether or not
    those were exact optima. The step then only has to take up and let go of coordinates.
    """
    problem = objective.problem
    assert problem.kinks is not None
    gradient = problem.sums.strength * guessed.gradient
    gradient[: problem.scaling.count] *= problem.scaling.unit[:, None]
    guessed.gradient = np.ravel(gradient) + problem.ridge * guessed.x
    x = propose(objective, guessed, problem.kinks)
    objective.working_set.forget_point()
    return x
