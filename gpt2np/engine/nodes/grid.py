"""Conditions on nodes, as the swaps that the planner takes."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gpt2np.checkpoint.config import Config
from gpt2np.engine.donors import Donor
from gpt2np.engine.edits import Condition, Edit, Source, with_sources
from gpt2np.engine.key_axis import by_weight
from gpt2np.engine.recorded import attended
from gpt2np.engine.slots import Classes, Lanes, Slots, distinct_rows
from gpt2np.engine.steering import Steering
from gpt2np.model.assign import How
from gpt2np.model.plan import Swap
from gpt2np.prompts.positions import END
from gpt2np.sites import Place, units_at

_AN_ARRAY = 0  # in place of a source's number


def replaced(edit: Edit, classes: Classes, config: Config) -> dict[str, np.ndarray]:
    """For each site, what an edit replaces: bool [layer, class, unit].

    A pattern has a unit for each head and each class of keys.
    """
    masks: dict[str, np.ndarray] = {}
    for found, is_replaced in zip(edit.footprints, (True, False), strict=True):
        for (site, position, keys), (layers, units) in found.items():
            count = units_at(site, config)
            if site == "pattern":
                count *= classes.count
                units = units * classes.count + classes.at[keys][:, None, None]
            if site not in masks:
                masks[site] = np.zeros((config.n_layer, classes.count, count), bool)
            masks[site][layers, classes.at[position][:, None], units] = is_replaced
    return masks


class _Steered(NamedTuple):
    """An edit by a caller's array, or within a subspace. Such edits can overlap, so their order is kept."""

    lane: int
    edit: Edit
    number: int  # of its source
    mask: np.ndarray  # bool [layer, class, unit], less what later edits replace


class Grid:
    """Gives each condition a lane, and says through `swaps` what every cell is replaced with.

    A condition that another takes values from, such as the corrupt run, also gets a lane, unless `donors`
    already has its values. The conditions in `apart` take the last lanes, one each even if they are equal.
    Those are for gradients, caches and controls, and are never used as a source.
    """

    def __init__(
        self,
        slots: Slots,
        conditions: Sequence[Condition],
        donors: Mapping[Source, Donor],
        config: Config,
        apart: Sequence[Condition] = (),
    ) -> None:
        self.config = config
        sources = (edit.source for condition in apart for edit in condition.edits)
        in_lanes = [source for source in sources if isinstance(source, Condition) and source not in donors]
        shared = with_sources([*conditions, *in_lanes], donors)
        self.conditions = [*shared, *apart]
        self.lane_of = {condition: lane for lane, condition in enumerate(shared)}
        self.lanes = Lanes(slots, [condition.corrupt for condition in self.conditions])
        self.classes = slots.classes(
            position
            for condition in self.conditions
            for edit in condition.edits
            for position in edit.positions
        )

        # Each source of replacements has a number, and 0 means none. The tables come first. The next number
        # stands for the first other lane that a lane takes values from, the next for the second, and so on.
        self._tables = dict(enumerate(donors.values(), 1))
        self._other_lane: dict[int, np.ndarray] = {}  # by number, [lane]
        self._source: dict[str, np.ndarray] = {}  # by site, the number in [layer, lane, class, unit]
        self._steered: dict[str, list[_Steered]] = {}  # by site, in each lane's order
        self._prefix: dict[Place, list[Swap]] = {}
        self.places: set[Place] = set()  # where anything is edited
        for lane, condition in enumerate(self.conditions):
            self._add_lane(lane, condition, list(donors))
        self._source_cells = {
            number: self.lanes.by_cell(self.lanes.cell[other]) for number, other in self._other_lane.items()
        }

    def _add_lane(self, lane: int, condition: Condition, sources: list[Source]) -> None:
        """Record a condition's edits. A whole replacement cancels every earlier edit of the same unit."""
        steered: dict[str, list[_Steered]] = {}
        for edit in condition.edits:
            number = self._number_of(edit.source, lane, sources)
            for site, mask in replaced(edit, self.classes, self.config).items():
                self._open(site, mask)
                if edit.how == "replace" and edit.within is None:
                    self._source[site][:, lane][mask] = number
                    for earlier in steered.get(site, ()):
                        earlier.mask[mask] = False
                if number == _AN_ARRAY or edit.within is not None:
                    steered.setdefault(site, []).append(_Steered(lane, edit, number, mask))
        for site, found in steered.items():
            self._steered.setdefault(site, []).extend(found)

    def _number_of(self, source: Source, lane: int, sources: list[Source]) -> int:
        """A source's number for this lane. A condition that is not yet in `sources` is appended to it."""
        if isinstance(source, Steering):
            return _AN_ARRAY
        if isinstance(source, Condition) and source not in sources:
            sources.append(source)
            if len(sources) not in self._other_lane:
                self._other_lane[len(sources)] = np.zeros(len(self.conditions), np.int64)
            self._other_lane[len(sources)][lane] = self.lane_of[source]
        return 1 + sources.index(source)

    def _open(self, site: str, mask: np.ndarray) -> None:
        """Add to `places` each layer in which `mask`, a bool [layer, class, unit], edits this site."""
        if site not in self._source:
            self._source[site] = np.zeros((len(mask), len(self.conditions), *mask.shape[1:]), np.int16)
        layers = np.flatnonzero(mask.any(axis=(1, 2)))
        self.places.update(Place(layer, site) for layer in layers.tolist())

    def skip_prefixes(self, recorded: Donor, also_computed: np.ndarray | bool = False) -> None:
        """Swap in the recorded keys and values of the tokens before any edit, and before END.

        The planner then finds that no score needs those tokens' rows. `also_computed` is a bool [slot].
        """
        slots = self.lanes.slots
        positions = {at for condition in self.conditions for edit in condition.edits for at in edit.positions}
        computed = np.any([slots.at(at) for at in (END, *positions)], axis=0) | also_computed
        is_prefix = ~slots.from_first(computed) & (self.lanes.sides == 0)[:, None]
        masks = np.repeat([[False], [True]], self.config.n_head, axis=1)
        mask = self.lanes.by_cell(is_prefix.astype(np.int64))
        for place in attended(self.config):
            table = recorded(place)
            self._prefix[place] = [Swap(masks, mask, self.lanes.by_cell(table.row), table.values)]
        self.places.update(self._prefix)

    def swaps(self, place: Place) -> list[Swap]:
        swaps = list(self._prefix.get(place, ()))
        if place in self.places and place.site in self._source:
            swaps += [*self._replacements(place), *self._steerings(place)]
        if place.site == "pattern":
            return [by_weight(swap, self.lanes, self.classes) for swap in swaps if swap.mask.any()]
        return swaps

    def _masks(self, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From a bool [lane, class, unit] to its distinct masks over units, and the mask of each cell."""
        masks, mask = distinct_rows(chosen.reshape(-1, chosen.shape[2]))
        return masks, self.lanes.by_cell(mask.reshape(chosen.shape[:2])[:, self.classes.of_slot])

    def _from_source(self, number: int, chosen: np.ndarray, place: Place) -> Swap:
        if number in self._tables:
            table = self._tables[number](place)
            return Swap(*self._masks(chosen), self.lanes.by_cell(table.row), table.values)
        return Swap(*self._masks(chosen), self._source_cells[number], None)

    def _replacements(self, place: Place) -> Iterator[Swap]:
        source = self._source[place.site][place.layer]
        for number in (*self._tables, *self._other_lane):
            if (chosen := source == number).any():
                yield self._from_source(number, chosen, place)

    def _steerings(self, place: Place) -> Iterator[Swap]:
        """Swaps for each lane's first steering edit, then for each lane's second, and so on.

        At each of those stages, the lanes whose edits are of the same kind share one swap.
        """
        groups: dict[tuple[int, int, How, bool], list[_Steered]] = {}
        so_far: Counter[int] = Counter()
        for each in self._steered.get(place.site, ()):
            if each.mask[place.layer].any():
                so_far[each.lane] += 1
                kind = each.number, each.edit.how, each.edit.within is not None
                groups.setdefault((so_far[each.lane], *kind), []).append(each)
        for (_, number, how, is_partial), together in sorted(groups.items()):
            chosen = np.zeros(self._source[place.site].shape[1:], bool)
            for each in together:
                chosen[each.lane] = each.mask[place.layer]
            if number == _AN_ARRAY:
                arrays, array = self._distinct(together, lambda edit: edit.source)
                table = [steering.table_row(nodes, place, self.config) for steering, nodes in arrays]
                swap = Swap(*self._masks(chosen), array, np.stack(table), how)
            else:
                swap = self._from_source(number, chosen, place)
            yield self._within_subspaces(swap, together, place) if is_partial else swap

    def _distinct(
        self, together: Sequence[_Steered], array_of: Callable[[Edit], Any]
    ) -> tuple[list[tuple[Any, Any]], np.ndarray]:
        """The distinct pairs (array, nodes) among some edits, and the number of each cell's pair.

        Lanes with equal arrays get the same number, so the planner can let them share rows.
        """
        numbers: dict[tuple[Any, Any], int] = {}
        of_lane = np.zeros((len(self.conditions), 1), np.int64)
        for each in together:
            of_lane[each.lane] = numbers.setdefault((array_of(each.edit), each.edit.nodes), len(numbers))
        return list(numbers), self.lanes.by_cell(of_lane)

    def _within_subspaces(self, swap: Swap, together: Sequence[_Steered], place: Place) -> Swap:
        """A basis belongs to a mask, so each mask is repeated for every subspace that it is used with."""
        subspaces, subspace = self._distinct(together, lambda edit: edit.within)
        bases = [each.bases(nodes, place, self.config) for each, nodes in subspaces]
        pair_of_cell = np.where(swap.mask == 0, 0, subspace * len(swap.masks) + swap.mask)
        pairs = np.union1d([0], pair_of_cell)
        their_subspaces, their_masks = np.divmod(pairs, len(swap.masks))
        within = [bases[number] for number in their_subspaces]
        return replace(
            swap, masks=swap.masks[their_masks], mask=pairs.searchsorted(pair_of_cell), within=within
        )
