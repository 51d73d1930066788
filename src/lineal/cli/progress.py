"""A progress bar on a terminal, for work that turns out to be long."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from threading import Timer
from typing import Any

from lineal.runtime import progress

DELAY = 1.0  # Seconds. Shorter work shows nothing, and does not pay for importing Rich.


@contextmanager
def progress_bar(activity: str, wanted: bool = True) -> Iterator[None]:
    if not (wanted and sys.stderr.isatty()):
        yield
        return
    latest: list[Any] = [activity, 0, None]

    def update(*state: Any) -> None:
        latest[:] = state

    with ExitStack() as shown, progress.listening(update):
        timer = Timer(DELAY, lambda: shown.enter_context(_live(latest)))
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
            timer.join()


def _live(latest: list[Any]) -> Any:
    from rich import console, live, progress_bar, table, text

    def drawn() -> Any:
        activity, done, total = latest
        amount = f"{done / total:.0%}" if total else f"{done:,.0f}" * bool(done)
        row = table.Table.grid(padding=(0, 1))
        row.add_row(text.Text(activity), progress_bar.ProgressBar(total or None, done, 30), amount)
        return row

    screen = console.Console(stderr=True)
    return live.Live(
        drawn(), console=screen, transient=True, redirect_stdout=False, get_renderable=drawn
    )
