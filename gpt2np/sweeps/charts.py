"""Charts of a sweep."""

from collections.abc import Iterator

import numpy as np
import plotly.graph_objects as go

from gpt2np.runs.data import ResultData
from gpt2np.runs.maps import Labelled, by_strength, direct_maps, largest, of_edges
from gpt2np.runs.summary import Column
from gpt2np.show.common import interval_note, plural
from gpt2np.show.report.heatmap import Axis, heatmap
from gpt2np.show.report.style import ChartSection, diagonal, extend_title, figure, literal, marker
from gpt2np.sweeps.edge_maps import edge_charts
from gpt2np.sweeps.map_tables import (
    Shown,
    column_name,
    column_tokens,
    effect_words,
    groups_note,
    is_estimate,
    shown_maps,
)
from gpt2np.sweeps.text import PICKED, agreement_words, how_patched, noun, record_name

STRONGEST_UNITS = 24
NEURONS_DRAWN = 4000
TOKEN_WIDTH = 12
RED, BLUE = "#d6604d", "#4393c3"


def _by_sign(values: list[float]) -> list[str]:
    """As in the heat maps."""
    return [RED if value < 0 else BLUE for value in values]


def _tick(column: Column) -> str:
    token = column["tokens"][0]
    token = token.strip()[:TOKEN_WIDTH] or repr(token)
    return f"{column_name(column)}: {token}" + ("" if column["distinct"] == 1 else ", ...")


def _axis(found: Labelled, name: str) -> Axis:
    if name != "position" or not found.columns:
        return Axis(name, found.axes[name])
    prompts = plural(found.columns[0]["prompts"], "prompt")
    hovers = [
        literal(f"position {column_name(column)}, in {prompts}: {column_tokens(column, 4)}", 60)
        for column in found.columns
    ]
    return Axis(name, list(map(_tick, found.columns)), hovers, f"position and token ({prompts})")


def _neurons(values: np.ndarray, title: str, unit: str) -> go.Figure:
    drawn = largest(np.nan_to_num(np.abs(values), nan=-1).ravel(), NEURONS_DRAWN)
    layers, neurons = np.unravel_index(drawn, values.shape)
    traces = [
        go.Scatter(
            x=neurons[layers == layer].tolist(),
            y=values[layer, neurons[layers == layer]].tolist(),
            name=f"MLP{layer}",
            mode="markers",
            marker=marker(series, 5, 0.7),
            hovertemplate=f"MLP{layer}.n%{{x}}: %{{y:.4f}}<extra></extra>",
        )
        for series, layer in enumerate(np.unique(layers))
    ]
    across = "neuron" if len(drawn) < NEURONS_DRAWN else f"neuron (the strongest {NEURONS_DRAWN:,})"
    return figure(literal(title), across, unit, traces, 440).update_layout(showlegend=True)


def _strongest_by_position(shown: Shown, unit: str) -> go.Figure:
    found = shown.found
    kind = list(found.axes)[1]
    rows = found.values.reshape(-1, found.values.shape[2])
    strongest = largest(np.nan_to_num(np.abs(rows), nan=-1).max(axis=1), STRONGEST_UNITS)
    spelling = "MLP{}.n{}" if kind == "neuron" else "L{}H{}"
    names = [spelling.format(*divmod(row, found.values.shape[1])) for row in strongest]
    title = f"The strongest {kind}s. {shown.title()}"
    return heatmap(rows[strongest], title, _axis(found, "position"), Axis(kind, names), unit)


def _charts(shown: Shown, unit: str) -> Iterator[tuple[str, go.Figure]]:
    name, found = shown.name, shown.found
    at = ""
    if len(found.columns) == 1:
        at = f", at {_tick(found.columns[0])}"
    if len(found.axes) == 1:
        bars = go.Bar(x=found.axes["layer"], y=np.where(np.isnan(found.values), None, found.values).tolist())  # type: ignore[call-overload]
        bars.marker.color = _by_sign(found.values.tolist())
        chart = figure(literal(shown.title() + at), "layer", unit, [bars], height=440)
        yield name, chart.update_xaxes(dtick=1, showgrid=False, zeroline=False)
    for across, values, largest_over in found.planes():
        title = shown.title(largest_over) + at
        if across == "neuron":
            chart = _neurons(values, title, unit)
        else:
            chart = heatmap(values, title, _axis(found, across), _axis(found, "layer"), unit)
        yield f"{name} by {across}" if largest_over else name, chart
    if len(found.axes) == 3:
        yield f"strongest {name}", _strongest_by_position(shown, unit)


def _direct_sections(result: ResultData, change: str) -> Iterator[ChartSection]:
    records = [record for record in result.summary["sweep"] if record.get("direct") is not None]
    if not records or not result.metric.in_logits:
        return
    # No line follows from the contributions alone, which are all that format 1 or paths to receivers have.
    has_effects = "direct_effect" in records[0]
    across = "direct effect" if has_effects else "direct contribution"
    direct = [record.get("direct_effect", record["direct"]) or 0.0 for record in records]
    traces = [
        go.Scatter(
            x=direct,
            y=[record["effect"] for record in records],
            text=[literal(record_name(result, record)) for record in records],
            name="node",
            mode="markers",
            marker=marker(0),
            hovertemplate=f"%{{text}}<br>{across} %{{x:.3f}}, effect %{{y:.3f}}<extra></extra>",
        )
    ]
    caption = "A direct contribution is what a node writes towards the logit difference at END."
    if has_effects:
        traces.append(diagonal(direct, "if nothing responded"))
        caption += (
            " The direct effect is the change in it on patching the node. Between the line and zero, the "
            "rest of the model makes up for the change; beyond the line, it adds to it."
        )
    chart = figure(f"Each node's whole effect against its {across}", across, change, traces, 440)
    yield ChartSection("Direct and whole effects", caption, {"direct against effect": chart})


def _strongest(result: ResultData, change: str) -> go.Figure:
    records = by_strength(result.summary)[:STRONGEST_UNITS]
    names = [literal(record_name(result, record)) for record in records]
    effects = [record["effect"] for record in records]
    traces = [
        go.Bar(
            x=effects,
            y=names,
            orientation="h",
            name=effect_words(result),
            showlegend=False,
            marker_color=_by_sign(effects),
        )
    ]
    patched = [record for record in records if "interval" in record]
    exact = [record.get("exact", record["effect"]) for record in patched]
    if is_estimate(result):
        shape = marker(1, 9, 1) | {"symbol": "diamond", "line": {"color": "black", "width": 1}}
        traces.append(
            go.Scatter(x=exact, y=names[: len(exact)], mode="markers", marker=shape, name="exact effect")
        )
    if any(record["interval"] for record in patched):
        # An interval of a mean is even about it.
        halves = [
            record["interval"] and record["interval"][1] - effect
            for record, effect in zip(patched, exact, strict=True)
        ]
        traces[-1].update(error_x={"array": halves, "thickness": 1, "width": 2, "color": "#555"})
    chart = figure(
        f"The {noun(result)}s with the largest {effect_words(result)}s (so biased upward)",
        change,
        noun(result),
        traces,
        160 + 18 * len(records),
    )
    return chart.update_yaxes(type="category", autorange="reversed", dtick=1, showgrid=False)


def _sections(result: ResultData) -> Iterator[ChartSection]:
    change = f"change in {result.metric.words}"
    caption = "An effect is the patched run minus the unpatched one, averaged over prompts."
    whiskers = f"{interval_note(result, shown_as='Whiskers are')} {PICKED}"
    if is_estimate(result):
        title = f"The strongest {noun(result)}s, estimated and patched"
        words = f"{caption} Bars are estimates, and diamonds exact. {agreement_words(result)} {whiskers}"
        yield ChartSection(title, words, {"strongest": _strongest(result, change)})
        change, caption = f"estimated {change}", "These are estimates, not patched effects."
    else:
        yield ChartSection(
            f"The strongest {noun(result)}s", whiskers, {"strongest": _strongest(result, change)}
        )

    caption += " In maps and bars, red is below zero and blue above."
    if of_edges(result.summary):
        yield ChartSection("Edge by edge", caption, edge_charts(result, change))
        return
    charts: dict[str, go.Figure] = {}
    for shown in shown_maps(result):
        for name, chart in _charts(shown, "logit difference" if shown.found.direct else change):
            charts[name + shown.suffix] = chart
    if note := groups_note(result):
        caption += f" {note}"
    yield ChartSection("Node by node", caption, charts)
    yield from _direct_sections(result, change)


def chart_sections(result: ResultData) -> Iterator[ChartSection]:
    unpatched = set(direct_maps(result.summary, result.config))
    for section in _sections(result):
        for name, chart in section.charts.items():
            if name not in unpatched:
                extend_title(chart, f", {how_patched(result)}")
        yield section
