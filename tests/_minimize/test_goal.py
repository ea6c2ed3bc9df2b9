"""Neither the start nor the units of the variables lead to success at a wrong answer."""

import math

import numpy as np
import pytest
from scipy import optimize, special

import fastcvx as fc


def poisson(A, counts):
    def fun(w):
        return (np.exp(A @ w) - counts * (A @ w)).sum()

    return fun, lambda w: (np.exp(A @ w) - counts) @ A


@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
@pytest.mark.parametrize(
    ("method", "exact"),
    [("auto", False), *((m, True) for m in ("auto", "cg", "newton", "newton-cg", "fista", "cd"))],
)
def test_a_steep_start(method, exact, scale):
    """The counts are exp(−log 2 + t·log 2/20), so the minimum is Σ c·(1 − log c) = −8.567004."""
    A, counts = np.column_stack([np.ones(4), [20, 40, 60, 80]]), np.array([1, 2, 4, 8])
    fun, jac = poisson(A, counts)
    result = fc.minimize(
        lambda w: scale * fun(w),
        [0.5, 0.5],
        jac=(lambda w: scale * jac(w)) if exact else None,
        hess=(lambda w: scale * A.T * np.exp(A @ w) @ A) if "newton" in method else None,
        method=method,
    )
    assert result.success
    assert result.fun / scale == pytest.approx(counts @ (1 - np.log(counts)), rel=1e-6)


def test_each_coordinate_has_its_own_finite_difference():
    rng = np.random.default_rng(0)
    A = np.column_stack([np.ones(500), rng.uniform(18, 80, 500), rng.lognormal(10, 0.5, 500)])
    counts = rng.poisson(np.exp(A @ [-1, 0.02, 1e-5]))
    fun, jac = poisson(A / A.max(axis=0), counts)
    peer = optimize.minimize(fun, np.zeros(3), jac=jac)
    result = fc.minimize(poisson(A, counts)[0], np.zeros(3))
    assert result.success
    assert result.fun == pytest.approx(peer.fun, rel=1e-9)


@pytest.mark.parametrize("strong_convexity", [None, 1])
@pytest.mark.parametrize("shift", [0, 1e6])
@pytest.mark.parametrize("start", [1, 1e4, 1e12])
def test_a_far_start(known, start, shift, strong_convexity):
    p = known["quadratic"]
    result = fc.minimize(
        lambda x: p.fun(x) + shift, p.x0 + start, jac=p.jac, strong_convexity=strong_convexity
    )
    assert result.success
    assert result.x == pytest.approx(p.solution, abs=0.02)
    assert result.gap is None or result.fun - result.gap <= 1 + shift


@pytest.mark.parametrize("size", [3, 10, 30])
@pytest.mark.parametrize("condition", [1e8, 1e12])
@pytest.mark.parametrize("spectrum", ["spread", "one flat", "units"])
def test_ill_conditioned_quadratics(size, condition, spectrum):
    rng = np.random.default_rng(size)
    roots = np.geomspace(1, condition**0.5, size)
    if spectrum == "one flat":
        roots[1:] = roots[-1] * rng.uniform(0.5, 1, size - 1)
    basis = np.linalg.qr(rng.normal(size=(size, size)))[0]
    A = basis * roots if spectrum == "units" else roots[:, None] * basis
    result = fc.minimize(
        lambda x: ((A @ x - 1) @ (A @ x - 1) + 1, 2 * (A @ x - 1) @ A), np.zeros(size), jac=True
    )
    assert result.success
    assert result.fun - 1 <= 1e-8 * size


@pytest.mark.parametrize(
    ("size", "blend", "spread"),
    [
        (25, [1.7e9], 1e4),
        (25, [1], 1e-6),
        (150, [1], 1e-6),
        (150, [1.7e9], 1e4),
        (150, [0, -3], 1e-6),
    ],
)
def test_a_column_that_nearly_copies_another(size, blend, spread):
    """The last column is a `blend` of the first ones, so its own part spans the same models."""
    rng = np.random.default_rng(size)
    plain = np.column_stack([np.ones(600), rng.normal(size=(600, size - 1))])
    y = rng.random(600) < special.expit(plain[:, -1])
    raw = plain.copy()
    raw[:, -1] = plain[:, : len(blend)] @ blend + spread * plain[:, -1]

    def loss(w, X):
        return (np.logaddexp(0, X @ w) - y * (X @ w)).sum(), (special.expit(X @ w) - y) @ X

    peer = optimize.minimize(loss, np.zeros(size), (plain,), "L-BFGS-B", jac=True, tol=1e-14)
    result = fc.minimize(loss, np.zeros(size), args=(raw,), jac=True)
    assert result.success
    assert result.fun == pytest.approx(peer.fun, rel=1e-7)


@pytest.mark.parametrize(
    ("size", "parts", "digits", "extra"),
    [
        (30, 3, 5, None),
        (30, 29, 8, None),
        (120, 5, 4, None),
        (120, 119, 6, None),
        (60, 3, 8, "hess"),
        (60, 4, 6, "bound"),
        (8, 4, 6, "values"),
    ],
)
def test_a_column_that_blends_several_others(size, parts, digits, extra):
    """The plain columns span the same models. A bound on the blend's weight does not bind."""
    rng = np.random.default_rng(size + parts)
    plain = rng.normal(size=(400, size))
    y = rng.random(400) < special.expit(plain[:, -1] - plain[:, :parts].mean(axis=1))
    raw = plain.copy()
    raw[:, -1] = plain[:, :parts].mean(axis=1) + 10.0**-digits * plain[:, -1]

    def loss(w, X):
        return (np.logaddexp(0, X @ w) - y * (X @ w)).sum(), (special.expit(X @ w) - y) @ X

    peer = optimize.minimize(loss, np.zeros(size), (plain,), "L-BFGS-B", jac=True, tol=1e-14)
    options = {
        "hess": {"hess": lambda w, X: X.T * special.expit(X @ w) * special.expit(-X @ w) @ X},
        "bound": {"prox": fc.prox.Box(np.r_[np.full(size - 1, -np.inf), 0])},
    }.get(extra, {})
    fun = (lambda w, X: loss(w, X)[0]) if extra == "values" else loss
    result = fc.minimize(fun, np.zeros(size), args=(raw,), jac=fun is loss, **options)
    assert result.success
    assert result.fun == pytest.approx(peer.fun, rel=1e-7)


def test_a_free_variable_whose_steps_are_lost_in_rounding():
    units, centre = np.array([1e-5, 1e-5, 1e6]), np.array([1e-5, -1e-5, 2e6])
    result = fc.minimize(
        lambda x: (1 + np.square((x - centre) / units).sum(), 2 * (x - centre) / units**2),
        [0, 0, 1e6],
        jac=True,
        prox=fc.prox.Box(-1),
    )
    assert result.success
    assert result.fun == pytest.approx(1, abs=1e-7)


def test_variables_that_only_play_the_same_part_need_no_search():
    centre = np.random.default_rng(0).uniform(1, 2, 5000)
    result = fc.minimize(
        lambda x: (np.cosh(x - centre).sum(), np.sinh(x - centre)), np.zeros(5000), jac=True
    )
    assert result.success
    assert result.x == pytest.approx(centre, abs=1e-4)
    assert result.nfev < 2 * result.nit


@pytest.mark.parametrize("method", ["gd", "fista", "subgradient"])
def test_a_method_that_only_crawls_ends(method):
    weights, centre = np.array([1, 3, 1e-14]), np.array([1, 1, 1e7])
    result = fc.minimize(
        lambda x: (weights @ (x - centre) ** 2, 2 * weights * (x - centre)),
        np.zeros(3),
        jac=True,
        method=method,
    )
    assert result.success == (result.fun < 1e-2)
    assert result.nit < 20_000


def test_a_minimum_of_zero_that_is_all_cancellation():
    result = fc.minimize(lambda x: np.cosh(x).sum() - 2, [50.0, 2])
    assert result.success
    assert result.x == pytest.approx([0, 0], abs=1e-4)


def on_box(function, lower):
    def checked(x):
        assert x[0] >= lower
        return function(x[0])

    return checked


@pytest.mark.parametrize("method", ["auto", "ista", "fista", "cd"])
@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize(
    ("fun", "jac", "lower", "start", "optimum"),
    [
        (lambda x: x - math.log(x), lambda x: 1 - 1 / x, 1e-6, 100, 1),
        (lambda x: x + 1 / x, lambda x: 1 - x**-2, 1e-12, 10, 2),
    ],
)
def test_a_pole_beside_a_box(fun, jac, lower, start, optimum, exact, method):
    jac = on_box(jac, lower) if exact else None
    result = fc.minimize(on_box(fun, lower), start, jac=jac, prox=fc.prox.Box(lower), method=method)
    assert result.success
    assert result.fun == pytest.approx(optimum, rel=1e-7)


@pytest.mark.parametrize(
    ("method", "exact"), [("auto", True), ("fista", True), ("mirror", True), ("mirror", False)]
)
@pytest.mark.parametrize("entropy", [lambda x: x * np.log(x), lambda x: special.xlogy(x, x)])
def test_an_entropy_on_the_simplex(entropy, exact, method):
    costs, simplex = np.arange(0.0, 25, 5), fc.prox.Simplex()

    def fun(x):
        assert simplex.value(x) == 0
        return costs @ x + entropy(x).sum()

    jac = (lambda x: costs + np.log(x) + 1) if exact else None
    result = fc.minimize(fun, np.full(5, 0.2), jac=jac, prox=simplex, method=method)
    assert result.success
    assert result.fun == pytest.approx(-special.logsumexp(-costs), abs=2e-6)


@pytest.mark.parametrize("size", [7, 40])
@pytest.mark.parametrize("kind", ["entropy", "logarithm", "simplex"])
def test_no_coordinate_is_left_beside_a_pole(kind, size):
    """Each minimum follows from setting the slopes to zero, or on the simplex to one constant."""
    c = 10 ** np.random.default_rng(size).uniform(-3, 3, size)
    x0, costs = np.full(size, 1e5), 3 * np.log(c)
    fun, jac, prox, optimum = {
        "entropy": (
            lambda x: (special.xlogy(x, x / c) - x).sum(),
            lambda x: np.log(x / c),
            fc.prox.NonNegative(),
            -c.sum(),
        ),
        "logarithm": (
            lambda x: (c * x - np.log(x)).sum(),
            lambda x: c - 1 / x,
            fc.prox.Box(1e-9),
            (1 + np.log(c)).sum(),
        ),
        "simplex": (
            lambda x: costs @ x + special.xlogy(x, x).sum(),
            lambda x: costs + np.log(x) + 1,
            fc.prox.Simplex(),
            -special.logsumexp(-costs),
        ),
    }[kind]
    result = fc.minimize(fun, x0, jac=jac, prox=prox)
    assert result.success
    assert result.fun == pytest.approx(optimum, rel=1e-7)


@pytest.mark.parametrize("seed", range(4))
def test_an_entropy_with_coupled_variables(seed):
    """Both terms are least at `centre`, where the value is −1."""
    rng = np.random.default_rng(seed)
    A, centre = 30 * rng.normal(size=(5, 8)), special.softmax(rng.uniform(-14, 0, 8))
    result = fc.minimize(
        lambda x: np.square(A @ (x - centre)).sum() / 2 + (special.xlogy(x, x / centre) - x).sum(),
        np.full(8, 1e3),
        jac=lambda x: A @ (x - centre) @ A + np.log(x / centre),
        prox=fc.prox.NonNegative(),
    )
    assert result.success
    assert result.fun == pytest.approx(-1, abs=1e-6)


@pytest.mark.parametrize("centre", [[3, 4, 0], [0.3, 0.4, 0]])
def test_finite_differences_stay_in_a_ball(centre):
    ball = fc.prox.L2Ball()

    def fun(x):
        assert ball.value(x) == 0
        return (x - centre) @ (x - centre)

    result = fc.minimize(fun, [0, 0, 1], prox=ball)
    assert result.success
    assert result.x == pytest.approx(ball.prox(centre), abs=1e-4)
