import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, sparse
from sklearn.linear_model import Lasso, LogisticRegression
from sklearn.svm import LinearSVC

import fastcvx as fc
from fastcvx import objectives

RNG = np.random.default_rng(0)
A = RNG.normal(size=(120, 6))
B = A @ RNG.normal(size=6) + RNG.normal(size=120)
Y = np.where(B > 0.5, "yes", "no")
SIGNS = np.where(B > 0.5, 1, -1)
WEIGHTS = RNG.integers(0, 4, 120)
ZERO = np.zeros(6)
FORMS = [np.asarray, np.asfortranarray, sparse.csr_array, sparse.coo_matrix, np.ndarray.tolist]

# How to build each objective from A, and its formula.
FORMULAS = {
    "quadratic": (
        lambda form: objectives.quadratic(form(A.T @ A + np.tri(6) - np.tri(6).T), B[:6], 2),
        lambda x: (A @ x) @ (A @ x) / 2 - B[:6] @ x + 2,
    ),
    "least_squares": (
        lambda form: objectives.least_squares(form(A), B),
        lambda x: ((A @ x - B) ** 2).sum() / 2,
    ),
    "absolute": (
        lambda form: objectives.absolute(form(A), B, WEIGHTS),
        lambda x: WEIGHTS @ np.abs(A @ x - B),
    ),
    "maximum": (lambda form: objectives.maximum(form(A), B, 2), lambda x: 2 * (A @ x - B).max()),
    "logistic": (
        lambda form: objectives.logistic(form(A), Y, C=3, l2=2, sample_weight=WEIGHTS),
        lambda x: 3 * WEIGHTS @ np.logaddexp(0, -SIGNS * (A @ x)) + x @ x,
    ),
    "hinge": (
        lambda form: objectives.hinge(form(A), Y, C=3, l2=2, sample_weight=WEIGHTS),
        lambda x: 3 * WEIGHTS @ np.maximum(0, 1 - SIGNS * (A @ x)) + x @ x,
    ),
}


@settings(derandomize=True, max_examples=120, deadline=None)
@given(st.sampled_from(list(FORMULAS)), st.sampled_from(FORMS), st.integers(0, 2**32))
def test_values_gradients_and_constants(name, form, seed):
    make, formula = FORMULAS[name]
    objective, (x, z) = make(form), np.random.default_rng(seed).normal(size=(2, 6))
    assert objective(x) == pytest.approx(formula(x))
    gradient = objective.gradient(x)
    assert gradient == pytest.approx(optimize.approx_fprime(x, formula), rel=1e-4, abs=1e-3)
    constants = fc.theory.constants(objective, radius=np.linalg.norm(x))
    curvature = (gradient - objective.gradient(z)) @ (x - z) / ((x - z) @ (x - z))
    assert constants.strong_convexity <= curvature + 1e-12
    assert curvature <= constants.smoothness
    assert np.linalg.norm(gradient) <= constants.lipschitz * (1 + 1e-12)


@pytest.mark.parametrize("form", [np.asarray, sparse.csc_array])
@pytest.mark.parametrize("method", ["auto", "gd", "newton", "newton-cg", "cg", "cd", "sgd"])
def test_least_squares_proves_its_gap(method, form):
    optimum = np.linalg.lstsq(A, B)[1][0] / 2
    result = fc.minimize(objectives.least_squares(form(A), B), ZERO, method=method)
    assert result.success
    assert result.fun - result.gap - 1e-10 <= optimum <= result.fun + 1e-10


def test_an_exact_fit_keeps_its_small_value():
    result = fc.minimize(objectives.least_squares(A, A @ np.arange(6)), ZERO, tol=1e-24)
    assert result.fun == pytest.approx(((A @ (result.x - np.arange(6))) ** 2).sum() / 2, abs=1e-22)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("method", ["fista", "ista", "cd"])
def test_a_wide_lasso(method, form):
    peer = Lasso(0.1, fit_intercept=False, tol=1e-12).fit(A.T, B[:6]).coef_
    objective, prox = objectives.least_squares(form(A.T), B[:6]), fc.prox.L1(0.6)
    result = fc.minimize(objective, np.zeros(120), prox=prox, method=method)
    assert (result.success, result.gap) == (True, None)
    assert result.fun == pytest.approx(objective(peer) + prox.value(peer), rel=1e-6)


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize(
    "method", ["auto", "gd", "newton", "newton-cg", "cg", "fista", "cd", "sgd"]
)
def test_logistic_is_scikit_learns(method, intercept):
    peer = LogisticRegression(fit_intercept=intercept, solver="newton-cholesky", tol=1e-12).fit(
        A, Y
    )
    best = np.r_[peer.coef_[0], peer.intercept_[: int(intercept)]]
    objective = objectives.logistic(A, Y, fit_intercept=intercept)
    result = fc.minimize(objective, 0 * best, method=method)
    assert result.success
    assert result.fun - result.gap - 1e-11 <= objective(best) <= result.fun + 1e-11


@pytest.mark.parametrize("method", ["auto", "newton", "newton-cg"])
def test_multinomial_logistic_from_any_start(method):
    X, y = A * [1, 1, 1, 10, 100, 1000], np.arange(120) % 3
    peer = LogisticRegression(solver="newton-cholesky", tol=1e-12).fit(X, y)
    best = np.r_[peer.coef_.T.ravel(), peer.intercept_]
    optimum = (peer.coef_**2).sum() / 2 - np.log(peer.predict_proba(X)[np.arange(120), y]).sum()
    objective = objectives.logistic(X, y, fit_intercept=True)
    assert objective(best) == pytest.approx(optimum)
    result = fc.minimize(objective, np.ones(21), method=method, max_iter=40)
    assert result.success
    assert result.fun - result.gap - 1e-10 <= optimum <= result.fun + 1e-10


def test_multinomial_smoothness_holds_where_two_classes_tie():
    objective = objectives.logistic(np.ones((3, 1)), [0, 1, 2], l2=0)
    x, move = np.array([0, 0, -50.0]), np.array([1e-5, -1e-5, 0])
    curvature = (objective.gradient(x + move) - objective.gradient(x)) @ move / (move @ move)
    assert curvature == pytest.approx(fc.theory.constants(objective).smoothness, rel=1e-4)


@pytest.mark.parametrize("method", ["auto", "subgradient", "sgd"])
def test_hinge_is_liblinears(method):
    peer = LinearSVC(loss="hinge", tol=1e-9, max_iter=10**6, random_state=0).fit(A, Y)
    objective = objectives.hinge(A, Y, fit_intercept=True)
    optimum = objective(np.r_[peer.coef_[0], peer.intercept_])
    result = fc.minimize(objective, np.zeros(7), method=method)
    assert result.success
    assert result.fun - result.gap <= optimum <= result.fun + 1e-6


def least_deviation(worst):
    """The least sum, or the least maximum, of |Ax − b|, by linear programming."""
    slack = np.ones((120, 1)) if worst else np.eye(120)
    cost = np.r_[ZERO, np.ones(slack.shape[1])]
    rows = np.block([[A, -slack], [-A, -slack]])
    return optimize.linprog(cost, rows, np.r_[B, -B], bounds=(None, None)).fun


@pytest.mark.parametrize(("method", "tol"), [("smoothing", 1e-6), ("subgradient", 1e-2)])
@pytest.mark.parametrize("worst", [False, True])
def test_max_type_terms_against_linear_programs(worst, method, tol):
    both = np.r_[A, -A], np.r_[B, -B]
    objective = objectives.maximum(*both) if worst else objectives.absolute(A, B)
    result, optimum = fc.minimize(objective, ZERO, method=method, tol=tol), least_deviation(worst)
    assert result.success
    assert -1e-9 <= result.fun - optimum <= tol * (objective(ZERO) - optimum)


@pytest.mark.parametrize("x0", [[0.0, 0, 0], [3.0, -0.5, -2]])
@pytest.mark.parametrize(("prox", "expected"), [(None, -1), (fc.prox.NonNegative(), 0)])
def test_smoothing_a_term_beside_a_callable(prox, expected, x0):
    """½‖x − c‖² + ‖x‖₁ is least at the soft threshold of c."""
    centre = np.array([3, -0.5, -2])
    result = fc.minimize(
        lambda x: ((x - centre) @ (x - centre) / 2, x - centre),
        x0,
        **{"jac": True, "prox": prox, "strong_convexity": 1},
        terms=objectives.absolute(np.eye(3)),
    )
    assert (result.method, result.success) == ("smoothing", True)
    assert result.x == pytest.approx([2, 0, expected], abs=3e-3)
    assert result.fun - result.gap <= (4.125 if prox is None else 4.625) + 1e-12


def test_large_sparse_constants_need_no_dense_matrix():
    n = 3000
    line = sparse.diags_array([-1.0, 2.5, -1.0], offsets=[-1, 0, 1], shape=(n, n))
    constants = fc.theory.constants(objectives.quadratic(line))
    top = 2.5 + 2 * math.cos(math.pi / (n + 1))
    assert 0.49 < constants.strong_convexity <= 5 - top
    assert top <= constants.smoothness < 1.01 * top


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: objectives.least_squares(A, B[1:]), "b has shape"),
        (lambda: objectives.least_squares(B, B), "two dimensions"),
        (lambda: objectives.absolute([[1, math.inf]]), r"A\[0, 1\] is inf"),
        (lambda: objectives.absolute(sparse.csr_array([[0], [math.nan]])), r"A\[1, 0\] is NaN"),
        (lambda: objectives.absolute(sparse.csr_array(([1], [5], [0, 1]), (1, 2))), "ind"),
        (lambda: objectives.absolute(A, weight=-1), "weight is -1"),
        (lambda: objectives.quadratic(A), "square"),
        (lambda: fc.minimize(objectives.quadratic([[1, 2], [2, 1]]), [1, 1]), "not convex"),
        (lambda: objectives.hinge(A, np.arange(120) % 3), "takes two"),
        (lambda: objectives.hinge(A * math.nan, Y), r"X\[0, 0\] is NaN"),
        (lambda: objectives.hinge(A, Y)(np.zeros(7)), r"x has shape \(7,\)"),
        (lambda: fc.minimize(objectives.logistic(A, Y), np.zeros(7)), r"x0 has shape \(7,\)"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
