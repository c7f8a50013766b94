"""Minimality: is there, for each member, a knockout after which the circuit needs it?"""

import random
from collections.abc import Iterator

import numpy as np

from gpt2np.audits.completeness import MOST_FOR_EVERY_SUBSET, every_subset
from gpt2np.audits.gap_search import GapSearch
from gpt2np.audits.guide import Guide
from gpt2np.parts.members import NOTHING, Subset
from gpt2np.running.passes import Named, Passes, Trial
from gpt2np.runs.summary import Minimality
from gpt2np.runs.units import Units
from gpt2np.runs.verdict import use_shown

MOST_SEARCHED, SEARCH_BUDGET = 3, 20  # members whose use is searched for, and the conditions for each


class MinimalityTest:
    """In one scope and under one replacement. `knockouts` has those that are tried for each tested member."""

    def __init__(self, trial: Trial, idle: Subset) -> None:
        self.trial, self.idle = trial, idle
        self.is_exhaustive = len(trial.members) <= MOST_FOR_EVERY_SUBSET
        self.knockouts: dict[int, list[Subset]] = {}

    def choose(self, count: int, guide: Guide, rng: random.Random) -> None:
        """All the members, or else those that are estimated to matter least. One idle member is enough."""
        members = self.trial.members
        tested = sorted(members.everything)
        if count < len(members):
            sizes = np.abs(guide.on_circuit(self.trial))
            weakest = sorted(rng.sample(tested, len(tested)), key=lambda member: sizes[member])
            idle = [member for member in weakest if member in self.idle]
            tested = [*idle[:1], *(member for member in weakest if member not in self.idle), *idle[1:]][
                :count
            ]
        for member in tested:
            tried = [NOTHING, members.classmates(member), members.needed_after(member)]
            if self.is_exhaustive:
                tried += every_subset(members.everything - {member})
            self.knockouts[member] = list(dict.fromkeys(tried))

    def systems(self) -> Iterator[Named]:
        for member, knockouts in self.knockouts.items():
            for knockout in knockouts:
                yield self.trial.kept(knockout)
                yield self.trial.kept(knockout | {member})

    def not_shown(self, passes: Passes, units: Units, threshold: float) -> list[int]:
        """The tested members that may have a use which no knockout has shown so far, the weakest first."""
        effects = {}
        for member, knockouts in self.knockouts.items():
            changes = [
                passes.values(self.trial.kept(K | {member})) - passes.values(self.trial.kept(K))
                for K in knockouts
            ]
            tried = [use_shown(change, units, threshold) for change in changes]
            if member not in self.idle and all(each.outcome != "holds" for each in tried):
                effects[member] = max(each.figure for each in tried)
        return sorted(effects, key=effects.__getitem__)

    def search_for_use(self, member: int, guide: Guide, seed: int) -> None:
        """Here the gap lies between the circuit with the member and the circuit without it."""
        trial, alone = self.trial, frozenset([member])
        search = GapSearch(
            guide, trial, lambda K: (trial.kept(K - alone)[1], trial.kept(K | alone)[1]), SEARCH_BUDGET, seed
        )
        search.patch(self.knockouts[member])
        search.climb()
        self.knockouts[member] = list(dict.fromkeys([*self.knockouts[member], search.ranked()[0] - alone]))

    def records(self) -> Iterator[Minimality]:
        """Their figures are filled in from the rows."""
        members = self.trial.members
        for member, knockouts in self.knockouts.items():
            names = {K: [members.name(K), members.name(K | {member})] for K in knockouts}
            fixed = {"alone": NOTHING, "without_class": members.classmates(member)}
            yield {
                **self.trial.heading,
                "node": names[NOTHING][1],
                "class": members.class_of(member) or names[NOTHING][1],
                "knockouts": {name: names[K] for name, K in fixed.items()},
                "others": [pair for K, pair in names.items() if K not in fixed.values()],
                "idle": member in self.idle,
            }
