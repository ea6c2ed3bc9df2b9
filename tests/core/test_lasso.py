"""The quadratic models end where a Hessian that is written out says that no coordinate can fall."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.special import softmax

from fastcvx import _core
from fastcvx.linear.data.column_copy import ColumnCopy
from fastcvx.linear.data.rows import Rows
from fastcvx.linear.data.scaling import Scaling


def steepest_fall(x, gradient, lasso, bounds):
    lower, upper = (-np.inf, np.inf) if bounds is None else bounds
    assert ((lower <= x) & (x <= upper)).all()
    up = np.where(x < upper, -gradient - lasso * np.where(x >= 0, 1, -1), 0)
    down = np.where(x > lower, gradient - lasso * np.where(x <= 0, 1, -1), 0)
    return max(up.max(), down.max())


def kinks_and_start(rng, size, bounded):
    lasso = rng.uniform(0.2, 2, size)
    bounds = np.array([-rng.choice([0, 0.3, np.inf], size), rng.choice([0.2, np.inf], size)])
    start = rng.normal(size=size) * (rng.random(size) < 0.5)
    return lasso, bounds if bounded else None, start.clip(*bounds) if bounded else start


@pytest.mark.parametrize(("rows", "size"), [(5, 1), (200, 30), (25, 60), (150, 140)])
@pytest.mark.parametrize("bounded", [False, True])
def test_a_matrix_even_if_singular(each_build, rows, size, bounded):
    rng = np.random.default_rng(size)
    A = rng.normal(size=(rows, size)) + 3 * rng.normal(size=(rows, 1))
    A[:, -1] = A[:, 0]
    lasso, bounds, start = kinks_and_start(rng, size, bounded)
    hessian, gradient = A.T @ A, A.T @ rng.normal(size=rows)
    _core.lasso.minimise_matrix(hessian, None, gradient, lasso, bounds, x := start.copy())
    assert steepest_fall(x, gradient + hessian @ (x - start), lasso, bounds) < 1e-6


def test_a_matrix_that_rounding_left_indefinite_sends_nothing_far(each_build):
    rng = np.random.default_rng(0)
    A = rng.normal(size=(60, 150)).astype(np.float32)
    gradient = A.T @ rng.normal(size=60)
    hessian, x = (A.T @ A).astype(np.float64), np.zeros(150)
    _core.lasso.minimise_matrix(hessian, None, gradient, np.full(150, 1e-4), None, x)
    assert np.abs(x).max() < 2 and np.abs(gradient + hessian @ x).max() < 1e-2


def test_a_root_tells_columns_apart_that_agree_to_nine_digits(each_build):
    root = np.array([[1.0, 1.0], [0.0, 1e-9]])
    x, wanted = np.array([1.0, 1.0]), np.array([-3.0, 5.0])
    gradient = root.T @ (root @ (x - wanted))
    _core.lasso.minimise_matrix(root.T @ root, root, gradient, np.zeros(2), None, x)
    np.testing.assert_allclose(x, wanted, rtol=1e-6)


@pytest.mark.parametrize("width", [1, 4])
@pytest.mark.parametrize("way", ["sparse", "dense", "sparse grams", "dense grams"])
@pytest.mark.parametrize(("intercept", "bounded"), [(True, False), (False, False), (True, True)])
def test_columns(each_build, width, way, intercept, bounded):
    rng, rows, columns = np.random.default_rng(width), 90, 11
    X = rng.lognormal(size=(rows, columns)) * (rng.random((rows, columns)) < 0.4)
    scaling = Scaling(np.eye(columns)[0] * intercept, rng.uniform(0.5, 1, columns), intercept)
    Z = np.column_stack([(X - scaling.center) * scaling.unit, np.ones(rows)])[:, : scaling.size]
    costs, shares = rng.lognormal(size=rows), softmax(3 * rng.normal(size=(width, rows)), axis=0)
    second = np.einsum("ki,kl->ikl", shares, np.eye(width))
    second -= np.einsum("ki,li->ikl", shares, shares) * (width > 1)
    size = scaling.size * width
    hessian = np.einsum("i,ia,ib,ikl->akbl", costs, Z, Z, second).reshape(size, size)
    gradient = hessian @ rng.normal(size=size)
    lasso, bounds, start = kinks_and_start(rng, size, bounded)
    ridge, chosen = np.full(size, 0.01), np.delete(np.arange(size), [2, 5])
    lasso[columns * width :] = ridge[columns * width :] = 0
    if bounded:
        bounds[0, columns * width :], bounds[1, columns * width :] = -np.inf, np.inf
    copy = ColumnCopy(Rows(sp.csr_array(X) if "sparse" in way else X))
    every = None, np.full(width, np.inf), 0.0, 0
    pairs = _core.lasso.Pairs(costs, shares if width > 1 else None, *every)
    arrays = copy.arrays(scaling, chosen // width)
    source = _core.lasso.Columns(pairs, chosen, start, gradient, ridge, lasso, bounds, 0.0, arrays)
    source.lay_out(np.empty(source.entries + 1, np.float32))
    for part in range(3):
        source.fill(part, 3)
    descent = _core.lasso.Descent(source, intercept)
    if "grams" in way:
        descent.make_room_for_grams()
        for k in range(width):
            descent.form_gram(k)
    assert descent.run(1000, 1e-16, 0.0, 0.0)
    descent.result(found := np.empty(len(chosen)))
    step = np.zeros(size)
    step[chosen] = found - start[chosen]
    slopes = (gradient + hessian @ step + ridge * step)[chosen]
    bounds = None if bounds is None else bounds[:, chosen]
    assert steepest_fall(found, slopes, lasso[chosen], bounds) < 1e-4
