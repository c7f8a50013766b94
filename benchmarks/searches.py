"""How often a search of heads passes the audit of its own test prompts, and with how many heads.

The search was tuned on the task `ioi`, with seeds from 100 up.
Run `python -m benchmarks.searches complete` or `python -m benchmarks.searches faithful`.
"""

import sys
from statistics import median

import gpt2np
from experiments.agreement import task_records

SAMPLES = 100
TASKS = ("ioi", "ioi-s2", "ioi-flip", "greater-than", "agreement")
# The task, the seed, and the search's other arguments.
SEARCHES = {
    "complete": [
        ("ioi", seed, {"start": "study", "replace": "resample", "until": "complete"}) for seed in range(1, 11)
    ],
    "faithful": [(task, seed, {}) for seed in (1, 2) for task in TASKS],
}


def main() -> None:
    model, sizes, passes = gpt2np.load(threads=1), [], 0  # so that no rounding depends on the cores
    for task, seed, arguments in SEARCHES[sys.argv[1]]:
        prompts = task_records(task, model, SAMPLES, seed)
        summary = gpt2np.search(model, prompts, seed=seed, **arguments).summary
        sizes.append(len(summary["circuit"]))
        passes += summary["claim"]["outcome"] == "holds"
        figures = [
            f"{each['test']}: {each['outcome']}, {each['figure']:.3f} (to {each['interval'][1]:.3f}) "
            f"against {each['threshold']:.3f}"
            for each in summary["verdict"]
        ]
        print(f"{task}, seed {seed}: {sizes[-1]} heads; {'; '.join(figures)}", flush=True)
    print(f"{passes} of {len(sizes)} hold, with {min(sizes)} to {max(sizes)} heads; median {median(sizes)}")


if __name__ == "__main__":
    main()
