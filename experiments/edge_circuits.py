"""Learned rankings and circuits of edges against EAP-IG's, and the study's question of both.

edge_circuits_plan.json was committed before the runs that it lists. What is learned and measured is kept in
runs/edge_circuits, and not repeated. The learner is the one that `gpt2np search --scope edges` runs.
"""

import functools
import json
import random
from collections.abc import Callable
from itertools import product
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from agreement import task_records
from common import save_figure, save_table
from matplotlib.ticker import LogLocator

import gpt2np
from gpt2np.circuits.edges import Edges, Graph
from gpt2np.curves.run import SHARES
from gpt2np.engine.edits import CLEAN, kept
from gpt2np.running.progress import Progress
from gpt2np.searches.learning import learn_ranking
from gpt2np.searches.methods import LEARNED_SIZES

plan = json.loads(Path(__file__).with_name("edge_circuits_plan.json").read_text())
model = gpt2np.load(threads=1)  # so that the rounding, and with it the circuits, do not depend on the cores
RUNS = Path(__file__).parent.parent / "runs" / "edge_circuits"
WANG = {name: {node.unit for node in nodes} for name, nodes in gpt2np.read_circuit("ioi").classes.items()}
WANG_HEADS = set().union(*WANG.values())
EVERY = Edges.every(Graph.of(model.config))
MIB_SIZES = [int(share * len(EVERY)) for share in SHARES]


def once(name: str, compute: Callable[[], np.ndarray]) -> np.ndarray:
    RUNS.mkdir(parents=True, exist_ok=True)
    if not (file := RUNS / f"{name}.npy").exists():
        np.save(file, compute())
    return np.load(file)


@functools.cache
def scorer(task: str, seed: int, samples: int, split: str) -> gpt2np.Scorer:
    chosen = [record for record in task_records(task, model, samples, seed) if record["split"] == split]
    return gpt2np.Scorer(model, gpt2np.read_prompts(chosen, model.tokenizer))


@functools.cache
def search(task: str, seed: int) -> gpt2np.Result:
    """With no size."""
    if (folder := RUNS / f"{task}-{seed}-search").exists():
        return gpt2np.resume(folder, model, progress=True)
    prompts = task_records(task, model, plan["samples for searches"], seed)
    return gpt2np.search(model, prompts, scope="edges", seed=seed, out=folder, progress=True)


def top(task: str, seed: int, samples: int, method: str, sizes: list[int]) -> list[Edges]:
    """`method` is "EAP-IG", "ranking" (that of the search) or "circuit" (learned for the plan's size)."""
    if method == "ranking":
        ranking = gpt2np.read_ranking(search(task, seed).folder, model.config)
        return [ranking.strongest(size) for size in sizes]
    dev, name = scorer(task, seed, samples, "dev"), f"{task}-{seed}-{samples}"
    mean, rms = once(f"{name}-EAP-IG", lambda: np.array(dev.estimate_moments(EVERY, "resample", 5)))
    scores = np.abs(mean)
    if method == "circuit":
        arguments = dev, EVERY, "resample", rms, plan["size"], seed, Progress(True)
        scores = once(f"{name}-circuit", lambda: learn_ranking(*arguments))
    return [EVERY.take(np.argsort(-scores, kind="stable")[:size]) for size in sizes]


def on_test(task: str, seed: int, samples: int, method: str, sizes: list[int]) -> dict[int, dict[str, float]]:
    """For each size: R, KL, and how far the mean score is above the model's."""

    def patch() -> np.ndarray:
        circuits = [kept(edges, EVERY, "resample") for edges in top(task, seed, samples, method, sizes)]
        scores = scorer(task, seed, samples, "test").score([CLEAN, *circuits], also="kl")
        errors = scores.values[1:] - scores.values[0]
        return np.mean([np.abs(errors), scores.columns["kl"][1:], errors], axis=2).T

    found = once(f"{task}-{seed}-{samples}-{method}-test", patch).tolist()
    return {
        size: dict(zip(("R", "KL", "excess"), row, strict=True))
        for size, row in zip(sizes, found, strict=True)
    }


def curve_of(task: str, seed: int, method: str, figure: str) -> np.ndarray:
    """`method` is "search" or "top", which is EAP-IG."""
    points = {point["name"]: point for point in search(task, seed).summary["curve"]}
    return np.array([points[f"{method}-{size}"]["test"][figure] for size in LEARNED_SIZES])


def distance_from_model(task: str, seed: int, method: str) -> float:
    """MIB's CMD."""
    empty, *points = on_test(task, seed, plan["samples for searches"], method, [0, *MIB_SIZES[:-1]]).values()
    return float(np.trapezoid([*(abs(point["excess"] / empty["excess"]) for point in points), 0], SHARES))


def save_searches() -> None:
    rows = []
    for task, seed in product(plan["searched tasks"], plan["searched seeds"]):
        result = search(task, seed)
        (verdict,) = result.summary["verdict"]
        row = {"task": task, "seed": seed, "edges": len(result.members(result.summary["whole_circuit"]))}
        row |= {"faithful": verdict["outcome"], "R": verdict["figure"], "upper end": verdict["interval"][1]}
        row["limit"] = verdict["threshold"]
        for figure in ("R", "kl"):
            ratios = curve_of(task, seed, "search", figure) / curve_of(task, seed, "top", figure)
            row |= {f"{figure} ratio, median": np.median(ratios), f"{figure} ratio, worst": ratios.max()}
            row[f"{figure} worst at"] = LEARNED_SIZES[ratios.argmax()]
        rows.append(
            row | {f"CMD, {each}": distance_from_model(task, seed, each) for each in ("ranking", "EAP-IG")}
        )
    save_table("edge_searches", rows)


def draw_rankings() -> None:
    _, panels = plt.subplots(2, len(plan["searched tasks"]), figsize=(12, 5), sharex=True)
    for task, column in zip(plan["searched tasks"], panels.T, strict=True):
        for figure, panel in zip(("R", "kl"), column, strict=True):
            for seed, (method, colour) in product(plan["searched seeds"], [("search", "C0"), ("top", "C1")]):
                panel.loglog(LEARNED_SIZES, curve_of(task, seed, method, figure), ".-", color=colour)
            panel.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            panel.yaxis.set_major_formatter("{x:g}")
            panel.yaxis.set_minor_formatter("")
        column[0].set_title(task)
    panels[0, 0].legend(["learned", "EAP-IG"])
    panels[0, 0].set_ylabel("R on test")
    panels[1, 0].set_ylabel("KL on test")
    plt.gcf().supxlabel("edges kept")
    save_figure("edge_rankings")


def save_circuits() -> None:
    rows = []
    for task, seed in plan["circuits"]:
        theirs = on_test(task, seed, plan["samples"], "EAP-IG", [0, *plan["EAP-IG's sizes"]])
        (ours,) = on_test(task, seed, plan["samples"], "circuit", [plan["size"]]).values()
        found = {"empty": theirs.pop(0), "learned": ours} | {
            f"EAP-IG {n}": each for n, each in theirs.items()
        }
        figures = {f"{name} {figure}": each[figure] for name, each in found.items() for figure in ("R", "KL")}
        rows.append({"task": task, "seed": seed} | figures)
    save_table("edge_circuits_targets", rows)


def fresh_prompts(task: str) -> list[dict]:
    """The same for both tasks, apart from their pairs."""
    rng, records = random.Random(0), []
    for label, text in plan["templates"].items():
        for number in range(plan["prompts per template"]):
            io, s, *others = rng.sample(plan["names"], 5)
            order = (io, s) if number % 2 else (s, io)
            corrupt = text.format(*order, others[2]) if task == "ioi-s2" else text.format(*others)
            texts = {"prompt": text.format(*order, s), "corrupt": corrupt}
            records.append(texts | {"answer": io, "distractor": s, "template": label})
    return records


def edges_of(task: str, circuit: str, seed: int = plan["audited seed"]) -> Edges:
    method, size = plan["audited circuits"][circuit]
    return top(task, seed, plan["samples"], method, [size])[0]


@functools.cache
def audit(task: str, circuit: str) -> gpt2np.Result:
    folder = RUNS / "-".join(map(str, [task, *plan["audited circuits"][circuit]]))
    if folder.exists():
        return gpt2np.resume(folder, model, progress=True)
    tests = "faithfulness,completeness"  # under resampling; the mean gets faithfulness alone
    return gpt2np.audit(
        model, fresh_prompts(task), edges_of(task, circuit), tests=tests, out=folder, progress=True
    )


def heads_of(task: str, circuit: str) -> set[str]:
    edges = edges_of(task, circuit).connected()
    return {sender for name in edges.names() if (sender := name.partition("->")[0]).startswith("L")}


def errors(result: gpt2np.Result, replace: str, knockout: str = "") -> np.ndarray:
    circuit = result.values(system="kept", replace=replace, knockout=knockout)
    return np.abs(circuit - result.values(system="full", replace="none"))


def measure(task: str, circuit: str) -> list[float]:
    """In the order of the plan's criteria."""
    result = audit(task, circuit)
    empty = {replace: errors(result, replace, "circuit").mean() for replace in ("resample", "mean")}
    systems = result.figures(replace="resample")["systems"]
    first, second = edges_of(task, circuit), edges_of(task, circuit, plan["other seed"])
    return [
        errors(result, "resample").mean() / empty["resample"],
        (errors(result, "resample") <= empty["resample"] / 2).mean(),
        systems["circuit"]["top1"] / systems["full"]["top1"],
        errors(result, "mean").mean() / empty["mean"],
        result.figures("completeness", replace="resample")["G"] / empty["resample"],
        len(first & second) / len(first),
        len(heads_of(task, circuit) & WANG_HEADS) / len(WANG_HEADS),
    ]


def save_audits() -> None:
    criteria, verdicts, heads = [], [], []
    for task in plan["audited tasks"]:
        for circuit in plan["audited circuits"]:
            which = {"task": task, "circuit": circuit}
            measured = zip(plan["criteria"].items(), map(float, measure(task, circuit)), strict=True)
            for (criterion, (sign, limit)), value in measured:
                met = value >= limit if sign == ">=" else value <= limit
                row = {"criterion": criterion, "needs": f"{sign} {limit}", "measured": value, "met": met}
                criteria.append(which | row)
            for each in audit(task, circuit).summary["verdict"]:
                low, high = each["interval"]
                shown = {key: each[key] for key in ("test", "replace", "outcome", "threshold", "figure")}
                verdicts.append(which | shown | {"low": low, "high": high})
            held = heads_of(task, circuit)
            by_class = {kind: " ".join(sorted(held & members)) for kind, members in WANG.items()}
            heads.append(which | by_class | {"other heads": len(held - WANG_HEADS)})
    save_table("edge_circuits_criteria", criteria)
    save_table("edge_circuits_verdicts", verdicts)
    save_table("edge_circuits_heads", heads)


def draw_audits() -> None:
    _, panels = plt.subplots(len(plan["audited tasks"]), 3, figsize=(10, 3.6), sharey=True, squeeze=False)
    for task, row in zip(plan["audited tasks"], panels, strict=True):
        for circuit, panel in zip(plan["audited circuits"], row, strict=True):
            result = audit(task, circuit)
            whole = result.values(system="full", replace="none")
            for replace, mark in (("resample", "o"), ("mean", "x")):
                kept = result.values(system="kept", replace=replace)
                panel.plot(whole, kept, mark, markersize=3.5, alpha=0.7, label=replace)
            panel.axline((0, 0), slope=1, color="grey", linestyle="--")
            panel.set(title=f"{task}: {circuit} edges")
    panels[0, 0].legend()
    plt.gcf().supxlabel("logit difference under the model")
    plt.gcf().supylabel("under the circuit")
    save_figure("edge_circuits")


if __name__ == "__main__":
    save_circuits()
    save_searches()
    draw_rankings()
    save_audits()
    draw_audits()
