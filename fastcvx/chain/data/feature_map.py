"""A scikit-learn transformer as the feature map φ of each position."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import clone

from fastcvx._core import threads
from fastcvx.chain.data.batch import Batch
from fastcvx.chain.tables import Codes

# Rows in one call of `transform`: few enough for Ctrl-C, and for its temporaries to stay small.
BLOCK_ROWS = 512


def fit_map(feature_map: Any, batch: Batch, labels: Codes) -> Any:
    """A clone of `feature_map`, fitted on all positions."""
    if not (hasattr(feature_map, "fit") and hasattr(feature_map, "transform")):
        raise ValueError(f"feature_map must be a scikit-learn transformer, not {feature_map!r:.60}")
    fitted = clone(feature_map)
    fitted.fit(_rows(batch).copy(), labels.copy())  # A pipeline may transform in place.
    return fitted


def apply_map(fitted: Any, batch: Batch) -> Batch:
    """The batch of φ(row). The rows of `batch` may be overwritten."""
    if not batch.n_rows:
        return batch
    rows = _rows(batch)

    def transform(first: int) -> Any:
        given = rows[first : first + BLOCK_ROWS]
        mapped = fitted.transform(given)
        mapped = sparse.csr_array(mapped) if sparse.issparse(mapped) else np.asarray(mapped)
        if mapped.ndim != 2 or mapped.shape[0] != given.shape[0] or mapped.dtype.kind not in "biuf":
            raise ValueError(
                f"feature_map must give a row of real numbers for each of {given.shape[0]} "
                f"positions, but gave {mapped.dtype} of shape {mapped.shape}"
            )
        return mapped

    head, others = transform(0), range(BLOCK_ROWS, batch.n_rows, BLOCK_ROWS)
    if sparse.issparse(head):
        joined = sparse.vstack([head, *threads.map_blocks(transform, others)], format="csr")
        joined.check_format(full_check=True)
    else:
        joined = np.empty((batch.n_rows, head.shape[1]))
        joined[:BLOCK_ROWS] = head
        threads.map_blocks(
            lambda first: np.copyto(joined[first : first + BLOCK_ROWS], transform(first)), others
        )
    return Batch.of_matrix(joined, batch.starts, "feature_map's output for X")


def _rows(batch: Batch) -> Any:
    """All rows. Sparse ones are made canonical, which transformers take for granted."""
    rows = batch.matrix()
    if sparse.issparse(rows):
        rows = sparse.csr_matrix(rows, copy=True)
        rows.sum_duplicates()
    return rows
