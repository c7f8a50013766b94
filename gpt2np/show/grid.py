"""The verdict's grid: each test under each replacement, with its figure, its limit and its outcome."""

from collections.abc import Iterator
from functools import partial

from gpt2np.runs.data import ResultData
from gpt2np.runs.summary import Interval, Verdict
from gpt2np.runs.verdict import FEWEST_RIVALS, TESTS, distinct_rivals
from gpt2np.show.common import estimate, label, number
from gpt2np.show.layout import Grid, GridRow, Ruling

FIGURE_NAMES = {
    "faithful": "mean error per prompt",
    "complete": "gap after a knockout",
    "minimal": "weakest member's effect",
    "better than chance": "random circuits beaten",
}
MOST_DIGITS = 8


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
    """One for each scope. The claim's replacement comes first."""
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
