"""The other logistic calls: named solvers, storage, SGD epochs, prediction, cross-validation."""

import warnings

import numpy as np
import pytest
from scipy import sparse, special
from sklearn import linear_model

import fastcvx as fc
from bench import cross_validation, workloads
from bench.harness import Job, measure
from bench.test_logistic import FEATURES

EPOCHS = 10
MAX_PASSES = {"gd": 50, "newton": 18, "newton-cg": 17, "lbfgs": 11, "sgd": 16}
SGD_DATA = ["tall-easy", "news-binary", "a9a", "counts", "grams", "clicks"]
STORAGE = {
    "C": np.ascontiguousarray,
    "Fortran": np.asfortranarray,
    "float32": lambda X: X.astype(np.float32),
    "CSR": sparse.csr_array,
    "CSC": sparse.csc_array,
}


def converged_fit(X, y, **settings):
    def check(model):
        assert model.result_.success
        return {"objective": model.result_.fun, "passes": float(model.result_.passes)}

    return Job(lambda: fc.LogisticRegression(**settings).fit(X, y), check)


@pytest.mark.parametrize("rows", [500, 50_000])
@pytest.mark.parametrize("solver", MAX_PASSES)
def test_named_solver(regression, solver, rows):
    regression(
        converged_fit(*workloads.correlated(rows, 30, 0.5), solver=solver), MAX_PASSES[solver]
    )


@pytest.mark.parametrize(("rows", "max_passes"), [(500, 11), (50_000, 7)])
@pytest.mark.parametrize("storage", STORAGE)
def test_storage(regression, storage, rows, max_passes):
    X, y = workloads.correlated(rows, 30, 0.5)
    regression(converged_fit(STORAGE[storage](X), y), max_passes)


def sgd(library, name):
    X, y, settings = workloads.load(name)
    if library == "fastcvx":
        model = fc.LogisticRegression(solver="sgd", tol=1e-15, max_iter=EPOCHS, **settings)
    else:
        alpha, free = 1 / (settings["C"] * len(y)), settings["fit_intercept"]
        model = linear_model.SGDClassifier(
            "log_loss", alpha=alpha, fit_intercept=free, tol=None, max_iter=EPOCHS, random_state=0
        )

    def run():
        with warnings.catch_warnings(action="ignore"):  # The run is cut short on purpose.
            return model.fit(X, y)

    def check(model):
        assert np.max(model.n_iter_) == EPOCHS
        return {"objective": workloads.objective(X, y, settings, model.coef_, model.intercept_)}

    return Job(run, check)


@pytest.mark.parametrize("name", SGD_DATA)
def test_sgd_epochs_against_scikit_learn(compare, name):
    workloads.load(name)  # Skips if the data is missing.
    ours, peer = (measure(sgd, library, name) for library in ("fastcvx", "scikit-learn"))
    compare(f"{name}, {EPOCHS} SGD epochs", ours, {"SGDClassifier": peer}, target=2, group=FEATURES)


def predict_proba(library, rows):
    X, y = workloads.correlated(5000)
    model = (fc if library == "fastcvx" else linear_model).LogisticRegression().fit(X, y)
    X = np.resize(X, (rows, X.shape[1]))

    def check(probabilities):
        expected = special.expit(X @ model.coef_[0] + model.intercept_[0])
        np.testing.assert_allclose(probabilities, np.c_[1 - expected, expected], atol=1e-12)
        return {}

    return Job(lambda: model.predict_proba(X), check)


@pytest.mark.parametrize("rows", [1, 200_000])
def test_predict_proba(regression, rows):
    regression(predict_proba("fastcvx", rows))


@pytest.mark.parametrize(("rows", "target"), [(1, 2), (1_000_000, 1.5)])
def test_predict_proba_against_scikit_learn(compare, rows, target):
    ours, peer = (measure(predict_proba, library, rows) for library in ("fastcvx", "scikit-learn"))
    workload = f"predict_proba, {rows:,} × 100"
    compare(workload, ours, {"scikit-learn": peer}, target=target, group=FEATURES)


def cross_validated(name, peer=None, tol=None):
    X, y, l1_ratio = cross_validation.load(name)

    def run():
        if peer:
            return cross_validation.fit_peer(peer, X, y, tol, l1_ratio)
        return fc.LogisticRegressionCV(
            Cs=cross_validation.CS,
            cv=cross_validation.FOLDS,
            l1_ratios=[l1_ratio],
            fit_intercept=False,
            scoring="accuracy",
        ).fit(X, y)

    def check(model):
        workloads.assert_accurate(name, cross_validation.objectives(X, y, l1_ratio, model))
        return {"tol": tol} if peer else {}

    return Job(run, check)


@pytest.mark.parametrize("name", cross_validation.PROBLEMS)
def test_cross_validation(regression, name):
    regression(cross_validated(name))


@pytest.mark.parametrize("name", cross_validation.PROBLEMS)
def test_cross_validation_against_scikit_learn(compare, name):
    tolerances = workloads.tuning()[name]["tolerances"]
    ours = measure(cross_validated, name)
    peers = {peer: measure(cross_validated, name, peer, tol) for peer, tol in tolerances.items()}
    compare(name, ours, peers, target=5, group=FEATURES)
