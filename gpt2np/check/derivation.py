"""Access to a folder's saved rows, and the comparison of figures derived from them with summary.json."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import product
from typing import Any, cast

from gpt2np.check.arithmetic import minus
from gpt2np.check.intervals import Jackknife
from gpt2np.errors import InputError
from gpt2np.runs.data import Record, ResultData
from gpt2np.runs.table import Label


class Rows:
    def __init__(self, result: ResultData, faults: list[str], metric: str | None = None) -> None:
        self.result, self.settings, self.faults = result, result.settings, faults
        self.saved = cast(Record, result.summary)  # whose shape is not to be trusted here
        self.metric = metric or self.settings["metric"]
        self.everyone = range(len(result.prompts))
        self.nodes = [entry["node"] for entry in self.saved["circuit"]]
        self.trials = list(product(self.settings["scopes"], self.settings["replacements"]))
        self.tested = [trial for trial in self.trials if trial[1] in self.settings.get("tested_under", ())]
        tables = [table for table in result.tables.values() if table.of_passes]
        self.place = {label: (table, index) for table in tables for index, label in enumerate(table.labels)}
        self.unused = dict.fromkeys(self.place)
        self.figures = 0
        answers = (answer for prompt in result.prompts for answer in prompt.get("answer_ids", []))
        self.has_long_answers = any(isinstance(answer, list) for answer in answers)

    def column(self, label: Label, name: str, samples: Sequence[int]) -> list:
        if label not in self.place:
            raise InputError(f"the grid is not whole: there are no rows for {label}")
        self.unused.pop(label, None)
        table, index = self.place[label]
        return table[name][index, samples].tolist()

    def margin(self, label: Label, samples: Sequence[int]) -> list[float]:
        kind = "p" if self.metric == "prob-diff" else "logit"
        return minus(
            self.column(label, f"{kind}_answer", samples), self.column(label, f"{kind}_distractor", samples)
        )

    def D(self, label: Label, samples: Sequence[int]) -> list[float]:
        return (
            self.margin(label, samples)
            if self.metric.endswith("diff")
            else self.column(label, self.metric, samples)
        )

    def wins(self, label: Label, samples: Sequence[int]) -> int | None:
        if "distractor_ids" not in self.result.prompts[0]:
            return None
        return sum(margin > 0 for margin in self.margin(label, samples))

    def top1(self, label: Label, samples: Sequence[int]) -> int | None:
        if "answer_ids" not in self.result.prompts[0]:
            return None
        if self.has_long_answers:
            return sum(is_top == 1 for is_top in self.column(label, "top1_answer", samples))
        tops = zip(self.column(label, "top1", samples), samples, strict=True)
        return sum(token in self.result.prompts[sample]["answer_ids"] for token, sample in tops)

    def label(self, trial: tuple[str, str], system: str, knockout: str = "") -> Label:
        if system != "kept" and not knockout:
            return Label(trial[0], "none", system)
        return Label(*trial, system, knockout)

    def groups(self, columns: Sequence[str]) -> Iterator[tuple[Record, Sequence[int]]]:
        yield {"by": None, "group": None, "prompts": len(self.everyone)}, self.everyone
        for by in columns:
            values = [prompt.get(by, "") for prompt in self.result.prompts]
            for value in dict.fromkeys(values):
                samples = [sample for sample in self.everyone if values[sample] == value]
                yield {"by": by, "group": value, "prompts": len(samples)}, samples

    @cached_property
    def unit(self) -> str:
        templates = {prompt.get("template") for prompt in self.result.prompts}
        return self.settings["unit"] or ("prompt" if len(templates) < 5 else "template")

    def units(self, samples: Sequence[int]) -> Jackknife:
        fields = ["template", "token_ids"] if self.unit == "prompt" else [self.unit]
        return Jackknife([repr([*map(self.result.prompts[sample].get, fields)]) for sample in samples])

    def compare(self, path: str, saved: Any, derived: Any) -> None:
        if isinstance(derived, dict) and isinstance(saved, dict) and saved.keys() == derived.keys():
            for key in derived:
                self.compare(f"{path}.{key}", saved[key], derived[key])
        elif isinstance(derived, list) and isinstance(saved, list) and len(saved) == len(derived):
            for index, (a, b) in enumerate(zip(saved, derived, strict=True)):
                keys = ("test", "replace", "group", "node", "knockout", "name", "figure")
                fields = [b.get(key) for key in keys] if isinstance(b, dict) else []
                names = [field for field in fields if field and isinstance(field, str)]
                self.compare(f"{path}[{', '.join(names) or index}]", a, b)
        elif isinstance(derived, dict | list):
            self.faults.append(f"summary.json: {path} has entries missing or to spare")
        else:
            self.figures += isinstance(derived, int | float)
            numbers = isinstance(derived, float) and isinstance(saved, int | float)
            if not (
                math.isclose(saved, derived, rel_tol=1e-9, abs_tol=1e-11) if numbers else saved == derived
            ):
                self.faults.append(f"summary.json: {path} is {saved!r}, but the rows give {derived!r}")

    def confirm(self, derived: Record) -> None:
        """Compare every figure, and find the rows that none of them read."""
        passes = len(self.place) * len(self.everyone)
        for key, figures in (
            {"kind": self.result.kind, "metric": self.metric, "passes": passes} | derived
        ).items():
            self.compare(key, self.saved.get(key), figures)
        self.faults += [f"there are rows for {label}, which no figure accounts for" for label in self.unused]
