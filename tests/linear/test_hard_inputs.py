"""Small inputs on which a logistic fit could claim a wrong answer, or miss the right one."""

import math

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy.special import expit
from sklearn.exceptions import ConvergenceWarning

import fastcvx as fc

from .hostile import Problem, draw
from .reference import objective, optimum
from .test_hostile import exact_objective

SOLVERS = ["auto", "newton", "newton-cg", "lbfgs", "cd", "gd", "sgd"]
MONTHS = 202601, [1, 5, 8, 9, 7, 5, 4, 2, 1, 2, 5, 9]
YEARS = 2019, [7, 9, 8, 5, 9, 9, 9, 1]


def assert_proves(model, problem, best):
    """The public weights attain `fun`, and `best`, from elsewhere, lies within the gap."""
    result = model.result_
    exact = exact_objective(problem, model.coef_, model.intercept_, model.C, model.l1_ratio)
    assert result.success
    assert result.fun == pytest.approx(float(exact), rel=1e-10)
    assert result.fun - result.gap <= best * (1 + 1e-12)
    assert result.fun <= best * (1 + 1e-6)


def powers(first, positives, degree):
    """Ten rows for each period from `first` on, with the powers of the period as columns."""
    t = np.repeat(first + np.arange(len(positives), dtype=float), 10)
    y = np.tile(np.arange(10), len(positives)) < np.repeat(positives, 10)
    return np.column_stack([t**power for power in range(1, degree + 1)]), y.astype(int)


@pytest.mark.parametrize("y", [[1, 1, 0, 1, 0, 0], [1, 1, 0, 2, 0, 2]])
def test_columns_that_share_a_sentinel_are_not_copies(y):
    X, y = np.array([[9999999, 9999999], [-3, 0], [0, -2], [0, 2], [-3, -3], [2, 2]]), np.array(y)
    model = fc.LogisticRegression(l1_ratio=1).fit(X, y)
    path = fc.logistic_path(X, y, [0.1, 1], l1_ratio=1)
    for coef, intercept, result in [
        (model.coef_, model.intercept_, model.result_),
        (path.coefs[1], path.intercepts[1], path.results[1]),
    ]:
        assert result.fun == pytest.approx(objective(X, y, coef, intercept, 1, 1), rel=1e-9)
        if len(coef) == 1:
            np.testing.assert_allclose(coef[0], [-0.501, 0.621], atol=1e-3)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(("periods", "degree"), [(MONTHS, 3), (YEARS, 4)])
def test_powers_that_float64_cannot_hold_are_named(periods, degree, solver):
    X, y = powers(*periods, degree)
    frame = pd.DataFrame(X).add_prefix("t")
    with pytest.warns(ConvergenceWarning, match="'t0', 't1', 't2'.* centre"):
        model = fc.LogisticRegression(C=math.inf, solver=solver).fit(frame, y)
    assert not model.result_.success and model.result_.gap is None
    assert "'t0', 't1', 't2'" in model.result_.message
    with pytest.raises(ValueError, match="centre"):
        model.summary(frame, y)


def test_such_powers_are_named_on_chunks():
    X, y = powers(*MONTHS, 3)
    with pytest.warns(ConvergenceWarning, match=r"X\[:, 0\], X\[:, 1\], X\[:, 2\].* centre"):
        fc.LogisticRegression(C=math.inf).fit(da.from_array(X, (50, 3)), y)


@pytest.mark.parametrize(("periods", "degree", "best"), [(MONTHS, 3, 62.2845), (YEARS, 4, 35.4148)])
def test_centred_powers_reach_the_optimum(periods, degree, best):
    model = fc.LogisticRegression(C=math.inf).fit(*powers(-4, periods[1], degree))
    assert model.result_.fun == pytest.approx(best, abs=1e-4)


@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.parametrize(("periods", "degree"), [(MONTHS, 2), (YEARS, 3)])
def test_powers_that_float64_can_hold_are_proven(periods, degree, chunked):
    X, y = powers(*periods, degree)
    model = fc.LogisticRegression(C=math.inf).fit(da.from_array(X, (50, -1)) if chunked else X, y)
    assert_proves(model, Problem(X, y), optimum(*powers(0, periods[1], degree), math.inf))


@pytest.mark.parametrize("span", [60, 300, 3000])
def test_seconds_and_their_square_are_no_success(span):
    rng = np.random.default_rng(0)
    since = rng.integers(span, size=400)
    y = (rng.random(400) < expit(24 * (since / span - 0.5) ** 2 - 2)).astype(int)
    X = (1.7e9 + since[:, None]) ** [1, 2]
    with pytest.warns(ConvergenceWarning, match="centre"):
        model = fc.LogisticRegression(C=math.inf).fit(X, y)
    exact = exact_objective(Problem(X, y), model.coef_, model.intercept_, math.inf, 0)
    assert model.result_.fun == pytest.approx(float(exact), rel=1e-10)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("months", [5, 12])
def test_exact_cubes_are_never_dependent(months, seed):
    positives = np.random.default_rng(seed).integers(2, 9, months)
    with pytest.warns(ConvergenceWarning, match="centre"):
        fc.LogisticRegression(C=math.inf).fit(*powers(202401, positives, 3))


@pytest.mark.parametrize("C", [1, math.inf])
@pytest.mark.parametrize(("epoch", "longest"), [(1.7e18, 5e4), (1.7e15, 200)])
def test_a_duration_in_the_last_digits_is_not_rounding(epoch, longest, C):
    rng = np.random.default_rng(3)
    start, share = (epoch * rng.uniform(1, 1.02, 100)).round(), rng.random(100)
    y = 3 * share + rng.logistic(size=100) > 1.5
    with pytest.warns(ConvergenceWarning, match="centre"):
        model = fc.LogisticRegression(C=C).fit(np.c_[start, start + (longest * share).round()], y)
    assert model.n_iter_[0] < 400


def test_a_start_and_an_end_beside_many_sparse_columns():
    rng = np.random.default_rng(0)
    words = sp.csr_array(
        (np.ones(24_000), rng.integers([[3000], [8000]], size=(2, 24_000))), (3000, 8000)
    )
    start = 1.7e12 + 1e3 * rng.integers(3 * 10**7, size=3000)
    X = sp.hstack([words, np.c_[start, start + 1e3 * rng.integers(600, size=3000)]], "csr")
    y = words @ rng.normal(size=8000) > 0
    model = fc.LogisticRegression(C=100).fit(X, y)
    assert model.result_.fun <= fc.LogisticRegression(C=100).fit(words, y).result_.fun


@pytest.mark.parametrize("digits", [15, 17])
def test_a_derived_column_is_dependent_in_spite_of_its_rounding(digits):
    X, y = draw(0, 500, 3, 2)
    derived = [float(f"{value:.{digits}g}") for value in 1.8 * X[:, 0] + X[:, 2] / 3 + 32]
    model = fc.LogisticRegression(C=math.inf).fit(np.column_stack([X, derived]), y)
    assert model.result_.fun == pytest.approx(optimum(X, y, math.inf), rel=1e-6)


@pytest.mark.parametrize("solver", SOLVERS)
def test_tiny_units_still_give_weights(solver):
    X, y = np.repeat([-1e-4, 1e-4], 10)[:, None], np.repeat([0, 1], 10)
    model = fc.LogisticRegression(solver=solver).fit(X, y)
    assert model.coef_[0, 0] == pytest.approx(1e-3, rel=0.1 if solver == "sgd" else 1e-6)
    assert model.score(X, y) == 1


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("C", [1e-8, 1e-20, 1e-60])
@pytest.mark.parametrize("classes", [2, 3])
def test_a_tiny_C_gives_the_direction_of_the_gradient(classes, C, solver):
    X, y = draw(0, 300, 5, classes)
    truth = np.eye(classes)[y][:, classes == 2 :]
    expected = (truth - truth.mean(axis=0)).T @ X
    coef = fc.LogisticRegression(C=C, solver=solver).fit(X, y).coef_
    error = np.linalg.norm(coef / C - expected) / np.linalg.norm(expected)
    assert error < (0.3 if solver == "sgd" else 0.01)


def test_no_steps_are_no_success_while_the_weights_are_zero():
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        fc.LogisticRegression(C=1e-12, max_iter=0).fit(*draw(0, 300, 5, 2))


def test_a_huge_cell_under_a_weak_elastic_net():
    X, y = draw(0, 300, 5, 4)
    X[0, 0] = 1e12
    model = fc.LogisticRegression(C=1e5, l1_ratio=0.5).fit(X, y)
    # With the column's weights at zero the cell does not matter, so that fit is a rival.
    assert model.result_.fun <= optimum(X[:, 1:], y, 1e5, 0.5)
    assert_proves(model, Problem(X, y), model.result_.fun)
    assert model.result_.fun >= optimum(X[1:], y[1:], 1e5, 0.5)


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_large_offsets_with_skewed_classes(l1_ratio):
    X, y = draw(3, 300, 5, 2, rng := np.random.default_rng(3))
    problem = Problem(X, y, class_weight={0: 1e-3}, offset=100 * rng.normal(size=300))
    model = fc.LogisticRegression(l1_ratio=l1_ratio, class_weight=problem.class_weight)
    model.fit(X, y, offset=problem.offset)
    best = optimum(X, y, 1, l1_ratio, weights=problem.weights, offset=problem.offset)
    assert_proves(model, problem, best)


@pytest.mark.parametrize("solver", SOLVERS[:5])
@pytest.mark.parametrize("classes", [2, 3])
def test_a_start_and_an_end_in_milliseconds(classes, solver):
    X, y = draw(1, 2000, 5, classes, rng := np.random.default_rng(1))
    start = 1.7e12 + rng.uniform(0, 3e10, 2000)
    end = start + rng.uniform(0, 1e3, 2000) + 100 * y
    values = np.column_stack([X, start, end])
    model = fc.LogisticRegression(C=math.inf, solver=solver).fit(values, y)
    best = optimum(np.column_stack([X, start, end - start]), y, math.inf)
    assert_proves(model, Problem(values, y), best)
    for l1_ratio in (0, 1):
        # The weights are small, so their penalty moves the optimum by little.
        penalised = fc.LogisticRegression(C=1e3, l1_ratio=l1_ratio).fit(values, y).result_
        assert best <= penalised.fun / 1e3 <= best + 0.01
