"""What searches of nodes and of edges share: the split, the record, and the curve on dev and test."""

import dataclasses
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from gpt2np.circuits.circuit import Circuit, EdgeCircuit
from gpt2np.circuits.nodes import Node
from gpt2np.engine.edits import CLEAN, Condition, kept
from gpt2np.engine.scorer import Scorer
from gpt2np.prompts.pools import corrupt_references, make_pools
from gpt2np.prompts.prompt import Prompts
from gpt2np.prompts.reading import PromptSource
from gpt2np.result import Result
from gpt2np.running.faithfulness import faithfulness, systems
from gpt2np.running.groups import make_groups
from gpt2np.running.inputs import Inputs
from gpt2np.running.passes import Named, Parts, Passes, Trial
from gpt2np.running.progress import Progress
from gpt2np.running.recording import Recording
from gpt2np.running.spec import Spec
from gpt2np.runs.data import Record
from gpt2np.runs.figures import ratio, residual
from gpt2np.runs.summary import CurvePoint, Figures, SplitFigures
from gpt2np.searches.split import hidden_from_dev, split_prompts
from gpt2np.searches.split_labels import Labels, as_dev_and_test

START_FILE = "start.txt"
TARGET = 0.2  # without a size, a search aims for an R of this share of the empty circuit's


@dataclass(frozen=True)
class SearchSpec(Spec):
    prompts: PromptSource
    _: dataclasses.KW_ONLY
    scope: str | Iterable[str | Node] | None = None
    replace: str | None = None
    start: str | os.PathLike[str] | Circuit | None = None
    prune: bool = False
    size: int | None = None
    choose_on: Labels = None
    report_on: Labels = None


class Dev:
    """The dev prompts, which are all that the choice of a circuit can see."""

    def __init__(self, progress: Progress, scorer: Scorer, scope: Parts, replace: str) -> None:
        self.progress, self.scorer, self.scope, self.replace = progress, scorer, scope, replace
        self.model = self.values([CLEAN], "the model: ")[0]

    def values(self, conditions: Sequence[Condition], what: str) -> np.ndarray:
        self.progress.announce(len(conditions), len(self.scorer.prompts), what, quietly=len(conditions) < 20)
        return self.scorer.score(conditions, vocabulary=False).values

    def judge(self, circuits: Sequence[Parts]) -> np.ndarray:
        """The R of each."""
        conditions = [kept(circuit, self.scope, self.replace) for circuit in circuits]
        sizes = dict.fromkeys(f"{size:,}" for size in (min(map(len, circuits)), max(map(len, circuits))))
        values = self.values(conditions, f"circuits of size {' to '.join(sizes)}: ")
        return np.array([residual(self.model, D) for D in values])


def _scorers(inputs: Inputs, progress: Progress, replace: str) -> tuple[Scorer, Scorer]:
    """One for all the prompts, and one for the dev prompts. No dev mean draws on a test row."""
    pools, dev_references = None, None
    if replace == "mean":
        references = inputs.references or corrupt_references(inputs.prompts)
        hidden = hidden_from_dev(inputs.prompts, references, inputs.references is not None)
        pools = make_pools(inputs.prompts, references, hidden, inputs.positions)
        dev_references = Prompts(each for index, each in enumerate(references) if index not in hidden)
    everyone = inputs.scorer(progress, pools)
    everyone.prepare([replace])
    dev_prompts = Prompts(prompt for prompt in inputs.prompts if prompt.columns["split"] == "dev")
    dev = dataclasses.replace(inputs, prompts=dev_prompts, references=dev_references)
    return everyone, dev.scorer(progress)


class Searching:
    """Making one splits the prompts."""

    def __init__(self, inputs: Inputs, spec: SearchSpec, of_edges: bool = False) -> None:
        inputs = as_dev_and_test(inputs, spec.choose_on, spec.report_on)
        self.replace = inputs.one_replacement(spec.replace)
        split, self.split_by = split_prompts(inputs.prompts, inputs.seed, inputs.skip_bad_rows)
        self.inputs = dataclasses.replace(inputs, prompts=split)
        self.size, self.target = spec.size, TARGET if spec.size is None else None
        self.spec, self.progress = spec, Progress(spec.progress)
        self.scorer, self.dev_scorer = _scorers(self.inputs, self.progress, self.replace)
        self.passes = Passes(self.scorer, also=["kl"] if of_edges else [])
        # With all edges resampled the empty circuit is the corrupt run, so a second is not worth its time.
        self.shows_corrupt = self.inputs.paired and not of_edges
        self.groups = make_groups(split, ["split"])
        self.samples = {group.group: group.samples for group in self.groups}

    def begin(
        self, scope: str, stages: list[str], flags: Record, settings: Record, start: Circuit | None = None
    ) -> Recording:
        """`stages`, `flags` and `settings` are particular to this kind of search. Flags are settings too."""
        flags = flags | {"size": self.size}
        shared = {"scopes": [scope], "replacements": [self.replace], "by": ["split"]}
        shared["notices"] = self.inputs.carried.notices([self.replace])
        settled = self.inputs.as_saved([self.replace]) | {"scope": scope, "replace": self.replace}
        settled |= {"choose_on": None, "report_on": None}  # the saved prompts are labelled dev and test
        files = {}
        if start is not None:
            settled["start"] = START_FILE
            files[START_FILE] = str(dataclasses.replace(start, made=self.inputs.made(scope, self.replace)))
        return Recording(
            "search",
            self.inputs,
            self.progress,
            call=self.spec.call("search", **settled),
            settings=shared | {"split_by": self.split_by} | flags | settings,
            stages=[*stages, "curve", "figures"],
            out=self.spec.out,
            files=files,
        )

    def dev(self, scope: Parts) -> Dev:
        return Dev(self.progress, self.dev_scorer, scope, self.replace)

    def run_curve(self, trial: Trial, curve: Mapping[str, Parts]) -> None:
        """A circuit's name begins with its method, as in search-3, top-3 and random-3-0."""
        wanted = dict(systems(trial, self.shows_corrupt).values())
        wanted.update(trial.rival(name, parts) for name, parts in curve.items())
        what = "the curve, on dev and test: "
        self.progress.announce(len(set(wanted.values())), len(self.inputs.prompts), what)
        self.passes.run(wanted.items())

    def split_figures(self, trial: Trial, system: Named, split: str) -> SplitFigures:
        passes, samples = self.passes, self.samples[split]
        model, D, empty = (passes.values(each)[samples] for each in (trial.full(), system, trial.empty()))
        figures: SplitFigures = {
            "F": float(D.mean()),
            "R": residual(model, D),
            "recovered": ratio(D - empty, model - empty),
            "top1": passes.top1(system, samples),
        }
        if "kl" in passes.also:
            figures["kl"] = float(passes.column(system, "kl")[samples].mean(dtype=np.float64))
        return figures

    def figures(self, trial: Trial, curve: Mapping[str, Parts]) -> Figures:
        points: list[CurvePoint] = [
            {
                "name": name,
                "method": name.partition("-")[0],
                "size": len(parts),
                "dev": self.split_figures(trial, trial.rival(name, parts), "dev"),
                "test": self.split_figures(trial, trial.rival(name, parts), "test"),
            }
            for name, parts in curve.items()
        ]
        return {
            "whole_circuit": trial.members.name(trial.members.everything),
            "faithfulness": [
                faithfulness(self.passes, trial, group, self.shows_corrupt) for group in self.groups
            ],
            "curve": points,
        }

    def result(self, recording: Recording, figures: Figures, found: Circuit | EdgeCircuit) -> Result:
        return recording.result([self.scorer, self.dev_scorer], figures, self.passes.tables("curve"), found)
