"""Edge patching against a float64 sum of terms."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from gpt2np import Condition, Edit, InputError, Prompt, Scorer
from gpt2np.circuits.edges import Edges, Graph
from gpt2np.engine.edges import passes as edge_passes
from gpt2np.engine.edits import CLEAN, CORRUPT, full, kept
from gpt2np.prompts.positions import parse_position
from tests.engine.test_gradients import PROMPTS
from tests.plain import TENSORS, gelu, mean_donor, plain, softmax

GRAPH = Graph(3, 4)
EVERY = Edges.every(GRAPH)
POSITIONS = [None, *map(parse_position, ["END", "1", "1..END"])]


def outputs_of(seen):
    """[sender, token, d_model], from the sites of a plain pass."""
    found = [seen["embedding", 0][:, 0]]
    for n in range(3):
        found += list(
            np.einsum("thd,hdm->htm", seen["z", n], TENSORS[f"h.{n}.attn.c_proj.weight"].reshape(4, 4, 16))
        )
        found.append(seen["mlp", n][:, 0])
    return np.array(found)


def sum_of_terms(tokens, weights, donors, embedding=None, vocabulary=10):
    """END logits. `weights[token, sender, receiver]` is the share of a term that is live."""
    t = {name: tensor.astype(np.float64) for name, tensor in TENSORS.items()}
    live = [t["wte.weight"][list(tokens)] if embedding is None else embedding]
    constant = t["wpe.weight"][: len(tokens)]

    def read(receiver, norm):
        share = weights[:, : len(live), receiver].T[..., None]
        x = constant + (share * live + (1 - share) * donors[: len(live)]).sum(axis=0)
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
        return x * t[f"{norm}.weight"] + t[f"{norm}.bias"]

    def linear(x, name):
        return x @ t[f"{name}.weight"] + t[f"{name}.bias"]

    for n in range(3):
        heads = []
        for h in range(4):
            q, k, v = (
                linear(read(13 * n + 4 * i + h, f"h.{n}.ln_1"), f"h.{n}.attn.c_attn").reshape(-1, 3, 4, 4)[
                    :, i, h
                ]
                for i in range(3)
            )
            pattern = softmax(np.where(np.tri(len(tokens), dtype=bool), q @ k.T / 2, -np.inf))
            heads.append(pattern @ v @ t[f"h.{n}.attn.c_proj.weight"][4 * h : 4 * h + 4])
        live += heads
        constant = constant + t[f"h.{n}.attn.c_proj.bias"]
        live.append(
            linear(gelu(linear(read(13 * n + 12, f"h.{n}.ln_2"), f"h.{n}.mlp.c_fc")), f"h.{n}.mlp.c_proj")
        )
    return t["wte.weight"][:vocabulary] @ read(39, "ln_f")[-1]


def difference(logits, prompt):
    return logits[list(prompt.answers)].mean() - logits[list(prompt.distractors)].mean()


def donors_of(prompt, replacement, prompts=PROMPTS):
    if replacement == "zero":
        return np.zeros((16, len(prompt.tokens), 16))
    return outputs_of(
        mean_donor(prompt, prompts) if replacement == "mean" else plain(prompt.corrupt_tokens)[1]
    )


def cells_of(edges, prompt):
    found = np.zeros((len(prompt.tokens), *GRAPH.valid.shape), bool)
    for sender, receiver, position in edges:
        found[list(prompt.span(position)), sender, receiver] = True
    return found


def weights_of(condition, prompt):
    dropped = [cells_of(edit.nodes, prompt) & ~cells_of(edit.spare, prompt) for edit in condition.edits]
    return 1.0 - np.any([cells_of((), prompt), *dropped], axis=0)


def random_edges(seed, share, positions=(None,)):
    rng, edges = np.random.default_rng(seed), Edges(GRAPH)
    for position in positions:
        edges |= Edges.from_mask(GRAPH, rng.random(GRAPH.valid.shape) < share, position)
    return edges


edge_sets = st.builds(
    random_edges,
    st.integers(0, 999),
    st.sampled_from([0, 0.01, 0.1, 0.3, 0.7]),
    st.lists(st.sampled_from(POSITIONS), min_size=1, max_size=2),
)
scopes = st.sampled_from([EVERY, EVERY, Edges.every(GRAPH, POSITIONS[1]), Edges(GRAPH)])


@settings(max_examples=40)
@given(
    st.lists(
        st.tuples(edge_sets, scopes, st.sampled_from(["zero", "mean", "resample"]), edge_sets),
        min_size=1,
        max_size=5,
    ),
    st.sampled_from([1, edge_passes.RUN_BYTES]),
)
def test_any_circuit_of_edges_is_its_sum_of_terms(tiny, systems, room):
    conditions = [kept(*system) for system in systems]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(edge_passes, "RUN_BYTES", room)
        found = Scorer(tiny, PROMPTS).score(conditions, vocabulary=False).values
    for condition, (_, _, replacement, _), values in zip(conditions, systems, found, strict=True):
        expected = [
            difference(sum_of_terms(p.tokens, weights_of(condition, p), donors_of(p, replacement)), p)
            for p in PROMPTS
        ]
        assert_allclose(values, expected, atol=1e-4)


@pytest.mark.parametrize("metric", ["logit-diff", "kl", "loss"])
@pytest.mark.parametrize("replacement", ["zero", "mean", "resample"])
def test_all_edges_are_the_model(tiny, prompts, replacement, metric):
    model, circuit = (
        Scorer(tiny, prompts, metric=metric).score([CLEAN, kept(EVERY, EVERY, replacement)]).values
    )
    assert_allclose(circuit, model, atol=1e-5)


def test_no_edges_are_the_corrupt_run(tiny, prompts):
    corrupt, empty = Scorer(tiny, prompts).score([CORRUPT, kept((), EVERY, "resample")]).values
    assert_allclose(empty, corrupt, atol=1e-5)


@pytest.mark.parametrize("at", ["", "@S2"])
@pytest.mark.parametrize("replacement", ["zero", "mean", "resample"])
def test_dropping_all_of_a_nodes_outgoing_edges_replaces_that_node(tiny, prompts, replacement, at):
    prompts = [replace(prompt, answers=((7, 8, 9),)) for prompt in prompts]
    conditions = []
    for node in ("L0H2", "MLP0", "L1H3", "MLP1"):
        outgoing = np.arange(GRAPH.n_senders)[:, None] == GRAPH.sender_index[node]
        edges = Edges.from_mask(GRAPH, outgoing, parse_position("S2") if at else None)
        conditions += [full(node + at, replacement), full(edges, replacement)]
    values = Scorer(tiny, prompts).score([*conditions, CLEAN]).values
    assert_allclose(values[1::2], values[:-1:2], atol=2e-5)
    assert np.abs(values[:-1] - values[-1]).max(axis=1).min() > 1e-4


def test_a_pair_of_unequal_length_keeps_its_own_positions(tiny):
    prompt = Prompt("", (5, 9, 2, 7), answers=(3,), distractors=(4,), corrupt_tokens=(6, 6, 1, 8, 2, 7))
    scope = Edges.every(GRAPH, parse_position("END-1..END"))
    condition = kept(random_edges(0, 0.2), scope, "resample")
    donors = outputs_of(plain(prompt.corrupt_tokens)[1])[:, 2:]
    expected = difference(sum_of_terms(prompt.tokens, weights_of(condition, prompt), donors), prompt)
    assert Scorer(tiny, [prompt]).score([condition]).values[0, 0] == pytest.approx(expected, abs=1e-5)


def by_weight(prompt, weights, edge, donors, embedding=None):
    """The derivative of D by one edge's weight, at the tokens where the edge is kept."""
    step = 1e-5 * cells_of([edge], prompt) * weights
    up, down = (sum_of_terms(prompt.tokens, weights + side * step, donors, embedding) for side in (1, -1))
    return difference(up - down, prompt) / 2e-5


@pytest.mark.parametrize("share", [None, 0.17, 0.8])
@pytest.mark.parametrize("replacement", ["zero", "mean", "resample"])
def test_an_edges_estimate_is_the_derivative_by_its_weight(tiny, replacement, share):
    circuit = EVERY if share is None else random_edges(1, share) | EVERY.take([0, 5, 8, 12])
    condition = CLEAN if share is None else kept(circuit, EVERY, replacement)
    edges = random_edges(2, 0.05, POSITIONS[:3]) | circuit.take(range(0, len(circuit), len(circuit) // 9))
    found = Scorer(tiny, PROMPTS).estimate(edges, replacement, condition=condition)
    assert np.abs(found).max() > 1e-2
    for prompt, estimates in zip(PROMPTS[:2], found.T, strict=False):
        weights, donors = weights_of(condition, prompt), donors_of(prompt, replacement)
        assert_allclose(estimates, [-by_weight(prompt, weights, edge, donors) for edge in edges], atol=2e-5)


@settings(max_examples=15)
@given(edge_sets, scopes, st.sampled_from(["zero", "resample"]))
def test_estimates_hold_under_any_circuit_however_little_of_it_is_alive(tiny, circuit, scope, replacement):
    circuit |= EVERY.take([0])
    condition, edges = (
        kept(circuit, scope, replacement),
        circuit.take(range(0, len(circuit), 1 + len(circuit) // 8)),
    )
    found = Scorer(tiny, PROMPTS[:1]).estimate(edges, replacement, condition=condition)[:, 0]
    weights, donors = weights_of(condition, PROMPTS[0]), donors_of(PROMPTS[0], replacement)
    assert_allclose(found, [-by_weight(PROMPTS[0], weights, edge, donors) for edge in edges], atol=2e-5)


def test_a_senders_integrated_edges_add_up_to_its_own_estimate(tiny):
    scorer = Scorer(tiny, PROMPTS)
    by_edge = np.zeros((*GRAPH.valid.shape, len(PROMPTS)))
    by_edge[GRAPH.valid] = scorer.estimate(EVERY, "resample", steps=4)
    by_node = scorer.estimate(" ".join(GRAPH.senders[1:]), "resample", steps=4)
    assert_allclose(by_edge.sum(axis=1)[1:], by_node, atol=1e-5)
    assert_allclose(scorer.mean_estimate(EVERY, "resample", 4), by_edge[GRAPH.valid].mean(axis=1), atol=1e-6)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Condition(Edit(EVERY, "zero"), Edit("L0H0", "zero")), "nodes or edges, not both"),
        (lambda: Condition(Edit(EVERY, "zero"), Edit(EVERY, "mean")), "one of zero, mean and resample"),
        (lambda: Condition(Edit(EVERY, "zero", spare="L0H0")), "cannot spare the other kind"),
        (lambda: Condition(Edit("L0H0", full(EVERY, "zero"))), "cannot be the source"),
        (lambda: full(Edges.every(Graph(2, 4)), "zero"), "for 2 layers of 4 heads"),
    ],
)
def test_edges_that_cannot_be_run_are_refused(tiny, make, cause):
    with pytest.raises(InputError, match=cause):
        Scorer(tiny, PROMPTS).score([make()])
