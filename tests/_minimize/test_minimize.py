"""`minimize` on problems with known minima."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, sparse
from scipy.sparse.linalg import aslinearoperator

import fastcvx as fc

SMOOTH = ["auto", "gd", "newton", "newton-cg", "lbfgs", "cg", "fista", "cd"]
PROXIMAL = ["auto", "ista", "fista"]
TABLE = [
    *((name, m) for name in ("quadratic", "log_sum_exp", "barrier") for m in SMOOTH),
    *(("ill_conditioned", m) for m in ("auto", "newton", "newton-cg", "lbfgs")),
    *((name, m) for name in ("lasso", "nnls") for m in [*PROXIMAL, "cd"]),
    *(("simplex", m) for m in [*PROXIMAL, "mirror"]),
    *((name, "subgradient") for name in ("kink", "lasso", "nnls", "simplex", "barrier")),
]
DEFAULT_TOL = {"subgradient": 1e-3, "mirror": 1e-6}


@pytest.mark.parametrize(("name", "method"), TABLE)
def test_each_method_reaches_each_minimum(known, name, method):
    problem = known[name]
    result = problem.solve(method)
    assert result.success, result.message
    assert -1e-12 <= problem.error(result) <= DEFAULT_TOL.get(method, 1e-8)
    assert (result.gap is None) == (method != "mirror")
    assert all(len(column) == result.nit + 1 for column in result.history.values())


@pytest.mark.parametrize("max_iter", [0, 3, None])
@pytest.mark.parametrize(
    ("name", "method"), [pair for pair in TABLE if pair[0] not in ("log_sum_exp", "barrier")]
)
def test_the_gap_is_a_proof_also_when_cut_short(known, name, method, max_iter):
    problem = known[name]
    result = problem.solve(method, strong_convexity=problem.strong_convexity, max_iter=max_iter)
    assert result.fun - result.gap <= problem.optimum + 1e-12 * result.history["fun"][0]
    allowed = DEFAULT_TOL.get(method, 1e-8) * (result.history["fun"][0] - result.fun)
    assert result.success == (result.gap <= allowed)
    assert result.success or result.message == f"reached max_iter={max_iter}"


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("gd", {"step": "wolfe"}),
        ("gd", {"smoothness": 300}),
        ("gd", {"step": 1 / 300}),
        ("fista", {"smoothness": 300}),
        ("fista", {"restart": False, "tol": 1e-6}),
        ("lbfgs", {"memory": 1}),
        ("lbfgs", {"jac": None}),
        ("cd", {"jac": None}),
    ],
)
def test_options(known, method, options):
    result = known["quadratic"].solve(method, **options)
    assert result.success
    assert known["quadratic"].error(result) <= options.get("tol", 1e-8)


@pytest.mark.parametrize("keep", ["best", "average"])
@pytest.mark.parametrize(
    "options",
    [
        {"step": "sqrt"},
        {"step": "sqrt", "lipschitz": 9, "radius": 4},
        {"step": "inverse", "strong_convexity": 2},
        {"step": "polyak", "strong_convexity": 2},
        {"step": "polyak", "optimum": 0},
    ],
)
def test_subgradient_steps(known, options, keep):
    result = known["kink"].solve("subgradient", keep=keep, tol=0.02, **options)
    assert result.success
    assert known["kink"].error(result) <= 0.02


@pytest.mark.parametrize("method", SMOOTH)
def test_steps_back_off_from_the_edge_of_the_domain(method):
    result = fc.minimize(
        lambda x: 10 * x[0] - math.log(x[0]) if x[0] > 0 else math.inf,
        0.5,
        jac=lambda x: 10 - 1 / x,
        hess=lambda x: x**-2,
        method=method,
    )
    assert result.success
    assert result.x == pytest.approx([0.1], abs=1e-5)


@pytest.mark.parametrize("jac", [None, lambda x: 10 - 1 / x])
def test_nan_outside_the_domain_is_like_inf(jac):
    result = fc.minimize(lambda x: 10 * x - np.log(x), [0.5], jac=jac)
    assert result.success
    assert result.x == pytest.approx([0.1], abs=1e-6)


@pytest.mark.parametrize("scale", [1e-200, 1e-8, 1e8, 1e200])
@pytest.mark.parametrize("method", [*SMOOTH, "subgradient"])
def test_the_scale_of_the_function_does_not_matter(method, scale):
    def solve(scale):
        return fc.minimize(
            lambda x: scale * (x - 3) @ (x - 3),
            np.zeros(2),
            jac=lambda x: scale * 2 * (x - 3),
            hess=lambda x: scale * 2 * np.eye(2),
            method=method,
        )

    result = solve(scale)
    assert result.success
    assert result.x == pytest.approx([3, 3], abs=1e-2 if method == "subgradient" else 1e-9)


def test_a_coordinate_in_tiny_units_is_not_left_behind():
    weights, centre = np.array([1e6, 1, 1e-8]), np.array([1e-3, 1, 1e4])
    result = fc.minimize(
        lambda x: weights @ (x - centre) ** 2, np.zeros(3), jac=lambda x: 2 * weights * (x - centre)
    )
    assert result.success
    assert result.x == pytest.approx(centre, rel=1e-3)


def test_a_steep_start_does_not_end_the_run_early():
    result = fc.minimize(lambda x: np.cosh(x).sum(), [50.0, -20.0], jac=np.sinh)
    assert result.success
    assert result.x == pytest.approx([0, 0], abs=0.02)


@pytest.mark.parametrize("strong_convexity", [None, 0.5])
@pytest.mark.parametrize("name", ["quadratic", "lasso"])
def test_a_start_at_the_optimum_succeeds(known, name, strong_convexity):
    p = known[name]
    result = fc.minimize(
        p.fun, p.solution * (1 + 1e-15), jac=p.jac, strong_convexity=strong_convexity, **p.options
    )
    assert result.success
    assert result.x == pytest.approx(p.solution, abs=1e-7)


def test_scipy_conventions_and_a_matrix_variable():
    target, buffer, seen = np.arange(6.0).reshape(2, 3), np.empty((2, 3)), []

    def fun(x, centre, weight):
        x -= centre  # The callables own their argument, and may reuse their output.
        np.multiply(x, 2 * weight, out=buffer)
        return (weight * x * x).sum(), buffer

    x0 = np.zeros((2, 3), dtype=">i2", order="F")
    result = fc.minimize(
        fun, x0, (target, target + 1), jac=True, callback=seen.append, keep_path=True
    )
    assert isinstance(result, optimize.OptimizeResult)
    assert result.x == pytest.approx(target, abs=1e-3)
    assert np.array_equal(seen, result.history["x"][1:])
    assert not x0.any()


def test_a_callback_can_end_the_run(known):
    def callback(intermediate_result):
        values.append(intermediate_result.fun)
        if len(values) == 2:
            raise StopIteration

    values = []
    result = known["quadratic"].solve("gd", callback=callback)
    assert (result.success, result.message) == (False, "stopped by the callback")
    assert values == result.history["fun"][1:].tolist()


def test_a_float32_function(known):
    p = known["log_sum_exp"]
    result = fc.minimize(lambda x: np.float32(p.fun(x)), p.x0, jac=lambda x: np.float32(p.jac(x)))
    assert result.success
    assert result.x == pytest.approx(p.solution, abs=5e-3)


@pytest.mark.parametrize(
    ("method", "form"),
    [
        ("auto", "sparse"),
        ("newton", "sparse"),
        ("newton-cg", "sparse"),
        ("auto", "operator"),
        ("newton-cg", "operator"),
        ("newton-cg", "product"),
    ],
)
def test_forms_of_the_hessian(method, form):
    n = 300
    A = sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(n, n))
    second = {
        "sparse": {"hess": lambda x: A},
        "operator": {"hess": lambda x: aslinearoperator(A)},
        "product": {"hessp": lambda x, p: A @ p},
    }[form]
    result = fc.minimize(
        lambda x: x @ A @ x / 2 - x.sum(),
        np.zeros(n),
        jac=lambda x: A @ x - 1,
        method=method,
        **second,
    )
    i = np.arange(1, n + 1)
    assert result.success
    assert result.nhev > 0
    assert result.x == pytest.approx(i * (n + 1 - i) / 2, rel=1e-3)


def test_auto_buys_a_hessian_only_when_it_pays(known):
    assert known["ill_conditioned"].solve().nfev < 20
    easy = fc.minimize(
        lambda x: np.cosh(x).sum(),
        np.full(200, 0.5),
        jac=np.sinh,
        hess=lambda x: np.diag(np.cosh(x)),
    )
    assert (easy.success, easy.nhev) == (True, 0)


def test_coordinate_descent_on_partial_derivatives(known):
    p = known["lasso"]
    result = p.solve(partial=lambda x, j: p.jac(x)[j])
    assert (result.method, result.success) == ("cd", True)
    # One gradient for each sweep, and the check of the result: at most one for each free variable.
    assert result.njev <= result.nit + 3 + np.count_nonzero(p.solution)
    assert np.array_equal(result.x != 0, p.solution != 0)


def test_the_users_mirror_map(known):
    """Burg's entropy −Σ log x keeps every iterate positive."""
    p = known["barrier"]
    result = p.solve(mirror=(lambda x: -1 / x, lambda z: -1 / z))
    assert (result.method, result.success, result.gap) == ("mirror", True, None)
    assert result.x == pytest.approx(p.solution, rel=1e-4)


def test_a_constraint_projects_the_start(known):
    p = known["simplex"]
    result = fc.minimize(p.fun, np.zeros(10), jac=p.jac, **p.options)
    assert result.x == pytest.approx(p.solution, abs=1e-4)


@pytest.mark.parametrize("prox", [None, fc.prox.L1(0.1)])
@pytest.mark.parametrize("alpha", [None, 0.5])
@pytest.mark.parametrize("step", [None, "sqrt"])
def test_sgd_on_a_finite_sum(alpha, prox, step):
    rng = np.random.default_rng(0)
    A = rng.normal(size=(400, 5))
    b = A @ rng.normal(size=5) + rng.normal(size=400)

    def fun(x):
        return np.mean((A @ x - b) ** 2) / 2

    def solve():
        return fc.minimize(
            fun,
            np.zeros(5),
            sample_jac=lambda x, rows: (A[rows] @ x - b[rows]) @ A[rows] / len(rows),
            **{"n_samples": 400, "strong_convexity": alpha, "prox": prox, "step": step},
        )

    penalty = prox.value if prox else lambda x: 0
    best = optimize.minimize(lambda x: fun(x) + penalty(x), np.zeros(5), method="Powell", tol=1e-10)
    result = solve()
    assert (result.method, result.success) == ("sgd", True)
    assert result.fun - best.fun <= 1e-2 * (fun(np.zeros(5)) - best.fun)
    assert result.gap is None if alpha is None else result.fun - result.gap <= best.fun
    assert np.array_equal(solve().x, result.x)


def test_sgd_on_a_sampled_gradient():
    result = fc.minimize(
        lambda x: (x - 3) @ (x - 3) / 2,
        np.zeros(3),
        sample_jac=lambda x, rng: x - 3 + rng.normal(size=3),
        batch_size=4,
    )
    assert result.success
    assert result.x == pytest.approx([3, 3, 3], abs=0.1)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    seed=st.integers(0, 2**32),
    n=st.integers(1, 8),
    method=st.sampled_from(["auto", "ista", "fista", "cd"]),
    exponent=st.integers(-30, 30),
    proven=st.booleans(),
)
def test_random_non_negative_least_squares(seed, n, method, exponent, proven):
    rng, scale = np.random.default_rng(seed), 10.0**exponent
    A, b = rng.normal(size=(n + 6, n)), rng.normal(size=n + 6)
    optimum = scale * optimize.nnls(A, b)[1] ** 2 / 2
    result = fc.minimize(
        lambda x: (scale * (A @ x - b) @ (A @ x - b) / 2, scale * (A @ x - b) @ A),
        rng.normal(size=n),
        **{"jac": True, "method": method, "prox": fc.prox.NonNegative()},
        strong_convexity=scale * np.linalg.eigvalsh(A.T @ A)[0] if proven else None,
    )
    assert result.success, result.message
    assert result.x.min() >= 0
    assert result.fun - optimum <= 1e-7 * (result.history["fun"][0] - optimum) + 1e-13 * optimum
    assert not proven or result.fun - result.gap <= optimum * (1 + 1e-13)
