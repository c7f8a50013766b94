"""GPT-2's byte-level tokenizer."""

import functools
import os
from collections.abc import Iterable

import tokenizers

from gpt2np.checkpoint import files
from gpt2np.checkpoint.config import read_config
from gpt2np.checkpoint.locate import locate
from gpt2np.errors import InputError

BOS = "<|endoftext|>"

# The vocabulary spells a printable byte as itself, and the others as the characters from U+0100 on.
_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_BYTE_OF_CHARACTER = dict(enumerate(sorted(set(range(256)) - set(_PRINTABLE)), start=256))


class Tokenizer:
    def __init__(self, checkpoint: files.Checkpoint) -> None:
        self.sha256 = {name: checkpoint.verify(name) for name in (files.CONFIG, files.TOKENIZER)}
        self.config = read_config(checkpoint.paths[files.CONFIG])
        path = checkpoint.paths[files.TOKENIZER]
        try:
            tokenizer = tokenizers.Tokenizer.from_file(str(path))
            # A fine-tune's tokenizer may have been saved with padding or truncation on.
            if hasattr(tokenizer, "compile"):  # tokenizers 1.0
                tokenizer.padding = tokenizer.truncation = None
                tokenizer = tokenizer.compile()
                added = tokenizer.added_tokens
            else:
                tokenizer.no_padding()
                tokenizer.no_truncation()
                added = tokenizer.get_added_tokens_decoder()
        except Exception as error:  # the library raises the base class
            raise InputError(f"cannot read {path}: {error}") from None
        self._backend = tokenizer
        self._added = {index: token.content for index, token in added.items()}
        self.bos_id: int | None = self._backend.token_to_id(BOS)
        self.bytes_of = functools.cache(self._bytes_of)
        probe = "Zoë  met\nJosé"
        if b"".join(map(self.bytes_of, self.encode(probe))) != probe.encode():
            raise InputError(f"{path} alters text (a prefix space or a normaliser), which GPT-2's does not")

    def encode(self, text: str) -> tuple[int, ...]:
        return tuple(self._backend.encode(text, add_special_tokens=False).ids)

    def _bytes_of(self, token: int) -> bytes:
        if token in self._added:
            return self._added[token].encode()
        spelling = self._backend.id_to_token(token) or ""  # a model may pad its vocabulary
        return spelling.translate(_BYTE_OF_CHARACTER).encode("latin-1", "replace")

    def decode(self, tokens: Iterable[int]) -> str:
        r"""The text of some tokens. Bytes that are only part of a character show as `\xc3`."""
        return b"".join(self.bytes_of(int(token)) for token in tokens).decode(errors="backslashreplace")

    def pieces(self, tokens: Iterable[int]) -> list[str]:
        return [self.decode([token]) for token in tokens]


def load_tokenizer(model: str | os.PathLike[str] | None = None) -> Tokenizer:
    """A model's tokenizer, without its weights."""
    return Tokenizer(locate(model, weights=False))
