"""A fault in the function or the arguments ends the run promptly, and is named."""

import math

import numpy as np
import pytest
from scipy import optimize

import fastcvx as fc

METHODS = ["auto", "gd", "newton", "newton-cg", "cg", "fista", "cd", "subgradient"]
ZERO = np.zeros(3)
FLAT = np.array([[2.0, -1, -1], [-1, 2, -1], [-1, -1, 2]])
TILT = np.array([1.0, 2, 4])


def bowl(x):
    return (x - 3) @ (x - 3)


def slope(x):
    return 2 * (x - 3)


UNBOUNDED = {
    "plane": (np.sum, np.ones_like, lambda x: np.zeros((3, 3))),
    "trough": (lambda x: x @ FLAT @ x / 2 - TILT @ x, lambda x: FLAT @ x - TILT, lambda x: FLAT),
    "log": (lambda x: -np.log1p(x).sum(), lambda x: -1 / (1 + x), lambda x: np.diag((1 + x) ** -2)),
    "cliff": (lambda x: -math.inf if x[0] > 1e-3 else bowl(x), slope, lambda x: 2 * np.eye(3)),
}


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("name", UNBOUNDED)
def test_unbounded(name, method):
    fun, jac, hess = UNBOUNDED[name]
    result = fc.minimize(fun, ZERO, jac=jac, hess=hess, method=method)
    assert not result.success
    assert result.message.startswith("unbounded")
    assert result.nit < 2000


@pytest.mark.parametrize("alpha", [None, 0.5])
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "spoil", [np.negative, np.zeros_like, lambda g: g / 2, lambda g: 2 * g, lambda g: g + 0.5]
)
def test_wrong_gradient(known, spoil, method, alpha):
    p = known["quadratic"]
    result = p.solve(method, jac=lambda x: spoil(p.jac(x)), strong_convexity=alpha)
    assert (result.success, result.gap) == (False, None)
    assert result.message.startswith("wrong gradient")
    assert result.nit < 100


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("where", ["fun", "jac"])
def test_nan_on_the_way(method, where):
    parts = {"fun": bowl, "jac": slope}
    right = parts[where]
    parts[where] = lambda x: right(x) * (math.nan if x[0] > 1 else 1)
    result = fc.minimize(x0=ZERO, hess=lambda x: 2 * np.eye(3), method=method, **parts)
    assert not result.success
    assert "NaN" in result.message
    assert result.nit < 1000
    assert result.fun == bowl(result.x)


def test_nan_in_a_sampled_gradient():
    result = fc.minimize(bowl, ZERO, sample_jac=lambda x, rng: slope(x) * np.sqrt(1 - x[0]))
    assert not result.success
    assert "sample_jac returned NaN" in result.message


@pytest.mark.parametrize("method", ["gd", "lbfgs", "cg", "fista"])
@pytest.mark.parametrize("alpha", [None, 2])
def test_a_stall_at_a_kink_is_not_success(known, method, alpha):
    result = known["kink"].solve(method, strong_convexity=alpha)
    assert not result.success
    assert result.message.startswith("stalled")


@pytest.mark.parametrize("method", ["gd", "lbfgs", "fista", "cd"])
def test_too_large_a_strong_convexity_proves_nothing(known, method):
    result = known["quadratic"].solve(method, strong_convexity=100)
    assert (result.success, result.gap) == (False, None)
    assert "strong_convexity" in result.message


@pytest.mark.parametrize("method", ["gd", "fista"])
def test_too_small_a_smoothness(known, method):
    result = known["quadratic"].solve(method, smoothness=100)
    assert not result.success
    assert "too long" in result.message


def test_finite_differences_prove_no_gap(known):
    result = known["quadratic"].solve("lbfgs", jac=None, strong_convexity=0.5)
    assert (result.success, result.gap) == (True, None)
    assert "proven" not in result.message


def test_a_function_that_is_not_convex_is_not_blamed_on_its_gradient():
    result = fc.minimize(optimize.rosen, [-1.2, 1], jac=optimize.rosen_der)
    assert result.x == pytest.approx([1, 1], abs=1e-3)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"fun": lambda x: math.inf}, "x0 is infeasible"),
        ({"fun": lambda x: math.nan}, "fun returned NaN at x0"),
        ({"fun": lambda x: -math.inf}, "unbounded"),
        ({"fun": lambda x: x}, r"fun returned shape \(3,\)"),
        ({"fun": lambda x: None}, "fun must return real numbers"),
        ({"fun": lambda x: (1.0, x)}, "pass jac=True"),
        ({"fun": 3}, "fun must be callable"),
        ({"jac": True}, "must return a pair"),
        ({"jac": "2-point"}, "jac must be callable"),
        ({"jac": lambda x: x[:2]}, r"jac returned shape \(2,\), but shape \(3,\)"),
        ({"jac": lambda x: x + 1j}, "jac must return real numbers"),
        ({"jac": lambda x: x / x}, r"gradient\[0\] is NaN at x0"),
        ({"method": "newton"}, "needs a Hessian"),
        ({"method": "newton", "hess": lambda x: x}, "hess returned shape"),
        ({"method": "newton", "hess": lambda x: np.eye(3) * math.nan}, "hess returned NaN"),
        ({"method": "newton-cg", "hessp": lambda x, p: p[1:]}, "hessp returned shape"),
        ({"method": "lbfgs", "prox": fc.prox.L1()}, "cannot take"),
        ({"method": "cd", "prox": fc.prox.L2Ball()}, "sum over coordinates"),
        ({"method": "sgd"}, "needs sample_jac"),
        ({"method": "smoothing"}, "needs a max-type term"),
        ({"method": "mirror"}, r"x0\[0\] is 0"),
        ({"method": "mirror", "x0": ZERO + 1}, "x0 sums to 3"),
        ({"method": "BFGS"}, "method must be"),
        ({"method": "newton", "step": 0.1}, "step is an option of"),
        ({"method": "gd", "step": "fixed"}, "needs smoothness"),
        ({"method": "gd", "step": "polyak"}, "step for 'gd'"),
        ({"step": "polyak"}, "needs the optimum"),
        ({"step": "inverse"}, "needs strong_convexity"),
        ({"step": -1}, "step must be"),
        ({"x0": [0, math.nan, 0]}, r"x0\[1\] is NaN"),
        ({"x0": []}, "x0 is empty"),
        ({"x0": [[0], [0, 1]]}, "x0 must hold real numbers"),
        ({"x0": np.ma.masked_equal([0, 1, 2], 1)}, r"x0\[1\] is masked"),
        ({"prox": abs}, "prox must have"),
        ({"prox": fc.prox.L1([1, 2])}, "2 coordinates"),
        ({"terms": abs}, r"terms\[0\]"),
        ({"tol": -1}, "tol must be"),
        ({"max_iter": 1.5}, "max_iter must be"),
        ({"memory": 0}, "memory must be"),
        ({"random_state": "a"}, "random_state must be"),
        ({"optimum": 100}, "above the value at x0"),
        ({"smoothness": 1, "strong_convexity": 2}, "cannot exceed"),
        ({"fun": fc.objectives.quadratic(ZERO + 1)}, "jac cannot be given"),
    ],
)
def test_bad_input(changes, message):
    with pytest.raises(ValueError, match=message):
        fc.minimize(**{"fun": bowl, "x0": ZERO, "jac": slope} | changes)
