"""Causal attention and its derivative, over rows that many prompts and conditions may share.

Since rows are shared, a prompt's keys are not adjacent. A query finds them by following a chain of links back
to the first token (see `Context` in `layout.py`). The work goes in tiles of a few queries and the links that
they see. Within a tile, a pattern is [link, head, query].
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from gpt2np.model import kernels
from gpt2np.model.layout import PLAIN, Context, Layout, index_or_slice
from gpt2np.model.plan import Plan
from gpt2np.model.steps import Array, Call, Step, made_by, op

TILE = 32  # queries at a time: their scores stay in cache, and few of their keys are masked


class _Tile(NamedTuple):
    queries: slice
    visible: np.ndarray  # [link, query]
    position: np.ndarray  # [link]
    keys: np.ndarray  # [link] rows of k
    values: np.ndarray  # [link] rows of v

    def softmax(self, q: np.ndarray, k: np.ndarray, scale: float) -> np.ndarray:
        scores = _dots(k[index_or_slice(self.keys)], q[self.queries])
        columns = scores.reshape(len(scores), -1)
        peak, total = np.full_like(columns[0], -np.inf), np.zeros(columns.shape[1])
        kernels.masked_softmax(columns, self.visible, scale, peak, total)
        return scores

    def write(self, pattern: np.ndarray, by_position: np.ndarray) -> None:
        """Copy a tile's pattern into `by_position`, which is [row, head, key position]."""
        keys = index_or_slice(self.position)
        if isinstance(keys, slice):  # as in the tiles of one long prompt
            by_query = pattern.transpose(2, 1, 0)
            np.copyto(by_position[self.queries, :, keys], by_query, where=self.visible.T[:, None])
            return
        link, query = np.nonzero(self.visible)
        by_position[self.queries][query, :, self.position[link]] = pattern[link, :, query]

    def read(self, by_position: np.ndarray) -> np.ndarray:
        seen = by_position[self.queries][:, :, index_or_slice(self.position)].transpose(2, 1, 0)
        return np.ascontiguousarray(np.where(self.visible[:, None], seen, np.float32(0)))


def _tiles(rows: int, layout: Layout) -> Iterator[_Tile]:
    context, index = layout.context, layout.index
    if context is None:
        tokens = np.arange(rows)
        context, index = Context(tokens, tokens - 1, tokens, rows), (tokens,)
    for queries in layout.batches(rows, TILE):
        links, visible = context.seen_by(queries)
        yield _Tile(queries, visible, context.position[links], index[0][links], index[-1][links])


def _dots(by_link: np.ndarray, by_query: np.ndarray) -> np.ndarray:
    out = np.empty((len(by_link), by_link.shape[1], len(by_query)), np.float32)
    np.matmul(by_link.transpose(1, 0, 2), by_query.transpose(1, 2, 0), out=out.transpose(1, 0, 2))
    return out


def _sum_over_links(pattern: np.ndarray, x: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    by_link = x[index_or_slice(rows)]
    np.matmul(pattern.transpose(1, 2, 0), by_link.transpose(1, 0, 2), out=out.transpose(1, 0, 2))


def _add_sum_over_queries(
    pattern: np.ndarray, by_query: np.ndarray, rows: np.ndarray, total: np.ndarray
) -> None:
    by_link = np.empty((len(rows), *total.shape[1:]), np.float32)
    np.matmul(pattern.transpose(1, 0, 2), by_query.transpose(1, 0, 2), out=by_link.transpose(1, 0, 2))
    kernels.add_rows(by_link.reshape(len(rows), -1), rows, total.reshape(len(total), -1))


def _back_through_softmax(
    tile: _Tile,
    pattern: np.ndarray,
    d_pattern: np.ndarray,
    qk: tuple[np.ndarray, np.ndarray],
    scale: float,
    d_qk: tuple[np.ndarray, np.ndarray],
) -> None:
    (q, k), (d_q, d_k) = qk, d_qk
    d_scores, expected = d_pattern.reshape(len(pattern), -1), np.zeros(pattern[0].size, np.float32)
    kernels.d_softmax(pattern.reshape(d_scores.shape), scale, expected, d_scores)
    _sum_over_links(d_pattern, k, tile.keys, d_q[tile.queries])
    _add_sum_over_queries(d_pattern, q[tile.queries], tile.keys, d_k)


def d_attention_pattern(
    gradient: np.ndarray, q: np.ndarray, k: np.ndarray, scale: float, layout: Layout = PLAIN
) -> tuple[np.ndarray, np.ndarray]:
    d_qk = np.empty_like(q), np.zeros_like(k)
    for tile in _tiles(len(q), layout):
        _back_through_softmax(tile, tile.softmax(q, k, scale), tile.read(gradient), (q, k), scale, d_qk)
    return d_qk


@op(d_attention_pattern, laid_out=True, gathered=1, causal=True)
def attention_pattern(q: np.ndarray, k: np.ndarray, scale: float, layout: Layout = PLAIN) -> np.ndarray:
    """softmax(q . k * scale) as [row, head, key position], zero beyond each row's own position."""
    longest = layout.context.longest if layout.context else len(k)
    pattern = np.zeros((*q.shape[:2], longest), np.float32)
    for tile in _tiles(len(q), layout):
        tile.write(tile.softmax(q, k, scale), pattern)
    return pattern


def d_attend(
    gradient: np.ndarray, pattern: np.ndarray, v: np.ndarray, layout: Layout = PLAIN
) -> tuple[np.ndarray, np.ndarray]:
    d_pattern, d_v = np.zeros_like(pattern), np.zeros_like(v)
    for tile in _tiles(len(pattern), layout):
        tile.write(_dots(v[tile.values], gradient[tile.queries]), d_pattern)
        _add_sum_over_queries(tile.read(pattern), gradient[tile.queries], tile.values, d_v)
    return d_pattern, d_v


@op(d_attend, laid_out=True, gathered=1, causal=True)
def _attend(pattern: np.ndarray, v: np.ndarray, layout: Layout = PLAIN) -> np.ndarray:
    z = np.empty((len(pattern), *v.shape[1:]), np.float32)
    for tile in _tiles(len(pattern), layout):
        _sum_over_links(tile.read(pattern), v, tile.values, z[tile.queries])
    return z


def d_attention(
    gradient: np.ndarray, q: np.ndarray, k: np.ndarray, v: np.ndarray, scale: float, layout: Layout
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    d_qk = np.empty_like(q), np.zeros_like(k)
    d_v = np.zeros_like(v)
    for tile in _tiles(len(q), layout):
        pattern, d_z = tile.softmax(q, k, scale), gradient[tile.queries]
        _add_sum_over_queries(pattern, d_z, tile.values, d_v)
        _back_through_softmax(tile, pattern, _dots(v[index_or_slice(tile.values)], d_z), (q, k), scale, d_qk)
    return *d_qk, d_v


@op(d_attention, laid_out=True, gathered=1, causal=True)
def _attention(q: np.ndarray, k: np.ndarray, v: np.ndarray, scale: float, layout: Layout) -> np.ndarray:
    z = np.empty_like(q)
    for tile in _tiles(len(q), layout):
        _sum_over_links(tile.softmax(q, k, scale), v, tile.values, z[tile.queries])
    return z


def attend(pattern: Array, v: Array) -> Array:
    """[row, head, d_head]: the values of the tokens so far, weighted by the pattern."""
    if made_by(pattern, attention_pattern):
        # Nothing reads or edits the pattern, so one fused op computes it a tile at a time.
        return _attention(*pattern.inputs, v, *pattern.constants)
    return _attend(pattern, v)


def closed_pattern(step: Step, plan: Plan, inputs: Mapping[Step, np.ndarray]) -> np.ndarray:
    """The own rows' pattern, which the fused step of attention used but never stored."""
    assert isinstance(step, Call) and step.op is _attention
    q, k, _ = (inputs[earlier] for earlier in step.inputs)
    planned = plan.steps[step]
    return attention_pattern(q[: planned.own_rows], k, *step.constants, planned.layout)
