"""The controls of the study's protocol, in rows that share nothing.

They are extra lanes in the task of the scored passes, so the tokens before the scope are computed once.

    PLAIN           the unedited model, which the next two lanes must equal exactly
    EMPTY           an assignment whose mask is empty
    OWN_VALUES      the scope set to zero, and then assigned the values that it had
    FIRST_ROUTE...  for each replacement, the circuit by a second route

EMPTY and OWN_VALUES test the masks and the assignment that every scored pass uses. The second route uses
neither: it works out its masks and donors here, from the nodes and the prompts.
"""

from collections.abc import Sequence

import numpy as np

from gpt2np.circuits.nodes import Nodes
from gpt2np.engine.controls import Controls, largest_logit_gaps
from gpt2np.engine.edits import CLEAN, CORRUPT, Edit
from gpt2np.engine.means import Means
from gpt2np.engine.nodes import grid
from gpt2np.engine.slots import Slots, distinct_rows
from gpt2np.model import assign
from gpt2np.model.gpt2 import GPT2
from gpt2np.model.plan import Swap
from gpt2np.model.run import Run
from gpt2np.prompts.positions import Position
from gpt2np.sites import Place, units_at

PLAIN, EMPTY, OWN_VALUES, FIRST_ROUTE = range(4)  # lanes


class ControlLanes:
    """The controls of one task. Each lane has own rows from the first token in scope to the prompt's end."""

    def __init__(self, controls: Controls, model: GPT2, slots: Slots, means: Means | None) -> None:
        self.controls, self.model, self.slots, self.means = controls, model, slots, means
        self.conditions = [CLEAN] * (FIRST_ROUTE + len(controls.replacements))
        if "resample" in controls.replacements:
            self.conditions.append(CORRUPT)
        self.stray_change = 0.0

        self.cells: list[tuple[int, int]] = []  # for each own row, its prompt and its token's index
        self.own = np.zeros(len(slots), bool)
        positions = {node.position for node in controls.scope}
        for sample in sorted(controls.samples):
            prompt = slots.prompts[sample]
            first = min(prompt.span(position).start for position in positions)
            indices = range(first, len(prompt.tokens) + len(slots.stems[sample]))
            self.cells += [(sample, index) for index in indices]
            self.own[slots.ends[sample] + 1 - len(prompt.tokens) + np.array(indices)] = True
        self.in_scope, in_circuit = self._masks_by_hand(controls.scope), self._masks_by_hand(controls.circuit)
        self.outside_circuit = {
            site: mask & ~in_circuit.get(site, np.False_) for site, mask in self.in_scope.items()
        }

        classes = slots.classes(positions)
        planned = grid.replaced(Edit(controls.scope, "zero"), classes, model.config)
        self.planned_scope = {site: mask[:, classes.of_slot[self.own]] for site, mask in planned.items()}

    @property
    def sites(self) -> list[str]:
        return [*self.in_scope, "attn_out"]

    @property
    def cuts(self) -> tuple[int, ...]:
        """PLAIN, EMPTY and OWN_VALUES are each multiplied alone, in equal shapes, so they round alike."""
        return tuple(len(self.cells) * (lane + 1) for lane in range(FIRST_ROUTE))

    def _masks_by_hand(self, nodes: Nodes) -> dict[str, np.ndarray]:
        """By site, bool [layer, own row, unit]."""
        config, prompts, stems = self.model.config, self.slots.prompts, self.slots.stems
        rows: dict[Position | None, np.ndarray] = {None: np.ones(len(self.cells), bool)}
        masks: dict[str, np.ndarray] = {}
        for site, layer, unit, position, _ in nodes:
            if position not in rows:
                rows[position] = np.array(
                    [
                        index in prompts[sample].span(position, len(stems[sample]))
                        for sample, index in self.cells
                    ]
                )
            if site not in masks:
                masks[site] = np.zeros((config.n_layer, len(self.cells), units_at(site, config)), bool)
            masks[site][layer, :, unit] |= rows[position]
        return masks

    def assign_and_compare(self, live: np.ndarray, edits: Sequence[assign.Assignment]) -> None:
        """Assign, and note the largest change outside the slices that were replaced."""
        if not edits:
            return
        before = live.copy()
        assign.assign(live, edits)
        changed = (live != before).any(axis=2)  # [row, unit]
        for e in edits:
            changed[e.rows] &= ~e.chosen[..., 0]
        self.stray_change = float(np.abs(live[changed] - before[changed]).max(initial=self.stray_change))

    def drive(self, run: Run) -> None:
        for layer, w in enumerate(self.model.weights.layers):
            if "z" in self.in_scope:
                z = self._by_lane(run.z(layer))  # [lane, row, head, d_head]
                self._exact_controls(z, Place(layer, "z"))
                attn_out = self._by_lane(run.attn_out(layer))
                # The second route leaves z alone, and adds the difference after the projection.
                for lane, source in enumerate(self.controls.replacements, FIRST_ROUTE):
                    replaced = self.outside_circuit["z"][layer]
                    change = (self._replacement(source, z, Place(layer, "z")) - z[lane]) * replaced[..., None]
                    attn_out[lane] += change.reshape(len(change), -1) @ w.attn_out.weight
            if "mlp" in self.in_scope:
                mlp = self._by_lane(run.mlp(layer)[:, None])
                self._exact_controls(mlp, Place(layer, "mlp"))
                for lane, source in enumerate(self.controls.replacements, FIRST_ROUTE):
                    replaced = self.outside_circuit["mlp"][layer]
                    mlp[lane, replaced] = self._replacement(source, mlp, Place(layer, "mlp"))[replaced]

    def _by_lane(self, array: np.ndarray) -> np.ndarray:
        return array.reshape(len(self.conditions), -1, *array.shape[1:])

    def _exact_controls(self, array: np.ndarray, place: Place) -> None:
        masks, mask = distinct_rows(self.planned_scope[place.site][place.layer])
        rows, values = np.arange(len(mask)), array[OWN_VALUES].copy()
        nothing = Swap(masks, np.zeros_like(mask), rows, np.zeros_like(values))
        assign.assign(array[EMPTY], [nothing.assignment()])
        # Zeroed first, so that the logits change if the assignment misses any part of the scope.
        array[OWN_VALUES, self.in_scope[place.site][place.layer]] = 0
        assign.assign(array[OWN_VALUES], [Swap(masks, mask, rows, values).assignment()])

    def _replacement(self, source: str, array: np.ndarray, place: Place) -> np.ndarray:
        if source == "mean":
            assert self.means is not None
            return self.means.tables[place][[self.means.rows[sample][index] for sample, index in self.cells]]
        return array[-1] if source == "resample" else np.zeros_like(array[0])

    def errors(self, by_hand: np.ndarray, planned: np.ndarray) -> np.ndarray:
        """The error of each of `Controls.members`, from final streams [lane, row, d_model]."""
        pairs = [(by_hand[EMPTY], by_hand[PLAIN]), (by_hand[OWN_VALUES], by_hand[PLAIN])]
        pairs += zip(by_hand[FIRST_ROUTE:], planned, strict=False)
        return np.append(largest_logit_gaps(self.model.weights, pairs), self.stray_change)
