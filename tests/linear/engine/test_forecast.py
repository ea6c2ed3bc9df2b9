"""The way that an L2 fit takes to its optimum suits the data."""

import math
from unittest import mock

import numpy as np
import pytest
from scipy import sparse

import fastcvx as fc
from fastcvx.linear.engine import forecast
from fastcvx.linear.engine.dual import DualEpochs, ShrunkEpochs

from ..reference import model_objective, optimum, random_problem


def test_long_sparse_rows_that_hardly_interact_need_few_passes(each_build):
    rng = np.random.default_rng(0)
    X = sparse.random_array((300, 10_000), density=0.02, random_state=rng, format="csr")
    y = rng.integers(2, size=300)
    model = fc.LogisticRegression(C=1000).fit(X, y)
    assert model.result_.success and model.result_.passes < 50
    span = np.linalg.cholesky((X @ X.T).toarray())
    assert model_objective(model, X, y) == pytest.approx(optimum(span, y, 1000), rel=1e-6)


def test_dual_ascent_hands_over_where_wide_rows_are_all_but_dependent():
    Z, y = random_problem(0, 300, 20, 2)
    mixing = sparse.random_array((20, 20_000), density=0.01, random_state=np.random.default_rng(0))
    X = sparse.csr_array(Z) @ mixing
    with mock.patch.object(DualEpochs, "run", autospec=True, side_effect=DualEpochs.run) as epochs:
        model = fc.LogisticRegression(C=10).fit(X, y)
    span = Z @ np.linalg.cholesky((mixing @ mixing.T).toarray())
    assert model.result_.success and 1 <= epochs.call_count <= 4
    assert model.result_.fun == pytest.approx(optimum(span, y, 10), rel=1e-6)


def frequent_words(classes):
    rng = np.random.default_rng(0)
    counts = rng.poisson(30 / np.arange(1.0, 1501), (150, 1500))
    return counts.astype(float), rng.integers(classes, size=150)


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("form", [sparse.csr_array, np.asfortranarray])
def test_dual_ascent_on_shrunk_columns_solves_the_problem_as_given(form, classes):
    X, y = frequent_words(classes)
    weights = np.random.default_rng(1).uniform(0.5, 2, len(y))
    model = fc.LogisticRegression(C=3, warm_start=True)
    with (
        mock.patch.object(forecast, "DOUBT", math.inf),
        mock.patch.object(ShrunkEpochs, "run", autospec=True, side_effect=ShrunkEpochs.run) as run,
    ):
        model.fit(form(X), y, weights).set_params(C=1).fit(form(X), y, weights)
    best = optimum(np.linalg.cholesky(X @ X.T), y, weights=weights)
    assert run.called and model.result_.success and model.result_.fun - model.result_.gap <= best
    assert model_objective(model, X, y, weights) == pytest.approx(best, rel=1e-6)


@pytest.mark.parametrize("classes", [2, 12])
@pytest.mark.parametrize("max_iter", [3, None])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_steps_in_float32_end_with_an_exact_value_and_a_true_bound(classes, max_iter):
    X, y = random_problem(0, 600, 30, classes)
    with mock.patch.multiple(forecast, SMALL_WORK=0, CACHED_WORK=0, COPY_STEPS=0):
        model = fc.LogisticRegression(tol=1e-11, max_iter=max_iter).fit(X + 2, y)
    result, best = model.result_, optimum(X, y)
    assert result.success == (max_iter is None) and result.history["fun"][-1] == result.fun
    assert result.fun == pytest.approx(model_objective(model, X + 2, y), rel=1e-13)
    assert result.fun - result.gap <= best * (1 + 1e-13)


def test_many_classes_on_wide_columns_in_raw_units_need_few_passes():
    X, y = random_problem(0, 150, 400, 12)
    X = X.cumsum(axis=1) * 10 ** np.random.default_rng(0).uniform(-2, 3, 400)
    result = fc.LogisticRegression().fit(X, y).result_
    assert result.success and result.passes < 250
