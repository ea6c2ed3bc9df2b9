"""What the linear classifiers share: reading X, margins and predictions."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike, NDArray
from scipy.special import log_expit, log_softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils.validation import check_is_fitted, validate_data

from fastcvx import _core
from fastcvx._core import threads
from fastcvx._estimator import check_finite
from fastcvx.linear.chunked_matrix import ChunkedMatrix, is_dask, is_large_map
from fastcvx.linear.chunked_predictions import Predictor, accuracy, predictions
from fastcvx.linear.design import Array, Design
from fastcvx.linear.inputs import check_matrix, check_offset, margin_count
from fastcvx.solvers.result import Result


class LinearClassifier(ClassifierMixin, BaseEstimator):
    """A classifier whose margins are ``X @ coef_.T + intercept_``."""

    n_jobs: int | None
    classes_: NDArray[Any]
    coef_: Array
    intercept_: Array
    n_features_in_: int

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _design(self, X: Any, *, reset: bool) -> Design:
        """`X` as a design matrix, with its width and names recorded or checked."""
        plain = (type(X) is np.ndarray or sp.issparse(X)) and not hasattr(self, "feature_names_in_")
        if not plain:
            if is_dask(X):
                raise ValueError(
                    f"X is a Dask collection, but {type(self).__name__} fits only data in memory: "
                    "pass X.compute(), or use LogisticRegression"
                )
            design = Design(check_matrix(X))
            validate_data(self, X, skip_check_array=True, reset=reset)
            return design
        design = Design(check_matrix(X))
        if reset:
            self.n_features_in_ = design.columns
        elif design.columns != getattr(self, "n_features_in_", design.columns):
            validate_data(self, X, skip_check_array=True, reset=False)
        return design

    def _keep(self, classes: NDArray[Any], weights: Array, result: Result) -> None:
        self.classes_ = classes
        self.coef_, self.intercept_ = weights[:-1].T.copy(), weights[-1].copy()
        self.n_iter_ = np.array([result.nit], dtype=np.int32)
        self.result_ = result

    def _weights(self, columns: int) -> Array:
        """The fitted attributes in the kernels' layout, checked because users may set them."""
        width = margin_count(len(self.classes_))
        shapes = np.shape(self.coef_), np.shape(self.intercept_)
        if shapes[0] != (width, columns) or shapes[1] not in ((width,), ()) or not width:
            raise ValueError(
                f"coef_ and intercept_ have shapes {shapes[0]} and {shapes[1]}, but "
                f"{len(self.classes_)} classes and {columns} features need {(width, columns)} and "
                f"{(width,)}"
            )
        weights = np.empty((columns + 1, width))
        weights[:-1], weights[-1] = np.transpose(self.coef_), self.intercept_
        return weights

    def _check_header(self, X: ChunkedMatrix, *, reset: bool) -> None:
        """Record or check the width and the names of `X`."""
        validate_data(self, X.header, skip_check_array=True, reset=reset)

    def _margins(self, X: Any, offset: Any, finish: Any) -> Any:
        """``finish(margins)`` for margins of shape (rows, width); lazily if `X` is Dask's."""
        if not hasattr(self, "coef_"):
            check_is_fitted(self, "coef_")
        if is_dask(X) or is_large_map(X):
            matrix = ChunkedMatrix(X)
            with threads.using(self.n_jobs):
                return predictions(matrix, offset, self._predictor(matrix, finish))
        design = self._design(X, reset=False)
        weights = self._weights(design.columns)
        with threads.using(self.n_jobs):
            return _finished(weights, finish, design, offset)

    def _predictor(self, X: ChunkedMatrix, finish: Any) -> Predictor:
        """Predictions for chunks of `X`, which a later change to the model does not affect."""
        self._check_header(X, reset=False)
        weights = self._weights(X.columns)
        _require_finite(weights)
        example = finish(np.zeros((1, weights.shape[1])))[:0]
        return Predictor(partial(_finished, weights, finish), example)

    @property
    def _decide(self) -> Callable[[Array], NDArray[Any]]:
        """The function from margins to classes."""
        return partial(_best_classes, np.array(getattr(self, "classes_", ())))


def _require_finite(weights: Array) -> None:
    check_finite("coef_", weights[:-1].T, weights[:-1].T.shape)
    check_finite("intercept_", weights[-1], weights[-1].shape)


def _finished(weights: Array, finish: Any, design: Design, offset: Any) -> Any:
    offset = check_offset(offset, design.rows, weights.shape[1])
    margins = design.times(weights)
    if offset is not None:
        margins += offset
    if not np.isfinite(margins).all():
        design.require_finite()
        _require_finite(weights)
        row = np.argwhere(~np.isfinite(margins))[0, 0]
        raise ValueError(f"X[{row}] is so large that its margin overflows")
    return finish(margins)


def _best_classes(classes: NDArray[Any], margins: Array) -> NDArray[Any]:
    best = (margins[:, 0] > 0).view(np.int8) if margins.shape[1] == 1 else margins.argmax(1)
    return classes.take(best)


def scores(margins: Array) -> Array:
    """Margins in the shape of ``decision_function``."""
    return margins[:, 0] if margins.shape[1] == 1 else margins


def _probabilities(margins: Array) -> Array:
    out = np.empty((len(margins), max(2, margins.shape[1])))
    threads.map_blocks(
        lambda block: _core.linear.probabilities(margins[slice(*block)], out[slice(*block)]),
        threads.split(len(out), 8.0 * out.size),
    )
    return out


def _log_probabilities(margins: Array) -> Any:
    return log_expit(margins * [-1, 1]) if margins.shape[1] == 1 else log_softmax(margins, axis=1)


class LogisticClassifier(LinearClassifier):
    """Predictions of a logistic model. Each takes the `offset` to add to the margins, of shape
    (n_samples,) for two classes and (n_samples, n_classes) for more. If `X` is a Dask array or
    frame, they are lazy Dask arrays."""

    def decision_function(self, X: Any, *, offset: ArrayLike | None = None) -> Any:
        """Margins: the log-odds of ``classes_[1]``, or one column for each of more classes."""
        return self._margins(X, offset, scores)

    def predict(self, X: Any, *, offset: ArrayLike | None = None) -> Any:
        """The most probable class of each row."""
        return self._margins(X, offset, self._decide)

    def predict_proba(self, X: Any, *, offset: ArrayLike | None = None) -> Any:
        """Probabilities of shape (n_samples, n_classes), in the order of `classes_`."""
        return self._margins(X, offset, _probabilities)

    def predict_log_proba(self, X: Any, *, offset: ArrayLike | None = None) -> Any:
        """Logarithms of the probabilities, which stay finite where those underflow."""
        return self._margins(X, offset, _log_probabilities)

    def score(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        offset: ArrayLike | None = None,
    ) -> float:
        """The share of rows, by weight, whose class is predicted correctly."""
        if is_dask(X):
            check_is_fitted(self, "coef_")
            matrix = ChunkedMatrix(X)
            return accuracy(matrix, y, sample_weight, offset, self._predictor(matrix, self._decide))
        return float(accuracy_score(y, self.predict(X, offset=offset), sample_weight=sample_weight))
