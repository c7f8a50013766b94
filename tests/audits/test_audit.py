from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpt2np
from gpt2np import InputError, parse_nodes, parse_scope
from gpt2np.runs.figures import ratio
from tests.plain import cells, logit_diff, mean_donor, plain, replaced
from tests.tiny import RECORDS

OVERLAPPING = "L1H0@S2..END L1H0@END L0H1 MLP1@S1+1"
WIDE = " ".join(f"L{layer}H{head}@{at}" for layer in range(3) for head in (0, 1) for at in range(3))
LARGE = "a: 0.0 0.1 0.2 0.3 1.0@END\nb: 1.1 1.2 1.3 2.0@END 2.1@END 2.2@END\n2.3@END"


def test_every_row_is_what_its_labels_say(tiny, prompts):
    result = gpt2np.audit(
        tiny,
        prompts,
        OVERLAPPING,
        tests="completeness,random",
        replace="zero,mean,resample",
        random_circuits=1,
    )
    scope = parse_scope("heads,mlps", tiny.config).nodes
    circuits = {"": OVERLAPPING} | result.summary["circuits"]
    assert len(result.scores.labels) == 2 + 3 * 31
    for sample, prompt in enumerate(prompts[:2]):
        donors = {"mean": mean_donor(prompt, prompts), "resample": plain(prompt.corrupt_tokens)[1]}
        for table in result.tables.values():
            for index, label in enumerate(table.labels):
                places = cells(parse_nodes(label.knockout), prompt)
                if label.system == "kept":
                    places |= cells(scope, prompt) - cells(parse_nodes(circuits[label.circuit]), prompt)
                tokens = prompt.corrupt_tokens if label.system == "corrupt" else prompt.tokens
                expected = logit_diff(plain(tokens, replaced(places, donors.get(label.replace)))[0], prompt)
                assert table["logit_answer"][index, sample] - table["logit_distractor"][
                    index, sample
                ] == pytest.approx(expected, abs=1e-4)
    assert result.controls_hold


def test_figures_follow_their_formulas(runs):
    result = runs["audit"]
    model = result.values(replace="none", system="full")
    circuit, empty = (
        result.values(replace="mean", system="kept", knockout=K) for K in ("", "L1H0@END L2H1@S2..END MLP0")
    )
    found = result.figures(replace="mean")
    expected = [
        abs(model.mean() - circuit.mean()),
        np.abs(model - circuit).mean(),
        (circuit - empty).mean() / (model - empty).mean(),
    ]
    assert_allclose([found["E"], found["R"], found["recovered"]], expected)
    assert found["worst"][0]["sample"] == np.abs(model - circuit).argmax()
    assert result.figures(replace="mean", group="BAB")["systems"]["full"]["F"] == pytest.approx(
        model[2:5].mean()
    )


def test_a_circuit_that_is_the_whole_scope_is_the_model(tiny):
    result = gpt2np.audit(tiny, RECORDS, "L0H0 L1H1@END", scope="L0H0 L1H1@END", tests="completeness")
    assert {record["G"] for record in result.summary["completeness"]} == {0}


def test_a_ratio_is_withheld_near_zero_and_for_kl(runs):
    assert ratio(np.array([1.0, 1]), np.array([5, -5.1])) is None
    assert ratio(np.array([1.0]), np.array([1e-5])) is None
    assert ratio(np.array([1.0]), np.array([-4.0])) == -0.25
    assert {record["ratio"] for record in runs["greedy"].summary["faithfulness"]} == {None}
    assert "withheld" in str(runs["greedy"])


def test_minimality_knocks_out_the_rest_of_the_class(tiny):
    result = gpt2np.audit(tiny, RECORDS, "a: 1.0 1.1 1.2\n2.0", tests="minimality", replace="zero")

    def F(knockout):
        return result.values(system="kept", knockout=knockout).mean()

    found = result.figures("minimality", node="L1H1")
    assert_allclose(
        [found["alone"], found["without_class"]], [F("L1H1") - F(""), F("L1H0 L1H1 L1H2") - F("L1H0 L1H2")]
    )
    assert found["knockout"] == ("L1H0 L1H2" if abs(found["without_class"]) > abs(found["alone"]) else "")


def test_random_circuits_match_the_claim_and_follow_the_seed(tiny):
    def draw(seed):
        return gpt2np.audit(
            tiny, RECORDS[:1], "1.0@END 1.1@END 2.0@S2 MLP0", tests="random", replace="zero", seed=seed
        ).summary["circuits"]

    circuits = draw(1)
    assert circuits == draw(1) != draw(2)
    for nodes in map(parse_nodes, circuits.values()):
        assert Counter((n.site, n.layer, str(n.position)) for n in nodes) == {
            ("z", 1, "END"): 2,
            ("z", 2, "S2"): 1,
            ("mlp", 0, "None"): 1,
        }
    assert {node.head for text in circuits.values() for node in parse_nodes(text)} == {0, 1, 2, 3}


def test_the_default_is_every_replacement_that_the_input_allows(tiny):
    unpaired = [{key: value for key, value in record.items() if key != "corrupt"} for record in RECORDS]
    cases = [(RECORDS, None), (unpaired, None), (unpaired, RECORDS)]
    found = [
        gpt2np.audit(tiny, p, "0.0", tests="faithfulness", reference=r).settings["replacements"]
        for p, r in cases
    ]
    assert found == [["zero", "mean", "resample"], ["zero"], ["zero", "mean"]]


def test_a_users_own_metric_is_saved_and_checked(tiny, tmp_path):
    result = gpt2np.audit(
        tiny, RECORDS, "0.0", tests="faithfulness", metric=lambda logits, prompt: logits.max(), out=tmp_path
    )
    assert_allclose(result.scores["custom"], result.scores["logit_top1"])
    assert gpt2np.check_run(tmp_path)


def test_rows_that_lack_a_position_can_be_skipped(tiny):
    records = [*RECORDS, RECORDS[0] | {"distractor": "Bob"}]
    result = gpt2np.audit(tiny, records, "0.0@S2", tests="faithfulness", skip_bad_rows=True)
    assert result.info["input"]["skipped"] == [
        {"row": 7, "cause": "it has no position S2 (give it a column at_S2)"}
    ]


@pytest.mark.parametrize(
    ("circuit", "options", "cause"),
    [
        ("", {}, "no nodes"),
        ("L3H0", {}, "has no L3H0"),
        ("0.0", {"scope": "heads@END"}, "does not hold L0H0"),
        ("MLP0", {"scope": "heads"}, "does not hold MLP0"),
        ("0.0", {"scope": "heads,resid"}, "only heads, MLPs and neurons"),
        ("0.0@VERB", {}, "no position VERB"),
        ("0.0@END+1", {}, "falls outside"),
        ("0.0@END..S1", {}, "ends before it starts"),
        ("0.0", {"replace": "median"}, "not a replacement"),
        ("0.0", {"tests": "all"}, "not a test"),
        ("0.0", {"by": "colour"}, "no column 'colour'"),
        ("0.0", {"metric": "accuracy"}, "not a metric"),
        (WIDE, {"random_circuits": 10**9}, "over the limit"),
        (WIDE, {"budget": 10**9}, "over the limit"),
    ],
)
def test_bad_input_is_refused_before_any_folder_is_made(tiny, tmp_path, circuit, options, cause):
    with pytest.raises(InputError, match=cause):
        gpt2np.audit(tiny, RECORDS, circuit, out=tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()
