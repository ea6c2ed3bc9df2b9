"""A linear model's loss plus its penalty, in standard coordinates, as solvers see it."""

import math
import weakref
from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import ddot

from fastcvx._core.caching import cached_property
from fastcvx.linear.data.rows import Array, Indices
from fastcvx.linear.data.scaling import ColumnStatistics, Scaling
from fastcvx.linear.engine.certificate import Certificate
from fastcvx.linear.engine.class_shift import pin_class_shift
from fastcvx.linear.engine.curvature import Curvature
from fastcvx.linear.engine.dual import MAX_COUPLING, DualEpochs
from fastcvx.linear.engine.hessian import loss_hessian
from fastcvx.linear.engine.metric import bound_metric
from fastcvx.linear.engine.stochastic import StochasticEpochs
from fastcvx.linear.engine.working_set import WorkingSet
from fastcvx.linear.likelihood import Likelihood
from fastcvx.linear.row_sums import RowSums
from fastcvx.prox import L1
from fastcvx.solvers.methods.prox_newton import CoordinateModel
from fastcvx.solvers.objective import LinearMap, Objective, Offer, Point, Schedule, Vector


class Evaluation(NamedTuple):
    """What a point keeps of its pass over the rows."""

    loss: float
    state: Array


class LinearObjective(Objective):
    """``loss + l1·‖w‖₁ + l2·‖w‖²/2``, with a free intercept if the statistics have one.

    Attributes
    ----------
    ridge, lasso : ndarray of shape (dimension,)
        The penalty's weights in standard coordinates; `lasso` is None without L1.
    passes : float
        Passes over the data so far, with those over a sample counted by its share of the rows.
    """

    offers = (
        Offer.GRADIENT
        | Offer.HESSIAN
        | Offer.HESSIAN_PRODUCT
        | Offer.STOCHASTIC_EPOCH
        | Offer.DUAL_EPOCH
        | Offer.COORDINATE_MODEL
    )

    def __init__(
        self,
        data: RowSums,
        statistics: ColumnStatistics,
        l1: float,
        l2: float,
        seed: int = 0,
        scaling: Scaling | None = None,
    ) -> None:
        self.data, self.statistics, self.l1, self.l2, self.seed = data, statistics, l1, l2, seed
        self.penalised = l1 > 0 or l2 > 0
        self.scaling = scaling or statistics.scaling(l2 / data.mass)
        self.dimension = self.scaling.size * data.width
        unit = self.scaling.unit
        # Any penalty holds a column of unit 0 at zero.
        self.ridge = self._spread(np.where(unit > 0, l2 * unit * unit, data.mass))
        self.lasso = self._spread(np.where(unit > 0, l1 * unit, data.mass)) if l1 else None
        self.prox = None if self.lasso is None else L1(self.lasso)
        self.passes = 0.0
        # The parts refer back weakly, so that the data is freed as soon as the fit ends.
        self._weak: LinearObjective = weakref.proxy(self)
        self.curvature = Curvature(self._weak, seed)
        self._certificate = Certificate(self._weak)
        self._latest: Point | None = None
        self._finite = False
        self._wanted = 0.0

    def _spread(self, per_column: Vector) -> Vector:
        """A value for each coordinate, and 0 for the intercepts."""
        values = np.zeros((self.scaling.size, self.data.width))
        values[: self.scaling.count] = per_column[:, None]
        return values.ravel()

    def evaluate(self, x: Vector) -> Point:
        if self._latest is not None and x is self._latest.x:
            return self._latest
        self._latest = None
        self.passes += 1
        sums, state = self.data.evaluate(self.scaling.to_weights(x))
        loss = float(sums[-1])
        gradient = self.scaling.pull_back(sums, self.data.width)
        pull = self.ridge * x
        gradient += pull
        value = loss + ddot(pull, x) / 2 + (0 if self.prox is None else self.prox.value(x))
        if not math.isfinite(value + gradient.sum()):
            if not self._finite:
                self.data.require_finite()
            self._finite, value = True, math.inf
        self._latest = Point(x, value, gradient, cache=Evaluation(loss, state))
        return self._latest

    def lower_bound(self, point: Point, wanted: float) -> float:
        self._wanted = wanted
        if point.value - point.bound <= wanted < math.inf:
            return point.bound
        bound = point.value - self._certificate.gap(point, wanted)
        if self.penalised:
            return max(bound, 0.0)
        return bound if bound > 0 else -math.inf

    def preconditioner(self, point: Point) -> LinearMap:
        return self.curvature.preconditioner(point)

    def metric(self) -> LinearMap | Vector:
        return bound_metric(self)

    def hessian(self, point: Point) -> Array:
        self.passes += 1
        hessian = loss_hessian(self.data, point.cache.state, self.scaling)
        hessian.reshape(-1)[:: len(hessian) + 1] += self.ridge
        pin_class_shift(hessian, self.data.width)
        return hessian

    def loss_product(
        self, data: RowSums, state: Array, vector: Vector
    ) -> tuple[Vector, float, float]:
        """`Likelihood.product` in standard coordinates, for these rows or a sketch of them."""
        self.passes += data.rows / self.data.rows
        sums = data.product(state, self.scaling.to_weights(vector))
        return self.scaling.pull_back(sums, data.width), float(sums[-2]), float(sums[-1])

    def hessian_product(self, point: Point, vector: Vector) -> Vector:
        return self.loss_product(self.data, point.cache.state, vector)[0] + self.ridge * vector

    @cached_property
    def suits_dual(self) -> bool:
        """Whether the Hessian is too large to be of use, and the penalty strong for the rows."""
        return (
            self.l2 > 0
            and not self.l1
            and isinstance(self.data, Likelihood)
            and self.data.design.row_major
            and not self.curvature.affords_factor()
            and self.dual.coupling < MAX_COUPLING
        )

    @cached_property
    def _stochastic(self) -> StochasticEpochs | DualEpochs:
        return self.dual if self.suits_dual else StochasticEpochs(self._weak)

    def schedule(self) -> Schedule:
        return self._stochastic.schedule

    def stochastic_epoch(
        self, x: Vector, schedule: Schedule, epoch: int, anchor: Point, rng: np.random.Generator
    ) -> tuple[Vector, Vector]:
        return self._stochastic.epoch(x, schedule.size, anchor, rng)

    @cached_property
    def dual(self) -> DualEpochs:
        return DualEpochs(self._weak)

    def dual_epoch(self, point: Point, rng: np.random.Generator) -> Point:
        return self.dual.run(point, rng, self._wanted)

    @cached_property
    def _working_set(self) -> WorkingSet:
        return WorkingSet(self._weak)

    def coordinate_model(self, point: Point, coordinates: Indices) -> CoordinateModel:
        return self._working_set.model(point, coordinates)
