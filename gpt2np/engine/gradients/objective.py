"""How far a circuit with weighted edges is from the model, and the gradient of that by each weight."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpt2np.circuits.edges import Edges
from gpt2np.cores import blas, map_over_cores
from gpt2np.engine.donors import unedited_final
from gpt2np.engine.edges.passes import kept_edges, sums_from_empty
from gpt2np.engine.edges.task import EdgeTask, edge_donors, source_of
from gpt2np.engine.edges.trace import EdgeTrace
from gpt2np.engine.gradients.differentiate import Differentiation, tape_bytes
from gpt2np.engine.gradients.edge_slopes import SenderChanges, edge_slopes
from gpt2np.engine.readout.scores import PassScores
from gpt2np.engine.slots import Classes, Lanes, Slots
from gpt2np.model.gpt2 import GPT2

KL_WEIGHT = 3.0
PASS_BYTES = 600 * 2**20  # if every head were live at every token, which is seldom so
PASS_PROMPTS = 12  # so that a step has a pass for each of two threads, even if its prompts are short
LEAST_ERROR = 1e-6  # below this is rounding


def threads_at_hand() -> int:
    """How many BLAS threads this task was given. It uses them for passes side by side, which is faster."""
    return min((library["num_threads"] for library in blas().info()), default=1)


class Objective:
    """log R + KL_WEIGHT * log KL: the mean error in the metric, and the mean divergence from the model.

    Either can be small while the other is lost. In logs, neither the metric's units nor the task's difficulty
    tips the balance. `job` has the prompts, and the empty circuit as its one condition. Their donors are
    computed on first use, and kept.
    """

    def __init__(self, job: EdgeTask) -> None:
        self.job, self.empty = job, job.conditions[0]
        self.model: GPT2 | None = None
        self.flops = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return Objective, (self.job,)

    def _prepare(self, model: GPT2) -> None:
        slots = Slots(self.job.prompts)
        self.donors = edge_donors(self.job, model, slots, source_of(self.empty))
        self.unedited = unedited_final(model, slots, self.job.readout.slots_read(slots))
        self.own_tokens = np.bincount(slots.prompt_of, self.donors.matters) + 1
        self.model = model

    def at(
        self, model: GPT2, samples: Sequence[int], edges: Edges, weights: np.ndarray, usual: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each prompt's two errors [prompt, 2], and its slopes [prompt, edge] at `weights` [prompt, edge].

        The errors are R and KL. The scope's edges other than `edges` are dropped. The derivative of log R is
        1/R, and a few prompts estimate R poorly. So the caller supplies the `usual` R and KL, as [prompt, 2].
        """
        if self.model is not model:
            self._prepare(model)
        own_tokens = self.own_tokens[list(samples)]
        token_bytes = tape_bytes(model.config) + 4 * 4 * model.config.d_model * edges.graph.n_senders
        count = max(
            math.ceil(own_tokens.sum() * token_bytes / PASS_BYTES), math.ceil(len(samples) / PASS_PROMPTS)
        )
        # Prompts are dealt out in turn, so that each pass gets large circuits and small ones.
        dealt = [np.arange(first, len(samples), count) for first in range(min(count, len(samples)))]

        def one_pass(some: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
            return self._pass(model, [samples[i] for i in some], edges, weights[some], usual[some])

        errors, slopes = np.empty((len(samples), 2)), np.empty(weights.shape, np.float32)
        for some, found in zip(dealt, map_over_cores(one_pass, dealt, threads_at_hand()), strict=True):
            errors[some], slopes[some], flops = found
            self.flops += flops
        return np.maximum(errors, LEAST_ERROR), slopes

    def _pass(
        self, model: GPT2, samples: Sequence[int], edges: Edges, weights: np.ndarray, usual: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, int]:
        donors = self.donors.of(samples)
        slots, lanes = donors.slots, Lanes(donors.slots, [False])
        classes = slots.classes([*self.empty.edits[0].positions, *edges.positions])
        kept = self._kept(edges, weights, classes)
        mask = slots.prompt_of * classes.count + classes.of_slot

        from_empty = sums_from_empty(self.empty, edges.graph)
        run = Differentiation(model, self.job.readout, lanes, 1, donors.matters, every_row=from_empty)
        traced = EdgeTrace(donors, lanes, run.cells, kept, mask, from_empty, for_gradients=True)
        unedited = self.unedited.of(self.donors.slots.of(samples))
        run.forward(traced.last, {*traced.senders, *traced.receivers}, traced.senders, unedited=unedited)

        live = {stop.place: run.tables(stop, stop.place)[0] for stop in traced.senders}
        changes = SenderChanges(
            traced, len(run.own), lambda at: (live.pop(at).at(run.own), donors.output(at).at(run.own))
        )
        model_D, D = self.job.readout.metric.value(run.scores.columns)
        errors = np.column_stack([np.abs(D - model_D), run.scores.columns["kl"][1]])
        slopes = edge_slopes(traced, run, changes, edges, run.seed(_by_column(run.scores, usual)))
        return errors, slopes.T, run.flops

    def _kept(self, edges: Edges, weights: np.ndarray, classes: Classes) -> np.ndarray:
        """[mask, sender, receiver]: every edge's weight, with a mask for each prompt and class."""
        empty = kept_edges(self.empty, classes, edges.graph).reshape(classes.count, -1)
        kept = np.tile(empty.astype(np.float32), (len(weights), 1, 1))  # [prompt, class, flat index]
        first = 0
        for position, flat in edges.indices.items():
            there = slice(None), classes.at[position][:, None], flat
            kept[there] = np.maximum(kept[there], weights[:, None, first : first + len(flat)])
            first += len(flat)
        return kept.reshape(-1, *edges.graph.valid.shape)


def _by_column(scores: PassScores, usual: np.ndarray) -> dict[str, np.ndarray]:
    """The objective's derivative by each column. The first pass is the model's."""
    R, kl = usual.T
    D = scores.readout.metric.value(scores.columns)
    by_D = np.sign(D - D[0]) / R
    slopes = {name: slope * by_D for name, slope in scores.metric_slopes().items()}
    return slopes | {"kl": slopes.get("kl", np.zeros_like(D)) + KL_WEIGHT / kl}
