"""Faults to plant in the engine. None of them touches the reference or the controls."""

from dataclasses import replace

import numpy as np

from gpt2np.engine import edits, means, slots
from gpt2np.engine.edges import passes as edge_passes
from gpt2np.engine.gradients import estimates
from gpt2np.model import kernels
from gpt2np.prompts import pools
from gpt2np.prompts.prompt import Prompt


def replace_function(monkeypatch, real, planted):
    """Swap the function's code, so that modules which imported it by name get the fault too."""
    monkeypatch.setattr(real, "__code__", planted.__code__)


def double_the_means(monkeypatch, run=means.MeanTask.run):
    monkeypatch.setattr(
        means.MeanTask, "run", lambda *given: {name: 2 * share for name, share in run(*given).items()}
    )


def take_the_wrong_pool(monkeypatch, real=pools.pool_references):
    def all_but_the_first_reference(*given, **named):
        found = real(*given, **named)
        return replace(found, pools=[replace(pool, references=pool.references[1:]) for pool in found.pools])

    monkeypatch.setattr(pools, "pool_references", all_but_the_first_reference)


def reverse_the_pairs(monkeypatch, real=slots.Slots.__init__):
    def reversed_pairs(self, prompts, stems=None):
        real(
            self,
            [replace(p, corrupt_tokens=p.corrupt_tokens and p.corrupt_tokens[::-1]) for p in prompts],
            stems,
        )

    monkeypatch.setattr(slots.Slots, "__init__", reversed_pairs)


def drop_a_member_of_the_models_knockout(monkeypatch):
    def full(knockout, source):
        parts = Edit(knockout, source).nodes  # noqa: F821
        if len(parts) > 1:
            parts = parts[1:] if isinstance(parts, tuple) else parts.take(range(1, len(parts)))
        return Condition(Edit(parts, source))  # noqa: F821

    replace_function(monkeypatch, edits.full, full)


def ignore_the_circuits_knockout_of_nodes(monkeypatch):
    def kept(circuit, scope, source, knockout=()):
        outside = Edit(scope, source, spare=circuit)  # noqa: F821
        return Condition(outside, Edit(knockout if outside.of_edges else (), source))  # noqa: F821

    replace_function(monkeypatch, edits.kept, kept)


def ignore_the_circuits_knockout_of_edges(monkeypatch):
    def kept(circuit, scope, source, knockout=()):
        outside = Edit(scope, source, spare=circuit)  # noqa: F821
        return Condition(outside, Edit(() if outside.of_edges else knockout, source))  # noqa: F821

    replace_function(monkeypatch, edits.kept, kept)


def always_zero_the_circuits_knockout(monkeypatch):
    def kept(circuit, scope, source, knockout=()):
        how = source if Edit(scope, source).of_edges else "zero"  # noqa: F821  (edges take one source)
        return Condition(Edit(scope, source, spare=circuit), Edit(knockout, how))  # noqa: F821

    replace_function(monkeypatch, edits.kept, kept)


def shift_every_head(monkeypatch, footprint=edits.footprint, kept_edges=edge_passes.kept_edges):
    def shifted(nodes):
        return footprint(tuple(n._replace(head=n.head ^ 1) if n.site == "z" else n for n in nodes))

    def shifted_edges(condition, classes, graph):
        kept = kept_edges(condition, classes, graph)
        for first in map(graph.head_sender, range(graph.n_layer)):
            heads = slice(first, first + graph.n_head)
            kept[:, heads] = np.roll(kept[:, heads], 1, axis=1)
        return kept

    monkeypatch.setattr(edits, "footprint", shifted)
    monkeypatch.setattr(edge_passes, "kept_edges", shifted_edges)


def shift_every_position(monkeypatch, at=slots.Slots.at):
    monkeypatch.setattr(slots.Slots, "at", lambda self, position: np.roll(at(self, position), -1))


def misplace_s2(monkeypatch, index=Prompt.index):
    def one_late(self, point):
        return index(self, point._replace(offset=point.offset + (point.name == "S2")))

    monkeypatch.setattr(Prompt, "index", one_late)


def misderive_the_gelu(monkeypatch):
    """The derivative of the tanh GELU's cubic term lacks the factor 3, which is wrong by under 4% anywhere.

    Pythia's exact GELU is given the same wrong derivative.
    """

    def d_gelu(gradient, x, out):
        gate = (1 + np.tanh(0.7978845608 * (x + 0.044715 * x**3))) / 2
        out[:] = gradient * gate * (1 + 2 * x * (1 - gate) * 0.7978845608 * (1 + 0.044715 * x * x))

    monkeypatch.setattr(kernels, "d_tanh_gelu", d_gelu)
    monkeypatch.setattr(kernels, "d_gelu", d_gelu)


def negate_the_edges_estimates(monkeypatch, real=estimates.edge_slopes):
    monkeypatch.setattr(estimates, "edge_slopes", lambda *given, **named: -real(*given, **named))


# Each fault, and some runs whose rows it must change. Without those, a fault that had stopped reaching a kind
# of run would look as if it were caught there.
AUDITS = {"audit of nodes", "audit of edges"}
FAULTS = {
    double_the_means: AUDITS | {"sweep by the mean", "search to a size"},
    take_the_wrong_pool: AUDITS | {"sweep by the mean", "search to a size"},
    reverse_the_pairs: AUDITS | {"sweep by resampling", "search until faithful", "curve"},
    drop_a_member_of_the_models_knockout: AUDITS | {"search until complete", "search of edges to a size"},
    ignore_the_circuits_knockout_of_nodes: {"audit of nodes", "audit of neurons", "search until complete"},
    ignore_the_circuits_knockout_of_edges: {"audit of edges", "search of edges until complete"},
    always_zero_the_circuits_knockout: {"audit of nodes", "audit of neurons", "search until complete"},
    shift_every_head: AUDITS | {"sweep of paths", "sweep of edges", "search until faithful", "curve"},
    shift_every_position: AUDITS | {"sweep of paths", "sweep of edges", "search until faithful", "curve"},
    misplace_s2: AUDITS | {"sweep of paths", "sweep of edges", "search until faithful", "curve"},
    misderive_the_gelu: {"estimates of nodes", "estimates of edges"},
    negate_the_edges_estimates: {"estimates of edges"},
}
