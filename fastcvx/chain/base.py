"""What the chain estimators share: everything but the objective and its solver."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from fastcvx._checks import (
    check_choice,
    check_number,
    check_sample_weight,
    check_seed,
    check_stopping,
)
from fastcvx._core import threads
from fastcvx._estimator import all_or_nothing, warn_unless_converged
from fastcvx._row_order import check_row_order
from fastcvx.chain.data import labels as label_codes
from fastcvx.chain.data.batch import as_list, stack
from fastcvx.chain.data.constraints import allowed_table, check_allowed
from fastcvx.chain.data.feature_map import apply_map, fit_map
from fastcvx.chain.data.features import encode_dicts, holds_dicts
from fastcvx.chain.data.problem import LARGE, Problem
from fastcvx.chain.data.weights import Weights
from fastcvx.chain.inference.lexicon import best_words
from fastcvx.chain.inference.nbest import nbest
from fastcvx.chain.scores import Scores, no_path
from fastcvx.solvers.loop import Goal, Run, run
from fastcvx.solvers.objective import Iterates, Objective, Vector
from fastcvx.solvers.result import Result
from fastcvx.solvers.status import Ending, Status

# The slowest pace that counts as progress halves the gap in this many iterations. Proofs of pure L1
# and of the hinge take thousands in all.
HORIZON = 2**11

Solved = tuple[Run, dict[str, Any]]


@dataclass(kw_only=True, eq=False, repr=False)
class ChainModel(BaseEstimator):
    """A linear model of label sequences. A subclass gives `_check_settings` and `_solve`."""

    C: float = 1.0
    fit_intercept: bool = True
    position_weights: bool = False
    feature_map: Any = None
    allowed_transitions: Any = None
    all_possible_states: bool = True
    solver: str = "auto"
    tol: float | None = None
    max_iter: int | None = None
    warm_start: bool = False
    n_jobs: int | None = None
    random_state: Any = 0
    verbose: bool | int | None = None

    _default_tol: ClassVar[float]
    _label_major = False  # See `Layout`.

    def _check_settings(self) -> None:
        """Refuse bad values of the subclass's own parameters."""
        raise NotImplementedError

    def _solve(self, problem: Problem, x0: Vector, tol: float, rng: Generator) -> Solved:
        """Minimise from `x0`, through `_run`. The dict has further entries for `result_`."""
        raise NotImplementedError

    def _run(
        self, objective: Objective, iterates: Iterates, goal: Goal, done: int = 0, **options: Any
    ) -> Run:
        """The loop, for a fit that has already made `done` iterations."""
        options["max_iter"] = None if self.max_iter is None else self.max_iter - done
        ended = run(objective, iterates, goal, verbose=self.verbose, horizon=HORIZON, **options)
        if ended.ending.status is Status.MAX_ITER:
            return replace(ended, ending=Ending(Status.MAX_ITER, str(self.max_iter)))
        return ended

    def fit(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : list of sequences
            Each is a dense or sparse matrix of shape (length, n_features), or a list with a
            feature dict for each position.
        y : list of sequences
            The hashable labels of each sequence. A str is a sequence of characters.
        sample_weight : array of shape (n_sequences,), optional
            A weight of 2 counts a sequence twice, and 0 leaves it out.

        Returns
        -------
        self
        """
        for name in ("fit_intercept", "position_weights", "all_possible_states", "warm_start"):
            check_choice(name, getattr(self, name), (False, True))
        check_number("C", self.C)
        self._check_settings()
        tol = check_stopping(self.tol, self.max_iter, self._default_tol)
        check_row_order(X=X, y=y, sample_weight=sample_weight)
        with all_or_nothing(self), threads.using(self.n_jobs):
            earlier = None
            if self.warm_start and hasattr(self, "coef_"):
                earlier = Weights.of(self), self.classes_, self.vocabulary_
            problem = self._problem(as_list("X", X), y, sample_weight)
            x0 = np.zeros(problem.layout.size)
            if earlier:
                self._carry_over(problem, x0, *earlier)
            rng = np.random.default_rng(check_seed(self.random_state))
            ended, entries = self._solve(problem, x0, tol, rng)
            if ended.ending.status is Status.STALLED:
                ended = replace(ended, ending=ended.ending.adding(self._diagnosis(problem)))
            self._store(problem, Result(ended.result(), **entries))
            warn_unless_converged(self.result_)
        return self

    def predict(self, X: Any, lexicon: Any = None) -> list[Any]:
        """The best labels of each sequence.

        Parameters
        ----------
        X : list of sequences
            Of the kind given to `fit`. Dict keys that training never saw are ignored.
        lexicon : iterable of label sequences, optional
            Choose the best of these words. A sequence for which no word has the right length,
            known labels and allowed transitions gets its best labels as without a lexicon.

        Returns
        -------
        list
            A str for each sequence if `y` held strs, or else a list of labels.
        """
        with threads.using(self.n_jobs):
            scores = self._scores(X)
            codes = scores.best_paths()
            if lexicon is not None:
                listed = label_codes.encode_lexicon(lexicon, label_codes.class_list(self.classes_))
                words = best_words(*scores.tables(), *listed)
                for start, word in zip(scores.batch.starts.tolist(), words, strict=False):
                    if word is not None:
                        codes[start : start + len(word)] = word
        return self._decode(codes, scores.batch.lengths)

    def predict_nbest(self, X: Any, n: int) -> list[list[tuple[Any, float]]]:
        """The `n` best labellings of each sequence.

        Parameters
        ----------
        X : list of sequences
        n : int

        Returns
        -------
        list
            For each sequence a list of ``(labels, score)``, best first. It is shorter than `n` if
            there are fewer paths.
        """
        with threads.using(self.n_jobs):
            scores = self._scores(X)
            found = nbest(*scores.tables(), n)
        if not found:
            return []
        for s, (paths, _) in enumerate(found):
            if not len(paths):
                raise no_path(s)
        codes = np.concatenate([paths.ravel() for paths, _ in found])
        lengths = np.repeat(scores.batch.lengths, [len(paths) for paths, _ in found])
        labels = iter(self._decode(codes, lengths))
        return [[(next(labels), total) for total in totals.tolist()] for _, totals in found]

    def score(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> float:
        """The share of positions that `predict` labels correctly.

        Parameters
        ----------
        X, y : list of sequences
        sample_weight : array of shape (n_sequences,), optional
            The weight of each position of a sequence.

        Returns
        -------
        float
        """
        check_row_order(X=X, y=y, sample_weight=sample_weight)
        with threads.using(self.n_jobs):
            scores = self._scores(X)
            codes, lengths = scores.best_paths(), scores.batch.lengths
        y = label_codes.label_lists(y, lengths)
        truth = label_codes.encode(y, self.classes_)
        if truth.size and truth.min() < 0:
            label_codes.check_labels(y, range(len(y)))
        weights = np.repeat(_sequence_weights(sample_weight, lengths), lengths)
        return float(np.average(codes == truth, weights=weights / weights.max()))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.input_tags.two_d_array = False
        return tags

    def _problem(self, X: list[Any], y: Any, sample_weight: ArrayLike | None) -> Problem:
        """Check the training set, and set the attributes that describe it."""
        self.vocabulary_: dict[str, int] | None
        self.__dict__.pop("feature_names_in_", None)
        dicts = holds_dicts(X)
        as_crfsuite = dicts and not self.all_possible_states and self.feature_map is None
        if dicts:
            batch, self.vocabulary_ = encode_dicts(X, keep_zeros=as_crfsuite)
        else:
            batch, self.vocabulary_ = stack(X, keep_dense=self.feature_map is not None), None
            if (names := _column_names(X, None)) is not None:
                self.feature_names_in_ = np.array(names, object)
        y = label_codes.label_lists(y, batch.lengths)
        weights = _sequence_weights(sample_weight, batch.lengths)
        used = (weights > 0) & (batch.lengths > 0)
        kept = np.flatnonzero(used)
        self.n_features_in_ = batch.n_features
        self.classes_: NDArray[Any] = label_codes.find_classes(y, used)
        y = [y[s] for s in kept.tolist()]
        self.text_labels_ = all(isinstance(labels, str) for labels in y)
        batch, labels = batch.keep(used), label_codes.encode(y, self.classes_)
        classes = label_codes.class_list(self.classes_)
        self.allowed_ = allowed_table(self.allowed_transitions, classes)
        check_allowed(self.allowed_, batch, labels, classes, kept)
        self.feature_map_ = None
        if self.feature_map is not None:
            self.feature_map_ = fit_map(self.feature_map, batch, labels)
            batch = apply_map(self.feature_map_, batch)
        return Problem.build(
            batch,
            labels,
            weights[used],
            kept,
            self.allowed_,
            C=float(self.C),
            fit_intercept=bool(self.fit_intercept),
            position_weights=bool(self.position_weights),
            all_possible_states=bool(self.all_possible_states),
            as_crfsuite=as_crfsuite,
            label_major=self._label_major,
        )

    def _carry_over(
        self,
        problem: Problem,
        x0: Vector,
        earlier: Weights,
        classes: NDArray[Any],
        vocabulary: dict[str, int] | None,
    ) -> None:
        """Fill `x0` with the earlier weights of the labels and features that are still there."""
        layout = problem.layout
        positions, features = np.divmod(problem.features, max(problem.n_features, 1))
        if vocabulary is not None and self.vocabulary_ is not None and self.feature_map is None:
            columns = np.empty(problem.n_features, np.int64)
            columns[list(self.vocabulary_.values())] = [
                vocabulary.get(name, -1) for name in self.vocabulary_
            ]
            features = columns[features]
        elif earlier.n_features != problem.n_features:
            return
        labels = label_codes.encode([label_codes.class_list(self.classes_)], classes)
        old_label, old_feature = labels >= 0, (features >= 0) & (features < earlier.n_features)
        if earlier.n_features:
            positions = np.minimum(positions, len(earlier.coef) - 1)
            unary = earlier.unary(positions, features * old_feature)[:, labels * old_label]
            unary = unary * old_feature[:, None] * old_label
            layout.put_unary(x0, unary if isinstance(unary, np.ndarray) else unary.tocsr())
        tables = np.minimum(np.arange(layout.n_tables), len(earlier.transition) - 1)
        transition = earlier.transition[np.ix_(tables, labels, labels)]
        layout.transition(x0)[:, :, : len(labels)] = transition * np.outer(old_label, old_label)
        layout.biases(x0)[:, : len(labels)] = earlier.biases[:, labels] * old_label
        layout.project(x0)

    def _diagnosis(self, problem: Problem) -> str:
        """What to change about a fit that has stalled."""
        large = problem.squares[: problem.layout.n_columns] > LARGE * problem.row_costs.sum()
        columns = np.unique(problem.features[large] % max(problem.n_features, 1)).tolist()
        names = list(self.vocabulary_ or getattr(self, "feature_names_in_", {}))
        if not columns:
            return "; rounding limits the proof, so raise tol or lower C"
        if names and self.feature_map_ is None:
            columns = [names[column] for column in columns]
        return (
            f"; columns {columns!r:.200} are too large for a proof in float64, "
            "so centre and scale them, and drop any that nearly repeats another"
        )

    def _store(self, problem: Problem, result: Result) -> None:
        weights, flat = Weights.unpack(
            problem.layout, result.x, problem.features, problem.n_positions, problem.n_features
        )
        self.coef_ = weights.coef if self.position_weights else weights.coef[0]
        self.transition_ = weights.transition if self.position_weights else weights.transition[0]
        self.intercept_, self.start_, self.end_ = weights.biases
        result.x = flat
        self.result_ = result
        self.n_iter_ = result.nit

    def _scores(self, X: Any) -> Scores:
        """The scores of `X` under the fitted attributes. Call it inside `threads.using`."""
        check_is_fitted(self, "coef_")
        if not isinstance(self.classes_, np.ndarray) or self.classes_.ndim != 1:
            raise ValueError("classes_ must be a 1-D array")
        weights, X = Weights.of(self), as_list("X", X)
        allowed, count = np.asarray(self.allowed_, bool), len(self.classes_)
        if allowed.shape != (count + 1, count + 1) or not count:
            raise ValueError(f"allowed_ has shape {allowed.shape}, but there are {count} classes")
        if self.vocabulary_ is not None:
            batch = encode_dicts(X, self.vocabulary_)[0]
        elif holds_dicts(X):
            raise ValueError("X holds feature dicts, but the model was fitted on matrices")
        else:
            batch = stack(X, self.n_features_in_, keep_dense=self.feature_map_ is not None)
            if hasattr(self, "feature_names_in_"):
                _column_names(X, list(self.feature_names_in_))
        if self.feature_map_ is not None:
            batch = apply_map(self.feature_map_, batch)
        return Scores(batch, weights, allowed)

    def _decode(self, codes: Any, lengths: Any) -> list[Any]:
        return label_codes.decode(codes, lengths, self.classes_, self.text_labels_)


def _sequence_weights(sample_weight: ArrayLike | None, lengths: Any) -> Vector:
    """A weight for each sequence, such that some position counts."""
    if not lengths.any():
        raise ValueError(
            "X has no positions: " + ("every sequence" if len(lengths) else "it") + " is empty"
        )
    weights = check_sample_weight(sample_weight, len(lengths))
    if weights is not None and not weights[lengths > 0].any():
        raise ValueError("sample_weight is zero for every sequence that is not empty")
    return np.ones(len(lengths)) if weights is None else weights


def _column_names(X: list[Any], names: list[Any] | None) -> list[Any] | None:
    """The column names that all data frames in `X` must share, if they are strings."""
    for i, x in enumerate(X):
        if hasattr(x, "columns") and len(x) and all(isinstance(name, str) for name in x.columns):
            if names is not None and list(x.columns) != names:
                raise ValueError(f"X[{i}] has columns {list(x.columns)!r:.80}, not {names!r:.80}")
            names = list(x.columns)
    return names
