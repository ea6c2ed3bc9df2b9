"""`minimize`: the methods behind the estimators, on the user's own function."""

import contextlib
import inspect
import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastcvx._checks import check_count, check_number, check_reals
from fastcvx._core import threads
from fastcvx._minimize import choose
from fastcvx._minimize.callables import Callables
from fastcvx._minimize.problem import Problem
from fastcvx._minimize.ready import Function, Ready, is_ready
from fastcvx._minimize.solve import Solver
from fastcvx.prox import Simplex
from fastcvx.solvers.objective import TINY, Offer, Point, Prox, Schedule, Vector
from fastcvx.solvers.result import Result

Routine = Callable[..., Any]
# A start may miss the simplex as one in float32 does, and α may pass β by the rounding of a solver.
OFF_SIMPLEX, ABOVE_SMOOTHNESS = 1e-6, 1 + 1e-9


def minimize(
    fun: Routine | Ready,
    x0: ArrayLike,
    args: Any = (),
    *,
    method: str = "auto",
    jac: Routine | bool | None = None,
    hess: Routine | None = None,
    hessp: Routine | None = None,
    prox: Prox | None = None,
    terms: Ready | Sequence[Ready] = (),
    smoothness: float | None = None,
    strong_convexity: float | None = None,
    lipschitz: float | None = None,
    radius: float | None = None,
    optimum: float | None = None,
    tol: float | None = None,
    max_iter: int | None = None,
    callback: Routine | None = None,
    step: float | str | Schedule | None = None,
    keep: str | None = None,
    restart: bool | None = None,
    memory: int | None = None,
    mirror: str | tuple[Routine, Routine] | None = None,
    partial: Routine | None = None,
    sample_jac: Routine | None = None,
    n_samples: int | None = None,
    batch_size: int | None = None,
    keep_path: bool = False,
    random_state: int | np.random.Generator | None = 0,
    verbose: bool | None = None,
) -> Result:
    """Minimise the convex function ``fun + Σ terms + prox``.

    Parameters
    ----------
    fun : callable or objective
        ``fun(x, *args)``, which may return inf outside its domain; or one of `fastcvx.objectives`.
    x0 : array_like
        The start, of any shape. It must lie in the domain of `fun`; a constraint projects it.
    args : tuple
        Extra arguments for every callable.
    method : str
        "auto", "gd", "newton", "newton-cg", "lbfgs", "cg", "subgradient", "sgd", "ista", "fista",
        "mirror", "cd" or "smoothing". If "auto" meets a kink, it goes on with "subgradient".
    jac : callable or True, optional
        ``jac(x, *args)`` gives a gradient or subgradient; True says that `fun` returns
        ``(value, gradient)``. The default is central differences, which prove no gap.
    hess, hessp : callable, optional
        ``hess(x, *args)`` gives a dense or sparse Hessian, and ``hessp(x, p, *args)`` its product.
    prox : object, optional
        A penalty or constraint from `fastcvx.prox`, or any object with `value` and `prox`.
        The callables are never called outside a constraint.
    terms : objective or list of objectives
        Max-type terms from `fastcvx.objectives` (`absolute`, `hinge`, `maximum`) to add to `fun`.
    smoothness : float, optional
        β, a bound on the curvature of `fun`. Gradient methods then take the fixed step 1/β.
    strong_convexity : float, optional
        α, of the whole objective. The gap is then proven, as ``‖g‖²/(2α)`` or tighter.
    lipschitz, radius : float, optional
        Bounds L on the subgradients and R on ``‖x0 − x*‖``, for the steps R/(L√k).
    optimum : float, optional
        The lowest value, if known. It gives the gap, and Polyak's step.
    tol : float, optional
        The error allowed, as a share of the decrease from a near start. The default is 1e-8; but
        1e-6 for "mirror" and "smoothing", 1e-3 with subgradient steps and 1e-2 for "sgd".
    max_iter : int, optional
        By default the run ends only on success, a stall or a fault in the function. A pace that
        needs over 262,144 iterations, or `max_iter` if that is more, counts as a stall.
    callback : callable, optional
        Called after each iteration with x, or with a `Result` if its one parameter is named
        ``intermediate_result``. It may raise StopIteration to end the run.
    step : float, str or Schedule, optional
        A size, or a rule: "fixed", "backtracking" or "wolfe" for gradient methods; "sqrt" (1/√k),
        "inverse" (1/αk) or "polyak" for "subgradient", "sgd" and "mirror".
    keep : {"best", "average"}
        The point that "subgradient" and "mirror" report; the best by default.
    restart : bool
        False turns off the restarts of "fista".
    memory : int, optional
        The number of pairs that "lbfgs" keeps; from 100 down to 10 as x grows.
    mirror : "entropy" or pair of callables
        The mirror map ψ, as ``(∇ψ, ∇ψ*)``. The default is the entropy on the simplex.
    partial : callable, optional
        ``partial(x, j, *args)`` gives one partial derivative, for "cd".
    sample_jac : callable, optional
        An unbiased estimate of the gradient, for "sgd": ``sample_jac(x, rows, *args)`` on a sum
        of `n_samples` terms, and else ``sample_jac(x, rng, *args)``.
    n_samples, batch_size : int, optional
        The number of terms in the sum, and of samples in each step.
    keep_path : bool
        Store every iterate in ``history["x"]``.
    random_state : int, Generator or None
        Seeds "sgd" and "cd".
    verbose : bool, optional
        Force the progress bar on or off.

    Returns
    -------
    Result
        Also with `method`, and for callables with the counts `nfev`, `njev` and `nhev`.

    Raises
    ------
    ValueError
        For a bad argument, an output of the wrong shape, or a start where `fun` is not finite.
        Faults met later, such as a wrong gradient, give ``success=False`` and a `message`.

    Examples
    --------
    >>> result = minimize(lambda x: (x - 3) @ (x - 3), [0.0], jac=lambda x: 2 * (x - 3))
    >>> result.x.round(6)
    array([3.])
    """
    if not isinstance(method, str) or (method != "auto" and method not in choose.METHODS):
        raise ValueError(f"method must be 'auto' or one of {list(choose.METHODS)}, not {method!r}")
    x = np.atleast_1d(check_reals("x0", x0))
    shape, x = x.shape, x.flatten()
    if optimum is not None and not (isinstance(optimum, numbers.Real) and math.isfinite(optimum)):
        raise ValueError(f"optimum must be a finite number, not {optimum!r}")
    options = choose.Options(
        step, keep, None if restart is None else bool(restart), memory, mirror, partial, sample_jac,
        None if n_samples is None else check_count("n_samples", n_samples), batch_size,
        None if smoothness is None else check_number("smoothness", smoothness),
        None if lipschitz is None else check_number("lipschitz", lipschitz),
        None if radius is None else check_number("radius", radius), optimum, shape,
    )  # fmt: skip
    terms = _checked_terms(terms, x)
    on_simplex = (method == "mirror" and mirror is None) or mirror == "entropy"
    if method == "mirror" or mirror is not None:
        _check_mirror(mirror, prox, x, on_simplex)
        prox = (prox or Simplex()) if on_simplex else None
    x = _feasible(prox, x)
    base = _base(fun, args, jac, hess, hessp, prox, options)
    if not isinstance(random_state, np.random.Generator | np.random.RandomState | None):
        check_count("random_state", random_state, 0)
    if max_iter is not None:
        max_iter = check_count("max_iter", max_iter, 0)
    if tol is not None:
        tol = check_number("tol", tol, ends="[)")

    # Trial points may overflow or leave the domain, and the methods expect that. The user's
    # callables keep their own BLAS threads.
    own_threads = threads.using(None) if base.compiled else contextlib.nullcontext()
    with np.errstate(over="ignore", invalid="ignore", divide="ignore"), own_threads:
        problem = Problem(base, terms, prox, x)
        _check_start(problem, optimum)
        automatic = method == "auto"
        method = choose.automatic(problem, options) if automatic else method
        options.check(method)
        problem.alpha = _strong_convexity(problem, strong_convexity, smoothness)
        report = _reporter(callback, shape)
        solver = Solver(problem, options, automatic, tol, random_state, report, keep_path, verbose)
        result = solver.solve(method, max_iter)

    result.x = result.x.reshape(shape)
    if keep_path:
        result.history["x"] = result.history["x"].reshape(-1, *shape)
    if base.foreign:
        result.update(nfev=base.nfev, njev=base.njev, nhev=base.nhev)
    return result


def _base(
    fun: Any, args: Any, jac: Any, hess: Any, hessp: Any, prox: Any, options: choose.Options
) -> Function:
    args = args if isinstance(args, tuple) else (args,)
    sample_jac, n, shape = options.sample_jac, options.n_samples, options.shape
    if is_ready(fun):
        given = {"args": args or None, "jac": jac, "hess": hess, "hessp": hessp}
        given |= {"partial": options.partial, "sample_jac": sample_jac, "n_samples": n}
        if unused := [name for name, value in given.items() if value is not None]:
            raise ValueError(f"{unused[0]} cannot be given with a ready objective")
        fun.vector("x0", np.zeros(shape))
        return fun.for_run()
    if sample_jac is not None and n is not None and not jac:

        def jac(x: Vector, *args: Any) -> Any:
            return sample_jac(x, np.arange(n), *args)

    constraint = prox if getattr(prox, "constrains", True) else None
    return Callables(fun, shape, args, jac, hess, hessp, options.partial, sample_jac, constraint)


def _checked_terms(terms: Any, x: Vector) -> list[Ready]:
    terms = list(terms) if isinstance(terms, list | tuple) else [terms]
    for i, term in enumerate(terms):
        if not is_ready(term) or Offer.SMOOTHING not in term.offers:
            raise ValueError(f"terms[{i}] must be absolute, hinge or maximum from fc.objectives")
        term.vector("x0", x)
    return [term.for_run() for term in terms]


def _check_mirror(mirror: Any, prox: Any, x: Vector, on_simplex: bool) -> None:
    if not on_simplex:
        if not (isinstance(mirror, tuple | list) and [callable(m) for m in mirror] == [True, True]):
            raise ValueError(f"mirror must be 'entropy' or a pair of callables, not {mirror!r:.80}")
        if prox is not None:
            raise ValueError("'mirror' cannot take a prox term: put a constraint in the mirror map")
        return
    if prox is not None and not isinstance(prox, Simplex):
        raise ValueError(f"'mirror' with the entropy works on a simplex, not with {prox!r}")
    total = 1.0 if prox is None else prox.total
    if x.min() <= 0:
        raise ValueError(f"x0[{x.argmin()}] is {x.min()}, but 'mirror' starts inside the simplex")
    if abs(x.sum() / total - 1) > OFF_SIMPLEX:
        raise ValueError(f"x0 sums to {x.sum()}, but 'mirror' starts on the simplex of sum {total}")
    x *= total / x.sum()


def _feasible(prox: Any, x: Vector) -> Vector:
    """`x`, or its projection if it breaks a constraint."""
    if prox is None:
        return x
    if not all(callable(getattr(prox, name, None)) for name in ("value", "prox")):
        raise ValueError(f"prox must have the methods value(x) and prox(x, step), not {prox!r:.80}")
    projected = prox.prox(x.copy(), TINY)
    if not isinstance(projected, np.ndarray) or projected.shape != x.shape:
        raise ValueError(f"prox.prox must return an array of shape {x.shape}")
    return x if prox.value(x) < math.inf else projected


def _check_start(problem: Problem, optimum: float | None) -> None:
    base, value = problem.base, problem.start.value
    if base.bottomless:
        raise ValueError("fun is unbounded: it returned -inf at x0")
    if not math.isfinite(value):
        if base.nan:
            raise ValueError(f"{base.nan} at x0")
        raise ValueError(f"x0 is infeasible: the function is {value} there, outside its domain")
    if optimum is not None:
        if optimum > value + problem.value_noise * abs(value):
            raise ValueError(f"optimum={optimum} is above the value at x0, {value}")
        problem.optimum, problem.floor = optimum, optimum - base.eps * abs(optimum)


def _strong_convexity(problem: Problem, given: float | None, smoothness: float | None) -> float:
    """What the user states, or else what the ready parts and the prox term prove."""
    from_prox = float(getattr(problem.prox, "strong_convexity", 0.0))
    if given is not None:
        given = check_number("strong_convexity", given, ends="[)")
        if (
            smoothness is not None
            and problem.prox is None
            and given > smoothness * ABOVE_SMOOTHNESS
        ):
            raise ValueError(f"strong_convexity={given} cannot exceed smoothness={smoothness}")
        return given
    return from_prox + sum(part.strong_convexity() for part in (problem.base, *problem.terms))


def _reporter(callback: Any, shape: tuple[int, ...]) -> Callable[[Point], object] | None:
    """`callback` under scipy's two conventions."""
    if callback is None:
        return None
    if not callable(callback):
        raise ValueError(f"callback must be callable, not {callback!r:.80}")
    with contextlib.suppress(ValueError):  # Some built-in functions have no signature.
        if list(inspect.signature(callback).parameters) == ["intermediate_result"]:
            return lambda point: callback(
                intermediate_result=Result(x=point.x.reshape(shape).copy(), fun=point.value)
            )
    return lambda point: callback(point.x.reshape(shape).copy())
