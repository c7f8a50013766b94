"""Controls on the patching itself, made by literal assignment into rows that share nothing.

They ride in the same chunk as the planned passes, so the tokens before the scope are computed once.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpt2np.checkpoint.weights import Weights
from gpt2np.circuits.nodes import Nodes
from gpt2np.model.ops import even_slices, layer_norm
from gpt2np.model.run import Run
from gpt2np.patching.edits import CLEAN, CORRUPT, Condition, Edit, kept
from gpt2np.patching.grid import Grid, HandLane
from gpt2np.patching.means import Means

SECOND_ROUTE_TOLERANCE = 1e-3
UNCHANGED = "slices that were not replaced"
PLAIN, EMPTY, OWN_VALUES, FIRST_ROUTE = range(4)  # lanes


@dataclass(frozen=True)
class Controls:
    scope: Nodes
    circuit: Nodes
    replacements: Sequence[str]
    samples: frozenset[int]  # the prompts to run them on

    @property
    def conditions(self) -> list[Condition]:
        """The planned passes that the second routes must match."""
        return [kept(self.circuit, self.scope, source) for source in self.replacements]


class ControlLanes:
    """The controls of one chunk."""

    def __init__(self, controls: Controls, grid: Grid, samples: Sequence[int], means: Means | None) -> None:
        self.controls, self.means, self.n_head = controls, means, grid.config.n_head
        self.chosen = np.array([sample in controls.samples for sample in samples])
        in_scope = grid.replaced(Edit(controls.scope, "zero"))
        outside_circuit = grid.replaced(Edit(controls.scope, "zero", spare=controls.circuit))

        # A lane's own rows run from the first token in scope to END.
        lengths = grid.lengths
        touched = np.any([bits.any(axis=0) for bits in in_scope.values()], axis=0)
        first = np.minimum.reduceat(np.where(touched, grid.positions, lengths.max()), grid.ends - lengths + 1)
        own = np.repeat(self.chosen, lengths) & (grid.positions >= np.repeat(first, lengths))
        self.in_scope = {site: bits[:, own] for site, bits in in_scope.items()}
        self.outside_circuit = {site: bits[:, own] for site, bits in outside_circuit.items()}
        if means is not None:
            self.mean_rows = (np.repeat(means.first_row[samples], lengths) + grid.positions)[own]
        self.lanes = [
            HandLane(CLEAN, own, lane < FIRST_ROUTE)
            for lane in range(FIRST_ROUTE + len(controls.replacements))
        ]
        self.lanes += [HandLane(CORRUPT, own, False)] * ("resample" in controls.replacements)

    def drive(self, run: Run, weights: Weights) -> None:
        for layer, w in enumerate(weights.layers):
            if "z" in self.in_scope:
                z = self._by_lane(run.z(layer))  # [lane, row, head, d_head]
                self._assign_own_values(z, "z", layer)
                attn_out = self._by_lane(run.attn_out(layer))
                # The second route leaves z alone, and adds the difference after the projection.
                for lane, source in enumerate(self.controls.replacements, FIRST_ROUTE):
                    replaced = self._mask(self.outside_circuit["z"][layer], z)
                    change = (self._replacement(source, z, "z", layer) - z[lane]) * replaced[..., None]
                    attn_out[lane] += change.reshape(len(change), -1) @ w.attn_out.weight
            if "mlp" in self.in_scope:
                mlp = self._by_lane(run.mlp(layer)[:, None])
                self._assign_own_values(mlp, "mlp", layer)
                for lane, source in enumerate(self.controls.replacements, FIRST_ROUTE):
                    replaced = self._mask(self.outside_circuit["mlp"][layer], mlp)
                    mlp[lane, replaced] = self._replacement(source, mlp, "mlp", layer)[replaced]

    def _by_lane(self, array: np.ndarray) -> np.ndarray:
        return array.reshape(len(self.lanes), -1, *array.shape[1:])

    @staticmethod
    def _mask(bits: np.ndarray, array: np.ndarray) -> np.ndarray:
        return (bits[:, None] >> np.arange(array.shape[2]) & 1).astype(bool)  # [row, head]

    def _assign_own_values(self, array: np.ndarray, site: str, layer: int) -> None:
        everything = self._mask(self.in_scope[site][layer], array)
        array[EMPTY, np.zeros_like(everything)] = 0
        values = array[OWN_VALUES, everything]  # a copy
        array[OWN_VALUES, everything] = np.nan  # so that a slice which is not put back shows
        array[OWN_VALUES, everything] = values

    def _replacement(self, source: str, array: np.ndarray, site: str, layer: int) -> np.ndarray:
        if source == "mean":
            assert self.means is not None
            return self.means.tables[site][layer][self.mean_rows].reshape(array.shape[1:])
        return array[-1] if source == "resample" else np.zeros_like(array[0])

    def errors(self, weights: Weights, by_hand: np.ndarray, planned: np.ndarray) -> dict[str, float]:
        """Each control's largest error in any logit, from last residual streams [lane, prompt, d_model]."""
        pairs = {"empty intervention": (by_hand[EMPTY], by_hand[PLAIN])}
        pairs["scope replaced by its own values"] = by_hand[OWN_VALUES], by_hand[PLAIN]
        for index, source in enumerate(self.controls.replacements):
            pairs[f"second route, {source}"] = by_hand[FIRST_ROUTE + index], planned[index]
        norm = weights.final_norm
        gaps = {
            name: layer_norm(a[self.chosen], norm) - layer_norm(b[self.chosen], norm)
            for name, (a, b) in pairs.items()
            if not np.array_equal(a[self.chosen], b[self.chosen])
        }
        return dict.fromkeys(pairs, 0.0) | dict(
            zip(gaps, _largest_logits(weights, [*gaps.values()]), strict=True)
        )


def _largest_logits(weights: Weights, gaps: list[np.ndarray]) -> list[float]:
    """The unembedding is linear, so unembedding the gap between two streams gives the gap in every logit."""
    if not gaps:
        return []
    stacked, tiles = np.concatenate(gaps), even_slices(0, len(weights.unembedding), 2048)
    by_row = np.max([np.abs(weights.unembedding[tokens] @ stacked.T).max(axis=0) for tokens in tiles], axis=0)
    return by_row.reshape(len(gaps), -1).max(axis=1).tolist()


def tolerance(control: str) -> float:
    return SECOND_ROUTE_TOLERANCE if control.startswith("second route") else 0.0
