"""Run confirmation_plan.json, which was committed before any of its names or templates had been run."""

import json
from pathlib import Path

import matplotlib.pyplot as plt
from common import bank, prompts_for, save_figure, save_table

import gpt2np

plan = json.loads(Path(__file__).with_name("confirmation_plan.json").read_text())
model, prompts = gpt2np.load(), prompts_for(plan["templates"], plan["names"])


def audit(circuit: str, names: list[str], tests: str) -> gpt2np.Result:
    references = bank(plan["templates"], names)
    return gpt2np.audit(
        model,
        prompts,
        circuit,
        scope=plan["scope"],
        replace=plan["replace"],
        reference=references,
        tests=tests,
        progress=True,
    )


grown = audit(plan["circuit"], plan["bank"], "faithfulness,completeness,random")
three, own_names = (audit("study", names, "faithfulness") for names in (plan["bank"], plan["names"]))
full, circuit = (grown.figures()["systems"][system] for system in ("full", "circuit"))
measured = [  # in the order of the plan's criteria
    circuit["top1"] / full["top1"],
    grown.figures()["R"] / full["F"],
    grown.figures("completeness")["G"] / full["F"],
    grown.figures()["R"] / three.figures()["R"],
    grown.figures("random")["rank"],
    abs(own_names.figures()["ratio"] - three.figures()["ratio"]),
]
rows = [
    {
        "criterion": name,
        "needs": f"{sign} {limit}",
        "measured": value,
        "met": value >= limit if sign == ">=" else value <= limit,
    }
    for (name, (sign, limit)), value in zip(plan["criteria"].items(), measured, strict=True)
]
save_table("confirmation", rows)
results = {"three heads": three, "three heads, own names in the bank": own_names, "nine heads": grown}
systems = {"model": full} | {name: result.figures()["systems"]["circuit"] for name, result in results.items()}
save_table(
    "confirmation_systems",
    [{"system": name, **figures, "prompts": len(prompts)} for name, figures in systems.items()],
)

_, panels = plt.subplots(1, 2, figsize=(9, 4), sharex=True, sharey=True)
for panel, name in zip(panels, ("three heads", "nine heads"), strict=True):
    panel.plot(results[name].values(replace="none"), results[name].values(system="kept"), ".", alpha=0.6)
    panel.axline((0, 0), slope=1, color="grey", linestyle="--")
    panel.set(title=name, xlabel="logit difference under the model", ylabel="under the circuit")
save_figure("confirmation")
