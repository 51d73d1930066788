"""The command line: flags, messages and exit codes."""

import atexit
import gc
import signal
import sys
import warnings
from typing import Any

from lineal.runtime.errors import LinealError, LinealWarning, printable


def main() -> None:
    """Results go to standard output and the rest to standard error. Bad input exits with 2."""
    gc.set_threshold(200_000)  # Imports make many objects and no garbage.
    from lineal.cli.commands import app
    from lineal.cli.flags import as_switches

    atexit.register(gc.freeze)  # A last search for garbage would take a fifth of a small fit.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # So that scratch files are removed.
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", LinealWarning)
            warnings.showwarning = _show_warning
            app(as_switches(sys.argv[1:]), prog_name="lineal")
    except LinealError as error:
        _say("Error", str(error))
        for note in getattr(error, "__notes__", ()):
            _say("Note", note)
        sys.exit(2)
    except MemoryError:
        _say("Error", "Out of memory. Give a lower limit with --memory, or fit fewer columns.")
        sys.exit(2)


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    _say("Warning", str(message))


def _say(kind: str, text: str) -> None:
    print(f"{kind}: {printable(text)}", file=sys.stderr)
