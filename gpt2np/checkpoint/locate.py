"""From what the user called a model to its files, and from those to a folder that can be carried offline."""

import json
import os
import shutil
from dataclasses import asdict, replace
from pathlib import Path

from gpt2np.checkpoint import files
from gpt2np.checkpoint.config import read_config, read_json_object
from gpt2np.checkpoint.files import Checkpoint, Identity
from gpt2np.checkpoint.token_settings import SETTINGS_FILES, without_idle_settings
from gpt2np.errors import InputError
from gpt2np.folders import claim_folder, require_free
lazy from gpt2np.checkpoint.hub import from_hub

MODEL_VARIABLE = "GPT2NP_MODEL"
REMEDY = "Copy the folder again, or export it again."


def locate(model: str | os.PathLike[str] | None = None, weights: bool = True) -> Checkpoint:
    """A folder, or else a hub name. By default `GPT2NP_MODEL`, or else the pinned GPT-2."""
    reference = os.fspath(model or os.environ.get(MODEL_VARIABLE) or files.PINNED_NAME)
    folder = Path(os.path.expanduser(reference))
    if os.path.isdir(folder) and (model or reference != files.PINNED_NAME):
        return _from_folder(folder, weights)
    if os.path.isfile(folder):
        advice = "" if folder.suffix in (".safetensors", ".json") else f". {files.NO_PICKLES}"
        raise InputError(f"{reference} is a file; give the model's folder{advice}")
    # A mistyped folder must not be sent to the hub as a name.
    looks_local = reference.startswith((".", "~", "/")) or ("/" in reference and os.path.isdir(folder.parent))
    if isinstance(model, os.PathLike) or (looks_local and reference != files.PINNED_NAME):
        raise InputError(f"there is no model folder {reference}")
    return from_hub(reference, weights)


def _from_folder(folder: Path, weights: bool) -> Checkpoint:
    try:
        present = set(os.listdir(folder))
    except OSError as error:
        raise InputError(f"cannot read {folder}: {error.strerror}") from None
    if files.MANIFEST in present:
        listed = read_json_object(folder / files.MANIFEST).get("sha256")
        for name in listed if isinstance(listed, dict) else ():
            if name not in present and (weights or name in SETTINGS_FILES):
                raise InputError(f"{folder} lacks {name}, which its manifest lists. {REMEDY}")
    if files.CONFIG not in present:
        raise InputError(f"{folder} has no {files.CONFIG}")
    read_config(folder / files.CONFIG)  # another architecture is the likeliest cause of any other fault
    vocabulary = [files.TOKENIZER] if files.TOKENIZER in present else [files.VOCAB, files.MERGES]
    if not present.issuperset(vocabulary):
        raise InputError(f"{folder} {files.NO_TOKENIZER}")
    names = [files.CONFIG, *vocabulary, *(name for name in SETTINGS_FILES if name in present)]
    if weights and files.WEIGHTS in present:
        names.append(files.WEIGHTS)
    elif weights and files.SHARD_INDEX in present:
        names += [files.SHARD_INDEX, *files.shard_names(folder / files.SHARD_INDEX)]
    elif weights:
        raise InputError(f"{folder} has no {files.WEIGHTS}. {files.NO_PICKLES}")
    paths = without_idle_settings({name: folder / name for name in names})
    found = Checkpoint(folder.resolve().name, None, paths, {}, REMEDY, str(folder.resolve()))
    return _held_to_manifest(found, folder / files.MANIFEST) if files.MANIFEST in present else found


def _held_to_manifest(found: Checkpoint, path: Path) -> Checkpoint:
    manifest = read_json_object(path)
    name, revision, hashes = manifest.get("name"), manifest.get("revision"), manifest.get("sha256")
    if not isinstance(name, str) or not isinstance(revision, str | None) or not isinstance(hashes, dict):
        raise InputError(f"{path} is not a manifest written by `gpt2np weights --to`. {REMEDY}")
    for file in found.paths:
        if not isinstance(hashes.get(file), str):
            raise InputError(f"{path} gives no hash for {file}. {REMEDY}")
    if (name, revision) == (files.PINNED_NAME, files.PINNED_REVISION) and hashes != files.PINNED_HASHES:
        raise InputError(f"{path} names the pinned GPT-2 but gives other hashes. {REMEDY}")
    return replace(found, name=name, revision=revision, expected=hashes)


def fetch_weights(
    model: str | os.PathLike[str] | None = None, to: str | os.PathLike[str] | None = None
) -> Identity:
    """Download a checkpoint if need be and verify it. With `to`, export it to that folder."""
    if to is not None:
        require_free(to)
    found = locate(model)
    identity = found.identity({name: found.verify(name) for name in found.paths})
    if to is not None:
        folder = claim_folder(to, files.MANIFEST)
        # The manifest goes first, so that a copy that was cut short is refused.
        (folder / files.MANIFEST).write_text(json.dumps(asdict(identity), indent=1) + "\n", encoding="utf-8")
        for name, path in found.paths.items():
            shutil.copyfile(path, folder / name)
        copy = _from_folder(folder, weights=True)
        for name in copy.paths:
            copy.verify(name)
    return identity
