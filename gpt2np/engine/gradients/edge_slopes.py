"""The derivative by an edge's weight: its sender's change times the gradient at its receiver."""

from collections.abc import Callable, Iterator
from itertools import groupby, product

import numpy as np

from gpt2np.circuits.edges import Edges
from gpt2np.engine.edges.trace import EdgeTrace, ends_at
from gpt2np.engine.gradients.differentiate import Differentiation
from gpt2np.model.assign import by_unit
from gpt2np.model.layout import even_slices, index_or_slice
from gpt2np.model.steps import Stop
from gpt2np.sites import Place

KEPT_BYTES, TILE_BYTES = 128 * 2**20, 24 * 2**20  # of senders' changes; see SenderChanges


class SenderChanges:
    """Each live sender's output less its replacement, at some slots.

    A head's change is far wider after the output projection than before it. So the changes of a long prompt
    are held as they are before the projection, and projected again, a tile of rows at a time, for each layer
    of receivers. `values` gives a place's live values and its replacements, each [slot, unit, width].
    """

    def __init__(
        self, traced: EdgeTrace, rows: int, values: Callable[[Place], tuple[np.ndarray, ...]]
    ) -> None:
        self.width = traced.weights.token_embedding.shape[1]
        # For each live sender: its change [row, width of its site], and a head's part of the projection.
        self._narrow: list[tuple[np.ndarray, np.ndarray | None]] = []
        for stop, senders in traced.senders.items():
            live, replacement = values(stop.place)
            units = senders - ends_at(stop.place, traced.graph)[0]
            change = live - replacement[:, index_or_slice(units)]  # `live` has no dead heads
            if stop.place.site == "z":
                projection = traced.weights.layers[stop.place.layer].attn_out.weight
                by_head = projection.reshape(-1, change.shape[2], self.width)
                self._narrow += [(change[:, place], by_head[head]) for place, head in enumerate(units)]
            else:
                self._narrow.append((change[:, 0], None))

        row_bytes = 4 * self.width * len(self._narrow)
        self._kept = None
        self.tiles = [slice(0, rows)]
        if rows * row_bytes <= KEPT_BYTES:
            self._kept, self._narrow = self.in_stream(len(self._narrow), self.tiles[0]), []
        else:
            self.tiles = even_slices(0, rows, max(1, TILE_BYTES // row_bytes))

    def in_stream(self, senders: int, tile: slice) -> np.ndarray:
        """[sender, row, d_model]: the projected changes of the first `senders` live senders."""
        if self._kept is not None:
            return self._kept[:senders]
        changes = np.empty((senders, tile.stop - tile.start, self.width), np.float32)
        for out, (change, projection) in zip(changes, self._narrow, strict=False):
            if projection is None:
                out[:] = change[tile]
            else:
                np.matmul(change[tile], projection, out=out)
        return changes


def edge_slopes(
    traced: EdgeTrace,
    run: Differentiation,
    changes: SenderChanges,
    edges: Edges,
    seed: np.ndarray,
    only_kept: bool = False,
) -> np.ndarray:
    """[edge, prompt]: the derivative by each edge's weight. `seed` is the gradient at the final stream.

    With `only_kept`, an edge counts only at the tokens where the pass keeps it.
    """
    graph, slots = traced.graph, run.lanes.slots
    live = np.flatnonzero(traced.live)
    at = [slots.at(position)[run.own] for position in edges.positions]
    in_prompt = slots.prompt_of[run.own] == np.arange(len(slots.prompts))[:, None]
    kept = traced.kept if only_kept else graph.valid[None]
    mask = traced.mask[run.lanes.cell[-1, run.own]] if only_kept else np.zeros(len(run.own))
    in_mask = mask == np.arange(len(kept))[:, None]
    # Slopes are summed over a group: one prompt's rows at one position, with one mask of kept edges.
    # This lists each tile's groups.
    rows = [there & alike & mine for there, alike, mine in product(at, in_mask, in_prompt)]
    groups = [[index_or_slice(np.flatnonzero(each[tile])) for each in rows] for tile in changes.tiles]

    found = np.zeros((len(rows), *graph.valid.shape), np.float32)
    # Taking two layers at once reads the senders' changes half as often, but needs more memory.
    layers_at_once = 2 if len(changes.tiles) == 1 else 1
    for receivers, parts in _by_layers(traced, run.backward(traced.receivers, seed), layers_at_once):
        # Senders are numbered in the order of the pass, so these receivers read only the first `earlier`.
        earlier = int(graph.valid[live][:, receivers].any(axis=1).sum())
        for tile, its_groups in zip(changes.tiles, groups, strict=True):
            products = _dots(_stacked(parts, tile), changes.in_stream(earlier, tile), its_groups)
            found[:, live[:earlier], receivers[:, None]] += products
        parts.clear()  # before the next layers' gradients are made
    if only_kept:
        found = (found.reshape(len(at), len(kept), len(in_prompt), *kept.shape[1:]) * kept[:, None]).sum(1)
    by_position = found.reshape(len(at), len(in_prompt), -1)
    return np.concatenate(
        [each[:, flat].T for each, flat in zip(by_position, edges.indices.values(), strict=True)]
    )


def _by_layers(
    traced: EdgeTrace, gradients: Iterator[tuple[Stop, np.ndarray]], layers: int
) -> Iterator[tuple[np.ndarray, list[np.ndarray]]]:
    """A few layers' receivers at a time, and their gradients, in parts [row, receiver, d_model]."""
    for _, together in groupby(gradients, lambda found: found[0].place.layer // layers):
        receivers, parts = [], []
        for stop, gradient in together:
            receivers.append(traced.receivers[stop])
            parts.append(by_unit(gradient, 1))
        yield np.concatenate(receivers), parts


def _stacked(parts: list[np.ndarray], tile: slice) -> np.ndarray:
    """[receiver, row, d_model], laid out in that order."""
    by_receiver = [part[tile].transpose(1, 0, 2) for part in parts]
    stacked = np.empty((sum(map(len, by_receiver)), *by_receiver[0].shape[1:]), np.float32)
    return np.concatenate(by_receiver, out=stacked)


def _dots(gradients: np.ndarray, changes: np.ndarray, groups: list[np.ndarray | slice]) -> np.ndarray:
    """[group, receiver, sender]: the sum over a group's rows of gradient . change."""
    dots = np.empty((len(groups), len(gradients), len(changes)), np.float32)
    for out, rows in zip(dots, groups, strict=True):
        by_receiver, by_sender = gradients[:, rows], changes[:, rows]
        size = by_receiver[0].size
        np.matmul(by_receiver.reshape(len(gradients), size), by_sender.reshape(len(changes), size).T, out=out)
    return dots
