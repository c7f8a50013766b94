"""The planner against the dense pass, in which nothing is shared, and against the float64 formula."""

import functools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from gpt2np import Condition, Edit, InputError, Prompt, Scorer, parse_nodes, parse_scope, read_prompts
from gpt2np.circuits.nodes import Node
from gpt2np.engine import means
from gpt2np.engine.nodes import task as node_task
from gpt2np.engine.nodes.task import NodeTask
from gpt2np.engine.readout import vocabulary
from gpt2np.engine.readout.columns import Readout
from gpt2np.metrics import METRICS
from gpt2np.model.chunks import chunk_count
from gpt2np.prompts.positions import parse_position
from gpt2np.sites import SITES
from tests.plain import BY_HEAD, cells, edits_of, logit_diff, mean_donor, plain, replaced, softmax
from tests.tiny import RECORDS

POSITIONS = [None, *map(parse_position, ["END", "0", "1", "END-1", "1..END", "0..1", "END..", "1.."])]


@st.composite
def nodes(draw):
    """One unit of a site, or all of them."""
    site = draw(st.sampled_from([site for site in SITES if site != "final"] + ["pattern"] * 3))
    layer = 0 if site == "embedding" else draw(st.integers(0, 2))
    every = range(64 if site == "neurons" else 4 if site in BY_HEAD else 1)
    units, position = draw(st.sampled_from([every, every[:1], every[-1:]])), draw(st.sampled_from(POSITIONS))
    keys = draw(st.sampled_from(POSITIONS)) if site == "pattern" else None
    return [Node(site, layer, unit, position, keys) for unit in units]


node_lists = st.lists(nodes(), max_size=4).map(lambda lists: [node for each in lists for node in each])


def with_directions(edit, within=None):
    if within is not None:
        edit.directions = lambda node: within[node] if within.ndim == 3 else within
    return edit


@st.composite
def piles(draw, sources):
    """Steering and replacements, whole or within a subspace, in any order, which fall on the same units."""
    units, pile = draw(nodes()), []
    width = {"neurons": 1, "pattern": 1, "q": 4, "k": 4, "v": 4, "z": 4}.get(units[0].site, 16)
    for _ in range(draw(st.integers(1, 4))):
        position = draw(st.sampled_from(POSITIONS))
        there = [node._replace(position=position) for node in units]
        how = draw(st.sampled_from(["source", "replace", "add", "project_out" if width > 1 else "add"]))
        within = {}
        if how in ("source", "replace") and width > 1 and draw(st.booleans()):
            shape = draw(st.sampled_from([(width,), (2, width), (len(there), 3, width)]))
            within = {"within": np.random.default_rng(draw(st.integers(2, 3))).standard_normal(shape)}
        if how == "source":
            pile.append(with_directions(Edit(there, draw(sources), **within), **within))
            continue
        shape = draw(st.sampled_from([(), (len(there),)] if width == 1 else [(width,), (len(there), width)]))
        array = np.random.default_rng(draw(st.integers(0, 1))).standard_normal(shape)
        edit = Edit(there, array, **within) if how == "replace" else Edit(there, **{how: array})
        is_by_node = len(shape) == (1 if width == 1 else 2)
        edit.as_given = how, (array if is_by_node else [array] * len(there)).__getitem__
        pile.append(with_directions(edit, **within))
    return pile


def conditions_from(sources):
    edits = st.builds(Edit, node_lists, sources, st.just("") | node_lists)
    return st.builds(
        lambda found, pile, corrupt: Condition(*found, *pile, corrupt=corrupt),
        st.lists(edits, max_size=3),
        st.just([]) | piles(sources),
        st.booleans(),
    )


conditions = st.recursive(
    conditions_from(st.sampled_from(["zero", "mean", "resample"])),
    lambda inner: conditions_from(inner | st.just("mean")),
    max_leaves=3,
)


@st.composite
def prompt_sets(draw):
    """Three tokens only, so that prompts often begin alike, repeat, or share a prefix with their pair."""
    found = []
    for _ in range(draw(st.integers(1, 5))):
        tokens = draw(st.lists(st.integers(0, 2), min_size=2, max_size=5))
        corrupt = [*tokens[:-1], 3]
        corrupt[draw(st.integers(0, len(tokens) - 1))] = 4
        columns = {"template": draw(st.sampled_from("ab"))}
        found.append(
            Prompt(
                "",
                tuple(tokens),
                answers=(5, 6),
                distractors=(7,),
                corrupt_tokens=tuple(corrupt),
                columns=columns,
            )
        )
    return found


def dense(model, prompts, prompt):
    """A function from a condition to its END logits and site values, by assignment into an unshared run."""

    @functools.cache
    def evaluate(condition):
        edits = []
        for edit in condition.edits:
            if hasattr(edit, "as_given"):
                edits += edits_of(edit, prompt, None, *edit.as_given)
                continue
            donor = {"zero": lambda: None, "mean": lambda: mean_donor(prompt, prompts)}.get(
                edit.source, lambda e=edit: evaluate(e.source)[1]
            )()
            edits += edits_of(edit, prompt, donor)
        tokens = prompt.corrupt_tokens if condition.corrupt else prompt.tokens
        run, seen = model.start([tokens], open=SITES), {}
        for layer, site in run.places:
            live = run.site(site, layer)
            live = live.reshape(len(tokens), live.shape[1] if site in (*BY_HEAD, "neurons") else 1, -1)
            seen[site, layer] = live.copy()
            for *place, token, head, value in edits:
                if place == [site, layer]:
                    live[token, head] = value(live[token, head])
        assert_allclose(run.logits()[0], plain(tokens, edits)[0], atol=2e-4)
        return run.logits()[0], seen

    return evaluate


@settings(max_examples=150)
@given(
    prompt_sets(),
    st.lists(conditions, min_size=1, max_size=5),
    st.sampled_from([1, 7, 40, 3072]),
    st.integers(1, 4),
)
def test_shared_rows_equal_the_dense_run_at_any_chunk_size_and_thread_count(
    tiny, prompts, conditions, rows, threads
):
    scores = Scorer(tiny, prompts, threads=threads, row_budget=rows).score(conditions, vocabulary=False)
    for sample, prompt in enumerate(prompts):
        evaluate = dense(tiny, prompts, prompt)
        assert_allclose(
            scores.values[:, sample], [logit_diff(evaluate(c)[0], prompt) for c in conditions], atol=2e-4
        )


@pytest.mark.parametrize(
    "metric", ["logit-diff", "prob-diff", "kl", lambda logits, prompt: logits[prompt.tokens[1]]]
)
@pytest.mark.parametrize("rows", [5, 3072])
def test_every_column_follows_its_formula(tiny, metric, rows):
    prompts = read_prompts([RECORDS[0] | {"answer": ["Mary", "her", "them"]}, *RECORDS[1:]], tiny.tokenizer)
    edit = Edit("L0H1 L2H2@END MLP1@S2", "zero")
    scores = Scorer(tiny, prompts, metric=metric, row_budget=rows).score([Condition(edit)])
    for sample, prompt in enumerate(prompts):
        logits = plain(prompt.tokens, replaced(cells(edit.nodes, prompt)))[0]
        p, full = softmax(logits), softmax(plain(prompt.tokens)[0])
        p_answer, p_distractor = p[list(prompt.answers)].sum(), p[list(prompt.distractors)].sum()
        expected = {
            "logit-diff": logit_diff(logits, prompt),
            "prob-diff": p_answer - p_distractor,
            "kl": (full * np.log(full / p)).sum(),
        }
        assert_allclose(scores.values[0, sample], expected.get(metric, logits[prompt.tokens[1]]), rtol=2e-4)
        assert_allclose(scores.columns["p_answer"][0, sample], p_answer, rtol=1e-4)
        assert scores.columns["top1"][0, sample] == logits.argmax()


@pytest.mark.parametrize("references_per_chunk", [1, 3, 7])
def test_means_do_not_depend_on_how_references_are_chunked(tiny, monkeypatch, references_per_chunk):
    texts = [
        (f"{a} and {b}", "x" if i < 4 else "y")
        for i, (a, b) in enumerate(zip("abcdefg", "hijklmn", strict=True))
    ]
    references = read_prompts(
        [{"prompt": text, "template": name} for text, name in texts], tiny.tokenizer, scored=False
    )
    records = [{"prompt": "p and q", "answer": "r", "distractor": "s", "template": name} for name in "xy"]
    monkeypatch.setattr(means, "chunk_count", lambda *_: -(-7 // references_per_chunk))
    scorer = Scorer(tiny, read_prompts(records, tiny.tokenizer), references)
    scorer.score([Condition(Edit("L1H0", "mean"))])
    for pool, members in enumerate((references[:4], references[4:])):
        expected = np.mean([plain(member.tokens)[1]["z", 1][-1].ravel() for member in members], axis=0)
        assert_allclose(scorer.means.at_end["z"][pool][1], expected, atol=1e-5)


def test_pools_taken_in_turns_give_the_same_scores(tiny, prompts, monkeypatch):
    wanted = [Condition(Edit("L0H0 MLP1", "mean"))]
    together = Scorer(tiny, prompts).score(wanted).values
    monkeypatch.setattr(means, "TABLE_BYTES", 1)
    assert_allclose(Scorer(tiny, prompts).score(wanted).values, together, atol=1e-5)


def test_repeats_and_invisible_edits_cost_nothing(tiny, prompts):
    def flops(prompts, conditions):
        scorer = Scorer(tiny, prompts, threads=1)
        scorer.score(conditions)
        return scorer.flops

    alone = flops(prompts[:1], [Condition()])
    assert flops(prompts[:1] * 5, [Condition()] * 3) == alone
    assert (
        flops(
            prompts[:1],
            [Condition(), Condition(Edit("L2H0@S2 MLP2@0", "zero")), Condition(Edit("L0H0@0", "resample"))],
        )
        == alone
    )


def task_of(prompts, conditions):
    return NodeTask(prompts, conditions, None, Readout.of(prompts, METRICS["logit-diff"], vocabulary=False))


def test_one_prompts_sweep_is_cut_into_an_even_number_of_parts(gpt2):
    prompts = read_prompts(RECORDS[:1], gpt2.tokenizer)
    sweep = [Condition(Edit([node], "zero")) for node in parse_scope("heads,mlps,resid", gpt2.config).nodes]
    sweep += [Condition(Edit([node], "resample")) for node in parse_scope("heads", gpt2.config).nodes]
    chunks = task_of(prompts, sweep).cut(gpt2)
    assert len(chunks) % 2 == 0
    assert sorted(index for chunk in chunks for index in chunk.conditions) == list(range(len(sweep)))


def test_many_end_conditions_on_one_long_prompt_compute_it_once(gpt2):
    prompt = Prompt("", tuple(range(1000)), answers=(1,), distractors=(2,))
    sweep = [Condition(Edit([node], "zero")) for node in parse_scope("heads@END", gpt2.config).nodes]
    assert len(task_of([prompt], sweep).cut(gpt2)) == 1


def test_kl_is_right_across_blocks_of_rows(tiny, prompts, monkeypatch):
    conditions = [Condition(Edit([node], "zero")) for node in parse_scope("heads", tiny.config).nodes]
    together = Scorer(tiny, prompts, metric="kl").score(conditions).values
    monkeypatch.setattr(vocabulary, "TILE_ROWS", 7)
    assert_allclose(Scorer(tiny, prompts, metric="kl").score(conditions).values, together, atol=2e-6)


def test_a_chunk_with_too_many_cells_is_halved_before_it_is_planned(tiny, prompts, monkeypatch):
    sweep = [Condition(Edit([node], "zero")) for node in parse_scope("heads@END", tiny.config).nodes]
    together = task_of(prompts[:1], sweep).run(tiny)
    planned, plan = [], node_task._Passes
    monkeypatch.setattr(node_task, "CELL_BUDGET", 30)
    monkeypatch.setattr(node_task, "_Passes", lambda task, model: planned.append(task) or plan(task, model))
    assert_allclose(
        task_of(prompts[:1], sweep).run(tiny)["logit_answer"], together["logit_answer"], atol=1e-5
    )
    assert [len(task.conditions) for task in planned] == [3, 3, 3, 3]


def test_a_tiny_job_is_left_whole_for_the_blas_threads():
    assert chunk_count(15, 3072) == 1


def test_a_metric_that_is_not_finite_is_an_error(tiny, prompts):
    with pytest.raises(InputError, match="not a finite number"):
        Scorer(tiny, prompts, metric=lambda logits, prompt: np.nan).score([Condition()])


def test_a_node_that_the_model_lacks_is_refused(tiny, prompts):
    with pytest.raises(InputError, match="no L0H4"):
        Scorer(tiny, prompts).score([Condition(Edit(parse_nodes("L0H4"), "zero"))])
    with pytest.raises(InputError, match="no L1H40"):
        Scorer(tiny, prompts).score([Condition(Edit("L1H0", "zero", spare="L1H40"))])
