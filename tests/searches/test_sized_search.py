"""Growing and pruning heads to a size, and the split into dev and test prompts."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpt2np
from gpt2np import InputError, parse_scope
from gpt2np.searches import grow_and_prune as steps
from tests.tiny import RECORDS


def test_growth_takes_the_node_that_lowers_r_most(tiny):
    records = [record | {"split": "dev" if i < 4 else "test"} for i, record in enumerate(RECORDS)]
    found = gpt2np.search(tiny, records, scope="heads@END", size=1)
    residuals = {
        str(node): gpt2np.audit(
            tiny, records[:4], str(node), scope="heads@END", replace="resample", tests="faithfulness"
        ).figures()["R"]
        for node in parse_scope("heads@END", tiny.config).nodes
    }
    assert [entry["node"] for entry in found.summary["circuit"]] == [min(residuals, key=residuals.get)]


@pytest.mark.parametrize("references", [False, True])
@pytest.mark.parametrize("prune", [False, True])
def test_test_prompts_cannot_affect_the_choice(tiny, prune, references):
    def search(test_rows):
        records = [record | {"split": "dev"} for record in RECORDS[:4]] + [
            record | {"split": "test"} for record in test_rows
        ]
        reference = (
            [{"prompt": r["corrupt"], "template": r["template"]} for r in records] if references else None
        )
        result = gpt2np.search(
            tiny, records, scope="heads", replace="mean", prune=prune, size=4, reference=reference
        )
        return result.circuit, [point["dev"]["R"] for point in result.summary["curve"]]

    swapped = [record | {"prompt": record["corrupt"], "corrupt": record["prompt"]} for record in RECORDS[4:]]
    (circuit, curve), (other_circuit, other_curve) = search(RECORDS[4:]), search(swapped)
    assert circuit == other_circuit
    assert_allclose(curve, other_curve, atol=1e-5)


def test_the_split_is_by_template_else_by_prompt(tiny, runs):
    assert len({(prompt["template"], prompt["split"]) for prompt in runs["search"].prompts}) == 2
    result = gpt2np.search(tiny, RECORDS[::2] * 2, size=1)
    assert result.settings["split_by"] == "prompt"
    assert len({(prompt["prompt"], prompt["split"]) for prompt in result.prompts}) == 3
    with pytest.raises(InputError, match="at least one dev prompt"):
        gpt2np.search(tiny, RECORDS[:1])


def test_an_audit_of_the_circuit_file_gives_the_searchs_test_figures(tiny, runs):
    found = runs["prune"]
    again = gpt2np.audit(
        tiny,
        found.folder / "prompts.jsonl",
        found.folder / "circuit.txt",
        scope="heads,mlps",
        replace="resample",
        by="split",
        tests="faithfulness",
    )
    assert len(again.summary["circuit"]) == 2
    assert again.figures(group="test")["R"] == pytest.approx(found.figures(group="test")["R"], abs=1e-5)


def needs_both(circuits):
    return np.array([0.0 if {3, 40} <= set(circuit) else 1.0 for circuit in circuits])


def test_pruning_finds_what_growth_cannot_in_a_few_large_steps():
    assert steps.grow(needs_both, (), tuple(range(100)), 30, 1.0) == steps.Walk([()], "no signal")
    walk = steps.prune(needs_both, tuple(range(100)), 2, 1.0)
    assert walk.circuits[-1] == (3, 40)
    assert len(walk.circuits) <= 6


def test_growth_is_not_trapped_by_nodes_that_help_only_together():
    def judge(circuits):
        return np.array(
            [(0.3 if {0, 1} <= set(c) else 1 + 0.1 * len({0, 1} & set(c))) - 0.02 * len(c) for c in circuits]
        )

    assert steps.grow(judge, (), tuple(range(9)), 3, 1.0).circuits == [(), (2,), (0, 1), (0, 1, 2)]


def test_a_start_that_is_already_good_can_still_grow():
    walk = steps.grow(lambda circuits: np.array([0.01 / len(c) for c in circuits]), (0,), (0, 1, 2), 3, 1.0)
    assert (len(walk.circuits[-1]), walk.stop) == (3, "size")


def test_growth_without_a_signal_says_so_and_points_to_pruning(tiny):
    text = str(gpt2np.search(tiny, RECORDS, scope="L2H0@0 L2H1@0", replace="zero", size=1))
    assert "no signal" in text
    assert "--prune" in text
