"""The logit lens: what the model would predict if it stopped at each layer."""

from dataclasses import dataclass
from typing import Unpack

import numpy as np

from gpt2np.arguments import whole_number
from gpt2np.cores import map_over_cores, thread_count
from gpt2np.explain.cache import Cache, Pass, cache
from gpt2np.model.forward import unembed
from gpt2np.model.gpt2 import GPT2
from gpt2np.model.layout import even_slices
from gpt2np.prompts.encode import Texts
from gpt2np.prompts.positions import Position
from gpt2np.show.frame import Frame

ROWS = 128  # whose logits are held at once


@dataclass(frozen=True, repr=False)
class Lens:
    """Layer n is the stream that enters layer n. The last is the final stream: the model's output."""

    model: GPT2
    rows: Cache  # each row's prompt, position and token, and its streams
    top: np.ndarray  # [layer, row, rank] token ids
    probability: np.ndarray  # [layer, row, rank]
    # Each [layer, row]: p_answer and logit_diff, where the prompts have answers and distractors of one token.
    scores: dict[str, np.ndarray]
    table: Frame  # by layer, the means over the rows

    def logits(self, layer: int) -> np.ndarray:
        """[row, vocab]. As in the lens's arrays, layer -1 is the last: the model's output."""
        count = len(self.top)
        layer = whole_number(layer, "layer", -count, count - 1) % count
        return unembed(self.model.weights, _stream(self.rows, layer))

    def __repr__(self) -> str:
        return repr(self.table)

    def _repr_html_(self) -> str:
        return self.table._repr_html_()


def _stream(rows: Cache, layer: int) -> np.ndarray:
    return rows["final" if layer == len(rows["resid"]) else "resid", layer]


def likeliest(scores: np.ndarray, count: int) -> np.ndarray:
    """Along the last axis, the places of the largest, in order."""
    some = np.argpartition(scores, -count)[..., -count:]
    return np.take_along_axis(some, np.argsort(-np.take_along_axis(scores, some, -1), kind="stable"), -1)


def _single_tokens(sides: list[tuple]) -> list[list[int]]:
    """Each row's answers, or none at all unless every row has some, of one token each."""
    if all(side and not any(isinstance(each, tuple) for each in side) for side in sides):
        return [list(side) for side in sides]
    return []


def logit_lens(
    model: GPT2, prompts: Texts, at: str | Position | None = "END", top: int = 5, **options: Unpack[Pass]
) -> Lens:
    """Each layer's stream through the final norm and the unembedding, in the rows `at` a position."""
    top = whole_number(top, "top", 1, model.config.n_vocab)
    rows = cache(model, prompts, ["resid", "final"], at, **options)
    answers = _single_tokens([rows.prompts[number].answers for number in rows.prompt])
    distractors = _single_tokens([rows.prompts[number].distractors for number in rows.prompt])
    shape = model.config.n_layer + 1, len(rows.token)
    tokens, probability = np.empty((*shape, top), np.int64), np.empty((*shape, top), np.float32)
    p_answer, logit_diff, mean_p = (
        np.empty(shape),
        np.empty(shape),
        np.zeros((shape[0], model.config.n_vocab)),
    )

    def read(layer: int) -> None:
        for part in even_slices(0, shape[1], ROWS):
            logits = unembed(model.weights, _stream(rows, layer)[part])
            p = np.exp(logits - logits.max(axis=1, keepdims=True))
            p /= p.sum(axis=1, keepdims=True)
            tokens[layer, part] = likeliest(logits, top)
            probability[layer, part] = np.take_along_axis(p, tokens[layer, part], axis=1)
            mean_p[layer] += p.sum(axis=0) / shape[1]
            for place, row in enumerate(range(part.start, part.stop) if answers else ()):
                p_answer[layer, row] = p[place, answers[row]].sum()
                if distractors:
                    right, wrong = logits[place, answers[row]], logits[place, distractors[row]]
                    logit_diff[layer, row] = right.mean() - wrong.mean()

    list(map_over_cores(read, range(shape[0]), thread_count(options.get("threads") or model.threads)))
    scores = {}
    if answers and distractors:
        scores["logit_diff"] = logit_diff
    if answers:
        scores["p_answer"] = p_answer
    shown = [
        ", ".join(f"{model.tokenizer.decode([token])!r} {p[token]:.2f}" for token in likeliest(p, top))
        for p in mean_p
    ]
    columns = {"layer": np.arange(shape[0])} | {name: each.mean(axis=1) for name, each in scores.items()}
    title = f"The logit lens on the stream entering each layer; {shape[0] - 1} is the output"
    return Lens(model, rows, tokens, probability, scores, Frame(columns | {"likeliest": shown}, title))
