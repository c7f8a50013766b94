"""The hashes in a run's run.json, to which its other files are held whenever they are read."""

import hashlib
import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from gpt2np.errors import InputError, for_shell
from gpt2np.folders import can_resume

INFO = "run.json"


def run_info(folder: Path) -> dict[str, Any] | None:
    """The content of run.json, or None if this is no run folder. Other tools write a run.json too."""
    if not os.path.isfile(folder / INFO):
        return None
    try:
        info = json.loads((folder / INFO).read_bytes())
    except OSError, ValueError, RecursionError:
        info = None
    if isinstance(info, dict) and {"format", "kind", "status"} <= info.keys():
        return info
    if os.path.isfile(folder / "scores.csv") and os.path.isfile(folder / "tokens.json"):
        raise InputError(f"{folder / INFO} is cut short or malformed, so the run's files cannot be trusted")
    return None


def listed_files(folder: Path, info: Mapping[str, Any]) -> dict[str, str]:
    """The SHA-256 of each file of a finished run, by name."""
    if info.get("status") != "complete" or not isinstance(info.get("files"), dict):
        advice = f". To continue it: {for_shell('gpt2np', 'resume', folder)}" if can_resume(folder) else ""
        raise InputError(f"the run did not finish: its status in {INFO} is {info.get('status')!r}{advice}")
    if any(Path(name).name != name for name in info["files"]):
        raise InputError(f"{INFO} lists a file outside the folder")
    return info["files"]


def changed_files(folder: Path, hashes: Mapping[str, str]) -> Iterable[str]:
    """A sentence for each file that is missing, or is not as the run wrote it."""
    for name, recorded in hashes.items():
        try:
            with (folder / name).open("rb") as file:
                if hashlib.file_digest(file, "sha256").hexdigest() != recorded:
                    yield f"{name} has changed since the run wrote it: its hash differs"
        except OSError as error:
            yield f"cannot read {name}: {error.strerror}"


def require_unchanged(folder: Path, hashes: Mapping[str, str]) -> None:
    for fault in changed_files(folder, hashes):
        raise InputError(
            f"the run in {folder} is damaged: {fault}. `gpt2np check` lists its faults. To use a file that "
            "you have edited, move it out of the run's folder"
        )


def verified_run(given: object) -> dict[str, Any] | None:
    """The run.json of a run folder, or of the run that wrote this file, once their hashes are compared.

    None for any other path, and for what is no path at all.
    """
    if not isinstance(given, str | os.PathLike):
        return None
    path = Path(os.path.expanduser(given))
    if os.path.isdir(path):
        if (info := run_info(path)) is not None:
            require_unchanged(path, listed_files(path, info))
        return info
    info = run_info(path.parent)
    if info is None or not isinstance(info.get("files"), dict) or path.name not in info["files"]:
        return None
    require_unchanged(path.parent, {path.name: info["files"][path.name]})
    return info
