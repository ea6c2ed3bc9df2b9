"""What `minimize` hands to a method: the function, its extra terms and its known constants."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastcvx._minimize.callables import probe
from fastcvx._minimize.hessian_buyer import HessianBuyer
from fastcvx._minimize.ready import Function, Ready
from fastcvx._minimize.sampling import Sampler
from fastcvx.solvers.loop import ROUNDING
from fastcvx.solvers.objective import (
    Iterates,
    LinearMap,
    Objective,
    Offer,
    Partials,
    Point,
    Prox,
    Schedule,
    Vector,
    land,
    nearest,
    norm,
)

# The steps that a second run takes for a bound, in each iteration that might end the first.
PROVER_STEPS = 8


class Problem(Objective):
    """`base` plus max-type `terms` plus `prox`.

    Attributes
    ----------
    start : Point
        The evaluation at x0, which is made once.
    alpha : float
        The strong convexity of the whole, as given or proven; never estimated.
    floor : float
        The best lower bound so far that rests on the constants.
    prover : iterates or None
        A second run that only gives bounds. At a kink no one subgradient is small, so the iterates
        of a method that does not average them prove little.
    best : Point or None
        Where an earlier method gave up.
    scoutable : bool
        Whether the function can be searched apart from the method.
    slow : bool
        Whether the steps shrink as a subgradient method's do.
    """

    def __init__(
        self, base: Function, terms: Sequence[Ready], prox: Prox | None, x0: Vector
    ) -> None:
        self.base, self.terms, self.prox = base, terms, prox
        self.alone = not terms and prox is None
        self.proves = self.alone and base.proves
        self.offers = base.offers
        if not self.alone:
            self.offers &= ~Offer.STOCHASTIC_EPOCH
        if terms:
            self.offers = Offer.SMOOTHING
        self.alpha, self.floor = 0.0, -math.inf
        self.inverse_smoothness: float | None = None
        self.sampler: Sampler | None = None
        self.hessians: HessianBuyer | None = None
        self.best: Point | None = None
        self.slow = False
        self.scoutable = True
        self.optimum: float | None = None
        self.prover: Iterates | None = None
        self._x0 = None
        self.start = self.evaluate(x0)
        self._x0, self.value_noise = x0, base.value_noise

    def evaluate(self, x: Vector) -> Point:
        if x is self._x0:
            return self.start
        point = self.base.evaluate(x)
        if self.alone:
            return point
        return self._total(x, point, [term.evaluate(x) for term in self.terms])

    def probe(self, x: Vector, *, project: bool = True) -> Point:
        """Evaluate at `x`, or the nearest feasible point, where the function may be undefined."""
        try:
            if np.isfinite(x).all():
                return self.evaluate(nearest(self.prox, x) if project else x)
        except (ArithmeticError, ValueError):
            pass
        return Point(x, math.inf, np.full_like(x, math.nan))

    def value_near(self, x: Vector) -> float:
        """The value that `probe` would give, without the cost of a gradient."""
        x = nearest(self.prox, x)
        value = sum(probe(part.value_at, x) for part in (self.base, *self.terms))
        return value if self.prox is None else value + self.prox.value(x)

    def _total(self, x: Vector, first: Point, others: list[Point]) -> Point:
        total = Point(x, first.value, first.gradient, cache=first.cache, slack=first.slack)
        for point in others:
            total.value += point.value
            total.slack += point.slack
            if total.gradient.size:
                total.gradient = total.gradient + point.gradient
        if self.prox is not None:
            total.value += self.prox.value(x)
        return total

    def smoothed(self, x: Vector, blur: float) -> Point:
        parts: list[Objective] = [self.base, *self.terms]
        points, lost = [], 0.0
        for part in parts:
            if Offer.SMOOTHING in part.offers:
                points.append(part.smoothed(x, blur / len(parts)))
                lost += points[-1].value - points[-1].cache
            else:
                points.append(part.evaluate(x))
        total = self._total(x, points[0], points[1:])
        total.cache = total.value - lost
        return total

    def lower_bound(self, point: Point, wanted: float) -> float:
        if self.alpha > 0 and point.gradient.size:
            witness = point
            if self.prox is not None and point.landing is None and point.bound == -math.inf:
                # Only a proximal step tells a subgradient of the prox term. Any size will do.
                step = self.inverse_smoothness or self._short_step(point)
                witness = land(self, point.x - step * point.gradient, step)
            slope = norm(witness.whole_gradient())
            if witness.landing is not None:  # That subgradient is a difference of rounded points.
                slope += self.base.eps * norm(witness.x / witness.landing[1])
            if witness.value < math.inf:
                gap = witness.slack + slope / self.alpha * slope / 2
                self._raise_floor(witness, witness.value - gap)
        if point.bound > self.floor:
            self._raise_floor(point, point.bound)
        if self.prover is not None and point.remaining <= wanted < point.value - self.floor:
            for other in itertools.islice(self.prover, PROVER_STEPS):
                self._raise_floor(other, other.bound)
        return max(self.floor, self.base.lower_bound(point, wanted)) if self.proves else self.floor

    def _raise_floor(self, point: Point, bound: float) -> None:
        """Take a `bound` that was computed from the value at `point`, less its rounding error."""
        if bound > self.floor:
            sizes = abs(point.value) + point.value - bound
            error = self.base.eps * ROUNDING / math.ulp(2.0) * sizes + self.base.value_error(point)
            self.floor = max(self.floor, bound - error)

    def _short_step(self, point: Point) -> float:
        """One over the curvature between the start and `point`, or at most 1/α."""
        distance = norm(point.x - self.start.x)
        curvature = norm(point.gradient - self.start.gradient) / distance if distance else 0.0
        return 1 / max(curvature, self.alpha)

    def metric(self) -> float | None:
        return self.inverse_smoothness

    def preconditioner(self, point: Point) -> LinearMap | None:
        return (self.hessians or self.base).preconditioner(point)

    def hessian(self, point: Point) -> Any:
        matrix = self.base.hessian(point)
        if hasattr(matrix, "matvec"):
            raise ValueError("hess returned an operator, which needs method='newton-cg'")
        return matrix

    def hessian_product(self, point: Point, vector: Vector) -> Vector:
        return self.base.hessian_product(point, vector)

    def partials(self, point: Point) -> Partials:
        return self.base.partials(point)

    def schedule(self) -> Schedule:
        if self.sampler is None:
            return self.base.schedule()
        return Schedule(self.sampler.safe_step(self.start.x, self.prox))

    def stochastic_epoch(
        self, x: Vector, schedule: Schedule, epoch: int, anchor: Point, rng: np.random.Generator
    ) -> tuple[Vector, Vector]:
        if self.sampler is None:
            return self.base.stochastic_epoch(x, schedule, epoch, anchor, rng)
        return self.sampler.epoch(x, self.prox, schedule, epoch, rng)
