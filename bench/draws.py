"""The survey's problems, each drawn from a seed and its number."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from bench import generators, workloads
from bench.generators import log_uniform

MAX_STORED = 30_000_000
# A draw's weights, and its margins, each stay within this many numbers.
MAX_NUMBERS = 10_000_000
DENSE = ("correlated", "raw_units", "low_rank", "numbers_and_dummies")
SPARSE = ("counts", "tf_idf", "fields")
REAL = ("spambase-raw", "fashion-multi", "a9a", "bean-multi", "letter-multi", "news-multi")


@dataclass
class Draw:
    kind: str
    X: np.ndarray | sparse.csr_matrix
    y: np.ndarray
    settings: dict
    """The arguments of ``LogisticRegression``, and the ``sample_weight`` if there is one."""

    def __str__(self):
        X, settings = self.X, self.settings
        form = f"{X.nnz / X.shape[0]:.0f} a row" if sparse.issparse(X) else "CF"[np.isfortran(X)]
        return (
            f"{self.kind} {X.shape[0]:,} × {X.shape[1]:,} ({form}, {X.dtype}), "
            f"{self.y.max() + 1} classes, C={settings['C']:.2g}, l1_ratio={settings['l1_ratio']}"
            + ", no intercept" * (not settings["fit_intercept"])
            + ", weights" * ("sample_weight" in settings)
        )


def _made_up(rng, kind):
    classes = 2 if rng.random() < 0.5 else int(log_uniform(rng, 3, 101))
    while True:
        rows, columns = int(log_uniform(rng, 500, 500_000)), int(log_uniform(rng, 5, 200_000))
        length = columns if kind in DENSE else log_uniform(rng, 3, 300)
        fits = rows * length <= MAX_STORED and max(rows, columns) * classes <= MAX_NUMBERS
        if fits and (kind in DENSE or columns >= 5 * length):
            break
    X = getattr(generators, kind)(rng, rows, columns, *[length] * (kind in SPARSE))
    priors = rng.choice([0, 1.5]) * rng.standard_normal(classes)
    spread, used = log_uniform(rng, 0.5, 20), log_uniform(rng, min(0.5, 10 / columns), 1)
    return X, generators.labels(rng, X, classes, spread, priors, used if kind in DENSE else 1)


def _real(rng):
    """Some rows and columns of a real set, with its own classes or with halves."""
    name = str(rng.choice(REAL))
    X, y, _ = workloads.load(name)
    rows = rng.permutation(len(y))[: int(log_uniform(rng, 500, len(y)))]
    columns = np.sort(rng.permutation(X.shape[1])[: int(rng.uniform(0.3, 1) * X.shape[1]) + 1])
    y = y[rows] if rng.random() < 0.5 else y[rows] > y.max() // 2
    return name.split("-")[0], X[rows][:, columns], np.unique(y, return_inverse=True)[1]


def draw(seed, number):
    rng, y = np.random.default_rng([seed, number]), np.zeros(1)
    while not y.any():
        kind = str(rng.choice([*DENSE, *SPARSE, "real"]))
        kind, X, y = _real(rng) if kind == "real" else (kind, *_made_up(rng, kind))
    dtype, order = rng.choice([np.float64, np.float32]), rng.choice(["C", "F"])
    X = X.astype(dtype) if sparse.issparse(X) else np.asarray(X, dtype, order)
    settings = {
        "C": log_uniform(rng, 0.01, 100),
        "l1_ratio": float(rng.choice([0, 1, 0.5])),
        "fit_intercept": bool(rng.random() < 0.75),
    }
    if rng.random() < 0.2:
        settings["sample_weight"] = rng.lognormal(-0.5, 1, len(y))
    return Draw(kind, X, y, settings)
