"""Charts of faithfulness, which audits and searches share."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import plotly.graph_objects as go

from gpt2np.runs.data import ResultData
from gpt2np.runs.intervals import by_column
from gpt2np.runs.summary import Faithfulness
from gpt2np.show.common import SYSTEM_NAMES, clipped, label, overall, trial_name, trial_words
from gpt2np.show.report.style import (
    GREY,
    PALETTE,
    ChartSection,
    diagonal,
    figure,
    literal,
    marker,
    share_range,
)

MOST_POINTS = 20_000
MANY_POINTS = 1000
SYSTEM_COLOURS = {"full": PALETTE[0], "circuit": PALETTE[1], "empty": GREY}
RING = {"symbol": "circle-open", "size": 16, "color": "black", "line": {"width": 1.5}}
BARS = (
    "A faithful circuit (orange) is level with the model (blue), and well clear of the empty circuit (grey). "
    "Whiskers here are the standard deviation over prompts, and no intervals."
)


def _bars(
    result: ResultData, records: Sequence[Faithfulness], names: Sequence[str], title: str, across: str
) -> go.Figure:
    traces = []
    for system, colour in SYSTEM_COLOURS.items():
        figures = [record["systems"][system] for record in records]
        traces.append(
            go.Bar(
                x=list(range(len(records))),
                y=[each["F"] for each in figures],
                error_y={
                    "array": [each["sd"] for each in figures],
                    "thickness": 1,
                    "width": 2,
                    "color": "#555",
                },
                name=SYSTEM_NAMES[system],
                marker_color=colour,
                hoverinfo="y+name",
            )
        )
    chart = figure(literal(title), literal(across), f"mean {result.metric.words}", traces)
    step = math.ceil(len(names) / 14)  # more names than this would overlap on a phone
    chart.update_traces(hovertext=[literal(name) for name in names], hoverinfo="text+y+name")
    return chart.update_xaxes(
        tickvals=list(range(0, len(names), step)),
        ticktext=[literal(label(name)) for name in names[::step]],
        showgrid=False,
        zeroline=False,
    )


def overall_sections(result: ResultData) -> Iterator[ChartSection]:
    records = overall(result.summary["faithfulness"])
    names = [trial_name(result, record) for record in records]
    title = f"Mean {result.metric.words} of the model, the circuit and the empty circuit"
    chart = _bars(result, records, names, title, "replacement")
    yield ChartSection("The model, the circuit and the empty circuit", BARS, {"faithfulness": chart})


def group_sections(result: ResultData) -> Iterator[ChartSection]:
    columns: dict[str, dict[str, list[Faithfulness]]] = {}
    for record in by_column(result):
        if record["by"]:
            columns.setdefault(record["by"], {}).setdefault(trial_name(result, record), []).append(record)
    for by, trials in columns.items():
        charts, ends = {}, []
        for trial, records in trials.items():
            title = f"Mean {result.metric.words} by {label(by)}, {trial_words(result, records[0])}"
            names = [str(record["group"]) for record in records]
            charts[f"faithfulness by {by}, {trial}"] = _bars(result, records, names, title, label(by))
            for each in (record["systems"][system] for record in records for system in SYSTEM_COLOURS):
                ends += [each["F"] - each["sd"], each["F"] + each["sd"]]
        share_range(charts, "y", ends)
        yield ChartSection(f"By {by}", BARS, charts)


def _series(result: ResultData, samples: np.ndarray) -> dict[str, np.ndarray]:
    """The samples by the first column of --by, if there is a colour for each of its values."""
    members: dict[str, list[int]] = {}
    for by in result.settings["by"][:1]:
        for sample in samples:
            members.setdefault(result.prompts[sample].get(by, ""), []).append(sample)
    if not 1 < len(members) <= len(PALETTE):
        return {"prompt": samples}
    return {name or "(blank)": np.array(found) for name, found in members.items()}


def _scatter(result: ResultData, record: Faithfulness, samples: np.ndarray, title: str) -> go.Figure:
    model, circuit = result.system(record, "full"), result.system(record, "kept")
    worst = np.array([prompt["sample"] for prompt in record["worst"]])
    drawn = np.union1d(samples[:: math.ceil(len(samples) / MOST_POINTS)], worst)

    def points(chosen: np.ndarray, name: str, look: dict) -> go.Scatter:
        return go.Scatter(
            x=model[chosen].round(5).tolist(),
            y=circuit[chosen].round(5).tolist(),
            text=[f"{i}: {literal(clipped(result.prompts[i]['prompt'], 200), 45)}" for i in chosen],
            mode="markers",
            marker=look,
            name=literal(label(name)),
            hovertemplate="%{text}<br>model %{x:.3f}, circuit %{y:.3f}<extra></extra>",
        )

    many = len(drawn) >= MANY_POINTS
    traces = [
        points(chosen, name, marker(series, 3 if many else 7, 0.7))
        for series, (name, chosen) in enumerate(_series(result, drawn).items())
    ]
    traces += [
        points(worst, "worst prompts", RING),
        diagonal([*model[samples], *circuit[samples]], "no error"),
    ]
    chart = figure(literal(title), "the model's score", "the circuit's score", traces, 440)
    if many:  # fitting the margins would draw every point several times
        chart.update_layout(margin={"autoexpand": False, "b": 70 + 20 * math.ceil(len(traces) / 2)})
    return chart


def shown_records(result: ResultData) -> list[Faithfulness]:
    """Of all the prompts; but where some of them chose the circuit, of the test prompts alone."""
    records = result.summary["faithfulness"]
    if "split_by" in result.settings:
        return [record for record in records if (record["by"], record["group"]) == ("split", "test")]
    return overall(records)


def prompts_sections(result: ResultData) -> Iterator[ChartSection]:
    charts = {}
    for record in shown_records(result):
        by, group = record["by"], record["group"]
        samples = np.flatnonzero([by is None or prompt[by] == group for prompt in result.prompts])
        title = (
            f"The circuit's {result.metric.words} against the model's, on {group or 'all'} prompts, "
            f"{trial_words(result, record)}: mean error (R) = {record['R']:.3g}"
        )
        charts[f"prompts, {trial_name(result, record)}"] = _scatter(result, record, samples, title)
    caption = (
        "Each point is a prompt; hover for its text. Its error is its height above or below the dashed line, "
        "and the worst are ringed in black. Errors on opposite sides cancel in the gap between the means "
        "(E), and do not in the mean error (R)."
    )
    if len(samples) > MOST_POINTS:
        caption += (
            f" One prompt in {math.ceil(len(samples) / MOST_POINTS)} is drawn, and the worst; the rest are "
            "left out."
        )
    yield ChartSection("Prompt by prompt", caption, charts)
