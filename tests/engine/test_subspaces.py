"""Edits within a subspace, and the steering that they generalise."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gpt2np import Condition, Edit, InputError, Scorer, cache, direct_attribution, read_circuit
from tests.engine.test_gradients import PROMPTS, formula
from tests.model.test_planner import with_directions
from tests.plain import edits_of, logit_diff, mean_donor, plain

U, V, W = np.random.default_rng(0).standard_normal((3, 16))
PLANE = np.stack([U, 5 * V + U])  # neither of length 1 nor at right angles
OTHER = Edit("MLP0", "zero")


def within(nodes, source, directions=PLANE):
    return with_directions(Edit(nodes, source, within=directions), directions)


def scores(model, *edits):
    return Scorer(model, PROMPTS).score([Condition(edit) for edit in edits]).values


def resampled(edit, prompt):
    return edits_of(edit, prompt, plain(prompt.corrupt_tokens)[1])


DONORS = {
    "zero": ("zero", lambda prompt: {}),
    "mean": ("mean", lambda prompt: {"donor": mean_donor(prompt, PROMPTS)}),
    "resample": ("resample", lambda prompt: {"donor": plain(prompt.corrupt_tokens)[1]}),
    "a condition": (Condition(OTHER), lambda p: {"donor": plain(p.tokens, edits_of(OTHER, p))[1]}),
    "an array": (W, lambda prompt: {"array": lambda node: W}),
}


@pytest.mark.parametrize("name", DONORS)
def test_a_value_gains_the_projection_of_its_change_from_every_source(tiny, name):
    source, donor = DONORS[name]
    edit = within("RESID1@1..END MLP2@END", source)
    expected = [plain(p.tokens, edits_of(edit, p, **donor(p))) for p in PROMPTS]
    partial, whole = scores(tiny, edit, Edit(edit.nodes, source))
    assert_allclose(partial, [logit_diff(e[0], p) for e, p in zip(expected, PROMPTS, strict=True)], atol=1e-5)
    assert np.abs(partial - whole).max() > 1e-2

    parts = direct_attribution(tiny, PROMPTS, condition=Condition(edit))
    assert_allclose(parts["logit_diff"].sum(axis=0), partial, atol=1e-4)
    found = cache(tiny, PROMPTS, ("resid", 2), condition=Condition(edit))["resid", 2]
    assert_allclose(found, np.concatenate([seen["resid", 2][:, 0] for _, seen in expected]), atol=1e-4)


def test_the_part_in_the_span_is_the_donors_and_the_rest_is_untouched(tiny):
    clean, corrupt, edited = (
        cache(tiny, PROMPTS, ("resid", 1), "END", condition=condition)["resid", 1]
        for condition in (None, Condition(corrupt=True), Condition(within("RESID1", "resample")))
    )
    outside = np.linalg.svd(PLANE)[2][2:]
    assert_allclose(edited @ PLANE.T, corrupt @ PLANE.T, atol=1e-4)
    assert_allclose(edited @ outside.T, clean @ outside.T, atol=1e-5)


def test_directions_that_span_a_whole_head_replace_all_of_it(tiny):
    directions = np.random.default_rng(1).standard_normal((7, 4))
    assert_allclose(
        *scores(tiny, within("L1H2", "resample", directions), Edit("L1H2", "resample")), atol=1e-5
    )


def test_projecting_out_is_the_same_edit_from_zero():
    assert (
        Edit("RESID1", project_out=U)
        == Edit("RESID1", "zero", within=U)
        == Edit("RESID1", "zero", within=[U])
    )
    edits = [Edit("RESID1", "zero"), *(Edit("RESID1", "zero", within=each) for each in (U, V, PLANE))]
    assert len({Condition(edit).digest for edit in edits}) == len(set(edits)) == 4


@pytest.mark.parametrize(
    "directions",
    [
        [V, -U],
        [U, V, U + V, 2 * U],
        np.array([U, V, 0.3 * U - 0.7 * V], np.float32),  # dependent only up to rounding
        np.array([U, V, 0.3 * U - 0.7 * V], np.float32).tolist(),
        [U, 0 * U, V],
        [1e30 * U, 1e-200 * V],
        [U, U + 1e-3 * V],
    ],
)
def test_only_the_span_of_the_directions_matters(tiny, directions):
    given, plane, larger = scores(
        tiny, *(Edit("RESID1", "resample", within=each) for each in (directions, PLANE, [U, V, W]))
    )
    assert_allclose(given, plane, atol=1e-5)
    assert np.abs(given - larger).max() > 1e-3


def test_a_donor_that_is_the_run_itself_undoes_an_earlier_edit_within_the_subspace(tiny):
    condition = Condition(Edit("RESID1", add=U + W), Edit("RESID1", Condition(), within=[U, W]))
    assert_allclose(*Scorer(tiny, PROMPTS).score([condition, Condition()]).values, atol=1e-5)


def test_conditions_that_differ_only_in_their_directions_share_no_edited_row(tiny):
    edits = [within("L1H0 L1H3@END", "resample", each) for each in np.eye(4)]
    for edit, found in zip(edits, scores(tiny, *edits), strict=True):
        expected = [logit_diff(plain(p.tokens, resampled(edit, p))[0], p) for p in PROMPTS]
        assert_allclose(found, expected, atol=1e-5)


def test_gradients_and_estimates_pass_back_through_the_part_that_is_not_replaced(tiny):
    edit, prompt = within("RESID2@1..END", "resample"), PROMPTS[0]
    scorer, by_hand = Scorer(tiny, [prompt]), resampled(edit, prompt)

    def slope(site, layer, change):
        up, down = (
            formula("logit-diff", prompt, [(site, layer, slice(None), 0, nudge), *by_hand])
            for nudge in (lambda old: old + 1e-5 * change(old), lambda old: old - 1e-5 * change(old))
        )
        return pytest.approx((up - down) / 2e-5, rel=1e-4)

    gradient = scorer.gradients("resid", Condition(edit))["resid"][1]
    direction = np.random.default_rng(1).standard_normal(gradient.shape)
    assert (gradient * direction).sum() == slope("resid", 1, lambda old: direction)
    assert scorer.estimate("MLP0", "zero", condition=Condition(edit)).item() == slope("mlp", 0, np.negative)


def test_generation_keeps_each_new_token_within_the_subspace(tiny):
    prompt, expected = PROMPTS[0], ()
    projection = np.linalg.pinv(PLANE) @ PLANE
    for _ in range(5):
        donor = plain(prompt.corrupt_tokens + expected)[1]["resid", 2][3:, 0]
        edit = "resid", 2, slice(3, None), 0, lambda old, donor=donor: old + (donor - old) @ projection
        expected += (plain(prompt.tokens + expected, [edit])[0].argmax(),)
    assert (
        tiny.generate(prompt, 5, condition=Condition(within("RESID2@END..", "resample"))).tokens == expected
    )
    assert tiny.generate(prompt, 5).tokens != expected


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Edit("RESID1", "zero", within=0 * PLANE), "only zeros"),
        (lambda: Edit("RESID1 RESID2", "zero", within=[[U], [0 * U]]), "only zeros"),
        (lambda: Edit("RESID1", "zero", within=[U, V * np.inf]), "not finite"),
        (lambda: Edit("RESID1", "zero", within=[]), "needs a vector"),
        (lambda: Edit("RESID1", "zero", within=3), "needs a vector"),
        (lambda: Edit("RESID1", "zero", within="U"), "real numbers"),
        (lambda: Edit("RESID1", "zero", within=PLANE.T), "each direction is a row"),
        (lambda: Edit("RESID1 L1H1", "zero", within=U), "whose width is 4"),
        (lambda: Edit("MLP1.n3", "zero", within=[1]), "no vector"),
        (lambda: Edit("RESID1", within=U), "takes one of"),
        (lambda: Edit("RESID1", add=V, within=U), "goes with a source"),
        (lambda: Edit("RESID1", project_out=V, within=U), "goes with a source"),
    ],
)
def test_directions_that_do_not_fit_are_refused(tiny, make, cause):
    with pytest.raises(InputError, match=cause):
        scores(tiny, make())


def test_an_edge_has_no_subspace(tiny):
    edges = read_circuit("MLP0->MLP1", tiny.config).edges
    for options in ({"source": "zero", "within": U}, {"project_out": U}):
        with pytest.raises(InputError, match="replaced whole"):
            Edit(edges, **options)
