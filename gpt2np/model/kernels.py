"""The loops that NumPy cannot do in one pass. Those that only some runs need load on first use.

Kernels are serial and release the GIL, so threads run them side by side. They check no bounds: callers
pass arrays whose shapes agree by construction.
"""

from typing import Any

import numba
import numpy as np
from numba import types

from gpt2np.model.compiling import kernel

f32 = np.float32  # a bare 0.5 would widen a whole expression to float64


def _in(dtype: Any, ndim: int = 1) -> Any:
    return types.Array(dtype, ndim, "C", readonly=True)


def _out(dtype: Any, ndim: int = 1) -> Any:
    return types.Array(dtype, ndim, "C")


F32, F64, INT, BOOL = types.float32, types.float64, types.int64, types.boolean
MASKED = np.finfo(np.float32).min  # a hidden key's score. It is finite, so that infinity means an overflow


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


@kernel(_in(F32, 2), _in(F32), _in(F32), F32, BOOL, _out(F32, 2), sums=True)
def norm(x: Any, gain: Any, bias: Any, epsilon: Any, centres: Any, out: Any) -> bool:
    """False, with `out` unfinished, if a row's variance is not finite: its scale would be 0 or NaN."""
    rows, width = x.shape
    for row in range(rows):
        total = f32(0)
        if centres:
            for i in range(width):
                total += x[row, i]
        mean = total / f32(width)
        squares = f32(0)
        for i in range(width):
            squares += (x[row, i] - mean) * (x[row, i] - mean)
        if not np.isfinite(squares):
            return False
        scale = f32(1) / np.sqrt(squares / f32(width) + epsilon)
        for i in range(width):
            out[row, i] = (x[row, i] - mean) * scale * gain[i] + bias[i]
    return True


@kernel(_in(F32, 3), _in(F32, 3), _in(F32), F32, BOOL, _out(F32, 3), sums=True, on_first_use=True)
def d_norm(gradient: Any, x: Any, gain: Any, epsilon: Any, centres: Any, out: Any) -> None:
    """Arrays are [row, unit, width]. If `x` has only one unit, every unit of the gradient shares it."""
    rows, units, width = gradient.shape
    normed, scale = np.empty(width, np.float32), f32(0)
    for row in range(rows):
        for unit in range(units):
            if unit < x.shape[1]:
                total = f32(0)
                if centres:
                    for i in range(width):
                        total += x[row, unit, i]
                mean, squares = total / f32(width), f32(0)
                for i in range(width):
                    squares += (x[row, unit, i] - mean) * (x[row, unit, i] - mean)
                scale = f32(1) / np.sqrt(squares / f32(width) + epsilon)
                for i in range(width):
                    normed[i] = (x[row, unit, i] - mean) * scale
            # The norm removes the length, and perhaps the mean, so it passes no gradient along those.
            along_mean, along_length = f32(0), f32(0)
            for i in range(width):
                along_mean += gradient[row, unit, i] * gain[i]
                along_length += gradient[row, unit, i] * gain[i] * normed[i]
            along_mean = along_mean / f32(width) if centres else f32(0)
            along_length /= f32(width)
            for i in range(width):
                passed = gradient[row, unit, i] * gain[i] - along_mean - normed[i] * along_length
                out[row, unit, i] = passed * scale


@kernel(_out(F32, 2), _in(F32))
def tanh_gelu(hidden: Any, bias: Any) -> None:
    """The tanh GELU of hidden + bias, in place: x/2 * (1 + tanh(u)), which is x / (1 + e**(-2u))."""
    for row in range(hidden.shape[0]):
        for i in range(hidden.shape[1]):
            x = hidden[row, i] + bias[i]
            u = f32(0.7978845608) * (x + f32(0.044715) * x * x * x)
            hidden[row, i] = x / (f32(1) + _exp(f32(-2) * u))


@kernel(_in(F32, 2), _in(F32, 2), _out(F32, 2), on_first_use=True)
def d_tanh_gelu(gradient: Any, hidden: Any, out: Any) -> None:
    for row in range(hidden.shape[0]):
        for i in range(hidden.shape[1]):
            x = hidden[row, i]
            u = f32(0.7978845608) * (x + f32(0.044715) * x * x * x)
            d_u = f32(0.7978845608) * (f32(1) + f32(3 * 0.044715) * x * x)
            gate = f32(1) / (f32(1) + _exp(f32(-2) * u))
            slope = gate * (f32(1) + f32(2) * x * (f32(1) - gate) * d_u)
            # Far below zero the slope is all but nothing, and would breed slow subnormal numbers.
            out[row, i] = f32(0) if x < f32(-7) else gradient[row, i] * slope


@numba.njit(inline="always")  # it is too long for the compiler to inline, and a call would not vectorise
def _normal_below(x: Any) -> Any:
    """The standard normal's distribution function, by the erfc of Numerical Recipes (relative error 1e-7)."""
    z = abs(x) * f32(0.7071067812)
    t = f32(1) / (f32(1) + f32(0.5) * z)
    fit = f32(-1.13520398) + t * (f32(1.48851587) + t * (f32(-0.82215223) + t * f32(0.17087277)))
    fit = f32(0.09678418) + t * (f32(-0.18628806) + t * (f32(0.27886807) + t * fit))
    fit = f32(-1.26551223) + t * (f32(1.00002368) + t * (f32(0.37409196) + t * fit))
    tail = f32(0.5) * t * _exp(fit - z * z)
    return tail if x < f32(0) else f32(1) - tail


@kernel(_out(F32, 2), _in(F32), on_first_use=True)
def gelu(hidden: Any, bias: Any) -> None:
    """The exact GELU of hidden + bias, in place."""
    for row in range(hidden.shape[0]):
        for i in range(hidden.shape[1]):
            x = hidden[row, i] + bias[i]
            hidden[row, i] = x * _normal_below(x)


@kernel(_in(F32, 2), _in(F32, 2), _out(F32, 2), on_first_use=True)
def d_gelu(gradient: Any, hidden: Any, out: Any) -> None:
    for row in range(hidden.shape[0]):
        for i in range(hidden.shape[1]):
            x = hidden[row, i]
            slope = _normal_below(x) + x * f32(0.3989422804) * _exp(f32(-0.5) * x * x)
            out[row, i] = f32(0) if x < f32(-8) else gradient[row, i] * slope  # as in d_tanh_gelu


@kernel(_out(F32, 2), _in(F32, 2), _in(F32), _in(F32), on_first_use=True)
def swiglu(gate: Any, up: Any, gate_bias: Any, up_bias: Any) -> None:
    """silu(gate + gate_bias) * (up + up_bias), in place of the gate."""
    for row in range(gate.shape[0]):
        for i in range(gate.shape[1]):
            x = gate[row, i] + gate_bias[i]
            gate[row, i] = x / (f32(1) + _exp(-x)) * (up[row, i] + up_bias[i])


@kernel(_in(F32, 2), _in(F32, 2), _in(F32, 2), _out(F32, 2), _out(F32, 2), on_first_use=True)
def d_swiglu(gradient: Any, gate: Any, up: Any, d_gate: Any, d_up: Any) -> None:
    for row in range(gate.shape[0]):
        for i in range(gate.shape[1]):
            x = gate[row, i]
            sigmoid = f32(0) if x < f32(-40) else f32(1) / (f32(1) + _exp(-x))  # as in d_tanh_gelu
            d_up[row, i] = gradient[row, i] * x * sigmoid
            d_gate[row, i] = gradient[row, i] * up[row, i] * sigmoid * (f32(1) + x * (f32(1) - sigmoid))


@kernel(_in(F32, 3), _in(INT), _in(F32, 2), _in(F32, 2), _out(F32, 3), on_first_use=True)
def rotate(x: Any, positions: Any, cos: Any, sin: Any, out: Any) -> None:
    """Over [row, head, d_head], with `cos` and `sin` as [position, pair]."""
    pairs = cos.shape[1]
    for row in range(x.shape[0]):
        c, s = cos[positions[row]], sin[positions[row]]
        for head in range(x.shape[1]):
            a, b, rest = x[row, head, :pairs], x[row, head, pairs:], x[row, head, 2 * pairs :]
            new_a, new_b, new_rest = (
                out[row, head, :pairs],
                out[row, head, pairs:],
                out[row, head, 2 * pairs :],
            )
            for i in range(pairs):
                new_a[i] = a[i] * c[i] - b[i] * s[i]
            for i in range(pairs):
                new_b[i] = b[i] * c[i] + a[i] * s[i]
            for i in range(len(rest)):
                new_rest[i] = rest[i]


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
                    scores[key, column] = MASKED
        for column in range(columns):
            peak[column] = scores[key, column] if scores[key, column] > peak[column] else peak[column]
    for key in range(keys):
        for column in range(columns):
            # Zero times a score that overflowed is NaN. Minus infinity would otherwise pass as a weight of 0.
            weight = _exp((scores[key, column] - peak[column]) * scale) + f32(0) * scores[key, column]
            scores[key, column] = weight
            total[column] += weight
    for column in range(columns):
        peak[column] = 1 / total[column]
    for key in range(keys):
        for column in range(columns):
            scores[key, column] *= peak[column]


@kernel(_in(F32, 2), F32, _out(F32), _out(F32, 2), on_first_use=True)
def d_softmax(pattern: Any, scale: Any, expected: Any, gradient: Any) -> None:
    """Carry `gradient` from a pattern back to its scores, in place. `expected` is scratch, at zero."""
    keys, columns = pattern.shape
    for key in range(keys):
        for column in range(columns):
            expected[column] += pattern[key, column] * gradient[key, column]
    for key in range(keys):
        for column in range(columns):
            gradient[key, column] = (gradient[key, column] - expected[column]) * pattern[key, column] * scale


@kernel(_in(F32, 2), _in(INT), _out(F32, 2), on_first_use=True)
def add_rows(parts: Any, rows: Any, total: Any) -> None:
    """total[rows] += parts, where a row may come twice."""
    for part, row in enumerate(rows):
        for i in range(total.shape[1]):
            total[row, i] += parts[part, i]


ARRAYS_AT_ONCE = 8  # of senders' changes: each row of the sum is then fetched once for all of them
_TERMS = types.UniTuple(_out(F32, 3), ARRAYS_AT_ONCE), _in(INT, 2), _in(F32, 3), _in(INT), _out(F32, 3)


@kernel(*_TERMS, on_first_use=True)
def add_terms(changes: Any, change_rows: Any, weights: Any, mask: Any, sums: Any) -> None:
    """sums[row] += weights[mask[row]] @ that row's changes, for weights that are mostly zero.

    This is where the engine keeps or drops an edge. `sums` is [row, receiver, d_model], and `weights` is
    [mask, receiver, sender]. Senders are numbered through `changes[0]`, then `changes[1]`, and so on.
    `change_rows[n, row]` is the row of `changes[n]` to read.
    """
    found, weight = np.empty(weights.shape[2], np.int64), np.empty(weights.shape[2], np.float32)
    for row in range(len(sums)):
        first = 0
        for number in range(len(change_rows)):
            change, there = changes[number], change_rows[number, row]
            for receiver in range(sums.shape[1]):
                count = 0
                for sender in range(change.shape[1]):
                    found[count], weight[count] = sender, weights[mask[row], receiver, first + sender]
                    count += weight[count] != 0
                for n in range(0, count - 2, 3):  # three terms for one load and store of the sum
                    a, b, c, x, y, z = (
                        found[n],
                        found[n + 1],
                        found[n + 2],
                        weight[n],
                        weight[n + 1],
                        weight[n + 2],
                    )
                    for i in range(sums.shape[2]):
                        terms = x * change[there, a, i] + y * change[there, b, i] + z * change[there, c, i]
                        sums[row, receiver, i] += terms
                for n in range(count - count % 3, count):
                    a, x = found[n], weight[n]
                    for i in range(sums.shape[2]):
                        sums[row, receiver, i] += x * change[there, a, i]
            first += change.shape[1]


@kernel(*_TERMS, on_first_use=True)
def d_add_terms(d_changes: Any, change_rows: Any, weights: Any, mask: Any, gradient: Any) -> None:
    for row in range(len(gradient)):
        first = 0
        for number in range(len(change_rows)):
            d_change, there = d_changes[number], change_rows[number, row]
            for receiver in range(gradient.shape[1]):
                for sender in range(d_change.shape[1]):
                    weight = weights[mask[row], receiver, first + sender]
                    if weight != 0:
                        for i in range(gradient.shape[2]):
                            d_change[there, sender, i] += weight * gradient[row, receiver, i]
            first += d_change.shape[1]


@kernel(_in(F32, 2), _in(F32), _out(F64), sums=True)
def add_exponentials(logits: Any, peak: Any, total: Any) -> None:
    """total[row] += the sum of e**(logits[row] - peak[row])."""
    for row in range(logits.shape[0]):
        highest, part = peak[row], 0.0
        for i in range(logits.shape[1]):
            part += _exp(logits[row, i] - highest)
        total[row] += part


@kernel(_in(F32, 2), _in(F32, 2), _in(F32, 2), _in(INT), _in(INT), _out(F64), sums=True, on_first_use=True)
def add_weighted_gaps(weights: Any, p: Any, q: Any, p_rows: Any, q_rows: Any, total: Any) -> None:
    """total[pair] += the sum of weights * (p - q), over that pair's rows."""
    for pair in range(len(total)):
        a, b, part = p_rows[pair], q_rows[pair], 0.0
        for i in range(p.shape[1]):
            part += np.float64(weights[a, i]) * (p[a, i] - q[b, i])
        total[pair] += part


@kernel(_in(INT), _in(INT), _in(INT), INT, _out(types.int32), _out(INT), _out(INT), _out(INT))
def number_pairs(
    left: Any, right: Any, previous: Any, count: Any, table: Any, lefts: Any, ids: Any, firsts: Any
) -> int:
    """Fill `ids` so that two cells have the same id just when their pairs (left, right) are equal.

    The planner uses the ids as rows. New ids count up from `count`, and the final count is returned. For
    example, from 0, the pairs (7, 1), (7, 2), (7, 1) get the ids 0, 1, 0. `firsts[id]` is set to the first
    cell with that id.

    A cell that already has an id, which is an own row, is skipped, and no other cell is given that id.
    If `previous[cell]` is an earlier cell, that cell's id is used in place of `left[cell]`. Then equal ids
    mean equal prefixes. `table`, a hash table that starts full of -1, and `lefts` are scratch space.
    """
    last_slot = len(table) - 1
    for cell in range(len(right)):
        if ids[cell] >= 0:
            continue
        a = ids[previous[cell]] if len(previous) and previous[cell] >= 0 else left[cell]
        b = right[cell]
        slot = ((a * 0x1E3779B97F4A7C15 + b * 0x42B2AE3D27D4EB4F) >> 32) & last_slot
        while table[slot] >= 0 and (lefts[table[slot]] != a or right[firsts[table[slot]]] != b):
            slot = (slot + 1) & last_slot
        if table[slot] < 0:
            table[slot], lefts[count], firsts[count] = count, a, cell
            count += 1
        ids[cell] = table[slot]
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
