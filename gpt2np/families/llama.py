"""Llama, SmolLM2, Qwen2 and Qwen3: RMS norms, rotary positions, grouped queries and a gated MLP."""

from dataclasses import dataclass
from types import ModuleType

from gpt2np.errors import InputError
from gpt2np.families.config import Config, Settings, divided
from gpt2np.families.rotation import Rotation, read_rotation, rotary_settings
from gpt2np.families.weights import Array, Layer, Linear, Site, Tensors, Weights


def block(w: Layer, resid: Array, positions: Array, site: Site, ops: ModuleType) -> Array:
    resid = site("resid", resid)  # [row, d_model]

    q = ops.linear(ops.norm(site("q_in", resid), w.attn_norm), w.q)  # [row, head, d_head]
    k = ops.linear(ops.norm(site("k_in", resid), w.attn_norm), w.k)  # a group's heads have equal weights
    v = ops.linear(ops.norm(site("v_in", resid), w.attn_norm), w.v)
    if w.q_norm and w.k_norm:  # Qwen3
        q, k = ops.norm(q, w.q_norm), ops.norm(k, w.k_norm)
    q, k, v = site("q", q), site("k", k), site("v", v)
    q, k = ops.rotate(q, positions, w.rotation), ops.rotate(k, positions, w.rotation)
    pattern = site("pattern", ops.attention_pattern(q, k, w.attention_scale))  # [row, head, key position]
    z = site("z", ops.attend(pattern, v))  # [row, head, d_head]
    resid = resid + site("attn_out", ops.linear(z, w.attn_out))

    normed = ops.norm(site("mlp_in", resid), w.mlp_norm)
    gate, up = ops.linear(normed, w.mlp_gate), ops.linear(normed, w.mlp_in)
    neurons = site("neurons", ops.swiglu(gate, up))  # [row, d_mlp]: silu(gate) * up
    return resid + site("mlp", ops.linear(neurons, w.mlp_out))


@dataclass(frozen=True, kw_only=True)
class LlamaConfig(Config):
    rotation: Rotation
    qkv_bias: bool
    attn_out_bias: bool
    mlp_bias: bool


def read_config(settings: Settings) -> LlamaConfig:
    family = settings.raw["model_type"]
    is_llama = family == "llama"
    settings.require_architecture(f"{family.title()}ForCausalLM", f"{family.title()}Model")
    settings.require("hidden_act", ("silu", "swish"), "silu in the Llama family")
    settings.refuse("dual_chunk_attention_config")
    if (
        rotary_settings(settings).number(settings.number(1, "partial_rotary_factor"), "partial_rotary_factor")
        != 1
    ):
        raise InputError("config.json sets partial_rotary_factor, but the Llama family rotates whole heads")
    d_model, n_head = settings.size(4096, "hidden_size"), settings.size(32, "num_attention_heads")
    d_head = settings.size(128 if family == "qwen3" else d_model // n_head, "head_dim")
    is_given = "num_key_value_heads" in settings.raw  # null means a key for each head
    n_kv_head = settings.size(n_head if is_llama or is_given else 32, "num_key_value_heads")
    divided(n_head, n_kv_head, "num_attention_heads", "num_key_value_heads")
    n_layer = settings.size(32, "num_hidden_layers")
    n_position = settings.size(2048 if is_llama else 32768, "max_position_embeddings")
    _refuse_a_window(settings, n_layer)
    attention_bias = settings.flag(False, "attention_bias")
    return LlamaConfig(
        family=family,
        n_layer=n_layer,
        n_head=n_head,
        n_kv_head=n_kv_head,
        d_model=d_model,
        d_head=d_head,
        d_mlp=settings.size(11008 if is_llama else 22016, "intermediate_size"),
        n_position=n_position,
        n_vocab=settings.size(32000 if is_llama else 151936, "vocab_size"),
        epsilon=settings.number(1e-6, "rms_norm_eps", zero=True),
        tied=settings.flag(False, "tie_word_embeddings"),
        gated=True,
        rotation=read_rotation(settings, d_head, settings.number(1e4, "rope_theta"), n_position),
        qkv_bias=family == "qwen2" or attention_bias,
        attn_out_bias=family != "qwen2" and attention_bias,
        mlp_bias=is_llama and settings.flag(False, "mlp_bias"),
    )


def _refuse_a_window(settings: Settings, n_layer: int) -> None:
    """Qwen's configs name a sliding window even where no layer uses it."""
    kinds, first = settings.raw.get("layer_types"), settings.number(28, "max_window_layers", zero=True)
    if kinds is not None:
        if not isinstance(kinds, list) or any(kind != "full_attention" for kind in kinds):
            raise InputError("config.json has layer_types other than full_attention; gpt2np has no window")
    elif (
        settings.raw.get("use_sliding_window")
        and settings.raw.get("sliding_window", True)
        and first < n_layer
    ):
        raise InputError("config.json sets use_sliding_window; gpt2np has no sliding window")


PREFIX = "model."  # which the tensors' names may have
NOT_WEIGHTS = r"layers\.\d+\.self_attn\.rotary_emb\.inv_freq"  # old checkpoints store them


def read_weights(tensors: Tensors, config: LlamaConfig) -> Weights:
    width, d_head, has_head_norms = config.d_model, config.d_head, config.family == "qwen3"

    def for_heads(name: str, stored: int) -> Linear:
        return tensors.linear(name, width, stored * d_head, config.qkv_bias).for_heads(config.n_head, d_head)

    def layer(name: str) -> Layer:
        attention = f"{name}.self_attn"
        return Layer(
            attn_norm=tensors.rms_norm(f"{name}.input_layernorm", width),
            q=for_heads(f"{attention}.q_proj", config.n_head),
            k=for_heads(f"{attention}.k_proj", config.n_kv_head),
            v=for_heads(f"{attention}.v_proj", config.n_kv_head),
            q_norm=tensors.rms_norm(f"{attention}.q_norm", d_head) if has_head_norms else None,
            k_norm=tensors.rms_norm(f"{attention}.k_norm", d_head) if has_head_norms else None,
            attn_out=tensors.linear(
                f"{attention}.o_proj", config.n_head * d_head, width, config.attn_out_bias
            ),
            mlp_norm=tensors.rms_norm(f"{name}.post_attention_layernorm", width),
            mlp_gate=tensors.linear(f"{name}.mlp.gate_proj", width, config.d_mlp, config.mlp_bias),
            mlp_in=tensors.linear(f"{name}.mlp.up_proj", width, config.d_mlp, config.mlp_bias),
            mlp_out=tensors.linear(f"{name}.mlp.down_proj", config.d_mlp, width, config.mlp_bias),
            attention_scale=d_head**-0.5,
            n_head=config.n_head,
            rotation=config.rotation,
        )

    embedding, unembedding = tensors.embeddings("embed_tokens.weight", "lm_head.weight")
    layers = tuple(layer(f"layers.{index}") for index in range(config.n_layer))
    return Weights(block, embedding, None, layers, tensors.rms_norm("norm", width), unembedding)
