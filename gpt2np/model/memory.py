"""Memory: whether a model will fit, and settings of the C allocator that spare page faults."""

import ctypes
import math
import os
import re
import sys
from pathlib import Path

from gpt2np.cores import CGROUPS, MEMBERSHIP, control_groups
from gpt2np.errors import InputError

M_TRIM_THRESHOLD, M_TOP_PAD, M_MMAP_THRESHOLD = -1, -2, -3  # from glibc's malloc.h
MEGABYTE = 2**20
LEAST_WORKING_MEMORY = 200 * MEGABYTE  # beside the weights: the compiled kernels and one small pass


def _figure(name: str, text: str) -> int:
    found = re.search(rf"^{name}:? +([0-9]+)", text, re.MULTILINE)
    return int(found[1]) if found else 0


def free_on_machine(meminfo: Path = Path("/proc/meminfo")) -> float:
    """In bytes. Only Linux says what is free, so elsewhere this is all that the machine has."""
    if meminfo.exists() and "MemAvailable" in (text := meminfo.read_text()):
        return 1024 * (_figure("MemAvailable", text) + _figure("SwapFree", text))
    if hasattr(os, "sysconf"):
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return math.inf  # Windows refuses an array that is too large, where Linux would kill the process later


def free_under_limit(root: Path = CGROUPS, membership: Path = MEMBERSHIP) -> float:
    """The bytes left under the tightest limit that a container or scheduler has put on this process."""
    room = [math.inf]
    for folder, version in control_groups("memory", root, membership):
        # A group's total also counts cached files, but those are dropped when memory is needed.
        file, in_use = ("memory.limit_in_bytes", "total_rss") if version == 1 else ("memory.max", "anon")
        try:
            limit, statistics = (folder / file).read_text().strip(), (folder / "memory.stat").read_text()
        except OSError:
            continue
        if limit.isdigit():
            room.append(max(int(limit) - _figure(in_use, statistics), 0))
    return min(room)


def require_room(name: str, n_weights: int) -> None:
    """Refuse a model that cannot fit. Loading it would get the process killed, with no message."""
    needed, on_machine, under_limit = (
        4 * n_weights + LEAST_WORKING_MEMORY,
        free_on_machine(),
        free_under_limit(),
    )
    if needed > min(on_machine, under_limit):
        where = "on this machine" if on_machine <= under_limit else "under this job's or container's limit"
        raise InputError(
            f"{name} needs at least {needed / 1e9:,.1f} GB of memory, because its {n_weights / 1e6:,.0f} "
            f"million weights are held in float32. Only {min(on_machine, under_limit) / 1e9:,.1f} GB is free "
            f"{where}. Use a smaller model, or get more memory"
        )


def _call_glibc(function: str, *arguments: object) -> None:
    """Does nothing under another C library."""
    if sys.platform == "linux" and hasattr(library := ctypes.CDLL(None), function):
        getattr(library, function)(*arguments)


def reuse_freed_arrays() -> None:
    """glibc gives large blocks back to the system at once, which must clear them again for the next layer.

    That costs a tenth of a gradient's time. These limits hold for each thread's own arena.
    """
    _call_glibc("mallopt", M_MMAP_THRESHOLD, 32 * MEGABYTE)  # the most that it allows
    _call_glibc("mallopt", M_TOP_PAD, 64 * MEGABYTE)  # a thread's heaps are this large, and so are kept
    _call_glibc("mallopt", M_TRIM_THRESHOLD, 256 * MEGABYTE)


def return_freed_memory() -> None:
    """For the end of a run. An arena outlives its thread, and would keep what the thread had freed."""
    _call_glibc("malloc_trim", ctypes.c_size_t(0))
