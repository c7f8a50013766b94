"""A head's or a neuron's weights, under the field's names, and what it does to tokens."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Unpack

import numpy as np

from gpt2np.arguments import list_of, real_array, whole_number
from gpt2np.checkpoint.config import Config
from gpt2np.circuits.nodes import Node, Nodes, parse_scope
from gpt2np.cores import map_over_cores, thread_count
from gpt2np.errors import InputError, quote
from gpt2np.explain.cache import Pass, cache
from gpt2np.families.weights import Layer
from gpt2np.model import plain_ops
from gpt2np.model.forward import unembed
from gpt2np.model.gpt2 import GPT2, prompts_for
from gpt2np.model.layout import even_slices
from gpt2np.model.ops import norm
from gpt2np.prompts.encode import Texts
from gpt2np.prompts.positions import Position
from gpt2np.prompts.prompt import Prompt, require_positions
from gpt2np.show.frame import Frame

Heads = str | Node | Iterable[str | Node]
Tokens = str | int | Iterable[str | int]  # each a token's text, such as " Mary", or its id

MOST_ENTRIES = 2**28  # in a slice of a circuit: 1 GB, where vocabulary x vocabulary would be 10
ROWS = 256  # whose logits are held at once


def _choose(given: Heads, site: str, example: str, config: Config) -> Nodes:
    names = list_of(given, str | Node, example)
    nodes = parse_scope(" ".join(map(str, names)), config).nodes
    for node in nodes:
        if node.site != site:
            raise InputError(f"{node.unit} is not {example}")
    return nodes


def choose_heads(given: Heads, config: Config, prompts: Sequence[Prompt] = ()) -> Nodes:
    """A circuit's nodes can be passed as they are, so long as some prompt has each of their positions."""
    nodes = _choose(given, "z", "a head, such as L9H9", config)
    require_positions(prompts, (node.position for node in nodes), allow_missing=True)
    return nodes


def without_positions(nodes: Nodes) -> Nodes:
    return tuple(dict.fromkeys(node._replace(position=None) for node in nodes))


def _only(given: Nodes) -> Node:
    nodes = without_positions(given)  # they play no part in weights
    if len(nodes) > 1:
        raise InputError(f"this takes one node at a time, not {len(nodes)}")
    return nodes[0]


def _token_ids(tokens: Tokens | None, model: GPT2) -> list[int] | slice:
    if tokens is None:
        return slice(None)
    ids = []
    for token in list_of(tokens, str | Integral, 'tokens as texts or ids, such as [" Mary", 1757]'):
        found = model.tokenizer.encode(token) if isinstance(token, str) else (int(token),)
        if len(found) != 1 or not 0 <= found[0] < model.config.n_vocab:
            raise InputError(f"{quote(str(token))} is not one token of this model")
        ids.append(found[0])
    return ids


def _product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    if len(left) * len(right) > MOST_ENTRIES:
        raise InputError(f"{len(left):,} by {len(right):,} tokens is too large a slice; ask for fewer")
    return left @ right.T


@dataclass(frozen=True)
class Head:
    """Views of the checkpoint's weights. No norm is folded in, and vectors are rows: q = x @ W_Q + b_Q."""

    name: str
    model: GPT2 = field(repr=False)
    layer: Layer = field(repr=False)
    W_Q: np.ndarray = field(repr=False)  # [d_model, d_head], as are W_K and W_V
    W_K: np.ndarray = field(repr=False)
    W_V: np.ndarray = field(repr=False)
    W_O: np.ndarray = field(repr=False)  # [d_head, d_model]
    b_Q: np.ndarray = field(repr=False)  # [d_head], as are b_K and b_V
    b_K: np.ndarray = field(repr=False)
    b_V: np.ndarray = field(repr=False)

    @property
    def W_OV(self) -> np.ndarray:
        """[d_model, d_model]: from what is attended to, to what is written."""
        return self.W_V @ self.W_O

    @property
    def W_QK(self) -> np.ndarray:
        """[d_model, d_model]: a query's stream on the left, and a key's on the right."""
        self._require_a_distance()
        return self.W_Q @ self.W_K.T

    def _require_a_distance(self) -> None:
        if self.layer.rotation:
            raise InputError(
                "this model rotates queries and keys by their positions, so a head has a QK circuit for each "
                "distance between the two. Choose one first, as in head.at_distance(1) for the previous token"
            )

    def at_distance(self, distance: int) -> Head:
        """The head as it scores a key that many tokens before its query.

        The rotation is folded into W_Q and b_Q, and the gains of any norms on q and k into their weights.
        Without rotary positions, as in GPT-2, the distance changes nothing.
        """
        distance = whole_number(distance, "the distance", 0, self.model.config.n_position - 1)
        own = head_weights(self.model, self.name)  # this one may be at a distance already
        if not (w := own.layer).rotation:
            return own
        q, k = np.vstack([own.W_Q, own.b_Q]), np.vstack([own.W_K, own.b_K])
        if w.q_norm and w.k_norm:
            q, k = q * w.q_norm.gain, k * w.k_norm.gain
        q = plain_ops.rotate(q[None], np.array([distance]), w.rotation)[0]
        return replace(own, layer=replace(w, rotation=None), W_Q=q[:-1], b_Q=q[-1], W_K=k[:-1], b_K=k[-1])

    def ov(self, sources: Tokens, outputs: Tokens | None = None) -> np.ndarray:
        """[source, output]: a slice of the full OV circuit, W_E W_V W_O W_U. By default, every output."""
        weights = self.model.weights
        values = weights.token_embedding[_token_ids(sources, self.model)] @ self.W_V
        return _product(values @ self.W_O, weights.unembedding[_token_ids(outputs, self.model)])

    def qk(self, queries: Tokens, keys: Tokens | None = None) -> np.ndarray:
        """[query, key]: a slice of the full QK circuit, W_E W_Q (W_E W_K)^T. By default, every key."""
        self._require_a_distance()
        embedding = self.model.weights.token_embedding
        left, right = (embedding[_token_ids(tokens, self.model)] for tokens in (queries, keys))
        return _product(left @ self.W_Q @ self.W_K.T, right)

    def write(self, stream: np.ndarray) -> np.ndarray:
        """[row, d_model]: its output if it attended only to each row of a stream, with the norm and bias."""
        rows, width = real_array(stream, "the stream"), len(self.W_V)
        if rows.shape[-1:] != (width,):
            raise InputError(f"the stream must have the shape [row, {width}], not {rows.shape}")
        normed = norm(np.ascontiguousarray(rows, np.float32), self.layer.attn_norm)
        return (normed @ self.W_V + self.b_V) @ self.W_O


def head_weights(model: GPT2, head: str | Node) -> Head:
    """Of one head, such as "L9H9"."""
    node = _only(choose_heads(head, model.config))
    w = model.weights.layers[node.layer]
    W_Q, W_K, W_V = (linear.by_head()[node.head] for linear in (w.q, w.k, w.v))
    b_Q, b_K, b_V = (linear.bias[node.head] for linear in (w.q, w.k, w.v))
    W_O = np.split(w.attn_out.weight, model.config.n_head)[node.head]
    return Head(node.unit, model, w, W_Q, W_K, W_V, W_O, b_Q, b_K, b_V)


@dataclass(frozen=True)
class Neuron:
    """It adds its activation times W_out to the stream. With x as the MLP's normed input, the activation is

    gelu(x @ W_in + b_in), or in a gated MLP, silu(x @ W_gate + b_gate) * (x @ W_in + b_in).
    """

    name: str
    model: GPT2 = field(repr=False)
    W_in: np.ndarray = field(repr=False)  # [d_model], as is W_out
    W_out: np.ndarray = field(repr=False)
    b_in: float
    W_gate: np.ndarray | None = field(default=None, repr=False)
    b_gate: float | None = field(default=None, repr=False)

    def logits(self, outputs: Tokens | None = None) -> np.ndarray:
        """[output]: what one unit of it adds to each logit, before the final norm divides by its scale."""
        weights = self.model.weights
        direction = weights.final_norm.centred(self.W_out) * weights.final_norm.gain
        return weights.unembedding[_token_ids(outputs, self.model)] @ direction


def neuron_weights(model: GPT2, neuron: str | Node) -> Neuron:
    """Of one neuron, such as "MLP10.n2326"."""
    node = _only(_choose(neuron, "neurons", "a neuron, such as MLP10.n2326", model.config))
    w = model.weights.layers[node.layer]
    W_in, b_in = w.mlp_in.weight[:, node.head], float(w.mlp_in.bias[node.head])
    found = Neuron(node.unit, model, W_in, w.mlp_out.weight[node.head], b_in)
    if gate := w.mlp_gate:
        return replace(found, W_gate=gate.weight[:, node.head], b_gate=float(gate.bias[node.head]))
    return found


def copy_scores(
    model: GPT2,
    prompts: Texts,
    at: str | Position | None,
    heads: Heads = "heads",
    top: int = 5,
    **options: Unpack[Pass],
) -> Frame:
    """Wang et al.'s copy score: if a head attended only to a token, would it write that token?

    The stream after layer 0, at each token `at` a position, goes through the head and is unembedded. `copy`
    is the share of them that come among the `top` logits; `negative` is that with the output's sign flipped.
    """
    batch, top = prompts_for(model, prompts, options.get("bos")), whole_number(top, "top", 1)
    nodes = without_positions(choose_heads(heads, model.config, batch))  # `at` is where a head looks
    after_first = "resid" if model.config.n_layer > 1 else "final", 1
    rows = cache(model, batch, after_first, at, **options)

    def shares(node: Node) -> list[float]:
        written = head_weights(model, node).write(rows[after_first])
        streams, tokens = np.concatenate([written, -written]), np.tile(rows.token, 2)
        above = np.empty(len(tokens), np.int64)  # how many logits are above the token's own
        for part in even_slices(0, len(tokens), ROWS):
            logits = unembed(model.weights, streams[part])
            above[part] = (logits > np.take_along_axis(logits, tokens[part, None], axis=1)).sum(axis=1)
        return (above < top).reshape(2, -1).mean(axis=1).tolist()

    threads = thread_count(options.get("threads") or model.threads)
    copy, negative = np.array(list(map_over_cores(shares, nodes, threads))).T
    columns = {"head": [node.unit for node in nodes], "copy": copy, "negative": negative}
    return Frame(columns, f"Copy scores: the share of tokens that a head puts in its top {top}")
