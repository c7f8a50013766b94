"""The ways in which gradients keep within memory change no result."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gpt2np import Condition, Edit, Prompt, Scorer
from gpt2np.circuits.edges import Edges, Graph
from gpt2np.engine.edits import kept
from gpt2np.engine.gradients import edge_slopes, estimates, portions
from gpt2np.engine.slots import stems_of
from tests.engine.test_edge_passes import EVERY, POSITIONS, random_edges
from tests.engine.test_gradients import PROMPTS, worst_error

MANY_ANSWERS = [
    Prompt(
        "",
        (5, 9, 2),
        answers=((3, 1, 4, 6), (3, 1, 7, 2), 8),
        distractors=((3, 2), (6, 5, 4)),
        corrupt_tokens=(5, 6, 2),
    ),
    Prompt("", (4, 1, 2), answers=((7, 1),), distractors=(3,), corrupt_tokens=(8, 1, 2)),
]
NODES = "L0H1 L1H2@END MLP0@END.. MLP1"
CASES = {
    "edges": (EVERY, "resample", None, None),
    "edges under the mean": (random_edges(2, 0.3, POSITIONS[:2]), "mean", None, None),
    "edges in a circuit": (EVERY, "resample", None, kept(random_edges(1, 0.3), EVERY, "resample")),
    "edges by ig": (EVERY, "resample", 3, None),
    "nodes by ig": (NODES, "resample", 3, None),
    "nodes under a condition": (NODES, "zero", None, Condition(Edit("L0H0", "resample"))),
}


@pytest.mark.parametrize("metric", ["logit-diff", "logprob"])
@pytest.mark.parametrize("case", CASES)
def test_answers_in_portions_give_the_estimates_of_one_pass(tiny, monkeypatch, case, metric):
    whole = Scorer(tiny, MANY_ANSWERS, metric=metric).estimate(*CASES[case])
    monkeypatch.setattr(portions, "MOST_STEMS", 3)
    assert np.abs(whole).max() > 1e-2
    assert_allclose(Scorer(tiny, MANY_ANSWERS, metric=metric).estimate(*CASES[case]), whole, atol=2e-5)


@pytest.mark.parametrize("room", [estimates.TASK_BYTES, 1])
@pytest.mark.parametrize("metric", ["kl", "loss", "prob-diff"])
def test_portions_give_the_same_ig_whether_steps_run_together_or_apart(tiny, monkeypatch, metric, room):
    whole = Scorer(tiny, MANY_ANSWERS, metric=metric).estimate(EVERY, "resample", 3)
    monkeypatch.setattr(portions, "MOST_STEMS", 3)
    monkeypatch.setattr(estimates, "TASK_BYTES", room)
    found = Scorer(tiny, MANY_ANSWERS, metric=metric).estimate(EVERY, "resample", 3)
    assert_allclose(found, whole, atol=1e-4 * np.abs(whole).max())


def test_a_gradient_in_portions_matches_finite_differences(tiny, monkeypatch):
    monkeypatch.setattr(portions, "MOST_STEMS", 3)
    assert worst_error(tiny, "z", "logprob", MANY_ANSWERS) < 1e-3


def test_a_portion_holds_the_beginnings_of_its_stems_and_keeps_within_the_limit(monkeypatch):
    monkeypatch.setattr(portions, "MOST_STEMS", 3)
    assert portions._split(stems_of(MANY_ANSWERS[0])) == [
        [(3,), (3, 1), (3, 1, 4)],
        [(3,), (3, 1), (3, 1, 7)],
        [(6,), (6, 5)],
    ]


def in_tiles(monkeypatch, model):
    monkeypatch.setattr(edge_slopes, "KEPT_BYTES", 0)
    monkeypatch.setattr(
        edge_slopes, "TILE_BYTES", 3 * 4 * model.config.d_model * Graph.of(model.config).n_senders
    )


@pytest.mark.parametrize("case", [name for name in CASES if name.startswith("edges")])
def test_changes_projected_a_tile_at_a_time_give_the_same_estimates(tiny, monkeypatch, case):
    whole = Scorer(tiny, PROMPTS).estimate(*CASES[case])
    in_tiles(monkeypatch, tiny)
    assert_allclose(Scorer(tiny, PROMPTS).estimate(*CASES[case]), whole, atol=1e-5)


def test_tiles_and_portions_change_no_estimate_in_any_family(family, monkeypatch):
    every = Edges.every(Graph.of(family.config))
    whole = Scorer(family, MANY_ANSWERS).estimate(every, "resample", 2)
    in_tiles(monkeypatch, family)
    monkeypatch.setattr(portions, "MOST_STEMS", 3)
    assert_allclose(Scorer(family, MANY_ANSWERS).estimate(every, "resample", 2), whole, atol=1e-4)
