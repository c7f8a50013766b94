"""Where heads look."""

from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Any, Unpack

import numpy as np

from gpt2np.arguments import listed
from gpt2np.circuits.nodes import Nodes
from gpt2np.engine.edits import Condition
from gpt2np.errors import InputError
from gpt2np.explain.cache import Pass, cache
from gpt2np.explain.weights import Heads, choose_heads, without_positions
from gpt2np.model.gpt2 import GPT2, prompts_for
from gpt2np.prompts.encode import Texts
from gpt2np.prompts.positions import Position, parse_position
from gpt2np.prompts.prompt import Prompt, require_positions
from gpt2np.show import report
from gpt2np.show.frame import Frame
lazy from gpt2np.show.report.attention import MOST_HEADS, attention


def _usual_keys(prompts: Sequence[Prompt]) -> list[str]:
    """The first token, the positions that every prompt names, and END."""
    named = [name for name in prompts[0].positions if all(name in prompt.positions for prompt in prompts)]
    first = "BOS" if all(prompt.bos for prompt in prompts) else "0"
    return [first, *named, "END"]


def _require_at(queries: Position | None, heads: Nodes, prompts: Sequence[Prompt]) -> None:
    """A head that is named with a position must cover the tokens that attention is read from."""
    for position, head in {head.position: head for head in heads if head.position}.items():
        if not all(set(prompt.span(queries)) <= set(prompt.span(position)) for prompt in prompts):
            raise InputError(
                f"{head} is at {position}, but this table is of attention from {queries or 'every token'}; "
                f'give at="{position}", or name the head as {head.unit}'
            )


def attention_table(
    model: GPT2,
    prompts: Texts,
    at: str | Position | None = "END",
    to: str | Position | Iterable[str | Position] | None = None,
    heads: Heads = "heads",
    **options: Unpack[Pass],
) -> Frame:
    """Each head's mean attention from one position to others. `elsewhere` is that on none of them."""
    batch = prompts_for(model, prompts, options.get("bos"))
    if isinstance(to, str):
        to = to.replace(",", " ").split()
    to = _usual_keys(batch) if to is None else listed(to, Position | Integral, 'positions, such as "IO S2"')
    at, keys = None if at is None else parse_position(at), list(dict.fromkeys(map(parse_position, to)))
    require_positions(batch, [at, *keys])
    named = choose_heads(heads, model.config, batch)
    _require_at(at, named, batch)
    nodes = without_positions(named)
    rows = cache(model, batch, [("pattern", node.layer) for node in nodes], at, **options)
    patterns = np.stack([rows["pattern", node.layer][:, node.head] for node in nodes])  # [head, row, key]

    is_key = np.zeros((len(keys) + 1, len(batch), patterns.shape[2]), bool)
    for column, key in enumerate(keys):
        for number, prompt in enumerate(batch):
            is_key[column, number, prompt.span(key)] = True
    is_key[-1] = ~is_key.any(axis=0)
    means = np.einsum("hrk,crk->ch", patterns, is_key[:, rows.prompt], dtype=np.float64) / len(rows.prompt)
    columns = dict(zip([*map(str, keys), "elsewhere"], means, strict=True))
    return Frame(
        {"head": [node.unit for node in nodes]} | columns, f"Mean attention from {at or 'every token'}"
    )


def attention_chart(
    model: GPT2,
    prompt: str | Prompt,
    layer: int | None = None,
    head: int | None = None,
    bos: bool | None = None,
    *,
    heads: Heads | None = None,
    condition: Condition | None = None,
    references: Sequence[Prompt] | None = None,
) -> Any:
    """A plotly figure of one prompt's attention: in a `layer`, in one `head` of it, or in `heads`."""
    report.require_extra()
    if (heads is None) == (layer is None) or (layer is None and head is not None):
        raise InputError('name a layer and perhaps a head, or else heads="L9H9 L9H6"')
    if heads is None:
        heads = f"L{layer}H{'*' if head is None else head}"
    batch = prompts_for(model, [prompt], bos)
    nodes = without_positions(choose_heads(heads, model.config, batch))  # a chart shows every position
    if len(nodes) > MOST_HEADS:
        raise InputError(
            f"one chart holds up to {MOST_HEADS} heads, not {len(nodes)}; attention_table holds all"
        )
    sites = [("pattern", node.layer) for node in nodes]
    rows = cache(model, batch, sites, condition=condition, references=references)
    patterns = {node.unit: rows["pattern", node.layer][:, node.head] for node in nodes}
    return attention(patterns, model.tokenizer.pieces(rows.token))
