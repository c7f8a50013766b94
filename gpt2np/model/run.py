"""A cursor over one forward pass. It moves forward only, and what it has passed turns read-only."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpt2np.checkpoint.weights import Weights
from gpt2np.errors import InputError
from gpt2np.model.attention import attention_pattern
from gpt2np.model.forward import STOPS, Pass, Stop, unembed
from gpt2np.model.plan import Plan
from gpt2np.prompts.positions import Position, parse_position
from gpt2np.prompts.prompt import Prompt, cell_mask, require_positions

STOP_OF_SITE = {site: stop for stop, sites in enumerate(STOPS) for site in sites}


class Run:
    """Each method runs the pass up to a site and returns the caller's rows there, to read or assign into."""

    def __init__(
        self,
        weights: Weights,
        plan: Plan,
        stops: Pass,
        prompts: Sequence[Prompt] = (),
        at: Position | None = None,
    ) -> None:
        self.prompts = prompts
        self._weights, self._plan, self._stops, self._at = weights, plan, stops, at
        self._reached = -1
        self._whole: Stop = {}  # the current stop, hidden rows included
        self._live: Stop = {}  # the caller's views of it
        self._before: Stop = {}
        self._last: np.ndarray | None = None

    def resid(self, layer: int) -> np.ndarray:
        """[row, d_model]: the residual stream entering a layer."""
        return self.site("resid", layer)

    def q(self, layer: int) -> np.ndarray:
        """[row, head, d_head]. A layer's q, k and v are live together."""
        return self.site("q", layer)

    def k(self, layer: int) -> np.ndarray:
        return self.site("k", layer)

    def v(self, layer: int) -> np.ndarray:
        return self.site("v", layer)

    def z(self, layer: int) -> np.ndarray:
        """[row, head, d_head]: each head's output, before the output projection."""
        return self.site("z", layer)

    def attn_out(self, layer: int) -> np.ndarray:
        """[row, d_model]: the attention's output after `c_proj`."""
        return self.site("attn_out", layer)

    def mlp(self, layer: int) -> np.ndarray:
        """[row, d_model]: the MLP's output."""
        return self.site("mlp", layer)

    def pattern(self, layer: int) -> np.ndarray:
        """[row, head, key position], read-only. This moves the cursor to the layer's z."""
        self.z(layer)
        plan, own = self._plan.layers[layer], self._plan.n_own
        context = replace(plan.context, tip=plan.context.tip[:own])
        scale = self._weights.layers[layer].attention_scale
        pattern = attention_pattern(self._before["q"][:own], self._before["k"], context, scale)
        pattern.flags.writeable = False
        return pattern

    def rows(self, position: str | Position) -> np.ndarray:
        """The caller's rows at a position such as "S2", "3" or "S2..END", prompt by prompt."""
        position = parse_position(position)
        require_positions(self.prompts, [position])
        wanted, own = cell_mask(self.prompts, position), cell_mask(self.prompts, self._at)
        if (wanted & ~own).any():
            raise InputError(f"this run hides its rows at {position}; start it with at=None to see every row")
        return np.flatnonzero(wanted[own])

    def last_resid(self) -> np.ndarray:
        """[prompt, d_model]: the residual stream at END after the last layer. This finishes the pass."""
        return self.finish()[self._plan.readout]

    def logits(self) -> np.ndarray:
        """[prompt, vocab]: the logits at END. This finishes the pass."""
        return unembed(self._weights, self.last_resid())

    def row_logits(self) -> np.ndarray:
        """[row, vocab]: the logits at each of the caller's rows. This finishes the pass."""
        return unembed(self._weights, self.finish()[: self._plan.n_own])

    def site(self, site: str, layer: int) -> np.ndarray:
        if site not in STOP_OF_SITE or not 0 <= layer < len(self._plan.layers):
            raise InputError(
                f"there is no site {site!r} in layer {layer}: the sites are {', '.join(STOP_OF_SITE)}, "
                f"and the layers 0 to {len(self._plan.layers) - 1}"
            )
        stop = layer * len(STOPS) + STOP_OF_SITE[site]
        if stop < self._reached:
            raise InputError(f"the run has passed {site} of layer {layer}; it moves forward only")
        self._advance(stop)
        return self._live[site]

    def _advance(self, stop: int) -> None:
        while self._reached < stop:
            for view in self._live.values():
                view.flags.writeable = False
            self._reached += 1
            # q and k are kept one stop longer for `pattern`, except in bulk runs, which have no prompts here.
            self._before = {site: self._whole[site] for site in "qk" if site in self._whole and self.prompts}
            self._whole, self._live = {}, {}
            try:
                self._whole = next(self._stops)
            except StopIteration as finished:
                self._last = finished.value
            self._live = {site: array[: self._plan.n_own] for site, array in self._whole.items()}

    def finish(self) -> np.ndarray:
        """The last residual stream of every row that was computed, the caller's first."""
        self._advance(len(self._plan.layers) * len(STOPS))
        assert self._last is not None
        return self._last
