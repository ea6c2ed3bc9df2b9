"""A training set, checked and laid out for the kernels."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fastcvx.chain.data.batch import Batch, mostly_zero
from fastcvx.chain.data.layout import (
    MAX_WEIGHTS,
    Layout,
    crfsuite_pairs,
    list_slots,
    seen_pairs,
    used_columns,
)
from fastcvx.chain.tables import Codes, Floats, Offsets

# C times a sample weight, times sums of squared features, must neither overflow nor vanish.
MAX_COST = 1e50


@dataclass(frozen=True, eq=False)
class Problem:
    """What an objective is built from. No sequence is empty, and every weight is positive."""

    batch: Batch
    layout: Layout
    labels: Codes
    """One for each row. Every sequence's labels are a feasible path."""
    sample_weight: Floats
    """One for each sequence."""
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
        fit_intercept: bool,
        position_weights: bool,
        all_possible_states: bool,
        as_crfsuite: bool,
    ) -> "Problem":
        """With `as_crfsuite`, `batch` may store zeros, and `crfsuite_pairs` picks the weights."""
        n_labels, n_features = len(allowed) - 1, batch.n_features
        n_positions = int(batch.lengths.max()) if position_weights else 1
        # coef_ is dense, or else has a pointer for each feature.
        size = n_positions * n_features * (n_labels if all_possible_states else 1)
        if size > MAX_WEIGHTS:
            raise ValueError(
                f"coef_ would hold {size:,} numbers, and the limit is {MAX_WEIGHTS:,}: use "
                "all_possible_states=False, position_weights=False, or fewer features or labels"
            )
        if batch.dense is not None and (not all_possible_states or mostly_zero([batch.dense])):
            batch = batch.compressed()
        batch, features = used_columns(batch, n_positions)
        shape = n_labels, len(features), max(n_positions - 1, 1), fit_intercept, allowed
        if all_possible_states:
            layout = Layout(*shape)
        else:
            if as_crfsuite:
                pairs = crfsuite_pairs(batch, labels, n_labels, sample_weight)
                batch = batch.without_zeros()
            else:
                pairs = seen_pairs(batch, labels, n_labels)
            layout = Layout(*shape, *list_slots(*pairs, n_labels)[:2])
        return cls(
            batch, layout, labels, sample_weight, sequences, features, n_positions, n_features
        )

    def check_costs(self, C: float) -> None:
        cost = C * float(self.sample_weight.max())
        if not 1 / MAX_COST <= cost <= MAX_COST:
            raise ValueError(
                f"C times the largest sample_weight is {cost:g}, but must lie between "
                f"{1 / MAX_COST:g} and {MAX_COST:g}"
            )
