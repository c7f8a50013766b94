"""A checkpoint's tokenizer: the `tokenizers` library gives the ids, and each id stands for some bytes."""

import functools
import json
import os
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import tokenizers

from gpt2np.checkpoint import files
from gpt2np.checkpoint.config import read_config, read_json_object
from gpt2np.checkpoint.locate import locate
from gpt2np.checkpoint.token_settings import (
    END_OF_TEXT,
    TOKENIZER_CONFIG,
    Token,
    TokenSettings,
    read_settings,
)
from gpt2np.errors import InputError, quote

PROBE = "Zoë  met\nJosé"

_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_BYTE_OF_CHARACTER = dict(enumerate(sorted(set(range(256)) - set(_PRINTABLE)), start=256))


def _byte_level(entry: str) -> bytes:
    """As in GPT-2, Pythia, Llama 3 and Qwen: a printable byte is itself, and the others start at U+0100."""
    return entry.translate(_BYTE_OF_CHARACTER).encode("latin-1", "replace")


def _sentencepiece(entry: str) -> bytes:
    """As in Llama 2: an entry is text with U+2581 for a space, or else one byte, such as <0x0A>."""
    if byte := re.fullmatch("<0x([0-9A-F]{2})>", entry):
        return bytes.fromhex(byte[1])
    return entry.replace("\u2581", " ").encode()


def _from_vocabulary(paths: Mapping[str, Path]) -> Any:
    """GPT-2's rules around vocab.json and merges.txt, in the JSON that every version of the library reads."""
    lines = paths[files.MERGES].read_text(encoding="utf-8-sig").split("\n")
    merges = [line for line in lines if line and not line.startswith("#version")]
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    model = {"type": "BPE", "vocab": read_json_object(paths[files.VOCAB]), "merges": merges}
    description = {"version": "1.0", "model": model, "pre_tokenizer": byte_level, "decoder": byte_level}
    return tokenizers.Tokenizer.from_str(json.dumps(description))


def _finish(tokenizer: Any) -> tuple[Any, dict[int, str]]:
    """Something that encodes, and its added tokens. Padding or truncation may have been saved as on."""
    if hasattr(tokenizer, "compile"):  # tokenizers 1.0
        tokenizer.padding = tokenizer.truncation = None
        tokenizer = tokenizer.compile()
        added = tokenizer.added_tokens
    else:
        tokenizer.no_padding()
        tokenizer.no_truncation()
        added = tokenizer.get_added_tokens_decoder()
    return tokenizer, {index: token.content for index, token in added.items()}


def _with_settings(tokenizer: Any, settings: TokenSettings) -> tuple[Any, dict[int, str]]:
    backend, added = _finish(tokenizer)
    known = set(added.values())
    new: dict[str, Token] = {}
    for token in settings.numbered + settings.named:
        if token.content not in known or (settings.overrule and token.index is not None):
            new.setdefault(token.content, token)
    if not new:
        return backend, added
    tokenizer.add_tokens(
        [
            tokenizers.AddedToken(
                token.content,
                lstrip=token.lstrip,
                rstrip=token.rstrip,
                single_word=token.single_word,
                normalized=token.normalized,
            )
            for token in new.values()
        ]
    )
    return _finish(tokenizer)


def _ids_in(setting: Any) -> list[int]:
    """A config gives one id, a list of them, or none."""
    ids = setting if isinstance(setting, list) else [] if setting is None else [setting]
    if not all(type(token) is int for token in ids):
        raise InputError(f"{files.CONFIG}: eos_token_id must be an id or a list of ids, not {setting!r}")
    return [token for token in ids if token >= 0]


class Tokenizer:
    def __init__(self, checkpoint: files.Checkpoint) -> None:
        paths = checkpoint.paths
        self.sha256 = {name: checkpoint.verify(name) for name in checkpoint.small_files}
        self.config = read_config(paths[files.CONFIG])
        settings = read_settings(paths)
        whole = files.TOKENIZER in paths
        path = str(paths[files.TOKENIZER]) if whole else f"{paths[files.VOCAB]} with {files.MERGES}"
        try:
            tokenizer = tokenizers.Tokenizer.from_file(path) if whole else _from_vocabulary(paths)
            self._backend, self._added = _with_settings(tokenizer, settings)
        except InputError:
            raise
        except Exception as error:  # the library raises the base class
            raise InputError(f"cannot read {path}: {error}") from None
        for token in settings.numbered:
            if (index := self._backend.token_to_id(token.content)) != token.index:
                raise InputError(
                    f"the tokenizer's settings give {quote(token.content)} the id {token.index}, but by "
                    f"{path} it is {index}. Save the tokenizer again with save_pretrained"
                )
        self._spelling, self.adds_space = self._find_spelling(path)
        if settings.prefix_space not in (None, self.adds_space):
            raise InputError(
                f"{paths[TOKENIZER_CONFIG]} sets add_prefix_space to {str(settings.prefix_space).lower()}, "
                f"unlike {path}, so the ids of a text are in doubt. In a copy of the model's folder, remove "
                "that setting, and begin your prompts with a space if they should have one"
            )
        self.bytes_of = functools.cache(self._bytes_of)

        listed_ends = _ids_in(read_json_object(paths[files.CONFIG]).get("eos_token_id"))
        self.end_ids = frozenset(self._ids_of(settings.end) + listed_ends)  # any of them ends a text
        added_first = self._added_first(path)
        # Without a BOS token, the end-of-text token serves as one, as it does in TransformerLens.
        choices = added_first + self._ids_of(settings.bos, settings.end, END_OF_TEXT) + listed_ends
        self.bos_id: int | None = choices[0] if choices and choices[0] < self.config.n_vocab else None
        self.adds_bos = bool(added_first) or settings.adds_bos  # so prompts have BOS by default

    def _ids_of(self, *tokens: str | None) -> list[int]:
        ids = [self._backend.token_to_id(token) for token in tokens if token]
        return [index for index in ids if index is not None]

    def _find_spelling(self, path: str) -> tuple[Callable[[str], bytes], bool]:
        """How the vocabulary's entries stand for bytes, and whether a space is put before every text."""
        ids = self.encode_prompt(PROBE)
        for spelling, prefix in ((_byte_level, ""), (_sentencepiece, " "), (_sentencepiece, "")):
            spelt = b"".join(spelling(self._backend.id_to_token(token)) for token in ids)
            if spelt == (prefix + PROBE).encode():
                return spelling, bool(prefix)
        raise InputError(
            f"{path} alters plain text, so prompts would not be run as they are written. gpt2np reads "
            "byte-level tokenizers with no prefix space, and SentencePiece's with byte fallback"
        )

    def _added_first(self, path: str) -> list[int]:
        """The token, if any, that the tokenizer's post-processor puts before a text."""
        ids = list(self._backend.encode(PROBE, add_special_tokens=True).ids)
        added = ids[: ids.index(self.encode_prompt(PROBE)[0])]
        if len(added) > 1:
            raise InputError(f"{path} puts {len(added)} tokens before every text; gpt2np adds at most one")
        return added

    def encode_prompt(self, text: str) -> tuple[int, ...]:
        """The ids of a text that stands first, without BOS. These are the library's own."""
        return tuple(self._backend.encode(text, add_special_tokens=False).ids)

    def encode(self, text: str) -> tuple[int, ...]:
        """The ids of a text that may follow another, such as an answer: no space is put before it."""
        if not self.adds_space:
            return self.encode_prompt(text)
        # A newline is one byte token, which joins nothing. It takes the space, and both are cut off.
        return self.encode_prompt("\n" + text)[len(self.encode_prompt("\n")) :]

    def has(self, token: int) -> bool:
        """A model may pad its vocabulary with ids that its tokenizer lacks."""
        return token in self._added or self._backend.id_to_token(token) is not None

    def _bytes_of(self, token: int) -> bytes:
        if token in self._added:
            return self._added[token].encode()
        return self._spelling(self._backend.id_to_token(token)) if self.has(token) else b"<unused %d>" % token

    def decode(self, tokens: Iterable[int]) -> str:
        r"""The text of some tokens. Bytes that are only part of a character show as `\xc3`."""
        return b"".join(self.bytes_of(int(token)) for token in tokens).decode(errors="backslashreplace")

    def decode_prompt(self, tokens: Iterable[int]) -> str:
        """The reverse of `encode_prompt`."""
        return self.decode(tokens).removeprefix(" " if self.adds_space else "")

    def pieces(self, tokens: Iterable[int]) -> list[str]:
        return [self.decode([token]) for token in tokens]


def load_tokenizer(model: str | os.PathLike[str] | None = None) -> Tokenizer:
    """A model's tokenizer, without its weights."""
    return Tokenizer(locate(model, weights=False))
