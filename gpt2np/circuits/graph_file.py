"""The JSON of EAP-IG (Hanna et al. 2024), which MIB uses too: `cfg`, `nodes` and `edges`.

That library reads no other keys, so ours can add two: `gpt2np`, with how it was made, and in an edge
that has positions, `at`, with a score and a mark for each.
"""

import json
import math
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gpt2np.checkpoint.config import Config
from gpt2np.circuits.circuit import Circuit, EdgeCircuit
from gpt2np.circuits.edge_text import parse_edge
from gpt2np.circuits.edges import Edge, Edges, Graph
from gpt2np.circuits.made import Made
from gpt2np.circuits.nodes import Node, parse_scope, parse_unit, require_in_model, spell
from gpt2np.circuits.ranking import NodeRanking, Ranking
from gpt2np.errors import InputError, quote

GRAPH_FILE = "graph.json"
PICKLES = (".pt", ".pth", ".pkl", ".pickle")


def refuse_pickle(path: Path) -> None:
    start = b""
    if path.is_file():
        with path.open("rb") as file:
            start = file.read(64)
    # PyTorch writes a zip whose first entry is data.pkl, or in its older format a bare pickle.
    if path.suffix.lower() in PICKLES or re.match(rb"(?s)\x80[\x02-\x05]|PK\x03\x04.*\.pkl", start):
        raise InputError(
            f"{path} is a pickle, which can run code as it loads, so gpt2np does not open it. If you trust "
            "it, convert it with the tool that wrote it. EAP-IG needs 'transformer-lens<4' installed, and "
            "then Graph.from_pt('graph.pt').to_json('graph.json')"
        )


def parse_json(text: str) -> Any:
    try:
        return json.loads(text, object_pairs_hook=_without_repeats)
    except InputError:
        raise
    except (ValueError, RecursionError) as error:
        raise InputError(f"it is not valid JSON: {error}") from None


def parse_graph(text: str, name: str, config: Config) -> Ranking:
    """The edges of a graph file that a run wrote."""
    try:
        return _ranking(parse_json(text), name, config)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


def read_graph(document: Any, name: str, config: Config) -> Ranking | NodeRanking:
    """A graph ranks its edges if it scores any, and otherwise its nodes if it scores or marks those."""
    ranking = _ranking(document, name, config)
    if not np.nan_to_num(ranking.scores).any() and (of_nodes := _node_ranking(document, ranking, config)):
        return of_nodes
    if not ranking.edges:
        raise InputError("it lists no edges")
    return ranking


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise InputError(f"{quote(key)} is given twice")
        found[key] = value
    return found


def _cfg(config: Config) -> dict[str, Any]:
    return {
        "n_layers": config.n_layer,
        "n_heads": config.n_head,
        "parallel_attn_mlp": config.parallel,
        "d_model": config.d_model,
    }


def _require_fit(document: Any, config: Config) -> None:
    for key in ("cfg", "nodes", "edges"):
        if not isinstance(document, dict) or not isinstance(document.get(key), dict):
            raise InputError(f"a graph file has the objects cfg, nodes and edges, and this has no {key}")
    cfg = document["cfg"]
    if "n_layers" not in cfg or "n_heads" not in cfg:
        raise InputError("its cfg does not give n_layers and n_heads, so its model is unknown")
    differences = {}
    for key, ours in _cfg(config).items():
        theirs = cfg.get(key, ours)
        if not isinstance(theirs, int | float):
            raise InputError(f"{key} in its cfg is not a number, true or false: {json.dumps(theirs)[:40]}")
        if theirs != ours:
            differences[key] = f"its {key} is {json.dumps(theirs)[:40]}, and this model's {json.dumps(ours)}"
    if differences.keys() == {"d_model"}:  # some published graphs of GPT-2 small give another model's width
        raise InputError(
            f"its layers and heads are this model's, but {differences['d_model']}. No edge depends on "
            "d_model, so if the graph was made with this model, correct that field of its cfg"
        )
    if differences:
        model = _made(document).model
        raise InputError(
            f"it is a graph for another model: {'; '.join(differences.values())}. Give "
            f"{quote(model.name) if model else 'the model that made it'} with --model"
        )
    masks = [node.get("neurons") for node in document["nodes"].values() if isinstance(node, dict)]
    if document.get("neurons") or any(isinstance(mask, list) and not all(mask) for mask in masks):
        raise InputError("it has neuron masks, which keep part of a sender's output; an edge here is whole")


def _entry(word: str, entry: Any) -> tuple[float, bool]:
    if not isinstance(entry, dict) or not entry.keys() & {"score", "in_graph"}:
        raise InputError(f"{quote(word)} needs an object with score and in_graph")
    score, chosen = entry.get("score"), entry.get("in_graph", False)
    if chosen not in (True, False):
        raise InputError(f"in_graph of {quote(word)} must be true or false, not {json.dumps(chosen)[:40]}")
    if score is None:
        return math.nan, bool(chosen)
    if type(score) not in (int, float) or not abs(score) < 1e300:
        raise InputError(f"the score of {quote(word)} is not a number: {json.dumps(score)[:40]}")
    return float(score), bool(chosen)


def _made(document: dict[str, Any]) -> Made:
    """EAP-IG always adds BOS, so a graph has it unless it says otherwise."""
    entry = document.get("gpt2np", {})
    try:
        return Made.from_json({"bos": True} | entry if isinstance(entry, dict) else entry)
    except InputError as error:
        raise InputError(f"in its entry gpt2np, {error}") from None


def _ranking(document: Any, name: str, config: Config) -> Ranking:
    _require_fit(document, config)
    graph = Graph.of(config)
    entries: dict[Edge, tuple[float, bool]] = {}
    for key, whole in document["edges"].items():
        parts = {key: whole}
        if isinstance(whole, dict) and isinstance(whole.get("at"), dict):
            parts = {f"{key}@{place}" if place else key: entry for place, entry in whole["at"].items()}
        for word, entry in parts.items():
            edge = parse_edge(word, graph)
            if edge in entries:
                raise InputError(f"the edge {quote(word)} is given twice")
            entries[edge] = _entry(word, entry)
    edges = Edges.of(graph, entries)
    scores, chosen = np.array([entries[edge] for edge in edges]).reshape(-1, 2).T
    marked = edges.take(np.flatnonzero(chosen))
    return Ranking(edges, scores, marked, _made(document), name)


def _node_ranking(document: dict[str, Any], edges: Ranking, config: Config) -> NodeRanking | None:
    """None if the file says nothing of its heads and MLPs that its edges do not say."""
    entries: dict[Node, tuple[float, bool]] = {}
    for word, entry in document["nodes"].items():
        if word in ("input", "logits"):
            continue
        if isinstance(entry, bool):  # in that library's earlier files
            entry = {"in_graph": entry}
        if isinstance(entry, dict) and isinstance(score := entry.get("score"), float) and math.isnan(score):
            entry = entry | {"score": None}  # NaN is how that library writes a missing score
        if (node := parse_unit(word)) in entries or node.site not in ("z", "mlp"):
            raise InputError(f"the node {quote(word)} is given twice, or is neither a head nor an MLP")
        entries[node] = _entry(word, entry)
    require_in_model(entries, config)
    scores = {node: score for node, (score, _) in entries.items() if not math.isnan(score)}
    marked = [node for node, (_, is_marked) in entries.items() if is_marked]
    if not any(scores.values()) and (edges.chosen or not marked):
        return None
    chosen: Circuit | EdgeCircuit = Circuit.of(marked, replace(edges.made, scope="heads,mlps"))
    if edges.chosen:
        chosen = edges.circuit(top=None)
    # That library always keeps a node that has no score, so such a node is outside the scope.
    words = []
    for kind in ("heads", "mlps"):
        every = parse_scope(kind, config).nodes
        scored = [node for node in every if node in scores]
        words += [kind] if len(scored) == len(every) else spell(scored).split()
    made = replace(edges.made, scope=",".join(words))
    return NodeRanking(tuple(scores), np.array(list(scores.values())), chosen, made, edges.name)


def _their_name(ours: str) -> str:
    if head := re.fullmatch(r"L(\d+)H(\d+)(?:\.([qkv]))?", ours):
        return f"a{head[1]}.h{head[2]}" + (f"<{head[3]}>" if head[3] else "")
    return {"EMB": "input", "LOGITS": "logits"}.get(ours, ours.replace("MLP", "m"))


def graph_json(ranking: Ranking, config: Config) -> str:
    """The text of a graph file. An edge at several positions shows that library the sum of its scores."""
    graph = ranking.edges.graph
    senders = [_their_name(name) for name in graph.senders]
    receivers = [_their_name(name) for name in graph.receivers]
    chosen, placed = set(ranking.chosen), ranking.edges.positions != (None,)
    edges: dict[str, dict[str, Any]] = {}
    for edge, score in ranking.by_edge().items():
        name = f"{senders[edge.sender]}->{receivers[edge.receiver]}"
        entry = edges.setdefault(name, {"score": 0.0, "in_graph": False})
        entry["score"] += score
        entry["in_graph"] |= edge in chosen
        if placed:
            entry.setdefault("at", {})[str(edge.position or "")] = {
                "score": score,
                "in_graph": edge in chosen,
            }

    mask = ranking.chosen.anywhere()
    used = {*np.flatnonzero(mask.any(axis=1)).tolist(), *graph.owner[mask.any(axis=0)].tolist()}
    nodes = {name: {"in_graph": index in used} for index, name in enumerate(senders)}
    document = {
        "cfg": _cfg(config),
        "gpt2np": ranking.made.as_json(),
        "nodes": nodes | {"logits": {"in_graph": True}},
        "edges": edges,
    }
    return json.dumps(document, separators=(",", ":"), allow_nan=False) + "\n"
