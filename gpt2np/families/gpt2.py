"""GPT-2. A row is one token, and `site` names a place where the pass can stop."""

import math
from dataclasses import dataclass
from types import ModuleType

from gpt2np.families.config import Config, Settings, divided
from gpt2np.families.weights import Array, Layer, Linear, Site, Tensors, Weights


def block(w: Layer, resid: Array, positions: Array, site: Site, ops: ModuleType) -> Array:
    resid = site("resid", resid)  # [row, d_model]

    q = site("q", ops.linear(ops.norm(site("q_in", resid), w.attn_norm), w.q))  # [row, head, d_head]
    k = site("k", ops.linear(ops.norm(site("k_in", resid), w.attn_norm), w.k))
    v = site("v", ops.linear(ops.norm(site("v_in", resid), w.attn_norm), w.v))
    pattern = site("pattern", ops.attention_pattern(q, k, w.attention_scale))  # [row, head, key position]
    z = site("z", ops.attend(pattern, v))  # [row, head, d_head]
    resid = resid + site("attn_out", ops.linear(z, w.attn_out))

    normed = ops.norm(site("mlp_in", resid), w.mlp_norm)
    neurons = site("neurons", ops.tanh_gelu(ops.linear(normed, w.mlp_in)))  # [row, d_mlp]
    return resid + site("mlp", ops.linear(neurons, w.mlp_out))


TANH_GELU = ("gelu_new", "gelu_pytorch_tanh", "gelu_python_tanh", "gelu_fast", "gelu_accurate")


@dataclass(frozen=True, kw_only=True)
class GPT2Config(Config):
    scale_by_head_size: bool
    scale_by_depth: bool

    def attention_scale(self, layer: int) -> float:
        scale = 1 / math.sqrt(self.d_head) if self.scale_by_head_size else 1.0
        return scale / (layer + 1) if self.scale_by_depth else scale


def read_config(settings: Settings) -> GPT2Config:
    settings.require_architecture("GPT2LMHeadModel", "GPT2Model", "GPT2DoubleHeadsModel")
    settings.require("activation_function", TANH_GELU, "the tanh form of GELU (gelu_new) in GPT-2")
    d_model = settings.size(768, "hidden_size", "n_embd")
    n_head = settings.size(12, "num_attention_heads", "n_head")
    return GPT2Config(
        family="gpt2",
        n_layer=settings.size(12, "num_hidden_layers", "n_layer"),
        n_head=n_head,
        n_kv_head=n_head,
        d_model=d_model,
        d_head=divided(d_model, n_head, "n_embd", "n_head"),
        d_mlp=settings.size(4 * d_model, "n_inner"),
        n_position=settings.size(1024, "max_position_embeddings", "n_positions"),
        n_vocab=settings.size(50257, "vocab_size"),
        epsilon=settings.number(1e-5, "layer_norm_epsilon", zero=True),
        tied=settings.flag(True, "tie_word_embeddings"),
        scale_by_head_size=settings.flag(True, "scale_attn_weights"),
        scale_by_depth=settings.flag(False, "scale_attn_by_inverse_layer_idx"),
    )


PREFIX = "transformer."  # which the tensors' names may have
# Causal masks that old checkpoints store, and a classifier that plays no part in the logits.
NOT_WEIGHTS = r"h\.\d+\.attn\.(bias|masked_bias)|multiple_choice_head\..*"


def read_weights(tensors: Tensors, config: GPT2Config) -> Weights:
    width = config.d_model

    def linear(name: str, n_in: int, n_out: int) -> Linear:  # GPT-2 alone stores them as [in, out]
        return Linear(tensors.take(f"{name}.weight", n_in, n_out), tensors.take(f"{name}.bias", n_out))

    def layer(index: int) -> Layer:
        qkv = linear(f"h.{index}.attn.c_attn", width, 3 * width)
        q, k, v = (third.for_heads(config.n_head, config.d_head) for third in qkv.thirds())
        return Layer(
            attn_norm=tensors.layer_norm(f"h.{index}.ln_1", width),
            q=q,
            k=k,
            v=v,
            attn_out=linear(f"h.{index}.attn.c_proj", width, width),
            mlp_norm=tensors.layer_norm(f"h.{index}.ln_2", width),
            mlp_in=linear(f"h.{index}.mlp.c_fc", width, config.d_mlp),
            mlp_out=linear(f"h.{index}.mlp.c_proj", config.d_mlp, width),
            attention_scale=config.attention_scale(index),
            n_head=config.n_head,
        )

    embedding, unembedding = tensors.embeddings("wte.weight", "lm_head.weight")
    positions = tensors.take("wpe.weight", config.n_position, width)
    layers = tuple(layer(index) for index in range(config.n_layer))
    return Weights(block, embedding, positions, layers, tensors.layer_norm("ln_f", width), unembedding)
