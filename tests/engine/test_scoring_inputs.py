"""Long answers, no distractor, no answer, plain text, ids and unequal pairs, through every command."""

import json
import re
import shlex

import numpy as np
import pytest

import gpt2np
from gpt2np import Condition, Edit, InputError, Scorer, read_prompts
from gpt2np.running.spelling import require_likely_spelling
from tests.tiny import cli, write_prompts

FACTS = [
    {"prompt": prompt, "corrupt": corrupt, "answer": answer, "distractor": distractor}
    for prompt, corrupt, answer, distractor in [
        ("Big Ben stands in", "The Eiffel Tower stands in", "London", "Paris"),
        ("The Statue of Liberty stands in", "Everest stands in", "New York", "Nepal"),
        ("Coit Tower stands in", "Fuji stands in", ["San Francisco", "California"], "central Japan"),
        ("The Sphinx stands in", "The old Tower of Pisa stands in", "northern Egypt", "northern Italy"),
    ]
]


def without(*fields):
    return [{name: value for name, value in record.items() if name not in fields} for record in FACTS]


INDUCTION = [
    {"token_ids": [a, b, 127, a], "corrupt_ids": [c, c, 127, a], "answer_ids": [[b, 127]], "distractor_id": c}
    for a, b, c in np.random.default_rng(0).integers(130, 50000, (4, 3)).tolist()
]
SOURCES = {
    "facts": (FACTS, "logit-diff"),
    "no distractor": (without("distractor"), "logprob"),
    "no answer": (without("answer", "distractor"), "kl"),
    "ids": (INDUCTION, "logit-diff"),
    "tags": (
        [
            {"clean": f"{n} + 1 = <predict>{n + 1}</predict>", "corrupted": "9 + 1 = <predict>10</predict>"}
            for n in range(4)
        ],
        "logprob",
    ),
    "plain text": ("The tide was low, clean, and cold.\n\nA gull landed.\nNobody saw it\n", "loss"),
}
COMMANDS = {
    "audit": ["--circuit", "L1H0@END L2H1@END", "--scope", "heads@END", "--random-circuits", 2],
    "sweep": ["--nodes", "heads@END"],
    "search": ["--scope", "heads@END", "--size", 2],
}


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("source", SOURCES)
def test_a_run_needs_no_flags_and_checks_draws_and_repeats(
    tiny_folder, tmp_path, monkeypatch, source, command
):
    content, metric = SOURCES[source]
    path, folder = tmp_path / "prompts.txt", tmp_path / "run"
    flags = COMMANDS[command]
    if isinstance(content, str):
        path.write_text(content)
        flags = [str(flag).replace("@END", "") for flag in flags]
    else:
        write_prompts(path, content)
    done = cli(command, *flags, "--prompts", path, "--model", tiny_folder, "--out", folder)
    assert done.exit_code == 0, done.output
    assert "None" not in done.output
    first = gpt2np.open_run(folder)
    assert (first.summary["metric"], gpt2np.check_run(folder).faults) == (metric, [])
    assert (folder / "report.html").exists()

    monkeypatch.chdir(folder)
    words = shlex.split(first.info["command"])[1:]
    words[words.index("--model") + 1] = tiny_folder
    assert cli(*words, "--out", tmp_path / "again").exit_code == 0
    for name in ("prompts.jsonl", "scores.csv"):
        assert (tmp_path / "again" / name).read_bytes() == (folder / name).read_bytes()


def log_softmax(logits):
    logits = logits.astype(np.float64)
    return logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True)


def test_a_long_answer_is_resampled_from_the_end_of_a_shorter_pair(tiny):
    (prompt,) = read_prompts(without("distractor")[1:2], tiny.tokenizer)
    new, york = prompt.answers[0]
    run, donor = tiny.start([[*prompt.tokens, new]]), tiny.start([prompt.corrupt_tokens])
    run.z(0)[-3:-1, 2] = donor.z(0)[-2:, 2]
    log_p = log_softmax(run.row_logits())
    scores = Scorer(tiny, [prompt]).score([Condition(Edit("L0H2@END-1..END", "resample"))])
    assert scores.values[0, 0] == pytest.approx(log_p[-2, new] + log_p[-1, york], abs=1e-4)


def test_a_mean_takes_its_templates_references_of_any_length_where_it_must(tiny):
    prompts = read_prompts(without("distractor", "corrupt")[:1], tiny.tokenizer)
    references = read_prompts(["It is in", "The other one is also in"], tiny.tokenizer, scored=False)
    run = tiny.start(prompts, at="END")
    run.mlp(1)[:] = tiny.start(references, at="END").mlp(1).mean(axis=0)
    scorer = Scorer(tiny, prompts, references)
    found = scorer.score([Condition(Edit("MLP1@END", "mean"))]).values[0, 0]
    assert found == pytest.approx(log_softmax(run.logits())[0, prompts[0].answers[0]], abs=1e-4)
    with pytest.raises(InputError, match=r"no reference has 4 tokens .* only nodes @END"):
        scorer.score([Condition(Edit("MLP1@END-1", "mean"))])


def test_unequal_pairs_are_pooled_by_template_even_where_each_length_occurs(tiny):
    records = [
        {"token_ids": [1, 9], "corrupt_ids": [2, 3, 9]},
        {"token_ids": [4, 5, 9], "corrupt_ids": [6, 9]},
    ]
    pools = gpt2np.sweep(tiny, records, "MLP0@END", replace="mean").summary["pools"]
    assert [pool["references"] for pool in pools] == [[0, 1], [0, 1]]


@pytest.mark.parametrize("nodes", ["L0H0", "L0H0@0", "L0H0@END-2..END"])
def test_cells_with_no_counterpart_are_refused_with_both_tokenisations(tiny, nodes):
    shown = r"(?s)heads@END-1\.\.END.*'Big\| Ben\| stands\| in' and 'The\| E\|iff\|el\| Tower\| stands\| in'"
    with pytest.raises(InputError, match=shown):
        gpt2np.sweep(tiny, FACTS, nodes)
    scorer = Scorer(tiny, read_prompts(FACTS, tiny.tokenizer))
    for condition in (Condition(Edit(nodes, "resample")), Condition(Edit(nodes, Condition()), corrupt=True)):
        with pytest.raises(InputError, match=shown):
            scorer.score([condition])


def test_each_position_of_a_common_ending_is_that_positions_own_sweep(tiny):
    records = gpt2np.sweep(tiny, FACTS, "MLP0@END-1..END", each_position=True).summary["sweep"]
    (alone,) = gpt2np.sweep(tiny, FACTS[:1], "MLP0@END-1").summary["sweep"]
    assert (records[0]["node"], records[0]["prompts"]) == ("MLP0@2", 1)
    assert records[0]["effect"] == pytest.approx(alone["effect"], abs=1e-5)


def test_a_paths_receivers_need_no_counterpart(tiny):
    assert gpt2np.sweep(tiny, FACTS, "L0H1@END-1", to="L2H0.v").summary["sweep"][0]["effect"] != 0


def test_end_is_matched_even_where_the_last_tokens_differ(tiny):
    record = {"prompt": "The dogs", "corrupt": "The big old dog", "answer": "are", "distractor": "is"}
    assert gpt2np.sweep(tiny, [record], "MLP0@END").maps["mlps"].values[0] != 0


def test_an_audit_uses_the_replacements_that_apply_and_names_the_rest(tiny):
    result = gpt2np.audit(tiny, FACTS, "L1H0", tests="faithfulness")
    assert result.settings["replacements"] == ["zero"]
    shown = " ".join(str(result).split())
    assert "Nothing is resampled, because the nodes cannot be matched in" in shown
    assert "No mean is taken, because in row" in shown
    at_end = gpt2np.audit(tiny, FACTS, "L1H0@END", scope="heads@END", tests="faithfulness")
    assert at_end.settings["replacements"] == ["zero", "mean", "resample"]
    assert "leaves them running" in " ".join(str(at_end).split())


@pytest.mark.parametrize(
    ("record", "advice"),
    [
        ({"prompt": "Up", "answer": "down", "distracter": "left"}, r"'distracter' \(such as 'left'\)"),
        ({"prompt": "Up", "answer": "down", "foil": "left"}, "--metric logprob"),
        ({"prompt": "Up", "corrupt": "In", "target": "down"}, r"'target' \(such as 'down'\)"),
        ({"clean": "Up", "corrupted": "In", "correct_idx": 44}, r"'correct_idx' \(such as '44'\)"),
    ],
)
def test_the_metric_does_not_fall_back_past_a_column_that_may_be_the_missing_field(tiny, record, advice):
    with pytest.raises(InputError, match=advice) as error:
        gpt2np.sweep(tiny, [record], "MLP0", replace="zero")
    assert set(re.findall(r"--column \w+=(\w+)", str(error.value))) == {
        "HEADER"
    }  # no column is picked by name
    gpt2np.sweep(tiny, [record], "MLP0", replace="zero", metric="kl")


@pytest.mark.parametrize(
    "record",
    [
        {"prompt": "Bern is in", "answer": "Europe", "region": "Alps"},
        {"known_id": 7, "prompt": "Bern is in", "attribute": "Europe", "wrong": "Asia"},
    ],
)
def test_the_metric_falls_back_past_plain_labels_and_in_a_known_layout(tiny, record):
    assert gpt2np.sweep(tiny, [record], "MLP0", replace="zero").summary["metric"] == "logprob"


def test_a_metric_says_which_column_it_misses(tiny):
    with pytest.raises(
        InputError, match=r"The columns are 'prompt', 'corrupt', 'answer'.*--column distractor="
    ):
        gpt2np.sweep(tiny, without("distractor"), "MLP0@END", metric="prob-diff")
    with pytest.raises(InputError, match="distractor"):
        Scorer(tiny, read_prompts(without("distractor"), tiny.tokenizer), metric="logit-diff")


def test_a_blank_distractor_is_a_bad_row_unless_the_metric_needs_none(tiny):
    records = [FACTS[0] | {"distractor": ""}, *FACTS[1:]]
    with pytest.raises(InputError, match="row 1: it has no distractor"):
        gpt2np.sweep(tiny, records, "MLP0@END")
    assert len(gpt2np.sweep(tiny, records, "MLP0@END", metric="logprob").prompts) == 4


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (["New York", "New"], "' New' begins its answer ' New York'"),
        ("Rome ", "ends in a space"),
        ([f"{n} a b" for n in range(2001)], "limit of 4,000 tokens"),
    ],
)
def test_answers_that_would_be_scored_wrongly_are_bad_rows(tiny, answer, cause):
    with pytest.raises(InputError, match=cause):
        read_prompts([FACTS[0] | {"answer": answer}], tiny.tokenizer)


def test_a_loss_refuses_nodes_that_cannot_change_it(tiny):
    with pytest.raises(InputError, match="predicts nothing"):
        gpt2np.sweep(tiny, FACTS, "heads@END", metric="loss")


@pytest.mark.parametrize("separator", "\t,;")
def test_a_txt_file_that_is_a_table_is_not_taken_for_prose(tiny, tmp_path, separator):
    sheet = f"sentence{separator}gold\nThe cats{separator}are\n"
    for path in (tmp_path / "sheet.txt", tmp_path / "sheet.csv"):
        path.write_text(sheet)
        with pytest.raises(InputError, match=r"'sentence', 'gold'.*add a first line that says prompt"):
            read_prompts(path, tiny.tokenizer)
        assert read_prompts(path, tiny.tokenizer, column="prompt=sentence")[0].text == "The cats"
        path.write_text("prompt\n" + sheet)
        assert [prompt.text for prompt in read_prompts(path, tiny.tokenizer)] == sheet.splitlines()


def test_prose_with_a_comma_on_every_line_is_prose(tiny, tmp_path):
    (path := tmp_path / "lines.txt").write_text("Yes, sir\nNo, madam\n")
    assert [prompt.text for prompt in read_prompts(path, tiny.tokenizer)] == ["Yes, sir", "No, madam"]


def test_skipping_rows_is_advised_only_where_some_would_be_left(tiny):
    even = FACTS[0] | {"corrupt": "Big Tom stands in"}
    with pytest.raises(InputError, match="--skip-bad-rows"):
        gpt2np.sweep(tiny, [FACTS[0], even], "L0H0")
    assert len(gpt2np.sweep(tiny, [FACTS[0], even], "L0H0", skip_bad_rows=True).prompts) == 1
    with pytest.raises(InputError, match=r"reword the pairs\.\n"):
        gpt2np.sweep(tiny, FACTS[:1], "L0H0")


def test_direct_attribution_refuses_what_has_no_logit_difference(tiny):
    for records in (FACTS, without("distractor")[:1]):
        with pytest.raises(InputError, match="one token"):
            gpt2np.sweep(tiny, records, "heads@END", direct=True)


def test_a_space_that_belongs_to_the_answer_is_noticed_at_the_end_of_a_prompt(gpt2):
    records = [{"prompt": "Question: What is the capital of Spain?\nAnswer: ", "answer": "Madrid"}]
    with pytest.raises(InputError, match="' Madrid'"):
        require_likely_spelling(gpt2, read_prompts(records, gpt2.tokenizer), 1)


@pytest.mark.parametrize(
    ("source", "metric", "column", "value", "fault"),
    [
        ("no distractor", "logprob", "logprob", "-1", "not the log of its p_answer"),
        ("no answer", "loss", "loss", "-1", "loss is negative"),
        ("facts", "logit-diff", "top1_answer", "1", "top1_answer disagrees"),
        ("facts", "logit-diff", "logit_answer", "-0.001", "top1 disagrees with its logit_answer"),
    ],
)
def test_check_finds_a_damaged_row_of_each_new_column(tiny, tmp_path, source, metric, column, value, fault):
    options = {"metric": metric, "replace": "zero", "tests": "faithfulness", "out": tmp_path}
    gpt2np.audit(tiny, SOURCES[source][0], "L1H0", **options)
    header, first, second, *rest = (
        line.split(",") for line in (tmp_path / "scores.csv").read_text().splitlines()
    )
    second[header.index(column)] = value
    (tmp_path / "scores.csv").write_text(
        "".join(",".join(row) + "\n" for row in (header, first, second, *rest))
    )
    assert fault in json.dumps(gpt2np.check_run(tmp_path).faults)
