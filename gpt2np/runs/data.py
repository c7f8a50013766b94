"""Everything that a run folder holds. `Result` adds the ways to show and save it."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np

from gpt2np.checkpoint.config import Config
from gpt2np.circuits.edge_text import parse_edges
from gpt2np.circuits.edges import Edges, Graph
from gpt2np.circuits.packing import unpack
from gpt2np.errors import InputError
from gpt2np.metrics import Metric, recorded_metric
from gpt2np.runs.maps import Labelled, sweep_maps
from gpt2np.runs.summary import Summary, TrialHeading
from gpt2np.runs.table import Label, ScoreTable

Record = dict[str, Any]


class PromptRows(NamedTuple):
    """A further file of prompts, and its scores."""

    prompts: list[Record]
    references: list[Record]
    scores: ScoreTable


@dataclass
class ResultData:
    info: Record  # run.json
    summary: Summary
    prompts: list[Record]
    references: list[Record]
    tokens: dict[int, str]
    tables: dict[str, ScoreTable]  # "scores", and "random", "curve" or "direct" where the run has them
    means: dict[str, np.ndarray] = field(default_factory=dict)  # at END, by site: [pool, layer, d_model]
    circuit: str | None = None  # as a circuit file
    extras: dict[str, str] = field(default_factory=dict)  # other text files, such as sweep.csv
    other_prompts: list[PromptRows] = field(default_factory=list)  # for each of the summary's `files`
    folder: Path | None = None

    @property
    def kind(self) -> str:
        return self.info["kind"]

    @property
    def settings(self) -> Record:
        return self.info["settings"]

    @property
    def metric(self) -> Metric:
        return recorded_metric(self.summary["metric"])

    @property
    def config(self) -> Config:
        return Config.from_record(self.info["model"])

    @property
    def scores(self) -> ScoreTable:
        return self.tables["scores"]

    @property
    def controls_hold(self) -> bool:
        return all(control["holds"] for control in self.summary.get("controls", ()))

    def values(self, **labels: str) -> np.ndarray:
        """One condition's metric for each prompt, such as `values(system="kept", replace="mean")`."""
        return self.row_values(self.scores.labels[self.scores.index(**{"knockout": ""} | labels)])

    def row_values(self, label: Label) -> np.ndarray:
        """The metric for each prompt, in whichever table has this condition."""
        for table in self.tables.values():
            if (place := table.places.get(label)) is not None:
                return self.metric.value({name: column[place] for name, column in table.columns.items()})
        raise InputError(f"the grid is not whole: there are no rows for {label}")

    def system(self, trial: TrialHeading, system: str, knockout: str = "") -> np.ndarray:
        """The metric for each prompt under the model ("full") or the circuit ("kept"), less a knockout."""
        replacement = "none" if system == "full" and not knockout else trial["replace"]
        return self.row_values(Label(trial["scope"], replacement, system, knockout))

    def on_other_prompts(self) -> Iterator[ResultData]:
        """For each further file of prompts, this run with that file's prompts, metric and rows."""
        for file, rows in zip(self.summary.get("files", ()), self.other_prompts, strict=True):
            summary = cast(Summary, {**self.summary, **file})
            yield replace(
                self,
                summary=summary,
                prompts=rows.prompts,
                references=rows.references,
                tables={"scores": rows.scores},
            )

    def on_test_prompts(self) -> ResultData:
        """A search with only its test prompts and their rows, and with the settings of their audit."""
        samples = [sample for sample, prompt in enumerate(self.prompts) if prompt["split"] == "test"]
        return replace(
            self,
            info=self.info | {"settings": self.settings | self.settings.get("audit", {}) | {"by": []}},
            prompts=[self.prompts[sample] for sample in samples],
            tables={
                name: ScoreTable(table.labels, {key: each[:, samples] for key, each in table.columns.items()})
                for name, table in self.tables.items()
            },
        )

    def edges(self, name: str) -> Edges:
        """In a run of edges, those of a knockout or circuit as its rows name it, such as "set-3"."""
        graph, sets = Graph.of(self.config), self.summary.get("edge_sets", {})
        words = name.split()
        found = Edges.of(graph, parse_edges([word for word in words if word not in sets], graph))
        for word in words:
            if word in sets:
                found |= unpack(sets[word], graph)
        return found

    def members(self, name: str) -> list[str]:
        """The nodes or edges of a knockout or circuit as its rows name it, such as "set-3"."""
        if "edge_sets" in self.summary:
            return self.edges(name).names()
        sets = self.summary.get("circuits", {})
        return [member for word in name.split() for member in sets.get(word, word).split()]

    def figures(self, test: str = "faithfulness", **wanted: Any) -> Record:
        """The one record of a test with these fields, such as `figures(replace="mean", group="old/old")`."""
        wanted = {"group": None} | wanted
        records = cast(list[Record], self.summary.get(test, []))
        found = [record for record in records if all(record.get(key) == wanted[key] for key in wanted)]
        if len(found) != 1:
            raise InputError(
                f"{len(found)} {test} records have {wanted}, not one; name scope, replace or group"
            )
        return found[0]

    @property
    def maps(self) -> dict[str, Labelled]:
        """A sweep's effects as labelled arrays: "heads", "mlps", "resid", "direct heads" and so on."""
        return sweep_maps(self.summary, self.config)
