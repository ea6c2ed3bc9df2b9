"""The logistic loss of a data set: every sum over rows that a solver needs."""

import copy
import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastcvx import _core
from fastcvx._core.caching import cached_property
from fastcvx._core.threads import map_blocks, split, sum_blocks
from fastcvx.linear.data.inputs import Targets, margin_count
from fastcvx.linear.data.rows import COPIED_ROWS, Array, Indices, Rows, aligned
from fastcvx.linear.data.scaling import Scaling
from fastcvx.linear.row_sums import RowSums
from fastcvx.solvers.objective import Vector

# The cost of one margin's exp and log, in the units of `threads.split`.
LINK_WORK = 6
# Past this size a matrix is not in cache, and scattered rows of a column-major one cost a pass.
CACHED_WORK = 4_000_000


class Likelihood(RowSums):
    """``strength·Σ weightsᵢ·lossᵢ`` over rows of positive weight.

    Model weights have shape (columns + 1, width), in the user's units. A `state` is what
    `evaluate` leaves for the other sums at the same weights; callers only pass it back.

    Attributes
    ----------
    class_mass : ndarray of shape (classes,)
        The sum of ``strength·weightsᵢ`` in each class; `mass` is their total.
    work : float
        The cost of one pass, in the units of `threads.split`.
    boost : ndarray or None
        In a sample, the factor by which each row's weight was raised to stand for others.
    """

    def __init__(
        self,
        design: Rows,
        labels: NDArray[np.int32],
        classes: int,
        strength: float = 1.0,
        weights: Vector | None = None,
        offset: Array | None = None,
    ) -> None:
        self.design, self.labels, self.weights, self.offset = design, labels, weights, offset
        self.classes, self.width = classes, margin_count(classes)
        self.rows, self.columns = design.rows, design.columns
        self.work = design.product_work(self.width) + LINK_WORK * self.rows * self.width
        self.boost: Vector | None = None
        self.emphasis: Vector | None = None
        if not design.row_major and design.work > CACHED_WORK:
            self.spare_rows = self.rows / (COPIED_ROWS + 1)
        self._set_strength(strength)

    @classmethod
    def of(cls, design: Rows, targets: Targets, strength: float = 1.0) -> "Likelihood":
        classes, labels, weights, offset = targets
        data = cls(design.without_repeats(), labels, len(classes), strength, weights, offset)
        if weights is None or weights.all():
            return data
        design.require_finite()
        return data.take(np.flatnonzero(weights))

    def _set_strength(self, strength: float) -> None:
        kernels = _core.linear
        loss = kernels.BinaryLogistic if self.width == 1 else kernels.MultinomialLogistic
        self.strength = strength
        self.kernel = loss(
            self.design.kernel, self.labels, self.width, strength, self.weights, self.offset
        )

    def with_strength(self, strength: float) -> "Likelihood":
        other = copy.copy(self)
        other._set_strength(strength)
        return other

    @cached_property
    def _class_weights(self) -> Vector:
        if self.weights is None and self.classes == 2:
            positives = np.count_nonzero(self.labels)
            return np.array([self.rows - positives, positives], dtype=np.float64)
        return np.bincount(self.labels, self.weights, self.classes).astype(np.float64)

    @property
    def class_mass(self) -> Vector:
        return self.strength * self._class_weights

    @cached_property
    def _total_weight(self) -> float:
        return float(self.rows if self.weights is None else self.weights.sum())

    @property
    def mass(self) -> float:
        return self.strength * self._total_weight

    def mean_offset(self) -> Vector | None:
        if self.offset is None:
            return None
        return np.asarray(np.average(self.offset, axis=0, weights=self.weights))

    def require_finite(self) -> None:
        self.design.require_finite()

    def take(self, rows: Indices, boost: Vector | None = None) -> "Likelihood":
        """These rows, with their weights multiplied by `boost`."""
        weights = boost
        if self.weights is not None:
            weights = self.weights[rows] * (1 if boost is None else boost)
        offset = None if self.offset is None else self.offset[rows]
        design, labels = self.design.take(rows), self.labels[rows]
        part = Likelihood(design, labels, self.classes, self.strength, weights, offset)
        part.boost = boost
        return part

    def minus(self, shift: Vector) -> "Likelihood":
        """The same on a copy of X, with `shift` taken from each row."""
        targets = self.labels, self.classes, self.strength, self.weights, self.offset
        return Likelihood(self.design.minus(shift), *targets)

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

    def sample(self, count: int, seed: int) -> "Likelihood":
        """About `count` rows from all over the data, with rare classes drawn more often."""
        scores = (self._class_weights.clip(1e-300) ** -0.5).take(self.labels)
        if self.weights is not None:
            scores *= self.weights
        return self.take(*self._draw(scores, 0.0, count, seed))

    def sketch(self, state: Array, count: int, seed: int, lengths: Vector | None) -> "Sketch":
        """About `count` rows that stand for the Hessian, drawn by curvature times `lengths`."""
        scores = self._curvature(state)
        scores = scores[0] if self.width == 1 else scores.sum(axis=0)
        if lengths is not None:
            scores *= lengths
        # The floor caps the boosts, which a dual correction on these rows pays for.
        rows, boost = self._draw(scores, 1 / 8, count, seed)
        part = self.take(rows, boost)
        if lengths is not None and self.width > 1:
            part.emphasis = np.maximum(lengths[rows] / (lengths.mean() or 1), 1)
        return Sketch(part, rows)

    def moments(self, scaling: Scaling) -> Array:
        """The weighted means of x, x² and |x| for each standard column x."""
        weights = None if self.weights is None else self.weights / self._total_weight
        return self.design.moments(scaling, weights) / (self.rows if weights is None else 1)

    def row_squares(self, scaling: Scaling) -> Vector:
        return self.design.row_squares(scaling)

    def evaluate(self, weights: Array) -> tuple[Vector, Array]:
        """The flat gradient followed by the loss, and the state."""
        state, weights = np.empty((self.width, self.rows)), aligned(weights)
        sums = self.design.sum_rows(
            lambda start, stop, out: self.kernel.evaluate(start, stop, weights, state, out),
            weights.size + 1,
            self.work,
        )
        return sums, state

    def product(self, state: Array, direction: Array) -> Vector:
        """The flat Hessian times `direction`, followed by two numbers on the dual point that
        `direction` corrects: its χ² distance, and the count of rows that it moves too far."""
        add, direction = self.kernel.product, aligned(direction)
        return self.design.sum_rows(
            lambda start, stop, out: add(start, stop, direction, state, self.boost, out),
            direction.size + 2,
            self.work,
        )

    def _curvature(self, state: Array) -> Array:
        out = np.empty_like(state)
        self.kernel.curvature(0, self.rows, state, out)
        return out

    def diagonal(self, state: Array, scaling: Scaling) -> Vector:
        """The Hessian's diagonal in standard coordinates."""
        return self.design.squares(scaling, self._curvature(state)).ravel()

    def magnitudes(self, state: Array, scaling: Scaling) -> Vector:
        return self.design.moments(scaling, self._curvature(state).sum(axis=0))[2]

    def intercept_hessian(self, state: Array) -> Array:
        """The (width, width) Hessian in the intercepts."""
        if self.width == 1:
            return np.asarray(self._curvature(state).sum(axis=1, keepdims=True))
        rooted = state if self.weights is None else state * np.sqrt(self.weights)
        hessian = -self.strength * (rooted @ rooted.T)
        np.fill_diagonal(hessian, 0)
        np.fill_diagonal(hessian, -hessian.sum(axis=1))
        return np.asarray(hessian)

    def even_state(self) -> Array:
        """The state at equal probabilities, where the curvature is greatest."""
        return np.full((self.width, self.rows), 1 / self.classes)

    def gram_work(self, size: int, single: bool) -> tuple[float, bool]:
        """The cost of one row of a Gram matrix, and whether it is taken entry by entry."""
        read = self.design.work / max(self.rows, 1) + (10 if self.columns < 12 else 40)
        by_blas = 2 * size + size * size / (48 if single else 24)
        stored = self.design.entries * min(1, 2 * size / self.columns) + 2
        by_entry = 1.5 * stored * stored
        if self.design.dense or by_blas < by_entry:
            return read + by_blas, False
        return read + by_entry, True

    def grams(
        self, state: Array, scaling: Scaling, pairs: Indices, quanta: Vector, single: bool
    ) -> Array:
        """``Σ ωᵢ·xᵢxᵢᵀ`` in standard coordinates for each pair (k, l) of classes.

        ωᵢ is the row's weight times pₖpₗ, or pₖ(1 − pₖ) if k = l. Rows whose ω is below the
        pair's quantum are sampled. `single` allows float32.
        """
        size, frame, pairs, quanta = scaling.size, scaling.frame, aligned(pairs), aligned(quanta)
        row_work, by_entry = self.gram_work(size, single)
        dtype = np.float32 if single and not by_entry and size > 16 else np.float64
        divisor = self.mass / max(self.rows, 1) or 1.0
        work = self.rows * row_work * (4 if len(pairs) > 4 and quanta[0] else len(pairs))

        def add(block: tuple[int, int], out: Any, group: slice = slice(None)) -> Any:
            _core.linear.add_grams(
                *(self.kernel, frame, *block, state),
                *(pairs[group], quanta[group], self.emphasis, divisor, by_entry, out[group]),
            )
            return out

        shape = len(pairs), size, size
        if len(pairs) < 8:
            blocks = split(self.rows, work, len(pairs) * size * size)
            halves = sum_blocks(lambda block: add(block, np.zeros(shape, dtype)), blocks)
        else:
            halves = np.zeros(shape, dtype)
            groups = [slice(*group) for group in split(len(pairs), work)]
            for block in split(self.rows, work / len(groups), np.inf):
                map_blocks(functools.partial(add, block, halves), groups)
        grams = np.add(halves, halves.transpose(0, 2, 1), dtype=np.float64)
        grams *= divisor
        return np.asarray(grams)

    def score_gram(self, state: Array, scaling: Scaling, mix: Vector) -> Array:
        """``Σ cᵢ·(mix·rᵢ)²·xᵢxᵢᵀ`` in standard coordinates, for costs c and residuals r."""
        residuals = mix @ state - (0 if self.width == 1 else mix[self.labels])
        weights = residuals**2 * (4 if self.weights is None else 4 * self.weights)
        even = Likelihood(self.design, np.zeros_like(self.labels), 2, self.strength, weights)
        pair = np.zeros((1, 2), np.intp)
        return np.asarray(even.grams(even.even_state(), scaling, pair, np.zeros(1), False)[0])

    def hessian_roots(self, state: Array) -> tuple[Array, Array | None]:
        """The `scales` and `roots` of the `ColumnHessian` kernel."""
        if self.width == 1:
            return np.sqrt(self._curvature(state)), None
        roots = np.sqrt(state)
        return roots * np.sqrt(self.strength * (1 if self.weights is None else self.weights)), roots


class Sketch:
    """Rows of a likelihood, reweighted so that their Hessian estimates that of all its rows."""

    def __init__(self, data: RowSums, rows: Indices | None = None) -> None:
        self.data, self._rows = data, rows

    def state(self, whole: Array) -> Array:
        """The part of a state that belongs to these rows."""
        return whole if self._rows is None else whole.take(self._rows, axis=1)
