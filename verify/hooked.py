"""GPT-2 in Transformers, patched with hooks. Nothing here comes from gpt2np, not even the node parser."""

import re
from collections import defaultdict
from unittest import mock

import torch
from transformers import AutoTokenizer, GPT2LMHeadModel
from transformers.models.gpt2 import modeling_gpt2

PINNED = "openai-community/gpt2", "607a30d783dfa663caf39e06633721c8d4cfcd7e"
WHOLE_SITES = {"MLP": "mlp", "RESID": "resid", "ATTN": "attn_out"}
SCOPE_SITES = {"heads": "z", "mlps": "mlp", "resid": "resid", "heads.q": "q", "heads.k": "k", "heads.v": "v"}

Key = tuple[str, int]  # site, layer
Tensors = dict[Key, torch.Tensor]  # masks are [prompt, token, head]; values [prompt, token, head, width]
# A pattern's width is its keys, and its mask has that axis too.
Patch = tuple[Tensors, Tensors | None]  # where, and the values to put there; None for zero


def token_range(prompt: dict, position: str) -> range:
    """The indices of a record's `token_ids` at a position, as written after a node's @."""
    if not position:
        return range(len(prompt["token_ids"]))
    length = len(prompt["token_ids"]) - prompt.get("after END", 0)
    shift, bos = prompt.get("longer by", 0), int(prompt.get("bos", False))

    def index(point: str) -> int:
        if point.isdigit():
            return shift + bos + int(point)
        name, offset = re.fullmatch(r"(\w+)([+-]\d+)?", point).groups()
        if name in ("END", "BOS"):
            return (length - 1 if name == "END" else shift) + int(offset or 0)
        return shift + bos + prompt[f"at_{name}"] + int(offset or 0)

    points = position.split("..")
    if not points[-1]:  # left open, so it goes on through whatever follows END
        return range(index(points[0]), len(prompt["token_ids"]))
    return range(index(points[0]), min(index(points[-1]) + 1, length))


def keys_of(unit: str) -> str:
    """The position that `L9H9.pattern.IO` attends to. Any other unit has none."""
    return unit.partition(".pattern.")[2]


def as_corrupt(prompt: dict) -> dict:
    """The corrupt prompt, with the positions of its pair counted back from END."""
    longer_by = len(prompt["corrupt_ids"]) - len(prompt["token_ids"])
    return prompt | {"token_ids": prompt["corrupt_ids"], "longer by": longer_by}


def aligned(values: torch.Tensor, length: int) -> torch.Tensor:
    """The last `length` tokens of [..., token, head, width]. Where there are too few, NaN comes first."""
    return torch.nn.functional.pad(values, (0, 0, 0, 0, length - values.shape[-3], 0), value=torch.nan)


def minus(masks: Tensors, others: Tensors) -> Tensors:
    return {key: mask & ~others[key] if key in others else mask for key, mask in masks.items()}


def by_length(prompts: list[dict], most_tokens: int = 600) -> list[list[int]]:
    """Batches of equally long prompts, so that none is padded."""
    groups = defaultdict(list)
    for index, prompt in enumerate(prompts):
        groups[len(prompt["token_ids"])].append(index)
    sizes = {length: max(1, most_tokens // length) for length in groups}
    return [group[i : i + sizes[n]] for n, group in groups.items() for i in range(0, len(group), sizes[n])]


class Hooked:
    def __init__(self, name: str = PINNED[0], revision: str | None = PINNED[1], **config: object) -> None:
        options = {"revision": revision, "dtype": torch.float32, "attn_implementation": "eager"}
        self.model = GPT2LMHeadModel.from_pretrained(name, **options, **config).eval().requires_grad_(False)
        self.tokenizer = AutoTokenizer.from_pretrained(name, revision=revision)
        self.n_layer, self.n_head = self.model.config.n_layer, self.model.config.n_head

    def encode(self, text: str) -> list[int]:
        return self.tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"]

    def units(self, site: str) -> int:
        if site == "neurons":
            return self.model.transformer.h[0].mlp.c_proj.weight.shape[0]
        return self.n_head if site in ("q", "k", "v", "pattern", "z") else 1

    def parse(self, unit: str) -> tuple[str, list[int], int | slice]:
        """A node or a scope, without its position: the site, the layers, and which heads or neurons."""
        if ".pattern" in unit:
            return "pattern", *self.parse(unit.partition(".pattern")[0])[1:]
        if head := re.fullmatch(r"L(\d+)H(\d+|\*)(?:\.([qkv]))?", unit):
            return head[3] or "z", [int(head[1])], slice(None) if head[2] == "*" else int(head[2])
        if neuron := re.fullmatch(r"MLP(\d+)\.(?:n(\d+)|neurons)", unit):
            return "neurons", [int(neuron[1])], int(neuron[2]) if neuron[2] else slice(None)
        if whole := re.fullmatch(r"([A-Z]+)(\d+)", unit):
            return WHOLE_SITES[whole[1]], [int(whole[2])], 0
        return SCOPE_SITES[unit], list(range(self.n_layer)), slice(None)

    def masks(self, nodes: str, prompts: list[dict]) -> Tensors:
        """The cells of some nodes, or of a scope, for equally long prompts."""
        found: Tensors = {}
        for word in nodes.replace(",", " ").split():
            unit, _, position = word.partition("@")
            site, layers, heads = self.parse(unit)
            at = torch.zeros(len(prompts), len(prompts[0]["token_ids"]), self.units(site), dtype=torch.bool)
            for row, prompt in enumerate(prompts):
                span = token_range(prompt, position)
                at[row, span.start : span.stop, heads] = True
            if site == "pattern":
                keys = [token_range(prompt, keys_of(unit)) for prompt in prompts]
                is_key = torch.tensor([[index in span for index in range(at.shape[1])] for span in keys])
                at = at[..., None] & is_key[:, None, None]
            for layer in layers:
                found[site, layer] = found.get((site, layer), False) | at
        return found

    def run(
        self,
        ids: list[list[int]] | torch.Tensor,
        patches: list[Patch] = (),
        record: set[str] = frozenset(),
        keep: int = 1,
        added: Tensors | None = None,
    ):
        """The logits of the last `keep` tokens (0 for all), and the activations of the sites to `record`.

        A tensor in place of `ids` is their embeddings. What is `added` at a site has that site's gradient.
        """
        seen: Tensors = {}

        def visit(site: str, layer: int, x: torch.Tensor) -> torch.Tensor:
            split = x.unflatten(-1, (self.units(site), -1))
            if site in record:
                seen[site, layer] = split.clone()
            for masks, values in patches:
                if (site, layer) in masks:
                    new = 0.0 if values is None else values[site, layer]
                    mask = masks[site, layer] if site == "pattern" else masks[site, layer][..., None]
                    split = torch.where(mask, new, split)
            if added and (site, layer) in added:
                split = split + added[site, layer]
            return split.flatten(-2)

        def visit_qkv(layer: int, x: torch.Tensor) -> torch.Tensor:
            return torch.cat(
                [visit(site, layer, part) for site, part in zip("qkv", x.chunk(3, -1), strict=True)], -1
            )

        eager = modeling_gpt2.eager_attention_forward

        def attention(module, query, key, value, *args, **options):
            """The weights have no module to hook, so the function that makes them is wrapped."""
            weights = eager(module, query, key, value, *args, **options)[1].transpose(1, 2)
            weights = (
                visit("pattern", module.layer_idx, weights.flatten(-2)).view(weights.shape).transpose(1, 2)
            )
            return (weights @ value).transpose(1, 2), weights

        transformer = self.model.transformer
        hooks = [transformer.wte.register_forward_hook(lambda _, args, out: visit("embedding", 0, out))]
        for n, block in enumerate(transformer.h):
            hooks += [
                block.register_forward_pre_hook(lambda _, args, n=n: (visit("resid", n, args[0]), *args[1:])),
                block.attn.c_attn.register_forward_hook(lambda _, args, out, n=n: visit_qkv(n, out)),
                block.attn.c_proj.register_forward_pre_hook(lambda _, args, n=n: visit("z", n, args[0])),
                block.attn.c_proj.register_forward_hook(lambda _, args, out, n=n: visit("attn_out", n, out)),
                block.ln_2.register_forward_pre_hook(lambda _, args, n=n: visit("mlp_in", n, args[0])),
                block.mlp.c_proj.register_forward_pre_hook(lambda _, args, n=n: visit("neurons", n, args[0])),
                block.mlp.register_forward_hook(lambda _, args, out, n=n: visit("mlp", n, out)),
            ]
        try:
            given = {"inputs_embeds": ids} if torch.is_tensor(ids) else {"input_ids": torch.tensor(ids)}
            sites = {
                site for tensors in (added or {}, *(masks for masks, _ in patches)) for site, _ in tensors
            }
            wrapped = attention if "pattern" in sites | record else eager
            with mock.patch.object(modeling_gpt2, "eager_attention_forward", wrapped):
                logits = self.model(**given, use_cache=False, logits_to_keep=keep).logits
        finally:
            for hook in hooks:
                hook.remove()
        return logits[:, -1] if keep == 1 else logits, seen

    def mean(self, references: list[dict], sites: set[str], length: int | None = None) -> Tensors:
        """[token, head, width] for each site and layer, summed in float64 and aligned at the last token."""
        length = length or len(references[0]["token_ids"])
        totals: dict = defaultdict(float)
        for batch in by_length(references):
            for key, values in self.run([references[i]["token_ids"] for i in batch], record=sites)[1].items():
                totals[key] = totals[key] + aligned(values.double().sum(0), length)
        return {key: (total / len(references)).float() for key, total in totals.items()}

    def direct(self, prompt: dict, instead: Tensors | None = None) -> dict[str, float]:
        """Each part's share of the logit difference: its output, centred and scaled like the stream.

        With `instead`, the shares that those values of heads and MLPs would have, at the same scale.
        """
        seen = self.run([prompt["token_ids"]], record={"resid", "z", "attn_out", "mlp"})[1]
        stream = sum(seen[site, self.n_layer - 1][0, -1, 0].double() for site in ("resid", "attn_out", "mlp"))
        end = {key: values[0, -1].double() for key, values in (seen | (instead or {})).items()}
        outputs = {"embedding": end["resid", 0][0]}
        for layer, block in enumerate(self.model.transformer.h):
            rows = block.attn.c_proj.weight.double().unflatten(0, (self.n_head, -1))
            outputs |= {f"L{layer}H{head}": end["z", layer][head] @ rows[head] for head in range(self.n_head)}
            outputs[f"attention bias {layer}"] = block.attn.c_proj.bias.double()
            outputs[f"MLP{layer}"] = end["mlp", layer][0]
        norm, vocabulary = self.model.transformer.ln_f, self.model.lm_head.weight
        sd = (stream.var(correction=0) + norm.eps).sqrt()
        normed = {part: (x - x.mean()) / sd * norm.weight for part, x in outputs.items()}
        normed["final norm bias"] = norm.bias.double()
        readout = vocabulary[prompt["answer_ids"]].double().mean(0) - vocabulary[
            prompt["distractor_ids"]
        ].double().mean(0)
        return {part: float(x @ readout) for part, x in normed.items()}
