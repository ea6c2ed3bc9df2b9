"""Scores for predicted label sequences. For F1 over chunks, use seqeval."""

import itertools
import operator
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from fastcvx import _core
from fastcvx.chain.batch import as_list, starts_of

__all__ = ["character_error_rate", "position_accuracy", "sequence_accuracy"]


def position_accuracy(y_true: Any, y_pred: Any) -> float:
    """The share of all positions that have the right label.

    Parameters
    ----------
    y_true, y_pred : list of sequences
        Hashable labels, or strs. Each prediction must be as long as its truth.

    Returns
    -------
    float

    Examples
    --------
    >>> position_accuracy(["abc", "d"], ["abx", "d"])
    0.75
    """
    truths, predictions = _coded(y_true, y_pred)
    for i, (truth, prediction) in enumerate(zip(truths, predictions, strict=True)):
        if len(truth) != len(prediction):
            raise ValueError(
                f"y_pred[{i}] has {len(prediction)} labels but y_true[{i}] has {len(truth)}"
            )
    labels = map(itertools.chain.from_iterable, (truths, predictions))
    return int(sum(map(operator.eq, *labels))) / _positions(truths)


def sequence_accuracy(y_true: Any, y_pred: Any) -> float:
    """The share of sequences that are right throughout.

    Parameters
    ----------
    y_true, y_pred : list of sequences
        Hashable labels, or strs.

    Returns
    -------
    float

    Examples
    --------
    >>> sequence_accuracy(["abc", "d"], ["abx", "d"])
    0.5
    """
    truths, predictions = _coded(y_true, y_pred)
    return int(sum(map(operator.eq, truths, predictions))) / len(truths)


def character_error_rate(y_true: Any, y_pred: Any) -> float:
    """The Levenshtein distances of all sequences, over the total length of the truths.

    Parameters
    ----------
    y_true, y_pred : list of sequences
        Hashable labels, or strs. Lengths may differ, so the rate can pass 1.

    Returns
    -------
    float

    Examples
    --------
    >>> character_error_rate(["abcd"], ["bcde"])
    0.5
    """
    truths, predictions = _coded(y_true, y_pred)
    positions = _positions(truths)
    true_codes, codes = (
        np.fromiter(itertools.chain.from_iterable(part), np.int32) for part in (truths, predictions)
    )
    true_starts, starts = (starts_of(list(map(len, part))) for part in (truths, predictions))
    n_labels = int(max(true_codes.max(), codes.max(initial=0))) + 1
    return _core.edits.total_distance(true_codes, true_starts, codes, starts, n_labels) / positions


def _positions(truths: list[list[int]]) -> int:
    if not any(truths):
        raise ValueError("y_true has no positions: every sequence is empty")
    return sum(map(len, truths))


def _coded(y_true: Any, y_pred: Any) -> tuple[list[list[int]], list[list[int]]]:
    """Both lists of sequences, with each distinct label replaced by one number."""
    codes: dict[Any, int] = {}

    def encode(name: str, labels: Any) -> list[int]:
        if not isinstance(labels, Collection) or isinstance(labels, Mapping | set | frozenset):
            raise ValueError(f"{name} must be a sequence of labels, not {labels!r:.60}")
        try:
            return [codes.setdefault(label, len(codes)) for label in labels]
        except TypeError as error:
            raise ValueError(f"{name} must hold hashable labels: {error}") from error

    truths, predictions = (
        [encode(f"{name}[{i}]", labels) for i, labels in enumerate(as_list(name, y))]
        for name, y in (("y_true", y_true), ("y_pred", y_pred))
    )
    if len(truths) != len(predictions):
        raise ValueError(f"y_pred has {len(predictions)} sequences but y_true has {len(truths)}")
    if not truths:
        raise ValueError("y_true is empty")
    if any(isinstance(label, float | np.floating) and label != label for label in codes):
        raise ValueError("y_true or y_pred holds NaN, which is not a label")
    return truths, predictions
