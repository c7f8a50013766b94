"""The loop that runs a plan backward: its steps reversed, with each gather turned into a scatter.

Gradients are taken only for own rows, since a shared row would sum the gradients of several passes. If a cell
has an own row, the later cells of its prompt must too, because its gradient comes back through them.
"""

from collections.abc import Collection, Iterator

import numpy as np

from gpt2np.model.assign import by_unit, d_assign
from gpt2np.model.execution import Execution
from gpt2np.model.finite import without_overflow_warnings
from gpt2np.model.steps import Call, Step


def backward(run: Execution, seed: np.ndarray, wanted: Collection[Step]) -> Iterator[tuple[Step, np.ndarray]]:
    """Yield the gradient at each wanted step, last step first. `seed` is the gradient at the plan's end."""
    plan = run.plan
    on_the_way = set(wanted)
    for step in plan.steps:
        if not on_the_way.isdisjoint(step.inputs):
            on_the_way.add(step)

    gradients = {plan.last: seed}
    sums: dict[Step, np.ndarray] = {}  # gradients that ops add to in place (see Op.adds_up), for all rows
    for step in reversed(plan.steps):
        if step in sums:
            added = sums.pop(step)[: plan.steps[step].own_rows]
            gradients[step] = gradients[step] + added if step in gradients else added
        if step not in gradients:
            continue
        gradient = gradients.pop(step)
        if step in wanted:
            yield step, gradient
        if on_the_way.isdisjoint(step.inputs):
            continue
        for number, part in enumerate(_derivative(run, step, gradient, sums)):
            earlier = step.inputs[number]
            if part is None or earlier not in on_the_way:
                continue
            part = _scatter(part, run, step, number)
            if earlier in gradients:
                gradients[earlier] = gradients[earlier] + part  # not in place: steps may share one array
            else:
                gradients[earlier] = part


@without_overflow_warnings
def _derivative(
    run: Execution, step: Step, gradient: np.ndarray, sums: dict[Step, np.ndarray]
) -> tuple[np.ndarray | None, ...]:
    planned = run.plan.steps[step]
    if not isinstance(step, Call):
        passed = gradient.copy() if planned.edits else gradient
        d_assign(by_unit(passed, planned.units), planned.edits)
        return (passed,)
    assert step.op.derivative is not None
    arrays = run.tape.pop(step)
    for number in range(step.n_gathered):
        arrays[number] = arrays[number][: len(gradient)]
    for number in range(step.n_gathered, len(arrays)) if step.op.adds_up else ():
        if step.inputs[number] not in sums:
            sums[step.inputs[number]] = np.zeros(arrays[number].shape, np.float32)
        arrays[number] = sums[step.inputs[number]]
    if step.op.laid_out:
        return step.op.derivative(gradient, *arrays, *step.constants, layout=planned.layout)
    return step.op.derivative(gradient, *arrays, *step.constants)


def _scatter(part: np.ndarray, run: Execution, step: Step, number: int) -> np.ndarray:
    """An input's gradient, moved from the rows of the step that read it to the input's own rows."""
    reads = run.plan.steps[step].reads
    own_rows = run.plan.steps[step.inputs[number]].own_rows
    if number >= len(reads) or len(part) == own_rows:  # it was passed whole, or each own row was read
        return part[:own_rows]
    total = np.zeros((own_rows, *part.shape[1:]), np.float32)
    rows = reads[number]
    if isinstance(rows, slice):
        total[rows.start : rows.start + len(part)] = part
    else:
        total[rows[: len(part)]] = part
    return total
