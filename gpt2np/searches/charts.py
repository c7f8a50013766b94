"""Charts of a search."""

from collections.abc import Iterator

import plotly.graph_objects as go

from gpt2np.runs.data import ResultData
from gpt2np.searches.curve_points import Figure, Split, median_figure
from gpt2np.searches.edge_text import figures_shown
from gpt2np.searches.text import own_words
from gpt2np.show.report.circuit import circuit_sections
from gpt2np.show.report.faithfulness import group_sections, prompts_sections
from gpt2np.show.report.style import GREY, ChartSection, figure, marker

SPLIT_WORDS = {"dev": "on the dev prompts, which chose it", "test": "on the test prompts, which had no say"}
FIGURE_WORDS = {  # for the title, and for the axis
    "R": ("Error", "mean error per prompt (R)"),
    "kl": ("KL from the model", "mean KL divergence"),
    "top1": ("Prompts answered top-1", "prompts"),
}
TICK_RATIO = 1.5  # labels of sizes closer than this would overlap


def _ticks(sizes: list[int]) -> list[int]:
    ticks = sizes[:1]
    for size in sizes:
        if size >= TICK_RATIO * ticks[-1]:
            ticks.append(size)
    return ticks


def _curve(result: ResultData, split: Split, shown: Figure) -> go.Figure:
    points, traces = result.summary["curve"], []
    names = {"search": "search"} | own_words(result).baseline_names(result)
    for series, (method, name) in enumerate(names.items()):
        sizes = sorted({point["size"] for point in points if point["method"] == method})
        heights = [median_figure(result, method, size, split, shown) for size in sizes]
        traces.append(
            go.Scatter(x=sizes, y=heights, mode="lines+markers", marker=marker(series, 7), name=name)
        )
    what, axis = FIGURE_WORDS[shown]
    title = f"{what} against the circuit's size, {SPLIT_WORDS[split]}"
    highest = max(point[side][shown] or 0 for point in points for side in ("dev", "test"))
    sizes = sorted({point["size"] for point in points})
    if "edges" in result.summary:
        chart = _mark_the_circuit(result, figure(title, "edges (log scale)", axis, traces), split, shown)
        chart.update_xaxes(type="log", tickvals=_ticks(sizes), tickformat=",d")
    else:
        chart = figure(title, "nodes in the circuit", axis, traces)
        chart.update_xaxes(dtick=1 if sizes[-1] <= 12 else None)
    return chart.update_yaxes(range=[0, 1.05 * highest or 1])


def _mark_the_circuit(result: ResultData, chart: go.Figure, split: Split, shown: Figure) -> go.Figure:
    """Where a baseline crosses its level is what it is worth."""
    level = median_figure(result, "search", result.summary["edges"]["count"], split, shown)
    sizes = [point["size"] for point in result.summary["curve"]]
    line = {"color": GREY, "dash": "dash", "width": 1}
    return chart.add_scatter(
        x=[min(sizes), max(sizes)],
        y=[level] * 2,
        mode="lines",
        line=line,
        name="the circuit found",
        hoverinfo="skip",
    )


def curve_sections(result: ResultData) -> Iterator[ChartSection]:
    charts = {"curve, dev": _curve(result, "dev", "R"), "curve, test": _curve(result, "test", "R")}
    if "edges" in result.summary:
        if "kl" in figures_shown(result):
            charts["curve, KL"] = _curve(result, "test", "kl")
        if result.summary["ends"]["full"]["top1"] is not None:
            charts["curve, top-1"] = _curve(result, "test", "top1")
    caption = (
        "An error is the distance between the circuit's score and the model's, so lower is more faithful. "
        f"{own_words(result).baseline_note(result)}"
    )
    yield ChartSection("Size against faithfulness", caption, charts)


def chart_sections(result: ResultData) -> Iterator[ChartSection]:
    yield from circuit_sections(result)
    yield from curve_sections(result)
    yield from group_sections(result)
    yield from prompts_sections(result)
