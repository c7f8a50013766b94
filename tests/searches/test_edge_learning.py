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
from gpt2np.searches.optimiser import CIRCUIT_RAMP, Lessons, Schedule, Stage, State, round_some, weights_at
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

    found, slopes = Objective(job).at(tiny, [2, 0], edges, weights, np.tile(mean_errors(weights), (2, 1)))
    assert_allclose(found, [errors(*each) for each in zip(chosen, weights, strict=True)], rtol=1e-3)
    for prompt in range(2):
        step = np.zeros_like(weights)
        step[prompt] = 1e-5 * np.random.default_rng(1).standard_normal(len(edges))
        change = np.log(mean_errors(weights + step) / mean_errors(weights - step)) @ [1, KL_WEIGHT]
        assert_allclose((slopes * step).sum(axis=1).mean(), change / 2, rtol=1e-3)


@pytest.mark.parametrize("limit", ["PASS_BYTES", "PASS_PROMPTS"])
def test_prompts_get_the_same_slopes_in_several_passes_on_several_threads(tiny, monkeypatch, limit):
    edges, rng = random_edges(3, 0.5, [None]), np.random.default_rng(0)
    weights, usual = rng.random((3, len(edges))), 1 + rng.random((3, 2))
    together = Objective(EMPTY_JOB).at(tiny, [2, 0, 1], edges, weights, usual)
    monkeypatch.setattr(objective, limit, 2)
    monkeypatch.setattr(objective, "threads_at_hand", lambda: 2)
    apart = Objective(EMPTY_JOB).at(tiny, [2, 0, 1], edges, weights, usual)
    for one, several in zip(together, apart, strict=True):
        assert_allclose(several, one, atol=1e-4)


def test_an_edge_at_zero_has_its_slope_where_its_sender_is_otherwise_read_only_at_end(tiny):
    names = ["EMB->MLP0", "MLP0->LOGITS", "EMB->L1H0.v", "L1H0->LOGITS", "MLP0->L1H0.v"]
    edges = parse_edge_scope(" ".join(names), tiny.config).edges
    at_zero = np.array([[name == names[-1] for name in edges.names()]])
    (_, zero), (_, nearly) = (
        Objective(EMPTY_JOB).at(tiny, [0], edges, np.where(at_zero, w, 1.0), np.array([[1, KL_WEIGHT]]))
        for w in (0, 1e-6)
    )
    assert abs(nearly[at_zero]) > 1e-4
    assert_allclose(zero, nearly, atol=1e-6)


@given(st.lists(st.floats(-20, 20), min_size=1, max_size=60), st.floats(0, 1), st.floats(0.1, 4))
def test_the_weights_add_up_to_each_size(scores, share, ramp):
    sizes = len(scores) * np.array([share, share / 2, 1])
    assert_allclose(weights_at(np.array(scores), sizes, ramp).sum(axis=1), sizes, atol=1e-6)


@pytest.mark.parametrize(
    ("is_ranking", "step", "low", "high"),
    [(False, 0, 800, 1600), (False, 30, 200, 800), (False, 61, 100, 100), (True, 61, 100, 1600)],
)
def test_prompts_take_sizes_around_the_falling_one_until_rounding_begins(is_ranking, step, low, high):
    schedule = Schedule(steps=100, largest=1600, smallest=100, is_ranking=is_ranking)
    sizes = schedule.stage(step).size_of_each(1000, step)
    assert_allclose([sizes.min(), sizes.max()], [low, high], rtol=0.01)


def test_a_large_circuits_error_is_set_against_those_of_large_circuits():
    sizes, errors = np.array([25, 25, 6400]), np.array([[7, 3], [9, 5], [0.1, 0.01]])
    usual = State.first(np.zeros(1)).remembering(sizes, errors).usual_errors(np.array([20, 5000, 1e9]))
    assert_allclose(usual, [[8, 4], [0.1, 0.01], [0.1, 0.01]])


def test_the_steepest_edges_on_the_ramp_are_rounded_first_and_stay_so():
    def weights(state):
        return weights_at(state.scores, np.array([3]), ramp=2)[0]

    state = State.first(np.array([6, 1, 0.5, -0.5, -1, -6]))._replace(squares=np.array([9, 1, 4, 3, 2, 9]))
    state = round_some(state, Stage((3, 3), ramp=2, rate=0, share_to_round=0.5))
    assert_allclose(weights(state), [1, 0.75, 1, 0, 0.25, 0], atol=1e-6)
    state = round_some(state._replace(scores=np.array([6, 1, -3, 3, -1, -6])), Stage((3, 3), 2, 0, 1))
    assert weights(state).tolist() == [1, 1, 1, 0, 0, 0]


def test_learning_ends_with_every_weight_rounded(tiny):
    scores = np.random.default_rng(0).normal(size=len(EVERY))
    schedule = Schedule(steps=20, largest=100, smallest=25, is_ranking=False)
    batches = {step: [step % len(PROMPTS)] for step in range(schedule.steps)}
    learned = Lessons(Objective(EMPTY_JOB), EVERY, schedule, batches, State.first(scores)).run(tiny)
    weights = weights_at(learned["scores"], np.array([25]), CIRCUIT_RAMP)
    assert np.minimum(weights, 1 - weights).max() < 0.1  # the last step may move one a little


def test_the_moments_of_the_estimates_are_those_of_each_prompts(tiny, prompts):
    scorer = Scorer(tiny, prompts)
    each = scorer.estimate(EVERY, "resample", 2)
    mean, rms = scorer.estimate_moments(EVERY, "resample", 2)
    assert_allclose([mean, rms], [each.mean(axis=1), np.sqrt((each**2).mean(axis=1))], atol=1e-6)


@pytest.mark.parametrize(("size", "donor_bytes"), [(25, 2**20), (None, 2**20), (25, 20_000)])
def test_learned_edges_beat_the_estimates_that_they_start_from(tiny, prompts, monkeypatch, size, donor_bytes):
    monkeypatch.setattr(edge_learning, "DONOR_BYTES", donor_bytes)
    scorer = Scorer(tiny, prompts)
    estimates, strengths = scorer.estimate_moments(EVERY, "resample", 5)
    learned = edge_learning.learn_ranking(scorer, EVERY, "resample", strengths, size, 0, Progress(False))
    circuits = [EVERY.take(np.argsort(-np.abs(scores))[:25]) for scores in (learned, estimates)]
    scores = scorer.score([CLEAN, *(kept(each, EVERY, "resample") for each in circuits)], also=["kl"])
    (ours, theirs), kl = (
        np.abs(scores.values[1:] - scores.values[0]).mean(axis=1),
        scores.columns["kl"].mean(axis=1),
    )
    assert ours < theirs
    assert kl[1] < kl[2]
    assert (learned > 0).all()
