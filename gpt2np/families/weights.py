"""A model's weights, as read-only float32 arrays of checked shapes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from gpt2np.errors import InputError, abridge
from gpt2np.families.config import Config
from gpt2np.families.rotation import Rotation

Array = Any  # an np.ndarray, or a step that stands for one
Site = Callable[[str, Array], Array]  # names a place in a block, and returns what the block goes on with


class Linear(NamedTuple):
    weight: np.ndarray  # [in, out]
    bias: np.ndarray  # shaped like a row of the output; zeros where the model has none
    # For q, k and v: which block of the weight's columns each head takes. Grouped heads take the same one.
    heads: tuple[int, ...] | None = None

    @property
    def flops(self) -> int:
        """For one row. A block of columns that several heads take counts once."""
        blocks = 1 if self.heads is None else len(set(self.heads))
        return 2 * len(self.weight) * blocks * self.bias.shape[-1]

    def by_head(self) -> list[np.ndarray]:
        """Each head's [in, d_head], as a view."""
        width = self.bias.shape[1]
        return [self.weight[:, block * width : (block + 1) * width] for block in self.heads or ()]

    def of_heads(self, heads: Sequence[int]) -> Linear:
        assert self.heads is not None
        return Linear(self.weight, self.bias[list(heads)], tuple(self.heads[head] for head in heads))

    def for_heads(self, n_head: int, d_head: int) -> Linear:
        """With an output of [head, d_head]. If it has too few columns, neighbouring heads share them."""
        by_block = self.bias.reshape(-1, d_head)
        blocks = [head // (n_head // len(by_block)) for head in range(n_head)]
        return Linear(self.weight, read_only(by_block[blocks]), tuple(blocks))

    def thirds(self) -> list[Linear]:
        """Of a product that gives q, k and v side by side."""
        return list(map(Linear, np.split(self.weight, 3, axis=1), np.split(self.bias, 3), strict=True))


class Norm(NamedTuple):
    """centred(x) / scale(x) * gain + bias. An RMS norm is a layer norm with no centring and no bias."""

    gain: np.ndarray
    bias: np.ndarray
    epsilon: float
    centres: bool

    def centred(self, x: np.ndarray) -> np.ndarray:
        return x - x.mean(axis=-1, keepdims=True) if self.centres else x

    def scale(self, x: np.ndarray) -> np.ndarray:
        return np.sqrt((self.centred(x) ** 2).mean(axis=-1, keepdims=True) + self.epsilon)


@dataclass(frozen=True)
class Layer:
    attn_norm: Norm
    q: Linear
    k: Linear
    v: Linear
    attn_out: Linear  # its rows are [head, d_head]
    mlp_norm: Norm
    mlp_in: Linear
    mlp_out: Linear
    attention_scale: float
    n_head: int
    # What only some families have:
    rotation: Rotation | None = None
    shared_key: np.ndarray | None = None  # [head, d_head]: a part of every key, which no pattern depends on
    q_norm: Norm | None = None
    k_norm: Norm | None = None
    mlp_gate: Linear | None = None
    parallel: bool = False

    def of_heads(self, heads: list[int]) -> Layer:
        """With q, k and v for only these heads."""
        q, k, v = (linear.of_heads(heads) for linear in (self.q, self.k, self.v))
        shared_key = None if self.shared_key is None else self.shared_key[heads]
        return replace(self, q=q, k=k, v=v, shared_key=shared_key)


@dataclass(frozen=True)
class Weights:
    block: Callable[..., Array]  # the family's, which says what each layer does with its weights
    token_embedding: np.ndarray  # [vocab, d_model]
    position_embedding: np.ndarray | None  # [position, d_model]; None where attention rotates instead
    layers: tuple[Layer, ...]
    final_norm: Norm
    unembedding: np.ndarray  # [vocab, d_model]


def read_only(array: np.ndarray) -> np.ndarray:
    array.flags.writeable = False
    return array


class Tensors:
    """A checkpoint's tensors by name. Each is taken once, with the shape that the config calls for."""

    def __init__(self, by_name: dict[str, np.ndarray], config: Config) -> None:
        self.unused, self.config = dict(by_name), config

    def look_at(self, name: str, *shape: int) -> np.ndarray:
        """A tensor that is yet to be taken, and can still be rearranged in place."""
        if name not in self.unused:
            raise InputError(f"the checkpoint has no tensor {name}, which its config.json calls for")
        if self.unused[name].shape != shape:
            raise InputError(f"{name} has shape {self.unused[name].shape}, but config.json calls for {shape}")
        return self.unused[name]

    def take(self, name: str, *shape: int) -> np.ndarray:
        self.look_at(name, *shape)
        return read_only(self.unused.pop(name))

    def _bias(self, name: str, width: int, present: bool) -> np.ndarray:
        return self.take(f"{name}.bias", width) if present else read_only(np.zeros(width, np.float32))

    def linear(self, name: str, n_in: int, n_out: int, bias: bool = True) -> Linear:
        """One that is stored as [out, in], as PyTorch's own are."""
        return Linear(self.take(f"{name}.weight", n_out, n_in).T, self._bias(name, n_out, bias))

    def layer_norm(self, name: str, width: int) -> Norm:
        gain = self.take(f"{name}.weight", width)
        return Norm(gain, self._bias(name, width, True), self.config.epsilon, centres=True)

    def rms_norm(self, name: str, width: int) -> Norm:
        gain = self.take(f"{name}.weight", width)
        return Norm(gain, self._bias(name, width, False), self.config.epsilon, centres=False)

    def embeddings(self, of_tokens: str, of_logits: str) -> tuple[np.ndarray, np.ndarray]:
        """The token embedding and the unembedding."""
        shape = self.config.n_vocab, self.config.d_model
        if self.config.tied and of_logits in self.unused:  # savers keep either name of a tied pair, or both
            head = self.unused.pop(of_logits)
            if not np.array_equal(self.unused.setdefault(of_tokens, head), head):
                raise InputError(
                    f"config.json sets tie_word_embeddings, but {of_logits} differs from {of_tokens}"
                )
        embedding = self.take(of_tokens, *shape)
        return embedding, embedding if self.config.tied else self.take(of_logits, *shape)

    def require_all_taken(self) -> None:
        if self.unused:
            raise InputError(
                f"the checkpoint holds tensors that its config.json has no use for: {abridge([*self.unused])}"
            )
