"""Regularisation paths."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastcvx._estimator import warn_unless_converged
from fastcvx.linear.data.arrays import Array
from fastcvx.linear.data.schema import Schema
from fastcvx.linear.fit import Fitter, Settings
from fastcvx.linear.penalty import PenaltyShape
from fastcvx.linear.reader import Reader
from fastcvx.linear.search.follower import Follower, PathProgress, first_failure
from fastcvx.linear.search.grid import Step, check_grid, check_size, walk
from fastcvx.linear.sums import LocalSums
from fastcvx.solvers.objective import Vector
from fastcvx.solvers.result import Result


@dataclass(frozen=True, eq=False)
class LogisticPath:
    """The optima at several values of C.

    Attributes
    ----------
    Cs : ndarray of shape (n_Cs,)
        In the order given, or rising if they came from the data.
    coefs : ndarray of shape (n_Cs, 1, n_coefs) or (n_Cs, n_classes, n_coefs)
    intercepts : ndarray of shape (n_Cs, 1) or (n_Cs, n_classes)
    results : list of Result
        Each fit's objective and proven gap.
    classes : ndarray of shape (n_classes,)
    feature_names : ndarray of shape (n_features,) or None
    """

    Cs: Vector
    coefs: Array
    intercepts: Array
    results: list[Result]
    classes: NDArray[Any]
    feature_names: NDArray[Any] | None
    _schema: Schema | None = field(default=None, repr=False)

    @property
    def coef_names(self) -> NDArray[Any]:
        """The name of each column of `coefs`."""
        return (self._schema or Schema(self.coefs.shape[2], self.feature_names)).coef_names

    @property
    def categories(self) -> dict[Any, NDArray[Any]]:
        """The levels of each categorical column."""
        return {} if self._schema is None else self._schema.categories


def logistic_path(
    X: Any,
    y: ArrayLike,
    Cs: int | ArrayLike | None = None,
    *,
    l1_ratio: float = 0.0,
    fit_intercept: bool = True,
    class_weight: Any = None,
    standardize: bool = False,
    penalty_factor: Any = None,
    bounds: Any = None,
    categorical_features: Any = "from_dtype",
    drop_first: bool | None = None,
    missing: str = "error",
    sample_weight: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    solver: str = "auto",
    tol: float | None = None,
    max_iter: int | None = None,
    n_jobs: int | None = None,
    random_state: Any = 0,
    verbose: bool | None = None,
) -> LogisticPath:
    """Fit `LogisticRegression` at each of `Cs`, sooner than separate fits would.

    Parameters
    ----------
    X, y, sample_weight, offset
        As in `LogisticRegression.fit`.
    Cs : None, int or sequence of float, default=None
        None goes from the strongest useful penalty until the deviance stops changing. Otherwise
        the values of C in any order, or a count of them, log-spaced from 1e-4 to 1e4.
    l1_ratio, fit_intercept, class_weight, solver, tol, max_iter, n_jobs, random_state, verbose
        As in `LogisticRegression`. `tol` and `max_iter` hold for each fit.
    standardize, penalty_factor, bounds, categorical_features, drop_first, missing
        As in `LogisticRegression`.

    Returns
    -------
    LogisticPath
        With `Cs`, `coefs`, `intercepts`, `results`, `classes`, `feature_names`, `coef_names` and
        `categories`.
    """
    grid = check_grid(Cs)
    shape = PenaltyShape.checked(standardize, penalty_factor, bounds, drop_first)
    settings = Settings.checked(
        l1_ratio, fit_intercept, solver, tol, max_iter, random_state, False, shape
    )
    settings.penalty(1.0 if grid is None else grid.min())
    reader = Reader()
    reader.categorical_features, reader.missing = categorical_features, missing
    reader.penalty_factor, reader.bounds, reader.n_jobs = penalty_factor, bounds, n_jobs
    with reader._fitting(), PathProgress(verbose, None if grid is None else len(grid)) as progress:
        design, targets = reader._read(X, y, sample_weight, class_weight, offset)
        fitter = Fitter(LocalSums.of(design, targets), settings, schema := reader._schema)
        grid, weights, results = _follow(Follower(fitter, progress), grid)
    warn_unless_converged(*first_failure(grid, results, schema))
    weights, classes = targets.classes.published(weights), targets.classes.labels
    coefs = np.ascontiguousarray(weights[:, :-1].transpose(0, 2, 1))
    return LogisticPath(grid, coefs, weights[:, -1].copy(), results, classes, schema.names, schema)


def _follow(follower: Follower, Cs: Vector | None) -> tuple[Vector, Array, list[Result]]:
    """The grid, its weights of shape (n_Cs, columns + 1, width), and their runs."""
    if Cs is not None:
        sums = follower.fitter.sums
        check_size(len(Cs), sums)
        weights = np.empty((len(Cs), sums.columns + 1, sums.width))
        return Cs, weights, follower.fill(Cs, weights)

    def fit(C: float) -> tuple[Array, Step]:
        weights, result = follower.fit(C)
        return weights, Step([result], np.array([follower.loss()]))

    Cs, weights, steps = walk([follower.fitter], fit)
    return Cs, weights, [step.results[0] for step in steps]
