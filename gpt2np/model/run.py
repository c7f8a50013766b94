"""A cursor over one forward pass. It moves forward only, and what it has passed turns read-only."""

from collections.abc import Sequence
from numbers import Integral

import numpy as np

from gpt2np.errors import InputError
from gpt2np.families.weights import Weights
from gpt2np.model.attention import closed_pattern
from gpt2np.model.execution import Execution
from gpt2np.model.finite import require_finite
from gpt2np.model.forward import unembed
from gpt2np.model.steps import Step
from gpt2np.prompts.positions import Position, parse_position
from gpt2np.prompts.prompt import Prompt, cell_mask, require_positions
from gpt2np.sites import SITES, Place


class Run:
    """Each method runs the pass up to a site and returns the caller's rows there, to read or assign into."""

    def __init__(
        self,
        weights: Weights,
        execution: Execution,
        prompts: Sequence[Prompt] = (),
        at: Position | None = None,
    ) -> None:
        self.prompts = prompts
        self._weights, self._execution, self._at = weights, execution, at
        self._plan, self._stops = execution.plan, execution.plan.stops
        self._live: dict[Step, np.ndarray] = {}  # the views that the caller may still assign into
        self._held: dict[Step, np.ndarray] = {}  # what the current layer's pattern is read from

    @property
    def places(self) -> list[Place]:
        """The open sites, each with its layer, in the order of the pass."""
        return list(self._stops)

    def embedding(self) -> np.ndarray:
        """[row, d_model]: the token embedding, before any position's is added."""
        return self.site("embedding", 0)

    def resid(self, layer: int) -> np.ndarray:
        """[row, d_model]: the residual stream entering a layer."""
        return self.site("resid", layer)

    def q_in(self, layer: int) -> np.ndarray:
        """[row, head, d_model]: the stream as each head's query reads it, before the norm."""
        return self.site("q_in", layer)

    def k_in(self, layer: int) -> np.ndarray:
        return self.site("k_in", layer)

    def v_in(self, layer: int) -> np.ndarray:
        return self.site("v_in", layer)

    def q(self, layer: int) -> np.ndarray:
        """[row, head, d_head], before any rotation. A layer's q, k and v are live together."""
        return self.site("q", layer)

    def k(self, layer: int) -> np.ndarray:
        return self.site("k", layer)

    def v(self, layer: int) -> np.ndarray:
        return self.site("v", layer)

    def pattern(self, layer: int) -> np.ndarray:
        """[row, head, key position]. Unless it is open it is read-only, and moves the cursor to z."""
        stop = self._stop_at("pattern", layer)
        if stop is not None and stop not in self._execution.was_read:
            return self.site("pattern", layer)
        own_rows = len(self.z(layer))
        if stop is None:
            pattern = closed_pattern(self._stops[Place(layer, "z")].inputs[0], self._plan, self._held)
        else:
            pattern = self._held[stop][:own_rows]
        pattern.flags.writeable = False
        return pattern

    def z(self, layer: int) -> np.ndarray:
        """[row, head, d_head]: each head's output, before the output projection."""
        return self.site("z", layer)

    def attn_out(self, layer: int) -> np.ndarray:
        """[row, d_model]: what attention adds to the stream."""
        return self.site("attn_out", layer)

    def mlp_in(self, layer: int) -> np.ndarray:
        """[row, d_model]: the stream as the MLP reads it, before the norm."""
        return self.site("mlp_in", layer)

    def neurons(self, layer: int) -> np.ndarray:
        """[row, d_mlp]: what enters the MLP's last product."""
        return self.site("neurons", layer)

    def mlp(self, layer: int) -> np.ndarray:
        """[row, d_model]: the MLP's output."""
        return self.site("mlp", layer)

    def final(self) -> np.ndarray:
        """[row, d_model]: the stream after the last layer, before the final norm."""
        return self.site("final", len(self._weights.layers))

    def rows(self, position: str | Position) -> np.ndarray:
        """The caller's rows at a position such as "S2", "3" or "S2..END", prompt by prompt."""
        position = parse_position(position)
        require_positions(self.prompts, [position])
        wanted, own = cell_mask(self.prompts, position), cell_mask(self.prompts, self._at)
        if (wanted & ~own).any():
            raise InputError(f"this run hides its rows at {position}; start it with at=None to see every row")
        return np.flatnonzero(wanted[own])

    def keys(self, position: str | Position) -> np.ndarray:
        """Where a position lies on a pattern's last axis, which counts BOS, prompt by prompt."""
        position = parse_position(position)
        require_positions(self.prompts, [position])
        return np.array([index for prompt in self.prompts for index in prompt.span(position)])

    def last_resid(self) -> np.ndarray:
        """[prompt, d_model]: the residual stream at END after the last layer. This finishes the pass."""
        return require_finite(self.finish()[self._plan.readout])

    def logits(self) -> np.ndarray:
        """[prompt, vocab]: the logits at END. This finishes the pass."""
        return unembed(self._weights, self.last_resid())

    def row_logits(self) -> np.ndarray:
        """[row, vocab]: the logits at each of the caller's rows. This finishes the pass."""
        return unembed(self._weights, self.finish()[: self._plan.steps[self._plan.last].own_rows])

    def site(self, site: str, layer: int) -> np.ndarray:
        stop = self._stop_at(site, layer)
        if stop is None:
            raise InputError(self._why_there_is_no(site, layer))
        if stop in self._execution.was_read:
            raise InputError(f"the run has passed {site} of layer {layer}; it moves forward only")
        if stop not in self._live:
            self._held = {}
            if site == "z" and self.prompts:
                self._held = {step: self._execution.value(step) for step in stop.inputs[0].inputs}
            self._live[stop] = require_finite(self._execution.value(stop)[: self._plan.steps[stop].own_rows])
            self._lock_what_was_read()
        return self._live[stop]

    def finish(self) -> np.ndarray:
        """The final stream of every row that was computed, the caller's first."""
        self._held = {}
        final = self._execution.final()
        self._execution.was_read.add(self._plan.last)
        self._lock_what_was_read()
        return final

    def _stop_at(self, site: str, layer: int) -> Step | None:
        return self._stops.get(Place(layer, site)) if isinstance(layer, Integral) else None

    def _lock_what_was_read(self) -> None:
        for stop in self._execution.was_read.intersection(self._live):
            self._live.pop(stop).flags.writeable = False

    def _why_there_is_no(self, site: str, layer: int) -> str:
        if site in SITES and all(place.site != site for place in self._stops):
            return f"{site} is closed; start the run with open=[{site!r}]"
        return (
            f"there is no site {site!r} in layer {layer!r}: the sites are {', '.join(SITES)}, "
            f"and the layers 0 to {len(self._weights.layers) - 1}"
        )
