"""Checkpoints by hub name. Files that are in the Hugging Face cache are used with no connection tried."""

import hashlib
import os
import re
from contextlib import suppress
from pathlib import Path

from huggingface_hub import constants

from gpt2np.checkpoint import files
from gpt2np.checkpoint.config import read_config
from gpt2np.checkpoint.files import OFFLINE_ADVICE, Checkpoint
from gpt2np.checkpoint.token_settings import SETTINGS_FILES, TOKENIZER_CONFIG, without_idle_settings
from gpt2np.errors import InputError
lazy from gpt2np.checkpoint.download import download

ALIASES = {"distilgpt2": "distilbert/distilgpt2"} | {
    name: f"openai-community/{name}" for name in ("gpt2", "gpt2-medium", "gpt2-large", "gpt2-xl")
}


def _cache_folder(name: str) -> Path:
    return Path(constants.HF_HUB_CACHE, "models--" + name.replace("/", "--"))


def _absent_from_server() -> str:
    """Our record of the files that this server lacks, as a folder in a model's cache.

    The hub client keeps such a record, `.no_exist`, but only of answers that name the commit, as many
    mirrors' do not. Other libraries trust that record, so we never write to it.
    """
    return f".gpt2np_absent/{hashlib.sha256(constants.ENDPOINT.encode()).hexdigest()[:16]}"


class _Repo:
    """One revision of a hub repository, and those of its files that have been fetched.

    It reads the cache's documented layout. The client's `try_to_load_from_cache` would add a tenth of a
    second of imports to every load, and calls a file absent even after it has been downloaded.
    """

    def __init__(self, name: str, revision: str) -> None:
        self.name, self.revision = name, revision
        self.paths: dict[str, Path] = {}
        self.pinned = (name, revision) == (files.PINNED_NAME, files.PINNED_REVISION)
        self.expected = dict(files.PINNED_HASHES) if self.pinned else {}

    def checkpoint(self, remedy: str) -> Checkpoint:
        return Checkpoint(
            self.name, self.revision, self.paths, self.expected, remedy, f"{self.name}@{self.revision}"
        )

    def cached(self, file: str, under: str = "snapshots") -> Path | None:
        # Transformers keeps a model under the name that it was asked for, which is often the short one.
        for name in [self.name, *(short for short, full in ALIASES.items() if full == self.name)]:
            folder = _cache_folder(name)
            branch = folder / "refs" / self.revision
            commit = branch.read_text().strip() if os.path.isfile(branch) else self.revision
            if os.path.isfile(path := folder / under / commit / file):
                return path
        return None

    def fetch(self, file: str) -> Path | None:
        """The file's place in the cache, or None if the repository has no such file."""
        path = cached = self.cached(file)
        if not cached:
            path = download(self.name, file, self.revision)
        if path is None:
            return None
        # The cache names each file's content after the hash that the hub gave for it.
        self.paths[file] = path.resolve()
        if path.is_symlink() and re.fullmatch("[0-9a-f]{40}|[0-9a-f]{64}", path.readlink().name):
            self.expected.setdefault(file, path.readlink().name)
        if not cached:
            try:
                self.checkpoint(f"The download was discarded; try again. {OFFLINE_ADVICE}").verify(file)
            except InputError:
                self.paths[file].unlink()
                path.unlink(missing_ok=True)
                raise
        return path

    def fetch_optional(self, file: str) -> Path | None:
        """The cache also records what a commit lacks, so that later loads need no connection."""
        records = (".no_exist", _absent_from_server())
        if not self.cached(file) and any(self.cached(file, under=record) for record in records):
            return None
        path = self.fetch(file)
        if path is None and not self.cached(file, under=".no_exist"):
            record = _cache_folder(self.name) / _absent_from_server() / self.revision / file
            with suppress(OSError):
                record.parent.mkdir(parents=True, exist_ok=True)
                record.touch()
        return path

    def require(self, file: str) -> Path:
        if path := self.fetch(file):
            return path
        raise InputError(f"{self.name} has no {file}")

    def fetch_tokenizer(self) -> None:
        whole = self.fetch_optional(files.TOKENIZER)
        if not whole and not (self.fetch(files.VOCAB) and self.fetch(files.MERGES)):
            raise InputError(f"{self.name} {files.NO_TOKENIZER}")
        if self.pinned:  # its settings are known to change no id
            return
        for file in SETTINGS_FILES:
            # A whole snapshot does not record what it lacks, and most lack the two older files.
            if file == TOKENIZER_CONFIG or self.cached(file) or not constants.HF_HUB_OFFLINE:
                self.fetch_optional(file)
        self.paths = without_idle_settings(self.paths)

    def fetch_weights(self) -> None:
        if not self.cached(files.SHARD_INDEX) and self.fetch(files.WEIGHTS):
            return
        if not self.fetch(files.SHARD_INDEX):
            raise InputError(
                f"{self.name} has no {files.WEIGHTS}. If its page on the hub lists a pull request that adds "
                f"one, give --model {self.name}@refs/pr/N with that request's number. {files.NO_PICKLES}"
            )
        for shard in files.shard_names(self.paths[files.SHARD_INDEX]):
            self.require(shard)


def from_hub(reference: str, weights: bool) -> Checkpoint:
    name, _, revision = reference.partition("@")
    name = ALIASES.get(name, name)
    if not re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", name, re.ASCII) or ".." in revision:
        raise InputError(f"the model {reference!r} is neither a folder nor a hub name")
    repo = _Repo(name, revision or (files.PINNED_REVISION if name == files.PINNED_NAME else "main"))
    config = repo.require(files.CONFIG)
    read_config(config)  # refuses other architectures before any large download
    # Every other file comes from the same commit, even if the branch moves meanwhile.
    repo = _Repo(name, config.parent.name)
    repo.require(files.CONFIG)
    repo.fetch_tokenizer()
    if weights:
        repo.fetch_weights()
    return repo.checkpoint("Delete that file and run again to download it afresh.")
