"""Generating text under a condition.

A plan is made before any token is chosen. So each prompt is given a placeholder answer, whose stems reserve a
slot for each new token. `model/rounds.py` then runs those slots one at a time, as their tokens are chosen.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gpt2np.arguments import whole_number
from gpt2np.circuits.nodes import positions_to_match
from gpt2np.engine.caching import runner_for
from gpt2np.engine.edits import Condition, as_condition, with_sources
from gpt2np.engine.nodes.grid import Grid
from gpt2np.engine.slots import Slots, slot_count
from gpt2np.engine.task import PassesTask, Piece
from gpt2np.engine.workers import Arrays, Workers
from gpt2np.errors import InputError
from gpt2np.model.chunks import split_evenly
from gpt2np.model.forward import unembed
from gpt2np.model.gpt2 import GPT2, prompts_for
from gpt2np.model.planner import make_plan
from gpt2np.model.rounds import Rounds
from gpt2np.model.sampling import Continuation, Sampling
from gpt2np.model.tracing import trace
from gpt2np.prompts.encode import Texts
from gpt2np.prompts.positions import reaches_past_end
from gpt2np.prompts.prompt import BadRow, Prompt, refuse_rows

ENDED = -1  # in place of the tokens after the end of a text


@dataclass(frozen=True, kw_only=True)
class GenerationTask(PassesTask):
    """Generates under a single condition. The outcome's `tokens` is [prompt, new token]."""

    count: int
    sampling: Sampling

    def content(self) -> object:
        return super().content(), [prompt.row for prompt in self.prompts], self.count, self.sampling

    def cut(self, model: GPT2) -> list[Piece]:
        """As few pieces as fit in memory, since each piece reads all the weights for every new token."""
        whole, lanes = self.whole(), len(with_sources(self.conditions))
        cells = [lanes * slot_count(self.prompts[sample]) for sample in whole.samples]
        runs = split_evenly(cells, math.ceil(sum(cells) / self.row_budget))
        return [Piece(whole.samples[run], [0]) for run in runs]

    def run(self, model: GPT2) -> Arrays:
        slots = Slots(self.prompts)
        grid = Grid(slots, self.conditions, self.tables(model, slots), model.config)
        # Cells of future tokens get own rows, in the order of the rounds. Lane 0 runs the condition.
        new = grid.lanes.cell.T[slots.ends + np.arange(1, self.count)[:, None]]  # [round, prompt, lane]
        cells = replace(grid.lanes.cells(slots.ends), own=new.ravel(), readout=grid.lanes.cell[0, slots.ends])
        plan = make_plan(trace(model.weights, cells, grid.places), cells, grid.swaps)
        rounds, lanes = Rounds(plan), len(grid.conditions)

        chosen = np.full((len(self.prompts), self.count), ENDED)
        going = np.arange(len(self.prompts))
        final = rounds.shared()[plan.readout - new.size]
        for step in range(self.count):
            for number, logits in zip(going.tolist(), unembed(model.weights, final[going]), strict=True):
                chosen[number, step] = self.sampling.choose(logits, self.prompts[number].row, step)
            going = going[~np.isin(chosen[going, step], list(model.tokenizer.end_ids))]
            if step == len(new) or len(going) == 0:
                break
            cells.tokens[new[step, going]] = chosen[going, step, None]  # donors are given the same token
            final = rounds.own(slice(step * new[0].size, (step + 1) * new[0].size))[::lanes]
        return {"tokens": chosen}


def _require_room(prompts: Sequence[Prompt], count: int, condition: Condition, model: GPT2) -> None:
    uses_pairs = any(lane.corrupt for lane in with_sources([condition]))
    bad = []
    for prompt in prompts:
        length = len(prompt.tokens)
        if uses_pairs:
            length = max(length, len(prompt.corrupt_tokens or ()))
        room = model.config.n_position + 1 - length
        if room < count:
            bad.append(
                BadRow(prompt.row, f"its {length} tokens leave this model room for {room} more, not {count}")
            )
    refuse_rows(bad, len(prompts), "the prompts")


def _require_means_within_prompts(condition: Condition) -> None:
    for lane in with_sources([condition]):
        for edit in lane.edits:
            if edit.source != "mean":
                continue
            if any(
                reaches_past_end(at) for region in edit.footprints[0] for at in positions_to_match(*region)
            ):
                raise InputError(
                    "tokens that are yet to be chosen have no mean; while generating, take the mean of "
                    "nodes at positions of the prompt, such as L9H9@END, and not of patterns"
                )


def generate(
    model: GPT2,
    texts: Texts,
    count: int,
    seed: int | None = None,
    temperature: float | None = None,
    top_k: int | None = None,
    condition: Condition | None = None,
    references: Sequence[Prompt] | None = None,
    bos: bool | None = None,
) -> list[Continuation]:
    prompts, sampling = prompts_for(model, texts, bos), Sampling(seed, temperature, top_k)
    count, condition = whole_number(count, "tokens", 1, model.config.n_position), as_condition(condition)
    unknown = (0,) * count  # the answer whose stems hold the new tokens
    prompts = [
        replace(each, answers=(unknown,), distractors=(), row=row) for row, each in enumerate(prompts, 1)
    ]
    _require_room(prompts, count, condition, model)
    runner = runner_for(condition, prompts, references, Workers(model))
    _require_means_within_prompts(condition)
    found = {}
    for samples, outcome in runner.outcomes(GenerationTask, [condition], count=count, sampling=sampling):
        for sample, row in zip(samples, outcome["tokens"].tolist(), strict=True):
            tokens = tuple(token for token in row if token != ENDED)
            found[sample] = Continuation(model.tokenizer.decode(tokens))
            found[sample].tokens = tokens
    return [found[sample] for sample in range(len(prompts))]
