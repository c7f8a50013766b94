"""Causal attention over rows that many prompts and conditions may share."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gpt2np.model import kernels
from gpt2np.model.ops import Batches, index_or_slice

TILE = 32  # queries at a time: their scores stay in cache, and few of their keys are masked


@dataclass(frozen=True)
class Context:
    """What each query attends to: a chain of links from its own token back to its prompt's first."""

    tip: np.ndarray  # [query] its own token's link
    previous: np.ndarray  # [link] the link one token earlier, or -1
    key: np.ndarray  # [link] a row of k
    value: np.ndarray  # [link] a row of v
    longest: int  # tokens in the longest prompt

    def seen_by(self, queries: slice) -> tuple[np.ndarray, np.ndarray]:
        """The links that any of these queries sees, and the causal mask [link, query] over them."""
        tips = self.tip[queries]
        seen = np.zeros(len(self.previous), bool)
        kernels.mark_chains(self.previous, tips, seen)
        links = np.flatnonzero(seen)
        place = np.empty(len(seen), np.int64)
        place[links] = np.arange(len(links))
        visible = np.zeros((len(links), len(tips)), bool)
        kernels.mark_visible(self.previous, tips, place, visible)
        return links, visible


def _tiles(
    q: np.ndarray, k: np.ndarray, context: Context, scale: float, batches: Batches
) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
    """For a few queries at a time: the links that they see, and softmax(q . k) as [link, head, query]."""
    for queries in batches(len(q), TILE):
        links, visible = context.seen_by(queries)
        keys = k[index_or_slice(context.key[links])]
        scores = np.empty((len(links), q.shape[1], visible.shape[1]), np.float32)
        np.matmul(keys.transpose(1, 0, 2), q[queries].transpose(1, 2, 0), out=scores.transpose(1, 0, 2))
        columns = scores.reshape(len(links), -1)
        peak, total = np.full_like(columns[0], -np.inf), np.zeros(columns.shape[1])
        kernels.masked_softmax(columns, visible, scale, peak, total)
        yield queries, links, scores


def attention(
    q: np.ndarray, k: np.ndarray, v: np.ndarray, context: Context, scale: float, batches: Batches
) -> np.ndarray:
    z = np.empty_like(q)  # [row, head, d_head]
    for queries, links, pattern in _tiles(q, k, context, scale, batches):
        values = v[index_or_slice(context.value[links])]
        np.matmul(pattern.transpose(1, 2, 0), values.transpose(1, 0, 2), out=z[queries].transpose(1, 0, 2))
    return z


def attention_pattern(q: np.ndarray, k: np.ndarray, context: Context, scale: float) -> np.ndarray:
    """[row, head, key position], zero beyond each row's own position."""
    patterns = np.zeros((*q.shape[:2], context.longest), np.float32)
    for queries, links, pattern in _tiles(q, k, context, scale, Batches()):
        for column, link in enumerate(context.tip[queries]):
            chain = [link]
            while context.previous[chain[-1]] >= 0:
                chain.append(context.previous[chain[-1]])
            seen = np.searchsorted(links, chain[::-1])
            patterns[queries.start + column, :, : len(chain)] = pattern[seen, :, column].T
    return patterns
