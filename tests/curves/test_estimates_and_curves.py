"""Sweeps by estimate, sweeps of edges and curves, against float64 formulas."""

import csv
import json

import numpy as np
import pytest

import gpt2np
from gpt2np import InputError, parse_nodes
from gpt2np.circuits.edges import Edges
from gpt2np.circuits.ranking import Ranking
from tests.check.test_check import cell, damaged, entry, text
from tests.engine.test_edge_passes import GRAPH, outputs_of, sum_of_terms
from tests.plain import cells, logit_diff, plain, replaced
from tests.running.test_repeating import assert_same_rows, repeat
from tests.tiny import RECORDS, cli, write_prompts

SMALL = 1e-7
TWO = RECORDS[:4:2]
N_EDGES = int(GRAPH.valid.sum())


@pytest.fixture(scope="module")
def made(tiny, tmp_path_factory):
    found = {}

    def add(name, analysis, *arguments, **options):
        found[name] = analysis(tiny, RECORDS, *arguments, out=tmp_path_factory.mktemp("run"), **options)

    add("ig", gpt2np.sweep, "edges")
    add("gradient", gpt2np.sweep, "edges@END,edges@S2", replace="mean", unit="prompt")
    add("listed", gpt2np.sweep, found["ig"].folder, top=12, metric="kl")
    add("neurons", gpt2np.sweep, "MLP1.neurons@END,heads.q,mlps@END", method="gradient", direct=True)
    add("tokens", gpt2np.sweep, "MLP0.neurons,L1H*", method="ig", steps=2, each_position=True)
    add("curve", gpt2np.curve, found["ig"].folder, unit="prompt")
    return found


def circuit_value(prompt, kept):
    """D with each edge live by its share in `kept`, and otherwise resampled."""
    weights = np.broadcast_to(kept, (len(prompt.tokens), *GRAPH.valid.shape))
    donors = outputs_of(plain(prompt.corrupt_tokens)[1])
    return logit_diff(sum_of_terms(prompt.tokens, weights, donors, vocabulary=None), prompt)


def without(name, share=1.0):
    kept = np.ones(GRAPH.valid.shape)
    sender, receiver = name.split("->")
    kept[GRAPH.sender_index[sender], GRAPH.receiver_index[receiver]] -= share
    return kept


def test_a_nodes_estimate_is_the_slope_towards_its_replacement(made, prompts):
    for name in ("MLP1.n5@END", "L2H1.q", "MLP0@END"):
        slopes = []
        for prompt in prompts:
            (logits, clean), corrupt = plain(prompt.tokens), plain(prompt.corrupt_tokens)[1]
            nudged = {key: clean[key] + SMALL * (corrupt[key] - clean[key]) for key in clean}
            moved = plain(prompt.tokens, replaced(cells(parse_nodes(name), prompt), nudged))[0]
            slopes.append(logit_diff(moved - logits, prompt) / SMALL)
        assert made["neurons"].figures("sweep", node=name)["effect"] == pytest.approx(
            np.mean(slopes), abs=2e-5
        )


def test_an_edges_estimate_is_the_slope_and_the_ten_strongest_are_patched(tiny, prompts):
    result = gpt2np.sweep(tiny, TWO, "edges", method="gradient")
    records = sorted(result.summary["sweep"], key=lambda record: -abs(record["effect"]))
    assert ["exact" in record for record in records] == [True] * 10 + [False] * (N_EDGES - 10)

    def effect(name, share):
        return np.mean([circuit_value(p, without(name, share)) - circuit_value(p, 1) for p in prompts[:4:2]])

    for record in records[:10:3]:
        assert record["effect"] == pytest.approx(effect(record["node"], SMALL) / SMALL, abs=2e-5)
        assert record["exact"] == pytest.approx(effect(record["node"], 1), abs=2e-5)
    estimate, exact = np.array([(record["effect"], record["exact"]) for record in records[:10]]).T
    assert result.summary["agreement"]["error"] == pytest.approx(
        abs(estimate - exact).sum() / abs(exact).sum()
    )


def test_with_many_steps_the_embeddings_edges_add_up_to_the_whole_change(tiny, prompts):
    result = gpt2np.sweep(tiny, prompts[:1], "edges", steps=400)
    whole = plain(prompts[0].corrupt_tokens)[0] - plain(prompts[0].tokens)[0]
    total = np.nansum(result.maps["edges"].values[0])
    assert total == pytest.approx(logit_diff(whole, prompts[0]), rel=0.02)


def test_the_default_method_is_ig_for_all_edges_where_it_applies_and_else_exact(made):
    methods = {
        name: (made[name].settings["method"], made[name].settings["steps"])
        for name in ("ig", "gradient", "listed")
    }
    assert methods == {"ig": ("ig", 5), "gradient": ("gradient", None), "listed": ("exact", None)}


def test_an_estimate_is_called_one_wherever_it_shows(made):
    for name in ("ig", "neurons", "tokens"):
        result = made[name]
        assert "Effect of" not in result.details().replace("Estimated effect", "")
        assert "estimated the effects" in str(result)
        for title, chart in result.charts().items():
            assert title.startswith("direct ") or "estimated" in chart.to_json().lower(), title


def test_in_graph_json_a_positive_score_is_an_edge_that_helps(made):
    for name, sign in (("ig", -1), ("listed", 1)):  # a lower KL is better
        edges = json.loads((made[name].folder / "graph.json").read_text())["edges"]
        effects = [record["effect"] for record in made[name].summary["sweep"]]
        assert [edge["score"] for edge in edges.values()] == [sign * effect for effect in effects]
    with (made["ig"].folder / "sweep.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert (list(rows[0]), rows[0]["node"], len(rows)) == (
        ["node", "effect", "exact", "low", "high"],
        "EMB->L0H0.q",
        N_EDGES,
    )


def test_no_row_spells_out_a_long_list_of_edges(made):
    assert made["listed"].settings["scopes"] == ["edges.txt"]
    assert max(map(len, (made["listed"].folder / "scores.csv").read_text().splitlines())) < 200


def test_patching_every_edge_says_its_cost_first(tiny_folder, tmp_path, prompts):
    source = write_prompts(tmp_path / "p.jsonl", RECORDS[:1])
    flags = ["--nodes", "edges", "--method", "exact", "--out", tmp_path / "run"]
    done = cli("sweep", "--model", tiny_folder, "--prompts", source, *flags)
    assert done.stderr.startswith(f"Patching all {N_EDGES} edges on 1 prompt costs {N_EDGES} passes")
    assert "it will take about" in done.stderr
    expected = circuit_value(prompts[0], without("L0H1->L2H3.k")) - circuit_value(prompts[0], 1)
    record = gpt2np.open_run(tmp_path / "run").figures("sweep", node="L0H1->L2H3.k")
    assert record["effect"] == pytest.approx(expected, abs=1e-5)


def test_a_path_can_end_at_an_mlps_input(tiny, prompts):
    (record,) = gpt2np.sweep(tiny, TWO, "L2H1", to="MLP2").summary["sweep"]
    effects = [circuit_value(p, without("L2H1->MLP2")) - circuit_value(p, 1) for p in prompts[:4:2]]
    assert record["effect"] == pytest.approx(np.mean(effects), abs=2e-5)


UNEQUAL = [RECORDS[0] | {"corrupt": "So " + RECORDS[0]["corrupt"]}]


@pytest.mark.parametrize(
    ("records", "nodes", "options", "cause"),
    [
        (TWO, "heads", {"method": "eap"}, "not a method"),
        (TWO, "heads", {"steps": 3}, "--steps is for"),
        (TWO, "edges", {"steps": 0}, "from 1 to"),
        (TWO, "heads", {"method": "gradient", "metric": "kl"}, "zero in the unedited run"),
        (TWO, "edges", {"replace": "mean", "metric": "kl"}, "zero in the unedited run"),
        (TWO, "edges", {"metric": lambda logits, prompt: 0.0}, "no gradient"),
        (TWO, "heads", {"method": "ig", "replace": "zero"}, "needs resampling"),
        (UNEQUAL, "heads@END", {"method": "ig"}, "equal length"),
        (TWO, "heads", {"method": "ig", "to": "logits"}, "--to needs"),
        (TWO, "heads", {"method": "gradient", "restore": True}, "--restore needs"),
        (TWO, "edges", {"each_position": True}, "for nodes"),
        (TWO, "edges,heads", {}, "cannot be mixed"),
        (TWO, "MLP1->MLP0", {}, "runs backward"),
        (TWO, "edges@NOWHERE", {}, "no position NOWHERE"),
        (TWO, "L1H1", {"top": 3}, "--top needs scores"),
    ],
)
def test_a_bad_sweep_is_refused_before_any_folder_is_made(tiny, tmp_path, records, nodes, options, cause):
    with pytest.raises(InputError, match=cause):
        gpt2np.sweep(tiny, records, nodes, out=tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


def test_cpr_and_cmd_are_the_areas_that_mib_defines(tiny, made, prompts):
    result = gpt2np.curve(tiny, TWO, made["ig"].folder / "graph.json")
    scores = np.full(GRAPH.valid.shape, np.nan)
    scores[GRAPH.valid] = [-record["effect"] for record in made["ig"].summary["sweep"]]
    shares = np.array([0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1])

    def F(kept):
        return np.mean([circuit_value(prompt, kept) for prompt in prompts[:4:2]])

    def recovered(scores):
        order, found = np.argsort(-scores, axis=None, kind="stable"), []
        for share in shares:
            kept = np.zeros(scores.shape)
            kept.ravel()[order[: int(share * N_EDGES)]] = 1
            found.append((F(kept) - F(0)) / (F(1) - F(0)))
        return np.array(found)

    def area(f):
        return (np.diff(shares) * (f[1:] + f[:-1]) / 2).sum()

    assert result.summary["CPR"] == pytest.approx(area(recovered(scores)), abs=1e-4)
    assert result.summary["CMD"] == pytest.approx(area(abs(1 - recovered(abs(scores)))), abs=1e-4)


def test_a_published_graph_is_run_with_bos(tiny, tmp_path):
    graph = {"cfg": {"n_layers": 3, "n_heads": 4}, "nodes": {}, "edges": {"m2->logits": {"score": 2}}}
    (path := tmp_path / "g.json").write_text(json.dumps(graph))
    result = gpt2np.curve(tiny, TWO, path, out=tmp_path / "run")
    assert result.prompts[0]["bos"] and gpt2np.sweep(tiny, TWO, path, top=1).prompts[0]["bos"]
    assert "scores only 1 of them" in str(result)
    assert gpt2np.check_run(result.folder)


def ranking_of(scores):
    return Ranking(Edges.every(GRAPH), np.asarray(scores, dtype=float), Edges(GRAPH))


def test_a_ranking_whose_helpful_edges_are_negative_is_refused_until_its_sign_is_given(tiny, made, tmp_path):
    right = gpt2np.read_ranking(made["ig"].folder, tiny.config)
    upside_down = ranking_of(-right.scores)
    with pytest.raises(InputError, match="--sign negative"):
        gpt2np.curve(tiny, RECORDS, upside_down, out=tmp_path / "refused")
    assert not (tmp_path / "refused").exists()
    turned = gpt2np.curve(tiny, RECORDS, upside_down, sign="negative", unit="prompt", out=tmp_path / "run")
    assert (turned.summary, gpt2np.check_run(turned.folder).faults) == (made["curve"].summary, [])
    trusted = gpt2np.curve(tiny, RECORDS, upside_down, sign="positive")
    assert trusted.summary["points"][5]["digest"] == upside_down.strongest(13, signed=True).digest
    with pytest.raises(InputError, match="positive or negative"):
        gpt2np.curve(tiny, RECORDS, right, sign="+")


def test_the_sign_follows_a_metric_where_lower_is_better(tiny):
    scores = [record["effect"] for record in gpt2np.sweep(tiny, TWO, "edges", metric="kl").summary["sweep"]]
    assert gpt2np.curve(tiny, TWO, ranking_of(scores), metric="kl").summary["points"]
    with pytest.raises(InputError, match="--sign negative"):
        gpt2np.curve(tiny, TWO, ranking_of(-np.array(scores)), metric="kl")


def test_no_figure_of_a_curve_depends_on_the_order_of_tied_edges(tiny, made, tmp_path):
    scores = np.abs(gpt2np.read_ranking(made["ig"].folder, tiny.config).scores)
    scores[np.argsort(-scores)[12:]] = 0
    result = gpt2np.curve(tiny, RECORDS, ranking_of(scores), out=tmp_path)
    assert (result.summary["CPR"], result.summary["CMD"]) == (None, None)
    sizes = [point["edges"] for point in result.summary["points"]]
    assert sizes == [0, 0, 1, 2, 5, 12, 12, 12, 12, N_EDGES] * 2
    assert "which of them came first" in " ".join(str(result).split())
    assert "under 50%" in result.details()
    assert result.chart("curve").data[0].x[-2] == 12 / N_EDGES
    assert gpt2np.check_run(tmp_path).faults == []
    assert "CPR is 0.5" in damaged(result, entry("summary.json", "CPR", to=0.5), tmp_path.with_name("tied"))


def test_ties_among_edges_that_change_nothing_leave_the_areas(tiny, tmp_path):
    """Before the prompts differ, no edge has an effect, and these are half of the scope."""
    gpt2np.sweep(tiny, RECORDS, "edges@0,edges@S2..END", out=tmp_path / "ranking")
    result = gpt2np.curve(tiny, RECORDS, tmp_path / "ranking", out=tmp_path / "run")
    assert "signed-0.5" in result.settings["tied"]
    assert result.summary["CPR"] is not None
    assert gpt2np.check_run(tmp_path / "run").faults == []


def test_top_never_chooses_among_equal_scores(tiny):
    scores = np.zeros(N_EDGES)
    scores[[5, 9, 30, 40]] = 3, -2, 2, 1
    assert len(gpt2np.read_circuit(ranking_of(scores), tiny.config, top=3).edges) == 3
    for top, advice in ((2, "--top 1 or 3"), (20, f"--top 4 or {N_EDGES}")):
        with pytest.raises(InputError, match=f"equal scores.*{advice}"):
            gpt2np.read_circuit(ranking_of(scores), tiny.config, top=top)


def test_the_areas_are_withheld_where_the_pairs_change_nothing(tiny, made, tmp_path):
    same = [record | {"corrupt": record["prompt"]} for record in TWO]
    result = gpt2np.curve(tiny, same, made["ig"].folder, out=tmp_path)
    assert (result.summary["CPR"], result.summary["CMD"]) == (None, None)
    assert gpt2np.check_run(tmp_path)


def test_each_run_passes_the_check_opens_again_and_repeats(made, tiny_folder, tmp_path, monkeypatch):
    for name, result in made.items():
        assert gpt2np.check_run(result.folder).faults == [], name
        assert str(gpt2np.open_run(result.folder)) == str(result), name
        assert repeat(result, tmp_path / name, monkeypatch, tiny_folder).exit_code == 0, name
        assert_same_rows(result, tmp_path / name)


def test_a_sweep_takes_a_set_of_edges_or_a_circuit(tiny):
    edges = Edges.every(GRAPH).take([3, 40])
    assert [record["node"] for record in gpt2np.sweep(tiny, TWO, edges).summary["sweep"]] == edges.names()
    assert gpt2np.sweep(tiny, TWO, gpt2np.read_circuit("a: L1H1 MLP0")).settings["scopes"] == ["L1H1,MLP0"]


@pytest.mark.parametrize(
    ("name", "damage", "named"),
    [
        ("ig", cell(8, "logit_answer", "3"), "].exact"),
        ("ig", entry("summary.json", "sweep", 20, "effect", to=9.0), "ten strongest"),
        ("ig", entry("summary.json", "sweep", 21, "node", to="EMB->L0H0.q"), "each edge of the scope"),
        ("ig", entry("summary.json", "agreement", "correlation", to=1.0), "agreement.correlation"),
        ("ig", entry("graph.json", "edges", "m0->m1", "score", to=5.0), "graph.json differs"),
        ("ig", cell(3, "effect", "1", "sweep.csv"), "sweep.csv differs"),
        ("listed", text("edges.txt", lambda t: t.partition("\n")[2]), "each edge of the scope"),
        ("neurons", cell(2, "estimate", "1", "estimates.csv"), "sweep[MLP1.n0@END].effect"),
        ("curve", entry("summary.json", "CPR", to=2.0), "CPR is 2.0"),
        ("curve", entry("summary.json", "points", 4, "connected", to=99), "connected"),
        ("curve", cell(50, "logit_answer", "-9", "curve.csv"), "CPR is"),
        ("curve", entry("graph.json", "edges", "input->a2.h3<q>", "score", to=50.0), "digest"),
    ],
)
def test_a_damaged_run_is_rejected(made, tmp_path, name, damage, named):
    assert named in damaged(made[name], damage, tmp_path)
