"""The SVM's solvers against the same problem written out as a quadratic program."""

import functools
import itertools
import signal
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rapidfuzz.distance import Hamming, Levenshtein
from scipy import optimize, sparse
from sklearn.exceptions import ConvergenceWarning

import fastcvx as fc
from fastcvx.chain.training import search

DISTANCES = {"edit": Levenshtein.distance, "hamming": Hamming.distance}
NO_C_AFTER_A = [
    pair for pair in itertools.product([None, 0, 1, 2], repeat=2) if pair not in [(0, 2), (2, None)]
]
VARIANTS = {
    "plain": {},
    "hamming": {"loss": "hamming"},
    "no intercept": {"fit_intercept": False},
    "positions": {"position_weights": True},
    "seen pairs": {"all_possible_states": False},
    "constraints": {"allowed_transitions": NO_C_AFTER_A},
}


def sequences(count, length, labels, features, seed=0):
    rng = np.random.default_rng(seed)
    centres = rng.normal(size=(labels, features))
    y = [rng.integers(labels, size=length) for _ in range(count)]
    return [centres[codes] + rng.normal(size=(length, features)) for codes in y], y


def tiny(density):
    rng = np.random.default_rng(0)
    y = [[0, 1, 0, 1], [1, 2, 1], [2, 0], [1], [2, 2, 1, 0], [0, 0, 1]]
    shapes = [(len(labels), 3) for labels in y]
    return [rng.normal(size=shape) * (rng.random(shape) < density) for shape in shapes], y


def written_out(X, y, options):
    """For each sequence and labelling, (sequence, distance, its features minus the truth's)."""
    by_position = options.get("position_weights", False)
    depth = max(map(len, y)) if by_position else 1

    def features(x, path):
        unary, bigrams = np.zeros((depth, 3, 3)), np.zeros((max(depth - 1, 1), 3, 3))
        for i, label in enumerate(path):
            unary[i * by_position, label] += x[i]
            if i:
                bigrams[(i - 1) * by_position, path[i - 1], label] += 1
        if not options.get("all_possible_states", True):
            unary *= [np.vstack(X)[np.concatenate(y) == k].any(axis=0) for k in range(3)]
        biases = np.r_[np.bincount(path, minlength=3), np.eye(3)[path[0]], np.eye(3)[path[-1]]]
        return np.r_[unary.ravel(), bigrams.ravel(), biases * options.get("fit_intercept", True)]

    allowed, distance = options.get("allowed_transitions"), DISTANCES[options.get("loss", "edit")]
    rows = [
        (s, distance(truth, path), features(x, path) - features(x, truth))
        for s, (x, truth) in enumerate(zip(X, y, strict=True))
        for path in itertools.product(range(3), repeat=len(truth))
        if not allowed or set(itertools.pairwise([None, *path, None])) <= set(allowed)
    ]
    return tuple(map(np.array, zip(*rows, strict=True)))


def objective(theta, C, owners, distances, slopes):
    gains = distances + slopes @ theta
    return theta @ theta / 2 + C * sum(gains[owners == s].max() for s in set(owners))


@functools.cache
def reference(variant, density):
    """The written-out problem at C = 1, and its optimum by SLSQP."""
    owners, distances, slopes = rows = written_out(*tiny(density), VARIANTS[variant])
    size, count = slopes.shape[1], owners.max() + 1
    matrix = np.c_[-slopes, np.eye(count)[owners]]
    found = optimize.minimize(
        lambda v: (v[:size] @ v[:size] / 2 + v[size:].sum(), np.r_[v[:size], np.ones(count)]),
        np.r_[np.zeros(size), np.full(count, 4.0)],
        jac=True,
        method="SLSQP",
        constraints=optimize.LinearConstraint(matrix, distances),
        options={"ftol": 1e-12, "maxiter": 500},
    )
    return rows, objective(found.x[:size], 1, *rows)


def flat_weights(model):
    coef = model.coef_.toarray() if sparse.issparse(model.coef_) else model.coef_
    parts = coef, model.transition_, model.intercept_, model.start_, model.end_
    return np.concatenate([part.ravel() for part in parts])


@pytest.mark.parametrize("density", [1, 0.25])
@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize(("solver", "tol"), [("auto", 1e-7), ("sgd", 3e-2), ("gd", 3e-2)])
def test_the_gap_brackets_the_optimum(each_build, solver, tol, variant, density):
    rows, optimum = reference(variant, density)
    model = fc.ChainSVM(C=1, solver=solver, tol=tol, **VARIANTS[variant]).fit(*tiny(density))
    result = model.result_
    assert result.success and result.gap <= tol * (result.fun - result.gap)
    assert result.fun == pytest.approx(objective(flat_weights(model), 1, *rows), rel=1e-12)
    assert result.fun - result.gap - 1e-9 <= optimum <= result.fun + 1e-7
    assert result.x @ result.x == pytest.approx(flat_weights(model) @ flat_weights(model))


@pytest.mark.parametrize("solver", ["auto", "sgd", "gd"])
@pytest.mark.parametrize("max_iter", [0, 1, 3])
def test_a_run_cut_short_warns_and_keeps_a_true_bound(solver, max_iter):
    with pytest.warns(ConvergenceWarning, match=f"max_iter={max_iter}"):
        result = fc.ChainSVM(C=1, solver=solver, tol=1e-9, max_iter=max_iter).fit(*tiny(1)).result_
    assert not result.success and result.nit == max_iter
    assert result.fun - result.gap <= reference("plain", 1)[1] <= result.fun


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.integers(0, 10**6), st.sampled_from([1e-3, 1.0, 30.0]), st.sampled_from(list(VARIANTS)))
def test_fun_is_the_objective_and_the_bound_is_below_it_elsewhere(seed, C, variant):
    rng, y = np.random.default_rng(seed), tiny(1)[1]
    X = [rng.integers(-1, 3, size=(len(labels), 3)) * [1, 0.1, 5] for labels in y]
    rows = written_out(X, y, VARIANTS[variant])
    loose, tight = (fc.ChainSVM(C=C, tol=t, **VARIANTS[variant]).fit(X, y) for t in (0.1, 1e-4))
    assert tight.result_.fun == pytest.approx(objective(flat_weights(tight), C, *rows))
    assert loose.result_.fun - loose.result_.gap <= tight.result_.fun * (1 + 1e-12)


def test_seen_pairs_past_32_labels(each_build):
    """Columns that go with 35 labels have full rows, and those that go with 2 or 3 have lists."""
    y = np.random.default_rng(0).permutation(560).reshape(70, 8) % 70
    X = [np.c_[np.eye(2)[codes // 35], np.eye(33)[codes % 33]] for codes in y]
    model = fc.ChainSVM(
        C=1, loss="hamming", fit_intercept=False, all_possible_states=False, tol=1e-4
    )
    result, coef = model.fit(X, y).result_, model.coef_.toarray()
    np.testing.assert_array_equal(coef != 0, np.eye(70)[y.ravel()].T @ np.vstack(X) > 0)
    value = flat_weights(model) @ flat_weights(model) / 2
    for x, codes in zip(X, y, strict=True):
        value += fc.loss_augmented_viterbi(x @ coef.T, model.transition_, codes, "hamming").score
        value -= (x * coef[codes]).sum() + model.transition_[codes[:-1], codes[1:]].sum()
    assert result.fun == pytest.approx(value) and result.gap > 0


@pytest.mark.parametrize(("scale", "shift"), [(10.0 ** np.arange(-2, 4), 0), (1, 20), (1e-6, 0)])
def test_features_need_no_scaling(scale, shift):
    X, y = sequences(200, 8, 4, 6)
    assert fc.ChainSVM(max_iter=300).fit([x * scale + shift for x in X], y).result_.success


@pytest.mark.parametrize("scale", [1e3, 1e9])
def test_huge_separable_features_keep_a_true_bound(scale):
    """Two letters at ±scale are told apart with a margin of 1 by weights of ±1/(2·scale)."""
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model = fc.ChainSVM(fit_intercept=False, max_iter=2000)
        result = model.fit([[[scale]], [[-scale]], [[3 * scale]]], ["a", "b", "a"]).result_
    assert result.fun - result.gap <= (1 + 1e-9) / (4 * scale**2) <= result.fun * (1 + 1e-8)


def banded_distance(truth, path):
    """The edit distance over alignments that shift by at most one place."""
    table = {(0, 0): 0, (0, 1): 1, (1, 0): 1}
    for i, j in itertools.product(range(1, len(truth) + 1), repeat=2):
        if abs(i - j) <= 1:
            shifted = min(table.get(cell, np.inf) for cell in [(i - 1, j), (i, j - 1)])
            table[i, j] = min(shifted + 1, table[i - 1, j - 1] + (truth[i - 1] != path[j - 1]))
    return table[len(truth), len(truth)]


@pytest.mark.parametrize("variant", ["plain", "positions", "constraints"])
@pytest.mark.parametrize(("solver", "tol"), [("auto", 1e-6), ("sgd", 3e-2), ("gd", 3e-2)])
def test_the_fallback_proves_the_banded_objective(each_build, monkeypatch, solver, tol, variant):
    monkeypatch.setattr(search, "LONGEST", 0)
    monkeypatch.setitem(DISTANCES, "edit", banded_distance)
    y = [[0, 0, 1, 1, 0, 0], [], [1, 2, 2, 1, 0], [0], [2, 1, 0, 1]]
    X = [np.random.default_rng(s).normal(size=(len(labels), 3)) for s, labels in enumerate(y)]
    model = fc.ChainSVM(C=0.03, solver=solver, tol=tol, **VARIANTS[variant]).fit(X, y)
    rows = written_out(X[:1] + X[2:], y[:1] + y[2:], VARIANTS[variant])
    assert model.result_.fallback_sequences.tolist() == [0, 2, 3, 4]
    assert model.result_.fun == pytest.approx(objective(flat_weights(model), 0.03, *rows), 1e-12)


@pytest.mark.parametrize(("length", "labels"), [(40, 5), (50, 5), (250, 2), (5000, 3)])
def test_noisy_sequences_of_any_length_fall_back(length, labels, tmp_path):
    rng, count = np.random.default_rng(0), 10 if length < 1000 else 1
    X, y = rng.normal(size=(count, length, 10)), rng.integers(labels, size=(count, length))
    model = fc.ChainSVM().fit([*X, X[0, :4]], [*y, y[0, :4]])
    result = model.result_
    assert result.success and result.gap <= 0.01 * (result.fun - result.gap)
    assert 0 < result.n_fallbacks == len(result.fallback_sequences)
    assert count not in result.fallback_sequences and f"{result.n_fallbacks} of" in result.message
    assert len(result.history["fun"]) == result.nit + 1 and result.history["fun"][-1] == result.fun
    ends = dict.fromkeys(DISTANCES, flat_weights(model) @ flat_weights(model) / 2)
    for loss, (x, codes) in itertools.product(
        ends, zip([*X, X[0, :4]], [*y, y[0, :4]], strict=True)
    ):
        unary = x @ model.coef_.T + model.intercept_
        unary[[0, -1]] += model.start_, model.end_
        own = unary[range(len(x)), codes].sum() + model.transition_[codes[:-1], codes[1:]].sum()
        found = fc.loss_augmented_viterbi(unary, model.transition_, codes, loss, max_nodes=10**4)
        ends[loss] += 0.1 * (found.score - own)
    assert ends["edit"] - 1e-9 <= result.fun <= ends["hamming"] + 1e-9
    fc.save(model, tmp_path / "model.npz")
    loaded = fc.load(tmp_path / "model.npz").result_
    assert loaded.n_fallbacks == result.n_fallbacks
    np.testing.assert_array_equal(loaded.fallback_sequences, result.fallback_sequences)


def test_an_unreachable_tolerance_ends():
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        result = fc.ChainSVM(C=1, tol=0).fit(*tiny(1)).result_
    assert result.gap < 1e-9 and result.success == (result.gap == 0)


@functools.cache
def ocr(in_fold_zero):
    words, strings, folds = fc.datasets.load_ocr_letters()
    chosen = np.flatnonzero((folds == 0) == in_fold_zero)
    return [np.c_[words[i], np.ones(len(words[i]))] for i in chosen], [strings[i] for i in chosen]


@pytest.mark.parametrize(
    ("loss", "low", "high"), [("hamming", 1742.6, 1743.7), ("edit", 1738.0, 1739.1)]
)
def test_the_ocr_optimum(loss, low, high):
    result = fc.ChainSVM(loss=loss, fit_intercept=False, tol=1e-4).fit(*ocr(False)).result_
    assert low <= result.fun - result.gap <= result.fun <= high and not result.n_fallbacks


@pytest.mark.parametrize(("on_fold_zero", "limit"), [(False, 0.128), (True, 0.208)])
def test_ocr_error(on_fold_zero, limit):
    model = fc.ChainSVM(fit_intercept=False).fit(*ocr(on_fold_zero))
    assert 1 - model.score(*ocr(not on_fold_zero)) <= limit


def test_a_warm_start_saves_iterations():
    model = fc.ChainSVM(loss="hamming", warm_start=True)
    cold = model.fit(*ocr(True)).n_iter_
    assert model.fit(*ocr(True)).n_iter_ < cold


@pytest.mark.parametrize("solver", ["auto", "sgd", "gd"])
def test_the_same_bits_on_any_number_of_threads(solver):
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        one, two = (
            fc.ChainSVM(solver=solver, max_iter=5, n_jobs=n).fit(*ocr(True)).result_ for n in (1, 2)
        )
    np.testing.assert_array_equal(one.x, two.x)
    assert (one.fun, one.gap) == (two.fun, two.gap)


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs interval timers")
def test_an_interrupted_refit_leaves_the_earlier_model():
    model, data = fc.ChainSVM().fit(*tiny(1)), ocr(False)
    before = flat_weights(model)
    handler = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.15)
        with pytest.raises(KeyboardInterrupt):
            model.set_params(tol=0).fit(*data)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, handler)
    np.testing.assert_array_equal(flat_weights(model), before)
    assert model.classes_.tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    "option",
    [
        *({"C": C} for C in (0, -1, np.inf, np.nan, "1", 1e300)),
        {"loss": "log"},
        {"solver": "newton"},
        {"tol": -1},
        {"max_iter": 1.5},
        {"n_jobs": 0},
        {"random_state": "a"},
        {"fit_intercept": "yes"},
        {"feature_map": len},
    ],
)
def test_bad_settings_are_named(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        fc.ChainSVM(**option).fit(*tiny(1))


def test_sentences_keep_the_exact_distance(data_dir):
    text = (data_dir / "conll2000.train.txt").read_text().split("\n\n")[:300]
    tokens = [list(map(str.split, sentence.splitlines())) for sentence in text]
    X = [[{"word": word, "tag": tag} for word, tag, _ in sentence] for sentence in tokens]
    y = [[chunk for *_, chunk in sentence] for sentence in tokens]
    result = fc.ChainSVM(all_possible_states=False).fit(X, y).result_
    assert result.success and result.n_fallbacks == 0
