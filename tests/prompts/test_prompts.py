import csv
import io
import json
import random

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import gpt2np
from gpt2np import InputError, read_prompts
from gpt2np.prompts import files, reading, tasks
from gpt2np.prompts.pools import make_pools
from gpt2np.prompts.positions import parse_position

HEADER = ["prompt", "corrupt", "answer", "distractor", "template", "at_SUBJ", "at_MAIN_PLACE"]
ROWS = [
    ["The keys to the café", "The key to the café", "are", "is", "a", "keys", "café"],
    [
        "Today, the dog said \u201cno\u201d; the cats",
        "Today, the dog said \u201cno\u201d; the cat",
        "are",
        "is",
        "b",
        "cats",
        "the#2",
    ],
]
MARY = {"prompt": "When Mary and Tom left, Tom waved to", "answer": "Mary", "distractor": "Tom"}


@pytest.fixture(scope="module")
def tokenizer(tiny):
    return tiny.tokenizer


def table(header=HEADER, rows=ROWS, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows([header, *rows])
    return text.getvalue()


def meaning(prompts):
    return [(p.tokens, p.corrupt_tokens, p.answers, p.distractors, p.positions, p.columns) for p in prompts]


def one(tokenizer, **fields):
    options = {name: fields.pop(name) for name in ("bos", "exact_answers") if name in fields}
    return read_prompts([MARY | fields], tokenizer, **options)[0]


AS_SAVED = {
    "byte-order mark": table().encode("utf-8-sig"),
    "semicolons": table(delimiter=";").encode(),
    "UTF-16 with no mark": table().encode("utf-16-le"),
    "tabs in UTF-16": table(delimiter="\t").encode("utf-16"),
    "old Mac line ends": table(lineterminator="\r").encode(),
    "title and empty rows": (
        "Prompt\nMy prompts, version 2\n,,,\n" + table(rows=[[], ROWS[0], [""] * 7, ROWS[1], []])
    ).encode(),
    "Excel's sep line": ("sep=;\n" + table(delimiter=";", quoting=csv.QUOTE_ALL)).encode(),
    "loose headers": table(
        [" Clean", "CORRUPTED ", "Answer", "Wrong Answer", "Template", "At subj", "at main place"]
    ).encode(),
    "padded cells and spare columns": table(
        ["", *HEADER, ""], [["7", *(f" {cell} " for cell in row), ""] for row in ROWS]
    ).encode(),
    "a repeated header": table(rows=[ROWS[0], HEADER, ROWS[1]]).encode(),
    "JSON Lines": "\r\n\r\n".join(json.dumps(dict(zip(HEADER, row, strict=True))) for row in ROWS).encode(
        "utf-8-sig"
    ),
    "a JSON list": json.dumps([dict(zip(HEADER, row, strict=True)) for row in ROWS], indent=1).encode(),
}


@pytest.mark.parametrize("form", AS_SAVED)
def test_files_as_people_save_them_read_alike(tokenizer, tmp_path, form):
    (path := tmp_path / "prompts.txt").write_bytes(AS_SAVED[form])
    found = read_prompts(path, tokenizer)
    assert meaning(found) == meaning(
        read_prompts([dict(zip(HEADER, row, strict=True)) for row in ROWS], tokenizer)
    )
    assert found[0].positions == {"SUBJ": 1, "MAIN_PLACE": 4}


@given(
    st.lists(
        st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\r"), min_size=1, max_size=20),
        min_size=1,
        max_size=3,
    )
)
@example(["\x91"])
@example(["\U0001f642\u2192\u00a7\u6570 \u0416a\u00e9\u00e9"])
def test_any_text_survives_a_utf8_table(tmp_path_factory, texts):
    (path := tmp_path_factory.getbasetemp() / "any.csv").write_bytes(
        table(["prompt", "answer"], [[f"a{text}z", "b"] for text in texts]).encode()
    )
    rows = files.read_sheet(path, None, {}, 10).rows
    assert [record["prompt"] for _, record in rows] == [f"a{text}z" for text in texts]


@given(
    st.binary(max_size=60)
    | st.text('prompt,answer;"\n\t{}[]:', max_size=80).map(lambda text: b"prompt,answer\n" + text.encode())
    | st.text('{}[]":,prompts1\n', max_size=30).map(str.encode)
)
def test_no_file_gives_anything_but_an_input_error(tokenizer, tmp_path_factory, content):
    (path := tmp_path_factory.getbasetemp() / "junk").write_bytes(content)
    with pytest.raises(InputError):
        read_prompts(path, tokenizer, metric="logit-diff")


@given(st.text(min_size=1, max_size=20))
def test_tokens_spell_their_text(tokenizer, text):
    assert tokenizer.decode(tokenizer.encode(text)) == text


def test_auto_circuits_format(tokenizer, tmp_path):
    row = {
        "clean": MARY["prompt"],
        "corrupt": "When Ann and Sam left, Bob waved to",
        "answers": [" Mary"],
        "wrong_answers": [" Tom"],
    }
    (path := tmp_path / "a.json").write_text(
        json.dumps({"word_idxs": {"punct": 5, "S1+1": 4, "end": 8}, "prompts": [row]}, indent=1)
    )
    assert read_prompts(path, tokenizer)[0].positions == {"IO": 1, "S1": 3, "S2": 6, "PUNCT": 5}


def test_every_bad_row_is_listed_with_its_cause(tokenizer, tmp_path):
    rows = [
        ["The keys", "The key", "are", "is"],
        ["I met", "I saw", "['Ann', 'Ann Lee']", "Tom"],
        ["a b c", "a b d", "x", ""],
        ["The keys", "The key", "are", "are"],
        ["Well", " then", "Well now", "a", "b"],
        ["", "", "a", "b"],
    ]
    (path := tmp_path / "bad.csv").write_text(table(HEADER[:4], rows))
    with pytest.raises(InputError) as error:
        read_prompts(path, tokenizer)
    causes = [
        "row 3: its answer ' Ann' begins its answer ' Ann Lee'",
        "row 4: it has no distractor",
    ]
    for cause in (*causes, "row 5: ' are' is both", "row 6: it has more cells", "row 7: it has no prompt"):
        assert cause in str(error.value)
    kept = read_prompts(path, tokenizer, skip_bad_rows=True)
    assert ([p.row for p in kept], [bad.row for bad in kept.skipped]) == ([2], [3, 4, 5, 6, 7])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"text,answer\nhello,a", "columns are 'text', 'answer'.*--column prompt=HEADER"),
        (b"prompt,Prompt\na,b", "same field"),
        (b'prompt,answer,distractor\n"open,a,b\nnext,a,b\n', "row 2: unexpected end"),
        (b'prompt\tanswer\tdistractor\n"Hi" she said\ta\tb\n', "quotation mark"),
        (b'{\n "prompts": [\n', "not valid JSON"),
        (b"prompt,answer,distractor\n", "no prompts"),
    ],
)
def test_an_unreadable_file_names_the_cause(tokenizer, tmp_path, content, cause):
    (path := tmp_path / "file").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        read_prompts(path, tokenizer, skip_bad_rows=True)


def test_a_template_typed_two_ways_is_not_taken_for_two(tokenizer):
    with pytest.raises(InputError, match="row 2: its template 'City ' differs from 'city' only in case"):
        read_prompts([MARY | {"template": "city"}, MARY | {"template": "City "}], tokenizer)


def test_a_label_is_the_same_however_its_accent_is_encoded(tokenizer):
    prompts = read_prompts([MARY | {"template": name} for name in ("caf\u00e9", "cafe\u0301")], tokenizer)
    assert [prompt.columns["template"] for prompt in prompts] == ["caf\u00e9"] * 2


def test_limits_are_enforced(tokenizer, tmp_path, monkeypatch):
    with (tmp_path / "big.csv").open("wb") as file:
        file.truncate(files.MAX_FILE_BYTES + 1)
    with pytest.raises(InputError, match="64 MB"):
        read_prompts(tmp_path / "big.csv", tokenizer)
    with pytest.raises(InputError, match="100,000 prompts"):
        read_prompts(iter(lambda: MARY, None), tokenizer)
    with pytest.raises(InputError, match="far over"):
        one(tokenizer, prompt="a" * 10**7)
    monkeypatch.setattr(reading, "MAX_TOKENS", 20)
    with pytest.raises(InputError, match="20 tokens in all"):
        read_prompts([MARY] * 3, tokenizer)


@pytest.mark.parametrize(
    ("prompt", "answer", "token"),
    [
        ("Hi", "Mary", " Mary"),
        ("Hi", " Mary", " Mary"),
        ("Hi", ",", ","),
        ("Hi", "'s", "'s"),
        ("in 17", "32", "32"),
        ("in 17", 32, "32"),
        ("aged", "32", " 32"),
    ],
)
def test_an_answer_gets_a_leading_space_where_it_needs_one(tokenizer, prompt, answer, token):
    assert tokenizer.pieces(one(tokenizer, prompt=prompt, answer=answer).answers) == [token]


def test_exact_answers_get_no_space(tokenizer):
    assert tokenizer.pieces(one(tokenizer, exact_answers=True).answers) == ["Mary"]


def test_there_is_one_bos_and_positions_move_with_it(tokenizer):
    bare, added = one(tokenizer, at_X=3), one(tokenizer, at_X=3, bos=True)
    typed = one(tokenizer, at_X=3, prompt="<|endoftext|>" + MARY["prompt"], bos=True)
    assert added.tokens == typed.tokens == (50256, *bare.tokens)
    for position in map(parse_position, ("S2", "X", "0", "END", "S1+1")):
        assert added.span(position)[0] == typed.span(position)[0] == bare.span(position)[0] + 1
    assert list(added.span(None)) == list(range(len(bare.tokens) + 1))


def test_words_name_their_last_token(tokenizer):
    prompt = one(
        tokenizer,
        prompt="Zoë met José at the café, not Zoëy. Zoë",
        at_A="Zoë",
        at_B="José",
        at_C="Zoë#2",
        at_D="at the",
    )
    assert prompt.tokens[:4] == (57, 78, 26689, 1138)  # as Transformers has them
    assert [tokenizer.decode(prompt.tokens[: prompt.positions[name] + 1]) for name in "ABD"] == [
        "Zoë",
        "Zoë met José",
        "Zoë met José at the",
    ]
    assert prompt.positions["C"] == len(prompt.tokens) - 1


def test_default_positions_need_to_be_unambiguous(tokenizer):
    assert one(tokenizer, prompt="Mary and Tom left. Tom waved to").positions == {"IO": 0, "S1": 2, "S2": 5}
    assert one(tokenizer, prompt="Mary, Mary and Tom waved to").positions == {}


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"at_X": "Bob"}, "nowhere"),
        ({"at_X": "Tom#3"}, "only 2 times"),
        ({"at_X": 9}, "0 to 8"),
        ({"at_X": "-1"}, "0 to 8"),
        ({"at_END": 2}, "always the last"),
        ({"prompt": "2 plus 5 is", "at_X": "2"}, "a word or an index"),
        ({"BOS": "maybe"}, "not true or false"),
        ({"answer": {"a": 1}}, "not text"),
    ],
)
def test_bad_fields_name_the_cause(tokenizer, fields, cause):
    with pytest.raises(InputError, match=cause):
        one(tokenizer, **fields)


def test_an_empty_pool_and_a_pool_of_the_prompt_itself_are_refused(tokenizer):
    prompts = read_prompts([MARY], tokenizer)
    with pytest.raises(InputError, match="no reference has 9 tokens"):
        make_pools(prompts, read_prompts(["too short"], tokenizer, scored=False))
    with pytest.raises(InputError, match="only the prompt itself"):
        make_pools(prompts, read_prompts([MARY, MARY], tokenizer, scored=False))
    with pytest.raises(InputError, match="needs references"):
        make_pools(prompts)


@pytest.mark.parametrize("name", tasks.TASKS)
def test_tasks_are_varied_and_repeatable_and_leave_the_global_generator_alone(tokenizer, name):
    state = random.getstate()
    first, again, other = (gpt2np.task(name, tokenizer, 300, seed) for seed in (1, 1, 2))
    assert first == again != other
    assert random.getstate() == state
    assert len({prompt.tokens for prompt in read_prompts(first, tokenizer)}) > 280


def test_ioi_splits_share_no_name_or_template(tokenizer):
    prompts = read_prompts(gpt2np.task("ioi", tokenizer, 2000), tokenizer)
    names = {
        split: {p.tokens[i] for p in prompts if p.columns["split"] == split for i in p.positions.values()}
        for split in tasks.SPLITS
    }
    assert len(names["dev"]) == len(names["test"]) == len(names["dev"] | names["test"]) / 2
    assert not set(tasks.IOI_TEMPLATES["dev"]) & set(tasks.IOI_TEMPLATES["test"])
    for prompt in prompts:
        places = [prompt.positions[name] for name in ("IO", "S1", "S2")]
        assert len({prompt.corrupt_tokens[i] for i in places} | {prompt.tokens[i] for i in places}) == 5
        assert (places[0] < places[1]) == (prompt.columns["order"] == "IO first")


def test_greater_than_splits_the_hundred_years_at_the_start(tokenizer):
    for prompt in read_prompts(gpt2np.task("greater-than", tokenizer, 50), tokenizer):
        start = int(tokenizer.decode([prompt.tokens[prompt.positions["YY"]]]))
        assert list(map(int, tokenizer.pieces(prompt.distractors + prompt.answers))) == list(range(100))
        assert len(prompt.distractors) == start + 1
