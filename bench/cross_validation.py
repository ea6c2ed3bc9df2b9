"""Cross-validated paths: 5 folds and 20 values of C, where all 100 fits must be accurate."""

import warnings

import numpy as np
from sklearn.linear_model import LogisticRegressionCV
from sklearn.model_selection import StratifiedKFold

from bench import workloads
from bench.peers import NO_LIMIT

CS = np.logspace(-3, 1, 20)
FOLDS = StratifiedKFold(5)
# The shape of the data and l1_ratio. No intercept, because liblinear would penalise it.
PROBLEMS = {"cv-l2": ((50_000, 100, 0.9), 0.0), "cv-l1": ((20_000, 50, 0.5), 1.0)}


def load(name):
    shape, l1_ratio = PROBLEMS[name]
    return *workloads.correlated(*shape), l1_ratio


def fit_peer(peer, X, y, tol, l1_ratio):
    """`peer` is "scikit-learn SOLVER", with the cores in BLAS, or that and " n_jobs=-1"."""
    _, solver, *parallel_folds = peer.split()
    model = LogisticRegressionCV(
        Cs=CS,
        cv=FOLDS,
        l1_ratios=[l1_ratio],
        fit_intercept=False,
        scoring="accuracy",
        solver=solver,
        tol=tol,
        max_iter=NO_LIMIT,
        n_jobs=-1 if parallel_folds else None,
        random_state=0,
        use_legacy_attributes=False,
    )
    with warnings.catch_warnings(action="ignore"):
        return model.fit(X, y)


def objectives(X, y, l1_ratio, model):
    """The objective of each fit on the paths of `model`, fold by fold."""
    paths = np.reshape(model.coefs_paths_, (FOLDS.n_splits, len(CS), -1))
    values = []
    for (train, _), path in zip(FOLDS.split(X, y), paths, strict=True):
        rows, labels = X[train], y[train]
        for C, coef in zip(CS, path, strict=True):
            values.append(
                workloads.objective(rows, labels, {"C": C, "l1_ratio": l1_ratio}, coef, 0)
            )
    return values
