"""The optimum, for every solver, penalty and shape of problem."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy.special import expit, logit
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.model_selection import StratifiedKFold, cross_val_score

import fastcvx as fc
from fastcvx.linear.engine import first_order

from .reference import base_data, model_objective, objective, optimum, random_problem, scikit_learn

SMOOTH = ["auto", "gd", "newton", "newton-cg", "lbfgs", "cd", "sgd"]
ANY_PENALTY = ["auto", "gd", "cd", "sgd"]


def assert_optimal(model, X, y, weights=None, offset=None, best=None):
    result = model.result_
    if best is None:
        best = optimum(X, y, model.C, model.l1_ratio, model.fit_intercept, weights, offset)
    reached = model_objective(model, X, y, weights, offset)
    assert result.success
    assert result.fun == pytest.approx(reached, rel=1e-9)
    assert reached <= best * (1 + (1e-2 if model.solver == "sgd" else 1e-6))
    assert result.fun - result.gap <= best * (1 + 1e-10)


@pytest.mark.usefixtures("each_build")
@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize(("C", "l1_ratio"), [(0.5, 0), (0.5, 0.5), (0.1, 1), (np.inf, 0)])
@pytest.mark.parametrize("intercept", [True, False])
def test_each_solver_reaches_the_optimum(classes, C, l1_ratio, intercept):
    X, y = random_problem(classes, 300, 6, classes, density=0.6, spread=1.0)
    rng = np.random.default_rng(1)
    weights = rng.integers(0, 4, len(y)) + 0.5 * (np.arange(len(y)) < classes)
    offset = rng.normal(size=len(y) if classes == 2 else (len(y), classes))
    best = optimum(X, y, C, l1_ratio, intercept, weights, offset)
    for solver in ANY_PENALTY if l1_ratio else SMOOTH:
        for stored in (X, sp.csr_array(X)):
            model = fc.LogisticRegression(
                C=C, l1_ratio=l1_ratio, fit_intercept=intercept, solver=solver
            ).fit(stored, y, weights, offset)
            assert_optimal(model, X, y, weights, offset, best)


def test_a_timestamp_column():
    Z, y = base_data()
    Z[:, 3] = 1.7e9 + 1e6 * Z[:, 3]
    for solver in SMOOTH:
        assert_optimal(fc.LogisticRegression(solver=solver).fit(Z, y), Z, y)
    assert_optimal(fc.LogisticRegression(l1_ratio=1).fit(sp.csr_array(Z), y), Z, y)


@pytest.mark.parametrize("unit", [1e-4, 1e-200, 1e200])
def test_units_do_not_change_the_likelihood(unit):
    Z, y = base_data()
    model = fc.LogisticRegression(C=np.inf).fit(Z * unit, y)
    assert_optimal(model, Z * unit, y, best=optimum(Z, y, np.inf))


def test_shifted_sparse_columns_with_a_stochastic_solver():
    Z, y = base_data()
    model = fc.LogisticRegression(solver="sgd").fit(sp.csr_matrix(Z + 5), y)
    assert_optimal(model, Z + 5, y)
    assert model.intercept_[0] == pytest.approx(-11.9, abs=2)


def test_a_strong_penalty_leaves_the_intercept_at_the_log_odds():
    Z, _ = base_data()
    y = Z[:, 0] > np.quantile(Z[:, 0], 0.9)
    model = fc.LogisticRegression(C=1e-4).fit(Z, y)
    assert_optimal(model, Z, y)
    assert model.intercept_[0] == pytest.approx(logit(0.1), abs=1e-2)


@pytest.mark.parametrize("sentinel", [1e8, 1e15, 1e20])
def test_one_huge_value_does_not_hide_its_column(sentinel):
    Z, y = base_data()
    row = y.argmax()
    best = optimum(np.delete(Z, row, axis=0), np.delete(y, row))
    Z[row, 4] = sentinel  # Its weight is positive, so this row ends up with no loss.
    assert_optimal(fc.LogisticRegression().fit(Z, y), Z, y, best=best)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("sentinel", [1e25, 9.97e36, 1e100])
@pytest.mark.parametrize(("C", "l1_ratio"), [(1, 0), (1, 1), (np.inf, 0)])
def test_a_value_beyond_rounding_never_gives_a_false_proof(sentinel, C, l1_ratio):
    Z, y = base_data()
    row = y.argmax()
    best = optimum(np.delete(Z, row, axis=0), np.delete(y, row), C, l1_ratio)
    Z[row, 4] = sentinel
    result = fc.LogisticRegression(C=C, l1_ratio=l1_ratio).fit(Z, y).result_
    assert result.gap is None or result.fun - result.gap <= best * (1 + 1e-10)


def tall_problem(kind):
    rng = np.random.default_rng(5)
    X, y = random_problem(
        3, 40_000 if kind == "classes" else 80_000, 12, 3 if kind == "classes" else 2
    )
    if kind == "sorted":
        order = np.argsort(y, kind="stable")
        X, y = np.asfortranarray(X[order] * 10.0 ** np.arange(12)), y[order]
    elif kind == "rare positives":
        y = rng.random(len(y)) < expit(X[:, 0] - 9)
    elif kind == "rare columns":
        X[:, 6:] = 1e3 * (rng.random((len(y), 6)) < 1e-4)
        X = sp.csr_array(X)
    elif kind == "nearly separable":
        y = X[:, 0] + 1e-3 * rng.normal(size=len(y)) > 0
    return X, y


@pytest.mark.parametrize(
    "kind", ["sorted", "rare positives", "rare columns", "nearly separable", "classes"]
)
def test_tall_data_takes_few_passes(kind):
    X, y = tall_problem(kind)
    model = fc.LogisticRegression().fit(X, y)
    assert_optimal(model, X, y)
    assert model.result_.passes < 25


def scikit_learn_objective(X, y, C=1.0, **settings):
    peer = scikit_learn(C=C, solver="newton-cg", tol=1e-9, max_iter=1000, **settings).fit(X, y)
    return objective(X, y, peer.coef_, peer.intercept_, C)


def wide_sparse(classes):
    rng = np.random.default_rng(0)
    X = sp.csr_array(rng.random((500, 4000)) * (rng.random((500, 4000)) < 0.01) / 3)
    return X, (X @ rng.normal(size=(4000, classes))).argmax(axis=1)


@pytest.mark.usefixtures("each_build")
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("intercept", [True, False])
def test_wide_sparse_data(classes, intercept):
    X, y = wide_sparse(classes)
    settings = {"C": 10, "fit_intercept": intercept}
    best = scikit_learn_objective(X, y, **settings)
    for solver in ("auto", "lbfgs", "newton-cg", "sgd"):
        assert_optimal(fc.LogisticRegression(**settings, solver=solver).fit(X, y), X, y, best=best)


@pytest.mark.parametrize("classes", [2, 3])
def test_implicit_epochs_prove_their_gap_when_cut_short(classes):
    X, y = wide_sparse(classes)
    rng = np.random.default_rng(0)
    rows = rng.random(500), rng.normal(size=500 if classes == 2 else (500, classes))
    best = model_objective(fc.LogisticRegression(solver="lbfgs").fit(X, y, *rows), X, y, *rows)
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        model = fc.LogisticRegression(solver="sgd", tol=1e-15, max_iter=5).fit(X, y, *rows)
    fun, gap = model.result_.fun, model.result_.gap
    assert fun == pytest.approx(model_objective(model, X, y, *rows), rel=1e-10)
    assert fun - best <= gap < 0.01 * best and model.result_.passes < 12


@pytest.mark.parametrize("solver", ["gd", "sgd"])
@pytest.mark.parametrize("settings", [{}, {"l1_ratio": 1}, {"bounds": (-0.5, 0.5)}])
def test_first_order_solvers_prove_ordinary_data_without_another_method(
    monkeypatch, solver, settings
):
    monkeypatch.setattr(first_order, "second_order", lambda *_: iter(()))
    model = fc.LogisticRegression(solver=solver, max_iter=150, **settings).fit(*base_data())
    assert model.result_.success


@pytest.mark.parametrize("classes", [2, 3])
def test_wide_data_with_weights_offsets_and_a_warm_start(classes):
    X, y = wide_sparse(classes)
    rng = np.random.default_rng(0)
    weights, offset = rng.random(500), rng.normal(size=500 if classes == 2 else (500, classes))
    for stored in (X, 100 * X.toarray()):
        primal = fc.LogisticRegression(solver="lbfgs", tol=1e-9).fit(stored, y, weights, offset)
        best = model_objective(primal, stored, y, weights, offset)
        model = fc.LogisticRegression(C=0.5, warm_start=True).fit(stored, y, weights, offset)
        model.set_params(C=1).fit(stored, y, weights, offset)
        assert_optimal(model, stored, y, weights, offset, best)
        cold = fc.LogisticRegression().fit(stored, y, weights, offset)
        assert_optimal(cold, stored, y, weights, offset, best)


@pytest.mark.usefixtures("each_build")
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("dense", [True, False])
def test_wide_l1_meets_its_optimality_conditions(classes, dense):
    X, y = wide_sparse(classes)
    model = fc.LogisticRegression(C=30, l1_ratio=1, tol=1e-9).fit(X.toarray() if dense else X, y)
    residuals = (model.predict_proba(X) - np.eye(classes)[y])[:, -len(model.coef_) :]
    gradient, used = 30 * (X.T @ residuals).T, model.coef_ != 0
    assert 200 < used.sum() < 1500
    np.testing.assert_allclose(gradient[used], -np.sign(model.coef_[used]), atol=1e-5)
    assert np.abs(gradient).max() < 1 + 1e-5
    np.testing.assert_allclose(residuals.sum(axis=0), 0, atol=1e-5)


def test_many_classes():
    X, y = random_problem(0, 3000, 30, 100)
    model = fc.LogisticRegression().fit(X, y)
    assert_optimal(model, X, y, best=scikit_learn_objective(X, y))
    assert model.intercept_.sum() == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("solver", SMOOTH)
@pytest.mark.parametrize("classes", [2, 3])
def test_a_run_cut_short_warns_and_its_bound_holds(solver, classes):
    X, y = random_problem(0, 200, 4, classes, spread=3)
    X = X * [1, 100, 0.01, 1e4] + [0, 500, 0, 0]
    best = optimum(X, y)
    for max_iter in (0, 1, 2):
        with pytest.warns(ConvergenceWarning, match=f"max_iter={max_iter}"):
            model = fc.LogisticRegression(solver=solver, max_iter=max_iter, tol=1e-10).fit(X, y)
        result = model.result_
        assert not result.success
        assert result.fun - result.gap <= best
        assert len(result.history["fun"]) == result.nit + 1 == max_iter + 1
        assert (result.history["fun"] - result.history["gap"] <= best).all()


@pytest.mark.parametrize("start", [0.0, 30.0, -1e6, 1e300])
def test_newton_converges_from_any_start_with_a_singular_hessian(start):
    Z, y = base_data()
    X = np.column_stack([Z, Z[:, 0]])
    model = fc.LogisticRegression(C=np.inf, solver="newton", warm_start=True).fit(X, y)
    model.coef_[:] = start
    assert_optimal(model.fit(X, y), X, y, best=optimum(Z, y, np.inf))


def test_a_warm_start_saves_passes():
    X, y = random_problem(0, 400, 8, 3)
    model = fc.LogisticRegression(warm_start=True).fit(X, y)
    cold = model.result_.passes
    assert model.set_params(C=1.1).fit(X, y).result_.passes < cold
    assert_optimal(model, X, y)
    assert_optimal(model.fit(X[:, :5], y), X[:, :5], y)


@pytest.mark.parametrize("solver", ["newton", "newton-cg", "lbfgs"])
def test_a_smooth_solver_refuses_l1_before_reading_data(solver):
    with pytest.raises(ValueError, match=f"solver='{solver}' cannot take an L1 penalty"):
        fc.LogisticRegression(solver=solver, l1_ratio=0.5).fit(None, None)


@pytest.mark.parametrize("solver", ["liblinear", "sag", "saga", "newton-cholesky"])
def test_scikit_learns_solver_names_mean_auto(solver):
    Z, y = base_data()
    named = fc.LogisticRegression(solver=solver).fit(Z, y)
    np.testing.assert_array_equal(named.coef_, fc.LogisticRegression().fit(Z, y).coef_)


@pytest.mark.parametrize(("solver", "accuracy"), [("gd", 0.85), ("newton", 0.85), ("sgd", 0.84)])
def test_unscaled_raisins(data_dir, solver, accuracy):
    table = pd.read_csv(data_dir / "raisin.csv")
    X, y = table.iloc[:, :-1].to_numpy(), table.iloc[:, -1].to_numpy()
    model = fc.LogisticRegression(solver=solver)
    folds = StratifiedKFold(10, shuffle=True, random_state=0)
    assert cross_val_score(model, X, y, cv=folds).mean() >= accuracy
    peer = scikit_learn(solver="newton-cholesky", tol=1e-10).fit(X, y)
    assert_optimal(model.fit(X, y), X, y, best=objective(X, y, peer.coef_, peer.intercept_))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("share", [1e-5, 1e-7, 1e-9, 1e-11])
def test_a_signal_in_the_last_digits_never_gives_a_false_proof(share):
    Z, y = base_data()
    X = np.column_stack([Z[:, :4], Z[:, 0] + share * Z[:, 4]])
    result = fc.LogisticRegression(C=np.inf).fit(X, y).result_
    assert result.success or (share < 1e-10 and "X[:, 0], X[:, 4]" in result.message)
    Z[:, 4] = X[:, 4] - X[:, 0]  # The subtraction is exact, so the columns span the same space.
    assert result.gap is None or result.fun - result.gap <= optimum(Z, y, np.inf) * (1 + 1e-12)


@pytest.mark.parametrize("l1_ratio", [0.5, 1])
@pytest.mark.parametrize("unit", [1, 1e3, 1e9])
@pytest.mark.parametrize("classes", [3, 4])
def test_a_timestamp_column_with_many_classes_and_l1(l1_ratio, unit, classes):
    X, y = random_problem(4, 400, 5, classes)
    X[:, 0] = unit * (1.7e9 + 1e7 * X[:, 0])
    assert_optimal(fc.LogisticRegression(C=100, l1_ratio=l1_ratio).fit(X, y), X, y)


def test_newton_steps_that_overshoot_a_sharp_bend():
    X, y = random_problem(0, 12, 30, 4, spread=8)
    rng = np.random.default_rng(0)
    X, offset = X * 10.0 ** rng.integers(-8, 12, 30), 5 * rng.normal(size=(12, 4))
    for solver in ("auto", "newton"):
        model = fc.LogisticRegression(solver=solver, fit_intercept=False).fit(X, y, offset=offset)
        assert (model.predict(X, offset=offset) == y).all()


@pytest.mark.parametrize(("rows", "columns", "classes"), [(600, 12, 40), (60, 400, 6)])
def test_l1_with_many_classes_or_columns_takes_few_passes(rows, columns, classes):
    X, y = random_problem(0, rows, columns, classes)
    model = fc.LogisticRegression(C=5, l1_ratio=1).fit(X, y)
    gradient = 5 * (model.predict_proba(X) - np.eye(classes)[y]).T @ X
    used = model.coef_ != 0
    np.testing.assert_allclose(gradient[used], -np.sign(model.coef_[used]), atol=1e-3)
    assert np.abs(gradient).max() < 1 + 1e-4
    assert model.result_.passes < 30


@pytest.mark.parametrize(("l1_ratio", "classes"), [(0, 2), (1, 3)])
def test_empty_columns_change_nothing(l1_ratio, classes):
    X, y = random_problem(0, 80, 30, classes, density=0.3)
    places = np.arange(30) * 1000 + 7
    hashed = sp.csr_array(X) @ sp.csr_array((np.ones(30), (np.arange(30), places)), (30, 2**15))
    compact, model = (fc.LogisticRegression(l1_ratio=l1_ratio, tol=1e-10) for _ in range(2))
    np.testing.assert_allclose(
        model.fit(hashed, y).coef_[:, places], compact.fit(X, y).coef_, atol=1e-4
    )
    assert np.count_nonzero(model.coef_) == np.count_nonzero(compact.coef_)
    assert np.count_nonzero(model.result_.x) == np.count_nonzero(compact.result_.x)
    assert len(model.result_.x) == model.coef_.size + len(model.intercept_)


def test_l1_on_word_counts_takes_few_passes(data_dir):
    lines = (data_dir / "SMSSpamCollection").read_text(encoding="utf-8").splitlines()
    y, texts = zip(*(line.split("\t", 1) for line in lines), strict=True)
    X = CountVectorizer().fit_transform(texts)
    model = fc.LogisticRegression(C=10, l1_ratio=1, fit_intercept=False).fit(X, y)
    coef = model.coef_[0]
    gradient = 10 * X.T @ (expit(X @ coef) - (np.array(y) == "spam"))
    np.testing.assert_allclose(gradient[coef != 0], -np.sign(coef[coef != 0]), atol=1e-3)
    assert np.abs(gradient).max() < 1 + 1e-5
    assert model.result_.passes < 60


@pytest.mark.parametrize("storage", [np.array, sp.csr_array])
@pytest.mark.parametrize(("C", "l1_ratio"), [(np.inf, 0), (1, 0), (100, 1)])
@pytest.mark.parametrize("classes", [2, 3])
def test_columns_that_vary_only_in_their_last_digits(storage, C, l1_ratio, classes):
    X, y = random_problem(1, 300, 4, classes)
    shift = np.array([1.7e9, 0, -3e8, 0])
    X = (X + shift) - shift
    best = optimum(X, y, C, l1_ratio)
    model = fc.LogisticRegression(C=C, l1_ratio=l1_ratio, warm_start=True)
    for _ in range(2):
        assert model.fit(storage(X + shift), y).result_.passes < 25
        assert model_objective(model, X + shift, y) == pytest.approx(best, rel=1e-6)
