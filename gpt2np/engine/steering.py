"""The caller's arrays in an edit: values to assign or add, and the directions that an edit keeps within."""

import functools
import hashlib
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from gpt2np.arguments import real_array
from gpt2np.checkpoint.config import Config
from gpt2np.circuits.nodes import Node, Nodes
from gpt2np.errors import InputError
from gpt2np.model.assign import How
from gpt2np.sites import Place, units_at, width_at

# Directions of length 1 that come this close to depending on one another do depend on one another. What is
# left is float32's rounding, which would otherwise add an arbitrary direction to their span.
DEPENDENT = 1e-5


@dataclass(frozen=True, repr=False)
class _Array:
    """One value for all of an edit's nodes or, along a first axis, one for each.

    It holds a copy, as bytes, so that it compares by value and never changes.
    """

    shape: tuple[int, ...]
    data: bytes

    @property
    def values(self) -> np.ndarray:
        return np.frombuffer(self.data, np.float32).reshape(self.shape)

    @functools.cached_property
    def digest(self) -> str:
        return f"{self!r} {hashlib.sha256(self.data).hexdigest()}"

    def _by_unit(self, nodes: Nodes, place: Place, config: Config, one: tuple[int, ...]) -> np.ndarray:
        """[unit, *one]: what each unit of one layer is given, where one node's value has the shape `one`."""
        shape = units_at(place.site, config), *one
        if self.shape in ((), one):
            return np.broadcast_to(self.values, shape)
        by_unit = np.zeros(shape, np.float32)
        for node, value in zip(nodes, self.values, strict=True):
            if (node.layer, node.site) == place:
                by_unit[node.head] = value
        return by_unit


def _one_of_each_site(nodes: Nodes) -> list[Node]:
    return list({node.site: node for node in nodes}.values())


def _require_one_position(nodes: Nodes) -> None:
    if len(set(nodes)) < len(nodes) or len({(node.position, node.keys) for node in nodes}) > 1:
        raise InputError(
            "an array with a row for each node needs distinct nodes at one position; "
            "give each position an Edit of its own"
        )


@dataclass(frozen=True, repr=False)
class Steering(_Array):
    """Values that replace the nodes' own, or are added to them."""

    how: How

    @classmethod
    def of(cls, how: How, given: ArrayLike) -> Steering:
        array = real_array(given, "add" if how == "add" else "an edit's source")
        return cls(array.shape, array.astype(np.float32).tobytes(), how)

    def __repr__(self) -> str:
        return f"<{self.how}, an array of shape {self.shape}>"

    def require_fit(self, nodes: Nodes, config: Config) -> None:
        for node in _one_of_each_site(nodes):
            width = width_at(node.site, config)
            if self.shape in ((), (width,)):
                continue
            each = (len(nodes),) if width == 1 else (len(nodes), width)
            if self.shape != each:
                one = "one number" if width == 1 else f"shape ({width},)"
                raise InputError(
                    f"an array of shape {self.shape} does not fit {node.unit}: give {one} for every node and "
                    f"prompt, or shape {each} for each of the edit's nodes in turn"
                )
            _require_one_position(nodes)

    def table_row(self, nodes: Nodes, place: Place, config: Config) -> np.ndarray:
        """[unit, width]: what each unit of one layer is given."""
        return self._by_unit(nodes, place, config, (width_at(place.site, config),))


def _orthonormal(directions: np.ndarray, name: str) -> np.ndarray:
    """Rows of length 1, at right angles, with the span of [..., direction, width]. Spare rows are zero."""
    largest = np.abs(directions).max(axis=-1, keepdims=True)
    if not largest.any(axis=-2).all():
        raise InputError(f"{name} was given only zeros, which have no direction")
    # Each is brought to length 1 first, since a short direction counts as much as a long one.
    scaled = directions / np.where(largest > 0, largest, 1)
    unit = scaled / np.maximum(np.linalg.norm(scaled, axis=-1, keepdims=True), 1)
    _, extent, basis = np.linalg.svd(unit, full_matrices=False)
    return basis * (extent > DEPENDENT)[..., None]


@dataclass(frozen=True, repr=False)
class Subspace(_Array):
    """The span of some directions, as an orthonormal basis: [rank, width] or [node, rank, width]."""

    @classmethod
    def within(cls, given: ArrayLike) -> Subspace:
        directions = real_array(given, "within")
        if directions.size == 0 or not 1 <= directions.ndim <= 3:
            raise InputError(
                f"within needs a vector [width] or several, [rank, width], not the shape {directions.shape}"
            )
        return cls._of(_orthonormal(np.atleast_2d(directions), "within"))

    @classmethod
    def projected_out(cls, given: ArrayLike) -> Subspace:
        """From one direction, or from a row for each node."""
        directions = real_array(given, "project_out")
        if directions.size == 0 or not 1 <= directions.ndim <= 2:
            raise InputError(f"project_out needs a vector, not the shape {directions.shape}")
        return cls._of(_orthonormal(directions[..., None, :], "project_out"))

    @classmethod
    def _of(cls, basis: np.ndarray) -> Subspace:
        return cls(basis.shape, basis.astype(np.float32).tobytes())

    def __repr__(self) -> str:
        return f"<directions of shape {self.shape}>"

    def require_fit(self, nodes: Nodes, config: Config) -> None:
        for node in _one_of_each_site(nodes):
            width = width_at(node.site, config)
            if width == 1:
                raise InputError(f"{node.unit} is no vector, so it has no directions; edit it whole")
            if self.shape[-1] != width:
                raise InputError(
                    f"directions of width {self.shape[-1]} do not fit {node.unit}, whose width is {width}; "
                    "each direction is a row"
                )
        if len(self.shape) == 3:
            if self.shape[0] != len(nodes):
                raise InputError(
                    f"these are directions for {self.shape[0]} nodes in turn, and the edit has {len(nodes)}. "
                    'To remove several from every node, write Edit(nodes, "zero", within=directions)'
                )
            _require_one_position(nodes)

    def bases(self, nodes: Nodes, place: Place, config: Config) -> np.ndarray:
        """[unit, rank, width]: the basis of each unit of one layer."""
        return self._by_unit(nodes, place, config, self.shape[-2:])
