"""At any point, the proof's bound stays below an optimum that was found independently."""

import math

import numpy as np
import pytest
from scipy.special import log_softmax, xlogy

from fastcvx.linear.data.rows import Rows
from fastcvx.linear.engine.curvature import Curvature
from fastcvx.linear.engine.objective import LinearObjective
from fastcvx.linear.engine.proof import prove, prove_by_step, prove_without_pass
from fastcvx.linear.fit import Fitter, Settings
from fastcvx.linear.losses.logistic import logistic_loss
from fastcvx.linear.sums import LocalSums
from fastcvx.linear.sums.local import Sketch
from fastcvx.linear.sums.passes import Terms

from ..reference import optimum, random_problem


def drawn(seed, classes, C, l1_ratio):
    """A problem in raw units, its optimum by the reference, and a point near that."""
    rng = np.random.default_rng(seed)
    X, y = random_problem(seed, 400, 4, classes, spread=1.0)
    X = (X + rng.choice([0, 30], 4)) * 10.0 ** rng.integers(-2, 3, 4)
    loss, intercept = logistic_loss(classes), bool(seed % 3)
    weights, offset = rng.lognormal(size=400), rng.normal(size=(400, loss.width))
    sums = LocalSums(Rows(X), loss, Terms(y.astype(np.int32), 1.0, weights, offset))
    fitter = Fitter(sums, Settings(l1_ratio, intercept, tol=1e-10))
    problem = fitter.problem(C)
    near = problem.scaling.from_weights(fitter.solve(C)[0])
    return problem, optimum(X, y, C, l1_ratio, intercept, weights, offset), near


def curvatures(problem, point, rng):
    """None, the exact one, and one from a few rows with a preconditioner that is all wrong."""
    yield Curvature(Sketch(problem.sums))
    if not problem.kinks:
        yield LinearObjective(problem).budget.at(point)
    free = (point.x != 0) | (not problem.kinks)
    diagonal = free * rng.lognormal(size=problem.dimension) / problem.sums.mass
    yield Curvature(problem.sums.sketch(point.cache.state, 150, 0, None), diagonal.__mul__)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(("C", "l1_ratio"), [(0.1, 0), (1e4, 0), (1, 1), (1, 0.5), (math.inf, 0)])
def test_no_bound_passes_the_optimum(seed, classes, C, l1_ratio):
    (problem, best, near), rng = drawn(seed, classes, C, l1_ratio), np.random.default_rng(seed)
    highest = -math.inf
    for distance in [0, 1e-9, 1e-6, 1e-4, 1e-3, 0.01, 0.1, 1, 30, 1e4]:
        moves = rng.normal(size=len(near)) * ((near != 0) | (rng.random() < 0.5))
        point = problem.evaluate(near + distance * moves)
        for curvature in curvatures(problem, point, rng):
            for wanted in (1e-12 * best, 1e-3 * best):
                with np.errstate(all="ignore"):
                    proof = prove(problem, point, curvature, wanted)
                highest = max(highest, proof.bound - proof.error if proof else highest)
    assert best * (1 - 1e-8) <= highest <= best * (1 + 1e-14)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("classes", [2, 3])
def test_no_step_proves_more_than_the_optimum(seed, classes):
    (problem, best, near), rng = drawn(seed, classes, 1, 0), np.random.default_rng(seed)
    bounds = []
    for distance in [0, 1e-6, 1e-4, 1e-3, 0.01, 0.1, 1]:
        point = problem.evaluate(near + distance * rng.normal(size=len(near)))
        step = LinearObjective(problem).budget.exact(point)(-point.gradient)
        proofs = (prove_by_step(problem, point, size * step, 1e-6) for size in (1, 0, 0.9, 2))
        bounds += [proof.bound - proof.error for proof in proofs if proof]
    assert best * (1 - 1e-8) <= max(bounds) <= best * (1 + 1e-14)


@pytest.mark.parametrize("seed", [1, 2])
@pytest.mark.parametrize(("classes", "l1_ratio"), [(2, 1), (3, 1), (2, 0.5), (3, 0.5)])
def test_no_bound_without_a_pass_passes_the_optimum(seed, classes, l1_ratio):
    (problem, best, near), rng = drawn(seed, classes, 1, l1_ratio), np.random.default_rng(seed)
    bounds, intercepts = [], np.arange(len(near)) >= problem.weighted
    for distance in [0, 1e-7, 1e-5, 1e-4, 1e-3, 0.01, 0.05, 1]:
        for moved in near != 0, intercepts:
            point = problem.evaluate(near + distance * moved * rng.normal(size=len(near)))
            passes = problem.sums.passes
            if proof := prove_without_pass(problem, point, 1e-6):
                bounds.append(proof.bound - proof.error)
            assert problem.sums.passes == passes
    assert len(bounds) > 10
    assert best * (1 - 1e-8) <= max(bounds) <= best * (1 + 1e-14)


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("spread", [1, 8, 60])
def test_shrinkage_bounds_the_divergence_of_scaled_slopes(classes, spread):
    rng, loss = np.random.default_rng(spread), logistic_loss(classes)
    labels, costs = rng.integers(classes, size=200).astype(np.int32), rng.lognormal(size=200)
    logs = log_softmax(spread * rng.normal(size=(200, classes)), axis=1)
    truth = np.eye(classes)[labels]
    state = np.exp(logs.T if classes > 2 else logs[truth == 0][None])
    with np.errstate(all="ignore"):
        square, linear = loss.shrinkage(state, labels, costs)
    for share in 1e-6, 1e-3, 0.1, 1:
        moved = (1 - share) * np.exp(logs) + share * truth
        divergence = costs @ (xlogy(moved, moved) - moved * logs).sum(axis=1)
        assert divergence <= square * share**2 + linear * share


def test_a_proof_changes_nothing():
    problem, best, near = drawn(1, 3, 1, 0)
    point = problem.evaluate(near + 1e-3)
    curvature = LinearObjective(problem).budget.at(point)
    arrays = point.x, point.gradient, point.cache.state, problem.ridge
    before = [array.copy() for array in arrays]
    first = prove(problem, point, curvature, 1e-6 * best)
    assert first is not None and first == prove(problem, point, curvature, 1e-6 * best)
    assert all(map(np.array_equal, arrays, before))
