"""Prompts times conditions, as the cells and swaps that the planner takes."""

import functools
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from gpt2np.checkpoint.config import Config
from gpt2np.model.ops import Batches
from gpt2np.model.plan import Plan
from gpt2np.model.planner import Cells, Swap, make_plan
from gpt2np.patching.edits import Condition, Edit, with_sources
from gpt2np.patching.means import Means
from gpt2np.prompts.prompt import Prompt, cell_mask, flatten

Slot = str | int  # "zero", "mean", or n for the nth other condition that a lane takes values from


class HandLane(NamedTuple):
    """An unedited pass with rows for the caller to assign into."""

    condition: Condition
    own: np.ndarray  # [token]
    apart: bool  # multiplied on its own, so that it rounds like its twins; such lanes come first


class Grid:
    """A lane is one condition's pass over every prompt. `cell[lane, token]` numbers the cells.

    Cells go prompt by prompt, so that the queries in one tile of attention share most of their keys.
    """

    def __init__(self, prompts: Sequence[Prompt], conditions: Sequence[Condition], config: Config) -> None:
        self.prompts, self.conditions, self.config = prompts, conditions, config
        self.lanes = with_sources(conditions)
        self.tokens, self.positions, self.ends = flatten([prompt.tokens for prompt in prompts])
        self.lengths = np.diff(self.ends, prepend=-1)
        self.at = functools.cache(functools.partial(cell_mask, prompts))

    def replaced(self, edit: Edit) -> dict[str, np.ndarray]:
        """For each site, the heads that an edit replaces, as bits in [layer, token]."""
        masks: dict[str, np.ndarray] = {}
        for footprint, sparing in zip(edit.footprints, (False, True), strict=True):
            for (site, position), heads in footprint.items():
                if site not in masks:
                    if sparing:
                        continue
                    masks[site] = np.zeros((self.config.n_layer, len(self.tokens)), np.int64)
                bits = np.outer(list(heads.values()), self.at(position))
                if sparing:
                    masks[site][list(heads)] &= ~bits
                else:
                    masks[site][list(heads)] |= bits
        return masks

    def plan(self, means: Means | None, samples: Sequence[int], by_hand: Sequence[HandLane] = ()) -> Plan:
        """Read out [condition, prompt] at END, followed by the lanes `by_hand`."""
        lanes = self.lanes + [lane.condition for lane in by_hand]
        lengths = self.lengths
        starts = np.arange(len(self.tokens)) - self.positions
        cell = (
            starts * len(lanes)
            + np.outer(np.arange(len(lanes)), np.repeat(lengths, lengths))
            + self.positions
        )
        in_order = np.empty(cell.size, np.int64)
        in_order[cell.ravel()] = np.arange(cell.size)

        def by_cell(by_lane: np.ndarray) -> np.ndarray:
            return np.broadcast_to(by_lane, cell.shape).ravel()[in_order]

        corrupt_tokens = flatten([prompt.corrupt_tokens or prompt.tokens for prompt in self.prompts])[0]
        tokens = np.where([[lane.corrupt] for lane in lanes], corrupt_tokens, self.tokens)
        lane_of = {condition: lane for lane, condition in enumerate(self.lanes)}
        read = [lane_of[condition] for condition in self.conditions] + list(
            range(len(self.lanes), len(lanes))
        )
        own = [cell[number, lane.own] for number, lane in enumerate(by_hand, len(self.lanes))]
        cuts = accumulate(len(rows) for rows, lane in zip(own, by_hand, strict=True) if lane.apart)
        cells = Cells(
            tokens=by_cell(tokens),
            positions=by_cell(self.positions),
            readout=cell[:, self.ends][read].ravel(),
            own=np.concatenate([np.empty(0, np.int64), *own]),
            batches=Batches(tuple(cuts)),
        )

        heads, source_lanes = self._slots(lane_of, len(lanes))
        sources: dict[Slot, np.ndarray] = {slot: by_cell(cell[lane]) for slot, lane in source_lanes.items()}
        sources["zero"] = np.zeros(cell.size, np.int64)
        if means is not None:
            sources["mean"] = by_cell(np.repeat(means.first_row[samples], lengths) + self.positions)
        zeros = np.zeros((1, self.config.d_model), np.float32)

        def table(slot: Slot, site: str, layer: int) -> np.ndarray | None:
            return (
                zeros if slot == "zero" else means.tables[site][layer] if means and slot == "mean" else None
            )

        def swaps(layer: int, site: str) -> list[Swap]:
            return [
                Swap(by_cell(bits[layer]), sources[slot], table(slot, site, layer))
                for slot, bits in heads.get(site, {}).items()
                if bits[layer].any()
            ]

        return make_plan(cells, self.config, swaps)

    def _slots(
        self, lane_of: dict[Condition, int], n_lanes: int
    ) -> tuple[dict[str, dict[Slot, np.ndarray]], dict[Slot, np.ndarray]]:
        """By site and slot, the replaced heads in [layer, lane, token]; by slot, each lane's source."""
        heads: dict[str, dict[Slot, np.ndarray]] = {}
        source_lanes: dict[Slot, np.ndarray] = {}
        for lane, condition in enumerate(self.lanes):
            others: dict[Condition, int] = {}
            for edit in condition.edits:
                if isinstance(edit.source, Condition):
                    slot: Slot = others.setdefault(edit.source, len(others))
                    source_lanes.setdefault(slot, np.zeros(n_lanes, np.int64))[lane] = lane_of[edit.source]
                else:
                    slot = edit.source
                for site, bits in self.replaced(edit).items():
                    slots = heads.setdefault(site, {})
                    if slot not in slots:
                        slots[slot] = np.zeros((len(bits), n_lanes, len(self.tokens)), np.int64)
                    for earlier in slots.values():
                        earlier[:, lane] &= ~bits
                    slots[slot][:, lane] |= bits
        return heads, source_lanes
