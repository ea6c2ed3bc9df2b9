"""The way that an L2 fit takes to its optimum suits the data."""

from unittest import mock

import numpy as np
import pytest
from scipy import sparse

import fastcvx as fc
from fastcvx.linear.engine.dual import DualEpochs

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
