"""Where bulk runs replace things: one loop over the same stops that a caller's cursor sees."""

import numpy as np

from gpt2np.checkpoint.weights import Weights
from gpt2np.model.forward import STOPS, Pass, forward
from gpt2np.model.plan import Assignment, Plan


def assign(live: np.ndarray, edits: list[Assignment]) -> None:
    for e in edits:
        donor = live if e.table is None else e.table.reshape(-1, *live.shape[1:])
        live[e.rows, e.heads] = donor[e.source_rows, e.heads]


def _change_elsewhere(before: np.ndarray, after: np.ndarray, edits: list[Assignment]) -> float:
    change = np.abs(after - before).max(axis=2)  # [row, head]
    for e in edits:
        change[e.rows, e.heads] = 0
    return float(change.max())


def patched_forward(weights: Weights, plan: Plan, stray_changes: list[float] | None = None) -> Pass:
    """The forward pass with the plan's edits made.

    With `stray_changes`, each edited array adds its largest change outside the slices that were replaced.
    """
    stops = forward(weights, plan)
    for layer in plan.layers:
        for _ in STOPS:
            arrays = next(stops)
            for site, array in arrays.items():
                if edits := layer.assignments.get(site):
                    live = array if array.ndim == 3 else array[:, None]  # [row, head, width]
                    before = None if stray_changes is None else live.copy()
                    assign(live, edits)
                    if stray_changes is not None and before is not None:
                        stray_changes.append(_change_elsewhere(before, live, edits))
            yield arrays
    return (yield from stops)
