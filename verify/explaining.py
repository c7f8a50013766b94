"""The lens, neurons, edits of patterns, steering, subspaces and generation, beside Transformers."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch

import gpt2np
from gpt2np import Condition, Edit
from verify import golden
from verify.cases import PROMPTS
from verify.hooked import Hooked
from verify.outcomes import Outcomes, beyond, largest_gap, within
from verify.replay import Replay

NEW_TOKENS = 16


def _logits(model: gpt2np.Model, prompts: list, *edits: Edit) -> np.ndarray:
    """[prompt, vocab], through the scorer."""
    found = {}

    def keep(logits: np.ndarray, prompt: gpt2np.Prompt) -> float:
        found[prompt.row] = logits.copy()
        return 0.0

    gpt2np.Scorer(model, prompts, metric=keep).score([Condition(*edits)])
    return np.stack([found[prompt.row] for prompt in prompts])


@contextmanager
def _changing_input(module: torch.nn.Module, change: Callable) -> Iterator[None]:
    handle = module.register_forward_pre_hook(lambda _, args: (change(args[0].clone()), *args[1:]))
    try:
        yield
    finally:
        handle.remove()


def looking(model: gpt2np.Model, hooked: Hooked) -> Outcomes:
    prompts, record = gpt2np.read_prompts(PROMPTS[:3], model.tokenizer), golden.tokenised(hooked)[2]
    output = hooked.model(torch.tensor([record["token_ids"]]), output_hidden_states=True)
    streams = [hooked.model.transformer.ln_f(stream) for stream in output.hidden_states[:-1]]
    theirs = [*(hooked.model.lm_head(stream[0]) for stream in streams), output.logits[0]]
    lens = gpt2np.logit_lens(model, prompts[-1:], at=None)
    yield within(
        "the lens, every logit of every layer", largest_gap([*map(lens.logits, range(len(theirs)))], theirs)
    )
    top = [logits.softmax(-1).topk(5).values for logits in theirs]
    yield within("the lens's top probabilities", largest_gap(lens.probability, top))

    cached = gpt2np.cache(model, prompts, ["neurons", "pattern"])
    rows, length = cached.prompt == len(prompts) - 1, len(record["token_ids"])
    seen = hooked.run([record["token_ids"]], record={"neurons", "pattern"})[1]
    for site, ours in (
        ("neurons", cached["neurons"][..., None]),
        ("pattern", cached["pattern"][..., :length]),
    ):
        yield within(
            f"a cache of {site}", largest_gap(ours[:, rows], [seen[site, n][0] for n in range(len(ours))])
        )

    condition = Condition(Edit("L9H9@END", "zero"))
    parts = gpt2np.direct_attribution(model, prompts[-1:], condition=condition, neurons=10)
    patches = [(hooked.masks("L9H9@END", [record]), None)]
    logits, seen = hooked.run([record["token_ids"]], patches, record={"resid", "attn_out", "mlp", "neurons"})
    final = sum(seen[site, hooked.n_layer - 1][0, -1, 0] for site in ("resid", "attn_out", "mlp"))
    written = seen["neurons", 10][0, -1] * hooked.model.transformer.h[10].mlp.c_proj.weight
    norm, pair = hooked.model.transformer.ln_f, record["answer_ids"] + record["distractor_ids"]
    normed = (
        (written - written.mean(1, keepdim=True)) / (final.var(correction=0) + norm.eps).sqrt() * norm.weight
    )
    theirs, first = -(normed @ hooked.model.lm_head.weight[pair].T).diff(), parts.index(part="MLP10.n0")
    ours = [parts["logit_diff"][first : first + len(theirs)], parts["logit_diff"].sum()]
    yield within(
        "neurons' attribution under a condition, and the sum",
        largest_gap(ours, [theirs, -logits[0, pair].diff()]),
    )


def edits(model: gpt2np.Model, hooked: Hooked) -> Outcomes:
    prompts, records = gpt2np.read_prompts(PROMPTS, model.tokenizer), golden.tokenised(hooked)

    def theirs(nodes: str, replace: str) -> list[torch.Tensor]:
        found = []
        for record in records:
            donor = hooked.run([record["corrupt_ids"]], record={"neurons", "pattern"})[1]
            patch = hooked.masks(nodes, [record]), donor if replace == "resample" else None
            found.append(hooked.run([record["token_ids"]], [patch])[0][0])
        return found

    patterns = "L9H9.pattern.IO@END L8H6.pattern.S1..S2 L5H5.pattern@S2"
    for name, nodes in (("neurons", "MLP0.n7 MLP8.n1253@END MLP10.n2326"), ("patterns", patterns)):
        for replace in ("zero", "resample"):
            ours = _logits(model, prompts, Edit(nodes, replace))
            yield within(f"every logit, {replace} of {name}", largest_gap(ours, theirs(nodes, replace)))
    ours = _logits(model, prompts, Edit(patterns.replace("IO", "S1"), "zero"))
    yield beyond("a knockout of another key", largest_gap(ours, theirs(patterns, "zero")))

    vector, direction = 3 * torch.randn(2, model.config.d_model, generator=torch.Generator().manual_seed(0))
    direction += vector

    def steer(stream: torch.Tensor) -> torch.Tensor:
        stream[:, -1] += vector
        return stream - (stream @ direction)[..., None] * direction / (direction @ direction)

    blocks, neuron = hooked.model.transformer.h, torch.tensor([2326])
    with (
        _changing_input(blocks[6], steer),
        _changing_input(blocks[10].mlp.c_proj, lambda x: x.index_fill(2, neuron, 9)),
    ):
        steered = [hooked.run([record["token_ids"]])[0][0] for record in records]
    steps = Edit("RESID6@END", add=vector), Edit("RESID6", project_out=direction), Edit("MLP10.n2326", 9)
    yield within(
        "every logit, adding, projecting and assigning", largest_gap(_logits(model, prompts, *steps), steered)
    )
    yield beyond("steering in another order", largest_gap(_logits(model, prompts, *steps[::-1]), steered))


def subspaces(model: gpt2np.Model, hooked: Hooked) -> Outcomes:
    prompts, records = gpt2np.read_prompts(PROMPTS, model.tokenizer), golden.tokenised(hooked)
    generator, blocks = torch.Generator().manual_seed(1), hooked.model.transformer.h
    # They are neither of length 1 nor at right angles.
    of_stream = torch.randn(200, model.config.d_model, generator=generator) + 1
    of_head = torch.randn(20, model.config.d_head, generator=generator) + 1
    columns = slice(9 * model.config.d_head, 10 * model.config.d_head)

    def toward(value: torch.Tensor, donor: torch.Tensor, directions: torch.Tensor) -> torch.Tensor:
        """Least squares finds the point of the span that is nearest to the change."""
        span, change = directions.double().T, (donor - value).double().T
        return value + (span @ torch.linalg.lstsq(span, change).solution).T.float()

    def theirs(record: dict, replace: str) -> torch.Tensor:
        donor = hooked.run([record["corrupt_ids"]], record={"resid", "z"})[1]
        share = float(replace == "resample")

        def in_stream(stream: torch.Tensor) -> torch.Tensor:
            return toward(stream[0], share * donor["resid", 4][0, :, 0], of_stream)[None]

        def in_head(z: torch.Tensor) -> torch.Tensor:
            z[0, -1:, columns] = toward(z[0, -1:, columns], share * donor["z", 9][0, -1:, 9], of_head)
            return z

        with _changing_input(blocks[4], in_stream), _changing_input(blocks[9].attn.c_proj, in_head):
            return hooked.run([record["token_ids"]])[0][0]

    dependent = torch.cat([of_head, of_head[:2].sum(0, keepdim=True)])
    for replace in ("zero", "resample"):
        expected = [theirs(record, replace) for record in records]
        partial = Edit("RESID4", replace, within=of_stream), Edit("L9H9@END", replace, within=dependent)
        yield within(
            f"every logit, {replace} within subspaces",
            largest_gap(_logits(model, prompts, *partial), expected),
        )
    fewer = partial[0], Edit("L9H9@END", "resample", within=of_head[1:])
    yield beyond(
        "a subspace with one direction fewer", largest_gap(_logits(model, prompts, *fewer), expected)
    )


def generation(model: gpt2np.Model, hooked: Hooked) -> Outcomes:
    texts = ["The capital of France is", "Zoë opened the box and found", "1, 2, 3,"]

    def theirs() -> list[tuple[int, ...]]:
        found = []
        for ids in (torch.tensor([hooked.encode(text)]) for text in texts):
            whole = hooked.model.generate(
                ids, attention_mask=torch.ones_like(ids), max_new_tokens=NEW_TOKENS, do_sample=False
            )
            found.append(tuple(whole[0, ids.shape[1] :].tolist()))
        return found

    def ours(*edits: Edit) -> list[tuple[int, ...]]:
        return [text.tokens for text in model.generate(texts, NEW_TOKENS, condition=Condition(*edits))]

    plain = theirs()
    yield f"greedy generation, {NEW_TOKENS} tokens after {len(texts)} texts", ours() == plain
    vector = 15 * hooked.model.lm_head.weight[hooked.encode(" wedding")[0]]
    with _changing_input(hooked.model.transformer.h[6], lambda stream: stream + vector):
        steered = theirs()
    yield (
        "the same while steering, which changes the text",
        ours(Edit("RESID6", add=vector)) == steered != plain,
    )

    def from_end_onward(stream: torch.Tensor) -> torch.Tensor:
        stream[:, -1] += vector  # after the prompt, Transformers runs one token at a time
        return stream

    with _changing_input(hooked.model.transformer.h[6], from_end_onward):
        onward = theirs()
    yield (
        "the same while steering from END onward, which gives yet another text",
        ours(Edit("RESID6@END..", add=vector)) == onward not in (plain, steered),
    )


def sweeps(model: gpt2np.Model, hooked: Hooked, scratch: Path) -> Outcomes:
    nodes = "L9H9.pattern.IO@END L9H9.pattern.S1..S2 L8H6.pattern@END MLP10.n2326@END"
    runs = {
        "zero": {"replace": "zero"},
        "the mean, with BOS": {"replace": "mean", "bos": True},
        "restoring each token": {"restore": True, "each_position": True},
        "paths": {"to": "L10H7.q@END"},
        "estimates": {"method": "gradient"},
    }
    for name, options in runs.items():
        result = gpt2np.sweep(model, PROMPTS, nodes, out=scratch / f"patterns {name}", **options)
        replayed = Replay(result.folder, hooked).run(16)
        holds = replayed.agrees and bool(gpt2np.check_run(result.folder))
        yield f"replay of a sweep of patterns, {name}: {replayed}", holds


def all_checks(model: gpt2np.Model, hooked: Hooked, scratch: Path) -> Outcomes:
    yield from looking(model, hooked)
    yield from edits(model, hooked)
    yield from subspaces(model, hooked)
    yield from generation(model, hooked)
    yield from sweeps(model, hooked, scratch)
