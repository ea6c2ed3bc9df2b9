"""Keep a fork away from the moments when another thread holds a lock that the child will need."""

import functools
import importlib
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

# No import takes this long, unless it waits for the very thread that forks.
LONGEST_WAIT_SECONDS = 30

at_fork = getattr(os, "register_at_fork", lambda **hooks: None)  # Windows cannot fork.
lock = threading.RLock()
"""Held across each fork. It guards steps that are short and wait for nothing."""
_changed = threading.Condition(lock)
_busy: list[int] = []


@contextmanager
def postponed() -> Iterator[None]:
    """Make other threads' forks wait for the block. Such blocks do not wait for each other."""
    with lock:
        _busy.append(threading.get_ident())
    try:
        _prepare()
        yield
    finally:
        with lock:
            _busy.remove(threading.get_ident())
            _changed.notify_all()


def load(module: str) -> ModuleType:
    """Import `module`. A child that was forked halfway through would hang on the module's lock."""
    with postponed():
        return importlib.import_module(module)


@functools.cache
def _prepare() -> None:
    """Load what needs care among scikit-learn's imports. `import fastcvx` is too short for them."""
    import logging  # noqa: F401

    # logging's hook takes a lock that imports need. The last hook added runs first.
    at_fork(before=_wait)
    for module in ("concurrent.futures.thread", "concurrent.futures.process"):
        try:
            importlib.import_module(module)
        except RuntimeError:
            # The main thread has ended, so Python refuses their exit hooks. Those are due now.
            refusing = vars(threading)["_register_atexit"]
            vars(threading)["_register_atexit"] = lambda hook: hook()
            try:
                importlib.import_module(module)
            finally:
                vars(threading)["_register_atexit"] = refusing


def _wait() -> None:
    with lock:
        _changed.wait_for(lambda: set(_busy) <= {threading.get_ident()}, LONGEST_WAIT_SECONDS)


def _before() -> None:
    lock.acquire()
    _wait()


def _in_child() -> None:
    global lock, _changed
    lock = threading.RLock()
    _changed = threading.Condition(lock)
    _busy[:] = [thread for thread in _busy if thread == threading.get_ident()]


at_fork(before=_before, after_in_parent=lambda: lock.release(), after_in_child=_in_child)
