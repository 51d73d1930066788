"""Word of long work, for whoever has asked to show it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

# Takes what is being done, how much of it is done, and how much there is, if that is known.
Listener = Callable[[str, float, float | None], None]

_listener: ContextVar[Listener | None] = ContextVar("lineal_progress", default=None)


def report(activity: str, done: float, total: float | None = None) -> None:
    if (listener := _listener.get()) is not None:
        listener(activity, done, total)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)
