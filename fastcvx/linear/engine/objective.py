"""One run on a `Problem`, as methods see it. Its parts know the problem, and not this object."""

import math
from dataclasses import replace
from typing import cast

import numpy as np

from fastcvx._core.caching import cached_property
from fastcvx.linear.data.arrays import Indices
from fastcvx.linear.engine import forecast
from fastcvx.linear.engine.curvature import SMALL_SIDE, CurvatureBudget
from fastcvx.linear.engine.dual import DualEpochs
from fastcvx.linear.engine.metric import bound_metric, is_full
from fastcvx.linear.engine.problem import BLUR, Problem
from fastcvx.linear.engine.proof import margin_error
from fastcvx.linear.engine.prover import Prover
from fastcvx.linear.engine.relay import RelayedEpochs, can_relay
from fastcvx.linear.engine.stochastic import ImplicitEpochs, StochasticEpochs
from fastcvx.linear.engine.working_set import Legacy, WorkingSet
from fastcvx.solvers.loop import RelativeGap
from fastcvx.solvers.methods.prox_newton import CoordinateModel
from fastcvx.solvers.objective import LinearMap, Objective, Offer, Point, Schedule, Vector
from fastcvx.solvers.penalty import Kinks
from fastcvx.solvers.status import stalled

# A run aims this much below its tolerance, so that the exact objective of its weights meets it too.
SPARED = 0.01
# Margins are as exact as that needs, down to this rounding, which ordinary data stays below.
LEAST_BLUR = 1e-13
DEFAULT_TOL = 1e-6
# "sgd" cannot hand over, so it takes dual steps only where this many sweeps should do.
FIRM = 150
# Rounding errors mostly cancel over the rows, but not by the first factor and seldom by the second,
# which a long run is held to. A look at them costs a pass, so it comes once in so many steps.
HOPELESS, LEAST_HOPELESS, CHECK_EVERY = 1e3, 30, 10


class Goal(RelativeGap):
    def wanted(self, point: Point) -> float:
        return (1 - SPARED) * point.value * self.tol / (1 + self.tol)


class LinearObjective(Objective):
    """Holds what a run learns: its curvature, its working set, its dual point and its proofs."""

    offers = (
        Offer.GRADIENT
        | Offer.HESSIAN
        | Offer.HESSIAN_PRODUCT
        | Offer.STOCHASTIC_EPOCH
        | Offer.DUAL_EPOCH
        | Offer.COORDINATE_MODEL
    )

    def __init__(
        self, problem: Problem, tol: float = 0.0, seed: int = 0, legacy: Legacy | None = None
    ) -> None:
        # The methods for kinks and the search for separation read whole states at each step.
        local = None if problem.kinks or len(problem.free) else problem.sums.local
        if local is not None and (sparing := local.sparing()) is not local:
            problem = replace(problem, sums=sparing)
        self.problem, self.seed, self.prox = problem, seed, problem.kinks
        self.budget = CurvatureBudget(problem, seed)
        self.working_set = WorkingSet(problem, self.budget, legacy)
        curvature = self.budget.at if self.prox is None else self.working_set.curvature
        self._prover = Prover(problem, self.budget, curvature)
        self.goal = Goal(tol, self._prover.error_share)
        self._latest: Point | None = None
        self._cancelling = 0
        self._finite, self._blur = False, min(max(SPARED * tol, LEAST_BLUR), BLUR) if tol else BLUR

    def evaluate(self, x: Vector) -> Point:
        if self._latest is None or x is not self._latest.x:
            self._latest = None  # Its state is freed before the next is made.
            self.budget.steps += 1
            self._latest = self.problem.evaluate(x, self._blur)
            if self._latest.value == math.inf and not self._finite:
                self.problem.sums.require_finite()
                self._finite = True
        return self._latest

    def lower_bound(self, point: Point, wanted: float) -> float:
        if point.value - point.bound <= wanted < math.inf:
            return point.bound
        if len(point.gradient):
            bound = self._prover.lower_bound(point, wanted)
        else:
            bound = cast(ImplicitEpochs, self.stochastic).bound_near(point, wanted)
        if self.problem.penalised:
            return max(bound, 0.0)
        return bound if bound > 0 else -math.inf

    def watch(self, point: Point) -> None:
        """End a run whose weights predictions could not use."""
        if point.cache.exact is not None:
            self._cancelling += 1
            factor = max(HOPELESS * CHECK_EVERY / self._cancelling, LEAST_HOPELESS)
            limit = factor * max(self.goal.tol, DEFAULT_TOL) * point.value
            if not self._cancelling % CHECK_EVERY and margin_error(self.problem, point) > limit:
                raise StopIteration(stalled("the margins are lost in rounding"))

    def preconditioner(self, point: Point) -> LinearMap | None:
        return self.budget.at(point).solve

    def metric(self) -> LinearMap | Vector:
        return bound_metric(self.problem, self.seed)

    def hessian_product(self, point: Point, vector: Vector) -> Vector:
        problem = self.problem
        self.budget.steps += 1
        image = problem.loss_product(problem.sums, point.cache.state, vector)
        return image + problem.ridge * vector

    def coordinate_model(self, point: Point, coordinates: Indices, kinks: Kinks) -> CoordinateModel:
        return self.working_set.model(point, coordinates, kinks, self.goal.wanted(point))

    @cached_property
    def rival_work(self) -> float:
        """The forecast for an L2 fit without dual ascent."""
        terms = self.problem, self.budget
        return min(forecast.primal_work(*terms), forecast.row_space_work(*terms))

    @property
    def _takes_dual_steps(self) -> bool:
        problem, local = self.problem, self.problem.sums.local
        if problem.kinks or not problem.by_column.l2 or not problem.by_column.plain:
            return False
        if problem.sums.loss.kernel() is None:
            return False
        return can_relay(problem) if local is None else local.design.row_major

    @cached_property
    def dual(self) -> DualEpochs | None:
        """Dual ascent, if it applies and should be the fastest."""
        problem, local = self.problem, self.problem.sums.local
        if not self._takes_dual_steps:
            return None
        small = problem.dimension <= SMALL_SIDE or forecast.affords_exact(problem)
        fastest = not small and forecast.dual_work(problem) < forecast.DOUBT * self.rival_work
        if not fastest:
            return None
        wanted = self.goal.wanted
        return DualEpochs(problem, local, wanted) if local else RelayedEpochs(problem, wanted)

    def dual_epoch(self, point: Point, rng: np.random.Generator) -> Point:
        assert self.dual is not None
        return self.dual.run(point, rng, self.evaluate)

    @cached_property
    def stochastic(self) -> StochasticEpochs | ImplicitEpochs:
        """Implicit steps serve where the metric of the others is only a diagonal, or dear."""
        problem, local = self.problem, self.problem.sums.local
        if local is not None and self._takes_dual_steps:
            firm = forecast.dual_work(problem) < FIRM * forecast.sweep_work(problem)
            if firm and (not is_full(problem) or self.dual is not None):
                return ImplicitEpochs(problem, local, self.goal.wanted)
        return StochasticEpochs(problem, self.seed)

    def schedule(self) -> Schedule:
        return self.stochastic.schedule

    def stochastic_epoch(
        self, x: Vector, schedule: Schedule, epoch: int, anchor: Point, rng: np.random.Generator
    ) -> tuple[Vector, Vector]:
        return self.stochastic.epoch(x, schedule.size, anchor, rng)
