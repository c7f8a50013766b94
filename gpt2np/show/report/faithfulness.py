"""Charts of faithfulness, which audits and searches share."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from gpt2np.runs.data import ResultData
from gpt2np.runs.intervals import by_column
from gpt2np.runs.summary import Faithfulness
from gpt2np.show.common import SYSTEM_NAMES, clipped, label, overall, trial_name, trial_words
from gpt2np.show.report import GREY, PALETTE
from gpt2np.show.report.builders import RING, Chart, ChartSection, Point, bars, diagonal, scatter, share_scale

MOST_POINTS = 20_000
SYSTEM_COLOURS = {"full": PALETTE[0], "circuit": PALETTE[1], "empty": GREY}
BARS = (
    "To be faithful, the circuit (orange) must be level with the model (blue), and well clear of the empty "
    "circuit (grey). These whiskers are the standard deviation over prompts, and not intervals."
)


def _mean_scores(records: Sequence[Faithfulness], names: Sequence[str]) -> list[Point]:
    points = []
    for system in SYSTEM_COLOURS:
        for name, record in zip(names, records, strict=True):
            mean, sd = record["systems"][system]["F"], record["systems"][system]["sd"]
            points.append(Point(SYSTEM_NAMES[system], name, mean, [mean - sd, mean + sd]))
    return points


def _bars(result: ResultData, title: str, across: str, points: Sequence[Point]) -> Chart:
    colours = {SYSTEM_NAMES[system]: colour for system, colour in SYSTEM_COLOURS.items()}
    return bars(title, across, f"mean {result.metric.words}", points, colours)


def overall_sections(result: ResultData) -> Iterator[ChartSection]:
    records = overall(result.summary["faithfulness"])
    points = _mean_scores(records, [trial_name(result, record) for record in records])
    title = f"Mean {result.metric.words} of the model, the circuit and the empty circuit"
    charts = {"faithfulness": _bars(result, title, "replacement", points)}
    yield ChartSection("The model, the circuit and the empty circuit", BARS, charts, "faithfulness")


def group_sections(result: ResultData) -> Iterator[ChartSection]:
    columns: dict[str, dict[str, list[Faithfulness]]] = {}
    for record in by_column(result):
        if record["by"]:
            columns.setdefault(record["by"], {}).setdefault(trial_name(result, record), []).append(record)
    for by, trials in columns.items():
        charts, ends = {}, []
        for trial, records in trials.items():
            title = f"Mean {result.metric.words} by {label(by)}, {trial_words(result, records[0])}"
            points = _mean_scores(records, [str(record["group"]) for record in records])
            charts[f"faithfulness by {by}, {trial}"] = _bars(result, title, label(by), points)
            ends += [end for point in points for end in point.interval or ()]
        share_scale(charts.values(), ends)
        yield ChartSection(f"By {by}", BARS, charts, f"by {by}")


def _prompts(result: ResultData, record: Faithfulness, samples: np.ndarray, title: str) -> Chart:
    model, circuit = result.system(record, "full"), result.system(record, "kept")
    worst = [prompt["sample"] for prompt in record["worst"]]
    drawn = np.union1d(samples[:: math.ceil(len(samples) / MOST_POINTS)], worst)
    # The first column of --by colours the prompts, if there is a colour for each of its values.
    groups = [result.prompts[i].get(by) or "(blank)" for by in result.settings["by"][:1] for i in drawn]
    if not 1 < len(set(groups)) <= len(PALETTE):
        groups = ["prompt"] * len(drawn)

    def point(series: str, sample: int) -> Point:
        note = f"{sample}: {clipped(result.prompts[sample]['prompt'], 200)}"
        return Point(series, round(float(model[sample]), 5), round(float(circuit[sample]), 5), note=note)

    return scatter(
        title,
        "the model's score",
        "the circuit's score",
        [*map(point, groups, drawn, strict=True), *(point("worst prompts", sample) for sample in worst)],
        {"worst prompts": RING},
        [diagonal("no error", [*model[samples], *circuit[samples]])],
    )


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
        charts[f"prompts, {trial_name(result, record)}"] = _prompts(result, record, samples, title)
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
    yield ChartSection("Prompt by prompt", caption, charts, "prompts")
