"""Scores of fits on held-out rows."""

import copy
import inspect
import math
import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.utils import _safe_indexing

from fastcvx._checks import check_reals
from fastcvx.linear.base import LogisticClassifier, best_places, probabilities
from fastcvx.linear.data.arrays import Array, Indices
from fastcvx.linear.data.rows import Rows
from fastcvx.linear.data.tables import as_table
from fastcvx.linear.logistic import LogisticRegression

LOG_LOSS = "neg_log_loss"
# Held-out margins are made for as many fits at once as keep them within this many numbers.
MAX_MARGINS = 4_000_000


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


class Judge:
    """Scores weights on any rows of one data set, by `scorer` with its `params`.

    Attributes
    ----------
    name : str or None
        The score's name if margins give it, which is faster than the scorer.
    refusals : list of ValueError
        What the scorer raised on rows that lack a class.
    """

    def __init__(
        self,
        model: Any,
        scorer: Any,
        params: dict[str, Any],
        X: Any,
        design: Rows,
        codes: NDArray[np.int32],
        offset: Array | None,
    ) -> None:
        self._model, self._scorer, self._params = model, knowing(scorer, model.classes_), params
        self._X, self._design, self._codes, self._offset = X, design, codes, offset
        self._weights = params.get("sample_weight")
        if self._weights is not None:
            self._weights = check_reals("sample_weight", self._weights, codes.shape, least=0)
        name = model.scoring or LOG_LOSS
        self.name = (
            name if name in ("accuracy", LOG_LOSS) and set(params) <= {"sample_weight"} else None
        )
        self.refusals: list[ValueError] = []

    def weight(self, rows: Indices) -> float:
        return float(len(rows) if self._weights is None else self._weights[rows].sum())

    def scores(self, rows: Indices, paths: Array, name: str | None) -> Array:
        """The score of each of `paths`: the one of that `name`, or else the scorer's."""
        codes, classes = self._codes[rows], self._model.classes_
        weights = np.ones(len(rows)) if self._weights is None else self._weights[rows]
        offset = None if self._offset is None else self._offset[rows]
        if not weights.any():
            return np.full(len(paths), np.nan)
        if name is not None:
            return _by_margins(name, self._design.take(rows), codes, offset, paths, weights)
        scorer, count = self._scorer, len(self._codes)
        if (present := np.count_nonzero(np.bincount(codes, weights))) < len(classes):
            scorer = _or_nan(scorer, int(present), self.refusals)
        params = {key: _per_row(value, count, rows) for key, value in self._params.items()}
        # A scorer gets a table as it came, and plain numbers as the checked matrix.
        plain = self._model._schema.is_plain and not hasattr(self._X, "columns")
        X = self._design.to_matrix(rows) if plain else _safe_indexing(as_table(self._X), rows)
        model = WithOffset.of(self._model, offset)
        return np.array(_by_scorer(scorer, model, X, classes[codes], paths, params))


def _by_scorer(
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


def _or_nan(scorer: Any, classes_present: int, refusals: list[ValueError]) -> Any:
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


def _per_row(value: Any, count: int, rows: Indices) -> Any:
    """These rows of metadata that has `count` rows; any other metadata whole."""
    if not hasattr(value, "shape") and hasattr(value, "__array__"):
        value = np.asarray(value)
    shape = (len(value),) if isinstance(value, list | tuple) else getattr(value, "shape", ())
    return _safe_indexing(value, rows) if shape[:1] == (count,) else value


def _by_margins(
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
