"""A Dask cluster that someone else has started. This only connects to it, and opens no port."""

import logging
import os
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import cloudpickle
import dask.config
from dask.utils import parse_timedelta
from distributed import Client, KilledWorker
from distributed.comm import parse_address

from gpt2np.checkpoint.config import read_json_object
from gpt2np.errors import InputError, abridge, quote
from gpt2np.executors.submitting import Connection
from gpt2np.model.gpt2 import GPT2

PATIENCE = "distributed.comm.timeouts.connect"  # Dask's own setting; 30 s unless the user has changed it
LONGER = "DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT=10m waits longer"
ENCRYPTION = "DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION"
SECONDS_BETWEEN_COUNTS = 1
SECONDS_PER_TRY = 5  # of an address from a scheduler's file, before the file is read again
GRACE = 4  # seconds for Dask to end a wait itself, with a better message


class Unencrypted(InputError):
    """A scheduler or a worker would talk in the clear, though the user has set up TLS."""


def _within[Answer](seconds: float, call: Callable[[], Answer]) -> Answer:
    """Dask's own timeouts do not cover a server that takes the connection and then says nothing."""
    answer: Future[Answer] = Future()

    def ask() -> None:
        try:
            answer.set_result(call())
        except Exception as error:
            answer.set_exception(error)

    threading.Thread(target=ask, daemon=True).start()
    return answer.result(seconds + GRACE)


def _refuse_if_unencrypted(address: str) -> None:
    """Given certificates, Dask still talks in the clear unless it is also told to require encryption."""
    required = dask.config.get("distributed.comm.require-encryption")
    if required is None:
        required = dask.config.get("distributed.comm.tls.ca-file")
    if required and parse_address(address)[0] in ("tcp", "ws"):
        raise Unencrypted(
            f"Dask is configured for TLS, but {quote(address, 200)} is not encrypted. Start the scheduler "
            f"and its workers with {ENCRYPTION}=True, and give the scheduler's tls:// address. To do without "
            "encryption, set that variable to False"
        )


def _connect(address: str, patience: float) -> Client:
    _refuse_if_unencrypted(address)
    return _within(patience, lambda: Client(address, timeout=patience, set_as_default=False))


def _live_address_in(file: Path, patience: float) -> str:
    """The file is read until it names a scheduler that answers, and that wrote it.

    A scheduler that has just been started may not have written its file yet. One that was killed leaves
    its file behind, and its address may have passed to someone else's.
    """
    deadline = time.monotonic() + patience
    while True:
        try:
            written = read_json_object(file)
            with closing(_connect(written["address"], min(patience, SECONDS_PER_TRY))) as client:
                answering = _within(patience, client.scheduler_info)["id"]
            if answering != written.get("id", answering):
                raise InputError("the file is out of date, and another scheduler now has its address")
            return str(written["address"])
        except InputError, OSError:
            if time.monotonic() > deadline:
                raise
        time.sleep(0.1)


def _client(scheduler: Any, patience: float) -> Client:
    # Without an address, Dask would start a cluster of its own.
    if not isinstance(scheduler, str | os.PathLike) or not os.fspath(scheduler).strip():
        raise InputError(f"{scheduler!r} is not an executor, a Dask client or the address of a scheduler")
    place = os.path.expanduser(scheduler)
    try:
        is_file = place.endswith(".json") or os.path.isfile(place)
        return _connect(_live_address_in(Path(place), patience) if is_file else place, patience)
    except Unencrypted:
        raise
    except Exception as error:  # each kind of address fails in its own way
        cause = str(error.__cause__ or error).rpartition(">: ")[2] or "it does not answer"
        raise InputError(
            f"cannot reach a Dask scheduler at {quote(place, 200)}: {cause}. "
            "Give the address that `dask scheduler` prints, or its --scheduler-file"
        ) from None


class Cluster(Connection):
    def __init__(self, scheduler: Any, model: GPT2) -> None:
        self.patience = parse_timedelta(dask.config.get(PATIENCE))
        self.owned = not isinstance(scheduler, Client)
        self.client = _client(scheduler, self.patience) if self.owned else scheduler
        self._slots, self._counted = 0, 0.0
        try:
            super().__init__(self.client.get_executor(pure=False), model)
            self.slots()
        except BaseException:
            self.close()
            raise

    def _ask_scheduler[Answer](self, question: Callable[[], Answer]) -> Answer:
        try:
            return _within(self.patience, question)
        except OSError, AttributeError, RuntimeError:  # the last two once the client has closed itself
            raise InputError("the Dask scheduler has stopped answering") from None

    def _workers(self) -> list[dict[str, Any]]:
        found = self._ask_scheduler(lambda: self.client.sync(self.client.scheduler.identity, n_workers=-1))
        for address in (self.client.scheduler.address, *found["workers"]):
            _refuse_if_unencrypted(address)
        return list(found["workers"].values())

    def busy_workers(self) -> str:
        """Dask drops a worker whose heartbeats stop, but they go on while one of its tasks is stuck."""
        busy = [address for address, tasks in self._ask_scheduler(self.client.processing).items() if tasks]
        return f"the workers that hold tasks ({abridge(busy)})" if busy else "the cluster"

    def slots(self) -> int:
        """Workers come and go. Dask would wait for ever for one, or for a scheduler that hangs."""
        if time.monotonic() - self._counted > SECONDS_BETWEEN_COUNTS:
            deadline = time.monotonic() + self.patience
            while True:
                workers = self._workers()
                if threads := sum(worker["nthreads"] for worker in workers if worker["status"] == "running"):
                    break
                if time.monotonic() > deadline:
                    raise InputError(self._why_idle(workers))
                time.sleep(0.2)
            self._slots, self._counted = threads, time.monotonic()
        return self._slots

    def _why_idle(self, workers: list[dict[str, Any]]) -> str:
        if any(worker["status"] == "paused" for worker in workers):
            return "Dask has paused its workers, which are near their --memory-limit. Give them more"
        return (
            f"the Dask scheduler has had no workers for {self.patience:g} s. "
            f"Start one with `dask worker ADDRESS`; {LONGER}"
        )

    def pickle(self, message: Any) -> bytes:
        return bytes(cloudpickle.dumps(message))  # it can send a metric that was defined in a notebook

    def submit(self, task: object) -> Future[bytes]:
        with warnings.catch_warnings():  # a task's means can pass the 10 MB at which Dask warns
            warnings.filterwarnings("ignore", "Sending large graph")
            return super().submit(task)

    @contextmanager
    def explaining_faults(self) -> Iterator[None]:
        try:
            yield
        except KilledWorker as error:
            raise InputError(
                f"too many workers died while holding one task, the last at {error.last_worker.address}. "
                "See their logs: the usual cause is too low a --memory-limit"
            ) from None
        except CancelledError:
            raise InputError("the connection to the Dask scheduler was lost") from None
        except InputError:
            raise
        except Exception as error:
            if self.client.status != "running":
                raise InputError("the connection to the Dask scheduler was lost") from None
            if (
                isinstance(error, ImportError)
                or isinstance(error.__cause__, ImportError)
                or "deserializ" in str(error)
            ):
                raise InputError(
                    "the scheduler or a worker cannot import what a task needs. Install the same gpt2np on "
                    f"each, and the module of any custom metric. Dask says: {error}"
                ) from None
            raise

    def close(self) -> None:
        if not self.owned:
            return
        # A client that is closed while it tries to reconnect logs a traceback, which would bury the cause.
        log = logging.getLogger("distributed.client")
        log.addFilter(silence := lambda _: False)
        with suppress(OSError):
            _within(GRACE, lambda: self.client.close(timeout=GRACE))
        log.removeFilter(silence)
