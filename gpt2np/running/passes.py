"""The passes of one analysis: each condition is run once, under as many labels as ask for it."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from gpt2np.engine.controls import Controls
from gpt2np.engine.edits import CLEAN, CORRUPT, Condition, full, kept
from gpt2np.engine.scorer import Scorer
from gpt2np.engine.slots import Slots
from gpt2np.metrics import Columns
from gpt2np.parts.members import NOTHING, AnyScope, Members, Parts, Subset
from gpt2np.runs.data import Record
from gpt2np.runs.summary import TrialHeading
from gpt2np.runs.table import Label, ScoreTable

Named = tuple[Label, Condition]


@dataclass(frozen=True)
class Trial:
    """A circuit in one scope under one replacement, and the systems that can be made of it."""

    members: Members
    scope: AnyScope
    replace: str

    @property
    def heading(self) -> TrialHeading:
        return {"scope": self.scope.name, "replace": self.replace}

    @property
    def replaced(self) -> Parts:
        return self.scope.parts

    def full(self, knockout: Subset = NOTHING) -> Named:
        r"""M\K"""
        if not knockout:
            return Label(self.scope.name, "none", "full"), CLEAN
        label = Label(self.scope.name, self.replace, "full", self.members.name(knockout))
        return label, full(self.members.take(knockout), self.replace)

    def kept(self, knockout: Subset = NOTHING) -> Named:
        r"""C\K"""
        label = Label(self.scope.name, self.replace, "kept", self.members.name(knockout))
        return label, kept(self.members.parts, self.replaced, self.replace, self.members.take(knockout))

    def empty(self) -> Named:
        return self.kept(self.members.everything)

    def rival(self, name: str, parts: Parts) -> Named:
        """Another circuit, kept in the same way."""
        if len(parts) == self.members.shared(parts) == len(self.members):
            parts = self.members.parts  # the same passes, so an exact tie
        label = Label(self.scope.name, self.replace, "kept", circuit=name)
        return label, kept(parts, self.replaced, self.replace)

    def idle(self, scorer: Scorer) -> Subset:
        """The members that can have no effect on these prompts' scores."""
        slots = Slots(scorer.prompts)
        scored = np.arange(len(slots)) >= slots.ends[slots.prompt_of]
        if scorer.metric.column == "loss":  # every token but the last predicts one
            scored = ~scored
        return self.members.idle(self.replaced, self.replace, slots, scored, scorer.model.config)

    def corrupt(self) -> Named:
        return Label(self.scope.name, "none", "corrupt"), CORRUPT


class Passes:
    def __init__(
        self, scorer: Scorer, vocabulary: bool = True, allow_missing: bool = False, also: Sequence[str] = ()
    ) -> None:
        self.scorer, self.vocabulary, self.allow_missing, self.also = scorer, vocabulary, allow_missing, also
        self.metric = scorer.metric
        self.conditions: dict[Label, Condition] = {}
        self._columns: dict[Condition, Columns] = {}
        self._values: dict[Condition, np.ndarray] = {}

    def run(self, wanted: Iterable[Named], controls: Controls | None = None) -> list[Record]:
        """Run the conditions that have not been run yet. Returns the controls' records."""
        named = dict(wanted)
        self.conditions |= named
        new = [condition for condition in dict.fromkeys(named.values()) if condition not in self._columns]
        if not new:
            return []
        scores = self.scorer.score(new, self.vocabulary, controls, self.allow_missing, self.also)
        for index, (condition, values) in enumerate(zip(new, scores.values, strict=True)):
            self._columns[condition] = {name: column[index] for name, column in scores.columns.items()}
            self._values[condition] = values
        return scores.controls

    def values(self, system: Named) -> np.ndarray:
        """[prompt]: the metric, D."""
        return self._values[system[1]]

    def column(self, system: Named, name: str) -> np.ndarray:
        """[prompt]"""
        return self._columns[system[1]][name]

    def top1(self, system: Named, samples: np.ndarray) -> int | None:
        """On how many prompts an answer is the likeliest at every token, if they have answers."""
        columns, prompts = self._columns[system[1]], self.scorer.prompts
        if "top1_answer" in columns:
            return int(columns["top1_answer"][samples].sum())
        if not prompts[0].answers:
            return None
        tops = columns["top1"].tolist()
        return sum(tops[sample] in prompts[sample].answers for sample in samples.tolist())

    def wins(self, system: Named, samples: np.ndarray) -> int | None:
        """On how many prompts the answer beats the distractor, if they have one."""
        if not self.scorer.prompts[0].distractors:
            return None
        columns, kind = self._columns[system[1]], self.metric.wins_by
        return int((columns[f"{kind}_answer"] > columns[f"{kind}_distractor"])[samples].sum())

    def table(self, labels: Iterable[Label]) -> ScoreTable:
        labels = list(labels)
        rows = [self._columns[self.conditions[label]] for label in labels]
        return ScoreTable(labels, {name: np.stack([row[name] for row in rows]) for name in rows[0]})

    def tables(
        self, rivals: str, compared: Collection[str] = (), missing: Collection[Label] = ()
    ) -> dict[str, ScoreTable]:
        """The run's own circuit in "scores", those `compared` in "comparison", and the rest in `rivals`."""
        table_of = {"": "scores"} | dict.fromkeys(compared, "comparison")
        labels: dict[str, list[Label]] = {}
        for label in self.conditions:
            table = "missing" if label in missing else table_of.get(label.circuit, rivals)
            labels.setdefault(table, []).append(label)
        return {name: self.table(found) for name, found in labels.items()}
