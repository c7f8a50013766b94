"""Checkpoints by hub name. Files that are in the Hugging Face cache are used with no connection tried."""

import os
import re
from dataclasses import replace
from pathlib import Path

from huggingface_hub import constants

from gpt2np.checkpoint import files
from gpt2np.checkpoint.config import read_config
from gpt2np.checkpoint.files import OFFLINE_ADVICE, Checkpoint
from gpt2np.errors import InputError

ALIASES = {"distilgpt2": "distilbert/distilgpt2"} | {
    name: f"openai-community/{name}" for name in ("gpt2", "gpt2-medium", "gpt2-large", "gpt2-xl")
}


def _cached(repo: str, name: str, revision: str) -> Path | None:
    """Reads the cache's documented layout, since importing the client takes a tenth of a second."""
    folder = Path(constants.HF_HUB_CACHE, "models--" + repo.replace("/", "--"))
    if os.path.isfile(branch := folder / "refs" / revision):
        revision = branch.read_text().strip()
    return path if os.path.isfile(path := folder / "snapshots" / revision / name) else None


def from_hub(reference: str, weights: bool) -> Checkpoint:
    repo, _, revision = reference.partition("@")
    repo = ALIASES.get(repo, repo)
    revision = revision or (files.PINNED_REVISION if repo == files.PINNED_NAME else "main")
    if not re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", repo, re.ASCII) or ".." in revision:
        raise InputError(f"the model {reference!r} is neither a folder nor a hub name")
    paths: dict[str, Path] = {}
    expected = (
        dict(files.PINNED_HASHES) if (repo, revision) == (files.PINNED_NAME, files.PINNED_REVISION) else {}
    )
    found = Checkpoint(repo, None, paths, expected, "Delete that file and run again to download it afresh.")

    def fetch(name: str) -> bool:
        path = cached = _cached(repo, name, revision)
        if not cached:
            from gpt2np.checkpoint.download import download

            path = download(repo, name, revision)
        if path is None:
            return False
        # The cache names each file's content after the hash that the hub gave for it.
        paths[name] = path.resolve()
        if path.is_symlink() and re.fullmatch("[0-9a-f]{40}|[0-9a-f]{64}", path.readlink().name):
            expected.setdefault(name, path.readlink().name)
        if not cached:
            try:
                replace(found, remedy=f"The download was discarded; try again. {OFFLINE_ADVICE}").verify(name)
            except InputError:
                paths[name].unlink()
                path.unlink(missing_ok=True)
                raise
        return True

    def require(name: str) -> None:
        if not fetch(name):
            raise InputError(f"{repo} has no {name}")

    require(files.CONFIG)
    read_config(paths[files.CONFIG])  # refuses other architectures before any large download
    # Every other file comes from the same commit, even if the branch moves meanwhile.
    revision = (_cached(repo, files.CONFIG, revision) or Path(revision, files.CONFIG)).parent.name
    require(files.TOKENIZER)
    if weights and (_cached(repo, files.SHARD_INDEX, revision) or not fetch(files.WEIGHTS)):
        if not fetch(files.SHARD_INDEX):
            raise InputError(f"{repo} has no {files.WEIGHTS}. {files.NO_PICKLES}")
        for shard in files.shard_names(paths[files.SHARD_INDEX]):
            require(shard)
    return replace(found, revision=revision)
