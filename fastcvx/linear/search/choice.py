"""From held-out scores, of shape (n_folds, n_l1_ratios, n_Cs), to the choice of a penalty."""

from typing import Any

import numpy as np

from fastcvx.linear.data.arrays import Array, Indices
from fastcvx.solvers.objective import Vector


def scored_folds(scores: Array) -> Indices:
    """The folds that have any score. The others have no part in a choice."""
    return np.flatnonzero(~np.isnan(scores).all(axis=(1, 2)))


def best_place(scores: Array) -> tuple[int, int] | None:
    """The l1_ratio and C of the best mean score. Ties go to the first C, and NaN never wins."""
    scored = scored_folds(scores)
    totals = scores[scored].sum(axis=0).T
    if not len(scored) or np.isnan(totals).all():
        return None
    at_C, at_ratio = divmod(int(np.nanargmax(totals)), scores.shape[1])
    return at_ratio, at_C


def mean_and_error(scores: Array, weights: Vector) -> tuple[Any, Any]:
    """The weighted mean over the folds and its standard error, as glmnet has them."""
    with np.errstate(invalid="ignore"):
        mean = np.average(scores, axis=0, weights=weights)
        variance = np.average((scores - mean) ** 2, axis=0, weights=weights)
    return mean, np.sqrt(variance / max(len(scores) - 1, 1))


def within_one_error(scores: Array, weights: Vector, Cs: Vector, best: tuple[int, int]) -> int:
    """The place of the least C whose score is within one standard error of the `best`."""
    scored, (at_ratio, at_C) = scored_folds(scores), best
    mean, error = mean_and_error(scores[scored, at_ratio], weights[scored])
    with np.errstate(invalid="ignore"):
        close = np.append(np.flatnonzero(mean >= mean[at_C] - error[at_C]), at_C)
    return int(close[Cs[close].argmin()])
