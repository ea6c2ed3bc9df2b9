"""Run blocks of work on threads, with results that do not depend on how many there are.

Blocks are cut from the shape of the job alone and their results are combined in block order.
OpenMP is not used because libgomp hangs in a forked child; this pool is replaced at a fork.
"""

import _thread
import functools
import itertools
import mmap
import numbers
import os
import queue
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, suppress
from contextvars import ContextVar
from typing import Any, TypeVar

from fastcvx._core import blas, forks

Block = TypeVar("Block")
Out = TypeVar("Out")

# Work is counted in multiply-adds on streamed data, about 0.25 ns each. Waking a thread takes
# about 50 µs, so a block is worth handing over from about 100 µs.
MIN_BLOCK_WORK = 400_000
# Ctrl-C is seen between blocks, so none may take much more than 0.1 s.
MAX_BLOCK_WORK = 200_000_000
# More blocks than this share out no better, even among many cores.
MAX_SHARED_BLOCKS = 64
# A block does this many times the work that it adds, so that cutting costs at most a quarter.
WORK_PER_OVERHEAD = 4
# With this many blocks for each thread, little time is lost waiting for the last of a wave.
WAVE_BLOCKS = 8
# A thread maps a stack (8 MB), a heap (64 MB) and a buffer in each of two OpenBLAS copies (32 MB).
# OpenBLAS retries for ever if its buffer is refused, so no thread starts without room for them.
THREAD_BYTES = 160 * 2**20

_threads: ContextVar[int] = ContextVar("fastcvx_threads", default=1)
_abandoned: ContextVar[Callable[[], int]] = ContextVar("fastcvx_abandoned", default=bool)


@functools.cache
def _cores() -> int:
    with forks.postponed():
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


class _Seat:
    """A place for one helper thread in a job."""

    def __init__(self, task: Callable[[], object]) -> None:
        self.task, self.taken = task, threading.Lock()


class _Pool:
    """Threads that help with whatever job is offered. No job waits for one that has not begun it.

    They are bare threads, because `threading.Thread.start` waits for ever for one that runs out of
    memory as it begins, and `concurrent.futures` refuses work once the main thread has ended.
    """

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._offers: queue.SimpleQueue[_Seat] = queue.SimpleQueue()
        self._started = 0
        self._open: set[_Seat] = set()

    def offer(self, seats: list[_Seat]) -> None:
        with forks.lock:
            self._open.update(seats)
            if (wanted := min(len(self._open), _cores())) > self._started:
                self._grow(wanted)
        for seat in seats[: self._started]:
            self._offers.put(seat)

    def _grow(self, wanted: int) -> None:
        """Start threads, as far as the system allows."""
        with suppress(RuntimeError, MemoryError, OSError), ExitStack() as room:
            while self._started < wanted:
                room.enter_context(mmap.mmap(-1, THREAD_BYTES))
                _thread.start_new_thread(self._serve, ())
                self._started += 1

    def close(self, seats: list[_Seat]) -> None:
        """Wait for the threads that have taken these seats, and let no other take one."""
        for seat in seats:
            with seat.taken:
                seat.task = bool
            self._open.discard(seat)

    def _serve(self) -> None:
        blas.limit_this_thread()
        while True:
            seat = self._offers.get()
            with seat.taken:
                seat.task()


_pool = _Pool()
forks.at_fork(after_in_child=_pool.reset)


class using:
    """Let `map_blocks` use `n_jobs` threads, and hold BLAS at one. Outside, blocks run serially."""

    def __init__(self, n_jobs: int | None) -> None:
        self._count, self._hold = thread_count(n_jobs), blas.Hold()

    def __enter__(self) -> None:
        self._token = _threads.set(self._count)
        try:
            self._hold.take()
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *error: object) -> None:
        self._hold.release()
        _threads.reset(self._token)


def split(items: int, work: float, overhead: float = 0) -> list[tuple[int, int]]:
    """Cut ``range(items)`` into (start, stop) blocks.

    `work` is the cost of the whole job and `overhead` the cost that each block adds, such as
    clearing and adding up its own gradient. The count is a power of two, to share out evenly, and
    past two it grows as the square root of the work, to keep the fixed costs small.
    """
    if work < 2 * MIN_BLOCK_WORK:
        return [(0, items)]
    affordable = work / (MIN_BLOCK_WORK + WORK_PER_OVERHEAD * overhead)
    shared = min(affordable, (2 * affordable) ** 0.5, MAX_SHARED_BLOCKS)
    count = max(shared, 2 * work / MAX_BLOCK_WORK, 1)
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
    errors: list[BaseException] = []

    def work() -> None:
        while not errors and (index := next(tickets)) < len(blocks):
            results[index] = function(blocks[index])

    def assist() -> None:
        try:
            _abandoned.set(errors.__len__)
            work()
        except BaseException as error:
            errors.append(error)
        finally:
            _abandoned.set(bool)

    seats = [_Seat(assist) for _ in range(helpers)]
    token = _threads.set(1)  # A block that has blocks of its own runs them serially.
    try:
        _pool.offer(seats)
        work()
        _pool.close(seats)
        if errors:
            raise errors[0]
    except BaseException:
        errors.append(CancelledError())
        _pool.close(seats)
        errors.clear()  # Their tracebacks hold this frame, and with it the data.
        raise
    finally:
        _threads.reset(token)
    return results


def sum_blocks(function: Callable[[Block], Any], blocks: Sequence[Block]) -> Any:
    """The sum of ``function(block)`` in block order, added in place into the first result.

    Blocks run in waves, so that few results are held at once.
    """
    if len(blocks) == 1:
        checkpoint()
        return function(blocks[0])
    wave = WAVE_BLOCKS * _threads.get()
    total = None
    for first in range(0, len(blocks), wave):
        for part in map_blocks(function, blocks[first : first + wave]):
            if total is None:
                total = part
            else:
                total += part
    return total
