"""Direct logit attribution: the logit difference as a sum over what each part writes at END."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral

import numpy as np

from gpt2np.arguments import listed, whole_number
from gpt2np.checkpoint.config import Config
from gpt2np.circuits.nodes import parse_scope
from gpt2np.engine.caching import WatchingTask, runner_for
from gpt2np.engine.edits import CLEAN, CORRUPT, Condition, as_condition, full
from gpt2np.engine.readout.scores import answer_direction
from gpt2np.engine.scorer import Scorer
from gpt2np.engine.workers import Arrays, Workers
from gpt2np.errors import InputError
from gpt2np.model.gpt2 import GPT2
from gpt2np.prompts.positions import END
from gpt2np.prompts.prompt import Prompt
from gpt2np.runs.table import Part, ScoreTable
from gpt2np.sites import Place

EDITS = "edits"  # the part for what a condition puts straight into the stream

AtEnd = dict[Place, np.ndarray]  # each [prompt, ...]


def part_sites(config: Config, split: Collection[int] = ()) -> dict[str, str]:
    """What each part is, by its name. The MLPs of the layers to `split` are their neurons and a bias."""
    sites = {"embedding": "embedding"}
    for layer in range(config.n_layer):
        sites |= {f"L{layer}H{head}": "z" for head in range(config.n_head)}
        sites[f"attention bias {layer}"] = "attention bias"
        if layer in split:
            sites |= {f"MLP{layer}.n{neuron}": "neurons" for neuron in range(config.d_mlp)}
            sites[f"MLP bias {layer}"] = "MLP bias"
        else:
            sites[f"MLP{layer}"] = "mlp"
    return sites | {"final norm bias": "final norm bias"}


def require_two_logits(prompts: Sequence[Prompt]) -> None:
    for prompt in prompts:
        tokens = prompt.answers + prompt.distractors
        if not prompt.answers or not prompt.distractors or any(isinstance(each, tuple) for each in tokens):
            raise InputError(
                "direct attribution splits a difference of logits at END, so it needs answers and "
                f"distractors of one token each; row {prompt.row} has not"
            )


@dataclass(frozen=True, kw_only=True)
class AttributionTask(WatchingTask):
    """The outcome's `logit_diff` is [part, prompt] under the first condition, and ends with the edits' part.

    A second and a third condition give `change`: the third's parts less the second's, at the second's scale.
    """

    split: tuple[int, ...] = ()

    def content(self) -> object:
        return super().content(), self.split

    def run(self, model: GPT2) -> Arrays:
        final = Place(model.config.n_layer, "final")
        places = {Place(0, "resid"), final}
        for layer in range(model.config.n_layer):
            places |= {Place(layer, "z"), Place(layer, "neurons" if layer in self.split else "mlp")}
        seen = {
            condition: {place: rows.copy() for place, rows in self.watch(model, condition, places, END)}
            for condition in set(self.conditions)
        }
        at_end, *others = (seen[condition] for condition in self.conditions)
        direction = self._direction(model, at_end[final])
        parts = self._parts(model, at_end, direction)
        edits = (at_end[final] * direction).sum(axis=1) - parts[:-1].sum(axis=0)
        outcome = {"logit_diff": np.vstack([parts, edits]).astype(np.float32)}
        if others:
            direction = self._direction(model, others[0][final])
            before, after = (self._parts(model, each, direction) for each in others)
            is_node = np.isin(list(part_sites(model.config).values()), ["z", "mlp"])
            outcome["change"] = np.where(is_node[:, None], after - before, 0).astype(np.float32)
        return outcome

    def _unembedding(self, model: GPT2) -> np.ndarray:
        """[prompt, d_model]: the logit difference's direction after the final norm."""
        w = model.weights
        return np.stack(
            [answer_direction(w, p.answers) - answer_direction(w, p.distractors) for p in self.prompts]
        )

    def _direction(self, model: GPT2, final: np.ndarray) -> np.ndarray:
        """The same before the norm, which is linear once its scale is known."""
        norm = model.weights.final_norm
        return norm.centred(self._unembedding(model) * norm.gain) / norm.scale(final.astype(np.float64))

    def _parts(self, model: GPT2, at_end: AtEnd, direction: np.ndarray) -> np.ndarray:
        """[part, prompt], in the order of `part_sites`."""
        single = direction.astype(np.float32)
        parts = [(at_end[Place(0, "resid")] * direction).sum(axis=1)]
        for layer, w in enumerate(model.weights.layers):
            z = at_end[Place(layer, "z")]
            heads = (z * (single @ w.attn_out.weight.T).reshape(z.shape)).sum(axis=2, dtype=np.float64)
            parts += [heads.T, direction @ w.attn_out.bias]
            if layer in self.split:
                neurons = at_end[Place(layer, "neurons")] * (single @ w.mlp_out.weight.T)
                parts += [neurons.T, direction @ w.mlp_out.bias]
            else:
                parts.append((at_end[Place(layer, "mlp")] * direction).sum(axis=1))
        return np.vstack([*parts, self._unembedding(model) @ model.weights.final_norm.bias])


def _table(
    runner: Scorer, conditions: list[Condition], split: tuple[int, ...], names: list[str]
) -> ScoreTable:
    require_two_logits(runner.prompts)
    columns: Arrays = {}
    for samples, outcome in runner.outcomes(AttributionTask, conditions, split=split):
        for name, array in outcome.items():
            if name not in columns:
                columns[name] = np.empty((len(names), len(runner.prompts)), np.float32)
            columns[name][:, samples] = array[: len(names)]
    return ScoreTable([Part(name) for name in names], columns)


def direct_attribution(
    model: GPT2,
    prompts: Sequence[Prompt],
    threads: int | None = None,
    *,
    condition: Condition | None = None,
    neurons: int | Iterable[int] = (),
    references: Sequence[Prompt] | None = None,
) -> ScoreTable:
    """`["logit_diff"]` is [part, prompt]. Each prompt's parts add up to its logit difference.

    `neurons` names layers whose MLP is split into its neurons. Where a `condition` edits the stream, a whole
    layer's attention, or an MLP that is split, what that adds is one more part, "edits".
    """
    condition, given = (
        as_condition(condition),
        listed(neurons, Integral, "neurons as a list of layers"),
    )
    layers = {whole_number(layer, "a layer in neurons", 0, model.config.n_layer - 1) for layer in given}
    runner = runner_for(condition, prompts, references, Workers(model, threads))
    split, names = tuple(sorted(layers)), list(part_sites(model.config, layers))
    for edit in condition.edits:
        assert isinstance(edit.nodes, tuple)
        if any(n.site in ("resid", "attn_out") or (n.site == "mlp" and n.layer in split) for n in edit.nodes):
            return _table(runner, [condition], split, [*names, EDITS])
    return _table(runner, [condition], split, names)


def direct_effects(scorer: Scorer, how: str | None) -> ScoreTable:
    """For a sweep: `direct_attribution`, and with a replacement or "restore", `["change"]`.

    That is what replacing a head or MLP would do if nothing responded, not even the final norm's scale.
    """
    model, conditions = scorer.model, [CLEAN]
    if how == "restore":
        conditions += [CORRUPT, CLEAN]
    elif how is not None:
        conditions += [CLEAN, full(parse_scope("heads@END,mlps@END", model.config).nodes, how)]
    # The sweep's own scorer would count these passes, and save these means.
    runner = Scorer(model, scorer.prompts, metric="kl", pools=scorer.pools, workers=scorer.workers)
    return _table(runner, conditions, (), list(part_sites(model.config)))
