"""The record of one analysis: run.json while it goes, and its result at the end."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict

import numpy as np

from gpt2np.circuits.circuit import Circuit, EdgeCircuit
from gpt2np.engine.scorer import Scorer
from gpt2np.executors.store import TaskStore
from gpt2np.metrics import choose_metric
from gpt2np.prompts.prompt import Prompt, Prompts, tokens_of
from gpt2np.prompts.reading import as_record
from gpt2np.result import Result
from gpt2np.running.controls import add_controls
from gpt2np.running.inputs import Inputs
from gpt2np.running.passes import Passes
from gpt2np.running.progress import Progress
from gpt2np.running.spec import Call, plain
from gpt2np.running.stages import Stages, environment
from gpt2np.running.unfinished import Unfinished
from gpt2np.runs.conclusions import conclude
from gpt2np.runs.data import PromptRows, Record
from gpt2np.runs.folder import json_lines, numbered
from gpt2np.runs.summary import Figures, PromptFile, Summary
from gpt2np.runs.table import ScoreTable
from gpt2np.runs.units import Units, unit_of


class Recording(Stages):
    """Making one claims the folder, so everything that can be refused must have been by then."""

    def __init__(
        self,
        kind: str,
        inputs: Inputs,
        progress: Progress,
        *,
        call: Call,
        settings: Record,
        stages: list[str],
        out: str | os.PathLike[str] | None,
        files: Mapping[str, str] | None = None,
        other_inputs: Sequence[Inputs] = (),
    ) -> None:
        """`files` has the text of each file that `call` names, besides the prompts and references."""
        self.files = dict(files or {})
        self.inputs, self.other_inputs, self.progress = inputs, other_inputs, progress
        model, references = inputs.model, inputs.references or Prompts()
        info = {
            "kind": kind,
            "command": call.command(model.identity),
            "call": call._asdict(),
            "settings": settings
            | {"metric": choose_metric(inputs.metric).name, "seed": inputs.seed, "unit": inputs.unit},
            "input": {
                "file": inputs.file,
                "reading": asdict(inputs.prompts.reading),
                "reference_reading": asdict(references.reading) if references else None,
                "left_out": inputs.left_out,
                "skipped": [row._asdict() for row in inputs.prompts.skipped],
                "skipped_references": [row._asdict() for row in references.skipped],
            },
            "model": asdict(model.identity) | {"pinned": model.identity.pinned} | asdict(model.config),
            "environment": environment(inputs.workers.threads),
        }
        self.prompt_records = self._records(inputs.prompts)
        self.units = Units.of(self.prompt_records, unit_of(self.prompt_records, inputs.unit))
        inputs.workers.connect()
        super().__init__(plain(info), stages, out)
        if self.unfinished:
            with self._watching(self.info):
                self._save_as_it_goes(self.unfinished)

    def _records(self, prompts: Iterable[Prompt]) -> list[Record]:
        return [
            as_record(sample, prompt, self.inputs.model.tokenizer) for sample, prompt in enumerate(prompts)
        ]

    def _save_as_it_goes(self, unfinished: Unfinished) -> None:
        inputs = self.inputs
        if "resumed" not in self.info:
            records = {"prompts": self.prompt_records, "references": self._records(inputs.references or ())}
            lines = {f"{name}.jsonl": "".join(json_lines(some)) for name, some in records.items() if some}
            for number, other in enumerate(self.other_inputs, 1):
                lines[numbered("prompts.jsonl", number)] = "".join(json_lines(self._records(other.prompts)))
            unfinished.begin(self.info, lines | self.files, inputs.model.location)
        elif callable(inputs.metric):
            inputs.workers.doubted = "custom"
        inputs.workers.store = TaskStore(unfinished.tasks)

    def _stop(self) -> None:
        self.inputs.workers.close()
        super()._stop()

    def result(
        self,
        scorers: Sequence[Scorer],
        figures: Figures,
        tables: dict[str, ScoreTable],
        circuit: Circuit | EdgeCircuit | None = None,
        on_other_prompts: Sequence[Passes] = (),
    ) -> Result:
        """The first scorer made the tables. The others count only towards the arithmetic done."""
        self.progress.close()
        prompts, tokenizer, pools = self.inputs.prompts, self.inputs.model.tokenizer, scorers[0].pools
        references = pools.references if pools else []
        classes = circuit.class_of if isinstance(circuit, Circuit) else {}
        conditions = sum(len(table.labels) for table in tables.values() if table.of_passes)
        summary: Summary = {
            "kind": self.info["kind"],
            "metric": self.info["settings"]["metric"],
            "prompts": len(prompts),
            "passes": len(prompts) * conditions,
            "circuit": [
                {"node": str(node), "class": name, "site": node.site} for node, name in classes.items()
            ],
            **figures,
            "pools": pools.as_records() if pools else [],
        }
        self.info["passes_run"] = self.progress.passes_run
        self.info["tflop"] = round(sum(scorer.flops for scorer in scorers) / 1e12, 4)
        mentioned = _mentioned_tokens([*prompts, *references], tables.values())
        result = Result(
            info=self.info,
            summary=summary,
            prompts=self.prompt_records,
            references=self._records(references),
            tokens={token: tokenizer.decode([token]) for token in mentioned},
            tables=tables,
            means={site: np.stack([*means.values()]) for site, means in scorers[0].means.at_end.items()},
            circuit=None if circuit is None else str(circuit),
            extras={name: text for name, text in self.files.items() if name != "circuit.txt"},
        )
        for number, passes in enumerate(on_other_prompts, 1):
            self._add_other_prompts(result, self.info["settings"]["files"][number], passes)
        conclude(result)
        add_controls(result, scorers)
        return result

    def _add_other_prompts(self, result: Result, name: str, passes: Passes) -> None:
        scorer, table = passes.scorer, passes.table(passes.conditions)
        references = scorer.pools.references if scorer.pools else []
        file: PromptFile = {
            "name": name,
            "metric": scorer.metric.name,
            "prompts": len(scorer.prompts),
            "passes": len(scorer.prompts) * len(table.labels),
            "pools": scorer.pools.as_records() if scorer.pools else [],
        }
        result.summary.setdefault("files", []).append(file)
        result.other_prompts.append(
            PromptRows(self._records(scorer.prompts), self._records(references), table)
        )
        for token in _mentioned_tokens([*scorer.prompts, *references], [table]):
            result.tokens[token] = self.inputs.model.tokenizer.decode([token])


def _mentioned_tokens(prompts: Iterable[Prompt], tables: Iterable[ScoreTable]) -> list[int]:
    mentioned: set[int] = set()
    for prompt in prompts:
        mentioned.update(prompt.tokens, prompt.corrupt_tokens or ())
        mentioned.update(*map(tokens_of, prompt.answers + prompt.distractors))
    for table in tables:
        mentioned.update(np.unique(table.columns.get("top1", [])).tolist())
    return sorted(mentioned)
