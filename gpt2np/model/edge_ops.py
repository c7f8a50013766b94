"""The ops of edge patching: what each head's output has changed by, and a receiver's sum of such terms."""

from collections.abc import Iterator, Sequence

import numpy as np

from gpt2np.families.weights import Linear
from gpt2np.model import kernels
from gpt2np.model.layout import Layout
from gpt2np.model.steps import op

Heads = Sequence[tuple[int, int]]  # each head's index in z, which holds only live heads, and its number


def d_head_changes(
    gradient: np.ndarray, z: np.ndarray, donor: np.ndarray, heads: Heads, attn_out: Linear
) -> tuple[np.ndarray, None]:
    d_z, weights = np.zeros(z.shape, np.float32), _by_head(attn_out, z)
    for number, (place, head) in enumerate(heads):
        np.matmul(gradient[:, number], weights[head].T, out=d_z[:, place])
    return d_z, None


@op(d_head_changes, linear=True)
def head_changes(z: np.ndarray, donor: np.ndarray, heads: Heads, attn_out: Linear) -> np.ndarray:
    """[row, head, d_model]: what each head adds to the stream, less its donor's."""
    out = np.empty((len(z), len(heads), len(attn_out.bias)), np.float32)
    weights = _by_head(attn_out, z)
    for number, (place, head) in enumerate(heads):
        np.matmul(z[:, place] - donor[:, head], weights[head], out=out[:, number])
    return out


def _by_head(attn_out: Linear, z: np.ndarray) -> np.ndarray:
    return attn_out.weight.reshape(-1, z.shape[2], len(attn_out.bias))


def _in_groups(
    changes: Sequence[np.ndarray], weights: np.ndarray, layout: Layout
) -> Iterator[tuple[tuple[np.ndarray, ...], np.ndarray, np.ndarray]]:
    """The arguments of each call to a kernel: a few arrays of changes, their rows, and their weights."""
    at_once = kernels.ARRAYS_AT_ONCE
    column = 0
    for first in range(0, len(changes), at_once):
        some = changes[first : first + at_once]
        rows = np.array(layout.index[first : first + at_once])
        senders = sum(change.shape[1] for change in some)
        their_weights = np.ascontiguousarray(weights[:, :, column : column + senders])
        padding = (some[0],) * (at_once - len(some))  # the kernel is compiled for a tuple of fixed length
        yield (*some, *padding), rows, their_weights
        column += senders


def d_receive(gradient: np.ndarray, stream: np.ndarray, *rest: np.ndarray, layout: Layout) -> tuple:
    mask, *d_changes, weights = rest
    for group in _in_groups(d_changes, weights, layout):
        kernels.d_add_terms(*group, mask, gradient)
    return gradient.sum(axis=1), None


@op(d_receive, laid_out=True, gathered=2, linear=True, adds_up=True)
def receive(stream: np.ndarray, *rest: np.ndarray, layout: Layout) -> np.ndarray:
    """[row, receiver, d_model]: the stream plus, for each sender, its weight times its change.

    `rest` is each row's mask, the changes [row, sender, d_model], and the weights [mask, receiver, sender].
    """
    mask, *changes, weights = rest
    out = np.repeat(stream[:, None], weights.shape[1], axis=1)
    for group in _in_groups(changes, weights, layout):
        kernels.add_terms(*group, mask, out)
    return out


@op(lambda gradient, x: (gradient[:, None],), linear=True)
def only_one(x: np.ndarray) -> np.ndarray:
    """From [row, 1, d_model] to [row, d_model]."""
    return x[:, 0]
