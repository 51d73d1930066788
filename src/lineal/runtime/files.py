"""Writing a file so that its readers see either the old contents or the whole of the new."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from lineal.runtime.errors import LinealError, quoted


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A scratch file that replaces `path` if the block succeeds, and is removed if it does not."""
    target = Path(os.path.realpath(Path(path).expanduser()))
    refusal = f"Cannot write {quoted(path, 300)}"
    scratch = target.parent / f".lineal-{os.urandom(6).hex()}{target.suffix}"
    try:
        if not target.parent.is_dir():
            raise LinealError(f"{refusal}: its folder does not exist.")
        if target.exists() and not target.is_file():
            raise LinealError(f"{refusal}: it is a folder or a device. Give the name of a file.")
        if target.exists() and not os.access(target, os.W_OK):
            raise LinealError(f"{refusal}: it is read-only.")
        scratch.touch(exist_ok=False)
        if target.exists():
            scratch.chmod(stat.S_IMODE(target.stat().st_mode))
        yield scratch
        scratch.replace(target)
    except OSError as error:
        raise LinealError(f"{refusal}: {error.strerror or error}.") from error
    finally:
        with suppress(OSError):
            scratch.unlink()
