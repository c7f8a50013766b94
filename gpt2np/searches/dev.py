"""What the dev prompts say of a circuit. They are all that the choice of a circuit can see."""

import random
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpt2np.audits.completeness import MOST_FOR_EVERY_SUBSET, every_subset, search_for_gap
from gpt2np.audits.guide import Guide
from gpt2np.engine.edits import CLEAN, Condition, Edit, full, kept
from gpt2np.engine.scorer import Scorer
from gpt2np.parts.kinds import as_members
from gpt2np.parts.members import NOTHING, AnyScope, Parts, Subset
from gpt2np.running.passes import Trial
from gpt2np.running.progress import Progress
from gpt2np.runs.figures import residual
from gpt2np.runs.thresholds import THRESHOLDS, scale_of
from gpt2np.runs.units import Units
from gpt2np.searches.candidates import Candidates
from gpt2np.searches.forecast import Forecast

# An audit passes a figure only if its whole interval is under the limit. On new prompts the figure moves, and
# its interval may be wider. So a figure on dev is given this many times its interval's upper half.
INTERVALS_OF_MARGIN = 3
LEAST_MARGIN = 0.35  # of the figure, since choosing a circuit on these prompts also flatters it
FEWEST_CONDITIONS_ANNOUNCED = 20


class Effects(NamedTuple):
    """The estimated change in the model's score if each candidate is ablated, after some knockout."""

    means: np.ndarray  # [candidate], over the prompts
    sizes: np.ndarray  # [candidate], never negative


class Dev:
    """Circuits and knockouts are subsets of the `candidates`. No condition is run twice."""

    def __init__(
        self,
        scorer: Scorer,
        units: Units,
        scope: AnyScope,
        replace: str,
        candidates: Candidates,
        progress: Progress,
        seed: int,
    ) -> None:
        self.scorer, self.units, self.scope, self.replace = scorer, units, scope, replace
        self.candidates, self.progress, self.seed = candidates, progress, seed
        self._values: dict[Condition, np.ndarray] = {}
        self._effects_in_model: dict[Subset, Effects] = {}
        self._gap_seeds = random.Random(f"gaps {seed}")

    @cached_property
    def guide(self) -> Guide:
        return Guide(self.scorer, random.Random(f"gradients {self.seed}"), self.scope.parts)

    def values(self, conditions: Sequence[Condition], what: str = "") -> np.ndarray:
        """[condition, prompt]"""
        quietly = not what or len(conditions) < FEWEST_CONDITIONS_ANNOUNCED
        self.progress.announce(len(conditions), len(self.scorer.prompts), what, quietly)
        return self.scorer.score(conditions, vocabulary=False).values

    @cached_property
    def model(self) -> np.ndarray:
        return self.values([CLEAN])[0]

    def judge(self, circuits: Sequence[Parts]) -> np.ndarray:
        """The R of each."""
        conditions = [kept(circuit, self.scope.parts, self.replace) for circuit in circuits]
        sizes = dict.fromkeys(f"{size:,}" for size in (min(map(len, circuits)), max(map(len, circuits))))
        values = self.values(conditions, f"circuits of size {' to '.join(sizes)}: ")
        return np.array([residual(self.model, D) for D in values])

    def in_model(self, knockout: Subset) -> Condition:
        return full(self.candidates.take(knockout), self.replace)

    def in_circuit(self, circuit: Subset, knockout: Subset = NOTHING) -> Condition:
        return kept(self.candidates.take(circuit - knockout), self.scope.parts, self.replace)

    def _remembered(self, conditions: Sequence[Condition]) -> np.ndarray:
        if new := [each for each in dict.fromkeys(conditions) if each not in self._values]:
            self._values |= zip(new, self.values(new), strict=True)
        return np.array([self._values[each] for each in conditions])

    @cached_property
    def scale(self) -> float:
        """The empty circuit's R, of which every limit is a share."""
        return scale_of(*self._remembered([CLEAN, self.in_circuit(NOTHING)]))

    def errors(self, circuit: Subset, knockouts: Iterable[Subset]) -> dict[Subset, np.ndarray]:
        """For each knockout, [prompt]: the model's score less the circuit's, once both have lost it."""
        listed = list(knockouts)
        values = self._remembered(
            [each for K in listed for each in (self.in_model(K), self.in_circuit(circuit, K))]
        )
        return dict(zip(listed, values[::2] - values[1::2], strict=True))

    def strain(self, knockout: Subset, errors: np.ndarray) -> float:
        """A figure and its margin, as a share of the audit's limit. At 1 or less, it should pass afresh.

        With nothing knocked out the figure is the mean error, R. Otherwise it is the gap, G.
        """
        if knockout:
            figure, interval, test = abs(errors.mean()), self.units.size_of_mean(errors), "complete"
        else:
            figure, interval, test = np.abs(errors).mean(), self.units.mean_size(errors), "faithful"
        margin = LEAST_MARGIN * figure
        if interval:
            # A few templates can agree by luck, so the spread between prompts sets a floor.
            spread = (errors if knockout else np.abs(errors)).std()
            half = max(interval[1] - figure, self.units.t * spread / len(errors) ** 0.5)
            margin = max(margin, INTERVALS_OF_MARGIN * half)
        return float((figure + margin) / (THRESHOLDS[test] * self.scale)) if self.scale else 0.0

    def trial(self, circuit: Subset) -> Trial:
        """Its members are numbered in the order of `sorted(circuit)`."""
        return Trial(as_members(self.candidates.take(circuit)), self.scope, self.replace)

    def alive(self, chosen: Subset) -> Subset:
        """Without the parts through which no path leads."""
        circuit = self.candidates.without_repeats(chosen)
        while circuit and (idle := self.trial(circuit).idle(self.scorer)):
            circuit = frozenset(part for place, part in enumerate(sorted(circuit)) if place not in idle)
        return circuit

    def worst_knockouts(self, circuit: Subset, start: Subset, budget: int) -> list[Subset]:
        """By the audit's own search for a gap, which begins at the knockout `start`."""
        if len(circuit) <= MOST_FOR_EVERY_SUBSET:
            return list(every_subset(circuit))
        self.progress.announce(budget, self.guide.prompts_a_step, "searching for a gap: ")
        parts = sorted(circuit)
        first = frozenset(place for place, part in enumerate(parts) if part in start)
        found = search_for_gap(
            self.guide, self.trial(circuit), first, budget, self._gap_seeds.getrandbits(64)
        )
        return [frozenset(parts[place] for place in knockout) for knockout in found]

    def effects_in_model(self, knockout: Subset) -> Effects:
        """R counts each prompt's error, so with nothing lost a size is the root mean square over prompts."""
        if knockout not in self._effects_in_model:
            scorer, parts, model = self.guide.scorer, self.candidates.parts, self.in_model(knockout)
            if not self.guide.has_gradient:
                effects = self._patched_alone(model)
            elif knockout:  # a gap needs only the mean. This call also estimates the knocked-out parts
                effects = scorer.part_effects(parts, self.replace, [model], self.guide.order)[1].T
            elif scorer.metric.column == "kl":  # KL is least in the model, so it has no slope there
                effects = np.zeros((len(parts), 1))
            else:
                effects = scorer.estimate(parts, self.replace)
            effects = self.candidates.apart(effects)
            self._effects_in_model[knockout] = Effects(
                effects.mean(axis=1), np.sqrt((effects**2).mean(axis=1))
            )
        return self._effects_in_model[knockout]

    def _patched_alone(self, model: Condition) -> np.ndarray:
        alone = [Edit(self.candidates.take([part]), self.replace) for part in range(len(self.candidates))]
        values = self.values([model, *(Condition(*model.edits, edit) for edit in alone)], "single effects: ")
        return values[1:] - values[0]

    def forecast(self, circuit: Subset, knockouts: Sequence[Subset], in_circuit: np.ndarray) -> Forecast:
        """Each knockout counts by how near it is to failing. `in_circuit` is from `effects_in_circuit`.

        The effects in the model lead. Those in the circuit would not do alone: parts that cancel each other
        help a circuit only together.
        """
        errors = [self.errors(circuit, [K & circuit])[K & circuit] for K in knockouts]
        strains = np.array([self.strain(K, each) for K, each in zip(knockouts, errors, strict=True)])
        weights = (strains / (strains.max() or 1)) ** 2
        means, sizes = np.transpose([self.effects_in_model(K) for K in knockouts], (1, 2, 0)) * weights
        sizes = np.maximum(np.linalg.norm(sizes, axis=1), in_circuit)
        return Forecast(weights * np.mean(errors, axis=1), -means, sizes)

    def effects_in_circuit(self, circuit: Subset, knockout: Subset) -> np.ndarray:
        """[candidate]: how far having it or not moves the mean score of the circuit, less the knockout."""
        effects = self.guide.effects(
            self.candidates.parts, self.replace, [self.in_circuit(circuit, knockout)]
        )
        return np.abs(self.candidates.apart(effects[0]))
