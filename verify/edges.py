"""A model as a graph of edges, written out in PyTorch on Transformers' weights. Nothing comes from gpt2np."""

import base64
import functools
import json
import re
import zlib
from pathlib import Path

import numpy as np
import torch

from verify.anatomy import bias, matrix
from verify.hooked import Hooked, by_length, token_range


def is_about_edges(scope: str) -> bool:
    return scope.startswith("edges") or "->" in scope


class EdgeModel:
    def __init__(self, hooked: Hooked) -> None:
        self.hooked, self.n_head = hooked, hooked.n_head
        senders, receivers, self.sent_before = ["EMB"], [], []
        for layer in range(hooked.n_layer):
            heads = [f"L{layer}H{head}" for head in range(hooked.n_head)]
            receivers += [f"{head}.{letter}" for letter in "qkv" for head in heads] + [f"MLP{layer}"]
            self.sent_before += [len(senders)] * 3 * len(heads)
            self.sent_before.append(len(senders) + (0 if hooked.parallel else len(heads)))
            senders += [*heads, f"MLP{layer}"]
        self.sent_before.append(len(senders))
        self.senders = {name: index for index, name in enumerate(senders)}
        self.receivers = {name: index for index, name in enumerate([*receivers, "LOGITS"])}
        self.every = torch.arange(len(senders))[:, None] < torch.tensor(self.sent_before)
        self.parse = functools.lru_cache(maxsize=256)(self._parse)

    def ends(self, name: str) -> tuple[int, int, str]:
        edge, _, position = name.partition("@")
        sender, receiver = edge.split("->")
        return self.senders[sender], self.receivers[receiver], position

    def _parse(self, text: str) -> dict[str, torch.Tensor]:
        """For each position, bool [sender, receiver]."""
        found: dict[str, np.ndarray] = {}
        for word in text.replace(",", " ").split():
            unit, _, position = word.partition("@")
            if position not in found:
                found[position] = np.zeros(self.every.shape, bool)
            if unit == "edges":
                found[position] |= self.every.numpy()
            else:
                found[position][self.ends(word)[:2]] = True
        return {position: torch.from_numpy(mask) for position, mask in found.items()}

    def unpacked(self, packed: dict[str, str]) -> str:
        """The edges of an entry of a summary's `edge_sets`, as text."""
        senders, receivers, names = list(self.senders), list(self.receivers), []
        for position, text in packed.items():
            bits = "".join(f"{byte:08b}" for byte in zlib.decompress(base64.b64decode(text)))
            for found in re.finditer("1", bits):
                sender, receiver = divmod(found.start(), len(receivers))
                names.append(f"{senders[sender]}->{receivers[receiver]}@{position}")
        return " ".join(names)

    def cells(self, text: str, prompts: list[dict]) -> torch.Tensor:
        """bool [prompt, token, sender, receiver], for edges or a scope of them."""
        cells = torch.zeros(len(prompts), len(prompts[0]["token_ids"]), *self.every.shape, dtype=torch.bool)
        for position, mask in self.parse(text).items():
            for row, prompt in enumerate(prompts):
                span = token_range(prompt, position)
                cells[row, span.start : span.stop] |= mask
        return cells

    def embed(self, ids: list[list[int]]) -> torch.Tensor:
        return self.hooked.embedding(torch.tensor(ids))

    def run(
        self,
        embedded: torch.Tensor,
        dropped: torch.Tensor | None = None,
        donors: torch.Tensor | None = None,
        added: torch.Tensor | None = None,
        keep: int = 1,
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """The logits of the last `keep` tokens (0 for all), and the outputs [prompt, token, sender, width].

        Where `dropped`, a receiver takes its sender's row of `donors`. `added` is [prompt, token, receiver,
        width], and goes into each receiver's input, so that its gradient is that input's.
        """
        hooked, length = self.hooked, embedded.shape[1]
        outputs = [embedded[:, :, None]]
        never_replaced = 0 if hooked.rotates else hooked.model.transformer.wpe.weight[:length, None]
        done = 0

        def inputs(count: int) -> torch.Tensor:
            nonlocal done
            mine = slice(done, done + count)
            done += count
            if dropped is None:
                stream = never_replaced + sum(each.sum(2, keepdim=True) for each in outputs)
                x = stream.expand(-1, -1, count, -1)
            else:  # summed afresh, since subtracting most terms would leave mostly rounding
                sent = torch.cat(outputs, 2)
                share = dropped[:, :, : sent.shape[2], mine].to(sent.dtype).transpose(2, 3)
                x = never_replaced + (1 - share) @ sent + share @ donors[:, :, : sent.shape[2]]
            return x if added is None else x + added[:, :, mine]

        for block in hooked.blocks:
            q, k, v = hooked.qkv(block, block.attn_norm(inputs(3 * self.n_head)))
            z = torch.nn.functional.scaled_dot_product_attention(
                q, k, v, is_causal=True, scale=block.attention.scaling
            )
            beside_the_heads = inputs(1) if hooked.parallel else None
            outputs.append(
                torch.einsum("phtd,hdw->pthw", z, matrix(block.attn_out).unflatten(0, (self.n_head, -1)))
            )
            never_replaced = never_replaced + bias(block.attn_out)
            outputs.append(block.mlp(block.mlp_norm(beside_the_heads if hooked.parallel else inputs(1))))
        last = hooked.final_norm(inputs(1)[:, -keep:, 0])
        return hooked.unembedding(last), torch.cat(outputs, 2)

    def mean(self, texts: list[list[int]], length: int) -> torch.Tensor:
        """[token, sender, width]: the mean output, aligned at the last token."""
        total = 0
        for batch in by_length([{"token_ids": ids} for ids in texts], 200):
            outputs = self.run(self.embed([texts[i] for i in batch]))[1]
            total = total + at_end(outputs.double().sum(0), length)
        return (total / len(texts)).to(self.hooked.dtype)


def at_end(outputs: torch.Tensor, length: int) -> torch.Tensor:
    """The last `length` tokens of [..., token, sender, width]. Where there are too few, zeros come first."""
    return torch.nn.functional.pad(outputs, (0, 0, 0, 0, length - outputs.shape[-3], 0))


def curve_circuits(folder: Path, scope: str, summary: dict, model: EdgeModel) -> dict[str, str]:
    """A curve's circuits by name, ranked again from its graph.json."""
    scores = {}
    for name, entry in json.loads((folder / "graph.json").read_bytes())["edges"].items():
        name = re.sub(r"a(\d+)\.h(\d+)", r"L\1H\2", re.sub(r"m(\d+)", r"MLP\1", name))
        name = re.sub(r"<(.)>", r".\1", name).replace("input", "EMB").replace("logits", "LOGITS")
        for position, part in entry.get("at", {"": entry}).items():
            scores[name, position] = part["score"]
    senders, receivers = list(model.senders), list(model.receivers)
    edges = [
        (f"{senders[sender]}->{receivers[receiver]}", position)
        for position, mask in sorted(model.parse(scope).items())
        for sender, receiver in mask.nonzero().tolist()
    ]
    circuits = {"empty": ""}
    for point in summary["points"]:
        value = {edge: scores.get(edge, 0) for edge in edges}
        if point["order"] == "absolute":
            value = {edge: abs(score) for edge, score in value.items()}
        ranked = sorted(edges, key=value.get, reverse=True)
        # A point stops short of a tie, and is run again with the whole of it.
        tie = value[ranked[min(point["edges"], len(edges) - 1)]]
        with_ties = [edge for edge in edges if value[edge] >= tie]
        for end, top in (("", ranked[: point["edges"]]), ("-with-ties", with_ties)):
            circuits[point["name"] + end] = " ".join(f"{name}@{position}" for name, position in top)
    return circuits
