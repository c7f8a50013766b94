"""A Dask scheduler and its workers as real processes, which listen on loopback only. The tests use it too."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

# Dask serves a few pages even without its dashboard, by default on every interface.
PRIVATE = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")


class Loopback:
    def __init__(self, folder: Path, environment: dict[str, str] | None = None) -> None:
        self.folder, self.file = folder, folder / "scheduler.json"
        self.environment = dict(os.environ if environment is None else environment)
        self.processes: list[subprocess.Popen] = []
        self.scheduler = self._start("scheduler", "--port", "0")

    def _start(self, role: str, *flags: str, **variables: str) -> subprocess.Popen:
        command = [sys.executable, "-m", "dask", role, *PRIVATE, "--scheduler-file", str(self.file), *flags]
        variables |= {"DASK_TEMPORARY_DIRECTORY": str(self.folder)}
        with (self.folder / f"{role}-{len(self.processes)}.log").open("w") as log:
            process = subprocess.Popen(command, env=self.environment | variables, stdout=log, stderr=log)
        self.processes.append(process)
        return process

    def add_worker(self, memory: str = "0", **variables: str) -> subprocess.Popen:
        return self._start("worker", "--nthreads", "1", "--no-nanny", "--memory-limit", memory, **variables)

    @property
    def address(self) -> str:
        while self.scheduler.poll() is None:
            try:
                return json.loads(self.file.read_bytes())["address"]
            except OSError, ValueError:
                time.sleep(0.05)
        raise RuntimeError(f"the scheduler did not start; see its log in {self.folder}")

    def __enter__(self) -> Loopback:
        return self

    def __exit__(self, *_: object) -> None:
        for process in self.processes:
            process.kill()
            process.wait()
