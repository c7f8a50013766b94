"""The controls of an audit of edges.

The second route is a dense pass, in which each receiver's input is changed by plain assignment. It
shares no mask, donor or sum with the planned passes.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from gpt2np.circuits.edges import Edges
from gpt2np.engine.controls import SECOND_ROUTE_TOLERANCE, largest_logit_gaps
from gpt2np.engine.edges.passes import EdgePasses
from gpt2np.engine.edges.task import edge_donors
from gpt2np.engine.edits import CLEAN, source_named
from gpt2np.engine.means import Means
from gpt2np.engine.slots import Slots
from gpt2np.engine.task import CONTROL_ERRORS, PassesTask, Piece
from gpt2np.engine.workers import Arrays
from gpt2np.model.gpt2 import GPT2
from gpt2np.prompts.prompt import Prompt
from gpt2np.sites import Place

OPEN = ("embedding", "q_in", "k_in", "v_in", "mlp_in", "final")
LAST_BIT, NUDGES = 2.0**-23, 4


def _cells(edges: Edges | tuple, scope: Edges, prompt: Prompt) -> np.ndarray:
    """bool [token, sender, receiver]"""
    cells = np.zeros((len(prompt.tokens), *scope.graph.valid.shape), bool)
    if not isinstance(edges, Edges):
        return cells
    for position, flat in edges.indices.items():
        span = prompt.span(position)
        senders, receivers = np.divmod(flat, scope.graph.n_receivers)
        cells[span.start : span.stop, senders, receivers] = True
    return cells


def by_assignment(
    model: GPT2,
    prompts: Sequence[Prompt],
    scope: Edges,
    circuit: Edges | tuple,
    replacement: str,
    means: Means | None,
    nudge: np.random.Generator | None = None,
) -> np.ndarray:
    """[prompt, d_model]: the final stream at END, with the scope replaced outside the circuit.

    `nudge` moves each receiver's input by about its last bit.
    """
    graph = scope.graph
    dropped = np.concatenate([_cells(scope, scope, p) & ~_cells(circuit, scope, p) for p in prompts])
    run = model.start([prompt.tokens for prompt in prompts], open=OPEN)
    if replacement == "resample":
        pairs = [prompt.corrupt_tokens or () for prompt in prompts]
        corrupt = model.start(pairs, open="embedding")
        stops = np.cumsum([len(tokens) for tokens in pairs])
        # Aligned at END. No edge is dropped at a token that has no counterpart.
        rows = np.concatenate(
            [stop + np.arange(-len(p.tokens), 0) for stop, p in zip(stops, prompts, strict=True)]
        )
    elif replacement == "mean":
        assert means is not None
        rows = np.concatenate([mine[: len(p.tokens)] for mine, p in zip(means.rows, prompts, strict=True)])

    def both(site: str, layer: int) -> np.ndarray:
        """A sender's live value, and its replacement."""
        live = run.site(site, layer)
        if replacement == "zero":
            return np.stack([live, np.zeros_like(live)])
        if means is not None and replacement == "mean":
            return np.stack([live, means.tables[Place(layer, site)][rows].reshape(live.shape)])
        return np.stack([live, corrupt.site(site, layer)[np.maximum(rows, 0)]])

    outputs = np.zeros((2, len(dropped), graph.n_senders, model.config.d_model), np.float32)
    never_replaced = np.zeros_like(outputs[0, :, 0])
    if (table := model.weights.position_embedding) is not None:
        never_replaced += np.concatenate([table[: len(p.tokens)] for p in prompts])

    def inputs(first_receiver: int, count: int = 1) -> np.ndarray:
        """Summed afresh: to take nearly every term away from the stream would leave mostly its rounding."""
        share = dropped[:, :, first_receiver : first_receiver + count].transpose(0, 2, 1).astype(np.float32)
        total = never_replaced[:, None] + (1 - share) @ outputs[0] + share @ outputs[1]
        return total * (1 + LAST_BIT * nudge.standard_normal(total.shape)) if nudge else total

    outputs[:, :, 0] = both("embedding", 0)
    for layer, w in enumerate(model.weights.layers):
        for letter in "qkv":
            run.site(f"{letter}_in", layer)[:] = inputs(graph.head_receiver(layer, letter), graph.n_head)
        by_head = w.attn_out.weight.reshape(graph.n_head, model.config.d_head, -1)
        heads = slice(graph.head_sender(layer), graph.mlp_sender(layer))
        if graph.parallel:
            run.mlp_in(layer)[:] = inputs(graph.mlp_receiver(layer))[:, 0]
        outputs[:, :, heads] = (both("z", layer).swapaxes(1, 2) @ by_head).swapaxes(1, 2)
        never_replaced += w.attn_out.bias
        if not graph.parallel:
            run.mlp_in(layer)[:] = inputs(graph.mlp_receiver(layer))[:, 0]
        outputs[:, :, graph.mlp_sender(layer)] = both("mlp", layer)
    run.final()[:] = inputs(graph.logits)[:, 0]
    return run.last_resid()


@dataclass(frozen=True)
class EdgeControlTask(PassesTask):
    """It scores no condition. The outcome has each control's error, and any rounding that was measured."""

    def cut(self, model: GPT2) -> list[Piece]:
        return [Piece(sorted(self.controls.samples), [])] if self.controls else []

    def run(self, model: GPT2) -> Arrays:
        controls, slots = self.controls, Slots(self.prompts)
        found: list[tuple[float, float]] = []
        assert controls is not None and isinstance(controls.scope, Edges)

        def gap(first: np.ndarray, second: np.ndarray) -> float:
            return largest_logit_gaps(model.weights, [(first, second)])[0]

        for replacement, condition in zip(controls.replacements, controls.conditions, strict=True):
            passes = EdgePasses(edge_donors(self, model, slots, source_named(replacement)), slots.ends)
            if not found:  # the empty circuit and all the edges' terms must add up to the model
                (summed,) = passes.run_together([CLEAN], from_empty=True)
                unedited = model.start(self.prompts, at="END").last_resid()
                found.append((gap(summed.streams[summed.rows[0]], unedited), 0))
            planned = passes.final(condition)
            route = partial(
                by_assignment, model, self.prompts, controls.scope, controls.circuit, replacement, self.means
            )
            by_hand = route()
            error, rounding = gap(planned, by_hand), 0.0
            # Zero can leave a pass so far from the model's usual inputs that it magnifies its own rounding.
            if error > SECOND_ROUTE_TOLERANCE:
                rounding = max(gap(route(np.random.default_rng(seed)), by_hand) for seed in range(NUDGES))
            found.append((error, rounding))
        return {CONTROL_ERRORS: np.array(found)}
