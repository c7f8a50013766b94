"""The search for a gap, beside trying every subset."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpt2np
from gpt2np import Condition, Edit
from gpt2np.audits import gap_search, guide
from tests.engine.test_edge_passes import EVERY, cells_of, difference, donors_of, sum_of_terms
from tests.plain import logit_diff, plain
from tests.tiny import MANY, RECORDS

NODES = "0.0 0.1 0.2 0.3 1.0@END 1.1 1.2 1.3 2.0@END 2.1@END"
EDGES = (
    "EMB->MLP0 EMB->L0H1.v L0H1->MLP0 MLP0->L1H2.k MLP0->L1H2.v MLP0->MLP2 L1H2->MLP2 MLP2->LOGITS "
    "L1H2->LOGITS"
)


def gaps(model, prompts, circuit, **options):
    return gpt2np.audit(model, prompts, circuit, tests="completeness", **options).figures("completeness")


@pytest.mark.parametrize(
    ("circuit", "replace", "metric"),
    [
        (NODES, "mean", "logit-diff"),
        (NODES, "zero", "kl"),
        (NODES, "resample", lambda logits, prompt: logits[:9].max()),
        (EDGES, "resample", "logit-diff"),
        (EDGES, "mean", "prob-diff"),
    ],
    ids=["nodes", "kl", "no gradient", "edges", "edges, mean"],
)
def test_the_search_reaches_nine_tenths_of_the_largest_gap_of_all(tiny, circuit, replace, metric):
    found, every = (
        gaps(tiny, RECORDS[::2], circuit, replace=replace, metric=metric, budget=budget)
        for budget in (None, 2046)
    )
    assert (found["exhaustive"], every["exhaustive"]) == (False, True)
    assert found["G"] >= 0.9 * every["G"]


def test_a_gap_is_found_in_either_direction(tiny):
    def signed_gap(records):
        record = gaps(tiny, records, NODES, replace="mean")
        largest = next(each for each in record["knockouts"] if each["knockout"] == record["largest"])
        return largest["full"] - largest["kept"]

    swapped = [each | {"answer": each["distractor"], "distractor": each["answer"]} for each in RECORDS[::2]]
    assert signed_gap(swapped) == pytest.approx(-signed_gap(RECORDS[::2]), rel=0.1)


def test_a_node_that_is_knocked_out_has_the_slope_of_putting_it_back(tiny, prompts):
    prompt, (node,) = prompts[0], gpt2np.parse_nodes("L1H2@END")
    without = Condition(Edit([node], "zero"))
    scores, effects = gpt2np.Scorer(tiny, [prompt]).part_effects([node], "zero", [without], [0])

    def score(weight):
        return logit_diff(plain(prompt.tokens, [("z", 1, -1, 2, lambda live: weight * live)])[0], prompt)

    assert [scores[0], effects[0, 0]] == pytest.approx([score(0), (score(0) - score(1e-6)) / 1e-6], abs=1e-4)


def test_an_edge_that_is_knocked_out_has_a_slope_even_if_its_head_has_no_other_input(tiny, prompts):
    prompt, circuit = prompts[0], gpt2np.read_circuit("EMB->L1H2.v L1H2->LOGITS", tiny.config).edges
    first, second = circuit.take([0]), circuit.take([1])
    without = Condition(Edit(EVERY, "resample", spare=second))
    _, effects = gpt2np.Scorer(tiny, [prompt]).part_effects(circuit, "resample", [without], [0])

    def score(weight):
        weights = cells_of(second, prompt) + weight * cells_of(first, prompt)
        return difference(
            sum_of_terms(prompt.tokens, weights, donors_of(prompt, "resample", prompts), vocabulary=6000),
            prompt,
        )

    assert effects[0, 0] == pytest.approx((score(0) - score(1e-6)) / 1e-6, abs=1e-4)
    assert abs(effects[0, 0]) > 1e-3


def test_a_saturated_probability_hides_no_gap(gpt2):
    prompts = gpt2np.task("greater-than", gpt2.tokenizer, 5, seed=3)
    scorer = gpt2np.Scorer(gpt2, gpt2np.read_prompts(prompts, gpt2.tokenizer))
    every = gpt2np.parse_scope("edges", gpt2.config).edges
    circuit = every.take(np.argsort(-np.abs(scorer.mean_estimate(every, "resample", 2)))[:1200])
    result = gpt2np.audit(gpt2, prompts, circuit, tests="completeness", replace="resample", budget=100)
    assert [each["outcome"] for each in result.summary["verdict"]] == ["holds", "fails"]
    assert result.figures("completeness")["G"] > 0.6
    listed = result.extras["knockout.txt"].split()
    assert listed == result.edges(result.summary["verdict"][1]["at"]).names()
    assert f"{len(listed)} members (listed in knockout.txt)" in " ".join(str(result).split())


def test_a_search_on_few_prompts_is_reported_on_all_with_the_means_of_all(tiny, monkeypatch):
    monkeypatch.setattr(guide, "MOST_TOKENS", 2)
    found = gaps(tiny, MANY, NODES, replace="mean")["knockouts"][-1]
    scorer = gpt2np.Scorer(tiny, gpt2np.read_prompts(MANY, tiny.tokenizer))
    without = [Condition(Edit(found["knockout"], "mean"))]
    everyone = scorer.score(without).values
    assert (found["how"], found["full"]) == ("search", pytest.approx(everyone.mean(), abs=1e-5))
    assert_allclose(scorer.score(without, among={4, 1}).values, everyone[:, [1, 4]], atol=1e-5)
    assert_allclose(
        guide.on_fewer_prompts(scorer, [20, 3]).score(without).values, everyone[:, [20, 3]], atol=1e-5
    )


@pytest.mark.parametrize("budget", [0, 5, 40, 300])
def test_completeness_spends_its_budget_and_no_more(tiny, monkeypatch, budget):
    spent = []
    scores, effects = guide.Guide.scores, gpt2np.Scorer.part_effects
    monkeypatch.setattr(guide.Guide, "scores", lambda *given: spent.append(len(given[1])) or scores(*given))
    monkeypatch.setattr(
        gpt2np.Scorer, "part_effects", lambda *given: spent.append(3 * len(given[3])) or effects(*given)
    )
    whole = {"scope": NODES.replace("@END", "") + " 2.2", "threshold": "faithful=1,complete=1"}
    record = gaps(tiny, RECORDS[:2], f"a: {NODES}".replace("1.1", "\nb: 1.1"), budget=budget, **whole)
    classes = sum(each["how"] == "class" for each in record["knockouts"])
    for_the_missing = 3 * (spent[-1:] == [3])
    assert budget - gap_search.GRADIENT_COST - 2 < sum(spent) - for_the_missing + 2 * classes <= budget
