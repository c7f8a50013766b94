"""How many threads to use, and how work is spread over them."""

import functools
import math
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

lazy from gpt2np.arguments import whole_number  # which imports NumPy, and that must wait for `prepare_blas`

MAX_THREADS = 1024
MAX_DEFAULT_THREADS = 32  # each holds a task's arrays, and they all share Python's one lock
MAX_BLAS_CALLERS = 64  # NumPy's OpenBLAS is built for this many, and aborts when it runs out of buffers
CGROUPS, MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_worker = threading.local()


def control_groups(controller: str, root: Path, membership: Path) -> Iterator[tuple[Path, int]]:
    """The folders of the cgroups that may limit this process, each with its version of cgroups."""
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = Path(path.lstrip("/"))
            for folder in (group, *group.parents):
                yield root / controllers / folder, 1 if controllers else 2


def cpu_quota(root: Path = CGROUPS, membership: Path = MEMBERSHIP) -> float:
    """The tightest CPU quota, in cores, that a container or scheduler has put on this process."""
    quotas = [math.inf]
    for folder, version in control_groups("cpu", root, membership):
        names = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if version == 1 else ["cpu.max"]
        try:
            quota, period = " ".join((folder / name).read_text() for name in names).split()
        except OSError:
            continue
        if quota.isdigit():
            quotas.append(int(quota) / int(period))
    return min(quotas)


@functools.cache
def usable_cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return math.ceil(min(allowed, cpu_quota()))


def thread_count(threads: int | None) -> int:
    if threads is None:
        return min(usable_cores(), MAX_DEFAULT_THREADS)
    return whole_number(threads, "threads", 1, MAX_THREADS)


def prepare_blas(threads: int | None) -> None:
    """For a program's start: these libraries read their settings once, when NumPy is imported."""
    os.environ.setdefault(
        "VECLIB_MAXIMUM_THREADS", "1"
    )  # threadpoolctl cannot limit Apple's Accelerate later
    if threads is not None:  # so that OpenBLAS starts no others
        os.environ["OPENBLAS_NUM_THREADS"] = str(threads)


@functools.cache
def blas() -> Any:
    import numpy  # noqa: F401  (threadpoolctl sees only the libraries that are loaded)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


def stop_if_abandoned() -> None:
    """Called often by long work, so that Ctrl-C or another worker's error ends it at once."""
    if hasattr(_worker, "abandoned") and _worker.abandoned.is_set():
        raise CancelledError


def _start_worker(abandoned: threading.Event, blas_threads: int) -> None:
    _worker.abandoned = abandoned
    blas().limit(limits=blas_threads)  # under MKL or OpenMP, a limit binds only the thread that set it


def map_over_cores[Item, Outcome](
    work: Callable[[Item], Outcome], items: Sequence[Item], threads: int
) -> Iterator[Outcome]:
    """`map`, one item per thread. Threads that no item occupies go to the matrix multiply."""
    workers = max(1, min(threads, len(items), MAX_BLAS_CALLERS))
    with blas().limit(limits=threads // workers):
        if workers == 1:
            yield from map(work, items)
            return
        abandoned = threading.Event()
        with ThreadPoolExecutor(
            workers, initializer=_start_worker, initargs=(abandoned, threads // workers)
        ) as pool:
            pending: deque[Future[Outcome]] = deque()
            try:
                for item in items:
                    pending.append(pool.submit(work, item))
                    if len(pending) > 3 * workers:  # bounds the outcomes that wait in memory
                        yield pending.popleft().result()
                while pending:
                    yield pending.popleft().result()
            finally:
                abandoned.set()
                pool.shutdown(cancel_futures=True)
