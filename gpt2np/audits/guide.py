"""Gradients and passes on a few prompts, which choose what is worth patching. No figure comes from them."""

import random
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

import numpy as np

from gpt2np.engine.edits import Condition, Edit
from gpt2np.engine.recorded import prefixes_fit
from gpt2np.engine.scorer import Scorer
from gpt2np.running.passes import Parts, Trial

MOST_TOKENS = 2000  # so that the means of the guide's prompts stay in memory from one step to the next
FEWEST_PROMPTS = 4
# A step of a search takes as many prompts as make this many tokens in GPT-2 small, whose weights it must
# read however few the tokens are. A smaller model takes more.
STEP_TOKENS, SMALL_WEIGHTS = 80, 12 * 12 * 768**2
RECORDED_COST = 0.15  # of a token that is computed


def on_fewer_prompts(scorer: Scorer, samples: Sequence[int]) -> Scorer:
    """Each prompt keeps the pool of references that it has among all the prompts."""
    pools, number = scorer.pools, {sample: number for number, sample in enumerate(samples)}
    if pools is not None:
        theirs = [
            replace(pool, samples=[number[sample] for sample in pool.samples if sample in number])
            for pool in pools.pools
        ]
        pools = replace(pools, pools=[pool for pool in theirs if pool.samples])
    prompts = [scorer.prompts[sample] for sample in samples]
    return Scorer(
        scorer.model,
        prompts,
        None,
        scorer.metric,
        on_progress=scorer.on_progress,
        pools=pools,
        workers=scorer.workers,
    )


def _tokens_a_prompt(scorer: Scorer, scope: Parts) -> float:
    """What a pass costs, in tokens. Those before the scope begins cost little once they are recorded."""
    lengths = np.array([len(prompt.tokens) for prompt in scorer.prompts])
    edit = Edit(scope, "zero")
    if not edit.nodes or edit.of_edges or not prefixes_fit(scorer.model.config, scorer.prompts):
        return lengths.mean()
    starts = [min(prompt.span(at).start for at in edit.positions) for prompt in scorer.prompts]
    return (lengths - (1 - RECORDED_COST) * np.array(starts)).mean()


class Guide:
    def __init__(self, scorer: Scorer, rng: random.Random, scope: Parts) -> None:
        order = rng.sample(range(len(scorer.prompts)), len(scorer.prompts))
        totals = accumulate(len(scorer.prompts[sample].tokens) for sample in order)
        count = max(FEWEST_PROMPTS, sum(total <= MOST_TOKENS for total in totals))
        if count < len(order):
            scorer, order = on_fewer_prompts(scorer, order[:count]), list(range(count))
        self.scorer, self.order = scorer, order  # the samples of that scorer, in random order
        scorer.keeps_recordings = True
        config, length = scorer.model.config, _tokens_a_prompt(scorer, scope)
        tokens = STEP_TOKENS * SMALL_WEIGHTS / (config.n_layer * config.n_layer_weights)
        self.prompts_a_step = min(len(order), max(FEWEST_PROMPTS, int(tokens / length)))
        self.usual = set(order[: 2 * self.prompts_a_step])  # on which knockouts are compared
        self.has_gradient = scorer.metric.gradient is not None  # if not, every estimate is zero

    def scores(self, conditions: Sequence[Condition]) -> np.ndarray:
        """[condition]: the mean score, always on the same few prompts."""
        distinct = list(dict.fromkeys(conditions))
        found = self.scorer.score(distinct, vocabulary=False, among=self.usual)
        score_of = dict(zip(distinct, found.values.mean(axis=1), strict=True))
        return np.array([score_of[condition] for condition in conditions])

    def effects(self, parts: Parts, replacement: str, conditions: Sequence[Condition]) -> np.ndarray:
        """[condition, part]: the estimated change in the mean score between a part live and replaced."""
        if not self.has_gradient:
            return np.zeros((len(conditions), len(parts)))
        return self.scorer.part_effects(parts, replacement, conditions, self.usual)[1]

    def on_circuit(self, trial: Trial) -> np.ndarray:
        """[member]: the change in the circuit's mean score if that member were knocked out."""
        return self.effects(trial.members.parts, trial.replace, [trial.kept()[1]])[0]
