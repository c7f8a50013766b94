"""Prompts, reference banks and output that the experiments share."""

import csv
from itertools import permutations, product
from pathlib import Path

import matplotlib.pyplot as plt

import gpt2np

RESULTS = Path(__file__).parent / "results"
plt.rcParams |= {
    "axes.prop_cycle": plt.cycler(color=["#0072B2", "#E69F00", "#009E73", "#CC79A7"]),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "figure.constrained_layout.use": True,
    "legend.frameon": False,
}

STUDY = gpt2np.study_prompts()
STUDY_TEMPLATES = {
    p["template"]: p["prompt"]
    .replace("Michael", "{0}")
    .replace("Christopher", "{1}")
    .replace("Jessica", "{2}")
    for p in gpt2np.study_references()[::6]
}
OLD, NEW = (
    list(dict.fromkeys(p["answer"] for p in STUDY if p["group"] == group)) for group in ("old/old", "new/old")
)
UNRELATED = ["Nicholas", "Stephanie", "Jonathan", "Melissa", "Anthony", "Heather", "Patrick", "Rebecca"]


def prompts_for(templates: dict[str, str], names: list[str]) -> list[dict]:
    """The study's design: each neighbouring pair of names, in both roles and both orders."""
    return [
        {"prompt": text.format(*order, s), "answer": io, "distractor": s, "template": label}
        for (label, text), i in product(templates.items(), range(len(names)))
        for io, s in permutations((names[i - 1], names[i]))
        for order in permutations((io, s))
    ]


def bank(templates: dict[str, str], names: list[str]) -> list[dict]:
    """48 references for each template, in which every name fills every slot equally often."""
    steps = [(1, 2), (2, 5), (3, 1), (4, 7), (5, 3), (6, 4)][: 48 // len(names)]
    return [
        {"prompt": text.format(*(names[(i + step) % len(names)] for step in (0, b, c))), "template": label}
        for (label, text), (b, c), i in product(templates.items(), steps, range(len(names)))
    ]


def save_table(name: str, rows: list[dict]) -> None:
    rows = [
        {key: round(value, 4) if isinstance(value, float) else value for key, value in row.items()}
        for row in rows
    ]
    with (RESULTS / f"{name}.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
    print((RESULTS / f"{name}.csv").read_text())


def save_figure(name: str) -> None:
    plt.savefig(RESULTS / f"{name}.png", dpi=100)
