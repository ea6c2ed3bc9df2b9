"""The sums of a loss over rows in chunks: those of each chunk are taken in memory, and added.

A chunk keeps nothing between rounds. What `LocalSums` holds for each row, such as its probability,
is here the function that computes it. So any chunk can be dropped, spilled or lost with its
worker, and made again.
"""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from fastcvx._core.caching import cached_property
from fastcvx.linear.data.arrays import Array, Indices, aligned
from fastcvx.linear.data.blocks import Blocks
from fastcvx.linear.data.chunked.chunks import Chunks, Step
from fastcvx.linear.data.chunked.inputs import labelled_chunks
from fastcvx.linear.data.chunked.matrix import ChunkedMatrix
from fastcvx.linear.data.inputs import Classes, Targets, check_matrix
from fastcvx.linear.data.learning import Options
from fastcvx.linear.data.rows import Rows
from fastcvx.linear.data.scaling import Scaling
from fastcvx.linear.data.storage import stacked
from fastcvx.linear.losses.base import Loss
from fastcvx.linear.sums.local import LocalSums, Out, Sketch
from fastcvx.linear.sums.passes import Terms, pass_work
from fastcvx.solvers.objective import Vector

# A sample is kept to this size unless the model needs more rows. Up to the second size it is
# copied and held; a larger one is drawn again from X whenever it is read.
SAMPLE_BYTES, HELD_BYTES = 24e6, 128e6
# A copy holds a label, a weight and the like for each row, and a column for each sparse value.
ROW_BYTES, ENTRY_BYTES = 32, 12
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

    of: Callable[[LocalSums], Array]
    losses: Vector | None = None
    intercepts: dict[object, Array] = field(default_factory=dict)


class Copied(NamedTuple):
    """A sample's own copy of its rows, which unlike `LocalSums` can be sent and stored."""

    matrix: Any
    labels: Any
    weights: Vector | None
    offset: Array | None
    boost: Vector | None
    emphasis: Vector | None


def _summed(method: Callable[..., Any]) -> Callable[..., Any]:
    """A method of `LocalSums` at a state, added over the chunks."""
    return lambda self, state, *arguments: self.total_at(method, state, *arguments)


class ChunkedSums:
    """What `LocalSums` gives, for chunks that each make one. Each sum is one round.

    Parameters
    ----------
    chunks : Chunks
    loss : Loss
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

    local, spare_bytes, defers, sparse = None, np.inf, False, False
    fields: Sequence[slice] = ()
    magnitudes = _summed(LocalSums.magnitudes)
    curved_moments = _summed(LocalSums.curved_moments)
    diagonal = _summed(LocalSums.diagonal)
    hessian = _summed(LocalSums.hessian)
    class_hessians = _summed(LocalSums.class_hessians)

    def __init__(
        self,
        chunks: Chunks,
        loss: Loss,
        sizes: Vector,
        totals: Array,
        columns: int,
        entries: float | None,
        require_finite: Callable[[], object],
        has_offset: bool,
    ) -> None:
        self._totals, self._require_finite, self._has_offset = totals, require_finite, has_offset
        self.columns, self.loss, self.width, self.strength = columns, loss, loss.width, 1.0
        self._row = _typical_row(columns, entries)
        self._row_bytes = ROW_BYTES + (8 * columns if entries is None else ENTRY_BYTES * entries)
        self.spare_rows = SAMPLE_BYTES / self._row_bytes
        self._set_chunks(chunks, sizes)

    def _set_chunks(self, chunks: Chunks, sizes: Vector) -> None:
        self.chunks, self._sizes, self.rows = chunks, sizes, round(sizes.sum())
        self.work = self.rows * pass_work(self._row, self.width) + ROUND_WORK
        self._identity = object()
        self._sample: ChunkedSums | None = None

    def with_strength(self, strength: float) -> Self:
        other = copy.copy(self)
        other.strength, other._identity = strength, object()
        return other

    def with_loss(self, loss: Loss) -> Self:
        other = copy.copy(self)
        other.loss, other.width, other._identity = loss, loss.width, object()
        return other

    def changed(self, change: Step) -> Self:
        """The sums in which ``change(sums)`` stands for those of each chunk."""
        other = copy.copy(self)
        other._set_chunks(self.parts.then(change), self._sizes)
        return other

    def reordered(self, order: Indices) -> Self:
        other = self.changed(partial(_call, LocalSums.reordered, [order]))
        other._totals = self._totals[:, order]
        return other

    @property
    def parts(self) -> Chunks:
        """The chunks, as sums of this loss at this strength."""
        return self.chunks.then(partial(_rebound, self.loss, self.strength))

    @property
    def passes(self) -> float:
        return float(self.chunks.ledger.reads)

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

    def total(self, function: Callable[..., Out], *arguments: Any) -> Out:
        total = self.parts.then(partial(_call, function, arguments)).total()
        out: Out = aligned(total) if isinstance(total, np.ndarray) else total
        return out

    def total_at(self, function: Callable[..., Out], state: State | None, *arguments: Any) -> Out:
        return self.total(_at_state, function, state and state.of, arguments)

    def mean_offset(self) -> Vector | None:
        return self._mean_offset if self._has_offset else None

    @cached_property
    def _mean_offset(self) -> Vector:
        return self._mean(LocalSums.mean_offset)

    def moments(self, scaling: Scaling) -> Array:
        return self._mean(LocalSums.moments, scaling)

    def _mean(self, method: Callable[..., Any], *arguments: Any) -> Array:
        whole = self._totals.sum()
        return np.asarray(self.with_strength(1.0).total(_share_of_mean, method, arguments, whole))

    def evaluate(self, weights: Array, exact: Indices | None = None) -> tuple[Vector, State]:
        sums, losses = self.total(_evaluate, weights, exact)
        return sums, State(partial(_state_at, weights, exact), np.array(losses))

    def row_squares(self, scaling: Scaling) -> Any:
        return scaling

    def product(self, state: State | None, direction: Array) -> Vector:
        # A proof asks for the intercepts' Hessian after its products: this saves it a round.
        sums, intercepts = self.total_at(_product_and_intercepts, state, direction)
        if state is not None:
            state.intercepts[self._identity] = intercepts
        return np.asarray(sums)

    def correction(self, state: State, direction: Array) -> Vector:
        return self.total_at(LocalSums.correction, state, direction)

    def intercept_hessian(self, state: State) -> Array:
        if self._identity not in state.intercepts:
            state.intercepts[self._identity] = self.total_at(LocalSums.intercept_hessian, state)
        return state.intercepts[self._identity].copy()

    def gram_work(self, size: int, single: bool) -> float:
        return self._row.gram_work(size, single)[0]

    def sample(self, count: int, seed: int) -> "ChunkedSums":
        """The sample is brought together on one worker, where `run` can fit it in one task."""
        scores = self._totals @ self._totals.sum(axis=0) ** -0.5
        sample = self._drawn(LocalSums.sample, scores / scores.sum(), count, seed, math.inf)
        self._sample = self._sample or sample
        return sample

    def sketch(self, state: State, count: int, seed: int, lengths: Any) -> Sketch:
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
        least = self.columns * self.loss.pairs
        draw = partial(_sketch, state.of, lengths)
        return Sketch(self._drawn(draw, shares, count, seed, least))

    def _drawn(
        self, draw: Callable[..., LocalSums], shares: Vector, count: int, seed: int, least: float
    ) -> "ChunkedSums":
        """Each chunk's share of `count` rows, in new chunks of about `least` rows or more."""
        counts = np.ceil(count * shares).clip(2).astype(int)
        seeds = np.random.default_rng(seed).integers(2**62, size=len(counts))
        steps = [partial(_call, draw, pair) for pair in np.c_[counts, seeds].tolist()]
        chunks, sizes = self.parts.then(steps), np.minimum(counts, self._sizes)
        drawn = copy.copy(self)
        drawn._set_chunks(chunks, sizes)
        return drawn.held(least) if sizes.sum() * self._row_bytes <= HELD_BYTES else drawn

    def held(self, least: float = math.inf) -> Self:
        """A copy that is kept on the workers, in chunks of about `least` rows or more."""
        group = math.ceil(min(least / self._sizes.mean(), len(self._sizes)))
        chunks = self.chunks.then(_copied).hold(group, _merged).then(partial(_opened, self.loss))
        other, firsts = copy.copy(self), np.arange(0, len(self._sizes), group)
        other._totals = np.add.reduceat(self._totals, firsts)
        other._set_chunks(chunks, np.add.reduceat(self._sizes, firsts))
        return other


@contextmanager
def chunked_sums(
    X: ChunkedMatrix,
    loss_of: Callable[[int], Loss],
    y: Any,
    sample_weight: Any,
    class_weight: Any,
    offset: Any,
    options: Options | None = None,
) -> Iterator[tuple[ChunkedSums, Classes]]:
    """The sums and their classes. All that is held for them is let go at the end.

    With `options`, the schema of X is learnt, and set.
    """
    try:
        given = y, sample_weight, class_weight, offset
        chunks, classes, counts, totals = labelled_chunks(X, *given, options)
        entries = X.entries or (X.schema.inputs if X.schema.levels else None)
        loss, of_x = loss_of(len(classes)), (X.columns, entries, X.require_finite)
        chunks = chunks.then(partial(_bound, loss))
        sums = ChunkedSums(chunks, loss, counts, totals, *of_x, offset is not None)
        fields = [slice(*map(int, X.schema.starts[at : at + 2])) for at in X.schema.levels]
        sums.fields = sorted(fields, key=lambda field: field.stop - field.start)
        sums.sparse = bool(X.entries) and not fields
        yield sums, classes
    finally:
        X.chunks.release()


def _typical_row(columns: int, entries: float | None) -> Rows:
    """One row, to ask what rows like it cost."""
    if entries is None:
        matrix = np.zeros((1, columns))
    else:
        stored = min(math.ceil(entries), columns)
        matrix = sp.csr_array((np.ones(stored), np.arange(stored), [0, stored]), (1, columns))
    return Rows(check_matrix(matrix))


# The rest runs where the chunks are.


def _call(function: Callable[..., Any], arguments: Sequence[Any], part: LocalSums) -> Any:
    return function(part, *arguments)


def _bound(loss: Loss, chunk: tuple[Rows, Targets]) -> LocalSums:
    design, (_, labels, weights, offset) = chunk
    return LocalSums(design, loss, Terms(labels, 1.0, weights, offset)).weighted()


def _rebound(loss: Loss, strength: float, part: LocalSums) -> LocalSums:
    return part.with_loss(loss).with_strength(strength)


def _at_state(
    part: LocalSums, method: Callable[..., Any], state_of: Step | None, arguments: Sequence[Any]
) -> Any:
    return method(part, state_of and state_of(part), *arguments)


def _state_at(weights: Array, exact: Indices | None, part: LocalSums) -> Any:
    return part.evaluate(weights, exact)[1]


def _evaluate(part: LocalSums, weights: Array, exact: Indices | None) -> tuple[Vector, list[float]]:
    sums = part.evaluate(weights, exact)[0]
    return sums, [float(sums[-1])]


def _product_and_intercepts(part: LocalSums, state: Array, direction: Array) -> Any:
    return part.product(state, direction), part.intercept_hessian(state)


def _share_of_mean(
    part: LocalSums, method: Callable[..., Any], arguments: Sequence[Any], whole: float
) -> Any:
    return method(part, *arguments) * (part.mass / whole)


def _sketch(
    state_of: Step, scaling: Scaling | None, part: LocalSums, count: int, seed: int
) -> LocalSums:
    lengths = None if scaling is None else part.row_squares(scaling)
    drawn: LocalSums = part.sketch(state_of(part), count, seed, lengths).sums
    # A chunk that is fitted perfectly has no curvature to draw by.
    return drawn if drawn.rows else part.sample(count, seed)


def _copied(part: LocalSums) -> Copied:
    labels, _, weights, offset = part.terms
    # Only a sketch has an emphasis, and a chunk may have given a plain sample in its place.
    emphasis = np.ones(part.rows) if part.emphasis is None else part.emphasis
    return Copied(part.design.to_matrix(), labels, weights, offset, part.boost, emphasis)


def _merged(copies: list[Copied]) -> Copied:
    if len(copies) == 1:
        return copies[0]
    matrices, *others = zip(*copies, strict=True)
    joined: list[Any] = [None if each[0] is None else np.concatenate(each) for each in others]
    return Copied(stacked(matrices), *joined)


def _opened(loss: Loss, rows: Copied) -> LocalSums:
    labels, weights, offset, boost, emphasis = map(aligned, rows[1:])
    matrix = rows.matrix if isinstance(rows.matrix, Blocks) else check_matrix(rows.matrix)
    part = LocalSums(Rows(matrix), loss, Terms(labels, 1.0, weights, offset))
    part.boost, part.emphasis = boost, emphasis
    return part
