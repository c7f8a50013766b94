"""The outcomes of finished tasks: as bytes for the network, and as one file each under the tasks' names.

The bytes are a SHA-256 and then safetensors. They are never a pickle, so reading them runs no code.
"""

import hashlib
import os
from pathlib import Path

import numpy as np
from safetensors.numpy import load, save

Arrays = dict[str, np.ndarray]
HASH_BYTES = 32


def _hash(task: str, content: bytes) -> bytes:
    """It covers the task's name too, so that one task's outcome cannot pass for another's."""
    digest = hashlib.sha256(task.encode())
    digest.update(content)
    return digest.digest()


def pack(task: str, outcome: Arrays) -> bytes:
    # safetensors assumes C order, and forgets the order of the names, which is that of a table's columns.
    numbered = enumerate(outcome.items())
    content = save({f"{place:06} {name}": np.asarray(array, order="C") for place, (name, array) in numbered})
    return _hash(task, content) + content


def unpack(task: str, packed: bytes) -> Arrays:
    """Raises ValueError for bytes that are torn, damaged or another task's."""
    content = packed[HASH_BYTES:]
    if _hash(task, content) != packed[:HASH_BYTES]:
        raise ValueError(f"this is not the whole outcome of the task {task}")
    return {key.partition(" ")[2]: array for key, array in sorted(load(content).items())}


class TaskStore:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        folder.mkdir(exist_ok=True)
        self._from_before = set(os.listdir(folder))

    def save(self, name: str, packed: bytes) -> None:
        # Neither renamed nor synced: the bytes carry their own hash, so a torn file counts as absent.
        (self.folder / name).write_bytes(packed)

    def load(self, name: str) -> Arrays | None:
        """Only what was saved before this store was opened: a run in one go reads nothing."""
        if name not in self._from_before:
            return None
        try:
            return unpack(name, (self.folder / name).read_bytes())
        except FileNotFoundError, ValueError:
            return None
