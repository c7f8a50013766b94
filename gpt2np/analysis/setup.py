"""What every analysis does around its own work: read the input, show progress, and record the run."""

import os
import shlex
import sys
from collections.abc import Collection, Iterable, Sequence
from dataclasses import asdict
from typing import Any, TypedDict

import numpy as np
from tqdm import tqdm

from gpt2np.circuits.circuit import Circuit
from gpt2np.circuits.nodes import Node
from gpt2np.errors import InputError, quote
from gpt2np.model.gpt2 import Model
from gpt2np.patching.edits import REPLACEMENTS
from gpt2np.patching.readout import Metric
from gpt2np.patching.scorer import Scorer, metric_name, require_within_limits
from gpt2np.prompts.prompt import Prompts
from gpt2np.prompts.reading import Source, as_record, read_prompts, read_references
from gpt2np.runs.recorder import Recorder, environment
from gpt2np.runs.result import Record, Result
from gpt2np.runs.table import ScoreTable


class Options(TypedDict, total=False):
    """Keyword arguments that `audit`, `sweep` and `search` share."""

    reference: Source | None  # for the mean; by default the corrupt prompts
    metric: Metric  # "logit-diff", "prob-diff", "kl", or a function of (END logits, prompt)
    bos: bool
    exact_answers: bool
    skip_bad_rows: bool
    seed: int
    threads: int | None
    out: str | os.PathLike[str] | None  # a run folder to write
    progress: bool  # on stderr


def choose(given: str | Iterable[str], allowed: Sequence[str], what: str) -> list[str]:
    """A list such as "zero,mean", checked and without repeats."""
    words = [
        word.lower()
        for item in ([given] if isinstance(given, str) else given)
        for word in item.replace(",", " ").split()
    ]
    for word in words or [""]:
        if word not in allowed:
            raise InputError(f"{quote(word)} is not a {what}; use {', '.join(allowed)}")
    return list(dict.fromkeys(words))


class Setup:
    def __init__(self, model: Model, source: Source, nodes: Iterable[Node], options: Options) -> None:
        if unknown := options.keys() - Options.__optional_keys__:
            raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
        self.model, self.options = model, options
        self.metric, self.seed = options.get("metric", "logit-diff"), options.get("seed", 0)
        metric_name(self.metric)
        self.source_name = os.path.basename(source) if isinstance(source, str | os.PathLike) else None
        reading: Record = {
            name: options.get(name, False) for name in ("bos", "exact_answers", "skip_bad_rows")
        }
        self.prompts = read_prompts(
            source, model.tokenizer, needs=[node.position for node in nodes], **reading
        )
        self.references = read_references(
            options.get("reference"), self.prompts, model.tokenizer, reading["skip_bad_rows"]
        )
        self._bar: tqdm | None = None
        self.passes_run = 0

    @property
    def allowed_replacements(self) -> list[str]:
        paired = all(prompt.corrupt_tokens for prompt in self.prompts)
        allowed = {"zero": True, "mean": paired or self.references is not None, "resample": paired}
        return [name for name in REPLACEMENTS if allowed[name]]

    def one_replacement(self, given: str | None) -> str:
        """Resample, else mean, unless one is given."""
        if given is None and self.allowed_replacements == ["zero"]:
            raise InputError(
                "there is nothing to replace with: give every prompt a corrupt pair, "
                "or --reference FILE, or ask for --replace zero"
            )
        first, *others = choose(
            self.allowed_replacements[-1] if given is None else given, REPLACEMENTS, "replacement"
        )
        if others:
            raise InputError("this takes one replacement at a time")
        return first

    def scorer(self) -> Scorer:
        return Scorer(
            self.model, self.prompts, self.references, self.metric, self.options.get("threads"), self.advance
        )

    def with_input_flags(self, scorer: Scorer, flags: Record) -> Record:
        """A command's own flags, with those that name its input in the run folder."""
        reference = "references.jsonl" if self.references and scorer.pools else None
        metric = None if scorer.metric_name in ("logit-diff", "custom") else scorer.metric_name
        inputs = {"prompts": "prompts.jsonl", "reference": reference}
        return inputs | flags | {"metric": metric, "seed": self.seed or None}

    def begin(
        self, kind: str, scorer: Scorer, settings: Record, flags: Record, stages: list[str]
    ) -> Recorder:
        """Claim the folder. Everything that can be refused has been by now."""
        model, identity = self.model, self.model.identity
        revision = f"@{identity.revision}" if identity.revision else ""
        flags = flags | {"model": None if identity.pinned else identity.name + revision}
        info = {
            "kind": kind,
            "command": _command(kind, flags),
            "settings": settings | {"metric": scorer.metric_name, "seed": self.seed},
            "input": {
                "file": self.source_name,
                "skipped": [row._asdict() for row in self.prompts.skipped],
                "skipped_references": [row._asdict() for row in (self.references or Prompts()).skipped],
            },
            "model": asdict(identity) | {"pinned": identity.pinned} | asdict(model.config),
            "environment": environment(scorer.threads),
        }
        return Recorder(info, stages, self.options.get("out"))

    def announce(self, conditions: int, prompts: int, what: str = "", quietly: bool = False) -> None:
        """Say how much work comes next, and start its progress bar."""
        self.close_bar()
        if self.options.get("progress") and not quietly:
            size = f"{conditions:,} conditions x {prompts:,} prompt{'s' * (prompts > 1)}"
            print(f"{what}{conditions * prompts:,} passes ({size})", file=sys.stderr)
            self._bar = tqdm(
                total=conditions * prompts,
                unit=" passes",
                leave=False,
                ascii=True,
                delay=0 if sys.stderr.isatty() else 2,
                smoothing=0,
                mininterval=0.2 if sys.stderr.isatty() else 10,
                bar_format="{percentage:3.0f}% |{bar:30}| {elapsed} gone, {remaining} left",
            )

    def advance(self, passes: int) -> None:
        self.passes_run += passes
        if self._bar is not None:
            self._bar.update(passes)

    def close_bar(self) -> None:
        if self._bar is not None:
            self._bar.close()
        self._bar = None

    def result(
        self,
        recorder: Recorder,
        scorer: Scorer,
        figures: Record,
        tables: dict[str, ScoreTable],
        circuit: Circuit | None = None,
    ) -> Result:
        self.close_bar()
        tokenizer, pools = self.model.tokenizer, scorer.pools
        references = pools.references if pools else []
        mentioned = {
            token
            for prompt in (*self.prompts, *references)
            for token in (
                *prompt.tokens,
                *(prompt.corrupt_tokens or ()),
                *prompt.answers,
                *prompt.distractors,
            )
        }
        for table in tables.values():
            mentioned.update(np.unique(table.columns.get("top1", [])).tolist())
        summary = {
            "kind": recorder.info["kind"],
            "metric": scorer.metric_name,
            "prompts": len(self.prompts),
            "passes": len(self.prompts)
            * sum(len(table.labels) for name, table in tables.items() if name != "direct"),
            "circuit": [{"node": str(node), "class": name} for node, name in circuit.class_of.items()]
            if circuit
            else [],
            **figures,
            "pools": pools.as_records() if pools else [],
        }
        recorder.info |= {"passes_run": self.passes_run, "tflop": round(scorer.flops / 1e12, 4)}
        return Result(
            info=recorder.info,
            summary=summary,
            prompts=[as_record(sample, prompt, tokenizer) for sample, prompt in enumerate(self.prompts)],
            references=[as_record(sample, prompt, tokenizer) for sample, prompt in enumerate(references)],
            tokens={token: tokenizer.decode([token]) for token in sorted(mentioned)},
            tables=tables,
            means={site: np.stack([*pools.values()]) for site, pools in scorer.end_means.items()},
            circuit=None if circuit is None else str(circuit),
        )

    def require_room(self, conditions: int) -> None:
        require_within_limits(conditions, len(self.prompts))


def _command(kind: str, flags: dict[str, Any]) -> str:
    """The command that repeats a run, from inside its folder."""
    words = ["gpt2np", kind]
    for flag, value in flags.items():
        for item in value if isinstance(value, Collection) and not isinstance(value, str) else [value]:
            if item is not None and item is not False:
                words += [f"--{flag}"] if item is True else [f"--{flag}", str(item)]
    return shlex.join(words)
