"""The methods stay under the bounds of `fastcvx.theory`."""

import math

import numpy as np
import pytest

import fastcvx as fc

STEPS = 300


def assert_under(result, optimum, rate):
    errors = result.history["fun"] - optimum
    assert (errors <= rate.bound(np.arange(len(errors))) + 1e-12).all()
    assert len(errors) > 10


@pytest.mark.parametrize("strongly", [False, True])
@pytest.mark.parametrize(
    ("name", "method"),
    [
        *((name, m) for name in ("quadratic", "ill_conditioned") for m in ("gd", "fista")),
        *(("log_sum_exp", m) for m in ("gd", "fista")),
        *((name, m) for name in ("lasso", "nnls", "simplex") for m in ("ista", "fista")),
    ],
)
def test_smooth(known, name, method, strongly):
    p = known[name]
    alpha = p.strong_convexity * strongly
    rate = fc.theory.rate(method, smoothness=p.smoothness, strong_convexity=alpha, radius=p.radius)
    options = {"restart": False} if method == "fista" else {}
    result = p.solve(method, step=rate.step(), tol=0, max_iter=STEPS, **options)
    assert_under(result, p.optimum, rate)


@pytest.mark.parametrize("method", ["gd", "cg"])
def test_linear_rates_from_the_first_error(known, method):
    p = known["quadratic"]
    rate = fc.theory.rate(method, smoothness=300, strong_convexity=1, excess=p.fun(p.x0) - 1)
    assert_under(p.solve(method, step=rate.step(), tol=0, max_iter=STEPS), p.optimum, rate)


def test_gradient_descent_is_the_textbook_method(known):
    p, x = known["log_sum_exp"], known["log_sum_exp"].x0
    for _ in range(5):
        x = x - p.jac(x) / p.smoothness
    assert p.solve("gd", smoothness=p.smoothness, max_iter=5).x == pytest.approx(x, rel=1e-12)


def test_fista_is_the_textbook_method(known):
    p = known["lasso"]
    x, y, t = p.x0, p.x0, 1
    for _ in range(9):
        z = y - p.jac(y) / p.smoothness
        before, x = x, np.sign(z) * np.maximum(np.abs(z) - 3 / p.smoothness, 0)
        last, t = t, (1 + math.sqrt(1 + 4 * t * t)) / 2
        y = x + (last - 1) / t * (x - before)
    result = p.solve("fista", smoothness=p.smoothness, restart=False, max_iter=9)
    assert result.x == pytest.approx(x, rel=1e-10)


@pytest.mark.parametrize("keep", ["best", "average"])
@pytest.mark.parametrize("alpha", [0, 2])
def test_subgradient(known, keep, alpha):
    p = known["kink"]
    # No iterate leaves the ball of the start, where ‖g‖ ≤ √3 + 2‖x‖.
    constants = {"lipschitz": math.sqrt(3) + 2 * p.radius, "radius": p.radius}
    rate = fc.theory.rate("subgradient", strong_convexity=alpha, anytime=True, **constants)
    assert_under(
        p.solve("subgradient", step=rate.step(), keep=keep, tol=0, max_iter=STEPS), 0, rate
    )


@pytest.mark.parametrize("steps", [1, 7, 100])
def test_subgradient_with_a_planned_length(steps):
    rate = fc.theory.rate("subgradient", lipschitz=1, radius=math.pi)
    result = fc.minimize(
        abs,
        math.pi,
        jac=np.sign,
        method="subgradient",
        step=rate.step(steps),
        max_iter=steps,
        tol=0,
    )
    assert result.fun <= rate.bound(steps) == pytest.approx(math.pi / math.sqrt(steps))


@pytest.mark.parametrize("keep", ["best", "average"])
def test_mirror_descent(keep):
    """An antisymmetric game has the value 0."""
    payoff = np.triu(np.random.default_rng(0).uniform(-1, 1, (12, 12)), 1)
    rate = fc.theory.rate("mirror", lipschitz=1, radius=math.sqrt(2 * math.log(12)), anytime=True)
    result = fc.minimize(
        fc.objectives.maximum(payoff - payoff.T),
        np.full(12, 1 / 12),
        **{"method": "mirror", "step": rate.step(), "keep": keep, "tol": 0, "max_iter": 2000},
    )
    assert_under(result, 0, rate)
    assert result.fun - result.gap <= 0 <= result.fun


@pytest.mark.parametrize("alpha", [0, 1])
def test_sgd_in_the_mean(alpha):
    """½‖x − c‖² on the unit ball, with noise of mean square 2 in the gradient."""
    centre = np.array([0.6, 0.0])
    constants = {"lipschitz": math.sqrt(1.6**2 + 2), "radius": 1.6, "strong_convexity": alpha}
    rate = fc.theory.rate("sgd", anytime=True, **constants)
    errors = [
        fc.minimize(
            lambda x: (x - centre) @ (x - centre) / 2,
            [-1.0, 0.0],
            sample_jac=lambda x, rng: x - centre + rng.normal(size=2),
            prox=fc.prox.L2Ball(),
            **{"step": rate.step(), "tol": 0, "max_iter": 6, "random_state": seed},
        ).history["fun"]
        for seed in range(20)
    ]
    assert (np.mean(errors, axis=0) <= rate.bound(100 * np.arange(7))).all()


def test_newtons_error_squares():
    """On exp x − 1 − x, whose minimum is 0 at 0."""
    result = fc.minimize(
        lambda x: np.expm1(x) - x, 0.4, jac=np.expm1, hess=np.exp, method="newton", keep_path=True
    )
    # The iterates stay in [0, 0.4], where 1 ≤ f″ = f‴ ≤ exp 0.4.
    gamma, distances = math.exp(0.4), np.abs(result.history["x"][:, 0])
    assert 3 <= result.nit <= 5
    assert (distances[1:] <= gamma / 2 * distances[:-1] ** 2 + 1e-16).all()
    rate = fc.theory.rate(
        "newton", smoothness=gamma, strong_convexity=1, hessian_lipschitz=gamma, radius=0.4
    )
    assert (result.history["fun"] <= rate.bound(np.arange(result.nit + 1)) + 1e-25).all()
