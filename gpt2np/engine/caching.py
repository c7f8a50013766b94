"""Reading activations from a pass under a condition, for the cache and the tools in `explain/`."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from gpt2np.engine.edits import Condition, with_sources
from gpt2np.engine.key_axis import with_keys
from gpt2np.engine.means import Means
from gpt2np.engine.nodes.grid import Grid
from gpt2np.engine.scorer import Scorer
from gpt2np.engine.slots import Slots
from gpt2np.engine.task import PassesTask, Piece
from gpt2np.engine.workers import Arrays, Workers
from gpt2np.errors import InputError
from gpt2np.model.chunks import chunk_count, split_evenly
from gpt2np.model.execution import Execution
from gpt2np.model.finite import require_finite
from gpt2np.model.gpt2 import GPT2
from gpt2np.model.layout import index_or_slice
from gpt2np.model.planner import make_plan
from gpt2np.model.tracing import trace
from gpt2np.prompts.positions import Position
from gpt2np.prompts.prompt import Prompt
from gpt2np.sites import Place

ROWS = 2048  # in one task


def runner_for(
    condition: Condition, prompts: Sequence[Prompt], references: Sequence[Prompt] | None, workers: Workers
) -> Scorer:
    """A scorer that is used only to run tasks and supply means, for work that needs no scores."""
    if condition.of_edges:
        raise InputError("a condition of edges skips what no kept edge reads, so it can only be scored")
    sources = [edit.source for lane in with_sources([condition]) for edit in lane.edits]
    if references is not None and "mean" not in sources:
        raise InputError("references are for the mean, and this condition takes none")
    return Scorer(workers.model, prompts, references, metric="kl", workers=workers)  # KL needs no answers


@dataclass(frozen=True, kw_only=True)
class WatchingTask(PassesTask):
    """A task that reads activations instead of scoring. It runs one condition at a time."""

    def cut(self, model: GPT2) -> list[Piece]:
        samples, conditions = list(range(len(self.prompts))), list(range(len(self.conditions)))
        lanes = max(len(with_sources([condition])) for condition in self.conditions)
        cells = [lanes * len(prompt.tokens) for prompt in self.prompts]
        return [Piece(samples[run], conditions) for run in split_evenly(cells, chunk_count(sum(cells), ROWS))]

    def watch(
        self, model: GPT2, condition: Condition, places: Collection[Place], at: Position | None
    ) -> Iterator[tuple[Place, np.ndarray]]:
        """The rows at a position, after any edit. The pass goes no further than the last place."""
        slots = Slots(self.prompts)
        grid = Grid(slots, [], self.tables(model, slots), model.config, apart=[condition])
        own = grid.lanes.cell[-1, slots.at(at) & slots.in_prompt]
        cells = replace(grid.lanes.cells(slots.ends), own=own, readout=own)
        plan = make_plan(trace(model.weights, cells, {*places, *grid.places}), cells, grid.swaps)
        execution = Execution(plan)
        for place, stop in plan.stops.items():
            if place in places:
                yield place, require_finite(execution.value(stop)[: len(own)])


@dataclass(frozen=True, kw_only=True)
class CacheTask(WatchingTask):
    """Writes activations straight into the caller's arrays, since a second copy would double the time.

    So this task must run in the caller's process.
    """

    into: dict[Place, np.ndarray]  # each [row, ...]
    rows: Sequence[range]  # for each prompt, its rows of those arrays
    at: Position | None

    def for_samples(self, samples: Sequence[int], means: Means | None) -> Self:
        return replace(super().for_samples(samples, means), rows=[self.rows[i] for i in samples])

    def part(self, part: Piece) -> Self:
        return replace(super().part(part), rows=[self.rows[i] for i in part.samples])

    def run(self, model: GPT2) -> Arrays:
        rows = index_or_slice(np.concatenate(self.rows))
        for place, values in self.watch(model, self.conditions[0], self.into, self.at):
            array = self.into[place]
            array[rows] = with_keys(values, array.shape[-1]) if place.site == "pattern" else values
        return {}
