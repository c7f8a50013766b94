"""The settings that Transformers keeps beside a vocabulary. One that changes ids is honoured or refused."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gpt2np.checkpoint.config import read_json_object
from gpt2np.checkpoint.files import CONFIG, TOKENIZER
from gpt2np.errors import InputError, quote

TOKENIZER_CONFIG = "tokenizer_config.json"
ADDED_TOKENS = "added_tokens.json"
SPECIAL_TOKENS = "special_tokens_map.json"
SETTINGS_FILES = (TOKENIZER_CONFIG, ADDED_TOKENS, SPECIAL_TOKENS)

END_OF_TEXT = "<|endoftext|>"
# In the order in which Transformers gives ids to those that have none.
ROLES = ("bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token")
GPT2_CLASSES = ("GPT2Tokenizer", "GPT2TokenizerFast")
REFUSED = {
    "split_special_tokens": "It spells special tokens out in pieces, which gpt2np does not do",
    "auto_map": "It names custom code, which gpt2np does not run",
}


@dataclass(frozen=True)
class Token:
    """Text that is always one token."""

    content: str
    index: int | None = None
    lstrip: bool = False
    rstrip: bool = False
    single_word: bool = False
    normalized: bool = field(default=False, compare=False)  # matched after the tokens that are not


@dataclass(frozen=True)
class TokenSettings:
    bos: str | None
    end: str | None
    numbered: list[Token]  # by rising id
    named: list[Token]  # the special tokens, which take the next ids unless they have one
    overrule: bool  # whether `numbered` overrules what tokenizer.json says of the same tokens
    adds_bos: bool  # for a checkpoint without tokenizer.json, whose post-processor would otherwise decide
    prefix_space: bool | None  # add_prefix_space, if it is set

    @property
    def like_gpt2s(self) -> bool:
        usual = (Token(END_OF_TEXT), Token(END_OF_TEXT, 50256))
        plain = not self.adds_bos and not self.prefix_space
        return plain and all(token in usual for token in self.numbered + self.named)


def _token(entry: Any, index: Any = None) -> Token:
    entry = entry if isinstance(entry, dict) else {"content": entry}
    if not isinstance(entry.get("content"), str) or not entry["content"]:
        raise ValueError(f"{quote(str(entry))} is not a token")
    flags = {name: bool(entry.get(name)) for name in ("lstrip", "rstrip", "single_word", "normalized")}
    return Token(entry["content"], None if index is None else int(index), **flags)


def _special_tokens(options: dict[str, Any]) -> list[Token]:
    entries = [options.get(role) for role in ROLES]
    for key, entry in options.items():  # roles of the model's own, such as image_token
        if key.endswith("_token") and key not in ROLES and isinstance(entry, str | dict):
            entries.append(entry)
    extra = options.get("extra_special_tokens") or options.get("additional_special_tokens") or []
    entries += extra.values() if isinstance(extra, dict) else extra
    return [_token(entry) for entry in entries if entry]


def _settings(options: dict[str, Any], added: dict[str, Any], special: dict[str, Any]) -> TokenSettings:
    overrule = "added_tokens_decoder" in options  # then Transformers reads neither of the older files
    if overrule:
        numbered = [_token(entry, index) for index, entry in options["added_tokens_decoder"].items()]
        named = _special_tokens(options)
    else:
        options |= special
        named = _special_tokens(options)
        texts = {token.content for token in named}
        numbered = [_token({"content": text, "normalized": text not in texts}, added[text]) for text in added]
    numbered.sort(key=lambda token: token.index or 0)
    bos, end = (_token(options[role]).content if options.get(role) else None for role in ROLES[:2])
    adds_bos, prefix_space = bool(options.get("add_bos_token")), options.get("add_prefix_space")
    return TokenSettings(bos, end, numbered, named, overrule, adds_bos, prefix_space)


def read_settings(paths: Mapping[str, Path]) -> TokenSettings:
    """From those of a checkpoint's files that hold settings; it need have none."""
    present = [name for name in SETTINGS_FILES if name in paths]
    config, added, special = (
        read_json_object(paths[name]) if name in paths else {} for name in SETTINGS_FILES
    )
    for option, reason in REFUSED.items():
        if config.get(option):
            raise InputError(f"{paths[TOKENIZER_CONFIG]} sets {option}. {reason}")
    is_gpt2 = read_json_object(paths[CONFIG]).get("model_type", "gpt2") == "gpt2"
    tokenizer_class = config.get("tokenizer_class") or ("GPT2Tokenizer" if is_gpt2 else None)
    if TOKENIZER in paths:
        config.pop("add_bos_token", None)  # as Transformers 5 does
    elif tokenizer_class not in GPT2_CLASSES:
        # vocab.json and merges.txt do not say how a text is split into words, and each class has its own way.
        raise InputError(
            f"this model has no {TOKENIZER}, and its tokenizer's class ({tokenizer_class or 'not named'}) "
            f"is not GPT-2's. Save the tokenizer again with save_pretrained, so that it has a {TOKENIZER}"
        )
    defaults = dict.fromkeys(ROLES[:3], END_OF_TEXT) if is_gpt2 else {}
    try:
        return _settings(defaults | config, added, special)
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError(f"cannot read the added tokens in {', '.join(present)}: {error}") from None


def without_idle_settings(paths: Mapping[str, Path]) -> dict[str, Path]:
    """Settings that change no id are no part of a model's identity: GPT-2 is itself with or without them."""
    if read_settings(paths).like_gpt2s:
        return {name: path for name, path in paths.items() if name not in SETTINGS_FILES}
    return dict(paths)
