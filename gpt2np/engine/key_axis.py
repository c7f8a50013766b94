"""A pattern's last axis: which slot each key is, and edits to single weights along it."""

from dataclasses import replace

import numpy as np

from gpt2np.engine.slots import Classes, Lanes, Slots, distinct_rows
from gpt2np.model.plan import Swap


def with_keys(patterns: np.ndarray, count: int) -> np.ndarray:
    """Cut or pad patterns to `count` keys. Their width is that of the longest prompt run with them."""
    missing = count - patterns.shape[-1]
    if missing <= 0:
        return patterns[..., :count]
    return np.pad(patterns, [(0, 0)] * (patterns.ndim - 1) + [(0, missing)])


def slot_of_key(slots: Slots, count: int) -> np.ndarray:
    """[side, prompt, key position]: the slot of each key.

    Several stems may lie at one position. Edits treat all stems alike, so any stem's slot will do.
    """
    first = slots.ends - slots.positions[:, slots.ends]
    return np.minimum(first[..., None] + np.arange(count), (slots.starts + slots.sizes - 1)[:, None])


def by_weight(swap: Swap, lanes: Lanes, classes: Classes) -> Swap:
    """From a swap whose units are [head, class of key] to one whose units are [head, key position]."""
    slots, edited = lanes.slots, np.flatnonzero(swap.mask)
    queries = lanes.by_cell(slots.positions[lanes.sides])
    count = int(queries.max()) + 1
    sides, prompts = lanes.by_cell(lanes.sides[:, None])[edited], lanes.by_cell(slots.prompt_of)[edited]
    key_class = classes.of_slot[slot_of_key(slots, count)][sides, prompts]  # [cell, key]
    by_class = swap.masks.reshape(len(swap.masks), -1, classes.count).transpose(0, 2, 1)
    chosen = by_class[swap.mask[edited, None], key_class]  # [cell, key, head]
    chosen[np.arange(count) > queries[edited, None]] = False  # a query has no weight on later tokens

    mask = np.zeros_like(swap.mask)
    masks, mask[edited] = distinct_rows(chosen.transpose(0, 2, 1).reshape(len(edited), -1))
    table = swap.table
    if table is not None:
        table = np.repeat(table, count, axis=2) if table.shape[2] == 1 else with_keys(table, count)
        table = table.reshape(len(table), -1, 1)
    return replace(swap, masks=masks, mask=mask, table=table)
