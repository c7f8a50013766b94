"""A run of each kind, replayed on Transformers."""

from collections.abc import Iterator
from unittest import mock

import gpt2np
from gpt2np.searches import learning
from verify.cases import CIRCUIT, EDGES, PROMPTS
from verify.replay import Replay
from verify.subject import Subject

FEW = ("a sweep with direct attribution", "every edge by ig", "an audit of the top 200 edges")


def run_folders(subject: Subject, whole: bool = True) -> Iterator[tuple[str, bool]]:
    model, prompts, fit, folders = subject.model, subject.prompts, subject.nodes, subject.folders

    def audit(circuit: str, **options: object):
        return lambda out: gpt2np.audit(model, prompts, fit(circuit), out=out, **options)

    def sweep(nodes: str, to: str | None = None, **options: object):
        return lambda out: gpt2np.sweep(model, prompts, fit(nodes), to=to and fit(to), out=out, **options)

    def search_edges(out: object) -> gpt2np.Result:
        """The replay is of the circuits that were scored, however well they were learned."""
        with mock.patch.object(learning, "STEPS", 2 if subject.brief else learning.STEPS):
            return gpt2np.search(model, PROMPTS, scope="edges@END", size=50, out=out)

    senders = "L5H5@S2 L7H9@END L8H6@END L9H9@END L4H11 MLP0@S2 MLP9@END"
    years = gpt2np.task("greater-than", model.tokenizer, 2 if subject.brief else 3)
    runs = {  # how to make it, and how many of its passes to replay
        "an audit of heads and MLPs": (audit(CIRCUIT, tests="faithfulness,minimality"), None),
        "an audit in three scopes, with BOS and KL": (
            audit(
                "L9H9@END L8H6@END",
                scope=["heads", "heads@END", "heads@S2..END,mlps@END"],
                bos=True,
                metric="kl",
                random_circuits=1,
            ),
            None,
        ),
        "an audit with sets of answers": (
            lambda out: gpt2np.audit(
                model,
                years,
                fit("L9H1@END MLP10@END MLP0@YY"),
                metric="prob-diff",
                tests="faithfulness",
                out=out,
            ),
            None,
        ),
        "a sweep with direct attribution": (sweep("heads@END,mlps@END", direct=True), 100),
        "a sweep of the residual stream, restoring": (
            sweep("resid", restore=True, each_position=True, bos=True),
            100,
        ),
        "a sweep of q, k, v and projections": (
            sweep("L9H9.q@END L9H9.k L8H6.v@S2 ATTN9@END RESID5@S2", replace="mean"),
            None,
        ),
        "paths to the logits": (sweep(senders, to="logits"), None),
        "paths to receivers": (sweep(senders, to="L9H9.q@END L8H6.v@S2 L10H7.k", replace="mean"), None),
        "paths from a head's inputs to an MLP": (sweep("L9H9.v L8H6.q@END MLP8.n7", to="MLP10@END"), None),
        "paths restored": (sweep(senders, to="L9H9.q@END", restore=True, metric="kl"), None),
        "estimates of nodes": (sweep("heads@END,mlps,heads.k@S2,MLP10.neurons", method="gradient"), None),
        "estimates of nodes by ig, at each token": (
            sweep("resid", method="ig", steps=2, each_position=True),
            None,
        ),
        "every edge by ig": (sweep("edges"), None),
        "every edge at END by gradient, under the mean": (
            sweep("edges@END", replace="mean", metric="prob-diff", bos=True),
            None,
        ),
        "edges under zero": (
            sweep("EMB->MLP0 L8H6->L9H9.q@END L5H5->L8H6.v@S2 L9H9->LOGITS", replace="zero"),
            None,
        ),
        "a curve": (lambda out: gpt2np.curve(model, prompts, folders["every edge by ig"], out=out), 40),
        "an audit of the top 200 edges": (
            lambda out: gpt2np.audit(
                model, prompts, folders["every edge by ig"], top=200, random_circuits=2, out=out
            ),
            100,
        ),
        "an audit of edges in classes and at positions": (
            audit(
                EDGES,
                scope=["edges", "edges@END,edges@S2"],
                tests="minimality,random",
                random_circuits=1,
                members=3,
                metric="kl",
            ),
            60,
        ),
        "a search of edges": (
            search_edges,
            40,
        ),
        "a search": (
            lambda out: gpt2np.search(model, PROMPTS, scope="heads@END", replace="mean", size=3, out=out),
            None,
        ),
    }
    if model.identity.pinned:
        runs["the study"] = lambda out: gpt2np.run_study(model, out=out), 200
        runs["the IOI circuit's four tests"] = audit("ioi"), 150
    else:
        runs["a circuit's four tests"] = audit("L8H6@END L9H9@END L10H7@END", random_circuits=2), None
    for name, (make, sample) in runs.items():
        if whole or name in FEW:
            yield subject.replayed(name, make, sample)
    if not whole:
        return

    table = folders["an audit of heads and MLPs"] / "scores.csv"
    swapped = table.read_text().replace(",mean,", ",X,").replace(",resample,", ",mean,")
    table.write_text(swapped.replace(",X,", ",resample,"))
    replayed = subject.replay(Replay(table.parent, subject.hooked), 40)
    yield "a replay of swapped labels must be caught", not replayed.agrees

    changed = Replay(folders["estimates of nodes"], subject.hooked)
    changed.summary["sweep"][0]["effect"] += 0.01
    yield "a replay of a changed estimate must be caught", not changed.run(1).agrees
