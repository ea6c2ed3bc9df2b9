"""Race fastcvx on problems that nobody has seen: ``python -m bench.survey SEED [DRAW...]``.

Each draw meets the peers that suit it, each at its loosest tolerance that is accurate enough.
"""

import argparse
import math
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import joblib
import numpy as np
import pytest
from scipy import sparse

import fastcvx as fc
from bench import draws, peers, workloads
from bench.harness import Job, isolated, measure
from bench.tune import LOOSEST, TIGHTEST, tolerance

DRAWS = 60
# A peer that is not accurate within this many seconds counts at that time.
CAP = 15.0
# The search sets out from 1e-2, in half decades. A fit this quick is timed again, for its best.
FIRST_STEP, REPEATED_SECONDS = -4, 0.3


def suited(draw):
    """The two or three peers that are usually the fastest on such a problem."""
    settings, classes, columns = draw.settings, draw.y.max() + 1, draw.X.shape[1]
    ratio, dense = settings["l1_ratio"], not sparse.issparse(draw.X)
    alike = "sample_weight" not in settings  # LIBLINEAR and skglm take no weights.
    liblinear = "LIBLINEAR" if alike else "scikit-learn liblinear"
    newton = "scikit-learn newton-cd" + "-gram" * int(columns * (classes - 1) < 2_000)
    if ratio and classes > 2:
        return ["glmnet", newton, "scikit-learn saga"]
    # Newton's method suits tall data, and skglm's working sets suit wide data.
    third = "skglm" if alike and columns > len(draw.y) else newton
    if ratio == 1:
        return ["scikit-learn liblinear" if dense else liblinear, "glmnet", third]
    if ratio:
        return [third, "glmnet", "glum" if columns < 2_000 else "scikit-learn saga"]
    found = ["scikit-learn newton-cholesky"] * int(columns * (classes - 1) < 2_000)
    if classes == 2:  # The dual method cannot leave an intercept unpenalised.
        dual = alike and columns > len(draw.y) / 10 and not settings["fit_intercept"]
        found += [liblinear, *["LIBLINEAR dual"] * dual]
    lbfgs = "intelex lbfgs" if dense else "scikit-learn lbfgs"
    return [*found, lbfgs, "scikit-learn newton-cg"][:3]


def ours(file):
    draw = joblib.load(file)
    settings = dict(draw.settings)
    weights = settings.pop("sample_weight", None)

    def check(model):
        value = workloads.objective(draw.X, draw.y, draw.settings, model.coef_, model.intercept_)
        assert model.result_.success and math.isclose(value, model.result_.fun, rel_tol=1e-9)
        return {"objective": value, "bound": value - model.result_.gap}

    return Job(lambda: fc.LogisticRegression(**settings).fit(draw.X, draw.y, weights), check)


def search(file, peer, mine, cap):
    """Bisect for the loosest accurate tolerance. An alarm ends the process if a fit passes `cap`,
    so each accurate time is written beside `file` at once."""
    draw = joblib.load(file)
    peers.warm_up(peer, draw.X, draw.settings)

    def attempt(step):
        weights, seconds = peers.timed(peer, draw.X, draw.y, tolerance(step), draw.settings, cap)
        value = workloads.objective(draw.X, draw.y, draw.settings, *weights)
        assert not value < mine["bound"] * (1 - 1e-12), f"{peer} is below the proven bound"
        # fastcvx is at or above the optimum, so this accuracy errs in the peer's favour.
        excess = np.nan_to_num(workloads.excess(value, mine["objective"]), nan=1, posinf=1)
        if excess <= workloads.ACCURACY:
            with file.with_suffix(".times").open("a") as times:
                print(seconds, file=times)
        return excess / workloads.ACCURACY, seconds

    accurate, rough, step, spent = TIGHTEST - 1, LOOSEST + 1, FIRST_STEP, math.inf
    while rough - accurate > 1:
        miss, seconds = attempt(step)
        if miss <= 1:
            accurate, spent, step = step, seconds, min(step + 2, rough - 1)
        else:  # The error falls about as the square of the tolerance.
            rough, step = step, max(step - int(np.clip(np.log10(miss), 1, 4)), accurate + 1)
    started = time.perf_counter()
    while spent + time.perf_counter() - started < REPEATED_SECONDS and peer != "glmnet":
        attempt(accurate)


def peer_seconds(file, peer, mine, cap):
    times = file.with_suffix(".times")
    times.write_text(f"{cap}\n")
    try:
        isolated(search, file, peer, mine, cap, home=peers.HOMES.get(peer))
    except pytest.skip.Exception as reason:
        print(f"Without {peer}: {reason}")
    except subprocess.CalledProcessError as error:
        if error.returncode != -signal.SIGALRM:
            raise
    return min(map(float, times.read_text().split()))


def race(draw, cap):
    """fastcvx's seconds, the fastest peer and its seconds. Later peers only have to beat those."""
    with tempfile.TemporaryDirectory() as folder:
        joblib.dump(draw, file := Path(folder, "draw.pickle"))
        mine, fastest = measure(ours, file), "the cap"
        for peer in suited(draw):
            if peer == "glmnet" and np.bincount(draw.y).min() < 2:
                continue  # It refuses a class of one row.
            # The margin is for a fit at a tolerance that is tighter than it need be.
            if (seconds := peer_seconds(file, peer, mine, min(2 * cap + 0.5, CAP))) < cap:
                fastest, cap = peer, seconds
    return mine["seconds"], fastest, cap


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seed", type=int)
    parser.add_argument("draws", type=int, nargs="*", default=range(DRAWS))
    options, ratios = parser.parse_args(), []
    for number in options.draws:
        draw = draws.draw(options.seed, number)
        mine, peer, theirs = race(draw, CAP)
        ratios.append(theirs / mine)
        print(
            f"{number:2} {ratios[-1]:7.2f}× {mine:.3g} s, {peer} {theirs:.3g} s: {draw}", flush=True
        )
    print(
        f"Geometric mean {np.exp(np.mean(np.log(ratios))):.2f}×, tenth percentile "
        f"{np.quantile(ratios, 0.1):.2f}×, worst {min(ratios):.2f}×"
    )


if __name__ == "__main__":
    from bench import survey  # The child processes find functions by their module's name.

    survey.main()
