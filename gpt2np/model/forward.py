"""The forward pass of every family: the embedding, the family's block for each layer, and the unembedding.

A row is one token, and arrays are [row, ...] with no padding. `site` names a place where the pass can stop.
Given arrays, and a `site` that returns its argument, this is plain NumPy. Given `Step`s, the same lines
record the list of steps that is planned, run, and run backward.
"""

from collections.abc import Callable
from functools import partial
from types import ModuleType

from gpt2np.families.weights import Array, Weights
from gpt2np.model import ops as fast_ops
from gpt2np.model.finite import require_finite


def forward(
    weights: Weights,
    tokens: Array,
    positions: Array,
    site: Callable[[int, str, Array], Array],
    ops: ModuleType = fast_ops,
) -> Array:
    """[row, d_model]: the residual stream after the last layer."""
    resid = site(0, "embedding", ops.lookup(tokens, weights.token_embedding))
    if weights.position_embedding is not None:
        resid = resid + ops.lookup(positions, weights.position_embedding)
    for layer, w in enumerate(weights.layers):
        resid = weights.block(w, resid, positions, partial(site, layer), ops)
    return site(len(weights.layers), "final", resid)


def unembed(weights: Weights, resid: Array, ops: ModuleType = fast_ops) -> Array:
    return require_finite(ops.norm(resid, weights.final_norm) @ weights.unembedding.T)  # [row, vocab]
