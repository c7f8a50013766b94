"""What a search of edges says of its curve and its baselines."""

from typing import Literal

from gpt2np.runs.data import ResultData
from gpt2np.runs.summary import CurvePoint
from gpt2np.searches.curve_points import Figure, median_figure
from gpt2np.show.common import number, percent, plural
from gpt2np.show.layout import Section, Table

Error = Literal["R", "kl"]
FIGURE_NAMES: dict[Error, str] = {"R": "R", "kl": "KL"}


def method_name(result: ResultData) -> str:
    return "Learning"


def baseline_names(result: ResultData) -> dict[str, str]:
    return {"top": "EAP-IG" if result.settings["steps"] else "EAP", "random": "random"}


def baseline_note(result: ResultData) -> str:
    steps = result.settings["steps"]
    how = (
        f"in {steps} steps"
        if steps
        else "by one gradient, since integrating needs resampled pairs of one length"
    )
    return (
        f"{baseline_names(result)['top']}'s edges have the largest absolute estimates of the "
        f"{result.metric.words} on dev, {how}. The search starts from those estimates. A random circuit is "
        "connected, and has as many nodes as the search's or, at larger sizes, the other baseline's."
    )


def figures_shown(result: ResultData) -> list[Error]:
    """Where KL is the metric, it is R."""
    return ["R"] if result.metric.name == "kl" else ["R", "kl"]


def _point(result: ResultData, name: str) -> CurvePoint:
    return {point["name"]: point for point in result.summary["curve"]}[name]


def _found(result: ResultData) -> CurvePoint:
    return _point(result, f"search-{result.summary['edges']['count']}")


def why_it_stopped(result: ResultData) -> str:
    search = result.summary["search"]
    if search["stop"] == "size":
        return "That is the size asked for."
    target = f"R on dev within {percent(search['target'])} of the empty circuit's"
    if search["stop"] == "target":
        return f"It is the smallest of those tried with {target}."
    return f"No size tried has {target}, and this one comes closest; give --size to go further."


def curve(result: ResultData) -> Section:
    names = {"search": "search"} | baseline_names(result)
    empty, found = result.summary["ends"]["empty"], _found(result)
    columns: dict[Figure, str] = {figure: FIGURE_NAMES[figure] for figure in figures_shown(result)}
    if empty["top1"] is not None:
        columns["top1"] = "top-1"
    header = ["edges", "dev R"]
    for name in names.values():
        header += [f"{name}: R", *list(columns.values())[1:]]
    rows = [["0", "-", *[number(empty[figure]) for figure in columns] * len(names)]]
    for size in sorted({point["size"] for point in result.summary["curve"]}):
        row = [f"{size:,}*" if size == found["size"] else f"{size:,}"]
        row.append(number(median_figure(result, "search", size, "dev", "R")))
        for method in names:
            row += [number(median_figure(result, method, size, "test", figure)) for figure in columns]
        rows.append(row)
    legend = (
        "The star marks the circuit found. R is the mean error per prompt, and KL the divergence from the "
        "model's whole next-token distribution; lower is better in both. Past the search's dev R, figures "
        f"are on the test prompts. {baseline_note(result)}"
    )
    return Section("Size against faithfulness", [Table(header, rows), legend], topic="curve")


def _against_estimates(result: ResultData, figure: Error) -> str:
    found, name = _found(result), baseline_names(result)["top"]
    size, by = found["size"], f"By {FIGURE_NAMES[figure]}"
    worth = result.summary["worth"][figure]
    beats, matched_by = worth["beats"], worth["matched_by"]
    if matched_by is None:
        return f"{by} it is worth more than {beats:,} of {name}'s edges, the most that were tried."
    theirs = _point(result, f"top-{matched_by}")
    figures = f"{number(theirs['test'][figure])} against {number(found['test'][figure])}"
    if matched_by > size:
        return (
            f"{by} it is worth between {beats:,} and {matched_by:,} of {name}'s edges: it beats the top "
            f"{beats:,}, and the top {matched_by:,} give {figures}."
        )
    outcome = "ties" if theirs["test"][figure] == found["test"][figure] else "WINS"
    return f"{by}, {name} {outcome}: with {plural(matched_by, 'edge')} it gives {figures}."


def _random_wins(result: ResultData, figure: Error) -> list[str]:
    found = _found(result)
    for point in result.summary["curve"]:
        theirs, ours = point["test"][figure], found["test"][figure]
        if point["method"] == "random" and point["size"] <= found["size"] and theirs < ours:
            return [
                f"By {FIGURE_NAMES[figure]}, a random circuit WINS: with {plural(point['size'], 'edge')} it "
                f"gives {number(theirs)} against {number(ours)}."
            ]
    return []


def against_baselines(result: ResultData) -> str:
    shown, sentences = figures_shown(result), []
    if "kl" in shown:
        sentences.append(
            f"Its KL from the model on test is {number(_found(result)['test']['kl'])}, and the empty "
            f"circuit's {number(result.summary['ends']['empty']['kl'])}."
        )
    for figure in shown:
        sentences += [_against_estimates(result, figure), *_random_wins(result, figure)]
    return " ".join(sentences)


def limits(result: ResultData) -> list[str]:
    return [
        "A learned circuit is one of many: another --seed gives other edges. It is fitted to match the model "
        f"under {result.settings['replacements'][0]} alone, and may leave out parts that the model uses but "
        "that cancel. The comparisons of size have no intervals. To test the rest, audit circuit.txt on "
        "new prompts."
    ]
