"""Better than chance: the circuit's error, ranked among those of random circuits of the same shape."""

from collections.abc import Mapping

from gpt2np.parts.members import Parts
from gpt2np.running.passes import Passes, Trial
from gpt2np.runs.figures import residual
from gpt2np.runs.summary import RandomRanking, Rival


def rank_among(passes: Passes, trial: Trial, rivals: Mapping[str, Parts]) -> RandomRanking:
    model, members = passes.values(trial.full()), trial.members
    claim = residual(model, passes.values(trial.kept()))
    records: list[Rival] = []
    for name, parts in rivals.items():
        D, overlap = passes.values(trial.rival(name, parts)), members.shared(parts) - members.in_every_rival
        records.append({"name": name, "F": float(D.mean()), "R": residual(model, D), "overlap": overlap})
    return {
        **trial.heading,
        "R": claim,
        "rank": 1 + sum(record["R"] < claim for record in records),
        "ties": sum(record["R"] == claim for record in records),
        "drawn": len(members) - members.in_every_rival,
        "circuits": records,
    }
