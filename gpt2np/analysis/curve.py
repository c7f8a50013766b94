"""MIB's faithfulness curve (Mueller et al. 2025): what a ranking's top edges recover, at ten sizes."""

import os
from dataclasses import replace
from typing import Unpack

import numpy as np

from gpt2np.analysis.command import repeat_command
from gpt2np.analysis.faithfulness import ratio, residual
from gpt2np.analysis.inputs import read_inputs
from gpt2np.analysis.options import Options
from gpt2np.analysis.passes import Named, Passes
from gpt2np.analysis.progress import Progress
from gpt2np.analysis.recording import Recording
from gpt2np.circuits.edge_text import parse_edge_scope
from gpt2np.circuits.edges import Edges
from gpt2np.circuits.graph_file import GRAPH_FILE, graph_json
from gpt2np.circuits.ranking import Ranking
from gpt2np.circuits.reading import read_ranking
from gpt2np.errors import InputError
from gpt2np.model.gpt2 import GPT2
from gpt2np.patching.edits import CLEAN, kept
from gpt2np.prompts.reading import PromptSource
from gpt2np.results.summary import Figures, SizePoint, SplitFigures
from gpt2np.results.table import Label
from gpt2np.runs.result import Result

SHARES = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0)
ORDERS = ("signed", "absolute")


def _area(heights: list[float]) -> float:
    return float(np.trapezoid(heights, SHARES))


def curve(
    model: GPT2, prompts: PromptSource, ranking: str | os.PathLike[str] | Ranking, **options: Unpack[Options]
) -> Result:
    """Keep the top edges of a graph file or a sweep's folder, and resample the rest.

    `result.summary` has `CPR` and `CMD`. See `Options` for the other arguments.
    """
    if options.get("reference") is not None:
        raise InputError("--reference is for the mean, and a curve resamples")
    given = read_ranking(ranking, model.config)
    scope = parse_edge_scope(given.scope, model.config)
    ranked = given.filled(scope.edges)
    inputs = read_inputs(model, prompts, scope.edges, options, made=[given.made])
    inputs.replacements("resample")
    progress = Progress(options.get("progress", False))
    scorer = inputs.scorer(progress)
    scorer.prepare(["resample"])
    inputs.require_room(2 + len(ORDERS) * len(SHARES))
    recording = Recording(
        "curve",
        inputs,
        progress,
        command=repeat_command("curve", inputs, ["resample"], {"ranking": GRAPH_FILE, "seed": None}),
        settings={
            "scopes": [scope.name],
            "replacements": ["resample"],
            "edges": len(scope.edges),
            "scored": len(given.edges),
            "notice": " ".join(inputs.carried.notices(["resample"])) or None,
        },
        stages=["passes", "figures"],
        out=options.get("out"),
        files={
            GRAPH_FILE: graph_json(replace(given, made=inputs.made(scope.name, "resample")), model.config)
        },
    )

    def system(name: str, circuit: Edges) -> Named:
        return Label(scope.name, "resample", "kept", circuit=name), kept(circuit, scope.edges, "resample")

    circuits = {
        (order, share): ranked.strongest(int(share * len(scope.edges)), signed=order == "signed")
        for order in ORDERS
        for share in SHARES
    }
    systems = {
        (order, share): system(f"{order}-{share:g}", each) for (order, share), each in circuits.items()
    }
    whole: Named = Label(scope.name, "none", "full"), CLEAN
    empty = system("empty", Edges(scope.edges.graph))
    wanted = dict([whole, empty, *systems.values()])
    passes = Passes(scorer)
    with recording.stage("passes"):
        progress.announce(len(set(wanted.values())), len(inputs.prompts))
        passes.run(wanted.items())

    def figures_of(named: Named) -> SplitFigures:
        model_D, D, empty_D = (passes.values(each) for each in (whole, named, empty))
        return {
            "F": float(D.mean()),
            "R": residual(model_D, D),
            "recovered": ratio(D - empty_D, model_D - empty_D),
            "top1": passes.top1(named, np.arange(len(D))),
        }

    with recording.stage("figures"):
        points: list[SizePoint] = [
            {
                "name": systems[order, share][0].circuit,
                "order": order,
                "share": share,
                "edges": len(circuit),
                "connected": len(circuit.connected()),
                "digest": circuit.digest,
                **figures_of(systems[order, share]),
            }
            for (order, share), circuit in circuits.items()
        ]
        figures: Figures = {"CPR": None, "CMD": None, "points": points}
        figures["ends"] = {"full": figures_of(whole), "empty": figures_of(empty)}
        # The shares have one denominator, so all are withheld or none is.
        if recovered := [point["recovered"] for point in points if point["recovered"] is not None]:
            figures["CPR"] = _area(recovered[: len(SHARES)])
            figures["CMD"] = _area([abs(1 - f) for f in recovered[len(SHARES) :]])
        result = recording.result([scorer], figures, passes.tables("curve"))
    return recording.finish(result)
