"""Fits on a real cluster of worker processes, which these tests start on the loopback interface."""

import os
import time

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from distributed import Client, LocalCluster, wait
from scipy.special import expit

import fastcvx as fc
from tests.linear.reference import model_objective, optimum, random_problem

pytestmark = pytest.mark.filterwarnings("ignore:Sending large graph")


@pytest.fixture(scope="module")
def client():
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


def spread(*arrays, rows=5000):
    """The arrays in chunks that the workers hold."""
    lazy = [da.from_array(a, (rows, *a.shape[1:]), asarray=False) for a in arrays]
    held = dask.persist(*lazy)
    wait(held)
    return held


def assert_as_in_memory(model, X, y, weights=None):
    best = optimum(X, y, model.C, model.l1_ratio, weights=weights)
    value = model_objective(model, X, y, weights)
    assert model.result_.success
    assert value - best <= min(1e-6 * best, model.result_.gap + 1e-10 * best)


@pytest.mark.parametrize(
    ("classes", "l1_ratio", "sparse"), [(2, 0, False), (3, 0.5, False), (2, 1, True)]
)
def test_rows_sorted_by_label(client, classes, l1_ratio, sparse):
    X, y = random_problem(0, 12_000, 5, classes, density=0.5)
    X, y, weights = X[np.argsort(y)], np.sort(y), np.arange(len(y)) % 3
    held = spread(sp.csr_array(X) if sparse else X, y, weights, rows=2000)
    model = fc.LogisticRegression(l1_ratio=l1_ratio).fit(*held)
    assert_as_in_memory(model, X, y, weights)
    with dask.config.set(scheduler="synchronous"):
        local = [da.from_array(a, (2000, *a.shape[1:])) for a in (X, y, weights)]
        if not sparse:
            same = fc.LogisticRegression(l1_ratio=l1_ratio).fit(*local)
            np.testing.assert_array_equal(same.coef_, model.coef_)


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_wide_sparse_rows(client, l1_ratio):
    X, y = random_problem(0, 150, 210, 2, density=0.03)
    model = fc.LogisticRegression(l1_ratio=l1_ratio).fit(*spread(sp.csr_array(X), y, rows=50))
    local = fc.LogisticRegression(l1_ratio=l1_ratio).fit(X, y)
    assert model_objective(model, X, y) == pytest.approx(model_objective(local, X, y), rel=1e-6)


def test_parquet_to_summary_and_predictions(client, tmp_path):
    X, y = random_problem(1, 6000, 3, 2)
    whole = pd.DataFrame(X, columns=list("abc")).assign(y=np.array(["no", "yes"])[y])
    for place in range(3):
        whole[2000 * place : 2000 * (place + 1)].to_parquet(tmp_path / f"{place}.parquet")
    frame = dd.read_parquet(tmp_path)
    lazy, local = [(data[list("abc")], data["y"]) for data in (frame, whole)]
    model = fc.LogisticRegression(C=np.inf).fit(*lazy)
    assert_as_in_memory(model, X, y)
    np.testing.assert_allclose(model.summary(*lazy).std_err, model.summary(*local).std_err)
    expected = expit(X @ model.coef_[0] + model.intercept_)
    np.testing.assert_allclose(model.predict_proba(lazy[0]).compute()[:, 1], expected)
    assert model.score(*lazy) == pytest.approx(np.mean((expected > 0.5) == y))


def test_rows_stay_on_their_workers_and_nothing_is_left_behind(client):
    X = da.random.default_rng(0).normal(size=(200_000, 20), chunks=(25_000, 20))
    X, y = dask.persist(X, X[:, 0] + X[:, 1] ** 3 > 0)
    wait([X, y])

    def sent():
        def count(dask_worker):
            return sum(transfer["total"] for transfer in dask_worker.transfer_outgoing_log)

        return sum(client.run(count).values())

    def leftovers():
        def keys(dask_scheduler):
            return [key for key in dask_scheduler.tasks if "fastcvx" in str(key)]

        return client.run_on_scheduler(keys)

    before = sent()
    model = fc.LogisticRegression().fit(X, y)
    assert model.result_.passes <= 15
    assert 0 < sent() - before < X.nbytes / 15  # The warm-up sample is a twentieth.
    deadline = time.monotonic() + 10
    while leftovers() and time.monotonic() < deadline:
        time.sleep(0.02)
    assert leftovers() == []


def test_bad_value_is_named(client):
    X, y = random_problem(2, 12_000, 3, 2)
    X[11_000, 2] = np.nan
    with pytest.raises(ValueError, match=r"^X\[11000, 2\] is NaN"):
        fc.LogisticRegression().fit(*spread(X, y))


def test_worker_dies_during_the_fit(client, tmp_path):
    X, y = random_problem(3, 20_000, 5, 2)
    log = tmp_path / "reads"
    log.touch()

    def die_once(block, block_id=None):
        """On the fourth read of the first chunk, the worker ends as if it were killed."""
        if block_id == (0, 0):
            with open(log, "a") as file:
                file.write(".")
            if log.stat().st_size == 4:
                os._exit(1)
        return block

    held, labels = spread(X, y)
    workers = set(client.run(os.getpid).values())
    model = fc.LogisticRegression().fit(held.map_blocks(die_once, meta=X[:0]), labels)
    assert log.stat().st_size > 4
    assert workers - set(client.run(os.getpid, on_error="ignore").values())
    assert_as_in_memory(model, X, y)
