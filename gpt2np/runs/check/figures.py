"""The summary, derived again from the rows and compared with the saved one, figure by figure."""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations, product
from typing import Any

from gpt2np.circuits.circuit import parse_circuit
from gpt2np.errors import InputError
from gpt2np.runs.result import Record, Result
from gpt2np.runs.table import Label

DIRECT_TOLERANCE = 1e-3


def mean(values: Sequence[float]) -> float:
    return math.fsum(values) / len(values)


def spread(values: Sequence[float]) -> float:
    centre = mean(values)
    return math.sqrt(mean([(value - centre) ** 2 for value in values]))


def minus(a: Sequence[float], b: Sequence[float]) -> list[float]:
    return [x - y for x, y in zip(a, b, strict=True)]


def mean_size(values: Sequence[float]) -> float:
    return mean([abs(value) for value in values])


def share(top: Sequence[float], bottom: Sequence[float]) -> float | None:
    too_small = abs(mean(bottom)) < 1e-3 or abs(mean(bottom)) < mean_size(bottom) / 10
    return None if too_small else mean(top) / mean(bottom)


class Rederivation:
    def __init__(self, result: Result, faults: list[str]) -> None:
        self.result, self.saved, self.settings, self.faults = result, result.summary, result.settings, faults
        self.metric = self.settings["metric"]
        self.everyone = range(len(result.prompts))
        self.nodes = [entry["node"] for entry in self.saved["circuit"]]
        self.trials = list(product(self.settings["scopes"], self.settings["replacements"]))
        tables = [table for name, table in result.tables.items() if name != "direct"]
        self.place = {label: (table, index) for table in tables for index, label in enumerate(table.labels)}
        self.unused = dict.fromkeys(self.place)
        self.figures = 0

    # Reading rows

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

    def top1(self, label: Label, samples: Sequence[int]) -> int:
        tops = zip(self.column(label, "top1", samples), samples, strict=True)
        return sum(token in self.result.prompts[sample]["answer_ids"] for token, sample in tops)

    def label(self, trial: tuple[str, str], system: str, knockout: Sequence[str] = ()) -> Label:
        if system != "kept" and not knockout:
            return Label(trial[0], "none", system)
        return Label(*trial, system, " ".join(sorted(knockout, key=self.nodes.index)))

    def groups(self, columns: Sequence[str]) -> Iterator[tuple[Record, Sequence[int]]]:
        yield {"by": None, "group": None, "prompts": len(self.everyone)}, self.everyone
        for by in columns:
            values = [prompt.get(by, "") for prompt in self.result.prompts]
            for value in dict.fromkeys(values):
                samples = [sample for sample in self.everyone if values[sample] == value]
                yield {"by": by, "group": value, "prompts": len(samples)}, samples

    # The figures

    def faithfulness(self) -> Iterator[Record]:
        also_template = any(record["by"] == "template" for record in self.saved["faithfulness"])
        columns = list(dict.fromkeys(self.settings["by"] + ["template"] * also_template))
        for trial, (heading, samples) in product(self.trials, self.groups(columns)):
            labels = {
                "full": self.label(trial, "full"),
                "circuit": self.label(trial, "kept"),
                "empty": self.label(trial, "kept", self.nodes),
                "without_circuit": self.label(trial, "full", self.nodes),
            }
            if all("corrupt" in prompt for prompt in self.result.prompts):
                labels["corrupt"] = self.label(trial, "corrupt")
            D = {name: self.D(label, samples) for name, label in labels.items()}
            gaps = minus(D["full"], D["circuit"])
            worst = sorted(range(len(samples)), key=lambda i: -abs(gaps[i]))[:5]
            yield {"scope": trial[0], "replace": trial[1], **heading} | {
                "systems": {
                    name: {
                        "F": mean(D[name]),
                        "sd": spread(D[name]),
                        "wins": sum(margin > 0 for margin in self.margin(label, samples)),
                        "top1": self.top1(label, samples),
                    }
                    for name, label in labels.items()
                },
                "E": abs(mean(gaps)),
                "R": mean_size(gaps),
                "ratio": None if self.metric == "kl" else share(D["circuit"], D["full"]),
                "recovered": share(minus(D["circuit"], D["empty"]), minus(D["full"], D["empty"])),
                "worst": [
                    {"sample": samples[i], "full": D["full"][i], "circuit": D["circuit"][i]} for i in worst
                ],
            }

    def completeness(self) -> Iterator[Record]:
        for trial, (heading, samples) in product(self.trials, self.groups(self.settings["by"])):
            if len(self.nodes) <= 6:
                tried = {" ".join(K): "subset" for size in range(7) for K in combinations(self.nodes, size)}
            else:  # a search's choices are taken from the summary; rows that it leaves out show up as unused
                saved = next(r for r in self.saved["completeness"] if (r["scope"], r["replace"]) == trial)
                tried = {found["knockout"]: found["how"] for found in saved["knockouts"]}
            records = []
            for knockout, how in tried.items():
                record: Record = {"knockout": knockout, "how": how}
                for system in ("full", "kept"):
                    label = self.label(trial, system, knockout.split())
                    record |= {
                        system: mean(self.D(label, samples)),
                        f"top1_{system}": self.top1(label, samples),
                    }
                records.append(record | {"G": abs(record["full"] - record["kept"])})
            G = max(record["G"] for record in records)
            yield {"scope": trial[0], "replace": trial[1], **heading} | {
                "exhaustive": len(tried) == 2 ** len(self.nodes),
                "G": G,
                "largest": next(record["knockout"] for record in records if record["G"] == G),
                "knockouts": records,
            }

    def minimality(self) -> Iterator[Record]:
        for trial, entry in product(self.trials, self.saved["circuit"]):
            node = entry["node"]
            rest = [
                other["node"]
                for other in self.saved["circuit"]
                if other["class"] == entry["class"] and other != entry
            ]
            F = [
                mean(self.D(self.label(trial, "kept", K), self.everyone))
                for K in ([], [node], rest, [*rest, node])
            ]
            alone, without_class = F[1] - F[0], F[3] - F[2]
            yield {"scope": trial[0], "replace": trial[1], **entry} | {
                "alone": alone,
                "without_class": without_class,
                "effect": max(abs(alone), abs(without_class)),
                "knockout": " ".join(rest) * (abs(without_class) > abs(alone)),
            }

    def random(self) -> Iterator[Record]:
        heads = {node for node in self.nodes if not node.startswith("MLP")}
        for trial in self.trials:
            model = self.D(self.label(trial, "full"), self.everyone)
            R = mean_size(minus(model, self.D(self.label(trial, "kept"), self.everyone)))
            rivals: list[Record] = []
            for name in (f"random-{draw}" for draw in range(self.settings["random_circuits"])):
                D = self.D(Label(*trial, "kept", circuit=name), self.everyone)
                overlap = len(heads.intersection(self.saved["circuits"][name].split()))
                rivals.append(
                    {"name": name, "F": mean(D), "R": mean_size(minus(model, D)), "overlap": overlap}
                )
            residuals = sorted([R] + [rival["R"] for rival in rivals])
            yield {
                "scope": trial[0],
                "replace": trial[1],
                "R": R,
                "heads": len(heads),
                "circuits": rivals,
            } | {
                "rank": residuals.index(R) + 1,
                "ties": residuals.count(R) - 1,
            }

    def curve(self) -> Iterator[Record]:
        (trial,) = self.trials
        for name, nodes in self.saved["circuits"].items():
            record = {"name": name, "method": name.split("-")[0], "size": len(nodes.split())}
            label = Label(*trial, "kept", circuit=name)
            for heading, samples in list(self.groups(["split"]))[1:]:
                model, empty = (
                    self.D(self.label(trial, "full"), samples),
                    self.D(self.label(trial, "kept", self.nodes), samples),
                )
                D = self.D(label, samples)
                record[heading["group"]] = {"F": mean(D), "R": mean_size(minus(model, D))} | {
                    "recovered": share(minus(D, empty), minus(model, empty)),
                    "top1": self.top1(label, samples),
                }
            yield record

    def direct(self) -> Record:
        table, model = self.result.tables["direct"], self.label(self.trials[0], "full")
        values = table["logit_diff"].tolist()
        wanted = minus(
            *(self.column(model, f"logit_{side}", self.everyone) for side in ("answer", "distractor"))
        )
        for sample, parts in enumerate(zip(*values, strict=True)):
            if abs(math.fsum(parts) - wanted[sample]) > DIRECT_TOLERANCE:
                self.faults.append(
                    f"direct.csv, sample {sample}: the parts do not add up to its logit difference"
                )
        means = {str(label): mean(row) for label, row in zip(table.labels, values, strict=True)}
        return {"total": math.fsum(means.values()), "parts": means}

    def sweep(self) -> Record:
        (scope, replace), restore = self.trials[0], self.settings["restore"]
        bases = [Label(scope, "none", system) for system in ["full", "corrupt"][: 1 + restore]]
        found: Record = {
            "baseline": {base.system: mean(self.D(base, self.everyone)) for base in bases},
            "sweep": [],
        }
        if self.settings["direct"]:
            found["direct"] = self.direct()
        for node in (record["node"] for record in self.saved["sweep"]):
            unit, _, position = node.partition("@")
            samples = [
                sample
                for sample, prompt in enumerate(self.result.prompts)
                if (
                    prompt["bos"]
                    if position == "BOS"
                    else not position.isdigit() or int(position) < len(prompt["token_ids"]) - prompt["bos"]
                )
            ]
            D = self.D(Label(scope, "restore" if restore else replace, bases[-1].system, node), samples)
            effects = minus(D, self.D(bases[-1], samples))
            record = {
                "node": node,
                self.metric.replace("-", "_"): mean(D),
                "effect": mean(effects),
                "sd": spread(effects),
            }
            if self.settings["direct"]:
                record["direct"] = (
                    found["direct"]["parts"].get(unit) if position.split("..")[-1] in ("", "END") else None
                )
            found["sweep"].append(record | {"prompts": len(samples)})
        return found

    def controls(self) -> Iterator[Record]:
        for record in self.saved["controls"]:
            tolerance = 1e-3 if record["name"].startswith("second route") else 0.0
            holds = record["max_error"] is not None and record["max_error"] <= tolerance
            if not holds:
                self.faults.append(
                    f"the control {record['name']!r} failed, with an error of {record['max_error']}"
                )
            yield record | {"tolerance": tolerance, "holds": holds}
        if len(self.saved["controls"]) < 3 + len(self.settings["replacements"]):
            self.faults.append("summary.json lacks some of the controls")

    def published(self, derived: Record) -> Iterator[Record]:
        for record in self.saved["published"]:
            ours: Any = derived
            for key in record["path"]:
                ours = ours[key]
            agrees = (
                f"{ours:.3f}" == f"{record['published']:.3f}"
                if isinstance(ours, float)
                else ours == record["published"]
            )
            yield record | {"ours": ours, "agrees": agrees}

    # Comparing

    def compare(self, path: str, saved: Any, derived: Any) -> None:
        if isinstance(derived, dict) and isinstance(saved, dict) and saved.keys() == derived.keys():
            for key in derived:
                self.compare(f"{path}.{key}", saved[key], derived[key])
        elif isinstance(derived, list) and isinstance(saved, list) and len(saved) == len(derived):
            for index, (a, b) in enumerate(zip(saved, derived, strict=True)):
                keys = ("replace", "group", "node", "knockout", "name", "figure")
                names = [str(b[key]) for key in keys if b.get(key)] if isinstance(b, dict) else []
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

    def check_everything(self) -> None:
        kind, tests = self.result.kind, self.settings.get("tests", ())
        derived: Record = {
            "kind": kind,
            "metric": self.metric,
            "passes": len(self.place) * len(self.everyone),
        }
        if kind == "sweep":
            derived |= self.sweep()
        else:
            circuit = parse_circuit(self.result.circuit or "")
            listed = sorted((entry["node"], entry["class"]) for entry in self.saved["circuit"])
            if listed != sorted((str(node), name) for node, name in circuit.class_of.items()):
                self.faults.append("circuit.txt is not the circuit in summary.json")
            sections = {
                "faithfulness": (True, self.faithfulness),
                "completeness": ("completeness" in tests, self.completeness),
                "minimality": ("minimality" in tests, self.minimality),
                "random": (self.settings.get("random_circuits"), self.random),
                "curve": (kind == "search", self.curve),
                "controls": (kind != "search", self.controls),
            }
            derived |= {name: list(section()) for name, (applies, section) in sections.items() if applies}
        if kind == "study":
            derived["published"] = list(self.published(derived))
            if len(self.everyone) != (1 if self.settings["smoke"] else 256):
                self.faults.append(f"the study has 256 prompts, not {len(self.everyone)}")
        for key, figures in derived.items():
            self.compare(key, self.saved.get(key), figures)
        self.faults += [f"there are rows for {label}, which no figure accounts for" for label in self.unused]
