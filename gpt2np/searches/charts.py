"""Charts of a search."""

from collections.abc import Iterator

from gpt2np.runs.data import ResultData
from gpt2np.searches.curve_points import Figure, Split, median_figure
from gpt2np.searches.edge_text import figures_shown
from gpt2np.searches.text import own_words
from gpt2np.show.report.builders import Chart, ChartSection, Guide, Point, scatter
from gpt2np.show.report.circuit import circuit_sections
from gpt2np.show.report.faithfulness import group_sections, prompts_sections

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


def _curve(result: ResultData, split: Split, shown: Figure) -> Chart:
    curve = result.summary["curve"]
    points = [
        Point(name, size, median_figure(result, method, size, split, shown))
        for method, name in ({"search": "search"} | own_words(result).baseline_names(result)).items()
        for size in sorted({point["size"] for point in curve if point["method"] == method})
    ]
    what, axis = FIGURE_WORDS[shown]
    title = f"{what} against the circuit's size, {SPLIT_WORDS[split]}"
    sizes = sorted({point["size"] for point in curve})
    if "edges" in result.summary:  # sizes double, and a baseline is read where it crosses the circuit's level
        level = median_figure(result, "search", result.summary["edges"]["count"], split, shown) or 0
        found = Guide("the circuit found", [sizes[0], sizes[-1]], [level, level])
        chart = scatter(title, "edges (log scale)", axis, points, guides=[found], joined=True)
        chart.figure.update_xaxes(type="log", tickvals=_ticks(sizes), tickformat=",d")
    else:
        chart = scatter(title, "nodes in the circuit", axis, points, joined=True)
        chart.figure.update_xaxes(dtick=1 if sizes[-1] <= 12 else None)
    highest = max(point[side][shown] or 0 for point in curve for side in ("dev", "test"))
    chart.figure.update_yaxes(range=[0, 1.05 * highest or 1])
    return chart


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
    yield ChartSection("Size against faithfulness", caption, charts, "curve")


def chart_sections(result: ResultData) -> Iterator[ChartSection]:
    yield from circuit_sections(result)
    yield from curve_sections(result)
    yield from group_sections(result)
    yield from prompts_sections(result)
