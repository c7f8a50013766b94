"""What must be added to Wang et al.'s circuits before they are complete, and what can go.

completing_ioi_plan.json was committed before the runs. They are kept in runs/completing_ioi.
"""

import functools
import json
from pathlib import Path
from statistics import median

import matplotlib.pyplot as plt
from common import save_figure, save_table

import gpt2np

plan = json.loads(Path(__file__).with_name("completing_ioi_plan.json").read_text())
model = gpt2np.load(threads=1)  # so that the rounding, and with it the circuits, do not depend on the cores
RUNS = Path(__file__).parent.parent / "runs" / "completing_ioi"
WANG = gpt2np.read_circuit("ioi")
CLASSES = {name: {str(node) for node in nodes} for name, nodes in WANG.classes.items()}
PAPERS = set().union(*CLASSES.values())
LATE = {f"L{layer}H{head}@END" for layer in (9, 10, 11) for head in range(12)}


@functools.cache
def search(start: str, seed: int) -> gpt2np.Result:
    """The start carries its scope and its replacement: all heads, and the mean."""
    if (folder := RUNS / f"{start}-{seed}").exists():
        return gpt2np.resume(folder, model, progress=True)
    prompts = gpt2np.task(plan["task"], model.tokenizer, plan["samples"], seed)
    return gpt2np.search(model, prompts, start=start, until="complete", seed=seed, out=folder, progress=True)


def members(result: gpt2np.Result) -> set[str]:
    return set(result.members(result.summary["whole_circuit"]))


def head_of(member: str) -> str:
    return member.partition("@")[0]


def held(wanted: set[str], circuit: set[str]) -> set[str]:
    """A head that is kept at every position is kept at each."""
    return {member for member in wanted if member in circuit or head_of(member) in circuit}


def by_every_seed(wanted: set[str], start: str) -> set[str]:
    return set.intersection(*(held(wanted, members(search(start, seed))) for seed in plan["seeds"]))


def steps(result: gpt2np.Result) -> list[dict]:
    return [point for point in result.summary["curve"] if point["method"] == "search"]


def measure() -> list[float]:
    """In the order of the plan's criteria."""
    whole, naive = ([search(start, seed) for seed in plan["seeds"]] for start in plan["starts"])
    added = [{head_of(member) for member in members(result) - PAPERS} for result in whole]
    left_out = CLASSES["negative name mover"] | CLASSES["backup name mover"]
    early = [
        set(result.members(next(step["name"] for step in steps(result) if step["size"] >= plan["early"])))
        for result in naive
    ]
    return [
        sum(result.summary["claim"]["outcome"] == "holds" for result in whole),
        median(len(members(result) - PAPERS) for result in whole),
        len(by_every_seed(PAPERS, "ioi")),
        median(len(set.intersection(*added)) / len(heads) for heads in added),
        sum(result.summary["claim"]["outcome"] == "holds" for result in naive),
        len(by_every_seed(CLASSES["negative name mover"], "ioi-naive")),
        len(by_every_seed(CLASSES["backup name mover"], "ioi-naive")),
        median(len(held(left_out, circuit)) for circuit in early),
        len(by_every_seed(LATE - PAPERS, "ioi-naive")) / len(LATE - PAPERS),
    ]


def save_searches() -> None:
    rows, seeds_with = [], {}
    for start in plan["starts"]:
        for seed in plan["seeds"]:
            result = search(start, seed)
            found, row = members(result), {"start": start, "seed": seed}
            row |= {"members": len(found), "heads": len({head_of(member) for member in found})}
            row["of the 26, without"] = " ".join(sorted(PAPERS - held(PAPERS, found)))
            for each in result.summary["verdict"]:
                shown = {key: each[key] for key in ("outcome", "figure", "threshold")}
                row |= {f"{each['test']}: {key}": value for key, value in shown.items()}
                row[f"{each['test']}: upper end"] = each["interval"][1]
            rows.append(row)
            for member in found:
                seeds_with.setdefault(member, dict.fromkeys(plan["starts"], 0))[start] += 1
    save_table("completing_ioi", rows)
    counts = [
        {"member": name, "in the paper": name in PAPERS} | seeds_with[name] for name in sorted(seeds_with)
    ]
    save_table("completing_ioi_members", counts)


def save_criteria() -> None:
    rows = []
    for (criterion, (sign, limit)), value in zip(plan["criteria"].items(), measure(), strict=True):
        met = value >= limit if sign == ">=" else value <= limit
        rows.append({"criterion": criterion, "needs": f"{sign} {limit}", "measured": value, "met": met})
    save_table("completing_ioi_criteria", rows)


def draw() -> None:
    _, panel = plt.subplots(figsize=(6.5, 3.8))
    for start, colour in zip(plan["starts"], ("C0", "C1"), strict=True):
        for seed in plan["seeds"]:
            result = search(start, seed)
            sizes = [step["size"] for step in steps(result)]
            shares = [step["test"]["R"] / result.summary["ends"]["empty"]["R"] for step in steps(result)]
            panel.plot(sizes, shares, ".-", color=colour, label=f"from {sizes[0]} heads")
    panel.axhline(0.2, color="grey", linestyle="--", label="the audit's limit")
    panel.set(xlabel="members", ylabel="test error, as a share of the empty circuit's", ylim=(0, None))
    lines = {line.get_label(): line for line in panel.lines}
    panel.legend(lines.values(), lines)
    save_figure("completing_ioi")


if __name__ == "__main__":
    save_searches()
    save_criteria()
    draw()
