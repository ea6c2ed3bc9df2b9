"""From the name of a method and the user's options to a running method and its stopping test."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastcvx._checks import check_count, check_number
from fastcvx._minimize.callables import checked_array
from fastcvx._minimize.goal import MANY_VARIABLES
from fastcvx._minimize.hessian_buyer import HessianBuyer
from fastcvx._minimize.problem import Problem
from fastcvx._minimize.sampling import Sampler
from fastcvx.solvers.methods.cd import cd
from fastcvx.solvers.methods.cg import cg
from fastcvx.solvers.methods.fista import fista
from fastcvx.solvers.methods.gd import gd
from fastcvx.solvers.methods.lbfgs import lbfgs, memory_for
from fastcvx.solvers.methods.mirror import mirror
from fastcvx.solvers.methods.newton import newton
from fastcvx.solvers.methods.newton_cg import newton_cg
from fastcvx.solvers.methods.sgd import sgd
from fastcvx.solvers.methods.smoothing import smoothing
from fastcvx.solvers.methods.subgradient import Distances, subgradient
from fastcvx.solvers.objective import Iterates, Offer, Schedule, Vector

# Each method's default tolerance, and the options that are its own.
METHODS: dict[str, tuple[float, tuple[str, ...]]] = {
    "gd": (1e-8, ("step",)),
    "newton": (1e-8, ()),
    "newton-cg": (1e-8, ()),
    "lbfgs": (1e-8, ("memory",)),
    "cg": (1e-8, ()),
    "subgradient": (1e-3, ("step", "keep")),
    "sgd": (1e-2, ("step", "sample_jac", "n_samples", "batch_size")),
    "ista": (1e-8, ("step",)),
    "fista": (1e-8, ("step", "restart")),
    "mirror": (1e-6, ("step", "keep", "mirror")),
    "cd": (1e-8, ("partial",)),
    "smoothing": (1e-6, ("memory",)),
}
# Rows in a batch, which spread the cost of a call, so long as an epoch keeps as many steps.
BATCH = 32


@dataclass
class Options:
    """The arguments of `minimize` that shape a method's steps. None is not given."""

    step: Any
    keep: Any
    restart: Any
    memory: Any
    mirror: Any
    partial: Any
    sample_jac: Any
    n_samples: Any
    batch_size: Any
    smoothness: float | None
    lipschitz: float | None
    radius: float | None
    optimum: float | None
    shape: tuple[int, ...]

    def check(self, method: str) -> None:
        """Refuse an option that `method` would ignore."""
        for name, given in vars(self).items():
            if given is not None and name not in METHODS[method][1]:
                users = [repr(other) for other, (_, own) in METHODS.items() if name in own]
                if users:
                    raise ValueError(f"{name} is an option of {', '.join(users)}, not {method!r}")
        if self.keep not in (None, "best", "average"):
            raise ValueError(f"keep must be 'best' or 'average', not {self.keep!r}")


def automatic(problem: Problem, options: Options) -> str:
    """The method that suits what the objective and the options offer."""
    if options.sample_jac is not None or options.batch_size is not None:
        return "sgd"
    if options.mirror is not None:
        return "mirror"
    if options.partial is not None:
        return "cd"
    scheduled = isinstance(options.step, Schedule) or options.step in ("sqrt", "inverse", "polyak")
    if scheduled or options.keep is not None:
        return "subgradient"
    if Offer.SMOOTHING in problem.offers:
        return "smoothing"
    if options.lipschitz is not None and options.smoothness is None:
        return "subgradient"
    if problem.prox is not None or options.restart is not None:
        return "fista"
    if options.step is not None:
        return "gd"
    n, base = len(problem.start.x), problem.base
    if Offer.HESSIAN in problem.offers and options.memory is None and not base.compiled:
        problem.hessians = HessianBuyer(base, n)
    return "lbfgs"


def _rule(problem: Problem, options: Options, method: str) -> Any:
    """The step rule of a gradient method. Sets the metric for a fixed step."""
    step, smoothness = options.step, options.smoothness
    rules = ["fixed", "backtracking"] + ["wolfe"] * (method == "gd")
    if isinstance(step, str) and step not in rules:
        raise ValueError(f"step for {method!r} must be a number or one of {rules}, not {step!r}")
    if step in ("backtracking", "wolfe"):
        return step
    if step not in (None, "fixed"):
        problem.inverse_smoothness = check_number("step", step)
        return "fixed"
    textbook = step == "fixed" or method != "fista" or options.restart is False
    if smoothness is None and textbook:
        smoothness = problem.base.smoothness()
    if smoothness is not None and 0 < smoothness < math.inf:
        problem.inverse_smoothness = 1 / smoothness
        return "fixed"
    if step == "fixed":
        raise ValueError("step='fixed' needs smoothness")
    return "backtracking"


def _schedule(problem: Problem, options: Options, method: str) -> Schedule | None:
    """The step sizes that the options fix, if they do."""
    step = options.step
    if isinstance(step, Schedule):
        check_number("step.size", step.size)
        check_number("step.decay", step.decay, ends="[)")
        return step
    if not isinstance(step, str | None):
        return Schedule(check_number("step", step))
    rules = {"subgradient": ["sqrt", "inverse", "polyak"], "sgd": ["sqrt", "inverse"]}
    if step is not None and step not in (named := rules.get(method, ["sqrt"])):
        raise ValueError(
            f"step for {method!r} must be a number, a Schedule or one of {named}, not {step!r}"
        )
    if step == "inverse":
        if not problem.alpha > 0:
            raise ValueError("step='inverse' needs strong_convexity")
        return Schedule(1 / problem.alpha, 1.0 if method == "sgd" else 0.5)
    if step != "polyak" and options.lipschitz is not None and options.radius is not None:
        return Schedule(options.radius / options.lipschitz, 1.0, 0.5)
    return None


def _subgradient(problem: Problem, options: Options, x0: Vector) -> Iterates:
    rule, problem.slow = options.step, True
    schedule: Schedule | Distances | None = _schedule(problem, options, "subgradient")
    polyak = options.optimum is not None or (problem.alpha > 0 and problem.prox is None)
    if schedule is None and rule != "polyak" and (rule == "sqrt" or not polyak):
        schedule = Distances(x0, recentre=rule is None)
    return subgradient(
        problem,
        x0,
        schedule,
        strong_convexity=problem.alpha,
        optimum=options.optimum,
        keep=options.keep or "best",
        best=problem.best,
    )


def _sgd(problem: Problem, options: Options, rng: np.random.Generator) -> Iterates:
    base, schedule = problem.base, _schedule(problem, options, "sgd")
    plain = schedule is not None or options.step is not None
    n = base.n_samples or options.n_samples

    def gradient(x: Vector, draw: Any) -> Vector:
        sampled = base.sample_gradient(x, draw)
        return sum((term.evaluate(x).gradient for term in problem.terms), sampled)

    compiled = Offer.STOCHASTIC_EPOCH in problem.offers and options.batch_size is None and not plain
    if not compiled and (n or options.sample_jac is not None):
        usual = max(1, min(BATCH, (n or 0) // BATCH))
        size = usual if options.batch_size is None else options.batch_size
        problem.sampler = Sampler(gradient, n, check_count("batch_size", size), plain)
        problem.offers |= Offer.STOCHASTIC_EPOCH
    if Offer.STOCHASTIC_EPOCH not in problem.offers:
        raise ValueError("'sgd' needs sample_jac, or a ready objective that is a sum over rows")
    if schedule is None and options.step == "sqrt":
        schedule = Schedule(problem.schedule().size, 1.0, 0.5)
    if problem.alpha > 0 and problem.start.gradient.size:
        steps = None if problem.prox is None else Schedule(1 / problem.alpha, 0.5)
        problem.prover = subgradient(
            problem, problem.start.x, steps, strong_convexity=problem.alpha
        )
    # Without whole gradients the scout needs differences, at two calls for each variable.
    problem.scoutable = base.exact or len(problem.start.x) <= MANY_VARIABLES
    return sgd(problem, problem.start.x, rng, schedule, plain=plain)


def _mirror(problem: Problem, options: Options) -> Iterates:
    x0, maps = problem.start.x, None
    if options.mirror is not None and options.mirror != "entropy":
        shape, problem.scoutable = options.shape, False  # The map may hold a constraint.
        to_dual, to_primal = options.mirror
        maps = (
            lambda x: checked_array("mirror[0]", to_dual(x.reshape(shape).copy()), shape),
            lambda z: checked_array("mirror[1]", to_primal(z.reshape(shape).copy()), shape),
        )
    schedule = _schedule(problem, options, "mirror")
    kinked = Offer.GRADIENT not in problem.offers or options.lipschitz is not None
    if schedule is None and (kinked or options.step == "sqrt"):
        # From x0 on the simplex, no point is further than log(1/min x0) in relative entropy.
        radius = 1.0 if maps else math.sqrt(2 * math.log(x0.sum() / x0.min())) or 1.0
        slope = options.lipschitz or float(np.abs(problem.start.gradient).max()) or 1.0
        schedule = Schedule((options.radius or radius) / slope, 1.0, 0.5)
    if schedule is not None and schedule.decay > 0:
        problem.slow = True
    return mirror(problem, x0, schedule, maps, options.keep or "best")


def start(method: str, problem: Problem, options: Options, seed: Any, x0: Vector) -> Iterates:
    """The iterates of `method` on `problem` from `x0`."""
    memory = memory_for(len(x0)) if options.memory is None else options.memory
    match method:
        case "gd" | "ista":
            return gd(problem, x0, _rule(problem, options, method))
        case "fista":
            fixed = _rule(problem, options, method) == "fixed"
            return fista(problem, x0, fixed=fixed, restart=options.restart is not False)
        case "newton":
            return newton(problem, x0)
        case "newton-cg":
            return newton_cg(problem, x0)
        case "lbfgs":
            return lbfgs(problem, x0, check_count("memory", memory), bold=True)
        case "cg":
            return cg(problem, x0)
        case "cd":
            return cd(problem, x0, np.random.default_rng(seed))
        case "smoothing":
            return smoothing(problem, x0, problem.alpha, check_count("memory", memory))
        case "sgd":
            return _sgd(problem, options, np.random.default_rng(seed))
        case "mirror":
            return _mirror(problem, options)
    return _subgradient(problem, options, x0)
