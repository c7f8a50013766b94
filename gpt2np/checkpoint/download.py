"""Downloading one file, and saying why that failed."""

import errno
import inspect
import os
import sys
from pathlib import Path
from typing import Any

from huggingface_hub import constants, hf_hub_download
from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError, RevisionNotFoundError
from huggingface_hub.utils import tqdm

from gpt2np.checkpoint.files import CONFIG, OFFLINE_ADVICE
from gpt2np.errors import InputError

NEXT_STEPS = {
    401: "Check the model's name; a private model needs HF_TOKEN.",
    403: "Access was denied: check the model's name, HF_TOKEN and any proxy.",
    404: "Check the model's name and revision, and try again.",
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


def _status(error: BaseException) -> int | None:
    return getattr(getattr(error, "response", None), "status_code", None)


def _root_cause(error: BaseException) -> BaseException:
    """The client reports most faults as a missing local file, with the real one as its cause."""
    while error.__cause__ is not None and _status(error) is None:
        error = error.__cause__
    return error


def _says_absent(error: Any) -> bool:
    """Whether the server denies having the file.

    The client asks for a file's details (HEAD) and then for its content (GET). A 404 for the content is a
    failed download, since the server has just said that the file exists.
    """
    return (
        _status(error) == 404
        and error.response.request.method == "HEAD"
        and not isinstance(error, RepositoryNotFoundError | RevisionNotFoundError)
    )


def _explain(error: BaseException, repo: str) -> str:
    if constants.HF_HUB_OFFLINE:
        return "it is not in the cache, and HF_HUB_OFFLINE or TRANSFORMERS_OFFLINE forbids a download."
    error = _root_cause(error)
    if isinstance(error, GatedRepoError):
        return (
            f"it is gated. Accept its terms at {constants.ENDPOINT}/{repo}, and set HF_TOKEN to your token."
        )
    if status := _status(error):
        advice = NEXT_STEPS.get(status, "Try again later.")
        if status in (401, 403) and os.environ.get("HF_ENDPOINT"):
            advice += (
                " HF_ENDPOINT is set, so the token is sent to that server and must be one that it knows."
            )
        return f"the server answered HTTP {status}. {advice}"
    if isinstance(error, OSError) and (error.filename or error.errno == errno.ENOSPC):
        return f"{error}. Set HF_HOME to a writable folder with room."
    reason = str(error).partition("\n")[0].rstrip(".")
    return f"{type(error).__name__}: {reason}. Check the connection and try again."


def download(repo: str, name: str, revision: str) -> Path | None:
    """The file's place in the cache, or None if the repository has no such file."""
    if name.endswith(".safetensors") and not constants.HF_HUB_OFFLINE:
        print(f"Downloading {name} of {repo}", file=sys.stderr)  # the bar shows only in a terminal
    options: dict[str, Any] = {}
    if "tqdm_class" in inspect.signature(hf_hub_download).parameters:  # older clients give up by themselves
        options["tqdm_class"] = _Progress
    # A missing file can change token ids, and a proxy's passing fault can look like one. So ask twice.
    for _ in range(2):
        try:
            return Path(hf_hub_download(repo, name, revision=revision, **options))
        except Exception as error:  # httpx's errors are not OSErrors
            # A mirror's 404 may not say what is missing. Once the config has come, it can only be this file.
            if name == CONFIG or not _says_absent(_root_cause(error)):
                raise InputError(
                    f"cannot download {name} of {repo}: {_explain(error, repo)} {OFFLINE_ADVICE}"
                ) from None
    return None
