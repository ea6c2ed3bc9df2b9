"""Logistic regression that chooses its penalty by cross-validation."""

import inspect
import itertools
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn import get_config
from sklearn.metrics import get_scorer
from sklearn.model_selection import check_cv
from sklearn.utils.metadata_routing import UNUSED, MetadataRouter, MethodMapping, process_routing
from sklearn.utils.validation import check_is_fitted

from fastcvx._checks import check_choice, check_reals
from fastcvx._core import threads
from fastcvx._estimator import all_or_nothing, warn_unless_converged
from fastcvx._row_order import check_row_order
from fastcvx.linear import folds
from fastcvx.linear.base import LogisticClassifier
from fastcvx.linear.data.arrays import Array, Indices
from fastcvx.linear.data.chunked.matrix import is_dask
from fastcvx.linear.data.inputs import Classes, check_offset, margin_count
from fastcvx.linear.data.labels import encode_labels
from fastcvx.linear.data.rows import Rows
from fastcvx.linear.fit import Fitter, Settings
from fastcvx.linear.losses.logistic import logistic_loss
from fastcvx.linear.path import (
    PathProgress,
    check_grid,
    check_size,
    check_values,
    first_failure,
    follow,
)
from fastcvx.linear.sums import LocalSums
from fastcvx.linear.sums.passes import Terms
from fastcvx.solvers.result import Result

# A pass of this much work, for each thread, shares out better than whole folds do.
WORK_PER_THREAD = 10_000_000


def _side_by_side(paths: int, work: float, cores: int) -> int:
    """How many paths get a thread each. The rest take turns, each with all the threads."""
    if work > WORK_PER_THREAD * cores:
        return 0
    left_over = paths % cores
    return paths - left_over if left_over == 1 else paths


class LogisticRegressionCV(LogisticClassifier):
    """`LogisticRegression` with `C` and `l1_ratio` chosen by cross-validation.

    Each fold follows a warm-started path on a view of its rows, and every fit proves its gap.

    Parameters
    ----------
    Cs : int or sequence of float, default=10
        The values of C, or a count of them, log-spaced from 1e-4 to 1e4.
    l1_ratios : sequence of float in [0, 1], default=(0.0,)
    cv : int, splitter, iterable of (train, test) or None, default=None
        An int is that many stratified folds, and None is five.
    scoring : str, callable or None, default=None
        A scikit-learn scorer, which `score` uses too. None is accuracy.
    refit : bool, default=True
        Fit all the rows at the best mean score. False averages each fold's best fit instead.
    fit_intercept, class_weight, solver, tol, max_iter, n_jobs, random_state, verbose
        As in `LogisticRegression`. "balanced" is worked out once, from all the rows.

    Attributes
    ----------
    coef_, intercept_, classes_, n_features_in_, feature_names_in_
        As in `LogisticRegression`.
    C_, l1_ratio_ : float
        The choice. Of equal scores the first in `Cs` wins, and then the first in `l1_ratios`.
    Cs_, l1_ratios_ : ndarray
    scores_, n_iter_ : ndarray of shape (n_folds, n_l1_ratios, n_Cs)
        A fold on which the score is undefined has NaN, and no part in the choice.
    coefs_paths_ : ndarray of shape (n_folds, n_l1_ratios, n_Cs, len(coef_), n_weights)
        Each fit's coefficients, followed by its intercept if there is one.
    result_ : Result or None
        That of the refit.
    """

    __metadata_request__fit: ClassVar = {"groups": UNUSED}

    def __init__(
        self,
        *,
        Cs: Any = 10,
        l1_ratios: Any = (0.0,),
        fit_intercept: bool = True,
        cv: Any = None,
        scoring: Any = None,
        refit: bool = True,
        class_weight: Any = None,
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
        self.refit = refit
        self.class_weight = class_weight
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
        check_choice("refit", self.refit, (True, False))
        common = Settings.checked(
            *(0, self.fit_intercept, self.solver, self.tol, self.max_iter),
            *(self.random_state, False),
        )
        settings = [replace(common, l1_ratio=ratio) for ratio in ratios.tolist()]
        for setting, C in itertools.product(settings, (Cs.min(), Cs.max())):
            setting.penalty(C)
        for_splitter, for_scorer = self._route("fit", params, sample_weight, groups)
        with all_or_nothing(self), threads.using(self.n_jobs):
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
            splits = folds.check_folds(splitter.split(X, strata, **for_splitter), design.rows)
            design.require_finite()
            whole = LocalSums(
                design,
                logistic_loss(len(targets.classes)),
                Terms(targets.labels, 1.0, *targets[2:]),
            )
            check_size(len(splits) * len(ratios) * len(Cs), whole)
            self.classes_, self.Cs_, self.l1_ratios_ = classes.labels, Cs, ratios
            paths, results = self._follow(whole, splits, settings)
            published = classes.published(paths)
            refusals: list[ValueError] = []
            scores = [
                self._score_fold(X, design, codes, offset, test, fold, for_scorer, refusals)
                for (_, test), fold in zip(splits, published, strict=True)
            ]
            if refusals and np.isnan(scores).all():
                raise refusals[0]
            self.scores_ = np.reshape(scores, paths.shape[:3])
            self.n_iter_ = np.reshape([result.nit for result in results], paths.shape[:3])
            shown = published[..., : design.columns + common.intercept, :]
            self.coefs_paths_ = shown.swapaxes(3, 4)
            self._choose(whole, classes, paths, settings)
        warn_unless_converged(*first_failure(Cs, results))
        if self.result_ is not None:
            warn_unless_converged(self.result_, "That was the refit.")
        return self

    def _follow(
        self, whole: LocalSums, splits: list[tuple[Indices, Indices]], settings: list[Settings]
    ) -> tuple[Array, list[Result]]:
        """Weights by fold, l1_ratio and C, and the runs in the same order."""
        shape = len(splits), len(settings)
        paths = np.empty((*shape, len(self.Cs_), whole.columns + 1, whole.width))
        tasks = list(itertools.product(*map(range, shape)))

        def run(task: tuple[int, ...]) -> list[Result]:
            data = folds.training_rows(whole, splits[task[0]][0], task[0])
            problem = Fitter(data.counted(), settings[task[1]], self._schema)
            paths[task], results = follow(problem, self.Cs_, progress)
            for result in results:
                result.x = None
            return results

        with PathProgress(self.verbose, len(tasks) * len(self.Cs_)) as progress:
            side_by_side = _side_by_side(len(tasks), whole.work, threads.thread_count(self.n_jobs))
            runs = threads.map_blocks(run, tasks[:side_by_side])
            runs += map(run, tasks[side_by_side:])
        return paths, list(itertools.chain(*runs))

    def _score_fold(
        self,
        X: Any,
        design: Rows,
        codes: NDArray[np.int32],
        offset: Array | None,
        rows: Indices,
        paths: Array,
        params: dict[str, Any],
        refusals: list[ValueError],
    ) -> Array:
        paths = paths.reshape(-1, *paths.shape[2:])
        params = {name: folds.per_row(value, len(codes), rows) for name, value in params.items()}
        codes, offset = codes[rows], None if offset is None else offset[rows]
        if (weights := params.get("sample_weight")) is not None:
            weights = check_reals("sample_weight", weights, rows.shape, least=0)
            if not weights.any():
                return np.full(len(paths), np.nan)
        scoring = self.scoring or "accuracy"
        if scoring in ("accuracy", "neg_log_loss") and set(params) <= {"sample_weight"}:
            held_out = design.take(rows)
            return folds.scores_by_margins(scoring, held_out, codes, offset, paths, weights)
        scorer = folds.knowing(self._scorer(), self.classes_)
        if (present := np.count_nonzero(np.bincount(codes, weights))) < len(self.classes_):
            scorer = folds.or_nan(scorer, int(present), refusals)
        given = folds.WithOffset.of(self, offset), folds.take_rows(X, design, rows)
        return np.array(folds.scores_by_scorer(scorer, *given, self.classes_[codes], paths, params))

    def _choose(
        self, whole: LocalSums, classes: Classes, paths: Array, settings: list[Settings]
    ) -> None:
        # With C as the slow axis, ties go to the first C. A fold with no score at all is left
        # out, and otherwise a score of NaN never wins.
        scores = self.scores_.swapaxes(1, 2).reshape(len(paths), -1)
        scored = np.flatnonzero(~np.isnan(scores).all(axis=1))
        scores = scores[scored].sum(axis=0, keepdims=True) if self.refit else scores[scored]
        if not len(scored) or np.isnan(scores).all():
            fold = np.isnan(self.scores_).sum(axis=(1, 2)).argmax()
            raise ValueError(f"scoring gave NaN on split {fold}, so no penalty can be chosen")
        at_C, at_ratio = np.divmod(np.nanargmax(scores, axis=1), len(settings))
        self.C_ = float(self.Cs_[at_C].mean())
        self.l1_ratio_ = float(self.l1_ratios_[at_ratio].mean())
        best = paths[scored, at_ratio, at_C]
        weights, result = best.mean(axis=0), None
        if self.refit:
            problem = Fitter(
                whole.weighted(),
                replace(settings[at_ratio[0]], verbose=self.verbose),
                self._schema,
            )
            # The median, unlike the mean, is zero where most folds have a zero.
            start = np.median(best, axis=0) if self.l1_ratio_ else weights
            weights, result = problem.solve(self.C_, start)
        self._publish(classes, weights)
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
        """The value of `scoring` on these rows. `params` are routed to the scorer."""
        check_is_fitted(self, "coef_")
        if self.scoring is None and not params:
            return self._accuracy(X, y, sample_weight, offset)
        for_scorer = self._route("score", params, sample_weight)[1]
        if not is_dask(X):
            check_row_order(X=X, y=y, sample_weight=sample_weight, **params)
        scorer = folds.knowing(self._scorer(), self.classes_)
        return float(scorer(folds.WithOffset.of(self, offset), X, y, **for_scorer))

    def _scorer(self) -> Any:
        if not (self.scoring is None or isinstance(self.scoring, str) or callable(self.scoring)):
            raise ValueError(f"scoring must be None, a name or a callable, not {self.scoring!r}")
        if self.scoring is None and get_config()["enable_metadata_routing"]:
            return get_scorer("accuracy").set_score_request(sample_weight=True)
        return get_scorer("accuracy" if self.scoring is None else self.scoring)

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
