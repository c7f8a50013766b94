"""The definition of every pass that gpt2np scores: one prompt at a time, and each replacement an assignment.

Start at `Pass`, which says what a saved row means. `Reference.columns`, near the end, computes that row. It
has `Patching` list the changes to make, and `Dense.run` run the model with those changes.

The engine is a faster way to the same numbers, and every run compares some of its rows with this file. The
two share the model's block (in `families/`) and the parsed inputs. Here the block runs on the formulas in
`model/plain_ops.py`, and positions, donors, pools, means, knockouts and scores are all worked out again.

A prompt is a line of a run's prompts.jsonl. A *place* is a layer and one of the sites that the block names.
A *donor* is the run that replacements are taken from. Every array's first axis is the prompt's tokens.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from itertools import chain
from threading import Lock
from typing import Any, NamedTuple, cast

import numpy as np

from gpt2np.circuits.edges import Edges, Graph
from gpt2np.circuits.nodes import Nodes
from gpt2np.families.weights import Weights
from gpt2np.model import plain_ops
from gpt2np.model.forward import forward, unembed
from gpt2np.prompts.positions import Position

Prompt = dict[str, Any]
Tokens = tuple[int, ...]
Place = tuple[int, str]
Activations = dict[Place, np.ndarray]
Change = Callable[[Place, np.ndarray], np.ndarray]  # from the value at a place to the one that goes on

SENDERS = frozenset(["embedding", "z", "mlp"])  # the sites at which an edge can start
VOCABULARY_TILE = 8192  # so that float64 never holds a copy of the whole unembedding


class Pass(NamedTuple):
    """What a row of scores.csv means. With no arguments, it is the unedited model."""

    scope: Nodes | Edges = ()  # the parts that may be replaced
    circuit: Nodes | Edges | None = None  # the parts of the scope that are kept; None keeps them all
    knockout: Nodes | Edges = ()  # parts that are replaced even so
    replacement: str = "none"  # zero, mean or resample; or restore, whose donor is the prompt itself
    corrupt: bool = False  # run the prompt's corrupt pair in its place
    receivers: Nodes | None = None  # for path patching; () stands for the logits

    def replaced(self, covered: Callable[[Any], np.ndarray]) -> np.ndarray:
        """The mask of what is replaced: the scope outside the circuit, and the knockout.

        `covered` turns any nodes or edges into a mask.
        """
        kept = covered(self.scope if self.circuit is None else self.circuit) & ~covered(self.knockout)
        return covered(self.scope) & ~kept


@dataclass(frozen=True)
class Dense:
    """The block, run on every token of one text, in float32 or float64."""

    weights: Weights
    graph: Graph
    dtype: type

    def run(
        self, tokens: Tokens, changes: Sequence[Change] = (), record: Collection[str] = ()
    ) -> tuple[np.ndarray, Activations]:
        """The final stream, and the activations at the sites to `record`, from before any change there."""
        computed = {}

        def site(layer: int, name: str, x: np.ndarray) -> np.ndarray:
            x = x.astype(self.dtype, copy=False)
            if name in record:
                computed[layer, name] = x
            for change in changes:
                x = change((layer, name), x)
            return x

        return forward(self.weights, np.array(tokens), np.arange(len(tokens)), site, plain_ops), computed

    def logits(self, final: np.ndarray) -> np.ndarray:
        table = self.weights.unembedding
        tiles = (table[first : first + VOCABULARY_TILE] for first in range(0, len(table), VOCABULARY_TILE))
        return np.hstack(
            [unembed(replace(self.weights, unembedding=tile), final, plain_ops) for tile in tiles]
        )

    def outputs(self, place: Place, x: np.ndarray) -> tuple[list[int], np.ndarray]:
        """The numbers of the senders at a place, and what each adds to the stream: [token, sender, width]."""
        layer, site = place
        if site != "z":
            return [self.graph.sender_index["EMB" if site == "embedding" else f"MLP{layer}"]], x[:, None]
        senders = [self.graph.sender_index[f"L{layer}H{head}"] for head in range(x.shape[1])]
        by_head = self.weights.layers[layer].attn_out.weight.reshape(*x.shape[1:], -1)
        return senders, (x.swapaxes(0, 1) @ by_head).swapaxes(0, 1)

    def every_output(self, activations: Activations) -> np.ndarray:
        """[token, sender, d_model]. The block reaches the senders in the order of their numbers."""
        return np.hstack([self.outputs(at, x)[1] for at, x in activations.items() if at[1] in SENDERS])

    def receivers(self, place: Place) -> list[int]:
        """The numbers of the receivers at a place, if it has any."""
        layer, site = place
        names = {"mlp_in": [f"MLP{layer}"], "final": ["LOGITS"]}.get(site, [])
        if site in ("q_in", "k_in", "v_in"):
            names = [f"L{layer}H{head}.{site[0]}" for head in range(self.graph.n_head)]
        return [self.graph.receiver_index[name] for name in names]

    def add_edges(self, place: Place, x: np.ndarray, edges: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        """Each receiver's input, plus the outputs along its edges in a mask [token, sender, receiver]."""
        if not (receivers := self.receivers(place)):
            return x
        earlier = slice(self.graph.valid[:, receivers[0]].sum())  # the senders that have edges to here
        terms = edges[:, earlier, receivers].swapaxes(1, 2).astype(self.dtype, "C") @ outputs[:, earlier]
        if place[1] in ("mlp_in", "final"):
            return x + terms[:, 0]
        return x.reshape(len(x), -1, x.shape[-1]) + terms  # from here on, each head has an input of its own


def aligned(x: np.ndarray, length: int) -> np.ndarray:
    """Texts of unequal length line up at their ends. A run refuses to replace a token that has no match."""
    return x[-length:] if len(x) >= length else np.concatenate([np.zeros((length - len(x), *x.shape[1:])), x])


class Donor:
    """The mean of the unedited runs of some texts, token by token. Resampling has one text, the pair."""

    def __init__(self, dense: Dense, texts: Sequence[Tokens]) -> None:
        self.dense, self.texts = dense, texts
        self._computed, self._lock = cache(self._mean), Lock()

    def activations(self, sites: frozenset[str], following: Tokens, length: int) -> Activations:
        with self._lock:  # so that threads wait for one mean, and do not each compute it
            return self._computed(sites, following, length)

    def _mean(self, sites: frozenset[str], following: Tokens, length: int) -> Activations:
        total: dict[Place, Any] = defaultdict(float)
        for text in self.texts:
            for place, x in self.dense.run(text + following, record=sites)[1].items():
                total[place] += aligned(x, length).astype(np.float64)
        return {place: (x / len(self.texts)).astype(self.dense.dtype) for place, x in total.items()}


def pool(
    prompt: Prompt, prompts: Sequence[Prompt], references: Sequence[Prompt], are_pairs: bool
) -> list[Tokens]:
    """The references that a prompt's mean is over: those with its template, its BOS and its length.

    References of every length are pooled if some prompt of the template has no reference of its length but
    itself. They are also pooled if the references are the prompts' corrupt pairs (`are_pairs`), and some
    prompt of the template differs in length from its pair.
    """
    template = prompt.get("template")
    by_length = defaultdict(list)
    for each in references:
        if each.get("template") == template:
            by_length[each["bos"], len(each["token_ids"])].append(tuple(each["token_ids"]))

    def has_a_pool(each: Prompt) -> bool:
        tokens = tuple(each["token_ids"])
        if are_pairs and len(each.get("corrupt_ids", tokens)) != len(tokens):
            return False
        return any(text != tokens for text in by_length[each["bos"], len(tokens)])

    if all(has_a_pool(each) for each in prompts if each.get("template") == template):
        return by_length[prompt["bos"], len(prompt["token_ids"])]
    return [text for (bos, _), texts in by_length.items() if bos == prompt["bos"] for text in texts]


def span(prompt: Prompt, position: Position | None, length: int, following: int) -> slice:
    """Where a position lies in a pass of `length` tokens, of which the last `following` come after END."""
    if position is None:
        return slice(None)
    tokens, bos = len(prompt["token_ids"]), int(prompt["bos"])
    named = {key[3:]: index + bos for key, index in prompt.items() if key.startswith("at_")}
    named |= {"": bos, "END": tokens - 1} | ({"BOS": 0} if bos else {})  # a bare index does not count BOS
    if position.first.name not in named or position.last.name not in named:
        return slice(0)
    first, last = (named[point.name] + point.offset for point in (position.first, position.last))
    if not 0 <= first <= last < tokens:
        return slice(0)
    longer_by = length - following - tokens  # not zero where the pass is of a pair of another length
    return slice(max(first + longer_by, 0), length if position.onward else max(last + longer_by + 1, 0))


class Patching:
    """One pass over one text. `following` is the start of an answer of several tokens, if one is scored."""

    def __init__(self, reference: Reference, what: Pass, following: Tokens) -> None:
        self.dense, self.prompt, self.what = reference.dense, reference.prompt, what
        self.following = following
        self.tokens = tuple(self.prompt["corrupt_ids" if what.corrupt else "token_ids"]) + following
        self.sites = SENDERS if isinstance(what.scope, Edges) else SENDERS | {n.site for n in what.scope}
        self.donor: Activations | None = None  # None is zero everywhere
        if donor := reference.donors.get(what.replacement):
            self.donor = donor.activations(self.sites, following, len(self.tokens))

    def at(self, position: Position | None) -> slice:
        return span(self.prompt, position, len(self.tokens), len(self.following))

    def covered_by_nodes(self, nodes: Nodes, place: Place, x: np.ndarray) -> np.ndarray:
        """A mask of the numbers of x that belong to these nodes."""
        units = defaultdict(list)
        for node in nodes:
            if node.layer == place[0] and node.site == place[1]:
                units[node.position, node.keys].append(node.head)
        mask = np.zeros(x.shape, bool)
        for (position, keys), chosen in units.items():
            if place[1] == "pattern":
                mask[self.at(position), chosen, self.at(keys)] = True
            elif place[1] in ("z", "q", "k", "v", "neurons"):
                mask[self.at(position), chosen] = True
            else:
                mask[self.at(position)] = True
        return mask

    def covered_by_edges(self, edges: Edges | tuple) -> np.ndarray:
        """A mask [token, sender, receiver] of these edges."""
        mask = np.zeros((len(self.tokens), *self.dense.graph.valid.shape), bool)
        for position, held in edges.masks().items() if isinstance(edges, Edges) else ():
            mask[self.at(position)] |= held
        return mask

    def replace_nodes(self, what: Pass, donor: Activations | None) -> Change:
        sites = {node.site for node in cast(Nodes, what.scope)}

        def change(place: Place, x: np.ndarray) -> np.ndarray:
            if place[1] in sites:
                replaced = what.replaced(lambda nodes: self.covered_by_nodes(nodes, place, x))
                x = x.copy()
                x[replaced] = 0 if donor is None else donor[place][replaced]  # A NODE IS REPLACED HERE
            return x

        return change

    def replace_edges(self) -> Change:
        """A receiver reads the sum of its senders: live where the edge is kept, and else the donor's."""
        dense, replaced = self.dense, self.what.replaced(self.covered_by_edges)
        kept = dense.graph.valid & ~replaced
        live = np.zeros((*kept.shape[:2], dense.weights.unembedding.shape[1]), dense.dtype)
        donor = np.zeros_like(live) if self.donor is None else dense.every_output(self.donor)

        def change(place: Place, x: np.ndarray) -> np.ndarray:
            if place[1] in SENDERS:
                senders, outputs = dense.outputs(place, x)
                live[:, senders] = outputs
                return np.zeros_like(x)  # so the stream holds only what no edge carries: biases and positions
            x = dense.add_edges(place, x, kept, live)
            return dense.add_edges(place, x, replaced, donor)  # AN EDGE IS REPLACED HERE

        return change

    def replace_path(self, receivers: Nodes) -> list[Change]:
        """Path patching, as in Wang et al. (2022): the knockout's effect arrives through no other head.

        One pass replaces the sender, holds every other head at its unedited value, and records what arrives
        at the receivers. The scored pass then replaces only the receivers' inputs, with that record.
        """
        (sender,) = cast(Nodes, self.what.knockout)
        unedited = self.dense.run(self.tokens, record=["z"])[1]

        def hold_heads(place: Place, x: np.ndarray) -> np.ndarray:
            if place[1] != "z":
                return x
            held = unedited[place].copy()
            if sender.layer == place[0] and sender.site in ("q", "k", "v", "pattern"):
                held[:, sender.head] = x[:, sender.head]  # a head's input acts through that head
            return held

        direct = [hold_heads, self.replace_nodes(self.what, self.donor)]
        if not receivers:
            return direct
        inputs = tuple(node._replace(site="mlp_in") if node.site == "mlp" else node for node in receivers)
        arriving = self.dense.run(self.tokens, direct, record={node.site for node in inputs})[1]
        return [self.replace_nodes(Pass(scope=inputs, knockout=inputs), arriving)]

    def changes(self) -> list[Change]:
        if self.what.circuit is None and not self.what.knockout:
            return []
        if isinstance(self.what.scope, Edges):
            return [self.replace_edges()]
        if self.what.receivers is not None:
            return self.replace_path(self.what.receivers)
        return [self.replace_nodes(self.what, self.donor)]


def log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits.astype(np.float64) - logits.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))


def alternatives(prompt: Prompt, side: str) -> list[Tokens]:
    """A prompt's answers or its distractors, each as its tokens."""
    return [tuple(each) if isinstance(each, list) else (each,) for each in prompt.get(f"{side}_ids", ())]


class Reference:
    """The passes of one prompt, and their scores. `mean` is the donor made of the prompt's pool."""

    def __init__(self, dense: Dense, prompt: Prompt, mean: Donor | None = None) -> None:
        self.dense, self.prompt = dense, prompt
        pair, itself = (Donor(dense, [tuple(prompt.get(ids, ()))]) for ids in ("corrupt_ids", "token_ids"))
        self.donors = {"mean": mean, "resample": pair, "restore": itself}

    def final(self, what: Pass, following: Tokens = ()) -> np.ndarray:
        """[token, d_model]: the stream after the last layer."""
        patching = Patching(self, what, following)
        return self.dense.run(patching.tokens, patching.changes())[0]

    @cached_property
    def unedited(self) -> np.ndarray:
        """[vocab]: the model's own log-probabilities at END."""
        return log_softmax(self.dense.logits(self.final(Pass())[-1:])[0])

    def columns(
        self, what: Pass, also: Collection[str] = (), final: Callable | None = None
    ) -> dict[str, Any]:
        """A row of scores.csv, with all the `logits` at END. `also` may name kl, loss and top1_answer."""
        stream = cache(partial(final or self.final, what))

        @cache
        def logits_after(following: Tokens) -> np.ndarray:
            """[1 + len(following), vocab]: at END, and at each token that follows it."""
            return self.dense.logits(stream(following)[-1 - len(following) :]).astype(np.float64)

        log_p_after = cache(lambda following: log_softmax(logits_after(following)))
        logits, log_p = logits_after(())[0], log_p_after(())[0]
        row = {"logits": logits, "logit_top1": logits.max(), "logsumexp": logits[0] - log_p[0]}
        sides = {side: alternatives(self.prompt, side) for side in ("answer", "distractor")}
        several_tokens = any(len(tokens) > 1 for tokens in sides["answer"] + sides["distractor"])
        for side, listed in sides.items():
            if listed:
                each = [log_p_after(tokens[:-1])[range(len(tokens)), tokens].sum() for tokens in listed]
                row[f"p_{side}"] = np.exp(each).sum()
                row[f"logit_{side}"] = np.mean(each if several_tokens else logits[np.ravel(listed)])
                if side == "answer":
                    row["logprob"] = np.logaddexp.reduce(each)
        if "top1_answer" in also:  # that column is 1 if an answer leads at every one of its tokens
            row["lead"] = max(
                min(map(lead, logits_after(each[:-1]), each, strict=True)) for each in sides["answer"]
            )
        if "kl" in also:
            row["kl"] = np.exp(self.unedited) @ (self.unedited - log_p)
        if "loss" in also:
            tokens = self.prompt["corrupt_ids" if what.corrupt else "token_ids"]
            blocks = (
                self.dense.logits(stream(())[first : first + 64]) for first in range(0, len(tokens), 64)
            )
            predictions = zip(chain.from_iterable(blocks), tokens[1:], strict=False)
            row["loss"] = -np.mean([log_softmax(before)[token] for before, token in predictions])
        return row


def lead(logits: np.ndarray, token: int) -> float:
    """How far a token is ahead of every other."""
    return logits[token] - np.delete(logits, token).max()


def score(row: dict[str, Any], metric: str) -> float:
    """D: the one number that a run's figures are made of."""
    if metric == "logit-diff":
        return row["logit_answer"] - row["logit_distractor"]
    if metric == "prob-diff":
        return row["p_answer"] - row["p_distractor"]
    return row[metric]  # logprob, kl or loss
