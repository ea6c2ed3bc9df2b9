"""Hold BLAS at one thread: its results change with the count, and its idle threads spin.

MKL and the OpenMP builds of OpenBLAS have a limit for each thread that calls them. The other
libraries have one for the whole process, which only the last hold to end may restore.
"""

import functools
from typing import Any

from fastcvx._core import forks

Counts = list[tuple[Any, int]]

_holds: set["Hold"] = set()
_process_counts: Counts = []


@functools.cache
def _libraries() -> tuple[list[Any], list[Any]]:
    """Those with a limit for each thread, and those with one for the process."""
    with forks.postponed():
        import scipy.linalg  # noqa: F401  (loads scipy's own BLAS, so that the scan finds it)
        from threadpoolctl import ThreadpoolController

        found = ThreadpoolController().select(user_api="blas").lib_controllers
    own = [
        library
        for library in found
        if library.internal_api == "mkl"
        or (library.internal_api == "openblas" and library.threading_layer == "openmp")
    ]
    return own, [library for library in found if library not in own]


def _set(library: Any, count: int) -> None:
    # threadpoolctl lets one Python thread own OpenBLAS's setting, and ignores calls from others.
    # A hold may begin on one thread and end on another, so it neither heeds nor keeps ownership.
    disown = getattr(library, "clear_controlling_thread", lambda force: None)
    disown(force=True)
    library.set_num_threads(count)
    disown(force=True)


def _limit(libraries: list[Any], saved: Counts) -> None:
    for library in libraries:
        if (count := library.get_num_threads()) != 1:
            saved.append((library, count))
            _set(library, 1)


def _restore(saved: Counts) -> None:
    while saved:
        _set(*saved.pop())


def limit_this_thread() -> None:
    """For a thread of the pool, which works only while its caller has a `Hold`."""
    own = _libraries()[0]
    with forks.lock:
        _limit(own, [])


class Hold:
    """One call's claim. `release` undoes as much of `take` as ran before an interrupt."""

    def __init__(self) -> None:
        self._counts: Counts = []

    def take(self) -> None:
        own, shared = _libraries()
        with forks.lock:
            _holds.add(self)
            _limit(own, self._counts)
            if len(_holds) == 1:
                _limit(shared, _process_counts)

    def release(self) -> None:
        with forks.lock:
            _holds.discard(self)
            _restore(self._counts)
            if not _holds:
                _restore(_process_counts)


def _in_child() -> None:
    _holds.clear()
    _restore(_process_counts)


forks.at_fork(after_in_child=_in_child)
