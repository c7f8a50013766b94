"""Mean activations over pools of unedited reference prompts."""

import hashlib
import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gpt2np.checkpoint.config import Config
from gpt2np.engine.donors import Donor, SlotValues, UneditedPass
from gpt2np.engine.key_axis import with_keys
from gpt2np.engine.slots import Slots, Stem, stems_of
from gpt2np.engine.workers import Arrays, Task, Workers
from gpt2np.model.chunks import chunk_count, split_evenly
from gpt2np.model.gpt2 import GPT2
from gpt2np.prompts.pools import Pools
from gpt2np.prompts.prompt import Prompt
from gpt2np.sites import Place, row_shape

TABLE_BYTES = 192 * 2**20  # pools whose means take more than this are worked through in turns
REFERENCE_ROWS = 1024
SAVED_POOLS = 64
MOST_STEMS = 256  # after one reference; a pool whose prompts have more is run once for each such batch


@dataclass(frozen=True)
class Means:
    tables: dict[Place, np.ndarray]  # [row, unit, width]
    rows: Sequence[np.ndarray]  # for each prompt, the row of each of its tokens and then of each stem
    origins: Sequence[str]  # for each prompt, a hash of the references

    def of(self, samples: Sequence[int]) -> Means:
        return Means(self.tables, [self.rows[i] for i in samples], [self.origins[i] for i in samples])

    def donor(self, slots: Slots) -> Donor:
        row = np.zeros(len(slots), np.int64)
        for stop, rows in zip(slots.starts + slots.sizes, self.rows, strict=True):
            row[stop - len(rows) : stop] = rows
        return lambda place: SlotValues(self.tables[place], row)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle only the rows that these prompts use. In memory, all tasks share the whole tables."""
        used = np.unique(np.concatenate(self.rows))
        tables = {place: table[used] for place, table in self.tables.items()}
        return Means, (tables, [np.searchsorted(used, rows) for rows in self.rows], self.origins)


@dataclass(frozen=True)
class Batch:
    """Prompts that share one pool of references. Their means take a row for each token and each stem."""

    pool: int
    samples: tuple[int, ...]
    tokens: int
    stems: tuple[Stem, ...]

    @property
    def rows(self) -> int:
        return self.tokens + len(self.stems)

    @property
    def keys(self) -> int:
        """The width of its patterns."""
        return self.tokens + max(map(len, self.stems), default=0)


def _batches(prompts: Sequence[Prompt], pools: Pools, with_stems: bool) -> Iterator[Batch]:
    for number, pool in enumerate(pools.pools):
        samples: list[int] = []
        stems: dict[Stem, None] = {}
        for sample in pool.samples:
            if len(stems) >= MOST_STEMS:
                yield Batch(number, tuple(samples), pool.tokens, tuple(stems))
                samples, stems = [], {}
            samples.append(sample)
            if with_stems:
                stems |= dict.fromkeys(stems_of(prompts[sample]))
        yield Batch(number, tuple(samples), pool.tokens, tuple(stems))


def _turns(found: Iterator[Batch], sites: Collection[str], config: Config) -> Iterator[list[Batch]]:
    turn: list[Batch] = []
    rows = keys = 0
    for batch in found:
        keys = max(keys, batch.keys)
        width = sum(math.prod(row_shape(site, config, keys)) for site in sites)
        if turn and (rows + batch.rows) * config.n_layer * width * 4 > TABLE_BYTES:
            yield turn
            turn, rows = [], 0
        turn.append(batch)
        rows += batch.rows
    yield turn


@dataclass(frozen=True)
class MeanTask(Task):
    """Runs some references, and divides their summed activations by the size of the pool.

    Adding up all the tasks' outcomes gives the means. An outcome has [row, unit, width] for each place.
    """

    references: list[tuple[int, ...]]  # tokens
    stems: list[tuple[Stem, ...]]
    # Each reference adds its last `length` slots to the `length` rows before its `stop`. So references of
    # different lengths line up at END.
    stops: list[int]
    lengths: list[int]
    counts: np.ndarray  # [row] how many references the whole pool has there
    sites: tuple[str, ...]

    def content(self) -> object:
        return self.references, self.stems, self.stops, self.lengths, self.counts.tolist(), self.sites

    def run(self, model: GPT2) -> Arrays:
        slots = Slots([Prompt("", tokens) for tokens in self.references], self.stems)
        alike = self._filling_the_same_rows(slots)
        shares = {}
        for place, table in UneditedPass(model, slots, self.sites, np.arange(len(slots))).tables():
            total = np.zeros((len(self.counts), *table.values.shape[1:]))
            for rows, their_slots in alike:
                total[rows] += table.at(their_slots).sum(axis=0, dtype=np.float64)
            shares[f"{place.site} {place.layer}"] = (total / self.counts[:, None, None]).astype(np.float32)
        return shares

    def _filling_the_same_rows(self, slots: Slots) -> list[tuple[slice, np.ndarray]]:
        """For each group of references, the rows that it fills, and its slots [reference, row]."""
        slot_stops: dict[tuple[int, int], list[int]] = {}
        for stop, length, slot_stop in zip(self.stops, self.lengths, slots.starts + slots.sizes, strict=True):
            slot_stops.setdefault((stop, length), []).append(slot_stop)
        return [
            (slice(stop - length, stop), np.array(theirs)[:, None] + np.arange(-length, 0))
            for (stop, length), theirs in sorted(slot_stops.items())
        ]


class _Reference(NamedTuple):
    """One reference of one batch. It adds to the `length` rows of the tables that come before `stop`."""

    tokens: tuple[int, ...]
    batch: Batch
    stop: int
    length: int


def _rows_of(prompt: Prompt, batch: Batch, first: int, row_of_stem: dict[Stem, int]) -> np.ndarray:
    """The row of the means for each token and stem. A stem that no edit reaches gets an arbitrary row."""
    of_stems = [row_of_stem.get(stem, first) for stem in stems_of(prompt)]
    return np.array([*range(first, first + batch.tokens), *of_stems])


def _mean_tasks(
    references: Sequence[_Reference], sites: Collection[str]
) -> tuple[list[MeanTask], list[slice]]:
    """The tasks, and the rows of the tables that each adds to."""
    counts = np.zeros(references[-1].stop, np.int64)
    for each in references:
        counts[each.stop - each.length : each.stop] += 1
    tasks, spans = [], []
    sizes = [len(each.tokens) + len(each.batch.stems) for each in references]
    for part in split_evenly(sizes, chunk_count(sum(sizes), REFERENCE_ROWS)):
        some = references[part]
        span = slice(some[0].stop - some[0].batch.rows, some[-1].stop)
        spans.append(span)
        tasks.append(
            MeanTask(
                references=[each.tokens for each in some],
                stems=[each.batch.stems for each in some],
                stops=[each.stop - span.start for each in some],
                lengths=[each.length for each in some],
                counts=np.maximum(counts[span], 1),
                sites=tuple(sorted(sites)),
            )
        )
    return tasks, spans


def _compute_means(
    prompts: Sequence[Prompt], pools: Pools, turn: Sequence[Batch], sites: Collection[str], workers: Workers
) -> Means:
    """The means for one turn. Its prompts are numbered in the order of its batches."""
    references, rows, origins = [], [], []
    stop = 0
    for batch in turn:
        first, stop = stop, stop + batch.rows
        texts = [pools.references[index].tokens for index in pools.pools[batch.pool].references]
        for tokens in texts:
            references.append(
                _Reference(tokens, batch, stop, min(len(tokens), batch.tokens) + len(batch.stems))
            )
        row_of_stem = {stem: first + batch.tokens + number for number, stem in enumerate(batch.stems)}
        rows += [_rows_of(prompts[sample], batch, first, row_of_stem) for sample in batch.samples]
        origins += [hashlib.sha256(repr(texts).encode()).hexdigest()] * len(batch.samples)

    tasks, spans = _mean_tasks(references, sites)
    tables: dict[Place, np.ndarray] = {}
    for span, shares in zip(spans, workers.map(tasks), strict=True):
        for name, share in shares.items():
            site, layer = name.split()  # an outcome is saved and sent, so its keys are texts
            place = Place(int(layer), site)
            if site == "pattern":
                share = with_keys(share, max(batch.keys for batch in turn))
            if place not in tables:
                tables[place] = np.zeros((stop, *share.shape[1:]), np.float32)
            tables[place][span] += share
    return Means(tables, rows, origins)


class _Computed(NamedTuple):
    turn: list[Batch]
    means: Means

    def covers(self, turn: list[Batch], sites: Collection[str]) -> bool:
        return turn == self.turn and set(sites) <= {place.site for place in self.means.tables}


class ReferenceMeans:
    """Computes the means that some prompts are ablated with. The latest turn's are kept for reuse."""

    def __init__(self, prompts: Sequence[Prompt], workers: Workers) -> None:
        self.prompts, self.workers = prompts, workers
        # The means at END, which a run's folder saves. By site and pool: [layer, width].
        self.at_end: dict[str, dict[int, np.ndarray]] = {}
        self._last: _Computed | None = None

    def in_turns(
        self, pools: Pools | None, sites: Collection[str], with_stems: bool
    ) -> Iterator[tuple[Sequence[int], Means | None]]:
        """The prompts, in as few groups as lets each group's means fit in memory."""
        if not sites or pools is None:
            yield range(len(self.prompts)), None
            return
        for turn in _turns(_batches(self.prompts, pools, with_stems), sites, self.workers.model.config):
            yield [sample for batch in turn for sample in batch.samples], self._of_turn(pools, turn, sites)

    def _of_turn(self, pools: Pools, turn: list[Batch], sites: Collection[str]) -> Means:
        if self._last is None or not self._last.covers(turn, sites):
            self._last = None  # frees the last tables first
            self._last = _Computed(turn, _compute_means(self.prompts, pools, turn, sites, self.workers))
            self._note_ends(turn, self._last.means, sites)
        return self._last.means

    def _note_ends(self, turn: list[Batch], means: Means, sites: Collection[str]) -> None:
        first = 0
        for batch in turn:
            end = first + batch.tokens - 1
            first += batch.rows
            if batch.pool >= SAVED_POOLS:
                continue
            for site in sorted(set(sites) - {"pattern"}):
                ends = [table[end].ravel() for place, table in means.tables.items() if place.site == site]
                self.at_end.setdefault(site, {})[batch.pool] = np.stack(ends)
