"""LogisticRegression at its defaults on every workload, alone and against the fastest peer."""

import functools
from pathlib import Path

import pytest

import fastcvx as fc
from bench import glmnet, peers, workloads
from bench.harness import Job, isolated, measure
from bench.report import LOGISTIC

FEATURES, UNTUNED = "Logistic regression: other calls", "Logistic regression: other kinds of data"
# On raisin the cost of a call rules, not the arithmetic.
TARGETS = dict.fromkeys(workloads.WORKLOADS, 3) | {"tall": 10, "raisin": 2}
# About 30% above the counts measured, which leaves room for another CPU's rounding.
MAX_PASSES = {
    "raisin": 11,
    "spambase-raw": 21,
    "skin-raw": 6,
    "tall": 6,
    "tall-easy": 6,
    "fashion-binary": 29,
    "a9a": 11,
    "news-binary": 26,
    "news-l1": 24,
    "fashion-l1": 24,
    "bean-multi": 20,
    "letter-multi": 18,
    "fashion-multi": 61,
    "news-multi": 20,
    "counts": 36,
    "counts-l1": 18,
    "grams": 72,
    "clicks": 25,
    "embeddings": 24,
    "wide": 33,
    "square": 200,
    "narrow": 8,
    "classes-l1": 18,
}


def ours(name, n_jobs=None):
    X, y, settings = workloads.load(name)

    def check(model):
        value = workloads.objective(X, y, settings, model.coef_, model.intercept_)
        workloads.assert_accurate(name, value)
        assert model.result_.success
        return {"objective": value, "passes": float(model.result_.passes)}

    return Job(lambda: fc.LogisticRegression(n_jobs=n_jobs, **settings).fit(X, y), check)


def theirs(name, peer, tol):
    X, y, settings = workloads.load(name)

    def check(output):
        value = workloads.objective(X, y, settings, *output[0])
        # Threaded peers stop at a different point in each run. A near miss counts in their favour.
        workloads.assert_accurate(name, value, slack=3)
        return {"objective": value, "tol": tol}

    run = functools.partial(peers.timed, peer, X, y, tol, settings)
    return Job(run, check, lambda: peers.warm_up(peer, X, settings), lambda output: output[1])


@functools.cache
def our_time(name):
    return measure(ours, name)


@functools.cache
def peer_times(name):
    tolerances = workloads.tuning()[name]["tolerances"]
    if "glmnet" in tolerances:
        glmnet.require()
    return {
        peer: measure(theirs, name, peer, tol, home=peers.HOMES.get(peer))
        for peer, tol in tolerances.items()
    }


@pytest.mark.parametrize("name", workloads.WORKLOADS)
def test_fit(regression, name):
    regression(ours(name), max_passes=MAX_PASSES[name])


@pytest.mark.parametrize("name", workloads.WORKLOADS)
def test_against_the_fastest_peer(compare, name):
    workloads.load(name)  # Skips if the data is missing.
    group = UNTUNED if name in workloads.UNTUNED else LOGISTIC
    compare(name, our_time(name), peer_times(name), target=TARGETS[name], group=group)


def test_raisin_against_scikit_learn(compare):
    workloads.load("raisin")
    solvers = {peer: time for peer, time in peer_times("raisin").items() if "scikit-learn" in peer}
    compare("raisin, against scikit-learn", our_time("raisin"), solvers, target=3, group=FEATURES)


def test_two_threads(compare):
    one, two = (measure(ours, "tall", n_jobs) for n_jobs in (1, 2))
    compare("tall, two threads", two, {"one thread": one}, target=1.6, group=FEATURES, peer=False)


def first_rows_of_tall(rows):
    X, y, settings = workloads.load("tall")

    def check(model):
        assert model.result_.success
        return {"passes": float(model.result_.passes)}

    return Job(lambda: fc.LogisticRegression(**settings).fit(X[:rows], y[:rows]), check)


def test_ten_times_the_rows(compare):
    tenth = {"a tenth of the rows": measure(first_rows_of_tall, 50_000)}
    compare("tall, all rows", our_time("tall"), tenth, target=1 / 11, group=FEATURES, peer=False)


def resident_bytes(field):
    status = Path("/proc/self/status").read_text()
    return 1024 * int(status.partition(f"{field}:")[2].split()[0])


def extra_memory_on_tall():
    X, y, settings = workloads.load("tall")
    fc.LogisticRegression(**settings).fit(X[:1000], y[:1000])  # Loads the code.
    Path("/proc/self/clear_refs").write_text("5")  # Resets the high-water mark.
    before = resident_bytes("VmRSS")
    fc.LogisticRegression(**settings).fit(X, y)
    return {"bytes": resident_bytes("VmHWM") - before}, {"the size of X": {"bytes": X.nbytes}}


@pytest.mark.skipif(not Path("/proc/self/clear_refs").exists(), reason="needs Linux")
def test_memory(compare):
    extra, data = isolated(extra_memory_on_tall)
    compare("tall, extra memory", extra, data, target=10, group=FEATURES, peer=False, by="bytes")
