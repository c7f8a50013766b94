import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gpt2np import Condition, Edit, Scorer
from gpt2np.engine import donors, recorded_pairs
from gpt2np.engine.edits import CLEAN, full, kept
from gpt2np.engine.workers import Workers
from tests.engine.test_edge_passes import EVERY, random_edges
from tests.engine.test_gradient_memory import MANY_ANSWERS
from tests.engine.test_gradients import PROMPTS

EDGES = random_edges(1, 0.3)
ON_EDGES = [CLEAN, full(EDGES, "resample"), kept(EDGES, EVERY, "resample")]
CALLS = {
    "scores of edges": lambda scorer: scorer.score(ON_EDGES, also="kl", among={1, 3}).values,
    "estimates of edges": lambda scorer: scorer.part_effects(EDGES, "resample", ON_EDGES, {0, 3})[1],
    "estimates of heads": lambda scorer: scorer.estimate(
        "L1H0 MLP2@END", "resample", condition=Condition(Edit("L0H1", "resample"))
    ),
}


def keeping(model):
    scorer = Scorer(model, [*PROMPTS, *MANY_ANSWERS])
    scorer.keeps_pairs = True
    return scorer


@pytest.mark.parametrize("call", CALLS)
def test_recorded_pairs_change_no_result_and_spare_later_calls_their_pass(tiny, monkeypatch, call):
    expected, scorer = CALLS[call](Scorer(tiny, [*PROMPTS, *MANY_ANSWERS])), keeping(tiny)
    assert np.abs(expected).max() > 1e-2
    assert_allclose(CALLS[call](scorer), expected, atol=2e-5)
    monkeypatch.delattr(donors.UneditedPass, "tables")
    assert_allclose(CALLS[call](scorer), expected, atol=2e-5)


def test_a_task_that_is_sent_elsewhere_takes_its_pairs_along(tiny, monkeypatch):
    expected = CALLS["estimates of edges"](keeping(tiny))
    monkeypatch.setattr(Workers, "_run_here", lambda self, task: pickle.loads(pickle.dumps(task)).run(tiny))
    assert (CALLS["estimates of edges"](keeping(tiny)) == expected).all()


def test_sites_that_are_not_recorded_get_a_pass_of_their_own(tiny):
    found, expected = (
        each.estimate("RESID1", "resample")
        for each in (keeping(tiny), Scorer(tiny, [*PROMPTS, *MANY_ANSWERS]))
    )
    assert (found == expected).all()


def test_pairs_that_would_take_too_much_memory_are_not_recorded(tiny, monkeypatch):
    monkeypatch.setattr(recorded_pairs, "TABLE_BYTES", 100)
    assert recorded_pairs.record_pairs(tiny, PROMPTS, threads=1) is None
