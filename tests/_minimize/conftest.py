"""Problems whose minima are known in closed form, by construction or from scipy."""

import math
from dataclasses import dataclass, field

import numpy as np
import pytest
from scipy import optimize, special

import fastcvx as fc


@dataclass
class Known:
    fun: object
    jac: object
    x0: np.ndarray
    solution: np.ndarray
    options: dict = field(default_factory=dict)
    smoothness: float | None = None
    strong_convexity: float = 0.0

    @property
    def optimum(self):
        prox = self.options.get("prox")
        return self.fun(self.solution) + (prox.value(self.solution) if prox else 0)

    @property
    def radius(self):
        return float(np.linalg.norm(self.x0 - self.solution))

    def solve(self, method="auto", **options):
        options = {"jac": self.jac, **self.options, **options}
        return fc.minimize(self.fun, self.x0, method=method, **options)

    def error(self, result):
        """The share of the starting error that is left."""
        return (result.fun - self.optimum) / (result.history["fun"][0] - self.optimum)


def quadratic(condition, n=20):
    rng = np.random.default_rng(0)
    basis = np.linalg.qr(rng.normal(size=(n, n)))[0]
    A, solution = basis * np.geomspace(1, condition, n) @ basis.T, rng.normal(size=n)
    return Known(
        lambda x: (x - solution) @ A @ (x - solution) / 2 + 1,
        lambda x: A @ (x - solution),
        np.zeros(n),
        solution,
        {"hess": lambda x: A},
        condition,
        1 - 1e-6,
    )


def _least_squares(A, b, x0, solution, prox):
    values = np.linalg.eigvalsh(A.T @ A)
    fun, jac = lambda x: (A @ x - b) @ (A @ x - b) / 2, lambda x: A.T @ (A @ x - b)
    return Known(fun, jac, x0, solution, {"prox": prox}, values[-1], values[0])


def lasso():
    """b is chosen so that the optimality conditions hold at a given sparse point."""
    rng = np.random.default_rng(1)
    A, solution = rng.normal(size=(40, 25)), np.r_[rng.normal(size=6), np.zeros(19)]
    signs = np.where(solution != 0, np.sign(solution), rng.uniform(-0.9, 0.9, 25))
    b = A @ solution + A @ np.linalg.solve(A.T @ A, 3 * signs)
    return _least_squares(A, b, np.zeros(25), solution, fc.prox.L1(3))


def nnls():
    rng = np.random.default_rng(2)
    A, b = rng.normal(size=(30, 15)), rng.normal(size=30)
    return _least_squares(A, b, np.ones(15), optimize.nnls(A, b)[0], fc.prox.NonNegative())


def simplex():
    """The gradient at the solution is level on its support and higher elsewhere."""
    rng = np.random.default_rng(3)
    A, solution = rng.normal(size=(30, 10)), np.r_[0.5, 0.3, 0.2, np.zeros(7)]
    slope = np.r_[np.ones(3), rng.uniform(2, 4, 7)]
    b = A @ solution - A @ np.linalg.solve(A.T @ A, slope)
    return _least_squares(A, b, np.full(10, 0.1), solution, fc.prox.Simplex())


def log_sum_exp():
    """The rows come in opposite pairs, so the minimum is at the centre."""
    rng = np.random.default_rng(4)
    half, centre = rng.normal(size=(15, 8)), rng.normal(size=8)
    A = np.vstack([half, -half])

    def hess(x):
        p = special.softmax(A @ (x - centre))
        return A.T * p @ A - np.outer(p @ A, p @ A)

    return Known(
        lambda x: np.logaddexp.reduce(A @ (x - centre)),
        lambda x: special.softmax(A @ (x - centre)) @ A,
        np.zeros(8),
        centre,
        {"hess": hess},
        float((A * A).sum(axis=1).max()),
    )


def barrier():
    c = np.array([10, 1, 0.5, 4])
    return Known(
        lambda x: c @ x - np.log(x).sum() if x.min() > 0 else math.inf,
        lambda x: c - 1 / x,
        np.full(4, 0.5),
        1 / c,
        {"hess": lambda x: np.diag(x**-2)},
    )


def kink():
    return Known(
        lambda x: np.abs(x).sum() + x @ x,
        lambda x: np.sign(x) + 2 * x,
        np.array([3.0, -1.3, 0.7]),
        np.zeros(3),
        strong_convexity=2,
    )


@pytest.fixture(scope="session")
def known():
    made = {make.__name__: make() for make in (lasso, nnls, simplex, log_sum_exp, barrier, kink)}
    return made | {"quadratic": quadratic(300), "ill_conditioned": quadratic(1e8)}
