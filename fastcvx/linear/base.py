"""What the linear classifiers share: reading X, margins and predictions."""

from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from fastcvx import _core
from fastcvx._checks import check_reals, check_sample_weight
from fastcvx._core import threads
from fastcvx.linear.data.chunked.matrix import ChunkedMatrix, is_dask, is_large_map
from fastcvx.linear.data.chunked.predictions import Predictor, accuracy, predictions
from fastcvx.linear.data.frames import text_names
from fastcvx.linear.data.inputs import (
    check_matrix,
    check_offset,
    is_integer_matrix,
    margin_count,
    matches,
)
from fastcvx.linear.data.rows import Array, Rows
from fastcvx.solvers.result import Result

# Picking out one column's weights costs as much as copying those of about this many, and building
# the narrow matrix as much as picking out a thousand.
GATHER_COST = 30
# A block of this many floats stays in cache between the steps that use it.
CONVERTED_ENTRIES = 2**17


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

    def _design(self, X: Any, *, reset: bool) -> Rows:
        """`X` as a design matrix, with its width and names recorded or checked."""
        return Rows(self._matrix(X, reset=reset))

    def _matrix(self, X: Any, *, reset: bool, convert: bool = True) -> Any:
        """`X` checked. Without `convert`, an array of integers keeps its dtype."""
        if is_dask(X):
            raise ValueError(
                "X is a Dask collection, but paths, cross-validation and LinearSVC fit only data "
                "in memory: pass X.compute(), or use LogisticRegression"
            )
        matrix = X if not convert and is_integer_matrix(X) else check_matrix(X)
        names, known = text_names(X), getattr(self, "feature_names_in_", None)
        # scikit-learn's check costs more than a small prediction, so it gets only the hard cases.
        if names is None:
            settled = known is None and (type(X) is np.ndarray or sp.issparse(X))
        else:
            settled = reset or (known is not None and names == list(known))
            # Older scikit-learn sees the names of pandas frames only.
            if not settled and known is not None and not hasattr(X, "iloc"):
                raise ValueError(
                    f"X has the columns {names!r:.200}, but needs those of the fit in the same "
                    f"order: {list(known)!r:.200}"
                )
        columns = matrix.shape[1]
        if not settled or not (reset or columns == getattr(self, "n_features_in_", columns)):
            validate_data(self, X, skip_check_array=True, reset=reset)
        elif reset:
            self.n_features_in_ = columns
            if names is not None:
                self.feature_names_in_ = np.array(names, dtype=object)
        return matrix

    def _keep(self, classes: NDArray[Any], weights: Array, result: Result) -> None:
        self.classes_ = classes
        self.coef_, self.intercept_ = weights[:-1].T.copy(), weights[-1].copy()
        self.n_iter_ = np.array([result.nit], dtype=np.int32)
        self.result_ = result

    def _weights(self, columns: int, used: Any = slice(None)) -> Array:
        """The fitted attributes in the kernels' layout, checked because users may set them.

        The rows are the weights of the `used` columns, and then the intercept.
        """
        width = margin_count(len(self.classes_))
        shapes = np.shape(self.coef_), np.shape(self.intercept_)
        if shapes[0] != (width, columns) or shapes[1] not in ((width,), ()) or not width:
            raise ValueError(
                f"coef_ and intercept_ have shapes {shapes[0]} and {shapes[1]}, but "
                f"{len(self.classes_)} classes and {columns} features need {(width, columns)} and "
                f"{(width,)}"
            )
        coef = np.transpose(self.coef_)[used]
        weights = np.empty((len(coef) + 1, width))
        weights[:-1], weights[-1] = coef, self.intercept_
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
        X = self._matrix(X, reset=False, convert=False)
        with threads.using(self.n_jobs):
            margins = self._product(X)
            if (offset := check_offset(offset, *margins.shape)) is not None:
                margins += offset
            if not np.isfinite(margins).all():
                _explain(margins, Rows(check_matrix(X)), self._weights(X.shape[1]))
            return finish(margins)

    def _product(self, X: Any) -> Array:
        """``X @ coef_.T + intercept_``, with no copy that would cost more than the product."""
        rows, columns = X.shape
        if sp.issparse(X) and 0 < (count := int(X.indptr[-1])) < columns / GATHER_COST - 1000:
            # Each stored entry becomes a column of its own, so only its weights are copied.
            arrays = X.data[:count], np.arange(count, dtype=X.indptr.dtype), X.indptr
            weights = self._weights(columns, X.indices[:count])
            return Rows(sp.csr_array(arrays, shape=(rows, count))).times(weights)
        weights = self._weights(columns)
        if not is_integer_matrix(X):
            return Rows(X).times(weights)
        out, step = np.empty((rows, weights.shape[1])), CONVERTED_ENTRIES // columns + 64

        def multiply(start: int) -> None:
            part = Rows(X[start : start + step].astype(np.float64))
            part.kernel.times(0, part.rows, weights, out[start : start + step])

        threads.map_blocks(multiply, range(0, rows, step))
        return out

    def _predictor(self, X: ChunkedMatrix, finish: Any) -> Predictor:
        """Predictions for chunks of `X`, which a later change to the model does not affect."""
        self._check_header(X, reset=False)
        weights = self._weights(X.columns)
        _require_finite(weights)
        example = finish(np.zeros((1, weights.shape[1])))[:0]
        return Predictor(partial(_finished, weights, finish), example)

    def _accuracy(self, X: Any, y: Any, sample_weight: Any, offset: Any) -> float:
        if is_dask(X):
            check_is_fitted(self, "coef_")
            matrix = ChunkedMatrix(X)
            return accuracy(matrix, y, sample_weight, offset, self._predictor(matrix, self._decide))
        right = matches(y, self._margins(X, offset, self._decide))
        weights = check_sample_weight(sample_weight, len(right))
        if weights is None:
            return float(np.count_nonzero(right) / len(right))
        return float(np.average(right, weights=weights))

    @property
    def _decide(self) -> Callable[[Array], NDArray[Any]]:
        """The function from margins to classes."""
        return partial(_best_classes, np.array(getattr(self, "classes_", ())))


def _require_finite(weights: Array) -> None:
    check_reals("coef_", weights[:-1].T, weights[:-1].T.shape)
    check_reals("intercept_", weights[-1], weights[-1].shape)


def _finished(weights: Array, finish: Any, design: Rows, offset: Any) -> Any:
    offset = check_offset(offset, design.rows, weights.shape[1])
    margins = design.times(weights)
    if offset is not None:
        margins += offset
    if not np.isfinite(margins).all():
        _explain(margins, design, weights)
    return finish(margins)


def _explain(margins: Array, design: Rows, weights: Array) -> NoReturn:
    """Say why some of the margins are not finite."""
    design.require_finite()
    _require_finite(weights)
    row = np.argwhere(~np.isfinite(margins))[0, 0]
    raise ValueError(f"X[{row}] is so large that its margin overflows")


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


def _log_probabilities(margins: Array) -> Array:
    """log pₖ = (mₖ − max m) + log max p, and that last term never underflows."""
    out = np.empty((len(margins), max(2, margins.shape[1])))
    step = CONVERTED_ENTRIES // 4 // out.shape[1] + 1

    def fill(start: int) -> None:
        # With classes as rows, numpy's loops run along the long axis.
        part = margins[start : start + step].T.copy()
        if len(part) == 1:
            rest = np.log1p(np.exp(-np.abs(part[0])))
            np.subtract(np.minimum(-part[0], 0), rest, out=out[start : start + step, 0])
            np.subtract(np.minimum(part[0], 0), rest, out=out[start : start + step, 1])
        else:
            part -= part.max(axis=0)
            part -= np.log(np.exp(part).sum(axis=0))
            out[start : start + step] = part.T

    threads.map_blocks(fill, range(0, len(out), step))
    return out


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
        return self._accuracy(X, y, sample_weight, offset)
