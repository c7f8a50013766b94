"""Scoring many conditions on many prompts, and estimating their effects, as tasks for the workers."""

import functools
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpt2np.arguments import flag, list_of, whole_number
from gpt2np.engine.controls import Controls
from gpt2np.engine.edges.task import EdgeTask, source_of
from gpt2np.engine.edits import CLEAN, Condition, Edit, Parts, Source, as_condition, with_sources
from gpt2np.engine.gradients.at_sites import GradientTask
from gpt2np.engine.gradients.estimates import EstimateTask
from gpt2np.engine.means import Means, ReferenceMeans
from gpt2np.engine.nodes.task import NodeTask
from gpt2np.engine.readout.columns import Readout
from gpt2np.engine.recorded import record_pairs, record_prefixes
from gpt2np.engine.requirements import (
    MeansNeeded,
    chosen_samples,
    further_columns,
    read_for,
    require_estimable,
    require_gradient,
    require_rows,
    require_runnable,
    scorable_by,
)
from gpt2np.engine.task import CONTROL_ERRORS, FLOPS, Gathered, PassesTask, Piece
from gpt2np.engine.workers import Arrays, Workers
from gpt2np.errors import InputError
from gpt2np.metrics import Columns, Metric, MetricChoice
from gpt2np.model.chunks import ROW_BUDGET
from gpt2np.model.finite import require_finite
from gpt2np.model.gpt2 import GPT2
from gpt2np.prompts.pairs import require_pairs
from gpt2np.prompts.pools import Pools, make_pools
from gpt2np.prompts.positions import Position, parse_position, reaches_past_end
from gpt2np.prompts.prompt import Prompt, require_positions
from gpt2np.sites import choose_sites


@dataclass(frozen=True)
class Scores:
    columns: Columns  # as in scores.csv, each [condition, prompt]
    metric: Metric
    controls: list[dict[str, Any]]

    @property
    def values(self) -> np.ndarray:
        """[condition, prompt]: the metric, in float64."""
        return self.metric.value(self.columns)


class Scorer:
    """Runs conditions on one set of prompts. It keeps their reference means from call to call."""

    def __init__(
        self,
        model: GPT2,
        prompts: Sequence[Prompt],
        references: Sequence[Prompt] | None = None,
        metric: MetricChoice | None = None,
        threads: int | None = None,
        on_progress: Callable[[int], object] = lambda passes: None,
        row_budget: int = ROW_BUDGET,
        pools: Pools | None = None,
        workers: Workers | None = None,
    ) -> None:
        self.model, self.prompts = model, read_for(model, prompts, "prompts")
        self.references = None if references is None else read_for(model, references, "references")
        self.metric = scorable_by(self.prompts, metric)
        self.workers = workers or Workers(model, threads)
        self.on_progress, self.row_budget = on_progress, whole_number(row_budget, "row_budget", 1)
        self.flops = 0  # arithmetic done so far, apart from references and controls
        self.took_gradients = False  # if so, a run's controls check a gradient
        self.pools = pools  # unless given, made from the references when a mean is first asked for
        self._pools_were_given = pools is not None
        self.means = ReferenceMeans(self.prompts, self.workers)
        self.keeps_recordings = False  # for a search that makes many small calls; see recorded.py

    @property
    def threads(self) -> int:
        return self.workers.threads

    @functools.cached_property
    def _pairs(self) -> Means | None:
        return record_pairs(self.model, self.prompts, self.threads)

    @functools.cached_property
    def _prefixes(self) -> Means | None:
        return record_prefixes(self.model, self.prompts, self.threads)

    def _with_recordings(self, job: PassesTask) -> PassesTask:
        if not self.keeps_recordings:
            return job
        pairs = self._pairs if job.reads_pairs else None
        return replace(job, pairs=pairs, prefixes=self._prefixes if job.reads_prefixes else None)

    def prepare(self, replacements: Collection[str], positions: Sequence[Position | None] = ()) -> None:
        """Refuse now a replacement that these prompts cannot supply at these positions."""
        require_positions(self.prompts, positions, allow_missing=True)
        if "resample" in replacements:
            require_pairs(self.prompts, positions, self.model.tokenizer)
        if "mean" in replacements and not self._pools_were_given:
            self.pools = make_pools(self.prompts, self.references, positions=positions)

    def score(
        self,
        conditions: Condition | Iterable[Condition],
        vocabulary: bool = True,
        controls: Controls | None = None,
        allow_missing: bool = False,
        also: str | Sequence[str] = (),
        among: Collection[int] | None = None,
    ) -> Scores:
        """Score each condition on each prompt, or `among` some samples, in rising order.

        Without `vocabulary`, a logit difference unembeds just its own tokens. With `allow_missing`, a node
        leaves alone the prompts that lack its position, so long as one has it. `also` adds the columns "kl",
        "logprob" or "loss".
        """
        conditions = list_of(conditions, Condition, "a list of conditions, such as [Condition(Edit(...))]")
        conditions = [condition.in_model(self.model.config) for condition in conditions]
        vocabulary, allow_missing = flag(vocabulary, "vocabulary"), flag(allow_missing, "allow_missing")
        also, among = further_columns(also, self.prompts), chosen_samples(among, self.prompts)
        for_controls = controls.conditions if controls else []
        needed = require_runnable([*conditions, *for_controls], self.model, self.prompts, allow_missing)
        readout = Readout.of(self.prompts, self.metric, vocabulary, also)
        whole = NodeTask(self.prompts, conditions, None, readout, controls, self.row_budget)
        gathered = Gathered(len(conditions), len(self.prompts))
        for part, outcome in self._run(_by_kind(whole), needed, among):
            gathered.add(part, outcome)

        columns = gathered.arrays
        del columns[FLOPS]
        records = []
        if controls:
            errors = columns.pop(CONTROL_ERRORS).tolist()
            for control, error in zip(controls.members, errors, strict=True):
                records.append(control.record(len(controls.samples), error))
        if among is not None:
            columns = {name: column[:, sorted(among)] for name, column in columns.items()}
        return Scores(columns, self.metric, records)

    def gradients(
        self, sites: str | Iterable[str], condition: Condition | None = None, at: str | Position | None = None
    ) -> dict[str, np.ndarray]:
        """For each site, [layer, row, ...]: the gradient of each prompt's D, in the rows of `Model.start`."""
        condition, chosen = as_condition(condition), tuple(choose_sites(sites))
        if not chosen:
            raise InputError('there are no sites to take a gradient at; name some, such as ["z", "neurons"]')
        require_gradient(self.metric, condition)
        if condition.of_edges:
            raise InputError("under a condition of edges, ask for the edges' own gradients with `estimate`")
        position = None if at is None else parse_position(at)
        require_rows(self.model, self.prompts, chosen, position, condition)
        longest = max(len(prompt.tokens) for prompt in self.prompts)

        starts = np.cumsum([0, *(len(prompt.span(position)) for prompt in self.prompts)])
        found: Arrays = {}
        for samples, outcome in self.outcomes(
            GradientTask, [condition], sites=chosen, at=position, longest=longest
        ):
            rows = np.concatenate([np.arange(starts[sample], starts[sample + 1]) for sample in samples])
            for site, gradient in outcome.items():
                if site not in found:
                    found[site] = np.empty((len(gradient), starts[-1], *gradient.shape[2:]), np.float32)
                found[site][:, rows] = gradient
        return found

    def outcomes(
        self, kind: Callable[..., PassesTask], conditions: Sequence[Condition], **fields: Any
    ) -> Iterator[tuple[list[int], Arrays]]:
        """Run a kind of task that is cut by prompts alone. Yield each piece's prompts and its outcome."""
        needed = require_runnable(conditions, self.model, self.prompts, allow_missing=False)
        job = kind(self.prompts, conditions, None, self._readout(), **fields)
        for part, outcome in self._run([(job, list(range(len(conditions))))], needed):
            yield part.samples, outcome

    def estimate(
        self, parts: Parts, replacement: str, steps: int | None = None, condition: Condition | None = None
    ) -> np.ndarray:
        """[node or edge, prompt]: how much D would change if each alone were replaced, to first order.

        The gradient is taken under `condition`, or with `steps`, averaged as in EAP-IG. A position that no
        prompt has is refused. Where only some prompts lack it, nothing is replaced in those, and they get 0.
        """
        edit = _estimated(parts, replacement).in_model(self.model.config)
        effects = np.empty((len(edit.nodes), len(self.prompts)), np.float32)
        for samples, found in self._estimates(edit, replacement, steps, as_condition(condition)):
            effects[:, samples] = found
        return effects

    def mean_estimate(
        self,
        parts: Parts,
        replacement: str,
        steps: int | None = None,
        condition: Condition | None = None,
        among: Collection[int] | None = None,
    ) -> np.ndarray:
        """The mean of `estimate` over the prompts, or `among` some samples, without holding each one's."""
        return self.estimate_moments(parts, replacement, steps, condition, among)[0]

    def estimate_moments(
        self,
        parts: Parts,
        replacement: str,
        steps: int | None = None,
        condition: Condition | None = None,
        among: Collection[int] | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The `mean_estimate`, and the root mean square of the same estimates."""
        edit = _estimated(parts, replacement).in_model(self.model.config)
        among = chosen_samples(among, self.prompts)
        require_positions(self.prompts, edit.positions)  # a prompt that lacked one would dilute the mean
        total, squares, count = np.zeros(len(edit.nodes)), np.zeros(len(edit.nodes)), 0
        for samples, effects in self._estimates(edit, replacement, steps, as_condition(condition), among):
            total += effects.sum(axis=1, dtype=np.float64)
            squares += np.square(effects, dtype=np.float64).sum(axis=1)
            count += len(samples)
        return total / count, np.sqrt(squares / count)

    def _estimates(
        self,
        edit: Edit,
        replacement: str,
        steps: int | None,
        condition: Condition,
        among: Collection[int] | None = None,
    ) -> Iterator[tuple[list[int], np.ndarray]]:
        condition = condition.in_model(self.model.config)
        if condition.edits and condition.of_edges != edit.of_edges:
            raise InputError("estimate nodes under a condition of nodes, and edges under one of edges")
        if edit.of_edges:
            Condition(*condition.edits, edit, corrupt=condition.corrupt)  # refuses a second replacement
        in_condition = [each for lane in with_sources([condition]) for each in lane.edits]
        require_positions(self.prompts, (at for each in in_condition for at in each.positions))
        needed = require_runnable([condition, Condition(edit)], self.model, self.prompts, allow_missing=True)
        require_estimable(self.metric, self.prompts, replacement, steps, condition)
        job = EstimateTask(
            self.prompts,
            [condition],
            None,
            self._readout(),
            parts=edit.nodes,
            replacement=replacement,
            steps=steps,
        )
        for part, outcome in self._run([(job, [0])], needed, among):
            yield part.samples, outcome["effects"]

    def part_effects(
        self, parts: Parts, replacement: str, conditions: Sequence[Condition], among: Collection[int]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each condition's mean score, and [condition, part]: the estimated effect of each part's ablation.

        For a part that the condition leaves live, that is the `estimate` of replacing it. For a part that the
        condition replaces, it is the opposite of the estimate of putting it back.
        """
        edit = _estimated(parts, replacement).in_model(self.model.config)
        conditions = [as_condition(condition).in_model(self.model.config) for condition in conditions]
        needed = require_runnable([*conditions, Condition(edit)], self.model, self.prompts, False)
        fields: dict[str, Any] = {"parts": edit.nodes, "replacement": replacement, "steps": None}
        jobs: list[tuple[PassesTask, list[int]]] = [
            (EstimateTask(self.prompts, [each], None, self._readout(), **fields, as_computed=True), [number])
            for number, each in enumerate(conditions)
        ]
        scores, effects = np.zeros(len(conditions)), np.zeros((len(conditions), len(edit.nodes)))
        for part, outcome in self._run(jobs, needed, among):
            scores[part.conditions[0]] += outcome["scores"].sum()
            effects[part.conditions[0]] += outcome["effects"].sum(axis=1, dtype=np.float64)
        return scores / len(among), effects / len(among)

    def _readout(self) -> Readout:
        return Readout.of(self.prompts, self.metric, vocabulary=False)

    def in_turns(self, needed: MeansNeeded) -> Iterator[tuple[Sequence[int], Means | None]]:
        """The prompts with their means, as many at a time as memory holds."""
        if needed.sites:
            self.prepare(["mean"], needed.positions)
        with_stems = any(map(reaches_past_end, needed.positions))
        return self.means.in_turns(self.pools, needed.sites, with_stems)

    def _run(
        self,
        jobs: Sequence[tuple[PassesTask, list[int]]],
        needed: MeansNeeded,
        among: Collection[int] | None = None,
    ) -> Iterator[tuple[Piece, Arrays]]:
        """Cut the jobs into tasks, run them, and yield each piece with its outcome.

        Each job comes with the numbers that the caller knows its conditions by, and the pieces use those.
        """
        self.took_gradients |= any(isinstance(job, EstimateTask | GradientTask) for job, _ in jobs)
        for samples, means in self.in_turns(needed):
            if among is not None:
                places = [place for place, sample in enumerate(samples) if sample in among]
                if not places:
                    continue
                samples, means = [samples[place] for place in places], means and means.of(places)
            parts, tasks = [], []
            for whole, numbers in jobs:
                job = self._with_recordings(whole).for_samples(samples, means)
                for part in job.cut(self.model):
                    tasks.append(job.part(part))
                    parts.append(
                        Piece([samples[i] for i in part.samples], [numbers[i] for i in part.conditions])
                    )
            for part, outcome in zip(parts, self.workers.map(tasks), strict=True):
                for name in outcome.keys() - {CONTROL_ERRORS}:  # a control that meets a NaN fails
                    require_finite(outcome[name])
                self.flops += int(outcome[FLOPS][0]) if FLOPS in outcome else 0
                self.on_progress(len(part.conditions) * len(part.samples))
                yield part, outcome
            del means, job, tasks  # free this turn's means before the next turn's are computed


def _estimated(parts: Parts, replacement: str) -> Edit:
    if not isinstance(replacement, str):
        raise InputError("an estimate replaces by zero, mean or resample; score an array or a condition")
    edit = Edit(parts, replacement)
    if not edit.nodes:
        raise InputError("there is nothing to estimate")
    return edit


def _by_kind(whole: NodeTask) -> list[tuple[PassesTask, list[int]]]:
    """A job for the conditions on nodes, and one for those on edges under each replacement."""
    numbers: dict[Source | None, list[int]] = {}
    for number, condition in enumerate(whole.conditions):
        numbers.setdefault(source_of(condition) if condition.of_edges else None, []).append(number)
    not_of_edges = {whole.conditions[number] for number in numbers.get(None, ())}
    if (
        whole.readout.against_the_model
        and not_of_edges == {CLEAN}
        and len(numbers) > 1
        and whole.controls is None
    ):
        unedited = numbers.pop(None)  # for KL, a job on edges runs the model anyway
        next(iter(numbers.values()))[:0] = unedited
    jobs: list[tuple[PassesTask, list[int]]] = []
    for source, chosen in numbers.items():
        kind = NodeTask if source is None else EdgeTask
        conditions = [whole.conditions[number] for number in chosen]
        controls = whole.controls if source is None else None
        jobs.append(
            (kind(whole.prompts, conditions, None, whole.readout, controls, whole.row_budget), chosen)
        )
    return jobs
