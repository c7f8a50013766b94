"""Conditions on nodes: cutting them into tasks, and planning, running and scoring one task."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import cycle

import numpy as np

from gpt2np.engine.edges.trace import SENDERS
from gpt2np.engine.edits import CORRUPT, Condition, with_sources
from gpt2np.engine.nodes.controls import ControlLanes
from gpt2np.engine.nodes.grid import Grid
from gpt2np.engine.readout.scores import PassScores
from gpt2np.engine.slots import Slots, slot_count
from gpt2np.engine.task import CONTROL_ERRORS, Gathered, PassesTask, Piece
from gpt2np.engine.workers import Arrays
from gpt2np.model.chunks import chunk_count, split_evenly
from gpt2np.model.execution import Execution
from gpt2np.model.gpt2 import GPT2
from gpt2np.model.plan import Cells, Plan
from gpt2np.model.planner import make_plan
from gpt2np.model.run import Run
from gpt2np.model.tracing import trace
from gpt2np.sites import Place

CELL_BUDGET = 150_000  # cells planned at once; each takes about 300 bytes
PROBE_CELLS, PROBE_CONDITIONS = 6_000, 61
LONG_PROMPT = 384  # beyond this the budgets grow, so that a task still holds several passes
SLACK = 1.5  # the estimate can be far out where prompts differ; a task this far over a budget is halved


@dataclass(frozen=True)
class NodeTask(PassesTask):
    @property
    def reads_prefixes(self) -> bool:
        positions = {position for edit in self.edits for position in edit.positions}
        return bool(positions) and None not in positions and self.controls is None

    @property
    def reads_pairs(self) -> bool:
        """Where whole prompts are edited, a lane for the pair costs little, and shares its first tokens."""
        resamples = any(edit.source == CORRUPT for edit in self.edits)
        return resamples and self.reads_prefixes and self.edited_sites <= {*SENDERS}

    def run(self, model: GPT2) -> Arrays:
        whole = Piece(list(range(len(self.prompts))), list(range(len(self.conditions))))
        halves = self._split(whole, 2)
        if len(halves) == 1:
            return _Passes(self, model).score()
        slack = SLACK * self._stretch(whole)
        if self._cells(whole) <= slack * CELL_BUDGET:
            passes = _Passes(self, model)
            if passes.shared_rows <= slack * self.row_budget:
                return passes.score()
            del passes  # frees its plan before the halves make theirs
        gathered = Gathered(len(self.conditions), len(self.prompts))
        for half in halves:
            gathered.add(half, self.part(half).run(model))
        return gathered.arrays

    def cut(self, model: GPT2) -> list[Piece]:
        """Pieces that fit the budgets, the largest first, so that the workers finish together."""
        whole = self.whole()
        rows = self._estimate_rows(whole, model)
        budget = self._stretch(whole) * min(self.row_budget, CELL_BUDGET * rows / self._cells(whole))
        count = chunk_count(rows, budget)
        # Each piece of a single prompt repeats that prompt's unedited pass, so a small job stays whole.
        if len(self.prompts) == 1 and rows <= min(budget, 8 * slot_count(self.prompts[0])):
            count = 1
        return sorted(self._split(whole, count), key=self._cells, reverse=True)

    def _estimate_rows(self, whole: Piece, model: GPT2) -> float:
        """Plan a few prompts under a few conditions, and scale up."""
        parts = self._split(whole, min(math.ceil(self._cells(whole) / PROBE_CELLS), len(whole.samples)))
        probe = parts[len(parts) // 2]

        def rows(conditions: list[int]) -> int:
            task = self.part(Piece(probe.samples, conditions))
            return _Passes(replace(task, controls=None), model).shared_rows

        few = probe.conditions[:: math.ceil(len(probe.conditions) / PROBE_CONDITIONS)]
        estimate: float = rows(few)
        if len(few) < len(probe.conditions):  # the rows of the first two are mostly shared by all the rest
            per_condition = (estimate - rows(few[:2])) / (len(few) - 2)
            estimate += per_condition * (len(probe.conditions) - len(few))
        return estimate * self._cells(whole) / self._cells(probe)

    def _lengths(self, part: Piece) -> list[int]:
        return [slot_count(self.prompts[sample]) for sample in part.samples]

    def _stretch(self, part: Piece) -> float:
        return max(1, max(self._lengths(part)) / LONG_PROMPT)

    def _cells(self, part: Piece) -> int:
        lanes = with_sources(self.conditions[index] for index in part.conditions)
        return len(lanes) * sum(self._lengths(part))

    def _split(self, part: Piece, count: int) -> list[Piece]:
        """Split by prompts if there are enough, since the conditions of one prompt share the most rows."""
        lengths = self._lengths(part)
        if count <= len(lengths):
            # A prompt costs its tokens once, and about one row for each condition.
            costs = [length + min(len(part.conditions), 16) for length in lengths]
            return [Piece(part.samples[run], part.conditions) for run in split_evenly(costs, count)]
        parts = []
        for sample, length in zip(part.samples, lengths, strict=True):
            its_count = min(math.ceil(count * length / sum(lengths)), len(part.conditions))
            parts += [Piece([sample], hand) for hand in _deal(part.conditions, its_count)]
        return parts


def _deal(conditions: list[int], count: int) -> list[list[int]]:
    """Deal conditions to hands 0, 1, 2, 2, 1, 0, ..., which evens out costs that rise, fall or alternate."""
    hands: list[list[int]] = [[] for _ in range(count)]
    for condition, hand in zip(conditions, cycle([*hands, *reversed(hands)])):
        hand.append(condition)
    return hands


class _Passes:
    """A task with its plan, ready to run.

    The readout has the scored conditions first. In the study, it then has the circuit under each replacement,
    and last the controls' lanes, whose second route is compared with that circuit.
    """

    def __init__(self, task: NodeTask, model: GPT2) -> None:
        self.task, self.model, self.slots = task, model, Slots(task.prompts)
        self.read = task.readout.slots_read(self.slots)
        self.controls = task.controls and ControlLanes(task.controls, model, self.slots, task.means)
        self.scored = task.scored
        self.plan = self._plan_with(self.controls) if self.controls else self._plan()

    def _plan(self) -> Plan:
        grid = self._grid(self.scored)
        cells = self._cells(grid, [grid.lane_of[condition] for condition in self.scored])
        return make_plan(trace(self.model.weights, cells, grid.places), cells, grid.swaps)

    def _plan_with(self, controls: ControlLanes) -> Plan:
        """The controls take the last lanes, in rows of their own."""
        wanted = [*self.scored, *controls.controls.conditions]
        grid = self._grid(wanted, apart=controls.conditions)
        theirs = range(len(grid.conditions) - len(controls.conditions), len(grid.conditions))
        own = np.zeros(grid.lanes.cell.shape, bool)
        own[theirs] = controls.own
        lanes_read = [grid.lane_of[condition] for condition in wanted] + list(theirs)
        cells = replace(self._cells(grid, lanes_read, own), cuts=controls.cuts)
        opened: set[str | Place] = {*grid.places, *controls.sites}
        return make_plan(trace(self.model.weights, cells, opened), cells, grid.swaps)

    def _grid(self, conditions: Sequence[Condition], apart: Sequence[Condition] = ()) -> Grid:
        tables = self.task.tables(self.model, self.slots)
        grid = Grid(self.slots, conditions, tables, self.model.config, apart)
        if self.task.prefixes:
            grid.skip_prefixes(self.task.prefixes.donor(self.slots))
        return grid

    def _cells(self, grid: Grid, lanes_read: list[int], own: np.ndarray | None = None) -> Cells:
        readout = grid.lanes.cell[lanes_read][:, self.read]
        return replace(grid.lanes.cells(self.read, own), readout=readout.ravel())

    @property
    def shared_rows(self) -> int:
        return self.plan.peak_rows - self.plan.steps[self.plan.last].own_rows

    def score(self) -> Arrays:
        task, controls, weights = self.task, self.controls, self.model.weights
        execution = Execution(self.plan, assigner=controls.assign_and_compare if controls else None)
        if controls:
            controls.drive(Run(weights, execution))
        final = execution.final()
        rows = self.plan.readout.reshape(-1, len(self.read))

        sides = np.array([condition.corrupt for condition in self.scored], np.int64)
        scores = PassScores(task.readout, weights, self.slots, final, rows[: len(self.scored)], sides)
        outcome = task.outcome(scores, self.plan.flops())
        if controls:
            streams = final[rows[len(self.scored) :, controls.own[self.read]]]
            planned, by_hand = np.split(streams, [len(controls.controls.conditions)])
            outcome[CONTROL_ERRORS] = controls.errors(by_hand, planned)
        return outcome
