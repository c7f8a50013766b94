"""Text or ids to tokens that the model can take."""

import unicodedata
from collections.abc import Sequence

from gpt2np.checkpoint.tokenizer import Tokenizer
from gpt2np.errors import InputError, quote
from gpt2np.prompts.prompt import Prompt

BYTES_PER_TOKEN = (
    128  # far more than any text averages; lets an overlong one be refused without tokenising it
)
FOREIGN = "its ids do not spell its text; read it again, with this model's tokenizer"


def tokenise(text: str, tokenizer: Tokenizer, what: str, is_prompt: bool = False) -> tuple[int, ...]:
    """Ids that spell the text exactly. A tokenizer may normalise a text, or drop a byte, without a word."""
    limit = tokenizer.config.n_position
    if len(text) > BYTES_PER_TOKEN * limit:
        raise InputError(f"its {what} is far over the model's limit of {limit} tokens")
    tokens = tokenizer.encode_prompt(text) if is_prompt else tokenizer.encode(text)
    spelt = tokenizer.decode_prompt(tokens) if is_prompt else tokenizer.decode(tokens)
    if text not in (spelt, tokenizer.decode(tokens)):
        raise InputError(
            f"this model's tokenizer alters its {what} to {quote(spelt)} ({_change(text, spelt)}); "
            "write it so, or give token ids"
        )
    return tokens


def _change(text: str, spelt: str) -> str:
    """Names the change, since the two texts may look the same."""
    if spelt == unicodedata.normalize("NFC", text):
        return "it normalises text to NFC, which joins a letter and its accent"
    alike = next(at for at in range(len(text) + 1) if text[at : at + 1] != spelt[at : at + 1])
    if len(spelt) > len(text) and spelt[alike] == " ":
        return f"it adds a space after {alike} characters"
    character = text[min(alike, len(text) - 1)]
    name = unicodedata.name(character, "control code").lower()
    return f"it drops or changes U+{ord(character):04X}, {name}"


def with_bos(tokens: tuple[int, ...], tokenizer: Tokenizer) -> tuple[int, ...]:
    if tokenizer.bos_id is None:
        raise InputError("this model has neither a BOS token nor an end-of-text token; give --no-bos")
    return (tokenizer.bos_id, *tokens)


def checked(tokens: Sequence[int], tokenizer: Tokenizer, what: str) -> tuple[int, ...]:
    config = tokenizer.config
    if not tokens:
        raise InputError(f"it has no {what}")
    if len(tokens) > config.n_position:
        raise InputError(
            f"its {what} has {len(tokens)} tokens, over the model's limit of {config.n_position}"
        )
    if not 0 <= min(tokens) <= max(tokens) < config.n_vocab:
        raise InputError(f"its {what} has a token id outside 0 to {config.n_vocab - 1}")
    return tuple(tokens)


def spell(ids: Sequence[int], tokenizer: Tokenizer) -> str | None:
    """What some ids spell, if they are this model's."""
    if all(0 <= token < tokenizer.config.n_vocab for token in ids):
        return tokenizer.decode(ids)
    return None


def spell_prompt(ids: Sequence[int], text: str, tokenizer: Tokenizer) -> bool:
    """Whether some ids spell a prompt's text, with or without the space that a tokenizer puts first."""
    spelt = spell(ids, tokenizer)
    return spelt == text or (tokenizer.adds_space and spelt == " " + text)


def is_foreign(prompt: Prompt, tokenizer: Tokenizer) -> bool:
    """Whether a prompt was tokenised for another model, so that this one would run some other text."""
    return bool(prompt.text) and not spell_prompt(prompt.tokens[prompt.bos :], prompt.text, tokenizer)
