"""The logistic regression estimator."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastcvx._checks import check_number, check_reals
from fastcvx._estimator import warn_unless_converged
from fastcvx.linear.base import LogisticClassifier
from fastcvx.linear.data.chunked.matrix import is_dask, is_large_map
from fastcvx.linear.data.inputs import Classes, reordered
from fastcvx.linear.data.labels import base_first
from fastcvx.linear.data.schema import Schema
from fastcvx.linear.fit import Fitter, Settings
from fastcvx.linear.losses.base import Loss
from fastcvx.linear.losses.logistic import logistic_loss
from fastcvx.linear.penalty import PenaltyShape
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
    standardize : bool, default=False
        Penalise each weight times its column's deviation. `coef_` stays in the units of X.
    penalty_factor : array of shape (n_features,), dict or None, default=None
        Multiplies each column's penalty, and 0 frees it. A dict is by name, with 1 for the rest.
    bounds : (lower, upper), dict or None, default=None
        Numbers or arrays that bind `coef_`, or a dict of such pairs by name.
    categorical_features : "from_dtype" or list, default="from_dtype"
        Columns of categories and of text are categorical. A list adds more, by name, position or
        mask. Each level gets a column of `coef_`.
    drop_first : bool or None, default=None
        Hold each first level at zero, as the reference. None does so where there is no penalty.
    missing : {"error", "indicator"}, default="error"
        "indicator" puts a column's weighted mean in place of a missing number, and gives a column
        that had any a 0/1 companion. A missing category is always a level of its own.
    solver : {"auto", "gd", "newton", "newton-cg", "lbfgs", "cd", "sgd"}, default="auto"
        "auto" is the fastest. L1 needs "auto", "cd", "gd" or "sgd". "sgd" cannot run on Dask.
        scikit-learn's "liblinear", "sag", "saga" and "newton-cholesky" mean "auto".
    tol : float or None, default=None
        The fit succeeds at ``gap ≤ tol·(fun − gap)``. None is 1e-6, or 1e-2 for "sgd".
    max_iter : int or None, default=None
        None runs until success or a stall.
    warm_start : bool, default=False
        Start from the last fit, if it had the same classes, columns and levels.
    n_jobs : int or None, default=None
        Threads. None uses the cores that the process may use. The result does not depend on it.
    random_state : int, generator or None, default=0
        Seeds the samples of rows and their order.
    verbose : bool or None, default=None
        Show a progress bar. None shows it after two seconds, on a terminal or in a notebook.

    Attributes
    ----------
    coef_ : ndarray of shape (1, n_coefs) or (n_classes, n_coefs)
    intercept_ : ndarray of shape (1,) or (n_classes,)
    classes_ : ndarray of shape (n_classes,)
        The sorted labels. A class without weight has an intercept of −∞, and so probability 0.
    n_iter_ : ndarray of shape (1,)
    result_ : Result
        The objective `fun`, its proven `gap`, the `history` and the `passes` over the data.
    n_features_in_ : int
        The columns of X.
    categories_ : dict
        The levels of each categorical column, with None last if some were missing.
    coef_names_ : ndarray of shape (n_coefs,)
        Such as "age", "race[2]" and "income[missing]".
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
        standardize: bool = False,
        penalty_factor: Any = None,
        bounds: Any = None,
        categorical_features: Any = "from_dtype",
        drop_first: bool | None = None,
        missing: str = "error",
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
        self.standardize = standardize
        self.penalty_factor = penalty_factor
        self.bounds = bounds
        self.categorical_features = categorical_features
        self.drop_first = drop_first
        self.missing = missing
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
            A fixed part of the margins. Predictions then need one too.
        """
        C = check_number("C", self.C, ends="(]")
        settings = Settings.checked(
            *(self.l1_ratio, self.fit_intercept, self.solver, self.tol, self.max_iter),
            *(self.random_state, self.verbose, self._shape),
        )
        settings.penalty(C)
        if settings.solver == "sgd" and is_dask(X):
            raise ValueError(
                "solver='sgd' steps through the rows in turn, so it cannot run on Dask chunks: "
                "use solver='auto'"
            )
        earlier = self._table_
        with (
            self._fitting(),
            self._rows(X, y, sample_weight, self.class_weight, offset) as (data, classes),
        ):
            start = None
            if (
                self.warm_start
                and hasattr(self, "classes_")
                and np.array_equal(self._classes.live_labels, classes.live_labels)
                and self._table_ == earlier
                and np.shape(self.coef_)[1:] == (data.columns,)
            ):
                start = self._weights(data.columns)
            fitter = Fitter(data, settings, self._schema)
            self._keep(classes, *fitter.solve(C, start))
            self._hold(fitter.references(C))
        warn_unless_converged(self.result_, separation_advice(self.result_, fitter.schema.labels))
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
        base: Any = None,
    ) -> Summary:
        """Standard errors, tests and intervals of a fit without a penalty. The model is unchanged.

        Parameters
        ----------
        X, y, sample_weight, offset
            As they were given to `fit`. Weights are frequencies: 2 is a repeated row.
        cov_type : {"classical", "sandwich"}, default="classical"
            The inverse Hessian, or the Huber-White covariance (HC0), which allows a wrong model.
        level : float in (0, 1), default=0.95
            The coverage of the confidence intervals.
        base : label, optional
            The class that the others are compared with. None is the first level of a categorical
            `y`, and otherwise the first of `classes_`.

        Returns
        -------
        Summary
            Print it for the table, or call ``to_frame()``.
        """
        self._check_ready(offset)
        schema, whole = self._schema.without_references(), self._schema
        check_request(self, self._shape.factors(whole), schema.columns, cov_type, level)
        with (
            self._fitting(),
            self._rows(X, y, sample_weight, None, offset, schema) as (data, classes),
        ):
            labels, fitted = classes.live_labels, self._classes.live_labels
            if not np.array_equal(labels, fitted):
                raise ValueError(
                    f"y has the classes {labels.tolist()}, but the fit had "
                    f"{fitted.tolist()}: summary needs the data of the fit"
                )
            references = whole.starts[list(whole.closed)]
            weights = np.delete(self._weights(whole.columns), references, axis=0)
            check_reals("coef_ and intercept_", weights, weights.shape)
            if (order := base_first(labels, base, y))[0]:
                data, weights = data.reordered(order), reordered(weights, order)
            shape = PenaltyShape(bool(self.standardize), drop_first=False)
            settings = Settings(intercept=bool(self.fit_intercept), shape=shape)
            problem = Fitter(data, settings, schema).problem(math.inf)
            loss = self.result_.fun / (self.C if math.inf > self.C else 1)
            return summarise(problem, weights, loss, labels[order], schema, cov_type, level)

    def _loss(self, classes: int) -> Loss:
        return logistic_loss(classes)

    @contextmanager
    def _rows(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        class_weight: Any,
        offset: Any,
        schema: Schema | None = None,
    ) -> Iterator[tuple[Sums, Classes]]:
        """The sums of the loss and their classes, in memory or in chunks, as `_read` reads them."""
        given = y, sample_weight, class_weight, offset
        if is_dask(X) or (is_large_map(X) and self.solver != "sgd"):
            matrix, options = self._chunked(X, schema), None if schema else self._options()
            with chunked_sums(matrix, self._loss, *given, options) as found:
                if schema is None:
                    self._record(matrix.schema, offset)
                yield found
            return
        design, targets = self._read(X, *given, schema)
        yield LocalSums.of(design, targets, self._loss(len(targets.classes))), targets.classes
