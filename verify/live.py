"""gpt2np beside live Transformers."""

import tempfile
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
from transformers import AutoTokenizer

import gpt2np
from gpt2np import Condition, Edit
from gpt2np.model import ops
from verify import checkpoints, explaining, golden, gradients, runs, scoring
from verify.cases import CIRCUIT, LONG_TEXT, PROMPTS, REPETITIVE_TEXT, TEXTS
from verify.hooked import PINNED, Hooked
from verify.outcomes import TIMES_FLOAT32, TOLERANCE, Comparison, Outcomes, beyond, within
from verify.subject import Subject

MODELS = {
    "gpt2": PINNED[0],
    "pythia-70m": "EleutherAI/pythia-70m",
    "pythia-160m": "EleutherAI/pythia-160m",
    "smollm2": "HuggingFaceTB/SmolLM2-135M",
}
Lines = Iterator[tuple[str, bool]]


def logits_of_texts(model: gpt2np.Model, hooked: Hooked, lengths: tuple[int, ...]) -> Outcomes:
    texts = [*TEXTS, LONG_TEXT]
    same_ids = all(list(model.tokenizer.encode(text)) == hooked.encode(text) for text in texts)
    yield f"token ids of {len(texts)} texts", same_ids
    short = [hooked.encode(text) for text in TEXTS]
    theirs = [hooked.run([ids], keep=0)[0][0] for ids in short]
    yield within(
        "every logit at every position of the short texts",
        [model.start([ids]).row_logits() for ids in short],
        theirs,
    )
    long = [hooked.encode(LONG_TEXT)[:length] for length in lengths]
    ids, theirs = short + long, [*(each[-1] for each in theirs), *(hooked.run([each])[0][0] for each in long)]
    alone = [model.start([each]).logits()[0] for each in ids]
    yield within(f"every logit at END, 1 to {max(map(len, ids)):,} tokens", alone, theirs)
    yield within("the same as one batch of mixed lengths", model.logits(ids), theirs)


def forward_pass(subject: Subject, hooked: Hooked) -> Outcomes:
    lengths = (33, 200) if subject.brief else (2, 33, 64, 97, 128, 256, 512, 768, 1024)
    yield from logits_of_texts(subject.model, hooked, lengths)


def float32_floor(subject: Subject) -> Lines:
    """At a few positions of a long text, PyTorch's float32 misses its own float64 by over 1e-3.

    So over all positions, the yardstick is PyTorch's error.
    """
    texts = {"varied": LONG_TEXT} | ({} if subject.brief else {"repetitive": REPETITIVE_TEXT})
    for name, text in texts.items():
        ids = subject.single.encode(text)[:1024]
        exact = subject.double.run([ids], keep=0)[0][0].numpy()
        passes = subject.model.start([ids]).row_logits(), subject.single.run([ids], keep=0)[0][0].numpy()
        ours, theirs = (np.abs(logits - exact).max(axis=1) for logits in passes)
        ours_told, theirs_told = (
            f"median {np.median(e):.1e}, worst {e.max():.1e}, {(e > TOLERANCE).sum()} over 1e-3"
            for e in (ours, theirs)
        )
        yield (
            f"1,024 positions of {name} text against float64: ours {ours_told}; PyTorch {theirs_told}",
            ours.mean() <= TIMES_FLOAT32 * theirs.mean(),
        )


def sites(subject: Subject, hooked: Hooked) -> Outcomes:
    order, ids = ("resid", "q", "k", "v", "z", "pattern", "attn_out", "mlp"), hooked.encode(TEXTS[-1])
    seen, run = hooked.run([ids], record=set(order))[1], subject.model.start([ids])
    heads, others, units = ([], []), ([], []), []
    for layer in range(hooked.n_layer):
        for site in order:
            ours, theirs = heads if site == "z" else others
            theirs.append(seen[site, layer][0].numpy())
            ours.append(
                (run.pattern(layer) if site == "pattern" else run.site(site, layer)).reshape(theirs[-1].shape)
            )
            # GPT-2's first stream and Pythia's queries reach the thousands, where float32 steps by 2e-4.
            units += [max(1, np.abs(theirs[-1]).max() / 100)] * (site != "z")
    yield within("every head's output", *heads)
    yield within("resid, q, k, v, pattern, attn_out and mlp (values over 100 in proportion)", *others, units)


def replacements(subject: Subject, hooked: Hooked) -> Outcomes:
    model, circuit = subject.model, subject.nodes(CIRCUIT)
    theirs, ours = (
        golden.tokenised(hooked, subject.prompts),
        gpt2np.read_prompts(subject.prompts, model.tokenizer),
    )
    heads = subject.nodes("L8H6@END L8H10@END L9H9@END")
    for source in ("zero", "mean"):
        run, donors = model.start(ours, at="END"), model.start([prompt.corrupt for prompt in ours], at="END")
        for layer in range(model.config.n_layer):
            dropped = [head for head in range(hooked.n_head) if f"L{layer}H{head}@END" not in heads.split()]
            # The two prompts of each template.
            mean = (donors.z(layer) + np.roll(donors.z(layer), len(ours) // 2, axis=0)) / 2
            run.z(layer)[:, dropped] = mean[:, dropped] if source == "mean" else 0
        wanted = golden.kept_logits(hooked, theirs, heads, "heads@END", source)
        yield within(f"every logit, {source} by assignment", run.logits(), wanted)

    scope = gpt2np.parse_scope("heads,mlps", model.config).nodes
    for source in ("zero", "mean", "resample"):
        logits = explaining.scored_logits(model, ours, Edit(scope, source, spare=circuit))
        wanted = golden.kept_logits(hooked, theirs, circuit, "heads,mlps", source)
        yield within(f"every logit, {source} through the planner", logits, wanted)


def autograd(subject: Subject, hooked: Hooked) -> Outcomes:
    model, hooked = subject.model, hooked if subject.brief else subject.double
    theirs, ours = golden.tokenised(hooked)[3], gpt2np.read_prompts(PROMPTS[3:], model.tokenizer)
    ids = theirs["token_ids"]
    scores = gradients.formulas(theirs, hooked.run([ids])[0][0])

    def compared(name: str, metric: str, wanted: dict, condition: Condition):
        """As a share of each site's largest value, since gradients come in all sizes."""
        found = gpt2np.Scorer(model, ours, metric=metric).gradients(wanted, condition)
        found = [found[site].reshape(x.shape) for site, x in wanted.items()]
        return within(
            f"{name}, in proportion", found, [*wanted.values()], [np.abs(x).max() for x in wanted.values()]
        )

    wanted = gradients.at_sites(hooked, ids, scores["logit-diff"])
    wanted |= gradients.at_heads_inputs(hooked, ids, scores["logit-diff"])
    yield compared(f"the gradient at all {len(wanted)} sites", "logit-diff", wanted, Condition())
    # KL's gradient is a difference of two distributions, so only a large change stands clear of rounding.
    for metric, score in scores.items():
        wanted = gradients.at_sites(hooked, ids, score, zeroed_mlp=0)
        yield compared(
            f"the gradient of {metric} with MLP0 at zero", metric, wanted, Condition(Edit("MLP0", "zero"))
        )


def faults_are_caught(subject: Subject, hooked: Hooked) -> Outcomes:
    """Each fault is planted in gpt2np's pass."""
    model, ids = subject.model, hooked.encode(TEXTS[1])
    theirs, run = hooked.run([ids])[0], model.start([ids])
    z, pair = run.z(subject.layer(9)), [subject.head(8), subject.head(9)]
    z[:, pair] = z[:, pair[::-1]]
    yield beyond("a swapped head", run.logits(), theirs)

    def with_op(name: str, wrong: object) -> np.ndarray:
        with mock.patch.object(ops, name, wrong):
            return model.logits([ids])

    if hooked.family == "gpt2":
        yield beyond("the exact GELU", with_op("tanh_gelu", ops.gelu), theirs)
    if hooked.family == "gpt_neox" and model.identity.revision:  # random weights barely feel the difference
        yield beyond("the tanh GELU", with_op("gelu", ops.tanh_gelu), theirs)
    if hooked.rotates:
        right = ops.rotate

        def rotate_neighbours(x: np.ndarray, positions: np.ndarray, rotation: object) -> np.ndarray:
            """Dimension 2i turns with 2i + 1, as in GPT-J. Queries and keys are reordered alike."""
            turned = 2 * len(rotation.frequencies)
            order = np.r_[0:turned:2, 1:turned:2, turned : x.shape[2]]
            return right(x.take(order, axis=2), positions, rotation)

        wrong = replace(right, compute=rotate_neighbours)
        yield beyond("a wrong pairing in the rotation", with_op("rotate", wrong), theirs)
    if (groups := model.config.n_kv_head) < hooked.n_head:
        run, in_turn = model.start([ids]), np.arange(hooked.n_head) % groups * (hooked.n_head // groups)
        k = run.k(subject.layer(9))
        k[:] = k[:, in_turn]  # head h takes the key of group h % groups, in one layer alone
        yield beyond("a wrong key group", run.logits(), theirs)


def compare(subject: Subject, whole: bool) -> Lines:
    """Without `whole`, only the checks in which a family's settings take another way through the code."""
    for check in (forward_pass, sites, replacements, autograd, faults_are_caught, explaining.looking):
        yield from subject.judged(check)
    if not whole:
        yield from runs.run_folders(subject, whole=False)
        return
    yield from float32_floor(subject)
    for check in (explaining.edits, explaining.subspaces, explaining.generation):
        yield from subject.judged(check)
    yield from runs.run_folders(subject)
    yield from scoring.metrics(subject)
    yield from explaining.sweeps(subject)


def gpt2_family(scratch: Path, rewrite_golden: bool) -> Lines:
    hooked = Hooked()
    gap = golden.refresh(hooked, rewrite_golden)
    yield f"the golden file against live values: largest difference {gap:.1e}", gap <= TOLERANCE
    for name in ("distilbert/distilgpt2", "openai-community/gpt2-medium"):
        model = gpt2np.load(name)
        for found in logits_of_texts(model, Hooked(name, model.identity.revision), (200,)):
            line, holds = found.judged() if isinstance(found, Comparison) else found
            yield f"{name}, {line}", holds
    yield from checkpoints.gpt2_options(hooked.tokenizer, scratch)


def tiny_checkpoints(scratch: Path) -> Lines:
    tokenizer = AutoTokenizer.from_pretrained(PINNED[0], revision=PINNED[1])
    for name, (family, options, dtype) in checkpoints.ROTARY.items():
        folder = checkpoints.save(scratch / family, family, checkpoints.SHAPE | options, dtype, tokenizer)
        for line, holds in compare(Subject(folder, scratch / f"runs of {family}"), whole=False):
            yield f"{name}, {line}", holds
        checkpoints.respell(folder)
        yield checkpoints.same_logits(f"{name}, with the config in its older spelling", folder)


def all_checks(parts: Collection[str], rewrite_golden: bool) -> Lines:
    for part in parts:
        with tempfile.TemporaryDirectory() as scratch:
            if part == "gpt2":
                yield from gpt2_family(Path(scratch), rewrite_golden)
            if part == "tiny":
                found = tiny_checkpoints(Path(scratch))
            else:
                found = compare(Subject(MODELS[part], Path(scratch)), whole=True)
            for line, holds in found:
                yield f"{part}: {line}", holds
