"""What each member of a complete circuit is for: the knockout after which the circuit needs it."""

from collections.abc import Iterable, Iterator

import numpy as np

from gpt2np.parts.members import NOTHING, Subset
from gpt2np.running.passes import Named, Passes, Trial
from gpt2np.runs.summary import Use
from gpt2np.runs.thresholds import default_thresholds
from gpt2np.runs.units import Units
from gpt2np.runs.verdict import use_shown
from gpt2np.searches.dev import Dev

STRONGEST_TRIED = 12  # members that are knocked out alone, in search of those that stand in
GROUP, MOST_GROUPS = 4, 4  # a member may stand in only once several are lost
MOST_KNOCKOUTS_MET = 6
NEARLY_AS_LARGE = 0.6  # of a member's largest effect: a smaller knockout that gives this much says more
CLEARLY_NEEDED = 2  # times the audit's threshold, which an interval must clear
MOST_PATCHED = 30


def _groups(lost: np.ndarray, gains: np.ndarray) -> list[Subset]:
    """For the members that gain the most, the losses that they gain by. `gains` is [lost member, member]."""
    groups = []
    for its_gains in gains.T[np.argsort(-np.maximum(gains, 0).sum(axis=0), kind="stable")]:
        best = np.argsort(-its_gains, kind="stable")[:GROUP]
        groups.append(frozenset(lost[best[its_gains[best] > 0]].tolist()))
    return [group for group in dict.fromkeys(groups) if len(group) > 1][:MOST_GROUPS]


def find_uses(dev: Dev, circuit: Subset, met: Iterable[Subset]) -> dict[int, Subset]:
    """For each member, the smallest knockout that nearly gives it its largest effect, by gradients.

    The members that gain the most from their knockouts come first.
    """
    members = sorted(circuit)

    def effects_after(knockouts: list[Subset]) -> np.ndarray:
        conditions = [dev.in_circuit(circuit, knockout) for knockout in knockouts]
        effects = np.abs(dev.guide.effects(dev.candidates.take(circuit), dev.replace, conditions))
        return effects * [[member not in knockout for member in members] for knockout in knockouts]

    (alone,) = effects_after([NOTHING])
    strongest = np.array(members)[np.argsort(-alone, kind="stable")[:STRONGEST_TRIED]]
    singles = [frozenset([member]) for member in strongest.tolist()]
    after_singles = effects_after(singles)
    larger = [frozenset(strongest[:GROUP].tolist()), *_groups(strongest, after_singles - alone)]
    larger += [knockout for knockout in met if knockout != circuit][:MOST_KNOCKOUTS_MET]
    knockouts = [NOTHING, *singles, *larger]
    effects = np.vstack([alone, after_singles, effects_after(larger)])  # [knockout, member]

    largest = effects.max(axis=0)
    needed = CLEARLY_NEEDED * default_thresholds(len(members))["minimal"] * dev.scale
    enough = effects >= np.maximum(NEARLY_AS_LARGE * largest, np.minimum(needed, largest))
    sizes = np.array([len(knockout) for knockout in knockouts])[:, None]
    of_the_smallest = enough & (sizes == np.where(enough, sizes, np.inf).min(axis=0))
    best = np.where(of_the_smallest, effects, -1).argmax(axis=0)
    gains = effects[best, np.arange(len(members))] - alone
    return {members[place]: knockouts[best[place]] for place in np.argsort(-gains, kind="stable")}


def use_systems(trial: Trial, uses: dict[int, Subset]) -> Iterator[Named]:
    for member, knockout in uses.items():
        yield from map(trial.kept, (frozenset([member]), knockout, knockout | {member}))


def use_records(
    passes: Passes, trial: Trial, uses: dict[int, Subset], samples: np.ndarray, units: Units, scale: float
) -> Iterator[Use]:
    """On these samples, of which the empty circuit's R is `scale`."""
    name, threshold = trial.members.name, default_thresholds(len(trial.members))["minimal"] * scale

    def change(member: int, knockout: Subset) -> np.ndarray:
        return (passes.values(trial.kept(knockout | {member})) - passes.values(trial.kept(knockout)))[samples]

    for member, knockout in uses.items():
        after = change(member, knockout)
        yield {
            "member": name(frozenset([member])),
            "knockout": name(knockout),
            "both": name(knockout | {member}),
            "alone": float(change(member, NOTHING).mean()),
            "effect": float(after.mean()),
            "interval": units.mean(after),
            "needed": bool(scale) and use_shown(after, units, threshold).outcome == "holds",
        }
