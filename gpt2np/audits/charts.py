"""Charts of an audit."""

from collections.abc import Iterator

import plotly.graph_objects as go

from gpt2np.audits.text import left_out_of_completeness, member_table
from gpt2np.runs.data import ResultData
from gpt2np.runs.summary import Completeness, Knockout, Minimality, Verdict
from gpt2np.runs.verdict import unpatched_members, weakest_first
from gpt2np.show.common import interval_note, label, overall, trial_name, trial_words
from gpt2np.show.report.circuit import circuit_sections
from gpt2np.show.report.faithfulness import group_sections, overall_sections, prompts_sections
from gpt2np.show.report.intervals import Estimate, comparison_sections, forest, interval_sections
from gpt2np.show.report.published import published_sections
from gpt2np.show.report.style import GREY, PALETTE, ChartSection, diagonal, figure, literal, marker
from gpt2np.show.verdict import class_knockouts, knockout_name

MOST_CLASSES_DRAWN = 30
MOST_NODES_DRAWN = 40
NO_KNOCKOUT = {"symbol": "circle-open", "size": 13, "color": "black", "line": {"width": 2}}
SYMBOL_OF_HOW = {"search": "diamond", "greedy": "diamond", "random": "square-open"}  # any other is a dot


def _knockout_scatter(result: ResultData, record: Completeness) -> go.Figure:
    def points(knockouts: list[Knockout], name: str, look: dict) -> go.Scatter:
        return go.Scatter(
            x=[each["full"] for each in knockouts],
            y=[each["kept"] for each in knockouts],
            text=[
                literal(f"gap {each['G']:.3f} without {knockout_name(result, each['knockout'], 12)}", 45)
                for each in knockouts
            ],
            mode="markers",
            marker=look,
            name=literal(label(name, 20)),
            hoverinfo="text",
        )

    classes = class_knockouts(result)
    classes = classes if len(classes) <= len(PALETTE) else {}
    unnamed: dict[str, list[Knockout]] = {}
    named = []
    for each in record["knockouts"]:
        if each["knockout"] in classes:
            series = list(classes).index(each["knockout"])
            named.append(points([each], classes[each["knockout"]], marker(series, 11, 1)))
        elif not each["knockout"]:
            named.append(points([each], "no knockout", NO_KNOCKOUT))
        else:
            unnamed.setdefault(each["how"], []).append(each)
    traces = [
        points(
            found,
            how,
            {"color": GREY, "size": 7, "symbol": SYMBOL_OF_HOW.get(how, "circle")},
        )
        for how, found in unnamed.items()
    ]
    scores = [score for each in record["knockouts"] for score in (each["full"], each["kept"])]
    title = (
        f"The circuit's mean {result.metric.words} against the model's after each knockout, "
        f"{trial_words(result, record)}: largest gap (G) = {record['G']:.3g}"
    )
    traces += [*named, diagonal(scores, "no gap")]
    return figure(
        literal(title), "the model's mean score", "the circuit's mean score", traces, 420 + 8 * len(traces)
    )


def _class_gaps(result: ResultData, records: list[Completeness]) -> go.Figure | None:
    classes = dict(list(class_knockouts(result).items())[:MOST_CLASSES_DRAWN])
    series = {
        trial_name(result, record): [
            Estimate(classes[each["knockout"]], each["G"], each["interval"])
            for each in record["knockouts"]
            if each["knockout"] in classes
        ]
        for record in records
    }
    if not any(series.values()):
        return None
    title = "The gap between model and circuit on knocking out each class"
    if len(classes) < len(class_knockouts(result)):
        title += f" (the first {len(classes)})"
    return forest(title, f"gap in {result.metric.words} (G)", "class", series).update_layout(showlegend=True)


def completeness_sections(result: ResultData) -> Iterator[ChartSection]:
    records = overall(result.summary["completeness"])
    charts = {f"completeness, {trial_name(result, r)}": _knockout_scatter(result, r) for r in records}
    if (by_class := _class_gaps(result, records)) is not None:
        charts["class knockouts"] = by_class
    caption = (
        "Each point knocks the same members out of both the model and the circuit. A complete circuit stays "
        f"on the dashed line. {left_out_of_completeness(result)}"
    )
    yield ChartSection("Completeness", caption, charts)


def _minimality(result: ResultData, verdict: Verdict) -> go.Figure:
    """On a log scale, since the weakest members are the ones in question."""
    everything = weakest_first(result, verdict)
    members = everything[:MOST_NODES_DRAWN]
    threshold = verdict["threshold"]
    floor = (threshold or max(member["effect"] for member in members) or 1) / 100

    def drawn(member: Minimality) -> Estimate:
        interval = member["intervals"]["effect"]
        return Estimate(
            member["node"], max(member["effect"], floor), interval and [max(end, floor) for end in interval]
        )

    title = (
        f"Each member's largest effect on the circuit's mean {result.metric.words}, "
        f"{trial_words(result, verdict)}"
    )
    if len(members) < len(everything):
        title += f" (the weakest {len(members)} of {len(everything):,})"
    chart = forest(
        literal(title), "size of the effect (log scale)", "member", {"effect": [*map(drawn, members)]}
    )
    if threshold:
        line = {"color": "black", "width": 2}
        chart.add_scatter(
            x=[threshold] * 2, y=[-0.5, len(members) - 0.5], mode="lines", line=line, name="threshold"
        )
    return chart.update_xaxes(type="log", dtick=1).update_layout(showlegend=False)


def minimality_sections(result: ResultData) -> Iterator[ChartSection]:
    verdicts = [each for each in result.summary["verdict"] if each["test"] == "minimal"]
    charts = {f"minimality, {trial_name(result, each)}": _minimality(result, each) for each in verdicts}
    caption = (
        "The weakest members come first. A member is shown to be needed if its whisker lies wholly to the "
        "right of the black threshold. Anything under a hundredth of the threshold is drawn there. "
        f"{interval_note(result, shown_as='Whiskers are')}"
    )
    if unpatched_members(result, verdicts[0]):
        caption += " Only these members were patched, and they are no fair sample of the others."
    tables = {name: member_table(result, each) for name, each in zip(charts, verdicts, strict=True)}
    yield ChartSection("Minimality", caption, charts, tables=tables)


def random_sections(result: ResultData) -> Iterator[ChartSection]:
    records, counted = result.summary["random"], "edges" if "edges" in result.summary else "heads"
    rivals = [(row, each) for row, record in enumerate(records) for each in record["circuits"]]
    traces = [
        go.Scatter(
            x=[each["R"] for _, each in rivals],
            y=[row + (i % 5 - 2) * 0.07 for i, (row, _) in enumerate(rivals)],
            mode="markers",
            text=[
                f"error {each['R']:.3f}; shares {each['overlap']} of the claim's {counted}"
                for _, each in rivals
            ],
            hoverinfo="text",
            marker={"color": GREY, "size": 7, "opacity": 0.7},
            name="random circuit",
        ),
        go.Scatter(
            x=[record["R"] for record in records],
            y=list(range(len(records))),
            mode="markers",
            name="the claim",
            hoverinfo="text",
            text=[f"error {r['R']:.3f}; rank {r['rank']} of {len(r['circuits']) + 1}" for r in records],
            marker={"color": PALETTE[5], "symbol": "diamond", "size": 14},
        ),
    ]
    chart = figure(
        f"The claim's error in {result.metric.words}, among random circuits of its shape",
        "mean error per prompt (R)",
        "replacement",
        traces,
        210 + 50 * len(records),
    )
    names = [literal(label(trial_name(result, record), 20)) for record in records]
    chart.update_yaxes(
        tickvals=list(range(len(names))), ticktext=names, range=[len(names) - 0.5, -0.5], zeroline=False
    )
    drawn = "keep the claim's MLPs, and draw each head from the scope, in the same layer and position"
    if "edges" in result.summary:
        drawn = "have as many edges as the claim at each position, drawn from the scope"
        if all(scope["every_unit"] for scope in result.summary["scopes"]):
            drawn += ", and all connected"
    caption = f"Lower is more faithful. Random circuits (grey) {drawn}. Beating them is a low bar."
    yield ChartSection("Random circuits", caption, {"random": chart.update_xaxes(rangemode="tozero")})


def chart_sections(result: ResultData) -> Iterator[ChartSection]:
    yield from circuit_sections(result)
    yield from interval_sections(result)
    yield from comparison_sections(result)
    yield from overall_sections(result)
    yield from group_sections(result)
    yield from prompts_sections(result)
    if "completeness" in result.summary:
        yield from completeness_sections(result)
    if "minimality" in result.summary:
        yield from minimality_sections(result)
    if "random" in result.summary:
        yield from random_sections(result)
    if result.summary.get("published"):
        yield from published_sections(result)
