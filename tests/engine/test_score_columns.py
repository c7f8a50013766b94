"""The columns for long answers, unequal pairs and the loss equal their float64 formulas."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpt2np import Condition, Edit, Scorer, parse_nodes, read_prompts
from gpt2np.prompts.prompt import tokens_of
from tests.plain import plain, softmax


def log_probabilities(prompt, donors, nodes, tokens):
    """[token, vocab] for the prompt followed by `tokens`. Donors get those too, and are aligned at END."""
    ids = [*prompt.tokens, *tokens]
    runs = [plain([*donor, *tokens], rows=slice(0))[1] for donor in donors]
    edits = []
    for node in nodes:
        for at in range(len(ids)) if node.position is None else prompt.span(node.position):
            values = [run[node.site, node.layer][at - len(ids), node.head] for run in runs]
            edits.append((node.site, node.layer, at, node.head, np.mean(values, axis=0) if runs else 0))
    return np.log(softmax(plain(ids, edits, rows=slice(None))[0]))


def columns(prompt, donors, nodes):
    of_prompt = log_probabilities(prompt, donors, nodes, ())
    found = {"loss": -np.mean([of_prompt[at, token] for at, token in enumerate(prompt.tokens[1:])])}
    for side, answers in (("answer", prompt.answers), ("distractor", prompt.distractors)):
        log_p = []
        for tokens in map(tokens_of, answers):
            rows = log_probabilities(prompt, donors, nodes, tokens[:-1])[-len(tokens) :]
            log_p.append(sum(row[token] for row, token in zip(rows, tokens, strict=True)))
        found[f"logit_{side}"], found[f"p_{side}"] = np.mean(log_p), np.exp(log_p).sum()
    return found | {"logprob": np.log(found["p_answer"])}


def ids(least, most):
    return st.lists(st.integers(10, 14), min_size=least, max_size=most)


@pytest.mark.parametrize("source", ["zero", "mean", "resample"])
@settings(max_examples=6)
@given(data=st.data(), equal=st.booleans())
def test_every_column_is_its_formula(tiny, source, data, equal):
    records = []
    for first in (20, 21):
        clean, corrupt = (data.draw(ids(2, 2) if equal else ids(0, 3)) for _ in range(2))
        records.append(
            {
                "token_ids": [first, *clean, 7, 8],
                "corrupt_ids": [first + 10, *corrupt, 7, 8],
                "answer_ids": [[1, *data.draw(ids(1, 2))], 2],
                "distractor_ids": [[1, 3, *data.draw(ids(0, 1))]],
            }
        )
    prompts = read_prompts(records, tiny.tokenizer)
    nodes = parse_nodes("L0H1 MLP1 L1H2@END" if equal else "L0H1@END-1..END MLP1@END")
    scorer = Scorer(tiny, prompts)
    ours = scorer.score([Condition(Edit(nodes, source))], also=("logprob", "loss")).columns

    pairs = [prompt.corrupt_tokens for prompt in prompts]
    all_equal = all(len(prompt.corrupt_tokens) == len(prompt.tokens) for prompt in prompts)
    for sample, prompt in enumerate(prompts):
        pool = [pair for pair in pairs if len(pair) == len(prompt.tokens) or not all_equal]
        donors = {"zero": [], "mean": pool, "resample": [prompt.corrupt_tokens]}[source]
        for name, value in columns(prompt, donors, nodes).items():
            assert ours[name][0, sample] == pytest.approx(value, rel=1e-4, abs=0), name


def test_a_long_answer_is_top_1_only_if_every_token_is(tiny):
    start = [20, 21, 22]
    first = int(plain(start)[0].argmax())
    second = int(plain([*start, first])[0].argmax())
    after_another = int(plain([*start, first + 1])[0].argmax())
    answers = [[first, second], [first, second + 1], [first + 1, after_another], first]
    prompts = read_prompts([{"token_ids": start, "answer_ids": [each]} for each in answers], tiny.tokenizer)
    assert Scorer(tiny, prompts).score([Condition()]).columns["top1_answer"].tolist() == [[1, 0, 0, 1]]
