"""Small seeded problems made of what breaks solvers, and margins that rounding cannot spoil."""

import math
import os
from dataclasses import dataclass, field

import numpy as np
from scipy import sparse

SENTINELS = (9999999.0, 999999999.0, 1e12)
STORES = {
    "dense": np.ascontiguousarray,
    "float32": lambda X: X.astype(np.float32),
    "columns": np.asfortranarray,
    "sparse": sparse.csr_array,
}


def draw(k, n, d, K, rng=None):
    """Normal columns, and K classes that the first K of them predict. `rng` replaces the seed `k`
    for a caller that goes on drawing from the same stream."""
    rng = rng or np.random.default_rng(k)
    X = rng.normal(size=(n, d))
    return X, (X[:, :K] + rng.gumbel(size=(n, K))).argmax(axis=1)


def seeds(quick):
    """The first `quick` seeds, or as many as FASTCVX_DRAWS says."""
    return range(int(os.environ.get("FASTCVX_DRAWS", quick)))


@dataclass
class Problem:
    """`values` is dense float64, and holds exactly the numbers that `X` does."""

    values: np.ndarray
    y: np.ndarray
    """Every one of 0, 1, ..., classes − 1 occurs, with a positive weight."""
    C: float = 1.0
    sample_weight: np.ndarray | None = None
    class_weight: dict | None = None
    offset: np.ndarray | None = None
    """Of shape (rows,) for two classes, and (rows, classes) for more."""
    fit_intercept: bool = True
    storage: str = "dense"
    ingredients: list = field(default_factory=list)

    @property
    def X(self):
        return STORES[self.storage](self.values)

    @property
    def classes(self):
        return int(self.y.max()) + 1

    @property
    def weights(self):
        """Sample weight times class weight."""
        factors = [(self.class_weight or {}).get(label, 1.0) for label in self.y]
        return np.array(factors) * (1.0 if self.sample_weight is None else self.sample_weight)

    def append(self, *columns):
        self.values = np.column_stack([self.values, *columns])

    def column(self, rng):
        """A view of one column."""
        return self.values[:, rng.integers(self.values.shape[1])]

    def __repr__(self):
        return (
            f"{self.values.shape} {self.storage}, {self.classes} classes, C={self.C:.3g}, "
            f"fit_intercept={self.fit_intercept}, {self.ingredients}"
        )


def sentinel_cells(problem, rng):
    sentinel = rng.choice(SENTINELS) * rng.choice([1, 1, -1])
    for _ in range(rng.integers(1, 4)):
        problem.column(rng)[rng.integers(len(problem.y))] = sentinel


def sentinel_rows(problem, rng):
    problem.values[rng.integers(len(problem.y), size=rng.integers(1, 3))] = rng.choice(SENTINELS)


def seconds(problem, rng):
    span = rng.choice([300, 86400, 3e7])
    problem.append(1.7e9 + rng.uniform(0, span, len(problem.y)).round())


def milliseconds(problem, rng):
    span = rng.choice([3e5, 8.64e7, 3e10])
    problem.append(1.7e12 + rng.uniform(0, span, len(problem.y)).round())


def start_and_end(problem, rng):
    start = 1.7e12 + rng.uniform(0, 3e10, len(problem.y))
    # Half of the time the duration tells the classes apart.
    duration = rng.uniform(0, 1, len(problem.y)) + rng.choice([0, 0.5]) * problem.y
    problem.append(start, start + rng.choice([1e3, 1e6]) * duration)


def powers(problem, rng):
    first, count = [(0, 100), (2019, 8), (202601, 12), (1.7e9, 300)][rng.integers(4)]
    t = float(first) + rng.integers(count, size=len(problem.y))
    highest = rng.integers(2, 3 if first > 1e9 else 4 if first > 1e5 else 5)
    problem.append(*(t**power for power in range(1, highest + 1)))


def exact_copy(problem, rng):
    problem.append(problem.column(rng))


def opposite_copy(problem, rng):
    problem.append(-problem.column(rng))


def near_copy(problem, rng):
    noise = 10 ** rng.uniform(-13, -5) * rng.normal(size=len(problem.y))
    problem.append(problem.column(rng) * (1 + noise))


def _rescale(problem, rng, low, high):
    """All the columns by one unit, or about half of them each by its own."""
    count = problem.values.shape[1]
    own = rng.uniform(low, high, count) * (rng.random(count) < 0.5)
    problem.values *= 10 ** (rng.uniform(low, high) if rng.random() < 0.5 else own)


def tiny_units(problem, rng):
    _rescale(problem, rng, -12, -3)


def huge_units(problem, rng):
    _rescale(problem, rng, 3, 12)


def tiny_C(problem, rng):
    problem.C = 10 ** rng.uniform(-12, -4)


def huge_C(problem, rng):
    problem.C = 10 ** rng.uniform(4, 10)


def skewed_weights(problem, rng):
    if rng.random() < 0.5:
        problem.sample_weight = rng.lognormal(0, rng.choice([2, 5]), len(problem.y))
    else:
        problem.class_weight = {0: float(rng.choice([1e-6, 1e-3, 1e3, 1e6]))}


def large_offsets(problem, rng):
    shape = len(problem.y) if problem.classes == 2 else (len(problem.y), problem.classes)
    problem.offset = rng.choice([10, 100]) * rng.normal(size=shape)


INGREDIENTS = (
    *(sentinel_cells, sentinel_rows, seconds, milliseconds, start_and_end, powers),
    *(exact_copy, opposite_copy, near_copy, tiny_units, huge_units, tiny_C, huge_C),
    *(skewed_weights, large_offsets),
)


def hostile(seed):
    """A problem of 2 to 300 rows and 2 to 5 classes, with up to three ingredients."""
    rng = np.random.default_rng([seed, 1])
    rows = int(rng.choice([2, 3, 6, 12, 30, 100, 300], p=[0.04, 0.04, 0.1, 0.12, 0.25, 0.25, 0.2]))
    classes = min(int(rng.choice([2, 2, 2, 3, 4, 5])), rows)
    wide = rows <= 100 and rng.random() < 0.2
    columns = rows + int(rng.choice([1, 20, 300])) if wide else int(rng.integers(1, 9))
    X, y = draw(seed, rows, max(columns, classes), classes)
    y[rng.permutation(rows)[:classes]] = np.arange(classes)
    storage = str(rng.choice(list(STORES)))
    kept = rng.random((rows, columns)) < (rng.choice([0.3, 1]) if storage == "sparse" else 1)
    problem = Problem(X[:, :columns] * kept, y, storage=storage)
    problem.fit_intercept = bool(rng.random() < 0.8)
    count = rng.choice(4, p=[0.05, 0.35, 0.35, 0.25])
    for place in rng.permutation(len(INGREDIENTS))[:count]:
        INGREDIENTS[place](problem, rng)
        problem.ingredients.append(INGREDIENTS[place].__name__)
    if storage == "float32":
        problem.values = problem.X.astype(np.float64)
    return problem


def _halves(values):
    """Two parts of at most 26 bits each, whose products are exact."""
    spread = values * (2.0**27 + 1)
    high = spread - (spread - values)
    return high, values - high


def exact_margins(X, coef, intercept=0.0, offset=None):
    """X·coefᵀ + intercept + offset, of shape (rows, len(coef)): summed without error, and then
    rounded to long double."""
    X = np.asarray(X.toarray() if sparse.issparse(X) else X, dtype=np.float64)
    coef = np.asarray(coef, dtype=np.float64)
    shape = len(X), len(coef)
    terms = [a[:, None] * b for a in _halves(X) for b in _halves(coef)]
    for shift in (intercept, 0.0 if offset is None else np.reshape(offset, shape)):
        terms.append(np.broadcast_to(shift, shape)[..., None])
    margins = []
    for row in np.concatenate(terms, axis=2).reshape(math.prod(shape), -1).tolist():
        high = math.fsum(row)
        margins.append(np.longdouble(high) + math.fsum([*row, -high]))
    return np.reshape(margins, shape)


def deviations(X, weights):
    """The weighted standard deviation of each column, in long double."""
    X = X.astype(np.longdouble) - X[weights.argmax()]
    centred = X - np.average(X, axis=0, weights=weights)
    return np.sqrt(np.average(centred**2, axis=0, weights=weights)).astype(np.float64)
