"""Downloading one file, and saying why that failed."""

import errno
import sys
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download
from huggingface_hub.errors import RemoteEntryNotFoundError
from huggingface_hub.utils import tqdm

from gpt2np.checkpoint.files import OFFLINE_ADVICE
from gpt2np.errors import InputError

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
    if isinstance(error, OSError) and (error.filename or error.errno == errno.ENOSPC):
        return f"{error}. Set HF_HOME to a writable folder with room."
    reason = str(error).partition("\n")[0].rstrip(".")
    return f"{type(error).__name__}: {reason}. Check the connection and try again."


def download(repo: str, name: str, revision: str) -> Path | None:
    print(f"Downloading {name} of {repo}", file=sys.stderr)  # the bar shows only in a terminal
    try:
        return Path(hf_hub_download(repo, name, revision=revision, tqdm_class=_Progress))
    except RemoteEntryNotFoundError:
        return None
    except Exception as error:  # httpx's errors are not OSErrors
        raise InputError(f"cannot download {name} of {repo}: {_explain(error)} {OFFLINE_ADVICE}") from None
