"""Apart from `Model`, so that the files are being read before numba is imported."""

import os
from dataclasses import fields

from gpt2np.model.loading import load_gpt2
lazy from gpt2np.explain.model import Model


def load(model: str | os.PathLike[str] | None = None, threads: int | None = None) -> Model:
    """Load a hub name (`name@revision` for one revision) or a folder, checking every hash and shape.

    The default is the environment variable `GPT2NP_MODEL`, or else the pinned GPT-2.
    """
    gpt2 = load_gpt2(model, threads)
    return Model(**{field.name: getattr(gpt2, field.name) for field in fields(gpt2)})
