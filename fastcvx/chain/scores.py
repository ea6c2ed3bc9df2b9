"""The score tables of a batch under a fitted model, a block of sequences at a time."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from fastcvx import _core
from fastcvx._core import threads
from fastcvx.chain.data.batch import Batch
from fastcvx.chain.data.layout import Layout, list_slots, used_columns
from fastcvx.chain.data.weights import Weights
from fastcvx.chain.tables import Codes, Floats, Offsets, aligned_zeros

Out = TypeVar("Out")


class Scores:
    """A batch with just the weights that it uses, laid out for the kernels."""

    def __init__(self, batch: Batch, weights: Weights, allowed: NDArray[np.bool_]) -> None:
        if batch.n_rows and batch.n_features != weights.n_features:
            raise ValueError(
                f"coef_ has {weights.n_features} features, but the input has {batch.n_features}"
            )
        self.batch, features = used_columns(batch, len(weights.coef))
        features = features if batch.n_rows else features[:0]
        unary = weights.unary(*np.divmod(features, max(weights.n_features, 1)))
        count = weights.biases.shape[1]
        shape = count, len(features), len(weights.transition), True, allowed
        if sparse.issparse(unary) and self.batch.dense is None:
            offsets, slot_labels, slots = list_slots(unary.indptr, unary.indices, count)
            self.layout = Layout(*shape, offsets, slot_labels)
            self.theta = aligned_zeros(self.layout.size)
            self.theta[slots] = unary.data
        else:
            self.layout = Layout(*shape)
            self.theta = aligned_zeros(self.layout.size)
            self.layout.put_unary(self.theta, unary)
        self.layout.transition(self.theta)[:, :, :count] = weights.transition
        self.layout.biases(self.theta)[:, :count] = weights.biases
        self.links = self.layout.links(self.theta)

    def map(self, function: Callable[[int, int], Out]) -> list[Out]:
        """``function(first, last)`` for blocks of sequences, on threads."""
        blocks = self.batch.split(self.layout.row_work(self.batch))
        return threads.map_blocks(lambda block: function(*block), blocks)

    def unary(self, first: int, last: int, out: Floats | None = None) -> Floats:
        """The (rows, width) scores of sequences `first` to `last`, intercept included."""
        top, bottom = int(self.batch.starts[first]), int(self.batch.starts[last])
        table = np.empty((bottom - top, self.layout.width)) if out is None else out
        _core.chain.scores(self.batch, self.layout, self.theta, top, bottom, table)
        return table

    def finite_unary(self, first: int, last: int, out: Floats) -> None:
        """`unary`, for callers that could not tell an overflow from what is forbidden."""
        finite = np.isfinite(self.unary(first, last, out))
        if not finite.all():
            row = self.batch.starts[first] + finite.all(axis=1).argmin()
            raise ValueError(f"the scores of X[{self.batch.place(row)[0]}] overflow")

    def tables(self) -> tuple[Floats, Offsets, Floats]:
        """All unary scores with the start and end added, where each sequence starts, and the
        transitions. A score of -inf forbids."""
        starts = self.batch.starts
        table = np.empty((self.batch.n_rows, self.layout.width))
        self.map(lambda a, b: self.finite_unary(a, b, table[starts[a] : starts[b]]))
        filled = self.batch.lengths > 0
        table[starts[:-1][filled]] += self.links.start
        table[starts[1:][filled] - 1] += self.links.end
        return table, starts, self.links.transition

    def best_paths(self) -> Codes:
        """The joined label codes of each sequence's best path."""
        starts = self.batch.starts
        paths, totals = np.empty(self.batch.n_rows, np.int32), np.empty(len(self.batch))
        self.map(
            lambda first, last: _core.chain.viterbi(
                self.unary(first, last),
                starts[first : last + 1],
                *self.links,
                paths[starts[first] : starts[last]],
                totals[first:last],
            )
        )
        if not np.isfinite(totals).all():
            s = int(np.isfinite(totals).argmin())
            if self.layout.allowed.all() or totals[s] != -np.inf:
                raise ValueError(f"the scores of X[{s}] overflow")
            raise no_path(s)
        return paths


def no_path(sequence: int) -> ValueError:
    return ValueError(f"X[{sequence}] has no feasible path: allowed_transitions forbids them all")
