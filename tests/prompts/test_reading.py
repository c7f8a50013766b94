"""Input is never trimmed, guessed, dropped or ignored into another question."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import AddedToken, Tokenizer, normalizers

import gpt2np
from gpt2np import InputError, read_prompts
from gpt2np.prompts.prompt import tokens_of
from gpt2np.prompts.reading import as_record
from gpt2np.running import spelling
from tests.tiny import RECORDS, cli, write_checkpoint, write_prompts

WAVED = "When Ruth and Ben left, Ben waved to"


@pytest.fixture
def read(tiny, tmp_path):
    def read(content, name="prompts.csv", **options):
        if not isinstance(content, str | bytes):
            content = json.dumps(content)
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_prompts(tmp_path / name, tiny.tokenizer, **options)

    return read


@pytest.fixture
def spelt(tiny):
    return lambda answers: [tiny.tokenizer.decode(tokens_of(answer)) for answer in answers]


@pytest.mark.parametrize("exact_answers", [False, True])
@pytest.mark.parametrize("row", ['10 11 12," 13"," ("', "10 11 12, 13, (", '10 11 12, " 13", " ("'])
def test_a_space_before_an_answer_is_kept(read, spelt, row, exact_answers):
    (prompt,) = read(f"prompt,answer,distractor\n{row}\n", exact_answers=exact_answers)
    assert spelt(prompt.answers + prompt.distractors) == [" 13", " ("]


def test_a_sheet_with_a_space_after_every_comma_reads_as_a_clean_one(read):
    clean = 'answer,prompt,corrupt,distractor,kind\n31,"Yes, in 18",No sir in 18," 20",year\n'
    typed = 'answer, prompt, corrupt, distractor, kind\n31, "Yes, in 18", No sir in 18, " 20", year\n'
    assert read(typed) == read(clean)


def cities(spaced, rows=12):
    lines = [
        f"{' ' if row < spaced else ''}Bern is in,{' ' if row < spaced else ''}Graz is in,a,b"
        for row in range(rows)
    ]
    return (
        "\n".join(["prompt,corrupt,answer,distractor", *lines])
        .replace("Bern", "Paris")
        .replace("Graz", "London")
    )


def test_a_space_before_the_prompts_is_kept_as_a_rule_and_dropped_as_a_slip(read):
    assert {(prompt.text, prompt.corrupt) for prompt in read(cities(12))} == {
        (" Paris is in", " London is in")
    }
    assert {(prompt.text, prompt.corrupt) for prompt in read(cities(2))} == {("Paris is in", "London is in")}
    assert read(cities(1), samples=1)[0].text == "Paris is in"
    with pytest.raises(InputError, match="5 of 12 prompts begin with a space"):
        read(cities(5))


def test_a_newline_or_an_indent_that_ends_a_cell_is_kept(read, spelt):
    first, second = read('prompt,answer,distractor\n"red\nblue\n",green,"\n"\n"if a:\n  ",b,c\n')
    assert (first.text, spelt(first.answers + first.distractors)) == ("red\nblue\n", ["green", "\n"])
    assert second.text == "if a:\n  "


@pytest.mark.parametrize(
    ("prompt", "space"),
    [
        *(
            (text, "")
            for text in ("len(", "a[", 'He said "', "say '", "\u201c", "for $", "well-", "x\n", "Q: ")
        ),
        *((text, " ") for text in ('He said "no"', "the dogs'", "f(x)", "paid 5\u20ac", "so,", "Q:")),
    ],
)
def test_an_answer_gets_a_space_only_where_a_writer_would_put_one(read, spelt, prompt, space):
    assert spelt(read([{"prompt": prompt, "answer": "one", "distractor": "two"}])[0].answers) == [
        space + "one"
    ]


@pytest.mark.parametrize(
    "stray", [{"prompt": "Up is not "}, {"corrupt": "In is "}, {"prompt": "Up is: ", "answer": " a"}]
)
def test_a_json_prompt_that_ends_in_a_stray_space_is_a_bad_row(read, stray):
    record = {"prompt": "Up is not", "answer": "down", "distractor": "left"} | stray
    with pytest.raises(InputError, match=r"row 1: its .*prompt ends in a space"):
        read([record])
    assert read([record], exact_answers=True)[0].text == record["prompt"]


def test_the_advice_on_a_last_space_leaves_the_other_rows_answers_their_spaces(read, spelt):
    plain, spaced = {"prompt": "Up is not", "answer": "down"}, {"prompt": "In is not ", "answer": "out"}
    for record in (spaced, plain | {"answer": "out "}):
        with pytest.raises(InputError, match="this row's exact_answers") as error:
            read([plain, record])
        assert "--exact-answers" not in str(error.value)
    first, second = read([plain, spaced | {"exact_answers": True}])
    assert spelt(first.answers + second.answers) == [" down", "out"]


def wrapped(answers=(" Ruth",), wrong_answers=(" Ben",), **shared):
    return shared | {"prompts": [{"clean": WAVED, "answers": answers, "wrong_answers": wrong_answers}]}


def test_auto_circuits_answers_are_exact_and_its_integers_are_ids(read, spelt):
    assert spelt(read(wrapped(answers=["her"]))[0].answers) == ["her"]
    assert read(wrapped([607], [683]))[0].answers == (607,)
    with pytest.raises(InputError, match=r"may be token ids, .* or text"):
        read(wrapped([607], [683])["prompts"])


@pytest.mark.parametrize("shift", [0, 1])
@pytest.mark.parametrize("landmark", [{"end": 8}, {"starts": 0}, {"S2": 6}])
def test_indices_that_count_bos_shift_and_bos_stays_off(read, landmark, shift):
    indices = {name: index + shift for name, index in (landmark | {"comma": 5}).items()}
    (prompt,) = read(wrapped(word_idxs=indices))
    assert (prompt.bos, prompt.positions["COMMA"], prompt.positions["S2"]) == (False, 5, 6)


@pytest.mark.parametrize("shared", [{"seq_labels": list("abcdef")}, {"word_idxs": {"verb": 3, "end": 5}}])
def test_indices_for_other_tokens_cannot_be_used_and_say_why(tiny, tmp_path, shared):
    (path := tmp_path / "a.json").write_text(json.dumps(wrapped(word_idxs={"verb": 3}) | shared))
    assert "VERB" not in read_prompts(path, tiny.tokenizer)[0].positions
    with pytest.raises(InputError, match=r"no position VERB .*do not fit this prompt's 9 tokens"):
        gpt2np.sweep(tiny, path, "L0H0@VERB", replace="zero")


@pytest.mark.parametrize("change", ["strips", "normalises"])
def test_a_tokenizer_that_alters_a_prompt_is_refused(tmp_path, change):
    path = str(write_checkpoint(tmp_path / "model", vocab_size=50258) / "tokenizer.json")
    altered = Tokenizer.from_file(path)
    if change == "strips":
        altered.add_tokens([AddedToken("<sep>", lstrip=True, rstrip=True)])
    else:
        altered.normalizer = normalizers.NFKC()
    altered.save(path)
    with pytest.raises(InputError, match="alters"):
        tokenizer = gpt2np.load_tokenizer(tmp_path / "model")
        read_prompts(["The \ufb01rst <sep> one"], tokenizer, scored=False)


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        (
            "cp1251",
            "\u0413\u043e\u0440\u043e\u0434 \u041a\u0438\u0435\u0432 \u0441\u0442\u043e\u0438\u0442",
        ),
        ("cp932", "\u65e5\u672c\u306e\u9996\u90fd\u306f\u3069\u3053\u3067\u3059\u304b"),
        ("gbk", "\u4e2d\u56fd\u7684\u9996\u90fd\u662f\u54ea\u4e2a\u57ce\u5e02"),
        ("cp1250", "Nejv\u011bt\u0161\u00ed m\u011bsto \u010cesk\u00e9 republiky p\u0159i \u0159ece"),
        (
            "cp1253",
            "\u0397 \u03c0\u03c1\u03c9\u03c4\u03b5\u03cd\u03bf\u03c5\u03c3\u03b1",
        ),
    ],
)
def test_an_older_encoding_is_never_guessed_and_once_named_shows_its_text(read, encoding, text):
    content = f"prompt,answer,distractor\nplain,a,b\n{text},a,b\n".encode(encoding)
    with pytest.raises(InputError, match="not text in utf-8, from line 3 on"):
        read(content)
    prompts = read(content, encoding=encoding)
    assert prompts[1].text == text
    assert prompts.reading.first_not_ascii == f"row 3, {text!r}"


def test_the_encoding_that_a_message_names_comes_with_the_text_that_it_would_give(read):
    sheet = "prompt,answer,distractor\nthe caf\u00e9,a,b\n"
    with pytest.raises(InputError, match=r"--encoding cp1252.*the caf\u00e9"):
        read(sheet.encode("cp1252"))
    assert read(sheet.encode("cp1252"), encoding="cp1252") == read(sheet)
    with pytest.raises(InputError, match=r"--encoding cp1252.*the caf\u017d"):
        read(sheet.encode("mac_roman"))


def test_an_encoding_can_be_given(read):
    content = "prompt,answer,distractor\nthe caf\u00e9,a,b\n".encode("mac_roman")
    assert read(content, encoding="mac_roman")[0].text == "the caf\u00e9"
    for encoding, cause in (
        ("utf-8", "not text in utf-8"),
        ("klingon", "not an encoding"),
        ("hex", "not an"),
    ):
        with pytest.raises(InputError, match=cause):
            read(content, encoding=encoding)


def test_a_corrupt_column_is_never_a_plain_label(read):
    sheet = "prompt,{},answer,distractor\nThe cats,The cat,are,is\n"
    for header in ("corrupted_prompt", "Corrupt Prompt"):
        assert read(sheet.format(header))[0].corrupt == "The cat"
    with pytest.raises(InputError, match=r"'corupt' \(such as 'The cat'\).*--column corrupt=HEADER"):
        read(sheet.format("corupt"))
    assert read(sheet.format("corupt"), column="corrupt=corupt")[0].corrupt == "The cat"
    assert read(sheet.format("corupt"), column="corrupt=")[0].columns == {"corupt": "The cat"}


def test_flags_in_a_table_act_as_in_json(read, spelt):
    on, off = read("prompt,answer,distractor,bos,exact_answers\nHi,a,b,TRUE,True\nHi,a,b,FALSE,\n")
    assert (on.bos, spelt(on.answers), off.bos, spelt(off.answers)) == (True, ["a"], False, [" a"])


def test_a_blank_template_among_others_is_a_bad_row(read):
    with pytest.raises(InputError, match=r"1 of 2 rows.*\n  row 2: it has no template"):
        read("prompt,answer,distractor,template\nHi,a,b,\nHo,a,b,call\n")


def test_numpy_values_work_as_pythons(tiny):
    plain = {"prompt": "in 17", "answers": ["32", "33"], "distractor": 31, "at_X": 1, "n": 2}
    arrays = {name: np.array(value)[()] for name, value in plain.items()}
    assert read_prompts([arrays], tiny.tokenizer) == read_prompts([plain], tiny.tokenizer)


def test_greater_than_has_one_default_metric(tiny, tmp_path):
    records = gpt2np.task("greater-than", tiny.tokenizer, 3)
    for source in (records[:2], read_prompts(records, tiny.tokenizer)[1:]):
        assert gpt2np.sweep(tiny, source, "MLP0").summary["metric"] == "prob-diff"
    assert "--metric logit-diff" in gpt2np.sweep(tiny, records, "MLP0", metric="logit-diff").info["command"]


def test_a_row_with_an_empty_pool_is_skipped_on_request(tiny):
    references = [{"prompt": record["corrupt"], "template": "short"} for record in RECORDS[::2]]
    result = gpt2np.sweep(tiny, RECORDS, "MLP0", reference=references, replace="mean", skip_bad_rows=True)
    assert [row["row"] for row in result.info["input"]["skipped"]] == [2, 4, 6]
    alone = gpt2np.sweep(tiny, RECORDS[::2], "MLP0", reference=references, replace="mean")
    np.testing.assert_array_equal(result.maps["mlps"].values, alone.maps["mlps"].values)


def test_a_node_at_a_missing_bos_advises_the_flag(tiny):
    with pytest.raises(InputError, match=r"no position BOS \(add one with --bos\)"):
        gpt2np.sweep(tiny, RECORDS, "L0H0@BOS")


def test_a_run_shows_and_saves_how_it_read_its_input(tiny_folder, tmp_path):
    sheet = "text;corrupt;gold;distractor;mood\n" + "The na\u00efve cats;The na\u00efve cat;are;is;calm\n" * 3
    (tmp_path / "p.csv").write_bytes(sheet.encode("cp1252"))
    flags = ["--column", "prompt=text", "--column", "answer=Gold", "--encoding", "cp1252", "--samples", 2]
    flags += ["--prompts", tmp_path / "p.csv", "--model", tiny_folder]
    for command in (["prompts"], ["sweep", "--nodes", "MLP0", "--out", tmp_path / "run"]):
        shown = " ".join(cli(*command, *flags).stdout.split())
        for part in (
            "2 prompts",
            "(cp1252)",
            "row 2, 'The na\u00efve",
            "gold as answer",
            "labels: mood",
            "| cats",
        ):
            assert part in shown
    assert gpt2np.open_run(tmp_path / "run").info["input"]["reading"]["columns"]["prompt"] == "text"


def test_the_preview_checks_the_metric(tiny_folder, tmp_path):
    flags = ["prompts", "--prompts", write_prompts(tmp_path / "p.jsonl"), "--model", tiny_folder, "--metric"]
    assert "Metric: KL" in cli(*flags, "kl").stdout
    assert cli(*flags, "accuracy").exit_code == 2


UNSPACED = [
    ("The Farm Trade Office (FT", "O", "A"),
    ("The Royal Air Force (RA", "F", "A"),
]
FLOATS = [("World War II ended in the year", "1945.0", "1918.0")]
UNZEROED = [
    (f"The siege lasted from the year 160{year} to the year 16", str(year + 2), "00") for year in (3, 5)
]


@pytest.mark.parametrize(
    ("rows", "both"), [(UNSPACED, r"' O'.* 'O'"), (UNZEROED, r"'5'.* '05'"), (FLOATS, r"' 1945.0'.* ' 1945'")]
)
def test_a_run_stops_where_the_model_finds_another_spelling_far_likelier(gpt2, tmp_path, rows, both):
    records = [dict(zip(("prompt", "answer", "distractor"), row, strict=True)) for row in rows]
    with pytest.raises(InputError, match=rf"(?s){both}.*--exact-answers"):
        gpt2np.sweep(gpt2, records, "L11H0@END", replace="zero", out=tmp_path / "run")
    assert not (tmp_path / "run").exists()
    gpt2np.sweep(gpt2, records, "L11H0@END", replace="zero", exact_answers=True)


def test_the_model_is_not_asked_about_tasks_the_study_or_a_saved_run(tiny, monkeypatch):
    (by_id,) = read_prompts([{"prompt": "(WH", "answer_id": 440, "distractor_id": 9317}], tiny.tokenizer)
    tasks = [gpt2np.task(name, tiny.tokenizer) for name in ("ioi", "greater-than")]
    monkeypatch.setattr(spelling, "Scorer", None)
    for source in ([as_record(0, by_id, tiny.tokenizer)], *tasks, gpt2np.study_prompts()):
        spelling.require_likely_spelling(tiny, read_prompts(source, tiny.tokenizer), 1)


IDS = st.lists(
    st.sampled_from([0, 11, 127, 140, 198, 220, 262, 59, 50256]) | st.integers(0, 50256),
    min_size=1,
    max_size=6,
)


@given(ids=IDS, other=IDS, bos=st.booleans(), label=st.text(max_size=3))
def test_a_saved_prompt_reads_back_as_itself(tiny, tmp_path_factory, ids, other, bos, label):
    record = {
        "token_ids": ids,
        "answer_id": other[0],
        "distractor_id": (other[0] + 1) % 50257,
        "label": label,
    }
    (prompt,) = read_prompts([record], tiny.tokenizer, bos=bos)
    saved = write_prompts(
        tmp_path_factory.getbasetemp() / "saved.jsonl", [as_record(0, prompt, tiny.tokenizer)]
    )
    assert read_prompts(saved, tiny.tokenizer) == [prompt]
