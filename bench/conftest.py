"""Two kinds of benchmark: `regression` times fastcvx alone, `compare` times it against peers."""

import pytest

from bench import report

ROWS = pytest.StashKey[dict]()


def pytest_addoption(parser):
    parser.addoption("--peers", action="store_true", help="run the peer comparisons, and only them")
    parser.addoption("--record", action="store_true", help="store them and update the manual")


def pytest_configure(config):
    config.stash[ROWS] = {}


def pytest_collection_modifyitems(config, items):
    peers = config.getoption("--peers")
    items[:] = [item for item in items if ("compare" in item.fixturenames) == peers]


@pytest.fixture
def regression(benchmark):
    """Time a `Job` with pytest-benchmark, store its figures, and cap its pass count."""

    def run(job, max_passes=None):
        if benchmark.enabled:
            job.run()  # A cold first call would cut the number of rounds.
        figures = job.check(benchmark(job.run))
        benchmark.extra_info.update(figures)
        if max_passes is not None:
            assert figures["passes"] <= max_passes
        return figures

    return run


@pytest.fixture
def compare(request):
    """Record `ours` against the fastest of `peers`, and fail if the speed-up is under `target`.

    `ours` and the values of the dict `peers` come from `measure`. Rows of one `group` share a
    table; with ``peer=False`` the other side is a reference, such as fastcvx on one thread.
    `by` names the figure to compare.
    """

    def record(workload, ours, peers, *, target, group, peer=True, by="seconds"):
        fastest = min(peers, key=lambda name: peers[name][by])
        ratio = peers[fastest][by] / ours[by]
        request.config.stash[ROWS][workload] = {
            "group": group,
            "by": by,
            "ratio": ratio,
            "target": target,
            "against": fastest,
            "is_peer": peer,
            "fastcvx": ours,
            "others": peers,
        }
        assert ratio >= target, f"{workload}: {ratio:.2f}× {fastest}, under the target {target}×"

    return record


def pytest_terminal_summary(terminalreporter, config):
    rows = config.stash[ROWS]
    for workload, row in rows.items():
        terminalreporter.section(f"{workload}: {row['ratio']:.3g}× (≥ {row['target']:.3g}×)", "-")
        for name, figures in {"fastcvx": row["fastcvx"], **row["others"]}.items():
            terminalreporter.line(f"{name}: {figures}")
    if rows and config.getoption("--record"):
        report.record(rows)
