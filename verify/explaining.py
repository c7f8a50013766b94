"""The lens, neurons, edits of patterns, steering, subspaces and generation, beside Transformers."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch

import gpt2np
from gpt2np import Condition, Edit
from verify import golden
from verify.anatomy import matrix
from verify.cases import PROMPTS
from verify.hooked import Hooked
from verify.outcomes import Outcomes, beyond, within
from verify.subject import Subject

NEW_TOKENS = 16


def scored_logits(model: gpt2np.Model, prompts: list, *edits: Edit) -> np.ndarray:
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


def looking(subject: Subject, hooked: Hooked) -> Outcomes:
    model, fit = subject.model, subject.nodes
    prompts, record = gpt2np.read_prompts(PROMPTS[:3], model.tokenizer), golden.tokenised(hooked)[2]
    output = hooked.model(torch.tensor([record["token_ids"]]), output_hidden_states=True)
    streams = [hooked.final_norm(stream) for stream in output.hidden_states[:-1]]
    theirs = [*(hooked.unembedding(stream[0]) for stream in streams), output.logits[0]]
    lens = gpt2np.logit_lens(model, prompts[-1:], at=None)
    yield within("the lens, every logit of every layer", [*map(lens.logits, range(len(theirs)))], theirs)
    top = [logits.softmax(-1).topk(5).values for logits in theirs]
    yield within("the lens's top probabilities", lens.probability, top)

    cached = gpt2np.cache(model, prompts, ["neurons", "pattern"])
    rows, length = cached.prompt == len(prompts) - 1, len(record["token_ids"])
    seen = hooked.run([record["token_ids"]], record={"neurons", "pattern"})[1]
    for site, ours in (
        ("neurons", cached["neurons"][..., None]),
        ("pattern", cached["pattern"][..., :length]),
    ):
        yield within(f"a cache of {site}", ours[:, rows], [seen[site, n][0] for n in range(len(ours))])

    condition, layer = Condition(Edit(fit("L9H9@END"), "zero")), subject.layer(10)
    parts = gpt2np.direct_attribution(model, prompts[-1:], condition=condition, neurons=layer)
    patches = [(hooked.masks(fit("L9H9@END"), [record]), None)]
    logits, seen = hooked.run([record["token_ids"]], patches, record={"final", "neurons"})
    written = seen["neurons", layer][0, -1] * matrix(hooked.blocks[layer].mlp_out)
    normed = hooked.normed_like(seen["final", hooked.n_layer][0, -1, 0], written)
    pair = record["answer_ids"] + record["distractor_ids"]
    theirs, first = -(normed @ hooked.unembedding.weight[pair].T).diff(), parts.index(part=f"MLP{layer}.n0")
    ours = [parts["logit_diff"][first : first + len(theirs)], parts["logit_diff"].sum()]
    yield within(
        "neurons' attribution under a condition, and the sum",
        ours,
        [theirs, -logits[0, pair].diff()],
    )


def edits(subject: Subject, hooked: Hooked) -> Outcomes:
    model, fit = subject.model, subject.nodes
    prompts, records = (
        gpt2np.read_prompts(subject.prompts, model.tokenizer),
        golden.tokenised(hooked, subject.prompts),
    )

    def theirs(nodes: str, replace: str) -> list[torch.Tensor]:
        found = []
        for record in records:
            donor = hooked.run([record["corrupt_ids"]], record={"neurons", "pattern"})[1]
            patch = hooked.masks(nodes, [record]), donor if replace == "resample" else None
            found.append(hooked.run([record["token_ids"]], [patch])[0][0])
        return found

    patterns = fit("L9H9.pattern.IO@END L8H6.pattern.S1..S2 L5H5.pattern@S2")
    for name, nodes in (("neurons", fit("MLP0.n7 MLP8.n1253@END MLP10.n2326")), ("patterns", patterns)):
        for replace in ("zero", "resample"):
            ours = scored_logits(model, prompts, Edit(nodes, replace))
            yield within(f"every logit, {replace} of {name}", ours, theirs(nodes, replace))
    ours = scored_logits(model, prompts, Edit(patterns.replace("IO", "S1"), "zero"))
    yield beyond("a knockout of another key", ours, theirs(patterns, "zero"))

    vector, direction = 3 * torch.randn(2, model.config.d_model, generator=torch.Generator().manual_seed(0))
    direction = (direction + vector).to(hooked.dtype)

    def steer(stream: torch.Tensor) -> torch.Tensor:
        stream[:, -1] += vector
        return stream - (stream @ direction)[..., None] * direction / (direction @ direction)

    blocks, neuron = hooked.blocks, torch.tensor([subject.neuron(2326)])
    with (
        _changing_input(blocks[subject.layer(6)].whole, steer),
        _changing_input(blocks[subject.layer(10)].mlp_out, lambda x: x.index_fill(2, neuron, 9)),
    ):
        steered = [hooked.run([record["token_ids"]])[0][0] for record in records]
    steps = (
        Edit(fit("RESID6@END"), add=vector),
        Edit(fit("RESID6"), project_out=direction),
        Edit(fit("MLP10.n2326"), 9),
    )
    yield within(
        "every logit, adding, projecting and assigning", scored_logits(model, prompts, *steps), steered
    )
    yield beyond("steering in another order", scored_logits(model, prompts, *steps[::-1]), steered)


def subspaces(subject: Subject, hooked: Hooked) -> Outcomes:
    model, fit = subject.model, subject.nodes
    prompts, records = (
        gpt2np.read_prompts(subject.prompts, model.tokenizer),
        golden.tokenised(hooked, subject.prompts),
    )
    generator, blocks = torch.Generator().manual_seed(1), hooked.blocks
    early, late, head = subject.layer(4), subject.layer(9), subject.head(9)
    # They are neither of length 1 nor at right angles.
    of_stream = torch.randn(model.config.d_model // 4, model.config.d_model, generator=generator) + 1
    of_head = torch.randn(model.config.d_head // 3, model.config.d_head, generator=generator) + 1
    columns = slice(head * model.config.d_head, (head + 1) * model.config.d_head)

    def toward(value: torch.Tensor, donor: torch.Tensor, directions: torch.Tensor) -> torch.Tensor:
        """Least squares finds the point of the span that is nearest to the change."""
        span, change = directions.double().T, (donor - value).double().T
        return value + (span @ torch.linalg.lstsq(span, change).solution).T.to(value.dtype)

    def theirs(record: dict, replace: str) -> torch.Tensor:
        donor = hooked.run([record["corrupt_ids"]], record={"resid", "z"})[1]
        share = float(replace == "resample")

        def in_stream(stream: torch.Tensor) -> torch.Tensor:
            return toward(stream[0], share * donor["resid", early][0, :, 0], of_stream)[None]

        def in_head(z: torch.Tensor) -> torch.Tensor:
            z[0, -1:, columns] = toward(z[0, -1:, columns], share * donor["z", late][0, -1:, head], of_head)
            return z

        with _changing_input(blocks[early].whole, in_stream), _changing_input(blocks[late].attn_out, in_head):
            return hooked.run([record["token_ids"]])[0][0]

    dependent = torch.cat([of_head, of_head[:2].sum(0, keepdim=True)])
    for replace in ("zero", "resample"):
        expected = [theirs(record, replace) for record in records]
        partial = (
            Edit(fit("RESID4"), replace, within=of_stream),
            Edit(fit("L9H9@END"), replace, within=dependent),
        )
        yield within(
            f"every logit, {replace} within subspaces",
            scored_logits(model, prompts, *partial),
            expected,
        )
    fewer = partial[0], Edit(fit("L9H9@END"), "resample", within=of_head[1:])
    yield beyond("a subspace with one direction fewer", scored_logits(model, prompts, *fewer), expected)


def generation(subject: Subject, hooked: Hooked) -> Outcomes:
    model, fit = subject.model, subject.nodes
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
    # Toward one word, and half as long as the stream that it is added to.
    vector = hooked.unembedding.weight[hooked.encode(" wedding")[0]] - hooked.unembedding.weight.mean(0)
    stream = hooked.run([hooked.encode(texts[0])], record={"resid"})[1]["resid", subject.layer(6)][0, -1]
    vector = (vector * stream.norm() / vector.norm() / 2).float()
    with _changing_input(hooked.blocks[subject.layer(6)].whole, lambda stream: stream + vector):
        steered = theirs()
    yield (
        "the same while steering, which changes the text",
        ours(Edit(fit("RESID6"), add=vector)) == steered != plain,
    )

    def from_end_onward(stream: torch.Tensor) -> torch.Tensor:
        stream[:, -1] += vector  # after the prompt, Transformers runs one token at a time
        return stream

    with _changing_input(hooked.blocks[subject.layer(6)].whole, from_end_onward):
        onward = theirs()
    yield (
        "the same while steering from END onward, which gives yet another text",
        ours(Edit(fit("RESID6@END.."), add=vector)) == onward not in (plain, steered),
    )


def sweeps(subject: Subject) -> Outcomes:
    nodes = subject.nodes("L9H9.pattern.IO@END L9H9.pattern.S1..S2 L8H6.pattern@END MLP10.n2326@END")
    runs = {
        "zero": {"replace": "zero"},
        "the mean, with BOS": {"replace": "mean", "bos": True},
        "restoring each token": {"restore": True, "each_position": True},
        "paths": {"to": subject.nodes("L10H7.q@END")},
        "estimates": {"method": "gradient"},
    }
    for name, options in runs.items():

        def make(out: object, options: dict = options) -> gpt2np.Result:
            return gpt2np.sweep(subject.model, subject.prompts, nodes, out=out, **options)

        yield subject.replayed(f"a sweep of patterns, {name}", make, 16)
