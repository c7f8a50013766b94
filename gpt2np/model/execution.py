"""The loop that runs a plan: gather each step's rows, call its op, and at a stop, assign."""

from collections import Counter
from collections.abc import Callable, Container, Sequence

import numpy as np

from gpt2np.model import assign
from gpt2np.model.finite import without_overflow_warnings
from gpt2np.model.plan import Plan, StepPlan
from gpt2np.model.steps import Call, Given, Step, in_order

Assign = Callable[[np.ndarray, Sequence[assign.Assignment]], None]


def take(array: np.ndarray, rows: np.ndarray | slice) -> np.ndarray:
    # The planner writes -1 for a row that is about to be replaced whole, so any value will do there. If all
    # of a step's rows are like that, its input may have no row to take.
    if len(array) == 0 and not isinstance(rows, slice):
        return np.zeros((len(rows), *array.shape[1:]), array.dtype)
    return array[rows]


class Execution:
    """One run of a plan. An array is freed after its last use, unless its step is one to `keep`."""

    def __init__(
        self,
        plan: Plan,
        keep: Container[Step] = (),
        for_gradients: bool = False,
        assigner: Assign | None = None,
    ) -> None:
        self.plan, self.keep, self.for_gradients = plan, keep, for_gradients
        self.assign = assigner or assign.assign
        self.values: dict[Step, np.ndarray] = {}
        self.tape: dict[Step, list[np.ndarray]] = {}  # for gradients: the arrays that each op was given
        self.done: set[Step] = set()
        self.was_read: set[Step] = set()
        self._readers = Counter(earlier for step in plan.steps for earlier in step.inputs)

    @without_overflow_warnings
    def value(self, wanted: Step) -> np.ndarray:
        """Run just the steps that `wanted` needs. The caller may write to the result until it is read."""
        for step in in_order(wanted, self.done):
            self.values[step] = self._compute(step)
            self.done.add(step)
            for earlier in step.inputs:
                self.was_read.add(earlier)
                self._readers[earlier] -= 1
                if self._readers[earlier] == 0 and earlier not in self.keep:
                    del self.values[earlier]
        return self.values[wanted]

    def final(self) -> np.ndarray:
        return self.value(self.plan.last)

    def _compute(self, step: Step) -> np.ndarray:
        planned = self.plan.steps[step]
        if isinstance(step, Given):
            return step.of_cell[planned.reads[0]]
        arrays = [self.values[earlier] for earlier in step.inputs]
        for number, rows in enumerate(planned.reads):
            arrays[number] = take(arrays[number], rows)
        if isinstance(step, Call):
            return self._call(step, arrays, planned)
        return self._stop(step, arrays[0], planned)

    def _call(self, step: Call, arrays: list[np.ndarray], planned: StepPlan) -> np.ndarray:
        if self.for_gradients and step.op.linear:
            self.tape[step] = [_shape_alone(array) for array in arrays]
        elif self.for_gradients:
            self.tape[step] = arrays
        if step.op.laid_out:
            return step.op.compute(*arrays, *step.constants, layout=planned.layout)
        return step.op.compute(*arrays, *step.constants)

    def _stop(self, step: Step, live: np.ndarray, planned: StepPlan) -> np.ndarray:
        is_written = bool(planned.edits) or not self.for_gradients  # a cursor's caller may assign too
        if is_written and self._is_shared(step.inputs[0]):
            live = live.copy()
        self.assign(assign.by_unit(live, planned.units), planned.edits)
        return live

    def _is_shared(self, step: Step) -> bool:
        """Whether a step's array has another reader, in which case a stop must edit a copy."""
        return self._readers[step] > 1 or step in self.was_read or step in self.keep


def _shape_alone(array: np.ndarray) -> np.ndarray:
    """A stand-in of the same shape that takes no memory. Arrays of indices are kept as they are."""
    return np.broadcast_to(np.float32(0), array.shape) if array.dtype == np.float32 else array
