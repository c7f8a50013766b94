"""The rotary families as float64 formulas, from the tensors as they are stored. It works as `plain` does."""

import functools
import math

import numpy as np

from tests.tiny import FAMILIES, random_tensors

erf = np.vectorize(math.erf)


@functools.cache
def tensors_of(name):
    return {
        key.split(".", 1)[1] if key.count(".") > 1 else key: tensor.astype(np.float64)
        for key, tensor in random_tensors(FAMILIES[name]).items()
    }


def unembedding_of(name):
    tensors = tensors_of(name)
    return next(
        tensors[key]
        for key in ("lm_head.weight", "embed_out.weight", "embed_tokens.weight")
        if key in tensors
    )


def frequencies(config, width):
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    base = rope.get("rope_theta", config.get("rope_theta", config.get("rotary_emb_base", 10_000)))
    width = int(width * rope.get("partial_rotary_factor", config.get("rotary_pct", 1)))
    found = []
    for i in range(0, width, 2):
        frequency = base ** (-i / width)
        if rope.get("rope_type") == "llama3":
            low, high = rope["low_freq_factor"], rope["high_freq_factor"]
            turns = rope["original_max_position_embeddings"] / (2 * math.pi / frequency)
            frequency *= np.interp(turns, [low, high], [1 / rope["factor"], 1])
        found.append(frequency)
    return np.array(found)


def formula(name, tokens, edits=(), rows=-1, visit=None, vocabulary=None):
    """Logits, at END unless `rows` says otherwise, and every site's [token, unit, width] before edits.

    An edit is (site, layer, token, unit, value). `visit(site, layer, value)` may return another value.
    """
    config, tensors, seen = FAMILIES[name], tensors_of(name), {}
    is_neox, heads, count = config["model_type"] == "gpt_neox", config["num_attention_heads"], len(tokens)

    def norm(x, key):
        if is_neox:
            x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
            return x * tensors[f"{key}.weight"] + tensors[f"{key}.bias"]
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * tensors[f"{key}.weight"]

    def linear(x, key):
        return x @ tensors[f"{key}.weight"].T + tensors.get(f"{key}.bias", 0)

    def site(key, n, x):
        units = x.shape[1] if x.ndim == 3 or key == "neurons" else 1
        seen[key, n] = x.reshape(count, units, -1)
        edited = seen[key, n].copy() if visit is None else visit(key, n, seen[key, n].copy())
        for *place, token, unit, value in edits:
            if place == [key, n]:
                edited[token, unit] = value(edited[token, unit]) if callable(value) else value
        return edited.reshape(x.shape)

    def project(letter, n, x):
        inputs = site(f"{letter}_in", n, np.repeat(x[:, None], heads, axis=1))
        normed, each = norm(inputs, f"layers.{n}.input_layernorm"), np.arange(heads)
        if is_neox:
            out = linear(normed, f"layers.{n}.attention.query_key_value").reshape(count, heads, heads, 3, -1)
            return site(letter, n, out[:, each, each, "qkv".index(letter)])
        stored = heads if letter == "q" else config["num_key_value_heads"]
        out = linear(normed, f"layers.{n}.self_attn.{letter}_proj").reshape(count, heads, stored, -1)
        out = out[:, each, each * stored // heads]
        if f"layers.{n}.self_attn.{letter}_norm.weight" in tensors:
            out = norm(out, f"layers.{n}.self_attn.{letter}_norm")
        return site(letter, n, out)

    def turned(x):
        """Each pair as one complex number."""
        turn = np.exp(1j * np.outer(np.arange(count), frequencies(config, x.shape[-1])))[:, None]
        half = turn.shape[-1]
        pairs = (x[..., :half] + 1j * x[..., half : 2 * half]) * turn
        return np.concatenate([pairs.real, pairs.imag, x[..., 2 * half :]], axis=-1)

    def mlp(n, x):
        x, key = norm(site("mlp_in", n, x), f"layers.{n}.post_attention_layernorm"), f"layers.{n}.mlp"
        if is_neox:
            x = linear(x, f"{key}.dense_h_to_4h")
            return linear(site("neurons", n, x * (1 + erf(x / 2**0.5)) / 2), f"{key}.dense_4h_to_h")
        gate, up = linear(x, f"{key}.gate_proj"), linear(x, f"{key}.up_proj")
        return linear(site("neurons", n, gate / (1 + np.exp(-gate)) * up), f"{key}.down_proj")

    x = site("embedding", 0, tensors["embed_in.weight" if is_neox else "embed_tokens.weight"][list(tokens)])
    causal = np.tri(count, dtype=bool)[:, None]
    for n in range(config["num_hidden_layers"]):
        x = site("resid", n, x)
        q, k, v = (project(letter, n, x) for letter in "qkv")
        scores = np.exp(np.einsum("qhd,khd->qhk", turned(q), turned(k)) / np.sqrt(q.shape[-1])) * causal
        pattern = site("pattern", n, scores / scores.sum(-1, keepdims=True)) * causal
        z = site("z", n, np.einsum("qhk,khd->qhd", pattern, v)).reshape(count, -1)
        written = site(
            "attn_out", n, linear(z, f"layers.{n}.{'attention.dense' if is_neox else 'self_attn.o_proj'}")
        )
        is_parallel = config.get("use_parallel_residual", is_neox)
        x = x + written + site("mlp", n, mlp(n, x if is_parallel else x + written))
    x = norm(site("final", config["num_hidden_layers"], x), "final_layer_norm" if is_neox else "norm")
    return x[rows] @ unembedding_of(name)[:vocabulary].T, seen


def _written(name, site, n, value):
    """[token, sender, d_model]"""
    if site != "z":
        return value
    tensors = tensors_of(name)
    weight = tensors.get(
        f"layers.{n}.attention.dense.weight", tensors.get(f"layers.{n}.self_attn.o_proj.weight")
    )
    return np.einsum("thd,mhd->thm", value, weight.reshape(len(weight), *value.shape[1:]))


def along_edges(name, tokens, dropped, donor, embedding=None, vocabulary=10):
    """END logits, where `dropped[edge's name]` of a sender's term is a `donor` pass's, or with none, zero."""
    changes = {}

    def visit(site, n, value):
        if site == "embedding" and embedding is not None:
            value = embedding
        if site in ("embedding", "z", "mlp"):
            change = _written(name, site, n, (donor[site, n] if donor else 0) - value)
            for unit in range(change.shape[1]):
                changes[{"embedding": "EMB", "z": f"L{n}H{unit}", "mlp": f"MLP{n}"}[site]] = change[:, unit]
        elif site.endswith("_in") or site == "final":
            for unit in range(value.shape[1]):
                receiver = {"mlp_in": f"MLP{n}", "final": "LOGITS"}.get(site, f"L{n}H{unit}.{site[0]}")
                for sender, change in changes.items():
                    if share := dropped.get(f"{sender}->{receiver}"):
                        value[:, unit] += share * change
        return value

    return formula(name, tokens, visit=visit, vocabulary=vocabulary)[0]
