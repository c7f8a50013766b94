"""One plan, run a few rows at a time, for tokens that are not known until the rows before them have run.

Attention reads earlier rows' keys and values, so those are kept from round to round, and nothing else is.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpt2np.model.assign import Assignment, assign
from gpt2np.model.execution import Execution
from gpt2np.model.layout import Layout, index_or_slice
from gpt2np.model.plan import Plan, StepPlan
from gpt2np.model.steps import Call, Given, Step

QUERIES_TOGETHER = 4  # own rows of one round belong to different prompts, so they share few keys


class Rounds:
    """Call `shared` for the prompts, and then `own` once for each new token.

    A shared row must not depend on an own row, nor an own row on any row of a later round.
    """

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        calls = [step for step in plan.steps if isinstance(step, Call)]
        self.read_whole = {earlier for call in calls for earlier in call.inputs[call.n_gathered :]}
        self.past: dict[Step, np.ndarray] = {}

    def shared(self) -> np.ndarray:
        """Run all the shared rows, and return their final streams."""
        spans = {step: slice(planned.own_rows, planned.rows) for step, planned in self.plan.steps.items()}
        return _Round(self, spans, cuts=()).final()

    def own(self, rows: slice) -> np.ndarray:
        """Run one round's own rows, and return their final streams."""
        cuts = tuple(range(QUERIES_TOGETHER, rows.stop - rows.start, QUERIES_TOGETHER))
        return _Round(self, dict.fromkeys(self.plan.steps, rows), cuts).final()


class _Round(Execution):
    def __init__(self, rounds: Rounds, spans: dict[Step, slice], cuts: tuple[int, ...]) -> None:
        self.rounds, self.spans = rounds, spans
        steps = {step: _narrowed(step, planned, spans, cuts) for step, planned in rounds.plan.steps.items()}
        super().__init__(replace(rounds.plan, steps=steps), assigner=_assign_from_a_copy)

    def _compute(self, step: Step) -> np.ndarray:
        rows = super()._compute(step)
        if step not in self.rounds.read_whole:
            return rows
        past = self.rounds.past
        if step not in past:
            past[step] = np.empty((self.rounds.plan.steps[step].rows, *rows.shape[1:]), np.float32)
        past[step][self.spans[step]] = rows
        return past[step]


def _narrowed(step: Step, planned: StepPlan, spans: dict[Step, slice], cuts: tuple[int, ...]) -> StepPlan:
    """A step's plan for a span of its rows, where each gathered input has only its own span."""
    span, layout = spans[step], planned.layout
    starts = [0] if isinstance(step, Given) else [spans[earlier].start for earlier in step.inputs]
    reads = [_within(read, span, start) for read, start in zip(planned.reads, starts, strict=False)]
    if layout.context:
        layout = Layout(cuts, layout.index, replace(layout.context, tip=layout.context.tip[span]))
    edits = [_edit_within(edit, span) for edit in planned.edits]
    return StepPlan(span.stop - span.start, 0, reads, layout, edits, planned.units)


def _edit_within(edit: Assignment, span: slice) -> Assignment:
    edit = edit.only((span.start <= edit.rows) & (edit.rows < span.stop))
    source = edit.source_rows - span.start if edit.table is None else edit.source_rows
    return replace(edit, rows=edit.rows - span.start, source_rows=source)


def _within(read: np.ndarray | slice, span: slice, start: int) -> np.ndarray | slice:
    if isinstance(read, slice):
        return slice(read.start + span.start - start, read.start + span.stop - start)
    return index_or_slice(np.maximum(read[span] - start, -1))


def _assign_from_a_copy(live: np.ndarray, edits: Sequence[Assignment]) -> None:
    """Own rows are edited in place, but a donor must give its value from before the edits. So copy first."""
    if edits:
        computed = live.copy()
        assign(live, [replace(edit, table=computed) if edit.table is None else edit for edit in edits])
