"""Convex functions as users write them for scipy, and lasso problems."""

from typing import NamedTuple

import numpy as np
from scipy import sparse, special


class Function(NamedTuple):
    """`fun` returns the value and the gradient."""

    fun: object
    x0: np.ndarray
    hess: object = None
    hessp: object = None


def _correlated(rng, rows, columns, rho):
    X = rng.normal(size=(rows, columns))
    for j in range(1, columns):
        X[:, j] = rho * X[:, j - 1] + np.sqrt(1 - rho**2) * X[:, j]
    return X


def quadratic(n, condition):
    rng = np.random.default_rng(0)
    basis = np.linalg.qr(rng.normal(size=(n, n)))[0]
    A, b = basis * np.geomspace(1, condition, n) @ basis.T, rng.normal(size=n)

    def fun(x):
        gradient = A @ x - b
        return x @ (gradient - b) / 2, gradient

    return Function(fun, np.zeros(n), lambda x: A, lambda x, p: A @ p)


def log_sum_exp(rows, columns):
    rng = np.random.default_rng(1)
    A, b = rng.normal(size=(rows, columns)), 3 * rng.normal(size=rows)

    def fun(x):
        z = A @ x + b
        weights = np.exp(z - z.max())
        return z.max() + np.log(weights.sum()), weights @ A / weights.sum()

    def hess(x):
        p = special.softmax(A @ x + b)
        return A.T * p @ A - np.outer(p @ A, p @ A)

    return Function(fun, np.zeros(columns), hess)


def _logistic(X, y):
    A = X * np.where(y, 1.0, -1.0)[:, None]

    def fun(w):
        margins = A @ w
        return np.logaddexp(0, -margins).sum() + w @ w / 2, w - special.expit(-margins) @ A

    def curvature(w):
        p = special.expit(A @ w)
        return p * (1 - p)

    return Function(
        fun,
        np.zeros(A.shape[1]),
        lambda w: A.T * curvature(w) @ A + np.eye(len(w)),
        lambda w, v: curvature(w) * (A @ v) @ A + v,
    )


def logistic(rows, columns, rho):
    rng = np.random.default_rng(2)
    X = _correlated(rng, rows, columns, rho)
    margins = X @ rng.normal(size=columns)
    return _logistic(X, rng.random(rows) < special.expit(2.5 * margins / margins.std()))


def breast_cancer(standardised):
    from sklearn.datasets import load_breast_cancer

    X, y = load_breast_cancer(return_X_y=True)
    return _logistic((X - X.mean(axis=0)) / X.std(axis=0) if standardised else X, y)


def denoising(side):
    """A picture under a smoothed total variation."""
    rng = np.random.default_rng(3)
    noisy = np.kron(rng.random((8, 8)), np.ones((side // 8,) * 2)).ravel()
    noisy += 0.2 * rng.normal(size=side * side)
    line = sparse.diags_array([-1.0, 1.0], offsets=[0, 1], shape=(side - 1, side))
    eye = sparse.eye_array(side)
    D = sparse.vstack([sparse.kron(line, eye), sparse.kron(eye, line)], format="csr")

    def fun(x):
        jumps, error = D @ x, x - noisy
        sizes = np.sqrt(jumps * jumps + 1e-4)
        return error @ error / 2 + 0.2 * sizes.sum(), error + 0.2 * (jumps / sizes) @ D

    return Function(fun, noisy.copy())


def analytic_centre(rows, columns):
    rng = np.random.default_rng(4)
    A, b = rng.normal(size=(rows, columns)), rng.exponential(size=rows)

    def fun(x):
        slack = b - A @ x
        return (-np.log(slack).sum(), 1 / slack @ A) if slack.min() > 0 else (np.inf, 0 * x)

    return Function(fun, np.zeros(columns), lambda x: A.T / (b - A @ x) ** 2 @ A)


# The function, its arguments, and the second derivative that is offered, if any.
SMOOTH = {
    "quadratic, 10 variables": (quadratic, (10, 1e2), None),
    "quadratic, 500 variables": (quadratic, (500, 1e4), None),
    "log-sum-exp": (log_sum_exp, (1000, 100), None),
    "breast cancer": (breast_cancer, (True,), None),
    "breast cancer, unscaled": (breast_cancer, (False,), None),
    "easy logistic": (logistic, (10_000, 100, 0.0), None),
    "correlated logistic": (logistic, (5000, 200, 0.9), None),
    "denoising": (denoising, (160,), None),
    "quadratic, with hess": (quadratic, (500, 1e4), "hess"),
    "log-sum-exp, with hess": (log_sum_exp, (1000, 100), "hess"),
    "breast cancer, with hess": (breast_cancer, (False,), "hess"),
    "easy logistic, with hess": (logistic, (10_000, 100, 0.0), "hess"),
    "narrow logistic, with hess": (logistic, (20_000, 25, 0.0), "hess"),
    "barrier, with hess": (analytic_centre, (600, 150), "hess"),
    "quadratic, with hessp": (quadratic, (500, 1e4), "hessp"),
    "correlated logistic, with hessp": (logistic, (5000, 200, 0.9), "hessp"),
}


def lasso(rows, columns, rho, share):
    """A, b and the weight of the L1 norm, as a `share` of the least that gives all zeros."""
    rng = np.random.default_rng(5)
    if rho is None:
        A = sparse.random_array((rows, columns), density=0.005, format="csr", rng=rng)
    else:
        A = _correlated(rng, rows, columns, rho)
    b = A @ (rng.normal(size=columns) * (rng.random(columns) < 0.03))
    b += 0.3 * b.std() * rng.normal(size=rows)
    return A, b, share * np.abs(A.T @ b).max()


LASSO = {
    "lasso, small": (100, 300, 0.5, 0.05),
    "lasso, wide": (500, 2000, 0.7, 0.02),
    "lasso, tall": (3000, 300, 0.9, 0.005),
    "lasso, sparse": (3000, 10_000, None, 0.05),
}
