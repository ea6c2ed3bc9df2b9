"""The linear support vector classifier."""

from functools import partial
from typing import Any, Self

from numpy.typing import ArrayLike

from fastcvx._checks import (
    check_choice,
    check_number,
    check_sample_weight,
    check_seed,
    check_stopping,
)
from fastcvx._estimator import warn_unless_converged
from fastcvx.linear.base import LinearClassifier, scores
from fastcvx.linear.data.rows import Rows
from fastcvx.linear.data.tables import without_levels
from fastcvx.linear.engine.hinge.fit import fit_classes
from fastcvx.linear.losses.hinge import Hinge, SquaredHinge
from fastcvx.linear.penalty import PenaltyShape

LOSSES = {"squared_hinge": SquaredHinge(), "hinge": Hinge()}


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
    categorical_features : "from_dtype" or list, default="from_dtype"
        Columns of categories and of text are categorical. A list adds more, by name, position or
        mask. Each level gets a column of `coef_`.
    drop_first : bool or None, default=None
        Hold each first level at zero, as the reference. None is False.
    missing : {"error", "indicator"}, default="error"
        "indicator" puts a column's weighted mean in place of a missing number, and gives a column
        that had any a 0/1 companion. A missing category is always a level of its own.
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
    coef_ : ndarray of shape (1, n_coefs) or (n_classes, n_coefs)
    intercept_ : ndarray of shape (1,) or (n_classes,)
    classes_ : ndarray of shape (n_classes,)
        The sorted labels. One whose rows all have weight 0 is never predicted.
    n_iter_ : int
        The most that any class took.
    result_ : Result
        The objective `fun`, its proven `gap`, the `history` and the `passes` over the data, each
        summed over the classes.
    n_features_in_ : int
        The columns of X.
    categories_ : dict
        The levels of each categorical column, with None last if some were missing.
    coef_names_ : ndarray of shape (n_coefs,)
        Such as "age", "race[2]" and "income[missing]".
    feature_names_in_ : ndarray of shape (n_features,)
        Only after a fit on a frame whose column names are all strings.
    """

    _mirrored = True  # Each of two classes stands against the other.

    def __init__(
        self,
        *,
        C: float = 1.0,
        loss: str = "squared_hinge",
        fit_intercept: bool = True,
        intercept_scaling: float = 1.0,
        class_weight: Any = None,
        categorical_features: Any = "from_dtype",
        drop_first: bool | None = None,
        missing: str = "error",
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
        self.categorical_features = categorical_features
        self.drop_first = drop_first
        self.missing = missing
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
        check_choice("loss", self.loss, tuple(LOSSES))
        check_choice("fit_intercept", self.fit_intercept, (True, False))
        constant = 0.0
        if self.fit_intercept:
            constant = check_number(
                "intercept_scaling", self.intercept_scaling, 1e-50, 1e50, ends="[]"
            )
        tol = check_stopping(self.tol, self.max_iter, 1e-4)
        seed = check_seed(self.random_state)
        shape = PenaltyShape.checked(False, None, None, self.drop_first)
        with self._fitting():
            rows, targets = self._read(X, y, sample_weight, self.class_weight, None)
            if len(references := shape.references(self._schema, C, bool(constant))):
                rows = Rows(without_levels(rows.matrix, references))
                self._hold(references)
            rest = None
            if self.class_weight is not None and len(targets.classes) > 2:
                rest = check_sample_weight(1 if sample_weight is None else sample_weight, rows.rows)
            settings = constant, tol, self.max_iter, seed, self.verbose, self._schema.labels
            result = fit_classes(rows, targets, LOSSES[self.loss], C, rest, *settings)
            self._keep(targets.classes, result.x.T, result)
            result.x = result.x[:, : rows.columns + bool(constant)].flatten()
            self.n_iter_: Any = self.result_.nit
        warn_unless_converged(self.result_)
        return self

    def decision_function(self, X: Any) -> Any:
        """Margins: positive for ``classes_[1]``, or one column for each of more classes."""
        # A class without weight lies well outside the margin, and on the scale of the others.
        return self._margins(X, None, partial(scores, floor=-2.0))

    def predict(self, X: Any) -> Any:
        """The class of each row."""
        return self._margins(X, None, self._decide)

    def score(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The share of rows, by weight, whose class is predicted correctly."""
        return self._accuracy(X, y, sample_weight, None)
