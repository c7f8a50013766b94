"""Timing, shared by both environments."""

import json
import os
import re
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

# These pin OpenBLAS to an older kernel on some machines, at half the speed.
ENVIRONMENT = {
    name: value for name, value in os.environ.items() if name not in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
}


def timed(work: Callable[[], object], repeats: int) -> tuple[list[float], object]:
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        outcome = work()
        seconds.append(time.perf_counter() - start)
    return seconds, outcome


def sgemm_rate(convert: Callable = np.asarray) -> float:
    """GFLOP/s: the median for a float32 4096x768 by 768x3072 product on all cores."""
    rng = np.random.default_rng(0)
    a, b = (convert(rng.standard_normal(shape, np.float32)) for shape in ((4096, 768), (768, 3072)))
    return 2 * 4096 * 768 * 3072 / statistics.median(timed(lambda: a @ b, 15)[0]) / 1e9


def peak_mb() -> float:
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6


def process(*command: object, **environment: str) -> str:
    done = subprocess.run([*map(str, command)], env=ENVIRONMENT | environment, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{command} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def worker(*command: object) -> dict:
    """What a worker process printed last. It is told when it was started."""
    return json.loads(process(*command, STARTED=str(time.time())).splitlines()[-1])


def since_start() -> float:
    return time.time() - float(os.environ.get("STARTED", time.time()))


def spread(seconds: list[float]) -> str:
    """The median, and half the range as a share of it."""
    middle = statistics.median(seconds)
    shown = f"{middle:.3g} s" if middle < 100 else f"{middle:.0f} s"
    return shown + f" ±{(max(seconds) - min(seconds)) / middle / 2:.0%}" * (len(seconds) > 1)


def markdown(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows)) + "\n"
