"""Settings of the C allocator, without which a tenth of a gradient's time goes to page faults."""

import ctypes
import sys

M_TRIM_THRESHOLD, M_TOP_PAD, M_MMAP_THRESHOLD = -1, -2, -3  # from glibc's malloc.h
MEGABYTE = 2**20


def _call_glibc(function: str, *arguments: object) -> None:
    """Does nothing under another C library."""
    if sys.platform == "linux" and hasattr(library := ctypes.CDLL(None), function):
        getattr(library, function)(*arguments)


def reuse_freed_arrays() -> None:
    """glibc gives large blocks back to the system at once, which must clear them again for the next layer.

    Each thread allocates from an arena of its own, and these limits hold for each arena.
    """
    _call_glibc("mallopt", M_MMAP_THRESHOLD, 32 * MEGABYTE)  # the most that it allows
    _call_glibc("mallopt", M_TOP_PAD, 64 * MEGABYTE)  # a thread's heaps are this large, and so are kept
    _call_glibc("mallopt", M_TRIM_THRESHOLD, 256 * MEGABYTE)


def return_freed_memory() -> None:
    """For the end of a run. An arena outlives its thread, and would keep what the thread had freed."""
    _call_glibc("malloc_trim", ctypes.c_size_t(0))
