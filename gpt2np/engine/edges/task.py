"""Conditions on edges: cutting them into tasks, and scoring one task."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpt2np.circuits.edges import Graph
from gpt2np.engine.donors import UneditedPass
from gpt2np.engine.edges.passes import EdgePasses, sums_from_empty
from gpt2np.engine.edges.trace import SENDERS, EdgeDonors
from gpt2np.engine.edits import CORRUPT, Condition, Source
from gpt2np.engine.readout.scores import PassScores
from gpt2np.engine.slots import Slots, slot_count
from gpt2np.engine.task import PassesTask, Piece
from gpt2np.engine.workers import Arrays
from gpt2np.model.chunks import chunk_count, split_evenly
from gpt2np.model.gpt2 import GPT2

TASK_TOKENS = 400  # in GPT-2 small: enough for the full GEMM rate when circuits are run one at a time
TASK_CELLS = 8_000  # tokens times conditions: a few seconds of work, of which the donors' pass is little
FEW_CONDITIONS = 8
SMALL_SENDER_WIDTH = 157 * 768  # GPT-2 small's senders times its d_model


def source_of(condition: Condition) -> Source:
    """The one source that a condition's edges are replaced from. With no edits, any source will do."""
    return condition.edits[0].source if condition.edits else "zero"


def edge_donors(task: PassesTask, model: GPT2, slots: Slots, source: Source) -> EdgeDonors:
    if source in (tables := task.tables(model, slots)):
        return EdgeDonors(model, slots, tables[source], resampled=source == CORRUPT)
    pairs = UneditedPass(model, slots, SENDERS, task.readout.slots_read(slots), corrupt=True)
    return EdgeDonors(model, slots, pairs.donor(), resampled=True)


@dataclass(frozen=True)
class EdgeTask(PassesTask):
    """Scores conditions on edges. They all take their replacements from the same source."""

    @property
    def reads_pairs(self) -> bool:
        return source_of(self.conditions[-1]) == CORRUPT

    def cut(self, model: GPT2) -> list[Piece]:
        whole, graph = self.whole(), Graph.of(model.config)
        lengths = [slot_count(self.prompts[sample]) for sample in whole.samples]
        # The memory for each token grows with the number of senders, and with their width.
        most_tokens = TASK_TOKENS * SMALL_SENDER_WIDTH / (graph.n_senders * model.config.d_model)
        from_empty = {index for index in whole.conditions if sums_from_empty(self.conditions[index], graph)}
        from_model = [index for index in whole.conditions if index not in from_empty]
        kinds = [(whole.conditions, most_tokens)]
        # Conditions that are summed from the model share many rows with each other. So they go in tasks of
        # many conditions and few prompts. If the corrupt pairs are already recorded, the two kinds of
        # condition have no work in common, so even a small job is split in two, to use two threads.
        if len(from_model) > FEW_CONDITIONS or (from_model and self.pairs):
            fewer_tokens = min(most_tokens, TASK_CELLS / len(from_model))
            kinds = [(sorted(from_empty), most_tokens), (from_model, fewer_tokens)]
        parts = []
        for conditions, tokens in kinds:
            if not conditions:
                continue
            for run in split_evenly(lengths, chunk_count(sum(lengths), tokens)):
                cells = sum(lengths[run]) * len(conditions)
                count = min(len(conditions), math.ceil(cells / (1.25 * TASK_CELLS)))
                for some in np.array_split(conditions, count):
                    parts.append(Piece(whole.samples[run], some.tolist()))
        return parts

    def run(self, model: GPT2) -> Arrays:
        slots = Slots(self.prompts)
        final, rows, flops = self._final_streams(model, slots, self.scored)
        sides = np.zeros(len(rows), np.int64)
        return self.outcome(PassScores(self.readout, model.weights, slots, final, rows, sides), flops)

    def _final_streams(
        self, model: GPT2, slots: Slots, conditions: Sequence[Condition]
    ) -> tuple[np.ndarray, np.ndarray, int]:
        donors = edge_donors(self, model, slots, source_of(conditions[-1]))
        passes = EdgePasses(donors, self.readout.slots_read(slots))
        finals, offset = [], 0
        rows_of: dict[Condition, np.ndarray] = {}
        for some, final, rows in passes.run(list(dict.fromkeys(conditions))):
            rows_of |= dict(zip(some, rows + offset, strict=True))
            finals.append(final)
            offset += len(final)
        rows = np.array([rows_of[condition] for condition in conditions])
        return np.concatenate(finals), rows, passes.flops
