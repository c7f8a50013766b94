"""Donors whose values are known before the edited pass begins: zeros, or an earlier, unedited pass."""

from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

import numpy as np

from gpt2np.checkpoint.config import Config
from gpt2np.engine.slots import Lanes, Slots
from gpt2np.model.assign import by_unit
from gpt2np.model.execution import Execution
from gpt2np.model.gpt2 import GPT2
from gpt2np.model.planner import make_plan
from gpt2np.model.steps import stops_up_to
from gpt2np.model.tracing import trace
from gpt2np.sites import Place, units_at


class SlotValues(NamedTuple):
    """A site's value at each slot, as a table whose rows the slots may share."""

    values: np.ndarray  # [row, unit, width]; a width of 1 broadcasts
    row: np.ndarray  # [slot]

    def at(self, slots: np.ndarray) -> np.ndarray:
        return self.values[self.row[slots]]

    def of(self, slots: np.ndarray) -> SlotValues:
        return SlotValues(self.values, self.row[slots])


Donor = Callable[[Place], SlotValues]


def zeros(slots: Slots, config: Config) -> Donor:
    first = np.zeros(len(slots), np.int64)
    return lambda place: SlotValues(np.zeros((1, units_at(place.site, config), 1), np.float32), first)


class UneditedPass:
    """Records some sites in the unedited pass over the prompts, or over their `corrupt` pairs.

    Only the values that the final stream at the `read` slots depends on are computed.
    """

    def __init__(
        self,
        model: GPT2,
        slots: Slots,
        sites: Collection[str | Place],
        read: np.ndarray,
        corrupt: bool = False,
    ) -> None:
        self.config = model.config
        cells = Lanes(slots, [corrupt]).cells(read)
        last = trace(model.weights, cells, sites)
        self.plan = make_plan(last, cells, locate=set(stops_up_to(last)))

    def tables(self) -> Iterator[tuple[Place, SlotValues]]:
        """Each place's values, in the order of the pass. The pass advances as the caller iterates."""
        execution = Execution(self.plan)
        for place, stop in self.plan.stops.items():
            values = by_unit(execution.value(stop), units_at(place.site, self.config))
            yield place, SlotValues(values, self.plan.row_of_cell[stop])

    def donor(self) -> Donor:
        return dict(self.tables()).__getitem__


def unedited_final(model: GPT2, slots: Slots, read: np.ndarray) -> SlotValues:
    """The model's own final stream at the `read` slots, which KL is measured from."""
    return UneditedPass(model, slots, ["final"], read).donor()(Place(model.config.n_layer, "final"))
