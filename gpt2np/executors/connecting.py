"""From what a user names to an executor or a cluster. Dask is imported only for the latter."""

from concurrent.futures import Executor

from gpt2np.errors import InputError
from gpt2np.executors.submitting import Connection, Elsewhere
from gpt2np.model.gpt2 import GPT2


def connect(elsewhere: Elsewhere, model: GPT2) -> Connection:
    if isinstance(elsewhere, Executor):
        return Connection(elsewhere, model)
    try:
        from gpt2np.executors.cluster import Cluster
    except ModuleNotFoundError:
        raise InputError(
            'a cluster needs Dask: pip install ".[dask]" in the source folder of gpt2np '
            "(or pip install distributed)"
        ) from None
    return Cluster(elsewhere, model)
