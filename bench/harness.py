"""Time one contender in a process of its own, so that thread pools do not meet."""

import os
import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "fastcvx-bench")
# These pin OpenBLAS to an older kernel, which would slow the peers that live in BLAS.
BLAS_PINS = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
ROUNDS = 4  # A warm-up and the best of three.
MIN_SECONDS = 0.7  # Quick calls are repeated for this long.
MAX_SECONDS = 5.0  # No round starts after this long: warming up no longer matters.


@dataclass
class Job:
    """A call to time, with its inputs already in memory.

    Attributes
    ----------
    run : callable
        The call that users make.
    check : callable
        Untimed. Takes the output of `run`, asserts that it is right, and returns figures to store
        beside the time, such as ``objective`` and ``passes``.
    warm_up : callable, optional
        A cheap call that pays for compilation, for a `run` too slow to repeat.
    clock : callable, optional
        Takes the output of `run` and returns its seconds, for a program that times itself.
    """

    run: Callable[[], Any]
    check: Callable[[Any], dict[str, Any]]
    warm_up: Callable[[], Any] | None = None
    clock: Callable[[Any], float] | None = None


def measure(make_job, *args, home=None, **kwargs):
    """Time ``make_job(*args, **kwargs)`` in a new process; return its figures and ``seconds``."""
    return isolated(_measured, make_job, args, kwargs, home=home)


def python_of(home):
    """The interpreter of one of the environments that scripts/peer-envs makes, or a skip."""
    if not (python := CACHE / "envs" / home / "bin" / "python").exists():
        import pytest  # Not every environment has it.

        pytest.skip(f"{home} needs an environment of its own: run scripts/peer-envs")
    return python


def isolated(function, *args, timeout=None, home=None):
    """``function(*args)`` in a new process, of the environment `home` if one is named.

    `function` must be importable by name.
    """
    python = python_of(home) if home else sys.executable
    environment = {key: value for key, value in os.environ.items() if key not in BLAS_PINS}
    with tempfile.TemporaryDirectory() as folder:
        mailbox = Path(folder, "call.pickle")
        mailbox.write_bytes(pickle.dumps((function, args)))
        command = [python, "-c", "from bench.harness import _serve; _serve()", mailbox]
        subprocess.run(command, cwd=ROOT, env=environment, check=True, timeout=timeout)
        return pickle.loads(mailbox.read_bytes())


def _serve():
    mailbox = Path(sys.argv[1])
    function, args = pickle.loads(mailbox.read_bytes())
    mailbox.write_bytes(pickle.dumps(function(*args)))


def _measured(make_job, args, kwargs):
    return best_time(make_job(*args, **kwargs))


def best_time(job, min_seconds=MIN_SECONDS, max_seconds=MAX_SECONDS):
    """`measure`, in this process."""
    if job.warm_up:
        job.warm_up()
    times, spent = [], 0.0
    while spent < (max_seconds if len(times) < ROUNDS else min_seconds):
        output = None  # Freeing the last output is not part of the call.
        start = time.perf_counter()
        output = job.run()
        elapsed = time.perf_counter() - start
        times.append(job.clock(output) if job.clock else elapsed)
        spent += elapsed
    return {"seconds": min(times), **job.check(output)}
