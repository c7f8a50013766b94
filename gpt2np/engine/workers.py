"""Tasks, and what runs them. All the heavy work of an analysis goes through here."""

import hashlib
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from functools import cached_property

import numpy as np

from gpt2np.cores import blas, map_over_cores, thread_count
from gpt2np.errors import InputError
from gpt2np.executors.connecting import connect
from gpt2np.executors.store import Arrays as Arrays
from gpt2np.executors.store import TaskStore, pack, unpack
from gpt2np.executors.submitting import Connection, Elsewhere
from gpt2np.model.gpt2 import GPT2
from gpt2np.model.memory import return_freed_memory


class Task(ABC):
    """A piece of work that holds its own input and no weights, so that it can be sent anywhere."""

    @abstractmethod
    def content(self) -> object:
        """Plain values that settle the outcome, given the model."""

    @abstractmethod
    def run(self, model: GPT2) -> Arrays: ...

    @cached_property
    def name(self) -> str:
        """The same for the same work, in every process."""
        return hashlib.sha256(repr((type(self).__name__, self.content())).encode()).hexdigest()[:32]


class Workers:
    """This process's threads, or else an executor. With a `store`, a finished task is never done again."""

    def __init__(self, model: GPT2, threads: int | None = None, executor: Elsewhere | None = None) -> None:
        self.model, self.executor = model, executor
        self.threads = thread_count(model.threads if threads is None else threads)
        self.store: TaskStore | None = None
        # In a resumed run whose metric is a Python function: that metric's column, until `_confirm` passes.
        self.doubted: str | None = None
        self._connection: Connection | None = None

    def connect(self) -> Connection | None:
        if self._connection is None and self.executor is not None:
            self._connection = connect(self.executor, self.model)
        return self._connection

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()
        self._connection = self.store = None
        return_freed_memory()

    def map(self, tasks: Sequence[Task]) -> Iterator[Arrays]:
        """The tasks' outcomes, in order. Each is saved as soon as it is ready, even if out of order."""
        if self.doubted:
            self._confirm(self.doubted, tasks)
        if connection := self.connect():
            return self._map_elsewhere(tasks, connection)
        return map_over_cores(self._run_here, tasks, self.threads)

    def _saved(self, task: Task) -> Arrays | None:
        return self.store.load(task.name) if self.store else None

    def _confirm(self, array: str, tasks: Sequence[Task]) -> None:
        """Refuse to resume with another metric. A function has no hash, so a saved task is run again."""
        for task in tasks:
            saved = self._saved(task)
            if saved is None or array not in saved:
                continue
            gap = np.abs(task.run(self.model)[array] - saved[array]).max()
            if gap > 1e-3 * np.abs(saved[array]).max():
                raise InputError("this metric gives other values than the one that the run was started with")
            self.doubted = None
            return

    def _run_here(self, task: Task) -> Arrays:
        outcome = self._saved(task)
        if outcome is None:
            outcome = task.run(self.model)
            if self.store:
                self.store.save(task.name, pack(task.name, outcome))
        return outcome

    def _map_elsewhere(self, tasks: Sequence[Task], connection: Connection) -> Iterator[Arrays]:
        unsent = deque(enumerate(tasks))
        running: dict[Future[bytes], int] = {}
        ready: dict[int, Arrays] = {}

        def send() -> None:
            slots = connection.slots()
            while unsent and len(ready) < 4 * slots:  # bounds the outcomes that wait in memory
                # `slots` is how many tasks the executor runs at once. Sending twice that many hides the
                # round trip, but near the end it would leave some workers idle while others have a queue.
                if len(running) >= (2 * slots if len(unsent) > slots else slots):
                    return
                index, task = unsent.popleft()
                if (saved := self._saved(task)) is not None:
                    ready[index] = saved
                else:
                    running[connection.submit(task)] = index

        def receive() -> None:
            for future, packed in connection.finished(list(running)):
                index = running.pop(future)
                ready[index] = unpack(tasks[index].name, packed)
                if self.store:
                    self.store.save(tasks[index].name, packed)

        try:
            # Each task limits BLAS to one thread. If the executor's workers are threads of this process,
            # that limit binds the caller too, so it is set here first and lifted afterwards.
            with blas().limit(limits=1):
                for wanted in range(len(tasks)):
                    send()
                    while wanted not in ready:
                        receive()
                        send()
                    yield ready.pop(wanted)
        finally:
            for future in running:
                future.cancel()
