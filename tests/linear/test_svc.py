import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, sparse, special
from sklearn import datasets, svm
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastcvx as fc

both_losses = pytest.mark.parametrize("loss", ["squared_hinge", "hinge"])


def base(rows=500, columns=5, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, columns))
    return X, rng.random(rows) < special.expit(X @ np.resize([1, -1, 0.5, 0, 2], columns))


def objective(model, X, y, loss, C=1.0, weights=1.0):
    classes = model.classes_[1:] if len(model.classes_) == 2 else model.classes_
    signs = np.where(y[:, None] == classes, 1, -1)
    misses = np.maximum(0, 1 - signs * (X @ model.coef_.T + model.intercept_))
    losses = (misses if loss == "hinge" else misses**2) * weights
    bias = np.divide(model.intercept_, model.intercept_scaling)
    return (np.sum(model.coef_**2) + np.sum(bias**2)) / 2 + C * losses.sum()


def assert_proven(model, X, y, optimum=None, weights=1.0):
    """The reported value is the model's, and `optimum` lies within the reported gap of it."""
    result = model.result_
    assert result.success
    assert result.gap <= (model.tol or 1e-4) * result.fun
    assert objective(model, X, y, model.loss, model.C, weights) == pytest.approx(result.fun, 1e-8)
    if optimum is not None:
        assert (result.fun - result.gap) * (1 - 1e-9) <= optimum <= result.fun * (1 + 1e-6)


def liblinear(X, y, sample_weight=None, **options):
    peer = svm.LinearSVC(dual=True, tol=1e-9, max_iter=10**7, random_state=0, **options)
    return peer.fit(X, y, sample_weight)


@parametrize_with_checks([fc.LinearSVC()])
def test_estimator_checks(estimator, check):
    check(estimator)


@both_losses
@pytest.mark.parametrize("shape", [(300, 5), (60, 900)], ids=["newton", "dual"])
@pytest.mark.parametrize(
    "options", [{}, {"fit_intercept": False}, {"intercept_scaling": 3}, {"intercept_scaling": 0.1}]
)
def test_reaches_liblinears_optimum(each_build, loss, shape, options):
    X, y = base(*shape)
    X, weights = X + 0.1, np.random.default_rng(1).integers(0, 4, len(y))
    options = {"C": 0.3 / shape[1], "loss": loss, **options}
    peer = liblinear(X, y, weights, **options)
    optimum = objective(peer, X, y, loss, options["C"], weights[:, None])
    assert_proven(fc.LinearSVC(**options).fit(X, y, weights), X, y, optimum, weights[:, None])


@both_losses
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("class_weight", [None, "balanced", {0: 5, 1: 0.5}])
def test_classes_and_their_weights_as_in_scikit_learn(loss, classes, class_weight):
    X, y = datasets.load_iris(return_X_y=True)
    X, y = X[20:] - X.mean(axis=0), y[20:] % classes
    options = {"loss": loss, "class_weight": class_weight}
    model, peer = fc.LinearSVC(tol=1e-11, **options).fit(X, y), liblinear(X, y, **options)
    np.testing.assert_allclose(model.decision_function(X), peer.decision_function(X), atol=1e-3)
    assert model.result_.history["fun"][-1] == pytest.approx(model.result_.fun)


@pytest.mark.parametrize("unit", [1e6, 1e15, 1e60])
def test_hinge_in_huge_units_is_the_linear_program(unit):
    X, y = base(200)
    X[:, 3] += 1000
    rows = np.where(y, 1, -1)[:, None] * X
    limits = [(None, None)] * 5 + [(0, None)] * 200
    costs = np.r_[np.zeros(5), np.ones(200)]
    program = optimize.linprog(costs, -np.c_[rows, np.eye(200)], -np.ones(200), bounds=limits)
    model = fc.LinearSVC(loss="hinge", fit_intercept=False).fit(X * unit, y)
    assert_proven(model, X * unit, y, program.fun)


@both_losses
@pytest.mark.parametrize("outlier", [1e12, -1e12, 1e20, -1e20])
def test_one_huge_value_does_not_hide_its_column(loss, outlier):
    X, y = base(200)
    sign = np.sign(outlier) * (1 if y[0] else -1)
    # The huge row is fitted for free if the column's weight agrees with it, and else pins it at 0.
    rest = X[1:] if sign > 0 else X[1:, :4]
    optimum = objective(liblinear(rest, y[1:], loss=loss), rest, y[1:], loss)
    X[0, 4] = outlier
    assert_proven(fc.LinearSVC(loss=loss).fit(X, y), X, y, optimum)


@both_losses
@pytest.mark.parametrize("unit", [1e3, 1e9])
def test_separable_rows_in_large_units_give_the_widest_margin(loss, unit):
    X, y = np.array([[1, 1], [3, 2], [-1, -1], [0, -5.0]]) * unit, np.array([1, 1, 0, 0])
    model = fc.LinearSVC(loss=loss, fit_intercept=False).fit(X, y)
    assert_proven(model, X, y)
    np.testing.assert_allclose(model.coef_[0] * unit, [0.5, 0.5], rtol=2e-2)


@both_losses
@pytest.mark.parametrize("load", [datasets.load_breast_cancer, datasets.load_wine])
def test_raw_tables(loss, load):
    X, y = load(return_X_y=True)
    tight = fc.LinearSVC(loss=loss, tol=1e-9).fit(X, y)
    assert_proven(fc.LinearSVC(loss=loss).fit(X, y), X, y, objective(tight, X, y, loss))


@both_losses
def test_wide_sparse_rows_with_a_timestamp(loss):
    rng = np.random.default_rng(0)
    words = sparse.random_array((300, 7000), density=0.003, random_state=rng)
    X = sparse.hstack([words, 1.7e9 + 1e6 * rng.normal(size=(300, 1))]).tocsr()
    y = words @ rng.normal(size=7000) > 0.5
    assert_proven(fc.LinearSVC(loss=loss).fit(X, y), X, y)


def with_repeats(X):
    half = sparse.csr_array(X / 2)
    return sparse.csr_array((half.data.repeat(2), half.indices.repeat(2), 2 * half.indptr), X.shape)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    seed=st.integers(0, 1000),
    shape=st.sampled_from([(8, 1), (40, 6), (200, 12), (12, 30), (30, 400)]),
    loss=st.sampled_from(["squared_hinge", "hinge"]),
    C=st.sampled_from([1e-4, 1.0, 1e3]),
    spread=st.sampled_from([0, 1, 3]),
    store=st.sampled_from([np.asfortranarray, sparse.csc_matrix, with_repeats, pd.DataFrame]),
)
def test_storage_order_and_weights_give_the_same_model(seed, shape, loss, C, spread, store):
    rng = np.random.default_rng(seed)
    X, y = base(*shape, seed)
    X = (X + spread) * rng.lognormal(spread, spread, shape[1]) * (rng.random(shape) < 0.8)
    counts = rng.integers(0, 3, len(y))
    y[:2], counts[:2] = [False, True], 1
    rows = rng.permutation(np.repeat(np.arange(len(y)), counts))
    one = fc.LinearSVC(C=C, loss=loss).fit(store(X), y, counts)
    other = fc.LinearSVC(C=C, loss=loss).fit(X[rows], y[rows])
    assert_proven(one, X[rows], y[rows])
    assert_proven(other, X[rows], y[rows])
    slack = one.result_.gap + other.result_.gap + 1e-9 * one.result_.fun
    assert abs(one.result_.fun - other.result_.fun) <= slack


@both_losses
@pytest.mark.parametrize("classes", [2, 3])
def test_same_bits_for_any_n_jobs(loss, classes):
    X, y = base(30_000, 40)
    y = y + (X[:, 0] > 1) * (classes - 2)
    one, two = (fc.LinearSVC(loss=loss, n_jobs=n).fit(X, y) for n in (1, 2))
    np.testing.assert_array_equal(one.coef_, pickle.loads(pickle.dumps(two)).coef_)


@both_losses
@pytest.mark.parametrize("shape", [(300, 5), (60, 900)])
def test_a_run_cut_short_warns_and_keeps_a_true_gap(loss, shape):
    X, y = base(*shape)
    with pytest.warns(ConvergenceWarning, match="max_iter=1"):
        short = fc.LinearSVC(loss=loss, max_iter=1, tol=1e-14).fit(X, y).result_
    assert short.fun - short.gap <= fc.LinearSVC(loss=loss).fit(X, y).result_.fun


@pytest.mark.parametrize("shape", [(50, 5), (50, 900)])
@pytest.mark.parametrize(
    ("options", "value", "message"),
    [
        ({"C": np.inf}, 0, "C must be"),
        ({"C": 1e200}, 0, "C times the sum"),
        ({"loss": "log"}, 0, "loss must be"),
        ({"intercept_scaling": 0}, 0, "intercept_scaling must be"),
        ({"max_iter": 0}, np.nan, r"X\[7, 2\] is NaN"),
        ({}, 1e200, "column 2 of X"),
    ],
)
def test_bad_input_is_named_and_leaves_the_model_whole(shape, options, value, message):
    X, y = base(*shape)
    model = fc.LinearSVC().fit(X[:, :3], y)
    before, X[7, 2] = model.coef_, value
    with pytest.raises(ValueError, match=message):
        model.set_params(**options).fit(X, y)
    assert model.coef_ is before
    assert model.n_features_in_ == 3
