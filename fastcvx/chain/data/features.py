"""Sequences of feature dicts as one sparse matrix.

Features are named as in CRFsuite, so these positions are all the same: ``{"word": "a"}``,
``{"word": ["a"]}``, ``{"word": {"a": 1}}``, ``{"word:a": True}`` and ``["word:a"]``.
"""

from collections.abc import Mapping, Sized
from typing import Any

from scipy import sparse

from fastcvx import _core
from fastcvx.chain.data.batch import Batch
from fastcvx.chain.tables import starts_of


def holds_dicts(X: list[Any]) -> bool:
    """Whether the first position of `X` with any content is a feature dict or a list of strings."""
    for sequence in X:
        if getattr(sequence, "ndim", 1) != 1 or sparse.issparse(sequence):
            return False
        if isinstance(sequence, Mapping):
            return True  # `encode_dicts` explains that a level of lists is missing.
        for position in sequence if isinstance(sequence, Sized) else ():  # type: ignore[attr-defined]
            if not isinstance(position, list | tuple):
                return isinstance(position, Mapping | set | frozenset)
            if position:
                return isinstance(position[0], str | bytes)
    return False


def encode_dicts(
    X: list[Any], vocabulary: dict[str, int] | None = None, *, keep_zeros: bool = False
) -> tuple[Batch, dict[str, int]]:
    """A row for each position, and each name's column.

    Without a `vocabulary`, one is learnt; with it, other names are ignored. A row's indices are
    unsorted, and repeated if a name is.
    """
    for i, sequence in enumerate(X):
        if not isinstance(sequence, Sized) or isinstance(sequence, str | bytes | Mapping):
            raise ValueError(
                f"X[{i}] is a {type(sequence).__name__}, but must be a sequence: a list with a "
                "feature dict for each position"
            )
        if sparse.issparse(sequence):
            raise ValueError(f"X[{i}] is a sparse matrix, but feature dicts are needed")
    if not isinstance(vocabulary, dict | None):
        raise ValueError(f"vocabulary_ must be a dict, not a {type(vocabulary).__name__}")
    learn = vocabulary is None
    vocabulary = {} if vocabulary is None else vocabulary
    data, indices, indptr = _core.dicts.encode(X, vocabulary, learn, keep_zeros)
    starts = starts_of(list(map(len, X)))
    return Batch.of_parts(data, indices, indptr, len(vocabulary), starts), vocabulary
