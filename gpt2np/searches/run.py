"""Searching for a circuit on dev prompts, and auditing it on test prompts beside simple baselines."""

import random
from collections.abc import Mapping
from dataclasses import replace
from typing import Literal

import numpy as np

from gpt2np.audits.completeness import Knockouts, completeness, pairs, plan_knockouts, search_for_gap
from gpt2np.audits.guide import Guide, on_fewer_prompts
from gpt2np.engine.edits import full, kept
from gpt2np.model.gpt2 import GPT2
from gpt2np.parts.kinds import members_of
from gpt2np.parts.members import Parts, Subset
from gpt2np.result import Result
from gpt2np.running.faithfulness import faithfulness, systems
from gpt2np.running.groups import Group, make_groups
from gpt2np.running.passes import Named, Passes, Trial
from gpt2np.running.recording import Recording
from gpt2np.running.spec import takes
from gpt2np.runs.figures import ratio, residual
from gpt2np.runs.summary import CurvePoint, Figures, SplitFigures, Worth
from gpt2np.runs.table import Label
from gpt2np.runs.thresholds import THRESHOLDS, scale_of
from gpt2np.runs.units import Units, unit_of
from gpt2np.searches.candidates import Candidates, circuit_of
from gpt2np.searches.dev import Dev
from gpt2np.searches.job import Job, SearchSpec
from gpt2np.searches.methods import Found, Gradients, method_for
from gpt2np.searches.tested import add_verdict
from gpt2np.searches.uses import MOST_PATCHED, use_records, use_systems

START_FILE = "start.txt"
FURTHEST_RANDOM = 4  # times the size of the circuit found, beyond the search's own sizes


def _begin(job: Job, method: Gradients) -> Recording:
    spec, scope = job.spec, job.scope.name
    settled = job.inputs.as_saved([job.replace]) | {"scope": scope, "replace": job.replace}
    settled |= {"choose_on": None, "report_on": None}  # the saved prompts are labelled dev and test
    files = {}
    if spec.start is not None:
        settled["start"] = START_FILE
        files[START_FILE] = str(replace(job.start.circuit, made=job.made))
    settings = {
        "scopes": [scope],
        "replacements": [job.replace],
        "by": ["split"],
        "notices": job.inputs.carried.notices([job.replace]),
        "split_by": job.split_by,
        "start": None if spec.start is None else job.start.spell(job.start.everything),
        "until": job.goal,
        "prune": spec.prune,
        "size": spec.size,
        "audit": {
            "claim": {"scope": scope, "replace": job.replace},
            "tested_under": [job.replace],
            "tests": ["faithfulness", *["completeness"] * (job.goal == "complete")],
            "thresholds": THRESHOLDS,
        },
    }
    return Recording(
        "search",
        job.inputs,
        job.progress,
        call=spec.call("search", **settled),
        settings=settings | method.settings,
        stages=["search", "curve", "audit", "figures"],
        out=spec.out,
        files=files,
    )


def _curve(job: Job, method: Gradients, dev: Dev, found: Found) -> dict[str, Parts]:
    """The search's circuits and the baselines, by such names as search-3, top-3 and random-3-0."""
    rng, steps = random.Random(f"random {job.inputs.seed}"), {len(step): step for step in found.steps}
    curve = {}
    for size in (*steps, *method.further_sizes(found)):
        top = method.top(dev, size)
        if size in steps:
            curve[f"search-{size}"] = steps[size]
        curve[f"top-{size}"] = top
        if size in steps or size <= FURTHEST_RANDOM * len(found.parts):
            for draw, drawn in enumerate(method.rivals(steps.get(size, top), rng)):
                curve[f"random-{size}-{draw}"] = drawn
    return curve


class Report:
    """The passes that are saved, on dev and test prompts alike, and the figures that come from them."""

    def __init__(self, job: Job, trial: Trial, found: Found, curve: Mapping[str, Parts]) -> None:
        self.job, self.trial, self.found, self.curve = job, trial, found, curve
        of_edges = trial.members.noun == "edge"  # whose circuits are customarily compared by KL too
        self.passes = Passes(job.scorer, also=["kl"] if of_edges else [])
        # With all edges resampled the empty circuit is the corrupt run, so a second is not worth its time.
        self.shows_corrupt = job.inputs.paired and not of_edges
        self.test = job.samples["test"]
        self.scorers = [job.scorer, job.dev_scorer]
        self.knockouts: Knockouts = {}
        self.uses: dict[int, Subset] = {}

    def _run(self, wanted: list[Named], what: str) -> None:
        self.job.progress.announce(
            len({condition for _, condition in wanted}), len(self.passes.scorer.prompts), what
        )
        self.passes.run(wanted)

    def _under_gap(self, size: int) -> tuple[Named, Named]:
        """The model and the search's circuit of that size, once both have lost its worst knockout."""
        trial, name, knockout = self.trial, f"search-{size}", self.found.gaps[size]
        if not knockout:
            return trial.full(), trial.rival(name, self.curve[name])
        label = Label(trial.scope.name, trial.replace, "full", f"gap-{size}")
        circuit = kept(self.curve[name], trial.replaced, trial.replace, knockout)
        return (label, full(knockout, trial.replace)), (label._replace(system="kept", circuit=name), circuit)

    def run_curve(self) -> None:
        wanted = [*systems(self.trial, self.shows_corrupt).values()]
        wanted += [self.trial.rival(name, parts) for name, parts in self.curve.items()]
        wanted += [system for size in self.found.gaps for system in self._under_gap(size)]
        self._run(wanted, "the curve, on dev and test: ")

    def audit_completeness(self) -> None:
        """As an audit of the test prompts would: it knows none of the knockouts that the search has met."""
        job, trial, passes, members = self.job, self.trial, self.passes, self.trial.members
        plan = plan_knockouts(members, None)
        self.knockouts = dict(plan.fixed)
        self._run([*pairs(trial, plan.fixed)], "the audit: ")
        if plan.search_budget:
            rng = random.Random(f"audit {job.inputs.seed}")
            guide = Guide(on_fewer_prompts(job.scorer, self.test.tolist()), rng, job.scope.parts)
            self.scorers.append(guide.scorer)
            job.progress.announce(plan.search_budget, guide.prompts_a_step, "the audit's search for a gap: ")
            gaps = {K: passes.values(trial.full(K)) - passes.values(trial.kept(K)) for K in plan.fixed}
            start = max(gaps, key=lambda knockout: abs(gaps[knockout][self.test].mean()))
            for knockout in search_for_gap(guide, trial, start, plan.search_budget, rng.getrandbits(64)):
                self.knockouts.setdefault(knockout, "search")
        named = list(self.found.needed_after)[: min(MOST_PATCHED, members.most_tested)]
        self.uses = {members.numbers[name]: members.needed_after(members.numbers[name]) for name in named}
        self._run([*pairs(trial, self.knockouts), *use_systems(trial, self.uses)], "the knockouts: ")

    def _on_split(self, system: Named, split: str) -> SplitFigures:
        passes, samples, trial = self.passes, self.job.samples[split], self.trial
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

    def _point(self, name: str) -> CurvePoint:
        system, size = self.trial.rival(name, self.curve[name]), len(self.curve[name])
        point: CurvePoint = {
            "name": name,
            "method": name.partition("-")[0],
            "size": size,
            "dev": self._on_split(system, "dev"),
            "test": self._on_split(system, "test"),
        }
        if point["method"] == "search" and size in self.found.gaps:
            model, circuit = self._under_gap(size)
            errors, point["knockout"] = (
                self.passes.values(model) - self.passes.values(circuit),
                model[0].knockout,
            )
            point["dev"]["G"] = float(abs(errors[self.job.samples["dev"]].mean()))
            point["test"]["G"] = float(abs(errors[self.test].mean()))
        return point

    def _worth(self, figure: Literal["R", "kl"], units: Units) -> Worth:
        def errors(system: Named) -> np.ndarray:
            if figure == "kl":
                return self.passes.column(system, "kl")[self.test].astype(np.float64)
            return np.abs(self.passes.values(self.trial.full()) - self.passes.values(system))[self.test]

        tops = {
            len(parts): self.trial.rival(name, parts) for name, parts in self.curve.items() if "top" in name
        }
        return worth({size: errors(top) - errors(self.trial.kept()) for size, top in tops.items()}, units)

    def figures(self, units: Units) -> Figures:
        """`units` are those of the test prompts."""
        job, trial, passes, members = self.job, self.trial, self.passes, self.trial.members
        groups = make_groups(job.inputs.prompts, ["split"])
        figures: Figures = {
            "search": {"stop": self.found.stop, "target": THRESHOLDS["faithful"] if job.goal else None},
            "whole_circuit": members.name(members.everything),
            "faithfulness": [faithfulness(passes, trial, group, self.shows_corrupt) for group in groups],
            "curve": [self._point(name) for name in self.curve],
            "ends": {
                "full": self._on_split(trial.full(), "test"),
                "empty": self._on_split(trial.empty(), "test"),
            },
            "worth": {"R": self._worth("R", units)},
        }
        if "kl" in passes.also:
            figures["worth"]["kl"] = self._worth("kl", units)
        if self.knockouts:
            scale = scale_of(*(passes.values(system)[self.test] for system in (trial.full(), trial.empty())))
            figures["gaps"] = completeness(passes, trial, self.knockouts, Group(None, None, self.test))
            figures["uses"] = list(use_records(passes, trial, self.uses, self.test, units, scale))
        sets = {
            **self.curve,
            **{f"gap-{size}": knockout for size, knockout in self.found.gaps.items() if knockout},
        }
        knockouts = [label.knockout for label in passes.conditions]
        return figures | members.figures([job.scope], knockouts, sets, job.inputs.model.config)


def worth(excess: Mapping[int, np.ndarray], units: Units) -> Worth:
    """From how much more each size of the baseline errs than the circuit, prompt by prompt."""
    leads = {size: units.mean(excess[size]) or [excess[size].mean()] * 2 for size in sorted(excess)}
    matched_by = next((size for size, (low, _) in leads.items() if low <= 0), None)
    return {
        "beats": max((size for size in leads if matched_by is None or size < matched_by), default=None),
        "matched_by": matched_by,
        "beaten_by": next((size for size, (_, high) in leads.items() if high < 0), None),
    }


def _units(job: Job, recording: Recording, split: str) -> Units:
    """As an audit of that split alone would have them."""
    records = [recording.prompt_records[sample] for sample in job.samples[split]]
    return Units.of(records, unit_of(records, job.inputs.unit))


@takes(SearchSpec)
def search(model: GPT2, spec: SearchSpec) -> Result:
    """Find a circuit on the dev prompts, and audit it on the test prompts.

    It is the smallest found that should pass as faithful, or with `until="complete"` as complete too; or
    else it has the `size` given. `result.circuit` is its text. The arguments are those of `gpt2np search`.
    """
    job = Job(model, spec)
    method = method_for(job)
    recording = _begin(job, method)

    with recording.stage("search"):
        candidates, units = Candidates(job.scope.parts, job.start.parts), _units(job, recording, "dev")
        dev = Dev(job.dev_scorer, units, job.scope, job.replace, candidates, job.progress, job.inputs.seed)
        found = method.find(dev)
        circuit = circuit_of(found.parts, job.start, job.made)
        circuit = replace(circuit, needed_after={name: K for name, K in found.needed_after.items() if K})
        trial = Trial(members_of(circuit), job.scope, job.replace)
        described = trial.members.described(
            lambda: dev.guide.on_circuit(trial) if found.parts else np.zeros(0)
        )

    with recording.stage("curve"):
        report = Report(job, trial, found, _curve(job, method, dev, found))
        report.run_curve()

    with recording.stage("audit"):
        if job.goal == "complete" and found.parts:
            report.audit_completeness()

    with recording.stage("figures"):
        figures = described | report.figures(_units(job, recording, "test"))
        scorers = list(dict.fromkeys([*report.scorers, dev.guide.scorer]))
        result = recording.result(scorers, figures, report.passes.tables("curve"), circuit)
        result.extras |= method.files(found)
        add_verdict(result)
    return recording.finish(result)
