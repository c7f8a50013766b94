"""The folder `unfinished/` of a run: its inputs and finished tasks, kept until the run is complete."""

import hashlib
import json
import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from gpt2np.checkpoint.config import read_json_object
from gpt2np.errors import InputError
from gpt2np.folders import MANIFEST, UNFINISHED
from gpt2np.running.lock import Lock
from gpt2np.runs.data import Record
from gpt2np.runs.folder import INFO, write_whole
from gpt2np.version import exact_version

# What run.json says of the question that was asked. A resumed run keeps these from its first start.
AS_STARTED = ("started", "command", "call", "settings", "input", "model")


def _hash_of_question(info: Record) -> str:
    return hashlib.sha256(json.dumps([info.get(key) for key in AS_STARTED]).encode()).hexdigest()


class Unfinished:
    """Its holder is the only writer of the run's folder. As an analysis's `out`, it resumes that run."""

    def __init__(self, run: Path) -> None:
        self.run, self.path = run, run / UNFINISHED
        self.tasks = self.path / "tasks"
        self._writer, self._token = self.path / "writer", os.urandom(16).hex().encode()
        self.path.mkdir(exist_ok=True)
        try:
            self.lock = Lock(self.path / "lock")
        except BlockingIOError:
            raise InputError(f"{run} is being written by a run that is still going") from None

    def __fspath__(self) -> str:
        return str(self.run)

    def become_writer(self) -> None:
        """Some file systems have no locks, or keep them to one machine. There the latest run takes over.

        Each run leaves a token here, and writes results only while the token is still its own.
        """
        self._writer.write_bytes(self._token)

    def is_writer(self) -> bool:
        try:
            return self._writer.read_bytes() == self._token
        except FileNotFoundError:  # the run that took over is complete
            return False

    def begin(self, info: Record, files: Mapping[str, str], model_location: str) -> None:
        """`files` are those that the run's command names."""
        manifest = {
            "version": exact_version(),
            "question": _hash_of_question(info),
            "model_location": model_location,
            "files": {name: write_whole(self.path / name, [text]) for name, text in files.items()},
        }
        write_whole(self.path / MANIFEST, [json.dumps(manifest, indent=1)])

    def read_info(self) -> Record:
        return read_json_object(self.run / INFO)

    def read_manifest(self) -> Record:
        """After making sure that this gpt2np would be answering the very question that was asked."""
        manifest = read_json_object(self.path / MANIFEST)
        if manifest.get("version") != exact_version():
            raise InputError(
                f"the run was started by gpt2np {manifest.get('version')}, and this is {exact_version()}. "
                "Resume it with that version, or start it again"
            )
        if manifest["question"] != _hash_of_question(self.read_info()):
            raise self._changed(self.run / INFO)
        for name, sha256 in manifest["files"].items():
            path = self.path / name
            if not path.is_file() or hashlib.sha256(path.read_bytes()).hexdigest() != sha256:
                raise self._changed(path)
        return manifest

    def _changed(self, path: Path) -> InputError:
        return InputError(f"{path} has changed since the run started. Put it back, or start a new run")

    def remove(self) -> None:
        for torn in self.run.glob("*.partial"):  # of a process that was killed while it wrote
            torn.unlink()
        self.lock.release()  # Windows cannot delete an open file
        shutil.rmtree(self.path, ignore_errors=True)
