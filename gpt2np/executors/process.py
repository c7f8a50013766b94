"""What runs in a worker process. A scheduler imports this too, so the model's code is imported late."""

import pickle
import socket
import threading
from weakref import WeakValueDictionary

from gpt2np.checkpoint.files import Identity, fingerprint
from gpt2np.cores import blas
from gpt2np.errors import InputError
from gpt2np.version import exact_version
lazy from gpt2np.executors.store import pack
lazy from gpt2np.model.gpt2 import GPT2
lazy from gpt2np.model.loading import load_again

# By fingerprint. A caller's own model is here too, for workers that are its threads or were forked from it.
in_memory: WeakValueDictionary[str, GPT2] = WeakValueDictionary()
_last_loaded: GPT2 | None = None
_loading = threading.Lock()


def _model(identity: Identity, location: str) -> GPT2:
    global _last_loaded
    key = fingerprint(identity.sha256)
    with _loading:
        if (model := in_memory.get(key)) is None:
            _last_loaded = None  # frees the model of an earlier run
            model = in_memory[key] = _last_loaded = load_again(identity, location, threads=1)
    return model


def run_task(version: str, pickled: bytes) -> bytes:
    """A task's packed outcome. The task stays pickled until it is known to be from this very gpt2np."""
    try:
        if version != exact_version():
            raise InputError(f"it has gpt2np {exact_version()}, and the run has {version}. Install the same")
        identity, location, task = pickle.loads(pickled)
        model = _model(identity, location)
    except InputError as error:
        raise InputError(f"a worker on {socket.gethostname()} cannot take part: {error}") from None
    blas().limit(limits=1)  # an executor gives each task one core
    return pack(task.name, task.run(model))
