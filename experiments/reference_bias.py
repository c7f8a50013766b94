"""Do the names in the reference bank cause the gap between the study's old and new names?"""

from itertools import chain

import matplotlib.pyplot as plt
from common import NEW, OLD, STUDY, STUDY_TEMPLATES, UNRELATED, bank, save_figure, save_table

import gpt2np

BANKS = {
    "study": gpt2np.study_references(),
    "old": bank(STUDY_TEMPLATES, OLD),
    "new": bank(STUDY_TEMPLATES, NEW),
    "both": bank(STUDY_TEMPLATES, list(chain(*zip(OLD, NEW, strict=True)))),
    "unrelated": bank(STUDY_TEMPLATES, UNRELATED),
}

model, rows = gpt2np.load(), []
prompts = [prompt | {"names": prompt["group"].split("/")[0]} for prompt in STUDY]
for name, references in BANKS.items():
    result = gpt2np.audit(
        model,
        prompts,
        "study",
        reference=references,
        replace="mean",
        tests="faithfulness",
        by=["names", "group"],
    )
    for found in (record for record in result.summary["faithfulness"] if record["by"] in ("names", "group")):
        full, circuit = found["systems"]["full"], found["systems"]["circuit"]
        figures = {"F_model": full["F"], "F_circuit": circuit["F"], "ratio": found["ratio"], "R": found["R"]}
        rows.append(
            {
                "bank": name,
                "group": found["group"],
                **figures,
                "top1": circuit["top1"],
                "prompts": found["prompts"],
            }
        )
save_table("reference_bias", rows)

_, panels = plt.subplots(1, 2, figsize=(9, 3.4))
for panel, (key, label) in zip(panels, {"F_circuit": "F(C*)", "top1": "top-1 of 128"}.items(), strict=True):
    for side, names in ((-0.2, "old"), (0.2, "new")):
        heights = [row[key] for row in rows if row["group"] == names]
        panel.bar([i + side for i in range(len(BANKS))], heights, 0.4, label=f"prompts with {names} names")
    panel.set(xlabel="reference bank", ylabel=label, xticks=range(len(BANKS)), xticklabels=list(BANKS))
plt.figlegend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=2)
save_figure("reference_bias")
