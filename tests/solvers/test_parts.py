"""The pieces that several methods share."""

from unittest import mock

import numpy as np
import pytest
from scipy import optimize, sparse

import fastcvx as fc
from fastcvx.solvers.factor import Cholesky, inverse_of
from fastcvx.solvers.line_search import wolfe
from fastcvx.solvers.linear_cg import conjugate_gradients
from fastcvx.solvers.loop import RelativeGap, run
from fastcvx.solvers.methods.lbfgs import FrugalInverse, InverseHessian
from fastcvx.solvers.methods.subgradient import subgradient
from fastcvx.solvers.objective import Objective, Point
from fastcvx.solvers.status import Status

ROOT = np.random.default_rng(0).normal(size=(9, 6))
MATRIX, VECTOR = ROOT.T @ ROOT, np.arange(1.0, 7)


class Function(Objective):
    def __init__(self, fun, jac, slack=0.0):
        self.fun, self.jac, self.slack = fun, jac, slack

    def evaluate(self, x):
        return Point(x, self.fun(x) + self.slack, self.jac(x), slack=self.slack)


@pytest.mark.parametrize("pairs", [1, 3, 4, 11])
def test_inverse_hessian_equals_scipys_two_loops(pairs):
    steps = np.random.default_rng(1).normal(size=(pairs, 6)) * 0.1 ** np.arange(pairs)[:, None]
    inverse = InverseHessian(4)
    for step in steps:
        inverse.update(step, MATRIX @ step)
    changes = steps[-4:] @ MATRIX
    scale = steps[-1] @ changes[-1] / (changes[-1] @ changes[-1])
    # scipy starts from the identity, so γ moves into the changes.
    expected = -scale * optimize.LbfgsInvHessProduct(steps[-4:], scale * changes).matvec(VECTOR)
    assert inverse.direction(VECTOR) == pytest.approx(expected, rel=1e-9)


def test_an_exact_preconditioner_gives_newtons_direction():
    inverse = InverseHessian(4, Cholesky(MATRIX))
    inverse.update(VECTOR**2, MATRIX @ VECTOR**2)
    assert inverse.direction(VECTOR) == pytest.approx(-np.linalg.solve(MATRIX, VECTOR))


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_singular_badly_scaled_system_is_solved(form):
    root = ROOT[:4] * [1e-8, 1, 1e8, 1, 1, 0]
    target = root.T @ VECTOR[:4]
    assert root @ inverse_of(form(root.T @ root))(target) == pytest.approx(VECTOR[:4])


@pytest.mark.parametrize("preconditioner", [None, lambda v: v / MATRIX.diagonal()])
def test_conjugate_gradients_end_in_n_steps(preconditioner):
    steps = conjugate_gradients(MATRIX.dot, VECTOR, preconditioner)
    solution = [next(steps)[0] for _ in range(6)][-1]
    assert solution == pytest.approx(np.linalg.solve(MATRIX, VECTOR))


@pytest.mark.parametrize("length", [1e-30, 1e-3, 1, 1e3, 1e30])
def test_the_wolfe_conditions_hold_from_any_first_step(length):
    cosh = Function(lambda x: np.cosh(x).sum(), np.sinh)
    start = cosh.evaluate(np.array([3.0]))
    with np.errstate(over="ignore"):
        found = wolfe(cosh, start, np.array([-length]), flatness=0.1)
    assert found.value < start.value
    assert abs(found.gradient[0]) <= 0.1 * start.gradient[0]


@pytest.mark.parametrize("slack", [0.0, 0.004])
def test_averaged_answers_prove_a_bound_even_if_inexact(slack):
    """‖x‖²/2 + ‖x − c‖₁ is least at x = clip(c, −1, 1)."""
    centre = np.array([0.5, 3, -0.2])
    objective = Function(
        lambda x: x @ x / 2 + np.abs(x - centre).sum(), lambda x: x + np.sign(x - centre), slack
    )
    iterates = subgradient(objective, np.zeros(3), strong_convexity=1.0)
    result = run(objective, iterates, RelativeGap(2e-3)).result()
    assert result.success
    assert result.fun - result.gap <= 2.645 + 1e-12 <= result.fun + 1e-12


def test_a_run_without_progress_stalls():
    def standing():
        while True:
            yield Point(np.zeros(1), 1.0, np.ones(1))

    result = run(Objective(), standing(), RelativeGap(1e-6)).result()
    assert (result.success, result.gap) == (False, None)
    assert result.message.startswith("stalled")


@pytest.mark.parametrize(("max_iter", "status"), [(None, Status.SUCCESS), (3, Status.MAX_ITER)])
def test_only_a_stall_waives_the_share_of_the_error(max_iter, status):
    def standing():
        while True:
            yield Point(np.zeros(1), 1.0, np.ones(1), bound=1 - 1e-9)

    goal = RelativeGap(1e-6, error_share=lambda point: 1.0)
    assert run(Objective(), standing(), goal, max_iter=max_iter).ending.status is status


@pytest.mark.parametrize(("verbose", "shown"), [(True, True), (False, False), (None, False)])
def test_progress(capsys, verbose, shown):
    fc.minimize(fc.objectives.quadratic([1, 2], 1), [0, 0], verbose=verbose)
    assert ("gap" in capsys.readouterr().err) == shown


def test_the_frugal_inverse_gives_the_same_directions_with_half_the_solves():
    rng, solve = np.random.default_rng(0), mock.Mock(side_effect=Cholesky(MATRIX))
    plain, frugal = InverseHessian(3, Cholesky(MATRIX)), FrugalInverse(3, solve)
    gradient = rng.normal(size=len(MATRIX))
    for _ in range(6):
        np.testing.assert_allclose(frugal.direction(gradient), plain.direction(gradient), rtol=1e-8)
        step = rng.normal(size=len(MATRIX))
        change = step * rng.uniform(1, 3, len(step))
        assert frugal.update(step, change) == plain.update(step, change)
        gradient = gradient + change
    assert solve.call_count == 6
