"""On hostile data, what a logistic fit reports is true of its public weights, and the fit ends."""

import math
import warnings

import dask
import dask.array as da
import numpy as np
import pytest

import fastcvx as fc

from .hostile import deviations, exact_margins, hostile, seeds

PENALTIES = [(0.0, False), (1.0, False), (0.5, False), (0.0, True)]
# These two may need a million steps, so most of their runs are cut short.
SLOW, SHORT, UNCUT = ("gd", "sgd"), 60, 97
# Wider problems with many classes take seconds each. The hostile columns are the last.
MAX_COLUMNS = 14
WAYS = ("newton", "newton-cg", "lbfgs", "cd", *SLOW, "tight", "path", "dask")


def exact_objective(problem, coef, intercept, C, l1_ratio, shape=None):
    # Classes can tie at huge margins, so the largest is taken off within the exact sum.
    level = (problem.values @ coef.T + intercept).max(axis=1) * (len(coef) > 1)
    X, weights = np.c_[problem.values, level], np.c_[coef, -np.ones(len(coef))]
    margins = exact_margins(X, weights, intercept, problem.offset)
    margins = np.pad(margins, ((0, 0), (problem.classes - margins.shape[1], 0)))
    rows = np.arange(len(margins))
    rivals = margins - margins[rows, problem.y, None]
    top = rivals.argmax(axis=1)
    odds = np.exp(rivals - rivals[rows, top, None])
    odds[rows, top] = 0
    loss = problem.weights @ (rivals[rows, top] + np.log1p(odds.sum(axis=1)))
    if math.inf == C:
        return loss
    coef, factors = coef.astype(np.longdouble), shape["penalty_factor"] if shape else 1
    if shape and shape["standardize"]:
        coef *= deviations(problem.values, problem.weights)
    return C * loss + (factors * (l1_ratio * np.abs(coef) + (1 - l1_ratio) * coef**2 / 2)).sum()


def random_shape(seed, problem):
    """Penalty options that free, bound or rescale a few of the columns."""
    rng, columns = np.random.default_rng([seed, 2]), problem.values.shape[1]
    some = rng.random((2, columns)) < rng.choice([0, min(0.5, 4 / columns)], (2, 1))
    ends = np.sort(rng.normal(size=(2, columns)), axis=0) * (rng.random(columns) < 0.7)
    ends /= np.where(np.ptp(problem.values, axis=0), problem.values.std(axis=0), 1)
    is_open = ~some[1] | (rng.random((2, columns)) < 0.3 * (problem.classes == 2))
    return {
        "standardize": rng.random() < 0.5,
        "penalty_factor": np.where(some[0], rng.choice([0, 0, 1e-3, 100], columns), 1),
        "bounds": np.where(is_open, [[-np.inf], [np.inf]], ends),
    }


def fits(seed, problem, C, l1_ratio, shape):
    """The name, weights and result of the default fit, and of two other ways in turn."""
    options = {"l1_ratio": l1_ratio, "fit_intercept": problem.fit_intercept, **shape}
    options["class_weight"] = problem.class_weight
    rows = {"sample_weight": problem.sample_weight, "offset": problem.offset}

    def fit(X=problem.X, **settings):
        model = fc.LogisticRegression(C=C, **options, **settings).fit(X, problem.y, **rows)
        return model.coef_, model.intercept_, model.result_

    yield "auto", *fit()
    ways = WAYS[3 * bool(l1_ratio or np.isfinite(shape.get("bounds", np.inf)).any()) :]
    for way in np.random.default_rng(seed).choice(ways, 2, replace=False).tolist():
        if way == "path":
            path = fc.logistic_path(problem.X, problem.y, [problem.C / 10, C], **options, **rows)
            yield way, path.coefs[1], path.intercepts[1], path.results[1]
        elif way == "dask" and problem.values.shape[1] < 10:
            with dask.config.set(scheduler="synchronous"):
                yield way, *fit(da.from_array(problem.values, (len(problem.y) // 2 + 1, -1)))
        elif way == "tight":
            yield way, *fit(tol=1e-11)
        elif way != "dask":
            cut = way in SLOW and (seed + 1) % UNCUT
            yield way, *fit(solver=way, max_iter=SHORT if cut else None)


def check(seed, shaped=False):
    """The result of each fit, once all have been checked against one another."""
    problem, (l1_ratio, unpenalised) = hostile(seed), PENALTIES[seed // 10 % 4]
    if problem.classes > 2:
        problem.values = problem.values[:, -MAX_COLUMNS // (1 + shaped) :]
    C = math.inf if unpenalised else problem.C
    shape = random_shape(seed, problem) if shaped else {}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The fit ended")
        ends = {
            name: (exact_objective(problem, coef, intercept, C, l1_ratio, shape), result)
            for name, coef, intercept, result in fits(seed, problem, C, l1_ratio, shape)
        }
    best = min(value for value, _ in ends.values())
    for name, (value, result) in ends.items():
        where = f"{name}, l1_ratio={l1_ratio}, C={C:g} on {problem}: {result.message}"
        assert result.fun == pytest.approx(float(value), rel=1e-9, abs=1e-300), where
        assert result.gap is None or result.fun - result.gap <= best * (1 + 1e-14), where
        if result.success:
            tol = {"sgd": 1e-2, "tight": 1e-11}.get(name, 1e-6)
            assert result.gap <= tol * (result.fun - result.gap), where
    return {name: result for name, (_, result) in ends.items()}


@pytest.mark.parametrize("seed", seeds(80))
def test_what_a_fit_reports_is_true(seed):
    check(seed)


@pytest.mark.parametrize("seed", seeds(40))
def test_it_is_true_with_factors_and_bounds_too(seed):
    check(seed, shaped=True)


def test_a_fit_cut_short_on_nearly_dependent_columns_claims_no_false_bound():
    results = check(11279)
    assert "max_iter" in results["sgd"].message
