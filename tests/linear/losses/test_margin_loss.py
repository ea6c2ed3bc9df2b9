"""The loss that the manual adds in one class is fitted, with a proof, on every kind of rows."""

import re
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from scipy.optimize import minimize

from ..reference import random_problem

STORES = {
    "dense": np.asarray,
    "sparse": sp.csr_array,
    "chunked": lambda X: da.from_array(X, (70, -1)),
}


@pytest.fixture(scope="module")
def estimator():
    page = (Path(__file__).parents[3] / "docs" / "architecture.md").read_text(encoding="utf-8")
    namespace = {}
    exec(re.search(r"```python\n([^`]*class Exponential.*?)```", page, re.DOTALL)[1], namespace)
    return namespace["ExponentialClassifier"]


@pytest.mark.parametrize("store", STORES)
@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_the_gap_holds_against_scipy(estimator, store, l1_ratio):
    X, y = random_problem(0, 200, 12, 2, density=0.5)
    X[:, 0] = 5 * X[:, 0] + 20
    signed = np.column_stack([X, np.ones(200)]) * (2 * y[:, None] - 1)

    def objective(parts):
        """Of the positive and the negative parts of the weights, which makes L1 smooth."""
        w = parts[:13] - parts[13:]
        losses, ridge = np.exp(-signed @ w), (1 - l1_ratio) * np.append(w[:12], 0)
        lasso, gradient = l1_ratio * np.tile(np.arange(13) < 12, 2), ridge - losses @ signed
        return losses.sum() + ridge @ w / 2 + lasso @ parts, np.append(gradient, -gradient) + lasso

    options = {"ftol": 0, "gtol": 1e-10, "maxcor": 50}
    best = minimize(objective, np.zeros(26), jac=True, bounds=[(0, None)] * 26, options=options).fun
    model = estimator(l1_ratio=l1_ratio).fit(STORES[store](X), y)
    result, w = model.result_, np.append(model.coef_, model.intercept_)
    assert result.fun == pytest.approx(objective(np.append(w, -w).clip(0))[0], rel=1e-12)
    assert result.success and result.fun - result.gap <= best <= result.fun * (1 + 1e-9)
