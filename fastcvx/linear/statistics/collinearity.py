"""Of the optima that collinear columns allow, the one with the shortest weights in user units."""

import numpy as np
from scipy import linalg

from fastcvx.linear.data.arrays import Array
from fastcvx.linear.data.scaling import Scaling
from fastcvx.linear.engine.problem import Problem
from fastcvx.linear.statistics.null_space import (
    CURVED,
    Gram,
    NullBasis,
    NullProjection,
    NullSpace,
    affords_matrix,
    approach,
    null_space,
    sample_size,
)
from fastcvx.linear.statistics.resolution import NEGLIGIBLE
from fastcvx.linear.sums import Sums
from fastcvx.solvers.objective import Vector

# Sums of equal columns tie to this share, whatever the order in which they were added.
TIE = 1e-11


def find_relations(data: Sums, scaling: Scaling, seed: int = 0) -> NullSpace | None:
    """The linear relations among the columns; None if a quick test shows that there are none."""
    if affords_matrix(data, scaling.size) and scaling.unit.all():
        rows = sample_size(data, scaling.size)
        part = data if rows is None else data.sample(rows, seed)
        if Gram(part, scaling).exceeds(CURVED * data.mass):
            return None
    return null_space(Gram(data, scaling))


def free_relations(problem: Problem, seed: int) -> NullSpace | None:
    """The relations along which the objective is flat: among columns without penalty or bounds."""
    columns, bounds = problem.free, problem.by_column.bounds
    if bounds is not None:
        columns = columns[np.isinf(bounds[:, columns]).all(axis=0)]
    return find_relations(problem.sums, problem.scaling_of(columns), seed) if len(columns) else None


def without_relations(
    problem: Problem, flat: NullSpace | None, x: Vector
) -> tuple[Problem, Vector]:
    """The problem with its dependent columns held at zero, and there the margins of `x`.

    It has the same optimal value and a definite Hessian. On a singular one, methods and proofs
    chase the rounding in the gradient along the flat directions.
    """
    if not isinstance(flat, NullBasis) or not flat.gram.live[flat.free].any():
        return problem, x
    scaling, positions = problem.scaling, flat.gram.scaling.positions
    by_class, unit, dependent = (
        x.reshape(scaling.size, -1).copy(),
        scaling.unit.copy(),
        positions[flat.free],
    )
    by_class[positions] -= flat.basis / flat.basis[flat.free].diagonal() @ by_class[dependent]
    unit[dependent] = by_class[dependent] = 0
    held = Scaling(scaling.center, unit, scaling.intercept)
    return Problem.of(problem.sums, problem.statistics, problem.by_column, held), by_class.ravel()


def shortest(flat: NullSpace, x: Vector) -> Vector:
    """The point with the margins of `x` and the least ‖weights‖₂. The intercept does not count."""
    scaling = flat.gram.scaling
    by_class = x.reshape(scaling.all_columns + scaling.intercept, -1).copy()
    if isinstance(flat, NullBasis):
        by_class[scaling.positions] = _shortest_by_basis(flat, by_class[scaling.positions])
    else:
        by_class[scaling.positions] = _shortest_by_products(flat, by_class[scaling.positions])
    return by_class.ravel()


def _project(vectors: Array, weights: Array) -> Array:
    """The part of `weights` in the span of `vectors`, whose rows may differ hugely in size."""
    vectors = vectors / np.abs(vectors).max(axis=0)
    order = np.argsort(-np.abs(vectors).max(axis=1))
    frame = linalg.qr(vectors[order], mode="economic", pivoting=True)[0][np.argsort(order)]
    return np.asarray(frame @ (frame.T @ weights))


def _shortest_by_basis(flat: NullBasis, x: Array) -> Array:
    scaling = flat.gram.scaling
    unit = np.append(scaling.unit, [0.0] * scaling.intercept)
    live = unit[flat.free] > 0
    if not live.any():
        return x
    free = flat.free[live]
    basis = flat.basis[:, live] / flat.basis[free, np.flatnonzero(live)]
    basic = np.setdiff1d(np.flatnonzero(basis.any(axis=1) & (unit > 0)), free)
    involved = np.concatenate([free, basic])
    unit = unit[involved, None]
    weights = unit * x[involved]
    # The null space or its complement, whichever is smaller.
    if len(free) <= len(basic) or not len(basic):
        excess = _project(unit * basis[involved], weights)
    else:
        excess = weights - _project(
            np.vstack([-basis[basic].T, np.eye(len(basic))]) / unit, weights
        )
    return np.asarray(x - basis @ (excess / unit)[: len(free)])


def _shortest_by_products(flat: NullProjection, x: Array) -> Array:
    """Refit the margins of the collinear columns alone, by conjugate gradients in user units."""
    gram, scaling = flat.gram, flat.gram.scaling
    probe = flat.project(np.random.default_rng(0).normal(size=gram.side) / gram.lengths)
    involved = np.flatnonzero(np.abs(probe * gram.lengths)[: scaling.count] > NEGLIGIBLE)
    involved = involved[scaling.unit[involved] > 0]
    if not len(involved):
        return x
    inverse_metric, means = np.zeros((2, gram.side))
    inverse_metric[involved] = (scaling.unit[involved].min() / scaling.unit[involved]) ** 2
    if scaling.intercept:
        means[-1] = 1
        means = gram.product(means)[0]
        means /= means[-1]

    def centred(vector: Vector) -> Vector:
        """`vector` with the intercept that gives its margins the mean 0."""
        return np.append(vector[:-1], vector[-1] - means @ vector)

    def product(vector: Vector) -> Vector:
        return gram.product(centred(vector))[0]

    x = x.copy()
    for weights in x.T:
        part = np.where(inverse_metric > 0, weights, 0.0)
        weights += centred(approach(product, product(part), inverse_metric) - part)
    return x
