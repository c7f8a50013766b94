"""run.json as a run goes: its stages, their status, and the machine."""

import os
import platform
import re
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from importlib import import_module
from pathlib import Path

from gpt2np.cores import blas
from gpt2np.errors import InputError
from gpt2np.folders import can_resume
from gpt2np.result import Result, add_report
from gpt2np.running.unfinished import AS_STARTED, Unfinished
from gpt2np.runs.data import Record
from gpt2np.runs.folder import FORMAT, begin_folder, finish_folder, write_info

PACKAGES = ("gpt2np", "numpy", "numba", "safetensors", "tokenizers")


def _from_proc(file: str, field: str) -> str | None:
    with suppress(OSError):
        if found := re.search(rf"^{field}\s*:\s*(.+)", Path("/proc", file).read_text(), re.MULTILINE):
            return found[1]
    return None


def peak_memory_mb() -> float | None:
    # On Linux, getrusage may give the peak of the process that started this one.
    if peak := _from_proc("self/status", "VmHWM"):
        return round(int(peak.split()[0]) * 1024 / 1e6, 1)
    if sys.platform == "darwin":
        import resource

        return round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6, 1)
    return None


def environment(threads: int) -> Record:
    library: Record = next(iter(blas().info()), {})
    return {
        "versions": {"python": platform.python_version()}
        | {name: import_module(name).__version__ for name in PACKAGES},
        "system": f"{platform.system()} {platform.machine()}",
        "cpu": _from_proc("cpuinfo", "model name") or platform.machine(),
        "blas": {
            "library": library.get("internal_api"),
            "version": library.get("version"),
            "kernel": library.get("architecture"),
        },
        "threads": threads,
    }


@contextmanager
def _terminate_as_interrupt() -> Iterator[None]:
    """A scheduler's SIGTERM acts as Ctrl-C, unless the program has a handler of its own."""
    in_main_thread = threading.current_thread() is threading.main_thread()
    if not in_main_thread or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


class Stages:
    """With a folder, every change of status is on disk at once, so a killed run shows where it stopped."""

    def __init__(self, info: Record, stages: list[str], out: str | os.PathLike[str] | None) -> None:
        self.stages: dict[str, Record] = {
            name: {"name": name, "status": "pending", "seconds": None} for name in stages
        }
        started = datetime.now(UTC).isoformat(timespec="seconds")
        self.info = {
            "format": FORMAT,
            "status": "running",
            "started": started,
            **info,
            "stages": [*self.stages.values()],
        }
        self.folder: Path | None = None
        self.unfinished: Unfinished | None = None
        if isinstance(out, Unfinished):
            self.folder, self.unfinished = out.run, out
            earlier = out.read_info()
            self.info |= {key: earlier[key] for key in AS_STARTED} | {
                "resumed": earlier.get("resumed", 0) + 1
            }
        elif out is not None:
            self.folder = begin_folder(out, self.info)
            self.unfinished = Unfinished(self.folder)
        if self.unfinished:
            self.unfinished.become_writer()

    def _stop(self) -> None:
        """The work has ended, well or badly."""
        if self.unfinished:
            self.unfinished.lock.release()

    def _write(self) -> None:
        if not self.unfinished:
            return
        if not self.unfinished.is_writer():
            raise InputError(f"another process has resumed the run in {self.folder}, so this one has stopped")
        # On Windows a program that keeps run.json open blocks this. The next write will catch up.
        with suppress(PermissionError):
            write_info(self.unfinished.run, self.info)

    @contextmanager
    def _watching(self, record: Record) -> Iterator[None]:
        """If the work stops, say how, in this record and for the run."""
        try:
            with _terminate_as_interrupt():
                yield
        except BaseException as error:
            status = "interrupted" if isinstance(error, KeyboardInterrupt) else "failed"
            record["status"] = self.info["status"] = status
            try:
                with suppress(OSError):  # on a full disk the folder goes on saying "running"
                    self._write()
            finally:
                self._stop()
            if self.folder and can_resume(self.folder):
                error.add_note(
                    f"The finished work is saved. To continue: gpt2np.resume({str(self.folder)!r})"
                )
            raise

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        stage, start = self.stages[name], time.perf_counter()
        stage["status"] = "running"
        with self._watching(stage):
            try:
                self._write()
                yield
            finally:
                stage["seconds"] = round(time.perf_counter() - start, 3)
        stage["status"] = "complete"

    def finish(self, result: Result) -> Result:
        with self._watching(self.info):
            self._write()
            self.info |= {"status": "complete", "peak_memory_mb": peak_memory_mb()}
            if self.folder:
                finish_folder(result, self.folder)
        if self.unfinished:
            add_report(result)
            if self.unfinished.is_writer():
                self.unfinished.remove()
        self._stop()
        return result
