"""The places in a pass where an array can be read or replaced. A family's block says where each one is."""

from collections.abc import Iterable
from typing import NamedTuple

from gpt2np.arguments import list_of
from gpt2np.checkpoint.config import Config
from gpt2np.errors import InputError, quote


class Site(NamedTuple):
    units: str | None = None  # "heads" or "neurons", where a row has parts that are replaced one by one
    on_request: bool = False  # `Model.start` leaves it closed, at no cost, unless it is named
    copied_for_heads: bool = False  # the stream, of which each head is given a copy of its own


SITES = {
    "embedding": Site(on_request=True),
    "resid": Site(),
    "q_in": Site("heads", on_request=True, copied_for_heads=True),
    "k_in": Site("heads", on_request=True, copied_for_heads=True),
    "v_in": Site("heads", on_request=True, copied_for_heads=True),
    "q": Site("heads"),
    "k": Site("heads"),
    "v": Site("heads"),
    "pattern": Site("heads", on_request=True),
    "z": Site("heads"),
    "attn_out": Site(),
    "mlp_in": Site(on_request=True),
    "neurons": Site("neurons", on_request=True),
    "mlp": Site(),
    "final": Site(on_request=True),
}


class Place(NamedTuple):
    """One layer's site. `embedding` is in layer 0, and `final` in the layer after the last."""

    layer: int
    site: str


def units_at(site: str, config: Config) -> int:
    """How many nodes one layer has at a site."""
    return {"heads": config.n_head, "neurons": config.d_mlp, None: 1}[SITES[site].units]


def width_at(site: str, config: Config) -> int:
    """How many numbers one node has at a token. A pattern's weights are edited one by one."""
    if site in ("neurons", "pattern"):
        return 1
    if SITES[site].units == "heads" and not SITES[site].copied_for_heads:
        return config.d_head
    return config.d_model


def row_shape(site: str, config: Config, keys: int) -> tuple[int, ...]:
    """Of one layer's array at a token, where a pattern is `keys` wide."""
    if SITES[site].units == "heads":
        return config.n_head, keys if site == "pattern" else width_at(site, config)
    return (config.d_mlp if site == "neurons" else config.d_model,)


def choose_sites(given: str | Iterable[str]) -> list[str]:
    names = list(dict.fromkeys(list_of(given, str, 'the names of sites, such as ["z", "neurons"]')))
    for name in names:
        if name not in SITES:
            raise InputError(f"{quote(name)} is not a site; the sites are {', '.join(SITES)}")
    return names
