"""Compilation by Numba, cached on disk. Importing this module costs about 0.3 s."""

from collections.abc import Callable
from functools import cache, partial
from hashlib import sha256
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher, cpu_target
from numba.extending import register_jitable

from lineal.runtime import elementary, portable

_OPTIONS: dict[str, Any] = {
    "error_model": "numpy",
    # Never the flags that assume finite values: a NaN must reach the caller.
    "fastmath": {"contract", "reassoc", "nsz"},
    # Without reference counts, threads that share an array do not contend for it.
    "_nrt": False,
}
_SHARED_LAYERS = ("runtime", "design", "objective")

elementary.register()


@cache  # Machine code lives only as long as its dispatcher does.
def kernel(function: Callable[..., Any], signature: tuple[Any, ...]) -> Any:
    """Compile a function for calls from Python with arguments of these types."""
    return _compile(function, signature, partial(numba.njit, nogil=True))


class OnDemand(CPUDispatcher):
    """Takes a `kernel` for each kind of arguments that it meets."""

    def compile(self, signature: tuple[Any, ...]) -> Any:
        with global_compiler_lock:
            if signature not in self.overloads:
                self.add_overload(kernel(self.py_func, signature).overloads[signature])
            return self.overloads[signature].entry_point


@cache
def callback(function: Callable[..., Any], signature: Any) -> Any:
    """Compile a function that kernels receive as an argument.

    One kernel then serves every callback of that signature, so a new loss costs a fraction of a
    second to compile and not a new pass for each kind of design.
    """
    return _compile(function, signature, numba.cfunc)


def _compile(function: Any, signature: Any, decorator: Callable[..., Any]) -> Any:
    with global_compiler_lock:
        while portable.unregistered:
            helper, inline = portable.unregistered.pop()
            register_jitable(forceinline=inline, **_OPTIONS)(helper)
    stamped = _stamped(function, signature)
    try:
        return decorator(signature, cache=True, **_OPTIONS)(stamped)
    except (RuntimeError, OSError):  # No folder can hold the cache.
        return decorator(signature, **_OPTIONS)(stamped)


def _stamped(function: FunctionType, signature: Any) -> FunctionType:
    """A copy whose cache file is named after all the source that it may have inlined.

    Numba itself watches only the file that defines a kernel, and numbers the variants in one file
    without a lock, so processes that compile at the same time could run each other's. Here each
    signature and each kind of processor has a file of its own.
    """
    copy = FunctionType(function.__code__, function.__globals__, closure=function.__closure__)
    captured = [cell.cell_contents for cell in function.__closure__ or ()]
    names = [f"{item.__module__}.{item.__qualname__}" for item in captured if callable(item)]
    home = Path(function.__code__.co_filename)
    folders = [home.parent, *(Path(__file__).parents[1] / layer for layer in _SHARED_LAYERS)]
    versions = numba.__version__, cpu_target.target_context.codegen().magic_tuple()
    stamp = str([str(signature), versions, names, home.read_bytes(), *map(_digest, folders)])
    copy.__qualname__ = f"{function.__name__}_{sha256(stamp.encode()).hexdigest()[:16]}"
    return copy


@cache
def _digest(folder: Path) -> str:
    sources = [path.read_bytes() for path in sorted(folder.rglob("*.py"))]
    inlined = [text for text in sources if b"@portable" in text or b"@subroutine" in text]
    return sha256(b"".join(inlined + [text for text in sources if b"numba" in text])).hexdigest()
