"""A checkpoint's files, and the hashes that they are held to."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from gpt2np.checkpoint.config import read_json_object
from gpt2np.errors import InputError

CONFIG, TOKENIZER = "config.json", "tokenizer.json"
VOCAB, MERGES = "vocab.json", "merges.txt"  # what older checkpoints have in place of tokenizer.json
WEIGHTS, SHARD_INDEX = "model.safetensors", "model.safetensors.index.json"
MANIFEST = "manifest.json"

PINNED_NAME = "openai-community/gpt2"
PINNED_REVISION = "607a30d783dfa663caf39e06633721c8d4cfcd7e"
PINNED_HASHES = {
    CONFIG: "0daed7749b4f02b8f76240d5444551d7b08712dab4d0adb8239c56ba823bb7b4",
    TOKENIZER: "8414cab924d8b9b33013f0d221c5862f365ee9be39c5c2bfae8a5a9e970478a6",
    WEIGHTS: "248dfc3911869ec493c76e65bf2fcf7f615828b0254c12b473182f0f81d3a707",
}
OFFLINE_ADVICE = "Without a network, run `gpt2np weights --to DIR` elsewhere and pass --model DIR here."
NO_TOKENIZER = (
    f"has neither {TOKENIZER} nor {VOCAB} and {MERGES}. Save the model's tokenizer beside it with "
    f"save_pretrained or, if it is GPT-2's own, copy {TOKENIZER} from `gpt2np weights --to DIR`"
)
NO_PICKLES = (
    "gpt2np does not read pickled weights such as pytorch_model.bin, because loading a pickle can run code. "
    "Convert them where you trust them, with save_pretrained in Transformers 5"
)


@dataclass(frozen=True)
class Identity:
    """What a run records about its model. It holds no path."""

    name: str
    revision: str | None
    sha256: dict[str, str]

    @property
    def pinned(self) -> bool:
        return self.sha256 == PINNED_HASHES


@dataclass(frozen=True)
class Checkpoint:
    name: str
    revision: str | None
    paths: Mapping[str, Path]
    expected: Mapping[str, str]  # by file name: a SHA-256, or another hash that the hub gave
    remedy: str
    location: str  # what `load` takes to find these files again: a folder's full path, or name@revision

    @property
    def weight_files(self) -> list[str]:
        return [name for name in self.paths if name.endswith(".safetensors")]

    @property
    def small_files(self) -> list[str]:
        """The config and the tokenizer's files."""
        return [name for name in self.paths if name not in (SHARD_INDEX, *self.weight_files)]

    def verify(self, name: str) -> str:
        """A file's SHA-256, after comparing it with what is expected of it."""
        path = self.paths[name]
        try:
            with path.open("rb") as file:
                sha256 = hashlib.file_digest(file, "sha256").hexdigest()
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from None
        expected = self.expected.get(name, sha256)
        if expected != sha256 and not _has_hub_hash(path, expected):
            raise InputError(f"{path} is damaged: it does not have the hash {expected}. {self.remedy}")
        return sha256

    def identity(self, sha256: dict[str, str]) -> Identity:
        if sha256 == PINNED_HASHES:
            return Identity(PINNED_NAME, PINNED_REVISION, sha256)
        return Identity(self.name, self.revision, sha256)


def _has_hub_hash(path: Path, expected: str) -> bool:
    """The hub knows a small file by git's blob id, and a large one by its SHA-256 or else by Xet's hash."""
    blob = hashlib.new("sha1" if len(expected) == 40 else "sha256", usedforsecurity=False)
    blob.update(b"blob %d\0" % path.stat().st_size)
    with path.open("rb") as file:
        if hashlib.file_digest(file, lambda: blob).hexdigest() == expected:
            return True
    try:
        from hf_xet import hash_files  # the hub client installs it wherever it has been built
    except ImportError:
        return False
    return bool(hash_files([str(path)])[0].hash == expected)


def shard_names(index: Path) -> list[str]:
    shards = read_json_object(index).get("weight_map")
    if not isinstance(shards, dict) or not shards:
        raise InputError(f"{index} has no weight_map")
    for name in shards.values():
        if not isinstance(name, str) or Path(name).name != name or not name.endswith(".safetensors"):
            raise InputError(f"{index} names {name!r}, which is not a .safetensors file beside it")
    return sorted(set(shards.values()))


def fingerprint(sha256: Mapping[str, str]) -> str:
    """From the SHA-256 of each of its files, by name."""
    return hashlib.sha256(json.dumps(dict(sha256), sort_keys=True).encode()).hexdigest()[:16]
