"""Charts of an audit."""

import re
from collections.abc import Iterator

from gpt2np.runs.data import ResultData
from gpt2np.runs.summary import Comparison, Completeness, Faithfulness, Verdict
from gpt2np.runs.verdict import weakest_first
from gpt2np.show.common import interval_note, overall, trial_name, trial_words
from gpt2np.show.report import GREY, PALETTE
from gpt2np.show.report.builders import (
    DIAMOND,
    RING,
    THRESHOLD,
    Chart,
    ChartSection,
    Point,
    diagonal,
    forest,
    marker,
    scatter,
)
from gpt2np.show.report.circuit import circuit_sections
from gpt2np.show.report.faithfulness import group_sections, overall_sections, prompts_sections
from gpt2np.show.verdict import PICKED, class_knockouts, knockout_name

MOST_CLASSES_DRAWN = 30
MOST_MEMBERS_DRAWN = 40
ERROR = "mean error per prompt (R)"
POSSESSIVE = r"'s [^,]*"


def _verdicts(result: ResultData, test: str) -> list[Verdict]:
    return [verdict for verdict in result.summary["verdict"] if verdict["test"] == test]


def _each_circuit(result: ResultData, figure: str) -> list[Point]:
    """R or the recovered share, of the claim and of any circuit that it is compared with."""
    claim = "circuit A" if "others" in result.summary else "the circuit"
    named: list[tuple[str, Faithfulness | Comparison]]
    named = [(claim, record) for record in overall(result.summary["faithfulness"])]
    named += [(f"circuit {record['circuit']}", record) for record in result.summary.get("comparison", ())]
    return [
        Point(
            name, r["R"] if figure == "R" else r["recovered"], trial_name(result, r), r["intervals"][figure]
        )
        for name, r in named
    ]


def _against_threshold(result: ResultData, test: str, title: str, across: str, points: list[Point]) -> Chart:
    limits = [Point("threshold", v["threshold"], trial_name(result, v)) for v in _verdicts(result, test)]
    return forest(title, across, "replacement", points + limits, {"threshold": THRESHOLD})


def _deciding(result: ResultData) -> Iterator[ChartSection]:
    words = result.metric.words
    title = f"The circuit's mean error per prompt, in {words}"
    charts = {"error": _against_threshold(result, "faithful", title, ERROR, _each_circuit(result, "R"))}
    if any(record["recovered"] is not None for record in overall(result.summary["faithfulness"])):
        title = f"How much of the model's {words} the circuit recovers"
        chart = forest(title, "recovered share", "replacement", _each_circuit(result, "recovered"))
        chart.figure.update_xaxes(tickformat=".0%", autorangeoptions_include=[0, 1])
        charts["recovered share"] = chart
    if gaps := [
        Point("largest gap", verdict["figure"], trial_name(result, verdict), verdict["interval"])
        for verdict in _verdicts(result, "complete")
    ]:
        title = f"The largest gap between model and circuit after a knockout ({PICKED})"
        charts["largest gap"] = _against_threshold(result, "complete", title, f"gap in {words} (G)", gaps)
    whiskers = interval_note(result, shown_as="Whiskers are")
    caption = f"A test holds to the left of its black threshold. {whiskers}"
    yield ChartSection("The deciding figures", caption, charts, "limits")


def _comparison(result: ResultData) -> Iterator[ChartSection]:
    points = [
        Point(
            f"{r['circuit']} - A",
            r["differences"]["R"],
            trial_name(result, r),
            r["difference_intervals"]["R"],
        )
        for r in result.summary["comparison"]
    ]
    title = f"How much more than circuit A each other circuit errs, in {result.metric.words}"
    chart = forest(title, "difference in mean error per prompt", "replacement", points)
    chart.figure.update_layout(showlegend=True)
    caption = "Differences are taken prompt by prompt. Left of zero, the other circuit is nearer the model."
    yield ChartSection("The circuits compared", caption, {"comparison": chart}, "comparison")


def _knockouts(result: ResultData, record: Completeness) -> Chart:
    classes = class_knockouts(result)
    named = {"": "no knockout"} | (classes if len(classes) <= len(PALETTE) else {})
    points = [
        Point(
            named.get(each["knockout"], each["how"]),
            each["full"],
            each["kept"],
            note=f"gap {each['G']:.3f} without {knockout_name(result, each['knockout'], 12)}",
        )
        for each in sorted(record["knockouts"], key=lambda each: each["knockout"] in named)  # named on top
    ]
    symbols = {"search": "diamond", "greedy": "diamond", "random": "square-open"}
    looks = {each.series: {"color": GREY, "symbol": symbols.get(each.series, "circle")} for each in points}
    looks |= {name: marker(index, 11, 1) for index, name in enumerate(classes.values())}
    title = (
        f"The circuit's mean {result.metric.words} against the model's after each knockout, "
        f"{trial_words(result, record)}: largest gap (G) = {record['G']:.3g}"
    )
    line = diagonal("no gap", [score for point in points for score in (point.x, point.y)])
    axes = "the model's mean score", "the circuit's mean score"
    return scatter(title, *axes, points, {**looks, "no knockout": RING}, [line])


def _completeness(result: ResultData) -> Iterator[ChartSection]:
    records = overall(result.summary["completeness"])
    charts = {f"completeness, {trial_name(result, record)}": _knockouts(result, record) for record in records}
    every_class = class_knockouts(result)
    classes = dict(list(every_class.items())[:MOST_CLASSES_DRAWN])
    if gaps := [
        Point(trial_name(result, record), each["G"], classes[each["knockout"]], each["interval"])
        for record in records
        for each in record["knockouts"]
        if each["knockout"] in classes
    ]:
        title = "The gap between model and circuit on knocking out each class"
        if len(classes) < len(every_class):
            title += f" (the first {len(classes)})"
        charts["class knockouts"] = forest(title, f"gap in {result.metric.words} (G)", "class", gaps)
        charts["class knockouts"].figure.update_layout(showlegend=True)
    caption = (
        "Each point knocks the same members out of both the model and the circuit. A complete circuit stays "
        "on the dashed line."
    )
    yield ChartSection("Completeness", caption, charts, "completeness")


def _minimality(result: ResultData, verdict: Verdict) -> ChartSection:
    """On a log scale, since the weakest members are the ones in question."""
    members, threshold = weakest_first(result, verdict), verdict["threshold"]
    points = [
        Point("effect", member["effect"], member["node"], member["intervals"]["effect"])
        for member in members[:MOST_MEMBERS_DRAWN]
    ]
    trial = trial_words(result, verdict)
    title = f"Each member's largest effect on the circuit's mean {result.metric.words}, {trial}"
    if len(points) < len(members):
        title += f" (the weakest {len(points)} of {len(members):,})"
    least = (threshold or max(point.x for point in points) or 1) / 100
    if threshold:
        points += [Point("threshold", threshold, point.y) for point in points]
    across = "size of the effect (log scale)"
    chart = forest(title, across, "member", points, {"threshold": THRESHOLD}, log_from=least)
    caption = (
        "A member is shown to be needed if its whisker lies wholly to the right of the black threshold. "
        "Anything under a hundredth of the threshold is drawn at that hundredth. "
        f"{interval_note(result, shown_as='Whiskers are')}"
    )
    name = f"minimality, {trial_name(result, verdict)}"
    return ChartSection(f"Minimality {trial}", caption, {name: chart}, name)


def _random(result: ResultData) -> Iterator[ChartSection]:
    rivals, claims = [], []
    for record in result.summary["random"]:
        row, circuits = trial_name(result, record), record["circuits"]
        for each in circuits:
            rivals.append(Point("random circuit", each["R"], row, note=f"shares {each['overlap']:,} members"))
        claims.append(
            Point("the claim", record["R"], row, note=f"rank {record['rank']} of {len(circuits) + 1}")
        )
    looks = {
        "random circuit": {"color": GREY, "size": 9, "opacity": 0.5},
        "the claim": {"color": PALETTE[5], "symbol": "diamond", "size": 14},
    }
    title = f"The claim's error in {result.metric.words}, among random circuits of its shape"
    chart = forest(title, ERROR, "replacement", rivals + claims, looks)
    caption = (
        "Lower is more faithful. Random circuits (grey) are drawn from the scope, and have the claim's "
        "shape: as many members at each position and, unless they are edges, in each layer. Beating them is "
        "a low bar."
    )
    yield ChartSection("Random circuits", caption, {"random": chart}, "random")


def _published(result: ResultData) -> Iterator[ChartSection]:
    charts = {}
    for name, key, across in ("F", "F", f"mean {result.metric.words}"), ("top-1", "top1", "top-1 prompts"):
        # A figure such as "circuit's score, zero" has the row "circuit, zero" under an axis of scores.
        rows = {
            f"{record['group']} {re.sub(POSSESSIVE, '', record['figure'])}": record
            for record in result.summary["published"]
            if record["path"][-1] == key
        }
        points = [Point("ours", record["ours"], row) for row, record in rows.items()]
        points += [Point("published", record["published"], row) for row, record in rows.items()]
        if points:
            title = f"Ours and published: {across}"
            chart = forest(title, across, "group and system", points, {"published": DIAMOND}, as_bars="ours")
            charts[f"published {name}"] = chart
    caption = (
        "The bars are ours and the diamonds are published, so a diamond on the end of its bar is a match."
    )
    yield ChartSection("Beside the published figures", caption, charts, "published")


def chart_sections(result: ResultData) -> Iterator[ChartSection]:
    yield from circuit_sections(result)
    yield from _deciding(result)
    if result.summary.get("comparison"):
        yield from _comparison(result)
    yield from overall_sections(result)
    yield from group_sections(result)
    yield from prompts_sections(result)
    if "completeness" in result.summary:
        yield from _completeness(result)
    yield from (_minimality(result, verdict) for verdict in _verdicts(result, "minimal"))
    if "random" in result.summary:
        yield from _random(result)
    if result.summary.get("published"):
        yield from _published(result)
