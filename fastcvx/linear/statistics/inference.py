"""From a fit and its data to the exact maximum of the likelihood and its covariance."""

import itertools
import math
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from fastcvx._checks import check_choice, check_number
from fastcvx.linear.data.arrays import Array, Indices
from fastcvx.linear.data.scaling import Scaling
from fastcvx.linear.data.schema import Schema
from fastcvx.linear.engine.objective import LinearObjective
from fastcvx.linear.engine.problem import Problem, check_side
from fastcvx.linear.engine.publish import imprecise
from fastcvx.linear.engine.start import best_start
from fastcvx.linear.losses.logistic import LogisticLoss
from fastcvx.linear.statistics.collinearity import find_relations, shortest, without_relations
from fastcvx.linear.statistics.null_space import Gram, NullBasis
from fastcvx.linear.statistics.resolution import NEGLIGIBLE, doubtful_directions, hidden_gain
from fastcvx.linear.statistics.summary import Summary
from fastcvx.linear.statistics.unpenalised import Examination
from fastcvx.linear.sums import LocalSums
from fastcvx.linear.sums.local import State
from fastcvx.solvers.line_search import wolfe
from fastcvx.solvers.methods.lbfgs import lbfgs
from fastcvx.solvers.objective import Point, Vector

# With this share of the loss left to gain, the margins are within about 1e-9 of the optimum's.
POLISHED = 1e-19
# A variance inflated by more than this has lost all but a few digits to the Hessian's rounding.
MAX_INFLATION = 1e12
# A fit's weights are a few steps of either kind from the optimum, so these many mean trouble.
MAX_CHEAP_STEPS, MAX_NEWTON_STEPS = 30, 50
# Below this share of the loss, a step that does not halve what remains has met rounding.
NOISY = 1e-14
# The tolerance at which separation is looked for, and that at which a loss is the fit's own.
EXAMINED, SAME_FIT = 1e-8, 1e-5
# A weight takes part in a direction from this share of the terms that it is summed from.
INVOLVED = 1e-9


def check_request(model: Any, factors: Vector, columns: int, cov_type: Any, level: Any) -> None:
    """Refuse, before any data is read, a summary whose p-values would not hold."""
    check_choice("cov_type", cov_type, ("classical", "sandwich"))
    check_number("level", level, 0, 1)
    if model.bounds is not None or np.isinf(factors).any():
        raise ValueError(
            "bounds, or an infinite penalty_factor, hold coefficients away from the maximum of the "
            "likelihood, so p-values and intervals would not hold: fit without them"
        )
    if math.inf != model.C and factors.any():
        raise ValueError(
            f"C={model.C!r} is a penalised fit, whose coefficients are shrunk, so p-values and "
            "intervals would not hold: fit with C=float('inf')"
        )
    if model.class_weight is not None:
        raise ValueError(
            f"class_weight={model.class_weight!r} counts rows that were never observed, so "
            "p-values and intervals would not hold: fit with class_weight=None"
        )
    if not columns:
        raise ValueError("every column of X has only its reference level, so there is no term")
    side = (columns + 1) * (len(model.classes_) - 1)
    check_side(side, "summary", "use fewer features or classes")


def summarise(
    problem: Problem,
    weights: Array,
    fun: float,
    classes: NDArray[Any],
    schema: Schema,
    cov_type: str,
    level: float,
) -> Summary:
    """The summary of an unpenalised fit that ended at `weights` with the objective `fun`."""
    data, scaling = problem.sums, problem.scaling
    with np.errstate(all="ignore"):
        point = LinearObjective(problem).evaluate(scaling.from_weights(weights))
        if not math.isclose(point.value, fun, rel_tol=SAME_FIT):
            raise ValueError(
                f"the model's loss on this data is {point.value:.8g}, but its fit ended at "
                f"{fun:.8g}: pass the X, y, sample_weight and offset of the fit, and fit again "
                "after changing settings"
            )
        collinear = find_relations(data, scaling)
        if collinear is not None and not isinstance(collinear, NullBasis):
            collinear = NullBasis(collinear.gram)
        held, x = without_relations(problem, collinear, point.x)
        examination = Examination(reduced := LinearObjective(held, EXAMINED))
        point = examination.run("lbfgs", x).point
        x = point.x
        separation = examination.separation
        relations = np.zeros((scaling.size, 0)) if collinear is None else collinear.basis
        width = data.loss.classes - 1
        is_collinear = np.repeat(_involved(relations, scaling), width)
        if separation is None:
            if (directions := doubtful_directions(collinear)) is not None:
                gain, columns = hidden_gain(problem, point, directions, EXAMINED * fun, 0.0)
                if gain:
                    raise ValueError(imprecise(columns, schema.labels).message)
            unknown, limit = is_collinear, problem
            free = np.zeros(0, np.intp) if collinear is None else collinear.free
            free = (free[:, None] * width + np.arange(width)).ravel()
            x = _settle(reduced, x).x
        else:
            flat = NullBasis(Gram(data, scaling, separation.separated.others_state()))
            unknown, free = _involved(flat.basis, scaling) | is_collinear, flat.free
            limit = Problem.of(separation.separated.others(), problem.statistics)
        known = np.setdiff1d(np.arange(scaling.size * width), free)
        point, covariance = _maximise(LinearObjective(limit), x, known)
        if cov_type == "sandwich":
            meat = limit.sums.total_at(_score_covariance, point.cache.state, scaling)
            meat = meat[np.ix_(known, known)]
            covariance = covariance @ meat @ covariance
        x = point.x if collinear is None else shortest(collinear, point.x)
        weights = scaling.to_weights(x)[: scaling.size]
        coef = cast(LogisticLoss, data.loss).contrasts(weights).ravel()
        errors, covariance = _user_covariance(covariance, known, scaling, width)
        errors[unknown] = covariance[unknown] = covariance[:, unknown] = np.nan
        if separation is not None:
            direction = separation.sparse_direction(collinear).reshape(-1, 1)
            signs = np.sign(_user_units(direction, scaling))[:, 0]
            coef[unknown] = (signs * _involved(direction, scaling, NEGLIGIBLE) * np.inf)[unknown]
        null_loss = _null_loss(problem)

    terms = [*schema.coef_names, *["intercept"] * scaling.intercept]
    order = np.arange(len(coef)).reshape(-1, width).T
    order = order[0] if width == 1 else order
    return Summary(
        terms=tuple(terms),
        classes=classes,
        coef=coef[order],
        std_err=errors[order],
        covariance=covariance[np.ix_(order.ravel(), order.ravel())],
        cov_type=cov_type,
        level=float(level),
        n_obs=data.mass,
        n_params=(scaling.size - relations.shape[1]) * width,
        log_likelihood=-point.cache.loss,
        null_log_likelihood=-null_loss,
        collinear=tuple(itertools.compress(terms, is_collinear[::width])),
        separated=tuple(itertools.compress(terms, np.isinf(coef).reshape(-1, width).sum(axis=1))),
        weighted=data.mass != data.rows,
    )


def _settle(objective: LinearObjective, x: Vector) -> Point:
    """Cheap steps towards the optimum, so that one exact Hessian is usually enough."""
    for point in itertools.islice(lbfgs(objective, x), MAX_CHEAP_STEPS):
        if point.remaining <= POLISHED / 10 * point.value:
            break
    return point


def _maximise(objective: LinearObjective, x: Vector, known: Indices) -> tuple[Point, Array]:
    """Exact Newton steps in the `known` coordinates of a `Gram`; the optimum and its H⁻¹."""
    data, point, previous = objective.problem.sums, objective.evaluate(x), math.inf
    if not len(known):
        return point, np.zeros((0, 0))
    for _ in range(MAX_NEWTON_STEPS):
        gram = Gram(data, objective.problem.scaling, point.cache.state)
        inverse = _inverse(gram.matrix()[np.ix_(known, known)])
        step = np.zeros(gram.side)
        step[known] = -inverse @ gram.own(point.gradient)[known]
        step = gram.embed(step)
        remaining = -float(point.gradient @ step) / 2 / point.value
        # Close to the optimum each step squares what remains, unless that is all rounding.
        if remaining <= POLISHED or previous / 2 < remaining < NOISY:
            return objective.evaluate(point.x + step), inverse
        point, previous = wolfe(objective, point, step) or point, remaining
    raise ValueError(
        "the maximum of the likelihood cannot be located to the accuracy that standard errors "
        "need: the classes are all but separated, or the columns all but collinear"
    )


def _inverse(hessian: Array) -> Array:
    factor, failed = linalg.lapack.dpotrf(hessian, lower=True)
    if not failed:
        inverse = linalg.lapack.dpotri(factor, lower=True)[0]
        if (inverse.diagonal() * hessian.diagonal()).max() <= MAX_INFLATION:
            return np.asarray(inverse + np.tril(inverse, -1).T)
    raise ValueError(
        "the columns are so nearly collinear, or the classes so nearly separated, that standard "
        "errors would be mostly rounding: drop a redundant column, or centre before taking powers"
    )


def _score_covariance(data: LocalSums, state: State, scaling: Scaling) -> Array:
    """Σ cᵢ·sᵢsᵢᵀ over the rows' gradients s and costs c, in the coordinates of a `Gram`."""
    width = data.loss.classes - 1
    slopes = data.slopes(state)[-width:] / np.sqrt(data.terms.costs)
    blocks = np.empty((scaling.size, width, scaling.size, width))
    for k in range(width):
        blocks[:, k, :, k] = data.design.gram(scaling, slopes[k] ** 2)
        for j in range(k):
            # 2·rⱼrₖ = (rⱼ + rₖ)² − rⱼ² − rₖ², and only squares make a Gram matrix.
            both = data.design.gram(scaling, (slopes[j] + slopes[k]) ** 2)
            cross = (both - blocks[:, j, :, j] - blocks[:, k, :, k]) / 2
            blocks[:, j, :, k] = blocks[:, k, :, j] = cross
    return blocks.reshape(scaling.size * width, -1)


def _uncentred(vectors: Array, scaling: Scaling, shifts: Vector) -> Array:
    """Columns in standard coordinates, with ``shifts @ weights`` taken from their intercepts."""
    by_position = vectors.reshape(scaling.size, vectors.size // scaling.size).copy()
    if scaling.intercept:
        by_position[-1] -= shifts @ by_position[:-1]
    return by_position.reshape(vectors.shape)


def _user_units(vectors: Array, scaling: Scaling) -> Array:
    """Columns of standard coordinates as user weights, but for each weight's own unit."""
    return _uncentred(vectors, scaling, scaling.center * scaling.unit)


def _involved(vectors: Array, scaling: Scaling, noise: float = INVOLVED) -> NDArray[np.bool_]:
    """Which user weights the columns of `vectors` move."""
    terms = _uncentred(np.abs(vectors), scaling, -np.abs(scaling.center * scaling.unit))
    moved = np.abs(_user_units(vectors, scaling)) > noise * terms
    # A constant column has unit 0, so its relation to the intercept is not in the vectors.
    if scaling.intercept and len(vectors) == scaling.size:
        moved[-1] |= moved[:-1][(scaling.unit == 0) & (scaling.center != 0)].any(axis=0)
    return np.asarray(moved.any(axis=1))


def _user_covariance(
    covariance: Array, known: Indices, scaling: Scaling, width: int
) -> tuple[Vector, Array]:
    """Standard errors and covariance in user units, where a variance alone may overflow."""
    whole = np.zeros((scaling.size * width,) * 2)
    whole[np.ix_(known, known)] = covariance
    whole = _user_units(_user_units(whole, scaling).T, scaling)
    unit = np.repeat(np.append(scaling.unit, [1.0] * scaling.intercept), width)
    return np.sqrt(whole.diagonal()) * unit, whole * unit * unit[:, None]


def _null_loss(problem: Problem) -> float:
    """The least loss without the columns: of the intercept, if there is one, and the offset."""
    data, intercept = problem.sums, problem.scaling.intercept
    if data.mean_offset() is None:
        return cast(LogisticLoss, data.loss).null_model(data.class_mass, intercept)[1]
    nothing = Scaling(np.zeros(data.columns), np.zeros(data.columns), intercept)
    null = LinearObjective(Problem.of(data, problem.statistics, scaling=nothing))
    return _settle(null, best_start(null, None)).value
