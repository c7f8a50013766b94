"""Where bulk runs replace things: one loop over the same stops that a caller's cursor sees."""

import numpy as np

from gpt2np.checkpoint.weights import Weights
from gpt2np.model.forward import STOPS, Pass, Stop, forward
from gpt2np.model.plan import Assignment, LayerPlan, Plan


def assign(live: np.ndarray, edits: list[Assignment]) -> None:
    for e in edits:
        donor = live if e.table is None else e.table.reshape(-1, *live.shape[1:])
        live[e.rows, e.heads] = donor[e.source_rows, e.heads]


def _assign_and_compare(live: np.ndarray, edits: list[Assignment]) -> float:
    """Assign, and return the largest change outside the slices that were replaced."""
    before = live.copy()
    assign(live, edits)
    changed = (live != before).any(axis=2)  # [row, head]
    for e in edits:
        changed[e.rows, e.heads] = False
    return float(np.abs(live[changed] - before[changed]).max(initial=0))


def _edit(stop: Stop, layer: LayerPlan, stray_changes: list[float] | None) -> Stop:
    for site, array in stop.items():
        if edits := layer.assignments.get(site):
            live = array if array.ndim == 3 else array[:, None]  # [row, head, width]
            if stray_changes is None:
                assign(live, edits)
            else:
                stray_changes.append(_assign_and_compare(live, edits))
    return stop


def patched_forward(weights: Weights, plan: Plan, stray_changes: list[float] | None = None) -> Pass:
    """The forward pass with the plan's edits made. Given `stray_changes`, each edit is checked too."""
    stops = forward(weights, plan)
    for layer in plan.layers:
        for _ in STOPS:
            yield _edit(next(stops), layer, stray_changes)
    return (yield from stops)
