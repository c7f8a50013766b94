"""The metrics, which give a pass its score. A new one is a `Metric` in the table below."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np

from gpt2np.errors import InputError

Columns = dict[str, np.ndarray]  # as in scores.csv, each [condition, prompt]
Slopes = Mapping[str, np.ndarray | float]  # the derivative of D by each column that it reads


@dataclass(frozen=True)
class Metric:
    """D, the score of one pass, as a formula in the columns of scores.csv."""

    name: str
    words: str
    formula: Callable[[Columns], np.ndarray]
    gradient: Callable[[Columns], Slopes] | None
    needs: tuple[str, ...] = ()  # fields of a prompt: "answer", "distractor"
    higher_is_better: bool = True
    where: str = "at the last token"  # follows `words` in a sentence
    column: str | None = None  # one that the readout adds for this metric alone
    of_logits: Callable[[np.ndarray, Any], float] | None = None  # fills `column` from END logits and a prompt
    in_logits: bool = False  # it is linear in a few logits, so the rest need not be unembedded
    plain_ratio: bool = False  # zero means no preference, so F(circuit) / F(model) says something
    wins_by: str = "logit"  # the answer beats the distractor in the "logit" columns, or in the "p" ones

    def value(self, columns: Mapping[str, np.ndarray]) -> np.ndarray:
        """D, in float64."""
        return self.formula({name: column.astype(np.float64) for name, column in columns.items()})


def logit_difference(columns: Columns) -> np.ndarray:
    return columns["logit_answer"] - columns["logit_distractor"]


def d_logit_difference(columns: Columns) -> Slopes:
    return {"logit_answer": 1, "logit_distractor": -1}


def probability_difference(columns: Columns) -> np.ndarray:
    return columns["p_answer"] - columns["p_distractor"]


def d_probability_difference(columns: Columns) -> Slopes:
    return {"p_answer": 1, "p_distractor": -1}


LOGIT_DIFF = Metric(
    "logit-diff",
    "logit difference",
    logit_difference,
    d_logit_difference,
    needs=("answer", "distractor"),
    in_logits=True,
    plain_ratio=True,
)
PROB_DIFF = Metric(
    "prob-diff",
    "probability difference",
    probability_difference,
    d_probability_difference,
    needs=("answer", "distractor"),
    plain_ratio=True,
    wins_by="p",
)


def _d_column(name: str, columns: Columns) -> Slopes:
    return {name: 1}


def _column(name: str, words: str, **fields: Any) -> Metric:
    """A metric that is a column of its own, which the readout fills."""
    return Metric(name, words, itemgetter(name), partial(_d_column, name), column=name, **fields)


LOGPROB = _column("logprob", "log-probability of the answer", needs=("answer",))
KL = _column("kl", "KL from the full model", higher_is_better=False)
LOSS = _column("loss", "next-token loss", higher_is_better=False, where="over each text")
CUSTOM = Metric("custom", "custom metric", itemgetter("custom"), None, column="custom", plain_ratio=True)


METRICS = {metric.name: metric for metric in (LOGIT_DIFF, PROB_DIFF, LOGPROB, KL, LOSS)}
MetricChoice = str | Metric | Callable[[np.ndarray, Any], float]  # the last takes END logits and a prompt


def choose_metric(choice: MetricChoice) -> Metric:
    if isinstance(choice, Metric):
        return choice
    if callable(choice):
        return replace(CUSTOM, of_logits=choice)
    if choice not in METRICS:
        raise InputError(f"{choice!r} is not a metric; use {', '.join(METRICS)} or, in Python, a function")
    return METRICS[choice]


def recorded_metric(name: str) -> Metric:
    """The metric of a finished run. A user's function is gone by then, but its column is there."""
    return CUSTOM if name == CUSTOM.name else choose_metric(name)
