import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpt2np
from gpt2np import InputError, parse_nodes, parse_scope
from tests.plain import cells, logit_diff, plain, replaced
from tests.tiny import RECORDS


@pytest.mark.parametrize("restore", [False, True])
@pytest.mark.parametrize("to", [None, "logits", "L2H1.q@END L2H2.v@S2 L1H0.k"])
def test_sweeps_and_paths_follow_their_definitions(tiny, prompts, to, restore):
    result = gpt2np.sweep(tiny, prompts, "L0H1@S2 L1H2 MLP0@S2 RESID1@IO", to=to, restore=restore)
    heads = parse_scope("heads", tiny.config).nodes
    for record in result.summary["sweep"]:
        effects = []
        for prompt in prompts:
            tokens, other = (prompt.tokens, prompt.corrupt_tokens)[:: -1 if restore else 1]
            unpatched, base = plain(tokens)
            edits = replaced(cells(heads if to else (), prompt), base) + replaced(
                cells(parse_nodes(record["node"]), prompt), plain(other)[1]
            )
            if to not in (None, "logits"):
                edits = replaced(cells(parse_nodes(to), prompt), plain(tokens, edits)[1])
            effects.append(logit_diff(plain(tokens, edits)[0], prompt) - logit_diff(unpatched, prompt))
        assert record["effect"] == pytest.approx(np.mean(effects), abs=2e-5)


def test_maps_are_labelled_and_hold_the_effects(runs):
    maps = runs["sweep"].maps
    assert {name: np.shape(found) for name, found in maps.items()} == {
        "heads": (3, 4),
        "mlps": (3,),
        "direct heads": (3, 4),
        "direct mlps": (3,),
    }
    assert maps["heads"].values[2, 1] == runs["sweep"].figures("sweep", node="L2H1@END")["effect"]
    by_position = runs["positions"].maps["heads"]
    assert list(by_position.axes) == ["layer", "head", "position"]
    assert by_position.axes["position"][:3] == ["BOS (short)", "0 (short)", "1 (short)"]
    record = runs["positions"].figures("sweep", node="L2H1@9", group=1)
    assert by_position.values[2, 1, by_position.axes["position"].index("9 (long)")] == record["effect"]


def test_direct_parts_add_up_to_the_logit_difference(gpt2):
    prompts = gpt2np.read_prompts(RECORDS, gpt2.tokenizer)
    parts = gpt2np.direct_attribution(gpt2, prompts)
    assert len(parts.labels) == 144 + 12 + 12 + 2
    assert_allclose(
        parts["logit_diff"].sum(axis=0),
        list(map(logit_diff, gpt2.logits(prompts), prompts, strict=True)),
        atol=1e-3,
    )
    assert str(parts.labels[parts["logit_diff"].mean(axis=1).argmax()]) == "L9H9"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"to": "L1H1"}, "receivers"),
        ({"restore": True, "replace": "zero"}, "no other"),
        ({"replace": "zero,mean"}, "one replacement"),
    ],
)
def test_bad_sweeps_are_refused(tiny, options, cause):
    with pytest.raises(InputError, match=cause):
        gpt2np.sweep(tiny, RECORDS, "heads", **options)
