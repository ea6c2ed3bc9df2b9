"""The constants of a convex function, the rates that they imply, and checks of both."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastcvx._checks import check_count, check_number
from fastcvx._minimize.probes import CounterExample as CounterExample
from fastcvx._minimize.probes import GradientCheck as GradientCheck
from fastcvx._minimize.probes import check_convexity as check_convexity
from fastcvx._minimize.probes import check_gradient as check_gradient
from fastcvx._minimize.probes import sample_constants
from fastcvx._minimize.ready import Ready, is_ready
from fastcvx.solvers.objective import Schedule as Schedule

__all__ = [
    "Constants",
    "CounterExample",
    "GradientCheck",
    "Rate",
    "Schedule",
    "check_convexity",
    "check_gradient",
    "constants",
    "estimate_constants",
    "rate",
]


@dataclass(frozen=True)
class Constants:
    """What bounds a function's slope and curvature.

    Attributes
    ----------
    lipschitz : float
        L, the greatest length of a gradient.
    smoothness, strong_convexity : float
        β and α, the greatest and least curvature.
    estimated : bool
        True for samples, which understate L and β, overstate α, and prove nothing.
    """

    lipschitz: float
    smoothness: float
    strong_convexity: float
    estimated: bool

    @property
    def condition_number(self) -> float:
        """κ = β/α."""
        return self.smoothness / self.strong_convexity if self.strong_convexity else math.inf


def constants(objective: Ready, radius: float = math.inf) -> Constants:
    """Bounds on the constants of one of `fastcvx.objectives`.

    Parameters
    ----------
    objective : ready objective
    radius : float
        The Lipschitz constant holds for ``‖x‖ ≤ radius``. A quadratic has none on all of ℝⁿ.
    """
    if not is_ready(objective):
        raise ValueError("objective must come from fc.objectives; use estimate_constants otherwise")
    radius = radius if radius == math.inf else check_number("radius", radius, ends="[)")
    return Constants(
        objective.lipschitz(radius), objective.smoothness(), objective.strong_convexity(), False
    )


def estimate_constants(
    fun: Any,
    x: ArrayLike,
    args: Any = (),
    *,
    jac: Any = None,
    radius: float = 1.0,
    n_samples: int = 100,
    random_state: Any = 0,
) -> Constants:
    """Estimates of the constants of any function, from samples within `radius` of `x`.

    `fun`, `args` and `jac` are as in `minimize`. The result has ``estimated=True``: its α proves
    no gap, so do not pass it as `strong_convexity`.
    """
    radius, n_samples = check_number("radius", radius), check_count("n_samples", n_samples, 2)
    return Constants(*sample_constants(fun, x, args, jac, radius, n_samples, random_state), True)


@dataclass(frozen=True)
class Rate:
    """A method's guarantee on ``f(x_T) − f*``.

    Attributes
    ----------
    method : str
    regime : str
        The assumptions, and how the iterations grow as ε shrinks.
    """

    method: str
    regime: str
    _step: Callable[[int | None], float | Schedule | None]
    _bound: Callable[[Any], Any]

    def __repr__(self) -> str:
        return f"Rate({self.method!r}, {self.regime!r})"

    def step(self, iterations: int | None = None) -> float | Schedule | None:
        """The `step` for `minimize`; None if the method finds its own.

        A constant step on a Lipschitz function depends on the number of `iterations` planned.
        """
        return self._step(None if iterations is None else check_count("iterations", iterations))

    def bound(self, iterations: ArrayLike) -> Any:
        """The greatest error after so many steps: a float, or an array for an array."""
        steps = np.asarray(iterations, dtype=np.float64)
        if not (steps >= 0).all():
            raise ValueError(f"iterations must not be negative, but is {iterations!r:.80}")
        with np.errstate(divide="ignore", over="ignore"):
            bound = self._bound(steps)
        return bound if steps.ndim else float(bound)

    def iterations(self, error: float) -> int:
        """The fewest steps whose `bound` is at most `error`."""
        error, low, high = check_number("error", error), -1, 1
        while self.bound(high) > error:
            low, high = high, 2 * high
            if high > 1e300:
                raise ValueError(f"error={error} is out of reach of {self.method!r}")
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if self.bound(middle) > error else (low, middle)
        return high


def rate(
    method: str,
    *,
    smoothness: float | None = None,
    strong_convexity: float = 0.0,
    lipschitz: float | None = None,
    radius: float | None = None,
    excess: float | None = None,
    hessian_lipschitz: float | None = None,
    anytime: bool = False,
) -> Rate:
    """The step size, the bound after T steps and the steps needed for ε, for one method.

    Parameters
    ----------
    method : {"gd", "ista", "fista", "cg", "newton", "subgradient", "mirror", "sgd"}
        "fista" is without restarts, "cg" is on a quadratic, and "newton" is with full steps.
        For "sgd" T counts steps, not epochs, and the bound is on the mean over runs.
    smoothness, strong_convexity : float
        β and α, without any prox term.
    lipschitz : float
        L. For "sgd" it bounds the root mean square of a sampled gradient; for "mirror" it is in
        the dual norm, which for the entropy is the ∞-norm.
    radius : float
        R ≥ ``‖x₀ − x*‖``. For "mirror" it is √(2·D(x*, x₀)), or √(2·log n) from the centre of
        the simplex. For "sgd" with `anytime` it bounds the distance of every iterate.
    excess : float
        A bound on ``f(x₀) − f*``, which can stand in for `radius` in a linear rate.
    hessian_lipschitz : float
        γ, for "newton".
    anytime : bool
        On a Lipschitz function, use the steps R/(L√k), whose bound holds at every T, in place of
        the constant step R/(L√T), whose tighter bound holds at the T planned.
    """
    given = {"smoothness": smoothness, "lipschitz": lipschitz, "radius": radius, "excess": excess}
    given["hessian_lipschitz"] = hessian_lipschitz
    known = {name: check_number(name, value) for name, value in given.items() if value is not None}
    alpha = check_number("strong_convexity", strong_convexity, ends="[)")
    if alpha > known.get("smoothness", math.inf):
        raise ValueError(f"strong_convexity={alpha} cannot exceed smoothness={smoothness}")
    if alpha:
        known["strong_convexity"] = alpha

    def need(name: str) -> float:
        if name not in known:
            raise ValueError(f"the rate of {method!r} needs {name}")
        return known[name]

    if method in ("subgradient", "mirror", "sgd"):
        if alpha and method != "mirror":
            return _strongly_convex(method, need("lipschitz"), alpha)
        return _lipschitz(method, need("lipschitz"), need("radius"), anytime)
    if method not in ("gd", "ista", "fista", "cg", "newton"):
        raise ValueError(f"there is no rate for method={method!r}")
    beta = need("smoothness")
    if method == "newton":
        return _newton(beta, need("strong_convexity"), need("hessian_lipschitz"), need("radius"))
    if method == "fista":
        scale = 2 * beta * need("radius") ** 2
        regime = "smooth, accelerated: 1/√ε"
        return Rate(method, regime, lambda _: 1 / beta, lambda T: scale / (T + 1) ** 2 / (T > 0))
    linear = alpha > 0 and excess is not None
    scale = math.inf if linear and radius is None else beta * need("radius") ** 2 / 2
    first = min(scale, known.get("excess", math.inf))
    if method == "cg":
        root = math.sqrt(beta / need("strong_convexity"))
        factor, regime = ((root - 1) / (root + 1)) ** 2, "quadratic: √κ·log(1/ε)"
        return Rate(method, regime, lambda _: None, lambda T: first * np.minimum(4 * factor**T, 1))

    def bound(T: Any) -> Any:
        # With a prox term, β and R say nothing about the start itself.
        at_start = first if method == "gd" else known.get("excess", math.inf)
        later = np.minimum(scale / np.maximum(T, 1), first * (1 - alpha / beta) ** T)
        return np.where(T > 0, later, at_start)

    regime = "smooth and strongly convex: κ·log(1/ε)" if alpha else "smooth: 1/ε"
    return Rate(method, regime, lambda _: 1 / beta, bound)


def _lipschitz(method: str, L: float, R: float, anytime: bool) -> Rate:
    regime = "stochastic: 1/ε²" if method == "sgd" else "Lipschitz: 1/ε²"

    def step(T: int | None) -> float | Schedule:
        if anytime:
            return Schedule(R / L, 1.0, 0.5)
        if T is None:
            raise ValueError("this step depends on the iterations planned: give them, or anytime")
        return R / (L * math.sqrt(T))

    def bound(T: Any) -> Any:
        if anytime and method != "sgd":
            # (R² + L²·Σηₖ²)/(2·Σηₖ), with each sum bounded by an integral.
            return R * L * (2 + np.log1p(T)) / (4 * (np.sqrt(T + 2) - 1))
        return (1.5 if anytime else 1.0) * R * L / np.sqrt(T)

    return Rate(method, regime, step, bound)


def _strongly_convex(method: str, L: float, alpha: float) -> Rate:
    if method == "sgd":
        return Rate(
            method,
            "stochastic and strongly convex: log(1/ε)/ε",
            lambda _: Schedule(1 / alpha, 1.0),
            lambda T: L * L * (1 + np.log(np.maximum(T, 1))) / (2 * alpha * T),
        )
    return Rate(
        method,
        "Lipschitz and strongly convex: 1/ε",
        lambda _: Schedule(1 / alpha, 0.5),
        lambda T: 2 * L * L / (alpha * (T + 2)),
    )


def _newton(beta: float, alpha: float, gamma: float, R: float) -> Rate:
    basin = 2 * alpha / gamma
    if basin <= R:
        raise ValueError(f"Newton's error squares only within 2α/γ = {basin:.6g}, but radius={R}")
    # The distance over the basin's radius squares at each step, and f − f* ≤ β·distance²/2.
    return Rate(
        "newton",
        "Newton: log log(1/ε)",
        lambda _: None,
        lambda T: beta / 2 * (basin * (R / basin) ** np.exp2(T)) ** 2,
    )
