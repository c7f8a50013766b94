"""Running tasks on an executor: any of `concurrent.futures`, or a Dask cluster."""

import os
import pickle
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait
from contextlib import contextmanager
from typing import Any

lazy from distributed import Client

from gpt2np.checkpoint.files import fingerprint
from gpt2np.errors import InputError, quote
from gpt2np.executors.process import in_memory, run_task
from gpt2np.version import exact_version
lazy from gpt2np.model.gpt2 import GPT2

# An executor, a Dask client, or the address or the file of a Dask scheduler.
type Elsewhere = Executor | Client | str | os.PathLike[str]
UNKNOWN_SLOTS = 32
TIMEOUT_VARIABLE = "GPT2NP_TASK_TIMEOUT"
# In seconds. Tasks take seconds, but a worker's first one may download the model.
DEFAULT_TIMEOUT = 1800


def _task_timeout() -> int:
    seconds = os.environ.get(TIMEOUT_VARIABLE, "").strip() or str(DEFAULT_TIMEOUT)
    if not seconds.isdecimal() or int(seconds) == 0:
        raise InputError(f"{TIMEOUT_VARIABLE} must be a whole number of seconds from 1, not {quote(seconds)}")
    return int(seconds)


class Connection:
    """An executor that belongs to the caller."""

    def __init__(self, executor: Executor, model: GPT2) -> None:
        self.executor, self.model = executor, model
        self.timeout = _task_timeout()
        # Counted wait by wait and not read from a clock, so that a job that was suspended can go on.
        self._seconds_without_outcome = 0
        in_memory[fingerprint(model.identity.sha256)] = model

    def slots(self) -> int:
        """How many tasks can run at once. The standard pools keep that here, and have no other way to ask."""
        return int(getattr(self.executor, "_max_workers", UNKNOWN_SLOTS))

    def pickle(self, message: Any) -> bytes:
        try:
            return pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise InputError(
                f"a task cannot be sent to the executor ({error}). "
                "Define a custom metric at the top of a module"
            ) from None

    @contextmanager
    def explaining_faults(self) -> Iterator[None]:
        try:
            yield
        except BrokenExecutor as error:
            raise InputError(f"the executor lost a worker and can take no more tasks: {error}") from None

    def submit(self, task: object) -> Future[bytes]:
        message = self.model.identity, self.model.location, task
        self._seconds_without_outcome = 0
        with self.explaining_faults():
            try:
                return self.executor.submit(run_task, exact_version(), self.pickle(message))
            except BrokenExecutor:
                raise
            except RuntimeError as error:  # as after it has been shut down
                raise InputError(f"the executor takes no more tasks: {error}") from None

    def finished(self, futures: list[Future[bytes]]) -> Iterator[tuple[Future[bytes], bytes]]:
        """Those that are done, after a second at most. A failure comes last, so that the rest are kept."""
        done, _ = wait(futures, timeout=1, return_when=FIRST_COMPLETED)
        self._seconds_without_outcome = 0 if done else self._seconds_without_outcome + 1
        if self._seconds_without_outcome >= self.timeout:
            raise InputError(
                f"no task has finished for {self.timeout} s, so a worker seems to be stuck. Restart "
                f"{self.busy_workers()}. If tasks do take that long, set {TIMEOUT_VARIABLE} to more seconds"
            )
        for future in sorted(done, key=lambda future: future.cancelled() or future.exception() is not None):
            with self.explaining_faults():
                packed = future.result()
            yield future, packed

    def busy_workers(self) -> str:
        """For a message."""
        return "the executor"

    def close(self) -> None:
        pass
