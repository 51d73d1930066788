"""One pool of threads for the whole process, shared by every fit that is running."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from threading import Lock
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

Item = TypeVar("Item")
Result = TypeVar("Result")

_limit: ContextVar[int | None] = ContextVar("lineal_threads", default=None)


class _Process:
    """State that a forked child must not inherit: the parent's threads do not exist there."""

    def __init__(self) -> None:
        self.lock = Lock()
        self.callers = 0
        self.blas_holders = 0
        self.blas_limit: Any = None
        self.blas: dict[bool, Any] = {}

    @cached_property
    def pool(self) -> "ThreadPoolExecutor":
        from concurrent.futures import ThreadPoolExecutor

        return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="lineal")

    def find_blas(self) -> Any:
        from threadpoolctl import ThreadpoolController

        # The search takes milliseconds, and SciPy brings a second BLAS when it is imported.
        with_scipy = "scipy.linalg" in sys.modules
        if with_scipy not in self.blas:
            self.blas[with_scipy] = ThreadpoolController().select(user_api="blas")
        return self.blas[with_scipy]


_process = _Process()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_process.__dict__.clear)
    os.register_at_fork(after_in_child=lambda: _Process.__init__(_process))


def available() -> int:
    """How many threads a fit may use."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    share = os.environ.get("OMP_NUM_THREADS", "")  # joblib and Dask set it in their workers.
    processes = sys.modules.get("multiprocessing")
    if (asked := _limit.get()) is None and share.isdigit():
        asked = int(share)
    elif asked is None and processes and processes.parent_process():
        asked = 1  # A worker's siblings are using the other cores.
    return max(1, min(cores or 1, asked or sys.maxsize))


@contextmanager
def limited(threads: int | None) -> Iterator[None]:
    """Use at most this many threads within the block. None changes nothing."""
    token = _limit.set(threads or _limit.get())
    try:
        yield
    finally:
        _limit.reset(token)


@contextmanager
def serial_blas() -> Iterator[None]:
    """Hold BLAS to one thread. Its idle threads spin, and would take cores from ours."""
    with _process.lock:
        if not _process.blas_holders:
            _process.blas_limit = _process.find_blas().limit(limits=1)
        _process.blas_holders += 1
    try:
        yield
    finally:
        with _process.lock:
            _process.blas_holders -= 1
            if not _process.blas_holders:
                _process.blas_limit.restore_original_limits()


def parallel_map(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """function(item) for each item, in order, on this thread and any that are spare."""
    if len(items) < 2 or (threads := available()) == 1:
        return [function(item) for item in items]
    results: list[Any] = [None] * len(items)
    waiting = iter(range(len(items)))
    floating_errors: Any = np.geterr()

    def work() -> None:
        with limited(1), np.errstate(**floating_errors):
            try:
                for index in waiting:
                    results[index] = function(items[index])
            finally:
                list(waiting)  # After an error or an interrupt, nobody starts another item.

    with _process.lock:
        _process.callers += 1
        spare = min(threads // _process.callers, len(items)) - 1
        helpers = [_process.pool.submit(work) for _ in range(spare)]
    try:
        work()
        for helper in helpers:
            if not helper.cancel():
                helper.result()
    finally:
        with _process.lock:
            _process.callers -= 1
    return results


def ranges(rows: int, parts: int) -> list[slice]:
    """Nearly equal ranges that cover the rows."""
    parts = max(1, min(parts, rows))
    return [slice(rows * k // parts, rows * (k + 1) // parts) for k in range(parts)]
