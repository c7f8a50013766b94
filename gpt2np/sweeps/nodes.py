"""A sweep of nodes, for their whole effects or along their paths to some receivers."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from gpt2np.circuits.made import Made
from gpt2np.circuits.nodes import Node, Nodes, Scope, parse_scope, spell
from gpt2np.engine.edits import CLEAN, Condition, Edit
from gpt2np.explain.attribution import direct_effects, part_sites, require_two_logits
from gpt2np.model.gpt2 import GPT2
from gpt2np.result import Result
from gpt2np.running.inputs import read_inputs
from gpt2np.running.passes import Named
from gpt2np.running.spec import as_text
from gpt2np.runs.summary import Figures, SweptNode
from gpt2np.runs.table import Part, ScoreTable
from gpt2np.sweeps.by_token import Cell, SweepCells, as_given, by_token
from gpt2np.sweeps.estimates import add_patched, require_room_for_estimates, to_patch
from gpt2np.sweeps.paths import parse_receivers, path_patch
from gpt2np.sweeps.shared import Sweeping, SweepSpec

MOST_ESTIMATES_SAVED = 200_000  # rows of estimates.csv; a larger sweep keeps only their means


def _patch(job: Sweeping, layout: SweepCells, nodes: Sequence[Node], receivers: Nodes) -> ScoreTable:
    """The rows of the unpatched runs, and then those of the nodes."""
    spec, heads = job.spec, parse_scope("heads", job.inputs.model.config).nodes
    source = CLEAN if spec.restore else job.replace

    def patched(node: Node) -> Named:
        if spec.to is None:
            return job.label(node), Condition(Edit([node], source), corrupt=spec.restore)
        return job.label(node), path_patch(node, source, job.base[1], heads, receivers)

    runs = [patched(node) for node in layout.runs(nodes)]
    job.patch(runs, "" if job.method == "exact" else "the strongest, exactly: ")
    columns = {}
    for name, values in job.passes.table([*job.bases, *dict(runs)]).columns.items():
        unpatched, rest = np.split(values, [len(job.bases)])
        columns[name] = np.concatenate([unpatched, layout.rows(nodes, rest, unpatched[-1])])
    return ScoreTable([*job.bases, *map(job.label, nodes)], columns)


def _values(job: Sweeping, nodes: Sequence[Node], table: ScoreTable) -> dict[Node, np.ndarray]:
    return dict(zip(nodes, job.passes.metric.value(table.columns)[len(job.bases) :], strict=True))


def _estimated(job: Sweeping, layout: SweepCells, tables: dict[str, ScoreTable]) -> list[SweptNode]:
    nodes, prompts = list(layout.parts), len(job.inputs.prompts)
    job.announce_gradients()
    values = job.scorer.estimate(layout.runs(nodes), job.replace, job.steps)
    rows = layout.rows(nodes, values, np.zeros(prompts, np.float32))
    if rows.size <= MOST_ESTIMATES_SAVED:
        tables["estimates"] = ScoreTable([Part(str(node)) for node in nodes], {"estimate": rows})
    row_of, records = dict(zip(nodes, rows, strict=True)), []
    for cell in layout.cells:
        effects = row_of[cell.node][cell.samples].astype(np.float64)
        record: SweptNode = {"node": str(cell.node), "effect": float(effects.mean())}
        record["sd"], record["prompts"] = float(effects.std()), len(effects)
        records.append(_in_group(record, cell))
    return records


def _in_group(record: SweptNode, cell: Cell) -> SweptNode:
    if cell.group is not None:
        record["group"] = cell.group
    return record


def _add_direct(job: Sweeping, cells: list[Cell], table: ScoreTable, figures: Figures) -> None:
    """A head or MLP at END has a direct contribution, and a change in it."""
    sites = part_sites(job.inputs.model.config)
    place = {name: index for index, name in enumerate(sites)}
    means = table["logit_diff"].mean(axis=1, dtype=np.float64).tolist()
    figures["direct"] = {"total": sum(means), "parts": dict(zip(sites, means, strict=True)), "sites": sites}

    def mean(column: str, cell: Cell) -> float | None:
        if not cell.at_end or cell.node.unit not in place:
            return None
        return float(table[column][place[cell.node.unit], cell.samples].mean(dtype=np.float64))

    for cell, record in zip(cells, figures["sweep"], strict=True):
        record["direct"] = mean("logit_diff", cell)
        if "change" in table.columns:
            record["direct_effect"] = mean("change", cell)


def sweep_nodes(model: GPT2, spec: SweepSpec, scope: Scope, made: Made) -> Result:
    receivers = parse_receivers(None if spec.to is None else as_text(spec.to), model.config)
    if spec.to is not None:
        spec = dataclasses.replace(spec, to=spell(receivers) or "logits")
    inputs = read_inputs(model, spec.prompts, scope.nodes, spec, receivers, [made])
    job = Sweeping(inputs, scope, spec)
    if spec.direct:
        require_two_logits(inputs.prompts)
    if spec.each_position:
        layout = by_token(scope.nodes, inputs.prompts, model.tokenizer)
    else:
        layout = as_given(scope.nodes, inputs.prompts)
    if job.method == "exact":
        inputs.require_room(len(layout.parts))
    else:
        require_room_for_estimates(len(layout.parts), len(inputs.prompts))
    recording = job.begin()

    figures: Figures = layout.figures.copy()
    tables: dict[str, ScoreTable] = {}
    patched = layout.cells
    if job.method != "exact":
        with recording.stage("estimates"):
            figures["sweep"] = _estimated(job, layout, tables)
            cell_of = dict(zip(map(id, figures["sweep"]), layout.cells, strict=True))
            patched = [cell_of[id(record)] for record in to_patch(figures)]

    with recording.stage("passes"):
        nodes = list(dict.fromkeys(cell.node for cell in patched))
        tables = {"scores": _patch(job, layout, nodes, receivers)} | tables
        if spec.direct:
            # The direct path is no part of those to receivers.
            how = job.how if job.passes.metric.in_logits and not receivers else None
            tables["direct"] = direct_effects(job.scorer, how)

    with recording.stage("figures"):
        D, unpatched = _values(job, nodes, tables["scores"]), job.passes.values(job.base)
        exact = [
            _in_group(
                job.patched_record(cell.node, D[cell.node][cell.samples], unpatched[cell.samples]), cell
            )
            for cell in patched
        ]
        add_patched(figures, exact)
        if spec.direct:
            _add_direct(job, layout.cells, tables["direct"], figures)
        result = job.result(recording, figures, tables)
    return recording.finish(result)
