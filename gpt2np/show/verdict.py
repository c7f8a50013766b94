"""The verdict in words: one sentence, the grid, and then what a reader needs to know to act on them."""

from collections.abc import Iterator
from functools import partial

from gpt2np.runs.data import ResultData
from gpt2np.runs.folder import KNOCKOUT_FILE
from gpt2np.runs.summary import Faithfulness, Interval, TrialHeading, Verdict
from gpt2np.runs.units import FEWEST_UNITS
from gpt2np.runs.verdict import (
    DECIDING,
    FEWEST_RIVALS,
    TESTS,
    circuit_members,
    distinct_rivals,
    empty_residual,
    in_trial,
    unpatched_members,
    weakest_first,
)
from gpt2np.show.common import (
    circuit_size,
    estimate,
    interval_note,
    label,
    listed,
    number,
    overall,
    percent,
    plural,
    under,
)
from gpt2np.show.layout import Block, Conclusion, Grid, GridRow, Ruling

MOST_NODES_NAMED = 6
MOST_KNOCKED_OUT_NAMED = 12
SLIGHT = 0.02  # of the gap that is allowed
PICKED = "picked as the largest, so biased upward"
STANDING = {
    ("faithful", "holds"): "faithful",
    ("faithful", "fails"): "not faithful",
    ("faithful", "undecided"): "faithfulness undecided",
    ("complete", "holds"): "complete",
    ("complete", "fails"): "not complete",
    ("complete", "undecided"): "completeness undecided",
    ("complete", "not refuted"): "completeness not refuted",
}
FIGURE_NAMES = {
    "faithful": "mean error per prompt",
    "complete": "gap after a knockout",
    "minimal": "weakest member's effect",
    "better than chance": "random circuits beaten",
}
MOST_DIGITS = 8


def class_knockouts(result: ResultData) -> dict[str, str]:
    """Each class's name, by the knockout that takes it out."""
    return {each["knockout"]: each["name"] for each in result.summary.get("classes", ())}


def knockout_name(result: ResultData, knockout: str, most: int = 3) -> str:
    """A class by its name, a few members by theirs, and more by their number."""
    if (name := class_knockouts(result).get(knockout)) is not None:
        return f"the class {name!r}"
    members = result.members(knockout)
    if len(members) > most:
        return plural(len(members), "member")
    return listed(members) if members else "nothing"


def _verdicts(result: ResultData, trial: TrialHeading) -> dict[str, Verdict]:
    return {verdict["test"]: verdict for verdict in in_trial(result.summary["verdict"], trial)}


def _figures(result: ResultData) -> Faithfulness:
    return overall(in_trial(result.summary["faithfulness"], result.summary["claim"]))[0]


def _what_the_empty_circuit_keeps(result: ResultData) -> str:
    systems, words = _figures(result)["systems"], result.metric.words
    model, empty = systems["full"]["F"], systems["empty"]["F"]
    if not empty_residual(result, result.summary["claim"]):
        return "scores just as the model does, so there is nothing to explain"
    kept = f"has a mean {words} of {number(empty)} against the model's {number(model)}"
    if _figures(result)["ratio"] is not None and 0 <= empty / model <= 1:
        kept = f"keeps {percent(empty / model)} of the model's {words}"
    right = systems["empty"]["top1"] if systems["empty"]["wins"] is None else systems["empty"]["wins"]
    return kept if right is None else f"{kept} and gets {right:,} of {len(result.prompts):,} prompts right"


def claim_sentence(result: ResultData) -> Conclusion:
    claim, verdicts = result.summary["claim"], _verdicts(result, result.summary["claim"])
    standing = [
        STANDING[test, verdicts[test]["outcome"]] if test in verdicts else "completeness not tested"
        for test in DECIDING
    ]
    nodes = [entry["node"] for entry in result.summary["circuit"]]
    circuit = f"{'circuit A,' if 'others' in result.summary else 'a circuit'} of {circuit_size(result)}"
    if 0 < len(nodes) <= MOST_NODES_NAMED:
        circuit += f" ({', '.join(nodes)})"
    if "about" in result.summary:
        circuit += f" as an account of {result.summary['about']['task']}"
    outcome = "is undecided" if claim["outcome"] == "undecided" else claim["outcome"]
    return Conclusion(
        f"The claim {outcome} ({'; '.join(standing)})",
        f"for {circuit}, under {claim['replace']} ablation in the scope {label(claim['scope'], 80)!r}, where "
        f"the empty circuit {_what_the_empty_circuit_keeps(result)}.",
    )


def beside_limit(figure: float, interval: Interval | None, limit: float | None) -> tuple[str, str]:
    """Both as text, with enough digits that neither seems to touch the other unless it does."""
    ends = [end for end in interval or [figure] if end != limit]
    digits = 3
    while digits < MOST_DIGITS and any(number(end, digits) == number(limit, digits) for end in ends):
        digits += 1
    return estimate(figure, interval, partial(number, digits=digits)), number(limit, digits)


def _counts_rivals(result: ResultData) -> bool:
    """Format 2 held the claim's error to one rival's."""
    return result.settings.get("written_as") != 2


def _ruling(result: ResultData, verdict: Verdict) -> Ruling:
    test, outcome, threshold = verdict["test"], verdict["outcome"], verdict["threshold"]
    if test == "better than chance" and _counts_rivals(result):
        rivals = len(distinct_rivals(result, verdict))
        beaten = f"{estimate(verdict['figure'], verdict['interval'])} of {rivals}"
        if rivals < FEWEST_RIVALS:
            return Ruling(outcome, beaten, f"needs {FEWEST_RIVALS} rivals")
        return Ruling(outcome, beaten, "no limit" if threshold is None else f"needs {threshold}")
    figure, limit = beside_limit(verdict["figure"], verdict["interval"], threshold)
    side = "needs" if test == "minimal" else "limit"
    return Ruling(outcome, figure, "no limit" if threshold is None else f"{side} {limit}")


def grids(result: ResultData) -> Iterator[Grid]:
    """Each test under each replacement, with its figure, limit and outcome: one grid for each scope.

    The claim's replacement comes first.
    """
    claim, scopes = result.summary["claim"], result.settings["scopes"]
    replacements = sorted(result.settings["replacements"], key=lambda name: name != claim["replace"])
    found = {(each["scope"], each["test"], each["replace"]): each for each in result.summary["verdict"]}
    for scope in scopes:
        header = [f"scope {label(scope, 19)}" if len(scopes) > 1 else "test"]
        for name in replacements:
            is_claim = (scope, name) == (claim["scope"], claim["replace"])
            header.append(f"{name} (the claim)" if is_claim else name)
        rows = []
        for test in TESTS:
            verdicts = [found.get((scope, test, name)) for name in replacements]
            rulings = [_ruling(result, each) if each else Ruling("not tested") for each in verdicts]
            figure_name = FIGURE_NAMES[test]
            if test == "better than chance" and not _counts_rivals(result):
                figure_name = FIGURE_NAMES["faithful"]
            rows.append(GridRow(test.capitalize(), figure_name, rulings))
        yield Grid(header, rows)


def _notices(result: ResultData) -> Iterator[str]:
    yield from result.settings.get("notices", ())
    if chosen_on := result.settings.get("chosen_on"):
        yield (
            f"The circuit was chosen on {chosen_on:,} of these {len(result.prompts):,} prompts, so the "
            "figures flatter it. Audit it on new prompts."
        )


def _the_gap(result: ResultData) -> Iterator[str]:
    verdict = _verdicts(result, result.summary["claim"]).get("complete")
    if verdict is None or verdict["threshold"] is None:
        return
    (record,) = overall(in_trial(result.summary["completeness"], verdict))
    gap = next(each for each in record["knockouts"] if each["knockout"] == verdict["at"])
    what = knockout_name(result, gap["knockout"], MOST_KNOCKED_OUT_NAMED)
    if KNOCKOUT_FILE in result.extras and len(result.members(gap["knockout"])) > MOST_KNOCKED_OUT_NAMED:
        what += f" (listed in {KNOCKOUT_FILE})"
    opening = f"After knocking out {what}" if gap["knockout"] else "With nothing knocked out"
    sentences = [f"{opening}, the model scores {number(gap['full'])} and the circuit {number(gap['kept'])}."]
    if record["exhaustive"]:
        sentences.append(
            "Every subset was tried, and this gap was picked as the worst, so it is biased upward."
        )
    else:
        sentences.append(
            "Picked as the worst found, this gap is biased upward; yet it is only a lower bound on the "
            "largest, since a search can miss a knockout."
        )
        if result.metric.gradient is None:
            sentences.append("This metric has no gradient, so the search chose at random, and is far weaker.")
    yield " ".join(sentences)


def _what_is_missing(result: ResultData) -> Iterator[str]:
    if not (missing := result.summary.get("missing")) or not missing["parts"]:
        return
    parts = sorted(missing["parts"], key=lambda part: -abs(part["effect"]))
    effects = ", ".join(f"{part['part']} by {estimate(part['effect'], part['interval'])}" for part in parts)
    when = "under that knockout" if missing["knockout"] else "with nothing knocked out"
    found = "the model relies on parts outside the circuit. Ablating one of them changes its mean score"
    if abs(parts[0]["effect"]) < SLIGHT * (_verdicts(result, missing)["complete"]["threshold"] or 0):
        found = (
            "no single part outside the circuit was found to matter much. These change the model's score most"
        )
    yield f"What is missing: {when}, {found}: {effects}."


def _the_members(result: ResultData) -> Iterator[str]:
    verdict = _verdicts(result, result.summary["claim"]).get("minimal")
    if verdict is None or verdict["threshold"] is None or verdict["outcome"] == "holds":
        return
    if result.settings.get("written_as") == 2:  # its outcome came from another rule than its members' do
        yield f"The weakest member tested is {verdict['at']}."
        return
    members = weakest_first(result, verdict)
    counts = []
    for words, is_one in (
        ("shown to be needed", lambda member: member["outcome"] == "holds"),
        ("with no path by which to matter", lambda member: member["idle"]),
        ("not needed under any knockout", lambda member: member["outcome"] == "fails" and not member["idle"]),
        ("undecided", lambda member: member["outcome"] == "undecided"),
        ("not shown to be needed by the knockouts tried", lambda member: member["outcome"] == "not shown"),
    ):
        if count := sum(map(is_one, members)):
            counts.append(f"{count:,} {words}")
    if unpatched := unpatched_members(result, verdict):
        counts.append(f"{unpatched:,} not tested (--members tests more)")
    weakest = "weakest tested" if unpatched else "weakest"
    yield (
        f"Of {plural(circuit_members(result), 'member')}: {'; '.join(counts)}. The {weakest} is "
        f"{verdict['at']}."
    )


def _other_conclusions(result: ResultData) -> Iterator[str]:
    """Where another replacement or scope decides a test that the claim's does not decide in that way."""
    claimed = _verdicts(result, result.summary["claim"])
    elsewhere: dict[str, list[Verdict]] = {}
    for verdict in result.summary["verdict"]:
        if verdict["test"] in DECIDING and verdict["outcome"] != "undecided":
            ours = claimed[verdict["test"]]["outcome"]
            if ours == "undecided" or (ours == "fails") != (verdict["outcome"] == "fails"):
                elsewhere.setdefault(STANDING[verdict["test"], verdict["outcome"]], []).append(verdict)
    if elsewhere:
        found = "; ".join(f"{standing} {under(result, trials)}" for standing, trials in elsewhere.items())
        yield f"Another claim would conclude otherwise: {found}."


def _small_print(result: ResultData) -> str:
    systems = _figures(result)["systems"]
    before, after = (number(systems[system]["F"]) for system in ("full", "without_circuit"))
    notes = [
        f"Ablating the circuit takes the model's mean score from {before} to {after}.",
        interval_note(result),
    ]
    if result.settings.get("written_as") == 2:
        notes.append(
            "This run is of format 2: its outcomes are those that it recorded, by the rules of its day."
        )
    elif result.summary["units"]["count"] < FEWEST_UNITS:
        notes.append("Without an interval a figure can fail a test, but cannot pass one.")
    return " ".join(notes)


def verdict_blocks(result: ResultData) -> list[Block]:
    return [
        claim_sentence(result),
        *_notices(result),
        *grids(result),
        *_the_gap(result),
        *_what_is_missing(result),
        *_the_members(result),
        *_other_conclusions(result),
        _small_print(result),
    ]
