"""Unedited passes, recorded once for a search that would otherwise repeat them at every step.

Resampling reads the *pairs*: the corrupt prompts' heads and MLPs. And where only late tokens are edited, the
tokens before them, the *prefixes*, matter only through their keys and values.
"""

from collections.abc import Sequence

import numpy as np

from gpt2np.checkpoint.config import Config
from gpt2np.cores import map_over_cores
from gpt2np.engine.donors import UneditedPass
from gpt2np.engine.edges.trace import SENDERS
from gpt2np.engine.means import REFERENCE_ROWS, TABLE_BYTES, Means
from gpt2np.engine.slots import Slots, slot_count
from gpt2np.model.chunks import chunk_count, split_evenly
from gpt2np.model.gpt2 import GPT2
from gpt2np.prompts.prompt import Prompt
from gpt2np.sites import Place, units_at, width_at


def record_pairs(model: GPT2, prompts: Sequence[Prompt], threads: int) -> Means | None:
    layers = range(model.config.n_layer)
    places = [Place(0, "embedding"), *(Place(layer, site) for layer in layers for site in SENDERS[1:])]
    return _record(model, prompts, threads, places, corrupt=True)


def record_prefixes(model: GPT2, prompts: Sequence[Prompt], threads: int) -> Means | None:
    return _record(model, prompts, threads, attended(model.config), corrupt=False)


def attended(config: Config) -> list[Place]:
    return [Place(layer, site) for layer in range(config.n_layer) for site in ("k", "v")]


def prefixes_fit(config: Config, prompts: Sequence[Prompt]) -> bool:
    return _fit(config, prompts, attended(config))


def _fit(config: Config, prompts: Sequence[Prompt], places: list[Place]) -> bool:
    width = sum(units_at(at.site, config) * width_at(at.site, config) for at in places)
    return 4 * width * sum(map(slot_count, prompts)) <= TABLE_BYTES


def _record(
    model: GPT2, prompts: Sequence[Prompt], threads: int, places: list[Place], corrupt: bool
) -> Means | None:
    """The activations, held as `Means` over a pool of one. None if they would take too much memory.

    Every prompt is recorded, always in the same chunks, so that no rounding depends on which task came first.
    """
    config, lengths = model.config, [slot_count(prompt) for prompt in prompts]
    if not _fit(config, prompts, places):
        return None
    shapes = {at: (sum(lengths), units_at(at.site, config), width_at(at.site, config)) for at in places}
    tables = {place: np.empty(shape, np.float32) for place, shape in shapes.items()}
    rows = np.split(np.arange(sum(lengths)), np.cumsum(lengths)[:-1])
    texts = [(prompt.corrupt_tokens or ()) if corrupt else prompt.tokens for prompt in prompts]
    order = sorted(range(len(prompts)), key=texts.__getitem__)

    def record(samples: list[int]) -> None:
        slots = Slots([prompts[sample] for sample in samples])
        every, theirs = np.arange(len(slots)), np.concatenate([rows[sample] for sample in samples])
        for place, values in UneditedPass(model, slots, places, every, corrupt).tables():
            tables[place][theirs] = values.at(every)

    chunks = split_evenly([lengths[sample] for sample in order], chunk_count(sum(lengths), REFERENCE_ROWS))
    list(map_over_cores(record, [order[chunk] for chunk in chunks], threads))
    return Means(tables, rows, origins=["its own pass"] * len(prompts))
