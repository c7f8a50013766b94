"""Every public function refuses the same slips, wherever it can be given one.

Each call in the tables takes one value. It must run with a sound value, and refuse a slip.
"""

import inspect
import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpt2np
from gpt2np import Condition, Edit, InputError, Prompt, Scorer
from gpt2np.prompts.positions import parse_position
from tests.tiny import RECORDS

VECTOR = np.random.default_rng(0).standard_normal(16)
EDIT = Edit("L1H1@END", "zero")
FEW = RECORDS[:2]
LAYERED = (
    "resid",
    "q_in",
    "k_in",
    "v_in",
    "q",
    "k",
    "v",
    "pattern",
    "z",
    "attn_out",
    "mlp_in",
    "neurons",
    "mlp",
)
CLOSED = ("embedding", "q_in", "k_in", "v_in", "mlp_in", "neurons", "final")


@pytest.fixture
def given(tiny, prompts, tmp_path):
    few = prompts[:2]
    return SimpleNamespace(model=tiny, prompts=few, scorer=Scorer(tiny, few), folder=tmp_path)


def zeroed(nodes):
    return Condition(Edit(nodes, "zero"))


def edges(g, text):
    return gpt2np.read_circuit(text, g.model.config).edges


def graph(g, edge="m1->logits", score=1.0):
    """A graph file with a sweep's scores, in which one edge is given in place of MLP1->LOGITS."""
    swept = gpt2np.sweep(g.model, FEW, "edges", method="gradient").summary["sweep"]
    scores = {each["node"]: {"score": -each["effect"]} for each in swept if each["node"] != "MLP1->LOGITS"}
    document = {"cfg": {"n_layers": 3, "n_heads": 4}, "nodes": {}, "edges": scores | {edge: {"score": score}}}
    (g.folder / "graph.json").write_text(json.dumps(document))
    return g.folder / "graph.json"


def spoilt(g, number):
    """The model, with a number in its weights."""
    table = g.model.weights.position_embedding.copy()
    table[:, 0] = number
    return replace(g.model, weights=replace(g.model.weights, position_embedding=table))


def assigned(g, number):
    run = g.model.start(g.prompts, open=CLOSED)
    run.resid(0)[:, 0] = number
    return run


def quick_audit(model, circuit, **options):
    return gpt2np.audit(model, FEW, circuit, replace="zero", tests="faithfulness", **options)


def quick_search(model, **options):
    return gpt2np.search(model, RECORDS, size=1, **options)


# These take a condition, so each is given every slip that a condition can hold.
UNDER_A_CONDITION = {
    "Scorer.score": lambda g, c: g.scorer.score([c]),
    "Scorer.gradients": lambda g, c: g.scorer.gradients("z", c),
    "Scorer.estimate": lambda g, c: g.scorer.estimate("L0H0", "zero", condition=c),
    "Scorer.estimate_moments": lambda g, c: g.scorer.estimate_moments("L0H0", "zero", condition=c),
    "Scorer.mean_estimate": lambda g, c: g.scorer.mean_estimate("L0H0", "zero", condition=c),
    "Scorer.part_effects": lambda g, c: g.scorer.part_effects("L0H0", "zero", [c], [0]),
    "Model.generate": lambda g, c: g.model.generate(g.prompts, 2, condition=c),
    "cache": lambda g, c: gpt2np.cache(g.model, g.prompts, "z", condition=c),
    "logit_lens": lambda g, c: gpt2np.logit_lens(g.model, g.prompts, condition=c),
    "attention_table": lambda g, c: gpt2np.attention_table(g.model, g.prompts, condition=c),
    "attention_chart": lambda g, c: gpt2np.attention_chart(g.model, g.prompts[0], 2, condition=c),
    "copy_scores": lambda g, c: gpt2np.copy_scores(g.model, g.prompts, "END", "L2H0", condition=c),
    "direct_attribution": lambda g, c: gpt2np.direct_attribution(g.model, g.prompts, condition=c),
}


def under(*makers):
    return [
        (name, lambda g, value, call=call, make=make: call(g, make(value)))
        for name, call in UNDER_A_CONDITION.items()
        for make in makers
    ]


AT_A_POSITION = [
    *under(
        lambda at: zeroed(f"L1H1@{at}"),
        lambda at: zeroed(f"L1H1.pattern.{at}@END"),
        lambda at: Condition(Edit("L1H1", "zero", spare=f"L1H1@{at}")),
        lambda at: Condition(Edit("MLP1", zeroed(f"L0H1@{at}"))),
    ),
    ("Scorer.score", lambda g, at: g.scorer.score([zeroed(f"L1H1@{at}")], allow_missing=True)),
    ("Scorer.score", lambda g, at: g.scorer.score([zeroed(edges(g, f"MLP0->MLP1@{at}"))])),
    ("Scorer.gradients", lambda g, at: g.scorer.gradients("z", at=at)),
    ("Scorer.estimate", lambda g, at: g.scorer.estimate(f"L0H0 L1H1@{at}", "resample")),
    ("Scorer.estimate", lambda g, at: g.scorer.estimate(edges(g, f"MLP0->MLP1@{at}"), "resample", steps=2)),
    ("Scorer.estimate_moments", lambda g, at: g.scorer.estimate_moments(f"L1H1@{at}", "resample")),
    ("Scorer.mean_estimate", lambda g, at: g.scorer.mean_estimate(f"L1H1@{at}", "resample")),
    ("Scorer.prepare", lambda g, at: g.scorer.prepare(["mean"], [parse_position(at)])),
    ("Model.start", lambda g, at: g.model.start(g.prompts, at)),
    ("Run.rows", lambda g, at: g.model.start(g.prompts).rows(at)),
    ("Run.keys", lambda g, at: g.model.start(g.prompts).keys(at)),
    ("cache", lambda g, at: gpt2np.cache(g.model, g.prompts, "z", at)),
    ("logit_lens", lambda g, at: gpt2np.logit_lens(g.model, g.prompts, at)),
    ("attention_table", lambda g, at: gpt2np.attention_table(g.model, g.prompts, at)),
    ("attention_table", lambda g, at: gpt2np.attention_table(g.model, g.prompts, to=at)),
    ("attention_table", lambda g, at: gpt2np.attention_table(g.model, g.prompts, heads=f"L1H1@{at}")),
    ("attention_chart", lambda g, at: gpt2np.attention_chart(g.model, g.prompts[0], heads=f"L1H1@{at}")),
    ("copy_scores", lambda g, at: gpt2np.copy_scores(g.model, g.prompts, at, "L1H1")),
    ("copy_scores", lambda g, at: gpt2np.copy_scores(g.model, g.prompts, "IO", f"L1H1@{at}")),
    ("read_prompts", lambda g, at: gpt2np.read_prompts(FEW, g.model.tokenizer, needs=[parse_position(at)])),
    ("audit", lambda g, at: quick_audit(g.model, f"L1H1@{at}")),
    ("audit", lambda g, at: quick_audit(g.model, "L1H1@END", scope=f"heads@{at}")),
    ("sweep", lambda g, at: gpt2np.sweep(g.model, FEW, f"L1H1@{at}", method="gradient")),
    ("sweep", lambda g, at: gpt2np.sweep(g.model, FEW, f"L1H1@{at}", each_position=True)),
    ("sweep", lambda g, at: gpt2np.sweep(g.model, FEW, "L1H1", to=f"L2H1.q@{at}")),
    ("search", lambda g, at: quick_search(g.model, scope=f"L2H*@{at}")),
]

IN_A_LAYER = [
    *under(
        lambda layer: zeroed(f"L{layer}H1"),
        lambda layer: Condition(Edit("L1H1", "zero", spare=f"MLP{layer}")),
        lambda layer: Condition(Edit("MLP2", zeroed(f"MLP{layer}.n3"))),
    ),
    *((f"Run.{site}", lambda g, layer, site=site: getattr(assigned(g, 1), site)(layer)) for site in LAYERED),
    ("Run.site", lambda g, layer: assigned(g, 1).site("z", layer)),
    ("Scorer.estimate", lambda g, layer: g.scorer.estimate(f"L{layer}H1", "zero")),
    ("Scorer.mean_estimate", lambda g, layer: g.scorer.mean_estimate(f"MLP{layer}", "zero")),
    ("cache", lambda g, layer: gpt2np.cache(g.model, g.prompts, ("z", layer))),
    ("logit_lens", lambda g, layer: gpt2np.logit_lens(g.model, g.prompts).logits(layer)),
    ("attention_table", lambda g, layer: gpt2np.attention_table(g.model, g.prompts, heads=f"L{layer}H*")),
    ("attention_chart", lambda g, layer: gpt2np.attention_chart(g.model, "a b", layer)),
    ("copy_scores", lambda g, layer: gpt2np.copy_scores(g.model, g.prompts, "IO", f"L{layer}H1")),
    ("head_weights", lambda g, layer: gpt2np.head_weights(g.model, f"L{layer}H1")),
    ("neuron_weights", lambda g, layer: gpt2np.neuron_weights(g.model, f"MLP{layer}.n3")),
    ("direct_attribution", lambda g, layer: gpt2np.direct_attribution(g.model, g.prompts, neurons=layer)),
    ("parse_scope", lambda g, layer: gpt2np.parse_scope(f"L{layer}H*", g.model.config)),
    ("read_circuit", lambda g, layer: gpt2np.read_circuit(f"L{layer}H1", g.model.config)),
    ("read_circuit", lambda g, layer: edges(g, f"MLP{layer}->LOGITS")),
    ("read_ranking", lambda g, layer: gpt2np.read_ranking(graph(g, f"m{layer}->logits"), g.model.config)),
    ("audit", lambda g, layer: quick_audit(g.model, f"L{layer}H1")),
    ("sweep", lambda g, layer: gpt2np.sweep(g.model, FEW, f"MLP{layer}")),
    ("search", lambda g, layer: quick_search(g.model, scope=f"L{layer}H*@END")),
    ("curve", lambda g, layer: gpt2np.curve(g.model, FEW, graph(g, f"m{layer}->logits"))),
]

WITH_A_TOKEN = [
    ("Scorer", lambda g, token: Scorer(g.model, [Prompt("", (1, token))])),
    ("Scorer", lambda g, token: Scorer(g.model, [Prompt("", (1, 2), answers=(token,))])),
    ("Scorer", lambda g, token: Scorer(g.model, g.prompts, [Prompt("", (1, token))])),
    (
        "Model.start",
        lambda g, token: g.model.start([Prompt("", (1,), corrupt_tokens=(token,))], corrupt=True),
    ),
    ("Model.logits", lambda g, token: g.model.logits([[1, token]])),
    ("Model.predict", lambda g, token: g.model.predict([1, token])),
    ("Model.generate", lambda g, token: g.model.generate([[1, token]], 1)),
    ("head_weights", lambda g, token: gpt2np.head_weights(g.model, "L1H1").ov([token])),
    ("neuron_weights", lambda g, token: gpt2np.neuron_weights(g.model, "MLP1.n3").logits([token])),
    ("read_prompts", lambda g, token: gpt2np.read_prompts([{"token_ids": [1, token]}], g.model.tokenizer)),
]

# Each is given a NaN, an infinity, and a number whose square overflows.
THROUGH_A_PASS = [
    *under(lambda number: Condition(Edit("RESID0@END", add=number * VECTOR))),
    *(
        (f"Run.{site}", lambda g, number, site=site: getattr(assigned(g, number), site)(1))
        for site in LAYERED
    ),
    *(
        (f"Run.{name}", lambda g, number, name=name: getattr(assigned(g, number), name)())
        for name in ("final", "finish", "last_resid", "logits", "row_logits")
    ),
    ("Run.site", lambda g, number: assigned(g, number).site("z", 0)),
    ("Model.logits", lambda g, number: spoilt(g, number).logits("a b")),
    ("Model.predict", lambda g, number: spoilt(g, number).predict("a b")),
    ("copy_scores", lambda g, number: gpt2np.copy_scores(spoilt(g, number), g.prompts, "IO", "L1H1")),
    ("head_weights", lambda g, number: gpt2np.head_weights(g.model, "L1H1").write(number * VECTOR[None])),
    ("audit", lambda g, number: quick_audit(spoilt(g, number), "L1H1")),
    ("sweep", lambda g, number: gpt2np.sweep(spoilt(g, number), FEW, "MLP1")),
    ("search", lambda g, number: quick_search(spoilt(g, number), scope="L2H*@END")),
    ("curve", lambda g, number: gpt2np.curve(spoilt(g, number), FEW, graph(g))),
]

WITH_A_NUMBER = [
    ("Edit", lambda g, number: Edit("RESID1", number)),
    ("Edit", lambda g, number: Edit("RESID1", add=number * VECTOR)),
    ("Edit", lambda g, number: Edit("RESID1", project_out=number * VECTOR)),
    ("Edit", lambda g, number: Edit("RESID1", "mean", within=number * VECTOR)),
    ("Scorer", lambda g, number: Scorer(g.model, g.prompts, metric=lambda *_: number).score([Condition()])),
    ("Model.generate", lambda g, number: g.model.generate("a", 1, seed=0, temperature=number)),
    ("read_ranking", lambda g, number: gpt2np.read_ranking(graph(g, score=number), g.model.config)),
]

# Each table, its sound value, its slips, and what the refusal must say.
SLIPS = {
    "position": (AT_A_POSITION, "END", ["ENDD", "END+1"], r"no position ENDD|END\+1 falls outside"),
    "layer": (IN_A_LAYER, 1, [7], "7"),
    "token": (WITH_A_TOKEN, 5, [50257, -1], "outside 0 to|not one token"),
    "pass": (THROUGH_A_PASS, 1.0, [np.nan, np.inf, 1e20], "finite"),
    "number": (WITH_A_NUMBER, 1.0, [np.nan, np.inf], "finite|not a number"),
}

OUT_OF_REACH = {
    "it knows no model or prompts, so what it holds is checked by what it is given to": [
        "Circuit",
        "Condition",
        "EdgeCircuit",
        "Prompt",
        "parse_nodes",
    ],
    "it takes no position, part or array": [
        "InputError",
        "Model",
        "Result",
        "Run",
        "Run.embedding",
        "check_run",
        "fetch_weights",
        "load",
        "load_tokenizer",
        "open_run",
        "resume",
        "run_study",
        "study_prompts",
        "study_references",
        "task",
        "verify_machine",
        "write_figures",
        "write_report",
    ],
    "it is given the package's own objects, by the functions above": ["Scorer.in_turns", "Scorer.outcomes"],
}


def test_every_public_function_is_listed():
    public = set(gpt2np.__all__)
    for kind in (gpt2np.Model, gpt2np.Scorer, gpt2np.Run):
        methods = inspect.getmembers(kind, inspect.isfunction)
        public |= {f"{kind.__name__}.{name}" for name, _ in methods if not name.startswith("_")}
    tried = {name for table, *_ in SLIPS.values() for name, _ in table}
    excused = {name for names in OUT_OF_REACH.values() for name in names}
    assert tried | excused == public
    assert not tried & excused


@pytest.mark.parametrize(
    ("kind", "call"),
    [pytest.param(kind, call, id=f"{kind}, {name}") for kind in SLIPS for name, call in SLIPS[kind][0]],
)
def test_a_call_that_runs_with_a_sound_value_refuses_a_slip(given, kind, call):
    _, sound, slips, cause = SLIPS[kind]
    call(given, sound)
    for slip in slips:
        with pytest.raises(InputError, match=cause):
            call(given, slip)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda g: g.scorer.score([EDIT]), "list of conditions.* not an Edit"),
        (lambda g: g.scorer.score(Condition(), Condition(EDIT)), "True or False, not a Condition"),
        (lambda g: g.scorer.score([Condition()], also=["kll"]), "not 'kll'"),
        (lambda g: Scorer(g.model, [Prompt("", (1, 2))]).score([Condition()], also="logprob"), "no answer"),
        (lambda g: g.scorer.score([Condition()], among=[99]), "from 0 to 1, not 99"),
        (lambda g: g.scorer.score([Condition()], among=[True, False]), "not True"),
        (lambda g: g.scorer.mean_estimate("L1H1", "zero", among=[]), "no prompt"),
        (lambda g: g.scorer.estimate("L1H1", "resample", steps=2.5), "not 2.5"),
        (lambda g: g.scorer.gradients("z", "END"), "takes a Condition"),
        (lambda g: g.scorer.gradients([]), "no sites"),
        (lambda g: Scorer(g.model, FEW), "as read_prompts returns them"),
        (lambda g: Scorer(g.model, g.prompts, "kl"), "references as read_prompts"),
        (lambda g: Scorer(g.model, [Prompt("", (1,) * 97)]), "from 1 to 96 tokens"),
        (
            lambda g: Scorer(g.model, g.prompts, metric=lambda row, _: row).score(Condition()),
            "array of shape",
        ),
        (lambda g: Condition(Condition()), "its edits.* not a Condition"),
        (lambda g: Condition("L1H1", "zero"), "its edits"),
        (lambda g: Edit([(1, 1)], "zero"), "give nodes"),
        (lambda g: g.model.logits("one text", "another"), "bos must be"),
        (lambda g: g.model.logits(None), "give a text"),
        (lambda g: g.model.predict("a", top=-1), "top must be"),
        (lambda g: g.model.start("a").z([1]), "no site 'z' in layer"),
        (lambda g: gpt2np.logit_lens(g.model, "a", top=2.5), "top must be"),
        (lambda g: gpt2np.head_weights(g.model, "L1H1").ov([1.7]), "not 1.7"),
        (lambda g: gpt2np.head_weights(g.model, "L1H1").write(np.ones((2, 8))), r"\[row, 16\]"),
        (lambda g: g.model.logits("a", threads=1.5), "threads must be a whole number.* not 1.5"),
        (lambda g: gpt2np.load(g.model.location, threads="2"), "threads must be a whole number.* not '2'"),
        (lambda g: Scorer(g.model, g.prompts, threads=True), "threads must be a whole number.* not True"),
        (lambda g: gpt2np.task("ioi", g.model.tokenizer, samples=2.5), "samples must be a whole number"),
        (lambda g: gpt2np.task("ioi", g.model.tokenizer, seed="1"), "seed must be a whole number"),
        (lambda g: gpt2np.task("ioi", g.model), "give model.tokenizer, not a Model"),
        (lambda g: gpt2np.read_prompts(FEW, g.model), "give model.tokenizer, not a Model"),
        (lambda g: gpt2np.read_prompts(FEW, g.model.tokenizer, bos="no"), "bos must be"),
        (lambda g: gpt2np.read_prompts(FEW, g.model.tokenizer, needs=["S2", "S3"]), "no position S3"),
        (lambda g: gpt2np.parse_scope("heads", g.model), "give model.config, not a Model"),
        (lambda g: gpt2np.read_circuit("L1H1", g.model), "give model.config, not a Model"),
        (lambda g: gpt2np.read_ranking(graph(g), g.model), "give model.config, not a Model"),
        (lambda g: gpt2np.read_circuit(7), "give a circuit, not 7"),
        (lambda g: gpt2np.parse_nodes(None), "give nodes"),
        (lambda g: gpt2np.attention_table(g.model, g.prompts).top("head"), "does not hold numbers"),
        (lambda g: gpt2np.attention_table(g.model, g.prompts).top("END", 2.5), "count must be"),
        (lambda g: quick_audit(g.model, "L1H1").values(sistem="kept"), "no label 'sistem'"),
        (lambda g: gpt2np.cache(g.model, g.prompts, "z")[["z"]], "one site.* not a list"),
    ],
)
def test_an_argument_of_the_wrong_kind_is_refused_with_its_cause(given, call, cause):
    with pytest.raises(InputError, match=cause):
        call(given)


def test_one_item_and_a_list_of_it_mean_the_same(given):
    model, scorer, condition = given.model, given.scorer, Condition(EDIT)
    assert Condition([EDIT]) == Condition(each for each in [EDIT]) == condition
    assert Edit(EDIT.nodes[0], "zero") == EDIT
    nodes = gpt2np.parse_nodes("L1H1@END MLP0")
    assert gpt2np.parse_nodes(["L1H1@END", "MLP0"]) == gpt2np.parse_nodes(nodes) == nodes
    assert gpt2np.parse_scope(["L1H1@END", "MLP0"], model.config).nodes == nodes
    assert gpt2np.read_prompts(FEW, model.tokenizer, needs="S2") == given.prompts
    assert_allclose(scorer.score(condition).values, scorer.score([condition]).values)
    assert "kl" in scorer.score(condition, also="kl").columns
    assert_allclose(model.logits({"prompt": "a b"}), model.logits(["a b"]))


def test_a_lens_counts_negative_layers_from_the_output(given):
    lens = gpt2np.logit_lens(given.model, given.prompts)
    assert_allclose(lens.logits(-1), given.model.logits(given.prompts), atol=1e-4)
    assert_allclose(lens.logits(-4), lens.logits(0))


def test_a_heads_position_must_cover_the_tokens_that_attention_is_read_from(given):
    def table(heads, at):
        return repr(gpt2np.attention_table(given.model, given.prompts, at, heads=heads))

    assert table("L1H1@S2", "S2") == table("L1H1@S1..END", "S2") == table("L1H1", "S2")
    for heads, at in (("L1H1@S2", "END"), ("L1H1@END", "S2..END"), ("L0H0@END L1H1@S2", "END")):
        with pytest.raises(InputError, match="name the head as L1H1"):
            table(heads, at)


def test_a_position_that_only_some_prompts_have_is_estimated_only_prompt_by_prompt(given):
    late = f"L0H1@{len(given.prompts[0].tokens)}"
    shorter, longer = given.scorer.estimate(late, "zero")[0]
    assert (shorter, longer != 0) == (0, True)
    with pytest.raises(InputError, match="1 of 2 rows"):
        given.scorer.mean_estimate(late, "zero")
    with pytest.raises(InputError, match="1 of 2 rows"):
        given.scorer.estimate("L1H1", "zero", condition=zeroed(late))


def test_gradients_of_a_corrupt_run_are_refused_in_rows_that_its_prompt_lacks(given):
    unequal = Prompt("", (5, 9, 2), answers=(3,), distractors=(4,), corrupt_tokens=(7, 2))
    scorer, corrupt = Scorer(given.model, [unequal]), Condition(corrupt=True)
    assert scorer.gradients("z", corrupt, at="END")["z"].any()
    with pytest.raises(InputError, match="matched only @END"):
        scorer.gradients("z", corrupt)


def test_a_circuit_of_edges_is_scored_by_the_same_names_as_one_of_nodes(tiny, prompts):
    text = "EMB->L0H1.v L0H1->MLP1 MLP1->LOGITS"
    circuit, scope = gpt2np.read_circuit(text, tiny.config), gpt2np.parse_scope("edges", tiny.config)
    forms = [("edges", circuit), ("edges", text), (scope, circuit), (scope.edges, circuit.edges)]
    scores = Scorer(tiny, prompts).score(
        [Condition(Edit(all_, "resample", spare=kept)) for all_, kept in forms]
    )
    audited = gpt2np.audit(tiny, prompts, text, replace="resample", tests="faithfulness").values(
        system="kept"
    )
    assert_allclose(scores.values, [audited] * 4, atol=1e-5)
    assert Scorer(tiny, prompts).estimate("edges", "resample").shape == (len(scope.edges), len(prompts))


def test_an_executor_that_has_been_shut_down_is_refused(tiny):
    with ThreadPoolExecutor(1) as closed:
        pass
    with pytest.raises(InputError, match="takes no more tasks"):
        quick_audit(tiny, "L1H1", executor=closed)


def test_a_node_that_runs_on_past_end_is_outside_a_scope_at_end(tiny):
    with pytest.raises(InputError, match="does not hold"):
        quick_audit(tiny, "L1H1@END..", scope="heads@END")
