"""The block's steps that treat each row alone."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from gpt2np.checkpoint.weights import Linear, Norm
from gpt2np.cores import stop_if_abandoned
from gpt2np.model import kernels

MLP_ROWS = 1024  # enough for the full GEMM rate; few enough that the hidden layer stays in cache

# Once glibc has freed a block this large, it reuses smaller ones instead of returning them to the system
# and faulting them in again. That is worth 5% of a bulk run.
np.empty(31 * 2**20, np.uint8)


def even_slices(start: int, stop: int, most: int) -> list[slice]:
    count = -(-(stop - start) // most)
    return [
        slice(a, b) for a, b in pairwise(start + (stop - start) * i // (count or 1) for i in range(count + 1))
    ]


@dataclass(frozen=True)
class Batches:
    """Which rows are multiplied together.

    Rounding depends on a product's shape. So that passes can be compared bit for bit, the rows before each
    cut form products of their own.
    """

    cuts: tuple[int, ...] = ()

    def __call__(self, rows: int, most: int) -> list[slice]:
        return [part for a, b in pairwise((0, *self.cuts, rows)) for part in even_slices(a, b, most)]


def layer_norm(x: np.ndarray, norm: Norm) -> np.ndarray:
    out = np.empty_like(x)
    kernels.layer_norm(x, norm.gain, norm.bias, norm.epsilon, out)
    return out


def linear(x: np.ndarray, layer: Linear, batches: Batches) -> np.ndarray:
    out = np.empty((len(x), len(layer.bias)), np.float32)
    for rows in batches(len(x), MLP_ROWS):
        np.matmul(x[rows], layer.weight, out=out[rows])
        out[rows] += layer.bias
    return out


def feed_forward(x: np.ndarray, first: Linear, second: Linear, batches: Batches) -> np.ndarray:
    out = np.empty_like(x)
    space = np.empty((min(len(x), MLP_ROWS), len(first.bias)), np.float32)
    for rows in batches(len(x), MLP_ROWS):
        stop_if_abandoned()
        hidden = np.matmul(x[rows], first.weight, out=space[: rows.stop - rows.start])  # [row, d_mlp]
        kernels.add_bias_and_gelu(hidden, first.bias)
        np.matmul(hidden, second.weight, out=out[rows])
        out[rows] += second.bias
    return out


def index_or_slice(index: np.ndarray) -> np.ndarray | slice:
    """Consecutive rows as a slice, which takes them without a copy."""
    if len(index) and index[0] >= 0 and (np.diff(index) == 1).all():
        return slice(int(index[0]), int(index[-1]) + 1)
    return index
