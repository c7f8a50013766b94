"""Wang et al.'s two circuits on their three criteria, and their first two steps of path patching."""

import matplotlib.pyplot as plt
import numpy as np
from common import save_figure, save_table

import gpt2np

model = gpt2np.load()
prompts = gpt2np.task("ioi", model.tokenizer, samples=200)

rows, nodes = [], []
for name in ("ioi", "ioi-naive"):
    result = gpt2np.audit(
        model,
        prompts,
        name,
        replace="mean",
        tests="faithfulness,completeness,minimality",
        by="order",
        progress=True,
    )
    whole, gaps = result.figures(), result.figures("completeness")["knockouts"]
    full, circuit = whole["systems"]["full"], whole["systems"]["circuit"]
    shares = {record["node"]: record["effect"] / full["F"] for record in result.summary["minimality"]}
    nodes += [{"circuit": name, "node": node, "share_of_F_model": share} for node, share in shares.items()]
    rows.append(
        {"circuit": name, "F_model": full["F"], "model_wins": full["wins"] / len(prompts)}
        | {
            "model_p_answer": float(
                result.scores["p_answer"][result.scores.index(replace="none", system="full")].mean()
            )
        }
        | {"ratio": whole["ratio"], "R": whole["R"]}
        | {
            f"ratio_{order.split()[0]}_first": result.figures(group=order)["ratio"]
            for order in ("IO first", "S first")
        }
        | {"top1_model": full["top1"] / len(prompts), "top1_circuit": circuit["top1"] / len(prompts)}
        | {f"G_{how}": max(gap["G"] for gap in gaps if gap["how"] == how) for how in ("class", "search")}
        | {"heads": len(shares), "heads_over_1_percent": sum(share >= 0.01 for share in shares.values())}
    )
save_table("ioi_paper", rows)
save_table("ioi_paper_minimality", nodes)

# The second step's receivers are what the first step finds, not what the paper lists.
to_logits = gpt2np.sweep(model, prompts, "heads@END", to="logits", progress=True)
movers = [
    record["node"] for record in sorted(to_logits.summary["sweep"], key=lambda record: record["effect"])[:3]
]
to_queries = gpt2np.sweep(
    model, prompts, "heads@END", to=" ".join(node.replace("@", ".q@") for node in movers), progress=True
)

paths, (_, panels) = [], plt.subplots(1, 2, figsize=(9, 3.8))
for panel, (target, result) in zip(
    panels, {"the logits": to_logits, "the name movers' queries": to_queries}.items(), strict=True
):
    strongest = sorted(result.summary["sweep"], key=lambda record: -abs(record["effect"]))[:8]
    paths += [
        {"to": result.settings["to"], "node": record["node"], "effect": record["effect"]}
        for record in strongest
    ]
    effects = result.maps["heads"].values
    image = panel.imshow(effects, cmap="RdBu", vmin=-np.abs(effects).max(), vmax=np.abs(effects).max())
    panel.set(title=f"Paths to {target}", xlabel="head", ylabel="layer", xticks=range(12), yticks=range(12))
    plt.colorbar(image, label="change in logit difference")
save_table("ioi_paper_paths", paths)
save_figure("ioi_paper")
