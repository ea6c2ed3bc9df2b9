"""LinearSVC on data that breaks solvers, judged from its public attributes in long double."""

import dataclasses
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import svm
from sklearn.exceptions import ConvergenceWarning

import fastcvx as fc

from .hinge_reference import objectives, optimum, signs_and_costs
from .hostile import Problem, draw, hostile, seeds

LOSSES = ("squared_hinge", "hinge")
both_losses = pytest.mark.parametrize("loss", LOSSES)
# The most multiplications to a step for which the reference in many digits is quick.
REFERENCE_WORK = 5_000


def fit(problem, loss, kind=fc.LinearSVC, **options):
    settings = {name: getattr(problem, name) for name in ("C", "class_weight", "fit_intercept")}
    return kind(loss=loss, **settings, **options).fit(problem.X, problem.y, problem.sample_weight)


def terms(problem):
    return signs_and_costs(problem.y, problem.C, problem.sample_weight, problem.class_weight)


def attained(problem, loss, model):
    """The objective of each class."""
    return objectives(problem.values, *terms(problem), loss, model.coef_, model.intercept_)


def optima(problem, loss, accuracy=1e-12):
    """The least objective of each class, and its weights."""
    found = [
        optimum(problem.values, signs, costs, loss, problem.fit_intercept, accuracy)
        for signs, costs in zip(*(part.T for part in terms(problem)), strict=True)
    ]
    return map(np.array, zip(*found, strict=True))


def assert_solved(problem, loss, iterations, least=None):
    """`least` spares the reference a run of seconds: it is what `optima` sums to."""
    model, least = fit(problem, loss), least or next(optima(problem, loss)).sum()
    result = model.result_
    assert result.success
    assert result.nit <= iterations
    assert result.fun == pytest.approx(float(attained(problem, loss, model).sum()), rel=1e-9, abs=0)
    assert result.fun - result.gap <= least <= result.fun * (1 + 1e-9)


@pytest.mark.parametrize(
    ("loss", "least"), [(LOSSES[0], 745.1091120380353), (LOSSES[1], 597.4014575920055)]
)
def test_a_sentinel_row(loss, least):
    X, y = draw(2, 300, 4, 4)
    X[0] = 999999999
    assert_solved(Problem(X, y), loss, 100, least)


@both_losses
def test_equal_sentinel_rows_with_different_labels(loss):
    X, y = draw(2, 40, 4, 2)
    X[:2], y[:2] = 1e12, (0, 1)
    assert_solved(Problem(X, y), loss, 100)


@both_losses
def test_two_huge_rows(loss):
    X = [[-2.5632337e-6, 49.6766639, 1.30582695e6], [4.29580253e5, 4.40936022e12, 3.60179271e17]]
    assert_solved(Problem(np.array(X), np.array([0, 1])), loss, 60)


def with_start_and_end(rows):
    rng = np.random.default_rng(1)
    X, y = draw(1, rows, 5, 2, rng)
    start = 1.7e12 + rng.uniform(0, 3e10, rows)
    return np.column_stack([X, start, start + rng.uniform(0, 1e3, rows)]), y


def test_a_start_and_an_end_in_milliseconds():
    assert_solved(Problem(*with_start_and_end(2000)), "squared_hinge", 8, 1410.5211315535773)


@both_losses
def test_a_start_an_end_and_their_difference(loss):
    X, y = with_start_and_end(40)
    X[:, -1] += 300 * y
    assert_solved(Problem(np.column_stack([X, X[:, -1] - X[:, -2]]), y, storage="sparse"), loss, 60)


@both_losses
def test_a_start_and_an_end_beside_many_words(loss):
    """Their difference tells the classes apart, so the fit must match one that is given it."""
    X, y = with_start_and_end(200)
    start, end = X[:, -2:-1], X[:, -1:] + 500 * y[:, None]
    words = sparse.random_array((200, 7000), density=0.003, random_state=np.random.default_rng(0))
    raw, turned = (
        fc.LinearSVC(loss=loss).fit(sparse.hstack([words, *pair]).tocsr(), y).result_
        for pair in [(start, end), ((end + start) / 2**0.5, (end - start) / 2**0.5)]
    )
    assert raw.fun == pytest.approx(turned.fun, rel=2e-4)


@both_losses
@pytest.mark.parametrize(("row_spread", "iterations"), [(0, 40), (2, 80)])
def test_wide_data_in_mixed_units(loss, row_spread, iterations):
    rng = np.random.default_rng(2)
    X = rng.normal(size=(100, 1500)) * rng.lognormal(3, 4, 1500)
    problem = Problem(X * rng.lognormal(0, row_spread, (100, 1)), rng.integers(0, 2, 100))
    model = fit(problem, loss)
    assert model.result_.success
    assert model.result_.nit <= iterations
    assert model.result_.fun == pytest.approx(attained(problem, loss, model)[0], rel=1e-9, abs=0)


@pytest.mark.parametrize("seed", range(6))
def test_equal_sentinel_rows_in_wide_data(seed):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(8, 250)) * rng.lognormal(3, 3, 250), np.arange(8) % 2
    X[:2] = 999999999
    result = fc.LinearSVC(loss="hinge").fit(X, y, np.r_[2, np.ones(7)]).result_
    assert result.success
    assert result.nit < 150


@both_losses
@pytest.mark.parametrize("sentinel", [9999999.0, 999999999.0])
def test_sentinel_rows_among_many_sparse_columns(loss, sentinel):
    rng = np.random.default_rng(0)
    X = sparse.random_array((1000, 5000), density=0.005, random_state=rng, format="csr")
    y = np.r_[0, 0, 1, X[3:] @ rng.normal(size=5000) + rng.normal(size=997) > 0]
    X = sparse.vstack([np.full((3, 5000), sentinel), X[3:]], format="csr")
    assert fc.LinearSVC(loss=loss, max_iter=60).fit(X, y).result_.success


def test_huge_units_alone_call_for_no_rotation():
    rng = np.random.default_rng(2)
    X = rng.normal(size=(3000, 400))
    y = X @ rng.normal(size=400) / 20 + rng.normal(size=3000) / 2 > 0
    result = fc.LinearSVC(loss="hinge").fit(1e12 * X, y).result_
    assert result.success
    assert result.passes < 80


@both_losses
def test_twenty_rows_in_tiny_units(loss):
    X, y = np.repeat([[-1e-4], [1e-4]], 10, axis=0), np.repeat([0, 1], 10)
    model = fc.LinearSVC(loss=loss).fit(X, y)
    assert model.score(X, y) == 1
    assert model.coef_[0, 0] == pytest.approx(0.002 if loss == "hinge" else 0.004, rel=1e-3)


@both_losses
@pytest.mark.parametrize(("unit", "C"), [(1e-5, 1), (1e-12, 1), (1, 1e-12), (1e-9, 1e-9)])
@pytest.mark.parametrize(("columns", "classes"), [(3, 2), (3, 3), (400, 2)])
def test_weights_point_the_right_way_however_little_they_gain(loss, unit, C, columns, classes):
    X, _ = draw(0, 12, columns, classes)
    y = X[:, 0].argsort().argsort() * classes // 12
    # Against a larger rest, the hinge's best intercept would sit on a kink that hides the weights.
    problem = Problem(unit * X, y, C, fit_intercept=classes == 2 or loss != "hinge")
    best = tuple(optima(problem, loss, accuracy=1e-40))[1][:, :-1]
    errors = np.linalg.norm(fit(problem, loss).coef_ - best, axis=1)
    assert (errors < 0.1 * np.linalg.norm(best, axis=1)).all()


@both_losses
def test_a_sentinel_does_not_stand_for_the_gain_of_all_rows(loss):
    X, y = draw(0, 20, 3, 2)
    X[0, 2] = 999999999
    problem = Problem(X, y, C=1e-9)
    best = tuple(optima(problem, loss, accuracy=1e-40))[1][0, :-1]
    assert np.linalg.norm(fit(problem, loss).coef_ - best) < 0.1 * np.linalg.norm(best)


def test_weights_of_zero_are_proven_where_they_are_the_optimum():
    X, y = np.array([[1.0, 1], [-1, -1], [1, -1], [-1, 1]]), [0, 0, 1, 1]
    assert not fc.LinearSVC().fit(X, y).coef_.any()


def test_columns_are_named_where_float64_cannot_hold_the_optimum():
    X, y = draw(0, 60, 2, 2)
    base = 1e30 * (1 + np.arange(60) / 60)
    frame = pd.DataFrame({"a": X[:, 1], "b": base, "c": base * (1 + 1e-15 * X[:, 0])})
    with pytest.warns(ConvergenceWarning, match="terms of 'b', 'c' all but cancel"):
        model = fc.LinearSVC(loss="hinge").fit(frame, y)
    problem = Problem(frame.to_numpy(), y)
    assert model.result_.fun == pytest.approx(float(attained(problem, "hinge", model)[0]), rel=1e-9)


def outcome(seed, loss):
    """The result at the defaults, once it and two other fits have kept all their promises."""
    problem = hostile(seed)
    other = dataclasses.replace(
        problem, storage="dense" if problem.storage == "sparse" else "sparse"
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        models = [fit(problem, loss), fit(other, loss, tol=1e-8), fit(problem, loss, max_iter=3)]
        peer = fit(
            dataclasses.replace(problem, storage="dense"),
            loss,
            svm.LinearSVC,
            dual=True,
            max_iter=200,
            random_state=0,
        )
    values = [attained(problem, loss, model) for model in (*models, peer)]
    if problem.values.size * min(problem.values.shape) <= REFERENCE_WORK:
        values.append(next(optima(problem, loss)))
    least = np.min(values, axis=0).sum()
    for model, value in zip(models, values, strict=False):
        result = model.result_
        assert result.fun == pytest.approx(float(value.sum()), rel=1e-9, abs=0), problem
        # The subtraction itself rounds by an ulp of `fun`.
        assert result.fun - result.gap <= least + 4 * np.spacing(result.fun), problem
        assert not result.success or result.gap <= (model.tol or 1e-4) * result.fun, problem
        assert result.nit < 1000, problem
    return models[0].result_


@both_losses
@pytest.mark.parametrize("seed", seeds(quick=12))
def test_hostile_draws(seed, loss):
    outcome(seed, loss)
