"""Chunks that pass through this process one at a time, and the spool that keeps them on disk."""

import mmap
import pickle
import tempfile
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from contextvars import copy_context
from functools import partial
from threading import Lock
from typing import Any

from lineal.runtime import progress
from lineal.runtime.errors import LinealError, quoted
from lineal.sources.chunks import Chunks, Item, Result, then, unchanged

Ticket = list[int]  # Where a stored item's pickle and each of its arrays start and end.
_ALIGNMENT = 64
# Passes that remake chunks from one spool before a second is written. Most fits need no more.
_PATIENCE = 8


class Spool:
    """Items in a private file that has no name, so that it goes however the process ends."""

    def __init__(self, cleanup: ExitStack) -> None:
        with _writing():
            self._file = tempfile.TemporaryFile(prefix="lineal-")  # noqa: SIM115
        self._lock, self._end = Lock(), 0
        cleanup.callback(self._close)

    def put(self, item: Any) -> Ticket:
        arrays: list[pickle.PickleBuffer] = []
        shell = pickle.dumps(item, protocol=5, buffer_callback=arrays.append)
        ticket: Ticket = []
        with self._lock, _writing():
            self._end += -self._end % mmap.ALLOCATIONGRANULARITY
            for part in [memoryview(shell), *(array.raw() for array in arrays)]:
                start = self._end + -self._end % _ALIGNMENT if len(part) else self._end
                self._end = self._file.seek(start) + self._file.write(part)
                ticket += [start, self._end]
            self._file.flush()
        return ticket

    def get(self, ticket: Ticket) -> Any:
        """The arrays are mapped, not copied, and leave memory with the item."""
        first, size = ticket[0], ticket[-1] - ticket[0]
        pages = mmap.mmap(self._file.fileno(), size, access=mmap.ACCESS_COPY, offset=first)
        if hasattr(mmap, "MADV_WILLNEED"):
            pages.madvise(mmap.MADV_WILLNEED)
        view, spans = memoryview(pages), zip(ticket[::2], ticket[1::2], strict=True)
        shell, *arrays = (view[start - first : end - first] for start, end in spans)
        return pickle.loads(shell, buffers=arrays)

    def _close(self) -> None:
        with self._lock, suppress(OSError):  # What could not be written is no longer wanted.
            self._file.close()


@contextmanager
def _writing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise LinealError(
            f"Cannot write the spool in {quoted(tempfile.tempdir or 'any folder', 300)}: "
            f"{error.strerror or error}. Set TMPDIR to a folder with room for the rows, or give "
            "a higher memory limit."
        ) from error


def read_ahead(items: Iterable[Item]) -> Generator[Item, None, None]:
    """The items, each made on another thread while the one before it is in use."""
    waiting, end = iter(items), object()
    fetch = partial(copy_context().run, next, waiting, end)
    with ThreadPoolExecutor(1, thread_name_prefix="lineal-read") as reader:
        coming = reader.submit(fetch)
        while (item := coming.result()) is not end:
            coming = reader.submit(fetch)
            yield item  # type: ignore[misc]


class Stream(Chunks[Item]):
    """function(item) for each item of `read()`. `cleanup` ends the life of any spool.

    `spooled` says that `read()` takes its items from a spool, and so costs little.
    """

    pass_cost = 10

    def __init__(
        self,
        read: Callable[[], Generator[Any, None, None]],
        cleanup: ExitStack,
        function: Callable[[Any], Item] = unchanged,
        spooled: bool = False,
    ) -> None:
        self._read, self._cleanup, self._function, self._spooled = read, cleanup, function, spooled

    def map(self, function: Callable[[Item], Result]) -> Generator[Result, None, None]:
        with closing(self._read()) as items:
            for count, item in enumerate(items, 1):
                progress.report("Reading, chunk", count)
                yield function(self._function(item))

    def derive(self, function: Callable[[Item], Result], keep: bool = False) -> "Stream[Result]":
        if not keep:
            work = partial(then, self._function, function)
            return Stream(self._read, self._cleanup, work, self._spooled)
        kept = Kept(partial(self.map, function), self._cleanup, _PATIENCE * self._spooled)
        return Stream(kept.read, self._cleanup, spooled=True)


class Kept:
    """Items that are spooled as a whole pass makes them. Later passes only read.

    For the first few passes, as many as `patience`, they are only made.
    """

    def __init__(
        self, make: Callable[[], Generator[Any, None, None]], cleanup: ExitStack, patience: int
    ) -> None:
        self._make, self._spool, self._patience = make, Spool(cleanup), patience
        self._tickets: list[Ticket] | None = None

    def read(self) -> Generator[Any, None, None]:
        if self._patience:
            self._patience -= 1
            return read_ahead(self._make())
        if self._tickets is None:
            return self._make_and_keep()
        return read_ahead(map(self._spool.get, self._tickets))

    def _make_and_keep(self) -> Generator[Any, None, None]:
        tickets = []
        with closing(self._make()) as items:
            for item in items:
                tickets.append(self._spool.put(item))
                yield item
        self._tickets = tickets
