"""Learned rankings and circuits of edges against EAP-IG's, and the study's question of both.

edge_circuits_plan.json was committed before the runs that it lists. What is learned and measured is kept in
runs/edge_circuits, and not repeated. The learner is the one that `gpt2np search --scope edges` runs.
"""

import functools
import json
import random
from collections.abc import Callable
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from agreement import agreement
from common import save_figure, save_table

import gpt2np
from gpt2np.circuits.edges import Edges, Graph
from gpt2np.curves.run import SHARES
from gpt2np.engine.edits import CLEAN, kept
from gpt2np.running.progress import Progress
from gpt2np.searches.learning import learn_ranking

plan = json.loads(Path(__file__).with_name("edge_circuits_plan.json").read_text())
model = gpt2np.load(threads=1)  # so that the rounding, and with it the circuits, do not depend on the cores
RUNS = Path(__file__).parent.parent / "runs" / "edge_circuits"
WANG = {name: {node.unit for node in nodes} for name, nodes in gpt2np.read_circuit("ioi").classes.items()}
WANG_HEADS = set().union(*WANG.values())
EVERY = Edges.every(Graph.of(model.config))
MIB_SIZES = [int(share * len(EVERY)) for share in SHARES]
SIZES = sorted({*plan["sizes beside MIB's"], *MIB_SIZES[:-1]})


def once(name: str, compute: Callable[[], np.ndarray]) -> np.ndarray:
    RUNS.mkdir(parents=True, exist_ok=True)
    if not (file := RUNS / f"{name}.npy").exists():
        np.save(file, compute())
    return np.load(file)


@functools.cache
def scorer(task: str, seed: int, split: str) -> gpt2np.Scorer:
    """The seed draws the prompts as well, as it does on the command line."""
    if task == "agreement":
        records = agreement(plan["samples"], seed)
    else:
        records = gpt2np.task(task, model.tokenizer, plan["samples"], seed)
    records = [record for record in records if record["split"] == split]
    return gpt2np.Scorer(model, gpt2np.read_prompts(records, model.tokenizer))


def top(task: str, seed: int, method: str, size: int) -> Edges:
    """`method` is "EAP-IG", "ranking" (learned with no size) or "circuit" (learned for the plan's size)."""
    dev = scorer(task, seed, "dev")
    mean, rms = once(f"{task}-{seed}-EAP-IG", lambda: np.array(dev.estimate_moments(EVERY, "resample", 5)))
    scores, trained = np.abs(mean), plan["size"] if method == "circuit" else None
    if method != "EAP-IG":
        learn = functools.partial(learn_ranking, dev, EVERY, "resample", rms, trained, seed, Progress(True))
        scores = once(f"{task}-{seed}-{method}", learn)
    return EVERY.take(np.argsort(-scores, kind="stable")[:size])


def on_test(task: str, seed: int, method: str, sizes: list[int]) -> dict[int, dict[str, float]]:
    """For each size: R, KL, and how far the mean score is above the model's."""

    def patch() -> np.ndarray:
        circuits = [kept(top(task, seed, method, size), EVERY, "resample") for size in sizes]
        scores = scorer(task, seed, "test").score([CLEAN, *circuits], also="kl")
        errors = scores.values[1:] - scores.values[0]
        return np.mean([np.abs(errors), scores.columns["kl"][1:], errors], axis=2).T

    found = once(f"{task}-{seed}-{method}-test-{len(sizes)}", patch).tolist()
    return {
        size: dict(zip(("R", "KL", "excess"), row, strict=True))
        for size, row in zip(sizes, found, strict=True)
    }


def save_rankings() -> None:
    curves, rows = [], []
    _, panels = plt.subplots(2, len(plan["rankings"]), figsize=(12, 5), sharex=True)
    for (task, seed), column in zip(plan["rankings"], panels.T, strict=True):
        theirs, ours = on_test(task, seed, "EAP-IG", [0, *SIZES]), on_test(task, seed, "ranking", SIZES)
        row = {"task": task, "seed": seed}
        for figure, panel in zip(("R", "KL"), column, strict=True):
            ratios = {size: ours[size][figure] / theirs[size][figure] for size in SIZES[:-1]}
            row[f"{figure} ratio, median"] = float(np.median([*ratios.values()]))
            row[f"{figure} ratio, worst"] = max(ratios.values())
            row[f"{figure} worst at"] = max(ratios, key=ratios.get)
            panel.set(
                xscale="log", yscale="log", ylabel=f"{figure} on test" if column[0] is panels[0, 0] else ""
            )
        for method, found in (("learned", ours), ("EAP-IG", theirs)):
            distances = [abs(found[size]["excess"] / theirs[0]["excess"]) for size in MIB_SIZES[:-1]]
            row[f"CMD, {method}"] = float(np.trapezoid([*distances, 0], SHARES))
            curves += [{"task": task, "seed": seed, "method": method, "size": n} | found[n] for n in SIZES]
            for figure, panel in zip(("R", "KL"), column, strict=True):
                panel.plot(SIZES, [found[size][figure] for size in SIZES], ".-", label=method)
        column[0].set_title(task)
        rows.append(row)
    panels[0, 0].legend()
    plt.gcf().supxlabel("edges kept")
    save_figure("edge_rankings")
    save_table("edge_rankings_curves", curves)
    save_table("edge_rankings", rows)


def save_circuits() -> None:
    rows = []
    for task, seed in plan["circuits"]:
        sizes = [0, *SIZES] if [task, seed] in plan["rankings"] else [0, *plan["EAP-IG's sizes"]]
        theirs = on_test(task, seed, "EAP-IG", sizes)
        found = {"empty": theirs[0], "learned": on_test(task, seed, "circuit", [plan["size"]])[plan["size"]]}
        found |= {f"EAP-IG {size}": theirs[size] for size in plan["EAP-IG's sizes"]}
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
    return top(task, seed, *plan["audited circuits"][circuit])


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
        for name, circuit in plan["audited circuits"].items():
            which = {"task": task, "circuit": name}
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
    _, panels = plt.subplots(2, 3, figsize=(10, 6.5), sharex=True, sharey=True)
    for task, row in zip(plan["audited tasks"], panels, strict=True):
        for (name, circuit), panel in zip(plan["audited circuits"].items(), row, strict=True):
            result = audit(task, circuit)
            whole = result.values(system="full", replace="none")
            for replace, mark in (("resample", "o"), ("mean", "x")):
                kept = result.values(system="kept", replace=replace)
                panel.plot(whole, kept, mark, markersize=3.5, alpha=0.7, label=replace)
            panel.axline((0, 0), slope=1, color="grey", linestyle="--")
            panel.set(title=f"{task}: {name} edges")
    panels[0, 0].legend()
    plt.gcf().supxlabel("logit difference under the model")
    plt.gcf().supylabel("under the circuit")
    save_figure("edge_circuits")


if __name__ == "__main__":
    save_circuits()
    save_rankings()
    save_audits()
    draw_audits()
