"""Chunks that stay on Dask's workers. Functions travel to them, and only results come back."""

import operator
import pickle
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from copy import deepcopy
from functools import partial, reduce
from typing import Any
from uuid import uuid4

from lineal.runtime import threads
from lineal.runtime.errors import LinealError, import_extra, quoted
from lineal.sources.chunks import Chunks, Item, Result, then, unchanged
from lineal.sources.stream import Spool, Stream, read_ahead

_FAN_IN = 16  # The most results that one task, or the driver, adds up.
_WINDOW = 64  # The most results that the driver fetches at once.
_CONNECT_SECONDS = 10


def connect(scheduler: str | None, cleanup: ExitStack) -> Any:
    """A client of that address, or else the user's current client, or else None."""
    if scheduler is None:
        try:
            return sys.modules["distributed"].Client.current()
        except (KeyError, ValueError):
            return None
    distributed = import_extra("distributed", "dask")
    if not scheduler.strip():
        raise LinealError("scheduler must be an address, such as tcp://127.0.0.1:8786.")
    try:
        client = distributed.Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise LinealError(
            f"Cannot reach a Dask scheduler at {quoted(scheduler, 300)}: {error}."
        ) from error
    cleanup.callback(client.close)
    return client


def on_dask(
    load: Callable[[int, Any], Item], parts: Sequence[Any], client: Any, cleanup: ExitStack
) -> Chunks[Item]:
    """load(number, part) for each part, which may hold delayed values. Each is computed once.

    Without a client, Dask's threads compute the parts into a spool, so that they need not fit in
    memory together.
    """
    dask = import_extra("dask", "dask")
    if client is not None:
        numbered = client.compute([dask.delayed(pair) for pair in enumerate(parts)])
        inputs = Remote[Any](client, cleanup, _owned(numbered, cleanup))
        return inputs.derive(partial(_spread, load), keep=True)
    spool = Spool(cleanup)

    def store(number: int, part: Any) -> Any:
        with threads.limited(1):
            return spool.put(load(number, part))

    tasks = [dask.delayed(store, pure=False)(number, part) for number, part in enumerate(parts)]
    tickets = dask.compute(*tasks, scheduler="threads", num_workers=threads.available())
    return Stream(lambda: read_ahead(map(spool.get, tickets)), cleanup)


def _spread(function: Callable[..., Result], arguments: Sequence[Any]) -> Result:
    return function(*arguments)


class Remote(Chunks[Item]):
    """function(item) for the item of each future. Dask remakes those that a lost worker held."""

    def __init__(
        self,
        client: Any,
        cleanup: ExitStack,
        futures: list[Any],
        function: Callable[[Any], Item] = unchanged,
    ) -> None:
        self._client, self._cleanup = client, cleanup
        self._futures, self._function = futures, function

    def map(self, function: Callable[[Item], Result]) -> Iterator[Result]:
        with ExitStack() as scope:
            futures = _owned(self._each(function), scope)
            for start in range(0, len(futures), _WINDOW):
                yield from self._fetch(futures[start : start + _WINDOW])

    def sum(self, function: Callable[[Item], Result]) -> Result:
        with ExitStack() as scope:
            futures = _owned(self._each(function), scope)
            while len(futures) > _FAN_IN:
                groups = [futures[at : at + _FAN_IN] for at in range(0, len(futures), _FAN_IN)]
                futures = _owned(self._submit(_total, groups), scope)
            return _total(*self._fetch(futures))

    def fold(self, step: Callable[[Result, Item], Result], state: Result) -> Result:
        """The state goes from worker to worker, and the chunks stay where they are."""
        with ExitStack() as scope:
            advance, last = partial(_advance, step, self._function), _Boxed(state)
            for future in self._futures:
                (last,) = _owned(self._submit(advance, [[last, future]]), scope)
            return next(self._fetch([last]))

    def derive(self, function: Callable[[Item], Result], keep: bool = False) -> "Remote[Result]":
        if keep:
            return Remote(self._client, self._cleanup, _owned(self._each(function), self._cleanup))
        both = partial(then, self._function, function)
        return Remote(self._client, self._cleanup, self._futures, both)

    def _each(self, function: Callable[[Item], Any]) -> list[Any]:
        return self._submit(partial(then, self._function, function), [[f] for f in self._futures])

    def _submit(self, function: Callable[..., Any], inputs: list[list[Any]]) -> list[Any]:
        import cloudpickle

        # Pickled once here, the function is plain bytes to the scheduler.
        task, name = partial(_run, cloudpickle.dumps(function)), f"lineal-{uuid4().hex}"
        return self._client.map(task, inputs, key=[(name, at) for at in range(len(inputs))])

    def _fetch(self, futures: list[Any]) -> Iterator[Any]:
        return (boxed.open() for boxed in self._client.gather(futures))


def _owned(futures: list[Any], scope: ExitStack) -> list[Any]:
    scope.callback(lambda: [future.release() for future in futures])
    return futures


class _Boxed:
    """A task's result, or the LinealError that it met, which is no failure of the worker."""

    def __init__(self, value: Any, error: LinealError | None = None) -> None:
        self._value, self._error = value, error

    def open(self) -> Any:
        if self._error is not None:
            raise self._error
        return self._value

    def __sizeof__(self) -> int:
        """Dask moves tasks, and spills their results, by size."""
        arrays: list[pickle.PickleBuffer] = []
        shell = pickle.dumps(self._value, protocol=5, buffer_callback=arrays.append)
        return len(shell) + sum(array.raw().nbytes for array in arrays)


def _run(function: bytes, inputs: list[Any]) -> _Boxed:
    """One thread for each task: Dask already runs a task on each of a worker's cores."""
    try:
        with threads.limited(1), threads.serial_blas():
            values = [item.open() if isinstance(item, _Boxed) else item for item in inputs]
            return _Boxed(pickle.loads(function)(*values))
    except LinealError as error:
        return _Boxed(None, error.with_traceback(None))


def _total(*results: Result) -> Result:
    return reduce(operator.add, results)


def _advance(
    step: Callable[[Result, Any], Result], function: Callable[[Any], Any], state: Result, item: Any
) -> Result:
    return step(deepcopy(state), function(item))  # A task that is run again needs the old state.
