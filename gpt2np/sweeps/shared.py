"""What sweeps of nodes and of edges share."""

from dataclasses import asdict, dataclass
from typing import cast

import numpy as np

from gpt2np.engine.edits import CLEAN, CORRUPT
from gpt2np.errors import InputError
from gpt2np.result import Result
from gpt2np.running.command import repeat_command
from gpt2np.running.inputs import Inputs
from gpt2np.running.options import Options
from gpt2np.running.passes import Named, Passes
from gpt2np.running.progress import Progress
from gpt2np.running.recording import Recording
from gpt2np.runs.summary import Figures, SweptNode
from gpt2np.runs.sweep_table import sweep_csv
from gpt2np.runs.table import Label, ScoreTable
from gpt2np.sweeps.estimates import choose_method


@dataclass(frozen=True)
class Request:
    method: str | None
    steps: int | None
    replace: str | None
    to: str | None
    restore: bool
    each_position: bool
    direct: bool


class Sweeping:
    """Making one checks the request against the prompts."""

    def __init__(
        self, inputs: Inputs, scope: str, request: Request, options: Options, all_edges: bool = False
    ) -> None:
        self.inputs, self.scope, self.request, self.out = inputs, scope, request, options.get("out")
        self.replace = inputs.one_replacement(request.replace or ("resample" if request.restore else None))
        if request.restore and self.replace != "resample":
            raise InputError(
                "--restore puts clean values into the corrupt run, so it takes no other replacement"
            )
        self.method, self.steps = choose_method(
            request.method, request.steps, inputs, self.replace, all_edges
        )
        if self.method != "exact" and (request.to or request.restore):
            flag = "--to" if request.to else "--restore"
            raise InputError(
                f"{flag} needs --method exact: an estimate is of a whole effect in the prompt's own run"
            )
        self.progress = Progress(options.get("progress", False))
        self.scorer = inputs.scorer(self.progress)
        self.scorer.prepare([self.replace])
        self.passes = Passes(self.scorer, vocabulary=False, allow_missing=True)
        self.how = "restore" if request.restore else self.replace
        clean: Named = Label(scope, "none", "full"), CLEAN
        self.base: Named = (Label(scope, "none", "corrupt"), CORRUPT) if request.restore else clean
        self.bases = dict([clean, self.base])

    def label(self, patched: object) -> Label:
        return self.base[0]._replace(replace=self.how, knockout=str(patched))

    def begin(self, files: dict[str, str] | None = None) -> Recording:
        chosen = asdict(self.request) | {"method": self.method, "steps": self.steps, "replace": self.replace}
        flags = {name.replace("_", "-"): value for name, value in chosen.items()}
        del chosen["replace"]
        notice = " ".join(self.inputs.carried.notices([self.replace])) or None
        return Recording(
            "sweep",
            self.inputs,
            self.progress,
            command=repeat_command(
                "sweep", self.inputs, [self.replace], {"nodes": self.scope, "seed": None} | flags
            ),
            settings={"scopes": [self.scope], "replacements": [self.replace], "notice": notice} | chosen,
            stages=["passes", "figures"] if self.method == "exact" else ["estimates", "passes", "figures"],
            out=self.out,
            files=files,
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
