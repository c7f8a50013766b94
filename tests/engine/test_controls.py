"""The study's controls, and those of edges, fail when the code under them is broken."""

from dataclasses import replace

import numpy as np
import pytest

from gpt2np import Scorer, audit, parse_nodes, parse_scope
from gpt2np.engine import edits, means, slots
from gpt2np.engine.controls import Controls
from gpt2np.engine.edges import passes as edge_passes
from gpt2np.engine.edges import trace as edge_trace
from gpt2np.model import assign, edge_ops, plan
from tests.engine.test_edge_passes import POSITIONS, random_edges
from tests.tiny import RECORDS

REPLACEMENTS = ("zero", "mean", "resample")
ROUTES = {f"second route, {source}" for source in REPLACEMENTS}
EMPTY, OWN, UNCHANGED = (
    "empty intervention",
    "scope replaced by its own values",
    "slices that were not replaced",
)


def failed(model, prompts, scope, circuit):
    controls = Controls(scope, circuit, REPLACEMENTS, frozenset(range(4)))
    records = Scorer(model, prompts).score(controls.conditions, controls=controls).controls
    assert len(records) > len(REPLACEMENTS)
    return {record["name"] for record in records if not record["holds"]}


def failed_on_nodes(model, prompts):
    scope = parse_scope("L0H0 L0H1 L1H0@S2..END L1H2 L1H3@S2.. L2H*@END MLP1@END", model.config).nodes
    return failed(model, prompts, scope, parse_nodes("L0H1@S2 L2H0@END"))


def shift_every_head(monkeypatch, footprint=edits.footprint):
    def shifted(nodes):
        return footprint(tuple(n._replace(head=(n.head + 1) % 4) if n.site == "z" else n for n in nodes))

    monkeypatch.setattr(edits, "footprint", shifted)


def shift_every_position(monkeypatch, at=slots.Slots.at):
    monkeypatch.setattr(slots.Slots, "at", lambda self, position: np.roll(at(self, position), -1))


def ignore_the_masks(monkeypatch, assignment=plan.Swap.assignment):
    monkeypatch.setattr(
        plan.Swap, "assignment", lambda self: assignment(replace(self, mask=self.mask * 0 - 1))
    )


def write_garbage(monkeypatch, real=assign.assign):
    def garbage(live, edits):
        real(live, edits)
        live[:1, 0] += 0.01

    monkeypatch.setattr(assign, "assign", garbage)


def assign_nothing(monkeypatch):
    monkeypatch.setattr(assign, "assign", lambda live, edits: None)


def take_other_donor_rows(monkeypatch, real=assign.assign):
    def rolled(live, edits):
        real(live, [replace(e, source_rows=e.source_rows[::-1]) for e in edits])

    monkeypatch.setattr(assign, "assign", rolled)


def take_the_mean_of_the_token_before(monkeypatch, donor=means.Means.donor):
    def shifted(self, found):
        are_pairs = self.origins[0] == "its own pass"
        return donor(self if are_pairs else replace(self, rows=[rows - 1 for rows in self.rows]), found)

    monkeypatch.setattr(means.Means, "donor", shifted)


def test_the_controls_hold_on_sound_code(tiny, prompts):
    several = [replace(prompt, answers=((1, 2, 3),)) for prompt in prompts]
    assert failed_on_nodes(tiny, prompts) == failed_on_nodes(tiny, several) == set()


@pytest.mark.parametrize(
    ("fault", "controls"),
    [
        (shift_every_head, {OWN, *ROUTES}),
        (shift_every_position, {OWN, *ROUTES}),
        (ignore_the_masks, {EMPTY, *ROUTES}),
        (write_garbage, {EMPTY, OWN, UNCHANGED}),
        (assign_nothing, {OWN, *ROUTES}),
        (take_other_donor_rows, {OWN, "second route, mean", "second route, resample"}),
        (take_the_mean_of_the_token_before, {"second route, mean"}),
    ],
)
def test_a_fault_in_the_patching_of_nodes_fails_its_controls(tiny, prompts, monkeypatch, fault, controls):
    fault(monkeypatch)
    assert failed_on_nodes(tiny, prompts) >= controls


def swap_q_and_k(monkeypatch, ends_at=edge_trace.ends_at):
    other = {"q_in": "k_in", "k_in": "q_in"}
    monkeypatch.setattr(
        edge_trace,
        "ends_at",
        lambda place, graph: ends_at(place._replace(site=other.get(place.site, place.site)), graph),
    )


def shift_every_edge(monkeypatch, kept_edges=edge_passes.kept_edges):
    monkeypatch.setattr(edge_passes, "kept_edges", lambda *given: np.roll(kept_edges(*given), 1, axis=2))


def project_through_other_heads(monkeypatch, by_head=edge_ops._by_head):
    monkeypatch.setattr(edge_ops, "_by_head", lambda *given: by_head(*given)[::-1])


@pytest.mark.parametrize(
    ("fault", "replacements"),
    [
        (lambda monkeypatch: None, set()),
        (swap_q_and_k, REPLACEMENTS),
        (shift_every_edge, REPLACEMENTS),
        (shift_every_position, REPLACEMENTS),
        (project_through_other_heads, REPLACEMENTS),
        (take_the_mean_of_the_token_before, {"mean"}),
    ],
)
def test_a_fault_in_the_patching_of_edges_fails_against_the_reference(tiny, monkeypatch, fault, replacements):
    fault(monkeypatch)
    result = audit(tiny, RECORDS[:4], random_edges(0, 0.2, POSITIONS), tests="faithfulness")
    failures = {record["name"] for record in result.summary["controls"] if not record["holds"]}
    assert {each for each in REPLACEMENTS if f"knockouts of the model, {each}" in failures} == set(
        replacements
    )
