"""The slope that an estimate claims, measured as a finite difference of the reference's passes."""

from collections import defaultdict
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from gpt2np.circuits.edges import Edges
from gpt2np.circuits.nodes import Nodes
from gpt2np.reference import Pass, Patching, Place, Reference, Tokens, score

Nudged = Callable[[float, float], np.ndarray]


def _groups(parts: Any, signs: np.ndarray) -> list[tuple[Any, int]]:
    """Group the parts by sign and position. A group's parts never overlap, so one mask can hold them."""
    numbers = defaultdict(list)
    for number, (part, sign) in enumerate(zip(parts, signs.tolist(), strict=True)):
        numbers[sign, part.position, getattr(part, "keys", None)].append(number)
    if isinstance(parts, Edges):
        return [(parts.take(chosen), sign) for (sign, *_), chosen in numbers.items()]
    return [(tuple(parts[number] for number in chosen), sign) for (sign, *_), chosen in numbers.items()]


def _nudged(patching: Patching, groups: list[tuple[Any, int]]) -> Nudged:
    """A function from (step, blend) to the final stream of a pass in which the parts are nudged.

    Each part gains step * sign * (replacement - live value). For integrated gradients, the embedding also
    moves `blend` of the way to the corrupt prompt's.
    """
    dense, what = patching.dense, patching.what
    live = dense.run(patching.tokens, patching.changes(), record=patching.sites)[1]
    moves = {place: (patching.donor[place] if patching.donor else 0) - x for place, x in live.items()}
    if isinstance(what.scope, Edges):
        signs: Any = sum(np.int8(sign) * patching.covered_by_edges(edges) for edges, sign in groups)
        signs *= ~what.replaced(patching.covered_by_edges)
        outputs = dense.every_output(moves)

    def direction(place: Place) -> Any:
        """What is added at a place when `step` is 1, or None if no part is there."""
        if isinstance(what.scope, Edges):
            nothing = np.zeros_like(outputs[:, 0])
            return dense.add_edges(place, nothing, signs, outputs) if dense.receivers(place) else None
        if place not in moves:
            return None
        covered: Callable = partial(patching.covered_by_nodes, place=place, x=moves[place])
        still_live = covered(what.scope) & ~what.replaced(covered)
        return moves[place] * still_live * sum(np.int8(sign) * covered(nodes) for nodes, sign in groups)

    def final(step: float, blend: float) -> np.ndarray:
        def embed(place: Place, x: np.ndarray) -> np.ndarray:
            return x + blend * moves[place] if place[1] == "embedding" else x

        def nudge(place: Place, x: np.ndarray) -> np.ndarray:
            if (added := direction(place)) is None:
                return x
            return (x[:, None] if x.ndim < added.ndim else x) + step * added

        return dense.run(patching.tokens, [embed, *patching.changes(), nudge])[0]

    return final


def finite_difference(
    reference: Reference,
    what: Pass,
    parts: Nodes | Edges,
    signs: np.ndarray,
    metric: str,
    steps: int | None,
    step: float,
) -> float:
    """The slope of the score in the pass `what`, as each part moves towards its replacement or away from it.

    That is the sum of the parts' estimates times their `signs`. With `steps`, it is averaged along the path
    of integrated gradients.
    """
    groups = _groups(parts, signs)
    nudged = cache(lambda following: _nudged(Patching(reference, what, following), groups))

    def score_at(step: float, blend: float) -> float:
        def final(_: Pass, following: Tokens) -> np.ndarray:
            return nudged(following)(step, blend)

        return score(reference.columns(what, [metric], final), metric)

    blends = [1 - number / steps for number in range(steps)] if steps else [0.0]
    return float(np.mean([(score_at(step, blend) - score_at(-step, blend)) / (2 * step) for blend in blends]))
