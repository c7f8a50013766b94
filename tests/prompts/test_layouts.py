"""Files in other projects' layouts give the tokens that their makers meant. The rows are made up."""

import csv
import json

import pytest

import gpt2np
from gpt2np import InputError, read_prompts
from gpt2np.prompts.prompt import tokens_of
from tests.tiny import RECORDS, write_prompts

CLEAN, CORRUPT = "Since Ruth and Ben met, Ben wrote to", "Since Ruth and Ben met, Ruth wrote to"
RUTH, BEN = 22132, 3932
PAIR = {"clean": CLEAN, "corrupted": CORRUPT}
ROWS = {
    "EAP-IG's IOI": PAIR | {"corrupted_hard": "x", "correct_idx": RUTH, "incorrect_idx": BEN},
    "EAP-IG's token ids": {"": 0} | PAIR | {"correct_idx": RUTH, "incorrect_idx": BEN},
    "EAP-IG's gender": PAIR | {"clean_answer_idx": RUTH, "corrupted_answer_idx": BEN, "label": 1},
    "EAP-IG's countries": PAIR | {"country": "Ruthenia", "country_idx": RUTH, "corrupted_country_idx": BEN},
    "EAP-IG's hypernyms": PAIR
    | {"answers": ["Ruth"], "answers_idx": [7], "corrupted_answers": ["Ben"], "corrupted_answers_idx": [8]},
    "feature-circuits": {
        "clean_prefix": CLEAN,
        "patch_prefix": CORRUPT,
        "clean_answer": " Ruth",
        "patch_answer": " Ben",
    },
    "BLiMP": {"one_prefix_prefix": CLEAN, "one_prefix_word_good": "Ruth", "one_prefix_word_bad": "Ben"},
    "PEAP": {"prompt": CLEAN, "wrong_token": " Ben", "correct_token": " Ruth", "split": "eval"},
    "MIB's IOI": {
        "prompt": CLEAN,
        "metadata": {"subject": "Ben", "indirect_object": "Ruth"},
        "abc_counterfactual": {"prompt": "Since Al and Jo met, Sam wrote to"},
        "s2_io_flip_counterfactual": {"prompt": CORRUPT},
    },
}


def write_table(path, records):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, records[0])
        writer.writeheader()
        writer.writerows(records)
    return path


@pytest.mark.parametrize("write", [write_table, write_prompts])
@pytest.mark.parametrize("layout", ROWS)
def test_a_published_layout_needs_no_flags(tiny, tmp_path, layout, write):
    prompts = read_prompts(write(tmp_path / "file", [ROWS[layout]]), tiny.tokenizer)
    (prompt,) = prompts
    assert (prompts.reading.layout, prompt.text) == (layout, CLEAN)
    assert (prompt.answers, prompt.distractors) == ((RUTH,), (BEN,))
    assert prompt.corrupt == (None if layout in ("BLiMP", "PEAP") else CORRUPT)


@pytest.mark.parametrize(
    ("prompt", "column"), [("clean", "correct_idx"), ("clean", "label"), ("prompt", "label")]
)
def test_a_start_year_is_taken_for_neither_a_token_id_nor_the_answer(tiny, tmp_path, prompt, column):
    text = "The strike went on from the year 1897 to the year 18"
    rows = [{prompt: text, column: 97}, {prompt: text.replace("97", "07"), column: 7}]
    late, early = read_prompts(write_table(tmp_path / "years.csv", rows), tiny.tokenizer)
    assert tiny.tokenizer.pieces(late.answers) == ["98", "99"]
    assert tiny.tokenizer.pieces(early.distractors) == [f"0{year}" for year in range(8)]
    assert late.default_metric == "prob-diff"
    with pytest.raises(InputError, match="row 3: its year '96' is not where"):
        read_prompts([*rows, {prompt: text, column: 96}], tiny.tokenizer)


def test_a_class_beside_a_span_of_years_stays_a_label(tiny):
    (prompt,) = read_prompts([{"prompt": "It ran from 1897 to 18", "label": 1}], tiny.tokenizer)
    assert (prompt.answers, prompt.columns) == ((), {"label": "1"})


@pytest.mark.parametrize(
    ("tagged", "text", "answer"),
    [
        ("Owls hunt at <predict>night</predict>", "Owls hunt at", " night"),
        ("Owls hunt at<predict> night</predict>, mostly.", "Owls hunt at", " night"),
        ("6 - 1 = <predict>5</predict>", "6 - 1 =", " 5"),
        ("He flew to <predict>New York</predict>", "He flew to", " New York"),
        ("It is zig<predict>zag</predict>", "It is zig", "zag"),
    ],
)
def test_edge_prunings_tags_end_the_prompt_and_give_the_answer(tiny, tagged, text, answer):
    record = {"clean": tagged, "corrupted": "Larks sing at <predict>dawn</predict> daily"}
    (prompt,) = read_prompts([record], tiny.tokenizer)
    assert (prompt.text, prompt.corrupt, prompt.distractors) == (text, "Larks sing at", ())
    assert prompt.tokens + tokens_of(prompt.answers[0]) == tiny.tokenizer.encode(text + answer)
    assert read_prompts([record], tiny.tokenizer, scored=False)[0].text == text


def test_tagged_texts_read_alike_as_lines_as_indented_objects_and_as_a_table(tiny, tmp_path):
    records = [{"clean": f"{n} + 1 = <predict>{n + 1}</predict>"} for n in (1, 2)]
    (tmp_path / "a.jsonl").write_text("\n".join(json.dumps(record, indent=4) for record in records))
    (tmp_path / "a.txt").write_text("\n".join(record["clean"] for record in records))
    for path in (tmp_path / "a.jsonl", tmp_path / "a.txt", write_table(tmp_path / "a.csv", records)):
        found = [(p.text, p.answers, p.default_metric) for p in read_prompts(path, tiny.tokenizer)]
        assert found == [("1 + 1 =", (362,), None), ("2 + 1 =", (513,), None)]


@pytest.mark.parametrize(
    "fields", [{"clean": "Up is not down"}, {"clean": "Up is <predict>up"}, {"corrupted": "In is not out"}]
)
def test_a_text_without_its_tags_among_tagged_ones_is_a_bad_row(tiny, fields):
    record = {"clean": "Up is not <predict>down</predict>", "corrupted": "In is not <predict>out</predict>"}
    with pytest.raises(InputError, match=r"row 2: its .*prompt has no <predict>"):
        read_prompts([record, record | fields], tiny.tokenizer)


def test_another_tokenizers_ids_are_refused_where_the_row_shows_it(tiny):
    with pytest.raises(InputError, match="another tokenizer's"):
        read_prompts([ROWS["EAP-IG's IOI"] | {"correct_idx": 10455}], tiny.tokenizer)


def test_a_chosen_column_comes_before_the_layouts_and_reaches_into_json(tiny):
    column = {"corrupt": "abc_counterfactual.prompt", "distractor": "others.1"}
    (prompt,) = read_prompts([ROWS["MIB's IOI"] | {"others": ["her", "him"]}], tiny.tokenizer, column=column)
    assert (prompt.corrupt[:8], prompt.answers, prompt.distractors) == ("Since Al", (RUTH,), (683,))


def test_a_displaced_column_is_listed_and_does_not_come_back(tiny):
    record = ROWS["EAP-IG's IOI"] | {"corrupted_hard": CLEAN.replace("Ben w", "Al w")}
    result = gpt2np.sweep(tiny, [record], "MLP0", column="corrupt=corrupted_hard")
    assert result.info["input"]["reading"]["unused"] == ["corrupted"]
    assert read_prompts(result.prompts, tiny.tokenizer)[0].corrupt == record["corrupted_hard"]


@pytest.mark.parametrize(
    ("column", "cause"),
    [
        ("answer=gold", "no such column. The columns are 'prompt', 'corrupt'"),
        ("anwser=order", "not FIELD=HEADER"),
        (["answer=order", "answers=template"], "two columns for answer"),
    ],
)
def test_a_wrong_choice_of_column_names_the_cause(tiny, column, cause):
    with pytest.raises(InputError, match=cause):
        read_prompts(RECORDS, tiny.tokenizer, column=column)


@pytest.mark.parametrize(
    "cell", ["['her', 'them']", '["her", "them"]', "['her' 'them']", " [' her', ' them']"]
)
def test_a_list_in_a_cell_is_a_list(tiny, tmp_path, cell):
    path = write_table(tmp_path / "p.csv", [{"prompt": CLEAN, "answers": cell, "distractor": "["}])
    (prompt,) = read_prompts(path, tiny.tokenizer)
    assert tiny.tokenizer.pieces(prompt.answers + prompt.distractors) == [" her", " them", "["]
    assert (
        read_prompts([{"prompt": CLEAN, "answers": cell.strip()}], tiny.tokenizer)[0].answers
        == prompt.answers
    )


@pytest.mark.parametrize("cell", ["['her', 'them'", "('her', 'them')", "[\u2018her\u2019, \u2018them\u2019]"])
def test_a_broken_list_is_not_scored_as_one_long_answer(tiny, tmp_path, cell):
    with pytest.raises(InputError, match="not a valid list"):
        read_prompts(write_table(tmp_path / "p.csv", [{"prompt": CLEAN, "answers": cell}]), tiny.tokenizer)


@pytest.mark.parametrize("cell", ["[127, 5, 127]", "127 5 127", "[127   5 127]", [127, 5, 127]])
def test_a_prompt_may_be_token_ids_that_spell_no_text(tiny, cell):
    record = {"token_ids": cell, "corrupt_ids": [9, 8, 127], "answer_id": "5.0", "distractor_ids": "[8, 9]"}
    (prompt,) = read_prompts([record], tiny.tokenizer, bos=True)
    assert (prompt.tokens, prompt.corrupt_tokens) == ((50256, 127, 5, 127), (50256, 9, 8, 127))
    assert (prompt.answers, prompt.distractors) == ((5,), (8, 9))


@pytest.mark.parametrize("cell", ["22,132", "22 132"])
def test_an_id_with_a_thousands_separator_is_not_taken_for_two(tiny, cell):
    with pytest.raises(InputError, match="may be one id or several"):
        read_prompts([{"prompt": CLEAN, "answer_id": cell}], tiny.tokenizer)


def test_ids_beside_text_are_used_only_if_they_spell_it(tiny):
    record = {"prompt": "the", "token_ids": [83, 258], "answer": "a", "answer_id": 64, "distractor": "b"}
    (kept,) = read_prompts([record], tiny.tokenizer)
    assert (kept.tokens, kept.answers) == ((83, 258), (64,))
    edited = read_prompts([record | {"prompt": "The", "answer": "c"}], tiny.tokenizer)
    assert (edited[0].tokens, edited[0].answers) == ((464,), (269,))
    assert "the text is used" in edited.reading.notes[0]


def test_samples_takes_the_first_rows_of_a_file_of_any_length(tiny, tmp_path):
    (path := tmp_path / "long.jsonl").write_text(
        json.dumps(RECORDS[0]) + "\n" + '{"prompt": 1.5}\n' * 100_001
    )
    assert len(read_prompts(path, tiny.tokenizer, samples=1)) == 1


def split_as(*labels):
    return [record | {"split": label} for record, label in zip(RECORDS, labels, strict=False)]


def test_a_search_takes_the_usual_split_labels_and_asks_about_others(tiny):
    def splits(records, **labels):
        result = gpt2np.search(tiny, records, scope="mlps@END", size=1, **labels)
        return [prompt["split"] for prompt in result.prompts]

    assert splits(split_as("Train", "validation", "train")) == ["dev", "test", "dev"]
    odd = split_as("circuit", "eval", "spare")
    with pytest.raises(InputError, match=r"what 'circuit' is for. .*--choose-on"):
        splits(odd)
    assert splits(odd, choose_on="eval", report_on="circuit") == ["test", "dev"]
    assert gpt2np.sweep(tiny, odd, "MLP0").prompts[2]["split"] == "spare"
