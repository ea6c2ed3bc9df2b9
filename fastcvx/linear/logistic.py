"""The logistic regression estimator."""

import math
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from fastcvx._checks import check_number, check_reals
from fastcvx._core import threads
from fastcvx._estimator import all_or_nothing, warn_unless_converged
from fastcvx.linear.base import LogisticClassifier
from fastcvx.linear.data.chunked.matrix import ChunkedMatrix, is_dask, is_large_map
from fastcvx.linear.data.inputs import Classes
from fastcvx.linear.fit import Fitter, Settings
from fastcvx.linear.losses.base import Loss
from fastcvx.linear.losses.logistic import logistic_loss
from fastcvx.linear.statistics.inference import check_request, summarise
from fastcvx.linear.statistics.separation import separation_advice
from fastcvx.linear.statistics.summary import Summary
from fastcvx.linear.sums import LocalSums, Sums
from fastcvx.linear.sums.chunked import chunked_sums


class LogisticRegression(LogisticClassifier):
    """Binary and multinomial logistic regression that proves how close it is to the optimum.

    It minimises ``C·Σ sᵢ·lossᵢ + l1_ratio·‖w‖₁ + ½(1 − l1_ratio)·‖w‖²``, as scikit-learn does.
    The intercept is not penalised, and columns need no scaling.

    Parameters
    ----------
    C : float, default=1.0
        The weight of the loss. ``inf`` is plain maximum likelihood: collinear columns then get
        the shortest optimal weights, and separated classes a warning.
    l1_ratio : float in [0, 1], default=0.0
        0 is an L2 penalty, 1 is L1, and between them lies the elastic net.
    fit_intercept : bool, default=True
    class_weight : dict, "balanced" or None, default=None
        Multiplies the sample weights. "balanced" gives each class the same total weight.
    solver : {"auto", "gd", "newton", "newton-cg", "lbfgs", "cd", "sgd"}, default="auto"
        "auto" is the fastest. L1 needs "auto", "cd", "gd" or "sgd". "sgd" cannot run on Dask.
        scikit-learn's "liblinear", "sag", "saga" and "newton-cholesky" mean "auto".
    tol : float or None, default=None
        The fit succeeds at ``gap ≤ tol·(fun − gap)``. None is 1e-6, or 1e-2 for "sgd".
    max_iter : int or None, default=None
        None runs until success or a stall.
    warm_start : bool, default=False
        Start from the last fit, if it had the same classes and number of features.
    n_jobs : int or None, default=None
        Threads. None uses the cores that the process may use. The result does not depend on it.
    random_state : int, generator or None, default=0
        Seeds the samples of rows and their order.
    verbose : bool or None, default=None
        Show a progress bar. None shows it after two seconds, on a terminal or in a notebook.

    Attributes
    ----------
    coef_ : ndarray of shape (1, n_features) or (n_classes, n_features)
    intercept_ : ndarray of shape (1,) or (n_classes,)
    classes_ : ndarray of shape (n_classes,)
        The sorted labels. A class without weight has an intercept of −∞, and so probability 0.
    n_iter_ : ndarray of shape (1,)
    result_ : Result
        The objective `fun`, its proven `gap`, the `history` and the `passes` over the data.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Only after a fit on a frame whose column names are all strings.
    """

    def __init__(
        self,
        *,
        C: float = 1.0,
        l1_ratio: float = 0.0,
        fit_intercept: bool = True,
        class_weight: Any = None,
        solver: str = "auto",
        tol: float | None = None,
        max_iter: int | None = None,
        warm_start: bool = False,
        n_jobs: int | None = None,
        random_state: Any = 0,
        verbose: bool | None = None,
    ) -> None:
        self.C = C
        self.l1_ratio = l1_ratio
        self.fit_intercept = fit_intercept
        self.class_weight = class_weight
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.warm_start = warm_start
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        offset: ArrayLike | None = None,
    ) -> Self:
        """Find the optimum. A fit that fails or is interrupted leaves the earlier model whole.

        Parameters
        ----------
        X : array, sparse matrix or frame of shape (n_samples, n_features)
            It may be a Dask array or frame, and so may the other arguments.
        y : array of shape (n_samples,)
            Labels of any sortable type.
        sample_weight : array of shape (n_samples,), optional
            A weight of 2 is a repeated row, and 0 a removed one.
        offset : array of shape (n_samples,) or (n_samples, n_classes), optional
            A fixed part of the margins.
        """
        C = check_number("C", self.C, ends="(]")
        settings = Settings.checked(
            *(self.l1_ratio, self.fit_intercept, self.solver, self.tol, self.max_iter),
            *(self.random_state, self.verbose),
        )
        settings.penalty(C)
        if settings.solver == "sgd" and is_dask(X):
            raise ValueError(
                "solver='sgd' steps through the rows in turn, so it cannot run on Dask chunks: "
                "use solver='auto'"
            )
        with (
            all_or_nothing(self),
            threads.using(self.n_jobs),
            self._rows(X, y, sample_weight, self.class_weight, offset, True) as (data, classes),
        ):
            start = None
            if (
                self.warm_start
                and hasattr(self, "classes_")
                and np.array_equal(self._classes.live_labels, classes.live_labels)
                and np.shape(self.coef_)[1:] == (data.columns,)
            ):
                start = self._weights(data.columns)
            self._keep(classes, *Fitter(data, settings, self._schema).solve(C, start))
        warn_unless_converged(self.result_, separation_advice(self.result_, self._schema.labels))
        return self

    def summary(
        self,
        X: Any,
        y: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        offset: ArrayLike | None = None,
        cov_type: str = "classical",
        level: float = 0.95,
    ) -> Summary:
        """Standard errors, tests and intervals of a fit with ``C=inf``. The model is not changed.

        Parameters
        ----------
        X, y, sample_weight, offset
            As they were given to `fit`. Weights are frequencies: 2 is a repeated row.
        cov_type : {"classical", "sandwich"}, default="classical"
            The inverse Hessian, or the Huber-White covariance (HC0), which allows a wrong model.
        level : float in (0, 1), default=0.95
            The coverage of the confidence intervals.

        Returns
        -------
        Summary
            Print it for the table, or call ``to_frame()``.
        """
        check_is_fitted(self, "coef_")
        check_request(self, cov_type, level)
        with (
            threads.using(self.n_jobs),
            self._rows(X, y, sample_weight, None, offset, False) as (data, classes),
        ):
            labels, fitted = classes.live_labels, self._classes.live_labels
            if not np.array_equal(labels, fitted):
                raise ValueError(
                    f"y has the classes {labels.tolist()}, but the fit had "
                    f"{fitted.tolist()}: summary needs the data of the fit"
                )
            weights, names = self._weights(data.columns), getattr(self, "feature_names_in_", None)
            check_reals("coef_ and intercept_", weights, weights.shape)
            problem = Fitter(data, Settings(intercept=bool(self.fit_intercept))).problem(math.inf)
            return summarise(problem, weights, self.result_.fun, labels, names, cov_type, level)

    def _loss(self, classes: int) -> Loss:
        return logistic_loss(classes)

    def _rows(
        self, X: Any, y: Any, sample_weight: Any, class_weight: Any, offset: Any, reset: bool
    ) -> AbstractContextManager[tuple[Sums, Classes]]:
        """The sums of the loss and their classes, in memory or in chunks."""
        if is_dask(X) or (is_large_map(X) and self.solver != "sgd"):
            matrix = ChunkedMatrix(X)
            self._check_header(matrix, reset=reset)
            return chunked_sums(matrix, self._loss, y, sample_weight, class_weight, offset)
        design, targets = self._read(X, y, sample_weight, class_weight, offset, reset)
        sums = LocalSums.of(design, targets, self._loss(len(targets.classes)))
        return nullcontext((sums, targets.classes))
