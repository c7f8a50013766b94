import pytest

import gpt2np
from gpt2np import InputError
from gpt2np.searches.split import split_prompts
from tests.tiny import RECORDS

ONE = RECORDS[:1]


def rivals(tiny, circuit, scope):
    result = gpt2np.audit(tiny, ONE, circuit, scope=scope, tests="random", replace="zero")
    return result, [frozenset(text.split()) for text in result.summary.get("circuits", {}).values()]


def test_random_circuits_lie_in_the_scope_and_differ_from_the_claim_and_each_other(tiny):
    result, drawn = rivals(tiny, "L1H0@END L2H1@END", "L1H0@END L1H2 L1H3@S2 L2H*@END")
    others = {frozenset({f"L1H{a}@END", f"L2H{b}@END"}) for a in (0, 2) for b in range(4)}
    assert len(drawn) == 7
    assert set(drawn) == others - {frozenset({"L1H0@END", "L2H1@END"})}
    assert "too few rivals" in " ".join(str(result).split())


def test_a_claim_with_no_rival_in_its_scope_is_not_ranked(tiny):
    result, drawn = rivals(tiny, "L1H0@END L2H1@END", "L0H1@END L1H0@END L2H1@END")
    assert not drawn and "random" not in result.summary
    assert "too few rivals" in " ".join(str(result).split())


def test_a_wide_scope_gives_twenty_distinct_rivals(tiny):
    result, drawn = rivals(tiny, "L1H0 L1H1 L2H1", "heads")
    assert len(set(drawn)) == 20
    assert "too few" not in str(result)


EIGHT = "L0H0 L0H1 L0H2 L1H0 L1H1 L1H2 L2H0 L2H1"


@pytest.mark.parametrize(("budget", "every_subset"), [(510, True), (509, False)])
def test_a_budget_that_pays_for_every_subset_gets_them_all(tiny, tmp_path, budget, every_subset):
    result = gpt2np.audit(tiny, ONE, EIGHT, tests="completeness", replace="zero", budget=budget, out=tmp_path)
    record = result.figures("completeness")
    assert record["exhaustive"] == (len(record["knockouts"]) == 256) == every_subset
    assert gpt2np.check_run(tmp_path)


def test_a_prompt_in_both_splits_is_refused_or_skipped(tiny):
    records = [record | {"split": "dev"} for record in RECORDS[:2]]
    records += [record | {"split": "test"} for record in RECORDS[1:3]]
    with pytest.raises(InputError, match="row 3: this test prompt is also the dev prompt of row 2"):
        gpt2np.search(tiny, records, size=1)
    result = gpt2np.search(tiny, records, scope="L2H*@END", size=1, skip_bad_rows=True)
    assert [prompt["split"] for prompt in result.prompts] == ["dev", "dev", "test"]


def likes(name, other, **fields):
    texts = {"prompt": f"Today {name} likes", "corrupt": f"Today {other} likes"}
    return texts | {"answer": "tea", "distractor": "milk"} | fields


NAMES = ["Mary", "John", "Anna", "Peter", "Tom", "Laura", "Emma", "Paul"]


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("templates", [False, True])
def test_a_made_split_keeps_swapped_pairs_on_one_side(tiny, seed, templates):
    records = [likes(NAMES[i], NAMES[i ^ 1], **({"template": str(i)} if templates else {})) for i in range(8)]
    split, _ = split_prompts(gpt2np.read_prompts(records, tiny.tokenizer), seed)
    sides = [prompt.columns["split"] for prompt in split]
    assert sides[::2] == sides[1::2]
    assert sides.count("test") == 4


def test_a_split_that_must_part_pairs_says_so(tiny):
    ring = [likes(NAMES[i], NAMES[i - 1]) for i in range(8)]
    text = " ".join(str(gpt2np.search(tiny, ring, scope="L2H*@END", size=1)).split())
    assert "could not keep every prompt on the same side" in text
    assert "never saw" not in text


def test_a_searchs_report_shows_test_figures_and_names_its_baselines(tiny, tmp_path):
    result = gpt2np.search(tiny, RECORDS, scope="heads@END", start="L2H0@END", size=2, out=tmp_path)
    chart, test = result.chart("prompts, resample"), result.figures(group="test")
    assert "test prompts" in chart.layout.title.text
    assert f"{test['R']:.3g}" in chart.layout.title.text
    assert len({text for trace in chart.data for text in trace.hovertext or ()}) == test["prompts"]
    assert [trace.name for trace in result.chart("curve, test").data][1:] == [
        "start + top effects",
        "start + random",
    ]
    assert len({trace.y[0] for trace in result.chart("curve, test").data}) == 1
    assert "start + random" in str(result) and "Replacement: resample" in str(result)

    again = gpt2np.audit(tiny, RECORDS, tmp_path / "circuit.txt", replace="resample", tests="faithfulness")
    assert again.settings["scopes"] == ["heads@END"]
    assert again.figures()["R"] == pytest.approx(result.figures()["R"], abs=1e-5)
