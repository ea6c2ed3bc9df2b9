"""Run blocks of work on threads, with results that do not depend on how many there are.

Blocks are cut from the shape of the job alone and their results are combined in block order.
OpenMP is not used because libgomp hangs in a forked child; this pool is replaced at a fork.
"""

import functools
import itertools
import numbers
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

Block = TypeVar("Block")
Out = TypeVar("Out")

# Work is counted in multiply-adds on streamed data, about 0.25 ns each. Waking a thread takes
# about 50 µs, so a block is worth handing over from about 100 µs.
MIN_BLOCK_WORK = 400_000
# Ctrl-C is seen between blocks, so none may take much more than 0.1 s.
MAX_BLOCK_WORK = 200_000_000

_threads: ContextVar[int] = ContextVar("fastcvx_threads", default=1)
_abandoned: ContextVar[Callable[[], bool]] = ContextVar("fastcvx_abandoned", default=bool)


@functools.cache
def _cores() -> int:
    import joblib

    return int(joblib.cpu_count())


def thread_count(n_jobs: int | None) -> int:
    """Threads for `n_jobs`. None is every usable core, within OMP_NUM_THREADS, which joblib sets
    in its workers; -1 is the same and -2 is one fewer."""
    if n_jobs is not None and (not isinstance(n_jobs, numbers.Integral) or n_jobs == 0):
        raise ValueError(f"n_jobs must be None or a non-zero integer, not {n_jobs!r}")
    if n_jobs is not None and n_jobs > 0:
        return min(int(n_jobs), _cores())
    cap = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]
    usable = min(_cores(), int(cap)) if cap.isdecimal() else _cores()
    return max(1, usable + 1 + int(n_jobs or -1))


@functools.cache
def _blas_libraries() -> list[Any]:
    import scipy.linalg  # noqa: F401  (loads scipy's own BLAS, so that the scan finds it)
    from threadpoolctl import ThreadpoolController

    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


def _set_blas_threads(library: Any, count: int) -> None:
    # threadpoolctl lets one Python thread own OpenBLAS's setting, and ignores calls from others.
    # A hold may begin on one thread and end on another, so it neither heeds nor keeps ownership.
    disown = getattr(library, "clear_controlling_thread", lambda force: None)
    disown(force=True)
    library.set_num_threads(count)
    disown(force=True)


class _Shared:
    """The process's pool, and a counted hold that keeps BLAS at one thread.

    BLAS results change with its thread count, and its idle threads spin on our cores.
    """

    def __init__(self) -> None:
        self.saved: list[tuple[Any, int]] = []
        self.reset()

    def reset(self) -> None:
        self.pool = ThreadPoolExecutor(os.cpu_count() or 1, thread_name_prefix="fastcvx")
        self.lock = threading.Lock()
        self.holders: set[object] = set()
        self._restore_blas()

    def hold_blas(self, holder: object) -> None:
        with self.lock:
            self.holders.add(holder)
            if len(self.holders) == 1:
                counts = [(library, library.get_num_threads()) for library in _blas_libraries()]
                self.saved = [(library, count) for library, count in counts if count != 1]
                for library, _ in self.saved:
                    _set_blas_threads(library, 1)

    def release_blas(self, holder: object) -> None:
        with self.lock:
            self.holders.discard(holder)
            if not self.holders:
                self._restore_blas()

    def _restore_blas(self) -> None:
        for library, count in self.saved:
            _set_blas_threads(library, count)
        self.saved = []


_shared = _Shared()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_shared.reset)


@contextmanager
def using(n_jobs: int | None) -> Iterator[None]:
    """Let `map_blocks` use `n_jobs` threads, and hold BLAS at one. Outside, blocks run serially."""
    token, holder = _threads.set(thread_count(n_jobs)), object()
    try:
        _shared.hold_blas(holder)
        yield
    finally:
        _shared.release_blas(holder)
        _threads.reset(token)


def split(items: int, work: float, overhead: float = 0) -> list[tuple[int, int]]:
    """Cut ``range(items)`` into (start, stop) blocks.

    `work` is the cost of the whole job and `overhead` the cost that each block adds, such as
    clearing and adding up its own gradient. The count is a power of two, to share out evenly, and
    past two it grows as the square root of the work, to keep the fixed costs small.
    """
    if work < 2 * MIN_BLOCK_WORK:
        return [(0, items)]
    affordable = work / (MIN_BLOCK_WORK + 4 * overhead)
    count = max(min(affordable, (2 * affordable) ** 0.5, 64), 2 * work / MAX_BLOCK_WORK, 1)
    blocks = max(1, min(1 << int(count).bit_length() - 1, items))
    return [(items * i // blocks, items * (i + 1) // blocks) for i in range(blocks)]


def checkpoint() -> None:
    """End a long block on a helper thread once its job has failed or been interrupted."""
    if _abandoned.get()():
        raise CancelledError


def map_blocks(function: Callable[[Block], Out], blocks: Sequence[Block]) -> list[Out]:
    """``[function(block) for block in blocks]``, on threads. `function` should release the GIL."""
    helpers = min(_threads.get(), len(blocks)) - 1
    results: list[Any] = [None] * len(blocks)
    if helpers <= 0:
        for index, block in enumerate(blocks):
            checkpoint()
            results[index] = function(block)
        return results
    tickets = itertools.count()
    stopped = False

    def work() -> None:
        while not stopped and (index := next(tickets)) < len(blocks):
            results[index] = function(blocks[index])

    def assist() -> None:
        _abandoned.set(lambda: stopped)
        work()

    futures = [_shared.pool.submit(assist) for _ in range(helpers)]
    token = _threads.set(1)  # A block that has blocks of its own runs them serially.
    try:
        work()
        while futures:
            if not futures[-1].cancel():
                futures[-1].result()
            futures.pop()
    finally:
        stopped = True
        _threads.reset(token)
        if futures:
            wait([future for future in futures if not future.cancel()])
    return results


def sum_blocks(function: Callable[[Block], Any], blocks: Sequence[Block]) -> Any:
    """The sum of ``function(block)`` in block order, added in place into the first result.

    Blocks run in waves, so that few results are held at once.
    """
    if len(blocks) == 1:
        checkpoint()
        return function(blocks[0])
    wave = 8 * _threads.get()
    total = None
    for first in range(0, len(blocks), wave):
        for part in map_blocks(function, blocks[first : first + wave]):
            if total is None:
                total = part
            else:
                total += part
    return total
