"""Charts of a search."""

from collections.abc import Iterator

from gpt2np.runs.data import ResultData
from gpt2np.runs.verdict import circuit_members
from gpt2np.searches.text import Figure, Split, baseline_names, baseline_note, errors_shown, median_figure
from gpt2np.show.report.builders import Chart, ChartSection, Guide, Point, scatter, share_scale
from gpt2np.show.report.circuit import circuit_sections
from gpt2np.show.report.faithfulness import group_sections, prompts_sections

SPLIT_WORDS = {"dev": "on the dev prompts, which chose it", "test": "on the test prompts"}
FIGURE_WORDS = {  # for the title, and for the axis
    "R": ("Error", "mean error per prompt (R)"),
    "kl": ("KL from the model", "mean KL divergence"),
    "top1": ("Prompts answered top-1", "prompts"),
}
WIDE_RANGE = 150  # members. Larger sizes are drawn on a log scale
TICK_RATIO = 1.5  # labels of sizes closer than this would overlap


def _ticks(sizes: list[int]) -> list[int]:
    ticks = sizes[:1]
    for size in sizes:
        if size >= TICK_RATIO * ticks[-1]:
            ticks.append(size)
    return ticks


def _against_size(title: str, y: str, points: list[Point], levels: dict[str, float]) -> Chart:
    """A line for each series, and named levels to read them against."""
    sizes = sorted({point.x for point in points})
    guides = [Guide(name, [sizes[0], sizes[-1]], [level, level]) for name, level in levels.items()]
    if sizes[0] and sizes[-1] > WIDE_RANGE:
        chart = scatter(title, "members (log scale)", y, points, guides=guides, joined=True)
        chart.figure.update_xaxes(type="log", tickvals=_ticks(sizes), tickformat=",d")
    else:
        chart = scatter(title, "members of the circuit", y, points, guides=guides, joined=True)
        chart.figure.update_xaxes(dtick=1 if sizes[-1] - sizes[0] <= 12 else None)
    return chart


def _curve(result: ResultData, split: Split, shown: Figure) -> Chart:
    curve = result.summary["curve"]
    points = [
        Point(name, size, median_figure(result, method, size, split, shown))
        for method, name in ({"search": "search"} | baseline_names(result)).items()
        for size in sorted({point["size"] for point in curve if point["method"] == method})
    ]
    what, axis = FIGURE_WORDS[shown]
    title = f"{what} against the circuit's size, {SPLIT_WORDS[split]}"
    size, levels = circuit_members(result), {}
    if max(point.x for point in points) > max(WIDE_RANGE, size):  # to show where a baseline catches up
        levels["the circuit found"] = median_figure(result, "search", size, split, shown) or 0
    chart = _against_size(title, axis, points, levels)
    highest = max(point[side][shown] or 0 for point in curve for side in ("dev", "test"))
    share_scale([chart], [highest])
    return chart


def _gaps(result: ResultData) -> Chart:
    curve = [point for point in result.summary["curve"] if "knockout" in point]
    splits: tuple[Split, ...] = ("dev", "test")
    points = [Point(split, point["size"], point[split]["G"]) for split in splits for point in curve]
    limit = result.summary["verdict"][-1]["threshold"] or 0
    title = "The widest gap that the search met, against the circuit's size"
    chart = _against_size(title, "gap (G)", points, {"the limit on test": limit})
    share_scale([chart], [limit, *(point.y for point in points)])
    return chart


def curve_sections(result: ResultData) -> Iterator[ChartSection]:
    charts = {"curve, dev": _curve(result, "dev", "R"), "curve, test": _curve(result, "test", "R")}
    if "gaps" in result.summary:
        charts["curve, gap"] = _gaps(result)
    if "kl" in errors_shown(result):
        charts["curve, KL"] = _curve(result, "test", "kl")
    if result.summary["curve"][0]["test"]["top1"] is not None:
        charts["curve, top-1"] = _curve(result, "test", "top1")
    caption = (
        "An error is the distance between the circuit's score and the model's, so lower is more faithful. "
        f"{baseline_note(result)}"
    )
    yield ChartSection("Size against faithfulness", caption, charts, "curve")


def chart_sections(result: ResultData) -> Iterator[ChartSection]:
    yield from circuit_sections(result)
    yield from curve_sections(result)
    yield from group_sections(result)
    yield from prompts_sections(result)
