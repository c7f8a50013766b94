"""Whole runs on models whose tokenizers are not GPT-2's."""

import multiprocessing
import shlex
from concurrent.futures import ProcessPoolExecutor

import pytest
from numpy.testing import assert_array_equal

import gpt2np
from gpt2np import InputError
from tests.checkpoint import made_tokenizers as made
from tests.running.test_resume import assert_same_run
from tests.tiny import RECORDS, cli, write_checkpoint, write_prompts

QUICK = {"replace": "mean", "tests": "faithfulness"}


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    """Its tokenizer adds BOS, and a space before a text."""
    folder = write_checkpoint(tmp_path_factory.mktemp("llama") / "model", **made.CONFIG | {"vocab_size": 700})
    return gpt2np.load(made.write(folder, made.sentencepiece(legacy=True)))


@pytest.fixture(scope="module")
def records(llama):
    return gpt2np.task("ioi", llama.tokenizer, samples=4)


def has_bos(result):
    (found,) = {record["token_ids"][0] == 1 for record in result.prompts + result.references}
    return found


def test_every_way_to_run_a_text_adds_bos_unless_it_is_declined(llama):
    ids = llama.tokenizer.encode_prompt("When Mary")
    assert_array_equal(llama.logits("When Mary"), llama.logits([[1, *ids]]))
    assert_array_equal(llama.logits("When Mary", bos=False), llama.logits([ids]))
    assert gpt2np.cache(llama, "When Mary", "z").token.tolist() == [1, *ids]
    assert "BOS" in gpt2np.attention_table(llama, "When Mary")
    assert llama.generate(["When Mary"], 3) == llama.generate([[1, *ids]], 3)


@pytest.mark.parametrize("bos", [None, False])
def test_a_runs_bos_survives_its_circuit_its_recorded_command_and_a_resume(
    llama, records, bos, tmp_path, monkeypatch
):
    references = [each | {"prompt": each["corrupt"]} for each in records]

    def run(out):
        return gpt2np.audit(llama, records, "L1H1 L2H0", bos=bos, reference=references, out=out, **QUICK)

    first = run(tmp_path / "first")
    assert has_bos(first) == (bos is None)
    assert gpt2np.check_run(tmp_path / "first")
    assert has_bos(gpt2np.audit(llama, records, tmp_path / "first", **QUICK)) == (bos is None)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("gpt2np.executors.store.TaskStore.save", _interrupt)
        run(tmp_path / "stopped")
    assert_same_run(gpt2np.resume(tmp_path / "stopped"), first)

    words = shlex.split(first.info["command"])[1:]
    words[words.index("--model") + 1] = llama.location
    monkeypatch.chdir(tmp_path / "first")
    assert cli(*words, "--out", tmp_path / "again").exit_code == 0
    for name in ("prompts.jsonl", "references.jsonl", "scores.csv"):
        assert (tmp_path / "again" / name).read_bytes() == (tmp_path / "first" / name).read_bytes()


def _interrupt(*_):
    raise KeyboardInterrupt


def test_a_worker_in_another_process_finds_the_model_and_gives_the_same_rows(llama, records):
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        there = gpt2np.audit(llama, records, "L1H1", executor=pool, **QUICK)
    assert_same_run(there, gpt2np.audit(llama, records, "L1H1", **QUICK))


def test_the_command_that_shows_prompts_follows_the_tokenizer_too(llama, records, tmp_path):
    command = "prompts", "--model", llama.location, "--prompts", write_prompts(tmp_path / "a.jsonl", records)
    assert "<s>" in cli(*command).output
    assert "<s>" not in cli(*command, "--no-bos").output


def test_prompts_that_were_read_for_another_model_are_refused(tiny):
    pythias = gpt2np.read_prompts(RECORDS, made.tokenizer_of("pythia"))
    for call in (tiny.logits, lambda p: gpt2np.Scorer(tiny, p), lambda p: gpt2np.sweep(tiny, p, "MLP0")):
        with pytest.raises(InputError, match="read it again, with this model's tokenizer"):
            call(pythias)


def test_a_runs_prompts_are_tokenised_afresh_for_another_model(llama, records, tiny, tmp_path):
    gpt2np.audit(llama, [each | {"at_COMMA": ","} for each in records], "L1H1", out=tmp_path / "run", **QUICK)
    carried = gpt2np.read_prompts(tmp_path / "run" / "prompts.jsonl", tiny.tokenizer)
    fresh = gpt2np.read_prompts(records, tiny.tokenizer, bos=True)
    assert [(each.tokens, each.answers) for each in carried] == [
        (each.tokens, each.answers) for each in fresh
    ]
    assert [each.positions for each in carried] == [each.positions for each in fresh]
    with pytest.raises(InputError, match=r"no position COMMA \(its index counts the row's token_ids"):
        gpt2np.sweep(tiny, tmp_path / "run" / "prompts.jsonl", "MLP0@COMMA")


def test_a_file_with_pythias_ids_is_read_for_pythia_and_refused_for_gpt2(tiny):
    pythia = made.tokenizer_of("pythia")
    rows = [
        {"clean": each["prompt"], "corrupted": each["corrupt"], "corrupted_hard": each["corrupt"]}
        | {"correct_idx": pythia.encode(" " + each["answer"])[0], "incorrect_idx": 7}
        for each in RECORDS
    ]
    answers = [pythia.decode(prompt.answers).strip() for prompt in gpt2np.read_prompts(rows, pythia)]
    assert answers == [each["answer"] for each in RECORDS]
    with pytest.raises(InputError, match="another tokenizer's"):
        gpt2np.read_prompts(rows, tiny.tokenizer)


def test_the_study_and_the_built_in_circuits_are_refused_on_another_family(llama, records):
    with pytest.raises(InputError, match="the study names heads of GPT-2 small, and this is a llama model"):
        gpt2np.run_study(llama)
    with pytest.raises(InputError, match="circuit ioi names heads of GPT-2 small"):
        gpt2np.audit(llama, records, "ioi")
