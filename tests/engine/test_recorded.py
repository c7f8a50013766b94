import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gpt2np import Condition, Edit, Scorer, parse_nodes, read_prompts
from gpt2np.engine import donors, recorded
from gpt2np.engine.edits import CLEAN, CORRUPT, full, kept
from gpt2np.engine.workers import Workers
from tests.engine.test_edge_passes import EVERY, random_edges
from tests.engine.test_gradient_memory import MANY_ANSWERS
from tests.engine.test_gradients import PROMPTS
from tests.searches.test_mending import many_prompts

EDGES = random_edges(1, 0.3)
ON_EDGES = [CLEAN, full(EDGES, "resample"), kept(EDGES, EVERY, "resample")]
LATE = "L0H1@END-1 L1H0@END MLP1@END.. L2H3@END"
ON_LATE = [full(parse_nodes("L0H0@END"), "resample"), Condition(Edit("MLP0@END-1 L1H2@END", "zero"))]
CALLS = {
    "scores of edges": lambda scorer: scorer.score(ON_EDGES, also="kl", among={1, 3}).values,
    "estimates of edges": lambda scorer: scorer.part_effects(EDGES, "resample", ON_EDGES, {0, 3})[1],
    "estimates of heads": lambda scorer: scorer.estimate(
        "L1H0 MLP2@END", "resample", condition=Condition(Edit("L0H1", "resample"))
    ),
    "scores of late nodes": lambda scorer: (
        scorer.score([CLEAN, CORRUPT, *ON_LATE], also=["kl", "loss"]).values
    ),
    "estimates of late nodes": lambda scorer: scorer.part_effects(LATE, "resample", ON_LATE, {0, 1, 3})[1],
}


def keeping(model):
    scorer = Scorer(model, [*PROMPTS, *MANY_ANSWERS])
    scorer.keeps_recordings = True
    return scorer


@pytest.mark.parametrize("call", CALLS)
def test_recordings_change_no_result_and_spare_later_calls_their_pass(tiny, monkeypatch, call):
    expected, scorer = CALLS[call](Scorer(tiny, [*PROMPTS, *MANY_ANSWERS])), keeping(tiny)
    assert np.abs(expected).max() > 1e-2
    assert_allclose(CALLS[call](scorer), expected, atol=2e-5)
    monkeypatch.delattr(donors.UneditedPass, "tables")
    assert_allclose(CALLS[call](scorer), expected, atol=2e-5)


def test_recorded_prefixes_spare_the_arithmetic_of_the_tokens_before_an_edit(family):
    prompts = read_prompts(list(many_prompts(4)), family.tokenizer)
    edits = ["L1H0@END L0H1.k@END", "L1H1.v@END", "L0H0.pattern@END"]
    conditions = [Condition(Edit(nodes, "zero")) for nodes in edits]
    plain, kept = Scorer(family, prompts), Scorer(family, prompts)
    kept.keeps_recordings = True
    for call in (
        lambda scorer: scorer.score(conditions, vocabulary=False).values,
        lambda scorer: scorer.estimate("L1H1@END L1H0.k@END", "zero", condition=conditions[0]),
    ):
        plain.flops = kept.flops = 0
        assert_allclose(call(kept), call(plain), atol=2e-5)
        assert kept.flops < plain.flops / 1.5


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
    monkeypatch.setattr(recorded, "TABLE_BYTES", 100)
    assert recorded.record_pairs(tiny, PROMPTS, threads=1) is None
