"""The four tests of a circuit, in one call."""

import math
import random
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, product
from typing import Unpack, cast

from gpt2np.analysis.claims import EdgeClaim, edge_summary, read_claim
from gpt2np.analysis.command import repeat_command
from gpt2np.analysis.completeness import (
    KnockoutPlan,
    completeness,
    pairs,
    picked_knockouts,
    plan_knockouts,
)
from gpt2np.analysis.faithfulness import faithfulness, systems
from gpt2np.analysis.gap_search import CANDIDATES, GapSearch
from gpt2np.analysis.groups import Group, column_names, make_groups
from gpt2np.analysis.guide import Guide
from gpt2np.analysis.inputs import read_inputs
from gpt2np.analysis.members import EdgeMembers, Member
from gpt2np.analysis.minimality import (
    PATCHED_MEMBERS,
    every_member,
    minimality,
    minimality_systems,
    telling_members,
)
from gpt2np.analysis.options import Options, choose, whole_number
from gpt2np.analysis.others import Compared
from gpt2np.analysis.passes import Named, Parts, Passes, Trial
from gpt2np.analysis.progress import Progress
from gpt2np.analysis.random_circuits import rank_among
from gpt2np.analysis.recording import Recording
from gpt2np.circuits.reading import CircuitSource
from gpt2np.errors import InputError
from gpt2np.model.gpt2 import GPT2
from gpt2np.patching.controls import Controls
from gpt2np.prompts.reading import PromptSource
from gpt2np.results.data import Record
from gpt2np.results.summary import Control, EdgeSummary, Figures, OtherCircuit, weighed_under
from gpt2np.results.verdict import THRESHOLDS, Thresholds, read_thresholds
from gpt2np.runs.result import Result

TESTS = ("faithfulness", "completeness", "minimality", "random")
RANDOM_CIRCUITS = 20
MOST_TEMPLATES_SHOWN = 40
CONTROL_TOKENS = 48  # an audit runs the controls on its first prompts, up to about this many tokens


class Audit:
    """Making one checks the input and lists the passes; `run` does the work."""

    def __init__(
        self,
        model: GPT2,
        prompts: PromptSource,
        circuit: CircuitSource,
        *,
        top: int | None = None,
        scope: str | Iterable[str] | None = None,
        replace: str | Iterable[str] | None = None,
        tests: str | Iterable[str] = TESTS,
        by: str | Iterable[str] = (),
        budget: int | None = None,
        members: int | None = None,
        random_circuits: int = RANDOM_CIRCUITS,
        compare: Compared = None,
        threshold: Thresholds | None = None,
        **options: Unpack[Options],
    ) -> None:
        self.claim = claim = read_claim(circuit, compare, scope, whole_number(top, "top"), model.config)
        self.of_edges = isinstance(claim, EdgeClaim)
        self.thresholds = read_thresholds(threshold)
        self.tests, self.by = choose(tests, TESTS, "test"), column_names(by)
        budget, members = whole_number(budget, "budget"), whole_number(members, "members")
        random_circuits = whole_number(random_circuits, "random_circuits")
        self._require_usable(budget, members, random_circuits)
        self.most_members = members or PATCHED_MEMBERS

        self.inputs = inputs = read_inputs(model, prompts, claim.named(), options, made=claim.made)
        self.progress, self.out = Progress(options.get("progress", False)), options.get("out")
        claim.require_in_scopes(inputs.prompts)
        self.replacements = inputs.replacements(replace)
        only = self.replacements[0] if len(self.replacements) == 1 else inputs.carried.replace
        claim.record(inputs.made(claim.scope, only if only in self.replacements else None))
        self.paired = inputs.paired
        self.scorer = inputs.scorer(self.progress)
        self.scorer.prepare(self.replacements)
        self.groups = make_groups(inputs.prompts, self.by)
        self.trials = [
            Trial(claim.members, each, kind) for each in claim.scopes for kind in self.replacements
        ]

        # Each test has its own generator, so that leaving one out does not change the others.
        self.rng = {use: random.Random(f"{use} {inputs.seed}") for use in (*TESTS, "gradients")}
        self.guide = Guide(self.scorer, self.rng["gradients"])
        self.plan = KnockoutPlan({})
        if "completeness" in self.tests:
            self.plan = plan_knockouts(
                claim.members, claim.effort, len(self.replacements), budget, self.rng["completeness"]
            )
        # For a circuit of edges, gradients add to both of these.
        self.knockouts = dict.fromkeys(self.trials, self.plan.fixed)
        self.tested: dict[Trial, list[Member]] = {trial: [] for trial in self.trials}
        if "minimality" in self.tests and not self.of_edges:
            self.tested = dict.fromkeys(self.trials, every_member(claim.members))

        rivals = claim.rivals(inputs.prompts)
        draws = min(random_circuits, rivals.possible) if "random" in self.tests else 0
        inputs.require_room(draws * len(self.trials) + self._conditions_to_choose())
        drawn: Sequence[Parts] = rivals.draw(draws, self.rng["random"])
        self.rivals = {f"random-{draw}": parts for draw, parts in enumerate(drawn)}
        known = {condition for trial in self.trials for _, condition in self._systems(trial)}
        self.n_conditions = len(known) + self._conditions_to_choose()
        inputs.require_room(self.n_conditions)
        self.settings: Record = {
            "scopes": [each.name for each in claim.scopes],
            "replacements": self.replacements,
            "tests": self.tests,
            "by": self.by,
            "thresholds": self.thresholds,
            "budget": budget,
            "random_circuits": len(self.rivals),
            "every_rival": len(self.rivals) == rivals.possible or len(self.rivals) < draws,
            "gradient_prompts": len(self.guide.samples) if self.guide.has_gradient else 0,
            "notices": inputs.carried.notices(self.replacements),
        }

    def _require_usable(self, budget: int | None, members: int | None, random_circuits: int) -> None:
        if random_circuits < 1 or (budget or 0) < 0:
            raise InputError("there must be at least one random circuit, and a budget of 0 or more")
        if members is not None and not self.of_edges:
            raise InputError(
                "--members is for a circuit of edges; in one of nodes, every node is knocked out"
            )
        if members is not None and members < 1:
            raise InputError("--members must be at least 1")
        for name, test in (("complete", "completeness"), ("minimal", "minimality"), ("chance", "random")):
            if self.thresholds[name] != THRESHOLDS[name] and test not in self.tests:
                raise InputError(f"--threshold {name} is for the test `{test}`, which --tests leaves out")
        if budget is not None and "completeness" not in self.tests:
            raise InputError("--budget is for completeness, which --tests leaves out")
        if members is not None and "minimality" not in self.tests:
            raise InputError("--members is for minimality, which --tests leaves out")
        if random_circuits != RANDOM_CIRCUITS and "random" not in self.tests:
            raise InputError("--random-circuits is for the test `random`, which --tests leaves out")

    def _conditions_to_choose(self) -> int:
        """At most, of those that depend on gradients or on a search."""
        members, in_each_trial = self.claim.members, 2 * len(self.plan.picked)
        if self.of_edges and "minimality" in self.tests:
            tested = min(self.most_members, len(members) + len(members.nodes))
            in_each_trial += 2 * tested + len(members.classes) if members.classes else tested
        return in_each_trial * len(self.trials) + 2 * self.plan.tries * len(self.claim.scopes)

    def _guide_conditions(self) -> int:
        """For the progress bar: at most, the guide's work as conditions on every prompt."""
        count = 2 * len(self.trials) + len(self.claim.others) if self.of_edges else 0
        if self.plan.tries:
            count += 2 * (2 + (1 + CANDIDATES) * self.claim.effort.steps) * len(self.claim.scopes)
        return math.ceil(count * len(self.guide.samples) / len(self.inputs.prompts))

    def _systems(self, trial: Trial) -> Iterator[Named]:
        yield from systems(trial, self.paired).values()
        yield from pairs(trial, self.knockouts[trial])
        yield from minimality_systems(trial, self.tested[trial])
        yield from (trial.rival(name, parts) for name, parts in self.rivals.items())
        yield from (trial.rival(name, other.parts) for name, other in self.claim.others.items())

    def begin(self, command: str) -> Recording:
        stages = ["passes and controls", "greedy search", "figures"]
        if not self.plan.tries:
            stages.remove("greedy search")
        if self.of_edges:
            stages.insert(0, "gradients")
        return Recording(
            "audit",
            self.inputs,
            self.progress,
            command=command,
            settings=self.settings,
            stages=stages,
            out=self.out,
            files=self.claim.files,
        )

    def run(self, recording: Recording, control_samples: Sequence[int]) -> Result:
        passes, claim = Passes(self.scorer), self.claim
        bound = "up to " if self.of_edges or self.plan.tries else ""
        self.progress.announce(self.n_conditions + self._guide_conditions(), len(self.inputs.prompts), bound)
        described: dict[str, EdgeSummary] = {}
        if isinstance(claim, EdgeClaim):
            with recording.stage("gradients"):
                self._pick_by_gradients()
                described = self._describe_edges(claim)

        controls: list[Control] = []
        with recording.stage("passes and controls"):
            for scope in claim.scopes:
                trials = [trial for trial in self.trials if trial.scope == scope]
                wanted = [named for trial in trials for named in self._systems(trial)]
                checks = Controls(
                    trials[0].replaced, claim.members.parts, self.replacements, frozenset(control_samples)
                )
                for record in passes.run(wanted, checks):
                    controls.append(cast(Control, {"scope": scope.name} | record))

        if self.plan.tries:
            with recording.stage("greedy search"):
                self._search_for_gaps(passes)

        with recording.stage("figures"):
            figures = self._figures(passes, described)
            figures["controls"] = controls
            tables = passes.tables("random", claim.others)
            return recording.result([self.scorer], figures, tables, claim.circuit)

    def _pick_by_gradients(self) -> None:
        """A circuit of edges has too many members to patch each."""
        for trial in self.trials:
            if self.plan.picked:
                self.knockouts[trial] = picked_knockouts(
                    trial.members, self.plan, self.guide.on_gap(trial), self.rng["completeness"]
                )
            if "minimality" in self.tests:
                self.tested[trial] = telling_members(
                    trial.members, self.guide.on_circuit(trial), self.most_members, self.rng["minimality"]
                )

    def _describe_edges(self, claim: EdgeClaim) -> dict[str, EdgeSummary]:
        """By the circuits' names, of which the claim's is empty."""
        trial = next(trial for trial in self.trials if trial.replace == weighed_under(self.replacements))
        described = {"": edge_summary(claim.circuit.edges, self.guide.on_circuit(trial))}
        for name, other in claim.others.items():
            effects = self.guide.on_circuit(Trial(EdgeMembers(other), trial.scope, trial.replace))
            described[name] = edge_summary(other.edges, effects)
        return described

    def _search_for_gaps(self, passes: Passes) -> None:
        """Adds to the knockouts of one replacement in each scope."""
        searched: str = next(kind for kind in ("mean", "resample", "zero") if kind in self.replacements)
        if self.of_edges:
            searched = weighed_under(self.replacements)
        for trial in self.trials:
            if trial.replace == searched:
                search = GapSearch(
                    passes, trial, self.knockouts[trial], self.plan.tries, self.rng["completeness"]
                )
                search.follow(self.guide, self.claim.effort.steps, self.claim.effort.search)
                search.sample()  # with what a budget leaves
                self.knockouts[trial] = search.knockouts

    def _template_groups(self) -> list[Group]:
        """Templated prompts are not independent, so their faithfulness is always given by template too."""
        templates = {prompt.columns.get("template", "") for prompt in self.inputs.prompts}
        if "template" in self.by or not 1 < len(templates) <= MOST_TEMPLATES_SHOWN:
            return []
        return make_groups(self.inputs.prompts, ["template"])[1:]

    def _figures(self, passes: Passes, described: dict[str, EdgeSummary]) -> Figures:
        members = self.claim.members
        figures: Figures = {
            **self.claim.figures(passes, self.rivals),
            "whole_circuit": members.name(members.everything),
            "faithfulness": [
                faithfulness(passes, trial, group, self.paired)
                for trial, group in product(self.trials, self.groups + self._template_groups())
            ],
        }
        if "completeness" in self.tests:
            figures["completeness"] = [
                completeness(passes, trial, self.knockouts[trial], group)
                for trial, group in product(self.trials, self.groups)
            ]
        if "minimality" in self.tests:
            figures["minimality"] = [
                record for trial in self.trials for record in minimality(passes, trial, self.tested[trial])
            ]
        if self.rivals:
            figures["random"] = [rank_among(passes, trial, self.rivals) for trial in self.trials]
        if described:
            figures["edges"] = described[""]
        for name, other in self.claim.others.items():
            entry: OtherCircuit = {
                "name": name,
                "size": len(other.parts),
                "shared": members.shared(other.parts),
            }
            if described:
                entry["edges"] = described[name]
            figures.setdefault("others", []).append(entry)
        return figures


def audit(
    model: GPT2,
    prompts: PromptSource,
    circuit: CircuitSource,
    *,
    top: int | None = None,
    scope: str | Iterable[str] | None = None,
    replace: str | Iterable[str] | None = None,
    tests: str | Iterable[str] = TESTS,
    by: str | Iterable[str] = (),
    budget: int | None = None,
    members: int | None = None,
    random_circuits: int = RANDOM_CIRCUITS,
    compare: Compared = None,
    threshold: Thresholds | None = None,
    **options: Unpack[Options],
) -> Result:
    """Test a circuit's faithfulness, completeness and minimality, and rank it among random circuits.

    `prompts` is a file or a list of records. `circuit` is nodes or edges, a file, a run folder or a built-in
    name. `compare` is another circuit, or a list of them, as a repeated `--circuit` gives. The other
    arguments are the flags of `gpt2np audit`; see `Options` for the rest.
    """
    job = Audit(
        model,
        prompts,
        circuit,
        top=top,
        scope=scope,
        replace=replace,
        tests=tests,
        by=by,
        budget=budget,
        members=members,
        random_circuits=random_circuits,
        compare=compare,
        threshold=threshold,
        **options,
    )
    flags = {
        "circuit": ["circuit.txt", *(f"circuit-{name}.txt" for name in job.claim.others)],
        "scope": job.settings["scopes"],
        "replace": ",".join(job.replacements),
        "tests": None if set(job.tests) == set(TESTS) else ",".join(job.tests),
        "by": job.by,
        "threshold": [
            f"{test}={share}" for test, share in job.thresholds.items() if share != THRESHOLDS[test]
        ],
        "budget": budget,
        "members": members,
        "random-circuits": None if random_circuits == RANDOM_CIRCUITS else random_circuits,
    }
    totals = accumulate(len(prompt.tokens) for prompt in job.inputs.prompts)
    control_samples = range(max(1, sum(total <= CONTROL_TOKENS for total in totals)))
    recording = job.begin(repeat_command("audit", job.inputs, job.replacements, flags))
    return recording.finish(job.run(recording, control_samples))
