"""From the final stream to the columns of scores.csv, unembedding no more than the metric reads, and back."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpt2np.arguments import describe
from gpt2np.engine.readout.columns import Alternatives, NextTokens, Readout
from gpt2np.engine.readout.vocabulary import Divergence, Scan
from gpt2np.engine.slots import Slots
from gpt2np.errors import InputError
from gpt2np.families.weights import Weights
from gpt2np.metrics import Columns, Slopes
from gpt2np.model.ops import d_norm, norm
from gpt2np.prompts.prompt import Answer


def answer_direction(weights: Weights, tokens: Sequence[Answer]) -> np.ndarray:
    """The vector whose product with the normed residual stream is the tokens' mean logit."""
    return weights.unembedding[np.array(tokens)].mean(axis=0, dtype=np.float64)


def _one_score(returned: object) -> float:
    """What the caller's metric gave for one pass."""
    score = np.asarray(returned)
    if score.size != 1 or score.dtype.kind not in "biuf" or not np.isfinite(score).all():
        raise InputError(f"the metric returned {describe(returned)}, which is not a finite number")
    return score.item()


class _Terms(NamedTuple):
    """The logits that are wanted. Both are [pass, term]."""

    rows: np.ndarray
    tokens: np.ndarray


class PassScores:
    """The `columns` of some passes, each [pass, prompt], from their `final` streams.

    `rows[pass, slot read]` is a row of `final`. `sides[pass]` is 1 if that pass ran the corrupt pairs.
    """

    def __init__(
        self,
        readout: Readout,
        weights: Weights,
        slots: Slots,
        final: np.ndarray,
        rows: np.ndarray,
        sides: np.ndarray,
        for_gradient: bool = False,
    ) -> None:
        self.readout, self.weights, self.slots, self.final = readout, weights, slots, final
        self.distinct, row_of = np.unique(rows, return_inverse=True)
        self.normed = norm(final[self.distinct], weights.final_norm)
        self.row = np.zeros((len(rows), len(slots)), np.int64)  # [pass, slot] a row of `normed`
        self.row[:, readout.slots_read(slots)] = row_of.reshape(rows.shape)
        self.end = self.row[:, slots.ends]
        self.alternatives = {side: Alternatives(side, slots) for side in readout.sides}
        self.next_tokens = NextTokens(slots, sides) if "loss" in readout.extras else None
        self.log_p: dict[str, np.ndarray] = {}  # for each side, [pass, alternative]
        self.columns = self._all_columns(for_gradient) if readout.vocabulary else self._two_logits()

    @property
    def flops(self) -> int:
        return 2 * self.normed.size * (len(self.weights.unembedding) if self.readout.vocabulary else 2)

    def _two_logits(self) -> Columns:
        logits = np.empty((2, *self.end.shape), np.float32)
        for sample, prompt in enumerate(self.slots.prompts):
            directions = [
                answer_direction(self.weights, side) for side in (prompt.answers, prompt.distractors)
            ]
            distinct, row_of = np.unique(self.end[:, sample], return_inverse=True)  # equal rows score equally
            logits[:, :, sample] = (np.stack(directions) @ self.normed[distinct].T)[:, row_of]
        return {"logit_answer": logits[0], "logit_distractor": logits[1]}

    def _terms(self) -> dict[str, _Terms]:
        """The logits that the answers, the distractors and the loss each need."""
        terms = {}
        for side, found in self.alternatives.items():
            terms[side] = _Terms(self.row[:, found.slot], np.tile(found.token, (len(self.row), 1)))
        if self.next_tokens:
            rows = np.take_along_axis(self.row, self.next_tokens.slot, axis=1)
            terms["loss"] = _Terms(rows, self.next_tokens.token)
        return terms

    def _all_columns(self, for_gradient: bool) -> Columns:
        terms = self._terms()
        no_terms = self.end[:, :0]  # prompts with no answers have none
        rows = np.hstack([no_terms, *(each.rows for each in terms.values())])
        tokens = np.hstack([no_terms, *(each.tokens for each in terms.values())])
        self.scan = Scan(self.weights.unembedding, self.normed, rows, tokens, for_gradient)
        of_every_logit = self._scan_vocabulary()
        columns = self._columns_of_terms(terms) | of_every_logit
        return {
            name: column if name == "top1" else column.astype(np.float32) for name, column in columns.items()
        }

    def _columns_of_terms(self, terms: dict[str, _Terms]) -> Columns:
        """The columns that follow from the finished scan, in the order of scores.csv."""
        scan = self.scan
        logits, log_p = {}, {}
        first = 0
        for name, (rows, _) in terms.items():
            logits[name] = scan.chosen[:, first : first + rows.shape[1]]
            log_p[name] = logits[name] - scan.log_sum_exp(rows)
            first += rows.shape[1]

        columns = {}
        for side, found in self.alternatives.items():
            self.log_p[side] = found.by_alternative(log_p[side])
            scores = np.where(found.normalised, self.log_p[side], found.by_alternative(logits[side]))
            columns[f"logit_{side}"] = found.by_prompt(scores) / found.counts
        columns["top1"] = scan.top1[self.end]
        for side, found in self.alternatives.items():
            columns[f"p_{side}"] = found.by_prompt(np.exp(self.log_p[side]))
        columns["logit_top1"] = scan.peak[self.end]
        columns["logsumexp"] = scan.log_sum_exp(self.end)
        if self.readout.several:
            answers = self.alternatives["answer"]
            term_is_top1 = scan.top1[terms["answer"].rows] == terms["answer"].tokens
            is_top1 = answers.by_alternative(term_is_top1, np.logical_and)
            columns["top1_answer"] = answers.by_prompt(is_top1, np.logical_or)
        if "logprob" in self.readout.extras:
            columns["logprob"] = self.alternatives["answer"].by_prompt(self.log_p["answer"], np.logaddexp)
        if self.next_tokens:
            weighted = self.next_tokens.weight * log_p["loss"]
            columns["loss"] = -np.add.reduceat(weighted, self.slots.starts, axis=1)
        return columns

    def _scan_vocabulary(self) -> Columns:
        """Fills the scan. Returns the columns that need every logit at END."""
        scan, metric = self.scan, self.readout.metric
        function = metric.of_logits
        kl, of_function = np.zeros(self.end.shape), np.zeros(self.end.shape)
        for block in scan.blocks(whole=function is not None):
            here = np.nonzero((self.end >= block.start) & (self.end < block.stop))  # passes, prompts
            divergence = Divergence(self.normed, self.end[0, here[1]], self.end[here], block)
            for tokens, logits in scan.tiles(block, whole=function is not None):
                if self.readout.against_the_model:
                    divergence.add(logits, self.weights.unembedding[tokens])
                if function is not None:
                    logits.flags.writeable = False
                    rows_and_prompts = zip(self.end[here] - block.start, here[1].tolist(), strict=True)
                    of_function[here] = [
                        _one_score(function(logits[row], self.slots.prompts[i]))
                        for row, i in rows_and_prompts
                    ]
            if self.readout.against_the_model:
                kl[here] = divergence.given(scan.log_sum_exp(self.end[here]))

        columns = {}
        if self.readout.against_the_model:  # rounding can take the divergence of near-equal rows below zero
            columns["kl"] = np.where(self.end == self.end[0], 0, np.maximum(kl, 0))
        if function is not None:
            columns[str(metric.column)] = of_function
        return columns

    def metric_slopes(self) -> Slopes:
        assert self.readout.metric.gradient is not None
        return self.readout.metric.gradient({name: c.astype(np.float64) for name, c in self.columns.items()})

    def gradient(self, slopes: Slopes) -> np.ndarray:
        """[row of `final`, d_model], given the derivative by each column. A shared row gets a sum.

        Each column is made of chosen logits and of log-sum-exps, whose gradients are a token's unembedding
        and the expected unembedding.
        """
        slope = {name: np.broadcast_to(slopes.get(name, 0.0), self.end.shape) for name in self.columns}
        by_log_sum_exp = np.zeros(len(self.normed))
        gradient = np.zeros(self.normed.shape)
        for name, (rows, tokens) in self._terms().items():
            by_logit, by_log_p = self._term_slopes(name, slope)
            distinct, column = np.unique(tokens, return_inverse=True)
            by_token = np.zeros((len(self.normed), len(distinct)), np.float32)
            np.add.at(by_token, (rows, column.reshape(rows.shape)), by_logit + by_log_p)
            gradient += by_token @ self.weights.unembedding[distinct]
            np.subtract.at(by_log_sum_exp, rows, by_log_p)
        if self.readout.vocabulary:
            expected = self.scan.expected_unembedding()
            np.add.at(by_log_sum_exp, self.end, slope["logsumexp"])
            top_tokens = self.weights.unembedding[self.columns["top1"]]
            np.add.at(gradient, self.end, slope["logit_top1"][..., None] * top_tokens)
            if "kl" in slope:
                of_kl = expected[self.end] - expected[self.end[0]]
                np.add.at(gradient, self.end, slope["kl"][..., None] * of_kl)
            gradient += by_log_sum_exp[:, None] * expected

        by_final = np.zeros_like(self.final)
        (by_final[self.distinct],) = d_norm(
            gradient.astype(np.float32), self.final[self.distinct], self.weights.final_norm
        )
        return by_final

    def _term_slopes(self, name: str, slope: Columns) -> tuple[np.ndarray, np.ndarray]:
        """[pass, term]: the derivative by each term's logit, and by its log-probability."""
        if name == "loss":
            assert self.next_tokens is not None
            by_log_p = -slope["loss"][:, self.slots.prompt_of] * self.next_tokens.weight
            return np.zeros_like(by_log_p), by_log_p
        found = self.alternatives[name]
        by_score = (slope[f"logit_{name}"] / found.counts)[:, found.prompt]
        by_logit = np.where(found.normalised, 0, by_score)
        by_log_p = np.where(found.normalised, by_score, 0)
        if self.readout.vocabulary:
            by_log_p += slope[f"p_{name}"][:, found.prompt] * np.exp(self.log_p[name])
        if name == "answer" and "logprob" in slope:
            share = np.exp(self.log_p[name] - self.columns["logprob"][:, found.prompt])
            by_log_p += slope["logprob"][:, found.prompt] * share
        return np.repeat(by_logit, found.lengths, axis=1), np.repeat(by_log_p, found.lengths, axis=1)
