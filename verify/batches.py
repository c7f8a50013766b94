"""The passes that a row's labels stand for, on PyTorch: one class for nodes, and one for edges."""

import functools
import re
from typing import TYPE_CHECKING

import torch

from verify.edges import at_end
from verify.hooked import Patch, Tensors, aligned, as_corrupt, minus
from verify.readout import Suffix, continued

if TYPE_CHECKING:
    from verify.replay import Replay


class Batch:
    """Equally long prompts, with the same tokens after END in them and in their donors."""

    def __init__(self, replay: Replay, samples: list[int], suffix: Suffix) -> None:
        self.replay, self.hooked, self.samples, self.suffix = replay, replay.hooked, samples, suffix
        self.prompts = [continued(replay.prompts[sample], suffix) for sample in samples]
        self.keep = 0 if replay.settings["metric"] == "loss" else len(suffix) + 1
        self.unedited, self.source = functools.cache(self._unedited), functools.cache(self._source)

    def _unedited(self, text: str) -> tuple[torch.Tensor, Tensors]:
        return self.hooked.run([prompt[text] for prompt in self.prompts], record=self.replay.sites | {"z"})

    def _source(self, replace: str, length: int) -> Tensors | None:
        if replace in ("zero", "none"):
            return None
        if replace == "mean":
            means = [
                self.replay.mean(self.replay.pool(sample), length, self.suffix) for sample in self.samples
            ]
            return {key: torch.stack([mean[key] for mean in means]) for key in means[0]}
        donors = self.unedited("token_ids" if replace == "restore" else "corrupt_ids")[1]
        return {key: aligned(values, length) for key, values in donors.items()}

    def logits(self, label: tuple, chosen: list[int]) -> torch.Tensor:
        """[prompt, token, vocab] from END on, or of every token for a loss, for some of the prompts."""
        scope, replace, system, knockout, circuit = label
        hooked, settings = self.hooked, self.replay.settings

        def narrowed(values: Tensors | None) -> Tensors | None:
            return values and {key: tensor[chosen] for key, tensor in values.items()}

        batch, text = [self.prompts[place] for place in chosen], "token_ids"
        if system == "corrupt":
            batch, text = list(map(as_corrupt, batch)), "corrupt_ids"
        ids = [prompt["token_ids"] for prompt in batch]
        values = narrowed(self.source(replace, len(ids[0])))
        lost = hooked.masks(knockout, batch)
        if "columns" in self.replay.summary:  # a token index is patched only where the scope has it
            within = hooked.masks(scope, batch)
            lost = {key: mask & within[key] for key, mask in lost.items()}
        patches: list[Patch] = [(lost, values)]
        if system == "kept":
            outside = minus(hooked.masks(scope, batch), hooked.masks(self.replay.circuits[circuit], batch))
            patches.append((outside, values))
        if (to := settings.get("to")) and knockout:
            own_head = re.match(r"(L\d+H\d+)\.(?:[qkv]|pattern)", knockout)
            held = minus(hooked.masks("heads", batch), hooked.masks(own_head[1] if own_head else "", batch))
            patches.insert(0, (held, narrowed(self.unedited(text)[1])))
            if to != "logits":
                receivers = {
                    ("mlp_in" if site == "mlp" else site, layer): mask
                    for (site, layer), mask in hooked.masks(to, batch).items()
                }
                patches = [(receivers, hooked.run(ids, patches, record={site for site, _ in receivers})[1])]
        logits = hooked.run(ids, patches, keep=self.keep)[0]
        return logits[:, None] if self.keep == 1 else logits

    # The rest is for estimates, on a batch of one prompt.

    def changes(self, replace: str) -> Tensors:
        values, donors = (
            self.unedited("token_ids")[1],
            self.source(replace, len(self.prompts[0]["token_ids"])),
        )
        swept = [key for key in values if key[0] in self.replay.sites]
        return {key: (donors[key] if donors else 0) - values[key] for key in swept}

    def probes(self, changes: Tensors) -> Tensors:
        return {key: torch.zeros_like(change, requires_grad=True) for key, change in changes.items()}

    def probed(self, embedded: torch.Tensor, probes: Tensors) -> torch.Tensor:
        logits = self.hooked.run(embedded, keep=self.keep, added=probes)[0]
        return logits[:, None] if self.keep == 1 else logits

    def products(self, changes: Tensors, probes: Tensors) -> Tensors:
        """[token, unit] for each site and layer; a pattern keeps its keys."""
        terms = {key: (change * probes[key].grad)[0] for key, change in changes.items()}
        return {key: each if key[0] == "pattern" else each.sum(-1) for key, each in terms.items()}

    def locate(self, unit: str) -> tuple:
        site, (layer,), index = self.hooked.parse(unit)
        return (site, layer), index


class EdgeBatch(Batch):
    def _unedited(self, text: str) -> tuple[torch.Tensor, torch.Tensor]:
        model = self.replay.edges
        logits, outputs = model.run(model.embed([prompt[text] for prompt in self.prompts]))
        return logits[:, -1], outputs

    def _source(self, replace: str, length: int) -> torch.Tensor:
        """[prompt, token, sender, width]"""
        if replace == "resample":
            return at_end(self.unedited("corrupt_ids")[1], length)
        if replace != "mean":
            return torch.zeros_like(self.unedited("token_ids")[1])
        pools = [self.replay.pool(sample) for sample in self.samples]
        means = {}
        for pool in set(pools):
            texts = [continued(self.replay.references[i], self.suffix)["token_ids"] for i in pool]
            means[pool] = self.replay.edges.mean(texts, length)
        return torch.stack([means[pool] for pool in pools])

    def logits(self, label: tuple, chosen: list[int]) -> torch.Tensor:
        scope, replace, system, knockout, circuit = label
        model, spelt, batch = self.replay.edges, self.replay.spelt, [self.prompts[place] for place in chosen]
        if replace == "none":
            ids = [prompt["corrupt_ids" if system == "corrupt" else "token_ids"] for prompt in batch]
            return model.run(model.embed(ids), keep=self.keep)[0]
        dropped = model.cells(spelt(knockout), batch)
        if system == "kept":
            dropped |= model.cells(spelt(scope), batch) & ~model.cells(self.replay.circuits[circuit], batch)
        ids = [prompt["token_ids"] for prompt in batch]
        donors = self.source(replace, len(ids[0]))[chosen]
        return model.run(model.embed(ids), dropped, donors, keep=self.keep)[0]

    def changes(self, replace: str) -> torch.Tensor:
        return self.source(replace, len(self.prompts[0]["token_ids"])) - self.unedited("token_ids")[1]

    def probes(self, changes: torch.Tensor) -> torch.Tensor:
        _, tokens, _, width = changes.shape
        return changes.new_zeros(1, tokens, len(self.replay.edges.receivers), width).requires_grad_()

    def probed(self, embedded: torch.Tensor, probes: torch.Tensor) -> torch.Tensor:
        return self.replay.edges.run(embedded, added=probes, keep=self.keep)[0]

    def products(self, changes: torch.Tensor, probes: torch.Tensor) -> dict[str, torch.Tensor]:
        return {"edges": torch.einsum("tsw,trw->tsr", changes[0], probes.grad[0])}

    def locate(self, unit: str) -> tuple:
        return "edges", self.replay.edges.ends(unit)[:2]
