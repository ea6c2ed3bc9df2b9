"""Columns that agree to so many digits that a proof in float64 cannot tell them apart.

Along their difference the gradient is lost in rounding, however far the likelihood falls. So the
difference is formed in twice the precision, and its gain is measured.
"""

import numpy as np

from fastcvx.linear.data.arrays import Array, Indices
from fastcvx.linear.engine.problem import Problem
from fastcvx.linear.engine.publish import SAME_VALUE
from fastcvx.linear.statistics.null_space import NullBasis, NullSpace
from fastcvx.linear.sums import LocalSums
from fastcvx.linear.sums.local import State
from fastcvx.solvers.factor import FLAT
from fastcvx.solvers.objective import Point

# Columns that differ by this share of their terms hide under a millionth of the loss from a proof.
RESOLVED = 1e-10
# More directions than this are tested as so many random mixes, each at the cost of a slow pass.
MIXES = 4
# A difference under this share of its terms is the error of forming it: the columns are dependent.
EXACT = 1e-19
# A difference within this share of its terms is what one rounding of a derived column leaves.
ONE_ROUNDING = 1e-16
# A larger one is more than noise if its squared score passes this, about four standard errors.
SIGNIFICANT = 15
# One huge row makes any difference look small, so most rows must also agree to this share.
ROW_AGREEMENT = 1e-9
# Parts of a direction under this share of its largest are the error of finding it.
NEGLIGIBLE = 1e-7


def doubtful_directions(relations: NullSpace | None) -> Array | None:
    """A few mixes of the columns that differ by under `RESOLVED`, scaled to terms of size 1.

    They are weights in the user's units, each as two parts whose sum has twice the digits.
    """
    if not isinstance(relations, NullBasis):
        return None
    # A flat direction can hide in the difference of two that are only close, so both kinds count.
    wider = [NullBasis(relations.gram, RESOLVED)] if relations.has_near_misses else []
    found = [_directions(each) for each in (relations, *wider) if each.gram.live[each.free].any()]
    return np.concatenate(found, axis=2) if found else None


def _directions(relations: NullBasis) -> Array:
    gram = relations.gram
    basis = relations.basis[:, gram.live[relations.free]]
    basis = basis * gram.data.mass**0.5 / (gram.magnitudes @ np.abs(basis))
    if basis.shape[1] > MIXES:
        basis = basis @ np.random.default_rng(0).normal(size=(basis.shape[1], MIXES))
    rough = gram.scaling.to_weights(basis.ravel())
    images = (gram.scaling.pull_back(each, 1) for each in gram.data.total(_images, rough).T)
    errors = np.column_stack([relations.explained(image) for image in images])
    return np.array([rough, -gram.scaling.to_weights(errors.ravel())])


def _images(sums: LocalSums, directions: Array) -> Array:
    values = sums.design.exact_times(directions) * np.reshape(sums.terms.costs, (-1, 1))
    return sums.design.transposed_times(values)


def _measure(sums: LocalSums, state: State, directions: Array) -> tuple[Array, Array]:
    """For each margin and direction, the score, its variance and the curvature; and for each
    direction, the squares of the difference and of its rounded terms, and the rows that differ."""
    values, rounded = sums.design.exact_terms(directions[0], sums.design.times(directions[1]))
    slopes, squares = sums.slopes(state), values * values
    votes = np.sign(np.abs(values) - ROW_AGREEMENT * rounded) * (rounded > 0)
    by_margin = slopes @ values, slopes**2 @ squares, sums.curvature(state) @ squares
    costs = np.full(sums.rows, sums.terms.costs)
    return np.array(by_margin), np.array([costs @ squares, costs @ rounded**2, votes.sum(axis=0)])


def hidden_gain(
    problem: Problem, point: Point, directions: Array, gap: float, room: float
) -> tuple[float, Indices]:
    """What is left to gain along `directions` beyond a proven `gap`, and the columns in them.

    Past `room`, a difference that is only the rounding of the data does not count: its columns
    are dependent.
    """
    by_margin, (squares, terms, votes) = problem.sums.total_at(
        _measure, point.cache.state, directions
    )
    (score, variance, curvature), scaling, width = by_margin, problem.scaling, problem.sums.width
    vectors = scaling.from_weights(directions[0]).reshape(scaling.size, -1)
    x, ridge = point.x.reshape(-1, width).T, problem.ridge.reshape(-1, width).T
    lasso = 0.0 if problem.kinks is None else problem.kinks.lasso.reshape(-1, width).T
    slope = np.abs(score + (ridge * x + lasso * np.sign(x)) @ vectors)
    slope = np.minimum(slope - (lasso * (x == 0)) @ np.abs(vectors), np.abs(score)).clip(0)
    # Twice what a Newton step promises, as curvature fades on the way.
    gains = np.nan_to_num(slope**2 / (curvature + ridge @ vectors**2)).sum(axis=0)
    gains = np.maximum(gains - 2 * gap, 0)
    telling = (score**2 > SIGNIFICANT * variance).any(axis=0) & (squares > ONE_ROUNDING**2 * terms)
    real = squares > EXACT**2 * problem.sums.mass
    # A fit may still have moved along a difference that is rounding, and gained a trace there.
    trace = min(SAME_VALUE * point.value, room / 2) * (real & (squares <= FLAT**2 * terms)).any()
    if gains[real].sum() + trace > room:
        real &= telling | (squares > FLAT**2 * terms) | (votes > 0)
    blamed = real & (gains >= gains[real].max(initial=0) * NEGLIGIBLE)
    sizes = np.abs(vectors[: scaling.count, blamed]) * problem.reach[:, None]
    involved = (sizes > NEGLIGIBLE * sizes.max(axis=0, initial=0)).any(axis=1)
    return float(gains[real].sum() + trace), np.flatnonzero(involved)
