"""Run gpt2np and its peers in turn on the same work, check that they agree, and print one Markdown table."""

import argparse
import sys
import tempfile
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks import answers, edges, explaining, families, passes, processes
from benchmarks.measure import Bench, Row, markdown, process
from benchmarks.workloads import WORKLOADS

PARTS = {  # each with the heading that it stands under
    **{name: ("Patching, after loading", partial(passes.rows, name)) for name in WORKLOADS},
    "answers": ("Long answers, and the loss", answers.rows),
    "backward": ("Gradients and edges, after loading", edges.backward_rows),
    "edges": ("Gradients and edges, after loading", edges.rows),
    **{name: ("Caching and generation", partial(explaining.rows, name)) for name in explaining.JOBS},
    "commands": ("Whole processes", processes.commands),
    "smollm2-process": ("Other families", families.heads),
    "pythia-edges": ("Other families", families.pythia_edges),
    "smollm2-edges": ("Other families", families.smollm2_edges),
    "qwen": ("Other families", families.qwen),
    "growth": ("As the work grows", processes.growth),
    "edge-growth": ("As the work grows", edges.growth),
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parts = [*PARTS, "cluster"]
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"default: all of {', '.join(parts)}")
    parser.add_argument("--peers", metavar="PYTHON", help="the interpreter of the peers' environment")
    parser.add_argument(
        "--dask", metavar="PYTHON", help="an interpreter with the dask extra; default: this one"
    )
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"there is no part {min(unknown)}")
    chosen, last_heading = arguments.parts or parts, None

    print(markdown(["Work", "Time", "Peak memory", "Compared with"], []), end="")
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(arguments.peers, Path(scratch), arguments.repeats)
        for heading, rows in (PARTS[name] for name in PARTS if name in chosen):
            if heading != last_heading:
                print(Row(f"**{heading}**"))
            last_heading = heading
            for row in rows(bench):
                print(row, flush=True)
    print()
    for library, rates in bench.rates.items():
        print(f"sgemm in {library}: {median(rates):.0f} GFLOP/s, from {min(rates):.0f} to {max(rates):.0f}")
    if bench.differences:
        print(f"Largest difference between a peer's answers and ours: {max(bench.differences):.1e}")
    if "cluster" in chosen:
        print("\n" + process(arguments.dask or sys.executable, "-m", "benchmarks.cluster"))


if __name__ == "__main__":
    main()
