"""`fc.minimize` at its defaults, against scipy and copt.

A run counts once its error is 1e-8 of the error at the start. Each peer is stopped at the very
iteration that first gets there, which no tolerance can beat. The contenders on one problem take
turns in one process, as starting a process takes far longer than most of these runs.
"""

import contextlib
import functools
import math
import statistics
import time
import timeit
import warnings

import numpy as np
import pytest
from scipy import optimize

import fastcvx as fc
from bench import smooth_functions
from bench.harness import ROUNDS, Job, isolated
from bench.smooth_functions import LASSO, SMOOTH

ERROR = 1e-8
# A peer that takes this many times as long as the fastest one is not timed again.
FAR_BEHIND = 3
# Long enough for the BLAS threads of the contender before to go to sleep.
MIN_SECONDS = 0.15
NO_STOP = {
    "L-BFGS-B": {"ftol": 0, "gtol": 0, "maxfun": 10**9},
    "BFGS": {"gtol": 0},
    "CG": {"gtol": 0},
    "SLSQP": {"ftol": 0},
    "TNC": {"ftol": 0, "gtol": 0, "xtol": 0},
    "Newton-CG": {"xtol": 0},
    "trust-ncg": {"gtol": 0},
    "trust-krylov": {"gtol": 0},
    "trust-exact": {"gtol": 0},
    "dogleg": {"gtol": 0},
}


def best_time(job):
    figures, times = job.check(job.run()), []
    while len(times) < ROUNDS - 1 or sum(times) < MIN_SECONDS:
        times.append(timeit.timeit(job.run, number=1))
    return {"seconds": min(times), **figures}


@functools.cache
def race(contest, name):
    return isolated(contest, name)


@functools.cache
def smooth(name):
    make, arguments, offered = SMOOTH[name]
    function = make(*arguments)
    return function.fun, function.x0, {offered: getattr(function, offered)} if offered else {}


def smooth_goal(name):
    fun, x0, second = smooth(name)
    options = NO_STOP["L-BFGS-B"] | {"maxiter": 1000}
    lowest = min(
        fc.minimize(fun, x0, jac=True, tol=1e-14, **second).fun,
        optimize.minimize(fun, x0, jac=True, method="L-BFGS-B", options=options).fun,
    )
    return lowest + ERROR * (fun(x0)[0] - lowest)


def smooth_job(run, fun, goal):
    def check(result):
        assert fun(result.x)[0] <= goal
        return {"objective": float(fun(result.x)[0]), "passes": int(result.nfev)}

    return Job(run, check)


def ours(name, goal):
    fun, x0, second = smooth(name)
    return smooth_job(lambda: fc.minimize(fun, x0, jac=True, **second), fun, goal)


def call_scipy(fun, x0, second, method, limit, callback=None):
    options = NO_STOP[method] | {"maxfun" if method == "TNC" else "maxiter": limit}
    second = second if method.startswith(("Newton", "trust", "dogleg")) else {}
    return optimize.minimize(
        fun, x0, jac=True, method=method, options=options, callback=callback, **second
    )


class Enough(Exception):
    pass


def scout(name, goal):
    """The iteration limit of each scipy method that reaches `goal` and is not far behind."""
    warnings.simplefilter("ignore")
    fun, x0, second = smooth(name)
    methods = list(NO_STOP)[: 10 if "hess" in second else 8 if second else 6]
    # These two hold an n × n matrix.
    methods = [m for m in methods if len(x0) <= 1000 or m not in ("BFGS", "SLSQP")]
    found, allowed = {}, 2.0
    for method in reversed(methods) if second else methods:
        values, iterations, start = [], [], time.perf_counter()

        def recorded(x, values=values):
            value, gradient = fun(x)
            values.append(value)
            return value, gradient

        def callback(x, values=values, iterations=iterations, deadline=start + allowed):
            iterations.append(len(values))
            if (min(values) <= goal and fun(x)[0] <= goal) or time.perf_counter() > deadline:
                raise Enough(fun(x)[0] <= goal)

        try:
            # scipy's own errors on a barrier's infinite values only rule that method out.
            with contextlib.suppress(ValueError):
                call_scipy(recorded, x0, second, method, 10**8, callback)
        except Enough as end:
            if end.args[0]:
                seconds = time.perf_counter() - start
                found[method] = iterations[-1] + 1 if method == "TNC" else len(iterations), seconds
                allowed = min(allowed, FAR_BEHIND * seconds + 0.005)
    return {method: limit for method, (limit, seconds) in found.items() if seconds <= allowed}


def scipy_peer(name, goal, method, limit):
    warnings.simplefilter("ignore")
    fun, x0, second = smooth(name)
    run = functools.partial(call_scipy, fun, x0, second, method)
    while fun(run(limit).x)[0] > goal:  # The methods count their iterations in different ways.
        limit += 1 + limit // 100
    return smooth_job(lambda: run(limit), fun, goal)


def smooth_contest(name):
    goal = smooth_goal(name)
    limits = scout(name, goal)
    peers = {f"scipy {m}": best_time(scipy_peer(name, goal, m, n)) for m, n in limits.items()}
    return best_time(ours(name, goal)), peers


@pytest.mark.parametrize("name", SMOOTH)
def test_smooth_against_scipy(compare, name):
    compare(name, *race(smooth_contest, name), target=1 / 1.5, group="minimize")


def test_smooth_mean_against_scipy(compare):
    races = [race(smooth_contest, name) for name in SMOOTH]
    mine = statistics.geometric_mean(figures["seconds"] for figures, _ in races)
    best = statistics.geometric_mean(min(p["seconds"] for p in ps.values()) for _, ps in races)
    peers = {"scipy, its best method for each": {"seconds": best}}
    compare(
        "smooth functions, geometric mean", {"seconds": mine}, peers, target=1, group="minimize"
    )


@functools.cache
def lasso(name):
    """The data, the weight, the smooth part as a callable, and the whole objective."""
    A, b, weight = smooth_functions.lasso(*LASSO[name])

    def fun(x):
        residual = A @ x - b
        return residual @ residual / 2, A.T @ residual

    return A, b, weight, fun, lambda x: fun(x)[0] + weight * np.abs(x).sum()


def lasso_goal(name):
    from sklearn.linear_model import Lasso

    A, b, weight, _, value = lasso(name)
    peer = Lasso(weight / len(b), fit_intercept=False, tol=1e-12, max_iter=10**6).fit(A, b)
    return value(peer.coef_) + ERROR * (b @ b / 2 - value(peer.coef_))


def lasso_job(run, value, goal):
    def check(result):
        assert value(result.x) <= goal
        return {"objective": float(value(result.x)), "passes": int(result.nit)}

    return Job(run, check)


def our_fista(name, goal, ready):
    A, b, weight, fun, value = lasso(name)
    x0, prox = np.zeros(A.shape[1]), fc.prox.L1(weight)

    def run():
        if ready:
            return fc.minimize(fc.objectives.least_squares(A, b), x0, prox=prox, method="fista")
        return fc.minimize(fun, x0, jac=True, prox=prox, method="fista")

    return lasso_job(run, value, goal)


def copt_peer(name, goal, accelerated):
    warnings.simplefilter("ignore")
    import copt
    import copt.penalty

    A, _, weight, fun, value = lasso(name)
    solve = functools.partial(
        copt.minimize_proximal_gradient,
        *(fun, np.zeros(A.shape[1]), copt.penalty.L1Norm(weight).prox),
        **{"jac": True, "tol": 0, "accelerated": accelerated},
    )
    limit = solve(max_iter=math.inf, callback=lambda state: bool(value(state["x"]) > goal)).nit
    return lasso_job(lambda: solve(max_iter=limit - 1), value, goal)


def lasso_contest(name):
    goal = lasso_goal(name)
    methods = {"copt, accelerated": True, "copt, plain": False}
    peers = {label: best_time(copt_peer(name, goal, fast)) for label, fast in methods.items()}
    return {ready: best_time(our_fista(name, goal, ready)) for ready in (False, True)}, peers


@pytest.mark.parametrize("ready", [False, True])
@pytest.mark.parametrize("name", LASSO)
def test_lasso_against_copt(compare, name, ready):
    mine, peers = race(lasso_contest, name)
    compare(name + ", ready objective" * ready, mine[ready], peers, target=2, group="minimize")


@pytest.mark.parametrize(
    ("name", "max_passes"),
    [("quadratic, 10 variables", 40), ("easy logistic", 16), ("barrier, with hess", 80)],
)
def test_smooth(regression, name, max_passes):
    regression(ours(name, smooth_goal(name)), max_passes=max_passes)


@pytest.mark.parametrize("ready", [False, True])
def test_lasso(regression, ready):
    regression(our_fista("lasso, small", lasso_goal("lasso, small"), ready), max_passes=100)
