"""Best paths through a table of scores."""

import sys
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastcvx import _core
from fastcvx._checks import check_choice, check_count
from fastcvx.chain.tables import Floats, Links, aligned_zeros, padded

LOSSES = ("edit", "hamming")


class Decoding(NamedTuple):
    """What `viterbi` returns."""

    path: NDArray[np.intp]
    score: float


class AugmentedDecoding(NamedTuple):
    """What `loss_augmented_viterbi` returns."""

    path: NDArray[np.intp]
    score: float
    bound: float
    exact: bool


def viterbi(unary: ArrayLike, transition: ArrayLike) -> Decoding:
    """The labels y that maximise ``Σ unary[i, y[i]] + Σ transition[y[i], y[i + 1]]``.

    Parameters
    ----------
    unary : array of shape (length, K)
    transition : array of shape (K, K) or (n_tables, K, K)
        From row to column. With several tables, the i-th joins positions i and i + 1, and the
        last repeats. In both arguments a score of -inf forbids.

    Returns
    -------
    path : ndarray of shape (length,)
    score : float

    Examples
    --------
    >>> viterbi([[1, 0], [0, 1]], [[0, -5], [0, 0.5]])
    Decoding(path=array([1, 1]), score=1.5)
    """
    table, links = _tables(unary, transition)
    path, score, _ = _decode(table, links)
    _check_score(score, table, links)
    return Decoding(path.astype(np.intp), score)


def loss_augmented_viterbi(
    unary: ArrayLike,
    transition: ArrayLike,
    truth: ArrayLike,
    loss: str = "edit",
    *,
    max_nodes: int = 10_000_000,
) -> AugmentedDecoding:
    """The labels y that maximise the score of `viterbi` plus their distance from `truth`.

    Parameters
    ----------
    unary, transition : arrays
        As for `viterbi`.
    truth : array of shape (length,)
        Labels from 0 to K − 1.
    loss : {"edit", "hamming"}
        The Levenshtein distance, or the number of positions that differ.
    max_nodes : int
        The search for the edit loss stops after about this many states. It needs many only for
        long sequences with nearly tied scores.

    Returns
    -------
    path : ndarray of shape (length,)
        The best path found.
    score : float
        Its score, loss included.
    bound : float
        No path scores more than this.
    exact : bool
        Whether `path` is proven best, so that `bound` equals `score`.
    """
    check_choice("loss", loss, LOSSES)
    max_nodes = min(check_count("max_nodes", max_nodes, 0), sys.maxsize)
    table, links = _tables(unary, transition)
    labels = _labels(truth, len(table), links.transition.shape[1])
    path, score, bound = np.empty(len(table), np.int32), 0.0, 0.0
    if len(table):
        wide = np.zeros((len(table), len(links.start)))
        wide[:, : table.shape[1]] = table
        score, bound = _core.margin.augmented(wide, *links, labels, loss == "edit", max_nodes, path)
    _check_score(bound, table, links)
    return AugmentedDecoding(path.astype(np.intp), score, bound, score == bound)


def _reals(name: str, values: ArrayLike) -> NDArray[Any]:
    """`values` as an array of real numbers, of which none is NaN or +inf."""
    try:
        array = np.asarray(values)
        if array.dtype.kind not in "biufO" or np.ma.is_masked(values):
            raise TypeError(
                "it is masked" if array.dtype.kind in "biuf" else f"found {array.dtype}"
            )
        with np.errstate(over="ignore"):
            array = array.astype(np.float64, copy=False)
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{name} must be an array of real numbers: {error}") from error
    if array.size and not array.max() < np.inf:
        place = np.argwhere(~(array < np.inf))[0] if array.ndim else ()
        found = "NaN" if np.isnan(array[tuple(place)]) else "+infinity"
        raise ValueError(f"{name}[{', '.join(map(str, place))}] is {found}")
    return array


def _tables(unary: ArrayLike, transition: ArrayLike) -> tuple[Floats, Links]:
    """The checked scores, with the links padded for the kernels."""
    scores, bigrams = _reals("unary", unary), _reals("transition", transition)
    if bigrams.ndim not in (2, 3) or bigrams.shape[-1] != bigrams.shape[-2] or not bigrams.size:
        raise ValueError(f"transition has shape {bigrams.shape}, but must be (K, K) with K ≥ 1")
    count = bigrams.shape[-1]
    if scores.shape != (0,) and scores.shape[1:] != (count,):
        raise ValueError(f"unary has shape {scores.shape}, but transition needs (length, {count})")
    table = np.require(scores.reshape(-1, count), np.float64, ["C", "A"])
    tables = aligned_zeros(bigrams.size // count**2, count, padded(count))
    tables[:, :, :count] = bigrams
    return table, Links(tables, np.zeros(padded(count)), np.zeros(padded(count)))


def _labels(truth: ArrayLike, length: int, count: int) -> NDArray[np.int32]:
    labels = _reals("truth", truth)
    if labels.shape != (length,):
        raise ValueError(f"truth has shape {labels.shape}, but unary has {length} rows")
    sound = (labels >= 0) & (labels < count) & (labels == np.floor(labels))
    if not sound.all():
        i = int(sound.argmin())
        raise ValueError(f"truth[{i}] is {labels[i]:g}, but labels run from 0 to {count - 1}")
    return labels.astype(np.int32)


def _decode(table: Floats, links: Links) -> tuple[NDArray[np.int32], float, Floats]:
    """The best path, its score, and the best score of a prefix that ends at each cell."""
    prefix, path = np.empty((len(table), len(links.start))), np.empty(len(table), np.int32)
    score = _core.chain.decode(table, *links, prefix, path) if len(table) else 0.0
    return path, score, prefix[:, : table.shape[1]]


def _check_score(score: float, table: Floats, links: Links) -> None:
    """Explain a best score that is not finite."""
    if np.isfinite(score):
        return
    # With 0 for every allowed score, -inf is left just where no path reaches.
    table, tables = (np.where(part > -np.inf, 0, part) for part in (table, links.transition))
    reached = (_decode(table, links._replace(transition=tables))[2] == 0).any(axis=1)
    if reached.all():
        raise ValueError("the scores in unary and transition overflow when added")
    raise ValueError(
        f"no feasible path: unary and transition forbid every label at position {reached.argmin()}"
    )
