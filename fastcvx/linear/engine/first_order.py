"""The iterates of "gd" and "sgd", and how they prove their gap.

Dual steps keep a dual point. Otherwise it is that of `proof.py`: the iterate's own slopes, moved
along the tangent by a Newton step. From a rough iterate that move may take a probability below
zero. The step is then made in the margins, where it cannot, and the slopes there are moved again.
"""

import itertools
import math
from typing import cast

import numpy as np

from fastcvx.linear.engine.curvature import Curvature
from fastcvx.linear.engine.objective import LinearObjective
from fastcvx.linear.engine.proof import plain_gap, prove
from fastcvx.linear.engine.prover import WHOLE_HEADROOM
from fastcvx.linear.engine.second_order import second_order
from fastcvx.linear.engine.stochastic import ImplicitEpochs
from fastcvx.linear.sums.local import Sketch
from fastcvx.solvers.loop import PATIENCE, SECOND_ORDER
from fastcvx.solvers.methods.gd import gd
from fastcvx.solvers.methods.prox_newton import SMALL_SIZE
from fastcvx.solvers.methods.sgd import sgd
from fastcvx.solvers.objective import Iterates, Objective, Offer, Point, Schedule, Vector
from fastcvx.solvers.status import Ending

# A proof may make one step in the margins for so many iterations of the method.
ITERATIONS_PER_STEP = 3
# It makes none once its gap is within this multiple of the wanted one, which the method can close.
NEAR = 1.5


def proven_gd(objective: LinearObjective, x0: Vector) -> Iterates:
    return _proven(objective, gd(objective, x0))


def proven_sgd(objective: LinearObjective, x0: Vector) -> Iterates:
    rng, epochs = np.random.default_rng(objective.seed), objective.stochastic
    if not isinstance(epochs, ImplicitEpochs):
        return (yield from _proven(objective, sgd(objective, x0, rng)))
    for count, point in enumerate(sgd(_WithoutGradients(objective, epochs), x0, rng)):
        point.remaining = max(point.remaining, epochs.estimate)
        if count and len(point.gradient):
            point.bound = epochs.bound_near(point, objective.goal.wanted(point))
        yield point
    raise AssertionError("sgd never ends")


class _WithoutGradients(Objective):
    """Dual steps need none, and the value alone takes a third of the time of a sparse pass."""

    offers = Offer.STOCHASTIC_EPOCH

    def __init__(self, objective: LinearObjective, epochs: ImplicitEpochs) -> None:
        self._objective, self._epochs = objective, epochs

    def schedule(self) -> Schedule:
        return self._objective.schedule()

    def stochastic_epoch(
        self, x: Vector, schedule: Schedule, epoch: int, anchor: Point, rng: np.random.Generator
    ) -> tuple[Vector, Vector]:
        return self._objective.stochastic_epoch(x, schedule, epoch, anchor, rng)

    def evaluate(self, x: Vector) -> Point:
        return self._epochs.without_gradient(x) or self._objective.evaluate(x)


def _proven(objective: LinearObjective, steps: Iterates) -> Iterates:
    """`steps` with a proof whenever one may succeed.

    Proofs take no more passes in all than the method has made since the last one.
    """
    goal, sums, proofs = objective.goal, objective.problem.sums, _Proofs(objective)
    spent = due = 0.0
    for count in itertools.count():
        try:
            point = next(steps)
        except StopIteration as stop:
            proofs.attempt(point, SECOND_ORDER)
            yield point
            return cast(Ending, stop.value).adding("; use solver='auto'")
        most = count // ITERATIONS_PER_STEP
        if count == PATIENCE:  # From here on the loop may end the run as too slow.
            most, due = SECOND_ORDER, 0.0
            proofs.sound(point, most)
        wanted, start = goal.wanted(point), sums.passes
        hopeful = max(point.remaining, point.value - proofs.lowest) <= wanted and start >= due
        if not proofs.suffice(point) and hopeful:
            proofs.attempt(point, most)
            spent += sums.passes - start
            due = sums.passes + spent
        if proofs.lowest < math.inf and point.value - point.bound > wanted:
            point.remaining = max(point.value - proofs.lowest, NEAR * wanted)
        yield point
    raise AssertionError("the count never ends")


class _Proofs:
    """The best bound of a run, and the `lowest` value that its proofs have seen."""

    def __init__(self, objective: LinearObjective) -> None:
        self._goal, self._problem = objective.goal, objective.problem
        # The method's many steps must not count against the estimates of the Hessian.
        self._own = LinearObjective(objective.problem, objective.goal.tol, objective.seed)
        self._bound, self.lowest = -math.inf, math.inf

    def suffice(self, point: Point) -> bool:
        """Give `point` the bound in place of its guess at the gap, and say if that ends the run."""
        point.bound, point.remaining = self._bound, math.inf
        return self._goal.met(point, point.value - self._bound) is not None

    def sound(self, point: Point, most: int) -> None:
        """Find how far values fall below `point`. This proves nothing, but the loop needs it to
        tell a slow run from a hopeless one."""
        for moved in itertools.islice(second_order(self._own, point.x), most):
            self.lowest = min(self.lowest, moved.value)
            if moved.remaining <= WHOLE_HEADROOM * self._goal.wanted(point):
                break

    def attempt(self, point: Point, most: int) -> None:
        """Prove from `point`, and then from at `most` so many steps in the margins. They end as
        soon as they show that `point` is too far from the optimum."""
        wanted, self.lowest = self._goal.wanted(point), min(self.lowest, point.value)
        steps = itertools.islice(second_order(self._own, point.x), 1, most + 1) if most else ()
        for moved in itertools.chain([point], steps):
            self.lowest = min(self.lowest, moved.value)
            if point.value - self.lowest > wanted:
                break
            self._bound = max(
                self._bound, self._by_tangent(moved, wanted - (point.value - moved.value))
            )
            if self.suffice(point) or wanted < point.value - self._bound <= NEAR * wanted:
                break

    def _by_tangent(self, point: Point, wanted: float) -> float:
        problem, curvature = self._problem, Curvature(Sketch(self._problem.sums))
        if not (problem.penalised and plain_gap(problem, point) <= wanted):
            if (inverse := self._inverse(point, wanted)) is None:
                return -math.inf
            curvature = inverse._replace(sketch=curvature.sketch)
        proof = prove(problem, point, curvature, wanted)
        bound = -math.inf if proof is None else proof.bound - proof.error
        return bound if bound > 0 else -math.inf

    def _inverse(self, point: Point, wanted: float) -> Curvature | None:
        """The curvature for a correction, if that is cheap and the step promises little enough."""
        kinks, slopes = self._problem.kinks, point.gradient
        if kinks is None:
            curvature = self._own.budget.at(point)
        elif 0 < len(free := np.flatnonzero(kinks.is_smooth(point.x))) <= SMALL_SIZE:
            self._own.coordinate_model(point, free, kinks)
            curvature = self._own.working_set.curvature(point)
            slopes = slopes + kinks.lasso * np.sign(point.x)
        else:
            return None
        assert curvature.solve is not None
        return curvature if slopes @ curvature.solve(slopes) / 2 <= NEAR * wanted else None
