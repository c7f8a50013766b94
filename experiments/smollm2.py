"""IOI in a second family: run smollm2_plan.json, which was committed before the model had seen a prompt."""

import json
import random
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from common import RESULTS, save_figure, save_table

import gpt2np
from gpt2np import Condition, Edit
from gpt2np.prompts.tasks import IOI_NAMES, IOI_TEMPLATES, PLACES, THINGS

plan = json.loads(Path(__file__).with_name("smollm2_plan.json").read_text())
model, SCOPE = gpt2np.load(plan["model"]), plan["scope"]


def read(records: list[dict]) -> list[gpt2np.Prompt]:
    return gpt2np.read_prompts(records, model.tokenizer, bos=plan["bos"])


def choosing_prompts(task: str) -> list[gpt2np.Prompt]:
    return read([record for record in gpt2np.task(task, model.tokenizer, 80) if record["split"] == "dev"])


def new_prompts(pair: str) -> list[gpt2np.Prompt]:
    """The corrupt prompt has three other names (`abc`), or another name at S2 alone (`s2`)."""
    rng, records = random.Random(1), []
    names = [name for name in IOI_NAMES["test"] if len(model.tokenizer.encode(" " + name)) == 1]
    templates = json.loads(Path(__file__).with_name("confirmation_plan.json").read_text())["templates"]
    for number, text in enumerate(IOI_TEMPLATES["test"]):
        slots = {"place": rng.choice(PLACES), "thing": rng.choice(THINGS)}
        templates[f"test{number}"] = text.format(first="{0}", second="{1}", S="{2}", **slots)
    for label, text in templates.items():
        for number in range(8):
            io, s, a, b, c = rng.sample(names, 5)
            order = (io, s) if number % 2 else (s, io)
            corrupt = text.format(a, b, c) if pair == "abc" else text.format(*order, c)
            texts = {"prompt": text.format(*order, s), "corrupt": corrupt}
            records.append(texts | {"answer": io, "distractor": s, "template": label})
    return read(records)


def effects(prompts: list[gpt2np.Prompt], nodes: str, **options: object) -> dict[str, float]:
    """By head, from the one whose patching lowers the logit difference most."""
    records = gpt2np.sweep(model, prompts, nodes, progress=True, **options).summary["sweep"]
    return {each["node"]: each["effect"] for each in sorted(records, key=lambda each: each["effect"])}


def unit(node: str) -> str:
    return node.partition("@")[0]


# Choose the heads.
dev, dev_s2 = choosing_prompts("ioi"), choosing_prompts("ioi-s2")
ablated = effects(dev, SCOPE, replace=plan["replace"])
to_logits = effects(dev, SCOPE, replace="resample", to="logits")
three, movers, negative = list(ablated)[:3], list(to_logits)[:3], list(to_logits)[-1:]
to_queries = effects(dev_s2, SCOPE, replace="resample", to=[f"{unit(node)}.q@END" for node in movers])
inhibitors = list(to_queries)[:4]
to_values = effects(dev_s2, "heads@S2", replace="resample", to=[f"{unit(node)}.v@S2" for node in inhibitors])
at_s2 = list(to_values)[:4]

by_size = sorted(ablated, key=lambda node: -abs(ablated[node]))
every = gpt2np.parse_scope(SCOPE, model.config).nodes
alone = [Condition(Edit(every, plan["replace"], spare=by_size[:size])) for size in [0, *plan["sizes"]]]


def errors(prompts: list[gpt2np.Prompt]) -> np.ndarray:
    """R at each size, as a share of the empty circuit's."""
    full, *kept = gpt2np.Scorer(model, prompts).score([Condition(), *alone], vocabulary=False).values
    empty, *others = np.abs(kept - full).mean(axis=1, dtype=float)
    return others / empty


on_dev = errors(dev)
within = [size for size, error in zip(plan["sizes"], on_dev, strict=True) if error <= plan["margin"]]
circuit = by_size[: min(within, default=plan["sizes"][-1])]
(RESULTS / "smollm2_circuit.txt").write_text(" ".join(circuit) + "\n")

# Say what they do, on the new prompts.
new, new_s2 = new_prompts("abc"), new_prompts("s2")
parts = gpt2np.direct_attribution(model, new)
logit_diff = float(parts["logit_diff"].sum(axis=0).mean())
roles = {
    "three heads": (three, ablated),
    "name mover": (movers, to_logits),
    "negative head": (negative, to_logits),
    "S-inhibition": (inhibitors, to_queries),
    "at S2": (at_s2, to_values),
}
heads = {}
for role, (nodes, effect) in roles.items():
    at, keys = ("S2", "IO S1 S1+1 S2") if role == "at S2" else ("END", "IO S1 S1+1 S2 END")
    attention = gpt2np.attention_table(model, new, at=at, to=keys, heads=nodes)
    copying = gpt2np.copy_scores(model, new, at="IO", heads=nodes)
    heads[role] = []
    for row, node in enumerate(nodes):
        direct = float(parts["logit_diff"][parts.index(part=unit(node))].mean())
        heads[role].append(
            {"role": role, "head": node, "effect when chosen": effect[node]}
            | {
                key: float(attention[key][row]) if key in attention else ""
                for key in ("IO", "S1", "S1+1", "S2", "END")
            }
            | {name: float(copying[name][row]) for name in ("copy", "negative")}
            | {"direct attribution": "" if role == "at S2" else direct}
        )
save_table("smollm2_heads", [row for rows in heads.values() for row in rows])


def preference_for_io(condition: Condition) -> float:
    table = gpt2np.attention_table(model, new_s2, at="END", heads=movers, condition=condition)
    return float(np.mean(table["IO"] - table["S1"]))


preference, without_inhibitors = map(
    preference_for_io, (Condition(), Condition(Edit(inhibitors, "resample")))
)

# Not in the plan: which token does each of the three "name movers" need to attend to?
keys = ("IO", "S1", "S2", "END")
cuts = [Condition(Edit(f"{unit(node)}.pattern.{key}@END", "zero")) for node in movers for key in keys]
whole, *cut = gpt2np.Scorer(model, new).score([Condition(), *cuts], vocabulary=False).values.mean(axis=1)
changes = np.reshape(cut - whole, (len(movers), len(keys))).tolist()
save_table(
    "smollm2_attention_cut",
    [{"head": node} | dict(zip(keys, row, strict=True)) for node, row in zip(movers, changes, strict=True)],
)


# Audit them there.
def audit(nodes: list[str], tests: str) -> gpt2np.Result:
    return gpt2np.audit(model, new, nodes, scope=SCOPE, replace=plan["replace"], tests=tests, progress=True)


audits = {
    "three heads": audit(three, "faithfulness,completeness"),
    "named heads at END": audit([*dict.fromkeys(movers + negative + inhibitors)], "faithfulness"),
    "circuit": audit(circuit, "faithfulness,completeness,random"),
}
systems = {name: result.figures()["systems"] for name, result in audits.items()}
full, chosen = systems["circuit"]["full"], audits["circuit"]
empty_error = float(
    np.abs(np.subtract(*gpt2np.Scorer(model, new).score([Condition(), alone[0]]).values)).mean()
)
save_table(
    "smollm2_systems",
    [
        {"system": "model", **full, "R": 0.0},
        {"system": "no head at END", **systems["circuit"]["empty"], "R": empty_error},
    ]
    + [{"system": name, **systems[name]["circuit"], "R": audits[name].figures()["R"]} for name in audits]
    + [{"system": f"model without {name}", **systems[name]["without_circuit"], "R": ""} for name in audits],
)
save_table(
    "smollm2_verdicts",
    [
        {"circuit": name, **{key: each[key] for key in ("test", "outcome", "figure")}}
        | dict(zip(("low", "high"), each["interval"] or ("", ""), strict=True))
        for name, result in audits.items()
        for each in result.summary["verdict"]
    ],
)

measured = [  # in the order of the plan's criteria
    full["wins"] / len(new),
    1 - systems["three heads"]["without_circuit"]["F"] / full["F"],
    audits["three heads"].figures()["R"] / empty_error,
    min(head["IO"] / (head["S1"] + head["S2"]) for head in heads["name mover"]),
    min(head["copy"] for head in heads["name mover"]),
    sum(head["direct attribution"] for head in heads["name mover"]) / logit_diff,
    heads["negative head"][0]["direct attribution"] / logit_diff,
    sum(head["S2"] > max(head["IO"], head["S1"], head["END"]) for head in heads["S-inhibition"]),
    without_inhibitors / preference,
    sum(head["S1"] + head["S1+1"] >= 0.2 for head in heads["at S2"]),
    len(circuit),
    chosen.figures()["R"] / empty_error,
    chosen.figures("completeness")["G"] / empty_error,
    systems["circuit"]["circuit"]["top1"] / max(full["top1"], 1),
    chosen.figures("random")["rank"],
]
save_table(
    "smollm2_criteria",
    [
        {"criterion": name, "needs": f"{sign} {limit}", "measured": value}
        | {"met": value >= limit if sign == ">=" else value <= limit}
        for (name, (sign, limit)), value in zip(plan["criteria"].items(), measured, strict=True)
    ],
)
on_new = errors(new)
save_table(
    "smollm2_sizes",
    [
        {"heads": size, "choosing": a, "new": b}
        for size, a, b in zip(plan["sizes"], on_dev, on_new, strict=True)
    ],
)

_, (grid, curve, scatter) = plt.subplots(1, 3, figsize=(11, 4.2), width_ratios=[3, 4, 4])
layers, width = range(model.config.n_layer), range(model.config.n_head)
values = np.array([[ablated[f"L{layer}H{head}@END"] for head in width] for layer in layers])
image = grid.imshow(values, cmap="RdBu", vmin=-abs(values).max(), vmax=abs(values).max(), aspect="auto")
plt.colorbar(image, label="change in the logit difference")
grid.set(title="Mean ablation of one head at END", xlabel="head", ylabel="layer")
curve.plot(plan["sizes"], on_dev, "o-", label="prompts that chose the heads")
curve.plot(plan["sizes"], on_new, "o-", label="new prompts")
curve.axhline(0.2, color="grey", linestyle="--")
curve.set(
    title="The strongest heads alone",
    xlabel="heads kept at END",
    ylabel="error, as a share of that with none",
    ylim=0,
)
curve.legend()
for name, label in (("three heads", "three heads"), ("circuit", f"{len(circuit)} heads")):
    scores = (
        audits[name].values(system="full", replace="none"),
        audits[name].values(system="kept", circuit=""),
    )
    scatter.plot(*scores, ".", label=label)
scatter.axline((0, 0), slope=1, color="grey", linestyle="--")
scatter.set(title="Each new prompt", xlabel="logit difference under the model", ylabel="under the circuit")
scatter.legend()
save_figure("smollm2")
