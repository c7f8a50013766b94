"""A search of edges, by learning a ranking, beside EAP-IG's circuits and connected random ones."""

import random
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from gpt2np.audits.guide import Guide
from gpt2np.circuits.circuit import EdgeCircuit
from gpt2np.circuits.edge_text import EdgeScope
from gpt2np.circuits.edges import Edges
from gpt2np.circuits.graph_file import GRAPH_FILE, graph_json
from gpt2np.circuits.ranking import Ranking
from gpt2np.errors import InputError
from gpt2np.metrics import Metric
from gpt2np.model.gpt2 import GPT2
from gpt2np.parts.edges import EdgeMembers, EdgeRivals
from gpt2np.result import Result
from gpt2np.running.inputs import read_inputs
from gpt2np.running.passes import Trial
from gpt2np.runs.summary import CurvePoint, Figures, Worth
from gpt2np.searches.learning import learn_ranking
from gpt2np.searches.shared import TARGET, Dev, Searching, SearchSpec
from gpt2np.sweeps.estimates import STEPS, ig_applies

CURVE_SIZES = (25, 50, 100, 200, 400, 800, 1600)  # the range that a nested ranking is trained for
FINER_STEPS = 8  # between the last of those that misses the target and the first that meets it
FURTHEST_BASELINE = 16  # times the size of the circuit found
FURTHEST_RANDOM = 4


def _require_searchable(scope: EdgeScope, size: int | None) -> None:
    if not scope.whole:
        raise InputError("a search chooses among all edges, as in --scope edges or edges@END, and not a list")
    if size is not None and not 1 <= size <= len(scope.edges):
        raise InputError(f"--size must be from 1 to {len(scope.edges):,}, the edges in the scope")


def _require_gradient(metric: Metric, steps: int | None) -> None:
    if metric.gradient is None:
        raise InputError(
            "a search of edges follows gradients, and a metric that is a Python function has none; "
            "use a built-in one"
        )
    if metric.column == "kl" and steps is None:
        raise InputError(
            "with the metric kl, a search of edges needs resampling from pairs of equal length, since the "
            "gradient of KL in the unedited run is zero. Use such pairs, or another metric"
        )


def _ranking(job: Searching, scope: EdgeScope, scores: np.ndarray) -> Ranking:
    """With the digits that graph.json will have, so that `--top` gives the same circuits."""
    rounded = np.array([float(f"{score:.7g}") for score in scores.tolist()])
    return Ranking(scope.edges, rounded, Edges(scope.edges.graph), job.inputs.made(scope.name, job.replace))


def _choose_size(dev: Dev, learned: Ranking, sizes: Sequence[int]) -> tuple[int, str]:
    """The smallest that meets the target or, if none does, the one with the lowest R; and which it was."""
    R_empty, *R = dev.judge([learned.strongest(size) for size in (0, *sizes)])
    met = [size for size, error in zip(sizes, R, strict=True) if error <= TARGET * R_empty]
    if not met:
        return sizes[int(np.argmin(R))], "limit"
    missed = max((size for size in sizes if size < met[0]), default=0)
    steps = {missed + (met[0] - missed) * step // FINER_STEPS for step in range(FINER_STEPS)}
    if between := sorted(steps - {missed}):
        R = list(dev.judge([learned.strongest(size) for size in between]))
        met += [size for size, error in zip(between, R, strict=True) if error <= TARGET * R_empty]
    return min(met), "target"


def _circuits(
    scope: EdgeScope, found: dict[int, Edges], size: int, estimated: Ranking, rng: random.Random
) -> dict[str, Edges]:
    """The search's circuits, and the baselines at their sizes and at doublings beyond."""
    sizes = sorted(found)
    while sizes[-1] < min(FURTHEST_BASELINE * size, len(scope.edges)):
        sizes.append(min(2 * sizes[-1], len(scope.edges)))
    curve = {}
    for n in sizes:
        top = estimated.strongest(n)
        if n in found:
            curve[f"search-{n}"] = found[n]
        curve[f"top-{n}"] = top
        if n in found or n <= FURTHEST_RANDOM * size:
            for drawn in EdgeRivals(found.get(n, top), [scope]).draw(1, rng):
                curve[f"random-{n}-0"] = drawn
    return curve


def _worth(points: Sequence[CurvePoint], size: int, figure: Literal["R", "kl"]) -> Worth:
    ours = next(point["test"][figure] for point in points if point["name"] == f"search-{size}")
    beats = None
    for point in points:
        if point["method"] == "top":
            if point["test"][figure] <= ours:
                return {"beats": beats, "matched_by": point["size"]}
            beats = point["size"]
    return {"beats": beats, "matched_by": None}


def search_edges(model: GPT2, spec: SearchSpec, scope: EdgeScope) -> Result:
    _require_searchable(scope, spec.size)
    job = Searching(read_inputs(model, spec.prompts, scope.edges, spec), spec, of_edges=True)
    scorer, seed = job.dev_scorer, job.inputs.seed
    steps = STEPS if ig_applies(scorer.prompts, job.replace) else None
    _require_gradient(scorer.metric, steps)
    recording = job.begin(scope.name, ["estimates", "search"], {}, {"steps": steps})

    with recording.stage("estimates"):
        job.progress.announce(1, len(scorer.prompts), f"estimates by {'ig' if steps else 'gradient'}: ")
        estimates = scorer.mean_estimate(scope.edges, job.replace, steps)

    with recording.stage("search"):
        # NumPy takes no negative seed.
        scores = learn_ranking(
            scorer, scope.edges, job.replace, estimates, job.size, seed % 2**64, job.progress
        )
        learned = _ranking(job, scope, scores)
        if job.size is None:
            sizes = sorted({min(size, len(scope.edges)) for size in CURVE_SIZES})
            size, stop = _choose_size(job.dev(scope.edges), learned, sizes)
        else:
            sizes, size, stop = [], job.size, "size"
        found = {n: learned.strongest(n) for n in (*sizes, size)}
        circuit = EdgeCircuit(found[size], made=learned.made)
        members = EdgeMembers(circuit)
        trial = Trial(members, scope, job.replace)
        effects = Guide(scorer, random.Random(f"gradients {seed}")).on_circuit(trial)

    with recording.stage("curve"):
        curve = _circuits(
            scope, found, size, _ranking(job, scope, estimates), random.Random(f"random {seed}")
        )
        job.run_curve(trial, curve)

    with recording.stage("figures"):
        figures: Figures = {
            **members.described(lambda: effects),
            "search": {"stop": stop, "target": job.target},
            **job.figures(trial, curve),
            "ends": {
                "full": job.split_figures(trial, trial.full(), "test"),
                "empty": job.split_figures(trial, trial.empty(), "test"),
            },
        }
        figures["worth"] = {
            "R": _worth(figures["curve"], size, "R"),
            "kl": _worth(figures["curve"], size, "kl"),
        }
        figures |= members.figures([scope], [figures["whole_circuit"]], curve, model.config)
        result = job.result(recording, figures, circuit)
        result.extras[GRAPH_FILE] = graph_json(replace(learned, chosen=circuit.edges), model.config)
    return recording.finish(result)
