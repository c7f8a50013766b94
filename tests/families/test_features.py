"""Each feature on a tiny model of each family, held to the family's float64 formula."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gpt2np.model import ops, plain_ops
from gpt2np.model.forward import forward, unembed
from gpt2np.sites import SITES
from tests.families.formula import formula


@pytest.fixture
def plain(family):
    return partial(formula, family.identity.name)


@pytest.mark.parametrize("opened", [(), SITES])
def test_every_site_holds_its_formula(family, plain, prompts, opened):
    run, expected = family.start(prompts[::2], open=opened), [plain(p.tokens) for p in prompts[::2]]
    for layer, site in run.places:
        values = np.concatenate([seen[site, layer] for _, seen in expected])
        assert_allclose(run.site(site, layer).reshape(values.shape), values, atol=1e-4)
        if site == "z":
            patterns = np.concatenate([seen["pattern", layer] for _, seen in expected])
            assert_allclose(run.pattern(layer), patterns, atol=1e-5)
    assert_allclose(run.logits(), [logits for logits, _ in expected], atol=1e-4)


@pytest.mark.parametrize("site", SITES)
def test_an_assignment_is_the_intervention(family, plain, prompts, site):
    run = family.start(prompts[:2], at="S1..END", open=site)
    layer, unit = {"embedding": 0, "final": 3}.get(site, 1), 2 if SITES[site].units else 0
    position, live = "END" if site == "final" else "S2", run.site(site, layer)
    value = 0.3 if site in ("pattern", "neurons") else np.linspace(-1, 1, live.shape[-1])
    live[(run.rows(position), unit) if unit else run.rows(position)] = value
    edits = [[(site, layer, p.positions.get(position, -1), unit, value)] for p in prompts[:2]]
    expected = [plain(p.tokens, edit)[0] for p, edit in zip(prompts, edits, strict=False)]
    assert_allclose(run.logits(), expected, atol=1e-4)
    assert np.abs(expected[0] - plain(prompts[0].tokens)[0]).max() > 1e-3


@pytest.mark.parametrize(
    ("given", "dtype", "error"), [(ops, "f4", 1e-4), (plain_ops, "f4", 1e-4), (plain_ops, "f8", 3e-6)]
)
def test_the_block_runs_on_arrays_in_either_set_of_ops(family, plain, prompts, given, dtype, error):
    tokens = np.array(prompts[1].tokens)

    def site(layer, name, x):
        return x.astype(dtype) if name == "embedding" else x

    logits = unembed(
        family.weights, forward(family.weights, tokens, np.arange(len(tokens)), site, given), given
    )
    assert logits.dtype == dtype
    assert_allclose(logits[-1], plain(tokens)[0], atol=error)
