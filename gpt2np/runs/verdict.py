"""Whether a claim holds: each test's deciding figure, with its interval, against a threshold."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gpt2np.runs.data import ResultData
from gpt2np.runs.summary import Faithfulness, Interval, Minimality, Outcome, Rival, TrialHeading, Verdict
from gpt2np.runs.thresholds import at_least, at_most, scale_of
from gpt2np.runs.units import Units

TESTS = ("faithful", "complete", "minimal", "better than chance")
DECIDING = ("faithful", "complete")  # the other two only qualify the claim
WORST_FIRST: list[Outcome] = ["fails", "not shown", "undecided", "not refuted", "holds"]
FEWEST_RIVALS = 20


class Judged(NamedTuple):
    """One figure, held to a threshold."""

    outcome: Outcome
    figure: float
    interval: Interval | None
    at: str | None = None  # the knockout or the member that it is of


def in_trial[InTrial: TrialHeading](records: Iterable[InTrial], trial: TrialHeading) -> list[InTrial]:
    return [
        each for each in records if (each["scope"], each["replace"]) == (trial["scope"], trial["replace"])
    ]


def empty_residual(result: ResultData, trial: TrialHeading) -> float:
    return scale_of(
        result.system(trial, "full"), result.system(trial, "kept", result.summary["whole_circuit"])
    )


def circuit_members(result: ResultData) -> int:
    return result.summary["edges"]["count"] if "edges" in result.summary else len(result.summary["circuit"])


def worst_gap(gaps: Iterable[tuple[str, float, Interval | None]], threshold: float) -> Judged:
    """From each knockout, its G and its interval. A smaller gap with a wider interval may be the worst."""
    judged = [
        Judged(at_most(G, interval, threshold), G, interval, knockout) for knockout, G, interval in gaps
    ]
    return min(judged, key=lambda each: (WORST_FIRST.index(each.outcome), -each.figure))


def use_shown(change: np.ndarray, units: Units, threshold: float) -> Judged:
    """Whether losing a member, which changes each prompt's score by so much, shows it to be needed."""
    size, interval = abs(float(change.mean())), units.size_of_mean(change)
    return Judged(at_least(size, interval, threshold), size, interval)


def judge_member(result: ResultData, member: Minimality, units: Units) -> None:
    """Fill in a member's effects and its outcome, from the knockouts that were tried for it."""
    threshold = result.settings["thresholds"]["minimal"] * empty_residual(result, member)
    changes = {
        before: result.system(member, "kept", after) - result.system(member, "kept", before)
        for before, after in (*member["knockouts"].values(), *member["others"])
    }
    tried = {knockout: use_shown(change, units, threshold) for knockout, change in changes.items()}
    showing = [knockout for knockout in tried if tried[knockout].outcome == "holds"]
    best = max(showing or tried, key=lambda knockout: tried[knockout].figure)
    best = member.get("knockout", best)  # a stored run keeps the one that it recorded
    alone, without_class = (changes[member["knockouts"][name][0]] for name in ("alone", "without_class"))
    member["alone"], member["without_class"] = float(alone.mean()), float(without_class.mean())
    member["effect"], member["knockout"] = tried[best].figure, best
    member["intervals"] = {
        "alone": units.mean(alone),
        "without_class": units.mean(without_class),
        "effect": tried[best].interval,
    }
    every_subset = len(tried) == 2 ** (circuit_members(result) - 1)
    if not threshold:
        member["outcome"] = "undecided"
    elif member["idle"]:
        member["outcome"] = "fails"
    elif showing:
        member["outcome"] = "holds"
    elif every_subset:
        member["outcome"] = (
            "fails" if all(each.outcome == "fails" for each in tried.values()) else "undecided"
        )
    else:
        unsure = tried[best].interval is None and tried[best].outcome == "undecided"
        member["outcome"] = "undecided" if unsure else "not shown"


def weakest_first(result: ResultData, trial: TrialHeading) -> list[Minimality]:
    """The one order of the members, for the verdict, its tables and its charts."""
    members = in_trial(result.summary["minimality"], trial)
    return sorted(members, key=lambda member: (WORST_FIRST.index(member["outcome"]), member["effect"]))


def unpatched_members(result: ResultData, trial: TrialHeading) -> int:
    """How many members minimality did not knock out one by one."""
    names = [member["node"] for member in in_trial(result.summary["minimality"], trial)]
    # Format 2 also patched all that a node sends, as one member.
    return circuit_members(result) - sum(not name.endswith("->*") and " " not in name for name in names)


def distinct_rivals(result: ResultData, trial: TrialHeading) -> list[Rival]:
    """Format 1 could draw a circuit twice, or from outside the scope."""
    spelt = result.summary.get("circuits", {})
    distinct = {
        frozenset(spelt.get(rival["name"], rival["name"]).split()): rival
        for ranking in in_trial(result.summary.get("random", ()), trial)
        for rival in ranking["circuits"]
        if rival["name"] not in result.settings.get("rivals_outside_scope", {}).get(trial["scope"], ())
    }
    return list(distinct.values())


class _Judge:
    """The verdicts of one scope and replacement."""

    def __init__(self, result: ResultData, record: Faithfulness) -> None:
        self.result, self.record, self.shares = result, record, result.settings["thresholds"]
        self.scale = empty_residual(result, record)

    def _verdict(self, test: str, judged: Judged, threshold: float | None) -> Verdict:
        return {
            "test": test,
            "scope": self.record["scope"],
            "replace": self.record["replace"],
            "outcome": judged.outcome if self.scale else "undecided",
            "figure": judged.figure,
            "interval": judged.interval,
            "threshold": threshold if self.scale else None,
            "at": judged.at,
        }

    def faithful(self) -> Verdict:
        R, interval = self.record["R"], self.record["intervals"]["R"]
        threshold = self.shares["faithful"] * self.scale
        return self._verdict("faithful", Judged(at_most(R, interval, threshold), R, interval), threshold)

    def complete(self) -> Verdict:
        gaps = next(r for r in in_trial(self.result.summary["completeness"], self.record) if r["by"] is None)
        threshold = self.shares["complete"] * self.scale
        worst = worst_gap(
            [(each["knockout"], each["G"], each["interval"]) for each in gaps["knockouts"]], threshold
        )
        if worst.outcome == "holds" and not gaps["exhaustive"]:
            worst = worst._replace(outcome="not refuted")
        return self._verdict("complete", worst, threshold)

    def minimal(self) -> Verdict:
        weakest = weakest_first(self.result, self.record)[0]
        outcome = weakest["outcome"]
        if outcome != "fails" and unpatched_members(self.result, self.record):
            outcome = "not shown"
        judged = Judged(outcome, weakest["effect"], weakest["intervals"]["effect"], weakest["node"])
        return self._verdict("minimal", judged, self.shares["minimal"] * self.scale)

    def better_than_chance(self) -> Verdict:
        """The interval runs from the rivals that are surely beaten to those that may be. A tie is no win."""
        rivals = distinct_rivals(self.result, self.record)
        beaten = sum(rival["R"] > self.record["R"] for rival in rivals)
        leads = [rival["interval"] for rival in rivals if rival["interval"]]
        interval: Interval | None = None
        if leads:
            interval = [sum(low > 0 for low, _ in leads), sum(high > 0 for _, high in leads)]
        if len(rivals) < FEWEST_RIVALS:
            return self._verdict("better than chance", Judged("undecided", beaten, interval), None)
        to_beat = max(1, math.ceil(round(self.shares["chance"] * len(rivals), 9)))
        judged = Judged(at_least(beaten, interval, to_beat), beaten, interval)
        return self._verdict("better than chance", judged, to_beat)

    def verdicts(self) -> Iterator[Verdict]:
        yield self.faithful()
        if self.record["replace"] not in self.result.settings["tested_under"]:
            return
        if self.result.summary.get("completeness"):
            yield self.complete()
        if self.result.summary.get("minimality"):
            yield self.minimal()
        if "random" in self.result.settings["tests"]:
            yield self.better_than_chance()


def verdicts(result: ResultData) -> list[Verdict]:
    """One for each test that was run, in each scope and under each replacement. Intervals come first."""
    whole = [record for record in result.summary["faithfulness"] if record["by"] is None]
    found = [verdict for record in whole for verdict in _Judge(result, record).verdicts()]
    return sorted(found, key=lambda verdict: TESTS.index(verdict["test"]))


def claim_outcome(found: Sequence[Verdict]) -> Outcome:
    """From the verdicts of one scope and replacement."""
    outcomes = {verdict["outcome"] for verdict in found if verdict["test"] in DECIDING}
    if "fails" in outcomes:
        return "fails"
    return "undecided" if "undecided" in outcomes else "holds"
