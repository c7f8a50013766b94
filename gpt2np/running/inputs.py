"""What an analysis runs on: the model, the prompts, their references and the metric."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from gpt2np.circuits.edges import Edge
from gpt2np.circuits.made import REPLACEMENTS, Made, ModelName
from gpt2np.circuits.nodes import Node, positions_to_match
from gpt2np.engine.requirements import require_within_limits
from gpt2np.engine.scorer import Scorer
from gpt2np.engine.workers import Workers
from gpt2np.errors import InputError
from gpt2np.metrics import MetricChoice, choose_metric
from gpt2np.model.gpt2 import GPT2
from gpt2np.prompts.needs import default_metric
from gpt2np.prompts.pairs import Positions, pair_faults, require_pairs, what_would_work
from gpt2np.prompts.pools import Pools, make_pools, pool_references, skip_unpooled
from gpt2np.prompts.prompt import Prompts
from gpt2np.prompts.reading import PromptSource, read_with_references
from gpt2np.running.carried import Carried, follow, require_no_bos
from gpt2np.running.groups import unit_column
from gpt2np.running.progress import Progress
from gpt2np.running.spec import READING, Spec, choose
from gpt2np.running.spelling import require_likely_spelling
from gpt2np.runs.data import Record
from gpt2np.show.common import plural


@dataclass(frozen=True)
class Inputs:
    model: GPT2
    prompts: Prompts
    references: Prompts | None  # None unless they were given
    metric: MetricChoice
    unit: str | None  # the column that was named for intervals
    seed: int
    workers: Workers
    skip_bad_rows: bool
    file: str | None  # the name of the prompts' file, without its folder
    positions: Positions  # where nodes are replaced
    carried: Carried = field(default_factory=Carried)  # from the circuits that the command was given
    left_out: dict[str, str] = field(default_factory=dict)  # why, for each replacement that does not apply

    @property
    def paired(self) -> bool:
        return all(prompt.corrupt_tokens for prompt in self.prompts)

    def made(self, scope: str | None, replace: str | None) -> Made:
        """The facts that a circuit or ranking saved by this run carries."""
        bos = {prompt.bos for prompt in self.prompts}
        return Made(scope, replace, ModelName.of(self.model.identity), bos.pop() if len(bos) == 1 else None)

    def own_replacement(self) -> str | None:
        """The one that the circuit carries, if these prompts can supply it."""
        own = self.carried.replace
        return own if own and own not in self._inapplicable() else None

    def replacements(self, given: str | Iterable[str] | None) -> list[str]:
        """Those given, or else all that apply. Rows that cannot take one are refused or skipped here."""
        chosen = list(REPLACEMENTS) if given is None else choose(given, REPLACEMENTS, "replacement")
        if self.references is not None and "mean" not in chosen:
            raise InputError(
                f"--reference is for the mean, and this run replaces by {', '.join(chosen)}. "
                "Leave it out, or ask for --replace mean"
            )
        if self.skip_bad_rows:
            self._skip_unfit_rows(chosen, asked_for=given is not None)
        if given is None:
            self.left_out.update(self._inapplicable())
            chosen = [name for name in chosen if name not in self.left_out]
        if "resample" in chosen:
            require_pairs(self.prompts, self.positions, self.model.tokenizer)
        if "mean" in chosen:
            make_pools(self.prompts, self.references, positions=self.positions)
        return chosen

    def one_replacement(self, given: str | None) -> str:
        """The one given; else the mean with references, the circuit's own, resample, or zero for a text."""
        if given is None:
            if self.references is not None:
                given = "mean"
            elif own := self.own_replacement():
                given = own
            elif self.paired:
                given = "resample"
            elif all(prompt.default_metric == "loss" for prompt in self.prompts):
                given = "zero"
            else:
                raise InputError(
                    "there is nothing to replace with: give every prompt a corrupt pair, "
                    "or --reference FILE, or ask for --replace zero"
                )
        if len(choose(given, REPLACEMENTS, "replacement")) > 1:
            raise InputError("this takes one replacement at a time")
        return self.replacements(given)[0]

    def _skip_unfit_rows(self, replacements: list[str], asked_for: bool) -> None:
        if "resample" in replacements and (asked_for or self.paired):
            self.prompts.skip(pair_faults(self.prompts, self.positions, self.model.tokenizer))
        if "mean" in replacements and (asked_for or self.paired or self.references is not None):
            skip_unpooled(self.prompts, self.references, self.positions)

    def _inapplicable(self) -> dict[str, str]:
        """The replacements that these prompts cannot supply, and why."""
        prompts, causes = self.prompts, {}
        bad = pair_faults(prompts, self.positions, self.model.tokenizer)
        if not self.paired:
            unpaired = sum(not prompt.corrupt_tokens for prompt in prompts)
            causes["resample"] = f"the corrupt pair is missing from {plural(unpaired, 'prompt')}"
            if unpaired == len(prompts):
                causes["resample"] = "there are no corrupt pairs"
            if self.references is None:
                causes["mean"] = "there is neither --reference FILE nor a corrupt pair for every prompt"
        elif bad:
            causes["resample"] = (
                f"the nodes cannot be matched in {plural(len(bad), 'pair')} of unequal length. In row "
                f"{bad[0].row}, {bad[0].cause}. Resampling would work for {what_would_work(prompts)}"
            )
            if self.references is None and (
                bad := pool_references(prompts, None).faults(prompts, self.positions)
            ):
                causes["mean"] = f"in row {bad[0].row}, {bad[0].cause}"
        return causes

    def scorer(self, progress: Progress, pools: Pools | None = None) -> Scorer:
        return Scorer(
            self.model,
            self.prompts,
            self.references,
            self.metric,
            on_progress=progress.advance,
            pools=pools,
            workers=self.workers,
        )

    def as_saved(self, replacements: list[str]) -> Record:
        """The arguments that name this input in a run's folder. The metric's default depends on the input."""
        return {
            "prompts": "prompts.jsonl",
            "reference": "references.jsonl" if self.references and "mean" in replacements else None,
            "metric": choose_metric(self.metric).name,
            "unit": self.unit,
        }

    def require_room(self, conditions: int) -> None:
        require_within_limits(conditions, len(self.prompts))


def _to_match(part: Node | Edge) -> Positions:
    return (
        [part.position] if isinstance(part, Edge) else positions_to_match(part.site, part.position, part.keys)
    )


def _require_before_the_end(positions: Positions, prompts: Prompts) -> None:
    for position in dict.fromkeys(positions):
        if position and all(list(each.span(position)) == [len(each.tokens) - 1] for each in prompts):
            raise InputError(
                f"a text's last token predicts nothing, so nodes and edges at {position} cannot change its "
                f"loss; leave out @{position}, or use --metric kl"
            )


def read_inputs(
    model: GPT2,
    source: PromptSource,
    nodes: Iterable[Node | Edge],
    spec: Spec,
    receivers: Iterable[Node] = (),
    made: Sequence[Made] = (),
) -> Inputs:
    """Every prompt must have the positions of `nodes`, which are replaced, and of `receivers`.

    `made` says how each of the command's circuits was made, with the claim's first.
    """
    carried = follow(made, model, spec.bos)
    positions = list(dict.fromkeys(position for node in nodes for position in _to_match(node)))
    needs = positions + [node.position for node in receivers]
    reading: Record = {name: getattr(spec, name) for name in (*READING, "metric")} | {"bos": carried.bos}
    prompts, references = read_with_references(
        source, spec.reference, model.tokenizer, needs=needs, **reading
    )
    if carried.bos is False:
        require_no_bos(prompts, spec.bos)
    metric = spec.metric or default_metric(prompts)
    unit = unit_column(spec.unit, prompts)
    if metric == "loss":
        _require_before_the_end(needs, prompts)
    workers = Workers(model, spec.threads, spec.executor)
    require_likely_spelling(model, prompts, workers.threads)
    return Inputs(
        model=model,
        positions=positions,
        carried=carried,
        prompts=prompts,
        references=references,
        metric=metric,
        unit=unit,
        seed=spec.seed,
        workers=workers,
        skip_bad_rows=spec.skip_bad_rows,
        file=os.path.basename(source) if isinstance(source, str | os.PathLike) else None,
    )
