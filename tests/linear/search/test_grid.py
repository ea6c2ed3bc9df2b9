"""The grid that paths and cross-validation take from the data."""

import tracemalloc

import numpy as np
import pytest
from scipy import sparse, special
from sklearn import linear_model, metrics
from sklearn.exceptions import ConvergenceWarning

import fastcvx as fc
from fastcvx.linear.search import grid

each_penalty = pytest.mark.parametrize("l1_ratio", [0, 1])


def draw(effects, rows=240, intercept=0.0, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, len(effects)))
    return X, rng.random(rows) < special.expit(X @ effects + intercept)


def search(X, y, l1_ratio, *rows, **options):
    return fc.LogisticRegressionCV(l1_ratios=[l1_ratio], cv=3, n_jobs=1, **options).fit(X, y, *rows)


def best_score(model):
    return model.scores_.mean(axis=0).max()


def last_loss(path, X, y):
    return metrics.log_loss(y, special.expit(X @ path.coefs[-1, 0] + path.intercepts[-1]))


def plain_fit_loss(X, y):
    peer = linear_model.LogisticRegression(C=1e12, tol=1e-10).fit(X, y)
    return metrics.log_loss(y, peer.predict_proba(X))


@pytest.mark.parametrize("classes", [2, 3])
def test_a_lasso_path_starts_where_the_first_coefficient_moves(classes):
    X, y = draw([1, -1, 0])
    y, weights = y * (1 + (X[:, 2] > 0) * (classes - 2)), np.linspace(0, 2, len(y))
    marks = y[:, None] == np.arange(classes)
    pulls = (X.T * weights) @ (marks - np.average(marks, axis=0, weights=weights))
    path = fc.logistic_path(X, y, l1_ratio=1, sample_weight=weights)
    assert path.Cs[0] == pytest.approx(1 / np.abs(pulls).max())
    assert not path.coefs[0].any() and path.coefs[1].any()
    assert (np.diff(path.Cs) > 0).all()


@each_penalty
@pytest.mark.parametrize(
    "mixing", [np.eye(3), np.diag([1e8, 1, 1e-8]), [[1, 1, 0], [0, 1e-5, 0], [0, 0, 1]]]
)
def test_a_path_crosses_plateaus_to_the_unpenalised_fit(l1_ratio, mixing):
    X, y = draw([1, 1, 1])
    path = fc.logistic_path(X @ mixing, y, l1_ratio=l1_ratio)
    assert last_loss(path, X @ mixing, y) == pytest.approx(plain_fit_loss(X, y), rel=1e-3)
    assert len(path.Cs) < 150


@each_penalty
@pytest.mark.parametrize("columns", [1, 400])
def test_a_path_ends_on_separable_data(l1_ratio, columns):
    X = np.random.default_rng(0).normal(size=(40, columns))
    path = fc.logistic_path(X, X[:, 0] > 0, l1_ratio=l1_ratio)
    assert 1e-4 < last_loss(path, X, X[:, 0] > 0) < 1e-3


@each_penalty
def test_the_search_passes_the_best_of_a_wide_grid_and_stops(l1_ratio):
    X, y = draw([1, -1] + [0] * 28)
    model, wide = search(X, y, l1_ratio), search(X, y, l1_ratio, Cs=np.logspace(-3, 2, 40))
    assert best_score(model) == pytest.approx(best_score(wide), rel=5e-3)
    assert model.Cs_[0] < model.C_1se_ <= model.C_ < model.Cs_[-1] < 100 * model.C_


@each_penalty
def test_noise_in_large_units_does_not_hide_a_signal_in_small_ones(l1_ratio):
    X, y = draw([3] + [0] * 12)
    model = search(X * np.r_[1e-4, [1e3] * 12], y, l1_ratio)
    assert best_score(model) > -0.45


def test_a_best_beyond_the_strong_edge_is_found_in_even_steps():
    X, y = draw([2, 0])
    X[0, 0] = 12 - 24 * y[0]
    X, y = np.r_[X, X[:1].repeat(9, axis=0)], np.r_[y, y[:1].repeat(9)]
    rest = np.arange(1, 240)
    folds = [(rest[rest % 3 != k], rest[rest % 3 == k]) for k in range(3)]
    folds[0] = folds[0][0], np.r_[folds[0][1], 240:249]
    model = fc.LogisticRegressionCV(l1_ratios=[1], cv=folds).fit(X, y)
    assert model.Cs_[0] < fc.logistic_path(X, y, l1_ratio=1).Cs[0] / 2
    assert not model.coefs_paths_[:, :, 0, :, :-1].any()
    np.testing.assert_allclose(model.Cs_[2:6] / model.Cs_[1:5], 10**0.1)


def test_one_wild_fold_can_end_the_search():
    curves = np.array(
        [[-0.5, -0.4, -0.6, -2], [-0.5, -0.41, -0.4, -0.4], [-0.5, -0.39, -0.4, -0.4]]
    )
    assert grid._trend(curves, 2) == (False, True)


@pytest.mark.parametrize("scoring", ["accuracy", "balanced_accuracy"])
def test_a_score_that_is_flat_at_first(scoring):
    X, y = draw([4, 0], intercept=-4)
    scores = search(X, y, 0, scoring=scoring).scores_.mean(axis=0)[0]
    assert scores[0] == scores[10] < scores.max() - 0.05


@each_penalty
def test_noise_is_followed_past_the_strong_edge(l1_ratio):
    X, y = draw([0] * 10, seed=2)
    model = search(X, y, l1_ratio)
    assert best_score(model) == pytest.approx(search(X, y, 1, Cs=[1e-9]).scores_.mean(), abs=1e-6)
    assert np.abs(model.coef_).max() < 1e-5


def test_several_l1_ratios_share_a_grid_that_holds_the_best_of_each():
    X, y = draw([1, -1, 0, 0, 0, 0])
    model = fc.LogisticRegressionCV(l1_ratios=[0, 1], cv=3).fit(100 * X, y)
    assert model.coefs_paths_.shape == (3, 2, len(model.Cs_), 1, 7)
    alone = [best_score(search(100 * X, y, ratio)) for ratio in (0, 1)]
    np.testing.assert_allclose(model.scores_.mean(axis=0).max(axis=1), alone, rtol=2e-3)


def test_the_grid_is_that_of_a_list_with_the_same_weights_and_offsets():
    X, y = draw([1, -1, 0])
    rows = np.arange(len(y)) % 3, X[:, 0] + 5
    model = search(X, y, 0.5, *rows, tol=1e-10)
    listed = search(X, y, 0.5, *rows, tol=1e-10, Cs=model.Cs_)
    for name in ("scores_", "coefs_paths_", "C_", "C_1se_"):
        np.testing.assert_allclose(getattr(model, name), getattr(listed, name), atol=1e-4)


@each_penalty
def test_nothing_to_penalise_gives_one_fit(l1_ratio):
    X, y = draw([1, -1])
    assert search(np.ones_like(X), y, l1_ratio).Cs_.tolist() == [1]
    model = search(X, y, l1_ratio, penalty_factor=[0, 0])
    assert model.Cs_.tolist() == [1]
    assert metrics.log_loss(y, model.predict_proba(X)) == pytest.approx(plain_fit_loss(X, y))


def test_a_free_column_that_separates_is_named():
    X = draw([0, 0], rows=30)[0]
    with pytest.warns(ConvergenceWarning, match="separat"):
        fc.logistic_path(X, X[:, 0] > 0, l1_ratio=1, penalty_factor=[0, 1])


def test_columns_too_small_for_any_penalty_are_refused():
    X, y = draw([1, -1])
    with pytest.raises(ValueError, match="standardize=True"):
        fc.logistic_path(1e-90 * X, y)


def test_the_search_holds_its_coefficients_once():
    X, y = draw([1, -1] + [0] * 8)
    X = sparse.hstack([X, sparse.csr_array((len(y), 20_000))], format="csr")
    tracemalloc.start()
    try:
        size, peak = search(X, y, 0).coefs_paths_.nbytes, tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 1.8 * size


@each_penalty
def test_a_level_of_next_to_no_weight_sends_no_scouts_further(monkeypatch, l1_ratio):
    X, y = draw([1, -1])
    X, tried, add = np.c_[X, np.arange(len(y)) == 0], [], grid._Trail.add
    monkeypatch.setattr(grid._Trail, "add", lambda *step: (tried.append(step[1]), add(*step)))
    furthest = []
    for weight in 1, 1e-12:
        weights = np.r_[weight, np.ones(len(y) - 1)]
        fc.logistic_path(X, y, l1_ratio=l1_ratio, sample_weight=weights)
        furthest.append(tried[-1])
    assert furthest[1] <= furthest[0] + grid.STRIDE
