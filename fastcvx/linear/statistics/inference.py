"""From a fit and its data to the exact maximum of the likelihood and its covariance."""

import itertools
import math
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from scipy import linalg
from sklearn.utils.validation import check_is_fitted

from fastcvx._checks import check_choice, check_number, check_reals
from fastcvx.linear.data.rows import Array, Indices
from fastcvx.linear.data.scaling import Scaling
from fastcvx.linear.engine.fit import LogisticProblem, Settings
from fastcvx.linear.engine.hessian import check_side
from fastcvx.linear.engine.objective import LinearObjective
from fastcvx.linear.engine.start import best_start
from fastcvx.linear.row_sums import RowSums
from fastcvx.linear.statistics.collinearity import find_relations, shortest, without_relations
from fastcvx.linear.statistics.null_space import Gram, NullBasis
from fastcvx.linear.statistics.separation import NEGLIGIBLE
from fastcvx.linear.statistics.summary import Summary
from fastcvx.linear.statistics.unpenalised import Examination
from fastcvx.solvers.line_search import wolfe
from fastcvx.solvers.methods.lbfgs import lbfgs
from fastcvx.solvers.objective import Point, Vector

if TYPE_CHECKING:
    from fastcvx.linear.logistic import LogisticRegression

# With this share of the loss left to gain, the margins are within about 1e-9 of the optimum's.
POLISHED = 1e-19
# A variance inflated by more than this has lost all but a few digits to the Hessian's rounding.
MAX_INFLATION = 1e12
MAX_NEWTON_STEPS = 50


def check_request(model: "LogisticRegression", cov_type: Any, level: Any) -> None:
    """Refuse, before any data is read, a summary whose p-values would not hold."""
    check_is_fitted(model, "coef_")
    check_choice("cov_type", cov_type, ("classical", "sandwich"))
    check_number("level", level, 0, 1)
    if math.inf != model.C:
        raise ValueError(
            f"C={model.C!r} is a penalised fit, whose coefficients are shrunk, so p-values and "
            "intervals would not hold: fit with C=float('inf')"
        )
    if model.class_weight is not None:
        raise ValueError(
            f"class_weight={model.class_weight!r} counts rows that were never observed, so "
            "p-values and intervals would not hold: fit with class_weight=None"
        )
    side = (model.n_features_in_ + 1) * (len(model.classes_) - 1)
    check_side(side, "summary", "use fewer features or classes")


def summarise(
    model: "LogisticRegression",
    data: RowSums,
    classes: NDArray[Any],
    cov_type: str,
    level: float,
) -> Summary:
    """The summary of a `model` that passed `check_request`, on the data of its fit."""
    with np.errstate(all="ignore"):
        objective, point = _resume(model, data, classes)
        scaling, collinear = objective.scaling, find_relations(objective)
        if collinear is not None and not isinstance(collinear, NullBasis):
            collinear = NullBasis(collinear.gram)
        reduced, x = without_relations(objective, collinear, point.x)
        examination = Examination(reduced)
        x = examination.run(lbfgs(reduced, x), 1e-8).x
        separation = examination.separation
        relations = np.zeros((scaling.size, 0)) if collinear is None else collinear.basis
        width = data.classes - 1
        is_collinear = np.repeat(_involved(relations, scaling), width)
        if separation is None:
            unknown, limit = is_collinear, objective
            free = np.zeros(0, np.intp) if collinear is None else collinear.free
            free = (free[:, None] * width + np.arange(width)).ravel()
            x = _settle(reduced, x).x
        else:
            flat = NullBasis(Gram(data, scaling, separation.separated.others_state()))
            unknown, free = _involved(flat.basis, scaling) | is_collinear, flat.free
            limit = LinearObjective(separation.separated.others(), objective.statistics, 0.0, 0.0)
        known = np.setdiff1d(np.arange(scaling.size * width), free)
        point, covariance = _maximise(limit, x, known)
        if cov_type == "sandwich":
            meat = _score_covariance(limit.data, point.cache.state, scaling)[np.ix_(known, known)]
            covariance = covariance @ meat @ covariance
        x = point.x if collinear is None else shortest(collinear, point.x)
        weights = scaling.to_weights(x)[: scaling.size]
        coef = (weights if width == 1 else weights[:, 1:] - weights[:, :1]).ravel()
        errors, covariance = _user_covariance(covariance, known, scaling, width)
        errors[unknown] = covariance[unknown] = covariance[:, unknown] = np.nan
        if separation is not None:
            direction = separation.sparse_direction(collinear).reshape(-1, 1)
            signs = np.sign(_user_units(direction, scaling))[:, 0]
            coef[unknown] = (signs * _involved(direction, scaling, NEGLIGIBLE) * np.inf)[unknown]
        null_loss = _null_loss(objective)

    names = getattr(model, "feature_names_in_", [f"x{j}" for j in range(data.columns)])
    terms = [*map(str, names), *["intercept"] * scaling.intercept]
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


def _resume(
    model: "LogisticRegression", data: RowSums, classes: NDArray[Any]
) -> tuple[LinearObjective, Point]:
    """The objective and the point where the fit ended, if this is the data of that fit."""
    if not np.array_equal(classes, model.classes_):
        raise ValueError(
            f"y has the classes {classes.tolist()}, but the fit had "
            f"{np.asarray(model.classes_).tolist()}: summary needs the data of the fit"
        )
    weights = model._weights(data.columns)
    check_reals("coef_ and intercept_", weights, weights.shape)
    settings = Settings(intercept=bool(model.fit_intercept))
    objective = LogisticProblem(data, settings).objective(math.inf)
    point = objective.evaluate(objective.scaling.from_weights(weights))
    if not math.isclose(point.value, model.result_.fun, rel_tol=1e-5):
        raise ValueError(
            f"the model's loss on this data is {point.value:.8g}, but its fit ended at "
            f"{model.result_.fun:.8g}: pass the X, y, sample_weight and offset of the fit, and "
            "fit again after changing settings"
        )
    return objective, point


def _settle(objective: LinearObjective, x: Vector) -> Point:
    """Cheap steps towards the optimum, so that one exact Hessian is usually enough."""
    for point in itertools.islice(lbfgs(objective, x), 30):
        if point.remaining <= POLISHED / 10 * point.value:
            break
    return point


def _maximise(objective: LinearObjective, x: Vector, known: Indices) -> tuple[Point, Array]:
    """Exact Newton steps in the `known` coordinates of a `Gram`; the optimum and its H⁻¹."""
    data, point, previous = objective.data, objective.evaluate(x), math.inf
    if not len(known):
        return point, np.zeros((0, 0))
    for _ in range(MAX_NEWTON_STEPS):
        gram = Gram(data, objective.scaling, point.cache.state)
        inverse = _inverse(gram.matrix()[np.ix_(known, known)])
        step = np.zeros(gram.side)
        step[known] = -inverse @ gram.own(point.gradient)[known]
        step = gram.embed(step)
        remaining = -float(point.gradient @ step) / 2 / point.value
        # Close to the optimum each step squares what remains, unless that is all rounding.
        if remaining <= POLISHED or previous / 2 < remaining < 1e-14:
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


def _score_covariance(data: RowSums, state: Array, scaling: Scaling) -> Array:
    """Σ wᵢ·sᵢsᵢᵀ over the rows' gradients s, in the coordinates of a `Gram`."""
    width = data.classes - 1
    units = np.eye(data.width)[-width:]
    blocks = np.empty((scaling.size, width, scaling.size, width))
    for k in range(width):
        blocks[:, k, :, k] = data.score_gram(state, scaling, units[k])
        for j in range(k):
            # 2·rⱼrₖ = (rⱼ + rₖ)² − rⱼ² − rₖ², and only squares make a Gram matrix.
            both = data.score_gram(state, scaling, units[j] + units[k])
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


def _involved(vectors: Array, scaling: Scaling, noise: float = 1e-9) -> NDArray[np.bool_]:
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


def _null_loss(objective: LinearObjective) -> float:
    """The least loss without the columns: of the intercept, if there is one, and the offset."""
    data, intercept = objective.data, objective.scaling.intercept
    if data.mean_offset() is None:
        shares = data.class_mass / data.mass if intercept else 1 / data.classes
        return -float(np.sum(data.class_mass * np.log(shares)))
    nothing = Scaling(np.zeros(data.columns), np.zeros(data.columns), intercept)
    null = LinearObjective(data, objective.statistics, 0.0, 0.0, scaling=nothing)
    return _settle(null, best_start(null, None)).value
