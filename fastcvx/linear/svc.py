"""The linear support vector classifier."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastcvx._checks import (
    check_choice,
    check_number,
    check_sample_weight,
    check_seed,
    check_stopping,
)
from fastcvx._core import threads
from fastcvx._core.caching import cached_property
from fastcvx._estimator import all_or_nothing, warn_unless_converged
from fastcvx.linear.base import LinearClassifier, scores
from fastcvx.linear.data.inputs import check_targets
from fastcvx.linear.data.rows import Array, Rows
from fastcvx.linear.data.scaling import Scaling
from fastcvx.linear.engine.hinge.dual import HingeAscent
from fastcvx.linear.engine.hinge.newton import HingeNewton, first_cg_work, gram_matrix, matrix_work
from fastcvx.linear.engine.hinge.objective import Hinge
from fastcvx.linear.losses.base import Squares
from fastcvx.linear.sums import LocalSums
from fastcvx.linear.sums.moments import ColumnStatistics
from fastcvx.solvers.loop import RelativeGap, run
from fastcvx.solvers.objective import Iterates, Vector
from fastcvx.solvers.result import Result

# Dual sweeps are tried where Newton's matrix costs more than this many passes.
MIN_MATRIX_PASSES = 40
# On tall data their number grows with a row's cost times its squared length, so that is capped.
MAX_COUPLING = 3000
# Newton's method takes over if the sweeps' progress points to more passes than this.
MAX_SWEEPS = 1000
# The interpreter's share of a sweep, in the units of `threads.split`.
SWEEP_WORK = 50_000
# Beyond this a column's penalty, in scaled units, would underflow.
MAX_MAGNITUDE = 1e100


class LinearSVC(LinearClassifier):
    """A linear support vector classifier that proves how close it is to the optimum.

    It minimises ``½‖w‖² + ½(b/intercept_scaling)² + C·Σ sᵢ·lossᵢ``, as scikit-learn does, for two
    classes or for each of more against the rest. Columns need no scaling.

    Parameters
    ----------
    C : float, default=1.0
        The weight of the loss.
    loss : {"squared_hinge", "hinge"}, default="squared_hinge"
    fit_intercept : bool, default=True
    intercept_scaling : float, default=1.0
        A larger value penalises the intercept less.
    class_weight : dict, "balanced" or None, default=None
        Multiplies the sample weights. With more than two classes it does so, as in scikit-learn,
        only where the class stands against the rest.
    tol : float or None, default=None
        Each class succeeds at ``gap ≤ tol·(fun − gap)``. None is 1e-4.
    max_iter : int or None, default=None
        For each class. None runs until success or a stall.
    n_jobs : int or None, default=None
        Threads. None uses the cores that the process may use. The result does not depend on it.
    random_state : int, generator or None, default=0
        Seeds the order of the rows in dual sweeps.
    verbose : bool or None, default=None
        Show a progress bar. None shows it after two seconds, on a terminal or in a notebook.

    Attributes
    ----------
    coef_ : ndarray of shape (1, n_features) or (n_classes, n_features)
    intercept_ : ndarray of shape (1,) or (n_classes,)
    classes_ : ndarray of shape (n_classes,)
        The sorted labels of the rows with positive weight.
    n_iter_ : int
        The most that any class took.
    result_ : Result
        The objective `fun`, its proven `gap`, the `history` and the `passes` over the data, each
        summed over the classes.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Only after a fit on a frame whose column names are all strings.
    """

    def __init__(
        self,
        *,
        C: float = 1.0,
        loss: str = "squared_hinge",
        fit_intercept: bool = True,
        intercept_scaling: float = 1.0,
        class_weight: Any = None,
        tol: float | None = None,
        max_iter: int | None = None,
        n_jobs: int | None = None,
        random_state: Any = 0,
        verbose: bool | None = None,
    ) -> None:
        self.C = C
        self.loss = loss
        self.fit_intercept = fit_intercept
        self.intercept_scaling = intercept_scaling
        self.class_weight = class_weight
        self.tol = tol
        self.max_iter = max_iter
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Find the optimum. A fit that fails or is interrupted leaves the earlier model whole.

        Parameters
        ----------
        X : array, sparse matrix or frame of shape (n_samples, n_features)
        y : array of shape (n_samples,)
            Labels of any sortable type.
        sample_weight : array of shape (n_samples,), optional
            A weight of 2 is a repeated row, and 0 a removed one.
        """
        C = check_number("C", self.C)
        check_choice("loss", self.loss, ("squared_hinge", "hinge"))
        check_choice("fit_intercept", self.fit_intercept, (True, False))
        constant = 0.0
        if self.fit_intercept:
            constant = check_number(
                "intercept_scaling", self.intercept_scaling, 1e-50, 1e50, ends="[]"
            )
        tol = check_stopping(self.tol, self.max_iter, 1e-4)
        seed = check_seed(self.random_state)
        with all_or_nothing(self), threads.using(self.n_jobs):
            design = self._design(X, reset=True)
            problem = _OneAgainstRest(design, y, sample_weight, self.class_weight, C)

            def solve(positive: int) -> Result:
                data = problem.of_class(positive)
                objective = Hinge(data, constant, self.loss == "squared_hinge", tol)
                with np.errstate(all="ignore"):
                    iterates = _fastest(objective, problem, seed)
                    goal, verbose = RelativeGap(tol), self.verbose
                    ended = run(objective, iterates, goal, max_iter=self.max_iter, verbose=verbose)
                result = ended.result()
                result.x, result.passes = objective.to_weights(result.x)[:, 0], objective.passes
                return result

            count = len(problem.classes)
            results = threads.map_blocks(solve, [1] if count == 2 else range(count))
            weights = np.column_stack([result.x for result in results])
            total = _total(results, weights if constant else weights[:-1])
            self._keep(problem.classes, weights, total)
            self.n_iter_: Any = self.result_.nit
        warn_unless_converged(self.result_)
        return self

    def decision_function(self, X: Any) -> Any:
        """Margins: positive for ``classes_[1]``, or one column for each of more classes."""
        return self._margins(X, None, scores)

    def predict(self, X: Any) -> Any:
        """The class of each row."""
        return self._margins(X, None, self._decide)

    def score(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The share of rows, by weight, whose class is predicted correctly."""
        return self._accuracy(X, y, sample_weight, None)


class _OneAgainstRest:
    """The checked rows, and what their two-class problems share."""

    def __init__(self, design: Rows, y: Any, sample_weight: Any, class_weight: Any, C: float):
        shape = design.rows, design.columns
        targets = check_targets(shape, y, sample_weight, class_weight, None)
        self.classes = targets.classes
        if _is_wide(design) and not design.row_major:
            design = Rows(np.ascontiguousarray(design.matrix))
        self._data = LocalSums.of(design, targets, Squares(), C)
        self._rest: Vector | None = None
        if not 1e-100 < self._data.mass < 1e100:
            raise ValueError(
                f"C times the sum of the weights is {self._data.mass:g}, but must lie between "
                "1e-100 and 1e100"
            )
        if class_weight is not None and len(self.classes) > 2:
            plain = check_sample_weight(1 if sample_weight is None else sample_weight, design.rows)
            assert plain is not None and targets.weights is not None
            self._rest = plain[targets.weights > 0]

    def of_class(self, positive: int) -> LocalSums:
        data = self._data
        if len(self.classes) == 2:
            return data
        own, weights = data.terms.labels == positive, data.terms.weights
        if weights is not None and self._rest is not None:
            weights = np.where(own, weights, self._rest)
        return LocalSums(
            data.design,
            data.loss,
            data.terms._replace(labels=own.astype(np.int32), weights=weights),
        )

    @cached_property
    def squares(self) -> Vector:
        """The squared length of each row."""
        return self._data.row_squares(Scaling.identity(self._data.columns))

    def gram(self, data: LocalSums) -> Array | None:
        """Newton's first matrix, if it is affordable and `data` has the weights that all share."""
        return self._gram if data.terms.weights is self._data.terms.weights else None

    @cached_property
    def _gram(self) -> Array | None:
        data = self._data
        if matrix_work(data, data.rows // 4) > first_cg_work(data):
            return None
        gram = gram_matrix(data, Scaling.identity(data.columns, True))
        return gram if np.isfinite(gram).all() else None

    @cached_property
    def spread(self) -> Vector:
        """The root mean square of each column."""
        if self._gram is None:
            spread = ColumnStatistics.measure(self._data, False).spread
        else:
            spread = np.sqrt(self._gram.diagonal()[:-1] / self._data.mass)
        if spread.max() > MAX_MAGNITUDE:
            raise ValueError(
                f"column {spread.argmax()} of X has values of size {spread.max():.1e}, and the "
                f"limit is {MAX_MAGNITUDE:g}: rescale it"
            )
        return spread


def _fastest(objective: Hinge, problem: _OneAgainstRest, seed: int) -> Iterates:
    """Dual sweeps for as long as they promise to beat Newton's method, and then that."""
    data, anchor = objective.data, np.zeros(objective.data.rows)
    budget = matrix_work(data, data.rows) / (data.work + SWEEP_WORK)
    budget *= 1 if objective.squared else 4
    ascend = budget > MIN_MATRIX_PASSES and data.design.row_major
    if ascend:
        coupling = objective.costs @ (problem.squares + objective.constant**2) / data.rows
        ascend = coupling < (MAX_MAGNITUDE if _is_wide(data.design) else MAX_COUPLING)
    if not ascend:
        _ = problem.spread  # Either way, X has been seen to be finite before the first iterate.
    yield objective.best
    if ascend:
        ascent = HingeAscent(objective, problem.squares, seed)
        yield from ascent.iterates(min(budget, MAX_SWEEPS))
        anchor = ascent.duals
    objective.passes += 1
    newton = HingeNewton(objective, problem.spread, problem.gram(data), anchor)
    return (yield from newton.iterates())


def _is_wide(design: Rows) -> bool:
    return design.columns > max(100, design.rows / 2)


def _total(results: list[Result], weights: Array) -> Result:
    """The result of the sum of the classes' objectives. One that ended early stays as it ended."""
    nit = max(result.nit for result in results)

    def padded(name: str, result: Result) -> Vector:
        return np.asarray(result.history[name].take(np.arange(nit + 1), mode="clip"))

    total = Result(min(results, key=lambda result: result.success))
    total.update({key: sum(result[key] for result in results) for key in ("fun", "gap", "passes")})
    total.history = {key: sum(padded(key, result) for result in results) for key in total.history}
    total.x, total.nit = weights.T.flatten(), nit
    return total
