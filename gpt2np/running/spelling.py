"""Asking the model whether the answers are the ones that were meant, where the file alone cannot tell."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from gpt2np.checkpoint.tokenizer import Tokenizer
from gpt2np.engine.edits import CLEAN
from gpt2np.engine.scorer import Scorer, Scores
from gpt2np.errors import InputError, quote
from gpt2np.model.gpt2 import GPT2
from gpt2np.prompts.answers import as_answer
from gpt2np.prompts.prompt import Answer, Prompt, Prompts, tokens_of
from gpt2np.prompts.tokens import with_bos

TIMES_LIKELIER = 100
MOST_PROMPTS, MOST_TOKENS = 15, 400  # for each doubt
# An answer's id is implausible under the first probability, or under the second if the distractor's is under
# the third. Another tokenizer's id is sometimes a common word, but seldom on both sides.
UNLIKELY_ANSWER, DOUBTFUL_ANSWER, UNLIKELY_DISTRACTOR = 1e-4, 1e-3, 1e-5
STEM = 4  # characters, with the leading space, that two forms of one word share
PLAIN_SENTENCE = "The children went to school in the morning, and came home in the afternoon."


class Doubt(NamedTuple):
    """One of a prompt's answers or distractors, and what may have been meant."""

    prompt: Prompt
    side: str
    read: Answer
    other: str
    as_id: bool = False  # the other is the token that has this number


def _space_doubts(prompt: Prompt, tokenizer: Tokenizer) -> Iterator[Doubt]:
    answer = prompt.answers[0]
    text, tokens = tokenizer.decode(tokens_of(answer)), tokens_of(answer)
    # After a word, a word that is copied from the prompt has its space.
    is_copied = any(prompt.tokens[i : i + len(tokens)] == tokens for i in range(len(prompt.tokens)))
    if text.strip() and not (is_copied and text.startswith(" ") and prompt.text[-1:].islower()):
        yield Doubt(prompt, "answer", answer, text[1:] if text.startswith(" ") else " " + text)


def _zero_doubts(prompt: Prompt, side: str, tokenizer: Tokenizer) -> Iterator[Doubt]:
    for each in prompt.answers if side == "answer" else prompt.distractors:
        text = tokenizer.decode(tokens_of(each))
        digits = text.lstrip(" ")
        space = text.removesuffix(digits)
        if len(digits) == 1 and digits.isdigit():
            yield Doubt(prompt, side, each, f"{space}0{digits}")
            return
        if digits.endswith(".0") and digits[:-2].isdigit():  # as pandas writes whole numbers beside a blank
            yield Doubt(prompt, side, each, text.removesuffix(".0"))
            return
        if len(digits) == 2 and digits.isdigit() and digits.startswith("0"):
            yield Doubt(prompt, side, each, space + digits[1])
            return


def _id_doubts(prompt: Prompt, side: str, tokenizer: Tokenizer) -> Iterator[Doubt]:
    """A column of token ids that was taken for text. Ids under 100 are single characters, so are left out."""
    for each in (prompt.answers if side == "answer" else prompt.distractors)[:1]:
        digits = tokenizer.decode(tokens_of(each)).lstrip(" ")
        is_id = re.fullmatch("[1-9][0-9]{2,6}", digits) and int(digits) < tokenizer.config.n_vocab
        if is_id and tokenizer.has(int(digits)):
            yield Doubt(prompt, side, each, tokenizer.decode([int(digits)]), as_id=True)


def _fits(doubt: Doubt, model: GPT2) -> bool:
    room = model.config.n_position + 1 - len(doubt.prompt.tokens)
    return len(doubt.other.encode()) <= room or len(model.tokenizer.encode(doubt.other)) <= room


def _sample[Item](items: Sequence[Item], tokens: int) -> list[Item]:
    """A few, from all over the file. `tokens` is what all the items would cost."""
    count = max(1, min(len(items), MOST_PROMPTS, MOST_TOKENS * len(items) // tokens))
    return [items[index * len(items) // count] for index in range(count)]


def _log_ratios(model: GPT2, doubts: Sequence[Doubt], threads: int) -> list[float]:
    """How much likelier the other spelling is. Between single tokens, that needs two logits."""
    rivals = [
        replace(
            doubt.prompt, answers=(as_answer(model.tokenizer.encode(doubt.other)),), distractors=(doubt.read,)
        )
        for doubt in doubts
    ]
    return _scores(model, rivals, "logit-diff", threads).values[0].tolist()


def _log_ratios_of_moving(model: GPT2, doubts: Sequence[Doubt], threads: int) -> list[float]:
    """The same, where the other spelling takes its space from the end of the prompt."""
    both = []
    for prompt, _, read, other, _ in doubts:
        moved = (as_answer(model.tokenizer.encode(other)),)
        both.append(Prompt(prompt.text, prompt.tokens, prompt.bos, (read,)))
        both.append(Prompt("", prompt.tokens[:-1], prompt.bos, moved))
    scores = _scores(model, both, "logprob", threads).values[0].tolist()
    return [moved - read for read, moved in zip(scores[::2], scores[1::2], strict=True)]


def _scores(model: GPT2, prompts: Sequence[Prompt], metric: str, threads: int) -> Scores:
    return Scorer(model, prompts, metric=metric, threads=threads).score([CLEAN], vocabulary=False)


def _can_judge(model: GPT2, threads: int) -> bool:
    """Whether the model predicts plain text clearly better than chance. One with random weights does not."""
    config, tokenizer = model.config, model.tokenizer
    start = with_bos((), tokenizer) if tokenizer.adds_bos else ()
    tokens = (start + tokenizer.encode_prompt(PLAIN_SENTENCE))[: config.n_position]
    if len(tokens) < 2 or max(tokens) >= config.n_vocab:
        return False
    loss = _scores(model, [Prompt("", tokens)], "loss", threads).values[0, 0]
    return bool(loss < math.log(config.n_vocab) - 1)


def require_likely_spelling(model: GPT2, prompts: Sequence[Prompt], threads: int) -> None:
    """Stop where the model shows that the answers were misread. Exact answers are taken on trust."""
    inexact = [prompt for prompt in prompts if prompt.answers and not prompt.exact_answers]
    # A plain list no longer says how its answers were given, so it gets both checks.
    columns = prompts.reading.columns if isinstance(prompts, Prompts) else {}
    as_text, as_ids = columns.get("answer"), columns.get("answer_ids")
    fault = None
    if as_text or not as_ids:
        fault = _likelier_spelling(model, inexact, threads)
    if not fault and not as_text:
        fault = _implausible_ids(model, inexact, threads)
    if fault and _can_judge(model, threads):
        raise InputError(fault)


def _first_tokens(side: Sequence[Answer]) -> tuple[int, ...]:
    return tuple(dict.fromkeys(tokens_of(each)[0] for each in side))


def _ids_fit_the_row(prompt: Prompt, tokenizer: Tokenizer) -> bool:
    """Signs that another tokenizer's ids would seldom give, however unlikely the model finds the answer.

    The answer is copied from the prompt, or it and the distractor are forms of one word: laugh and laughs.
    """
    answers, distractors = _first_tokens(prompt.answers), _first_tokens(prompt.distractors)
    stems = [piece[:STEM] for piece in tokenizer.pieces(answers[:1] + distractors[:1]) if len(piece) >= STEM]
    return answers[0] in prompt.tokens or (len(stems) == 2 and stems[0] == stems[1])


def _implausible_ids(model: GPT2, prompts: Sequence[Prompt], threads: int) -> str | None:
    """The message, if on over half the prompts the model would hardly ever begin with the answer."""
    tokenizer = model.tokenizer
    doubted = [prompt for prompt in prompts if not _ids_fit_the_row(prompt, tokenizer)]
    if 2 * len(doubted) <= len(prompts):
        return None
    tried = [
        replace(prompt, answers=_first_tokens(prompt.answers), distractors=_first_tokens(prompt.distractors))
        for prompt in _sample(doubted, sum(len(prompt.tokens) for prompt in doubted))
    ]
    columns = _scores(model, tried, "logprob", threads).columns
    answer = columns["p_answer"][0]
    distractor = columns.get("p_distractor", columns["p_answer"])[0]
    implausible = (answer < UNLIKELY_ANSWER) | (
        (answer < DOUBTFUL_ANSWER) & (distractor < UNLIKELY_DISTRACTOR)
    )
    if 2 * implausible.sum() * len(doubted) <= len(prompts) * len(tried):
        return None
    worst = int(answer.argmin())
    prompt, (token, *_) = tried[worst], _first_tokens(tried[worst].answers)
    return (
        f"the answers' token ids may be another tokenizer's. In row {prompt.row}, after "
        f"{quote(prompt.text[-50:])}, the id {token} is {quote(tokenizer.decode([token]))} to this model, "
        f"which gives the answer a probability of {answer[worst]:.0e}. "
        f"Of {len(tried)} prompts tried, {implausible.sum()} are implausible.\n"
        "Use ids that were made for this model, or give the answers as text. "
        "If that token is the one you mean, give --exact-answers."
    )


def _likelier_spelling(model: GPT2, inexact: Sequence[Prompt], threads: int) -> str | None:
    """The message, if another reading makes the answers far likelier on over half the prompts.

    For a zero, only the prompts whose numbers could have lost or gained one count.
    """
    tokenizer = model.tokenizer
    spaces = [doubt for prompt in inexact for doubt in _space_doubts(prompt, tokenizer)]
    cued = [doubt for doubt in spaces if doubt.prompt.text.endswith((": ", "= "))]
    kinds = [(cued, len(inexact), _log_ratios_of_moving), (spaces, len(inexact), _log_ratios)]
    for side in ("answer", "distractor"):
        zeros = [doubt for prompt in inexact for doubt in _zero_doubts(prompt, side, tokenizer)]
        ids = [doubt for prompt in inexact for doubt in _id_doubts(prompt, side, tokenizer)]
        kinds += [(zeros, len(zeros), _log_ratios), (ids, len(inexact), _log_ratios)]
    for doubts, total, log_ratios in kinds:
        doubts = [doubt for doubt in doubts if _fits(doubt, model)]
        if 2 * len(doubts) <= total:
            continue
        tried = _sample(
            doubts, sum(len(each.prompt.tokens) + 2 * len(tokens_of(each.read)) for each in doubts)
        )
        ratios = log_ratios(model, tried, threads)
        likelier = [pair for pair in zip(ratios, tried, strict=True) if pair[0] >= math.log(TIMES_LIKELIER)]
        if 2 * len(likelier) * len(doubts) > total * len(tried):
            ratio, doubt = likelier[0]
            return _message(doubt, ratio, len(likelier), len(tried), tokenizer)
    return None


def _message(doubt: Doubt, log_ratio: float, likelier: int, tried: int, tokenizer: Tokenizer) -> str:
    prompt, side, read, other, as_id = doubt
    mend = "Mend the file (a spreadsheet keeps a leading zero only in a column that is formatted as text)."
    if as_id:
        mend = f"That is the token with this id. If the column holds ids, name it as {side}_ids instead."
    moved = ", in place of the prompt's last space," if prompt.text.endswith((": ", "= ")) else ""
    return (
        f"the {side}s may not be spelt as you meant. In row {prompt.row}, after {quote(prompt.text[-50:])}, "
        f"the {side} is read as {quote(tokenizer.decode(tokens_of(read)))}, but the model finds "
        f"{quote(other)}{moved} {math.exp(min(log_ratio, 40)):,.0f} times likelier. "
        f"Of {tried} prompts tried, {likelier} are like it.\n"
        f"{mend} To score the text as it is written, give --exact-answers. That flag adds no leading space, "
        "so write each answer and distractor with any that it needs."
    )
