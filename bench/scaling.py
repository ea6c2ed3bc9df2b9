"""How time and memory grow when a problem grows tenfold: ``python -m bench.scaling [MODEL...]``.

Memory is the most that a fit allocates at once. A ratio over the limit makes the exit status 1.
"""

import sys
import tracemalloc
from functools import cache, partial

import numpy as np

import fastcvx as fc
from bench import generators
from bench.harness import Job, best_time

LIMIT = 15
MODELS = {
    "L2": fc.LogisticRegression,
    "L1": partial(fc.LogisticRegression, l1_ratio=1),
    "LinearSVC": fc.LinearSVC,
}
SIZES = {
    "dense": {"rows": 10_000, "columns": 100, "classes": 2},
    "sparse": {"rows": 10_000, "columns": 10_000, "non-zeros": 20, "classes": 2},
}
# Two classes share one margin, so the classes grow from this many.
FEWEST_CLASSES = 3


@cache
def cost(model, storage, *sizes):
    """The seconds and the bytes of a fit."""
    rng, (*shape, classes) = np.random.default_rng(0), sizes
    make = partial(generators.correlated, rho=0.6) if storage == "dense" else generators.tf_idf
    X = make(rng, *shape)
    y = generators.labels(rng, X, classes, 2.5)
    job = Job(lambda: MODELS[model]().fit(X, y), lambda _: {})
    tracemalloc.start()
    assert job.run().result_.success
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return np.array([best_time(job, 0.3, 1.0)["seconds"], peak])


def main(models):
    worst = 0
    for model in models:
        MODELS[model]().fit(np.eye(2), [0, 1])  # Imports are no part of it.
        for storage, sizes in SIZES.items():
            for axis in sizes:
                few = sizes | {"classes": FEWEST_CLASSES} if axis == "classes" else sizes
                many = few | {axis: 10 * few[axis]}
                before, after = (cost(model, storage, *each.values()) for each in (few, many))
                time, memory = ratios = after / before
                worst = max(worst, *ratios)
                print(
                    f"{model:9} {storage:6} {axis:9} time {time:5.1f}× ({after[0]:.3f} s), memory "
                    f"{memory:4.1f}× ({after[1] / 1e6:.1f} MB){', missed' * any(ratios > LIMIT)}",
                    flush=True,
                )
    return int(worst > LIMIT)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or MODELS))
