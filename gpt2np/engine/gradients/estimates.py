"""Attribution patching: the effect of replacing each node or edge, estimated as its change times a gradient.

With `steps`, the gradient is averaged over embeddings on the way from the corrupt prompt's to the prompt's,
as EAP-IG does.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from gpt2np.circuits.edges import Edges, Graph
from gpt2np.circuits.nodes import Nodes
from gpt2np.engine.donors import Donor, SlotValues, UneditedPass
from gpt2np.engine.edges.passes import is_sparse, trace_conditions
from gpt2np.engine.edges.trace import SENDERS, EdgeDonors
from gpt2np.engine.edits import CORRUPT, Edit, Region, footprint, source_named, with_sources
from gpt2np.engine.gradients.differentiate import TASK_BYTES, Differentiation, tape_bytes
from gpt2np.engine.gradients.edge_slopes import edge_slopes, sender_changes
from gpt2np.engine.key_axis import slot_of_key, with_keys
from gpt2np.engine.nodes.grid import Grid
from gpt2np.engine.slots import Lanes, Slots, slot_count
from gpt2np.engine.task import FLOPS, PassesTask, Piece
from gpt2np.engine.workers import Arrays
from gpt2np.model.assign import by_unit
from gpt2np.model.chunks import chunk_count, split_evenly
from gpt2np.model.gpt2 import GPT2
from gpt2np.model.plan import Swap, Swaps, no_swaps
from gpt2np.model.steps import Step, Stop, stops_up_to
from gpt2np.model.tracing import trace
from gpt2np.prompts.positions import Position
from gpt2np.sites import Place, units_at


@dataclass(frozen=True, kw_only=True)
class EstimateTask(PassesTask):
    """The gradient is taken under its one condition. The outcome's `effects` is [part, prompt]."""

    parts: Nodes | Edges
    replacement: str
    steps: int | None
    as_computed: bool = (
        False  # a part's change starts from what it computed, even if the condition replaced it
    )

    def content(self) -> object:
        return super().content(), Edit(self.parts, self.replacement).digest, self.steps, self.as_computed

    def cut(self, model: GPT2) -> list[Piece]:
        whole = self.whole()
        # The tokens before a pair differs keep nothing for the backward pass, but are still run.
        lengths = [slot_count(self.prompts[sample]) for sample in whole.samples]
        if self.begins_like_its_donor:
            for number, sample in enumerate(whole.samples):
                before_differing = int(Slots([self.prompts[sample]]).differing().argmax())
                lengths[number] -= 3 * before_differing // 4
        steps = self.steps or 1
        for_memory = chunk_count(sum(lengths), TASK_BYTES / self._token_bytes(model, steps))
        for_threads = chunk_count(sum(lengths) * steps, np.inf)
        count = max(for_memory, for_threads)
        return [Piece(whole.samples[run], [0]) for run in split_evenly(lengths, count)]

    def _token_bytes(self, model: GPT2, lanes: int) -> int:
        config = model.config
        if not isinstance(self.parts, Edges):
            return (lanes + 1) * tape_bytes(config)
        # Vectors as wide as the stream: the senders' changes, and for a circuit, each head's three inputs.
        vectors = Graph.of(config).n_senders
        if self.conditions[0].edits:
            vectors *= 3
        vectors += (5 + 2 * lanes) * config.n_head
        return lanes * tape_bytes(config) + 4 * config.d_model * vectors

    def _steps_at_once(self, model: GPT2, tokens: int) -> int:
        """All of them, unless the prompts are long."""
        lanes = self.steps or 1
        while lanes > 1 and tokens * self._token_bytes(model, lanes) > 1.5 * TASK_BYTES:
            lanes -= 1
        return lanes

    @property
    def begins_like_its_donor(self) -> bool:
        sources = {source_named(self.replacement), *(edit.source for edit in self.conditions[0].edits)}
        return sources == {CORRUPT} and not self.conditions[0].corrupt

    def run(self, model: GPT2) -> Arrays:
        slots = Slots(self.prompts)
        kind = _EdgeEstimator if isinstance(self.parts, Edges) else _NodeEstimator
        estimator = kind(self, model, slots)
        steps = self.steps or 1
        lanes = self._steps_at_once(model, int(estimator.wanted.sum()))
        effects = np.zeros((len(self.parts), len(self.prompts)))
        for first in range(0, steps, lanes):
            effects += estimator.effects(np.arange(first, min(first + lanes, steps)) / steps)
        return {
            "effects": (effects / steps).astype(np.float32),
            "scores": estimator.scores,
            FLOPS: np.array([estimator.flops], np.float64),
        }


class _Estimator:
    """Two sets of values are needed. One is recorded beforehand, and the other read from the first pass."""

    def __init__(self, task: EstimateTask, model: GPT2, slots: Slots, places: set[str] | set[Place]) -> None:
        self.task, self.model, self.slots, self.flops = task, model, slots, 0
        self.wanted = np.any([slots.at(at) for at in Edit(task.parts, "zero").positions], axis=0)
        if task.begins_like_its_donor:
            self.wanted &= slots.differing()
        self.donors = task.tables(model, slots)
        self.live: Donor | None = None
        self.unedited: SlotValues | None = None
        final = Place(model.config.n_layer, "final")
        if task.steps:
            self.live = self._record({"final", *places}, corrupt=False)
            self.unedited = self.live(final)
            return
        if task.readout.against_the_model:
            self.unedited = self._record({"final"}, corrupt=False)(final)
        edits = [edit for lane in with_sources(task.conditions) for edit in lane.edits]
        if task.replacement == "resample" or any(edit.source == CORRUPT for edit in edits):
            edited = {region.site for edit in edits for region in edit.footprints[0]}
            self.donors[CORRUPT] = self._record({*places, *edited}, corrupt=True)

    def _record(self, places: set[str | Place], corrupt: bool) -> Donor:
        read = self.task.readout.slots_read(self.slots)
        unedited = UneditedPass(self.model, self.slots, places, read, corrupt)
        self.flops += unedited.plan.flops()
        return unedited.donor()

    def _blend(self, lanes: Lanes, shares: np.ndarray, others: Swaps = no_swaps) -> Swaps:
        """Each lane's embedding is that share of the way from the corrupt prompt's to the prompt's."""
        if not self.task.steps:
            return others
        changed = np.flatnonzero(self.slots.tokens[0] != self.slots.tokens[1])
        clean, corrupt = self.model.weights.token_embedding[self.slots.tokens[:, changed]]
        table = corrupt + shares.astype(np.float32)[:, None, None] * (clean - corrupt)
        row = np.full(lanes.cell.shape, -1)
        row[:, changed] = np.arange(len(shares) * len(changed)).reshape(len(shares), -1)
        of_cell = lanes.by_cell(row)
        masks = np.array([[False], [True]])
        mask = (of_cell >= 0).astype(np.int64)
        swap = Swap(masks, mask, of_cell, table.reshape(-1, 1, clean.shape[1]))
        return lambda place: [swap] if place.site == "embedding" else ()

    def _read_first_pass(self, run: Differentiation, stops: Mapping[Stop, Step]) -> None:
        self.scores = self.task.readout.metric.value(run.scores.columns)[-run.count]  # [prompt]
        tables = {stop.place: run.table(step, stop.place) for stop, step in stops.items()}
        if self.task.steps:  # the first step is the corrupt run itself
            self.donors[CORRUPT] = tables.__getitem__
        else:
            self.live = tables.__getitem__

    def _values(self, place: Place, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The live values and their replacements, [slot, unit, width]."""
        assert self.live is not None
        return self.live(place).at(slots), self.donors[source_named(self.task.replacement)](place).at(slots)


class _NodeEstimator(_Estimator):
    def __init__(self, task: EstimateTask, model: GPT2, slots: Slots) -> None:
        assert isinstance(task.parts, tuple)
        self.nodes = task.parts
        self.places = {Place(node.layer, node.site) for node in self.nodes}
        super().__init__(task, model, slots, self.places)

    def effects(self, shares: np.ndarray) -> np.ndarray:
        task, model, slots = self.task, self.model, self.slots
        grid = Grid(slots, [], self.donors, model.config, apart=[task.conditions[0]] * len(shares))
        run = Differentiation(model, task.readout, grid.lanes, len(shares), self.wanted)
        last = trace(model.weights, run.cells, {"embedding", "neurons", *self.places, *grid.places})
        stops = [stop for stop in stops_up_to(last) if stop.place in self.places]
        is_first = shares[0] == 0
        swaps = self._blend(grid.lanes, shares, grid.swaps)
        read = {stop: stop.inputs[0] if task.as_computed else stop for stop in stops}
        run.forward(last, set(stops), set(read.values()) if is_first else (), swaps, self.unedited)
        if is_first:
            self._read_first_pass(run, read)
        self.flops += run.flops

        by_prompt = {}
        for stop, gradient in run.backward(set(stops)):
            terms = self._terms(stop.place, gradient, run.own)
            for region, effects in self._by_region(stop.place, terms, run):
                by_prompt[stop.place.layer, region] = effects
        return np.array(
            [by_prompt[layer, Region(site, at, keys)][:, unit] for site, layer, unit, at, keys in self.nodes]
        )

    def _terms(self, place: Place, gradient: np.ndarray, own: np.ndarray) -> np.ndarray:
        """[own slot, unit, width]: the change that replacing makes, times the gradient."""
        live, replacement = self._values(place, own)
        gradient = by_unit(gradient, units_at(place.site, self.model.config))
        if place.site == "pattern":
            live = with_keys(live, gradient.shape[2])
            replacement = with_keys(replacement, gradient.shape[2])
        return (replacement - live) * gradient

    def _by_region(
        self, place: Place, terms: np.ndarray, run: Differentiation
    ) -> Iterator[tuple[Region, np.ndarray]]:
        """For each region that has nodes at a place, the sum of its terms [prompt, unit]."""
        slots = self.slots
        starts = np.searchsorted(run.own, slots.starts)
        by_keys: dict[Position | None, np.ndarray] = {None: terms.sum(axis=2, dtype=np.float64)}
        for region, (layers, _) in footprint(self.nodes).items():
            if region.site != place.site or place.layer not in layers:
                continue
            if region.keys not in by_keys:
                is_key = slots.at(region.keys)[slot_of_key(slots, terms.shape[2])[run.lanes.sides[-1]]]
                chosen = terms * is_key[slots.prompt_of[run.own], None]
                by_keys[region.keys] = chosen.sum(axis=2, dtype=np.float64)
            there = slots.at(region.position)[run.own, None]
            yield region, np.add.reduceat(by_keys[region.keys] * there, starts)


class _EdgeEstimator(_Estimator):
    def __init__(self, task: EstimateTask, model: GPT2, slots: Slots) -> None:
        super().__init__(task, model, slots, set(SENDERS))
        # Only a condition that drops edges asks for the donors in its pass, and it takes no steps.
        source, donors = source_named(task.replacement), self.donors
        self.edge_donors = EdgeDonors(model, slots, lambda place: donors[source](place), source == CORRUPT)

    def effects(self, shares: np.ndarray) -> np.ndarray:
        task, edges, condition = self.task, self.task.parts, self.task.conditions[0]
        assert isinstance(edges, Edges)
        lanes = Lanes(self.slots, [False] * len(shares))
        from_empty = is_sparse(condition, edges.graph)
        run = Differentiation(self.model, task.readout, lanes, len(shares), self.wanted, every_row=from_empty)
        traced = trace_conditions(
            self.edge_donors,
            [condition],
            lanes,
            run.cells,
            from_empty,
            for_gradients=True,
            could_be_kept=edges if task.as_computed else None,
        )
        is_first = shares[0] == 0
        stops = {*traced.senders, *traced.receivers}
        swaps = self._blend(lanes, shares)
        run.forward(traced.last, stops, traced.senders if is_first else (), swaps, self.unedited)
        if is_first:  # the changes are the same at every step
            self._read_first_pass(run, {stop: stop for stop in traced.senders})
            self.changes = sender_changes(traced, run.own, self._values)

        self.flops += run.flops + 2 * self.changes[0].size * np.count_nonzero(edges.graph.valid)
        return -edge_slopes(traced, run, self.changes, edges)
