"""How a run ends: no success short of the minimum, and no failure at it."""

import math

import numpy as np
import pytest
from scipy import optimize

import fastcvx as fc

RNG = np.random.default_rng(0)
A, B = RNG.normal(size=(40, 6)), RNG.normal(size=40)


def deviation(x):
    return np.abs(A @ x - B).sum(), np.sign(A @ x - B) @ A


@pytest.mark.parametrize("lower", [None, 0])
def test_auto_goes_on_past_a_kink(lower):
    rows = np.block([[A, -np.eye(40)], [-A, -np.eye(40)]])
    cost = np.r_[np.zeros(6), np.ones(40)]
    optimum = optimize.linprog(cost, rows, np.r_[B, -B], bounds=(lower, None)).fun
    prox, seen = None if lower is None else fc.prox.NonNegative(), []
    result = fc.minimize(
        deviation, np.ones(6), jac=True, prox=prox, callback=seen.append, keep_path=True
    )
    assert (result.success, result.method) == (True, "subgradient")
    assert result.fun - optimum <= 1e-3 * (deviation(np.ones(6))[0] - optimum)
    assert {len(values) for values in result.history.values()} == {result.nit + 1}
    assert np.array_equal(result.history["x"][1:], seen)
    assert result.history["fun"] == pytest.approx([deviation(x)[0] for x in result.history["x"]])


def test_max_iter_counts_both_methods():
    result = fc.minimize(deviation, np.ones(6), jac=True, max_iter=150)
    assert (result.method, result.nit) == ("subgradient", 150)
    assert result.message == "reached max_iter=150"


@pytest.mark.parametrize("alpha", [None, 2])
def test_auto_at_a_kink_that_it_has_already_reached(alpha):
    result = fc.minimize(
        lambda x: abs(x[0]) + x[0] ** 2, 1.3, jac=lambda x: np.sign(x) + 2 * x,
        strong_convexity=alpha,
    )  # fmt: skip
    assert result.success
    assert result.fun < 1e-9
    assert result.gap is None if alpha is None else result.gap >= result.fun


def test_a_sharp_bend_is_not_taken_for_a_kink():
    def bent(x):
        sizes = np.hypot(A @ x - B, 1e-5)
        return sizes.sum(), (A @ x - B) / sizes @ A

    result = fc.minimize(bent, np.ones(6), jac=True)
    assert (result.success, result.method) == (True, "lbfgs")


@pytest.mark.parametrize("method", ["auto", "cg", "newton-cg"])
@pytest.mark.parametrize("seed", range(5))
def test_one_flat_direction_is_not_missed(seed, method):
    rng = np.random.default_rng(seed)
    basis = np.linalg.qr(rng.normal(size=(8, 8)))[0]
    root = np.sqrt(np.r_[1, 1e8 * rng.uniform(0.3, 1, 7)])[:, None] * basis
    result = fc.minimize(
        lambda x: ((root @ x - 1) @ (root @ x - 1) / 2, (root @ x - 1) @ root), np.zeros(8),
        jac=True, hessp=lambda x, p: root @ p @ root, method=method,
    )  # fmt: skip
    assert result.success
    assert result.fun <= 4e-8


@pytest.mark.parametrize(("offset", "centre"), [(0, 1e12), (1e13, 3)])
def test_differences_lost_in_rounding_are_not_a_zero_gradient(offset, centre):
    result = fc.minimize(lambda x: offset + (x[0] - centre) ** 2, [0.0])
    assert result.x[0] == pytest.approx(centre, rel=0.05)


@pytest.mark.parametrize("jac", [None, np.ones_like])
def test_a_minimum_in_a_corner(jac):
    result = fc.minimize(np.sum, [0.0, 1.0], jac=jac, prox=fc.prox.Box(-1, 1))
    assert (result.success, result.fun) == (True, -2)


def test_a_minimum_on_the_edge_of_the_domain_points_to_prox():
    def fun(x):
        return np.sum(np.add(x, [1, -2]) ** 2) if x.min() >= 0 else math.inf

    result = fc.minimize(fun, [1.0, 1.0], jac=lambda x: 2 * np.add(x, [1, -2]))
    assert not result.success
    assert "as prox" in result.message
