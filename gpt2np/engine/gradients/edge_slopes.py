"""The derivative by an edge's weight: its sender's change times the gradient at its receiver."""

from collections.abc import Callable, Iterator
from itertools import groupby, product

import numpy as np

from gpt2np.circuits.edges import Edges
from gpt2np.engine.edges.trace import EdgeTrace
from gpt2np.engine.gradients.differentiate import Differentiation
from gpt2np.metrics.record import Slopes
from gpt2np.model.assign import by_unit
from gpt2np.model.layout import index_or_slice
from gpt2np.model.steps import Stop
from gpt2np.sites import Place

LAYERS_AT_ONCE = 2  # of receivers: the changes are then read half as often


def sender_changes(
    traced: EdgeTrace, slots: np.ndarray, values: Callable[[Place, np.ndarray], tuple[np.ndarray, np.ndarray]]
) -> np.ndarray:
    """[live sender, slot, d_model]: each one's output less its replacement."""
    width = traced.weights.token_embedding.shape[1]
    changes = np.empty((max(1, traced.live.sum()), len(slots), width), np.float32)
    first = 0
    for stop, senders in traced.senders.items():
        live, replacement = values(stop.place, slots)
        if stop.place.site != "z":
            live = live[:, 0]
        change = traced.change(stop.place, live, replacement, senders)
        changes[first : first + len(senders)] = change.transpose(1, 0, 2)
        first += len(senders)
    return changes


def edge_slopes(
    traced: EdgeTrace, run: Differentiation, changes: np.ndarray, edges: Edges, slopes: Slopes | None = None
) -> np.ndarray:
    """[edge, prompt]. Without `slopes`, the derivative is that of the metric."""
    graph, slots = traced.graph, run.lanes.slots
    live = np.flatnonzero(traced.live)
    at = [slots.at(position)[run.own] for position in edges.positions]
    in_prompt = slots.prompt_of[run.own] == np.arange(len(slots.prompts))[:, None]
    # For each position and each prompt, its rows.
    groups = [index_or_slice(np.flatnonzero(there & mine)) for there, mine in product(at, in_prompt)]

    found = np.zeros((len(groups), *graph.valid.shape), np.float32)
    for receivers, gradients in _stacked(traced, run.backward(traced.receivers, slopes)):
        # Senders are numbered in the order of the pass, so these receivers read the first few.
        earlier = np.count_nonzero(graph.valid[live][:, receivers].any(axis=1))
        for number, rows in enumerate(groups):
            by_sender, by_receiver = changes[:earlier, rows], gradients[:, rows]
            size = by_receiver[0].size
            products = by_receiver.reshape(len(receivers), size) @ by_sender.reshape(earlier, size).T
            found[number, live[:earlier], receivers[:, None]] = products
    by_position = found.reshape(len(at), len(in_prompt), -1)
    return np.concatenate(
        [each[:, flat].T for each, flat in zip(by_position, edges.indices.values(), strict=True)]
    )


def _stacked(
    traced: EdgeTrace, gradients: Iterator[tuple[Stop, np.ndarray]]
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """A few layers' receivers at a time, with their gradients as one [receiver, slot, d_model]."""
    for _, together in groupby(gradients, lambda found: found[0].place.layer // LAYERS_AT_ONCE):
        parts = {stop: by_unit(gradient, 1).transpose(1, 0, 2) for stop, gradient in together}
        receivers = np.concatenate([traced.receivers[stop] for stop in parts])
        stacked = np.empty((len(receivers), *next(iter(parts.values())).shape[1:]), np.float32)
        np.concatenate([*parts.values()], out=stacked)
        parts.clear()
        yield receivers, stacked
