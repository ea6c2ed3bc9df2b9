"""Every estimator as a guest in someone else's process."""

import _thread
import gc
import io
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from threadpoolctl import threadpool_info

import fastcvx as fc
from fastcvx._core import blas, threads
from fastcvx.solvers import progress


def rows(count, columns, classes, sparse=False):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(count, columns))
    if sparse:
        X = sp.csr_array(X * (rng.random(X.shape) < 0.05))
    noise = rng.gumbel(size=(count, classes))
    return X, (X @ rng.normal(size=(columns, classes)) / 3 + noise).argmax(axis=1)


def words(count):
    images, strings, _ = fc.datasets.load_ocr_letters()
    step = len(images) // count
    return images[::step], strings[::step]


def tagged(count):
    rng = np.random.default_rng(0)
    tokens = rng.zipf(1.2, (count, 12)) % 5000
    X = [[{"word": str(token), "end": str(token % 10)} for token in row] for row in tokens]
    return X, ((tokens + (rng.random(tokens.shape) < 0.2)) % 5).tolist()


# Each is large enough to be cut into several blocks.
CASES = {
    "logistic": (fc.LogisticRegression(), rows, (60_000, 20, 2)),
    "multinomial": (fc.LogisticRegression(), rows, (8_000, 30, 6)),
    "sparse l1": (fc.LogisticRegression(l1_ratio=1), rows, (1_500, 1_500, 2, True)),
    "sgd": (fc.LogisticRegression(solver="sgd"), rows, (40_000, 20, 2)),
    "cv": (fc.LogisticRegressionCV(Cs=3, cv=3), rows, (10_000, 20, 2)),
    "svc": (fc.LinearSVC(), rows, (12_000, 40, 2)),
    "chain svm": (fc.ChainSVM(), words, (300,)),
    "chain crf": (fc.ChainCRF(C=0.1, tol=1e-2), words, (300,)),
    "dict crf": (fc.ChainCRF(all_possible_states=False), tagged, (500,)),
}
each_case = pytest.mark.parametrize("case", CASES)


def prepare(case, **settings):
    model, make, shape = CASES[case]
    return clone(model).set_params(**settings), *make(*shape)


def fingerprint(model, X, y):
    model = clone(model).fit(X, y)
    coef = model.coef_.toarray() if sp.issparse(model.coef_) else model.coef_
    predict = getattr(model, "predict_proba", None) or getattr(model, "predict_marginals", None)
    soft = np.concatenate(predict(X)).tobytes() if predict else None
    return coef.tobytes(), model.result_.fun, model.result_.gap, list(model.predict(X)), soft


def process_state():
    blas = [
        library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"
    ]
    return blas, np.geterr(), np.random.get_state()[1].tobytes(), dict(os.environ)  # noqa: NPY002


@each_case
def test_the_same_bits_for_any_n_jobs_and_from_several_threads(case):
    model, X, y = prepare(case, n_jobs=1)
    expected, before = fingerprint(model, X, y), process_state()
    models = [clone(model).set_params(n_jobs=n_jobs) for n_jobs in (2, None, 3)]
    with ThreadPoolExecutor(3) as pool:
        assert all(found == expected for found in pool.map(lambda m: fingerprint(m, X, y), models))
    assert process_state() == before


def refit_and_compare(expected):
    sys.exit(any(fingerprint(*prepare(case, n_jobs=2)) != expected[case] for case in expected))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning", "ignore:.*fork.*:RuntimeWarning")
def test_fit_fork_and_fit_again():
    cases = "logistic", "cv", "svc", "chain svm", "chain crf"
    expected = {case: fingerprint(*prepare(case, n_jobs=2)) for case in cases}
    child = multiprocessing.get_context("fork").Process(target=refit_and_compare, args=[expected])
    child.start()
    child.join(120)
    child.kill()
    assert child.exitcode == 0


PRELUDE = """
import os, signal, sys, threading, time
import numpy as np
import fastcvx as fc

rng = np.random.default_rng(0)
X = rng.normal(size=(60_000, 20))
y = X[:, 0] + rng.logistic(size=len(X)) > 0

def fit(rows=None, **settings):
    return fc.LogisticRegression(**settings).fit(X[:rows], y[:rows]).coef_.tobytes()
"""


def output_of(program):
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", PRELUDE + program]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    return done.stdout + done.stderr


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
def test_a_fork_while_other_threads_import_and_fit():
    program = """
def keep_fitting():
    while not done:
        fit(200), fit(200, l1_ratio=1)

done = False
for _ in range(4):
    threading.Thread(target=keep_fitting).start()
failures = 0
for _ in range(20):
    time.sleep(0.02)
    if not (child := os.fork()):
        signal.alarm(20)
        os._exit(not (fit(200) and fit(200, l1_ratio=1)))
    if failures := os.waitpid(child, 0)[1]:
        break
done = True
print(failures)
"""
    assert output_of(program) == "0\n"


def test_a_first_fit_after_the_main_thread_has_returned():
    program = """
def late():
    threading.main_thread().join()
    print(fit(n_jobs=2) == fit(n_jobs=1))

threading.Thread(target=late).start()
"""
    assert output_of(program) == "True\n"


@pytest.mark.skipif(sys.platform != "linux", reason="reads the size of the process from /proc")
@pytest.mark.skipif("asan" in os.environ.get("LD_PRELOAD", ""), reason="it maps its own memory")
def test_a_cap_on_memory_that_leaves_no_room_for_a_thread():
    program = """
import resource
expected = fit(n_jobs=1)
size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
for megabytes in (6, 24):
    resource.setrlimit(resource.RLIMIT_AS, (size + megabytes * 2**20, -1))
    print(all(fit(n_jobs=2) == expected for _ in range(10)))
"""
    assert output_of(program) == "True\nTrue\n"


@pytest.mark.parametrize("failure", [RuntimeError, MemoryError, None])
def test_worker_threads_that_cannot_start_or_die_at_once(failure, monkeypatch):
    def start(*_):
        if failure:
            raise failure

    model, X, y = prepare("logistic", n_jobs=2)
    expected = fingerprint(model, X, y)
    monkeypatch.setattr(threads, "_pool", threads._Pool())
    monkeypatch.setattr(_thread, "start_new_thread", start)
    assert fingerprint(model, X, y) == expected


class LimitForEachThread(threading.local):
    count = 4

    def get_num_threads(self):
        return self.count

    def set_num_threads(self, count):
        self.count = count


@pytest.mark.skipif(threads.thread_count(2) < 2, reason="needs two cores")
def test_a_blas_with_a_limit_for_each_thread(monkeypatch):
    library, all_inside = LimitForEachThread(), threading.Barrier(2, timeout=60)
    monkeypatch.setattr(blas, "_libraries", lambda: ([library], []))
    monkeypatch.setattr(threads, "_pool", threads._Pool())

    def count(_):
        all_inside.wait()
        return library.count

    def call(_):
        with threads.using(1):
            inside = count(None)
        return inside, library.count

    with threads.using(2):
        assert threads.map_blocks(count, range(2)) == [1, 1]
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(call, range(2))) == [(1, 4), (1, 4)]
    assert library.count == 4


def test_a_parallel_search_shares_the_cores():
    def threads_in_worker(model, X, y):
        return threads.thread_count(model.n_jobs)

    search = GridSearchCV(
        fc.LogisticRegression(), {"C": [1]}, scoring=threads_in_worker, cv=2, n_jobs=2
    )
    assert search.fit(*rows(100, 3, 2)).best_score_ <= max(1, threads.thread_count(None) // 2)


@pytest.fixture
def _ctrl_c():
    """A job started in the background inherits an ignored SIGINT."""
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, earlier)


@pytest.mark.usefixtures("_ctrl_c")
@pytest.mark.parametrize("case", [case for case in CASES if case != "sgd"])
def test_an_interrupted_refit_leaves_the_earlier_model(case, monkeypatch):
    model, X, y = prepare(case)
    before, state = vars(model.fit(X[:40], y[:40])).copy(), process_state()
    predictions = list(model.predict(X[:5]))
    show, sent = progress.Progress.show, threading.Lock()

    def interrupt_once(*arguments):
        if sent.acquire(blocking=False):
            _thread.interrupt_main()
            time.sleep(0.01)
        show(*arguments)

    monkeypatch.setattr(progress.Progress, "show", interrupt_once)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y)
    assert vars(model).keys() == before.keys()
    assert all(vars(model)[name] is value for name, value in before.items())
    assert list(model.predict(X[:5])) == predictions
    assert process_state() == state


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize("case", ["logistic", "svc", "chain svm", "chain crf"])
@pytest.mark.parametrize(
    ("stream", "verbose", "wait", "shown"),
    [
        (Terminal, None, 0, True),
        (Terminal, None, 60, False),
        (Terminal, False, 0, False),
        (io.StringIO, None, 0, False),
        (io.StringIO, True, 60, True),
    ],
)
def test_the_progress_bar(case, stream, verbose, wait, shown, monkeypatch):
    model, X, y = prepare(case, verbose=verbose)
    monkeypatch.setattr(progress, "QUIET_SECONDS", wait)
    monkeypatch.setattr(sys, "stderr", stream())
    model.fit(X[:30], y[:30])
    assert ("gap" in sys.stderr.getvalue()) == shown


@pytest.mark.parametrize("case", ["logistic", "sparse l1", "svc", "chain svm", "chain crf"])
def test_repeated_fits_keep_no_memory(case):
    model, X, y = prepare(case)
    X, y = (X[:3], y[:3]) if "chain" in case else (X[:30], y[:30])

    def memory_after(fits):
        for _ in range(fits):
            model.fit(X, y).predict(X)
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        warm = memory_after(10)  # Python and numpy fill free lists of their own.
        assert memory_after(20) - warm < 30_000
    finally:
        tracemalloc.stop()


def test_the_data_is_released_without_the_cycle_collector():
    X, y = rows(200, 3, 2)
    gc.disable()
    try:
        for model in (fc.LogisticRegression(), fc.LogisticRegression(l1_ratio=1), fc.LinearSVC()):
            references = sys.getrefcount(X)
            model.fit(X, y)
            assert sys.getrefcount(X) == references
    finally:
        gc.enable()
