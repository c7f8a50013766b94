"""The outcomes of finished tasks, one file each, under the tasks' names."""

import os
from pathlib import Path

from gpt2np.executors.outcomes import Arrays, unpack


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
        except (FileNotFoundError, ValueError):
            return None
