"""The default audit on two Dask workers of one thread against two threads, and what limits a larger cluster.

Usage: python -m benchmarks.cluster [PROMPTS]
"""

import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import mean
from unittest.mock import patch

import psutil
from distributed import Client

import gpt2np
from benchmarks.loopback import Loopback
from benchmarks.measure import markdown
from gpt2np.engine.workers import Workers
from gpt2np.executors.cluster import Cluster
from gpt2np.executors.store import TaskStore
from gpt2np.show import report

Audit = Callable[..., float]


def on_threads(audit: Audit) -> tuple[float, list[list[float]]]:
    """The time, and each task's, by round. A round must end before the next can be cut."""
    rounds: list[list[float]] = []
    begin_round, run_task = Workers.map, Workers._run_here

    def counted(workers, tasks):
        rounds.append([])
        return begin_round(workers, tasks)

    def timed(workers, task):
        start = time.perf_counter()
        outcome = run_task(workers, task)
        rounds[-1].append(time.perf_counter() - start)
        return outcome

    with patch.object(Workers, "map", counted), patch.object(Workers, "_run_here", timed):
        return audit(threads=2), rounds


def on_workers(audit: Audit, warm_up: Callable, folder: Path) -> dict[str, float]:
    sent, received = [], []
    pickle, save = Cluster.pickle, TaskStore.save

    def weighed(cluster, message):
        sent.append(len(pickled := pickle(cluster, message)))
        return pickled

    def saved(store, name, packed):
        received.append(len(packed))
        save(store, name, packed)

    with Loopback(folder) as cluster, Client(cluster.address, set_as_default=False) as client:
        for _ in range(2):
            cluster.add_worker(MALLOC_TRIM_THRESHOLD_="65536")  # as `dask worker` has by default
        client.wait_for_workers(2)
        for address in client.nthreads():  # each loads the model, as this process already has
            warm_up(executor=client.get_executor(workers=[address], pure=False))
        scheduler = psutil.Process(cluster.scheduler.pid)
        before = time.process_time(), sum(scheduler.cpu_times()[:2])
        with patch.object(Cluster, "pickle", weighed), patch.object(TaskStore, "save", saved):
            seconds = audit(executor=cluster.address)
        return {
            "seconds": seconds,
            "caller": time.process_time() - before[0],
            "scheduler": sum(scheduler.cpu_times()[:2]) - before[1],
            "sent": mean(sent),
            "received": mean(received),
        }


def main(n_prompts: int, scratch: Path) -> None:
    model = gpt2np.load()
    prompts = gpt2np.task("ioi", model.tokenizer, n_prompts)

    def audit(**where: object) -> float:
        start = time.perf_counter()
        gpt2np.audit(model, prompts, "ioi", out=tempfile.mkdtemp(dir=scratch), **where)
        return time.perf_counter() - start

    def warm_up(**where: object) -> None:
        gpt2np.audit(model, prompts[:1], "L9H9@END", replace="zero", tests="faithfulness", **where)

    warm_up()
    here, rounds = on_threads(audit)
    there = on_workers(audit, warm_up, scratch)
    tasks = [seconds for each in rounds for seconds in each]
    count, longest = len(tasks), sum(max(each, default=0) for each in rounds)
    rows = [
        ["Two threads; two workers", f"{here:.1f} s; {there['seconds']:.1f} s"],
        ["The workers' speed, as a share of the threads'", f"{here / there['seconds']:.0%}"],
        ["Tasks, and the rounds that they come in", f"{count} in {len(rounds)}"],
        ["A task's work on one core: mean; longest", f"{mean(tasks):.2f} s; {max(tasks):.2f} s"],
        ["A task's bytes: out; back", f"{there['sent'] / 1e6:.2f} MB; {there['received'] / 1e6:.2f} MB"],
        [
            "The caller's CPU for each task, all its other work included",
            f"{there['caller'] / count * 1e3:.0f} ms",
        ],
        ["The scheduler's CPU for each task", f"{there['scheduler'] / count * 1e3:.0f} ms"],
        ["Cores that the caller can keep busy", f"{sum(tasks) / there['caller']:.0f}"],
        ["Cores that a link of 1 Gbit/s can feed", f"{mean(tasks) * 125e6 / there['sent']:.0f}"],
        ["Speed-up over one core, with no end of cores", f"{sum(tasks) / (there['caller'] + longest):.0f}"],
    ]
    print(markdown([f"The default IOI audit, on {n_prompts} prompts", ""], rows))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, patch.object(report, "available", lambda: False):
        main(int(sys.argv[1]) if sys.argv[1:] else 100, Path(scratch))
