"""A sweep's estimates again, by autograd: (replacement - value) . the gradient of D."""

from collections import defaultdict
from collections.abc import Iterator

import torch

from verify.hooked import keys_of, token_range
from verify.readout import Suffix, score_tensors


def metric_value(
    metric: str, passes: dict[Suffix, torch.Tensor], prompt: dict, full: torch.Tensor
) -> torch.Tensor:
    if metric == "kl":
        log_p, log_q = full.double().log_softmax(0), passes[()][-1].double().log_softmax(0)
        return (log_p.exp() * (log_p - log_q)).sum()
    if metric == "loss":
        return torch.nn.functional.cross_entropy(
            passes[()][:-1].double(), torch.tensor(prompt["token_ids"][1:])
        )
    found = score_tensors(passes, prompt)
    if metric == "logprob":
        return found["logprob"]
    kind = {"logit-diff": "logit", "prob-diff": "p"}[metric]
    return found[f"{kind}_answer"] - found[f"{kind}_distractor"]


def _add_gradients(batches: dict, probes: dict, settings: dict) -> None:
    """Leave in each probe the mean gradient over the steps."""
    plain = batches[()]
    embed, steps = plain.replay.hooked.embedding, settings["steps"]
    full = plain.unedited("token_ids")[0][0]
    for step in range(steps or 1):
        passes = {}
        for suffix, batch in batches.items():
            (prompt,) = batch.prompts
            embedded = embed(torch.tensor([prompt["token_ids"]]))
            if steps:
                corrupt = embed(torch.tensor([prompt["corrupt_ids"]]))
                embedded = corrupt + step / steps * (embedded - corrupt)
            passes[suffix] = batch.probed(embedded, probes[suffix])[0]
        D = metric_value(settings["metric"], passes, plain.prompts[0], full)
        unread = 0 * sum(logits.sum() for logits in passes.values())  # gives a pass that D ignores a gradient
        (D / (steps or 1) + unread).backward()


def prompt_estimates(batches: dict, settings: dict, names: list[str]) -> Iterator[float]:
    """Each node's or edge's estimate on one prompt. `batches` has that prompt with each of its suffixes."""
    changes = {suffix: batch.changes(settings["replacements"][0]) for suffix, batch in batches.items()}
    probes = {suffix: batch.probes(changes[suffix]) for suffix, batch in batches.items()}
    _add_gradients(batches, probes, settings)
    totals: dict[tuple, dict] = defaultdict(lambda: defaultdict(float))
    regions = {(position, keys_of(unit)) for unit, _, position in (name.partition("@") for name in names)}
    for suffix, batch in batches.items():
        by_token = batch.products(changes[suffix], probes[suffix])
        for region in regions:
            span, attended = (token_range(batch.prompts[0], position) for position in region)
            for key, products in by_token.items():
                if key[0] == "pattern":
                    products = products[..., attended.start : attended.stop].sum(-1)
                totals[region][key] += products[span.start : span.stop].double().sum(0)
    totals = {
        region: {key: total.numpy() for key, total in found.items()} for region, found in totals.items()
    }
    for name in names:
        unit, _, position = name.partition("@")
        key, index = batches[()].locate(unit)
        yield float(totals[position, keys_of(unit)][key][index])
