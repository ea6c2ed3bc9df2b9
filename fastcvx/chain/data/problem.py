"""A training set, checked and laid out for the kernels."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fastcvx._core.caching import cached_property
from fastcvx.chain.data.batch import Batch, mostly_zero
from fastcvx.chain.data.layout import (
    Layout,
    check_size,
    crfsuite_pairs,
    list_slots,
    seen_pairs,
    used_columns,
)
from fastcvx.chain.tables import Codes, Floats, Offsets

# C times a sample weight, times sums of squared features, must neither overflow nor vanish.
MAX_COST = 1e50
# A column is large if its mean c·x² is past this, where the penalty's curvature of 1 is left with
# under half of float64's digits. Work that needs a dense copy of them is done for at most so many.
LARGE, MAX_LARGE = 1e8, 64


@dataclass(frozen=True, eq=False)
class Problem:
    """What an objective is built from. No sequence is empty, and every weight is positive."""

    batch: Batch
    layout: Layout
    labels: Codes
    """One for each row. Every sequence's labels are a feasible path."""
    costs: Floats
    """C times the weight of each sequence."""
    sequences: Offsets
    """Where each stands in the user's X."""
    features: Offsets
    """The feature of each column of `batch`: see `layout.used_columns`."""
    n_positions: int
    n_features: int

    @classmethod
    def build(
        cls,
        batch: Batch,
        labels: Codes,
        sample_weight: Floats,
        sequences: Offsets,
        allowed: NDArray[np.bool_],
        *,
        C: float,
        fit_intercept: bool,
        position_weights: bool,
        all_possible_states: bool,
        as_crfsuite: bool,
        label_major: bool,
    ) -> "Problem":
        """With `as_crfsuite`, `batch` may store zeros, and `crfsuite_pairs` picks the weights."""
        if not 1 / MAX_COST <= (cost := C * float(sample_weight.max())) <= MAX_COST:
            raise ValueError(
                f"C times the largest sample_weight is {cost:g}, but must lie between "
                f"{1 / MAX_COST:g} and {MAX_COST:g}"
            )
        n_labels, n_features = len(allowed) - 1, batch.n_features
        n_positions = int(batch.lengths.max()) if position_weights else 1
        # coef_ is dense, or else has a pointer for each feature.
        check_size("coef_", n_positions * n_features * (n_labels if all_possible_states else 1))
        if batch.dense is not None and (not all_possible_states or mostly_zero([batch.dense])):
            batch = batch.compressed()
        batch, features = used_columns(batch, n_positions)
        shape = n_labels, len(features), max(n_positions - 1, 1), fit_intercept, allowed
        if all_possible_states:
            layout = Layout(*shape, label_major=label_major and batch.dense is not None)
        else:
            if as_crfsuite:
                pairs = crfsuite_pairs(batch, labels, n_labels, sample_weight)
                batch = batch.without_zeros()
            else:
                pairs = seen_pairs(batch, labels, n_labels)
            layout = Layout(*shape, *list_slots(*pairs, n_labels)[:2])
        costs = C * sample_weight
        return cls(batch, layout, labels, costs, sequences, features, n_positions, n_features)

    @cached_property
    def row_costs(self) -> Floats:
        return np.repeat(self.costs, self.batch.lengths)

    @cached_property
    def squares(self) -> Floats:
        """About Σ c·x² over all rows, for each column and then each later slot."""
        layout, total = self.layout, self.row_costs.sum()
        tail = total / layout.n_labels / layout.n_tables, total, total / self.batch.lengths.mean()
        counts = layout.intercept_at - layout.transition_at, layout.width, 2 * layout.width
        return np.append(self.batch.column_sums(self.row_costs, True), np.repeat(tail, counts))
