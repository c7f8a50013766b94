"""Figures with their intervals, a row for each."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import plotly.graph_objects as go

from gpt2np.runs.data import ResultData
from gpt2np.runs.summary import Comparison, Faithfulness, Interval
from gpt2np.show.common import interval_note, label, overall, trial_name
from gpt2np.show.report.style import ChartSection, figure, literal, marker
from gpt2np.show.verdict import PICKED

THRESHOLD = {"symbol": "line-ns", "size": 20, "line": {"color": "black", "width": 2}}


class Estimate(NamedTuple):
    row: str
    value: float | None
    interval: Interval | None


def whiskers(estimates: Sequence[Estimate]) -> dict:
    above, below = [], []
    for _, value, interval in estimates:
        above.append(interval[1] - value if value is not None and interval else None)
        below.append(value - interval[0] if value is not None and interval else None)
    return {"array": above, "arrayminus": below, "thickness": 1.2, "width": 3}


def forest(
    title: str,
    across: str,
    down: str,
    series: dict[str, list[Estimate]],
    thresholds: dict[str, float | None] | None = None,
) -> go.Figure:
    """`title` and `across` are chart text. Rows and series are named by plain text."""
    rows = list(dict.fromkeys(estimate.row for estimates in series.values() for estimate in estimates))
    traces = []
    for index, (name, estimates) in enumerate(series.items()):
        shift = 0.7 * ((index + 0.5) / len(series) - 0.5)
        traces.append(
            go.Scatter(
                x=[estimate.value for estimate in estimates],
                y=[rows.index(estimate.row) + shift for estimate in estimates],
                error_x=whiskers(estimates),
                mode="markers",
                marker=marker(index, 9, 1),
                name=literal(label(name, 32)),
                hoverinfo="x+name",
            )
        )
    if thresholds:
        places = [rows.index(row) for row in thresholds]
        limits = list(thresholds.values())
        traces.append(
            go.Scatter(
                x=limits, y=places, mode="markers", marker=THRESHOLD, name="threshold", hoverinfo="x+name"
            )
        )
    height = 190 + len(rows) * max(24, 12 * len(series) + 8)
    chart = figure(title, across, down, traces, max(260, height)).update_xaxes(rangemode="tozero")
    return chart.update_yaxes(
        tickvals=list(range(len(rows))),
        ticktext=[literal(label(row, 20)) for row in rows],
        range=[len(rows) - 0.5, -0.5],
        zeroline=False,
    )


def _by_circuit(result: ResultData, key: str) -> dict[str, list[Estimate]]:
    def estimate(record: Faithfulness | Comparison) -> Estimate:
        value = record["R"] if key == "R" else record["recovered"]
        return Estimate(trial_name(result, record), value, record["intervals"][key])

    claim = "circuit A" if "others" in result.summary else "the circuit"
    series = {claim: [estimate(record) for record in overall(result.summary["faithfulness"])]}
    for record in result.summary.get("comparison", ()):
        series.setdefault(f"circuit {record['circuit']}", []).append(estimate(record))
    return series


def interval_sections(result: ResultData) -> Iterator[ChartSection]:
    verdicts, words = result.summary["verdict"], result.metric.words

    def thresholds(test: str) -> dict[str, float | None]:
        return {trial_name(result, each): each["threshold"] for each in verdicts if each["test"] == test}

    charts = {
        "error": forest(
            f"The circuit's mean error per prompt, in {words}",
            "mean error per prompt (R)",
            "replacement",
            _by_circuit(result, "R"),
            thresholds("faithful"),
        )
    }
    if any(record["recovered"] is not None for record in overall(result.summary["faithfulness"])):
        title = f"How much of the model's {words} the circuit recovers"
        shares = forest(title, "recovered share", "replacement", _by_circuit(result, "recovered"))
        charts["recovered share"] = shares.update_xaxes(tickformat=".0%")
    if gaps := [
        Estimate(trial_name(result, each), each["figure"], each["interval"])
        for each in verdicts
        if each["test"] == "complete"
    ]:
        title = f"The largest gap between model and circuit after a knockout ({PICKED})"
        charts["largest gap"] = forest(
            title, f"gap in {words} (G)", "replacement", {"largest gap": gaps}, thresholds("complete")
        )
    caption = "A test holds to the left of its black threshold. " + interval_note(
        result, shown_as="Whiskers are"
    )
    yield ChartSection("The deciding figures", caption, charts)


def comparison_sections(result: ResultData) -> Iterator[ChartSection]:
    series: dict[str, list[Estimate]] = {}
    for record in result.summary.get("comparison", ()):
        difference = record["differences"]["R"], record["difference_intervals"]["R"]
        series.setdefault(f"{record['circuit']} - A", []).append(
            Estimate(trial_name(result, record), *difference)
        )
    if series:
        title = f"How much more than circuit A each other circuit errs, in {result.metric.words}"
        chart = forest(title, "difference in mean error per prompt", "replacement", series)
        caption = (
            "Differences are taken prompt by prompt. To the left of zero, the other circuit is nearer the "
            "model."
        )
        yield ChartSection(
            "The circuits compared", caption, {"comparison": chart.update_layout(showlegend=True)}
        )
