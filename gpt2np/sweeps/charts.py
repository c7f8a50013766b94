"""Charts of a sweep."""

import math
import re
from collections.abc import Iterator, Sequence

import numpy as np

from gpt2np.circuits.edges import Graph
from gpt2np.runs.data import ResultData
from gpt2np.runs.maps import Labelled, by_strength, largest, of_edges
from gpt2np.runs.summary import Column
from gpt2np.show.common import interval_note, label, plural
from gpt2np.show.report.builders import (
    DIAMOND,
    Axis,
    Chart,
    ChartSection,
    Point,
    bars,
    diagonal,
    forest,
    heatmap,
    label_points,
    scatter,
)
from gpt2np.sweeps.map_tables import Shown, column_name, column_tokens, effect_words, is_estimate, shown_maps
from gpt2np.sweeps.text import how_patched, noun, record_name

STRONGEST_BARS = 16  # so many fit on the first sheet, beneath the headline
STRONGEST_UNITS = 24
NEURONS_DRAWN = 4000
MOST_ENDS = 26  # senders, and receivers, in a map of edges
MOST_SUMMED_RECEIVERS = 49  # as many as GPT-2 small has, once each layer's heads are summed
TOKEN_WIDTH = 12
SIGNS = "Red is below zero, and blue above."


def _of_the_sweep(result: ResultData) -> str:
    """The end of a title: what was swept, and how."""
    return f", in a sweep of {label(result.settings['scopes'][0], 40)} {how_patched(result)}"


def _unit(result: ResultData) -> str:
    return f"{'estimated ' if is_estimate(result) else ''}change in {result.metric.words}"


def _strongest(result: ResultData) -> ChartSection:
    effects, exact = [], []
    for record in by_strength(result.summary)[:STRONGEST_BARS]:
        name, interval = record_name(result, record), record.get("interval")
        if "exact" in record:
            exact.append(Point("exact effect", record["exact"], name, interval))
        effects.append(Point(effect_words(result), record["effect"], name, None if exact else interval))
    title = f"The {noun(result)}s with the largest {effect_words(result)}s (so biased upward)"
    chart = forest(
        title + _of_the_sweep(result),
        f"change in {result.metric.words}",
        noun(result),
        effects + exact,
        {"exact effect": DIAMOND},
        as_bars=effect_words(result),
    )
    chart.figure.data[0].showlegend = False  # its bars have two colours
    caption = f"An effect is the patched run minus the unpatched one, averaged over prompts. {SIGNS}"
    if is_estimate(result):
        caption += " Bars are estimates, and diamonds exact."
    caption += f" {interval_note(result, shown_as='Whiskers are')}"
    return ChartSection(f"The strongest {noun(result)}s", caption, {"strongest": chart}, "strongest")


def _tick(column: Column) -> str:
    token = column["tokens"][0]
    token = token.strip()[:TOKEN_WIDTH] or repr(token)
    return f"{column_name(column)}: {token}" + ("" if column["distinct"] == 1 else ", ...")


def _axis(found: Labelled, name: str) -> Axis:
    if name != "position" or not found.columns:
        return Axis(name, found.axes[name])
    prompts = plural(found.columns[0]["prompts"], "prompt")
    notes = [
        f"position {column_name(each)}, in {prompts}: {column_tokens(each, 4)}" for each in found.columns
    ]
    return Axis(f"position and token ({prompts})", list(map(_tick, found.columns)), notes)


def _sizes(values: np.ndarray) -> np.ndarray:
    """As `largest` takes them: negative where nothing was swept."""
    return np.nan_to_num(np.abs(values), nan=-1)


def _neurons(title: str, values: np.ndarray, unit: str) -> Chart:
    drawn = largest(_sizes(values).ravel(), NEURONS_DRAWN)
    points = [
        Point(f"MLP{layer}", neuron, float(values[layer, neuron]), note=f"MLP{layer}.n{neuron}")
        for layer, neuron in (divmod(index, values.shape[1]) for index in drawn.tolist())
    ]
    across = "neuron" if len(drawn) < NEURONS_DRAWN else f"neuron (the strongest {NEURONS_DRAWN:,})"
    chart = scatter(title, across, unit, points)
    chart.figure.update_layout(showlegend=True)
    label_points(chart, sorted(points, key=lambda point: -abs(point.y)), most=5)
    return chart


def _strongest_by_position(title: str, found: Labelled, unit: str) -> Chart:
    kind, rows = list(found.axes)[1], found.values.reshape(-1, found.values.shape[2])
    strongest = largest(_sizes(rows).max(axis=1), STRONGEST_UNITS)
    spelling = "MLP{}.n{}" if kind == "neuron" else "L{}H{}"
    names = [spelling.format(*divmod(row, found.values.shape[1])) for row in strongest]
    down = Axis(kind, names)
    return heatmap(f"The strongest {kind}s. {title}", _axis(found, "position"), down, rows[strongest], unit)


def _map(result: ResultData, shown: Shown) -> ChartSection:
    name, found = shown.name, shown.found
    unit, ending = ("logit difference", "") if found.direct else (_unit(result), _of_the_sweep(result))
    if len(found.columns) == 1:
        ending = f", at {_tick(found.columns[0])}{ending}"
    charts = {}
    if len(found.axes) == 1:
        effects = enumerate(found.values.tolist())
        points = [Point("", layer, None if math.isnan(effect) else effect) for layer, effect in effects]
        charts[name] = bars(shown.title() + ending, "layer", unit, points)
    for across, values, largest_over in found.planes():
        title = shown.title(largest_over) + ending
        charts[f"{name} by {across}" if largest_over else name] = (
            _neurons(title, values, unit)
            if across == "neuron"
            else heatmap(title, _axis(found, across), _axis(found, "layer"), values, unit)
        )
    if len(found.axes) == 3:
        charts[f"strongest {name}"] = _strongest_by_position(shown.title() + ending, found, unit)
    charts = {key + shown.suffix: chart for key, chart in charts.items()}
    return ChartSection(shown.title(), "", charts, name + shown.suffix)


def _direct(result: ResultData) -> Iterator[ChartSection]:
    records = [record for record in result.summary["sweep"] if record.get("direct") is not None]
    if not records or not result.metric.in_logits:
        return
    # No line follows from the contributions alone, which are all that format 1 or paths to receivers have.
    has_effects = "direct_effect" in records[0]
    across = "direct effect" if has_effects else "direct contribution"
    points = [
        Point("node", r.get("direct_effect", r["direct"]) or 0.0, r["effect"], note=record_name(result, r))
        for r in records
    ]
    caption, guides = "A direct contribution is what a node writes towards the logit difference at END.", []
    if has_effects:
        guides.append(diagonal("if nothing responded", [point.x for point in points]))
        caption += (
            " The direct effect is the change in that contribution on patching the node. Between the line "
            "and zero, the rest of the model makes up for the change; beyond the line, it adds to it."
        )
    title = f"Each node's whole effect against its {across}{_of_the_sweep(result)}"
    chart = scatter(title, across, f"change in {result.metric.words}", points, guides=guides)
    units = [point._replace(note=point.note.removesuffix("@END")) for point in points]
    label_points(chart, sorted(units, key=lambda point: -math.hypot(point.x, point.y)))
    yield ChartSection("Direct and whole effects", caption, {"direct against effect": chart}, "direct")


def _sum(values: np.ndarray, axis: int) -> np.ndarray:
    """NaN where nothing was swept."""
    return np.where(np.isnan(values).all(axis=axis), np.nan, np.nansum(values, axis=axis))


def _by_layer(values: np.ndarray, ends: tuple[str, ...]) -> tuple[np.ndarray, list[str]]:
    """The rows of senders or of receivers, added up over each layer's heads, where any was swept."""
    layers = np.array([re.sub(r"H\d+$", " heads", re.sub(r"H\d+\.", ".", end)) for end in ends])
    sums = {name: _sum(values[layers == name], 0) for name in dict.fromkeys(layers.tolist())}
    sums = {name: row for name, row in sums.items() if not np.isnan(row).all()}
    return np.array(list(sums.values())), list(sums)


def _strongest_ends(
    title: str,
    values: np.ndarray,
    senders: Sequence[str],
    receivers: Sequence[str],
    unit: str,
    most_rows: int,
) -> Chart:
    """`values` is [sender, receiver]. Senders go across, and only so many of each end are kept."""
    sizes = _sizes(values)
    columns, rows = largest(sizes.max(axis=1), MOST_ENDS), largest(sizes.max(axis=0), most_rows)
    if (sizes[np.ix_(columns, rows)] >= 0).sum() < (sizes >= 0).sum():
        title = f"The strongest senders and receivers. {title}"
    across = Axis("sender", [senders[index] for index in columns])
    down = Axis("receiver", [receivers[index] for index in rows])
    return heatmap(title, across, down, values[np.ix_(columns, rows)].T, unit)


def _edge_maps(result: ResultData) -> ChartSection:
    """All senders against all receivers would be too many to read."""
    graph, values, unit = Graph.of(result.config), result.maps["edges"].values, _unit(result)
    if values.ndim == 3:
        values, unit = _sum(values, 2), f"{unit}, summed over positions"
    summed, senders = _by_layer(values, graph.senders)
    summed, receivers = _by_layer(summed.T, graph.receivers)
    what, ending = f"{effect_words(result).capitalize()} of edges", _of_the_sweep(result)
    by_layer = f"{what}, summed over each layer's heads{ending}"
    charts = {
        "edges": _strongest_ends(what + ending, values, graph.senders, graph.receivers, unit, MOST_ENDS),
        "edges by layer": _strongest_ends(
            by_layer, summed.T, senders, receivers, unit, MOST_SUMMED_RECEIVERS
        ),
    }
    return ChartSection("Edge by edge", SIGNS, charts, "edges")


def chart_sections(result: ResultData) -> Iterator[ChartSection]:
    yield _strongest(result)
    if of_edges(result.summary):
        yield _edge_maps(result)
    else:
        yield from (_map(result, shown) for shown in shown_maps(result))
        yield from _direct(result)
