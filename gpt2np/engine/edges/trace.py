"""Edge patching, as one more `site` function for the same block.

A receiver's input is the sum of its senders' outputs: live where the edge is kept, and the donor's where it
is not. With a sender's change being its live output less its donor's, that sum is both

    the donors' stream + the changes along the kept edges      (from the empty circuit), and
    the live stream - the changes along the dropped edges      (from the model).

A pass takes the form that has fewer terms. In the first, what no kept edge depends on is never computed.
"""

import functools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpt2np.circuits.edges import EMB, Edges, Graph
from gpt2np.engine.donors import Donor, SlotValues
from gpt2np.engine.slots import Lanes, Slots
from gpt2np.families.weights import Weights
from gpt2np.model.edge_ops import head_changes, only_one, receive
from gpt2np.model.execution import Execution
from gpt2np.model.forward import forward
from gpt2np.model.gpt2 import GPT2
from gpt2np.model.ops import copies, lookup
from gpt2np.model.plan import Cells
from gpt2np.model.planner import make_plan
from gpt2np.model.steps import Array, Given, Step, Stop
from gpt2np.sites import SITES, Place, units_at, width_at

SENDERS = ("embedding", "z", "mlp")
RECEIVERS = ("q_in", "k_in", "v_in", "mlp_in", "final")


def ends_at(place: Place, graph: Graph) -> np.ndarray:
    """The graph's numbers for the senders, or the receivers, at a place."""
    layer, site = place
    if SITES[site].units == "heads":
        first = graph.head_sender(layer) if site == "z" else graph.head_receiver(layer, site[0])
        return first + np.arange(graph.n_head)
    if site == "embedding":
        return np.array([EMB])
    if site == "mlp":
        return np.array([graph.mlp_sender(layer)])
    if site == "mlp_in":
        return np.array([graph.mlp_receiver(layer)])
    return np.array([graph.logits])


class EdgeDonors:
    """What each sender is replaced with, and the stream that those replacements add up to."""

    def __init__(self, model: GPT2, slots: Slots, output: Donor, resampled: bool) -> None:
        self.model, self.slots, self.output, self.resampled = model, slots, output, resampled
        # bool [slot]: where dropping an edge can change anything. Before the first token at which a pair
        # differs, resampling replaces a value with an equal value.
        self.matters = slots.differing() if resampled else np.ones(len(slots), bool)
        # True if a node that reads only donors' outputs gives its own donor's output, and can be skipped.
        # That holds for resampling from pairs of equal length. It fails for means: f(mean) is not mean(f).
        self.consistent = resampled and bool((slots.positions[0] == slots.positions[1]).all())

    @functools.cached_property
    def streams(self) -> dict[Place, SlotValues]:
        """Each receiver's input in the empty circuit. The block adds it up, with any biases and positions."""
        config, inputs = self.model.config, {}

        def site(layer: int, name: str, x: Step) -> Step:
            if name in RECEIVERS:
                inputs[Place(layer, name)] = x
            if name not in SENDERS:
                return x
            values, row = self.output(Place(layer, name))
            values = np.broadcast_to(values, (len(values), units_at(name, config), width_at(name, config)))
            return lookup(Given(row), values if name == "z" else values[:, 0])

        cells = Lanes(self.slots, [False]).cells(np.arange(len(self.slots)))
        last = forward(self.model.weights, Given(cells.tokens), Given(cells.positions), site)
        wanted = set(inputs.values())
        execution = Execution(make_plan(last, cells, locate=wanted), keep=wanted)
        return {
            place: SlotValues(execution.value(x), execution.plan.row_of_cell[x])
            for place, x in inputs.items()
        }

    def of(self, samples: Sequence[int]) -> EdgeDonors:
        """The donors of some of the prompts, with nothing computed again."""
        slots = Slots([self.slots.prompts[sample] for sample in samples])
        index = self.slots.of(samples)
        some = EdgeDonors(self.model, slots, lambda place: self.output(place).of(index), self.resampled)
        some.streams = {place: table.of(index) for place, table in self.streams.items()}
        return some

    def live_senders(self, kept: np.ndarray) -> np.ndarray:
        """bool [sender]: the senders that must be computed, given the `kept` edges [sender, receiver].

        These have a path of kept edges to the logits. The other senders are called dead.
        """
        graph = Graph.of(self.model.config)
        if self.consistent:
            kept = kept & graph.fed(kept)[:, None]
        return graph.heard(kept)


class EdgeTrace:
    """Records the steps of a pass in which each edge has a weight: 1 if kept, 0 if dropped, or in between.

    `kept` holds the weights, as [mask, sender, receiver], and `mask[lane, slot]` says which mask a cell uses.
    An edge has a *term* if its sender's change appears in its receiver's sum. With `from_empty`, the sums
    start from the empty circuit. With `for_gradients`, every sender and receiver that is computed gets a
    stop. Edges that `could_be_kept` count as terms even at weight 0, so that their slopes can be found.
    """

    def __init__(
        self,
        donors: EdgeDonors,
        lanes: Lanes,
        cells: Cells,
        kept: np.ndarray,
        mask: np.ndarray,
        from_empty: bool,
        for_gradients: bool = False,
        could_be_kept: Edges | None = None,
    ) -> None:
        self.donors, self.lanes, self.kept = donors, lanes, kept
        self.from_empty, self.for_gradients = from_empty, for_gradients
        self.weights, self.graph = donors.model.weights, Graph.of(donors.model.config)
        # Each cell's mask. Cells where no edge matters get one extra mask, which `_add_terms` leaves empty.
        self.mask = lanes.by_cell(np.where(donors.matters, mask, len(kept)))
        # `has_term` is bool [sender, receiver]: the edges that have a term in any lane.
        # `live` is bool [sender]: the senders that are computed.
        if from_empty:
            self.has_term = (kept != 0).any(axis=0)
            if could_be_kept is not None:
                self.has_term |= could_be_kept.anywhere()
            self.live = donors.live_senders(self.has_term)
        else:
            self.has_term = (kept != 1).any(axis=0) & self.graph.valid
            self.live = np.ones(self.graph.n_senders, bool)
        self.changes: list[tuple[np.ndarray, Step]] = []  # for each place passed: senders, and their changes
        self.senders: dict[Stop, np.ndarray] = {}  # for gradients: each stop's numbers in the graph
        self.receivers: dict[Stop, np.ndarray] = {}
        self.last = forward(
            self._without_dead_heads(), Given(cells.tokens), Given(cells.positions), self._site
        )

    def _without_dead_heads(self) -> Weights:
        layers = []
        for layer, w in enumerate(self.weights.layers):
            heads = np.flatnonzero(self.live[ends_at(Place(layer, "z"), self.graph)]).tolist()
            layers.append(w.of_heads(heads))
        return replace(self.weights, layers=tuple(layers))

    def _site(self, layer: int, name: str, x: Step) -> Step:
        place = Place(layer, name)
        if name in SENDERS:
            return self._send(place, x)
        if name in RECEIVERS:
            return self._receive(place, x)
        if name == "neurons" and self.for_gradients:  # the fused MLP has no derivative
            return Stop(place, x)
        return x

    def _look_up(self, table: SlotValues) -> Step:
        return lookup(Given(self.lanes.by_cell(table.row)), table.values)

    def _change(self, place: Place, output: Array, donor: Array, senders: np.ndarray) -> Array:
        """[row, sender, d_model]: each sender's live output less its donor's.

        `output` holds only a layer's live heads, but `donor` holds all of the layer's heads.
        """
        if place.site != "z":
            return copies(output, 1) - donor
        everyone = ends_at(place, self.graph)
        places = np.searchsorted(everyone[self.live[everyone]], senders)
        heads = list(zip(places.tolist(), (senders - everyone[0]).tolist(), strict=True))
        return head_changes(output, donor, heads, self.weights.layers[place.layer].attn_out)

    def _send(self, place: Place, output: Step) -> Step:
        """Note the changes of a place's senders, for later receivers. The output itself goes on unedited."""
        senders = ends_at(place, self.graph)
        senders = senders[self.live[senders]]
        if self.for_gradients and len(senders):
            output = Stop(place, output)
            self.senders[output] = senders
        senders = senders[self.has_term[senders].any(axis=1)]
        if len(senders):
            donor = self._look_up(self.donors.output(place))
            self.changes.append((senders, self._change(place, output, donor, senders)))
        return output

    def _receive(self, place: Place, stream: Step) -> Step:
        """The input of a place's receivers: the stream, plus a term for each edge that has one."""
        receivers = ends_at(place, self.graph)
        is_live = np.append(self.live, True)  # the last is for the logits
        receivers = receivers[is_live[self.graph.owner[receivers]]]
        if len(receivers) == 0:
            return stream  # every receiver here belongs to a dead node
        if self.from_empty:
            stream = self._look_up(self.donors.streams[place])
        by_head = SITES[place.site].copied_for_heads
        has_term = self.has_term[:, receivers].any(axis=1)
        used = [(senders, change) for senders, change in self.changes if has_term[senders].any()]
        if used:
            stream = self._add_terms(stream, used, receivers)
            if not by_head:
                stream = only_one(stream)
        elif by_head and (self.for_gradients or self.from_empty):
            stream = copies(stream, len(receivers) if len(receivers) < self.graph.n_head else 1)
        if self.for_gradients:
            stream = Stop(place, stream)
            self.receivers[stream] = receivers
        return stream

    def _add_terms(self, stream: Step, used: list[tuple[np.ndarray, Step]], receivers: np.ndarray) -> Step:
        senders = np.concatenate([senders for senders, _ in used])
        terms = self.kept[:, senders, receivers[:, None]].astype(np.float32)  # [mask, receiver, sender]
        if not self.from_empty:
            terms -= 1  # a kept edge is in the live stream already; a dropped edge's change is subtracted
        terms = np.concatenate([terms, np.zeros_like(terms[:1])])  # for the slots where edges do not matter
        same = _first_equal(terms)  # masks that agree at these receivers get one number, and so share rows
        total = receive(stream, Given(same[self.mask]), *(change for _, change in used), terms)
        # Tell the planner which cells have no term from a change, so that it need not compute that for them.
        starts = np.cumsum([0, *(len(senders) for senders, _ in used)])[:-1]
        reads = np.logical_or.reduceat(terms.any(axis=1), starts, axis=1)  # [mask, change]
        unread = ~reads.T[:, self.mask]  # [change, cell]
        total.unread = dict(enumerate(unread, start=total.n_gathered))
        return total


def _first_equal(arrays: np.ndarray) -> np.ndarray:
    """For each of some arrays, the number of the first that equals it."""
    first_with: dict[bytes, int] = {}
    return np.array([first_with.setdefault(each.tobytes(), number) for number, each in enumerate(arrays)])
