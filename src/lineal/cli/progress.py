"""A progress bar on a terminal, for work that turns out to be long."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Timer
from typing import Any

from lineal.runtime import progress

DELAY = 1.0  # Seconds. Shorter work shows nothing, and does not pay for importing Rich.


class _Bar:
    def __init__(self, activity: str) -> None:
        self._latest: tuple[str, float, float | None] = (activity, 0, None)
        self._live: Any = None

    def update(self, activity: str, done: float, total: float | None) -> None:
        self._latest = activity, done, total

    def open(self) -> None:
        from rich.console import Console
        from rich.live import Live

        console = Console(stderr=True)
        self._live = Live(
            console=console, transient=True, redirect_stdout=False, get_renderable=self._drawn
        )
        self._live.start(refresh=True)

    def close(self) -> None:
        if self._live is not None:
            self._live.stop()

    def _drawn(self) -> Any:
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        activity, done, total = self._latest
        amount = f"{done / total:.0%}" if total else f"{done:,.0f}" * bool(done)
        row = Table.grid(padding=(0, 1))
        row.add_row(Text(activity), ProgressBar(total or None, done, width=30), amount)
        return row


@contextmanager
def progress_bar(activity: str, wanted: bool = True) -> Iterator[None]:
    if not (wanted and sys.stderr.isatty()):
        yield
        return
    bar = _Bar(activity)
    timer = Timer(DELAY, bar.open)
    timer.start()
    try:
        with progress.listening(bar.update):
            yield
    finally:
        timer.cancel()
        timer.join()
        bar.close()
