"""One forward and backward pass of a metric, for lanes that share no row where a gradient is wanted."""

import functools
from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np

from gpt2np.checkpoint.config import Config
from gpt2np.engine.donors import SlotValues
from gpt2np.engine.readout.columns import Readout
from gpt2np.engine.readout.scores import PassScores
from gpt2np.engine.slots import Lanes, Slots
from gpt2np.metrics import Slopes
from gpt2np.model.assign import by_unit
from gpt2np.model.backward import backward
from gpt2np.model.execution import Execution, take
from gpt2np.model.gpt2 import GPT2
from gpt2np.model.plan import Cells, Swaps, no_swaps
from gpt2np.model.planner import make_plan
from gpt2np.model.steps import Step, Stop
from gpt2np.sites import Place, units_at

TASK_BYTES = 256 * 2**20


def tape_bytes(config: Config) -> int:
    """What one row keeps for the backward pass: each layer's two streams, q, k, v, neurons and outputs."""
    hidden = (2 if config.gated else 1) * config.d_mlp
    return 4 * config.n_layer * (3 * config.d_model + 4 * config.n_head * config.d_head + hidden)


def score_finals(
    model: GPT2,
    readout: Readout,
    slots: Slots,
    final: np.ndarray,
    rows: np.ndarray,
    sides: np.ndarray,
    unedited: np.ndarray | None,
) -> PassScores:
    """Score final streams so that a gradient can follow. For KL, the `unedited` stream is scored first."""
    if readout.against_the_model:
        assert unedited is not None
        rows = np.vstack([len(final) + np.arange(len(unedited)), rows])
        final, sides = np.concatenate([final, unedited]), np.append(0, sides)
    return PassScores(readout, model.weights, slots, final, rows, sides, for_gradient=True)


class Differentiation:
    """Call `forward`, then `backward` from a *seed*, which is the gradient at the final stream.

    Gradients are taken in the last `count` lanes. In each prompt, the first `wanted` slot and all later slots
    get own rows.

    With `every_row`, own rows are computed even where no score depends on them. Edges that are summed from
    the empty circuit need that, because the slope of a dropped edge uses its sender's change. With
    `beside_the_model`, one more lane comes before those lanes. It is the unedited model, run only forward.
    """

    def __init__(
        self,
        model: GPT2,
        readout: Readout,
        lanes: Lanes,
        count: int,
        wanted: np.ndarray,
        every_row: bool = False,
        beside_the_model: bool = False,
    ) -> None:
        self.model, self.readout, self.lanes, self.count = model, readout, lanes, count
        self.beside_the_model = beside_the_model
        slots = lanes.slots
        self.read = readout.slots_read(slots)
        is_end = np.arange(len(slots)) == slots.ends[slots.prompt_of]
        is_own = slots.from_first(wanted | is_end)
        self.own = np.flatnonzero(is_own)  # slots
        own = np.zeros(lanes.cell.shape, bool)
        own[-count:] = is_own
        readout_cells = lanes.cell[-count - beside_the_model :, self.read].ravel()
        self.cells: Cells = replace(lanes.cells(self.read, own), readout=readout_cells, keep_own=every_row)

    def forward(
        self,
        last: Step,
        stops: Collection[Stop],
        keep: Collection[Step] = (),
        swaps: Swaps = no_swaps,
        unedited: SlotValues | None = None,
    ) -> None:
        """Run the pass, ready to give gradients at `stops` and the values of the steps in `keep`.

        KL also needs the final stream of the `unedited` model.
        """
        self.plan = make_plan(last, self.cells, swaps, locate={*stops, *keep})
        self.execution = Execution(self.plan, keep, for_gradients=True)
        self.final = self.execution.final()
        self.flops = self.plan.flops() + self.plan.flops(own=True)  # so far
        rows = self.plan.readout.reshape(-1, len(self.read))
        self.rows = rows[-self.count :]  # [lane, slot read] a row of `final`
        self.unedited = None if unedited is None else unedited.at(self.read)[:, 0]
        if self.beside_the_model:
            self.unedited = self.final[rows[0]]

    @functools.cached_property
    def scores(self) -> PassScores:
        slots, sides = self.lanes.slots, self.lanes.sides[-self.count :]
        scores = score_finals(self.model, self.readout, slots, self.final, self.rows, sides, self.unedited)
        self.flops += 2 * scores.flops
        return scores

    def tables(self, kept: Step, place: Place) -> list[SlotValues]:
        """Hand over the values of a step that `forward` kept.

        There is a table for the unedited model's lane, if there is one, and then for the first lane that
        takes a gradient.
        """
        values = self.execution.values.pop(kept)
        if values.ndim == 2:  # otherwise it is by head already, and may lack those that are dead
            values = by_unit(values, units_at(place.site, self.model.config))
        tables = []
        for cells in self.lanes.cell[-self.count - self.beside_the_model :][: 1 + self.beside_the_model]:
            rows, row = np.unique(self.plan.row_of_cell[kept][cells], return_inverse=True)
            tables.append(SlotValues(take(values, rows), row))
        return tables

    def seed(self, slopes: Slopes | None = None) -> np.ndarray:
        """The seed, from the derivative by each column of scores. By default that is the metric's."""
        return self.scores.gradient(self.scores.metric_slopes() if slopes is None else slopes)

    def seed_from(self, by_lane: np.ndarray) -> np.ndarray:
        """The seed, from a gradient that is already known as [lane, slot read, d_model]."""
        seed = np.zeros_like(self.final)
        seed[self.rows] = by_lane  # lanes share only rows that pass no gradient back
        return seed

    def backward(self, stops: Collection[Stop], seed: np.ndarray) -> Iterator[tuple[Stop, np.ndarray]]:
        """Each stop's gradient [own slot, ...], summed over the lanes, from the last stop to the first."""
        self.flops += self.plan.flops(own=True)
        seed = seed[: self.plan.steps[self.plan.last].own_rows]
        for stop, gradient in backward(self.execution, seed, stops):
            assert isinstance(stop, Stop)
            computed = self.plan.row_of_cell[stop][self.lanes.cell[-1, self.own]] >= 0
            by_lane = gradient.reshape(self.count, computed.sum(), *gradient.shape[1:])
            total = by_lane[0] if self.count == 1 else by_lane.sum(axis=0)
            if not computed.all():  # the planner dropped these rows, since no score depends on them
                total = _among_zeros(total, computed)
            yield stop, total


def _among_zeros(rows: np.ndarray, where: np.ndarray) -> np.ndarray:
    spread = np.zeros((len(where), *rows.shape[1:]), np.float32)
    spread[where] = rows
    return spread
