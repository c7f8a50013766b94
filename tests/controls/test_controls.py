"""Which rows a run's controls draw, what they may cost, and what rounding may excuse."""

import numpy as np
import pytest

import gpt2np
from gpt2np.controls import budget, comparing
from gpt2np.engine.readout.scores import PassScores
from gpt2np.reference import Dense
from gpt2np.runs.summary import GRADIENT_CONTROL
from tests.controls.test_planted_faults import EDGES, NODES
from tests.tiny import MANY, RECORDS

REPLACEMENTS = ("zero", "mean", "resample")


def by_name(result):
    return {record["name"]: record for record in result.summary["controls"]}


@pytest.mark.parametrize("circuit", [NODES, EDGES])
def test_an_audit_compares_a_knockout_of_model_and_circuit_under_each_replacement(tiny, circuit, monkeypatch):
    compared, row = [], comparing.Comparer.row
    monkeypatch.setattr(comparing.Comparer, "row", lambda *given: compared.append(given[1]) or row(*given))
    result = gpt2np.audit(tiny, RECORDS, circuit, tests="faithfulness")
    knocked_out = {(label.system, label.replace) for label in compared if label.knockout}
    assert knocked_out == {(system, each) for system in ("full", "kept") for each in REPLACEMENTS}
    assert sum(each["passes"] for name, each in by_name(result).items() if name != GRADIENT_CONTROL) == len(
        compared
    )


def test_only_a_run_that_took_gradients_compares_one(tiny):
    assert GRADIENT_CONTROL not in by_name(gpt2np.sweep(tiny, RECORDS, "L1H*"))
    assert by_name(gpt2np.sweep(tiny, RECORDS, "L1H*", method="gradient"))[GRADIENT_CONTROL]["holds"]


@pytest.mark.parametrize("metric", ["prob-diff", "logprob", "kl", "loss"])
@pytest.mark.parametrize("circuit", ["L0H0 L0H1 L0H2 L1H0 L1H1@S2 L2H0 L2H1", EDGES.replace("@END", "")])
def test_the_gradient_of_each_metric_matches_a_finite_difference(tiny, metric, circuit):
    result = gpt2np.audit(
        tiny, RECORDS[:2], circuit, metric=metric, replace="zero", tests="completeness", budget=4
    )
    assert 0 < by_name(result)[GRADIENT_CONTROL]["max_error"] < 1e-3


def test_the_seed_draws_the_rows_and_the_threads_do_not(tiny):
    def drawn(**options):
        result = gpt2np.audit(tiny, MANY, NODES, replace="zero", tests="faithfulness", **options)
        return [record["at"] for record in result.summary["controls"]]

    assert drawn(seed=1, threads=1) == drawn(seed=1, threads=3) != drawn(seed=2)


def test_a_pool_too_large_for_the_budget_is_named_as_not_checked(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(budget, "LEAST_BUDGET", 3e8)  # some eight rows of this model
    many = [{"prompt": record["corrupt"]} for record in MANY] * 10
    prompts = [{key: record[key] for key in ("prompt", "answer", "distractor")} for record in MANY[:2]]
    result = gpt2np.audit(
        tiny, prompts, NODES, reference=many, replace="zero,mean", tests="faithfulness", out=tmp_path
    )
    assert [each["name"] for each in result.summary["unchecked"]] == [
        "knockouts of the circuit, mean",
        "knockouts of the model, mean",
    ]
    assert {"knockouts of the circuit, zero", "knockouts of the model, zero"} < by_name(result).keys()
    assert 0 < result.info["controls_tflop"]["spent"] <= result.info["controls_tflop"]["allowed"]
    for text in (" ".join(str(result).split()), (tmp_path / "report.html").read_text()):
        assert "NOT CHECKED: knockouts of the circuit, mean; knockouts of the model, mean." in text
    assert gpt2np.check_run(tmp_path, replay=3, model=tiny).faults == []


def make_float32_coarse(monkeypatch, ours, engines):
    """As in a model that magnifies rounding: each float32 implementation has an error of its own."""
    logits, two_logits = Dense.logits, PassScores._two_logits
    monkeypatch.setattr(
        Dense, "logits", lambda self, final: logits(self, final) + ours * (self.dtype is np.float32)
    )
    monkeypatch.setattr(
        PassScores, "_two_logits", lambda self: {name: x - engines for name, x in two_logits(self).items()}
    )


@pytest.mark.parametrize(
    ("ours", "engines", "allowed", "holds"),
    [(0.002, 0.01, 0.02, True), (0.002, 0.03, 0.02, False), (0, 0.002, 0.001, False), (5, 0.2, 0.1, False)],
)
def test_rounding_excuses_ten_times_its_size_up_to_a_cap(
    tiny, tmp_path, monkeypatch, ours, engines, allowed, holds
):
    make_float32_coarse(monkeypatch, ours, engines)
    result = gpt2np.sweep(tiny, RECORDS, "L1H0", out=tmp_path)
    record = by_name(result)["unedited runs"]
    assert (record["max_error"], record["tolerance"]) == pytest.approx((engines, allowed), rel=0.01)
    assert result.controls_hold == bool(gpt2np.check_run(tmp_path)) == holds
    assert ("Rounding in float32 alone" in str(result)) == bool(ours)
