"""The figures that the study published. They are only ever compared with."""

from collections.abc import Iterator
from typing import Any

from gpt2np.runs.summary import Published, Summary

# By names/templates: F(M), F(C*) under zero and under the mean, then the three systems' top-1 counts.
TABLE = {
    "old/old": (4.446, 0.125, 2.608, 64, 0, 24),
    "new/old": (2.947, 0.061, 1.688, 64, 0, 0),
    "old/new": (3.877, 0.115, 1.976, 56, 0, 15),
    "new/new": (2.479, 0.046, 1.287, 53, 0, 0),
}
COLUMNS = (
    ("model's score", "zero", "full", "F"),
    ("circuit's score, zero", "zero", "circuit", "F"),
    ("circuit's score, mean", "mean", "circuit", "F"),
    ("model's top-1", "zero", "full", "top1"),
    ("circuit's top-1, zero", "zero", "circuit", "top1"),
    ("circuit's top-1, mean", "mean", "circuit", "top1"),
)
HEAD_C = "L9H9@END"

Path = list[str | int]  # the keys that lead to a figure in the summary


def _published(summary: Summary) -> Iterator[tuple[str, str, Path, float | str]]:
    def record(test: str, replace: str, group: str) -> Path:
        keys = [(found["replace"], found["group"]) for found in _follow(summary, [test])]
        return [test, keys.index((replace, group))]

    for group, figures in TABLE.items():
        for (name, replace, system, key), figure in zip(COLUMNS, figures, strict=True):
            yield group, name, [*record("faithfulness", replace, group), "systems", system, key], figure
        yield group, "largest gap at, mean", [*record("completeness", "mean", group), "largest"], HEAD_C

    faithfulness, completeness = (
        record(test, "mean", "old/old") for test in ("faithfulness", "completeness")
    )
    knockouts = [found["knockout"] for found in _follow(summary, completeness)["knockouts"]]
    without_c = [*completeness, "knockouts", knockouts.index(HEAD_C)]
    for name, path, figure in (
        ("gap between the means (E)", [*faithfulness, "E"], 1.838),
        ("mean error per prompt (R)", [*faithfulness, "R"], 2.053),
        ("counterexample", [*faithfulness, "worst", 0, "sample"], 46),
        ("its score under the model", [*faithfulness, "worst", 0, "full"], 5.656),
        ("its score under the circuit", [*faithfulness, "worst", 0, "circuit"], -0.455),
        ("model's score without L9H9", [*without_c, "full"], 3.975),
        ("circuit's score without L9H9", [*without_c, "kept"], 0.415),
        ("gap without L9H9 (G)", [*without_c, "G"], 3.559),
        ("model's top-1 without L9H9", [*without_c, "top1_full"], 63),
        ("circuit's top-1 without L9H9", [*without_c, "top1_kept"], 5),
    ):
        yield "old/old, mean", name, path, figure


def _follow(summary: Summary, path: Path) -> Any:
    found: Any = summary
    for key in path:
        found = found[key]
    return found


def compare(summary: Summary) -> list[Published]:
    records: list[Published] = []
    for group, name, path, published in _published(summary):
        ours = _follow(summary, path)
        agrees = (round(ours, 3) if isinstance(ours, float) else ours) == published
        records.append(
            {
                "group": group,
                "figure": name,
                "ours": ours,
                "published": published,
                "agrees": agrees,
                "path": path,
            }
        )
    return records
