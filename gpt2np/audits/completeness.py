r"""Completeness: do the model and the circuit still agree when both lose the same members K?"""

from collections.abc import Iterable, Iterator
from itertools import combinations
from typing import NamedTuple

from gpt2np.audits.gap_search import GapSearch
from gpt2np.audits.guide import Guide
from gpt2np.engine.requirements import require_within_limits
from gpt2np.parts.members import NOTHING, Members, Subset
from gpt2np.running.groups import Group
from gpt2np.running.passes import Named, Passes, Trial
from gpt2np.runs.summary import Completeness, Gap, Knockout

MOST_FOR_EVERY_SUBSET = 6
# With no budget given:
MOST_CLASSES, SEARCH_BUDGET = 16, 180
LARGE_CIRCUIT, MOST_TIMES_LONGER = 50, 4  # beyond this many members, the budget grows as their cube root

Knockouts = dict[Subset, str]  # each K, and how it was chosen


class KnockoutPlan(NamedTuple):
    fixed: Knockouts
    search_budget: int = 0


def pairs(trial: Trial, knockouts: Iterable[Subset]) -> Iterator[Named]:
    for knockout in knockouts:
        yield trial.full(knockout)
        yield trial.kept(knockout)


def every_subset(members: Iterable[int]) -> Iterator[Subset]:
    listed = sorted(members)
    return (frozenset(K) for count in range(len(listed) + 1) for K in combinations(listed, count))


def default_budget(members: int) -> int:
    return round(SEARCH_BUDGET * min(MOST_TIMES_LONGER, max(1, (members / LARGE_CIRCUIT) ** (1 / 3))))


def plan_knockouts(members: Members, budget: int | None) -> KnockoutPlan:
    """For one scope and replacement. The budget is in conditions, and a knockout costs two."""
    cost_of_all = 2 * (2 ** len(members) - 1)
    if len(members) <= MOST_FOR_EVERY_SUBSET or (budget or 0) >= cost_of_all:
        require_within_limits(cost_of_all, 1)  # before they are listed
        return KnockoutPlan(dict.fromkeys(every_subset(members.everything), "subset"))
    classes = list(members.classes.values())[: MOST_CLASSES if budget is None else budget // 4]
    search_budget = default_budget(len(members)) if budget is None else budget - 2 * len(classes)
    # Faithfulness runs both systems with nothing and with everything knocked out, so those two are free.
    fixed = {NOTHING: "none", members.everything: "all"} | dict.fromkeys(classes, "class")
    return KnockoutPlan(fixed, search_budget)


def search_for_gap(guide: Guide, trial: Trial, start: Subset, budget: int, seed: int) -> list[Subset]:
    """The knockouts that are worth patching on every prompt. `start` is the best that is known so far."""
    search = GapSearch(guide, trial, lambda K: (trial.full(K)[1], trial.kept(K)[1]), budget, seed)
    search.patch([start])
    search.drift()
    search.climb()
    # A small circuit's leaders are so close that the search's few prompts cannot tell them apart.
    return search.ranked()[: 5 if len(trial.members) <= LARGE_CIRCUIT else 1]


def incompleteness(passes: Passes, trial: Trial, knockout: Subset, group: Group) -> Gap:
    model, circuit = trial.full(knockout), trial.kept(knockout)
    F_model, F_circuit = (float(passes.values(system)[group.samples].mean()) for system in (model, circuit))
    return {
        "full": F_model,
        "kept": F_circuit,
        "G": abs(F_model - F_circuit),
        "top1_full": passes.top1(model, group.samples),
        "top1_kept": passes.top1(circuit, group.samples),
    }


def completeness(passes: Passes, trial: Trial, knockouts: Knockouts, group: Group) -> Completeness:
    records: list[Knockout] = [
        {"knockout": trial.members.name(K), "how": how, **incompleteness(passes, trial, K, group)}
        for K, how in knockouts.items()
    ]
    largest = max(records, key=lambda record: record["G"])
    return {
        **trial.heading,
        **group.heading,
        "exhaustive": len(knockouts) == 2 ** len(trial.members),
        "G": largest["G"],
        "largest": largest["knockout"],
        "knockouts": records,
    }
