"""However large an edit, a pass gives the float64 formula's number or is refused. It never warns first."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpt2np
from gpt2np import Condition, Edit, InputError, Scorer
from gpt2np.model import kernels
from tests.engine.test_gradients import PROMPTS
from tests.plain import edits_of, logit_diff, plain

WIDTHS = {
    "RESID1@END": 16,
    "RESID1@1": 16,
    "ATTN1": 16,
    "MLP2@END": 16,
    "L1H2@END": 4,
    "L1H2.q@END": 4,
    "L1H2.k@1": 4,
    "L1H2.v@1": 4,
    "L1H2.pattern.1@END": 1,
    "MLP1.n3": 1,
}
SIZES = [1e10, 1e18, 1e19, 1e20, 1e30, 1e37, 3e38]


def huge(nodes, size):
    vector = np.random.default_rng(0).uniform(-1, 1, WIDTHS[nodes])
    vector *= size / np.abs(vector).max()
    return Edit(nodes, add=vector), vector.squeeze()


def unless_refused(call, *arguments, **options):
    try:
        return call(*arguments, **options)
    except InputError as error:
        assert "not a finite number" in str(error)
        return None


@pytest.mark.parametrize("nodes", WIDTHS)
def test_a_score_is_right_or_refused(tiny, nodes):
    scorer, scored = Scorer(tiny, PROMPTS), []
    for size in SIZES:
        edit, vector = huge(nodes, size)
        if (scores := unless_refused(scorer.score, Condition(edit), vocabulary=False)) is not None:
            by_hand = [edits_of(edit, p, None, "add", lambda _, vector=vector: vector) for p in PROMPTS]
            expected = [
                logit_diff(plain(p.tokens, each)[0], p) for p, each in zip(PROMPTS, by_hand, strict=True)
            ]
            assert_allclose(scores.values[0], expected, atol=1e-3, err_msg=str(size))
            scored.append(size)
    assert SIZES[0] in scored and SIZES[-1] not in scored


@pytest.mark.parametrize("nodes", WIDTHS)
def test_nothing_that_is_handed_over_is_a_nan_or_an_infinity(tiny, nodes):
    scorer, unit = Scorer(tiny, PROMPTS), nodes.partition("@")[0]
    calls = [
        lambda c: scorer.gradients(["resid", "k", "q", "pattern"], c).values(),
        lambda c: [scorer.estimate(f"{unit} L1H2.k L1H2.q MLP0", "resample", condition=c)],
        lambda c: gpt2np.cache(tiny, PROMPTS, [("z", 1), ("attn_out", 1)], condition=c).arrays.values(),
        lambda c: [gpt2np.direct_attribution(tiny, PROMPTS, condition=c)["logit_diff"]],
    ]
    for size in SIZES[2:]:
        edit = huge(nodes, size)[0]
        for call in calls:
            for condition in (Condition(edit), Condition(edit, edit)):
                assert all(np.isfinite(array).all() for array in unless_refused(call, condition) or ())


def test_an_attention_score_that_overflows_downward_is_not_a_weight_of_zero():
    def weights(visible):
        scores = np.array([[0], [-np.inf]], np.float32)
        kernels.masked_softmax(scores, np.array(visible), 1, np.full(1, -np.inf, np.float32), np.zeros(1))
        return scores[:, 0]

    assert np.isnan(weights([[True], [True]])).all()
    assert weights([[True], [False]]).tolist() == [1, 0]


def test_the_real_model_refuses_a_stream_whose_squares_overflow(gpt2):
    prompts = gpt2np.read_prompts(gpt2np.task("ioi", gpt2.tokenizer, samples=1), gpt2.tokenizer)
    vector = np.random.default_rng(0).standard_normal(768)
    scorer = Scorer(gpt2, prompts)
    large, larger = scorer.score(
        [Condition(Edit("RESID2@END", add=size * vector)) for size in (1e12, 1e17)]
    ).values
    assert_allclose(large, larger, atol=1e-3)  # the norm sees only the direction of either
    with pytest.raises(InputError, match="overflows float32"):
        scorer.score(Condition(Edit("RESID2@END", add=1e19 * vector)))
