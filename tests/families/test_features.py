"""Each feature on a tiny model of each family, held to the family's float64 formula."""

import json
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpt2np
from gpt2np import Condition, Edit, InputError, Prompt, Scorer
from gpt2np.circuits.edges import Edges, Graph
from gpt2np.engine.edits import kept
from gpt2np.model import ops, plain_ops
from gpt2np.model.forward import forward, unembed
from gpt2np.sites import SITES
from tests.engine.test_gradients import PROMPTS
from tests.families.formula import along_edges, formula, unembedding_of
from tests.plain import cells, logit_diff, replaced, softmax
from tests.running.test_resume import assert_same_run, saves, short_runs, small_audit, stop  # noqa: F401
from tests.tiny import FAMILIES, RECORDS, random_tensors, write_checkpoint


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


def donor_of(plain, prompt, replacement):
    if replacement == "zero":
        return None
    pool = [p for p in PROMPTS if len(p.tokens) == len(prompt.tokens)] if replacement == "mean" else [prompt]
    runs = [plain(p.corrupt_tokens, vocabulary=1)[1] for p in pool]
    return {key: np.mean([run[key] for run in runs], axis=0) for key in runs[0]}


REPLACEMENTS = ["zero", "mean", "resample"]
NODES = [
    "L1H2",
    "L0H1.q@END",
    "L1H0.k",
    "L1H3.v@1",
    "L0H0.k L0H1.k",
    "MLP0@1",
    "MLP1.n3",
    "ATTN1",
    "RESID2@1",
]


@pytest.mark.parametrize("replacement", REPLACEMENTS)
def test_replacing_nodes_and_estimating_that_match_the_formula(family, plain, replacement):
    scorer, groups = Scorer(family, PROMPTS), [gpt2np.parse_nodes(text) for text in NODES]
    found = scorer.score([Condition(Edit(nodes, replacement)) for nodes in groups], vocabulary=False).values
    estimates = scorer.estimate([nodes[0] for nodes in groups], replacement)
    for number, prompt in enumerate(PROMPTS[:2]):
        donor = donor_of(plain, prompt, replacement)

        def score(nodes, share, prompt=prompt, donor=donor):
            edits = replaced(cells(nodes, prompt), donor)
            edits = [(*place, lambda old, new=new: old + share * (new - old)) for *place, new in edits]
            return logit_diff(plain(prompt.tokens, edits, vocabulary=10)[0], prompt)

        assert_allclose(found[:, number], [score(nodes, 1) for nodes in groups], atol=2e-5)
        slopes = [(score(nodes[:1], 1e-5) - score(nodes[:1], -1e-5)) / 2e-5 for nodes in groups]
        assert_allclose(estimates[:, number], slopes, atol=5e-5)


def test_a_key_from_another_position_is_turned_by_the_position_that_it_is_put_at(family, plain):
    prompt = Prompt("", (5, 9, 2, 7), answers=(3,), distractors=(4,), corrupt_tokens=(6, 6, 1, 8, 2, 7))
    donor = plain(prompt.corrupt_tokens)[1]
    edits = [("k", 1, 2, 0, donor["k", 1][4, 0]), ("q", 2, 3, 1, donor["q", 2][5, 1])]
    found = Scorer(family, [prompt]).score([Condition(Edit("L1H0.k@END-1 L2H1.q@END", "resample"))])
    assert found.values[0, 0] == pytest.approx(logit_diff(plain(prompt.tokens, edits)[0], prompt), abs=1e-5)


def test_editing_one_heads_key_leaves_the_rest_of_its_group_alone(family):
    run, unedited = family.start([[5, 9, 2]]), family.start([[5, 9, 2]]).z(1)
    run.k(1)[:, 0] = run.v(1)[:, 0] = 0
    assert (run.z(1) == unedited).all(axis=(0, 2)).tolist() == [False, True, True, True]


def test_the_gradient_at_every_site_is_the_formulas_slope(family, plain):
    prompt, rng = PROMPTS[0], np.random.default_rng(0)
    scorer, seen = Scorer(family, [prompt], metric="logprob"), plain(prompt.tokens)[1]
    # With only `resid` open, the backward pass goes through the products that the heads share.
    for site, layers in [*scorer.gradients(SITES).items(), *scorer.gradients("resid").items()]:
        layer = {"embedding": 0, "final": 3}.get(site, 1)
        direction = rng.standard_normal(seen[site, layer].shape)

        def score(step, site=site, layer=layer, direction=direction):
            edit = site, layer, slice(None), slice(None), lambda old: old + step * direction
            return np.log(softmax(plain(prompt.tokens, [edit])[0])[list(prompt.answers)].sum())

        found = layers[min(1, len(layers) - 1)].ravel() @ direction.ravel()
        assert found == pytest.approx((score(1e-5) - score(-1e-5)) / 2e-5, rel=1e-3, abs=1e-4), site


@pytest.mark.parametrize("replacement", REPLACEMENTS)
def test_a_circuit_of_edges_is_its_sum_of_terms(family, plain, replacement):
    graph, rng = Graph.of(family.config), np.random.default_rng(0)
    every = Edges.every(graph)
    circuits = [Edges.from_mask(graph, rng.random(graph.valid.shape) < p) for p in (0, 0.1, 0.2, 0.4, 0.9)]
    found = Scorer(family, PROMPTS).score(
        [kept(each, every, replacement) for each in circuits], vocabulary=False
    )
    prompt, donor = PROMPTS[0], donor_of(plain, PROMPTS[0], replacement)
    for circuit, values in zip(circuits, found.values, strict=True):
        logits = along_edges(
            family.identity.name, prompt.tokens, dict.fromkeys((every - circuit).names(), 1), donor
        )
        assert values[0] == pytest.approx(logit_diff(logits, prompt), abs=3e-5)


@pytest.mark.parametrize("share", [1, 0.3])
def test_an_edges_estimate_is_the_slope_of_dropping_it(family, plain, share):
    graph, prompt = Graph.of(family.config), PROMPTS[0]
    every, donor = Edges.every(graph), donor_of(plain, prompt, "resample")
    circuit = Edges.from_mask(graph, np.random.default_rng(1).random(graph.valid.shape) < share)
    edges, dropped = (
        circuit.take(range(0, len(circuit), len(circuit) // 12)),
        dict.fromkeys((every - circuit).names(), 1),
    )
    found = Scorer(family, [prompt]).estimate(edges, "resample", condition=kept(circuit, every, "resample"))

    def score(name, step):
        return logit_diff(
            along_edges(family.identity.name, prompt.tokens, dropped | {name: step}, donor), prompt
        )

    expected = [(score(name, 1e-5) - score(name, -1e-5)) / 2e-5 for name in edges.names()]
    assert np.abs(expected).max() > 1e-3
    assert_allclose(found[:, 0], expected, atol=3e-5)


def test_the_graph_has_an_edge_just_where_the_block_lets_a_head_reach_its_layers_mlp(family):
    run = family.start([[5, 9, 2]])
    run.z(1)[:] = 0
    is_read = not np.array_equal(run.mlp(1), family.start([[5, 9, 2]]).mlp(1))
    assert is_read == (family.identity.name != "pythia")
    assert ("L1H0->MLP1" in Edges.every(Graph.of(family.config)).names()) == is_read
    if not is_read:
        with pytest.raises(InputError, match="run in parallel, so MLP1 does not read L1H0"):
            gpt2np.read_circuit("L1H0->MLP1", family.config)


def test_the_lens_unembeds_each_layers_stream(family, plain):
    tokens = [5, 9, 2]
    lens, seen = gpt2np.logit_lens(family, [tokens]), plain(tokens)[1]
    expected = plain(tokens, [("final", 3, -1, 0, seen["resid", 2][-1, 0])])[0]
    assert_allclose(lens.logits(2)[0], expected, atol=1e-4)
    assert lens.top[2, 0, 0] == expected.argmax()


def scale_of(family, seen):
    final = seen["final", 3][-1, 0]
    return np.sqrt(final.var() + 1e-5 if family.config.family == "gpt_neox" else (final**2).mean() + 1e-6)


def test_attribution_adds_up_and_a_neurons_share_is_its_activation_times_its_logits(family, plain):
    prompt = PROMPTS[0]
    parts, (logits, seen) = gpt2np.direct_attribution(family, [prompt], neurons=2), plain(prompt.tokens)
    assert parts["logit_diff"].sum() == pytest.approx(logit_diff(logits, prompt), abs=1e-4)

    # Without a neuron of the last layer, only its own term and the final norm's scale change.
    without, changed = plain(prompt.tokens, [("neurons", 2, -1, 5, 0)])
    bias = plain(prompt.tokens, [("final", 3, -1, 0, 0)])[0]
    term = (logits - bias) * scale_of(family, seen) - (without - bias) * scale_of(family, changed)
    neuron = gpt2np.neuron_weights(family, "MLP2.n5")
    assert_allclose(neuron.logits() * seen["neurons", 2][-1, 5], term, atol=1e-4)
    share = parts["logit_diff"][parts.index(part="MLP2.n5")]
    assert share == pytest.approx(logit_diff(term, prompt) / scale_of(family, seen), abs=1e-5)

    x = plain_ops.norm(seen["mlp_in", 2][-1:, 0], family.weights.layers[2].mlp_norm)
    value = x @ neuron.W_in + neuron.b_in
    if neuron.W_gate is not None:
        gate = x @ neuron.W_gate + neuron.b_gate
        assert gate / (1 + np.exp(-gate)) * value == pytest.approx(seen["neurons", 2][-1, 5])
    else:
        assert plain_ops.gelu(value) == pytest.approx(seen["neurons", 2][-1, 5])


def test_a_heads_weights_give_its_pattern_at_each_distance_and_its_output(family, plain):
    head, w, seen = gpt2np.head_weights(family, "L1H2"), family.weights.layers[1], plain((5, 9, 2, 7))[1]
    stream = seen["resid", 1][:, 0]
    x, scores = plain_ops.norm(stream, w.attn_norm), []
    for key in range(4):
        there = head.at_distance(1).at_distance(3 - key)
        score = (
            x[-1] @ there.W_QK @ x[key]
            + x[-1] @ there.W_Q @ there.b_K
            + there.b_Q @ (x[key] @ there.W_K + there.b_K)
        )
        if w.q_norm:
            score /= np.sqrt(np.mean((x[-1] @ head.W_Q) ** 2) * np.mean((x[key] @ head.W_K) ** 2))
        scores.append(score / np.sqrt(family.config.d_head))
    pattern = seen["pattern", 1][-1, 2]
    assert_allclose(softmax(np.array(scores)), pattern, atol=1e-5)
    silenced = plain((5, 9, 2, 7), [("z", 1, -1, 2, 0)])[1]
    assert_allclose(
        pattern @ head.write(stream), (seen["attn_out", 1] - silenced["attn_out", 1])[-1, 0], atol=1e-5
    )

    E = family.weights.token_embedding
    assert_allclose(there.qk([3], [4]), E[[3]] @ there.W_QK @ E[[4]].T, atol=1e-5)
    assert_allclose(head.ov([3]), E[[3]] @ head.W_OV @ unembedding_of(family.identity.name).T, atol=1e-5)
    for without_a_distance in (lambda: head.W_QK, lambda: head.qk([3])):
        with pytest.raises(InputError, match="at_distance"):
            without_a_distance()


def test_steered_generation_takes_the_formulas_likeliest_token_each_time(family, plain):
    push, direction = np.linspace(-1, 1, family.config.d_model), np.ones(family.config.d_head)
    condition = Condition(Edit("RESID1", add=push), Edit("L2H1.k", project_out=direction))
    edits = [
        ("resid", 1, slice(None), 0, lambda old: old + push),
        ("k", 2, slice(None), 1, lambda old: old - old.mean(axis=-1, keepdims=True)),
    ]
    starts = [[5, 9, 2], [5, 9, 7, 7, 1]]
    for tokens, found in zip(starts, family.generate(starts, 5, condition=condition), strict=True):
        for _ in range(5):
            tokens = [*tokens, int(plain(tokens, edits)[0].argmax())]
        assert list(found.tokens) == tokens[-5:]


def test_every_kind_of_run_passes_its_controls_and_its_check(family, plain, prompts, tmp_path):
    swept = gpt2np.sweep(family, RECORDS[:2], "edges", steps=2, out=tmp_path / "edges")
    runs = [
        swept,
        gpt2np.sweep(family, RECORDS[:2], "heads@END", direct=True, out=tmp_path / "heads"),
        gpt2np.sweep(family, RECORDS[:2], "L0H1 MLP0", to="L1H1.k MLP1", out=tmp_path / "paths"),
        gpt2np.curve(family, RECORDS[:2], swept.folder, out=tmp_path / "curve"),
        gpt2np.audit(family, RECORDS[:2], "L1H0 L2H1@END MLP0", random_circuits=1, out=tmp_path / "audit"),
        gpt2np.audit(
            family, RECORDS[:2], swept.folder, top=6, replace="zero", random_circuits=1, out=tmp_path / "top"
        ),
        gpt2np.search(family, RECORDS, scope="heads@END", size=2, out=tmp_path / "search"),
        gpt2np.search(family, RECORDS, scope="edges", size=20, out=tmp_path / "learned"),
    ]
    for result in runs:
        assert result.controls_hold and gpt2np.check_run(result.folder), result.folder
        assert Graph.of(gpt2np.open_run(result.folder).config) == Graph.of(family.config)
    logits, seen = plain(prompts[0].tokens)[0], plain(prompts[0].corrupt_tokens)[1]
    patched = plain(prompts[0].tokens, [("z", 1, -1, 2, seen["z", 1][-1, 2])])[0]
    scores = runs[1].scores
    saved = (scores["logit_answer"] - scores["logit_distractor"])[:, 0]
    assert saved[scores.index(knockout="L1H2@END")] == pytest.approx(
        logit_diff(patched, prompts[0]), abs=1e-4
    )
    assert saved[0] == pytest.approx(logit_diff(logits, prompts[0]), abs=1e-4)


def test_a_graph_file_says_whether_the_block_is_parallel_and_reads_back(family, tiny, tmp_path):
    result = gpt2np.sweep(family, RECORDS[:1], "edges", method="gradient", out=tmp_path / "run")
    document, is_parallel = (
        json.loads((result.folder / "graph.json").read_bytes()),
        family.identity.name == "pythia",
    )
    assert document["cfg"]["parallel_attn_mlp"] == is_parallel == ("a1.h0->m1" not in document["edges"])
    assert len(document["edges"]) == (250 if is_parallel else 262)
    del document["gpt2np"]  # as the EAP-IG library would write it
    (tmp_path / "theirs.json").write_text(json.dumps(document))
    ours, theirs = (
        gpt2np.read_circuit(path, family.config, top=9) for path in (result.folder, tmp_path / "theirs.json")
    )
    assert ours.edges == theirs.edges
    if is_parallel:
        with pytest.raises(InputError, match="its parallel_attn_mlp is true"):
            gpt2np.read_circuit(tmp_path / "theirs.json", tiny.config, top=9)
        with pytest.raises(InputError, match="for 3 parallel layers of 4 heads; this model has 3 layers"):
            Scorer(tiny, PROMPTS).score([Condition(Edit(ours.edges, "zero"))])


def test_a_report_is_written_for_edges_and_for_attribution(family, tmp_path, monkeypatch):
    pytest.importorskip("plotly")
    monkeypatch.setattr("gpt2np.show.report.available", lambda: True)
    for name, options in {"edges": {"method": "gradient"}, "heads@END": {"direct": True}}.items():
        result = gpt2np.sweep(family, RECORDS[:1], name, out=tmp_path / name[:5], **options)
        assert family.identity.name in (result.folder / "report.html").read_text()


@pytest.fixture(scope="module")
def another_process():
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        yield pool


def test_a_run_is_the_same_when_resumed_and_in_another_process(family, another_process, saves, tmp_path):  # noqa: F811
    stop(saves, family, tmp_path / "run")
    resumed, whole = gpt2np.resume(tmp_path / "run"), small_audit(family, None)
    assert saves.recalled
    assert_same_run(resumed, whole)
    assert_same_run(small_audit(family, None, executor=another_process), whole)


@pytest.mark.parametrize("receiver", ["LOGITS", "MLP2"])
def test_a_receiver_whose_edges_are_all_zeroed_reads_zero_and_not_rounding(tmp_path, receiver):
    """Qwen2 adds no bias to the stream, and here the stream is large, as in trained models."""
    tensors = random_tensors(FAMILIES["qwen2"])
    tensors["model.layers.0.mlp.down_proj.weight"] *= 1000
    model = gpt2np.load(write_checkpoint(tmp_path / "model", tensors, **FAMILIES["qwen2"]))
    into = [
        name for name in gpt2np.parse_scope("edges@END", model.config).edges.names() if f">{receiver}" in name
    ]
    gpt2np.audit(model, RECORDS[:2], into, replace="zero", tests="faithfulness", out=tmp_path / "run")
    assert gpt2np.check_run(tmp_path / "run", replay="all", model=model).faults == []
