"""What a search of nodes says of its curve and its baselines."""

from gpt2np.errors import abridge
from gpt2np.runs.data import ResultData
from gpt2np.searches.curve_points import median_figure
from gpt2np.show.common import number, percent, plural
from gpt2np.show.layout import Section, Table

PRUNE = "Nodes may matter only together: try --prune, which starts from the whole scope."


def method_name(result: ResultData) -> str:
    return "Pruning" if result.settings["prune"] else "Growth"


def why_it_stopped(result: ResultData) -> str:
    search = result.summary["search"]
    target = f"R on dev within {percent(search['target'])} of the empty circuit's"
    return {
        "size": "It stopped at the size asked for, or with no node left to try.",
        "target": f"It stopped at the smallest circuit on its way with {target}.",
        "limit": f"It stopped at the default size limit, short of {target}; give --size to go further.",
        "short": f"Not even the starting circuit has {target}; give --size to prune it all the same.",
        "no gain": f"It stopped because no single node lowers R any further. {PRUNE}",
        "no signal": f"Growth has no signal: no single node lowers R by even 1%. {PRUNE}",
    }[search["stop"]]


def _step(before: list[str], after: list[str]) -> str:
    added, dropped = (
        [node for node in after if node not in before],
        [node for node in before if node not in after],
    )
    if added and dropped:
        return "change to the top effects"
    return f"add {added[0]}" if added else f"drop {abridge(dropped, 2)}"


def baseline_names(result: ResultData) -> dict[str, str]:
    """What the circuits beside the search's are, by their method."""
    if not result.settings["start"]:
        return {"top": "top effects", "random": "random"}
    if result.settings["prune"]:
        return {"top": "top effects in start", "random": "random"}
    return {"top": "start + top effects", "random": "start + random"}


def baseline_note(result: ResultData) -> str:
    note = (
        "The baselines have as many nodes: those with the largest single effects on dev, and the median of "
        "up to three other circuits from the scope, with the same MLPs and with heads in the same layers "
        "and positions."
    )
    if not result.settings["start"]:
        return note
    if result.settings["prune"]:
        return f"{note} The single effects are ranked among the nodes of --start alone."
    size = plural(len(result.settings["start"].split()), "node")
    return f"{note} Both keep the {size} of --start, and choose only the rest."


def curve(result: ResultData) -> Section:
    circuits, baselines = result.summary["circuits"], baseline_names(result)
    rows, before = [], None
    for point in result.summary["curve"]:
        if point["method"] != "search":
            continue
        nodes, size, test = circuits[point["name"]].split(), point["size"], point["test"]
        rows.append(
            [
                str(size),
                number(point["dev"]["R"]),
                number(test["R"]),
                percent(test["recovered"]),
                number(test["top1"]),
                *(number(median_figure(result, method, size, "test", "R")) for method in baselines),
                "start" if before is None else _step(before, nodes),
            ]
        )
        before = nodes
    header = ["size", "dev error", "test error", "recovered", "top-1", *baselines.values(), "step"]
    legend = (
        "An error is the mean error per prompt (R). Past the dev error, figures are on the test prompts, "
        f"and a baseline's is its error. {baseline_note(result)}"
    )
    return Section("Size against faithfulness", [Table(header, rows), legend], topic="curve")


def limits(result: ResultData) -> list[str]:
    return [
        "A greedy search finds one circuit, which need not be the smallest or the only one, and it "
        "optimises faithfulness alone. To test the rest, audit circuit.txt, which carries its scope."
    ]
