"""A search of nodes, by growing or pruning, beside the largest single effects and random circuits."""

import math
import random

import numpy as np

from gpt2np.circuits.circuit import Circuit, require_in_scope
from gpt2np.circuits.nodes import Nodes, Scope, require_in_model, spell
from gpt2np.engine.edits import full
from gpt2np.errors import InputError
from gpt2np.model.gpt2 import GPT2
from gpt2np.parts.nodes import NodeMembers, NodeRivals
from gpt2np.result import Result
from gpt2np.running.inputs import read_inputs
from gpt2np.running.passes import Trial
from gpt2np.runs.summary import Figures, scope_record
from gpt2np.searches import grow_and_prune as steps
from gpt2np.searches.shared import Dev, Searching, SearchSpec

MOST_NODES_GROWN = 30
RANDOM_PER_SIZE = 3


def _require_reachable(size: int | None, origin: Nodes, prune: bool) -> None:
    smallest, largest = (1, len(origin)) if prune else (max(len(origin), 1), math.inf)
    if size is not None and not smallest <= size <= largest:
        verb = "prune" if prune else "grow"
        raise InputError(f"cannot {verb} a circuit of {len(origin)} nodes to --size {size}")


def _by_single_effect(dev: Dev, nodes: Nodes) -> Nodes:
    if not nodes:
        return ()
    values = dev.values([full([node], dev.replace) for node in nodes], "single effects: ")
    return tuple(nodes[i] for i in np.argsort(-np.abs((values - dev.model).mean(axis=1)), kind="stable"))


def search_nodes(model: GPT2, spec: SearchSpec, scope: Scope, start: Circuit | None) -> Result:
    prune, class_of = spec.prune, start.class_of if start else {}
    first = tuple(class_of)
    require_in_model(first, model.config)
    origin = scope.nodes if prune and start is None else first
    _require_reachable(spec.size, origin, prune)
    inputs = read_inputs(model, spec.prompts, first + scope.nodes, spec, made=[start.made] if start else [])
    job = Searching(inputs, spec)
    require_in_scope(first, scope, job.inputs.prompts)
    job.inputs.require_room(len(scope.nodes))
    flags = {"start": None if start is None else spell(first), "prune": prune}
    recording = job.begin(scope.name, ["search"], flags, {}, start)

    with recording.stage("search"):
        dev = job.dev(scope.nodes)
        R_empty = dev.judge([()])[0]
        fixed, candidates = ((), origin) if prune else (origin, scope.nodes)
        ranked = fixed + _by_single_effect(dev, tuple(node for node in candidates if node not in fixed))
        if prune:
            walk = steps.prune(dev.judge, origin, job.size or 1, job.target, R_empty)
        else:
            most = job.size or len(origin) + MOST_NODES_GROWN
            walk = steps.grow(dev.judge, origin, ranked, most, job.target, R_empty)

    rng = random.Random(f"random {job.inputs.seed}")
    curve: dict[str, Nodes] = {}
    for circuit in walk.circuits:
        n = len(circuit)
        curve[f"search-{n}"], curve[f"top-{n}"] = circuit, ranked[:n]
        draws = NodeRivals(circuit, [scope], job.inputs.prompts, fixed).draw(RANDOM_PER_SIZE, rng)
        if circuit == fixed:  # every curve begins at the start
            draws = [circuit]
        for draw, drawn in enumerate(draws):
            curve[f"random-{n}-{draw}"] = drawn
    classes = {node: class_of.get(node, str(node)) for node in walk.circuits[-1]}
    found = Circuit(classes, job.inputs.made(scope.name, job.replace))
    trial = Trial(NodeMembers(found), scope, job.replace)
    with recording.stage("curve"):
        job.run_curve(trial, curve)

    with recording.stage("figures"):
        figures: Figures = {
            "scopes": [scope_record(scope, model.config)],
            "search": {"stop": walk.stop, "target": job.target},
            **job.figures(trial, curve),
            "circuits": {name: spell(nodes) for name, nodes in curve.items()},
        }
        result = job.result(recording, figures, found)
    return recording.finish(result)
