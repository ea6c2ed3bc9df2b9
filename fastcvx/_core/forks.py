"""Keep a fork away from the moments when another thread holds a lock that the child will need."""

# These add fork hooks that take locks. Hooks run from the last added, so ours, which may wait for
# an import, runs before them. The first two also cannot be imported once the main thread has
# ended, and scikit-learn needs them.
import concurrent.futures.process
import concurrent.futures.thread  # noqa: F401
import importlib
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

# No import takes this long, unless it waits for the very thread that forks.
LONGEST_WAIT_SECONDS = 30

lock = threading.Condition()
"""Held across each fork. It guards steps that are short and wait for nothing."""
_busy: list[int] = []


@contextmanager
def postponed() -> Iterator[None]:
    """Make other threads' forks wait for the block. Such blocks do not wait for each other."""
    with lock:
        _busy.append(threading.get_ident())
    try:
        yield
    finally:
        with lock:
            _busy.remove(threading.get_ident())
            lock.notify_all()


def load(module: str) -> ModuleType:
    """Import `module`. A child that was forked halfway through would hang on the module's lock."""
    with postponed():
        return importlib.import_module(module)


def _before() -> None:
    lock.acquire()
    lock.wait_for(lambda: set(_busy) <= {threading.get_ident()}, LONGEST_WAIT_SECONDS)


def _in_child() -> None:
    global lock
    lock = threading.Condition()
    _busy[:] = [thread for thread in _busy if thread == threading.get_ident()]


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before, after_in_parent=lambda: lock.release(), after_in_child=_in_child
    )
