"""What the scorer refuses before any work."""

from collections.abc import Iterable, Sequence
from itertools import chain
from numbers import Integral
from typing import NamedTuple

from gpt2np.arguments import list_of, listed, whole_number
from gpt2np.circuits.edges import Edges, Graph
from gpt2np.circuits.nodes import Node, positions_to_match, require_in_model
from gpt2np.engine.edges.trace import SENDERS
from gpt2np.engine.edits import Condition, Edit, footprint, with_sources
from gpt2np.engine.readout.columns import answers_on
from gpt2np.engine.steering import Steering, Subspace
from gpt2np.errors import InputError, quote
from gpt2np.metrics import METRICS, Metric, MetricChoice, choose_metric
from gpt2np.model.gpt2 import GPT2
from gpt2np.prompts.needs import default_metric
from gpt2np.prompts.pairs import Positions, require_pairs, unequal
from gpt2np.prompts.positions import Position
from gpt2np.prompts.prompt import BadRow, Prompt, refuse_rows, require_positions, tokens_of
from gpt2np.prompts.tokens import FOREIGN, is_foreign

MAX_CONDITIONS = 50_000
MAX_PASSES = 20_000_000
MAX_STEPS = 1_000


class MeansNeeded(NamedTuple):
    sites: frozenset[str]
    positions: Positions


def require_within_limits(conditions: int, prompts: int) -> None:
    if conditions > MAX_CONDITIONS or conditions * prompts > MAX_PASSES:
        raise InputError(
            f"{conditions:,} conditions on {prompts:,} prompts is over the limit of "
            f"{MAX_CONDITIONS:,} conditions and {MAX_PASSES:,} passes"
        )


def read_for(model: GPT2, given: object, what: str) -> list[Prompt]:
    """Prompts that were read earlier, perhaps for another model. Any that do not fit `model` are refused."""
    prompts = list_of(given, Prompt, f"the {what} as read_prompts returns them")
    if not prompts:
        raise InputError(f"there are no {what}")
    config, bad = model.config, []
    for prompt in prompts:
        answers = [tokens_of(answer) for answer in (*prompt.answers, *prompt.distractors)]
        sides = prompt.tokens, prompt.corrupt_tokens or ()
        ids = list(chain(*sides, *answers))
        length = max(len(prompt.tokens) + max(map(len, answers), default=1) - 1, len(sides[1]))
        if not prompt.tokens or length > config.n_position:
            bad.append(
                BadRow(prompt.row, f"it must have from 1 to {config.n_position:,} tokens, with its answer")
            )
        elif not 0 <= min(ids) <= max(ids) < config.n_vocab:
            bad.append(BadRow(prompt.row, f"it has a token id outside 0 to {config.n_vocab - 1}"))
        elif is_foreign(prompt, model.tokenizer):
            bad.append(BadRow(prompt.row, FOREIGN))
    refuse_rows(bad, len(prompts), f"the {what}")
    return prompts


def chosen_samples(among: object, prompts: Sequence[Prompt]) -> frozenset[int] | None:
    if among is None:
        return None
    given = listed(among, Integral, "among as a list of the prompts' numbers")
    if not given:
        raise InputError("among names no prompt")
    return frozenset(whole_number(sample, "each of among", 0, len(prompts) - 1) for sample in given)


def further_columns(also: object, prompts: Sequence[Prompt]) -> list[str]:
    """The extra columns that `also` names. Each is a metric's column, so the prompts must suit the metric."""
    names = list_of(also, str, "also as a list of columns")
    known = [name for name, metric in METRICS.items() if metric.column]
    for name in names:
        if name not in known:
            raise InputError(f"also takes the columns {', '.join(known)}, not {quote(name)}")
        scorable_by(prompts, name)
    return names


def scorable_by(prompts: Sequence[Prompt], choice: MetricChoice | None) -> Metric:
    """The metric chosen, or the prompts' default. Prompts that lack what it needs are refused."""
    metric = choose_metric(default_metric(prompts) if choice is None else choice)
    for side in metric.needs:
        bad = [BadRow(prompt.row, f"it has no {side}") for prompt in prompts if not answers_on(side, prompt)]
        refuse_rows(bad, len(prompts), "the prompts", f"The metric {metric.name} needs the {side}.")
    if metric.column == "loss":
        short = [prompt for prompt in prompts if 1 in (len(prompt.tokens), len(prompt.corrupt_tokens or ()))]
        bad = [BadRow(prompt.row, "it is one token, so a loss has nothing to predict") for prompt in short]
        refuse_rows(bad, len(prompts), "the prompts")
    return metric


def _require_parts_in_model(edits: Sequence[Edit], model: GPT2) -> None:
    distinct = {id(parts): parts for edit in edits for parts in (edit.nodes, edit.spare)}
    for parts in distinct.values():
        if not isinstance(parts, Edges):
            # A scope may hold every neuron, so only the last layer and the last unit of each site are read.
            for region, (layers, units) in footprint(parts).items():
                last = (layers.argmax(), units.argmax())
                nodes = [Node(region.site, int(layers[i]), int(units[i]), None, region.keys) for i in last]
                require_in_model(nodes, model.config)
        elif parts.graph != Graph.of(model.config):
            raise InputError(f"these edges are for {parts.graph}; this model has {Graph.of(model.config)}")


def _require_arrays_to_fit(edits: Sequence[Edit], model: GPT2) -> None:
    for edit in edits:
        for array in (edit.source, edit.within):
            if isinstance(array, Steering | Subspace) and isinstance(edit.nodes, tuple):
                array.require_fit(edit.nodes, model.config)


def _replaced_at(edits: Sequence[Edit]) -> Positions:
    found: list[Position | None] = []
    for edit in edits:
        if isinstance(edit.nodes, Edges):
            found += edit.nodes.positions
        else:
            found += [at for region in edit.footprints[0] for at in positions_to_match(*region)]
    return list(dict.fromkeys(found))


def _reads_corrupt(edit: Edit) -> bool:
    return isinstance(edit.source, Condition) and edit.source.corrupt


def require_runnable(
    conditions: Sequence[Condition], model: GPT2, prompts: Sequence[Prompt], allow_missing: bool
) -> MeansNeeded:
    if not conditions:
        raise InputError("there are no conditions to score")
    require_within_limits(len(conditions), len(prompts))
    lanes = with_sources(conditions)
    edits = [edit for lane in lanes for edit in lane.edits]
    _require_parts_in_model(edits, model)
    _require_arrays_to_fit(edits, model)
    require_positions(prompts, (position for edit in edits for position in edit.positions), allow_missing)
    if any(lane.corrupt for lane in lanes):
        across = []  # the edits whose source is not on their own side of the pair
        for lane in lanes:
            across += [edit for edit in lane.edits if _reads_corrupt(edit) != lane.corrupt]
        require_pairs(prompts, _replaced_at(across), model.tokenizer)

    of_means = [edit for edit in edits if edit.source == "mean"]
    sites = {region.site for edit in of_means for region in edit.footprints[0]}
    if any(edit.of_edges for edit in of_means):
        sites.update(SENDERS)
    return MeansNeeded(frozenset(sites), _replaced_at(of_means))


def require_rows(
    model: GPT2, prompts: Sequence[Prompt], sites: Iterable[str], at: Position | None, condition: Condition
) -> None:
    """Refuse to read activations `at` a position that a prompt lacks, or that its pair does not match."""
    require_positions(prompts, [at])
    if condition.corrupt:
        matched = [position for site in sites for position in positions_to_match(site, at, None)]
        require_pairs(prompts, matched, model.tokenizer)


def require_gradient(metric: Metric, condition: Condition, steps: int | None = None) -> None:
    if metric.gradient is None:
        raise InputError(
            "a metric that is a Python function has no gradient; use a built-in one, or patch exactly"
        )
    if metric.column == "kl" and not (steps or condition.edits or condition.corrupt):
        raise InputError(
            "the gradient of KL is zero in the unedited run; use another metric, --method exact, "
            "or under resampling --method ig"
        )


def require_estimable(
    metric: Metric, prompts: Sequence[Prompt], replacement: str, steps: int | None, condition: Condition
) -> None:
    require_gradient(metric, condition, steps)
    if steps is None:
        return
    whole_number(steps, "steps", 1, MAX_STEPS)
    if condition.edits or condition.corrupt:
        raise InputError("ig runs from the corrupt prompt to the unedited one, so it takes no condition")
    if replacement != "resample":
        raise InputError(f"ig needs resampling, not {replacement}; use --method gradient or exact")
    bad = [BadRow(prompt.row, "its pair has another length") for prompt in unequal(prompts)]
    refuse_rows(
        bad, len(prompts), "the prompts", "ig needs pairs of equal length; use --method gradient or exact."
    )
