"""The search for a knockout that sets two systems far apart, such as the model and the circuit.

A gradient in each system says, for every member at once, whether the gap would gain from knocking that
member out, or from putting it back. One gradient misleads where members stand in for each other, or where a
probability is saturated. So the search first *drifts*: each member has a leaning, every step draws a
knockout by those leanings, and the gradient there moves them. It then *climbs* from the best knockout, and
keeps only the changes that patching confirms. A gap has two directions, and each gets a drift of its own
until one is ahead.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice

import numpy as np

from gpt2np.audits.guide import Guide
from gpt2np.engine.edits import Condition
from gpt2np.parts.members import Subset
from gpt2np.running.passes import Trial

Systems = Callable[[Subset], tuple[Condition, Condition]]  # the two, under a knockout

PATCH_COST, GRADIENT_COST = 2, 6  # in conditions, since both systems are run
# A leaning is the log-odds that a member is drawn into the knockout.
FIRST_LEANING, STRONGEST_LEANING = -1.5, 5.0
# Leanings move as in Adam. A member whose gains are all small beside the others' moves more slowly.
RATE, MOMENTUM, SQUARES_MOMENTUM, SMALLEST_SPREAD = 1.8, 0.5, 0.9, 0.3
SETTLED = 2  # a drift starts afresh, from even odds, once a stage changes no more members than this
DRIFTING = 0.82  # of the budget
STAGE_STEPS = 4  # after which the drifts are compared by patching
BEHIND = 0.7  # a direction is given up once its gap is under this share of the other's
BUNDLES = np.array([0.1, 0.3, 0.6])  # of the gain that a gradient promises; a bundle is the fewest that do
TRIES_A_CLIMB = 6


def _subset(chosen: np.ndarray) -> Subset:
    return frozenset(np.flatnonzero(chosen).tolist())


class _Drift:
    """Leanings that move toward a gap in one direction: 1 where the first system scores higher, or -1."""

    def __init__(self, members: int, direction: int, leaning: float) -> None:
        self.direction, self.done = direction, 0
        self.leanings = np.full(members, leaning)
        self.mean, self.squares = np.zeros(members), np.zeros(members)

    def draw(self, noise: np.ndarray | float = 0) -> Subset:
        return _subset(self.leanings + noise > 0)

    def move(self, gains: np.ndarray) -> None:
        """Only the gains' proportions count, so a step is as long where the score is saturated."""
        gains = self.direction * gains / (np.abs(gains).mean() or 1)
        self.done += 1
        self.mean = MOMENTUM * self.mean + (1 - MOMENTUM) * gains
        self.squares = SQUARES_MOMENTUM * self.squares + (1 - SQUARES_MOMENTUM) * gains**2
        spread = np.sqrt(self.squares / (1 - SQUARES_MOMENTUM**self.done))
        spread += SMALLEST_SPREAD * spread.mean() or 1
        step = RATE * self.mean / (1 - MOMENTUM**self.done) / spread
        self.leanings = np.clip(self.leanings + step, -STRONGEST_LEANING, STRONGEST_LEANING)


class GapSearch:
    """`budget` is in conditions."""

    def __init__(self, guide: Guide, trial: Trial, systems: Systems, budget: int, seed: int) -> None:
        self.guide, self.systems, self.left = guide, systems, budget
        self.parts, self.replacement = trial.members.parts, trial.replace
        self.rng = np.random.default_rng(seed)
        self.gaps: dict[Subset, float] = {}  # patched, on the guide's usual prompts
        self._untried: dict[Subset, Iterator[Subset]] = {}  # the neighbours of those that were climbed from

    def ranked(self) -> list[Subset]:
        return sorted(self.gaps, key=lambda knockout: -abs(self.gaps[knockout]))

    def _widest(self, direction: int) -> float:
        return max(direction * gap for gap in self.gaps.values())

    def patch(self, knockouts: Iterable[Subset]) -> None:
        new = [each for each in dict.fromkeys(knockouts) if each not in self.gaps]
        if new := new[: max(0, self.left // PATCH_COST)]:
            scores = self.guide.scores([system for each in new for system in self.systems(each)])
            self.gaps |= zip(new, (scores[::2] - scores[1::2]).tolist(), strict=True)
            self.left -= PATCH_COST * len(new)

    def _stage(self, drift: _Drift, straying: float) -> list[Subset]:
        """A few steps, each on other prompts. Returns the knockouts that are worth patching."""
        drawn = {}
        for _ in range(STAGE_STEPS):
            knockout = drift.draw(straying * self.rng.logistic(size=len(self.parts)))
            samples = set(self.rng.permutation(self.guide.order)[: self.guide.prompts_a_step].tolist())
            scores, effects = self.guide.scorer.part_effects(
                self.parts, self.replacement, self.systems(knockout), samples
            )
            self.left -= GRADIENT_COST
            drawn[knockout] = drift.direction * (scores[0] - scores[1])
            drift.move(effects[0] - effects[1])
        return [drift.draw(), max(drawn, key=drawn.__getitem__)]

    def drift(self) -> None:
        """The draws stray less and less from the leanings, as the budget for drifting is spent."""
        budget, stage_cost = DRIFTING * self.left, STAGE_STEPS * GRADIENT_COST
        end = self.left - budget
        drifts = [_Drift(len(self.parts), direction, FIRST_LEANING) for direction in (1, -1)]
        while self.guide.has_gradient and self.left - len(drifts) * stage_cost >= end:
            straying = (self.left - end) / budget
            before = [drift.draw() for drift in drifts]
            self.patch([each for drift in drifts for each in self._stage(drift, straying)])
            for number, drift in enumerate(drifts):
                if len(drift.draw() ^ before[number]) <= SETTLED:
                    drifts[number] = _Drift(len(self.parts), drift.direction, 0.0)
            widest = max(self._widest(1), self._widest(-1))
            drifts = [drift for drift in drifts if self._widest(drift.direction) >= BEHIND * widest]
            if self.left - len(drifts) * stage_cost < end:
                drifts = [max(drifts, key=lambda drift: self._widest(drift.direction))]

    def _neighbours(self, knockout: Subset) -> Iterator[Subset]:
        """The likeliest improvements come first: a few bundles of changes, and then each single change."""
        first, second = self.guide.effects(self.parts, self.replacement, self.systems(knockout))
        self.left -= GRADIENT_COST * self.guide.has_gradient
        gains = np.copysign(1, self.gaps[knockout]) * (first - second)
        gains[list(knockout)] *= -1  # these would be put back
        shuffled = self.rng.permutation(len(gains))  # with no gradient, this alone chooses
        order = shuffled[np.argsort(-gains[shuffled], kind="stable")].tolist()
        promised = np.cumsum(np.maximum(gains[order], 0))
        sizes = np.searchsorted(promised, BUNDLES * promised[-1]) + 1
        changes = chain((order[:size] for size in np.unique(sizes[sizes > 1])), ([each] for each in order))
        neighbours = map(knockout.symmetric_difference, changes)
        return (each for each in neighbours if each not in self.gaps)

    def climb(self) -> None:
        """Until the budget is spent. Where the best knockout has nothing left to try, from the next best."""
        finished: set[Subset] = set()
        while len(finished) < len(self.gaps):
            start = next(each for each in self.ranked() if each not in finished)
            if self.left < PATCH_COST + (0 if start in self._untried else GRADIENT_COST):
                return
            if start not in self._untried:
                self._untried[start] = self._neighbours(start)
            if neighbours := list(islice(self._untried[start], TRIES_A_CLIMB)):
                self.patch(neighbours)
            else:
                finished.add(start)
