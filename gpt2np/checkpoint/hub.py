"""Checkpoints by hub name. Files that are in the Hugging Face cache are used with no connection tried."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import HFValidationError, RemoteEntryNotFoundError
from huggingface_hub.utils import tqdm, validate_repo_id

from gpt2np.checkpoint import files
from gpt2np.checkpoint.config import read_config
from gpt2np.checkpoint.files import Checkpoint
from gpt2np.errors import InputError

ALIASES = {"distilgpt2": "distilbert/distilgpt2"} | {
    name: f"openai-community/{name}" for name in ("gpt2", "gpt2-medium", "gpt2-large", "gpt2-xl")
}
OFFLINE_ADVICE = "Without a network, run `gpt2np weights --to DIR` elsewhere and pass --model DIR here."
NEXT_STEPS = {
    401: "Check the model's name; a private model needs HF_TOKEN.",
    403: "Access was denied: check the model's name, HF_TOKEN and any proxy.",
    404: "Check the model's name and revision.",
    429: "The hub is limiting requests: wait a few minutes and try again.",
}


class _Progress(tqdm):
    """The hub client starts again without limit when a server keeps cutting the body. This ends that."""

    restarts = 0

    def update(self, n: Any = 1) -> Any:
        self.restarts += n < 0
        if self.restarts > 2:
            raise ConnectionError("the server cut the file short three times")
        return super().update(n)


def _explain(error: BaseException) -> str:
    # The client reports most faults as a missing local file, with the real one as its cause.
    while error.__cause__ is not None and getattr(error, "response", None) is None:
        error = error.__cause__
    status = getattr(getattr(error, "response", None), "status_code", None)
    if status is not None:
        return f"the server answered HTTP {status}. {NEXT_STEPS.get(status, 'Try again later.')}"
    if isinstance(error, OSError) and error.filename or getattr(error, "errno", None) == 28:
        return f"{error}. Set HF_HOME to a writable folder with room."
    reason = str(error).partition("\n")[0].rstrip(".")
    return f"{type(error).__name__}: {reason}. Check the connection and try again."


def _download(repo: str, name: str, revision: str) -> Path | None:
    try:
        return Path(hf_hub_download(repo, name, revision=revision, tqdm_class=_Progress))
    except RemoteEntryNotFoundError:
        return None
    except Exception as error:  # httpx's errors are not OSErrors
        raise InputError(f"cannot download {name} of {repo}: {_explain(error)} {OFFLINE_ADVICE}") from None


def _cached(repo: str, name: str, revision: str) -> Path | None:
    try:
        path = try_to_load_from_cache(repo, name, revision=revision)
    except OSError as error:
        raise InputError(f"cannot read {constants.HF_HUB_CACHE}: {error.strerror}. {OFFLINE_ADVICE}") from None
    return Path(path) if isinstance(path, str) else None


def from_hub(reference: str, weights: bool) -> Checkpoint:
    repo, _, revision = reference.partition("@")
    repo = ALIASES.get(repo, repo)
    revision = revision or (files.PINNED_REVISION if repo == files.PINNED_NAME else "main")
    try:
        validate_repo_id(repo)
    except HFValidationError:
        raise InputError(f"the model {reference!r} is neither a folder nor a hub name") from None
    paths: dict[str, Path] = {}
    expected = dict(files.PINNED_HASHES) if (repo, revision) == (files.PINNED_NAME, files.PINNED_REVISION) else {}
    found = Checkpoint(repo, None, paths, expected, "Delete that file and run again to download it afresh.")

    def fetch(name: str) -> bool:
        cached = _cached(repo, name, revision)
        path = cached or _download(repo, name, revision)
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
