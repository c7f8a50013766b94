"""The loops that NumPy cannot do in one pass. The only module that imports numba.

Kernels are serial and release the GIL, so threads run them side by side. They check no bounds: callers
pass arrays whose shapes agree by construction.
"""

import hashlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba import types

f32 = np.float32  # a bare 0.5 would widen a whole expression to float64


def _in(dtype: Any, ndim: int = 1) -> Any:
    return types.Array(dtype, ndim, "C", readonly=True)


def _out(dtype: Any, ndim: int = 1) -> Any:
    return types.Array(dtype, ndim, "C")


F32, F64, INT, BOOL = types.float32, types.float64, types.int64, types.boolean


def _compile_through_cache(dispatcher: Any, arguments: tuple) -> Any:
    """numba runs whatever code its cache holds, so a hash is kept beside it to catch damage."""
    folder = Path(dispatcher.stats.cache_path)
    name, version = f"kernels.{dispatcher.__name__}", "py{}{}".format(*sys.version_info)
    seal = folder / f"{name}.{version}.sha256"

    def digest() -> bytes:
        files = sorted(folder.glob(f"{name}-*.{version}*.nb?"))
        return hashlib.sha256(b"".join(file.read_bytes() for file in files)).digest()

    if not seal.exists() or seal.read_bytes() != digest():
        dispatcher.recompile()
    dispatcher.compile(arguments)
    dispatcher.disable_compile()
    if dispatcher.stats.cache_misses:
        seal.write_bytes(digest())
    return dispatcher


def kernel(*arguments: Any, sums: bool = False) -> Callable[[Callable], Any]:
    """Compile now, through the disk cache where there is a usable one.

    `sums` lets additions be reordered, so that a sum vectorises. No flag assumes away NaN or infinity.
    """
    flags = {"contract", "reassoc"} if sums else {"contract"}
    options = {"nogil": True, "error_model": "numpy", "fastmath": flags}

    def compile_now(function: Callable) -> Any:
        try:
            return _compile_through_cache(numba.njit(cache=True, **options)(function), arguments)
        except Exception:  # no folder is writable, the disk is full, or another process is in the way
            return numba.njit([arguments], **options)(function)

    return compile_now


@numba.njit(error_model="numpy", fastmath={"contract"})
def _exp(x: Any) -> Any:
    """e**x = 2**n * e**r, with a Taylor series in r. Unlike the library's exp, this vectorises."""
    # Going to 0 and infinity early keeps results clear of subnormal numbers, which are slow.
    bounded = f32(-60) if x < f32(-60) else f32(60) if x > f32(60) else x
    n = np.floor(bounded * f32(1.442695041) + f32(0.5))
    r = bounded - n * f32(0.693359375) + n * f32(2.12194440e-4)  # ln 2 in two parts
    tail = f32(1 / 24) + r * (f32(1 / 120) + r * (f32(1 / 720) + r * f32(1 / 5040)))
    series = f32(1) + r * (f32(1) + r * (f32(1 / 2) + r * (f32(1 / 6) + r * tail)))
    power = np.int32((np.int32(n) + 127) << 23).view(np.float32)
    return f32(0) if x < f32(-60) else f32(np.inf) if x > f32(60) else series * power


@kernel(_in(F32, 2), _in(F32), _in(F32), F32, _out(F32, 2), sums=True)
def layer_norm(x: Any, gain: Any, bias: Any, epsilon: Any, out: Any) -> None:
    rows, width = x.shape
    for row in range(rows):
        total = f32(0)
        for i in range(width):
            total += x[row, i]
        mean = total / f32(width)
        squares = f32(0)
        for i in range(width):
            squares += (x[row, i] - mean) * (x[row, i] - mean)
        scale = f32(1) / np.sqrt(squares / f32(width) + epsilon)
        for i in range(width):
            out[row, i] = (x[row, i] - mean) * scale * gain[i] + bias[i]


@kernel(_out(F32, 2), _in(F32))
def add_bias_and_gelu(hidden: Any, bias: Any) -> None:
    """GPT-2's GELU, x/2 * (1 + tanh(u)), written as the equal x / (1 + e**(-2u))."""
    for row in range(hidden.shape[0]):
        for i in range(hidden.shape[1]):
            x = hidden[row, i] + bias[i]
            u = f32(0.7978845608) * (x + f32(0.044715) * x * x * x)
            hidden[row, i] = x / (f32(1) + _exp(f32(-2) * u))


@kernel(_out(F32, 2), _in(BOOL, 2), F32, _out(F32), _out(F64))
def masked_softmax(scores: Any, visible: Any, scale: Any, peak: Any, total: Any) -> None:
    """Softmax down each column of [key, head * query], over the keys that are visible[key, query].

    `peak` and `total` are scratch space, which starts at minus infinity and at zero.
    """
    keys, columns = scores.shape
    queries = visible.shape[1]
    for key in range(keys):
        for query in range(queries):
            if not visible[key, query]:
                for column in range(query, columns, queries):
                    scores[key, column] = -np.inf
        for column in range(columns):
            peak[column] = scores[key, column] if scores[key, column] > peak[column] else peak[column]
    for key in range(keys):
        for column in range(columns):
            weight = _exp((scores[key, column] - peak[column]) * scale)
            scores[key, column] = weight
            total[column] += weight
    for column in range(columns):
        peak[column] = 1 / total[column]
    for key in range(keys):
        for column in range(columns):
            scores[key, column] *= peak[column]


@kernel(_in(F32, 2), _in(F32), _out(F64), sums=True)
def add_exponentials(logits: Any, peak: Any, total: Any) -> None:
    """total[row] += the sum of e**(logits[row] - peak[row])."""
    for row in range(logits.shape[0]):
        highest, part = peak[row], 0.0
        for i in range(logits.shape[1]):
            part += _exp(logits[row, i] - highest)
        total[row] += part


@kernel(_in(F32, 2), _in(F32, 2), _in(F32, 2), _in(INT), _in(INT), _out(F64), sums=True)
def add_weighted_gaps(weights: Any, p: Any, q: Any, p_rows: Any, q_rows: Any, total: Any) -> None:
    """total[pair] += the sum of weights * (p - q), over that pair's rows."""
    for pair in range(len(total)):
        a, b, part = p_rows[pair], q_rows[pair], 0.0
        for i in range(p.shape[1]):
            part += np.float64(weights[a, i]) * (p[a, i] - q[b, i])
        total[pair] += part


@kernel(_in(INT), _in(INT), _in(BOOL), _in(INT), INT, _out(types.int32), _out(INT), _out(INT, 2))
def number_pairs(
    left: Any, right: Any, chained: Any, reserved: Any, count: Any, table: Any, ids: Any, pairs: Any
) -> int:
    """Give equal pairs (left, right) equal ids, in order of appearance from `count`; return how many.

    A `chained` cell takes the id of the cell before it as its left. A cell whose `reserved` id is not -1
    gets that id to itself. `table` is a hash table full of -1, and `pairs[id]` receives each pair.
    """
    last_slot = len(table) - 1
    for cell in range(len(right)):
        a = ids[cell - 1] if chained[cell] else left[cell]
        b = right[cell]
        found = reserved[cell]
        if found < 0:
            slot = ((a * 0x1E3779B97F4A7C15 + b * 0x42B2AE3D27D4EB4F) >> 32) & last_slot
            while table[slot] >= 0 and (pairs[table[slot], 0] != a or pairs[table[slot], 1] != b):
                slot = (slot + 1) & last_slot
            if table[slot] < 0:
                table[slot] = count
                count += 1
            found = table[slot]
        ids[cell] = found
        pairs[found, 0], pairs[found, 1] = a, b
    return count


@kernel(_in(INT), _in(INT), _out(BOOL))
def mark_chains(previous: Any, tips: Any, marked: Any) -> None:
    """Mark every link on the way from each tip to the start of its prompt."""
    for link in tips:
        while link >= 0 and not marked[link]:
            marked[link] = True
            link = previous[link]


@kernel(_in(INT), _in(INT), _in(INT), _out(BOOL, 2))
def mark_visible(previous: Any, tips: Any, key_of_link: Any, visible: Any) -> None:
    """visible[key, query] = whether that key is on the query's chain."""
    for query in range(len(tips)):
        link = tips[query]
        while link >= 0:
            visible[key_of_link[link], query] = True
            link = previous[link]
