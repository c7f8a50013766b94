"""The three ways to put a scope's parts in order, which is all that differs between kinds of part.

`Gradients` serves any kind. Heads and MLPs are few enough for `Patching` to try each, when a size is given.
Edges work together so closely that a faithful circuit is far smaller if their order comes from `Learning`.
"""

import random
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from gpt2np.circuits.edges import Edges
from gpt2np.circuits.graph_file import GRAPH_FILE, graph_json
from gpt2np.circuits.ranking import Ranking
from gpt2np.engine.edits import full
from gpt2np.errors import InputError
from gpt2np.parts.kinds import as_members
from gpt2np.parts.members import NOTHING, Parts, Subset
from gpt2np.parts.nodes import NodeRivals
from gpt2np.runs.data import Record
from gpt2np.searches import grow_and_prune
from gpt2np.searches.dev import Dev
from gpt2np.searches.job import Job
from gpt2np.searches.learning import learn_ranking
from gpt2np.searches.mending import Mending
from gpt2np.searches.uses import find_uses
from gpt2np.sweeps.estimates import STEPS, ig_applies

MOST_MEMBERS = 6400  # that a search for completeness grows to, unless --size says otherwise
MOST_STEPS_SHOWN = 8
LEARNED_SIZES = (25, 50, 100, 200, 400, 800, 1600, 3200, 6400)  # on the curve of a learned ranking
RANDOM_PER_SIZE = 3  # beside a circuit that was found by patching
FURTHEST_EAP_IG = 16  # times the size of the circuit found


@dataclass
class Found:
    parts: Parts
    stop: str
    steps: Sequence[Parts]  # for the curve, one of each size. The circuit found is among them
    gaps: dict[int, Parts] = field(default_factory=dict)  # by size: the knockout with the widest gap on dev
    needed_after: dict[str, tuple[str, ...]] = field(default_factory=dict)  # as a circuit holds it


class Gradients:
    name = "gradients"

    def __init__(self, job: Job) -> None:
        """Refuses what the method cannot do. No pass is run yet."""
        self.job = job
        self.settings: Record = {"method": self.name}
        self.order: np.ndarray  # [candidate]: the baseline's scores, once `find` has run
        self._require_usable()

    def _require_usable(self) -> None:
        if self.job.scorer.metric.gradient is None:
            if not _of_heads_and_mlps(self.job):
                raise InputError(
                    "a search of edges or neurons follows gradients, and a metric that is a Python function "
                    "has none; use a built-in one"
                )
            self.job.inputs.require_room(len(self.job.scope.parts))

    def find(self, dev: Dev) -> Found:
        self.order = dev.effects_in_model(NOTHING).sizes
        if not self.order.any():  # as for KL, which has no slope in the unedited model
            self.order = dev.effects_in_circuit(NOTHING, NOTHING)
        return self._mended(dev)

    def top(self, dev: Dev, size: int) -> Parts:
        """The baseline of this size."""
        return dev.candidates.take(np.argsort(-np.abs(self.order), kind="stable")[:size].tolist())

    def rivals(self, circuit: Parts, rng: random.Random) -> Sequence[Parts]:
        return as_members(circuit).rivals([self.job.scope], self.job.inputs.prompts).draw(1, rng)

    def further_sizes(self, found: Found) -> list[int]:
        """Those at which only the baseline is run."""
        return []

    def files(self, found: Found) -> dict[str, str]:
        return {}

    def _mended(self, dev: Dev, ranking: np.ndarray | None = None) -> Found:
        job, candidates = self.job, dev.candidates
        prunes = job.spec.prune and ranking is None  # to learn a ranking is already to prune the whole scope
        start = candidates.numbers(job.origin if prunes else job.start.parts)
        classes = [candidates.numbers(job.start.take(subset)) for subset in job.start.classes.values()]
        mending = Mending(dev, job.goal == "complete", classes, ranking, within=start if prunes else None)
        if job.goal is None:
            circuit, stop = mending.resize(start, min(job.spec.size or 0, len(candidates))), "size"
        else:
            most = job.spec.size or (MOST_MEMBERS if job.goal == "complete" else len(candidates))
            largest = len(start) if prunes else min(most, len(candidates))
            circuit, passes = mending.search(start, NOTHING if prunes else start, largest)
            stop = "target" if passes else "short" if prunes else "limit"

        by_size = {len(each): each for each in (*mending.circuits, circuit) if each or not circuit}
        sizes = sorted(by_size)
        places = np.linspace(0, len(sizes) - 1, min(len(sizes), MOST_STEPS_SHOWN - 1)).round().astype(int)
        shown = [by_size[size] for size in sorted({len(circuit), *(sizes[place] for place in places)})]
        found = Found(candidates.take(circuit), stop, [candidates.take(each) for each in shown])
        if job.goal == "complete" and circuit:
            found.gaps = {len(each): candidates.take(mending.widest_gap(each)) for each in shown}
            met = mending.strains(circuit, mending.knockouts)
            found.needed_after = {
                _names(dev, frozenset([member]))[0]: _names(dev, knockout)
                for member, knockout in find_uses(dev, circuit, met).items()
            }
        return found


def _names(dev: Dev, subset: Subset) -> tuple[str, ...]:
    return tuple(dev.candidates.members.spell(subset).split())


class Patching(Gradients):
    name = "patching"

    def _require_usable(self) -> None:
        self.job.inputs.require_room(len(self.job.scope.parts))

    def find(self, dev: Dev) -> Found:
        job, size = self.job, self.job.spec.size
        assert isinstance(job.origin, tuple) and isinstance(job.scope.parts, tuple) and size is not None
        self.fixed, nodes = ((), job.origin) if job.spec.prune else (job.origin, job.scope.parts)
        nodes = tuple(node for node in nodes if node not in self.fixed)
        R_empty, self.ranked = dev.judge([()])[0], self.fixed
        if nodes:
            values = dev.values([full([node], job.replace) for node in nodes], "single effects: ")
            order = np.argsort(-np.abs((values - dev.model).mean(axis=1)), kind="stable")
            self.ranked += tuple(nodes[place] for place in order)
        if job.spec.prune:
            walk = grow_and_prune.prune(dev.judge, job.origin, size, R_empty)
        else:
            walk = grow_and_prune.grow(dev.judge, job.origin, self.ranked, size, R_empty)
        return Found(walk.circuits[-1], walk.stop, walk.circuits)

    def top(self, dev: Dev, size: int) -> Parts:
        return self.ranked[:size]

    def rivals(self, circuit: Parts, rng: random.Random) -> Sequence[Parts]:
        assert isinstance(circuit, tuple) and not isinstance(self.job.scope.parts, Edges)
        scopes: list = [self.job.scope]
        drawn = NodeRivals(circuit, scopes, self.job.inputs.prompts, self.fixed).draw(RANDOM_PER_SIZE, rng)
        return [circuit] if circuit == self.fixed else drawn  # every curve begins at the start


class EdgeGradients(Gradients):
    """Edges have a customary baseline, EAP-IG, and a customary file for their ranking."""

    def _require_usable(self) -> None:
        super()._require_usable()
        scorer = self.job.dev_scorer
        self.steps = self.settings["steps"] = STEPS if ig_applies(scorer.prompts, self.job.replace) else None
        if scorer.metric.column == "kl" and self.steps is None:
            raise InputError(
                "with the metric kl, a search of edges needs resampling from pairs of equal length, since "
                "the gradient of KL in the unedited run is zero. Use such pairs, or another metric"
            )

    def _estimate(self, dev: Dev) -> np.ndarray:
        """Sets the baseline's order, and returns the root mean square of the same estimates."""
        edges, scorer = dev.candidates.parts, dev.scorer
        assert isinstance(edges, Edges)
        dev.progress.announce(1, len(scorer.prompts), f"estimates by {'ig' if self.steps else 'gradient'}: ")
        means, strengths = scorer.estimate_moments(edges, self.job.replace, self.steps)
        self.order = _as_saved(means)
        self.ranking = Ranking(edges, self.order, Edges(edges.graph), self.job.made)
        return strengths

    def find(self, dev: Dev) -> Found:
        self._estimate(dev)
        return self._mended(dev)

    def further_sizes(self, found: Found) -> list[int]:
        sizes, every = [max(map(len, found.steps))], len(self.ranking.edges)
        while sizes[-1] < min(FURTHEST_EAP_IG * len(found.parts), every):
            sizes.append(min(2 * sizes[-1], every))
        return sizes[1:]

    def files(self, found: Found) -> dict[str, str]:
        """A start at finer positions than the scope's has edges that no graph of the scope could mark."""
        if self.ranking.edges != self.job.scope.parts:
            return {}
        assert isinstance(found.parts, Edges)
        return {
            GRAPH_FILE: graph_json(replace(self.ranking, chosen=found.parts), self.job.inputs.model.config)
        }


class Learning(EdgeGradients):
    name = "learning"

    def find(self, dev: Dev) -> Found:
        job, strengths, edges = self.job, self._estimate(dev), self.ranking.edges
        start = sorted(dev.candidates.numbers(job.start.parts))
        free = np.setdiff1d(np.arange(len(edges)), start)
        size = None if job.goal else (job.spec.size or 0) - len(start)
        scores = np.zeros(len(edges))
        if len(free) and size != 0:  # the start is left out of the scope that is learned, so it stays live
            seed = job.inputs.seed % 2**64  # NumPy takes no negative seed
            scores[free] = learn_ranking(
                dev.scorer, edges.take(free), job.replace, strengths[free], size, seed, job.progress
            )
        scores[start] = scores.max() + 1 + strengths[start] / (strengths.max() or 1)
        self.ranking = learned = replace(self.ranking, scores=_as_saved(scores))
        if job.goal is None:
            circuit = learned.strongest(job.spec.size or 0)
            return Found(circuit, "size", [circuit])
        found = self._mended(dev, learned.scores)
        tops = [learned.strongest(size) for size in LEARNED_SIZES if size >= len(start)]
        by_size = {len(each): each for each in (*tops, found.parts)}
        return replace(found, steps=[by_size[size] for size in sorted(by_size)])


def _as_saved(scores: np.ndarray) -> np.ndarray:
    """With the digits that graph.json will have, so that `--top` gives the same circuits."""
    return np.array([float(f"{score:.7g}") for score in scores.tolist()])


def _of_heads_and_mlps(job: Job) -> bool:
    parts = job.scope.parts
    return not isinstance(parts, Edges) and all(node.site != "neurons" for node in parts)


def method_for(job: Job) -> Gradients:
    scope, start = job.scope.parts, job.start.parts
    if isinstance(scope, Edges) and isinstance(start, Edges):
        learns = job.goal != "complete" and not (start and job.spec.prune) and not start - scope
        return (Learning if learns else EdgeGradients)(job)
    return (Patching if job.goal is None and _of_heads_and_mlps(job) else Gradients)(job)
