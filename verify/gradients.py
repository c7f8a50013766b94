"""Gradients by PyTorch's autograd, on Transformers' own modules."""

from collections.abc import Callable

import numpy as np
import torch

from verify.edges import EdgeModel
from verify.hooked import Hooked

Score = Callable[[torch.Tensor], torch.Tensor]  # from logits [token, vocab]
SITES = {"embedding", "resid", "q", "k", "v", "pattern", "z", "attn_out", "mlp_in", "neurons", "mlp", "final"}


def formulas(prompt: dict, unedited: torch.Tensor) -> dict[str, Score]:
    ids, answers, distractors = (prompt[key] for key in ("token_ids", "answer_ids", "distractor_ids"))
    log_p = unedited.double().log_softmax(0)
    return {
        "logit-diff": lambda x: x[-1, answers].mean() - x[-1, distractors].mean(),
        "prob-diff": lambda x: x[-1].softmax(0)[answers].sum() - x[-1].softmax(0)[distractors].sum(),
        "logprob": lambda x: x[-1].log_softmax(0)[answers].logsumexp(0),
        "kl": lambda x: (log_p.exp() * (log_p - x[-1].log_softmax(0))).sum(),
        "loss": lambda x: torch.nn.functional.cross_entropy(x[:-1], torch.tensor(ids[1:])),
    }


def logit_difference(prompt: dict) -> Score:
    return formulas(prompt, torch.zeros(1))["logit-diff"]


@torch.enable_grad()
def at_sites(
    hooked: Hooked, ids: list[int], score: Score, zeroed_mlp: int | None = None
) -> dict[str, np.ndarray]:
    """For each site, [layer, token, ...]. A zero is added at each, and the gradient taken by that."""
    zeros = {
        key: torch.zeros_like(x, requires_grad=True) for key, x in hooked.run([ids], record=SITES)[1].items()
    }
    zeroed = hooked.masks("" if zeroed_mlp is None else f"MLP{zeroed_mlp}", [{"token_ids": ids}])
    score(hooked.run([ids], [(zeroed, None)], keep=0, added=zeros)[0][0].double()).backward()
    found = {
        site: torch.cat([zero.grad for key, zero in zeros.items() if key[0] == site])
        for site in sorted(SITES)
    }
    pattern = found.pop("pattern").transpose(1, 2).tril().transpose(1, 2)
    return {site: gradient.flatten(2).numpy() for site, gradient in found.items()} | {
        "pattern": pattern.numpy()
    }


@torch.enable_grad()
def at_heads_inputs(hooked: Hooked, ids: list[int], score: Score) -> dict[str, np.ndarray]:
    """Transformers gives a layer's heads one input, so these come from the graph of edges."""
    graph = EdgeModel(hooked)
    added = torch.zeros(1, len(ids), len(graph.receivers), hooked.config.hidden_size, dtype=hooked.dtype)
    added.requires_grad_()
    score(graph.run(graph.embed([ids]), added=added, keep=0)[0][0].double()).backward()
    by_layer = added.grad[0, :, :-1].unflatten(1, (hooked.n_layer, -1)).transpose(0, 1)[:, :, :-1]
    return {f"{letter}_in": part.numpy() for letter, part in zip("qkv", by_layer.chunk(3, 2), strict=True)}
