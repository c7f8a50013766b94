"""Grow the study's three heads at END. How many bring back the top-1 answer, and what happens to G?"""

from statistics import median

import matplotlib.pyplot as plt
from common import RESULTS, STUDY, STUDY_TEMPLATES, UNRELATED, bank, prompts_for, save_figure, save_table

import gpt2np

TEST_TEMPLATES = {
    "leaving": "As {0} and {1} were leaving the market, {2} passed a book to",
    "monday": "On Monday, {0} and {1} met at the library. {2} offered a ticket to",
    "walked": "That day, {0} and {1} walked past the museum, and {2} gave a letter to",
    "before": "Before {0} and {1} entered the office, {2} lent a pen to",
}
TEST_NAMES = ["Mary", "Tom", "Alice", "Paul", "Emma", "Peter", "Kate", "George"]
METRICS, METHODS = (
    ("logit-diff", "kl"),
    {"search": "search", "top": "top single effects", "random": "random (median of 3)"},
)
LARGEST, TOP1_SHARE = 25, 0.9  # "brought back" is 90% of the model's top-1 count on dev

model = gpt2np.load()
dev = [prompt | {"split": "dev"} for i, prompt in enumerate(STUDY) if i % 4 < 2]  # every other pair of names
prompts = dev + [prompt | {"split": "test"} for prompt in prompts_for(TEST_TEMPLATES, TEST_NAMES)]
shared = {
    "scope": "heads@END",
    "replace": "mean",
    "reference": bank(STUDY_TEMPLATES | TEST_TEMPLATES, UNRELATED),
    "progress": True,
}

rows, circuits = [], {}
for metric in METRICS:
    grown = gpt2np.search(model, prompts, start="study", size=LARGEST, metric=metric, **shared)
    curve = grown.summary["curve"]
    for size in sorted({point["size"] for point in curve}):
        circuits[metric, size] = grown.summary["circuits"][f"search-{size}"]
        row = {"metric": metric, "size": size}
        for split in ("dev", "test"):
            row[f"{split}_model_top1"] = grown.figures(group=split)["systems"]["full"]["top1"]
            for method in METHODS:
                points = [
                    point[split] for point in curve if (point["method"], point["size"]) == (method, size)
                ]
                row |= {
                    f"{split}_{method}_{key}": median(point[key] for point in points) for key in ("R", "top1")
                }
        rows.append(row)
save_table("missing_heads", rows)

# The smallest circuit that brings back the answer on dev; failing that, the one that comes nearest.
chosen = max(
    rows, key=lambda row: (min(row["dev_search_top1"] / row["dev_model_top1"], TOP1_SHARE), -row["size"])
)
(RESULTS / "missing_heads_circuit.txt").write_text(circuits[chosen["metric"], chosen["size"]] + "\n")
gaps = []
for size in sorted({3, 6, chosen["size"]}):
    audit = gpt2np.audit(
        model, prompts, circuits[chosen["metric"], size], tests="completeness", by="split", **shared
    )
    for split in ("dev", "test"):
        found, whole = audit.figures("completeness", group=split), audit.figures(group=split)
        G = {knockout["knockout"]: knockout["G"] for knockout in found["knockouts"]}
        figures = {
            "G_nothing": G[""],
            "G_L9H9": G["L9H9@END"],
            "G_largest": found["G"],
            "exhaustive": found["exhaustive"],
        }
        gaps.append(
            {
                "size": size,
                "split": split,
                "F_model": whole["systems"]["full"]["F"],
                "R": whole["R"],
                **figures,
            }
        )
save_table("missing_heads_completeness", gaps)

_, panels = plt.subplots(2, 2, figsize=(9, 6), sharex=True, sharey=True)
for metric, pair in zip(METRICS, panels, strict=True):
    mine = [row for row in rows if row["metric"] == metric]
    for split, panel in zip(("dev", "test"), pair, strict=True):
        for method, label in METHODS.items():
            panel.plot(
                [row["size"] for row in mine],
                [row[f"{split}_{method}_top1"] for row in mine],
                ".-",
                label=label,
            )
        panel.axhline(mine[0][f"{split}_model_top1"], color="grey", linestyle="--", label="the model")
        panel.set(
            title=f"Grown on {metric}: {split} prompts",
            xlabel="heads kept at END",
            ylabel="top-1 answers of 128",
        )
        panel.label_outer()
plt.figlegend(*panel.get_legend_handles_labels(), loc="outside upper center", ncols=4)
save_figure("missing_heads")
