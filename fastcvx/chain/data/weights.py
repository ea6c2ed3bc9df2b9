"""A model's weights as users see them, and their way into and out of the flat vector θ."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from fastcvx._checks import check_reals, check_sparse
from fastcvx.chain.data.layout import Layout
from fastcvx.chain.tables import Floats, Offsets, spans, starts_of


@dataclass(frozen=True, eq=False)
class Weights:
    """The fitted attributes, with a leading axis of positions whether or not the model has one."""

    coef: Any
    """An array (n_positions, K, n_features), or a list of CSC arrays (K, n_features)."""
    transition: Floats
    """(n_tables, K, K)."""
    biases: Floats
    """(3, K): intercept, start and end."""

    @classmethod
    def unpack(
        cls, layout: Layout, theta: Floats, features: Offsets, n_positions: int, n_features: int
    ) -> tuple["Weights", Floats]:
        """From θ, whose columns are `features` (see `layout.used_columns`).

        Also gives the same numbers as one vector without padding. The dense arrays view it.
        """
        count, unary = layout.n_labels, layout.unary(theta)
        size = unary.nnz if sparse.issparse(unary) else n_positions * n_features * count
        flat = np.zeros(size + (layout.n_tables * count + 3) * count)
        transition = flat[size : -3 * count].reshape(-1, count, count)
        biases = flat[-3 * count :].reshape(3, count)
        transition[:] = layout.transition(theta)[:, :, :count]
        biases[:] = layout.biases(theta)[:, :count]
        coef: Any
        if sparse.issparse(unary):
            flat[:size] = unary.data
            counts = np.zeros(n_positions * n_features, np.int32)
            counts[features] = np.diff(unary.indptr)
            parts = unary.data, unary.indices, starts_of(counts).astype(np.int32)
            joined = sparse.csc_array(parts, shape=(count, len(counts)))
            coef = [joined[:, p * n_features : (p + 1) * n_features] for p in range(n_positions)]
        else:
            flat[:size].reshape(-1, count)[features] = unary
            coef = flat[:size].reshape(n_positions, n_features, count).transpose(0, 2, 1)
        return cls(coef, transition, biases), flat

    @classmethod
    def of(cls, model: Any) -> "Weights":
        """From the attributes of `model`, which a user may have replaced."""
        count, coef = len(model.classes_), model.coef_
        if sparse.issparse(coef):
            coef = [coef]
        if isinstance(coef, list) and coef and all(map(sparse.issparse, coef)):
            shapes = {part.shape for part in coef}
        else:
            coef = np.asarray(coef)
            coef = coef[None] if coef.ndim == 2 else coef
            shapes = {coef.shape[1:]} if coef.ndim and len(coef) else set()
        if [shape[:-1] for shape in shapes] != [(count,)] or coef[0].dtype.kind not in "biuf":
            raise ValueError(f"coef_ must hold real numbers in the shape ({count}, n_features)")
        tables = (max(len(model.transition_), 1),) if np.ndim(model.transition_) == 3 else ()
        transition = check_reals("transition_", model.transition_, (*tables, count, count))
        biases = [
            check_reals(name, getattr(model, name), (count,))
            for name in ("intercept_", "start_", "end_")
        ]
        return cls(coef, transition.reshape(-1, count, count), np.array(biases))

    @property
    def n_features(self) -> int:
        return int(self.coef[0].shape[1])

    def unary(self, positions: Offsets, features: Offsets) -> Any:
        """A row of K weights, dense or CSR, for each pair of a position and a feature.

        `positions` must not fall. The cost follows the pairs asked for, not the model's size.
        """
        if isinstance(self.coef, np.ndarray):
            return _finite(self.coef[positions, :, features])
        if len(self.coef) == 1:
            return _columns(self.coef[0], features)
        groups = np.split(features, np.searchsorted(positions, np.arange(1, len(self.coef))))
        rows = [_columns(part, group) for part, group in zip(self.coef, groups, strict=True)]
        return sparse.vstack(rows, format="csr")


def _finite(values: Any) -> Floats:
    if not np.isfinite(values).all():
        raise ValueError("coef_ holds NaN or infinity")
    return values.astype(np.float64, copy=False)


def _columns(matrix: Any, wanted: Offsets) -> sparse.csr_array:
    """``matrix[:, wanted].T``, testing the part of the structure that is read."""
    try:
        if matrix.format != "csc":
            matrix = check_sparse("coef_", matrix).tocsc() if matrix.shape[1] else matrix.tocsc()
        first = matrix.indptr[wanted]
        counts = matrix.indptr[wanted + 1] - first
        if ((counts < 0) | (counts > len(matrix.data))).any():
            raise ValueError("its indptr is out of order")
        indptr, stored = spans(first, counts)
        labels = matrix.indices[stored]
        if labels.size and not 0 <= labels.min() <= labels.max() < matrix.shape[0]:
            raise ValueError(f"an index is outside 0 to {matrix.shape[0] - 1}")
        parts = matrix.data[stored], labels, indptr
        rows = sparse.csr_array(parts, shape=(len(wanted), matrix.shape[0]))
    except (IndexError, ValueError) as error:
        raise ValueError(f"coef_ is a malformed sparse matrix: {error}") from error
    rows.data = _finite(rows.data)
    rows.sum_duplicates()
    return rows
