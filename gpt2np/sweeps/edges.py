"""A sweep of edges."""

import sys
import time

import numpy as np
from tqdm import tqdm

from gpt2np.circuits.edge_text import EdgeScope
from gpt2np.circuits.edges import Edges
from gpt2np.circuits.graph_file import GRAPH_FILE, graph_json
from gpt2np.circuits.made import Made
from gpt2np.circuits.ranking import Ranking
from gpt2np.engine.edits import full
from gpt2np.errors import InputError
from gpt2np.model.gpt2 import GPT2
from gpt2np.result import Result
from gpt2np.running.inputs import read_inputs
from gpt2np.running.passes import Named
from gpt2np.runs.summary import Figures, SweptNode
from gpt2np.show.common import plural
from gpt2np.sweeps.estimates import add_patched, to_patch
from gpt2np.sweeps.shared import Sweeping, SweepSpec

TIMED_EDGES = 48
ROW_BYTES = 70


def _refuse_flags_for_nodes(spec: SweepSpec) -> None:
    if spec.to:
        raise InputError("--to is for nodes: an edge already names its receiver")
    if spec.each_position:
        raise InputError("--each-position is for nodes. Name the edges' positions, as in edges@S2,edges@END")
    if spec.restore or spec.direct:
        raise InputError(f"--{'restore' if spec.restore else 'direct'} is for nodes, not edges")


def _say_the_cost(job: Sweeping, wanted: list[Named]) -> None:
    """Whether or not progress is shown, since this can take hours. The edges timed are not run again."""
    prompts = len(job.inputs.prompts)
    passes = len(wanted) * prompts
    print(
        f"Patching all {len(wanted):,} edges on {plural(prompts, 'prompt')} costs {passes:,} passes, and "
        f"about {passes * ROW_BYTES / 1e6:,.0f} MB of rows. --method gradient or ig estimates them all in a "
        "few passes for each prompt.",
        file=sys.stderr,
    )
    timed, start = wanted[:: max(1, len(wanted) // TIMED_EDGES)], time.perf_counter()
    job.passes.run(timed)
    seconds = (time.perf_counter() - start) * len(wanted) / len(timed)
    print(
        f"At the pace of {len(timed)} of them, it will take about {tqdm.format_interval(seconds)}.",
        file=sys.stderr,
    )


def sweep_edges(model: GPT2, spec: SweepSpec, scope: EdgeScope, made: Made) -> Result:
    _refuse_flags_for_nodes(spec)
    edges = scope.edges
    inputs = read_inputs(model, spec.prompts, edges, spec, made=[made])
    job = Sweeping(inputs, scope, spec, all_edges=scope.whole)
    if job.method == "exact":
        inputs.require_room(len(edges))
    recording = job.begin()

    figures: Figures = {}
    edge_of = dict(zip(edges.names(), edges, strict=True))
    patched = list(edge_of)
    if job.method != "exact":
        with recording.stage("estimates"):
            job.announce_gradients()
            means = job.scorer.mean_estimate(edges, job.replace, job.steps)
            # The digits of a float32 are all there are, and the folder holds each figure three times.
            figures["sweep"] = [
                {"node": name, "effect": float(f"{effect:.7g}") + 0.0}
                for name, effect in zip(edge_of, means.tolist(), strict=True)
            ]
            patched = [record["node"] for record in to_patch(figures)]

    with recording.stage("passes"):
        wanted = [
            (job.label(name), full(Edges.of(edges.graph, [edge_of[name]]), job.replace)) for name in patched
        ]
        if job.method == "exact" and scope.whole:
            _say_the_cost(job, wanted)
        job.patch(wanted, "" if job.method == "exact" else "the strongest, exactly: ")

    with recording.stage("figures"):
        unpatched = job.passes.values(job.base)
        exact = [job.patched_record(each[0].knockout, job.passes.values(each), unpatched) for each in wanted]
        add_patched(figures, exact)
        result = job.result(recording, figures, {"scores": job.passes.table([*job.bases, *dict(wanted)])})
        result.extras[GRAPH_FILE] = graph_json(_ranking(job, scope, figures["sweep"]), model.config)
    return recording.finish(result)


def _ranking(job: Sweeping, scope: EdgeScope, records: list[SweptNode]) -> Ranking:
    """An edge helps where replacing it makes the metric worse."""
    effects = np.array([record["effect"] for record in records])
    return Ranking(
        scope.edges,
        0.0 - effects if job.passes.metric.higher_is_better else effects,
        chosen=Edges(scope.edges.graph),
        made=job.inputs.made(scope.name if scope.whole else None, job.replace),
    )
