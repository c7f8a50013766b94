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

STEPS, STEPS_PER_TASK = 40, 5
BATCH_PROMPTS = 24
DONOR_BYTES = 280 * 2**20  # prompts whose donors take more than this are learned from in turns

RANKING_SIZES = 20, 8000  # without a size, the smallest and the largest circuit that are trained
FIRST_SIZE = 1500  # with a size, the circuit that is pruned down to it; or twice the size, if that is more
CANDIDATES = 6000  # or twice the largest circuit, if that is more


def _schedule(size: int | None, edges: int) -> Schedule:
    smallest, largest = RANKING_SIZES if size is None else (size, max(FIRST_SIZE, 2 * size))
    largest = max(min(largest, edges // 2), size or 1)
    return Schedule(STEPS, largest, min(smallest, largest), is_ranking=size is None)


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
    strengths: np.ndarray,
    size: int | None,
    seed: int,
    progress: Progress,
) -> np.ndarray:
    """A positive score for each of the scope's edges. The top `size` are the circuit; or else any top is.

    Learning starts from the order of the `strengths`. Give the root mean square of each edge's estimates: an
    edge that helps some prompts and harms others has a mean near zero, but the circuit errs without it.
    """
    schedule = _schedule(size, len(scope))
    ranks = np.argsort(np.argsort(-np.abs(strengths), kind="stable")) + 0.5
    chosen = np.flatnonzero(ranks < max(CANDIDATES, 2 * schedule.largest))
    candidates = scope.take(chosen)
    batch = min(BATCH_PROMPTS, math.ceil(len(scorer.prompts) / 2))  # never all, so that seeds differ

    progress.announce(STEPS, batch, "learning the edges: ")
    state = State.first(-np.log(ranks[chosen]))
    for objective, batches in _turns(scorer, scope, replacement, batch, seed):
        steps = list(batches)
        for first in range(0, len(steps), STEPS_PER_TASK):
            some = {step: batches[step] for step in steps[first : first + STEPS_PER_TASK]}
            (outcome,) = scorer.workers.map([Lessons(objective, candidates, schedule, some, state)])
            scorer.flops += int(outcome.pop(FLOPS)[0])
            state = State(**outcome)
            progress.advance(sum(map(len, some.values())))

    # Below the candidates come the other edges, in their first order, which also breaks ties.
    scores = 1e-3 / ranks
    scores[chosen] += 1 + state.scores - state.scores.min()
    return scores
