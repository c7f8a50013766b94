"""Arrays that have not been computed yet. An op that is given one records a step instead of computing."""

import functools
import itertools
import weakref
from collections.abc import Callable, Container
from dataclasses import dataclass
from typing import Any, TypeGuard

import numpy as np

from gpt2np.families.weights import Array
from gpt2np.sites import Place

_clock = itertools.count()


@dataclass(frozen=True, eq=False)
class Op:
    """`compute(*arrays, *constants)`, and `derivative(gradient, *arrays, *constants)` for each array."""

    compute: Callable[..., np.ndarray]
    derivative: Callable[..., tuple[np.ndarray | None, ...]] | None = None
    linear: bool = False  # the derivative reads only the arrays' shapes, so they need not be kept for it
    laid_out: bool = False  # `compute` and `derivative` both take the plan's `layout`
    # An input is usually gathered: its rows are copied out to line up with the output's. If this is set, only
    # that many inputs are. The rest, such as keys and values, are passed whole, and the layout indexes them.
    gathered: int | None = None
    # In place of each input that is passed whole, the derivative is given that input's gradient to add to.
    adds_up: bool = False
    causal: bool = False  # a row reads the whole inputs at its own token and at every earlier token

    def __call__(self, *arguments: Any) -> Array:
        inputs = tuple(argument for argument in arguments if isinstance(argument, Step))
        if not inputs:
            return self.compute(*arguments)
        # The same call twice is one step.
        calls = inputs[0].calls
        key = (self, *map(id, arguments))
        call = calls[key]() if key in calls else None
        if call is None:
            call = Call(self, inputs, arguments[len(inputs) :])
            calls[key] = weakref.ref(call)
        return call


def op(derivative: Callable | None = None, **traits: Any) -> Callable[[Callable], Op]:
    return functools.partial(Op, derivative=derivative, **traits)


class Step:
    def __init__(self, *inputs: Step) -> None:
        self.inputs = inputs
        self.order = next(_clock)
        # Weak, so that steps form no cycle, and the tables that they hold are freed with them.
        self.calls: dict[tuple, weakref.ref[Call]] = {}

    def __add__(self, other: Step) -> Step:
        return _add(self, other)

    def __sub__(self, other: Step) -> Step:
        return _subtract(self, other)


class Given(Step):
    """An integer for each cell, such as its token."""

    def __init__(self, of_cell: np.ndarray) -> None:
        super().__init__()
        self.of_cell = of_cell


class Call(Step):
    def __init__(self, op: Op, inputs: tuple[Step, ...], constants: tuple) -> None:
        super().__init__(*inputs)
        self.op, self.constants = op, constants
        self.n_gathered = len(inputs) if op.gathered is None else op.gathered
        self.unread: dict[int, np.ndarray] = {}  # by input passed whole, bool [cell]: the cell never reads it


class Stop(Step):
    """An open site: its input, once the edits have been assigned into it."""

    def __init__(self, place: Place, computed: Step) -> None:
        super().__init__(computed)
        self.place = place


_add = Op(np.add, lambda gradient, a, b: (gradient, gradient), linear=True)
_subtract = Op(np.subtract, lambda gradient, a, b: (gradient, -gradient), linear=True)


def made_by(x: Array, op: Op) -> TypeGuard[Call]:
    return isinstance(x, Call) and x.op is op


def in_order(last: Step, done: Container[Step] = ()) -> list[Step]:
    """The steps that are still needed to compute `last`, in the order in which they were recorded."""
    found = [] if last in done else [last]
    seen = set(found)
    for step in found:  # grows as it goes
        for earlier in step.inputs:
            if earlier not in seen and earlier not in done:
                seen.add(earlier)
                found.append(earlier)
    return sorted(found, key=lambda step: step.order)


def stops_up_to(last: Step) -> list[Stop]:
    return [step for step in in_order(last) if isinstance(step, Stop)]
