import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from gpt2np import Scorer
from gpt2np.circuits.edge_text import parse_edge_scope
from gpt2np.circuits.edges import Edges
from gpt2np.engine.edges.task import EdgeTask
from gpt2np.engine.edits import CLEAN, full, kept
from gpt2np.engine.gradients import objective
from gpt2np.engine.gradients.objective import KL_WEIGHT, Objective
from gpt2np.engine.readout.columns import Readout
from gpt2np.metrics import METRICS
from gpt2np.running.progress import Progress
from gpt2np.searches import learning as edge_learning
from gpt2np.searches.optimiser import Lessons, Schedule, State, above_middle, ramp, round_some
from tests.engine.test_edge_passes import (
    EVERY,
    GRAPH,
    POSITIONS,
    cells_of,
    difference,
    donors_of,
    random_edges,
    sum_of_terms,
    weights_of,
)
from tests.engine.test_gradients import PROMPTS
from tests.plain import plain, softmax

READOUT = Readout.of(PROMPTS, METRICS["logit-diff"], True, ["kl"])
EMPTY_JOB = EdgeTask(PROMPTS, [full(EVERY, "resample")], None, READOUT)


@pytest.mark.parametrize(("position", "share"), [(POSITIONS[0], 1), (POSITIONS[1], 1), (POSITIONS[0], 0.3)])
def test_the_objectives_slopes_match_finite_differences(tiny, position, share):
    empty, edges = full(Edges.every(GRAPH, position), "resample"), random_edges(3, 0.5, [position])
    job = EdgeTask(PROMPTS, [empty], None, READOUT)
    weights = np.random.default_rng(0).random((2, len(edges)))
    weights[0, weights[0] < 1 - share] = 0  # so that one prompt may read nothing from a sender
    chosen = [PROMPTS[2], PROMPTS[0]]

    def errors(prompt, theirs):
        cells = weights_of(empty, prompt) + sum(
            w * cells_of([e], prompt) for e, w in zip(edges, theirs, strict=True)
        )
        logits = sum_of_terms(prompt.tokens, cells, donors_of(prompt, "resample"), vocabulary=None)
        model = plain(prompt.tokens)[0]
        p, q = softmax(model), softmax(logits)
        return np.array([abs(difference(logits - model, prompt)), (p * np.log(p / q)).sum()])

    def mean_errors(weights):
        return np.mean([errors(*each) for each in zip(chosen, weights, strict=True)], axis=0)

    found, slopes = Objective(job).at(tiny, [2, 0], edges, weights, usual=mean_errors(weights))
    assert_allclose(found, mean_errors(weights), rtol=1e-3)
    for prompt in range(2):
        step = np.zeros_like(weights)
        step[prompt] = 1e-5 * np.random.default_rng(1).standard_normal(len(edges))
        change = np.log(mean_errors(weights + step) / mean_errors(weights - step)) @ [1, KL_WEIGHT]
        assert_allclose((slopes * step).sum(axis=1).mean(), change / 2, rtol=1e-3)


def test_prompts_too_long_for_one_pass_get_the_same_slopes_in_several(tiny, monkeypatch):
    edges = random_edges(3, 0.5, [None])
    weights = np.random.default_rng(0).random((3, len(edges)))
    together = Objective(EMPTY_JOB).at(tiny, [2, 0, 1], edges, weights, np.ones(2))
    monkeypatch.setattr(objective, "PASS_BYTES", 1)
    apart = Objective(EMPTY_JOB).at(tiny, [2, 0, 1], edges, weights, np.ones(2))
    for one, several in zip(together, apart, strict=True):
        assert_allclose(several, one, atol=1e-4)


def test_an_edge_at_zero_has_its_slope_where_its_sender_is_otherwise_read_only_at_end(tiny):
    names = ["EMB->MLP0", "MLP0->LOGITS", "EMB->L1H0.v", "L1H0->LOGITS", "MLP0->L1H0.v"]
    edges = parse_edge_scope(" ".join(names), tiny.config).edges
    at_zero = np.array([[name == names[-1] for name in edges.names()]])
    (_, zero), (_, nearly) = (
        Objective(EMPTY_JOB).at(tiny, [0], edges, np.where(at_zero, w, 1.0), np.array([1, KL_WEIGHT]))
        for w in (0, 1e-6)
    )
    assert abs(nearly[at_zero]) > 1e-4
    assert_allclose(zero, nearly, atol=1e-6)


@given(st.lists(st.floats(-20, 20), min_size=1, max_size=60), st.floats(0, 1))
def test_the_weights_add_up_to_the_size(scores, share):
    size = share * len(scores)
    assert ramp(above_middle(np.array(scores), size)).sum() == pytest.approx(size, abs=1e-4)


@pytest.mark.parametrize(
    ("nested", "step", "low", "high"),
    [(False, 0, 800, 1600), (False, 30, 200, 800), (False, 61, 100, 100), (True, 61, 100, 1600)],
)
def test_prompts_take_sizes_around_the_falling_one_until_rounding_begins(nested, step, low, high):
    sizes = Schedule(steps=100, first_size=1600, last_size=100, nested=nested).sizes(step, prompts=1000)
    assert_allclose([sizes.min(), sizes.max()], [low, high], rtol=0.01)


def test_the_steepest_edges_on_the_ramp_are_rounded_first_and_stay_so():
    state = State.first(np.array([6, 1, 0.5, -0.5, -1, -6]))._replace(squares=np.array([9, 1, 4, 3, 2, 9]))
    state = round_some(state, size=3, share=0.5)
    assert_allclose(ramp(state.scores), [1, 0.75, 1, 0, 0.25, 0], atol=1e-6)
    state = round_some(state._replace(scores=np.array([6, 1, -3, 3, -1, -6])), size=3, share=1)
    assert ramp(state.scores).tolist() == [1, 1, 1, 0, 0, 0]


def test_learning_ends_with_every_weight_rounded(tiny):
    scores = np.random.default_rng(0).normal(size=len(EVERY))
    schedule = Schedule(steps=20, first_size=100, last_size=25, nested=False)
    batches = {step: [step % len(PROMPTS)] for step in range(schedule.steps)}
    learned = Lessons(Objective(EMPTY_JOB), EVERY, schedule, batches, State.first(scores)).run(tiny)
    weights = ramp(learned["scores"])
    assert np.minimum(weights, 1 - weights).max() < 0.1  # the last step may move one a little


@pytest.mark.parametrize(("size", "donor_bytes"), [(25, 2**20), (None, 2**20), (25, 20_000)])
def test_learned_edges_beat_the_estimates_that_they_start_from(tiny, prompts, monkeypatch, size, donor_bytes):
    monkeypatch.setattr(edge_learning, "STEPS", 40)
    monkeypatch.setattr(edge_learning, "DONOR_BYTES", donor_bytes)
    scorer = Scorer(tiny, prompts)
    estimates = scorer.mean_estimate(EVERY, "resample", 5)
    learned = edge_learning.learn_ranking(scorer, EVERY, "resample", estimates, size, 0, Progress(False))
    circuits = [EVERY.take(np.argsort(-np.abs(scores))[:25]) for scores in (learned, estimates)]
    scores = scorer.score([CLEAN, *(kept(each, EVERY, "resample") for each in circuits)], also=["kl"])
    (ours, theirs), kl = (
        np.abs(scores.values[1:] - scores.values[0]).mean(axis=1),
        scores.columns["kl"].mean(axis=1),
    )
    assert ours < theirs
    assert kl[1] < kl[2]
    assert (learned > 0).all()
