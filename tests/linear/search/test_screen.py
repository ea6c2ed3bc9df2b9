"""A wide path is fitted on a few columns, and its gaps hold for all of them."""

import numpy as np
import pytest
import scipy.sparse as sp

import fastcvx as fc
from fastcvx.linear.search import screen

from ..reference import objective, random_problem


def wide(classes, sparse):
    X, y = random_problem(classes, 60, 1500, classes, density=0.1 if sparse else 1)
    X[:, 1] = X[:, 0] = X[:, 0] + (y == 0)
    X[:, 2], X[:, 3:200] = 5, 30 + X[:, 3:200]
    return sp.csr_array(X) if sparse else X, y


@pytest.fixture
def checks(monkeypatch):
    """For each fit on a part of the columns, whether its proof held for the others."""
    found, holds = [], screen.Screen.holds

    def noted(self, C, memory):
        held = holds(self, C, memory)
        found.extend([held] * (self.columns is not None))
        return held

    monkeypatch.setattr(screen.Screen, "holds", noted)
    monkeypatch.setattr(screen, "CALLS_WORK", -np.inf)
    return found


@pytest.mark.parametrize(
    ("classes", "sparse", "options"),
    [
        (2, False, {"l1_ratio": 1}),
        (2, True, {"l1_ratio": 0.9, "fit_intercept": False}),
        (3, False, {"l1_ratio": 1, "standardize": True}),
    ],
)
def test_no_bound_passes_a_fit_on_all_the_columns(checks, classes, sparse, options):
    (X, y), Cs = wide(classes, sparse), np.geomspace(0.03, 3, 25)
    weights = np.random.default_rng(0).lognormal(size=len(y))
    path = fc.logistic_path(X, y, Cs, sample_weight=weights, tol=1e-4, **options)
    assert sum(checks) > 5
    for place in range(0, len(Cs), 3):
        model = fc.LogisticRegression(C=Cs[place], tol=1e-9, **options).fit(X, y, weights)
        result, best = path.results[place], model.result_.fun
        assert result.success and result.fun - result.gap <= best <= result.fun * (1 + 1e-9)
        assert result.x.shape == model.result_.x.shape
        if "standardize" not in options:
            terms = path.coefs[place], path.intercepts[place], Cs[place], options["l1_ratio"]
            assert objective(X, y, *terms, weights) == pytest.approx(result.fun, rel=1e-10)


def test_a_column_that_matters_only_beside_another_is_found(checks):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(80, 1500)), np.arange(80) % 2
    noise = 30 * (X[:, 0] - np.where(y, X[y == 1, 0].mean(), X[y == 0, 0].mean()))
    X[:, 0], X[:, 1] = noise + 8 * y, noise
    path = fc.logistic_path(X, y, np.geomspace(0.001, 0.1, 4), l1_ratio=1)
    assert not all(checks) or path.coefs[-1, 0, 1]
    alone = fc.LogisticRegression(C=0.1, l1_ratio=1).fit(X, y)
    assert path.results[-1].fun == pytest.approx(alone.result_.fun, rel=2e-6)
    assert path.coefs[-1, 0, 1] < 0


def test_most_fits_make_no_pass_over_the_other_columns(checks):
    X, y = wide(2, False)
    path = fc.logistic_path(X, y, np.geomspace(0.05, 2, 60), l1_ratio=1, tol=1e-4)
    assert sum(result.passes for result in path.results) < 40
