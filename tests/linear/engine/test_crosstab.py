"""The inverse Hessian of categorical columns, against the Hessian of their dummies."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from scipy.special import expit

from fastcvx.linear.data import storage
from fastcvx.linear.data.blocks import Blocks, Field, Numbers
from fastcvx.linear.data.inputs import check_targets
from fastcvx.linear.data.rows import Rows
from fastcvx.linear.engine import crosstab
from fastcvx.linear.engine.crosstab_model import Table
from fastcvx.linear.engine.problem import Problem
from fastcvx.linear.fit import Fitter, Settings
from fastcvx.linear.penalty import ColumnPenalty, PenaltyShape
from fastcvx.linear.sums import LocalSums, passes
from fastcvx.linear.sums.moments import ColumnStatistics


def nested(rows, levels, form=np.asarray, classes=2):
    """Two numbers and four fields, of which the largest lies within another."""
    rng = np.random.default_rng(0)
    finest = (levels * rng.random(rows) ** 2).astype(np.int16)
    common = (rng.random(rows) < 0.1).astype(np.uint8)
    codes = [(finest % 7, 7), (finest, levels), (common, 2), (rng.integers(-1, 9, rows, "i1"), 9)]
    values = rng.normal([1000, 0], [300, 1], (rows, 2))[:, : 2 * (form is not None)]
    starts = np.cumsum([values.shape[1]] + [count for _, count in codes])
    fields = tuple(Field(own, int(at), n) for (own, n), at in zip(codes, starts, strict=False))
    numbers = (Numbers(form(values), np.arange(2)),) if form else ()
    X = np.hstack([values, *(own[:, None] == np.arange(count) for own, count in codes)])
    margins = X[:, 1:] @ rng.normal(size=(X.shape[1] - 1, classes)) / 2
    y = (margins + rng.gumbel(size=margins.shape)).argmax(axis=1)
    return Blocks(X.shape, numbers, fields), X, y


def sums_of(matrix, y, weights=None):
    return LocalSums.of(Rows(matrix), check_targets(matrix.shape, y, weights, None, None))


def spectrum(sizes, form=np.asarray, intercept=True):
    """The eigenvalues of the inverse times the Hessian, on the columns that are not held."""
    blocks, X, y = nested(900, 30, form)
    weights = np.random.default_rng(1).integers(3, size=len(y)).astype(float)
    sums = sums_of(blocks, y, weights)
    penalty = ColumnPenalty(0.0, 2.0).holding(np.array([4, 12]), X.shape[1])
    problem = Problem.of(sums, ColumnStatistics.measure(sums, intercept), penalty)
    scaling, used = problem.scaling, np.append(problem.scaling.unit > 0, [True][:intercept])
    used = used.astype(bool)
    x = np.random.default_rng(2).normal(size=scaling.size) / 100 * used
    solve = crosstab.whole_inverse(problem, problem.evaluate(x), crosstab.Plan(*sizes, 0.0))
    standard = np.column_stack([(X - scaling.center) * scaling.unit, np.ones(len(X))])[:, : len(x)]
    p = expit(standard @ x)
    hessian = standard.T * (weights * p * (1 - p)) @ standard + np.diag(problem.ridge)
    inverse = np.array([solve(column) for column in np.eye(len(x))])
    assert_allclose(inverse, inverse.T, atol=1e-12)
    assert not inverse[~used].any()
    return np.linalg.eigvals((inverse @ hessian)[np.ix_(used, used)]).real


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array, None])
def test_with_a_slot_for_each_level_it_is_exact(each_build, form, intercept):
    assert_allclose(spectrum((18, 30), form, intercept), 1, atol=1e-6)


@pytest.mark.parametrize("sizes", [(0, 1), (5, 30), (18, 10)])
def test_with_shared_slots_it_stays_definite(sizes):
    values = spectrum(sizes)
    assert values.min() > 0.01 and values.max() < 5


@pytest.mark.parametrize("classes", [2, 4])
def test_nested_fields_take_few_passes(classes):
    blocks, X, y = nested(8000, 700, classes=classes)
    weights, result = Fitter(sums_of(blocks, y), Settings()).solve(1.0)
    assert result.success and result.passes < 20
    margins = X @ weights[:-1] + weights[-1]
    margins = np.column_stack([0 * y, margins]) if classes == 2 else margins
    loss = np.logaddexp.reduce(margins, axis=1) - margins[np.arange(len(y)), y]
    assert result.fun == pytest.approx(loss.sum() + (weights[:-1] ** 2).sum() / 2, rel=1e-10)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    ("levels", "settings"),
    [
        (700, {}),
        (700, {"solver": "cd"}),
        (20, {}),
        (20, {"solver": "newton-cg"}),
        (20, {"solver": "sgd", "tol": 0.01}),
    ],
)
def test_a_fit_without_room_for_its_states_is_the_same(monkeypatch, classes, levels, settings):
    blocks, _, y = nested(3000, levels, classes=classes)
    weights = np.random.default_rng(1).integers(3, size=len(y)).astype(float)
    roomy = Fitter(sums_of(blocks, y, weights), Settings(**settings)).solve(1.0)[1]
    monkeypatch.setattr(storage, "SPARE_BYTES", 0)
    monkeypatch.setattr(passes, "RUN_VALUES", 700)
    sums = sums_of(blocks, y, weights)
    assert sums.sparing().defers
    tight = Fitter(sums, Settings(**settings)).solve(1.0)[1]
    assert tight.success
    assert max(tight.fun - tight.gap, roomy.fun - roomy.gap) <= min(tight.fun, roomy.fun)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array, None])
def test_a_table_is_the_hessian_of_its_positions(form, intercept):
    blocks, _, y = nested(900, 30, form)
    blocks.fields[1].codes[::3] = blocks.fields[1].codes[1::3] = 4  # This level gets a centre.
    X, sums = Rows(blocks).to_array(), sums_of(blocks, y)
    problem = Problem.of(sums, ColumnStatistics.measure(sums, intercept), ColumnPenalty(1.0))
    scaling = problem.scaling
    x = np.random.default_rng(2).normal(size=scaling.size) / 100
    table = Table.at(problem, problem.evaluate(x), np.delete(np.arange(len(x)), [1, 5, 20, 21]))
    standard = np.column_stack([(X - scaling.center) * scaling.unit, np.ones(len(X))])[:, : len(x)]
    p = expit(standard @ x)
    hessian = standard.T * (p * (1 - p)) @ standard
    assert_allclose(table.square, hessian[np.ix_(table.head, table.head)], atol=1e-9)
    assert_allclose(table.cross, hessian[np.ix_(table.levels, table.head)], atol=1e-9)
    assert_allclose(np.diag(table.diagonal), hessian[np.ix_(table.levels, table.levels)], atol=1e-9)


@pytest.mark.parametrize(
    ("l1_ratio", "bound", "intercept"), [(1.0, np.inf, True), (0.5, 0.4, False), (0.0, 0.4, True)]
)
@pytest.mark.parametrize("tabulated", [True, False])
def test_kinks_on_nested_fields_meet_their_optimality_conditions(
    monkeypatch, tabulated, l1_ratio, bound, intercept
):
    if not tabulated:
        monkeypatch.setattr("fastcvx.linear.engine.crosstab_model.STEP_PASSES", 0)
        monkeypatch.setattr("fastcvx.linear.engine.working_set.MAX_MATRIX_SIDE", 0)
    blocks, X, y = nested(8000, 700)
    settings = Settings(l1_ratio, intercept, tol=1e-9, shape=PenaltyShape(bounds=(-bound, bound)))
    weights, result = Fitter(sums_of(blocks, y), settings).solve(5.0)
    assert result.success and (result.passes < 30 or not tabulated)
    w = weights[:-1, 0]
    gradient = 5 * X.T @ (expit(X @ w + weights[-1]) - y) + (1 - l1_ratio) * w
    step = 1 / np.maximum((X * X).sum(axis=0), 1)
    moved = w - step * gradient
    moved -= moved.clip(-step * l1_ratio, step * l1_ratio)
    assert_allclose(moved.clip(-bound, bound), w, atol=1e-4)
