"""Where each weight of a chain model lies in the flat vector θ.

    θ = [ unary | transition (n_tables, K, width) | intercept | start | end (width each) ]

`width` is K padded to a multiple of 4, so that kernels run along labels in whole vectors. The
unary part is feature-major. Either each column of the batch has a full row of `width` slots, or
column f has slots ``offsets[f]:offsets[f + 1]``: a full row if it goes with many labels, or else
one slot for each label in `slot_labels`. Padding and closed slots hold zero.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from fastcvx import _core
from fastcvx._core.caching import cached_property
from fastcvx.chain.data.batch import MAX_FEATURES, Batch
from fastcvx.chain.tables import Codes, Floats, Links, Offsets, aligned_copy, padded, starts_of

# A solver holds several copies of θ, of 8 GB each at this size.
MAX_WEIGHTS = 2**30
# Measured in the units of `threads.split`: a row's overhead, a stored entry whose weights are a
# list, and one lane of a vector step.
ROW_WORK, LIST_WORK, LANE_WORK = 60, 30, 1 / 6
# Past this many possible columns for each stored entry, sorting the entries beats marking columns.
SORT_RATIO = 16


@dataclass(eq=False)
class Layout:
    """The weights for the columns of one batch."""

    n_labels: int
    n_columns: int
    n_tables: int
    fit_intercept: bool
    allowed: NDArray[np.bool_]
    """See `constraints.allowed_table`."""
    offsets: Offsets | None = None
    slot_labels: Codes | None = None
    """-1 for a slot of a full row that is closed or is padding."""
    label_major: bool = False
    """For dense rows only: the unary part is (width, n_columns), for steps on single labels."""

    def __post_init__(self) -> None:
        self.width = width = padded(self.n_labels)
        self.transition_at = (
            self.n_columns * width if self.offsets is None else int(self.offsets[-1])
        )
        self.intercept_at = self.transition_at + self.n_tables * self.n_labels * width
        self.start_at, self.end_at, self.size = (self.intercept_at + k * width for k in (1, 2, 3))
        check_size("the model", self.size)

    @cached_property
    def closed(self) -> Offsets:
        """The slots that kernels may write although their weights must stay zero."""
        unfitted = np.arange(self.size if self.fit_intercept else self.intercept_at, self.size)
        if self.slot_labels is None:
            return unfitted
        return np.concatenate([np.flatnonzero(self.slot_labels < 0), unfitted])

    def project(self, vector: Floats) -> Floats:
        """Zero the closed slots of `vector`, in place."""
        vector[self.closed] = 0
        return vector

    def transition(self, theta: Floats) -> Floats:
        """A view of shape (n_tables, K, width)."""
        return theta[self.transition_at : self.intercept_at].reshape(-1, self.n_labels, self.width)

    def biases(self, theta: Floats) -> Floats:
        """A view of the intercept, start and end, of shape (3, width)."""
        return theta[self.intercept_at :].reshape(3, self.width)

    @cached_property
    def barrier(self) -> Floats:
        """(K + 2, width) of 0 or -inf: the transitions, then the start, then the end."""
        count = self.n_labels
        barrier = np.full((count + 2, self.width), -np.inf)
        barrier[:-1, :count][self.allowed[:, :count]] = 0
        barrier[-1, :count][self.allowed[:count, count]] = 0
        return barrier

    @cached_property
    def barred(self) -> Offsets:
        """The slots where `links` has -inf."""
        transition, start, end = self.links(np.zeros(self.size))
        tail = np.concatenate([transition.reshape(-1), np.zeros(self.width), start, end])
        return self.transition_at + np.flatnonzero(tail)

    @cached_property
    def slot_index(self) -> Codes | None:
        """To find a slot without a search: for each column and each 32 labels, a mask of the open
        labels, then twice the first slot, plus 1 if the row is full. Labels must be in order."""
        if self.offsets is None or self.slot_labels is None:
            return None
        groups, counts = -(-self.n_labels // 32), np.diff(self.offsets)
        is_open, full = self.slot_labels >= 0, (counts == self.width)[:, None]
        labels = self.slot_labels[is_open]
        keys = np.repeat(np.arange(self.n_columns) * groups, counts)[is_open] + (labels >> 5)
        sums = np.bincount(keys, np.ldexp(1.0, labels & 31), self.n_columns * groups)
        masks = sums.astype(np.uint32).reshape(-1, groups)
        sizes = np.where(full, 32, np.bitwise_count(masks)).astype(np.int64)
        firsts = self.offsets[:-1, None] + np.cumsum(sizes, axis=1) - sizes
        return np.stack([masks, (2 * firsts + full).astype(np.uint32)], -1).view(np.int32).ravel()

    def spread(self, values: Floats) -> Floats:
        """A vector like θ from a value for each column and then one for each later slot."""
        columns, tail = np.split(values, [self.n_columns])
        if self.label_major:
            return np.concatenate([np.tile(columns, self.width), tail])
        counts = self.width if self.offsets is None else np.diff(self.offsets)
        return np.concatenate([np.repeat(columns, counts), tail])

    def links(self, theta: Floats) -> Links:
        start, end = self.biases(theta)[1:] + self.barrier[-2:]
        return Links(aligned_copy(self.transition(theta) + self.barrier[:-2]), start, end)

    def row_work(self, batch: Batch) -> float:
        """The cost of a row's unary scores and bigrams, in the units of `threads.split`."""
        stored = batch.n_stored / max(batch.n_rows, 1)
        each = LANE_WORK * self.width if self.offsets is None else LIST_WORK
        return ROW_WORK + stored * each + LANE_WORK * self.n_labels * self.width

    def unary(self, theta: Floats) -> Any:
        """The (n_columns, K) unary weights: a view, or a CSR array of the open slots."""
        if self.label_major:
            return theta[: self.transition_at].reshape(self.width, -1)[: self.n_labels].T
        if self.offsets is None or self.slot_labels is None:
            return theta[: self.transition_at].reshape(-1, self.width)[:, : self.n_labels]
        is_open = self.slot_labels >= 0
        indptr = starts_of(is_open)[self.offsets].astype(np.int32)
        parts = theta[: self.transition_at][is_open], self.slot_labels[is_open], indptr
        return sparse.csr_array(parts, shape=(self.n_columns, self.n_labels))

    def put_unary(self, theta: Floats, weights: Any) -> None:
        """Copy a dense or sparse (n_columns, K) matrix into the open slots of `theta`."""
        if self.offsets is None or self.slot_labels is None:
            self.unary(theta)[:] = weights.toarray() if sparse.issparse(weights) else weights
            return
        slots = np.flatnonzero(self.slot_labels >= 0)
        columns = np.repeat(np.arange(self.n_columns), np.diff(self.offsets))
        if slots.size:
            theta[slots] = weights[columns[slots], self.slot_labels[slots]]


def check_size(name: str, size: int) -> None:
    if size > MAX_WEIGHTS:
        raise ValueError(
            f"{name} would hold {size:,} numbers, and the limit is {MAX_WEIGHTS:,}: use "
            "all_possible_states=False, position_weights=False, or fewer features or labels"
        )


def list_slots(indptr: Any, labels: Any, n_labels: int) -> tuple[Offsets, Codes, Offsets]:
    """`offsets` and `slot_labels` for a CSR pattern of (column, label) pairs, and each one's slot.

    A full row is added in vectors, which is quicker than walking a list a quarter as long.
    """
    width, counts = padded(n_labels), np.diff(indptr)
    full = counts >= max(width // 4, 2)
    offsets = starts_of(np.where(full, width, counts))
    rank = np.arange(len(labels)) - np.repeat(indptr[:-1], counts)
    slots = np.repeat(offsets[:-1], counts) + np.where(np.repeat(full, counts), labels, rank)
    slot_labels = np.full(offsets[-1], -1, np.int32)
    slot_labels[slots] = labels
    return offsets, slot_labels, slots


def seen_pairs(batch: Batch, labels: Codes, n_labels: int) -> tuple[Offsets, Offsets]:
    """The CSR pattern of the (column, label) pairs that occur in a sparse batch."""
    seen = np.zeros((batch.n_features, -(-n_labels // 8)), np.uint8)
    _core.chain.mark_pairs(batch, labels, seen)
    column, byte = np.nonzero(seen)
    which, bit = np.nonzero(np.unpackbits(seen[column, byte][:, None], axis=1, bitorder="little"))
    return starts_of(np.bitwise_count(seen).sum(axis=1)), 8 * byte[which] + bit


def crfsuite_pairs(
    batch: Batch, labels: Codes, n_labels: int, weights: Floats
) -> tuple[Offsets, Offsets]:
    """The pairs that CRFsuite keeps: those that are stored, even as 0, unless their sum is < 0."""
    indptr, seen = seen_pairs(replace(batch, values=None), labels, n_labels)
    if batch.values is None or batch.values.min() >= 0:
        return indptr, seen
    costs = np.repeat(weights, batch.lengths)
    by_label = sparse.csr_array(
        (costs, labels, np.arange(len(labels) + 1)), (len(labels), n_labels)
    )
    sums = (by_label.T.tocsr() @ batch.matrix()).T.tocsr()
    kept = sums[np.repeat(np.arange(batch.n_features), np.diff(indptr)), seen] >= 0
    return starts_of(kept)[indptr], seen[kept]


def used_columns(batch: Batch, n_positions: int) -> tuple[Batch, Offsets]:
    """The batch without the features that it never uses, and the feature of each column left.

    With `n_positions` above 1, feature f at position p counts as feature ``p·n_features + f``, so
    that kernels need not know of position weights.
    """
    if n_positions == 1 and batch.dense is not None:
        return batch, np.arange(batch.n_features)
    batch = batch.compressed()
    assert batch.indices is not None and batch.indptr is not None
    features: NDArray[Any] = batch.indices
    indices: NDArray[Any]
    count = n_positions * batch.n_features
    if n_positions > 1:
        shifts = np.minimum(batch.positions(), n_positions - 1) * batch.n_features
        features = features + np.repeat(shifts, np.diff(batch.indptr))
    if count > min(SORT_RATIO * len(features), MAX_FEATURES):
        used, indices = np.unique(features, return_inverse=True)
    else:
        is_used = np.zeros(count, bool)
        is_used[features] = True
        used = np.flatnonzero(is_used)
        every = len(used) == count
        indices = features if every else (np.cumsum(is_used, dtype=np.int32) - 1).take(features)
    batch = replace(batch, n_features=len(used), indices=indices.astype(np.int32, copy=False))
    return batch, used.astype(np.int64, copy=False)
