"""One run on a `Problem`, as methods see it. Its parts know the problem, and not this object."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import cast

import numpy as np

from fastcvx._core.caching import cached_property
from fastcvx.linear.data.arrays import Indices
from fastcvx.linear.data.scaling import Scaling
from fastcvx.linear.engine import forecast
from fastcvx.linear.engine.curvature import SMALL_SIDE, CurvatureBudget
from fastcvx.linear.engine.dual import DualEpochs, ShrunkEpochs
from fastcvx.linear.engine.metric import bound_metric, is_full
from fastcvx.linear.engine.problem import BLUR, Problem
from fastcvx.linear.engine.proof import margin_error, plain_gap
from fastcvx.linear.engine.prover import Prover
from fastcvx.linear.engine.relay import RelayedEpochs, can_relay
from fastcvx.linear.engine.stochastic import ImplicitEpochs, StochasticEpochs
from fastcvx.linear.engine.working_set import Legacy, WorkingSet
from fastcvx.solvers.loop import RelativeGap
from fastcvx.solvers.methods.prox_newton import CoordinateModel
from fastcvx.solvers.objective import Iterates, LinearMap, Objective, Offer, Point, Schedule, Vector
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
# Float32 rounds this many times as much as float64. A step seldom divides the error by more than
# the second number.
SINGLE_NOISE, NEXT_GAIN = 2.0**29, 30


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
        self.prover = Prover(problem, self.budget, curvature, self.working_set.has_matrix)
        self.goal = Goal(tol, self.prover.error_share)
        self._latest: Point | None = None
        self._rough: Problem | None = None
        self._inexact: Point | None = None
        self._cancelling = 0
        self._finite, self._blur = False, min(max(SPARED * tol, LEAST_BLUR), BLUR) if tol else BLUR

    def evaluate(self, x: Vector) -> Point:
        if self._latest is None or x is not self._latest.x:
            self._latest = None  # Its state is freed before the next is made.
            self.budget.steps += 1
            self._latest = (self._rough or self.problem).evaluate(x, self._blur)
            if self._latest.value == math.inf and not self._finite:
                self.problem.sums.require_finite()
                self._finite = True
        return self._latest

    def roughly(self, method: Callable[[Vector], Iterates], x0: Vector) -> Iterates:
        """The iterates of `method`, in float32 for as long as that pays and hides no progress.

        A point that could end the run is evaluated again, so its value and its proof are exact.
        The values of the others are raised by their rounding, so that none lies below a bound.
        """
        problem, local, steps = self.problem, self.problem.sums.local, method(x0)
        if local is None or not forecast.allows_single(problem):
            return (yield from steps)
        if jagged := forecast.bound_by_arithmetic(local):
            self._rough = replace(problem, sums=local.roughly())
        for point in steps:
            # The errors of the rows' margins are independent, so they mostly cancel in the value.
            blur = point.cache.blur / local.width / local.rows**0.5
            noise = SINGLE_NOISE * (math.ulp(1.0) + blur)
            # Rounded data, unlike rounded sums, leave the objective smooth.
            floor = point.value * (NEXT_GAIN * noise if jagged else noise**1.5)
            wanted = self.goal.wanted(point)
            near = point.remaining <= wanted and plain_gap(problem, point) <= wanted
            near |= point.remaining <= max(floor / NEXT_GAIN, wanted / NEXT_GAIN**2)
            if self._rough and near:
                self._sharpen(point)
            self._inexact = replace(point, value=point.value * (1 + noise)) if self._rough else None
            yield self._inexact or point
            if near or point.remaining <= floor:
                self._rough = None
                return (yield from steps)
            if self._rough is None and forecast.repays_copy(local, self.budget):
                copy = local.design.standard_copy(Scaling.identity(local.columns))
                self._rough = replace(problem, sums=local.on(copy, local.terms.offset))
                self.budget.pass_work -= local.work / 2
        self._rough = self._latest = None  # Rounding may be what stalled it.
        return (yield from method(point.x))

    def _sharpen(self, point: Point) -> None:
        self._rough = self._inexact = self._latest = None
        exact = self.evaluate(point.x)
        point.value, point.gradient, point.cache = exact.value, exact.gradient, exact.cache

    def lower_bound(self, point: Point, wanted: float) -> float:
        if point is self._inexact:
            if wanted < math.inf:
                return 0.0
            self._sharpen(point)
        if point.value - point.bound <= wanted < math.inf:
            return point.bound
        if len(point.gradient):
            bound = self.prover.lower_bound(point, wanted)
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

    def overshot(self, trial: Point) -> None:
        self.working_set.overshot(trial)

    def coordinate_model(self, point: Point, coordinates: Indices, kinks: Kinks) -> CoordinateModel:
        wanted = self.goal.wanted(point) * self.prover.plain_headroom(point)
        return self.working_set.model(point, coordinates, kinks, wanted)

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
        return local is not None or can_relay(problem)

    @cached_property
    def dual(self) -> DualEpochs | None:
        """Dual ascent, if it applies and should be the fastest."""
        problem, local = self.problem, self.problem.sums.local
        if not self._takes_dual_steps:
            return None
        small = problem.dimension <= SMALL_SIDE or forecast.affords_exact(problem)
        if small or not forecast.dual_work(problem) < forecast.DOUBT * self.rival_work:
            return None
        if local is None:
            return RelayedEpochs(problem, self.goal.wanted)
        if (frame := forecast.dual_frame(problem, local.design)) is not None:
            return ShrunkEpochs(problem, local, self.goal.wanted, frame)
        return DualEpochs(problem, local, self.goal.wanted) if local.design.row_major else None

    def dual_epoch(self, point: Point, rng: np.random.Generator) -> Point:
        assert self.dual is not None
        return self.dual.run(point, rng, self.evaluate)

    @cached_property
    def stochastic(self) -> StochasticEpochs | ImplicitEpochs:
        """Implicit steps serve where the metric of the others is only a diagonal, or dear."""
        problem, local = self.problem, self.problem.sums.local
        if local is not None and local.design.row_major and self._takes_dual_steps:
            firm = forecast.sweeps(problem) < FIRM
            if firm and (not is_full(problem) or self.dual is not None):
                return ImplicitEpochs(problem, local, self.goal.wanted)
        return StochasticEpochs(problem, self.seed)

    def schedule(self) -> Schedule:
        return self.stochastic.schedule

    def stochastic_epoch(
        self, x: Vector, schedule: Schedule, epoch: int, anchor: Point, rng: np.random.Generator
    ) -> tuple[Vector, Vector]:
        return self.stochastic.epoch(x, schedule.size, anchor, rng)
