"""Fits of hostile data against their objectives, enumerated in extended precision."""

import functools
import itertools
import warnings

import numpy as np
import pytest
from rapidfuzz.distance import Hamming, Levenshtein
from scipy import optimize, sparse
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

import fastcvx as fc

from ..linear.hostile import exact_margins, hostile, seeds

DISTANCES = {"edit": Levenshtein.distance, "hamming": Hamming.distance}
# On so few sequences, the CRF's "auto" is "lbfgs".
SOLVERS = {fc.ChainSVM: ["auto", "sgd", "gd"], fc.ChainCRF: ["auto", "dual"]}
ROWS = 30
EPSILON = np.finfo(float).eps


@functools.cache
def labellings(count, length):
    return np.array(list(itertools.product(range(count), repeat=length)))


def objective(model, X, y, weights=None):
    """The objective of the public weights, and how far float64's scores may move it."""
    coef = model.coef_.toarray() if sparse.issparse(model.coef_) else model.coef_
    parts = coef, model.transition_, model.intercept_, model.start_, model.end_
    theta = np.concatenate([part.ravel() for part in parts]).astype(np.longdouble)
    l1 = getattr(model, "l1_ratio", 0)
    total, rounding = l1 * abs(theta).sum() + (1 - l1) * (theta @ theta) / 2, 0
    for x, labels, weight in zip(
        X, y, np.ones(len(X)) if weights is None else weights, strict=True
    ):
        truth, steps = np.searchsorted(model.classes_, list(labels)), np.arange(len(labels))
        paths = labellings(len(model.classes_), len(truth))
        paths = paths[(paths != truth).any(axis=1)]
        unary = exact_margins(x, coef, model.intercept_)
        unary[0] += model.start_
        unary[-1] += model.end_
        links = model.transition_.astype(np.longdouble)
        gains = (unary - unary[steps, truth, None])[steps, paths].sum(axis=1)
        gains += (links[paths[:, :-1], paths[:, 1:]] - links[truth[:-1], truth[1:]]).sum(axis=1)
        blur = 8 * EPSILON * (abs(x) @ abs(coef.T)).max(axis=1).sum()
        if isinstance(model, fc.ChainSVM):
            distances = [DISTANCES[model.loss](truth.tolist(), path) for path in paths.tolist()]
            loss = max((gains + distances).max(), 0)
            doubt = (gains + distances).max() > -blur
        else:
            loss = np.logaddexp(0, np.logaddexp.reduce(gains))
            doubt = min(loss, 1)
        total += model.C * weight * loss
        rounding += model.C * weight * doubt * blur
    return float(total), float(rounding)


def sequences(seed):
    """Rows of a hostile table, outliers first, as short sequences; their weights; the settings."""
    problem, rng = hostile(seed), np.random.default_rng([seed, 2])
    order = np.argsort(rng.random(len(problem.y)) - (abs(problem.values).max(axis=1) > 1e6))
    order = np.union1d(order[:ROWS], np.unique(problem.y, return_index=True)[1])
    cuts = np.cumsum(rng.integers(1, rng.integers(2, 6), size=len(order)))
    rows = np.split(order, cuts[cuts < len(order)])
    store = sparse.csr_array if problem.storage == "sparse" else np.asarray
    X, y = [store(problem.values[part]) for part in rows], [problem.y[part] for part in rows]
    shared = {"C": problem.C, "fit_intercept": problem.fit_intercept}
    shared["all_possible_states"] = bool(rng.random() < 0.8)
    settings = {
        fc.ChainSVM: {"loss": str(rng.choice(["edit", "edit", "hamming"])), **shared},
        fc.ChainCRF: {"l1_ratio": float(rng.choice([0, 0, 0.5, 1])), **shared},
    }
    return X, y, problem.weights[[part[0] for part in rows]], settings


def checked_fits(estimator, seed):
    """The result of each solver on one draw."""
    X, y, weights, settings = sequences(seed)
    results, attained = {}, np.inf
    for solver in SOLVERS[estimator]:
        if solver == "dual" and settings[estimator]["l1_ratio"] == 1:
            continue
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", ConvergenceWarning)
            model = estimator(solver=solver, **settings[estimator]).fit(X, y, weights)
        result, (value, rounding) = model.result_, objective(model, X, y, weights)
        assert result.success == (not caught) and not result.get("n_fallbacks")
        assert abs(result.fun - value) <= 1e-8 * value + rounding, solver
        if result.success:
            tol = 1e-2 if estimator is fc.ChainSVM else 1e-4
            assert value <= (result.fun - result.gap) * (1 + tol) * (1 + 1e-8), solver
        results[solver], attained = result, min(attained, value)
    for solver, result in results.items():
        assert result.fun - result.gap <= attained + 4 * EPSILON * result.fun, solver
    return results


@pytest.mark.parametrize("seed", seeds(4))
@pytest.mark.parametrize("estimator", SOLVERS)
def test_no_wrong_value_no_false_proof_and_no_endless_fit(estimator, seed):
    checked_fits(estimator, seed)


def assert_proven(model, X, y, optimum):
    result = model.fit(X, y).result_
    assert result.success and result.fun == pytest.approx(objective(model, X, y)[0], rel=1e-8)
    assert result.fun - result.gap <= optimum * (1 + 1e-9) <= result.fun * (1 + 2e-9)


@pytest.mark.parametrize("solver", SOLVERS[fc.ChainSVM])
def test_a_timestamp_in_a_hinge(each_build, solver):
    """The timestamp settles its position for free, and the other has a margin of 1 along a
    difference of features whose square is 8."""
    assert_proven(
        fc.ChainSVM(C=1, solver=solver), [np.array([[1, 1.7e9], [-1, 0]])], ["ab"], 1 / 16
    )


@pytest.mark.parametrize("solver", ["lbfgs", "dual"])
def test_timestamps_among_dicts(each_build, solver):
    rng = np.random.default_rng(0)
    words = [rng.integers(0, 2000, 6) for _ in range(100)]
    X = [[{"w": str(a), "s": str(a % 7), "t": 1.7e9 + i} for i, a in enumerate(x)] for x in words]
    y = [[str(a % 7 % 3) for a in x] for x in words]
    result = fc.ChainCRF(l1_ratio=0.5, solver=solver).fit(X, y).result_
    assert result.success and result.fun == pytest.approx(55.61, abs=0.01)


@pytest.mark.parametrize("solver", ["lbfgs", "dual"])
@pytest.mark.parametrize(("size", "C"), [(1.7e9, 1), (1, 1e10), (1e3, 1e30), (1e40, 1)])
def test_a_loss_far_below_the_rounding_of_the_scores(each_build, solver, size, C):
    """By symmetry the weights are ±m/(2·size), for the margin m of least objective."""
    margins = np.linspace(1, 300, 3 * 10**6)
    optimum = (2 * C * np.log1p(np.exp(-margins)) + (margins / size) ** 2 / 4).min()
    model = fc.ChainCRF(C=C, solver=solver, fit_intercept=False)
    assert_proven(model, np.array([[[size]], [[-size]]]), ["a", "b"], optimum)


@pytest.mark.parametrize("solver", ["lbfgs", "dual"])
@pytest.mark.parametrize("l1_ratio", [0, 0.5])
def test_huge_features_of_both_signs_along_a_chain(each_build, solver, l1_ratio):
    X, y = [np.array([[1.7e9], [-1.7e9], [1.7e9]]), np.array([[-1.7e9]])], ["aba", "b"]
    model = fc.ChainCRF(solver=solver, l1_ratio=l1_ratio).fit(X, y)
    assert 0 < model.result_.fun == pytest.approx(objective(model, X, y)[0], rel=1e-8, abs=0)


MODELS = [(estimator, solver) for estimator, solvers in SOLVERS.items() for solver in solvers]


@pytest.mark.parametrize(("estimator", "solver"), MODELS)
@pytest.mark.parametrize(("unit", "C"), [(1e-4, 1), (1, 1e-8), (1, 1e-40)])
def test_tiny_units_or_C_still_give_a_direction(estimator, solver, unit, C):
    """Scores stay near 0, so each row pulls on its own label's weight by 1, or by ½ in a CRF."""
    X, y = unit * np.repeat([-1.0, 1], 10).reshape(20, 1, 1), ["a"] * 10 + ["b"] * 10
    model = estimator(C=C, solver=solver).fit(X, y)
    pull = 20 if estimator is fc.ChainSVM else 10
    np.testing.assert_allclose(model.coef_[:, 0], np.array([-1, 1]) * pull * C * unit, rtol=0.3)
    assert model.score(X, y) == 1
    assert model.result_.fun == pytest.approx(objective(model, X, y)[0], rel=1e-8, abs=0)


@pytest.mark.parametrize(("estimator", "solver"), MODELS)
@pytest.mark.parametrize(("unit", "C"), [(1e-9, 0.1), (1, 1e-12), (1, 1e-40)])
def test_the_direction_is_that_of_a_milder_problem(estimator, solver, unit, C):
    rng = np.random.default_rng(0)
    y = np.sort(rng.integers(3, size=(30, 4)))
    X = np.eye(3, 5)[y] + rng.normal(size=(30, 4, 5))
    mild = estimator(C=max(C, 1e-5), tol=1e-7).fit(max(unit, 1e-2) * X, y).coef_.ravel()
    coef = estimator(C=C, solver=solver).fit(unit * X, y).coef_.ravel()
    assert coef @ mild > 0.95 * np.linalg.norm(coef) * np.linalg.norm(mild)


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("all_possible_states", [True, False])
@pytest.mark.parametrize("estimator", SOLVERS)
def test_a_start_and_an_end_in_milliseconds(estimator, all_possible_states, store):
    """Their difference tells the labels apart, so the fit must match one that is given it."""
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=(20, 3))
    start = 1.7e12 + rng.uniform(0, 3e10, y.shape)
    noise, end = rng.normal(size=y.shape), start + rng.uniform(0, 1e3, y.shape) + 300 * y
    X = [store(x) for x in np.stack([start, noise, end], axis=2)]
    turned = np.stack([(end + start) / 2**0.5, noise, (end - start) / 2**0.5], axis=2)
    model = estimator(all_possible_states=all_possible_states, warm_start=True)
    least = objective(clone(model).fit(turned, y), turned, y)[0]
    for _ in ("cold", "warm"):
        result, (value, rounding) = model.fit(X, y).result_, objective(model, X, y)
        assert result.success and abs(result.fun - value) <= rounding
        assert result.fun - result.gap <= min(least, value)


@pytest.mark.parametrize("estimator", SOLVERS)
def test_a_stall_names_the_columns(estimator):
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=(20, 3))
    start = 1.7e18 + rng.uniform(0, 1e16, y.shape)
    X = np.stack([rng.normal(size=y.shape), start, start + 1e3 * y], axis=2)
    with pytest.warns(ConvergenceWarning, match=r"columns \[1, 2\] .* centre"):
        assert not estimator().fit(X, y).result_.success


@pytest.mark.parametrize("estimator", SOLVERS)
@pytest.mark.parametrize("missing", [None, np.nan])
def test_a_missing_label_is_named(estimator, missing):
    X, y = [np.eye(2)] * 2, [["a", "b"], ["a", missing]]
    for call in estimator().fit, estimator().fit(X, ["ab", "ab"]).score:
        with pytest.raises(ValueError, match=r"y\[1\]\[1\] is (None|nan)"):
            call(X, y)


LARGE_COLUMNS = {
    "seconds": lambda rng, x: 1.7e9 + rng.uniform(0, 86400, x.shape),
    "milliseconds": lambda rng, x: 1.7e12 + rng.uniform(0, 3e10, x.shape),
    "sentinels": lambda rng, x: np.where(rng.random(x.shape) < 0.05, 9999999, x),
    "one sentinel": lambda rng, x: np.where(x == x[0, 0], 999999999, x),
}


def hamming_optimum(X, y, C):
    """Without intercepts, by SLSQP on scaled columns with a constraint for every labelling."""
    sizes, count, rows, losses = abs(X).max(axis=(0, 1)), y.max() + 1, [], []
    paths = labellings(count, y.shape[1])
    for x, truth, slack in zip(X / sizes, y, np.eye(len(y)), strict=True):
        marks = np.eye(count)[np.vstack([truth, paths])]
        unary = np.einsum("pik,ij->pkj", marks, x).reshape(len(marks), -1)
        pairs = np.einsum("pik,pil->pkl", marks[:, :-1], marks[:, 1:]).reshape(len(marks), -1)
        features = np.c_[unary, pairs]
        rows.append(np.c_[features[0] - features[1:], np.tile(slack, (len(paths), 1))])
        losses.append((paths != truth).sum(axis=1))
    ridge = np.r_[np.tile(sizes**-2, count), np.ones(count**2), np.zeros(len(y))]
    costs = C * (ridge == 0)
    return optimize.minimize(
        lambda z: (z @ (ridge * z / 2 + costs), ridge * z + costs),
        y.shape[1] * (ridge == 0.0),
        jac=True,
        method="SLSQP",
        constraints=optimize.LinearConstraint(np.vstack(rows), np.concatenate(losses)),
        options={"ftol": 1e-12, "maxiter": 500},
    ).fun


@pytest.mark.parametrize("ordinary", [0, 3])
def test_a_timestamp_column_against_a_quadratic_programme(each_build, ordinary):
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=(20, 3))
    X = np.eye(3)[y] + rng.normal(size=(20, 3, 3))
    X = np.dstack([X[..., :ordinary], 1.7e9 + rng.uniform(0, 3e8, y.shape)])
    model = fc.ChainSVM(loss="hamming", fit_intercept=False)
    assert_proven(model, X, y, hamming_optimum(X, y, model.C))


@pytest.mark.parametrize("all_possible_states", [True, False])
@pytest.mark.parametrize("column", LARGE_COLUMNS)
def test_one_large_column_costs_the_svm_few_iterations(each_build, column, all_possible_states):
    rng = np.random.default_rng(1)
    y = rng.integers(3, size=(40, 4))
    X = np.eye(3, 4)[y] + rng.normal(size=(40, 4, 4))
    X[..., 0] = LARGE_COLUMNS[column](rng, X[..., 0])
    model = fc.ChainSVM(all_possible_states=all_possible_states, max_iter=60).fit(X, y)
    value, rounding = objective(model, X, y)
    assert model.result_.success and abs(model.result_.fun - value) <= 1e-8 * value + rounding
