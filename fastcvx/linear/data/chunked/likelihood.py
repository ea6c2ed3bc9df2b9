"""The logistic loss of rows in chunks: the in-memory kernels run on each, and the sums are added.

A chunk keeps nothing between rounds. What `Likelihood` holds for each row, such as its
probability, is here the function that computes it. So any chunk can be dropped, spilled or lost
with its worker, and made again.
"""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from fastcvx._core.caching import cached_property
from fastcvx.linear.data.chunked.chunks import Chunks, Step
from fastcvx.linear.data.inputs import check_matrix
from fastcvx.linear.data.rows import Array, Indices, Rows, aligned
from fastcvx.linear.data.scaling import Scaling
from fastcvx.linear.likelihood import Likelihood, Sketch
from fastcvx.linear.row_sums import Out, PerRow, RowSums
from fastcvx.solvers.objective import Vector

# A sample is kept to this size unless the model needs more rows. Up to the second size it is
# copied and held; a larger one is drawn again from X whenever it is read.
SAMPLE_BYTES, HELD_BYTES = 24e6, 128e6
# With a mean loss above this, so many rows have curvature that any sample finds it.
SPREAD_LOSS = 0.2
# Scheduling a round takes 10 ms or more, in the units of `threads.split`.
ROUND_WORK = 40_000_000


@dataclass
class State:
    """A state, as the function that gives it for the rows of a chunk.

    Attributes
    ----------
    losses : ndarray or None
        The loss of each chunk, where the state comes from an evaluation.
    intercepts : dict
        The `intercept_hessian` of each set of rows, where it came with another sum.
    """

    of: Callable[[Likelihood], Array]
    losses: Vector | None = None
    intercepts: dict[object, Array] = field(default_factory=dict)


class Copied(NamedTuple):
    """A sample's own copy of its rows, which unlike a `Likelihood` can be sent and stored."""

    matrix: Any
    labels: Any
    weights: Vector | None
    offset: Array | None
    boost: Vector | None
    emphasis: Vector | None


class ChunkedLikelihood(RowSums):
    """`RowSums` of chunks that each make a `Likelihood`. Each sum is one round.

    Parameters
    ----------
    chunks : Chunks
    sizes : ndarray of shape (chunks,)
        The rows of positive weight. Those of a sample are expected values, as are its `totals`.
    totals : ndarray of shape (chunks, classes)
        The weight of each class.
    columns : int
    entries : float or None
        The stored values per row of sparse chunks.
    require_finite : callable
        Raises the error that names the first NaN or infinity in all of X.
    """

    def __init__(
        self,
        chunks: Chunks,
        sizes: Vector,
        totals: Array,
        columns: int,
        entries: float | None,
        require_finite: Callable[[], object],
        has_offset: bool,
    ) -> None:
        self._totals, self._require_finite, self._has_offset = totals, require_finite, has_offset
        self.columns, self.classes, self.strength = columns, totals.shape[1], 1.0
        self._row = _typical_row(columns, entries, self.classes)
        self.width = self._row.width
        self._row_bytes = 32 + (8 * columns if entries is None else 12 * entries)
        self.spare_rows = SAMPLE_BYTES / self._row_bytes
        self._set_chunks(chunks, sizes)

    def _set_chunks(self, chunks: Chunks, sizes: Vector) -> None:
        self.chunks, self._sizes, self.rows = chunks, sizes, round(sizes.sum())
        self.work = self.rows * self._row.work + ROUND_WORK
        self._identity = object()
        self._sample: ChunkedLikelihood | None = None

    def with_strength(self, strength: float) -> Self:
        other = copy.copy(self)
        other.strength, other._identity = strength, object()
        return other

    def changed(self, change: Step) -> Self:
        """The likelihood in which ``change(likelihood)`` stands for that of each chunk."""
        other = copy.copy(self)
        other._set_chunks(self.parts.then(change), self._sizes)
        return other

    @property
    def parts(self) -> Chunks:
        """The chunks, as likelihoods of this strength."""
        return self.chunks.then(partial(_at_strength, self.strength))

    @property
    def class_mass(self) -> Vector:
        return np.asarray(self.strength * self._totals.sum(axis=0))

    @property
    def mass(self) -> float:
        return float(self.class_mass.sum())

    def require_finite(self) -> None:
        self._require_finite()

    def run(self, function: Callable[..., Out], *arguments: Any) -> Out:
        if len(self.chunks) > 1:
            return function(self, *arguments)
        try:
            out: Out = self.parts.then(partial(_call, function, arguments)).gather()[0]
        except ValueError:
            self.require_finite()  # A sample would name a bad value by its own row number.
            raise
        return out

    def _sum(self, method: Callable[..., Any], state: State, *arguments: Any) -> Any:
        return self.parts.then(partial(_at_state, method, state.of, arguments)).total()

    def mean_offset(self) -> Vector | None:
        return self._mean_offset if self._has_offset else None

    @cached_property
    def _mean_offset(self) -> Vector:
        return self._mean(Likelihood.mean_offset)

    def moments(self, scaling: Scaling) -> Array:
        return self._mean(_moments, scaling)

    def _mean(self, method: Callable[..., Any], *arguments: Any) -> Array:
        step = partial(_share_of_mean, method, arguments, self._totals.sum())
        return np.asarray(self.with_strength(1.0).parts.then(step).total())

    def evaluate(self, weights: Array) -> tuple[Vector, State]:
        sums, losses, *intercepts = self.parts.then(partial(_evaluate, weights)).total()
        known = {self._identity: intercepts[0]} if intercepts else {}
        return sums, State(partial(_state_at, weights), np.array(losses), known)

    def even_state(self) -> State:
        return State(Likelihood.even_state)

    def row_squares(self, scaling: Scaling) -> PerRow:
        return scaling

    def product(self, state: State, direction: Array) -> Vector:
        # A proof asks for the intercepts' Hessian between its products: this saves it a round.
        sums, intercepts = self._sum(_product_and_intercepts, state, direction)
        state.intercepts[self._identity] = intercepts
        return np.asarray(sums)

    def intercept_hessian(self, state: State) -> Array:
        if self._identity not in state.intercepts:
            state.intercepts[self._identity] = self._sum(Likelihood.intercept_hessian, state)
        return state.intercepts[self._identity].copy()

    def diagonal(self, state: State, scaling: Scaling) -> Vector:
        return np.asarray(self._sum(Likelihood.diagonal, state, scaling))

    def magnitudes(self, state: State, scaling: Scaling) -> Vector:
        return np.asarray(self._sum(Likelihood.magnitudes, state, scaling))

    def gram_work(self, size: int, single: bool) -> tuple[float, bool]:
        return self._row.gram_work(size, single)

    def grams(
        self, state: State, scaling: Scaling, pairs: Indices, quanta: Vector, single: bool
    ) -> Array:
        return np.asarray(self._sum(Likelihood.grams, state, scaling, pairs, quanta, single))

    def score_gram(self, state: State, scaling: Scaling, mix: Vector) -> Array:
        return np.asarray(self._sum(Likelihood.score_gram, state, scaling, mix))

    def sample(self, count: int, seed: int) -> "ChunkedLikelihood":
        """The sample is brought together on one worker, where `run` can fit it in one task."""
        scores = self._totals @ self._totals.sum(axis=0) ** -0.5
        sample = self._drawn(Likelihood.sample, scores / scores.sum(), count, seed, math.inf)
        self._sample = self._sample or sample
        return sample

    def sketch(self, state: State, count: int, seed: int, lengths: PerRow) -> Sketch:
        """The first sample serves, if it can: a draw by curvature has to read all of X."""
        if (
            self._sample is not None
            and self._sample.rows >= count
            and lengths is None
            and state.losses is not None
            and state.losses.sum() > SPREAD_LOSS * self.mass
        ):
            return Sketch(self._sample.with_strength(self.strength))
        # A chunk's loss stands for its curvature, which saves the round that would sum it.
        shares = self._sizes / self._sizes.sum()
        if state.losses is not None and len(state.losses) == len(shares) and state.losses.any():
            shares = (shares + 3 * state.losses / state.losses.sum()) / 4
        # Rows stay where they are, unless they are smaller than the Hessian that they would send.
        least = self.columns * self.width * (self.width - 1 or 2) / 2
        draw = partial(_sketch, state.of, lengths)
        return Sketch(self._drawn(draw, shares, count, seed, least))

    def _drawn(
        self, draw: Callable[..., RowSums], shares: Vector, count: int, seed: int, least: float
    ) -> "ChunkedLikelihood":
        """Each chunk's share of `count` rows, in new chunks of about `least` rows or more."""
        counts = np.ceil(count * shares).clip(2).astype(int)
        seeds = np.random.default_rng(seed).integers(2**62, size=len(counts))
        steps = [partial(_call, draw, pair) for pair in np.c_[counts, seeds].tolist()]
        chunks, sizes = self.parts.then(steps), np.minimum(counts, self._sizes)
        drawn = copy.copy(self)
        if sizes.sum() * self._row_bytes <= HELD_BYTES:
            group = math.ceil(min(least / sizes.mean(), len(sizes)))
            chunks = chunks.then(_copied).hold(group, _merged).then(partial(_opened, self.classes))
            firsts = np.arange(0, len(sizes), group)
            sizes = np.add.reduceat(sizes, firsts)
            drawn._totals = np.add.reduceat(self._totals, firsts)
        drawn._set_chunks(chunks, sizes)
        return drawn


def _typical_row(columns: int, entries: float | None, classes: int) -> Likelihood:
    """One row, to ask what rows like it cost."""
    if entries is None:
        matrix = np.zeros((1, columns))
    else:
        stored = min(math.ceil(entries), columns)
        matrix = sp.csr_array((np.ones(stored), np.arange(stored), [0, stored]), (1, columns))
    return Likelihood(Rows(check_matrix(matrix)), np.zeros(1, np.int32), classes)


# The rest runs where the chunks are.


def _call(function: Callable[..., Any], arguments: Sequence[Any], part: Likelihood) -> Any:
    return function(part, *arguments)


def _at_strength(strength: float, part: Likelihood) -> Likelihood:
    return part if part.strength == strength else part.with_strength(strength)


def _at_state(
    method: Callable[..., Any], state_of: Step, arguments: Sequence[Any], part: Likelihood
) -> Any:
    return method(part, state_of(part), *arguments)


def _state_at(weights: Array, part: Likelihood) -> Array:
    return part.evaluate(weights)[1]


def _evaluate(weights: Array, part: Likelihood) -> tuple[Any, ...]:
    """The sums, the loss and, for the Hessian of several classes, that of the intercepts."""
    sums, state = part.evaluate(weights)
    intercepts = [part.intercept_hessian(state)] if part.width > 1 else []
    return sums, [float(sums[-1])], *intercepts


def _product_and_intercepts(part: Likelihood, state: Array, direction: Array) -> Any:
    return part.product(state, direction), part.intercept_hessian(state)


def _moments(part: Likelihood, scaling: Scaling) -> Array:
    return part.moments(scaling)


def _share_of_mean(
    method: Callable[..., Any], arguments: Sequence[Any], whole: float, part: Likelihood
) -> Any:
    return method(part, *arguments) * (part.mass / whole)


def _sketch(
    state_of: Step, scaling: Scaling | None, part: Likelihood, count: int, seed: int
) -> RowSums:
    lengths = None if scaling is None else part.row_squares(scaling)
    drawn = part.sketch(state_of(part), count, seed, lengths).data
    if drawn.rows:
        return drawn
    # A chunk that is fitted perfectly has no curvature to draw by.
    return part.sketch(part.even_state(), count, seed, lengths).data


def _copied(part: Likelihood) -> Copied:
    matrix, chosen = part.design.matrix, part.design.chosen
    matrix = matrix if chosen is None else matrix[chosen]
    return Copied(matrix, part.labels, part.weights, part.offset, part.boost, part.emphasis)


def _merged(copies: list[Copied]) -> Copied:
    if len(copies) == 1:
        return copies[0]
    matrices, *others = zip(*copies, strict=True)
    if any(map(sp.issparse, matrices)):
        matrix = sp.vstack([sp.csr_array(matrix) for matrix in matrices], "csr")
    else:
        matrix = np.concatenate(matrices)
    joined: list[Any] = [None if each[0] is None else np.concatenate(each) for each in others]
    return Copied(matrix, *joined)


def _opened(classes: int, rows: Copied) -> Likelihood:
    labels, weights, offset, boost, emphasis = map(aligned, rows[1:])
    part = Likelihood(Rows(check_matrix(rows.matrix)), labels, classes, 1.0, weights, offset)
    part.boost, part.emphasis = boost, emphasis
    return part
