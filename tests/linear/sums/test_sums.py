"""Every sum over rows, on every storage and CPU build, against numpy."""

import mpmath
import numpy as np
import pytest
import scipy.sparse as sp
from scipy.special import logsumexp, softmax

from fastcvx import _core
from fastcvx.linear.data.rows import Rows
from fastcvx.linear.data.scaling import Scaling
from fastcvx.linear.losses.logistic import logistic_loss
from fastcvx.linear.sums import LocalSums
from fastcvx.linear.sums.passes import Terms

from ..reference import random_problem

pytestmark = pytest.mark.usefixtures("each_build")


@pytest.mark.parametrize("storage", [np.array, np.asfortranarray, sp.csr_array])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(("columns", "classes"), [(1, 2), (7, 3), (13, 2), (41, 2), (18, 5)])
@pytest.mark.parametrize("some_rows", [False, True])
def test_loss_gradient_and_hessian(storage, dtype, columns, classes, some_rows):
    rng = np.random.default_rng(columns)
    X, y = random_problem(0, 1301, columns, classes, density=0.1 if columns > 20 else 0.7)
    X, width = X.astype(dtype), 1 if classes == 2 else classes
    costs, offset = rng.random(len(y)), rng.normal(size=(len(y), width))
    data = LocalSums(
        Rows(storage(X)), logistic_loss(classes), Terms(y.astype(np.int32), 2.0, costs, offset)
    )
    if some_rows:
        rows = np.flatnonzero(rng.random(len(y)) < 0.4)
        data, X, y, costs, offset = data.take(rows), X[rows], y[rows], costs[rows], offset[rows]
    center = rng.normal(size=columns) * (np.arange(columns) % 9 == 0)
    scaling = Scaling(center, rng.random(columns) + 0.5, True)
    x, direction = rng.normal(size=(2, scaling.size * width))

    Z = np.column_stack([(X - center) * scaling.unit, np.ones(len(y))])
    margins = np.pad(Z @ x.reshape(-1, width) + offset, ((0, 0), (classes - width, 0)))
    loss = 2 * costs @ (logsumexp(margins, axis=1) - margins[np.arange(len(y)), y])
    p = softmax(margins, axis=1)[:, -width:]
    gradient = Z.T @ (2 * costs[:, None] * (p - np.eye(classes)[y, -width:]))
    second = 2 * costs[:, None, None] * p[:, :, None] * (np.eye(width) - p[:, None])
    hessian = np.tensordot(Z, second[:, :, None] * Z[:, None, :, None], (0, 0)).reshape(len(x), -1)

    sums, state = data.evaluate(scaling.to_weights(x))
    assert sums[-1] == pytest.approx(loss, rel=1e-13)
    np.testing.assert_allclose(scaling.pull_back(sums, width), gradient.ravel(), atol=1e-10)
    product = scaling.pull_back(data.product(state, scaling.to_weights(direction)), width)
    np.testing.assert_allclose(product, hessian @ direction, atol=1e-10)
    np.testing.assert_allclose(data.hessian(state, scaling), hessian, atol=1e-10)
    np.testing.assert_allclose(data.hessian(state, scaling, single=True), hessian, atol=1e-3)
    np.testing.assert_allclose(data.diagonal(state, scaling), hessian.diagonal(), atol=1e-10)
    np.testing.assert_allclose(data.intercept_hessian(state), second.sum(axis=0), atol=1e-10)
    np.testing.assert_allclose(data.row_squares(scaling), (Z**2).sum(axis=1))
    means = [costs @ each[:, :-1] / costs.sum() for each in (Z, Z**2, abs(Z))]
    np.testing.assert_allclose(data.moments(scaling)[:, :-1], means, atol=1e-13)

    ridge, lasso = rng.random((2, scaling.size)).repeat(width, axis=1)
    _, value, slopes, _ = data.kernel.evaluate_standard(scaling.frame, x, ridge, lasso)
    assert value == pytest.approx(loss + ridge @ x**2 / 2 + lasso @ abs(x), rel=1e-13)
    np.testing.assert_allclose(slopes, gradient.ravel() + ridge * x, atol=1e-10)
    exact = _core.linear.ExactHessian(data.kernel, scaling.frame, ridge)
    step = np.linalg.solve(hessian + np.diag(ridge), gradient := gradient.ravel())
    assert exact.update(state, gradient, 0.0, 0.0)[1] == pytest.approx(gradient @ step / 2)
    np.testing.assert_allclose(exact.solve(gradient), step, atol=1e-8)


@pytest.mark.parametrize("classes", [2, 3])
def test_the_loss_keeps_its_digits_at_any_margin(classes):
    data = LocalSums(Rows(np.ones((1, 1))), logistic_loss(classes), Terms(np.zeros(1, np.int32)))
    for margin in [*-np.geomspace(1e-9, 700, 60), 0, *np.geomspace(1e-9, 1e4, 60)]:
        weights = np.zeros((2, data.width))
        weights[0, 1 - data.width :] = margin
        odds = (classes - 1) * mpmath.exp(margin)
        sums = data.evaluate(weights)[0]
        assert sums[-1] == pytest.approx(float(mpmath.log1p(odds)), rel=2e-15, abs=0)
        assert abs(sums[0]) == pytest.approx(float(odds / (1 + odds)), rel=1e-13, abs=0)


def test_a_sketch_estimates_the_hessian_of_periodic_rows():
    X = np.tile(np.eye(20), (2000, 1))
    data = LocalSums(Rows(X), logistic_loss(3), Terms((np.arange(len(X)) % 3).astype(np.int32)))
    scaling, state = Scaling.identity(20), np.full((3, len(X)), 1 / 3)
    sketch = data.sketch(state, 8000, 0, None)
    estimate = sketch.sums.hessian(sketch.state(state), scaling, thinned=True)
    assert sketch.sums.rows == pytest.approx(8000, rel=0.01)
    np.testing.assert_allclose(estimate.diagonal(), 2000 * 2 / 9, rtol=0.2)
