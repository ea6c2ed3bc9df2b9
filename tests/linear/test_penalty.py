"""`standardize`, `penalty_factor` and `bounds`, against cvxpy, glmnet and plain fits."""

import json
import math
import warnings

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

import fastcvx as fc

from .hostile import STORES, deviations, seeds
from .reference import base_data, objective, random_problem


def mix(seed):
    """Data, the options of a fit, and its sample weights."""
    rng = np.random.default_rng([seed, 13])
    classes, columns = int(rng.choice([2, 2, 3, 4])), int(rng.integers(2, 7))
    X, y = random_problem(seed, 40 * classes, columns, classes, rng.choice([0.5, 1]), spread=0.7)
    X = (X + rng.choice([0, 0, 3], columns)) * 10 ** rng.uniform(-1, 1, columns)
    X = X.astype(np.float32).astype(np.float64)
    ends = np.sort(rng.normal(0, 0.3, (2, columns)) / X.std(axis=0), axis=0)
    ends[0, rng.random(columns) < 0.2] = 0
    ends[1] = np.maximum(*ends)
    is_open = rng.random((2 if classes == 2 else 1, columns)) < 0.4
    options = {
        "C": rng.choice([0.03, 0.3, 10, math.inf], p=[0.3, 0.3, 0.3, 0.1]),
        "l1_ratio": rng.choice([0, 0.4, 1]),
        "fit_intercept": rng.random() < 0.75,
        "standardize": rng.random() < 0.5,
        "penalty_factor": rng.choice([0, 0.3, 1, 5], columns) ** (rng.random() < 0.8),
        "bounds": np.where(is_open | (rng.random() < 0.3), [[-np.inf], [np.inf]], ends),
    }
    return X, y, options, rng.lognormal(size=len(y)) if rng.random() < 0.3 else np.ones(len(y))


def penalty(coef, sigma, options, absolute=np.abs):
    """Written so that cvxpy's variables can pass through it too."""
    if options["C"] == math.inf:
        return 0
    first, second = (options["penalty_factor"] * sigma**power for power in (1, 2))
    ratio = options["l1_ratio"]
    return (ratio * absolute(coef) @ first + (1 - ratio) / 2 * coef**2 @ second).sum()


def by_cvxpy(X, y, options, weights, sigma):
    """The coefficients, moved exactly into their bounds, and the intercepts."""
    cp = pytest.importorskip("cvxpy")
    width = 1 if y.max() == 1 else y.max() + 1
    coef, intercept = cp.Variable((width, X.shape[1])), cp.Variable((1, width))
    margins = X @ coef.T + np.full((len(y), 1), float(options["fit_intercept"])) @ intercept
    if width == 1:
        losses = cp.logistic(cp.multiply(1 - 2 * y, margins[:, 0]))
    else:
        losses = cp.log_sum_exp(margins, axis=1) - margins[np.arange(len(y)), y]
    lower, upper = options["bounds"]
    limits = [coef[:, j] >= lower[j] for j in np.flatnonzero(np.isfinite(lower))]
    limits += [coef[:, j] <= upper[j] for j in np.flatnonzero(np.isfinite(upper))]
    value = weights @ losses + penalty(coef, sigma, options, cp.abs) / options["C"]
    with warnings.catch_warnings(action="ignore"):
        cp.Problem(cp.Minimize(value), limits).solve(cp.CLARABEL, max_step_fraction=0.8)
    return coef.value.clip(lower, upper), intercept.value[0] * options["fit_intercept"]


@pytest.mark.parametrize("seed", seeds(200))
def test_a_random_mix_has_cvxpys_optimum(seed):
    X, y, options, weights = mix(seed)
    sigma = deviations(X, weights) if options["standardize"] else 1.0

    def value(coef, intercept):
        loss = objective(X, y, coef, intercept, math.inf, weights=weights)
        return loss * (options["C"] if options["C"] < math.inf else 1) + penalty(
            coef, sigma, options
        )

    stored = [*STORES.values(), lambda X: da.from_array(X, (50, -1))][seed % 5](X)
    with dask.config.set(scheduler="synchronous"):
        model = fc.LogisticRegression(**options).fit(stored, y, weights)
    result, best = model.result_, value(*by_cvxpy(X, y, options, weights, sigma))
    assert result.success
    assert_array_equal(model.coef_.clip(*options["bounds"]), model.coef_)
    assert result.fun == pytest.approx(value(model.coef_, model.intercept_), rel=1e-12)
    assert result.fun == pytest.approx(best, rel=1e-6)
    assert result.fun - result.gap <= best


@pytest.mark.parametrize("solver", ["cd", "gd", "sgd"])
@pytest.mark.parametrize("seed", range(3))
def test_every_solver_that_takes_bounds_proves_the_same_optimum(solver, seed):
    X, y, options, weights = mix(seed)
    best = fc.LogisticRegression(**options, tol=1e-10).fit(X, y, weights).result_.fun
    model = fc.LogisticRegression(**options, solver=solver, tol=1e-3).fit(X, y, weights)
    assert model.result_.fun - model.result_.gap <= best <= model.result_.fun * (1 + 1e-10)
    assert_array_equal(model.coef_.clip(*options["bounds"]), model.coef_)


@pytest.mark.parametrize("name", ["birthwt_factors", "birthwt_limits"])
def test_glmnets_coefficients_to_five_digits(data_dir, name):
    glmnet = json.loads((data_dir / "r_fits.json").read_text())[name]
    frame, (_, *names) = pd.read_csv(data_dir / "birthwt.csv"), glmnet["coef"]
    factors = np.array(glmnet["penalty.factor"])
    model = fc.LogisticRegression(
        C=1 / (len(frame) * glmnet["lambda"]),
        l1_ratio=1,
        standardize=True,
        penalty_factor=dict(zip(names, factors / factors.mean(), strict=True)),
        bounds=(glmnet["lower.limits"], None),
    ).fit(frame[names], frame["low"])
    found = np.append(model.intercept_, model.coef_)
    assert_allclose(found, list(glmnet["coef"].values()), rtol=1e-5)


@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize("shape", [(300, 5, 2), (300, 5, 3), (40, 300, 2)])
def test_standardize_is_a_fit_on_scaled_columns_in_any_units(l1_ratio, shape):
    Z, y = random_problem(0, *shape)
    Z /= Z.std(axis=0)
    units = 10.0 ** np.resize([-150, -8, 0, 9, 150], shape[1])
    plain = fc.LogisticRegression(l1_ratio=l1_ratio, tol=1e-12).fit(Z, y)
    model = fc.LogisticRegression(l1_ratio=l1_ratio, tol=1e-12, standardize=True)
    assert_allclose(model.fit((Z + 5) * units, y).coef_ * units, plain.coef_, atol=1e-5)
    assert model.result_.fun == pytest.approx(plain.result_.fun, rel=1e-11)


def test_a_constant_column_is_held_at_zero_even_without_an_intercept():
    Z, y = base_data()
    options = {"standardize": True, "fit_intercept": False, "tol": 1e-12}
    model = fc.LogisticRegression(**options).fit(np.c_[Z, np.full(len(y), 0.1)], y)
    assert_allclose(model.coef_, np.c_[fc.LogisticRegression(**options).fit(Z, y).coef_, 0], 1e-5)


def test_bounds_can_fix_a_weight_and_an_infinite_factor_drops_a_column():
    Z, y = base_data()
    options = {"bounds": {0: (0.7, 0.7), 5: (2, 3)}, "penalty_factor": {1: math.inf}}
    model = fc.LogisticRegression(**options, tol=1e-12).fit(np.c_[Z, np.ones(len(y))], y)
    rest = fc.LogisticRegression(tol=1e-12).fit(Z[:, 2:], y, offset=0.7 * Z[:, 0] + 2)
    assert model.coef_[0, [0, 1, 5]].tolist() == [0.7, 0, 2]
    assert_allclose(model.coef_[:, 2:5], rest.coef_, rtol=1e-5)
    assert model.result_.fun == pytest.approx(rest.result_.fun + (0.7**2 + 2**2) / 2, rel=1e-11)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_wide_sparse_data_meets_the_conditions_of_an_optimum(each_build, classes, l1_ratio):
    X, y = random_problem(1, 600, 1500, classes, density=0.02)
    X[:, :3] = np.random.default_rng(0).normal(size=(600, 3))
    factors, top = np.arange(1500) >= 3, 0.4
    model = fc.LogisticRegression(
        C=3, l1_ratio=l1_ratio, penalty_factor=factors, bounds=(-top, top), tol=1e-12
    ).fit(sparse.csr_array(X), y)
    residuals = (model.predict_proba(X) - np.eye(classes)[y])[:, -len(model.coef_) :]
    target = model.coef_ - 3 * residuals.T @ X - (1 - l1_ratio) * factors * model.coef_
    landing = (target - target.clip(-l1_ratio * factors, l1_ratio * factors)).clip(-top, top)
    assert_allclose(model.coef_, landing, atol=1e-4)
    assert (np.abs(model.coef_) == top).any()


def with_a_separating_column(classes=2):
    X, y = random_problem(2, 300, 4, classes)
    return pd.DataFrame(X, columns=list("abcd")).assign(rare=(y == 1) & (X[:, 0] > 0.8)), y


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_a_column_without_a_penalty_can_separate(classes, l1_ratio):
    X, y = with_a_separating_column(classes)
    model = fc.LogisticRegression(l1_ratio=l1_ratio, penalty_factor={"rare": 0, "b": 0})
    with pytest.warns(ConvergenceWarning, match="for ever along 'rare', so"):
        model.fit(X, y)
    assert model.result_.gap is None and not model.result_.success
    rest = fc.LogisticRegression(l1_ratio=l1_ratio, penalty_factor={"b": 0}, tol=1e-12)
    rest.fit(X[~X.rare].drop(columns="rare"), y[~X.rare])
    assert_allclose(model.coef_[:, :4], rest.coef_, atol=1e-4)


@pytest.mark.parametrize("pair", [(None, 0), (None, 5), (-5, 5), (-1000, 1000)])
def test_a_bound_in_the_way_of_separation_leaves_an_optimum(pair):
    X, y = with_a_separating_column()
    model = fc.LogisticRegression(C=math.inf, bounds={"rare": pair}).fit(X, y)
    held = fc.LogisticRegression(C=math.inf, tol=1e-12)
    held.fit(X.drop(columns="rare"), y, offset=pair[1] * X.rare)
    assert model.result_.fun - model.result_.gap <= held.result_.fun
    assert model.result_.fun == pytest.approx(held.result_.fun, rel=1e-6)


def test_a_bound_on_the_other_side_does_not():
    X, y = with_a_separating_column()
    with pytest.warns(ConvergenceWarning, match="for ever along 'rare', so"):
        fc.LogisticRegression(C=math.inf, bounds=(0, None)).fit(X, y)


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_free_copies_share_their_weight(l1_ratio):
    Z, y = base_data()
    options = {"l1_ratio": l1_ratio, "tol": 1e-12}
    single = fc.LogisticRegression(**options, penalty_factor={0: 0}).fit(Z, y).coef_[0]
    model = fc.LogisticRegression(**options, penalty_factor={0: 0, 5: 0}).fit(np.c_[Z, Z[:, 0]], y)
    assert_allclose(model.coef_[0], [single[0] / 2, *single[1:], single[0] / 2], atol=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"penalty_factor": [1, 2]}, "one for each of the 5 columns"),
        ({"penalty_factor": {"a": -1}}, r"penalty_factor\['a'\] is -1"),
        ({"penalty_factor": [1, 1, np.nan, 1, 1]}, r"penalty_factor\[2\] is NaN"),
        ({"penalty_factor": {"e": 1}}, "names 'e', but the columns of X are"),
        ({"penalty_factor": pd.Series(1, ["b", "a", "c", "d", "rare"])}, "indexed unlike"),
        ({"penalty_factor": {"a": np.inf}, "bounds": (1, 2)}, "holds 'a' at 0"),
        ({"bounds": 0}, r"must be a pair \(lower, upper\)"),
        ({"bounds": {"b": (1, 0)}}, r"\(1, 0\) of 'b' leave no number"),
        ({"bounds": {"b": (0, None)}}, "of 'b' are one-sided.*only the differences"),
        ({"bounds": (np.nan, 1)}, r"bounds\[0\] is NaN"),
        ({"bounds": (-1, 1), "solver": "lbfgs"}, "cannot take bounds"),
        ({"standardize": "yes"}, "standardize must be one of"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        fc.LogisticRegression(**options).fit(*with_a_separating_column(3))
