"""Charts of the four tests, of the study against its published figures, and of a search."""

from collections.abc import Iterator, Sequence
from statistics import median

import numpy as np
import plotly.graph_objects as go

from gpt2np.errors import abridge
from gpt2np.runs.findings.common import METRIC_NAMES, SYSTEM_NAMES, clipped, overall, trial_name
from gpt2np.runs.report.style import (
    GREY,
    PALETTE,
    ChartSection,
    diagonal,
    figure,
    literal,
    marker,
    share_range,
)
from gpt2np.runs.result import Record, Result

MOST_POINTS = 20_000


def published_sections(result: Result) -> Iterator[ChartSection]:
    records = [r for r in result.summary["published"] if r["group"].count(",") == 0]
    charts = {}
    for name, prefix, axis in (("F", "F(", "mean logit difference"), ("top-1", "top-1", "prompts of 64")):
        traces = []
        figures = list(dict.fromkeys(r["figure"] for r in records if r["figure"].startswith(prefix)))
        for series, each in enumerate(figures):
            found = [r for r in records if r["figure"] == each]
            x = [group + 0.27 * (series - 1) for group in range(len(found))]
            traces.append(
                go.Bar(
                    x=x,
                    y=[r["ours"] for r in found],
                    width=0.25,
                    name=each,
                    marker_color=PALETTE[series],
                    hoverinfo="y+name",
                )
            )
            ring = {
                "symbol": "diamond",
                "size": 9,
                "color": "white",
                "line": {"color": "black", "width": 1.5},
            }
            traces.append(
                go.Scatter(
                    x=x,
                    y=[r["published"] for r in found],
                    mode="markers",
                    marker=ring,
                    name="published",
                    legendgroup="published",
                    showlegend=each == figures[-1],
                    hoverinfo="y+name",
                )
            )
        chart = figure(f"{name}: ours (bars) and published", "names/templates", axis, traces).update_layout(
            barmode="overlay"
        )
        groups = list(dict.fromkeys(r["group"] for r in records))
        charts[f"published {name}"] = chart.update_xaxes(
            tickvals=list(range(len(groups))), ticktext=groups, showgrid=False, zeroline=False
        )
    yield ChartSection("Beside the published study", "A diamond on the top of its bar is a match.", charts)


def _bars(
    result: Result, records: Sequence[Record], names: Sequence[str], title: str, across: str
) -> go.Figure:
    traces = [
        go.Bar(
            x=list(range(len(records))),
            y=[record["systems"][system]["F"] for record in records],
            name=SYSTEM_NAMES[system],
            error_y={
                "array": [record["systems"][system]["sd"] for record in records],
                "thickness": 1,
                "width": 2,
                "color": "#555",
            },
            marker_color=colour,
            hoverinfo="y+name",
        )
        for system, colour in (("full", PALETTE[0]), ("circuit", PALETTE[1]), ("empty", GREY))
    ]
    chart = figure(title, across, f"F: mean {METRIC_NAMES[result.summary['metric']]}", traces)
    labels = [literal(clipped(name, 24)) for name in names]
    return chart.update_xaxes(
        tickvals=list(range(len(names))), ticktext=labels, showgrid=False, zeroline=False
    )


def faithfulness_sections(result: Result) -> Iterator[ChartSection]:
    records = result.summary["faithfulness"]
    caption = (
        "A faithful circuit is level with the model, and well clear of the empty circuit. Whiskers are "
        "the standard deviation over prompts, not confidence intervals."
    )
    if result.kind != "search":  # whose dev and test prompts must not be pooled
        names = [trial_name(result, record) for record in overall(records)]
        chart = _bars(result, overall(records), names, "All prompts", "replacement")
        yield ChartSection("The model, the circuit and the empty circuit", caption, {"faithfulness": chart})
        caption = ""
    columns: dict[str, dict[str, list[Record]]] = {}
    for record in (record for record in records if record["by"]):
        columns.setdefault(record["by"], {}).setdefault(trial_name(result, record), []).append(record)
    for by, trials in columns.items():
        charts = {
            f"faithfulness by {by}, {trial}": _bars(
                result, found, [r["group"] for r in found], literal(trial), literal(clipped(by, 40))
            )
            for trial, found in trials.items()
        }
        systems = [
            r["systems"][name] for r in records if r["by"] == by for name in ("full", "circuit", "empty")
        ]
        share_range(charts, "y", [each["F"] + side * each["sd"] for each in systems for side in (-1, 1)])
        yield ChartSection(f"By {by}", caption, charts)


def prompts_sections(result: Result) -> Iterator[ChartSection]:
    by, charts = next(iter(result.settings["by"]), ""), {}
    groups = np.array([prompt.get(by, "") if by else "" for prompt in result.prompts], object)
    groups = groups if len(set(groups)) <= len(PALETTE) else np.full(len(groups), "", object)
    texts = np.array(
        [f"{i}: {literal(clipped(p['prompt'], 200), 45)}" for i, p in enumerate(result.prompts)], object
    )
    for record in overall(result.summary["faithfulness"]):
        model = result.values(scope=record["scope"], replace="none", system="full")
        circuit = result.values(scope=record["scope"], replace=record["replace"], system="kept")
        shown = np.zeros(len(model), bool)
        shown[:: -(-len(model) // MOST_POINTS)] = shown[[worst["sample"] for worst in record["worst"]]] = True
        traces = []
        for series, group in enumerate(dict.fromkeys(groups)):
            mine = shown & (groups == group)
            traces.append(
                go.Scatter(
                    x=model[mine].round(5).tolist(),
                    y=circuit[mine].round(5).tolist(),
                    text=texts[mine].tolist(),
                    mode="markers",
                    marker=marker(series, 7 if len(model) < 1000 else 3, 0.7),
                    name=literal(clipped(group, 24)) or "prompt",
                    hovertemplate="%{text}<br>model %{x:.3f}, circuit %{y:.3f}<extra></extra>",
                )
            )
        traces.append(diagonal([*model, *circuit], "circuit = model"))
        title = literal(f"{trial_name(result, record)}: E = {record['E']:.3g}, R = {record['R']:.3g}")
        chart = figure(title, "D under the model", "D under the circuit", traces)
        # Fixed margins, since fitting them draws every point several times.
        chart.update_layout(margin={"autoexpand": False, "b": 70 + 20 * (1 + len(traces) // 3)})
        charts[f"prompts, {trial_name(result, record)}"] = chart
    caption = (
        "Each point is a prompt; hover for its text. E is the gap between the two means, in which errors "
        "on opposite sides of the diagonal cancel. R is the mean size of the errors, in which they do not."
    )
    caption += f" At most {MOST_POINTS:,} are drawn, the worst among them." * (
        len(result.prompts) > MOST_POINTS
    )
    yield ChartSection("Prompt by prompt", caption, charts)


def completeness_sections(result: Result) -> Iterator[ChartSection]:
    kinds, charts = (
        {"subset": "subset K", "none": "no K", "class": "class", "random": "random K", "greedy": "greedy K"},
        {},
    )
    for record in overall(result.summary["completeness"]):
        traces = []
        for how in ("greedy", "random", "class", "none", "subset"):  # the few on top of the many
            if found := [knockout for knockout in record["knockouts"] if knockout["how"] == how]:
                traces.append(
                    go.Scatter(
                        x=[k["full"] for k in found],
                        y=[k["kept"] for k in found],
                        mode="markers",
                        name=kinds[how],
                        text=[
                            literal(
                                f"G = {k['G']:.3f}; K = {abridge(k['knockout'].split(), 12) or 'nothing'}", 45
                            )
                            for k in found
                        ],
                        marker=marker({"subset": 0, "greedy": 4, "random": 1, "class": 2, "none": 7}[how]),
                        hoverinfo="text",
                    )
                )
        traces.append(
            diagonal([k[system] for k in record["knockouts"] for system in ("full", "kept")], "G = 0")
        )
        title = literal(f"{trial_name(result, record)}: largest G = {record['G']:.3g}")
        charts[f"completeness, {trial_name(result, record)}"] = figure(
            title, r"F(model \ K)", r"F(circuit \ K)", traces
        )
    caption = (
        "Each point knocks the same nodes K out of both systems. A complete circuit stays on the diagonal."
    )
    caption += " Only some K were tried, so the largest G is a lower bound." * (not record["exhaustive"])
    yield ChartSection("Completeness", caption, charts)


def minimality_sections(result: Result) -> Iterator[ChartSection]:
    trials: dict[str, list[Record]] = {}
    for record in result.summary["minimality"]:
        trials.setdefault(trial_name(result, record), []).append(record)
    charts = {}
    for trial, records in trials.items():
        series = {"alone": "nothing else knocked out", "without_class": "rest of its class knocked out"}
        traces = [
            go.Bar(
                y=[literal(record["node"]) for record in records],
                x=[record[key] for record in records],
                orientation="h",
                name=name,
                hovertext=[literal(record["class"]) for record in records],
            )
            for key, name in series.items()
            if key == "alone" or any(record["class"] != record["node"] for record in records)
        ]
        chart = figure(
            literal(trial), "change in F(circuit) without the node", "node", traces, 190 + 20 * len(records)
        )
        charts[f"minimality, {trial}"] = chart.update_yaxes(autorange="reversed", dtick=1, showgrid=False)
    share_range(charts, "x", [record[key] for record in result.summary["minimality"] for key in series])
    yield ChartSection("Minimality", "A node with no long bar has not been shown to be needed.", charts)


def random_sections(result: Result) -> Iterator[ChartSection]:
    records = result.summary["random"]
    rivals = [(row, each) for row, record in enumerate(records) for each in record["circuits"]]
    traces = [
        go.Scatter(
            x=[each["R"] for _, each in rivals],
            y=[row + (i % 5 - 2) * 0.07 for i, (row, _) in enumerate(rivals)],
            mode="markers",
            text=[
                f"R = {each['R']:.3f}; shares {each['overlap']} of the claim's heads" for _, each in rivals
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
            text=[f"R = {r['R']:.3f}; rank {r['rank']} of {len(r['circuits']) + 1}" for r in records],
            marker={"color": PALETTE[5], "symbol": "diamond", "size": 14},
        ),
    ]
    chart = figure(
        "The claim among random circuits",
        "R (lower is more faithful)",
        "replacement",
        traces,
        190 + 50 * len(records),
    )
    names = [literal(trial_name(result, record)) for record in records]
    chart.update_yaxes(
        tickvals=list(range(len(names))), ticktext=names, range=[len(names) - 0.5, -0.5], zeroline=False
    )
    caption = (
        "Random circuits keep the claim's MLPs, and draw each head from the same layer and position. "
        "Beating them is a low bar."
    )
    yield ChartSection("Random controls", caption, {"random": chart.update_xaxes(rangemode="tozero")})


def curve_sections(result: Result) -> Iterator[ChartSection]:
    points, charts = result.summary["curve"], {}
    sizes = sorted({point["size"] for point in points})
    highest = max(point[split]["R"] for point in points for split in ("dev", "test"))
    for split in ("dev", "test"):
        traces = []
        for series, (method, name) in enumerate(
            (("search", "search"), ("top", "top single effects"), ("random", "random (median)"))
        ):
            R = [
                median(p[split]["R"] for p in points if (p["method"], p["size"]) == (method, size))
                for size in sizes
            ]
            traces.append(go.Scatter(x=sizes, y=R, mode="lines+markers", marker=marker(series, 7), name=name))
        title = (
            "Dev prompts, which chose the circuit"
            if split == "dev"
            else "Test prompts, which the search never saw"
        )
        chart = figure(title, "nodes in the circuit", "R (lower is more faithful)", traces)
        charts[f"curve, {split}"] = chart.update_yaxes(range=[0, 1.05 * highest or 1]).update_xaxes(
            dtick=1 if sizes[-1] <= 12 else None
        )
    yield ChartSection(
        "Size against faithfulness", "R is the mean distance between the circuit's D and the model's.", charts
    )
