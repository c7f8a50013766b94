"""Growing and pruning a circuit to a size. Each step is judged by patching the dev prompts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from gpt2np.circuits.nodes import Nodes

Judge = Callable[[Sequence[Nodes]], np.ndarray]  # circuits to their R

FIRST_GAIN = 0.01  # if no single node lowers the starting R by this share, growth has no signal
# These are shares of the empty circuit's R.
LATER_GAIN = 1e-4
CHEAP_LOSS = 0.02  # pruning drops as many nodes at once as cost no more than this

SHORTLIST, STEPS_PER_SCAN = 16, 4


@dataclass(frozen=True)
class Walk:
    circuits: list[Nodes]  # every step, from the first to the last
    stop: str  # "size", "no gain" or "no signal"


def grow(judge: Judge, start: Nodes, ranked: Nodes, size: int, R_empty: float) -> Walk:
    """Add the node that lowers R most. Between scans of all candidates, only the best few are tried again.

    Nodes that cancel each other help only together, so one at a time would never take them. Each step
    therefore also tries the first nodes of `ranked`, by single effect, and goes on from the better.
    """
    circuits, R = [start], judge([start])[0]
    shortlist: list = []
    age = 0
    while True:
        circuit = circuits[-1]
        scanning = not shortlist or age >= STEPS_PER_SCAN
        candidates = [node for node in ranked if node not in circuit] if scanning else shortlist
        if len(circuit) >= size or not candidates:
            return Walk(circuits, "size")
        options = [(*circuit, node) for node in candidates]
        if not set(circuit) < set(strongest := ranked[: len(circuit) + 1]):
            options.append(strongest)
        scores = judge(options)
        best, *others = np.argsort(scores, kind="stable")
        first_step = len(circuits) == 1
        if R - scores[best] <= (FIRST_GAIN * R if first_step else LATER_GAIN * R_empty):
            if scanning:
                return Walk(circuits, "no signal" if first_step else "no gain")
            shortlist = []
            continue
        circuits.append(options[best])
        jumped = best == len(candidates)
        shortlist = [] if jumped else [candidates[i] for i in others[:SHORTLIST] if i < len(candidates)]
        R, age = scores[best], 1 if scanning else age + 1


def prune(judge: Judge, start: Nodes, size: int, R_empty: float) -> Walk:
    """Drop the nodes whose loss raises R least: many at once while that is cheap, else a tenth."""
    circuits, R = [start], judge([start])[0]
    while len(circuit := circuits[-1]) > size:
        alone = judge([tuple(other for other in circuit if other != node) for node in circuit])
        weakest = [circuit[index] for index in np.argsort(alone, kind="stable")]
        shares = (0.75, 0.5, 0.35, 0.25, 0.17, 0.1)
        counts = sorted(
            {min(max(1, int(share * len(circuit))), len(circuit) - size) for share in shares} | {1}
        )
        options = [tuple(node for node in circuit if node not in weakest[:count]) for count in counts]
        scores = judge(options)
        chosen = [
            i
            for i, count in enumerate(counts)
            if scores[i] - R <= CHEAP_LOSS * R_empty or count <= max(1, len(circuit) // 10)
        ]
        circuits.append(options[chosen[-1]])
        R = scores[chosen[-1]]
    return Walk(circuits, "size")
