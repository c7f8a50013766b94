"""MIB's faithfulness curve (Mueller et al. 2025): what a ranking's top edges recover, at ten sizes."""

import math
import os
from dataclasses import KW_ONLY, dataclass, replace
from itertools import product

import numpy as np

from gpt2np.circuits.edge_text import parse_edge_scope
from gpt2np.circuits.edges import Edges
from gpt2np.circuits.graph_file import GRAPH_FILE, graph_json
from gpt2np.circuits.ranking import Ranking, around_the_cut
from gpt2np.circuits.reading import read_ranking
from gpt2np.engine.edits import CLEAN, full, kept
from gpt2np.engine.scorer import Scorer
from gpt2np.errors import InputError, quote
from gpt2np.model.gpt2 import GPT2
from gpt2np.prompts.reading import PromptSource
from gpt2np.result import Result
from gpt2np.run_files import verified_run
from gpt2np.running.inputs import Inputs, read_inputs
from gpt2np.running.passes import Named, Passes
from gpt2np.running.progress import Progress
from gpt2np.running.recording import Recording
from gpt2np.running.spec import Spec, takes
from gpt2np.runs.figures import circuit_figures, residual
from gpt2np.runs.summary import Figures, SizePoint, SplitFigures
from gpt2np.runs.table import Label

METHOD_NAMES = {"exact": "exact patching", "gradient": "EAP", "ig": "EAP-IG"}
SHARES = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0)
ORDERS = ("signed", "absolute")
SIGN_PROMPTS = 32  # at most, of those that the sign is found on
# These two are shares of the empty circuit's mean error.
CLEAR_SIGN = 0.1  # a smaller difference is not worth a refusal
IDLE_TIE = 1e-3  # tied edges that change the scores by less than this change no figure


def _area(heights: list[float]) -> float:
    return float(np.trapezoid(heights, SHARES))


def _origin(source: object) -> str:
    """What made a ranking, as far as its run folder tells. It ends the sentence "The ranking is from ..."."""
    info = verified_run(source)
    if info is None:
        return f"the file {os.path.basename(source)}" if isinstance(source, str | os.PathLike) else "Python"
    settings = info["settings"]
    if info["kind"] == "curve":  # which saves the ranking that it was given
        return settings.get("ranked_by", "an earlier curve")
    method = f" by {METHOD_NAMES[settings['method']]}" if info["kind"] == "sweep" else ""
    prompts = f", on {os.path.basename(info['input']['file'])}" if info["input"]["file"] else ""
    return (
        f"a {info['kind']} of {settings['scopes'][0]}{method}, for the metric {settings['metric']} under "
        f"{settings['replacements'][0]} ablation{prompts}"
    )


def _require_helpful_edges_positive(ranking: Ranking, inputs: Inputs) -> None:
    """The model must do worse without its edges of positive score than without those of negative score."""
    positive, negative = (ranking.edges.take(np.flatnonzero(sign * ranking.scores > 0)) for sign in (1, -1))
    if not negative:  # sizes of effects, or a learned order
        return
    some = inputs.prompts[:: math.ceil(len(inputs.prompts) / SIGN_PROMPTS)]
    scorer = Scorer(inputs.model, some, metric=inputs.metric, workers=inputs.workers)
    losses = [full(edges, "resample") for edges in (ranking.edges, positive, negative)]
    model, empty, no_positive, no_negative = scorer.score([CLEAN, *losses], vocabulary=False).values
    direction = 1 if scorer.metric.higher_is_better else -1
    positive_loss, negative_loss = (direction * float((model - D).mean()) for D in (no_positive, no_negative))
    # A random ranking has no sign: the model loses about as much without either half of it.
    is_clear = negative_loss - positive_loss > CLEAR_SIGN * residual(model, empty) > 0
    if is_clear and positive_loss < negative_loss / 2:
        raise InputError(
            f"the helpful edges of {ranking.name} seem to have negative scores. The model's mean score of "
            f"{model.mean():.3f} becomes {no_negative.mean():.3f} without those edges, and "
            f"{no_positive.mean():.3f} without the positive ones. Give --sign negative, or --sign positive "
            "to take the scores as they are"
        )


@dataclass(frozen=True)
class CurveSpec(Spec):
    prompts: PromptSource
    ranking: str | os.PathLike[str] | Ranking
    _: KW_ONLY
    sign: str | None = None


@takes(CurveSpec)
def curve(model: GPT2, spec: CurveSpec) -> Result:
    """Keep the top edges of a graph file or a sweep's folder, and resample the rest.

    `sign` says whether a helpful edge's score is "positive" or "negative"; without it, patching must agree
    with "positive". `result.summary` has `CPR` and `CMD`.
    """
    sign = spec.sign
    if spec.reference is not None:
        raise InputError("--reference is for the mean, and a curve resamples")
    if sign not in (None, "positive", "negative"):
        raise InputError(f"--sign must be positive or negative, not {quote(str(sign))}")
    given = read_ranking(spec.ranking, model.config)
    if sign == "negative":
        given = replace(given, scores=0.0 - given.scores)
    scope = parse_edge_scope(given.scope, model.config)
    ranked = given.filled(scope.edges)
    inputs = read_inputs(model, spec.prompts, scope.edges, spec, made=[given.made])
    inputs.replacements("resample")
    progress = Progress(spec.progress)
    scorer = inputs.scorer(progress)
    scorer.prepare(["resample"])
    inputs.require_room(2 + 2 * len(ORDERS) * len(SHARES))
    if sign is None:
        try:
            _require_helpful_edges_positive(ranked, inputs)
        except BaseException:
            inputs.workers.close()  # there is no recording yet, which would let go of a cluster
            raise

    # Where a size would split edges of equal score, its circuit stops short of them.
    circuits: dict[tuple[str, float], Edges] = {}
    past_ties: dict[tuple[str, float], Edges] = {}
    for order, share in product(ORDERS, SHARES):
        values = ranked.scores if order == "signed" else np.abs(ranked.scores)
        fewer, more = around_the_cut(values, int(share * len(scope.edges)))
        circuits[order, share] = ranked.strongest(fewer, signed=order == "signed")
        if more > fewer:
            past_ties[order, share] = ranked.strongest(more, signed=order == "signed")

    # The saved graph has positive scores for helpful edges, whatever the given one had.
    settled = inputs.as_saved(["resample"]) | {"ranking": GRAPH_FILE, "sign": "positive", "seed": 0}
    recording = Recording(
        "curve",
        inputs,
        progress,
        call=spec.call("curve", **settled),
        settings={
            "scopes": [scope.name],
            "replacements": ["resample"],
            "edges": len(scope.edges),
            "ranked_by": _origin(spec.ranking),
            "scored": len(given.edges),
            "negated": sign == "negative",
            "tied": [f"{order}-{share:g}" for order, share in past_ties],
            "notice": " ".join(inputs.carried.notices(["resample"])) or None,
        },
        stages=["passes", "figures"],
        out=spec.out,
        files={
            GRAPH_FILE: graph_json(replace(given, made=inputs.made(scope.name, "resample")), model.config)
        },
    )

    def system(name: str, circuit: Edges) -> Named:
        return Label(scope.name, "resample", "kept", circuit=name), kept(circuit, scope.edges, "resample")

    systems = {
        (order, share): system(f"{order}-{share:g}", each) for (order, share), each in circuits.items()
    }
    with_ties = {
        (order, share): system(f"{order}-{share:g}-with-ties", each)
        for (order, share), each in past_ties.items()
    }
    whole: Named = Label(scope.name, "none", "full"), CLEAN
    empty = system("empty", Edges(scope.edges.graph))
    wanted = dict([whole, empty, *systems.values(), *with_ties.values()])
    passes = Passes(scorer)
    with recording.stage("passes"):
        progress.announce(len(set(wanted.values())), len(inputs.prompts))
        passes.run(wanted.items())

    def figures_of(named: Named) -> SplitFigures:
        model_D, D, empty_D = (passes.values(each) for each in (whole, named, empty))
        figures = circuit_figures(model_D, D, empty_D, recording.units)
        return {"F": float(D.mean()), **figures, "top1": passes.top1(named, np.arange(len(D)))}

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
        for end in figures["ends"].values():  # they recover all and nothing, by definition
            del end["intervals"]
        moved = [residual(passes.values(systems[size]), passes.values(with_ties[size])) for size in with_ties]
        ties_matter = max(moved, default=0) > IDLE_TIE * figures["ends"]["empty"]["R"]
        # The shares have one denominator, so all are withheld or none is.
        recovered = [point["recovered"] for point in points if point["recovered"] is not None]
        if recovered and not ties_matter:
            figures["CPR"] = _area(recovered[: len(SHARES)])
            figures["CMD"] = _area([abs(1 - f) for f in recovered[len(SHARES) :]])
        result = recording.result([scorer], figures, passes.tables("curve"))
    return recording.finish(result)
