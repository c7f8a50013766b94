"""Circuits, scopes and rankings from wherever users have them: a name, text, a file or a run folder."""

import json
import os
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, overload

from gpt2np.arguments import of_kind, one_text
from gpt2np.checkpoint.config import Config
from gpt2np.checkpoint.files import Identity
from gpt2np.circuits import nodes
from gpt2np.circuits.circuit import Circuit, EdgeCircuit, edge_circuit, node_circuit
from gpt2np.circuits.edge_lists import circuit_of_graphviz, circuit_of_pairs, is_graphviz
from gpt2np.circuits.edge_text import EdgeScope, is_edge, is_edge_scope, parse_edge_scope
from gpt2np.circuits.edges import Edges, Graph
from gpt2np.circuits.grammar import read_listing
from gpt2np.circuits.graph_file import GRAPH_FILE, parse_json, read_graph, refuse_pickle
from gpt2np.circuits.made import GPT2_SMALL, Made, ModelName
from gpt2np.circuits.nodes import Node, require_in_model
from gpt2np.circuits.ranking import NodeRanking, Ranking
from gpt2np.errors import InputError
from gpt2np.prompts.files import read_text
from gpt2np.run_files import INFO, require_unchanged, verified_run

CircuitSource = str | os.PathLike[str] | Circuit | EdgeCircuit | Edges | Ranking | Iterable[str | Node]
Ranked = Ranking | NodeRanking
Found = Circuit | EdgeCircuit | Ranked

# The first two are from Wang et al. (2022). All three were found in GPT-2 small, under the mean.
BUILT_IN = {
    "ioi": f"""
        scope: heads, replace: mean, model: {GPT2_SMALL}
        name mover: 9.9@END 10.0@END 9.6@END
        backup name mover: 10.10@END 10.6@END 10.2@END 10.1@END 11.2@END 9.7@END 9.0@END 11.9@END
        negative name mover: 10.7@END 11.10@END
        S-inhibition: 7.3@END 7.9@END 8.6@END 8.10@END
        induction: 5.5@S2 5.8@S2 5.9@S2 6.9@S2
        duplicate token: 0.1@S2 0.10@S2 3.0@S2
        previous token: 2.2@S1+1 4.11@S1+1
        """,
    "ioi-naive": f"""
        scope: heads, replace: mean, model: {GPT2_SMALL}
        name mover: 9.9@END 10.0@END 9.6@END
        S-inhibition: 7.3@END 7.9@END 8.6@END 8.10@END
        induction: 5.5@S2 5.9@S2
        duplicate token: 0.10@S2 3.0@S2
        previous token: 2.2@S1+1 4.11@S1+1
        """,
    "study": f"""
        scope: heads@END, replace: mean, model: {GPT2_SMALL}
        L8H10@END L8H6@END L9H9@END
        """,
}
TOP_NEEDS_SCORES = "--top needs scores: give a graph file, or the folder of a sweep of edges"


@overload
def read_circuit(source: CircuitSource) -> Circuit: ...
@overload
def read_circuit(source: CircuitSource, config: Config, top: int | None = None) -> Circuit | EdgeCircuit: ...


def read_circuit(
    source: CircuitSource, config: Config | None = None, top: int | None = None
) -> Circuit | EdgeCircuit:
    """From a built-in name (`ioi`, `ioi-naive`, `study`), a file, a run folder, or text or a list.

    Edges need the model's `config`. `top` takes that many edges or nodes of a graph file, by absolute score.
    """
    config = None if config is None else of_kind(config, Config, "model.config")
    (circuit,) = read_circuits([source], config, top)
    if config and isinstance(
        circuit, Circuit
    ):  # edges are read into the model's graph, so cannot lie outside
        require_in_model(circuit.nodes, config)
    return circuit


def read_circuits(
    sources: Iterable[CircuitSource], config: Config | None, top: int | None
) -> list[Circuit | EdgeCircuit]:
    """`top` applies to each that has scores, and at least one must."""
    found = [_read(source, config, ranked=top is not None) for source in sources]
    if top is not None and not any(isinstance(each, Ranked) for each in found):
        raise InputError(TOP_NEEDS_SCORES)
    return [each.circuit(top) if isinstance(each, Ranked) else each for each in found]


def read_ranking(source: str | os.PathLike[str] | Ranking, config: Config) -> Ranking:
    """From EAP-IG's or MIB's JSON, or from the folder of a sweep or search of edges."""
    if isinstance(source, str) and not os.path.exists(os.path.expanduser(source)):
        raise InputError(f"there is no file or folder {source}")
    found = _read(source, of_kind(config, Config, "model.config"), ranked=True)
    if isinstance(found, NodeRanking):
        raise InputError(f"{source} is a graph of nodes, and a curve ranks edges. Audit it with --top N")
    if not isinstance(found, Ranking):
        raise InputError(f"{source} has no scores: give a graph file, or the folder of a sweep of edges")
    found.require_scores()
    return found


def _read(source: CircuitSource, config: Config | None, ranked: bool) -> Found:
    if isinstance(source, Circuit):
        return source
    if isinstance(source, Edges):
        source = EdgeCircuit(source)
    if isinstance(source, EdgeCircuit | Ranking):
        if source.edges.graph != Graph.of(_needed(config)):
            raise InputError(f"these edges are for another model: {source.edges.graph}")
        return source
    if isinstance(source, os.PathLike):
        return _from_file(Path(source).expanduser(), config, ranked)
    if not isinstance(source, str):
        return _from_text(one_text(source, "a circuit"), config)
    if source.lower() in BUILT_IN:
        if os.path.exists(source):
            raise InputError(
                f"{source} is both a built-in circuit and a path here. Write {os.curdir}{os.sep}{source} for "
                "the path; for the built-in circuit, rename the path or work in another folder"
            )
        if config:
            require_gpt2(f"the built-in circuit {source}", config)
        return _from_text(BUILT_IN[source.lower()], config)
    if os.path.isfile(path := os.path.expanduser(source)):
        return _from_file(Path(path), config, ranked)
    try:
        return _from_text(source, config)
    except InputError as error:
        if os.path.exists(path):
            return _from_file(Path(path), config, ranked)
        if len(source.split()) > 1 or "@" in source or "," in source or is_edge(source):
            raise
        raise InputError(
            f"{error}. Nor is it a file, or a built-in circuit ({', '.join(BUILT_IN)})"
        ) from None


def require_gpt2(what: str, config: Config) -> None:
    """A fine-tuned GPT-2 may keep its heads' roles. In another family, their numbers mean nothing."""
    if config.family != "gpt2":
        raise InputError(
            f"{what} names heads of GPT-2 small, and this is a {config.family} model. "
            "Find this model's own heads with `gpt2np sweep` or `gpt2np search`"
        )


def _file_of(folder: Path, ranked: bool) -> Path:
    verified_run(folder)
    names = [GRAPH_FILE] if ranked else ["circuit.txt", GRAPH_FILE]
    for name in names:
        if (folder / name).is_file():
            return folder / name
    raise InputError(f"the folder {folder} has no {' or '.join(names)}; a sweep of edges writes one")


def _from_file(path: Path, config: Config | None, ranked: bool) -> Found:
    if path.is_dir():
        path = _file_of(path, ranked)
    refuse_pickle(path)
    run, text = verified_run(path), read_text(path)
    if run and run["format"] == 1:  # it had no scope line, so a class could have that name
        text = re.sub(r"(?im)^scope:", "scope class:", text)
    try:
        found = _from_content(text, path, config)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    if run and found.made.model is None:
        return replace(found, made=_made_by_run(path.parent, run).filled_from(found.made))
    return found


def _from_content(text: str, path: Path, config: Config | None) -> Found:
    if not text.strip():
        raise InputError("the file is empty")
    if is_graphviz(text):
        return circuit_of_graphviz(text, Graph.of(_needed(config)))
    if path.suffix.lower() != ".json" and not re.match(r'\s*+(\{|\[\s*+["\[])', text):
        return _from_text(text, config)
    document = parse_json(text)
    if not isinstance(document, list):
        return read_graph(document, str(path), _needed(config))
    if all(isinstance(each, str) for each in document):
        return _from_text("\n".join(document), config)
    if all(isinstance(each, list) and list(map(type, each)) == [str, str] for each in document):
        return circuit_of_pairs(document, Graph.of(_needed(config)))
    raise InputError("a list must hold names of nodes or edges, or else pairs of a sender and a receiver")


def _made_by_run(folder: Path, info: dict[str, Any]) -> Made:
    """In formats 1 and 2, only the run's records say how its circuit was made."""
    try:
        settings, model = info["settings"], info["model"]
        require_unchanged(folder, {"prompts.jsonl": info["files"]["prompts.jsonl"]})
        with (folder / "prompts.jsonl").open("rb") as lines:
            bos = {json.loads(line)["bos"] for line in lines}
        return Made(
            scope=settings["scopes"][0] if info["format"] == 1 else None,
            replace=settings["replacements"][0] if len(settings["replacements"]) == 1 else None,
            model=ModelName.of(Identity(model["name"], model["revision"], model["sha256"])),
            bos=bos.pop() if len(bos) == 1 else None,
        )
    except (LookupError, TypeError) as error:
        raise InputError(f"{folder / INFO} is malformed ({error!r})") from None


def _from_text(text: str, config: Config | None) -> Circuit | EdgeCircuit:
    listing = read_listing(text)
    if any(is_edge(word) for _, word in listing.members):
        return edge_circuit(listing, Graph.of(_needed(config)))
    return node_circuit(listing)


def _needed(config: Config | None) -> Config:
    if config is None:
        raise InputError("this is a circuit of edges, which can be read only with a model's config")
    return config


def parse_scope(text: str | Iterable[str], config: Config) -> nodes.Scope | EdgeScope:
    """`heads@END` and the like give a scope with `nodes`, and `edges` one with `edges`. Both have `parts`."""
    text, config = one_text(text, "a scope, such as heads@END"), of_kind(config, Config, "model.config")
    return (parse_edge_scope if is_edge_scope(text) else nodes.parse_scope)(text, config)
