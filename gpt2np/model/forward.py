"""GPT-2's forward pass: the only one in the project.

A row is one token, and arrays are [row, ...] with no padding. The block stops at each site and hands out
its live arrays; whatever is assigned into them is what the rest of the pass sees.

`take(name, array)` picks the rows that the next step works on, as the plan lists them. When nothing is
shared it returns the array itself, so on a first reading skip it.
"""

from collections.abc import Generator

import numpy as np

from gpt2np.checkpoint.weights import Layer, Weights
from gpt2np.model.attention import attention
from gpt2np.model.ops import feed_forward, layer_norm, linear
from gpt2np.model.plan import LayerPlan, Plan

Stop = dict[str, np.ndarray]  # live arrays, by site
Pass = Generator[Stop, None, np.ndarray]

STOPS = (("resid",), ("q", "k", "v"), ("z",), ("attn_out",), ("mlp",))


def block(w: Layer, plan: LayerPlan, resid: np.ndarray) -> Pass:
    take, batches = plan.take, plan.batches
    d_model = resid.shape[1]
    by_head = (-1, w.n_head, d_model // w.n_head)

    resid = take("resid", resid)  # [row, d_model]
    yield {"resid": resid}

    normed = layer_norm(resid, w.attn_norm)
    q = take("q", linear(take("q input", normed), w.q, batches)).reshape(by_head)  # [row, head, d_head]
    k = take("k", linear(take("k input", normed), w.k, batches)).reshape(by_head)
    v = take("v", linear(take("v input", normed), w.v, batches)).reshape(by_head)
    del normed  # dropping arrays once they are used keeps a chunk small
    yield {"q": q, "k": k, "v": v}

    z = take("z", attention(take("queries", q), k, v, plan.context, w.attention_scale, batches))
    del q, k, v
    yield {"z": z}  # each head's output, [row, head, d_head]

    attn_out = take("attn_out", linear(take("attn_out input", z).reshape(-1, d_model), w.attn_out, batches))
    yield {"attn_out": attn_out}  # [row, d_model]

    resid = take("resid before attention", resid) + take("attention added", attn_out)
    del z, attn_out

    normed = layer_norm(take("mlp input", resid), w.mlp_norm)
    mlp = take("mlp", feed_forward(normed, w.mlp_in, w.mlp_out, batches))
    del normed
    yield {"mlp": mlp}  # [row, d_model]

    return take("resid before mlp", resid) + take("mlp added", mlp)


def forward(weights: Weights, plan: Plan) -> Pass:
    """Every stop of every layer. Returns the last residual stream, before the final norm."""
    resid = weights.token_embedding[plan.tokens] + weights.position_embedding[plan.positions]
    for layer, layer_plan in zip(weights.layers, plan.layers, strict=True):
        resid = yield from block(layer, layer_plan, resid)
    return resid


def unembed(weights: Weights, resid: np.ndarray) -> np.ndarray:
    return layer_norm(resid, weights.final_norm) @ weights.unembedding.T  # [row, vocab]
