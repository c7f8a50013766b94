"""Comparing a run's saved rows and estimates with the reference, and how much rounding may explain."""

from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np

from gpt2np.circuits.edges import Edges, Graph
from gpt2np.circuits.nodes import Nodes, parse_nodes
from gpt2np.controls.labels import Labels
from gpt2np.controls.slopes import finite_difference
from gpt2np.errors import InputError, abridge
from gpt2np.families.weights import Weights
from gpt2np.model.finite import NOT_FINITE, without_overflow_warnings
from gpt2np.reference import Dense, Donor, Pass, Reference, Tokens
from gpt2np.runs.data import ResultData
from gpt2np.runs.table import Label

TOLERANCE = 1e-3
# Some passes magnify rounding past the tolerance. There the engine may be this many times as far from
# float64 as the reference in float32 is, but never further than the cap.
TIMES_ROUNDING, CAP = 10, 0.1
SMALLEST_PROBABILITY = 1e-30  # float32 runs out of digits soon after


class Outcome(NamedTuple):
    error: float  # infinite if the reference's pass overflows
    rounding: float | None = None  # if float64 was needed: how far float32 was from it, in any logit

    @property
    def tolerance(self) -> float:
        return min(CAP, max(TOLERANCE, TIMES_ROUNDING * (self.rounding or 0)))

    @property
    def holds(self) -> bool:
        return self.error <= self.tolerance


def describe_row(label: Label, sample: int) -> str:
    knockout = abridge(label.knockout.split()) if label.knockout else ""
    return f"sample {sample} of {label._replace(knockout=knockout)}"


def _differences(saved: dict[str, Any], found: dict[str, Any]) -> Iterator[float]:
    """The error of each saved column, on the scale of a logit, so probabilities are compared as logs.

    A saved top token errs by its distance from the reference's top logit, so a near-tie passes.
    """
    for name, value in saved.items():
        if name == "top1":
            yield found["logit_top1"] - found["logits"][value]
        elif name == "top1_answer":
            yield max(0, -found["lead"] if value else found["lead"])
        elif name.startswith("p_"):
            yield abs(np.log((abs(value) + SMALLEST_PROBABILITY) / (found[name] + SMALLEST_PROBABILITY)))
        elif name != "custom":  # a Python function of the logits, which no folder holds
            yield abs(value - found[name])


class Comparer:
    """Compares the rows of one file of prompts. It caches only a few donors, so go prompt by prompt."""

    def __init__(self, weights: Weights, result: ResultData) -> None:
        self.weights, self.result, self.labels = weights, result, Labels(result)
        graph = Graph.of(result.config)
        self.dense: dict[type, Dense] = {
            dtype: Dense(weights, graph, dtype) for dtype in (np.float32, np.float64)
        }
        self.pool = cache(self.labels.pool)
        self._mean = lru_cache(4)(self._new_mean)
        self.reference = lru_cache(4)(self._new_reference)
        self.tables = {
            label: table for table in result.tables.values() if table.of_passes for label in table.labels
        }

    def _new_mean(self, texts: tuple[Tokens, ...], dtype: type) -> Donor:
        return Donor(self.dense[dtype], texts)

    def _new_reference(self, sample: int, dtype: type) -> Reference:
        mean = self._mean(self.pool(sample), dtype) if self.result.references else None
        return Reference(self.dense[dtype], self.result.prompts[sample], mean)

    def row(self, label: Label, sample: int) -> Outcome:
        table, what = self.tables[label], self.labels.meaning(label)
        saved = {name: column[table.places[label], sample].item() for name, column in table.columns.items()}
        columns = cache(lambda dtype: self.reference(sample, dtype).columns(what, saved))
        return _judge(lambda dtype: float(np.max([*_differences(saved, columns(dtype))])), columns)

    def estimates(
        self, what: Pass, parts: Nodes | Edges, estimates: np.ndarray, sample: int, steps: int | None
    ) -> Outcome:
        """One prompt's estimates of some parts, against one finite difference. The error is relative."""
        metric, claimed = self.result.summary["metric"], float(np.abs(estimates).sum(dtype=np.float64))
        signs = np.where(estimates < 0, -1, 1)  # each part moves the way that raises the score: none cancel
        columns = cache(lambda dtype: self.reference(sample, dtype).columns(what))
        # A change in the score that is well above float32's rounding, and yet small.
        small = 0.05
        if metric == "prob-diff":
            small *= columns(np.float32)["p_answer"] + columns(np.float32)["p_distractor"]
        size = max(claimed, small, SMALLEST_PROBABILITY)

        def error(dtype: type) -> float:
            step = min(0.02, small / size) if dtype is np.float32 else 1e-6
            slope = finite_difference(self.reference(sample, dtype), what, parts, signs, metric, steps, step)
            return abs(claimed - slope) / size

        return _judge(error, columns)

    def saved_estimates(self, sample: int) -> Outcome:
        """Compare one prompt's estimates in a sweep's estimates.csv with a finite difference."""
        table, settings = self.result.tables["estimates"], self.result.settings
        what = Pass(self.labels.scope(settings["scopes"][0]), replacement=settings["replacements"][0])
        nodes = parse_nodes(" ".join(map(str, table.labels)))
        return self.estimates(what, nodes, table["estimate"][:, sample], sample, settings["steps"])


@without_overflow_warnings
def _judge(error: Callable[[type], float], columns: Callable[[type], dict[str, Any]]) -> Outcome:
    """Compare in float32. If that is beyond the tolerance, compare in float64, and measure the rounding."""
    try:
        if (found := error(np.float32)) <= TOLERANCE:
            return Outcome(found)
        rounding = float(np.abs(columns(np.float32)["logits"] - columns(np.float64)["logits"]).max())
        return Outcome(float(np.nan_to_num(error(np.float64), nan=np.inf, posinf=np.inf)), rounding)
    except InputError as refusal:
        if str(refusal) != NOT_FINITE:
            raise
        return Outcome(np.inf)
