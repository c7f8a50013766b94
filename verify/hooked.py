"""A model in Transformers, patched with hooks. Nothing here comes from gpt2np, not even the node parser."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from unittest import mock

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedTokenizerFast

from verify.anatomy import Anatomy, bias, keep_float64, matrix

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


class Hooked(Anatomy):
    def __init__(
        self,
        name: str = PINNED[0],
        revision: str | None = PINNED[1],
        dtype: torch.dtype = torch.float32,
        **config: object,
    ) -> None:
        options = {"revision": revision, "dtype": dtype, "attn_implementation": "eager"}
        super().__init__(
            AutoModelForCausalLM.from_pretrained(name, **options, **config).eval().requires_grad_(False)
        )
        if dtype == torch.float64:
            keep_float64(self.model)
        # For some types of model, AutoTokenizer puts rules of its own in place of those in tokenizer.json.
        reader = PreTrainedTokenizerFast if self.rotates else AutoTokenizer
        self.dtype, self.tokenizer = dtype, reader.from_pretrained(name, revision=revision)

    def encode(self, text: str) -> list[int]:
        return self.tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"]

    def units(self, site: str) -> int:
        if site == "neurons":
            return len(matrix(self.blocks[0].mlp_out))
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

        given = {"inputs_embeds": ids} if torch.is_tensor(ids) else {"input_ids": torch.tensor(ids)}
        with self._visiting(visit):
            logits = self.model(**given, use_cache=False, logits_to_keep=keep).logits
        return logits[:, -1] if keep == 1 else logits, seen

    @contextmanager
    def _visiting(self, visit: Callable[[str, int, torch.Tensor], torch.Tensor]) -> Iterator[None]:
        """Pass each site's [prompt, token, width] through `visit`.

        Attention's sites have no module to hook, so the functions that are given them are wrapped.
        """
        eager, rotate = (
            self.source.eager_attention_forward,
            getattr(self.source, "apply_rotary_pos_emb", None),
        )
        layer = -1

        def by_head(site: str, x: torch.Tensor) -> torch.Tensor:
            x = self.for_each_head(x, 1).transpose(1, 2)
            return visit(site, layer, x.flatten(-2)).view(x.shape).transpose(1, 2)

        def rotation(query, key, *args, **options):
            return rotate(by_head("q", query), by_head("k", key), *args, **options)

        def attention(module, query, key, value, *args, **options):
            if not self.rotates:
                query, key = by_head("q", query), by_head("k", key)
            value, groups = by_head("v", value), getattr(module, "num_key_value_groups", 1)
            module.num_key_value_groups = 1  # each head has its own key and value by now
            weights = eager(module, query, key, value, *args, **options)[1]
            module.num_key_value_groups = groups
            weights = by_head("pattern", weights)
            return (weights @ value).transpose(1, 2), weights

        def next_layer(*_: object) -> None:
            nonlocal layer
            layer += 1

        with ExitStack() as stack:

            def before(module: torch.nn.Module, site: str, n: int) -> None:
                hook = module.register_forward_pre_hook(lambda _, args: (visit(site, n, args[0]), *args[1:]))
                stack.enter_context(hook)

            def after(module: torch.nn.Module, site: str, n: int) -> None:
                stack.enter_context(module.register_forward_hook(lambda _, args, out: visit(site, n, out)))

            after(self.embedding, "embedding", 0)
            before(self.final_norm, "final", self.n_layer)
            for n, block in enumerate(self.blocks):
                stack.enter_context(block.whole.register_forward_pre_hook(next_layer))
                before(block.whole, "resid", n)
                before(block.attn_out, "z", n)
                after(block.attn_out, "attn_out", n)
                before(block.mlp_norm, "mlp_in", n)
                before(block.mlp_out, "neurons", n)
                after(block.mlp, "mlp", n)
            stack.enter_context(mock.patch.object(self.source, "eager_attention_forward", attention))
            if self.rotates:
                stack.enter_context(mock.patch.object(self.source, "apply_rotary_pos_emb", rotation))
            yield

    def mean(self, references: list[dict], sites: set[str], length: int | None = None) -> Tensors:
        """[token, head, width] for each site and layer, summed in float64 and aligned at the last token."""
        length = length or len(references[0]["token_ids"])
        totals: dict = defaultdict(float)
        for batch in by_length(references):
            for key, values in self.run([references[i]["token_ids"] for i in batch], record=sites)[1].items():
                totals[key] = totals[key] + aligned(values.double().sum(0), length)
        return {key: (total / len(references)).to(self.dtype) for key, total in totals.items()}

    def direct(self, prompt: dict, instead: Tensors | None = None) -> dict[str, float]:
        """Each part's share of the logit difference: its output, normed like the stream.

        With `instead`, the shares that those values of heads and MLPs would have, at the same scale.
        """
        seen = self.run([prompt["token_ids"]], record={"resid", "z", "mlp", "final"})[1]
        stream = seen["final", self.n_layer][0, -1, 0].double()
        end = {key: values[0, -1].double() for key, values in (seen | (instead or {})).items()}
        outputs = {"embedding": end["resid", 0][0]}
        for layer, block in enumerate(self.blocks):
            rows = matrix(block.attn_out).double().unflatten(0, (self.n_head, -1))
            outputs |= {f"L{layer}H{head}": end["z", layer][head] @ rows[head] for head in range(self.n_head)}
            outputs[f"attention bias {layer}"] = bias(block.attn_out).double()
            outputs[f"MLP{layer}"] = end["mlp", layer][0]
        vocabulary = self.unembedding.weight
        normed = {part: self.normed_like(stream, x) for part, x in outputs.items()}
        normed["final norm bias"] = bias(self.final_norm).double()
        readout = vocabulary[prompt["answer_ids"]].double().mean(0) - vocabulary[
            prompt["distractor_ids"]
        ].double().mean(0)
        return {part: float(x @ readout) for part, x in normed.items()}
