"""The folds of a cross-validation: their training rows, and scores on their held-out rows."""

import copy
import inspect
import math
import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.utils import _safe_indexing

from fastcvx.linear.base import LogisticClassifier, best_places, probabilities
from fastcvx.linear.data.arrays import Array, Indices
from fastcvx.linear.data.rows import Rows
from fastcvx.linear.logistic import LogisticRegression
from fastcvx.linear.sums import LocalSums

# The weight, relative to the lightest row, of the row that stands in for a missing class.
STAND_IN_WEIGHT = 1e-8
# Held-out margins are made for as many fits at once as keep them within this many numbers.
MAX_MARGINS = 4_000_000


def check_folds(splits: Any, rows: int) -> list[tuple[Indices, Indices]]:
    """Each split's training and test rows, as indices that the kernels can trust."""
    folds = [
        (
            _check_rows(f"split {k}'s training", train, rows),
            _check_rows(f"split {k}'s test", test, rows),
        )
        for k, (train, test) in enumerate(splits)
    ]
    if not folds:
        raise ValueError("cv gave no splits")
    return folds


def _check_rows(name: str, chosen: Any, rows: int) -> Indices:
    chosen = np.asarray(chosen)
    if chosen.dtype == bool and chosen.shape == (rows,):
        chosen = np.flatnonzero(chosen)
    if chosen.ndim != 1 or not len(chosen) or chosen.dtype.kind not in "iu":
        raise ValueError(f"cv: {name} rows must be one or more integers, or a mask of {rows} rows")
    for extreme in (int(chosen.min()), int(chosen.max())):
        if not -rows <= extreme < rows:
            raise ValueError(f"cv: {name} rows include {extreme}, but X has {rows} rows")
    chosen = chosen.astype(np.intp)
    chosen[chosen < 0] += rows
    return np.asarray(chosen)


def training_rows(whole: LocalSums, rows: Indices, fold: int) -> LocalSums:
    """A view of those of `rows` that have weight.

    A class that they lack would have its optimum at an intercept of −∞. One row of negligible
    weight keeps that intercept finite, and leaves the other classes as they are.
    """
    if whole.terms.weights is not None:
        rows = rows[whole.terms.weights[rows] > 0]
    missing = np.flatnonzero(
        np.bincount(whole.terms.labels[rows], minlength=whole.loss.classes) == 0
    )
    if whole.loss.classes - len(missing) < 2:
        raise ValueError(
            f"cv: split {fold}'s training rows of positive weight hold fewer than 2 classes: "
            "use a stratified or shuffled splitter"
        )
    if not len(missing):
        return whole.take(rows)
    part = whole.take(np.append(rows, rows[:1].repeat(len(missing))))
    labels, weights = (
        part.terms.labels,
        np.ones(part.rows) if part.terms.weights is None else part.terms.weights,
    )
    labels[len(rows) :], weights[len(rows) :] = missing, STAND_IN_WEIGHT * weights.min()
    return LocalSums(part.design, whole.loss, part.terms._replace(weights=weights))


class WithOffset(LogisticRegression):
    """A fitted model for scorers, which cannot pass an offset: it holds that of their rows."""

    _offset: Any

    @classmethod
    def of(cls, model: LogisticClassifier, offset: Any) -> "WithOffset":
        other = cls(n_jobs=model.n_jobs)
        for name, value in vars(model).items():
            if name.endswith("_"):
                setattr(other, name, value)
        other._offset = offset
        return other

    def _margins(self, X: Any, offset: Any, finish: Any) -> Any:
        return super()._margins(X, self._offset if offset is None else offset, finish)


def knowing(scorer: Any, classes: NDArray[Any]) -> Any:
    """`scorer`, with its metric told which class each column of probabilities or margins is for.

    Otherwise the metric takes the classes from the rows that it scores, which may lack one.
    """
    if getattr(scorer, "_response_method", "predict") in ("predict", ["predict"], ("predict",)):
        return scorer
    takes = inspect.signature(scorer._score_func).parameters
    known = {"labels": classes} | ({"pos_label": classes[1]} if len(classes) == 2 else {})
    unset = {name: known[name] for name in known if name in takes and takes[name].default is None}
    scorer = copy.copy(scorer)
    scorer._kwargs = unset | scorer._kwargs
    return scorer


def scores_by_scorer(
    scorer: Any, model: WithOffset, X: Any, y: NDArray[Any], paths: Array, params: dict[str, Any]
) -> list[float]:
    """The score of each of `paths`, as the weights of `model`."""
    scores = []
    for weights in paths:
        model.coef_, model.intercept_ = weights[:-1].T.copy(), weights[-1].copy()
        score = scorer(model, X, y, **params)
        if np.ndim(score) or np.asarray(score).dtype.kind not in "biuf":
            raise ValueError(f"scoring must return one number, not {score!r:.80}")
        scores.append(float(score))
    return scores


def or_nan(scorer: Any, classes_present: int, refusals: list[ValueError]) -> Any:
    """`scorer` for rows that lack a class: NaN where it is undefined, with its error noted."""
    # A D² score divides by the loss of the best constant guess, which is 0 on one class.
    is_share = getattr(getattr(scorer, "_score_func", None), "__name__", "").startswith("d2_")

    def score(*arguments: Any, **params: Any) -> Any:
        if is_share and classes_present < 2:
            return math.nan
        try:
            with warnings.catch_warnings(action="ignore", category=UndefinedMetricWarning):
                return scorer(*arguments, **params)
        except ValueError as error:
            refusals.append(error)
            return math.nan

    return score


def take_rows(X: Any, design: Rows, rows: Indices) -> Any:
    """Rows for a scorer: of a frame as a frame, and otherwise of the checked matrix."""
    return _safe_indexing(X, rows) if hasattr(X, "columns") else design.to_matrix(rows)


def per_row(value: Any, count: int, rows: Indices) -> Any:
    """These rows of metadata that has `count` rows; any other metadata whole."""
    if not hasattr(value, "shape") and hasattr(value, "__array__"):
        value = np.asarray(value)
    shape = (len(value),) if isinstance(value, list | tuple) else getattr(value, "shape", ())
    return _safe_indexing(value, rows) if shape[:1] == (count,) else value


def scores_by_margins(
    scoring: str, design: Rows, labels: NDArray[np.int32], offset: Any, paths: Array, weights: Any
) -> Array:
    """scikit-learn's "accuracy" or "neg_log_loss" for each of `paths`, from shared passes."""
    rows, width = design.rows, paths.shape[2]
    weights = np.ones(rows) if weights is None else weights
    scores, group = [], max(1, MAX_MARGINS // (max(rows, design.columns) * width))
    for first in range(0, len(paths), group):
        side_by_side = np.ascontiguousarray(np.concatenate(paths[first : first + group], axis=1))
        margins: Array = design.times(side_by_side).reshape(rows, -1, width)
        if offset is not None:
            margins += offset[:, None]
        margins = margins.reshape(-1, width)
        if scoring == "accuracy":
            values = best_places(margins).reshape(rows, -1) == labels[:, None]
        else:
            chances = probabilities(margins)
            chances = chances.reshape(rows, -1, chances.shape[1])[np.arange(rows), :, labels]
            eps = np.finfo(np.float64).eps
            values = np.log(chances.clip(eps, 1 - eps))
        scores.append(weights @ values)
    return np.asarray(np.concatenate(scores) / weights.sum())
