"""Logistic regression on Dask: against dask-ml, against memory, and past the workers' memory."""

import atexit
import functools
import tempfile
import warnings

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster, wait
from scipy import sparse, special

import fastcvx as fc
from bench import workloads
from bench.harness import Job, isolated, measure

GROUP = "Scaling out"
COLUMNS, CHUNK_ROWS, CHUNKS = 100, 125_000, 16
MAX_PASSES = 15
WIDE = ["news-binary", "news-multi", "grams", "news-l1", "counts-l1"]
WORKER_BYTES = 600e6
# Without an intercept, which dask-ml would penalise.
SETTINGS = {"C": 1.0, "l1_ratio": 0.0, "fit_intercept": False}
# The loosest tolerances that reach the optimum to 1e-6. Its Newton method drops the penalty, which
# on this many rows moves the objective by less than that.
DASK_ML = {"lbfgs": 100.0, "newton": 3e-2}


def start_cluster(memory_limit=None):
    """Two worker processes of one thread, on the loopback interface, until the process ends."""
    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        memory_limit=memory_limit,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
    )
    client = Client(cluster)
    atexit.register(cluster.close)
    atexit.register(client.close)
    return client


def features(seed, rows):
    """Normal columns, each correlated with the one before by 0.9."""
    lags = np.abs(np.subtract.outer(np.arange(COLUMNS), np.arange(COLUMNS)))
    return (
        np.random.default_rng(seed).normal(size=(rows, COLUMNS)) @ np.linalg.cholesky(0.9**lags).T
    )


def labels(seed, X):
    margins = X @ np.random.default_rng(0).normal(scale=0.25, size=COLUMNS)
    return (np.random.default_rng([1, seed]).random(len(X)) < special.expit(margins)).astype(int)


def lazy_data(chunks, rows):
    blocks = [dask.delayed(features)(seed, rows) for seed in range(chunks)]
    X = [da.from_delayed(block, (rows, COLUMNS), float) for block in blocks]
    y = [da.from_delayed(dask.delayed(labels)(*pair), (rows,), int) for pair in enumerate(blocks)]
    return da.concatenate(X), da.concatenate(y)


def job(model, X, y):
    def check(model):
        coef = np.ravel(model.coef_)
        loss = np.logaddexp(0, (1 - 2 * y) * (X @ coef)).sum()
        figures = {"objective": float(loss + coef @ coef / 2)}
        if hasattr(model, "result_"):
            assert model.result_.success
            figures["passes"] = model.result_.passes
        return figures

    def run():
        with warnings.catch_warnings(action="ignore"):  # dask-ml uses deprecated settings.
            return model.fit(X, y)

    return Job(run, check)


def persisted(solver=None, tol=None):
    start_cluster()
    X, y = dask.persist(*lazy_data(CHUNKS, CHUNK_ROWS))
    wait([X, y])
    if solver is None:
        model = fc.LogisticRegression(**SETTINGS)
    else:
        from dask_ml.linear_model import LogisticRegression

        # By default it would penalise standardised columns, which is another objective.
        options = {"solver": solver, "tol": tol, "solver_kwargs": {"normalize": False}}
        model = LogisticRegression(fit_intercept=False, max_iter=10_000, **options)
    whole = job(model, X, y)
    whole.warm_up = job(model, X[:2000], y[:2000]).run  # The workers import the library.
    return whole


def in_memory():
    return job(fc.LogisticRegression(**SETTINGS), *dask.compute(*lazy_data(CHUNKS, CHUNK_ROWS)))


@functools.cache
def ours():
    figures = measure(persisted)
    assert figures["passes"] <= MAX_PASSES
    return figures


def assert_same_objective(*runs):
    values = [figures["objective"] for figures in runs]
    assert max(values) <= min(values) * (1 + workloads.ACCURACY)


def test_against_memory(compare):
    reference = measure(in_memory)
    assert_same_objective(ours(), reference)
    others = {"fastcvx in memory": reference}
    compare("Dask, 2 million rows", ours(), others, target=1 / 2, group=GROUP, peer=False)


def test_against_dask_ml(compare):
    peers = {f"dask-ml {name}": measure(persisted, name, tol) for name, tol in DASK_ML.items()}
    assert_same_objective(ours(), *peers.values())
    compare("Dask against dask-ml", ours(), peers, target=5, group=GROUP)


def wide(name, chunks=None):
    """A workload in memory, or in so many chunks. The texts are sorted by their labels."""
    X, y, settings = workloads.load(name)
    if chunks:
        X = da.from_array(X, (len(y) // chunks + 1, -1), asarray=False)

    def check(model):
        assert model.result_.success
        workloads.assert_accurate(name, model.result_.fun)
        return {"objective": model.result_.fun, "passes": model.result_.passes}

    return Job(lambda: fc.LogisticRegression(**settings).fit(X, y), check)


@pytest.mark.parametrize("name", WIDE)
def test_passes_over_wide_data(compare, name):
    workloads.load(name)  # Skips if the data is missing.
    chunked, others = measure(wide, name, 8), {"fastcvx in memory": measure(wide, name)}
    compare(f"Dask, {name}", chunked, others, target=1 / 2, group=GROUP, peer=False, by="passes")


def write_parquet(path, seed, rows):
    import pandas as pd

    X = features(seed, rows)
    frame = pd.DataFrame(X, copy=False).add_prefix("x").assign(y=labels(seed, X))
    frame.to_parquet(path, compression=None, use_dictionary=False)


def past_memory(rows=25_000):
    """Fit Parquet files of four times the workers' memory. No worker may be restarted."""
    import os
    import time

    import dask.dataframe as dd

    client, files = start_cluster(WORKER_BYTES), round(4 * 2 * WORKER_BYTES / (8 * COLUMNS * rows))
    workers = client.run(os.getpid)
    with tempfile.TemporaryDirectory() as folder:
        write = dask.delayed(write_parquet)
        dask.compute(*(write(f"{folder}/{seed}.parquet", seed, rows) for seed in range(files)))
        frame = dd.read_parquet(folder)
        start = time.perf_counter()
        result = fc.LogisticRegression().fit(frame.drop(columns="y"), frame["y"]).result_
        seconds = time.perf_counter() - start
    assert result.success and client.run(os.getpid) == workers
    return {"seconds": seconds, "passes": result.passes, "bytes": 2 * WORKER_BYTES}, files * rows


def test_four_times_the_memory(compare):
    figures, rows = isolated(past_memory)
    assert figures["passes"] <= MAX_PASSES
    data = {"the size of X": {"bytes": 8 * COLUMNS * rows}}
    compare("Workers' memory limit", figures, data, target=4, group=GROUP, peer=False, by="bytes")


@pytest.mark.parametrize(("rows", "max_passes"), [(500, 20), (100_000, 10)])
@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])
def test_on_threads(regression, storage, rows, max_passes):
    X, y = workloads.correlated(rows, 30, 0.5)
    X = da.from_array(X, (rows // 4, -1)).map_blocks(storage).persist()

    def check(model):
        assert model.result_.success
        return {"objective": model.result_.fun, "passes": model.result_.passes}

    regression(Job(lambda: fc.LogisticRegression().fit(X, y), check), max_passes)
