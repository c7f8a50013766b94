"""What the plan tells an op about its rows, beyond their values."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from gpt2np.model import kernels


@dataclass(frozen=True)
class Context:
    """What each row attends to: a chain of links from its own token back to its prompt's first token.

    A link is one token's key and value, after one particular prefix. Prompts that begin alike share links.
    """

    tip: np.ndarray  # [row] its own token's link
    previous: np.ndarray  # [link] the link one token earlier, or -1
    position: np.ndarray  # [link]
    longest: int  # tokens in the longest prompt

    def seen_by(self, rows: slice) -> tuple[np.ndarray, np.ndarray]:
        """The links that any of these rows sees, and the causal mask [link, row] over them."""
        tips = self.tip[rows]
        seen = np.zeros(len(self.previous), bool)
        kernels.mark_chains(self.previous, tips, seen)
        links = np.flatnonzero(seen)
        place = np.empty(len(seen), np.int64)
        place[links] = np.arange(len(links))
        visible = np.zeros((len(links), len(tips)), bool)
        kernels.mark_visible(self.previous, tips, place, visible)
        return links, visible


@dataclass(frozen=True)
class Layout:
    # Rounding depends on a product's shape. So that passes can be compared bit for bit, the rows before
    # each cut are multiplied on their own.
    cuts: tuple[int, ...] = ()
    # For each input that is passed whole (see Op.gathered), which of its rows to read. In attention there is
    # an entry for each link, and in other ops an entry for each row of the output.
    index: tuple[np.ndarray, ...] = ()
    context: Context | None = None

    def batches(self, rows: int, most: int) -> list[slice]:
        """Slices of at most `most` rows, none of which crosses a cut."""
        batches = []
        for start, stop in pairwise((0, *self.cuts, rows)):
            batches += even_slices(start, stop, most)
        return batches


PLAIN = Layout()  # for an op called with no plan: the rows are the tokens of one prompt, in order


def even_slices(start: int, stop: int, most: int) -> list[slice]:
    """As few slices of about equal length as keep each within `most`."""
    if stop <= start:
        return []
    count = (stop - start + most - 1) // most
    edges = [start + (stop - start) * part // count for part in range(count + 1)]
    return [slice(a, b) for a, b in pairwise(edges)]


def index_or_slice(index: np.ndarray) -> np.ndarray | slice:
    """Consecutive rows as a slice, which takes them without a copy."""
    if len(index) == 0 or index[0] < 0 or index[-1] - index[0] != len(index) - 1:
        return index
    if (index[1:] > index[:-1]).all():
        return slice(int(index[0]), int(index[-1]) + 1)
    return index
