"""Output folders, which never overwrite anything, and putting a file into one."""

import os
import time
from pathlib import Path

from gpt2np.errors import InputError, for_shell

UNFINISHED, MANIFEST = "unfinished", "manifest.json"  # see running/unfinished.py


TRIES, SECONDS_BETWEEN_TRIES = 100, 0.05


def can_resume(path: str | os.PathLike[str]) -> bool:
    return os.path.isfile(Path(os.path.expanduser(path), UNFINISHED, MANIFEST))


def _taken(folder: Path) -> InputError:
    if can_resume(folder):
        return InputError(
            f"{folder} already holds a run that has not finished; give a new or empty folder, or continue "
            f"that run with: {for_shell('gpt2np', 'resume', folder)}"
        )
    return InputError(f"{folder} already holds something; give a new or empty folder")


def require_free(path: str | os.PathLike[str]) -> Path:
    """Refuse a folder that holds anything or cannot be written, without creating it."""
    folder = Path(os.path.expanduser(path))
    existing = next(place for place in (folder, *folder.absolute().parents) if os.path.exists(place))
    if not os.path.isdir(existing):
        raise InputError(f"{existing} is a file; give a new or empty folder")
    if not os.access(existing, os.W_OK | os.X_OK):
        raise InputError(f"cannot write to {folder}; name a writable folder (for a run, with --out DIR)")
    if existing == folder and os.listdir(folder):
        raise _taken(folder)
    return folder


def claim_folder(path: str | os.PathLike[str], first_file: str) -> Path:
    """Creating `first_file` is the claim, so that of two processes only one gets the folder."""
    folder = require_free(path)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / first_file).touch(exist_ok=False)
    except FileExistsError:
        raise _taken(folder) from None
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}") from None
    return folder


def replace_when_free(source: Path, target: Path) -> None:
    """Windows refuses while either file is open elsewhere, as in a virus scanner or a script that polls."""
    for tries_left in reversed(range(TRIES)):
        try:
            source.replace(target)
            return
        except PermissionError:
            if not tries_left:
                raise
        time.sleep(SECONDS_BETWEEN_TRIES)
