"""Loading a model. Hashing, reading and importing numba go on side by side."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from gpt2np.checkpoint.config import read_config
from gpt2np.checkpoint.files import CONFIG, Identity
from gpt2np.checkpoint.locate import MODEL_VARIABLE, locate
from gpt2np.checkpoint.tensors import read_weights
from gpt2np.checkpoint.tokenizer import Tokenizer
from gpt2np.cores import thread_count
from gpt2np.errors import InputError, abridge, quote
from gpt2np.model.memory import require_room, reuse_freed_arrays
lazy from gpt2np.model.gpt2 import GPT2


def load_gpt2(model: str | os.PathLike[str] | None, threads: int | None) -> GPT2:
    small = locate(model, weights=False)  # the config is judged before any weights are downloaded
    config = read_config(small.paths[CONFIG])
    require_room(small.name, config.n_weights)
    found = locate(model)
    large = [name for name in found.paths if name not in found.small_files]  # the tokenizer checks those
    with ThreadPoolExecutor(2) as pool:
        hashing = pool.submit(lambda: {name: found.verify(name) for name in large})
        if thread_count(threads) == 1:
            hashing.result()
        paths = [found.paths[name] for name in found.weight_files]
        reading = pool.submit(read_weights, paths, config)
        if thread_count(threads) == 1:
            reading.result()
        tokenizer = Tokenizer(found)
        model_class = GPT2  # its first use imports numba, while the threads are still reading
        identity = found.identity(tokenizer.sha256 | hashing.result())
        reuse_freed_arrays()
        weights = reading.result()
        return model_class(
            identity, tokenizer.config, weights, tokenizer, threads, found.location, bool(model)
        )


def require_same(model: GPT2, identity: Identity) -> None:
    ours, theirs = model.identity.sha256, identity.sha256
    differing = sorted(name for name in ours.keys() | theirs.keys() if ours.get(name) != theirs.get(name))
    if differing:
        raise InputError(f"{model.location} is not the run's model: they differ in {abridge(differing)}")


def load_again(identity: Identity, location: str, threads: int | None) -> GPT2:
    """The model that a run was started with, on a machine that may keep it elsewhere."""
    places: list[str | Path | None] = [os.environ.get(MODEL_VARIABLE)]
    if os.path.isabs(location):
        places.append(Path(location))
    if identity.revision:
        places.append(f"{identity.name}@{identity.revision}")
    causes = []
    for place in filter(None, places):
        try:
            model = load_gpt2(place, threads)
            require_same(model, identity)
            return model
        except InputError as error:
            causes.append(str(error))
    raise InputError(
        f"cannot find the model {quote(identity.name)} ({'; '.join(causes)}). "
        f"Set {MODEL_VARIABLE} to its folder"
    )
