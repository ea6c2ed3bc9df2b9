"""Dual ascent on wide sparse chunks, which hand the weights on from one to the next.

Steps that chunks took side by side would undo each other in the frequent columns, and need about
as many passes as L-BFGS.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np
import scipy.sparse as sp

from fastcvx import _core
from fastcvx.linear.data.arrays import Array, Indices, aligned
from fastcvx.linear.data.inputs import check_matrix
from fastcvx.linear.data.rows import Rows
from fastcvx.linear.data.scaling import Scaling
from fastcvx.linear.engine.dual import DualEpochs
from fastcvx.linear.engine.problem import Problem
from fastcvx.linear.sums import LocalSums
from fastcvx.linear.sums.chunked import ENTRY_BYTES, HELD_BYTES, ROW_BYTES, ChunkedSums
from fastcvx.linear.sums.passes import Terms
from fastcvx.solvers.methods.lbfgs import FEWEST_PAIRS
from fastcvx.solvers.objective import Point, Vector

# A sweep of one chunk cannot shift error to the others, nor settle near copies of its rows that lie
# there. So this share of each chunk, the rows with the largest gaps, travels with the weights.
HARD_SHARE = 0.1
# A chunk's own rows and the travelling ones take so many turns.
TURNS = 64


class Hard(NamedTuple):
    """The travelling rows, by their `places` among all."""

    places: Indices
    matrix: Any
    terms: Terms
    squares: Vector


class Baton(NamedTuple):
    """What a chunk hands on. A visit holds its dual point, its gaps, and its own hardest rows by
    their places and as a matrix."""

    weights: Array
    intercept_square: float
    hard: Hard
    hard_dual: Array
    visits: dict[int, tuple[Array, Vector, Indices, Any]]


def can_relay(problem: Problem) -> bool:
    """Whether the chunks are sparse, and their dual point no larger than L-BFGS's memory."""
    sums = cast(ChunkedSums, problem.sums)
    return sums.sparse and sums.rows * sums.loss.classes <= 2 * FEWEST_PAIRS * problem.dimension


class RelayedEpochs(DualEpochs):
    """The dual point stays here, so chunks keep no state. So do all the labels and costs, in sums
    whose rows are empty but for the hardest of the latest sweep."""

    def __init__(self, problem: Problem, wanted: Callable[[Point], float]) -> None:
        sums = cast(ChunkedSums, problem.sums)
        found = zip(*sums.parts.then(_described).gather(), strict=True)
        squares, labels, weights, offset, first_rows = found
        self._lengths, self._room = np.concatenate(squares), HELD_BYTES / sums.rows
        self._starts = np.cumsum([0, *map(len, squares)])
        self._hardest = self._starts[:-1]
        self._parts = sums.with_strength(sums.strength / problem.by_column.l2).parts
        terms = Terms(np.concatenate(labels), sums.strength, _joined(weights), _joined(offset))
        super().__init__(problem, LocalSums(self._hard_rows(first_rows), sums.loss, terms), wanted)

    def _hard_rows(self, matrices: Sequence[Any]) -> Rows:
        hard, starts = sp.vstack(matrices, "csr"), np.zeros(self._starts[-1] + 1, np.intp)
        starts[self._hardest + 1] = np.diff(hard.indptr)
        shape = len(starts) - 1, hard.shape[1]
        return Rows(check_matrix(sp.csr_array((hard.data, hard.indices, starts.cumsum()), shape)))

    def _row_squares(self) -> Vector:
        return self._lengths

    def _start(self, point: Point) -> Array:
        """From no weights, as the rows that would give those of `point` a dual are not here."""
        x = point.x.copy()
        x[: self._problem.weighted] = 0
        return super()._start(replace(point, x=x))

    def _transposed_times(self, residuals: Array) -> Array:
        steps = [partial(_transposed_times, own) for own in np.split(residuals, self._starts[1:-1])]
        return np.asarray(self._parts.then(steps).total())

    def _visit_all(self, rng: np.random.Generator) -> None:
        assert self._dual is not None
        places, part = self._hardest, self._sums.take(self._hardest)
        hard = Hard(places, part.design.to_matrix(), part.terms, self._squares[places])
        legs = []
        for k in rng.permutation(len(self._parts)):
            own = slice(*self._starts[k : k + 2])
            terms = own, self._dual[own], self._squares[own], self._room, int(rng.integers(2**62))
            legs.append((k, partial(_swept, *terms)))
        baton = Baton(self._weights, self._intercept_square, hard, self._dual[places], {})
        baton = self._parts.relay(legs, baton)
        *by_row, matrices = zip(*map(baton.visits.get, self._starts[:-1]), strict=True)
        self._dual, self._gaps, self._hardest = map(np.concatenate, by_row)
        self._weights, self._dual[places] = baton.weights.copy(), baton.hard_dual
        self._sums = self._sums.on(self._hard_rows(matrices), self._sums.terms.offset)

    def _revisit(self, rng: np.random.Generator) -> None:
        self._gaps[:] = 0  # The worklist must not pick an empty row.
        self._sweep(rng.permutation(self._hardest))
        super()._revisit(rng)


def _joined(parts: tuple[Any, ...]) -> Any:
    return None if parts[0] is None else np.concatenate(parts)


# The rest runs where the chunks are.


def _described(part: LocalSums) -> tuple[Any, ...]:
    labels, _, weights, offset = part.terms
    first_row = sp.csr_array(part.design.to_matrix(np.arange(1)))
    return part.row_squares(Scaling.identity(part.columns)), labels, weights, offset, first_row


def _transposed_times(residuals: Array, part: LocalSums) -> Array:
    return part.design.transposed_times(aligned(residuals))


def _swept(
    own: slice, dual: Array, squares: Vector, room: float, seed: int, baton: Baton, part: LocalSums
) -> Baton:
    """A sweep of the chunk and of up to as many travelling rows. It works on copies, as a task may
    run twice. The travelling rows may take `room` bytes for each row of the data."""
    hard, rng = baton.hard, np.random.default_rng(seed)
    weights, dual, hard_dual = baton.weights.copy(), dual.copy(), baton.hard_dual.copy()
    home = (own.start <= hard.places) & (hard.places < own.stop)
    dual[hard.places[home] - own.start] = hard_dual[home]
    labels, costs, offset = map(aligned, (hard.terms.labels, *hard.terms[2:]))
    terms = Terms(labels, part.strength, costs, offset)
    guests = LocalSums(Rows(check_matrix(hard.matrix)), part.loss, terms)
    gaps, others = np.empty(part.rows), rng.permutation(np.flatnonzero(~home))[: part.rows]
    sides = [
        (part, rng.permutation(part.rows), aligned(squares), dual, gaps),
        (guests, others, aligned(hard.squares), hard_dual, np.empty(guests.rows)),
    ]
    for turn in range(TURNS):
        for sums, order, lengths, *state in sides:
            rows = sums.kernel, order[turn::TURNS].copy(), lengths, baton.intercept_square
            _core.linear.logistic_dual_steps(*rows, state[0], weights, state[1])
    hard_dual[home] = dual[hard.places[home] - own.start]
    share = min(HARD_SHARE, room / (ENTRY_BYTES * part.design.entries + ROW_BYTES))
    hardest = np.sort(np.argsort(-gaps)[: int(share * part.rows) + 1])
    visit = dual, gaps, own.start + hardest, sp.csr_array(part.design.to_matrix(hardest))
    visits = baton.visits | {own.start: visit}
    return baton._replace(weights=weights, hard_dual=hard_dual, visits=visits)
