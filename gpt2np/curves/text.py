"""A faithfulness curve's findings."""

from collections.abc import Iterator

from gpt2np.runs.data import ResultData
from gpt2np.runs.summary import Interval, SizePoint, SplitFigures
from gpt2np.show.common import estimate, interval_note, number, percent
from gpt2np.show.layout import Section, Table

ORDER_NAMES = {"signed": "by signed score", "absolute": "by absolute score"}
AREA_OF_ORDER = {"signed": "CPR", "absolute": "CMD"}
CLOSE = 0.1  # a recovered share this near to the whole is named in the headline
TIES_NOTE = (
    "Where a share would split edges of equal score, none of them is kept, so the circuit is under it."
)


def points_of(result: ResultData, order: str) -> list[SizePoint]:
    return [point for point in result.summary["points"] if point["order"] == order]


def share_name(point: SizePoint) -> str:
    return f"{100 * point['share']:g}%"


def is_tied(result: ResultData, point: SizePoint) -> bool:
    """Whether the point's circuit stops short of its share, because the next edges have equal scores."""
    return point["name"] in result.settings.get("tied", ())


def subject(result: ResultData) -> list[str]:
    settings = result.settings
    lines = [
        f"Scope: {settings['scopes'][0]} ({settings['edges']:,} edges). At each size the ranking's top edges "
        "are kept, and the rest are resampled."
    ]
    if "ranked_by" in settings:  # folders of format 2 do not record it
        lines.append(f"The ranking is from {settings['ranked_by']}.")
    if settings["scored"] < settings["edges"]:
        lines.append(f"The ranking scores only {settings['scored']:,} of them; the others count as zero.")
    if settings.get("negated"):
        lines.append(
            "Its helpful edges were given as negative, so every score is negated, in graph.json too."
        )
    if settings["notice"]:
        lines.append(settings["notice"])
    return lines


def _cells(figures: SplitFigures, intervals: dict[str, Interval | None]) -> list[str]:
    return [
        number(figures["F"]),
        estimate(figures["recovered"], intervals.get("recovered"), percent),
        estimate(figures["R"], intervals.get("R")),
        number(figures["top1"]),
    ]


def sections(result: ResultData) -> Iterator[Section]:
    ends = result.summary["ends"]
    header = ["share kept", "edges", "connected", "mean score F", "recovered", "mean error R", "top-1"]
    for order, name in ORDER_NAMES.items():
        rows = [["empty circuit", "0", "0", *_cells(ends["empty"], {})]]
        for point in points_of(result, order):
            counts = f"{point['edges']:,}", f"{point['connected']:,}"
            rows.append(
                [
                    ("under " if is_tied(result, point) else "") + share_name(point),
                    *counts,
                    *_cells(point, point["intervals"]),
                ]
            )
        rows.append(["model", "", "", *_cells(ends["full"], {})])
        notes = [interval_note(result)] if order == "absolute" else []
        if any(is_tied(result, point) for point in points_of(result, order)):
            notes.insert(0, TIES_NOTE)
        yield Section(
            f"Ranked {name}, for {AREA_OF_ORDER[order]}", [Table(header, rows), *notes], topic="curve"
        )


def headline(result: ResultData) -> list[str]:
    summary = result.summary
    if summary["CPR"] is None and summary["points"][0]["recovered"] is not None:
        return [
            "CPR and CMD are withheld: at some sizes the ranking gives several edges the same score, and the "
            "areas would depend on which of them came first. An edge with no score counts as zero."
        ]
    if summary["CPR"] is None:
        return [
            "CPR and CMD are withheld: the model and the empty circuit score too much alike on these prompts "
            "for a share of the gap between them to mean anything."
        ]
    sentences = [
        f"The area under the recovered share (CPR) is {number(summary['CPR'])}; higher is better. The area "
        f"between the recovered share and 100% (CMD) is {number(summary['CMD'])}; lower is better."
    ]
    smaller = points_of(result, "absolute")[:-1]
    close = [point for point in smaller if abs(1 - (point["recovered"] or 0)) <= CLOSE]
    if not close:
        sentences.append("By absolute score, not even half of the edges come within a tenth of the model.")
    else:
        point = close[0]
        sentence = (
            f"By absolute score, the first size within a tenth of the model is {point['edges']:,} edges. It "
            f"recovers {percent(point['recovered'])}, with a mean error (R) of {number(point['R'])} against "
            f"the empty circuit's {number(summary['ends']['empty']['R'])}."
        )
        if point["top1"] is not None:
            sentence += (
                f" The answer is top-1 on {point['top1']} of {summary['prompts']:,} prompts, and on "
                f"{summary['ends']['full']['top1']} for the model."
            )
        sentences.append(sentence)
    return sentences


def limits(result: ResultData) -> list[str]:
    return [
        "Both areas are of a mean, in which errors on different prompts cancel; in R they do not. CPR "
        "rewards a circuit that overshoots the model, and the two largest steps make up four fifths of each "
        "area. Prompts that made the ranking flatter it. To test one size further, audit graph.json with "
        "--top N."
    ]
