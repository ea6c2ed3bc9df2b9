"""Pure L1 leaves the shift of a full set of dummies open, and the fit takes the shortest."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import fastcvx as fc

ROWS, rng = 200, np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "age": rng.normal(3, 1, ROWS),
        "sex": rng.choice(["f", "m"], ROWS, p=[0.3, 0.7]),
        "town": rng.choice(list("pqrs"), ROWS),
    }
)
DUMMIES = pd.get_dummies(FRAME).to_numpy(float)
Y = DUMMIES @ [1, 2, 0, -3, -2, 0, 2] + rng.logistic(size=ROWS) > 3


def lasso(X, y, **settings):
    return fc.LogisticRegression(l1_ratio=1, tol=1e-11, **settings).fit(X, y)


@pytest.mark.parametrize("bounds", [(-9, 9), (-0.5, 9)])
def test_the_weights_are_the_shortest_with_the_same_margins_and_penalty(bounds):
    fitted = lasso(FRAME, Y, bounds=bounds)
    coef, w, shift = fitted.coef_[0], cp.Variable(7), cp.Variable()
    same = [DUMMIES @ (w - coef) == shift, cp.norm1(w) <= np.abs(coef).sum(), w >= bounds[0]]
    cp.Problem(cp.Minimize(cp.sum_squares(w)), same).solve()
    assert_allclose(coef, w.value, atol=1e-4)
    losses = -fitted.predict_log_proba(FRAME)[np.arange(ROWS), Y.astype(int)]
    assert fitted.result_.fun == pytest.approx(losses.sum() + np.abs(coef).sum(), rel=1e-12)


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize(("y", "columns"), [(Y, 3), (Y + 1 * (FRAME.age > 3).to_numpy(), 2)])
def test_storage_and_row_order_do_not_matter(y, columns, standardize):
    frame = FRAME.iloc[:, :columns]
    dummies, coef = (
        pd.get_dummies(frame, dtype=float),
        lasso(frame, y, standardize=standardize).coef_,
    )
    for X, labels in (frame[::-1], y[::-1]), (dummies, y), (sparse.csr_array(dummies), y):
        assert_allclose(lasso(X, labels, standardize=standardize).coef_, coef, atol=1e-4)


def test_columns_whose_shares_add_up_by_chance_are_left_alone():
    X = np.column_stack([np.arange(ROWS) % 2, np.arange(ROWS) // 2 % 2])
    y = X @ [4, -1.5] + np.random.default_rng(1).logistic(size=ROWS) > 1
    apart = lasso(np.column_stack([X[:, 0], 9 - X[:, 1]]), y)
    assert_allclose(lasso(X, y).coef_, apart.coef_ * [1, -1], atol=1e-4)


def test_a_bound_on_one_copy_leaves_the_rest_to_the_other():
    rng = np.random.default_rng(0)
    column = rng.normal(size=300)
    y = 2 * column + rng.logistic(size=300) > 0
    model = fc.LogisticRegression(l1_ratio=1, bounds=(None, [0.2, np.inf]))
    model.fit(np.column_stack([column, column]), y)
    alone = fc.LogisticRegression(l1_ratio=1).fit(column[:, None], y)
    assert model.result_.success and model.coef_[0, 0] <= 0.2
    assert model.coef_.sum() == pytest.approx(alone.coef_.item(), rel=1e-4)
