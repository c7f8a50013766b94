"""A workload of scored passes, in gpt2np and then in each of its peers."""

import sys
from collections.abc import Iterator
from statistics import median

from benchmarks.measure import TOLERANCE, Bench, Row, worker
from benchmarks.workloads import PEERS, WORKLOADS

TIMES_AS_FAR = 3  # as the peer is from float64
MOST_ROUNDING = 0.1  # a peer that is further away is computing something else


def _rounding(name: str, ours: float, theirs: float) -> str:
    """Where two float32 runs cannot agree: each side's largest distance from Transformers in float64."""
    if not ours <= max(TOLERANCE, TIMES_AS_FAR * theirs) or not theirs <= MOST_ROUNDING:
        raise SystemExit(f"{name}: we are {ours:.1e} from float64, and the peer is {theirs:.1e}")
    return f"{ours:.0e} from float64, and the peer {theirs:.0e}"


def rows(name: str, bench: Bench) -> Iterator[Row]:
    workload, file = WORKLOADS[name], bench.scratch / f"{name}.npz"
    ours = worker(sys.executable, "-m", "benchmarks.ours", name, file, bench.repeats)
    seconds, compared = median(ours["seconds"]), []
    bench.rates["NumPy"].append(ours["rate"])
    for kind in workload.peers if bench.peer_python else ():
        peer = worker(bench.peer_python, "-m", "benchmarks.peers", kind, name, file, 1)
        if "from float64" not in peer:
            bench.require_agreement(f"{name} in {PEERS[kind]}", peer["error"])
        bench.rates["PyTorch"].append(peer["rate"])
        compared.append(f"**{median(peer['seconds']) / seconds:.1f}x** {PEERS[kind]}")
        if "from float64" in peer:
            compared.append(_rounding(name, *peer["from float64"]))
    if "flops" in ours:
        compared.append(f"{ours['flops'] / 1e9 / seconds / ours['rate']:.0%} of sgemm")
    yield Row(workload.title, ours["seconds"], ours["peak"], compared)
