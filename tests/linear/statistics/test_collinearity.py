import math

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse, special

import fastcvx as fc
from fastcvx.linear.statistics import null_space

STORAGE = [np.array, np.asfortranarray, sparse.csr_array]


def draw_labels(rng, Z, classes):
    margins = Z @ rng.normal(size=(Z.shape[1], classes)) / Z.shape[1] ** 0.5
    return (margins + rng.gumbel(size=margins.shape)).argmax(axis=1)


def shortest_optimum(Z, mixing, y, intercept=True, shifts=0.0):
    """For X = Z·mixing + shifts with independent Z: statsmodels on Z, then the pseudo-inverse."""
    design = sm.add_constant(Z, prepend=False) if intercept else Z
    weights = np.asarray(sm.MNLogit(y, design).fit(disp=False, tol=1e-12).params)
    if weights.shape[1] > 1:
        weights = np.column_stack([np.zeros(len(weights)), weights])
        weights -= weights.mean(axis=1, keepdims=True)
    coef = (np.linalg.pinv(mixing) @ weights[: Z.shape[1]]).T
    return coef, (weights[-1] - (coef * shifts).sum(axis=1)) * intercept


def assert_fit(X, y, expected, **options):
    model = fc.LogisticRegression(C=math.inf, **{"tol": 1e-12, **options}).fit(X, y)
    assert model.result_.success and model.result_.gap is not None
    np.testing.assert_allclose(model.coef_, expected[0], atol=2e-5)
    np.testing.assert_allclose(model.intercept_, expected[1], atol=1e-4)
    return model


def one_hot(classes, levels=4, rows=600):
    """Two numbers and a full set of dummies, whose last is 1 minus the others."""
    rng = np.random.default_rng(0)
    dummies = np.eye(levels)[rng.integers(levels, size=rows)]
    X = np.column_stack([rng.normal(size=(rows, 2)), dummies])
    y = draw_labels(rng, X, classes)
    mixing = np.column_stack([np.eye(levels + 1), np.r_[0, 0, -np.ones(levels - 1)]])
    return X, y, shortest_optimum(X[:, :-1], mixing, y, shifts=np.eye(levels + 2)[-1])


@pytest.fixture(params=["matrix", "products"])
def method(request, monkeypatch):
    if request.param == "products":
        monkeypatch.setattr(null_space, "ALWAYS_DENSE", 0)
        monkeypatch.setattr(null_space, "MAX_DENSE", 0)


@pytest.mark.parametrize("store", STORAGE)
@pytest.mark.parametrize("classes", [2, 3])
def test_one_hot_columns_with_an_intercept(store, classes, method):
    X, y, expected = one_hot(classes)
    model = assert_fit(store(X), y, expected)
    np.testing.assert_allclose(model.coef_[:, 2:].sum(axis=1), 0, atol=1e-9)


@pytest.mark.parametrize("solver", ["auto", "gd", "newton", "newton-cg", "lbfgs", "cd", "sgd"])
def test_every_solver_ends_at_the_shortest(solver):
    X, y, expected = one_hot(2)
    model = fc.LogisticRegression(C=math.inf, solver=solver).fit(X, y)
    assert abs(model.coef_[0, 2:].sum()) < 1e-9
    np.testing.assert_allclose(model.coef_, expected[0], atol=0.3 if solver == "sgd" else 5e-3)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    seed=st.integers(0, 999),
    rank=st.integers(1, 5),
    extra=st.integers(1, 12),
    classes=st.integers(2, 4),
    intercept=st.booleans(),
    store=st.sampled_from(STORAGE),
)
def test_any_linear_relations(seed, rank, extra, classes, intercept, store):
    rng = np.random.default_rng(seed)
    Z = rng.normal(size=(300, rank))
    y = draw_labels(rng, Z, classes)
    mixing = np.column_stack([np.eye(rank), rng.integers(-2, 3, size=(rank, extra))])
    mixing = mixing * 10.0 ** rng.integers(-2, 3, size=rank + extra)
    shifts = rng.integers(-3, 4, size=rank + extra) * np.abs(mixing).max(axis=0) * intercept
    expected = shortest_optimum(Z, mixing, y, intercept, shifts)
    X = store(Z @ mixing + shifts)
    model = fc.LogisticRegression(C=math.inf, fit_intercept=intercept, tol=1e-12).fit(X, y)
    np.testing.assert_allclose(model.coef_, expected[0], atol=1e-4 * np.abs(expected[0]).max())
    np.testing.assert_allclose(model.intercept_, expected[1], atol=1e-3)


def test_wider_than_tall(method):
    rng = np.random.default_rng(1)
    Z, mixing = rng.normal(size=(80, 4)), rng.normal(size=(4, 300)) * rng.lognormal(size=300)
    y = draw_labels(rng, Z, 2)
    assert_fit(Z @ mixing, y, shortest_optimum(Z, mixing, y))


def test_more_levels_than_a_matrix_could_hold():
    """Each level's margin is its own log-odds, and the shortest weights have the mean 0."""
    rng = np.random.default_rng(2)
    counts = rng.integers(1, 6, size=(25_000, 2))
    level, y = np.divmod(np.repeat(np.arange(counts.size), counts.ravel()), 2)
    X = sparse.csr_array((np.ones(len(y)), level, np.arange(len(y) + 1)))
    odds = np.log(counts[:, 1] / counts[:, 0])
    assert_fit(X, y, ([odds - odds.mean()], odds.mean()), tol=1e-14)


@pytest.mark.parametrize("other", [1e-12, 1e12])
def test_units_of_an_unrelated_column_do_not_matter(other, method):
    X, y, (coef, _) = one_hot(2)
    scale = np.r_[other, np.ones(5)]
    model = fc.LogisticRegression(C=math.inf, tol=1e-12).fit(X * scale, y)
    np.testing.assert_allclose(model.coef_ * scale, coef, atol=2e-5)


def test_a_near_copy_is_kept_apart_from_an_exact_copy():
    rng = np.random.default_rng(3)
    Z = rng.normal(size=(500, 2))
    y = rng.random(500) < special.expit(Z @ [1, -1])
    near = Z[:, 0] + 1e-5 * Z[:, 1]
    mixing = np.array([[1, 1, 2], [0, 1e-5, 2e-5]])
    model = fc.LogisticRegression(C=math.inf, tol=1e-10).fit(np.c_[Z[:, 0], near, 2 * near], y)
    np.testing.assert_allclose(model.coef_, shortest_optimum(Z, mixing, y)[0], rtol=1e-3)


@pytest.mark.parametrize("store", STORAGE)
@pytest.mark.parametrize("classes", [2, 3])
def test_l1_shares_weight_among_copies(store, classes):
    rng = np.random.default_rng(4)
    Z = rng.normal([0, 5, 0], size=(400, 3))
    y = draw_labels(rng, Z - Z.mean(axis=0), classes)
    options = {"l1_ratio": 1, "tol": 1e-10}
    alone = fc.LogisticRegression(**options).fit(Z, y).coef_
    X = np.c_[Z, Z[:, 0], -Z[:, 0], Z[:, 1], Z[:, 2] / 2]
    coef = fc.LogisticRegression(**options).fit(store(X), y).coef_
    expected = alone[:, [0, 1, 2, 0, 0, 1, 2]] * [1 / 3, 1 / 2, 1, 1 / 3, -1 / 3, 1 / 2, 0]
    np.testing.assert_allclose(coef, expected, atol=1e-4)
