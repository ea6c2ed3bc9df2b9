import itertools
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import logsumexp, softmax
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV

import fastcvx as fc
from fastcvx.chain.training import working_set

K, D, LONGEST = 3, 4, 4
NO_RETURN = [pair for pair in itertools.product([None, 0, 1, 2], repeat=2) if pair != (2, 0)]
NO_RETURN.remove((None, 2))


def small_data(seed=0, count=12):
    """Labels that keep to NO_RETURN, and features that some labels never have."""
    rng = np.random.default_rng(seed)
    y = [[0, 1, 2, 2]] + [sorted([0, *rng.integers(K, size=rng.integers(4))]) for _ in range(count)]
    X = [(rng.normal(size=(len(labels), D)) + np.eye(K, D)[labels]) for labels in y]
    return [x * (np.eye(K, D, 1) == 0)[labels] for x, labels in zip(X, y, strict=True)], y


def tagging_data(count=300, n_labels=9, n_words=400):
    """Dicts with frequent and rare features."""
    rng = np.random.default_rng(0)
    X, y = [], []
    for length in rng.integers(1, 12, count):
        words = rng.zipf(1.3, length + 1) % n_words
        noise = rng.integers(n_labels, size=length) * (rng.random(length) < 0.1)
        y.append(((words[1:] + (words[:-1] == 1) + noise) % n_labels).tolist())
        X.append(
            [{"w": str(b), "-1": str(a), "2": f"{a} {b}"} for a, b in itertools.pairwise(words)]
        )
    return X, y


class Enumerated:
    """The objective of `model`, from the feature vector of every labelling."""

    def __init__(self, model, X, y, weights=None):
        self.model = model
        self.weights = model.C * (np.ones(len(X)) if weights is None else weights)
        self.paths = [self.allowed_paths(len(x)) for x in X]
        self.truths = np.array([self.features(*pair) for pair in zip(X, y, strict=True)])
        self.tables = [
            np.array([self.features(x, path) for path in paths])
            for x, paths in zip(X, self.paths, strict=True)
        ]
        self.open = np.ones(self.truths.shape[1], bool)
        if not model.all_possible_states:
            seen = sum(self.features(abs(x), labels) for x, labels in zip(X, y, strict=True))
            self.open[: LONGEST * K * D] = seen[: LONGEST * K * D] > 0

    def allowed_paths(self, length):
        allowed = self.model.allowed_transitions
        return [
            path
            for path in itertools.product(range(K), repeat=length)
            if allowed is None or set(itertools.pairwise([None, *path, None])) <= set(allowed)
        ]

    def features(self, x, path):
        coef, bigrams, biases = (
            np.zeros((LONGEST, K, D)),
            np.zeros((LONGEST, K, K)),
            np.zeros((3, K)),
        )
        for t, label in enumerate(path):
            coef[t * self.model.position_weights, label] += x[t]
            biases[0, label] += 1
            if t:
                bigrams[(t - 1) * self.model.position_weights, path[t - 1], label] += 1
        biases[1, path[0]] = biases[2, path[-1]] = 1
        return np.r_[coef.ravel(), bigrams.ravel(), biases.ravel() * self.model.fit_intercept]

    def theta(self):
        model, coef, bigrams = self.model, np.zeros((LONGEST, K, D)), np.zeros((LONGEST, K, K))
        for t, part in enumerate(model.coef_ if model.position_weights else [model.coef_]):
            coef[t] = part.toarray() if sparse.issparse(part) else part
        bigrams[: LONGEST - 1 if model.position_weights else 1] = model.transition_
        return np.r_[coef.ravel(), bigrams.ravel(), model.intercept_, model.start_, model.end_]

    def smooth(self, theta):
        l2 = 1 - self.model.l1_ratio
        value, gradient = l2 * theta @ theta / 2, l2 * theta
        for weight, table, truth in zip(self.weights, self.tables, self.truths, strict=True):
            scores = (table - truth) @ theta
            odds = np.exp(scores - scores.max())
            value += weight * (scores.max() + np.log(odds.sum()))
            gradient += weight * (odds @ table / odds.sum() - truth)
        return value, gradient

    def value(self):
        return self.smooth(self.theta())[0] + self.model.l1_ratio * abs(self.theta()).sum()

    def optimum(self):
        def split(parts):
            value, gradient = self.smooth(np.subtract(*parts.reshape(2, -1)))
            l1 = self.model.l1_ratio
            return value + l1 * parts.sum(), np.r_[l1 + gradient, l1 - gradient]

        bounds = [(0, None if is_open else 0) for is_open in self.open] * 2
        options = {"ftol": 1e-15, "gtol": 1e-9}
        return minimize(split, np.zeros(len(bounds)), jac=True, bounds=bounds, options=options).fun


def assert_same_optimum(*models):
    results = [model.result_ for model in models]
    assert max(r.fun - r.gap for r in results) <= min(r.fun for r in results) * (1 + 1e-12)


SETTINGS = [
    {},
    {"fit_intercept": False, "C": 10},
    {"allowed_transitions": NO_RETURN},
    {"all_possible_states": False},
    {"l1_ratio": 0.5},
    {"l1_ratio": 0.3, "all_possible_states": False, "allowed_transitions": NO_RETURN},
]
QUASI_NEWTON_ONLY = [
    {"l1_ratio": 1, "C": 3},
    {"position_weights": True},
    {"position_weights": True, "l1_ratio": 0.5, "all_possible_states": False},
]


@pytest.mark.parametrize(
    "options", SETTINGS + QUASI_NEWTON_ONLY + [{**s, "solver": "dual"} for s in SETTINGS], ids=str
)
def test_reaches_the_enumerated_optimum_and_never_overstates_its_bound(options, each_build):
    X, y = small_data()
    weights = np.random.default_rng(1).uniform(0.2, 3, len(X))
    model = fc.ChainCRF(tol=1e-7, **options).fit(X, y, sample_weight=weights)
    reference = Enumerated(model, X, y, weights)
    optimum = reference.optimum()
    assert model.result_.fun == pytest.approx(reference.value(), rel=1e-12)
    assert model.result_.fun == pytest.approx(optimum, rel=1e-7)
    assert not reference.theta()[~reference.open].any()
    assert model.result_.fun - model.result_.gap <= optimum * (1 + 1e-12)
    for max_iter in 0, 1, 2:
        with pytest.warns(ConvergenceWarning, match="max_iter"):
            model.set_params(max_iter=max_iter).fit(X, y, sample_weight=weights)
        assert not model.result_.success
        assert model.result_.fun == pytest.approx(reference.value(), rel=1e-12)
        assert 0 <= model.result_.fun - model.result_.gap <= optimum


@settings(derandomize=True, deadline=None, max_examples=25)
@given(
    seed=st.integers(0, 1000),
    C=st.sampled_from([1e-4, 0.1, 30]),
    l1_ratio=st.sampled_from([0, 0.9, 1]),
    positions=st.booleans(),
    allowed=st.sampled_from([None, NO_RETURN]),
)
def test_every_prediction_equals_enumeration(seed, C, l1_ratio, positions, allowed):
    X, y = small_data(seed, 4)
    model = fc.ChainCRF(
        C=C, l1_ratio=l1_ratio, position_weights=positions, allowed_transitions=allowed
    ).fit(X, y)
    reference = Enumerated(model, X, y)
    assert model.result_.fun == pytest.approx(reference.value(), rel=1e-10)
    answers = model.predict_marginals(X), model.predict_nbest(X, 5), model.predict(X, lexicon=y)
    for s, (probabilities, ranked, word) in enumerate(zip(*answers, strict=True)):
        paths, scores = reference.paths[s], reference.tables[s] @ reference.theta()
        expected = np.einsum("p,ptk->tk", softmax(scores), np.eye(K)[np.array(paths)])
        np.testing.assert_allclose(probabilities, expected, rtol=1e-9)
        np.testing.assert_allclose([v for _, v in ranked], np.sort(scores)[::-1][:5], atol=1e-10)
        listed = [score for path, score in zip(paths, scores, strict=True) if list(path) in y]
        assert scores[paths.index(tuple(word))] == pytest.approx(max(listed), abs=1e-10)


@pytest.mark.parametrize("solver", ["lbfgs", "dual"])
def test_scores_too_large_for_probabilities(solver, each_build):
    """A warm start whose scores force logarithms, yet which is better than zero."""
    y = [[0, 1, 2, 2], [0, 0, 1], [1, 2, 1, 0]] * 3
    X = [np.eye(K, D)[labels] for labels in y] + [np.eye(K, D)[[0, 2, 0]] * [1, 1, 1, 0]]
    y = [*y, [0, 2, 2]]
    model = fc.ChainCRF(C=1e5, allowed_transitions=NO_RETURN, solver=solver, warm_start=True)
    with pytest.warns(ConvergenceWarning):
        model.set_params(max_iter=0).fit(X, y, sample_weight=[1] * 9 + [1e-3])
    model.coef_ = 300 * np.eye(K, D)
    with pytest.warns(ConvergenceWarning):
        model.fit(X, y, sample_weight=[1] * 9 + [1e-3])
    reference = Enumerated(model, X, y, np.array([1] * 9 + [1e-3]))
    assert abs(model.coef_).max() > 100
    assert model.result_.fun == pytest.approx(reference.value(), rel=1e-10)
    model.set_params(max_iter=None).fit(X, y, sample_weight=[1] * 9 + [1e-3])
    assert model.result_.fun == pytest.approx(reference.optimum(), rel=1e-4)


@pytest.mark.parametrize("n_features", [5, 200])
def test_sequences_of_one_are_multinomial_regression(n_features):
    rng = np.random.default_rng(0)
    Z = rng.normal(size=(1500, n_features)) * rng.uniform(0.1, 3, n_features) + 1
    labels = (Z[:, :4] + rng.gumbel(size=(1500, 4))).argmax(axis=1)
    model = fc.ChainCRF(fit_intercept=False, tol=1e-10).fit(list(Z[:, None]), labels[:, None])
    peer = LogisticRegression(fit_intercept=False, solver="newton-cg", tol=1e-10).fit(Z, labels)
    np.testing.assert_allclose(model.coef_, peer.coef_, atol=1e-4)


@pytest.mark.parametrize(
    "options", [{}, {"all_possible_states": False}, {"l1_ratio": 0.5}], ids=str
)
def test_solvers_agree_on_sparse_features(options, each_build):
    X, y = tagging_data()
    models = [fc.ChainCRF(solver=s, tol=1e-6, **options).fit(X, y) for s in ("lbfgs", "dual")]
    assert_same_optimum(*models)
    assert models[1].n_iter_ < 20


def test_the_dual_hands_over_when_it_is_slow():
    X, y = small_data()
    X = [x + 30 for x in X]
    assert_same_optimum(*(fc.ChainCRF(C=100, solver=s).fit(X, y) for s in ("lbfgs", "dual")))


@pytest.mark.parametrize("values", [[1], [False, False, True], [0, 0, 0, 2.5], [-1, 0, 1, 0.5]])
def test_agrees_with_crfsuite(tmp_path, values):
    crfsuite = pytest.importorskip("pycrfsuite")
    (X, y), rng = tagging_data(100), np.random.default_rng(0)
    for features in itertools.chain.from_iterable(X):
        features[f"v{rng.integers(5)}"] = values[rng.integers(len(values))]
    y = [list(map(str, labels)) for labels in y]
    params = {"c1": 0.1, "c2": 0.2, "feature.possible_transitions": True, "epsilon": 1e-7}
    trainer = crfsuite.Trainer(params={**params, "delta": 1e-10}, verbose=False)
    for pair in zip(X, y, strict=True):
        trainer.append(*pair)
    trainer.train(str(tmp_path / "model"))
    model = fc.ChainCRF(C=2, l1_ratio=0.2, fit_intercept=False, all_possible_states=False, tol=1e-7)
    loss = trainer.logparser.last_iteration["loss"]
    assert model.fit(X, y).result_.fun == pytest.approx(2 * loss, rel=1e-6)


def test_dense_sparse_and_dict_rows_give_the_same_model():
    X, y = small_data()
    dicts = [[{f"x{j}": value for j, value in enumerate(row)} for row in x] for x in X]
    forms = X, list(map(sparse.csr_array, X)), dicts
    models = [fc.ChainCRF(tol=1e-10).fit(form, y) for form in forms]
    assert_same_optimum(*models)
    for model, form in zip(models, forms, strict=True):
        expected = np.vstack(models[0].predict_marginals(X))
        np.testing.assert_allclose(np.vstack(model.predict_marginals(form)), expected, atol=1e-4)
    unseen = [[{**row, "new": "a", "also new": 3} for row in x] for x in dicts]
    assert models[2].predict_nbest(unseen, 2) == models[2].predict_nbest(dicts, 2)


@pytest.mark.parametrize(
    "options", [{}, {"all_possible_states": False}, {"l1_ratio": 0.5}], ids=str
)
@pytest.mark.parametrize(("shift", "unit"), [(0, 1e-6), (0, 1e6), (1.7e9, 1e6)])
def test_a_column_in_any_units(shift, unit, options):
    X, y = small_data(count=60)
    extra = [np.random.default_rng(i).normal(size=len(x)) + y[i] for i, x in enumerate(X)]
    wide = [np.c_[x, shift + unit * column] for x, column in zip(X, extra, strict=True)]
    result = fc.ChainCRF(**options).fit(wide, y).result_
    assert result.success
    assert result.fun - result.gap <= fc.ChainCRF(**options).fit(X, y).result_.fun


def test_weights_are_repeats():
    X, y = small_data()
    counts = np.arange(len(X)) % 3
    repeats = np.repeat(np.arange(len(X)), counts)
    assert_same_optimum(
        fc.ChainCRF().fit(X, y, sample_weight=counts),
        fc.ChainCRF().fit([X[i] for i in repeats], [y[i] for i in repeats]),
    )


@pytest.mark.parametrize("options", [{"solver": "lbfgs"}, {"solver": "dual"}, {"l1_ratio": 1}])
def test_a_warm_start_is_quicker_and_a_refit_is_fresh(options):
    X, y = tagging_data()
    cold = fc.ChainCRF(**options).fit(X, y)
    model = fc.ChainCRF(C=0.99, warm_start=True, **options).fit(X, y).set_params(C=1).fit(X, y)
    assert model.n_iter_ < cold.n_iter_
    assert_same_optimum(model, cold)
    np.testing.assert_array_equal(model.set_params(warm_start=False).fit(X, y).coef_, cold.coef_)


@pytest.mark.parametrize("options", [{"solver": "lbfgs"}, {"solver": "dual"}, {"l1_ratio": 1}])
def test_the_same_bits_on_any_number_of_threads(options):
    X, y = tagging_data(2000, n_words=12)
    one, two = (fc.ChainCRF(n_jobs=n, C=0.1, tol=1e-2, **options).fit(X, y) for n in (1, 2))
    np.testing.assert_array_equal(one.coef_, two.coef_)
    np.testing.assert_array_equal(*(np.vstack(m.predict_marginals(X)) for m in (one, two)))


def test_one_long_sequence():
    rng = np.random.default_rng(0)
    labels = np.cumsum(rng.random(5000) < 0.05) % 2
    x = (labels + rng.normal(size=5000))[:, None]
    model = fc.ChainCRF().fit([x], [labels])
    scores, forward = x @ model.coef_.T + model.intercept_, model.start_
    for row in scores[:-1]:
        forward = np.logaddexp.reduce((forward + row)[:, None] + model.transition_)
    loss = logsumexp(forward + scores[-1] + model.end_) - scores[np.arange(5000), labels].sum()
    loss -= model.transition_[labels[:-1], labels[1:]].sum()
    loss -= model.start_[labels[0]] + model.end_[labels[-1]]
    parts = model.coef_, model.transition_, model.intercept_, model.start_, model.end_
    assert model.result_.fun == pytest.approx(loss + sum((p**2).sum() for p in parts) / 2)


def test_marginals_of_lengths_0_1_and_2_in_one_batch():
    X, y = small_data()
    model, batch = fc.ChainCRF().fit(X, y), [X[0][:length] for length in (0, 1, 2, 0)]
    for x, together in zip(batch, model.predict_marginals(batch), strict=True):
        assert together.shape == (len(x), K)
        np.testing.assert_allclose(together, model.predict_marginals([x])[0], rtol=1e-12)
    assert model.predict_marginals([]) == []
    huge = np.vstack(model.predict_marginals([1e90 * x for x in X]))
    np.testing.assert_allclose(huge.sum(axis=1), 1)


def test_marginals_without_a_feasible_path():
    model = fc.ChainCRF(allowed_transitions=[(None, "a"), ("a", "b"), ("b", None)])
    with pytest.raises(NotFittedError):
        model.predict_marginals([np.eye(2)])
    model.fit([np.eye(2)], ["ab"])
    np.testing.assert_allclose(model.predict_marginals([np.ones((2, 2))])[0], np.eye(2))
    with pytest.raises(ValueError, match=r"X\[1\] has no feasible path"):
        model.predict_marginals([np.ones((2, 2)), np.ones((3, 2))])


def test_works_with_scikit_learn_and_pickle():
    X, y = tagging_data(60)
    search = GridSearchCV(clone(fc.ChainCRF()), {"C": [1e-3, 3]}, cv=2).fit(X, y)
    assert search.best_params_ == {"C": 3}
    assert pickle.loads(pickle.dumps(search.best_estimator_)).predict(X) == search.predict(X)


@pytest.mark.parametrize("options", [{"solver": "lbfgs"}, {"solver": "dual"}, {"l1_ratio": 0.5}])
def test_an_unreachable_tolerance_ends(options, recwarn):
    result = fc.ChainCRF(tol=0, **options).fit(*small_data()).result_
    assert result.gap < 1e-10
    assert result.success == (not recwarn.list)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"C": 0}, "C must be"),
        ({"C": np.inf}, "C must be"),
        ({"C": 1e300}, "C times the largest sample_weight"),
        ({"l1_ratio": 1.5}, "l1_ratio must be"),
        ({"solver": "newton"}, "solver must be"),
        ({"solver": "dual", "l1_ratio": 1}, "solver='dual' takes neither"),
        ({"solver": "dual", "position_weights": True}, "solver='dual' takes neither"),
        ({"tol": -1}, "tol must be"),
        ({"random_state": "a"}, "random_state must be"),
    ],
)
def test_bad_settings(options, message):
    with pytest.raises(ValueError, match=message):
        fc.ChainCRF(**options).fit(*small_data())


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"all_possible_states": False, "fit_intercept": False, "l1_ratio": 1},
        {"position_weights": True, "C": 0.3},
        {"C": 0.01, "tol": 1e-9},
    ],
)
def test_working_sets_reach_the_optimum_of_all_weights(options, monkeypatch):
    X, y = tagging_data(60)
    X = [[{**features, "size": len(features["2"]) / 4} for features in x] for x in X]
    model = fc.ChainCRF(**{"l1_ratio": 0.9, "solver": "lbfgs", "tol": 1e-5, **options})
    weights = 1 + np.arange(len(X)) % 3
    monkeypatch.setattr(working_set, "MIN_SIZE", np.inf)
    plain = clone(model).fit(X, y, weights).result_
    for name, value in ("MIN_SIZE", 0), ("SMALL_SHARE", 1), ("FIRST_STEPS", 1):
        monkeypatch.setattr(working_set, name, value)
    found = model.fit(X, y, weights).result_
    assert found.fun - found.gap <= plain.fun and plain.fun - plain.gap <= found.fun
    with pytest.warns(ConvergenceWarning):
        short = model.set_params(max_iter=4).fit(X, y, weights).result_
    assert short.fun - short.gap <= plain.fun < short.fun
