"""The ops of a block as bare formulas, for one prompt, in the precision of their input.

They use no kernel and no plan, so the fast ops can be held to them.
"""

import math

import numpy as np

from gpt2np.families.rotation import Rotation
from gpt2np.families.weights import Linear, Norm


def lookup(rows: np.ndarray, table: np.ndarray) -> np.ndarray:
    return table[rows]


def norm(x: np.ndarray, w: Norm) -> np.ndarray:
    return w.centred(x) / w.scale(x) * w.gain + w.bias


def linear(x: np.ndarray, w: Linear) -> np.ndarray:
    """For q, k and v, `x` may be [row, head, d_model]: an input for each head."""
    if w.heads is None:
        return x.reshape(len(x), -1) @ w.weight + w.bias
    if x.ndim == 2:
        return (x @ w.weight).reshape(len(x), -1, w.bias.shape[1])[:, list(w.heads)] + w.bias
    return np.stack([x[:, head] @ weight for head, weight in enumerate(w.by_head())], axis=1) + w.bias


def rotate(x: np.ndarray, positions: np.ndarray, rotation: Rotation) -> np.ndarray:
    angles = rotation.angles(positions).astype(x.dtype)[:, None]
    cos, sin, pairs = np.cos(angles), np.sin(angles), len(rotation.frequencies)
    a, b, rest = np.split(x, [pairs, 2 * pairs], axis=-1)
    return np.concatenate([a * cos - b * sin, b * cos + a * sin, rest], axis=-1)


def subtract(x: np.ndarray, constant: np.ndarray) -> np.ndarray:
    return x - constant


def attention_pattern(q: np.ndarray, k: np.ndarray, scale: float) -> np.ndarray:
    scores = q.transpose(1, 0, 2) @ k.transpose(1, 2, 0) * scale  # [head, query, key]
    scores = np.where(np.tri(len(q), dtype=bool), scores, -np.inf)
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return (weights / weights.sum(axis=-1, keepdims=True)).transpose(1, 0, 2)


def attend(pattern: np.ndarray, v: np.ndarray) -> np.ndarray:
    """An edited pattern may give weight to later tokens, which no query can see."""
    return (np.tril(pattern.transpose(1, 0, 2)) @ v.transpose(1, 0, 2)).transpose(1, 0, 2)


def tanh_gelu(x: np.ndarray) -> np.ndarray:
    return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


def gelu(x: np.ndarray) -> np.ndarray:
    return x / 2 * (1 + np.vectorize(math.erf, [x.dtype])(x / math.sqrt(2)))


def swiglu(gate: np.ndarray, up: np.ndarray) -> np.ndarray:
    return gate * (1 + np.tanh(gate / 2)) / 2 * up  # the sigmoid, in a form that cannot overflow
