"""The logistic peers, each as ``fit(X, y, tol, C, l1_ratio, fit_intercept) -> coef, intercept``.

None has an iteration limit. glum, skglm and cyanure average the loss, so their penalty is 1/(C·n).
"""

import importlib
import os
import signal
import subprocess
import time
import warnings
from functools import partial

import numpy as np
from scipy import sparse

from bench import glmnet as r_glmnet

NO_LIMIT = 100_000
# scikit-learn's liblinear penalises the intercept, unless it stands for a column as large as this.
INTERCEPT_SCALING = 1e4
# Starting R and handing it the data is not timed, and takes up to so many seconds.
R_SECONDS = 4


def scikit_learn(package, solver, X, y, tol, sample_weight=None, **settings):
    estimator = importlib.import_module(f"{package}.linear_model").LogisticRegression
    model = estimator(solver=solver, tol=tol, max_iter=NO_LIMIT, random_state=0, **settings)
    if solver == "liblinear":
        model.intercept_scaling = INTERCEPT_SCALING
    model.fit(X, y, sample_weight)
    return model.coef_, model.intercept_


def liblinear(X, y, tol, C, l1_ratio, fit_intercept, dual=False):
    from liblinear.liblinearutil import train

    solver = "7" if dual else f"{6 if l1_ratio else 0} -m {os.cpu_count()}"
    options = f"-q -s {solver} -c {C} -e {tol}"
    # Its wrapper converts a dense array row by row in Python, far more slowly than this.
    model = train(y, sparse.csr_matrix(X), options + " -B 1 -R" * fit_intercept)
    width = X.shape[1]
    weights = np.ctypeslib.as_array(model.w, (width + fit_intercept,))
    weights = weights * (1 if model.get_labels()[0] == 1 else -1)
    return weights[:width], weights[width:].sum()


def glum(X, y, tol, C, l1_ratio, fit_intercept, sample_weight=None):
    from glum import GeneralizedLinearRegressor

    model = GeneralizedLinearRegressor(
        family="binomial",
        alpha=1 / (C * (len(y) if sample_weight is None else sample_weight.sum())),
        l1_ratio=l1_ratio,
        fit_intercept=fit_intercept,
        gradient_tol=tol,
        max_iter=NO_LIMIT,
    ).fit(X, y, sample_weight)
    return model.coef_, model.intercept_


def cyanure(X, y, tol, C, l1_ratio, fit_intercept):
    from cyanure.estimators import LogisticRegression

    model = LogisticRegression(
        penalty="l1" if l1_ratio else "l2",
        lambda_1=1 / (C * len(y)),
        fit_intercept=fit_intercept,
        tol=tol,
        max_iter=NO_LIMIT // 10,  # It allocates its history up front.
    )
    model.fit(X, y)
    return model.coef_.T, model.intercept_ if fit_intercept else 0.0


def skglm(X, y, tol, C, l1_ratio, fit_intercept):
    from skglm import SparseLogisticRegression

    model = SparseLogisticRegression(
        alpha=1 / (C * len(y)),
        l1_ratio=l1_ratio,
        fit_intercept=fit_intercept,
        tol=tol,
        max_iter=NO_LIMIT,
    ).fit(X, y)
    return model.coef_, model.intercept_


# The peers that run in an environment of their own.
HOMES = {f"scikit-learn {name}": "scikit-learn-1.10" for name in ("newton-cd", "newton-cd-gram")}
PEERS = {
    **{peer: partial(scikit_learn, "sklearn", peer.split()[1]) for peer in HOMES},
    **{
        f"scikit-learn {solver}": partial(scikit_learn, "sklearn", solver)
        for solver in ("lbfgs", "newton-cg", "newton-cholesky", "liblinear", "saga")
    },
    "intelex lbfgs": partial(scikit_learn, "sklearnex", "lbfgs"),
    "intelex newton-cg": partial(scikit_learn, "sklearnex", "newton-cg"),
    "LIBLINEAR": liblinear,
    "LIBLINEAR dual": partial(liblinear, dual=True),
    "glum": glum,
    "cyanure": cyanure,
    "skglm": skglm,
}


def fit(peer, X, y, tol, settings):
    """Fit with `peer`. Its warnings are ignored, because the benchmark judges the result."""
    with warnings.catch_warnings(action="ignore"):
        return PEERS[peer](X, y, tol, **settings)


def warm_up(peer, X, settings):
    """Import and compile `peer` for data like `X`."""
    if peer != "glmnet":
        settings = {name: value for name, value in settings.items() if name != "sample_weight"}
        fit(peer, X[:100, :50].astype(X.dtype), np.arange(100) % 2, 0.1, settings)


def timed(peer, X, y, tol, settings, cap=300):
    """The weights and the seconds of one fit. Past `cap` seconds an alarm ends this process."""
    if peer == "glmnet":
        try:
            path = r_glmnet.single(X, y, tol * tol, timeout=cap + R_SECONDS, **settings)
        except subprocess.TimeoutExpired:
            signal.raise_signal(signal.SIGALRM)
        return (path.coefs[-1], path.intercepts[-1]), path.seconds
    signal.setitimer(signal.ITIMER_REAL, cap)
    started = time.perf_counter()
    weights = fit(peer, X, y, tol, settings)
    seconds = time.perf_counter() - started
    signal.setitimer(signal.ITIMER_REAL, 0)
    return weights, seconds
