"""The ops that treat each row alone, each below its derivative. Derivatives are by activations only."""

import numpy as np

from gpt2np.checkpoint.weights import Linear, Norm
from gpt2np.cores import stop_if_abandoned
from gpt2np.errors import InputError
from gpt2np.model import kernels
from gpt2np.model.finite import NOT_FINITE
from gpt2np.model.layout import PLAIN, Layout
from gpt2np.model.steps import Array, made_by, op

PRODUCT_ROWS = 1024  # enough for the full GEMM rate; few enough that the MLP's neurons stay in cache


@op()
def lookup(rows: np.ndarray, table: np.ndarray) -> np.ndarray:
    return table[rows]


@op(lambda gradient, x, count: (gradient.sum(axis=1),), linear=True)
def copies(x: np.ndarray, count: int) -> np.ndarray:
    """[row, count, width]. A count of 1 broadcasts: it is computed once, but has a gradient for each head."""
    return np.repeat(x[:, None], count, axis=1)


def _by_unit(x: np.ndarray) -> np.ndarray:
    return x if x.ndim == 3 else x[:, None]


def d_layer_norm(gradient: np.ndarray, x: np.ndarray, norm: Norm) -> tuple[np.ndarray]:
    out = np.empty_like(gradient)
    kernels.d_layer_norm(_by_unit(gradient), _by_unit(x), norm.gain, norm.epsilon, _by_unit(out))
    return (out,)


@op(d_layer_norm)
def layer_norm(x: np.ndarray, norm: Norm) -> np.ndarray:
    out, width = np.empty(x.shape, np.float32), x.shape[-1]
    if not kernels.layer_norm(
        x.reshape(-1, width), norm.gain, norm.bias, norm.epsilon, out.reshape(-1, width)
    ):
        raise InputError(NOT_FINITE)
    return out


def d_gelu(gradient: np.ndarray, x: np.ndarray) -> tuple[np.ndarray]:
    out = np.empty_like(x)
    kernels.d_gelu(gradient, x, out)
    return (out,)


@op(d_gelu)
def gelu(x: np.ndarray) -> np.ndarray:
    out = x.copy()
    kernels.add_bias_and_gelu(out, np.zeros(x.shape[1], np.float32))
    return out


def d_linear(gradient: np.ndarray, x: np.ndarray, w: Linear, layout: Layout = PLAIN) -> tuple[np.ndarray]:
    stop_if_abandoned()
    if w.heads is None or x.ndim == 2:
        return ((gradient.reshape(len(x), w.bias.size) @ w.weight.T).reshape(x.shape),)
    out = np.empty((len(x), len(w.heads), len(w.weight)), np.float32)
    for place, weight in enumerate(w.by_head()):
        np.matmul(gradient[:, place], weight.T, out=out[:, place])
    return (out,)


@op(d_linear, linear=True, laid_out=True)
def _linear(x: np.ndarray, w: Linear, layout: Layout = PLAIN) -> np.ndarray:
    out = np.empty((len(x), *w.bias.shape), np.float32)
    for rows in layout.batches(len(x), PRODUCT_ROWS):
        stop_if_abandoned()
        count = rows.stop - rows.start
        if x[0].size == len(w.weight) and w.is_whole:
            np.matmul(x[rows].reshape(count, -1), w.weight, out=out[rows].reshape(count, -1))
        else:  # each head has an input of its own
            for place, weight in enumerate(w.by_head()):
                np.matmul(x[rows, place], weight, out=out[rows, place])
        out[rows] += w.bias
    return out


@op(laid_out=True)
def _feed_forward(x: np.ndarray, first: Linear, second: Linear, layout: Layout) -> np.ndarray:
    out = np.empty_like(x)
    space = np.empty((min(len(x), PRODUCT_ROWS), len(first.bias)), np.float32)
    for rows in layout.batches(len(x), PRODUCT_ROWS):
        stop_if_abandoned()
        neurons = np.matmul(x[rows], first.weight, out=space[: rows.stop - rows.start])
        kernels.add_bias_and_gelu(neurons, first.bias)
        np.matmul(neurons, second.weight, out=out[rows])
        out[rows] += second.bias
    return out


def linear(x: Array, w: Linear) -> Array:
    """x @ weight + bias."""
    if made_by(x, gelu) and made_by(x.inputs[0], _linear):
        # The neurons are closed, so only a tile of them need exist at a time. A gradient opens them.
        first = x.inputs[0]
        return _feed_forward(*first.inputs, *first.constants, w)
    return _linear(x, w)
