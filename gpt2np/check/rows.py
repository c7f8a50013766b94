"""Faults that show within one prompt or one row of scores."""

import re
from collections.abc import Iterator

import numpy as np

from gpt2np.runs.data import Record, ResultData
from gpt2np.runs.table import ScoreTable

ROUNDING = 1e-4  # of a float32 logit, and so relative for a probability
MOST_PER_RULE = 5


def _spelt(result: ResultData, tokens: int | list[int]) -> str:
    def piece(token: int) -> bytes:
        text = result.tokens.get(token, "\0").encode()
        return re.sub(rb"\\x([89a-f][0-9a-f])", lambda part: bytes.fromhex(part[1].decode()), text)

    return b"".join(map(piece, _listed(tokens))).decode(errors="backslashreplace")


def _listed(tokens: int | list[int]) -> list[int]:
    return tokens if isinstance(tokens, list) else [tokens]


def _record_faults(result: ResultData, sample: int, record: Record) -> Iterator[str]:
    if record["sample"] != sample:
        yield f"it is numbered {record['sample']}"
    for text, ids in (("prompt", "token_ids"), ("corrupt", "corrupt_ids")):
        if text not in record:
            continue
        # A SentencePiece tokenizer, such as Llama 2's, puts a space before a text.
        if _spelt(result, record[ids][record["bos"] :]) not in (record[text], " " + record[text]):
            yield f"its {text} text is not what its {ids} spell"
    for texts, ids in (("answers", "answer_ids"), ("wrong_answers", "distractor_ids")):
        if record.get(texts, []) != [_spelt(result, tokens) for tokens in record.get(ids, [])]:
            yield f"its {texts} are not what its {ids} spell"
    length = len(record["token_ids"]) - record["bos"]
    if any(key.startswith("at_") and not 0 <= index < length for key, index in record.items()):
        yield "it names a position outside its tokens"


def prompt_faults(result: ResultData) -> Iterator[str]:
    for name, records in (("prompts.jsonl", result.prompts), ("references.jsonl", result.references)):
        for sample, record in enumerate(records):
            yield from (
                f"{name}, sample {sample}: {fault}" for fault in _record_faults(result, sample, record)
            )
    pools = result.summary["pools"]
    if pools and sorted(sample for pool in pools for sample in pool["samples"]) != list(
        range(len(result.prompts))
    ):
        yield "summary.json: the pools do not hold each prompt once"
    for number, pool in enumerate(pools):
        takers = [result.prompts[i] for i in pool["samples"]]
        references = [result.references[i] for i in pool["references"]]
        templates = {member.get("template") for member in takers + references}
        lengths = {
            len(member["token_ids"]) for member in (takers if "any_length" in pool else takers + references)
        }
        if templates != {pool["template"]} or lengths != {pool["tokens"]}:
            yield f"summary.json: pool {number} mixes templates or lengths"


Rules = Iterator[tuple[str, np.ndarray]]  # each way in which a row can be impossible, and where it is


def _differ(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.abs(first - second) > ROUNDING * np.maximum(first, second) + 1e-37


def _metric_rules(table: ScoreTable, column: dict[str, np.ndarray]) -> Rules:
    if "kl" in column:
        unedited = np.array([[label[1:3] == ("none", "full")] for label in table.labels])
        yield (
            "its KL is negative, or not zero for the model itself",
            (column["kl"] < 0) | unedited & (column["kl"] != 0),
        )
    if "loss" in column:
        yield "its loss is negative", column["loss"] < 0
    if "logprob" in column:
        yield "its logprob is above zero", column["logprob"] > ROUNDING
        if "p_answer" in column:
            p = np.exp(np.minimum(column["logprob"], 1))
            yield "its logprob is not the log of its p_answer", _differ(p, column["p_answer"])


def _rules(result: ResultData, table: ScoreTable) -> Rules:
    column = {name: values.astype(np.float64) for name, values in table.columns.items()}
    yield from _metric_rules(table, column)
    if "top1" not in column:
        return
    top1, top_logit, normaliser = table["top1"], column["logit_top1"], column["logsumexp"]
    p_top = np.exp(np.minimum(top_logit - normaliser, 1))
    yield "its top1 is not in tokens.json", ~np.isin(top1, list(result.tokens))
    yield (
        "its top token's probability is impossible",
        (p_top > 1 + ROUNDING) | (p_top * result.info["model"]["n_vocab"] < 1 - ROUNDING),
    )
    sides = {
        side: [list(map(_listed, prompt[f"{side}_ids"])) for prompt in result.prompts]
        for side in ("answer", "distractor")
        if f"{side}_ids" in result.prompts[0]
    }
    # Where a prompt has any answer or distractor of several tokens, its logit columns hold log-probabilities.
    long = np.zeros(len(result.prompts), bool)
    for ids in sides.values():
        long |= [any(len(tokens) > 1 for tokens in alternatives) for alternatives in ids]
    unclaimed, total = np.ones(top1.shape, bool), np.zeros(top1.shape)
    for side, ids in sides.items():
        p, logit = column[f"p_{side}"], column[f"logit_{side}"]
        starts = [[tokens[0] for tokens in alternatives] for alternatives in ids]
        count, first = (
            np.array([len(tokens) for tokens in starts]),
            np.array([tokens[0] for tokens in starts]),
        )
        is_top = np.array([np.isin(tops, tokens) for tops, tokens in zip(top1.T, starts, strict=True)]).T
        log_p = np.where(long, logit, logit - normaliser)
        least = count * np.exp(np.minimum(log_p, 1))  # exact for one alternative; a floor for a set
        most = np.where(count == 1, least, count * p_top)
        yield f"its p_{side} is not a probability", (p < 0) | (p > 1)
        yield (
            f"its p_{side} does not follow from its logits",
            (p < least * (1 - ROUNDING) - 1e-37) | (p > most * (1 + ROUNDING) + 1e-37),
        )
        # Of tied tokens, the one with the lowest id is top-1.
        beats_top = (logit > top_logit) | (count == 1) & (logit == top_logit) & (first < top1)
        falls_short = is_top & np.where(count == 1, logit != top_logit, p < p_top * (1 - ROUNDING))
        disagrees = np.where(long, log_p > top_logit - normaliser + ROUNDING, beats_top | falls_short)
        yield f"its top1 disagrees with its logit_{side}", disagrees
        if side == "answer" and "top1_answer" in column:
            yield from _top1_answer_rules(column["top1_answer"], top1, is_top, ids, p)
        unclaimed &= ~is_top
        total += p
    # An answer may begin a distractor, so for several tokens the two need not exclude each other.
    yield "its probabilities add up to more than 1", ~long & (total + p_top * unclaimed > 1 + ROUNDING)


def _top1_answer_rules(
    claimed: np.ndarray, top1: np.ndarray, starts_one: np.ndarray, ids: list[list[list[int]]], p: np.ndarray
) -> Rules:
    singles = [[tokens[0] for tokens in alternatives if len(tokens) == 1] for alternatives in ids]
    is_one = np.array([np.isin(tops, tokens) for tops, tokens in zip(top1.T, singles, strict=True)]).T
    # A lone answer that is likelier than not must be the likeliest at every token.
    must_be = is_one | (p > 0.5 + ROUNDING) & np.array([len(alternatives) == 1 for alternatives in ids])
    possible = np.where(claimed == 1, starts_one, (claimed == 0) & ~must_be)
    yield "its top1_answer disagrees with its top1 or its p_answer", ~possible


def score_faults(result: ResultData) -> Iterator[str]:
    for name, table in result.tables.items():
        for fault, where in _rules(result, table):
            for label, sample in np.argwhere(where)[:MOST_PER_RULE]:
                yield f"{name}.csv, sample {sample} of {table.labels[label]}: {fault}"
