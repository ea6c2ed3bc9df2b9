"""Every method on hostile problems whose minima are known by construction.

The function is ``scale·(Σ φ(M·u) + tilt·u) + shift`` of ``u = (x − centre)/units``. Each φ is least
at 0, and the tilt meets the optimality conditions of the prox term at the centre.
"""

import collections
import os
from dataclasses import dataclass

import numpy as np
import pytest

import fastcvx as fc

SMOOTH = {
    "square": (lambda z: z * z / 2, lambda z: z, np.ones_like),
    "cosh": (lambda z: 2 * np.sinh(z / 2) ** 2, np.sinh, np.cosh),
    "poisson": (lambda z: np.expm1(z) - z, np.expm1, np.exp),
    "quartic": (lambda z: z**4 / 4 + z * z / 2, lambda z: z**3 + z, lambda z: 3 * z * z + 1),
    "huber": (
        lambda z: z * z / (1 + np.hypot(1, z)),
        lambda z: z / np.hypot(1, z),
        lambda z: np.hypot(1, z) ** -3,
    ),
}
SHAPES = SMOOTH | {"abs": (np.abs, np.sign, None)}
ALL_TERMS = ["none", "box", "simplex", "l1"]
# Each method's prox terms and shapes.
METHODS = {
    "auto": (ALL_TERMS, [*SHAPES]),
    **dict.fromkeys(["lbfgs", "cg", "newton", "newton-cg", "gd"], (["none"], [*SMOOTH])),
    **dict.fromkeys(["ista", "fista"], (ALL_TERMS, [*SMOOTH])),
    "cd": (["none", "box", "l1"], [*SMOOTH]),
    "mirror": (["simplex"], [*SMOOTH]),
    "subgradient": (ALL_TERMS, ["abs", "huber", "square", "cosh"]),
    "sgd": (["none", "box"], ["square", "huber"]),
    "smoothing": (ALL_TERMS, ["abs"]),
}
TOL = {"subgradient": 1e-3, "sgd": 1e-2, "mirror": 1e-6, "smoothing": 1e-6}
EPS = np.finfo(float).eps


@dataclass
class Draw:
    method: str
    seed: int
    max_iter: int | None = None

    def __post_init__(self):
        rng = self.rng = np.random.default_rng([self.seed, list(METHODS).index(self.method)])
        self.term, self.shape = (str(rng.choice(names)) for names in METHODS[self.method])
        n = int(rng.choice([1, 2, 3, 5, 8, 24], p=[0.1, 0.25, 0.25, 0.2, 0.12, 0.08]))
        n += self.term == "simplex"
        self.condition = rng.choice([1, 10, 1e4, 1e6], p=[0.4, 0.4, 0.1, 0.1])
        spectrum = np.geomspace(1, 1 / self.condition, n)
        if rng.random() < 0.3:
            spectrum[:-1] = 1
        left, right = (np.linalg.qr(rng.normal(size=(m, n)))[0] for m in (n + 3, n))
        self.M = left * spectrum @ right
        self.spread = rng.choice([0, 0, 5])
        self.units = rng.choice([1, 1, 1e-9, 1e9]) * 10 ** (self.spread * rng.uniform(-1, 1, n))
        self.scale = rng.choice([1, 1, 1e-30, 1e30])
        self.shift = self.scale * rng.choice([0, 1, -3, 1e6])
        self.far = rng.choice([1, 1, 30, 1e6])
        way = (
            rng.normal(size=n)
            if rng.random() < 0.6
            else rng.normal(size=n + 3) @ left / spectrum @ right
        )
        way *= self.far
        self.centre = self.units * rng.normal(size=n)
        self.x0, self.tilt, self.prox = self.centre + self.units * way, np.zeros(n), None
        held = rng.random(n) < 0.4
        if self.term == "box":
            lower = np.where(
                held, self.centre, self.centre - self.units * rng.choice([2, np.inf], n)
            )
            self.prox, self.tilt = fc.prox.Box(lower), held * rng.random(n)
            self.x0 = np.maximum(self.x0, lower)
        elif self.term == "simplex":
            held[0], total = False, self.units[0]
            self.units = np.full(n, total / (self.far if self.far < 100 else 1))
            self.centre = ~held * rng.exponential(size=n)
            self.centre *= total / self.centre.sum()
            self.prox, self.tilt = fc.prox.Simplex(total), held * rng.random(n)
            self.x0 = total * rng.dirichlet(np.ones(n))
        elif self.term == "l1":
            self.centre[held] = 0
            self.prox = fc.prox.L1(self.scale / self.units)
            self.tilt = np.where(held, rng.uniform(-0.9, 0.9, n), -np.sign(self.centre))
        if self.shape in ("cosh", "poisson") and self.term != "simplex":
            way = self.x0 - self.centre
            self.x0 = self.centre + way * 100 / np.abs(self.M @ (way / self.units)).max(initial=100)
        if not self.centre.any():
            self.shift = self.scale  # Otherwise nothing would tell a near start from a far one.

    def fun(self, x):
        assert self.prox is None or self.prox.value(x) < np.inf, "called outside the constraint"
        u = (x - self.centre) / self.units
        return self.scale * (SHAPES[self.shape][0](self.M @ u).sum() + self.tilt @ u) + self.shift

    def jac(self, x, rows=slice(None)):
        assert self.prox is None or self.prox.value(x) < np.inf, "called outside the constraint"
        M = self.M[rows]
        slopes = SHAPES[self.shape][1](M @ ((x - self.centre) / self.units)) @ M
        return self.scale * (slopes * len(self.M) / len(M) + self.tilt) / self.units

    def hess(self, x):
        curvatures = SHAPES[self.shape][2](self.M @ ((x - self.centre) / self.units))
        return self.scale * (self.M / self.units).T * curvatures @ (self.M / self.units)

    def error(self, x):
        """The height of `x` above the minimum, in extended precision."""
        x = x.astype(np.longdouble)
        u = (x - self.centre) / self.units
        penalty = ((abs(x) - abs(self.centre)) / self.units).sum() * (self.term == "l1")
        return self.scale * (SHAPES[self.shape][0](self.M @ u).sum() + self.tilt @ u + penalty)

    def solve(self):
        rng, fun, options = self.rng, self.fun, {"prox": self.prox}
        A = self.M / self.units
        # No finite difference can show a slope that lies below the rounding of the values.
        hidden = self.condition * abs(self.shift / self.scale) > 1e9
        if self.method == "smoothing" or (self.shape == "square" and rng.random() < 0.4):
            slope = self.scale * self.tilt / self.units
            if self.shape == "abs":
                options["terms"] = fc.objectives.absolute(A, A @ self.centre, self.scale)
                options["jac"] = lambda x: slope
                fun = lambda x: slope @ (x - self.centre) + self.shift  # noqa: E731
            elif self.tilt.any() or self.method == "sgd":
                options["jac"] = self.jac
            else:
                self.shift, root = 0.0, self.scale**0.5 * A
                fun = fc.objectives.least_squares(root, root @ self.centre)
        elif rng.random() < 0.75 or len(A) > 10 or hidden or self.method in ("subgradient", "sgd"):
            options["jac"] = self.jac
        if fun == self.fun:
            if self.method.startswith("newton") or (self.shape in SMOOTH and rng.random() < 0.2):
                options["hess"] = self.hess
            if self.shape in ("square", "cosh", "quartic") and rng.random() < 0.3:
                least = (1 / self.condition if len(A.T) > 1 else 1) / self.units.max()
                options["strong_convexity"] = 0.99 * self.scale * least**2
        if self.method == "sgd":
            options |= {"sample_jac": self.jac, "n_samples": len(A)}
        self.optimum = self.shift + (self.prox.value(self.centre) if self.term == "l1" else 0)
        if rng.random() < 0.1:
            options["optimum"] = self.optimum
        self.options = options
        return fc.minimize(fun, self.x0, method=self.method, max_iter=self.max_iter, **options)

    def judge(self):
        """The outcome, once all that the result says has been checked."""
        result = self.solve()
        error, size = self.error(result.x), np.abs(self.centre / self.units).sum()
        steps = size + np.abs(result.x / self.units).sum()
        z = self.M @ ((result.x - self.centre) / self.units)
        slope = np.abs(SHAPES[self.shape][1](z)).max() + (self.shape == "abs")
        rounding = 8 * EPS * (abs(result.fun) + abs(self.optimum))
        rounding += 8 * EPS * self.scale * steps * (slope + np.abs(self.tilt).max() + EPS * steps)
        assert abs(result.fun - self.optimum - error) <= 30 * rounding + 1e-9 * error
        assert result.gap is None or error <= result.gap + rounding
        assert not result.message.startswith(("unbounded", "wrong", "diverged")), result.message
        if not result.success:
            return result.message.split(":")[0]
        # A start no further from the minimum than that is from 0 lies at most this far above it.
        near = (
            self.scale * 10 * (1 + size) ** (2 + 2 * (self.shape in ("quartic", "cosh", "poisson")))
        )
        tol = TOL.get(result.method, 1e-8)
        allowed = min(tol * self.error(self.x0), tol * near, tol**0.8 * abs(self.optimum) or np.inf)
        assert error <= 2 * allowed + 100 * rounding
        return "success" if result.gap is None else "success with a gap"


@pytest.mark.parametrize("method", METHODS)
def test_what_a_result_says_is_true(method):
    """FASTCVX_DRAWS sets the number of draws for each method, and lets each run to its own end.

    `pytest -s` shows their outcomes.
    """
    draws = os.environ.get("FASTCVX_DRAWS")
    outcomes = collections.Counter()
    for seed in range(int(draws or 6)):
        try:
            outcomes[Draw(method, seed, None if draws else 300).judge()] += 1
        except AssertionError as error:
            error.add_note(f"in Draw({method!r}, {seed})")
            raise
    print(method, dict(outcomes))
