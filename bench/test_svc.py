"""LinearSVC at its defaults, alone and against LIBLINEAR's fastest solver at equal objective."""

import os
import warnings

import numpy as np
import pytest
from sklearn import svm

import fastcvx as fc
from bench import workloads
from bench.harness import Job, measure
from bench.peers import NO_LIMIT

ACCURACY = 1e-4
# For each data set and loss: the optimum, and the loosest half-decade tolerance at which each peer
# comes within ACCURACY of it. scikit-learn's solvers are LIBLINEAR's on one thread. Of the threaded
# ones, the duals are slower than those on a9a, and stop short of ACCURACY on news-binary.
CASES = {
    ("a9a", "squared_hinge"): (
        13742.3973,
        {"LIBLINEAR -s 2": 3e-3, "scikit-learn primal": 1e-3, "scikit-learn dual": 0.1},
    ),
    ("a9a", "hinge"): (11433.8077, {"scikit-learn dual": 0.1}),
    ("news-binary", "squared_hinge"): (
        3601.74775,
        {"LIBLINEAR -s 2": 3e-5, "scikit-learn dual": 0.03},
    ),
    ("news-binary", "hinge"): (3740.7848, {"scikit-learn dual": 1e-4}),
}


def objective(name, loss, coef):
    X, y, settings = workloads.load(name)
    misses = np.maximum(0, 1 - (2 * y - 1) * (X @ coef))
    return float(coef @ coef / 2 + settings["C"] * (misses ** (1 if loss == "hinge" else 2)).sum())


def fit_peer(peer, X, y, C, loss, tol):
    package, *options = peer.split()
    if package == "scikit-learn":
        model = svm.LinearSVC(C=C, loss=loss, dual=options == ["dual"], fit_intercept=False)
        with warnings.catch_warnings(action="ignore"):
            return model.set_params(tol=tol, max_iter=NO_LIMIT, random_state=0).fit(X, y).coef_[0]
    from liblinear.liblinearutil import train

    model = train(y, X, f"-q {' '.join(options)} -m {os.cpu_count()} -c {C} -e {tol}")
    return np.ctypeslib.as_array(model.w, X.shape[1:]) * (1 if model.get_labels()[0] == 1 else -1)


def ours(name, loss):
    X, y, settings = workloads.load(name)

    def check(model):
        value = objective(name, loss, model.coef_[0])
        np.testing.assert_allclose(value, CASES[name, loss][0], rtol=ACCURACY)
        assert model.result_.success
        return {"objective": value, "passes": float(model.result_.passes)}

    model = fc.LinearSVC(C=settings["C"], loss=loss, fit_intercept=False)
    return Job(lambda: model.fit(X, y), check)


def theirs(name, loss, peer, tol):
    X, y, settings = workloads.load(name)

    def check(coef):
        value = objective(name, loss, coef)
        # Threaded peers stop at a different point in each run. A near miss counts in their favour.
        np.testing.assert_allclose(value, CASES[name, loss][0], rtol=3 * ACCURACY)
        return {"objective": value, "tol": tol}

    def warm_up():  # Imports and compiles the peer.
        fit_peer(peer, X[::50], y[::50], settings["C"], loss, 1)

    return Job(lambda: fit_peer(peer, X, y, settings["C"], loss, tol), check, warm_up)


@pytest.mark.parametrize(("name", "loss"), CASES)
def test_fit(regression, name, loss):
    regression(ours(name, loss))


@pytest.mark.parametrize(("name", "loss"), CASES)
def test_against_liblinear(compare, name, loss):
    workloads.load(name)  # Skips if the data is missing.
    tolerances = CASES[name, loss][1]
    peers = {peer: measure(theirs, name, loss, peer, tol) for peer, tol in tolerances.items()}
    workload = f"{name}, {loss.replace('_', ' ')}"
    compare(workload, measure(ours, name, loss), peers, target=2, group="LinearSVC")
