import math
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, sparse, special
from sklearn.exceptions import ConvergenceWarning

import fastcvx as fc
from fastcvx.linear.data.rows import Rows
from fastcvx.linear.data.scaling import Scaling
from fastcvx.linear.engine.problem import Evaluation
from fastcvx.linear.losses.logistic import Multinomial
from fastcvx.linear.statistics import null_space, overlap
from fastcvx.linear.statistics.separation import separation_in
from fastcvx.linear.sums import LocalSums
from fastcvx.linear.sums.passes import Terms
from fastcvx.solvers.objective import Point

SOLVERS = ["auto", "gd", "newton", "newton-cg", "lbfgs", "cd", "sgd"]


def fit_separated(X, y, match="separation", fit=None, **options):
    with pytest.warns(ConvergenceWarning, match=match) as caught:
        model = fc.LogisticRegression(C=math.inf, **options).fit(X, y, **fit or {})
    assert len(caught) == 1 and "finite C" in str(caught[0].message)
    assert not model.result_.success and model.result_.gap is None
    assert np.isfinite(model.coef_).all()
    return model


def base(rows=500):
    rng = np.random.default_rng(0)
    Z = rng.normal(size=(rows, 5))
    return Z, (rng.random(rows) < special.expit(Z @ [1, -1, 0.5, 0, 2])).astype(int)


def separated_pairs(X, y):
    """How many (row, other class) pairs can be lifted, by one linear program on all of them."""
    X, classes = np.c_[X, np.ones(len(X))], np.eye(y.max() + 1)
    leads = np.array(
        [
            np.outer(x, classes[own] - other).ravel()
            for x, own in zip(X, y, strict=True)
            for other in np.delete(classes, own, axis=0)
        ]
    )
    pairs, count = leads.shape
    solution = optimize.linprog(
        np.repeat([0, -1], [count, pairs]),
        A_ub=np.c_[-leads, np.eye(pairs)],
        b_ub=np.zeros(pairs),
        bounds=[(None, None)] * count + [(0, 1)] * pairs,
    )
    return round(-solution.fun), pairs


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(
    ("x", "kind"), [([-1, 0, 0, 1], "of quasi-complete"), ([-2, -1, 1, 2], "of complete")]
)
def test_four_points(solver, x, kind):
    model = fit_separated(np.c_[x], [0, 0, 1, 1], kind + r".*X\[:, 0\]", solver=solver)
    assert model.n_iter_[0] < 80 and model.coef_[0, 0] > 5


@pytest.mark.parametrize("solver", SOLVERS)
def test_endometrial_names_nv_alone(data_dir, solver):
    frame = pd.read_csv(data_dir / "endometrial.csv")
    model = fit_separated(frame[["NV", "PI", "EH"]], frame["HG"], "along 'NV', so", solver=solver)
    np.testing.assert_allclose(model.coef_[0, 1:], [-0.04218, -2.90261], atol=1e-4)


@pytest.mark.parametrize("store", [np.array, sparse.csr_array])
@pytest.mark.parametrize("rows", [500, 60_000])
@pytest.mark.parametrize("tol", [1e-2, None, 0])
def test_a_rare_column_with_one_label(store, rows, tol):
    Z, y = base(rows)
    rare = np.zeros(rows)
    rare[np.flatnonzero(y)[:2]] = 1
    model = fit_separated(store(np.c_[Z, rare]), y, tol=tol)
    assert model.result_.separating_columns.tolist() == [5]


@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
def test_a_combination_of_columns(scale):
    Z, y = base()
    other = Z[:, 0] + (np.arange(500) < 30) * y
    model = fit_separated(np.c_[Z + 100, other * scale], y)
    assert sorted(model.result_.separating_columns) == [0, 5]


def test_one_level_of_a_full_set_of_dummies():
    Z, y = base()
    level = np.arange(500) % 5
    y[level == 3] = 0
    model = fit_separated(np.c_[np.eye(5)[level], Z], y)
    assert model.result_.separating_columns.tolist() == [3]


def test_a_column_whose_only_row_is_already_certain():
    Z, y = base()
    Z[0], y[0] = [30, -30, 0, 0, 30], 1
    assert fit_separated(np.c_[Z, np.eye(500)[0]], y).result_.separating_columns.tolist() == [5]


def test_a_warm_start_from_far_along_the_direction():
    Z, y = base()
    X = np.c_[Z, Z[:, 0] + (np.arange(500) < 30) * y]
    model = fit_separated(X, y, warm_start=True)
    model.coef_[0, [0, 5]] += [-1000, 1000]
    with pytest.warns(ConvergenceWarning, match="separation"):
        assert not model.fit(X, y).result_.success


def test_a_fit_that_has_run_away_comes_back():
    Z, y = base()
    X = np.c_[Z, Z[:, 0] + (np.arange(500) < 30) * y]
    model = fit_separated(X, y, warm_start=True)
    before = model.result_.fun
    model.coef_[0, [0, 5]] += [-1e9, 1e9]
    with pytest.warns(ConvergenceWarning, match="separation"):
        model.fit(X, y)
    assert np.abs(model.coef_).max() < 100 and model.result_.fun == pytest.approx(before)


def test_the_linear_program_alone_lifts_every_separated_pair():
    """From weights of 0 that are passed off as settled, the fit's own direction is no help."""
    for seed in range(20):
        rng = np.random.default_rng(seed)
        X, y = rng.normal(size=(30, 8)) * (rng.random((30, 8)) < 0.2), np.arange(30) % 4
        data = LocalSums(Rows(X), Multinomial(4), Terms(y.astype(np.int32)))
        point = Point(np.zeros(36), 1.0, np.zeros(36), cache=Evaluation(1.0, np.zeros((4, 30))))
        found = separation_in(data, Scaling.identity(8, intercept=True), point, point.x)
        assert (found.separated.count if found else 0) == separated_pairs(X, y)[0]


def test_weights_and_offsets():
    x, y = np.c_[[-2, -1, 1, 2, 3]], [0, 0, 1, 1, 0]
    fit_separated(x, y, fit={"sample_weight": [1, 1e-9, 1, 5, 0]})
    fit_separated(x[:4], y[:4], fit={"offset": [-50, -50, 50, 50]})


@pytest.mark.parametrize("classes", [2, 4])
def test_wider_than_tall(classes):
    rng = np.random.default_rng(1)
    X = sparse.random_array((400, 30_000), density=1e-3, random_state=rng, format="csr")
    y = rng.integers(classes, size=400)
    assert fit_separated(X, y, "of complete").score(X, y) == 1
    fit_separated(sparse.vstack([X, X[:5]]), np.r_[y, (y[:5] + 1) % classes], "quasi")


@pytest.mark.parametrize("gap", [1e-3, 1e-6, 1e-9])
@pytest.mark.parametrize("solver", ["auto", "newton"])
def test_the_slightest_overlap_is_no_separation(gap, solver):
    x = np.r_[np.linspace(-3, -1, 20), -gap, gap, np.linspace(1, 3, 20)]
    y = np.r_[np.zeros(20), 1, 0, np.ones(20)]
    assert fc.LogisticRegression(C=math.inf, solver=solver).fit(np.c_[x], y).result_.success


def test_far_rows_and_bad_units_are_no_separation():
    Z, y = base()
    Z[:2], y[:2] = [[9, -9, 0, 0, 9], [-9, 9, 0, 0, -9]], [1, 0]
    Z[2, 0], y[2] = 1e9, 1
    X = np.c_[Z * [1, 1e-8, 1e8, 1, 1] + [0, 0, 0, 1e6, 0], np.arange(500) < 2]
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        result = fc.LogisticRegression(C=math.inf).fit(X, y).result_
    assert "separating_columns" not in result


def test_a_light_row_still_overlaps():
    model = fc.LogisticRegression(C=math.inf)
    model.fit(np.c_[[-2, -1, 1, 2, 3]], [0, 0, 1, 1, 0], sample_weight=[1, 1, 1, 1, 1e-12])
    assert model.result_.success


def test_ordinary_data_needs_no_search(monkeypatch):
    monkeypatch.setattr(overlap.Suspects, "__init__", None)
    monkeypatch.setattr(null_space.NullBasis, "__init__", None)
    for rows in 500, 100_000:
        assert fc.LogisticRegression(C=math.inf).fit(*base(rows)).result_.success


@settings(max_examples=100, derandomize=True, deadline=None)
@given(
    seed=st.integers(0, 9999),
    rows=st.integers(6, 30),
    columns=st.integers(1, 5),
    classes=st.integers(2, 3),
    solver=st.sampled_from(["auto", "newton", "newton-cg", "cd"]),
)
def test_the_verdict_is_that_of_a_linear_program(seed, rows, columns, classes, solver):
    rng = np.random.default_rng(seed)
    X = rng.integers(-2, 3, size=(rows, columns)) * (rng.random((rows, columns)) < rng.random())
    y = (X @ rng.normal(size=(columns, classes)) + rng.gumbel(size=(rows, classes))).argmax(axis=1)
    y[:classes] = range(classes)
    lifted, pairs = separated_pairs(X, y)
    X = (X + rng.integers(2, size=columns) * 10) * 2.0 ** rng.integers(-20, 20, size=columns)
    if lifted:
        fit_separated(X, y, "of complete" if lifted == pairs else "of quasi", solver=solver)
    else:
        assert fc.LogisticRegression(C=math.inf, solver=solver).fit(X, y).result_.success
