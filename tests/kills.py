"""Run a command, then run it again several times, killing each run at a seeded moment of another stage.

A moment is just before a file of the run is opened, renamed or removed. Each run is a fork of this process.
Usage: python -m tests.kills FOLDER COMMAND...
"""

import json
import os
import random
import signal
import sys
from collections import defaultdict
from pathlib import Path

import gpt2np
from gpt2np.cli import main
from gpt2np.searches import learning as edge_learning
from gpt2np.show import report

SHORT_LEARNING = {"STEPS": 4, "STEPS_PER_TASK": 2}


def stage_of(out):
    if not (out / "unfinished" / "manifest.json").exists():
        return "tidying" if (out / "summary.json").exists() else "starting"
    info = json.loads((out / "run.json").read_bytes())
    running = [stage["name"] for stage in info["stages"] if stage["status"] == "running"]
    return "tidying" if info["status"] == "complete" else [*running, "writing"][0]


def run(command, out, at_each_moment):
    def hook(event, arguments):
        writes = event in ("os.rename", "os.remove") or (event == "open" and arguments[2] & os.O_CREAT)
        if writes and (str(arguments[0]).startswith(str(out)) or event == "os.remove"):
            at_each_moment()

    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    try:
        sys.addaudithook(hook)
        main([*command, "--threads", "1", "--out", str(out)], standalone_mode=False)
        os._exit(0)
    finally:
        os._exit(1)


def kill_at(moment):
    moments = iter(range(10**9))
    return lambda: next(moments) == moment and os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    folder, command = Path(sys.argv[1]), sys.argv[2:]
    report.available = lambda: False  # a report takes longer than these runs do
    vars(edge_learning).update(SHORT_LEARNING)
    model = gpt2np.load(command[command.index("--model") + 1], threads=1)
    model.logits(["Each fork finds the kernels loaded"], threads=1)
    gpt2np.load = lambda *_: model
    for name in ("audit", "curve", "run_study", "search", "sweep"):  # so that no fork imports them again
        getattr(gpt2np, name)

    with open(folder / "moments", "w", buffering=1) as log:
        assert run(command, folder / "whole", lambda: print(stage_of(folder / "whole"), file=log)) == 0
    moments = defaultdict(list)
    for moment, stage in enumerate((folder / "moments").read_text().splitlines()):
        moments[stage].append(moment)
    rng = random.Random(command[0])
    for stage, choices in moments.items():
        for moment in rng.sample(choices, 1 if stage in ("starting", "tidying") else min(2, len(choices))):
            assert run(command, folder / f"{stage}@{moment}", kill_at(moment)) == -signal.SIGKILL
