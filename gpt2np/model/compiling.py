"""How a kernel is compiled, and where it is cached."""

import functools
import hashlib
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba

_one_at_a_time = threading.Lock()


def _compile_through_cache(dispatcher: Any, arguments: tuple) -> Any:
    """numba runs whatever code its cache holds, so we keep a hash of the cache, to catch damaged files."""
    folder = Path(dispatcher.stats.cache_path)
    name, version = f"kernels.{dispatcher.__name__}", "py{}{}".format(*sys.version_info)
    seal = folder / f"{name}.{version}.sha256"

    def digest() -> bytes:
        files = sorted(folder.glob(f"{name}-*.{version}*.nb?"))
        return hashlib.sha256(b"".join(file.read_bytes() for file in files)).digest()

    if not seal.exists() or seal.read_bytes() != digest():
        dispatcher.recompile()
    dispatcher.compile(arguments)
    dispatcher.disable_compile()
    if dispatcher.stats.cache_misses:
        seal.write_bytes(digest())
    return dispatcher


def kernel(*arguments: Any, sums: bool = False, on_first_use: bool = False) -> Callable[[Callable], Any]:
    """Compile through the disk cache where there is a usable one: now, or else on the first call.

    `sums` lets additions be reordered, so that a sum vectorises. No flag assumes away NaN or infinity.
    """
    flags = {"contract", "reassoc"} if sums else {"contract"}
    options = {"nogil": True, "error_model": "numpy", "fastmath": flags}

    @functools.cache
    def compiled(function: Callable) -> Any:
        try:
            return _compile_through_cache(numba.njit(cache=True, **options)(function), arguments)
        except Exception:  # no folder is writable, the disk is full, or another process is in the way
            return numba.njit([arguments], **options)(function)

    def compile_and_call(function: Callable, *values: Any) -> Any:
        with _one_at_a_time:
            dispatcher = compiled(function)
        return dispatcher(*values)

    if on_first_use:
        return lambda function: functools.partial(compile_and_call, function)
    return compiled
