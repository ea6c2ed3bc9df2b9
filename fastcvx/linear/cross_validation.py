"""Logistic regression that chooses its penalty by cross-validation."""

import inspect
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn import get_config
from sklearn.metrics import get_scorer
from sklearn.model_selection import check_cv
from sklearn.utils.metadata_routing import UNUSED, MetadataRouter, MethodMapping, process_routing
from sklearn.utils.validation import check_is_fitted

from fastcvx._checks import check_choice
from fastcvx._core import threads
from fastcvx._estimator import warn_unless_converged
from fastcvx._row_order import check_row_order
from fastcvx.linear.base import LogisticClassifier
from fastcvx.linear.data.arrays import Array
from fastcvx.linear.data.chunked.matrix import is_dask
from fastcvx.linear.data.inputs import check_offset, margin_count
from fastcvx.linear.data.labels import encode_labels
from fastcvx.linear.fit import Fitter, Settings
from fastcvx.linear.losses.logistic import logistic_loss
from fastcvx.linear.search.choice import best_place, scored_folds, within_one_error
from fastcvx.linear.search.folds import Folds, check_folds
from fastcvx.linear.search.follower import first_failure
from fastcvx.linear.search.grid import check_grid, check_values
from fastcvx.linear.search.scoring import LOG_LOSS, Judge, WithOffset, knowing
from fastcvx.linear.statistics.separation import separation_advice
from fastcvx.linear.sums import LocalSums
from fastcvx.linear.sums.passes import Terms


class LogisticRegressionCV(LogisticClassifier):
    """`LogisticRegression` with `C` and `l1_ratio` chosen by cross-validation.

    Each fold follows a warm-started path on a view of its rows, and every fit proves its gap.

    Parameters
    ----------
    Cs : None, int or sequence of float, default=None
        None goes from the strongest useful penalty until the held-out score has clearly passed its
        best or stopped changing. Otherwise the values of C, or a count of them from 1e-4 to 1e4.
    l1_ratios : sequence of float in [0, 1], default=(0.0,)
    cv : int, splitter, iterable of (train, test) or None, default=None
        An int is that many stratified folds, and None is five.
    scoring : str, callable or None, default=None
        A scikit-learn scorer, which `score` uses too. None chooses by log loss, and leaves `score`
        as accuracy.
    rule : {"best", "1se"}, default="best"
        Choose the best mean score, or the strongest penalty within one standard error of it.
    refit : bool, default=True
        Fit all the rows at the choice. False averages the folds' fits instead: each fold's best,
        or with "1se" those at `C_1se_`.
    fit_intercept, class_weight, solver, tol, max_iter, n_jobs, random_state, verbose
        As in `LogisticRegression`. "balanced" is worked out once, from all the rows.
    standardize, penalty_factor, bounds
        As in `LogisticRegression`. Deviations are those of each fold's training rows.
    categorical_features, drop_first, missing
        As in `LogisticRegression`. Levels and means are learnt once, from all the rows.

    Attributes
    ----------
    coef_, intercept_, classes_, n_features_in_, feature_names_in_, categories_, coef_names_
        As in `LogisticRegression`.
    C_, l1_ratio_ : float
        The choice. Of equal scores the first in `Cs` wins, and then the first in `l1_ratios`.
    C_1se_ : float
        The least C whose mean score is within one standard error of the best, at its l1_ratio.
    Cs_, l1_ratios_ : ndarray
    fold_weights_ : ndarray of shape (n_folds,)
        The weight of each fold's held-out rows, by which it counts towards `C_1se_`.
    scores_, n_iter_ : ndarray of shape (n_folds, n_l1_ratios, n_Cs)
        A fold on which the score is undefined has NaN, and no part in the choice. A warm start
        that needs only its proof counts as one iteration.
    coefs_paths_ : ndarray of shape (n_folds, n_l1_ratios, n_Cs, len(coef_), n_weights)
        Each fit's coefficients, followed by its intercept if there is one.
    result_ : Result or None
        That of the refit.
    """

    __metadata_request__fit: ClassVar = {"groups": UNUSED}

    def __init__(
        self,
        *,
        Cs: Any = None,
        l1_ratios: Any = (0.0,),
        fit_intercept: bool = True,
        cv: Any = None,
        scoring: Any = None,
        rule: str = "best",
        refit: bool = True,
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
        n_jobs: int | None = None,
        random_state: Any = 0,
        verbose: bool | None = None,
    ) -> None:
        self.Cs = Cs
        self.l1_ratios = l1_ratios
        self.fit_intercept = fit_intercept
        self.cv = cv
        self.scoring = scoring
        self.rule = rule
        self.refit = refit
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
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        offset: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
        **params: Any,
    ) -> Self:
        """Score every penalty on every fold, and fit the best.

        Parameters
        ----------
        X, y, sample_weight, offset
            As in `LogisticRegression.fit`. The weights and offsets count in the scores too.
        groups : array of shape (n_samples,), optional
            For the splitter.
        **params
            Metadata for the splitter and the scorer, when scikit-learn's routing is enabled.
        """
        Cs, ratios = check_grid(self.Cs), check_values("l1_ratios", self.l1_ratios, 1, "[]")
        check_choice("rule", self.rule, ("best", "1se"))
        check_choice("refit", self.refit, (True, False))
        common = Settings.checked(
            *(0, self.fit_intercept, self.solver, self.tol, self.max_iter),
            *(self.random_state, False, self._shape),
        )
        settings = [replace(common, l1_ratio=ratio) for ratio in ratios.tolist()]
        for setting in settings:
            setting.penalty(1.0 if Cs is None else Cs.min())
        for_splitter, for_scorer = self._route("fit", params, sample_weight, groups)
        with self._fitting():
            design, targets = self._read(X, y, sample_weight, self.class_weight, offset)
            check_row_order(X=X, y=y, groups=groups, **params)
            design, classes = design.without_repeats(), targets.classes
            # Scores count every row, so they need the labels and offsets of all the classes.
            all_live = len(classes) == len(classes.labels)
            codes = targets.labels if all_live else encode_labels(y, design.rows)[1]
            labels = classes.labels[codes]
            offset = check_offset(offset, design.rows, margin_count(len(classes.labels)))
            splitter = check_cv(self.cv, codes, classifier=True)
            # Splitters refuse some labels that a fit takes, such as numbers held as objects.
            strata = labels if labels.dtype.kind in "biuU" else codes
            splits = check_folds(splitter.split(X, strata, **for_splitter), design.rows)
            design.require_finite()
            whole = LocalSums(
                design,
                logistic_loss(len(targets.classes)),
                Terms(targets.labels, 1.0, *targets[2:]),
            )
            self.classes_, self.l1_ratios_ = classes.labels, ratios
            judge = Judge(self, self._scorer(), for_scorer, X, design, codes, offset)
            cores = threads.thread_count(self.n_jobs)
            folds = Folds(whole, classes, self._schema, splits, settings, judge, cores)
            tried = folds.explore(self.verbose) if Cs is None else folds.follow(Cs, self.verbose)
            self.Cs_, paths, self.scores_, results = tried
            if judge.refusals and np.isnan(self.scores_).all():
                raise judge.refusals[0]
            self.fold_weights_ = np.array([judge.weight(test) for _, test in splits])
            self.n_iter_ = np.reshape([max(result.nit, 1) for result in results], paths.shape[:3])
            shown = classes.published(paths)[..., : design.columns + common.intercept, :]
            self.coefs_paths_ = shown.swapaxes(3, 4)
            self._finish(folds, self._choose(paths))
        warn_unless_converged(*first_failure(self.Cs_, results, folds.schema))
        if self.result_ is not None:
            advice = separation_advice(self.result_, folds.schema.labels)
            warn_unless_converged(self.result_, f"That was the refit. {advice}")
        return self

    def _choose(self, paths: Array) -> Array:
        """Record the choice, and give the weights that the scored folds have there."""
        scores, scored = self.scores_, scored_folds(self.scores_)
        if (best := best_place(scores)) is None:
            fold = np.isnan(scores).sum(axis=(1, 2)).argmax()
            raise ValueError(f"scoring gave NaN on split {fold}, so no penalty can be chosen")
        simplest = within_one_error(scores, self.fold_weights_, self.Cs_, best)
        places: Any = [best if self.rule == "best" else (best[0], simplest)]
        if self.rule == "best" and not self.refit:
            places = [best_place(scores[[fold]]) for fold in scored]
        at_ratio, at_C = np.transpose(places)
        self.C_, self.C_1se_ = float(self.Cs_[at_C].mean()), float(self.Cs_[simplest])
        self.l1_ratio_ = float(self.l1_ratios_[at_ratio].mean())
        return np.asarray(paths[scored, at_ratio, at_C])

    def _finish(self, folds: Folds, chosen: Array) -> None:
        """Publish the refit, or the mean of the folds' `chosen` weights."""
        weights, result = chosen.mean(axis=0), None
        if self.refit:
            settings = replace(folds.settings[0], l1_ratio=self.l1_ratio_, verbose=self.verbose)
            # The median, unlike the mean, is zero where most folds have a zero.
            start = np.median(chosen, axis=0) if self.l1_ratio_ else weights
            fitter = Fitter(folds.whole.weighted(), settings, folds.schema)
            weights, result = fitter.solve(self.C_, start)
        self._publish(folds.classes, weights)
        self._hold(self._shape.references(folds.schema, self.C_, self.fit_intercept))
        self.result_: Any = result

    def score(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        offset: ArrayLike | None = None,
        **params: Any,
    ) -> float:
        """The value of `scoring` on these rows, or else accuracy. `params` go to the scorer."""
        check_is_fitted(self, "coef_")
        if self.scoring is None and not params:
            return self._accuracy(X, y, sample_weight, offset)
        for_scorer = self._route("score", params, sample_weight)[1]
        if not is_dask(X):
            check_row_order(X=X, y=y, sample_weight=sample_weight, **params)
        scorer = knowing(self._scorer("accuracy"), self.classes_)
        return float(scorer(WithOffset.of(self, offset), X, y, **for_scorer))

    def _upgraded(self, state: dict[str, Any]) -> dict[str, Any]:
        state = super()._upgraded(state)
        if "scores_" in state:  # It chose by accuracy, unless told otherwise.
            scores, Cs, weights = state["scores_"], state["Cs_"], np.ones(len(state["scores_"]))
            simplest = Cs[within_one_error(scores, weights, Cs, best_place(scores) or (0, 0))]
            state["scoring"] = state["scoring"] or "accuracy"
            state |= {"C_1se_": float(simplest), "fold_weights_": weights}
        return state

    def _scorer(self, default: str = LOG_LOSS) -> Any:
        if not (self.scoring is None or isinstance(self.scoring, str) or callable(self.scoring)):
            raise ValueError(f"scoring must be None, a name or a callable, not {self.scoring!r}")
        if self.scoring is None and get_config()["enable_metadata_routing"]:
            return get_scorer(default).set_score_request(sample_weight=True)
        return get_scorer(default if self.scoring is None else self.scoring)

    def _route(
        self, method: str, params: dict[str, Any], sample_weight: Any, groups: Any = None
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """The keyword arguments of the splitter and of the scorer."""
        scorer = self._scorer()
        for_splitter = {} if groups is None else {"groups": groups}
        for_scorer = {} if sample_weight is None else {"sample_weight": sample_weight}
        if get_config()["enable_metadata_routing"]:
            routed = process_routing(self, method, **for_splitter, **for_scorer, **params)
            return routed.splitter.get("split", {}), routed.scorer.score
        if params:
            raise ValueError(
                f"{method} takes {', '.join(params)} only with "
                "sklearn.set_config(enable_metadata_routing=True)"
            )
        try:
            inspect.signature(scorer).bind(None, None, None, **for_scorer)
        except TypeError as error:
            takes = ", ".join(["estimator", "X", "y", *for_scorer])
            raise ValueError(f"scoring must take ({takes}): {error}") from error
        return for_splitter, for_scorer

    def get_metadata_routing(self) -> Any:
        """How scikit-learn routes metadata to this estimator, its splitter and its scorer."""
        to_scorer = MethodMapping().add(caller="fit", callee="score")
        return (
            MetadataRouter(owner=type(self).__name__)
            .add_self_request(self)
            .add(splitter=self.cv, method_mapping=MethodMapping().add(caller="fit", callee="split"))
            .add(
                scorer=self._scorer(), method_mapping=to_scorer.add(caller="score", callee="score")
            )
        )
