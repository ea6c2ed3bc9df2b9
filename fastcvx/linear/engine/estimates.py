"""Inverses of rough estimates of the Hessian, for where a factor of the whole costs too much."""

import numpy as np

from fastcvx.linear.engine.problem import Problem
from fastcvx.linear.sums.local import Sketch
from fastcvx.solvers.block_factor import BlockCholesky, pooled_inverse
from fastcvx.solvers.factor import Cholesky
from fastcvx.solvers.objective import LinearMap, Point, Vector

# Columns so large that the ridge is under this share of their curvature, as timestamps are, may be
# all but parallel. Up to so many of them get a factor of their own inside a diagonal.
LARGE_RIDGE, MOST_LARGE = 1e-9, 64
# With up to this many rows for each column, the classes can be separated in many ways. Steps then
# act as if the ridge were this share of the one that would balance the gradient, or they would run
# to long weights that take hundreds of steps to shorten.
SEPARABLE_ROWS, RESTRAINT = 2, 0.1


def centred(problem: Problem, solve: LinearMap) -> LinearMap:
    """Keep steps free of the shifts that the loss ignores, as the optimum is."""
    loss = problem.sums.loss

    def shifted(vector: Vector) -> Vector:
        solution = solve(vector)
        loss.centre(solution.reshape(-1, loss.width))
        return solution

    return shifted


def _restrained_ridge(problem: Problem, point: Point) -> Vector:
    sums, ridge = problem.sums, problem.ridge
    if sums.rows > SEPARABLE_ROWS * sums.columns or not (held := ridge > 0).any():
        return ridge[:: sums.width]
    if size := point.x @ (ridge * point.x):
        excess = np.sqrt(np.sum(point.gradient[held] ** 2 / ridge[held]) / size)
    else:
        excess = sums.mass / sums.loss.classes * np.mean(1 / ridge[held])
    return np.asarray(ridge[:: sums.width] * (1 + RESTRAINT * np.nan_to_num(excess, posinf=0)))


def pooled(problem: Problem, point: Point, sketch: Sketch) -> LinearMap:
    """One Gram matrix for all margins, each at its own scale. That is exact at the start of a fit,
    and stays close while the classes overlap."""
    typical, state = problem.sums.mass / problem.sums.rows, sketch.state(point.cache.state)
    half, shares = sketch.sums.pooled_hessian(state, problem.scaling, typical)
    return pooled_inverse(half, typical, shares, _restrained_ridge(problem, point))


def by_margin(problem: Problem, point: Point, sketch: Sketch, single: bool) -> LinearMap:
    """The block of each margin, in float32 if `single`."""
    ridge, state = _restrained_ridge(problem, point), sketch.state(point.cache.state)
    typical = problem.sums.mass / problem.sums.rows if single else None
    square = np.sum(1 / ridge[: problem.scaling.count])
    halves = sketch.sums.class_hessians(state, problem.scaling, typical, square)
    return BlockCholesky(halves, typical, ridge)


def diagonal(problem: Problem, point: Point, sketch: Sketch) -> LinearMap:
    sums = problem.sums
    entries = sketch.sums.diagonal(sketch.state(point.cache.state), problem.scaling)
    # On wide data most directions feel only the penalty, and a full diagonal misjudges them.
    entries *= min(1, sums.rows / sums.columns)
    entries += problem.ridge
    # Without a penalty a rare column's curvature can vanish while its gradient does not.
    floor = np.full(problem.dimension, 0.0 if problem.penalised else np.abs(point.gradient).max())
    if problem.penalised and len(free := problem.coordinates(problem.free)):
        floor[free] = np.abs(point.gradient[free]).max()
    inverse = 1 / np.maximum(entries, floor + 1e-100 * sums.mass)
    least = (problem.ridge / entries)[: problem.weighted : sums.width]
    large = np.flatnonzero(least < LARGE_RIDGE)
    if not (problem.by_column.l2 and 1 < len(large) <= MOST_LARGE):
        return lambda vector: inverse * vector
    scaling = problem.scaling.take(large)
    inside = problem.coordinates(scaling.positions)
    block = sums.hessian(point.cache.state, scaling) + np.diag(problem.ridge[inside])
    sums.loss.pin(block)
    factor = Cholesky(block)

    def solve(vector: Vector) -> Vector:
        solution = inverse * vector
        solution[inside] = factor(vector[inside])
        return solution

    return solve
