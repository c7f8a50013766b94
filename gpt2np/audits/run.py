"""The four tests of a circuit, in one call."""

import dataclasses
import random
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product
from typing import cast

import numpy as np

from gpt2np.audits.chance import rank_among
from gpt2np.audits.claims import Claim, Compared, prompts_that_chose
from gpt2np.audits.completeness import KnockoutPlan, completeness, pairs, plan_knockouts, search_for_gap
from gpt2np.audits.guide import Guide
from gpt2np.audits.minimality import MOST_SEARCHED, MinimalityTest
from gpt2np.audits.missing import find_missing
from gpt2np.audits.prompt_files import OtherFile, PromptSources, each_source, file_names, file_record
from gpt2np.circuits.reading import CircuitSource
from gpt2np.engine.controls import Controls
from gpt2np.errors import InputError
from gpt2np.model.gpt2 import GPT2
from gpt2np.parts.members import NOTHING, Parts, Subset
from gpt2np.prompts.reading import PromptSource
from gpt2np.result import Result
from gpt2np.running.faithfulness import faithfulness, systems
from gpt2np.running.groups import Group, column_names, make_groups
from gpt2np.running.inputs import Inputs, read_inputs
from gpt2np.running.passes import Named, Passes, Trial
from gpt2np.running.progress import Progress
from gpt2np.running.recording import Recording
from gpt2np.running.spec import Call, Spec, Words, choose, takes
from gpt2np.runs.data import Record
from gpt2np.runs.figures import residual
from gpt2np.runs.folder import KNOCKOUT_FILE, numbered
from gpt2np.runs.intervals import FILE
from gpt2np.runs.summary import Control, Figures, OtherCircuit
from gpt2np.runs.table import Label
from gpt2np.runs.thresholds import Thresholds, at_most, default_thresholds, read_thresholds, scale_of
from gpt2np.runs.units import Units
from gpt2np.runs.verdict import in_trial, worst_gap

TESTS = ("faithfulness", "completeness", "minimality", "random")
RANDOM_CIRCUITS = 20
MOST_TEMPLATES_SHOWN = 40


@dataclasses.dataclass(frozen=True)
class AuditSpec(Spec):
    prompts: PromptSources
    circuit: CircuitSource
    _: dataclasses.KW_ONLY
    compare: Compared = None
    top: int | None = None
    scope: Words | None = None
    replace: Words | None = None
    tests: Words = TESTS
    by: Words = ()
    threshold: Thresholds | None = None
    budget: int | None = None
    members: int | None = None
    random_circuits: int = RANDOM_CIRCUITS


def _claims_replacement(inputs: Inputs, available: list[str]) -> str:
    """With no --replace. It is fixed before any pass is run, so it is never picked for its result."""
    if inputs.carried.replace in available:
        return str(inputs.carried.replace)
    if inputs.references is not None:
        return "mean"
    return "resample" if "resample" in available else "zero"


class Audit:
    """Making one checks the input and lists the passes; `run` does the work.

    `claim_under` is for the study, whose protocol runs zero first but makes its claim under the mean.
    """

    def __init__(self, model: GPT2, spec: AuditSpec, claim_under: str | None = None) -> None:
        self.spec = spec
        self.claim = claim = Claim(spec.circuit, spec.compare, spec.scope or (), spec.top, model.config)
        self.given_thresholds = read_thresholds(spec.threshold)
        self.thresholds = default_thresholds(len(claim.members)) | self.given_thresholds
        self.tests, self.by = choose(spec.tests, TESTS, "test"), column_names(spec.by)
        self._require_usable(spec.budget, spec.members, spec.random_circuits)
        self.most_members = spec.members or claim.members.most_tested

        first, *others = each_source(spec.prompts)
        if others and FILE in self.by:
            raise InputError(
                "with several files of prompts, `file` names them, so --by cannot take that column"
            )
        self.inputs = inputs = self._read(model, first, spec)
        self.progress = Progress(spec.progress)
        self.replacements = inputs.replacements(spec.replace)
        if spec.replace is None:
            claimed = _claims_replacement(inputs, self.replacements)
            self.tested_under = [claimed]
        else:
            claimed, self.tested_under = claim_under or self.replacements[0], self.replacements
        self.made = inputs.made(claim.scope, claimed)
        self.paired = inputs.paired
        self.scorer = inputs.scorer(self.progress)
        self.scorer.prepare(self.replacements)
        self.groups = make_groups(inputs.prompts, self.by)

        self.trials = [
            Trial(claim.members, each, kind) for each in claim.scopes for kind in self.replacements
        ]
        self.tested = [trial for trial in self.trials if trial.replace in self.tested_under]
        self.claimed = Trial(claim.members, claim.scopes[0], claimed)
        self.files = [self._other_file(model, source) for source in others]

        # Each test has its own generator, so that leaving one out does not change the others.
        self.rng = {use: random.Random(f"{use} {inputs.seed}") for use in (*TESTS, "gradients")}
        self.guide = Guide(self.scorer, self.rng["gradients"], self.claimed.replaced)
        self.plan = (
            plan_knockouts(claim.members, spec.budget) if "completeness" in self.tests else KnockoutPlan({})
        )
        self.knockouts = dict.fromkeys(self.tested, self.plan.fixed)
        self.minimality: dict[Trial, MinimalityTest] = {}

        rivals = claim.members.rivals(claim.scopes, inputs.prompts)
        draws = min(spec.random_circuits, rivals.possible) if "random" in self.tests else 0
        self.n_conditions = self._most_conditions(draws)
        inputs.require_room(self.n_conditions + self.plan.search_budget * len(self.tested))
        drawn: Sequence[Parts] = rivals.draw(draws, self.rng["random"])
        self.rivals = {f"random-{draw}": parts for draw, parts in enumerate(drawn)}

        self.settings: Record = {
            "scopes": [each.name for each in claim.scopes],
            "replacements": self.replacements,
            "claim": self.claimed.heading,
            "tested_under": self.tested_under,
            "tests": self.tests,
            "by": self.by,
            "thresholds": self.thresholds,
            "budget": spec.budget,
            "random_circuits": len(self.rivals),
            "every_rival": len(self.rivals) == rivals.possible or len(self.rivals) < draws,
            "notices": inputs.carried.notices([claimed]),
            "chosen_on": prompts_that_chose(spec.circuit, inputs.prompts),
        }
        if self.files:
            self.settings["files"] = file_names([inputs, *(file.inputs for file in self.files)])

    def _require_usable(self, budget: int | None, members: int | None, random_circuits: int) -> None:
        if random_circuits < 1 or (budget or 0) < 0:
            raise InputError("there must be at least one random circuit, and a budget of 0 or more")
        if members is not None and members < 1:
            raise InputError("--members must be at least 1")
        for name, test in (("complete", "completeness"), ("minimal", "minimality"), ("chance", "random")):
            if (
                self.thresholds[name] != default_thresholds(len(self.claim.members))[name]
                and test not in self.tests
            ):
                raise InputError(f"--threshold {name} is for the test `{test}`, which --tests leaves out")
        if budget is not None and "completeness" not in self.tests:
            raise InputError("--budget is for completeness, which --tests leaves out")
        if members is not None and "minimality" not in self.tests:
            raise InputError("--members is for minimality, which --tests leaves out")
        if random_circuits != RANDOM_CIRCUITS and "random" not in self.tests:
            raise InputError("--random-circuits is for the test `random`, which --tests leaves out")

    def _read(self, model: GPT2, source: PromptSource, spec: Spec) -> Inputs:
        inputs = read_inputs(model, source, self.claim.named(), spec, made=self.claim.made)
        self.claim.require_in_scopes(inputs.prompts)
        return inputs

    def _other_file(self, model: GPT2, source: PromptSource) -> OtherFile:
        reference = self.spec.reference if self.claimed.replace == "mean" else None
        bos = all(prompt.bos for prompt in self.inputs.prompts)
        inputs = self._read(model, source, dataclasses.replace(self.spec, reference=reference, bos=bos))
        try:
            inputs.replacements(self.claimed.replace)
        except InputError as error:
            raise InputError(
                f"{inputs.file or 'one list of prompts'} cannot take the claim's replacement, "
                f"{self.claimed.replace}: {error}"
            ) from None
        return OtherFile(inputs, self.inputs, self.claimed, self.progress)

    def _most_conditions(self, rivals: int) -> int:
        """On every prompt. Some of them will turn out to be the same."""
        members, each_tested = self.claim.members, 2 * len(self.plan.fixed) + rivals
        if "minimality" in self.tests:
            each_tested += min(self.most_members, len(members)) * (2 if members.classes else 1)
        return (
            1 + self.paired + (3 + len(self.claim.others)) * len(self.trials) + each_tested * len(self.tested)
        )

    def _systems(self, trial: Trial) -> Iterator[Named]:
        yield from systems(trial, self.paired).values()
        if trial in self.tested:
            yield from pairs(trial, self.knockouts[trial])
            yield from self.minimality[trial].systems() if self.minimality else ()
            yield from (trial.rival(name, parts) for name, parts in self.rivals.items())
        yield from (trial.rival(name, other.parts) for name, other in self.claim.others.items())

    def call(self) -> Call:
        settled = self.inputs.as_saved(self.replacements) | {
            "circuit": "circuit.txt",
            "compare": [f"circuit-{name}.txt" for name in self.claim.others] or None,
            "top": None,
            "scope": self.settings["scopes"],
            "replace": self.spec.replace and ",".join(self.replacements),
            "tests": TESTS if set(self.tests) == set(TESTS) else ",".join(self.tests),
            "by": tuple(self.by),
            "threshold": [f"{test}={share}" for test, share in self.given_thresholds.items()] or None,
        }
        if self.files:
            settled["prompts"] = [numbered("prompts.jsonl", number) for number in range(1 + len(self.files))]
            if self.spec.metric is None:  # each file has its own
                settled["metric"] = None
        return self.spec.call("audit", **settled)

    def begin(self, call: Call) -> Recording:
        return Recording(
            "audit",
            self.inputs,
            self.progress,
            call=call,
            settings=self.settings,
            stages=["passes and controls", "searches", "figures"],
            out=self.spec.out,
            files=self.claim.saved(self.made),
            other_inputs=[file.inputs for file in self.files],
        )

    def run(
        self, recording: Recording, control_samples: Sequence[int] = (), name_missing: bool = True
    ) -> Result:
        """`control_samples` is for the study, whose protocol has controls of its own on every prompt."""
        passes, units = Passes(self.scorer), recording.units
        with recording.stage("passes and controls"):
            self._choose_members()
            known = {condition for trial in self.trials for _, condition in self._systems(trial)}
            self.progress.announce(len(known), len(self.inputs.prompts))
            controls = list(self._run_with_controls(passes, control_samples))
            for file in self.files:
                self.progress.announce(5, len(file.inputs.prompts), f"{file.inputs.file}: ")
                file.run()

        found: Figures = {"controls": controls}
        apart: list[Label] = []
        with recording.stage("searches"):
            described = self._describe()
            for trial in self.tested:
                self._search_for_gap(passes, trial)
                self._search_for_uses(passes, trial, units)
            failing = self._failing_knockout(passes, units) if name_missing else None
            if failing is not None:
                found["missing"], apart = find_missing(passes, self.guide, self.claimed, failing)

        with recording.stage("figures"):
            figures = self._figures(passes, described, recording.info["settings"].get("files")) | found
            tables = passes.tables("random", self.claim.others, missing=apart)
            scorers = dict.fromkeys([self.scorer, self.guide.scorer])
            others = [file.passes for file in self.files]
            circuit = dataclasses.replace(self.claim.members.circuit, made=self.made)
            result = recording.result([*scorers], figures, tables, circuit, others)
            self._save_knockout(result)
            return result

    def _choose_members(self) -> None:
        for trial in self.tested if "minimality" in self.tests else ():
            self.minimality[trial] = MinimalityTest(trial, trial.idle(self.scorer))
            self.minimality[trial].choose(self.most_members, self.guide, self.rng["minimality"])

    def _run_with_controls(self, passes: Passes, samples: Sequence[int]) -> Iterator[Control]:
        for scope in self.claim.scopes:
            trials = [trial for trial in self.trials if trial.scope == scope]
            wanted = [named for trial in trials for named in self._systems(trial)]
            in_scope, circuit = cast(tuple, (trials[0].replaced, self.claim.members.parts))
            checks = Controls(in_scope, circuit, self.replacements, frozenset(samples))
            for record in passes.run(wanted, checks if samples else None):
                yield cast(Control, {"scope": scope.name} | record)

    def _describe(self) -> dict[str, Figures]:
        """By the circuits' names, of which the claim's is empty."""
        return {
            name: members.described(
                partial(self.guide.on_circuit, dataclasses.replace(self.claimed, members=members))
            )
            for name, members in {"": self.claim.members, **self.claim.others}.items()
        }

    def _gap(self, passes: Passes, trial: Trial, knockout: Subset) -> np.ndarray:
        return passes.values(trial.full(knockout)) - passes.values(trial.kept(knockout))

    def _threshold(self, passes: Passes, trial: Trial, test: str) -> float:
        return self.thresholds[test] * scale_of(passes.values(trial.full()), passes.values(trial.empty()))

    def _search_for_gap(self, passes: Passes, trial: Trial) -> None:
        if self.plan.search_budget < 2:
            return
        self.progress.announce(
            self.plan.search_budget, self.guide.prompts_a_step, f"searching for a gap under {trial.replace}: "
        )
        start = max(self.plan.fixed, key=lambda knockout: abs(self._gap(passes, trial, knockout).mean()))
        seed = self.rng["completeness"].getrandbits(64)
        best = search_for_gap(self.guide, trial, start, self.plan.search_budget, seed)
        self.knockouts[trial] = self.plan.fixed | {K: "search" for K in best if K not in self.plan.fixed}
        passes.run(pairs(trial, self.knockouts[trial]))

    def _search_for_uses(self, passes: Passes, trial: Trial, units: Units) -> None:
        threshold = self._threshold(passes, trial, "minimal")
        if not self.minimality or not threshold or self.minimality[trial].is_exhaustive:
            return
        test = self.minimality[trial]
        for member in test.not_shown(passes, units, threshold)[:MOST_SEARCHED]:
            test.search_for_use(member, self.guide, self.rng["minimality"].getrandbits(64))
        passes.run(test.systems())

    def _failing_knockout(self, passes: Passes, units: Units) -> Subset | None:
        """The knockout that refutes completeness, or else none at all if the circuit is not faithful."""
        trial = self.claimed
        if not self.plan.fixed or not self._threshold(passes, trial, "complete"):
            return None
        gaps = {K: self._gap(passes, trial, K) for K in self.knockouts[trial]}
        by_name = {trial.members.name(K): K for K in gaps}
        worst = worst_gap(
            ((name, abs(gaps[K].mean()), units.size_of_mean(gaps[K])) for name, K in by_name.items()),
            self._threshold(passes, trial, "complete"),
        )
        if worst.outcome == "fails":
            return by_name[worst.at or ""]
        R = residual(passes.values(trial.full()), passes.values(trial.kept()))
        faithful = at_most(R, units.mean_size(gaps[NOTHING]), self._threshold(passes, trial, "faithful"))
        return NOTHING if faithful == "fails" else None

    def _save_knockout(self, result: Result) -> None:
        """A searched knockout may be too long to print, so the one that decides is saved as text."""
        for verdict in in_trial(result.summary["verdict"], self.claimed.heading):
            if verdict["test"] == "complete" and verdict["at"] and self.plan.search_budget:
                result.extras[KNOCKOUT_FILE] = "".join(f"{name}\n" for name in result.members(verdict["at"]))

    def _template_groups(self) -> list[Group]:
        """Templated prompts are not independent, so their faithfulness is always given by template too."""
        templates = {prompt.columns.get("template", "") for prompt in self.inputs.prompts}
        if "template" in self.by or not 1 < len(templates) <= MOST_TEMPLATES_SHOWN:
            return []
        return make_groups(self.inputs.prompts, ["template"])[1:]

    def _figures(self, passes: Passes, described: dict[str, Figures], files: list[str] | None) -> Figures:
        members = self.claim.members
        figures: Figures = {
            "whole_circuit": members.name(members.everything),
            "faithfulness": [
                faithfulness(passes, trial, group, self.paired)
                for trial, group in product(self.trials, self.groups + self._template_groups())
            ],
        }
        if files:
            on_each = [(passes, self.paired), *((file.passes, file.inputs.paired) for file in self.files)]
            for name, (its_passes, paired) in zip(files, on_each, strict=True):
                figures["faithfulness"].append(file_record(its_passes, self.claimed, name, paired))
        if "completeness" in self.tests:
            figures["completeness"] = [
                completeness(passes, trial, self.knockouts[trial], group)
                for trial, group in product(self.tested, self.groups)
            ]
        if self.minimality:
            figures["minimality"] = [record for test in self.minimality.values() for record in test.records()]
        if self.rivals:
            figures["random"] = [rank_among(passes, trial, self.rivals) for trial in self.tested]
        for name, other in self.claim.others.items():
            entry: OtherCircuit = {
                "name": name,
                "size": len(other.parts),
                "shared": members.shared(other.parts),
            }
            figures.setdefault("others", []).append(cast(OtherCircuit, {**entry, **described[name]}))
        knockouts = [label.knockout for label in passes.conditions]
        circuits = self.rivals | {name: other.parts for name, other in self.claim.others.items()}
        named = members.figures(self.claim.scopes, knockouts, circuits, self.inputs.model.config)
        return named | described[""] | figures


@takes(AuditSpec)
def audit(model: GPT2, spec: AuditSpec) -> Result:
    """Test a circuit's faithfulness, completeness and minimality, and rank it among random circuits.

    `prompts` is a file or a list of records; or a list of those, of which the first decides the claim.
    `circuit` is nodes or edges, a file, a run folder or a built-in name. `compare` is another circuit, or a
    list of them, as a repeated `--circuit` gives. The other arguments are the flags of `gpt2np audit`.
    """
    job = Audit(model, spec)
    recording = job.begin(job.call())
    return recording.finish(job.run(recording))
