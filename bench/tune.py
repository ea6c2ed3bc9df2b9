"""Find each peer's loosest tolerance: ``python -m bench.tune [WORKLOAD...]``.

The search starts from bench/tuning.json and rewrites it. To add a peer to a workload, enter it
there with any tolerance.
"""

import json
import math
import sys

import numpy as np

from bench import cross_validation, peers, workloads
from bench.harness import isolated

LOOSEST, TIGHTEST = 8, -28  # Half-decade steps: 1e4 to 1e-14.


def tolerance(step):
    return float(f"{3 if step % 2 else 1}e{step // 2}")


def loosest(is_accurate, start):
    """The loosest half-decade tolerance at which `is_accurate` holds, searching from `start`."""
    step = round(2 * math.log10(start))
    if is_accurate(tolerance(step)):
        while step < LOOSEST and is_accurate(tolerance(step + 1)):
            step += 1
        return tolerance(step)
    for tol in map(tolerance, range(step - 1, TIGHTEST - 1, -1)):
        if is_accurate(tol):
            return tol
    raise RuntimeError("no tolerance is accurate enough")


def reached(name, peer, tol):
    if name in cross_validation.PROBLEMS:
        X, y, l1_ratio = cross_validation.load(name)
        model = cross_validation.fit_peer(peer, X, y, tol, l1_ratio)
        return cross_validation.objectives(X, y, l1_ratio, model)
    X, y, settings = workloads.load(name)
    return workloads.objective(X, y, settings, *peers.timed(peer, X, y, tol, settings)[0])


def search(name, peer, start, optimum):
    def is_accurate(tol):
        excess = workloads.excess(reached(name, peer, tol), optimum)
        print(f"{name}, {peer}, tol={tol:g}: {excess:.1e} above the optimum", flush=True)
        return excess <= workloads.ACCURACY

    return loosest(is_accurate, start)


def main(names):
    tuning = workloads.tuning()
    for name in names or tuning:
        entry = tuning[name]
        peer, tol = next(iter(entry["tolerances"].items()))
        tight = isolated(reached, name, peer, tol / 1000, home=peers.HOMES.get(peer))
        entry["optimum"] = np.minimum(tight, entry.get("optimum", math.inf)).tolist()
        for peer, tol in entry["tolerances"].items():
            terms = name, peer, tol, entry["optimum"]
            entry["tolerances"][peer] = isolated(search, *terms, home=peers.HOMES.get(peer))
        workloads.TUNING.write_text(json.dumps(tuning, indent=1) + "\n")


if __name__ == "__main__":
    from bench import tune  # The child processes find functions by their module's name.

    tune.main(sys.argv[1:])
