"""Each metric, long answers and unequal pairs, under each replacement, replayed on Transformers."""

from collections.abc import Iterator

import gpt2np
from verify.subject import Subject

# Model-written. The first two pairs are equally long, and so are their prompts, so that they share a pool.
EQUAL = [
    {
        "prompt": "The Golden Gate Bridge is in",
        "corrupt": "The Empire State Building is in",
        "answer": ["San Francisco", "San Jose", "California"],
        "distractor": "New York City",
    },
    {
        "prompt": "The Sydney Opera House is in",
        "corrupt": "The Royal Albert Hall is in",
        "answer": "Australia",
        "distractor": "Canada",
    },
]
UNEQUAL = [
    {"prompt": "Big Ben stands in", "corrupt": "The Eiffel Tower stands in", "answer": "central London"},
    {"prompt": "The Statue of Liberty stands in", "corrupt": "Everest stands in", "answer": "New York"},
]
TEXTS = [{key: record[key] for key in ("prompt", "corrupt")} for record in EQUAL]
WHOLE, ENDING = "L9H8@END L0H1 L5H5@2..END MLP0", "L9H8@END L8H11@END-1..END MLP3@END-1"


def metrics(subject: Subject) -> Iterator[tuple[str, bool]]:
    model, fit = subject.model, subject.nodes

    def audit(records: list[dict], circuit: str, scope: str, metric: str):
        options = {"scope": scope, "metric": metric, "replace": "zero,mean,resample", "tests": "faithfulness"}
        return lambda out: gpt2np.audit(model, records, fit(circuit), out=out, **options)

    def sweep(records: list[dict], nodes: str, **options: object):
        return lambda out: gpt2np.sweep(model, records, fit(nodes), out=out, **options)

    no_distractors = [record | {"distractor": None} for record in EQUAL]
    ending = "heads@END-1..END,mlps@END-1..END"
    runs = {
        "long answers by logit-diff": audit(EQUAL, WHOLE, "heads,mlps", "logit-diff"),
        "long answers by prob-diff, at END": audit(EQUAL, "L9H8@END", "heads@END", "prob-diff"),
        "logprob": audit(no_distractors, WHOLE, "heads,mlps", "logprob"),
        "kl without answers": audit(TEXTS, WHOLE, "heads,mlps", "kl"),
        "loss": audit(TEXTS, WHOLE.replace("@END", "@END-1"), "heads,mlps", "loss"),
        "unequal pairs and pools by logprob": audit(UNEQUAL, ENDING, ending, "logprob"),
        "unequal pairs and pools by loss": audit(UNEQUAL, "L8H11@END-1..END MLP3@END-1", ending, "loss"),
        "unequal pairs restored, with BOS": sweep(UNEQUAL, "RESID6@END-1 L9H8@END", restore=True, bos=True),
        "estimates with long answers": sweep(EQUAL, "L8H11 L9H8@END MLP0", method="ig", steps=2),
        "estimates of a loss": sweep(TEXTS, "L0H1 MLP0", method="gradient", metric="loss", replace="mean"),
        "estimates on unequal pairs": sweep(UNEQUAL, ENDING, method="gradient"),
        "paths with long answers": sweep(EQUAL, "L8H11 L7H9@END", to=fit("L9H8.q@END L10H0.v")),
    }
    for name, make in runs.items():
        yield subject.replayed(name, make)
