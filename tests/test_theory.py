import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastcvx as fc
from fastcvx import theory

BASIS = np.linalg.qr(np.random.default_rng(0).normal(size=(30, 30)))[0]
MATRIX = BASIS * np.linspace(2, 50, 30) @ BASIS.T
ZERO = np.zeros(30)


def bowl(x):
    return x @ MATRIX @ x / 2


def test_constants_of_a_quadratic():
    constants = theory.constants(fc.objectives.quadratic(MATRIX), radius=3)
    found = constants.lipschitz, constants.smoothness, constants.strong_convexity
    assert found == pytest.approx((150, 50, 2))
    assert (constants.condition_number, constants.estimated) == (pytest.approx(25), False)
    assert theory.constants(fc.objectives.quadratic([1, 0])).condition_number == math.inf


@pytest.mark.parametrize("jac", [None, MATRIX.dot])
def test_estimates_are_labelled_and_close(jac):
    estimate = theory.estimate_constants(bowl, ZERO, jac=jac, n_samples=20)
    assert estimate.estimated
    assert (estimate.smoothness, estimate.strong_convexity) == pytest.approx((50, 2), rel=1e-3)
    assert 20 < estimate.lipschitz <= 50


@pytest.mark.parametrize(
    ("method", "constants", "error", "iterations"),
    [
        ("subgradient", {"lipschitz": 2, "radius": 3}, 0.125, 48**2),
        ("sgd", {"lipschitz": 2, "radius": 3}, 0.125, 48**2),
        ("mirror", {"lipschitz": 2, "radius": 3}, 0.125, 48**2),
        ("subgradient", {"lipschitz": 2, "strong_convexity": 4}, 0.125, 14),
        ("sgd", {"lipschitz": 2, "strong_convexity": 2}, (1 + math.log(100)) / 99.99, 100),
        ("gd", {"smoothness": 2, "radius": 3}, 0.125, 72),
        ("gd", {"smoothness": 2, "strong_convexity": 1, "excess": 1}, 2**-20, 20),
        ("fista", {"smoothness": 2, "radius": 3}, 0.25, 11),
        (
            "newton",
            {"smoothness": 2, "strong_convexity": 1, "hessian_lipschitz": 2, "radius": 0.5},
            2**-64,
            5,
        ),
    ],
)
def test_iterations_in_each_regime(method, constants, error, iterations):
    assert theory.rate(method, **constants).iterations(error) == iterations


@settings(derandomize=True, max_examples=100, deadline=None)
@given(
    st.sampled_from(["gd", "ista", "fista", "subgradient", "mirror", "sgd"]),
    st.sampled_from([0, 0.01, 1]),
    st.booleans(),
    st.floats(1e-6, 1e3),
)
def test_iterations_invert_the_bound(method, alpha, anytime, error):
    constants = {"smoothness": 1, "lipschitz": 2, "radius": 3, "strong_convexity": alpha}
    rate = theory.rate(method, anytime=anytime, **constants)
    steps = rate.iterations(error)
    assert rate.bound(steps) <= error
    assert steps == 0 or rate.bound(steps - 1) > error


@pytest.mark.parametrize("n", [4, 5000])
@pytest.mark.parametrize("scale", [1e-12, 1, 1e12])
def test_check_gradient_names_the_coordinate(n, scale):
    x, wrong = np.linspace(-1, 1, n), np.where(np.arange(n) == n - 2, 1.1, 1)

    def fun(x):
        return scale * np.exp(x).sum()

    assert theory.check_gradient(fun, x, jac=lambda x: scale * np.exp(x))
    check = theory.check_gradient(fun, x, jac=lambda x: scale * np.exp(x) * wrong)
    assert not check
    assert (check.index, check.measured) == (n - 2, pytest.approx(scale * np.exp(x[-2]), rel=1e-2))


def test_any_subgradient_passes_at_a_kink():
    assert theory.check_gradient(lambda x: (abs(x[0]), [0.7]), 0)


@pytest.mark.parametrize(
    ("fun", "alpha"),
    [
        (bowl, 2),
        (lambda x: 1e-200 * bowl(x), 2e-200),
        (lambda x: 1e9 + x.sum(), 0),
        (lambda x: (1e9 + x.sum()) - 1e9, 0),
        (lambda x: (1e12 + x.sum()) - 1e12, 0),
        (lambda x: np.float32(np.logaddexp.reduce(x)), 0),
        (lambda x: np.abs(x).sum() + x @ x, 2),
        (lambda x: -np.log(x + 0.2).sum(), 0),
    ],
)
def test_convex_functions_have_no_counter_example(fun, alpha):
    assert theory.check_convexity(fun, ZERO, strong_convexity=alpha, n_samples=300) is None


@pytest.mark.parametrize(
    ("fun", "alpha"),
    [
        (bowl, 2.01),
        (lambda x: bowl(x) - 1.01 * x @ x, 0),
        (lambda x: 1e-100 * np.sin(3 * x[7]), 0),
        (lambda x: np.abs(x).sum(), 0.01),
        (lambda x: float(x[0] <= 0), 0),
        (lambda x: math.inf if 0.01 < x[0] < 0.1 else 0.0, 0),
    ],
)
def test_a_counter_example_is_one(fun, alpha):
    found = theory.check_convexity(fun, ZERO, strong_convexity=alpha)
    x, y = found.x, found.y
    assert fun((x + y) / 2) > (fun(x) + fun(y)) / 2 - alpha * (x - y) @ (x - y) / 8


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: theory.rate("gd", radius=1), "needs smoothness"),
        (lambda: theory.rate("lbfgs"), "no rate"),
        (lambda: theory.rate("gd", smoothness=1, strong_convexity=2), "cannot exceed"),
        (lambda: theory.rate("sgd", lipschitz=1, radius=1).step(), "iterations planned"),
        (lambda: theory.rate("gd", smoothness=1, radius=1).bound(-1), "negative"),
        (lambda: theory.constants(bowl), "estimate_constants"),
        (lambda: theory.check_convexity(lambda x: math.inf, 0), "outside the domain"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
