"""Chosen sites for many prompts, as plain arrays."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import TypedDict

import numpy as np

from gpt2np.arguments import describe, listed, whole_number
from gpt2np.checkpoint.config import Config
from gpt2np.engine.caching import CacheTask, runner_for
from gpt2np.engine.edits import Condition, as_condition
from gpt2np.engine.requirements import require_rows
from gpt2np.engine.workers import Workers
from gpt2np.errors import InputError
from gpt2np.model.gpt2 import GPT2, prompts_for
from gpt2np.prompts.encode import Texts
from gpt2np.prompts.positions import Position, parse_position
from gpt2np.prompts.prompt import Prompt
from gpt2np.sites import Place, choose_sites, row_shape

MAX_BYTES = 32 * 10**9

Wanted = str | tuple[str, int]  # a site in every layer, or in one


class Pass(TypedDict, total=False):
    """Which pass to look at. Every function that looks takes these."""

    condition: Condition | None
    references: Sequence[Prompt] | None  # for a mean; by default, the corrupt prompts
    bos: bool | None  # for texts
    threads: int | None


@dataclass(frozen=True, repr=False)
class Cache:
    """`cache["z"]` is [layer, row, ...], and `cache["z", 9]` is [row, ...]."""

    arrays: dict[Wanted, np.ndarray]
    prompts: Sequence[Prompt]
    prompt: np.ndarray  # [row] its number among the prompts
    position: np.ndarray  # [row] counting BOS, as a pattern's last axis does
    token: np.ndarray  # [row] its id

    def __getitem__(self, wanted: Wanted) -> np.ndarray:
        for part in wanted if isinstance(wanted, tuple) else [wanted]:
            if not isinstance(part, str | Integral):
                raise InputError(f'give one site, as in cache["z"] or cache["z", 9], not {describe(part)}')
        if wanted not in self.arrays:
            raise InputError(f"{wanted!r} was not cached; this is a {self!r}")
        return self.arrays[wanted]

    def __repr__(self) -> str:
        shown = [key for key in self.arrays if isinstance(key, str) or key[0] not in self.arrays]
        shapes = ", ".join(f"{key!r} {list(self.arrays[key].shape)}" for key in shown)
        return f"Cache of {len(self.token):,} rows: {shapes}"


def _every_layer(site: str, config: Config) -> list[int]:
    return {"embedding": [0], "final": [config.n_layer]}.get(site, list(range(config.n_layer)))


def _is_one_layer(wanted: object) -> bool:
    return isinstance(wanted, tuple) and len(wanted) == 2 and not isinstance(wanted[1], str | tuple)


def _layers(sites: Wanted | Iterable[Wanted], config: Config) -> dict[str, list[int]]:
    found: dict[str, set[int]] = {}
    example = 'such as ["resid", ("neurons", 10)]'
    for wanted in [sites] if _is_one_layer(sites) else listed(sites, str, f"the sites to cache, {example}"):
        name, *chosen = wanted if isinstance(wanted, tuple) else (wanted,)
        (site,) = choose_sites([str(name)])
        every = _every_layer(site, config)
        layers = [whole_number(layer, f"a layer of {site}", every[0], every[-1]) for layer in chosen]
        found.setdefault(site, set()).update(layers or every)
    if not found:
        raise InputError(f"there are no sites to cache; name some, {example}")
    return {site: sorted(layers) for site, layers in found.items()}


def _allocate(layers: dict[str, list[int]], rows: int, keys: int, config: Config) -> dict[Wanted, np.ndarray]:
    shapes = {site: (len(layers[site]), rows, *row_shape(site, config, keys)) for site in layers}
    if (size := 4 * sum(map(math.prod, shapes.values()))) > MAX_BYTES:
        raise InputError(
            f"this cache would take {size / 1e9:,.0f} GB, over the limit of {MAX_BYTES / 1e9:.0f} GB; "
            'choose rows with at="END", or single layers such as ("neurons", 10)'
        )
    arrays: dict[Wanted, np.ndarray] = {}
    for site, shape in shapes.items():
        stacked = np.empty(shape, np.float32)
        if layers[site] == _every_layer(site, config):
            arrays[site] = stacked
        arrays |= {(site, layer): array for layer, array in zip(layers[site], stacked, strict=True)}
    return arrays


def cache(
    model: GPT2,
    prompts: Texts,
    sites: Wanted | Iterable[Wanted],
    at: str | Position | None = None,
    *,
    condition: Condition | None = None,
    references: Sequence[Prompt] | None = None,
    bos: bool | None = None,
    threads: int | None = None,
) -> Cache:
    """Sites such as "resid" or ("neurons", 10), in the rows `at` a position, after the condition's edits."""
    layers, batch = _layers(sites, model.config), prompts_for(model, prompts, bos)
    position, condition = None if at is None else parse_position(at), as_condition(condition)
    runner = runner_for(condition, batch, references, Workers(model, threads))
    require_rows(model, batch, layers, position, condition)

    labels: list[tuple[int, int, int]] = []
    rows = []
    for number, prompt in enumerate(batch):
        tokens = (prompt.corrupt_tokens or ()) if condition.corrupt else prompt.tokens
        indices = [index + len(tokens) - len(prompt.tokens) for index in prompt.span(position)]
        rows.append(range(len(labels), len(labels) + len(indices)))
        labels += [(number, index, tokens[index]) for index in indices]

    arrays = _allocate(layers, len(labels), max(len(prompt.tokens) for prompt in batch), model.config)
    into = {Place(layer, site): arrays[site, layer] for site in layers for layer in layers[site]}
    list(runner.outcomes(CacheTask, [condition], into=into, rows=rows, at=position))
    return Cache(arrays, batch, *np.array(labels).T)
