"""Mean activations over pools of unedited reference prompts."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from gpt2np.checkpoint.config import Config
from gpt2np.cores import map_over_cores
from gpt2np.model.chunks import chunk_count, split_evenly
from gpt2np.model.gpt2 import Model
from gpt2np.model.run import STOP_OF_SITE
from gpt2np.prompts.pools import Pool
from gpt2np.prompts.prompt import Prompt

TABLE_BYTES = 192 * 2**20  # pools whose means take more than this are worked through in turns
REFERENCE_ROWS = 1024


@dataclass(frozen=True)
class Means:
    tables: dict[str, np.ndarray]  # by site, [layer, row, d_model]; a pool has a row for each token index
    first_row: np.ndarray  # [sample] where that prompt's pool begins


def in_turns(pools: Sequence[Pool], sites: Collection[str], config: Config) -> Iterator[list[Pool]]:
    most = TABLE_BYTES // (len(sites) * config.n_layer * config.d_model * 4)
    turn: list[Pool] = []
    rows = 0
    for pool in pools:
        if turn and rows + pool.tokens > most:
            yield turn
            turn, rows = [], 0
        turn.append(pool)
        rows += pool.tokens
    yield turn


def compute_means(
    model: Model, references: Sequence[Prompt], pools: Sequence[Pool], sites: Collection[str], threads: int
) -> Means:
    config = model.config
    starts = np.cumsum([0, *(pool.tokens for pool in pools)])
    members = [(number, references[index]) for number, pool in enumerate(pools) for index in pool.references]

    def share_of_means(part: slice) -> tuple[slice, dict[str, np.ndarray]]:
        numbers, prompts = zip(*members[part], strict=True)
        first = starts[numbers[0]]
        rows = slice(first, starts[numbers[-1] + 1])
        shares = {
            site: np.empty((config.n_layer, rows.stop - first, config.d_model), np.float32) for site in sites
        }
        run = model.start(prompts)
        for layer in range(config.n_layer):
            for site in sorted(sites, key=STOP_OF_SITE.__getitem__):
                values = run.site(site, layer).reshape(-1, config.d_model)
                for number, count in zip(*np.unique(numbers, return_counts=True), strict=True):
                    pool, start = pools[number], starts[number] - first
                    mine, values = np.split(values, [count * pool.tokens])
                    total = mine.reshape(count, pool.tokens, -1).sum(axis=0, dtype=np.float64)
                    shares[site][layer, start : start + pool.tokens] = total / len(pool.references)
        return rows, shares

    lengths = [len(prompt.tokens) for _, prompt in members]
    parts = split_evenly(lengths, chunk_count(sum(lengths), REFERENCE_ROWS, threads))
    tables = {site: np.zeros((config.n_layer, starts[-1], config.d_model), np.float32) for site in sites}
    for rows, shares in map_over_cores(share_of_means, parts, threads):
        for site, share in shares.items():
            tables[site][:, rows] += share

    first_row = np.zeros(1 + max(max(pool.samples) for pool in pools), np.int64)
    for pool, start in zip(pools, starts, strict=False):
        first_row[pool.samples] = start
    return Means(tables, first_row)
