"""The gradient of a metric at sites."""

from dataclasses import dataclass

import numpy as np

from gpt2np.engine.donors import unedited_final
from gpt2np.engine.gradients.differentiate import TASK_BYTES, Differentiation, tape_bytes
from gpt2np.engine.gradients.portions import Portion, portions_of
from gpt2np.engine.key_axis import with_keys
from gpt2np.engine.nodes.grid import Grid
from gpt2np.engine.slots import Slots, slot_count
from gpt2np.engine.task import PassesTask, Piece
from gpt2np.engine.workers import Arrays
from gpt2np.model.chunks import chunk_count, split_evenly
from gpt2np.model.gpt2 import GPT2
from gpt2np.model.steps import Stop, stops_up_to
from gpt2np.model.tracing import trace
from gpt2np.prompts.positions import Position


@dataclass(frozen=True, kw_only=True)
class GradientTask(PassesTask):
    """Gradients under a single condition. The outcome has [layer, token, ...] for each site, at `at`."""

    sites: tuple[str, ...]
    at: Position | None
    longest: int  # tokens in the longest prompt, to which patterns are padded

    def content(self) -> object:
        return super().content(), self.sites, self.at, self.longest

    def cut(self, model: GPT2) -> list[Piece]:
        lengths = [slot_count(prompt) for prompt in self.prompts]
        samples = list(range(len(self.prompts)))
        count = chunk_count(sum(lengths), TASK_BYTES / tape_bytes(model.config))
        return [Piece(samples[run], [0]) for run in split_evenly(lengths, count)]

    def run(self, model: GPT2) -> Arrays:
        found: Arrays = {}
        for portion in portions_of(
            self, model, Slots(self.prompts), lambda each: self._forward(model, each)[:1]
        ):
            for site, gradient in self._gradients(model, portion).items():
                found[site] = found[site] + gradient if site in found else gradient
        return found

    def _wanted(self, slots: Slots) -> np.ndarray:
        return slots.at(self.at) & slots.in_prompt

    def _forward(self, model: GPT2, portion: Portion) -> tuple[Differentiation, set[Stop]]:
        slots = portion.slots
        grid = Grid(slots, [], portion.donors, model.config, apart=self.conditions)
        run = Differentiation(model, self.readout, grid.lanes, 1, self._wanted(slots))
        last = trace(model.weights, run.cells, {"neurons", *self.sites, *grid.places})
        stops = {stop for stop in stops_up_to(last) if stop.place.site in self.sites}
        unedited = None
        if self.readout.against_the_model:
            unedited = unedited_final(model, slots, run.read)
        run.forward(last, stops, swaps=grid.swaps, unedited=unedited)
        return run, stops

    def _gradients(self, model: GPT2, portion: Portion) -> Arrays:
        run, stops = self._forward(model, portion)
        wanted = self._wanted(portion.slots)[run.own]
        layers: dict[str, list[np.ndarray]] = {site: [] for site in self.sites}
        for stop, gradient in run.backward(stops, portion.seed_of(run)):
            gradient = gradient[wanted]
            if stop.place.site == "pattern":
                gradient = with_keys(gradient, self.longest)
            layers[stop.place.site].insert(0, gradient)
        return {site: np.stack(found) for site, found in layers.items()}
