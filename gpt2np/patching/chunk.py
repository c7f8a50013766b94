"""One chunk of prompts and conditions: plan it, run it, score it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from gpt2np.model.chunks import ROW_BUDGET, chunk_count, split_evenly
from gpt2np.model.gpt2 import Model
from gpt2np.model.run import Run
from gpt2np.patching.assign import patched_forward
from gpt2np.patching.controls import UNCHANGED, ControlLanes, Controls
from gpt2np.patching.edits import CLEAN, Condition, with_sources
from gpt2np.patching.grid import Grid
from gpt2np.patching.means import Means
from gpt2np.patching.readout import Columns, Metric, answer_logits, vocabulary_scores
from gpt2np.prompts.prompt import Prompt

CELL_BUDGET = 150_000  # cells planned at once; each takes about 300 bytes
PROBE_CELLS, PROBE_CONDITIONS = 6_000, 61
LONG_PROMPT = 384  # beyond this the budgets grow, so that a chunk still holds several passes


@dataclass(frozen=True)
class Chunk:
    samples: list[int]
    conditions: list[int]


@dataclass(frozen=True)
class Outcome:
    chunk: Chunk
    columns: Columns  # each [condition, sample]
    flops: int
    control_errors: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Job:
    """Everything that the chunks share. `run` is a pure function of it and a chunk."""

    model: Model
    prompts: Sequence[Prompt]
    conditions: Sequence[Condition]
    means: Means | None
    metric: Metric
    vocabulary: bool
    controls: Controls | None = None
    row_budget: int = ROW_BUDGET

    def chunks(self, samples: Sequence[int], threads: int) -> list[Chunk]:
        """Cut the work to fit the budgets and to occupy the threads."""

        def likeness(sample: int) -> tuple:
            return self.prompts[sample].columns.get("template", ""), self.prompts[sample].tokens

        # Sorting brings together the prompts that begin alike or share a mean.
        whole = Chunk(sorted(samples, key=likeness), list(range(len(self.conditions))))
        rows = self._estimate_rows(whole)
        budget = self._stretch(whole) * min(self.row_budget, CELL_BUDGET * rows / self._cells(whole))
        # Every chunk of a prompt's conditions repeats its unedited pass, so those must not be small.
        useful_threads = min(threads, max(len(samples), int(rows / (4 * self._longest(whole)))))
        chunks = self._split(whole, chunk_count(rows, math.ceil(budget), useful_threads))
        return sorted(chunks, key=self._cells, reverse=True)  # so that the threads finish together

    def _estimate_rows(self, whole: Chunk) -> float:
        """Plan a few prompts under a few conditions, and scale up."""
        parts = self._split(whole, min(math.ceil(self._cells(whole) / PROBE_CELLS), len(whole.samples)))
        probe = parts[len(parts) // 2]

        def rows(conditions: list[int]) -> int:
            return self._grid(Chunk(probe.samples, conditions)).plan(self.means, probe.samples).peak_rows

        few = probe.conditions[:: math.ceil(len(probe.conditions) / PROBE_CONDITIONS)]
        estimate: float = rows(few)
        if len(few) < len(probe.conditions):  # what the first two already need is mostly shared by all
            estimate += (estimate - rows(few[:2])) / (len(few) - 2) * (len(probe.conditions) - len(few))
        return estimate * self._cells(whole) / self._cells(probe)

    def _longest(self, chunk: Chunk) -> int:
        return max(len(self.prompts[sample].tokens) for sample in chunk.samples)

    def _stretch(self, chunk: Chunk) -> float:
        return max(1, self._longest(chunk) / LONG_PROMPT)

    def _cells(self, chunk: Chunk) -> int:
        lanes = len(with_sources(self.conditions[index] for index in chunk.conditions))
        return lanes * sum(len(self.prompts[sample].tokens) for sample in chunk.samples)

    def _split(self, chunk: Chunk, count: int) -> list[Chunk]:
        """By prompts where there are enough, since the conditions of one prompt share the most."""
        lengths = [len(self.prompts[sample].tokens) for sample in chunk.samples]
        if count <= len(lengths):
            # A prompt costs its tokens once, and about one row for each condition.
            costs = [length + min(len(chunk.conditions), 16) for length in lengths]
            return [Chunk(chunk.samples[part], chunk.conditions) for part in split_evenly(costs, count)]
        parts = []
        for sample, length in zip(chunk.samples, lengths, strict=True):
            hands = min(math.ceil(count * length / sum(lengths)), len(chunk.conditions))
            # Dealing there and back evens out conditions whose cost rises, falls or alternates.
            dealt: list[list[int]] = [[] for _ in range(hands)]
            for turn, condition in enumerate(chunk.conditions):
                dealt[min(turn % (2 * hands), ~turn % (2 * hands))].append(condition)
            parts += [Chunk([sample], conditions) for conditions in dealt]
        return parts

    def _grid(self, chunk: Chunk, extra: Sequence[Condition] = ()) -> Grid:
        conditions = [CLEAN] * (self.metric == "kl") + [self.conditions[index] for index in chunk.conditions]
        return Grid(
            [self.prompts[sample] for sample in chunk.samples], [*conditions, *extra], self.model.config
        )

    def run(self, chunk: Chunk) -> list[Outcome]:
        weights, config = self.model.weights, self.model.config
        # The estimate can be far out where prompts differ, so a chunk that is well over a budget is halved.
        halves, slack = self._split(chunk, 2), 1.5 * self._stretch(chunk)
        if len(halves) > 1 and self._cells(chunk) > slack * CELL_BUDGET:
            return [outcome for half in halves for outcome in self.run(half)]
        # A prompt's controls go with its first condition.
        controls = self.controls if chunk.conditions[0] == 0 else None
        controls = controls if controls and controls.samples.intersection(chunk.samples) else None
        grid = self._grid(chunk, controls.conditions if controls else ())
        lanes = ControlLanes(controls, grid, chunk.samples, self.means) if controls else None
        plan = grid.plan(self.means, chunk.samples, lanes.lanes if lanes else ())
        if len(halves) > 1 and plan.peak_rows - plan.n_own > slack * self.row_budget:
            del plan, grid, lanes
            return [outcome for half in halves for outcome in self.run(half)]

        stray_changes: list[float] | None = [0.0] if controls else None
        run = Run(weights, plan, patched_forward(weights, plan, stray_changes))
        if lanes:
            lanes.drive(run, weights)
        last = run.finish()
        scored = len(chunk.conditions) + (self.metric == "kl")
        rows, planned, by_hand = np.split(
            plan.readout.reshape(-1, len(chunk.samples)), [scored, len(grid.conditions)]
        )
        errors = {}
        if lanes and stray_changes:
            errors = lanes.errors(weights, last[by_hand], last[planned])
            errors[UNCHANGED] = float(np.max(stray_changes))

        if self.vocabulary:
            columns = vocabulary_scores(weights, last, rows, grid.prompts, self.metric)
        else:
            columns = answer_logits(weights, last, rows, grid.prompts)
        logits = len(np.unique(rows)) * (config.n_vocab if self.vocabulary else 2)
        columns = {name: column[-len(chunk.conditions) :] for name, column in columns.items()}
        return [Outcome(chunk, columns, plan.flops + 2 * config.d_model * logits, errors)]
