"""From `forward` to its steps, with a stop at each site that is open."""

from collections.abc import Container

from gpt2np.families.weights import Weights
from gpt2np.model.forward import forward
from gpt2np.model.ops import copies
from gpt2np.model.plan import Cells
from gpt2np.model.steps import Given, Step, Stop
from gpt2np.sites import SITES, Place


def is_open(layer: int, site: str, opened: Container[str | Place]) -> bool:
    return site in opened or (layer, site) in opened


def trace(weights: Weights, cells: Cells, opened: Container[str | Place]) -> Step:
    """Record the pass, and return its last step. `opened` holds places, or sites to open in every layer."""

    def site(layer: int, name: str, x: Step) -> Step:
        if not is_open(layer, name, opened):
            return x
        if SITES[name].copied_for_heads:
            x = copies(x, weights.layers[layer].n_head)
        return Stop(Place(layer, name), x)

    return forward(weights, Given(cells.tokens), Given(cells.positions), site)
