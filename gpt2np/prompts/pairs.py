"""Where a prompt can take values from a donor of another length. The two are aligned at END."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from gpt2np.checkpoint.tokenizer import Tokenizer
from gpt2np.errors import quote
from gpt2np.prompts.positions import Position
from gpt2np.prompts.prompt import BadRow, Prompt, refuse_rows

Positions = Sequence[Position | None]

MOST_TOKENS_SHOWN = 30


def common_ending(first: Sequence[int], second: Sequence[int]) -> int:
    """How many last tokens two prompts share."""
    count = 0
    while count < min(len(first), len(second)) and first[-1 - count] == second[-1 - count]:
        count += 1
    return count


def lie_in_ending(prompt: Prompt, positions: Positions, shared: int) -> bool:
    """Whether each position is among a prompt's last `shared` tokens, or is END."""
    first_matched = len(prompt.tokens) - max(shared, 1)
    for position in positions:
        span = prompt.span(position)
        if position is None or (span and span.start < first_matched):
            return False
    return True


def ending(shared: int) -> str:
    """A prompt's last tokens, as a position."""
    return "@END" if shared < 2 else f"@END-{shared - 1}..END"


def as_its_pair(prompt: Prompt) -> Prompt:
    """The corrupt prompt, with the prompt's BOS and answers, and those positions that can be matched."""
    tokens = prompt.corrupt_tokens or prompt.tokens
    longer_by, positions = len(tokens) - len(prompt.tokens), prompt.positions
    if longer_by:
        first_matched = len(prompt.tokens) - prompt.bos - max(common_ending(prompt.tokens, tokens), 1)
        positions = {name: at + longer_by for name, at in positions.items() if at >= first_matched}
    return replace(
        prompt,
        text=prompt.corrupt or "",
        tokens=tokens,
        corrupt=prompt.text,
        corrupt_tokens=prompt.tokens,
        positions=positions,
    )


def unequal(prompts: Iterable[Prompt]) -> list[Prompt]:
    return [each for each in prompts if each.corrupt_tokens and len(each.corrupt_tokens) != len(each.tokens)]


def pair_faults(prompts: Sequence[Prompt], positions: Positions, tokenizer: Tokenizer) -> list[BadRow]:
    """The rows that cannot be resampled at these positions."""

    def shown(tokens: Sequence[int]) -> str:
        cut = "..." if len(tokens) > MOST_TOKENS_SHOWN else ""
        return quote(cut + "|".join(tokenizer.pieces(tokens[-MOST_TOKENS_SHOWN:])), 400)

    bad = [BadRow(prompt.row, "it has no corrupt prompt") for prompt in prompts if not prompt.corrupt_tokens]
    for prompt in unequal(prompts):
        clean, corrupt = prompt.tokens[prompt.bos :], (prompt.corrupt_tokens or ())[prompt.bos :]
        shared = common_ending(clean, corrupt)
        if not lie_in_ending(prompt, positions, shared):
            cause = (
                f"its prompt has {len(clean)} tokens and its corrupt prompt {len(corrupt)}, "
                f"{shown(clean)} and {shown(corrupt)}, which can be matched only {ending(shared)}"
            )
            bad.append(BadRow(prompt.row, cause))
    return sorted(bad)


def what_would_work(prompts: Sequence[Prompt]) -> str:
    """For prompts of which some are pairs of unequal length."""
    shared = min(common_ending(prompt.tokens, prompt.corrupt_tokens or ()) for prompt in unequal(prompts))
    return f"nodes {ending(shared)}, such as heads{ending(shared)}"


def require_pairs(prompts: Sequence[Prompt], positions: Positions, tokenizer: Tokenizer) -> None:
    bad = pair_faults(prompts, positions, tokenizer)
    if not all(prompt.corrupt_tokens for prompt in prompts):
        refuse_rows(bad, len(prompts), "the prompts", "Resampling and restoring need a corrupt column.")
    elif bad:
        advice = (
            f"Pairs of unequal length are aligned at END, so these can serve {what_would_work(prompts)}. "
            "For other nodes and for patterns, reword the pairs"
        ) + (", or go on without them with --skip-bad-rows." if len(bad) < len(prompts) else ".")
        refuse_rows(bad, len(prompts), "the prompts", advice)
