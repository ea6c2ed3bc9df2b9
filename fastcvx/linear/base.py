"""What the linear classifiers share: margins and predictions."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from fastcvx import _core
from fastcvx._checks import RowError, check_reals, check_sample_weight
from fastcvx._core import threads
from fastcvx._row_order import check_row_order
from fastcvx.linear.data.arrays import Array
from fastcvx.linear.data.chunked.matrix import ChunkedMatrix, is_dask, is_large_map
from fastcvx.linear.data.chunked.predictions import Predictor, accuracy, predictions
from fastcvx.linear.data.inputs import Classes, check_offset, is_integer_matrix, margin_count
from fastcvx.linear.data.labels import matches
from fastcvx.linear.data.records import Cells
from fastcvx.linear.data.rows import Rows
from fastcvx.linear.data.schema import named
from fastcvx.linear.penalty import PenaltyShape
from fastcvx.linear.reader import Reader
from fastcvx.solvers.result import Result

# Picking out one column's weights costs as much as copying those of about this many.
GATHER_COST = 30
# Building the narrow matrix costs as much as picking out this many.
NARROWING_COST = 1000
# A block of this many floats stays in cache between the steps that use it.
CONVERTED_ENTRIES = 2**17
# A block of fewer rows would spend its time on reading the weights.
LEAST_ROWS = 64
# Logarithms of probabilities keep this many arrays in that block.
LOG_TEMPORARIES = 4
# The work of one probability, in the units of `threads.split`.
PROBABILITY_WORK = 8.0
# The score of a class without weight. Half of it is past the point where exp underflows to 0.
LOWEST_SCORE = -1500.0


class LinearClassifier(ClassifierMixin, Reader):
    """A classifier whose margins are ``X @ coef_.T + intercept_``."""

    # If only two of more classes have weight, each gets this share of the margin between them.
    _mirrored = False

    classes_: NDArray[Any]
    coef_: Array
    intercept_: Array

    def _keep(self, classes: Classes, weights: Array, result: Result) -> None:
        self._publish(classes, weights)
        self.n_iter_ = np.array([result["nit"]], np.int32)
        self.result_ = result

    def _publish(self, classes: Classes, weights: Array) -> None:
        weights = classes.published(weights, self._mirrored)
        self.classes_ = classes.labels
        self.coef_, self.intercept_ = weights[:-1].T.copy(), weights[-1].copy()

    def _fitted(self, columns: int) -> tuple[Any, Any]:
        """`coef_` and `intercept_`, with their shapes checked because users may set them."""
        width = margin_count(len(self.classes_))
        shapes = np.shape(self.coef_), np.shape(self.intercept_)
        if shapes[0] != (width, columns) or shapes[1] not in ((width,), ()) or not width:
            raise ValueError(
                f"coef_ and intercept_ have shapes {shapes[0]} and {shapes[1]}, but "
                f"{len(self.classes_)} classes and {columns} features need {(width, columns)} and "
                f"{(width,)}"
            )
        return self.coef_, self.intercept_

    @property
    def _classes(self) -> Classes:
        labels = np.asarray(self.classes_)
        return Classes(labels, np.resize(_is_live(self.intercept_), len(labels)))

    def _weights(self, columns: int) -> Array:
        """The weights as a logistic fit left them, before `_publish`."""
        return self._classes.of_live(_stacked(*self._fitted(columns)))

    def _check_ready(self, offset: Any) -> None:
        if not hasattr(self, "coef_"):
            check_is_fitted(self, "coef_")
        if self._offset_ and offset is None:
            raise ValueError(
                "this model was fitted with an offset, so it needs one to predict or score: pass "
                "offset=, or offset=0 if none is meant"
            )

    def _margins(self, X: Any, offset: Any, finish: Any) -> Any:
        """``finish(margins)`` for margins of shape (rows, width); lazily if `X` is Dask's."""
        self._check_ready(offset)
        if is_dask(X) or is_large_map(X):
            matrix, predictor = self._predictor(X, finish)
            with threads.using(self.n_jobs):
                return predictions(matrix, offset, predictor)
        try:
            matrix = self._matrix(X)
            if offset is not None:
                check_row_order(X=X, offset=offset)
            with threads.using(self.n_jobs):
                return _finished(*self._fitted(matrix.shape[1]), finish, matrix, offset)
        except RowError as error:
            raise named(error, self._names) from None

    def _predictor(self, X: Any, finish: Any) -> tuple[ChunkedMatrix, Predictor]:
        """X in chunks, and their predictions, which a later change to the model does not affect."""
        matrix = self._chunked(X, self._schema)
        coef, intercept = map(np.array, self._fitted(matrix.columns))
        _require_finite(coef, intercept)
        example = finish(np.zeros((1, len(coef))))[:0]
        return matrix, Predictor(partial(_finished, coef, intercept, finish), example)

    def _accuracy(self, X: Any, y: Any, sample_weight: Any, offset: Any) -> float:
        if is_dask(X):
            self._check_ready(offset)
            matrix, predictor = self._predictor(X, self._decide)
            return accuracy(matrix, y, sample_weight, offset, predictor)
        check_row_order(X=X, y=y, sample_weight=sample_weight, offset=offset)
        right = matches(y, self._margins(X, offset, self._decide))
        weights = check_sample_weight(sample_weight, len(right))
        if weights is None:
            return float(np.count_nonzero(right) / len(right))
        return float(np.average(right, weights=weights))

    @property
    def _decide(self) -> Callable[[Array], NDArray[Any]]:
        """The function from margins to classes."""
        return partial(_best_classes, np.array(getattr(self, "classes_", ())))


def _stacked(coef: Any, intercept: Any, used: Any = slice(None)) -> Array:
    """The kernels' layout: a row of weights for each of the `used` columns, then the intercept."""
    coef = np.asarray(coef).T[used]
    weights = np.empty((len(coef) + 1, coef.shape[1]))
    weights[:-1], weights[-1] = coef, intercept
    return weights


def _product(X: Any, coef: Any, intercept: Any) -> Array:
    """``X @ coef.T + intercept``, with no copy that would cost more than the product."""
    if type(X) is Cells:
        return X.margins(coef, intercept)
    rows, columns = X.shape
    if sp.issparse(X) and 0 < (count := int(X.indptr[-1])) < columns / GATHER_COST - NARROWING_COST:
        # Each stored entry becomes a column of its own, so only its weights are copied.
        arrays = X.data[:count], np.arange(count, dtype=X.indptr.dtype), X.indptr
        weights = _stacked(coef, intercept, X.indices[:count])
        return Rows(sp.csr_array(arrays, shape=(rows, count))).times(weights)
    weights = _stacked(coef, intercept)
    if not is_integer_matrix(X):
        return Rows(X).times(weights)
    out, step = np.empty((rows, weights.shape[1])), CONVERTED_ENTRIES // columns + LEAST_ROWS

    def multiply(start: int) -> None:
        part = Rows(X[start : start + step].astype(np.float64))
        part.kernel.times(0, part.rows, weights, out[start : start + step])

    threads.map_blocks(multiply, range(0, rows, step))
    return out


def _is_live(intercept: Any) -> NDArray[np.bool_]:
    """Which margins belong to classes that had weight. With none, the model is broken."""
    live = np.asarray(intercept) != -np.inf
    return np.asarray(live | ~live.any())


def _require_finite(coef: Any, intercept: Any) -> None:
    check_reals("coef_", coef)
    check_reals("intercept_", np.where(_is_live(intercept), intercept, 0))


def _finished(coef: Any, intercept: Any, finish: Any, X: Any, offset: Any) -> Any:
    margins = _product(X, coef, intercept)
    if (offset := check_offset(offset, *margins.shape)) is not None:
        margins += offset
    if (
        not np.isfinite(margins).all()
        and (bad := ~np.isfinite(margins) & _is_live(intercept)).any()
    ):
        if type(X) is not Cells and not is_integer_matrix(X):
            Rows(X).require_finite()
        _require_finite(coef, intercept)
        raise RowError("X", np.argwhere(bad)[0, 0], "is so large that its margin overflows")
    return finish(margins)


def best_places(margins: Array) -> NDArray[Any]:
    """Each row's best class, as a place in `classes_`."""
    return (margins[:, 0] > 0).view(np.int8) if margins.shape[1] == 1 else margins.argmax(1)


def _best_classes(classes: NDArray[Any], margins: Array) -> NDArray[Any]:
    return classes.take(best_places(margins))


def scores(margins: Array, floor: float = LOWEST_SCORE) -> Array:
    """Margins in the shape of ``decision_function``."""
    if margins.shape[1] == 1:
        return margins[:, 0]
    # Calibration and stacking refuse −∞, so a class without weight scores `floor`, or twice the
    # lowest of the others if that is less.
    if -np.inf in margins[0].tolist():
        dead = margins[0] == -np.inf
        lowest = margins[:, ~dead].min(axis=1, keepdims=True)
        margins[:, dead] = 2 * lowest.clip(np.finfo(float).min / 2, floor / 2)
    return margins


def probabilities(margins: Array) -> Array:
    out = np.empty((len(margins), max(2, margins.shape[1])))
    threads.map_blocks(
        lambda block: _core.linear.probabilities(margins[slice(*block)], out[slice(*block)]),
        threads.split(len(out), PROBABILITY_WORK * out.size),
    )
    return out


def _log_probabilities(margins: Array) -> Array:
    """log pₖ = (mₖ − max m) + log max p, and that last term never underflows."""
    out = np.empty((len(margins), max(2, margins.shape[1])))
    step = CONVERTED_ENTRIES // LOG_TEMPORARIES // out.shape[1] + 1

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
    (n_samples,) for two classes and (n_samples, n_classes) for more. A model that was fitted with
    one needs it, or ``offset=0``. `X` may be a dict or a list of dicts, which are read by name. If
    it is a Dask array or frame, the predictions are lazy Dask arrays."""

    standardize: bool
    drop_first: bool | None

    @property
    def _shape(self) -> PenaltyShape:
        asked = self.standardize, self.penalty_factor, self.bounds, self.drop_first
        return PenaltyShape.checked(*asked)

    def decision_function(self, X: Any, *, offset: ArrayLike | None = None) -> Any:
        """Margins: the log-odds of ``classes_[1]``, or one column for each of more classes."""
        return self._margins(X, offset, scores)

    def predict(self, X: Any, *, offset: ArrayLike | None = None) -> Any:
        """The most probable class of each row."""
        return self._margins(X, offset, self._decide)

    def predict_proba(self, X: Any, *, offset: ArrayLike | None = None) -> Any:
        """Probabilities of shape (n_samples, n_classes), in the order of `classes_`."""
        return self._margins(X, offset, probabilities)

    def predict_log_proba(self, X: Any, *, offset: ArrayLike | None = None) -> Any:
        """Logarithms of the probabilities, which are finite for every class that had weight."""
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
