"""GPT-2: the only description of it in the project.

A row is one token, and arrays are [row, ...] with no padding. `site` names a place where the pass can stop.
Given arrays, and a `site` that returns its argument, this is plain NumPy. Given `Step`s, the same lines
record the list of steps that is planned, run, and run backward.
"""

from collections.abc import Callable
from functools import partial

from gpt2np.checkpoint.weights import Layer, Weights
from gpt2np.model.attention import attend, attention_pattern
from gpt2np.model.finite import require_finite
from gpt2np.model.ops import gelu, layer_norm, linear, lookup
from gpt2np.model.steps import Array


def block(w: Layer, resid: Array, site: Callable[[str, Array], Array]) -> Array:
    resid = site("resid", resid)  # [row, d_model]

    q = site("q", linear(layer_norm(site("q_in", resid), w.attn_norm), w.q))  # [row, head, d_head]
    k = site("k", linear(layer_norm(site("k_in", resid), w.attn_norm), w.k))
    v = site("v", linear(layer_norm(site("v_in", resid), w.attn_norm), w.v))
    pattern = site("pattern", attention_pattern(q, k, w.attention_scale))  # [row, head, key position]
    z = site("z", attend(pattern, v))  # [row, head, d_head]
    resid = resid + site("attn_out", linear(z, w.attn_out))

    normed = layer_norm(site("mlp_in", resid), w.mlp_norm)
    neurons = site("neurons", gelu(linear(normed, w.mlp_in)))  # [row, d_mlp]
    return resid + site("mlp", linear(neurons, w.mlp_out))


def forward(
    weights: Weights, tokens: Array, positions: Array, site: Callable[[int, str, Array], Array]
) -> Array:
    """[row, d_model]: the residual stream after the last layer."""
    embedding = site(0, "embedding", lookup(tokens, weights.token_embedding))
    resid = embedding + lookup(positions, weights.position_embedding)
    for layer, w in enumerate(weights.layers):
        resid = block(w, resid, partial(site, layer))
    return site(len(weights.layers), "final", resid)


def unembed(weights: Weights, resid: Array) -> Array:
    return require_finite(layer_norm(resid, weights.final_norm) @ weights.unembedding.T)  # [row, vocab]
