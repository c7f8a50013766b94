"""The corrupt prompts' heads and MLPs, recorded once for a search that resamples from them at every step."""

from collections.abc import Sequence

import numpy as np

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
    """The pairs' activations, held as `Means` over a pool of one. None if they would take too much memory.

    Every prompt is recorded, always in the same chunks, so that no rounding depends on which task came first.
    """
    config, lengths = model.config, [slot_count(prompt) for prompt in prompts]
    places = [Place(0, "embedding"), *(Place(n, site) for n in range(config.n_layer) for site in SENDERS[1:])]
    shapes = {at: (sum(lengths), units_at(at.site, config), width_at(at.site, config)) for at in places}
    if 4 * sum(map(np.prod, shapes.values())) > TABLE_BYTES:
        return None
    tables = {place: np.empty(shape, np.float32) for place, shape in shapes.items()}
    rows = np.split(np.arange(sum(lengths)), np.cumsum(lengths)[:-1])
    order = sorted(range(len(prompts)), key=lambda sample: prompts[sample].corrupt_tokens or ())

    def record(samples: list[int]) -> None:
        slots = Slots([prompts[sample] for sample in samples])
        every, theirs = np.arange(len(slots)), np.concatenate([rows[sample] for sample in samples])
        for place, values in UneditedPass(model, slots, SENDERS, every, corrupt=True).tables():
            tables[place][theirs] = values.at(every)

    chunks = split_evenly([lengths[sample] for sample in order], chunk_count(sum(lengths), REFERENCE_ROWS))
    list(map_over_cores(record, [order[chunk] for chunk in chunks], threads))
    return Means(tables, rows, origins=["its pair"] * len(prompts))
