"""Where each family keeps its parts in Transformers. Nothing here comes from gpt2np."""

import sys
from typing import NamedTuple

import torch
from transformers.pytorch_utils import Conv1D


class Block(NamedTuple):
    whole: torch.nn.Module
    attn_norm: torch.nn.Module
    attention: torch.nn.Module
    attn_out: torch.nn.Module
    mlp_norm: torch.nn.Module
    mlp: torch.nn.Module
    mlp_out: torch.nn.Module


# The layers, the final norm, and then the parts of a Block.
_LLAMA = "layers norm input_layernorm self_attn self_attn.o_proj post_attention_layernorm mlp mlp.down_proj"
NAMES = dict.fromkeys(("llama", "qwen2", "qwen3"), _LLAMA) | {
    "gpt2": "h ln_f ln_1 attn attn.c_proj ln_2 mlp mlp.c_proj",
    "gpt_neox": "layers final_layer_norm input_layernorm attention attention.dense "
    "post_attention_layernorm mlp mlp.dense_4h_to_h",
}


def matrix(linear: torch.nn.Module) -> torch.Tensor:
    """[in, out]"""
    return linear.weight if isinstance(linear, Conv1D) else linear.weight.T


def bias(module: torch.nn.Module) -> torch.Tensor:
    """Of a product or a norm. Zeros where there is none."""
    found = getattr(module, "bias", None)
    return torch.zeros_like(module.weight.reshape(len(module.weight), -1)[:, 0]) if found is None else found


class Anatomy:
    def __init__(self, model: torch.nn.Module) -> None:
        self.model, self.config, self.family = model, model.config, model.config.model_type
        layers, final_norm, *parts = NAMES[self.family].split()
        body = model.base_model
        self.blocks = [Block(each, *map(each.get_submodule, parts)) for each in getattr(body, layers)]
        self.final_norm = getattr(body, final_norm)
        self.embedding, self.unembedding = model.get_input_embeddings(), model.get_output_embeddings()
        self.source = sys.modules[type(model).__module__]  # where its functions are
        self.n_layer, self.n_head = len(self.blocks), self.config.num_attention_heads
        self.rotates = self.family != "gpt2"
        self.parallel = self.family == "gpt_neox" and self.config.use_parallel_residual

    def for_each_head(self, x: torch.Tensor, axis: int) -> torch.Tensor:
        """Grouped keys or values, with a copy for each head of a group."""
        return x.repeat_interleave(self.n_head // x.shape[axis], axis)

    def qkv(self, block: Block, normed: torch.Tensor) -> list[torch.Tensor]:
        """Each [prompt, head, token, d_head], from inputs [prompt, token, 3 * head, d_model]."""
        attention, heads = block.attention, self.n_head
        if self.family == "gpt2":
            both = torch.cat([attention.c_attn.weight, attention.c_attn.bias[None]])
            thirds = both.unflatten(1, (3, heads, -1)).unbind(1)
        elif self.family == "gpt_neox":
            both = torch.cat([matrix(attention.query_key_value), bias(attention.query_key_value)[None]])
            thirds = both.unflatten(1, (heads, 3, -1)).unbind(2)
        else:
            linears = attention.q_proj, attention.k_proj, attention.v_proj
            thirds = [torch.cat([matrix(each), bias(each)[None]]) for each in linears]
            thirds = [self.for_each_head(each.unflatten(1, (-1, attention.head_dim)), 1) for each in thirds]
        q, k, v = (
            torch.einsum("pthw,whd->phtd", x, third[:-1]) + third[-1, :, None]
            for x, third in zip(normed.chunk(3, 2), thirds, strict=True)
        )
        if self.family == "qwen3":
            q, k = attention.q_norm(q), attention.k_norm(k)
        if self.rotates:
            cos, sin = self.model.base_model.rotary_emb(q, torch.arange(q.shape[2])[None])
            q, k = self.source.apply_rotary_pos_emb(q, k, cos, sin)
        return [q, k, v]

    def normed_like(self, stream: torch.Tensor, parts: torch.Tensor) -> torch.Tensor:
        """Parts of a stream through the final norm, at the scale of the whole stream and with no bias."""
        norm = self.final_norm
        if isinstance(norm, torch.nn.LayerNorm):
            return (
                (parts - parts.mean(-1, keepdim=True))
                / (stream.var(correction=0) + norm.eps).sqrt()
                * norm.weight
            )
        return parts / (stream.square().mean() + norm.variance_epsilon).sqrt() * norm.weight


def keep_float64(model: torch.nn.Module) -> None:
    """Transformers drops to float32 in its RMS norms and in softmax, whatever the model's precision."""
    for module in model.modules():
        if type(module).__name__.endswith("RMSNorm"):
            module.forward = lambda x, norm=module: torch.nn.functional.rms_norm(
                x, norm.weight.shape, norm.weight, norm.variance_epsilon
            )
    # It is only ever asked for float32, which changes nothing in a float32 model.
    torch.nn.functional.softmax = lambda x, dim, dtype=None: x.softmax(dim)
