"""The study, hand-tuned: a KV cache, END rows only, untouched layers skipped, conditions batched."""

import numpy as np
import torch
from torch.nn import functional


def _mlp(block, x: torch.Tensor) -> torch.Tensor:
    return x + block.mlp.c_proj(functional.gelu(block.mlp.c_fc(block.ln_2(x)), approximate="tanh"))


def _qkv(block, x: torch.Tensor) -> torch.Tensor:
    """[3, prompt, head, row, d_head]"""
    return (
        block.attn.c_attn(block.ln_1(x)).unflatten(-1, (3, block.attn.num_heads, -1)).permute(2, 0, 3, 1, 4)
    )


def _batch(
    model, ids: torch.Tensor, masks: np.ndarray, is_mean: np.ndarray, means: torch.Tensor
) -> tuple[torch.Tensor, np.ndarray]:
    """END streams [prompt, variant, d_model], and each condition's variant."""
    body = model.transformer
    embedded = body.wte(ids) + body.wpe.weight[: ids.shape[1]]
    prefix, end = embedded[:, :-1], embedded[:, -1:]
    variant = np.zeros(len(masks), int)
    for layer, block in enumerate(body.h):
        q, keys, values = _qkv(block, prefix)
        if layer < len(body.h) - 1:
            z = functional.scaled_dot_product_attention(q, keys, values, is_causal=True)
            prefix = _mlp(block, prefix + block.attn.c_proj(z.transpose(1, 2).flatten(2)))

        q, k, v = _qkv(block, end)
        weights = (torch.cat([q @ keys.mT, (q * k).sum(-1, keepdim=True)], -1) / q.shape[-1] ** 0.5).softmax(
            -1
        )
        # [prompt, variant, head, d_head]
        z = (weights[..., :-1] @ values + weights[..., -1:] * v).transpose(1, 2)

        # Conditions share a row until the first layer at which they differ.
        edits = np.column_stack([variant, is_mean & masks[:, layer].any(1), masks[:, layer]])
        distinct, variant = np.unique(edits, axis=0, return_inverse=True)
        parent, use_mean, replaced = (torch.from_numpy(part) for part in np.split(distinct, [1, 2], axis=1))
        z = torch.where(
            replaced.bool()[..., None], means[layer][:, None] * use_mean[..., None], z[:, parent[:, 0]]
        )
        end = _mlp(block, end[:, parent[:, 0]] + block.attn.c_proj(z.flatten(2)))
    return body.ln_f(end), variant


def tuned_study(model, work: dict, means: torch.Tensor) -> np.ndarray:
    values = np.zeros(work["expected"].shape)
    for length in np.unique(work["lengths"]):
        rows = np.flatnonzero(work["lengths"] == length)
        masks = work["masks"][:, :, rows[0], length - 1]  # [condition, layer, head]
        ids, answers = torch.from_numpy(work["ids"][rows, :length]), torch.from_numpy(work["answers"][rows])
        normed, variant = _batch(
            model, ids, masks, work["replace"] == "mean", means[:, work["pool"][rows], length - 1]
        )
        for part in np.array_split(np.arange(len(rows)), 4):
            logits = model.lm_head(normed[part])
            logits.argmax(-1), logits.logsumexp(-1)
            pair = logits.gather(2, answers[part, None].expand(-1, logits.shape[1], -1))
            values[:, rows[part]] = (pair[..., 0] - pair[..., 1]).T[variant]
    return values
