"""Race newton-cholesky on every usable real table: ``python -m bench.table_race [STRIDE]``.

The peer gets its loosest accurate tolerance. A STRIDE of n takes only every nth table.
"""

import contextlib
import signal
import sys
import time
from functools import partial
from itertools import islice

import numpy as np

import fastcvx as fc
from bench import peers, real_tables, workloads
from bench.harness import Job, best_time
from bench.tune import loosest

PEER, TARGET = "scikit-learn newton-cholesky", 5
SETTINGS = {"C": 1.0, "l1_ratio": 0.0, "fit_intercept": True}
# The search for a tolerance ends after so many seconds. The peer then counts at its quickest
# accurate fit, or else at its longest try. Both err in its favour.
CAP = 0.3
# No further round is timed after this many seconds.
ROUND_SECONDS = 0.04


def seconds_of(run):
    return best_time(Job(run, lambda _: {}), 0, ROUND_SECONDS)["seconds"]


def give_up(*_):
    raise RuntimeError


def peer_seconds(X, y, optimum):
    fit, accurate, started = partial(peers.fit, PEER, X, y, settings=SETTINGS), [], []

    def is_accurate(tol):
        started.append(time.perf_counter())
        weights, seconds = fit(tol), time.perf_counter() - started[-1]
        excess = workloads.excess(workloads.objective(X, y, SETTINGS, *weights), optimum)
        accurate.extend([seconds] * (excess <= workloads.ACCURACY))
        return excess <= workloads.ACCURACY

    signal.signal(signal.SIGALRM, give_up)
    with contextlib.suppress(RuntimeError):  # The cap, or no tolerance that is accurate.
        signal.setitimer(signal.ITIMER_REAL, CAP)
        accurate.append(seconds_of(partial(fit, loosest(is_accurate, 1e-3))))
    signal.setitimer(signal.ITIMER_REAL, 0)
    return min(accurate, default=np.diff([*started, time.perf_counter()]).max())


def main(stride=1):
    races = []
    for name in real_tables.table_names()[::stride]:
        for _, X, y in islice(real_tables.problems(name), 1):
            X, y = np.ascontiguousarray(X), np.unique(y, return_inverse=True)[1]
            mine = seconds_of(partial((model := fc.LogisticRegression()).fit, X, y))
            assert model.result_.success, name
            races.append((peer_seconds(X, y, model.result_.fun) / mine, mine, name, X.shape))
    for ratio, mine, name, shape in sorted(races)[:5]:
        print(f"{ratio:5.2f}× {1e3 * mine:.3g} ms: {name} {shape}")
    low, median, high = np.quantile([race[0] for race in races], [0.1, 0.5, 0.9])
    print(f"{len(races)} tables: median {median:.2f}×, eight in ten from {low:.2f} to {high:.2f}×")
    return int(median < TARGET)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
