"""Token ids are checked against the model, because they spell something in every vocabulary."""

import json
import shlex

import pytest

import gpt2np
from gpt2np import InputError, read_prompts
from gpt2np.running.spelling import require_likely_spelling
from tests.tiny import cli

# The ids of " he" and " she".
GPT2, PYTHIA, SMOLLM2 = (339, 673), (344, 703), (384, 1041)
PEOPLE = {"The waitress left because": 1, "My aunt laughed because": 1, "The king wept because": 0}


def pronouns(ids, answer="answer_id", distractor="distractor_id"):
    return [{"prompt": text, answer: ids[she], distractor: ids[1 - she]} for text, she in PEOPLE.items()]


def check(model, source, **options):
    require_likely_spelling(model, read_prompts(source, model.tokenizer, **options), 1)


@pytest.mark.parametrize("rows", [2, 3])
@pytest.mark.parametrize("ids", [PYTHIA, SMOLLM2])
def test_another_tokenizers_ids_are_refused_unless_they_are_exact(gpt2, ids, rows):
    with pytest.raises(InputError, match=r"(?s)another tokenizer's.*--exact-answers"):
        check(gpt2, pronouns(ids)[:rows])
    check(gpt2, pronouns(ids)[:rows], exact_answers=True)


def test_ids_are_checked_in_auto_circuits_files_and_in_prompts_that_were_read_before(gpt2, tmp_path):
    rows = [{"clean": text, "answers": [PYTHIA[0]], "wrong_answers": [PYTHIA[1]]} for text in PEOPLE]
    (path := tmp_path / "a.json").write_text(json.dumps({"prompts": rows}))
    prompts = read_prompts(pronouns(PYTHIA), gpt2.tokenizer)
    for source in (path, prompts, prompts[:2]):
        with pytest.raises(InputError, match="another tokenizer's"):
            check(gpt2, source)
        check(gpt2, source, exact_answers=True)


@pytest.mark.parametrize(
    ("prompt", "answer", "distractor"),
    [
        ("The waitress left because", " she", " he"),
        ("The waitress left because", " he", " she"),  # the model prefers the distractor
        ("Oslo is the capital of", " Norway", "ixel"),  # only the distractor is unlikely
        ("The authors that the guard likes", " laugh", " laughs"),  # both are unlikely
        ("ixel Hull gram of the", "ixel", " oak"),  # unlikely, but copied from the prompt
        ("He lives in the city of", " Rio de Janeiro", " Paris"),
    ],
)
def test_the_models_own_ids_need_no_flag(gpt2, prompt, answer, distractor):
    answer_ids, distractor_ids = ([gpt2.tokenizer.encode(text)] for text in (answer, distractor))
    check(gpt2, [{"prompt": prompt, "answer_ids": answer_ids, "distractor_ids": distractor_ids}])


def test_a_minority_of_unlikely_ids_and_unlikely_text_need_no_flag(gpt2):
    check(gpt2, pronouns(GPT2) + pronouns(PYTHIA)[:2])
    check(gpt2, [{"prompt": "The king wept because", "answer": "trombone"}])


def test_a_model_with_random_weights_refuses_no_ids(tiny):
    for token in range(1000, 1010):
        check(tiny, [{"prompt": "The king wept because", "answer_id": token}])


def test_a_column_of_ids_is_not_scored_as_digits(gpt2):
    records = pronouns(GPT2, "gold", "foil")
    with pytest.raises(InputError, match=r"(?s)read as ' 673'.* ' she'.*answer_ids instead"):
        check(gpt2, records, column=["answer=gold", "distractor=foil"])
    check(gpt2, records, column=["answer_ids=gold", "distractor_ids=foil"])
    check(gpt2, [{"prompt": "The Battle of Hastings was fought in", "answer": 1066, "distractor": 1492}])


def test_a_run_with_exact_ids_repeats_from_its_folder_with_no_flag(gpt2, tmp_path, monkeypatch):
    options = {"replace": "zero", "out": tmp_path / "run"}
    with pytest.raises(InputError, match="another tokenizer's"):
        gpt2np.sweep(gpt2, pronouns(PYTHIA), "L11H0@END", **options)
    assert not options["out"].exists()
    first = gpt2np.sweep(gpt2, pronouns(PYTHIA), "L11H0@END", exact_answers=True, **options)
    monkeypatch.chdir(options["out"])
    monkeypatch.setattr(gpt2np, "load", lambda *_: gpt2, raising=False)
    assert cli(*shlex.split(first.info["command"])[1:], "--out", tmp_path / "again").exit_code == 0
    assert (tmp_path / "again/scores.csv").read_bytes() == (tmp_path / "run/scores.csv").read_bytes()
