"""Mending a circuit by its counterexamples, until it should pass an audit of new prompts.

The circuit gains the parts that the model relies on where the two disagree. Once they agree under every
knockout met so far, the audit's own search looks for another. When that search finds none, the circuit is
pruned as far as those knockouts allow, and searched again. To be faithful alone is the same with one
knockout, that of nothing.

Gradients only put parts in order. Whether a circuit passes is always settled by patching the dev prompts.
"""

import math
from collections.abc import Callable, Iterable

import numpy as np

from gpt2np.audits.completeness import default_budget
from gpt2np.parts.members import NOTHING, Subset
from gpt2np.runs.thresholds import default_thresholds
from gpt2np.searches.dev import Dev
from gpt2np.searches.forecast import Forecast
from gpt2np.show.common import plural

MOST_GAP_SEARCHES, MOST_PRUNINGS = 12, 2
QUICK_SEARCH = 1 / 3  # of the audit's budget. Most circuits are refuted by that much
NEW_KNOCKOUTS = 2  # remembered from one search, whose best few are much alike
WATCHED = 5  # while pruning, only this many of the worst knockouts are patched
# A step adds this share of the circuit's size, by how far the circuit is from passing. A small circuit counts
# as having the size of the third figure, or the last figure's share of the candidates.
LEAST_GROWTH, MOST_GROWTH, SMALLEST_BASE, BASE_SHARE = 0.08, 0.5, 10, 0.005
FIRST_CUT, FINEST_CUT = 0.15, 0.02  # shares of the circuit that pruning tries to drop at once
MOST_REFUSALS = 4  # of the finest cuts, after which pruning ends
LEARNED_FLATTERY = 1.25  # a learned ranking was fitted to the dev prompts, so they understate its error
SLACK = 0.05  # pruning leaves a gap this far inside its margin, for the knockouts that it cannot foresee


class Mending:
    """`chosen` parts may include some that no path leads through yet. A `circuit` never does."""

    def __init__(
        self,
        dev: Dev,
        complete: bool,
        classes: Iterable[Subset] = (),
        ranking: np.ndarray | None = None,
        within: Subset | None = None,
    ) -> None:
        """A `ranking` scores each candidate, and takes the place of the gradients.

        Only candidates `within` that set are added.
        """
        self.dev, self.complete, self.ranking = dev, complete, ranking
        self.everything = dev.candidates.members.everything
        self.within = self.everything if within is None else within
        self.knockouts = [NOTHING, self.everything, *classes] if complete else [NOTHING]
        self.circuits: dict[Subset, dict[Subset, float]] = {}  # those visited, with each knockout's strain
        self.searched: list[Subset] = []  # for a gap

    def strains(self, circuit: Subset, knockouts: Iterable[Subset]) -> dict[Subset, float]:
        """The worst first. A circuit can lose only the part of a knockout that it holds."""
        errors = self.dev.errors(circuit, dict.fromkeys(K & circuit for K in knockouts))
        flattery = 1 if self.ranking is None else LEARNED_FLATTERY
        found = {K: flattery * self.dev.strain(K, each) for K, each in errors.items()}
        return dict(sorted(found.items(), key=lambda item: -item[1]))

    def _visit(self, circuit: Subset, knockouts: Iterable[Subset] | None = None) -> dict[Subset, float]:
        knockouts = self.knockouts if knockouts is None else knockouts
        strains = self.circuits[circuit] = self.strains(circuit, knockouts)
        errors, scale = self.dev.errors(circuit, strains), self.dev.scale or 1
        figures = f"error {np.abs(errors[NOTHING]).mean() / scale:.0%}"
        if self.complete:
            figures += f", largest gap so far {max(abs(each.mean()) for each in errors.values()) / scale:.0%}"
        size = plural(len(circuit), self.dev.candidates.members.noun)
        self.dev.progress.say(f"{size}: {figures} of the empty circuit's error")
        return strains

    def _forecaster(self, circuit: Subset, knockouts: list[Subset]) -> Callable[[Subset], Forecast]:
        """For circuits near this one. The worst knockout is first."""
        if (ranking := self.ranking) is not None:
            return lambda _: Forecast(np.zeros(0), np.zeros((len(ranking), 0)), ranking)
        in_circuit = self.dev.effects_in_circuit(circuit, knockouts[0])
        return lambda near: self.dev.forecast(near, list(dict.fromkeys(knockouts)), in_circuit)

    def _grown(self, chosen: Subset, knockouts: list[Subset], growth: float, largest: int) -> Subset:
        base = max(len(chosen), SMALLEST_BASE, BASE_SHARE * len(self.everything))
        count, circuit = min(math.ceil(growth * base), largest - len(chosen)), self.dev.alive(chosen)
        forecast = self._forecaster(circuit, knockouts)(circuit)
        return chosen.union(forecast.to_add(self.within - chosen, count))

    def _refuted(self, circuit: Subset) -> bool:
        """Search for a knockout that the circuit fails, briefly and then as hard as an audit does."""
        self.searched.append(circuit)
        for share in (QUICK_SEARCH, 1):
            start = next((K for K in self.circuits[circuit] if K), NOTHING)
            found = self.dev.worst_knockouts(circuit, start, round(share * default_budget(len(circuit))))
            self.knockouts += list(self.strains(circuit, found))[:NEW_KNOCKOUTS]
            if max(self._visit(circuit).values()) > 1:
                return True
        return False

    def mend(self, chosen: Subset, largest: int) -> Subset | None:
        """Add parts until the circuit passes. None if that needs over `largest`, or too many searches."""
        while True:
            circuit = self.dev.alive(chosen)
            if max(self._visit(circuit).values()) <= 1:
                if len(self.searched) >= MOST_GAP_SEARCHES:
                    return None
                if not (self.complete and self._refuted(circuit)):
                    return chosen
            if len(chosen) >= largest:
                return None
            strains = self.circuits[circuit]
            failing = [K for K, strain in strains.items() if strain > 1][:NEW_KNOCKOUTS]
            growth = min(LEAST_GROWTH + (strains[failing[0]] - 1) / 4, MOST_GROWTH)
            chosen = self._grown(chosen, [*failing, NOTHING], growth, largest)

    def prune(self, chosen: Subset, trusted: Subset) -> Subset:
        """Drop the weakest parts while the circuit passes. `trusted` parts go only if nothing needs them."""
        circuit = self.dev.alive(chosen)
        strains = self.circuits[circuit]
        watched = list(dict.fromkeys([*list(strains)[:WATCHED], NOTHING]))
        room = max([1 - SLACK, *(strain for K, strain in strains.items() if K)])
        forecast = self._forecaster(circuit, watched)
        sizes = forecast(circuit).sizes
        needed = default_thresholds(len(circuit) or 1)["minimal"] * self.dev.scale
        untried = {part for part in circuit if part not in trusted or sizes[part] < needed}
        cut, refusals = math.ceil(FIRST_CUT * len(circuit)), 0
        while untried and refusals < MOST_REFUSALS:
            finest = math.ceil(FINEST_CUT * len(chosen))
            weakest = forecast(circuit).to_drop(untried, cut)
            smaller = self.dev.alive(chosen.difference(weakest))
            if all(strain <= (room if K else 1) for K, strain in self.strains(smaller, watched).items()):
                chosen, circuit = chosen.difference(weakest), smaller
                untried = untried.difference(weakest) & circuit
                self._visit(circuit, watched)
            elif cut > finest:
                cut = max(finest, cut // 2)
            else:
                untried, refusals = untried.difference(weakest), refusals + 1
        return chosen

    def search(self, start: Subset, trusted: Subset, largest: int) -> tuple[Subset, bool]:
        """The smallest circuit found that passes, or else the closest; and whether it passes."""
        best = self.mend(start, largest)
        if best is None:
            return self._closest(), False
        if not self.complete:
            return self.dev.alive(self.prune(best, trusted)), True
        for _ in range(MOST_PRUNINGS):
            met, pruned = len(self.knockouts), self.prune(best, trusted)
            if pruned == best:
                break
            # Pruning knew only the knockouts met so far. It is tried again only if mending meets new ones.
            mended = self.mend(pruned, len(self.dev.alive(best)) - 1)
            best = best if mended is None else mended
            if best == pruned or len(self.knockouts) == met:
                break
            self._visit(self.dev.alive(best))
        return self.dev.alive(best), True

    def _closest(self) -> Subset:
        """A circuit may look too good until it has met the later knockouts, and a search of its own."""
        judged: set[Subset] = set()
        while True:
            best = min(self.circuits, key=lambda each: (not each, max(self.circuits[each].values())))
            if best not in judged:
                self.circuits[best] = self.strains(best, self.knockouts)
                judged.add(best)
            elif self.complete and best not in self.searched and len(self.searched) < MOST_GAP_SEARCHES:
                self._refuted(best)
            else:
                return best

    def resize(self, chosen: Subset, size: int) -> Subset:
        """Grow or prune to exactly this size, in steps, with the gradients taken afresh at each."""
        self._visit(chosen)
        while len(chosen) != size:
            if len(chosen) < size:
                chosen = self._grown(chosen, [NOTHING], MOST_GROWTH, size)
            else:
                count = len(chosen) - max(size, int(len(chosen) / (1 + MOST_GROWTH)))
                forecast = self._forecaster(chosen, [NOTHING])(chosen)
                chosen = chosen.difference(forecast.to_drop(chosen, count))
            self._visit(chosen)
        return chosen

    def widest_gap(self, circuit: Subset) -> Subset:
        """Of the knockouts met, the one with the largest gap in a circuit that was visited."""
        tried = dict.fromkeys([*self.circuits[circuit], *(K & circuit for K in self.knockouts[-2:])])
        errors = self.dev.errors(circuit, tried)
        return max(errors, key=lambda knockout: abs(errors[knockout].mean()))
