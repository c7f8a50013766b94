"""What sweeps of nodes and of edges share."""

import os
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from typing import cast

import numpy as np

from gpt2np.circuits.circuit import Circuit, EdgeCircuit
from gpt2np.circuits.edges import Edges
from gpt2np.circuits.nodes import Node
from gpt2np.engine.edits import CLEAN, CORRUPT
from gpt2np.errors import InputError
from gpt2np.parts.kinds import with_short_name
from gpt2np.parts.members import AnyScope
from gpt2np.prompts.reading import PromptSource
from gpt2np.result import Result
from gpt2np.running.inputs import Inputs
from gpt2np.running.passes import Named, Passes
from gpt2np.running.progress import Progress
from gpt2np.running.recording import Recording
from gpt2np.running.spec import Spec
from gpt2np.runs.summary import Figures, SweptNode
from gpt2np.runs.sweep_table import sweep_csv
from gpt2np.runs.table import Label, ScoreTable
from gpt2np.sweeps.estimates import choose_method

Swept = str | os.PathLike[str] | Iterable[str | Node] | Circuit | EdgeCircuit | Edges


@dataclass(frozen=True)
class SweepSpec(Spec):
    prompts: PromptSource
    nodes: Swept
    _: KW_ONLY
    method: str | None = None
    steps: int | None = None
    top: int | None = None
    replace: str | None = None
    to: str | Iterable[str | Node] | None = None
    restore: bool = False
    each_position: bool = False
    direct: bool = False


class Sweeping:
    """Making one checks the spec against the prompts."""

    def __init__(self, inputs: Inputs, scope: AnyScope, spec: SweepSpec, all_edges: bool = False) -> None:
        self.files: dict[str, str] = {}
        self.inputs, self.scope, self.spec = inputs, with_short_name(scope, self.files).name, spec
        self.replace = inputs.one_replacement(spec.replace or ("resample" if spec.restore else None))
        if spec.restore and self.replace != "resample":
            raise InputError(
                "--restore puts clean values into the corrupt run, so it takes no other replacement"
            )
        self.method, self.steps = choose_method(spec.method, spec.steps, inputs, self.replace, all_edges)
        if self.method != "exact" and (spec.to or spec.restore):
            flag = "--to" if spec.to else "--restore"
            raise InputError(
                f"{flag} needs --method exact: an estimate is of a whole effect in the prompt's own run"
            )
        self.progress = Progress(spec.progress)
        self.scorer = inputs.scorer(self.progress)
        self.scorer.prepare([self.replace])
        self.passes = Passes(self.scorer, vocabulary=False, allow_missing=True)
        self.how = "restore" if spec.restore else self.replace
        clean: Named = Label(self.scope, "none", "full"), CLEAN
        self.base: Named = (Label(self.scope, "none", "corrupt"), CORRUPT) if spec.restore else clean
        self.bases = dict([clean, self.base])

    def label(self, patched: object) -> Label:
        return self.base[0]._replace(replace=self.how, knockout=str(patched))

    def begin(self) -> Recording:
        chosen = {name: getattr(self.spec, name) for name in ("to", "restore", "each_position", "direct")}
        chosen |= {"method": self.method, "steps": self.steps}
        settled = {"nodes": self.scope, "top": None, "replace": self.replace, "seed": 0}  # it draws nothing
        notice = " ".join(self.inputs.carried.notices([self.replace])) or None
        return Recording(
            "sweep",
            self.inputs,
            self.progress,
            call=self.spec.call("sweep", **self.inputs.as_saved([self.replace]) | chosen | settled),
            settings={"scopes": [self.scope], "replacements": [self.replace], "notice": notice} | chosen,
            stages=["passes", "figures"] if self.method == "exact" else ["estimates", "passes", "figures"],
            out=self.spec.out,
            files=self.files,
        )

    def announce_gradients(self) -> None:
        self.progress.announce(1, len(self.inputs.prompts), f"estimates by {self.method}: ")

    def patch(self, wanted: list[Named], what: str = "") -> None:
        self.progress.announce(len(self.bases) + len(wanted), len(self.inputs.prompts), what)
        self.passes.run([*self.bases.items(), *wanted])

    def patched_record(self, name: object, D: np.ndarray, unpatched: np.ndarray) -> SweptNode:
        effects = D - unpatched
        record = {"node": str(name), self.passes.metric.name.replace("-", "_"): float(D.mean())}
        record |= {"effect": float(effects.mean()), "sd": float(effects.std()), "prompts": len(D)}
        return cast(SweptNode, record)

    def result(self, recording: Recording, figures: Figures, tables: dict[str, ScoreTable]) -> Result:
        baseline = {base[0].system: float(self.passes.values(base).mean()) for base in self.bases.items()}
        result = recording.result([self.scorer], {"baseline": baseline, **figures}, tables)
        result.extras["sweep.csv"] = sweep_csv(figures["sweep"])
        return result
