"""A sweep's figures, derived again."""

import csv
import functools
import math
import statistics
from collections import Counter
from collections.abc import Iterator, Sequence

from gpt2np.check.arithmetic import mean, mean_size, minus, spread
from gpt2np.check.derivation import Rows
from gpt2np.circuits.edge_text import is_edge_scope, parse_edge_scope
from gpt2np.circuits.graph_file import parse_graph
from gpt2np.circuits.nodes import parse_scope
from gpt2np.runs.data import Record
from gpt2np.runs.table import Label

DIRECT_TOLERANCE = 1e-3


def direct(rows: Rows) -> Record:
    table, model = rows.result.tables["direct"], rows.label(rows.trials[0], "full")
    values = table["logit_diff"].tolist()
    wanted = minus(*(rows.column(model, f"logit_{side}", rows.everyone) for side in ("answer", "distractor")))
    for sample, parts in enumerate(zip(*values, strict=True)):
        if abs(math.fsum(parts) - wanted[sample]) > DIRECT_TOLERANCE:
            rows.faults.append(
                f"direct.csv, sample {sample}: the parts do not add up to its logit difference"
            )
    means = {str(label): mean(row) for label, row in zip(table.labels, values, strict=True)}
    return {"total": math.fsum(means.values()), "parts": means, "sites": rows.saved["direct"]["sites"]}


def _indices(prompt: Record) -> dict[str, int]:
    """Each named position's index in `token_ids`."""
    named = {key[3:]: index + prompt["bos"] for key, index in prompt.items() if key.startswith("at_")}
    return named | {"END": len(prompt["token_ids"]) - 1}


def _index(prompt: Record, position: str) -> int:
    if position.isdigit():
        return int(position) + prompt["bos"]
    return 0 if position == "BOS" else _indices(prompt)[position]


def _members(rows: Rows, group: int | None) -> Sequence[int]:
    return rows.everyone if group is None else rows.saved["groups"][group]["samples"]


def columns(rows: Rows) -> Iterator[Record]:
    groups, prompts = rows.saved["groups"], rows.result.prompts
    if sorted(sample for group in groups for sample in group["samples"]) != list(rows.everyone):
        rows.faults.append("summary.json: the groups do not hold each prompt once")
    for number, group in enumerate(groups):
        if len({(prompts[i].get("template"), len(prompts[i]["token_ids"])) for i in group["samples"]}) > 1:
            rows.faults.append(f"summary.json: group {number} mixes templates or lengths")
    for column in rows.saved["columns"]:
        members = [prompts[sample] for sample in _members(rows, column["group"])]
        places = [(prompt, _index(prompt, column["position"])) for prompt in members]
        tokens = Counter(prompt["token_ids"][index] for prompt, index in places)
        names = [n for n in _indices(members[0]) if all(_indices(p).get(n) == index for p, index in places)]
        yield column | {
            "names": sorted(names),
            "tokens": [rows.result.tokens[token] for token, _ in tokens.most_common(4)],
            "distinct": len(tokens),
            "prompts": len(members),
        }


def _samples(rows: Rows, record: Record) -> Sequence[int]:
    position = record["node"].partition("@")[2]
    if "columns" in rows.saved or not position.isdigit():
        return _members(rows, record.get("group"))
    # Format 1 had no groups: an index stood for every prompt that was long enough.
    prompts = rows.result.prompts
    return [i for i in rows.everyone if _index(prompts[i], position) < len(prompts[i]["token_ids"])]


def _direct_of(rows: Rows, node: str, samples: Sequence[int]) -> Record:
    unit, _, position = node.partition("@")
    at_end = position.split("..")[-1] in ("", "END")
    if "columns" in rows.saved:
        prompts = [rows.result.prompts[sample] for sample in samples]
        at_end = all(_index(prompt, position) == _index(prompt, "END") for prompt in prompts)
    table, found = rows.result.tables["direct"], {}
    for name, column in (("direct", "logit_diff"), ("direct_effect", "change")):
        if column in table.columns:
            has_part = at_end and unit in rows.saved["direct"]["parts"]
            found[name] = mean(table[column][table.index(part=unit), samples].tolist()) if has_part else None
    return found


def _check_unpatched(rows: Rows, base: Label, patched: dict[Label, set[int]]) -> None:
    """In a prompt that lacks a node's position, the node's row must equal the unpatched row."""
    for label, samples in patched.items():
        others = [sample for sample in rows.everyone if sample not in samples]
        if others and rows.D(label, others) != rows.D(base, others):
            rows.faults.append(f"{label} is patched in a prompt that has no such cell")


def _estimate(rows: Rows, saved: Record, samples: Sequence[int], place: dict[str, int]) -> Record:
    """Without estimates.csv, which a large sweep does not keep, an estimate is taken as recorded."""
    if "estimates" not in rows.result.tables:
        recorded: Record = {key: saved[key] for key in ("effect", "sd", "prompts") if key in saved}
        rows.figures -= len(recorded)  # they do not count among those that follow from the rows
        return recorded
    values = rows.result.tables["estimates"]["estimate"][place[saved["node"]], samples].tolist()
    return {"effect": mean(values), "sd": spread(values), "prompts": len(samples)}


def _ten_strongest(rows: Rows, records: list[Record]) -> list[Record]:
    """The ten records with the largest effects, weighted by their prompts.

    A record for one group of prompts is left out if its token has a name, such as S2, and the same node at
    that name has a record over all the prompts.
    """
    over_all = {record["node"] for record in records if "group" not in record}
    names = {(each["group"], each["position"]): each["names"] for each in rows.saved.get("columns", ())}
    competing = []
    for record in records:
        unit, _, position = record["node"].partition("@")
        its_names = names[record["group"], position] if "group" in record else ()
        if over_all.isdisjoint(f"{unit}@{name}" for name in its_names):
            competing.append(record)
    return sorted(competing, key=lambda each: abs(each["effect"]) * each.get("prompts", 1), reverse=True)[:10]


def _table_agrees(text: str, records: list[Record]) -> bool:
    """Whether sweep.csv has each record's figures, and no others."""
    lines = list(csv.DictReader(text.splitlines()))
    for line, record in zip(lines, records, strict=False):
        figures = record | dict(zip(("low", "high"), record.get("interval") or (), strict=False))
        wanted = {key: str(each) for key, each in figures.items() if each is not None and key != "interval"}
        if {key: cell for key, cell in line.items() if cell} != wanted:
            return False
    return len(lines) == len(records)


def agreement(rows: Rows, records: list[Record]) -> Record:
    both = [(record["effect"], record["exact"]) for record in records if "exact" in record]
    if not all("exact" in record for record in _ten_strongest(rows, rows.saved["sweep"])):
        rows.faults.append("summary.json: one of the ten strongest estimates was not patched")
    estimate, exact = zip(*both, strict=True)
    varies = len(both) > 2 and len(set(estimate)) > 1 and len(set(exact)) > 1
    return {
        "compared": len(both),
        "same_sign": sum((a > 0, a < 0) == (b > 0, b < 0) for a, b in both),
        "error": mean_size(minus(estimate, exact)) / mean_size(exact) if any(exact) else None,
        "correlation": statistics.correlation(estimate, exact) if varies else None,
    }


def _check_edges(rows: Rows, records: list[Record]) -> None:
    extras, config, scope = rows.result.extras, rows.result.config, rows.trials[0][0]
    if parse_edge_scope(extras.get(scope, scope), config).edges.names() != [r["node"] for r in records]:
        rows.faults.append("summary.json does not have each edge of the scope once")
    graph = parse_graph(extras["graph.json"], "graph.json", config)
    helps = 1 if rows.metric in ("kl", "loss") else -1
    scores = dict(zip(graph.edges.names(), graph.scores.tolist(), strict=True))
    if scores != {record["node"]: helps * record["effect"] for record in records}:
        rows.faults.append("graph.json differs from the figures in summary.json")


def _check_nodes(rows: Rows, records: list[Record]) -> None:
    scope = rows.result.extras.get(rows.trials[0][0], rows.trials[0][0])  # a long one is in a file
    wanted = [str(node) for node in parse_scope(scope, rows.result.config).nodes]
    swept = [record["node"] for record in records]
    if rows.settings["each_position"]:
        wanted, swept = ([*{name.partition("@")[0] for name in names}] for names in (wanted, swept))
    if sorted(wanted) != sorted(swept):
        rows.faults.append("summary.json does not have each node of the scope once")


def derive(rows: Rows) -> Record:
    (scope, replace), restore = rows.trials[0], rows.settings["restore"]
    bases = [Label(scope, "none", "full")]
    if restore:
        bases.append(Label(scope, "none", "corrupt"))
    found: Record = {
        "baseline": {base.system: mean(rows.D(base, rows.everyone)) for base in bases},
        "sweep": [],
    }
    if "columns" in rows.saved:
        found["columns"] = list(columns(rows))
    if rows.settings["direct"]:
        found["direct"] = direct(rows)
    estimated = rows.settings.get("method", "exact") != "exact"
    estimates = rows.result.tables["estimates"].labels if "estimates" in rows.result.tables else []
    place = {str(part): index for index, part in enumerate(estimates)}
    units = functools.cache(lambda group: rows.units(_members(rows, group)))
    patched: dict[Label, set[int]] = {}
    for saved in rows.saved["sweep"]:
        node, samples = saved["node"], _samples(rows, saved)
        record = {"node": node}
        if estimated:
            record |= _estimate(rows, saved, samples, place)
        if not estimated or "exact" in saved:
            label = Label(scope, "restore" if restore else replace, bases[-1].system, node)
            patched.setdefault(label, set()).update(samples)
            D = rows.D(label, samples)
            effects = minus(D, rows.D(bases[-1], samples))
            whole_group = len(samples) == len(_members(rows, saved.get("group")))
            record["interval"] = units(saved.get("group")).mean(effects) if whole_group else None
            if estimated:
                record["exact"] = mean(effects)
            else:
                record[rows.metric.replace("-", "_")] = mean(D)
                record |= {"effect": mean(effects), "sd": spread(effects), "prompts": len(samples)}
        if rows.settings["direct"]:
            record |= _direct_of(rows, node, samples)
        if "group" in saved:
            record["group"] = saved["group"]
        found["sweep"].append(record)

    if estimated:
        found["agreement"] = agreement(rows, found["sweep"])
    else:
        _check_unpatched(rows, bases[-1], patched)
    if is_edge_scope(rows.result.extras.get(scope, scope)):
        _check_edges(rows, rows.saved["sweep"])
    else:
        _check_nodes(rows, rows.saved["sweep"])
    if not _table_agrees(rows.result.extras["sweep.csv"], rows.saved["sweep"]):
        rows.faults.append("sweep.csv differs from the figures in summary.json")
    return found
