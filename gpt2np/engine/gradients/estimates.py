"""Attribution patching: the effect of replacing each node or edge, estimated as its change times a gradient.

With `steps`, the gradient is averaged over embeddings on the way from the corrupt prompt's to the prompt's,
as EAP-IG does.
"""

import functools
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gpt2np.circuits.edges import Edges, Graph
from gpt2np.circuits.nodes import Nodes
from gpt2np.engine.donors import Donor, SlotValues, UneditedPass
from gpt2np.engine.edges.passes import sums_from_empty, trace_conditions
from gpt2np.engine.edges.trace import SENDERS, EdgeDonors
from gpt2np.engine.edits import CORRUPT, Edit, Region, footprint, source_named
from gpt2np.engine.gradients.differentiate import TASK_BYTES, Differentiation, tape_bytes
from gpt2np.engine.gradients.edge_slopes import SenderChanges, edge_slopes
from gpt2np.engine.gradients.portions import Portion, portions_of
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
    """Estimates under a single condition. The outcome's `effects` is [part, prompt]."""

    parts: Nodes | Edges
    replacement: str
    steps: int | None
    # Measure each part's change from the value that the part computed, even if the condition then replaced
    # that value. This gives an estimate for putting a replaced part back.
    as_computed: bool = False

    def content(self) -> object:
        return super().content(), Edit(self.parts, self.replacement).digest, self.steps, self.as_computed

    def cut(self, model: GPT2) -> list[Piece]:
        whole = self.whole()
        steps = self.steps or 1
        token_bytes = self._token_bytes(model, steps)
        sizes, rows = [], 0
        for prompt in (self.prompts[sample] for sample in whole.samples):
            # The tokens before a pair differs are run once for all the steps, and take no gradient.
            shared = int(Slots([prompt]).differing().argmax()) if self.begins_like_its_donor else 0
            own = slot_count(prompt) - shared
            sizes.append(own * token_bytes + shared * tape_bytes(model.config))
            rows += own * steps + shared
        count = max(
            chunk_count(rows, np.inf), chunk_count(sum(sizes) / token_bytes, TASK_BYTES / token_bytes)
        )
        return [Piece(whole.samples[run], [0]) for run in split_evenly(sizes, count)]

    def _token_bytes(self, model: GPT2, lanes: int) -> int:
        config = model.config
        if not isinstance(self.parts, Edges):
            return (lanes + 1) * tape_bytes(config)
        # Vectors as wide as the stream: the senders' changes, and for a circuit, each head's three inputs.
        vectors = Graph.of(config).n_senders
        if self.conditions[0].edits:
            vectors *= 3
        vectors += (5 + 2 * lanes) * config.n_head
        return (lanes + (lanes > 1)) * tape_bytes(config) + 4 * config.d_model * vectors

    def steps_at_once(self, model: GPT2, tokens: int) -> int:
        """How many steps of integrated gradients fit in one pass: all, unless the prompts are long."""
        lanes = self.steps or 1
        while lanes > 1 and tokens * self._token_bytes(model, lanes) > 1.5 * TASK_BYTES:
            lanes -= 1
        return lanes

    @property
    def begins_like_its_donor(self) -> bool:
        """Whether every replacement is from the corrupt pair, and so does nothing until the two differ."""
        sources = {source_named(self.replacement), *(edit.source for edit in self.conditions[0].edits)}
        return sources == {CORRUPT} and not self.conditions[0].corrupt

    @property
    def runs_the_pairs(self) -> bool:
        """Whether the corrupt pairs need a pass of their own. With `steps`, the first step is that pass."""
        sources = [source_named(self.replacement), *(edit.source for edit in self.edits)]
        return not self.steps and CORRUPT in sources

    @property
    def reads_pairs(self) -> bool:
        estimated = () if isinstance(self.parts, Edges) else (node.site for node in self.parts)
        return self.runs_the_pairs and {*estimated, *self.edited_sites} <= {*SENDERS}

    @property
    def reads_prefixes(self) -> bool:
        edits = [Edit(self.parts, self.replacement), *self.edits]
        positions = {position for edit in edits for position in edit.positions}
        return not self.steps and not isinstance(self.parts, Edges) and None not in positions

    def run(self, model: GPT2) -> Arrays:
        kind = _EdgeEstimator if isinstance(self.parts, Edges) else _NodeEstimator

        def forward(portion: Portion) -> Iterator[Differentiation]:
            estimator = kind(self, model, portion)
            return map(estimator.forward, estimator.step_groups)

        effects, flops = np.zeros((len(self.parts), len(self.prompts))), 0
        for portion in portions_of(self, model, Slots(self.prompts), forward):
            estimator = kind(self, model, portion)
            for steps in estimator.step_groups:
                effects += estimator.effects(steps)
            scores, flops = estimator.scores, flops + portion.flops + estimator.flops
            del estimator  # with its tables, before the next portion's are made
        return {
            "effects": (effects / (self.steps or 1)).astype(np.float32),
            "scores": scores,
            FLOPS: np.array([flops], np.float64),
        }


class _Estimator(ABC):
    """An estimate needs each part's live value and its replacement, besides the gradient.

    Without `steps`, the gradient's own forward pass gives the live values. With `steps`, each step is a lane.
    The first step runs the corrupt prompt, and so gives the replacements. The live values then come from an
    extra lane for the unedited model or, where memory is short, from a separate pass.
    """

    read: dict[Stop, Step]  # for each stop whose values an estimate needs, the step that holds those values

    def __init__(
        self, task: EstimateTask, model: GPT2, portion: Portion, sites: set[str] | set[Place]
    ) -> None:
        self.task, self.model, self.portion, self.slots, self.flops = task, model, portion, portion.slots, 0
        self.wanted = np.any([self.slots.at(at) for at in Edit(task.parts, "zero").positions], axis=0)
        if task.begins_like_its_donor:
            self.wanted &= self.slots.differing()
        steps, at_once = np.arange(task.steps or 1), task.steps_at_once(model, int(self.wanted.sum()))
        self.step_groups = np.split(steps, steps[at_once::at_once])  # each group is run in one pass
        self.beside_the_model = bool(task.steps) and at_once > 1 and len(self.step_groups) == 1

        self.donors = dict(portion.donors)
        self.live: Donor | None = None
        self.unedited: SlotValues | None = None
        final = Place(model.config.n_layer, "final")
        if task.steps and not self.beside_the_model:
            self.live = self._record({"final", *sites}, corrupt=False)
            self.unedited = self.live(final)
        elif task.readout.against_the_model and not task.steps:
            self.unedited = self._record({"final"}, corrupt=False)(final)
        if task.runs_the_pairs and CORRUPT not in self.donors:
            self.donors[CORRUPT] = self._record({*sites, *task.edited_sites}, corrupt=True)

    def _record(self, sites: set[str | Place], corrupt: bool) -> Donor:
        """An unedited pass as a donor. The pass is run when its values are first asked for."""
        read = self.task.readout.slots_read(self.slots)
        unedited = UneditedPass(self.model, self.slots, sites, read, corrupt)
        self.flops += unedited.plan.flops()
        donor = functools.cache(unedited.donor)
        return lambda place: donor()(place)

    @abstractmethod
    def forward(self, steps: np.ndarray) -> Differentiation: ...

    @abstractmethod
    def _backward(self, run: Differentiation, seed: np.ndarray) -> np.ndarray: ...

    def effects(self, steps: np.ndarray) -> np.ndarray:
        """[part, prompt], summed over some steps."""
        run = self.forward(steps)
        if steps[0] == 0:
            self._read_first_pass(run)
        effects = self._backward(run, self.portion.seed_of(run, steps[0]))
        self.flops += run.flops
        return effects

    def _blend(self, lanes: Lanes, steps: np.ndarray, others: Swaps = no_swaps) -> Swaps:
        """Swaps that put step k's embedding k/steps of the way from the corrupt prompt's to the prompt's."""
        if not self.task.steps:
            return others
        changed = np.flatnonzero(self.slots.tokens[0] != self.slots.tokens[1])
        clean, corrupt = self.model.weights.token_embedding[self.slots.tokens[:, changed]]
        table = corrupt + (steps / self.task.steps).astype(np.float32)[:, None, None] * (clean - corrupt)
        row = np.full(lanes.cell.shape, -1)
        row[-len(steps) :, changed] = np.arange(len(steps) * len(changed)).reshape(len(steps), -1)
        of_cell = lanes.by_cell(row)
        masks = np.array([[False], [True]])
        mask = (of_cell >= 0).astype(np.int64)
        swap = Swap(masks, mask, of_cell, table.reshape(-1, 1, clean.shape[1]))
        return lambda place: [swap] if place.site == "embedding" else ()

    def _read_first_pass(self, run: Differentiation) -> None:
        if self.portion.scores is None:
            self.scores = self.task.readout.metric.value(run.scores.columns)[-run.count]  # [prompt]
        else:
            self.scores = self.portion.scores
        tables = {stop.place: run.tables(step, stop.place) for stop, step in self.read.items()}
        if self.task.steps:
            self.donors[CORRUPT] = lambda place: tables[place][-1]
        if self.live is None:
            self.live = lambda place: tables[place][0]

    def _values(self, place: Place, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The live values and their replacements, [slot, unit, width]."""
        assert self.live is not None
        return self.live(place).at(slots), self.donors[source_named(self.task.replacement)](place).at(slots)


class _NodeEstimator(_Estimator):
    def __init__(self, task: EstimateTask, model: GPT2, portion: Portion) -> None:
        assert isinstance(task.parts, tuple)
        self.nodes = task.parts
        self.places = {Place(node.layer, node.site) for node in self.nodes}
        super().__init__(task, model, portion, self.places)

    def forward(self, steps: np.ndarray) -> Differentiation:
        task, model, beside = self.task, self.model, self.beside_the_model
        apart = [task.conditions[0]] * (len(steps) + beside)
        grid = Grid(self.slots, [], self.donors, model.config, apart=apart)
        if task.prefixes:
            recorded = task.prefixes.donor(Slots(task.prompts))
            grid.skip_prefixes(lambda place: recorded(place).of(self.portion.index), self.wanted)
        run = Differentiation(
            model, task.readout, grid.lanes, len(steps), self.wanted, beside_the_model=beside
        )
        last = trace(model.weights, run.cells, {"embedding", "neurons", *self.places, *grid.places})
        stops = [stop for stop in stops_up_to(last) if stop.place in self.places]
        self.read = {stop: stop.inputs[0] if task.as_computed else stop for stop in stops}
        keep = set(self.read.values()) if steps[0] == 0 else ()
        run.forward(last, set(stops), keep, self._blend(grid.lanes, steps, grid.swaps), self.unedited)
        return run

    def _backward(self, run: Differentiation, seed: np.ndarray) -> np.ndarray:
        by_prompt = {}
        for stop, gradient in run.backward(self.read, seed):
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
    def __init__(self, task: EstimateTask, model: GPT2, portion: Portion) -> None:
        assert isinstance(task.parts, Edges)
        self.edges = task.parts
        super().__init__(task, model, portion, set(SENDERS))
        # The donors are looked up late, because with `steps` they exist only after the first forward pass.
        # That is safe: a forward pass reads donors only if its condition drops edges, which `steps` forbids.
        source, donors = source_named(task.replacement), self.donors
        self.edge_donors = EdgeDonors(model, self.slots, lambda at: donors[source](at), source == CORRUPT)

    def forward(self, steps: np.ndarray) -> Differentiation:
        task, condition, beside = self.task, self.task.conditions[0], self.beside_the_model
        lanes = Lanes(self.slots, [False] * (len(steps) + beside))
        from_empty = sums_from_empty(condition, self.edges.graph)
        run = Differentiation(self.model, task.readout, lanes, len(steps), self.wanted, from_empty, beside)
        self.traced = traced = trace_conditions(
            self.edge_donors,
            [condition],
            lanes,
            run.cells,
            from_empty,
            for_gradients=True,
            could_be_kept=self.edges if task.as_computed else None,
        )
        self.read = {stop: stop for stop in traced.senders}
        stops, keep = {*traced.senders, *traced.receivers}, traced.senders if steps[0] == 0 else ()
        run.forward(traced.last, stops, keep, self._blend(lanes, steps), self.unedited)
        return run

    def _read_first_pass(self, run: Differentiation) -> None:
        """Compute the senders' changes, which serve every step, and free the values that they came from."""
        super()._read_first_pass(run)
        self.changes = SenderChanges(self.traced, len(run.own), lambda place: self._values(place, run.own))
        self.donors.clear()
        self.live = None

    def _backward(self, run: Differentiation, seed: np.ndarray) -> np.ndarray:
        self.flops += 2 * len(run.own) * self.changes.width * np.count_nonzero(self.edges.graph.valid)
        only_kept = bool(self.task.conditions[0].edits) and not self.task.as_computed
        return -edge_slopes(self.traced, run, self.changes, self.edges, seed, only_kept)
