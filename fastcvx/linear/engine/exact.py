"""L2 problems so small that an exact Hessian costs less than planning an estimate of it.

Its factor takes one kernel call, and Newton's step is then also the proof's correction.
"""

import math

from fastcvx import _core
from fastcvx.linear.engine.curvature import CRAWL_STEPS, DOUBLE_PIVOT, STALE
from fastcvx.linear.engine.forecast import exact_work
from fastcvx.linear.engine.objective import LinearObjective
from fastcvx.linear.engine.proof import prove_by_step
from fastcvx.solvers.factor import DAMPING, NO_CURVATURE
from fastcvx.solvers.methods.lbfgs import lbfgs
from fastcvx.solvers.methods.prox_newton import MAX_PROMISE
from fastcvx.solvers.objective import Iterates, LinearMap, Point, Vector

# A step squares the error, so going on to this share of the wanted gap takes a third of a step on
# average, and gives the weights one more digit.
HEADROOM = 0.01


class ExactCurvature:
    """The Hessian at a recent point. It is `sound` unless close columns, or curvature that has
    vanished, call for the care that `CurvatureBudget` takes."""

    def __init__(self, objective: LinearObjective) -> None:
        self._problem = problem = objective.problem
        assert problem.sums.local is not None
        terms = problem.sums.local.kernel, problem.scaling.frame, problem.ridge
        self._kernel = _core.linear.ExactHessian(*terms)
        self._cost, self._steps = exact_work(problem) / objective.budget.pass_work, math.inf

    def _build(self, point: Point) -> None:
        loss, kernel = point.cache.loss, self._kernel
        pivot, promised = kernel.update(point.cache.state, point.gradient, DAMPING, NO_CURVATURE)
        self.sound = pivot >= DOUBLE_PIVOT and promised < MAX_PROMISE * point.value
        self._value, self._steps, self._solve = point.value, 0, kernel.solve
        kernel.scale = 1 + min(2 * promised / (loss or 1), self._problem.sums.loss.undershoot)

    def at(self, point: Point) -> LinearMap:
        """The inverse, rebuilt once the steps on it have cost as much, or sooner if it is stale."""
        self._steps += 1
        rent = self._steps / self._cost
        if rent > 1 or (self._value - point.value) * rent**3 > STALE * point.cache.loss:
            self._build(point)
        return self._solve

    def lower_bound(self, point: Point, wanted: float) -> float:
        """A bound from the latest point that `at` was given."""
        if self._steps:
            self._build(point)
        self._kernel.scale = 1
        proof = prove_by_step(self._problem, point, self._solve(-point.gradient), wanted)
        return -math.inf if proof is None else proof.bound - proof.error


def exact_steps(objective: LinearObjective, x0: Vector) -> Iterates:
    """L-BFGS on exact Hessians while they are sound, and then on the objective's own."""
    curvature = ExactCurvature(objective)
    for count, point in enumerate(lbfgs(objective, x0, precondition=curvature.at)):
        if not curvature.sound or count == CRAWL_STEPS:
            break
        if point.remaining <= HEADROOM * (wanted := objective.goal.wanted(point)):
            point.bound = curvature.lower_bound(point, wanted)
        yield point
    return (yield from lbfgs(objective, point.x))
