"""GPT-NeoX, the family of Pythia: layer norms, rotary positions, and attention beside the MLP."""

from dataclasses import dataclass
from types import ModuleType

import numpy as np

from gpt2np.errors import InputError
from gpt2np.families.config import Config, Settings, divided
from gpt2np.families.rotation import Rotation, read_rotation, rotary_settings
from gpt2np.families.weights import Array, Layer, Linear, Site, Tensors, Weights, read_only


def block(w: Layer, resid: Array, positions: Array, site: Site, ops: ModuleType) -> Array:
    resid = site("resid", resid)  # [row, d_model]

    q = site("q", ops.linear(ops.norm(site("q_in", resid), w.attn_norm), w.q))  # [row, head, d_head]
    k = site("k", ops.linear(ops.norm(site("k_in", resid), w.attn_norm), w.k))
    v = site("v", ops.linear(ops.norm(site("v_in", resid), w.attn_norm), w.v))
    q, k = ops.rotate(q, positions, w.rotation), ops.rotate(k, positions, w.rotation)
    k = ops.subtract(k, w.shared_key)  # which changes no pattern, but keeps float32 accurate
    pattern = site("pattern", ops.attention_pattern(q, k, w.attention_scale))  # [row, head, key position]
    z = site("z", ops.attend(pattern, v))  # [row, head, d_head]
    after_attention = resid + site("attn_out", ops.linear(z, w.attn_out))

    normed = ops.norm(site("mlp_in", resid if w.parallel else after_attention), w.mlp_norm)
    neurons = site("neurons", ops.gelu(ops.linear(normed, w.mlp_in)))  # [row, d_mlp]
    return after_attention + site("mlp", ops.linear(neurons, w.mlp_out))


@dataclass(frozen=True, kw_only=True)
class NeoXConfig(Config):
    rotation: Rotation
    attention_bias: bool


def read_config(settings: Settings) -> NeoXConfig:
    settings.require_architecture("GPTNeoXForCausalLM", "GPTNeoXModel")
    settings.require("hidden_act", ("gelu", "gelu_python"), "the exact GELU (gelu) in GPT-NeoX")
    d_model, n_head = settings.size(6144, "hidden_size"), settings.size(64, "num_attention_heads")
    d_head = divided(d_model, n_head, "hidden_size", "num_attention_heads")
    n_position = settings.size(2048, "max_position_embeddings")
    share = rotary_settings(settings).number(settings.number(0.25, "rotary_pct"), "partial_rotary_factor")
    if share > 1:
        raise InputError(f"config.json: the rotated share of a head must be at most 1, not {share}")
    return NeoXConfig(
        family="gpt_neox",
        n_layer=settings.size(44, "num_hidden_layers"),
        n_head=n_head,
        n_kv_head=n_head,
        d_model=d_model,
        d_head=d_head,
        d_mlp=settings.size(24576, "intermediate_size"),
        n_position=n_position,
        n_vocab=settings.size(50432, "vocab_size"),
        epsilon=settings.number(1e-5, "layer_norm_eps", zero=True),
        tied=settings.flag(False, "tie_word_embeddings"),
        parallel=settings.flag(True, "use_parallel_residual"),
        rotation=read_rotation(
            settings, int(d_head * share), settings.number(1e4, "rotary_emb_base"), n_position
        ),
        attention_bias=settings.flag(True, "attention_bias"),
    )


PREFIX = "gpt_neox."  # which the tensors' names may have
NOT_WEIGHTS = r"layers\.\d+\.attention\.(bias|masked_bias|rotary_emb\.inv_freq)"  # old checkpoints store them


def read_weights(tensors: Tensors, config: NeoXConfig) -> Weights:
    width = config.d_model

    def qkv(name: str) -> list[Linear]:
        """The rows are stored as [head, 3, d_head], and are rearranged as [3, head, d_head]."""
        stored = [tensors.look_at(f"{name}.weight", 3 * width, width)]
        if config.attention_bias:
            stored.append(tensors.look_at(f"{name}.bias", 3 * width))
        for tensor in stored:
            tensor[:] = tensor.reshape(config.n_head, 3, -1).swapaxes(0, 1).reshape(tensor.shape)
        thirds = tensors.linear(name, width, 3 * width, config.attention_bias).thirds()
        return [third.for_heads(config.n_head, config.d_head) for third in thirds]

    def shared_key(k: Linear) -> np.ndarray:
        """The bias that is not rotated. It adds the same to all of a query's scores, so softmax ignores it.

        In Pythia it would add up to a million, and float32 would lose the differences between the scores.
        """
        return read_only(k.bias * (np.arange(config.d_head) >= 2 * len(config.rotation.frequencies)))

    def layer(name: str) -> Layer:
        q, k, v = qkv(f"{name}.attention.query_key_value")
        return Layer(
            attn_norm=tensors.layer_norm(f"{name}.input_layernorm", width),
            q=q,
            k=k,
            v=v,
            attn_out=tensors.linear(f"{name}.attention.dense", width, width, config.attention_bias),
            mlp_norm=tensors.layer_norm(f"{name}.post_attention_layernorm", width),
            mlp_in=tensors.linear(f"{name}.mlp.dense_h_to_4h", width, config.d_mlp),
            mlp_out=tensors.linear(f"{name}.mlp.dense_4h_to_h", config.d_mlp, width),
            attention_scale=config.d_head**-0.5,
            n_head=config.n_head,
            rotation=config.rotation,
            shared_key=shared_key(k),
            parallel=config.parallel,
        )

    embedding, unembedding = tensors.embeddings("embed_in.weight", "embed_out.weight")
    layers = tuple(layer(f"layers.{index}") for index in range(config.n_layer))
    return Weights(block, embedding, None, layers, tensors.layer_norm("final_layer_norm", width), unembedding)
