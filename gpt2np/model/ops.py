"""The ops that a block is written in, each below its derivative. Derivatives are by activations only."""

import functools
from collections.abc import Callable

import numpy as np

from gpt2np.cores import stop_if_abandoned
from gpt2np.errors import InputError
from gpt2np.families.rotation import Rotation
from gpt2np.families.weights import Linear, Norm
from gpt2np.model import kernels
from gpt2np.model.attention import attend as attend
from gpt2np.model.attention import attention_pattern as attention_pattern
from gpt2np.model.finite import NOT_FINITE
from gpt2np.model.layout import PLAIN, Layout
from gpt2np.model.steps import Array, Call, made_by, op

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


def d_norm(gradient: np.ndarray, x: np.ndarray, w: Norm) -> tuple[np.ndarray]:
    out = np.empty_like(gradient)
    kernels.d_norm(_by_unit(gradient), _by_unit(x), w.gain, w.epsilon, w.centres, _by_unit(out))
    return (out,)


@op(d_norm)
def norm(x: np.ndarray, w: Norm) -> np.ndarray:
    """A layer norm or an RMS norm, over the last axis."""
    out, width = np.empty(x.shape, np.float32), x.shape[-1]
    if not kernels.norm(x.reshape(-1, width), w.gain, w.bias, w.epsilon, w.centres, out.reshape(-1, width)):
        raise InputError(NOT_FINITE)
    return out


@functools.lru_cache(maxsize=32)
def _cos_and_sin(rotation: Rotation, positions: int, backward: bool) -> tuple[np.ndarray, np.ndarray]:
    angles = rotation.angles(np.arange(positions)).astype(np.float64) * (-1 if backward else 1)
    return np.cos(angles).astype(np.float32), np.sin(angles).astype(np.float32)


def _rotated(x: np.ndarray, positions: np.ndarray, rotation: Rotation, backward: bool) -> np.ndarray:
    enough = 1 << int(positions.max(initial=0)).bit_length()  # a power of two, so that tables are used again
    out = np.empty(x.shape, np.float32)
    kernels.rotate(x, positions, *_cos_and_sin(rotation, enough, backward), out)
    return out


def d_rotate(
    gradient: np.ndarray, x: np.ndarray, positions: np.ndarray, rotation: Rotation
) -> tuple[np.ndarray, None]:
    return _rotated(gradient, positions, rotation, backward=True), None


@op(d_rotate, linear=True)
def rotate(x: np.ndarray, positions: np.ndarray, rotation: Rotation) -> np.ndarray:
    """[row, head, d_head]: queries or keys, each turned by its row's position."""
    return _rotated(x, positions, rotation, backward=False)


@op(lambda gradient, x, constant: (gradient,), linear=True)
def subtract(x: np.ndarray, constant: np.ndarray) -> np.ndarray:
    return x - constant


def d_tanh_gelu(gradient: np.ndarray, x: np.ndarray) -> tuple[np.ndarray]:
    out = np.empty_like(x)
    kernels.d_tanh_gelu(gradient, x, out)
    return (out,)


@op(d_tanh_gelu)
def tanh_gelu(x: np.ndarray) -> np.ndarray:
    return _activated(kernels.tanh_gelu, x)


def d_gelu(gradient: np.ndarray, x: np.ndarray) -> tuple[np.ndarray]:
    out = np.empty_like(x)
    kernels.d_gelu(gradient, x, out)
    return (out,)


@op(d_gelu)
def gelu(x: np.ndarray) -> np.ndarray:
    return _activated(kernels.gelu, x)


def d_swiglu(gradient: np.ndarray, gate: np.ndarray, up: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    d_gate, d_up = np.empty_like(gate), np.empty_like(up)
    kernels.d_swiglu(gradient, gate, up, d_gate, d_up)
    return d_gate, d_up


@op(d_swiglu)
def swiglu(gate: np.ndarray, up: np.ndarray) -> np.ndarray:
    """silu(gate) * up"""
    return _activated(kernels.swiglu, gate, up)


# An activation's kernel takes its inputs and then a bias for each, and overwrites the first input.
_KERNEL_OF = {tanh_gelu: kernels.tanh_gelu, gelu: kernels.gelu, swiglu: kernels.swiglu}


def _activated(kernel: Callable, first: np.ndarray, *others: np.ndarray) -> np.ndarray:
    out, no_biases = first.copy(), np.zeros((1 + len(others), first.shape[1]), np.float32)
    kernel(out, *others, *no_biases)
    return out


def _is_grouped(w: Linear) -> bool:
    """Whether several heads take the same columns of the weight."""
    return w.bias.size > w.weight.shape[1]


def d_linear(gradient: np.ndarray, x: np.ndarray, w: Linear, layout: Layout = PLAIN) -> tuple[np.ndarray]:
    stop_if_abandoned()
    if w.heads is None or x.ndim == 2:
        if _is_grouped(w):
            gradient = _by_group(gradient, w).sum(axis=2)
        return ((gradient.reshape(len(x), w.weight.shape[1]) @ w.weight.T).reshape(x.shape),)
    out = np.empty((len(x), len(w.heads), len(w.weight)), np.float32)
    for place, weight in enumerate(w.by_head()):
        np.matmul(gradient[:, place], weight.T, out=out[:, place])
    return (out,)


def _by_group(by_head: np.ndarray, w: Linear) -> np.ndarray:
    """A view [row, group, head in the group, d_head]."""
    rows, heads, width = by_head.shape
    groups = w.weight.shape[1] // width
    return by_head.reshape(rows, groups, heads // groups, width)


@op(d_linear, linear=True, laid_out=True)
def _linear(x: np.ndarray, w: Linear, layout: Layout = PLAIN) -> np.ndarray:
    out = np.empty((len(x), *w.bias.shape), np.float32)
    each_has_an_input = w.heads is not None and x.shape[1:-1] == (len(w.heads),)
    for rows in layout.batches(len(x), PRODUCT_ROWS):
        stop_if_abandoned()
        count = rows.stop - rows.start
        if each_has_an_input:
            for place, weight in enumerate(w.by_head()):
                np.matmul(x[rows, place], weight, out=out[rows, place])
        elif _is_grouped(w):  # a group's key or value is computed once, and copied to each of its heads
            shared = x[rows].reshape(count, -1) @ w.weight
            _by_group(out[rows], w)[:] = shared.reshape(count, -1, 1, out.shape[2])
        else:
            np.matmul(x[rows].reshape(count, -1), w.weight, out=out[rows].reshape(count, -1))
        out[rows] += w.bias
    return out


@op(laid_out=True)
def _feed_forward(
    x: np.ndarray, kernel: Callable, last: Linear, *firsts: Linear, layout: Layout
) -> np.ndarray:
    out = np.empty_like(x)
    space = np.empty((len(firsts), min(len(x), PRODUCT_ROWS), len(last.weight)), np.float32)
    for rows in layout.batches(len(x), PRODUCT_ROWS):
        stop_if_abandoned()
        hidden = space[:, : rows.stop - rows.start]
        for w, product in zip(firsts, hidden, strict=True):
            np.matmul(x[rows], w.weight, out=product)
        kernel(*hidden, *(w.bias for w in firsts))
        np.matmul(hidden[0], last.weight, out=out[rows])
        out[rows] += last.bias
    return out


def linear(x: Array, w: Linear) -> Array:
    """x @ weight + bias."""
    if isinstance(x, Call) and x.op in _KERNEL_OF:
        firsts = [each for each in x.inputs if made_by(each, _linear) and each.inputs == x.inputs[0].inputs]
        if len(firsts) == len(x.inputs):
            # Nothing reads or edits the neurons, so one fused op computes the MLP a tile at a time. That op
            # has no derivative, so a pass that needs gradients opens the site "neurons".
            return _feed_forward(
                *firsts[0].inputs, _KERNEL_OF[x.op], w, *(each.constants[0] for each in firsts)
            )
    return _linear(x, w)
