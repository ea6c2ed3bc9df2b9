"""The sums of a loss over rows in memory."""

import copy
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from fastcvx import _core
from fastcvx._core.caching import cached_property
from fastcvx._core.threads import map_blocks, split
from fastcvx.linear.data import fields
from fastcvx.linear.data.arrays import Array, Indices
from fastcvx.linear.data.dummies import with_fields
from fastcvx.linear.data.inputs import Targets, reordered
from fastcvx.linear.data.rows import Pairs, Rows
from fastcvx.linear.data.scaling import Scaling
from fastcvx.linear.losses.base import Loss
from fastcvx.linear.losses.logistic import logistic_loss, thinning_quanta
from fastcvx.linear.sums.passes import FusedPass, NumpyPass, Run, Terms, pass_work
from fastcvx.solvers.objective import Vector

Out = TypeVar("Out")
# What `evaluate` keeps of each row. Callers only pass it back, to these sums or a sketch of them.
State = Any

# Up to this many classes, comparing the labels with each is faster than a histogram, if each has
# enough rows to pay for its calls.
FEW_CLASSES, CLASS_ROWS = 8, 1_000
# A row's chance to join a sketch is at least this share of the mean. That caps the boosts, which
# a dual correction on those rows pays for.
LEAST_CHANCE = 1 / 8
# A margin's block keeps this many rows for each column, by a quantum that is found in so many
# rounds. A row that weighs up to this multiple of the ridge does little harm if it is missed.
BLOCK_ROWS, QUANTUM_ROUNDS, HIDDEN_WEIGHT = 2.5, 4, 3.0


class Sketch(NamedTuple):
    """Rows, reweighted so that their Hessian estimates that of all the rows."""

    sums: Any
    chosen: Indices | None = None

    def state(self, whole: State) -> State:
        """The part of a state that belongs to these rows."""
        return whole if self.chosen is None else np.asarray(whole).take(self.chosen, axis=1)


class LocalSums:
    """``Σ costᵢ·loss(marginsᵢ, labelᵢ)`` over rows of positive cost, and its derivatives.

    Weights have shape (columns + 1, width), in the user's units.

    Attributes
    ----------
    work : float
        The cost of one pass, in the units of `threads.split`.
    boost : ndarray or None
        In a sample, the factor by which each row's weight was raised to stand for others.
    emphasis : ndarray or None
        How many times as often a thinned Hessian keeps each row.
    defers : bool
        Whether states are `Deferred`.
    rough : bool
        Whether `evaluate` may multiply in float32.
    """

    boost: Vector | None = None
    emphasis: Vector | None = None
    defers = rough = False

    def __init__(self, design: Rows, loss: Loss, terms: Terms) -> None:
        self.rows, self.columns, self.fields = design.rows, design.columns, design.fields
        self._bind(design, loss, terms)

    @classmethod
    def of(
        cls, design: Rows, targets: Targets, loss: Loss | None = None, strength: float = 1.0
    ) -> "LocalSums":
        """The sums on the rows of positive weight. The default loss is the logistic one."""
        terms = Terms(targets.labels, strength, targets.weights, targets.offset)
        design = with_fields(design.without_repeats())
        sums = cls(design, loss or logistic_loss(len(targets.classes)), terms)
        if (weighted := sums.weighted()) is not sums:
            design.require_finite()  # No pass will read the other rows.
        return weighted

    def weighted(self) -> "LocalSums":
        """Without the rows of weight 0."""
        weights = self.terms.weights
        return self if weights is None or weights.all() else self.take(np.flatnonzero(weights))

    def _bind(self, design: Rows, loss: Loss, terms: Terms) -> Self:
        self.design, self.loss, self.terms = design, loss, terms
        self.width, self.strength = loss.width, terms.strength
        self.work = pass_work(design, loss.width)
        self._pass = (NumpyPass if loss.kernel() is None else FusedPass)(design, loss, terms)
        self.kernel: Any = self._pass.kernel
        return self

    def with_strength(self, strength: float) -> Self:
        if strength == self.strength:
            return self
        return copy.copy(self)._bind(self.design, self.loss, self.terms._replace(strength=strength))

    def counted(self) -> Self:
        """The same, with a count of passes of its own."""
        return copy.copy(self)._bind(self.design.counted(), self.loss, self.terms)

    def sparing(self) -> Self:
        """The same, but with deferred states if whole ones would take too much room."""
        if self.kernel is None or 8 * self.width * self.rows <= self.design.spare_bytes:
            return self
        other = copy.copy(self)
        other.defers = True
        return other

    def roughly(self) -> Self:
        other = copy.copy(self)
        other.rough = True
        return other

    def with_loss(self, loss: Loss) -> Self:
        return copy.copy(self)._bind(self.design, loss, self.terms)

    def on(self, design: Rows, offset: Array | None) -> "LocalSums":
        """The same labels and costs, with other columns and another offset."""
        return LocalSums(design, self.loss, self.terms._replace(offset=offset))

    def reordered(self, order: Indices) -> "LocalSums":
        """The same rows, with their classes in a new `order`."""
        labels, offset = order.argsort().astype(np.int32).take(self.terms.labels), self.terms.offset
        offset = None if offset is None else reordered(offset, order)
        return LocalSums(self.design, self.loss, self.terms._replace(labels=labels, offset=offset))

    def take(self, rows: Indices, boost: Vector | None = None) -> "LocalSums":
        """These rows, with their weights multiplied by `boost`."""
        labels, strength, weights, offset = self.terms
        weights = boost if weights is None else weights[rows] * (1 if boost is None else boost)
        terms = Terms(labels[rows], strength, weights, None if offset is None else offset[rows])
        part = LocalSums(self.design.take(rows), self.loss, terms)
        part.boost = boost
        return part

    @property
    def local(self) -> Self:
        """These sums, for a method that visits single rows or columns. Chunks give None."""
        return self

    @property
    def passes(self) -> float:
        return self.design.meter.passes

    @property
    def spare_bytes(self) -> float:
        return self.design.spare_bytes

    @property
    def spare_rows(self) -> float:
        return self.design.spare_rows

    def gram_work(self, size: int, single: bool) -> float:
        return self.design.gram_work(size, single)[0]

    @cached_property
    def _class_weights(self) -> Vector:
        labels, _, weights, _ = self.terms
        if weights is None and self.loss.classes <= min(FEW_CLASSES, self.rows / CLASS_ROWS):
            later = [np.count_nonzero(labels == k) for k in range(1, self.loss.classes)]
            return np.array([self.rows - sum(later), *later], dtype=np.float64)
        return np.bincount(labels, weights, self.loss.classes).astype(np.float64)

    @property
    def class_mass(self) -> Vector:
        return self.strength * self._class_weights

    @cached_property
    def _total_weight(self) -> float:
        return float(self.rows if self.terms.weights is None else self.terms.weights.sum())

    @property
    def mass(self) -> float:
        """The sum of the costs."""
        return self.strength * self._total_weight

    def mean_offset(self) -> Vector | None:
        if self.terms.offset is None:
            return None
        return np.asarray(np.average(self.terms.offset, axis=0, weights=self.terms.weights))

    def require_finite(self) -> None:
        self.design.require_finite()

    def run(self, function: Callable[..., Out], *arguments: Any) -> Out:
        """``function(sums, *arguments)``, in the process that holds the rows if only one does."""
        return function(self, *arguments)

    def total(self, function: Callable[..., Out], *arguments: Any) -> Out:
        """The same, for a function whose values on chunks add up."""
        return function(self, *arguments)

    def total_at(self, function: Callable[..., Out], state: State, *arguments: Any) -> Out:
        """`total` of ``function(sums, state, *arguments)``."""
        return function(self, state, *arguments)

    def _draw(self, scores: Vector, floor: float, count: int, seed: int) -> tuple[Indices, Vector]:
        """About `count` rows and their boosts. A row's chance is in proportion to its score plus
        `floor` times the mean score."""
        mean = float(scores.sum()) / self.rows + 1e-300
        quantum = (1 + floor) * mean * self.rows / count

        def draw(block: tuple[int, int]) -> tuple[Indices, Vector]:
            room = min(block[1] - block[0], count + 2)
            rows, boosts = np.empty(room, np.intp), np.empty(room)
            terms = scores, floor * mean, quantum, seed
            kept = _core.linear.sample_rows(*terms, *block, rows, boosts)
            return rows[:kept], boosts[:kept]

        rows, boosts = zip(*map_blocks(draw, split(self.rows, 8.0 * self.rows)), strict=True)
        return np.concatenate(rows), np.concatenate(boosts)

    def sample(self, count: int, seed: int) -> "LocalSums":
        """About `count` rows from all over the data, with rare classes drawn more often."""
        scores = (self._class_weights.clip(1e-300) ** -0.5).take(self.terms.labels)
        if self.terms.weights is not None:
            scores *= self.terms.weights
        return self.take(*self._draw(scores, 0.0, count, seed))

    def sketch(self, state: State, count: int, seed: int, lengths: Vector | None) -> Sketch:
        """About `count` rows that stand for the Hessian, drawn by curvature times `lengths`."""
        scores = functools.reduce(np.add, self._pass.curvature(state))
        if lengths is not None:
            scores *= lengths
        rows, boost = self._draw(scores, LEAST_CHANCE, count, seed)
        part = self.take(rows, boost)
        if lengths is not None and self.loss.thins:
            part.emphasis = np.maximum(lengths[rows] / (lengths.mean() or 1), 1)
        return Sketch(part, rows)

    def moments(self, scaling: Scaling) -> Array:
        """The weighted means of x, x² and |x| for each standard column x."""
        if self.terms.weights is None:
            return fields.moments(self.design, scaling, None) / self.rows
        return fields.moments(self.design, scaling, self.terms.weights / self._total_weight)

    def row_squares(self, scaling: Scaling) -> Any:
        return self.design.row_squares(scaling)

    def evaluate(self, weights: Array, exact: Indices | None = None) -> tuple[Vector, State]:
        """The flat gradient followed by the loss, and the state.

        The terms of the `exact` columns, the intercept and the offset are summed in twice the
        precision, so that they may cancel.
        """
        if exact is None:
            return self._pass.evaluate(weights, self.defers, self.rough)
        rest = weights.copy()
        rest[exact] = rest[-1] = 0
        offset = 0.0 if self.terms.offset is None else self.terms.offset
        margins = self.design.exact_times(weights - rest, offset)
        if (level := self.loss.level(margins)) is not None:
            margins = self.design.exact_times(weights - rest, -level) + offset
        return self.on(self.design, margins).evaluate(rest)

    def exact_gradient(self, state: State, columns: Indices) -> list[Array]:
        """Arrays whose exact sum is the gradient in `columns` and the intercept."""
        slopes = self.slopes(state)
        factors = np.vstack([slopes, *self.loss.remainders(slopes)])
        parts = self.design.exact_transposed(columns, factors)
        return [each for part in parts for each in np.hsplit(part, len(factors) // self.width)]

    def product(self, state: State, direction: Array) -> Vector:
        """The flat Hessian times `direction`, followed by the curvature along it."""
        return self._pass.product(state, direction)

    def correction(self, state: State, direction: Array) -> Vector:
        """`product`, but followed by how far the plane of the dual point that `direction`
        corrects lies below the loss. That is inf if the point is not feasible."""
        return self._pass.correction(state, direction, self.boost)

    def slopes(self, state: State) -> Array:
        """Each row's cost times the derivatives of its loss in its margins."""
        return self._pass.slopes(state)

    def curvature(self, state: State) -> Array:
        """The same for the second derivative in each margin."""
        return self._pass.curvature(state)

    def shrinkage(self, state: State) -> Vector:
        return self.loss.shrinkage(state, self.terms.labels, self.terms.costs)

    def magnitudes(self, state: State, scaling: Scaling) -> Vector:
        """For each standard position, the sum of the sizes of the terms of its gradients."""
        slopes = functools.reduce(np.add, np.abs(self.slopes(state)))
        sizes = fields.moments(self.design, scaling, slopes)[2]
        sizes[scaling.count :] = total = slopes.sum()
        sizes[: scaling.count] += total * np.abs(scaling.center * scaling.unit)
        return np.asarray(sizes)

    def curved_moments(self, state: State, scaling: Scaling) -> Array:
        """The sums of x, x² and |x| for each standard column x, weighted by curvature."""
        return fields.moments(self.design, scaling, self.curvature(state).sum(axis=0))

    def diagonal(self, state: State, scaling: Scaling) -> Vector:
        """The Hessian's diagonal in standard coordinates."""
        return self.design.squares(scaling, self.curvature(state)).ravel()

    def _sum_runs(self, state: State, add: Callable[[Run, Array], None], *terms: Any) -> Array:
        """`Rows.sum_rows` of ``add(run, out)``, which needs no array as long as the rows."""

        def add_block(start: int, stop: int, out: Array) -> None:
            for run in self._pass.curvatures(state, start, stop):
                add(run, out)

        return self.design.sum_rows(add_block, *terms)

    def curved_totals(self, state: State) -> Array:
        """``[X, 1].T`` times the curvatures: for a level, its diagonal entry of the Hessian."""

        def add(run: Run, out: Array) -> None:
            self.design.kernel.transposed_times(run.start, run.stop, run.curvature.T, out)

        return self._sum_runs(state, add, (self.columns + 1, self.width), self.work, 0.5)

    def crosstabs(self, state: State, scaling: Scaling, slots: fields.Slots) -> Array:
        """A `fields.Crosstab` of each margin's curvature."""
        crosstab = fields.Crosstab(self.design, scaling, slots)

        def add(run: Run, out: Array) -> None:
            for curvature, table in zip(run.curvature, out, strict=True):
                crosstab.add(run.start, run.stop, curvature, table)

        shape = self.width, slots.size, slots.side
        return self._sum_runs(state, add, shape, self.width * crosstab.work, 0)

    def _second(self, state: State) -> tuple[Array, Vector | float, Array]:
        state = state if state is None else np.asarray(state)
        return state, self.terms.costs, self.curvature(state)

    def _grams(self, scaling: Scaling, single: bool, terms: Pairs) -> Array:
        typical = self.mass / max(self.rows, 1) if single else None
        return self.design.grams(scaling, terms, self.emphasis, typical)

    def hessian(
        self, state: State, scaling: Scaling, thinned: bool = False, single: bool = False
    ) -> Array:
        """The Hessian in standard coordinates, exact unless `thinned` or `single` (float32)."""
        grams = functools.partial(self._grams, scaling, single)
        return self.loss.hessian(grams, *self._second(state), thinned)

    def class_hessians(
        self, state: State, scaling: Scaling, typical: float | None, square: float
    ) -> Any:
        """`Rows.gram_halves` of thinned estimates of the Hessian's block for each margin.

        A block of too few rows is all but singular, unless the ridge hides them. `square` is a
        row's squared length in the inverse of the ridge.
        """
        curvature, pairs = self.curvature(state), np.arange(self.width).repeat(2)
        most = thinning_quanta(curvature)
        least, quanta = np.minimum(HIDDEN_WEIGHT / square, most), most
        for _ in range(QUANTUM_ROUNDS if (least < most).any() else 0):
            kept = np.minimum(curvature, quanta[:, None]).sum(axis=1)
            quanta = np.clip(kept / (BLOCK_ROWS * scaling.size), least, most)
        terms = Pairs(curvature, None, pairs.reshape(-1, 2), quanta)
        return self.design.gram_halves(scaling, terms, self.emphasis, typical)

    def pooled_hessian(self, state: State, scaling: Scaling, typical: float) -> tuple[Any, Vector]:
        """The same for the sum of those blocks, and each one's share of the curvature."""
        curvature = self.curvature(state)
        terms, masses = Pairs(curvature.sum(axis=0, keepdims=True)), curvature.sum(axis=1)
        return self.design.gram_halves(scaling, terms, None, typical), masses / (masses.sum() or 1)

    def intercept_hessian(self, state: State) -> Array:
        if not self.defers:
            return self.loss.intercept_hessian(*self._second(state))

        def add(run: Run, out: Array) -> None:
            weights = self.terms.weights
            costs = self.strength * (1.0 if weights is None else weights[run.start : run.stop])
            out += self.loss.intercept_hessian(run.state, costs, run.curvature)

        return self._sum_runs(state, add, (self.width, self.width), self.work, 0)

    def hessian_factors(self, state: State) -> tuple[Vector, Array | None]:
        """c and p for which row i's second derivative is ``cᵢ·(diag(pᵢ) − pᵢpᵢᵀ)``, or cᵢ alone."""
        if (shares := self.loss.shares(state := np.asarray(state))) is None:
            return self.curvature(state)[0], None
        return np.full(self.rows, self.terms.costs), shares
