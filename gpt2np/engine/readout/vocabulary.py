"""Sums over the whole vocabulary, taken tile by tile, so that no [row, vocab] array is ever held."""

from collections.abc import Iterator

import numpy as np

from gpt2np.cores import stop_if_abandoned
from gpt2np.model import kernels
from gpt2np.model.layout import even_slices

TILE_ROWS, TILE_TOKENS = 1024, 768  # a tile of logits that stays in cache
WHOLE_ROWS = 192  # rows at a time, for a metric that needs each row's logits all at once


class Scan:
    """Each row's top token and log-sum-exp, and the logits of chosen pairs (row, token).

    With `expect`, also the mean unembedding under each row's softmax: the gradient of its log-sum-exp.
    """

    def __init__(
        self, unembedding: np.ndarray, normed: np.ndarray, rows: np.ndarray, tokens: np.ndarray, expect: bool
    ) -> None:
        self.unembedding, self.normed, self.rows, self.tokens = unembedding, normed, rows, tokens
        self.top1 = np.zeros(len(normed), np.int32)
        self.peak = np.full(len(normed), -np.inf, np.float32)
        self.total = np.zeros(len(normed))  # of e**(logit - peak)
        self.chosen = np.full(rows.shape, np.nan)
        self._weighted = np.zeros_like(normed) if expect else None

    def blocks(self, whole: bool) -> list[slice]:
        return even_slices(0, len(self.normed), WHOLE_ROWS if whole else TILE_ROWS)

    def tiles(self, block: slice, whole: bool) -> Iterator[tuple[slice, np.ndarray]]:
        """Scan the vocabulary for a block of rows. Each tile's tokens and logits are yielded too, for KL."""
        places = np.flatnonzero((self.rows >= block.start) & (self.rows < block.stop))
        places = places[np.argsort(self.tokens.flat[places])]
        row, token = self.rows.flat[places] - block.start, self.tokens.flat[places]
        # Few rows take wider tiles, so that the work outweighs the calls.
        width = len(self.unembedding) if whole else TILE_ROWS * TILE_TOKENS // (block.stop - block.start)
        for tokens in even_slices(0, len(self.unembedding), width):
            stop_if_abandoned()
            logits = self.normed[block] @ self.unembedding[tokens].T
            self._add(logits, block, tokens)
            here = slice(*np.searchsorted(token, [tokens.start, tokens.stop]))
            self.chosen.flat[places[here]] = logits[row[here], token[here] - tokens.start]
            yield tokens, logits

    def _add(self, logits: np.ndarray, rows: slice, tokens: slice) -> None:
        best = logits.argmax(axis=1)
        highest, peak = logits[np.arange(len(logits)), best], self.peak[rows].copy()
        self.top1[rows] = np.where(highest > peak, tokens.start + best, self.top1[rows])
        self.peak[rows] = np.maximum(highest, peak)
        fade = np.exp(peak.astype(np.float64) - self.peak[rows])
        self.total[rows] *= fade
        kernels.add_exponentials(logits, self.peak[rows], self.total[rows])
        if self._weighted is not None:
            self._weighted[rows] *= fade[:, None]
            self._weighted[rows] += np.exp(logits - self.peak[rows, None]) @ self.unembedding[tokens]

    def log_sum_exp(self, rows: np.ndarray) -> np.ndarray:
        return self.peak[rows] + np.log(self.total[rows])

    def expected_unembedding(self) -> np.ndarray:
        assert self._weighted is not None
        return self._weighted / self.total[:, None]


class Divergence:
    """KL(p || q) = E_p[logit_p - logit_q] - logsumexp_p + logsumexp_q, tile by tile, for pairs of rows."""

    def __init__(self, normed: np.ndarray, p_rows: np.ndarray, q_rows: np.ndarray, block: slice) -> None:
        self.distinct, self.p_rows = np.unique(p_rows, return_inverse=True)
        self.normed, self.q_rows, self.block = normed[self.distinct], q_rows - block.start, block
        self.peak = np.full(len(self.distinct), -np.inf, np.float32)
        self.total = np.zeros(len(self.distinct))
        self.gap = np.zeros(len(q_rows))

    def add(self, q_logits: np.ndarray, unembedding: np.ndarray) -> None:
        """`q_logits` is a tile of the block that holds every q row."""
        if len(self.q_rows) == 0:
            return
        if self.block.start <= self.distinct[0] and self.distinct[-1] < self.block.stop:
            p_logits = q_logits[self.distinct - self.block.start]
        else:
            p_logits = self.normed @ unembedding.T
        peak = np.maximum(self.peak, p_logits.max(axis=1))
        fade = np.exp(self.peak.astype(np.float64) - peak)
        weights = np.exp(p_logits - peak[:, None])
        self.peak, self.total = peak, self.total * fade + weights.sum(axis=1, dtype=np.float64)
        self.gap *= fade[self.p_rows]
        kernels.add_weighted_gaps(weights, p_logits, q_logits, self.p_rows, self.q_rows, self.gap)

    def given(self, q_log_sum_exp: np.ndarray) -> np.ndarray:
        p_log_sum_exp = (self.peak + np.log(self.total))[self.p_rows]
        return self.gap / self.total[self.p_rows] - p_log_sum_exp + q_log_sum_exp
