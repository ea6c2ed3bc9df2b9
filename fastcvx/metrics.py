"""Scores for predicted label sequences. For F1 over chunks, use seqeval."""

from typing import Any

import numpy as np

from fastcvx import _core
from fastcvx.chain.data.batch import as_list
from fastcvx.chain.data.labels import encode_all, is_label
from fastcvx.chain.tables import Codes, Offsets, spans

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
    truths, true_starts, predictions, starts, _ = _coded(y_true, y_pred)
    true_lengths, lengths = np.diff(true_starts), np.diff(starts)
    if (lengths != true_lengths).any():
        i = (lengths != true_lengths).argmax()
        raise ValueError(
            f"y_pred[{i}] has {lengths[i]} labels but y_true[{i}] has {true_lengths[i]}"
        )
    return int(np.count_nonzero(truths == predictions)) / _positions(truths)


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
    truths, true_starts, predictions, starts, _ = _coded(y_true, y_pred)
    lengths = np.diff(starts)
    alike = lengths == np.diff(true_starts)
    if not alike.all():
        truths = truths[spans(true_starts[:-1][alike], lengths[alike])[1]]
        starts, kept = spans(starts[:-1][alike], lengths[alike])
        predictions = predictions[kept]
    errors_before = np.searchsorted(np.flatnonzero(truths != predictions), starts)
    return int(np.count_nonzero(np.diff(errors_before) == 0)) / len(lengths)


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
    coded = _coded(y_true, y_pred)
    positions = _positions(coded[0])
    return _core.edits.total_distance(*coded) / positions


def _positions(truths: Codes) -> int:
    if not len(truths):
        raise ValueError("y_true has no positions: every sequence is empty")
    return len(truths)


def _coded(y_true: Any, y_pred: Any) -> tuple[Codes, Offsets, Codes, Offsets, int]:
    """The joined label codes and the starts of each list, and the number of distinct labels."""
    codes: dict[Any, int] = {}
    truths, true_starts = encode_all("y_true", as_list("y_true", y_true), codes, learn=True)
    predictions, starts = encode_all("y_pred", as_list("y_pred", y_pred), codes, learn=True)
    if len(starts) != len(true_starts):
        raise ValueError(
            f"y_pred has {len(starts) - 1} sequences but y_true has {len(true_starts) - 1}"
        )
    if len(starts) == 1:
        raise ValueError("y_true is empty")
    if not all(map(is_label, codes)):
        raise ValueError(
            "y_true or y_pred holds NaN or another missing value, which is not a label"
        )
    return truths, true_starts, predictions, starts, len(codes)
