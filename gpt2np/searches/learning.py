"""Learning which edges to keep: the candidates from EAP-IG's estimates, and the prompts of each step."""

import math
from collections.abc import Iterator

import numpy as np

from gpt2np.circuits.edges import Edges
from gpt2np.engine.edges.task import EdgeTask
from gpt2np.engine.edits import full
from gpt2np.engine.gradients.objective import Objective
from gpt2np.engine.readout.columns import Readout
from gpt2np.engine.requirements import require_runnable
from gpt2np.engine.scorer import Scorer
from gpt2np.engine.slots import slot_count
from gpt2np.engine.task import FLOPS, Piece
from gpt2np.running.progress import Progress
from gpt2np.searches.optimiser import Lessons, Schedule, State

STEPS, STEPS_PER_TASK = 100, 10
BATCH_PROMPTS = 12
DONOR_BYTES = 280 * 2**20  # prompts whose donors take more than this are learned from in turns

CANDIDATES, FIRST_SIZE = 6000, 1500  # or 4 and 2 times the size asked for, if that is more
NESTED_SIZES = 25, 1600  # without a size, the circuits that are trained
TRUST = 0.4  # an edge's first score is this times the log of its estimate


def _schedule(size: int | None, candidates: int) -> Schedule:
    first_size = NESTED_SIZES[1] if size is None else max(FIRST_SIZE, 2 * size)
    first_size = max(min(first_size, candidates // 2), size or 1)
    return Schedule(STEPS, first_size, min(size or NESTED_SIZES[0], first_size), nested=size is None)


def _turns(
    scorer: Scorer, scope: Edges, replacement: str, batch: int, seed: int
) -> Iterator[tuple[Objective, dict[int, list[int]]]]:
    """Prompts whose donors fit in memory together, and the batches of the steps that fall to them."""
    empty, config, rng = full(scope, replacement), scorer.model.config, np.random.default_rng(seed)
    readout = Readout.of(scorer.prompts, scorer.metric, vocabulary=True, also=["kl"])
    whole = EdgeTask(scorer.prompts, [empty], None, readout)
    most_tokens = DONOR_BYTES / (4 * 4 * config.n_layer * config.d_model)
    prompts_done = steps_done = 0
    for samples, means in scorer.in_turns(require_runnable([empty], scorer.model, scorer.prompts, False)):
        job = whole.for_samples(samples, means)
        count = min(len(samples), np.ceil(sum(map(slot_count, job.prompts)) / most_tokens))
        for some in np.array_split(rng.permutation(len(samples)), count):
            prompts_done += len(some)
            steps = range(steps_done, round(STEPS * prompts_done / len(scorer.prompts)))
            steps_done, some = steps.stop, some[: batch * len(steps)]
            if not steps:
                continue
            prompts = min(batch, len(some))
            rounds = [rng.permutation(len(some)) for _ in range(1 + prompts * len(steps) // len(some))]
            batches = np.concatenate(rounds)[: prompts * len(steps)].reshape(len(steps), -1).tolist()
            yield Objective(job.part(Piece(some.tolist(), [0]))), dict(zip(steps, batches, strict=True))


def learn_ranking(
    scorer: Scorer,
    scope: Edges,
    replacement: str,
    estimates: np.ndarray,
    size: int | None,
    seed: int,
    progress: Progress,
) -> np.ndarray:
    """A positive score for each of the scope's edges. The top `size` are the circuit; or else any top is."""
    strength = np.abs(estimates) / (np.abs(estimates).max() or 1) + 1e-12
    chosen = np.sort(np.argsort(-strength, kind="stable")[: max(CANDIDATES, 4 * (size or 0))])
    candidates, schedule = scope.take(chosen), _schedule(size, len(chosen))
    batch = min(BATCH_PROMPTS, math.ceil(len(scorer.prompts) / 2))  # never all, so that seeds differ

    progress.announce(STEPS, batch, "learning the edges: ")
    state = State.first(TRUST * np.log(strength[chosen]))
    for objective, batches in _turns(scorer, scope, replacement, batch, seed):
        steps = list(batches)
        for first in range(0, len(steps), STEPS_PER_TASK):
            some = {step: batches[step] for step in steps[first : first + STEPS_PER_TASK]}
            (outcome,) = scorer.workers.map([Lessons(objective, candidates, schedule, some, state)])
            scorer.flops += int(outcome.pop(FLOPS)[0])
            state = State(**outcome)
            progress.advance(sum(map(len, some.values())))

    # Below the candidates come the other edges, in their first order, which also breaks ties.
    scores = strength / 1e3
    scores[chosen] += 1 + state.scores - state.scores.min()
    return scores
