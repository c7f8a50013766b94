"""Dev prompts, on which a search chooses, and test prompts, which it never sees."""

import random
from collections.abc import Hashable, Sequence
from dataclasses import replace

from gpt2np.errors import InputError
from gpt2np.prompts.prompt import BadRow, Prompt, Prompts, refuse_rows

Link = tuple[int, int]  # two prompts that are to be on one side


def split_prompts(prompts: Prompts, seed: int, skip_bad_rows: bool = False) -> tuple[Prompts, str]:
    """The prompts with a `split` column, and what it came from: "column", "template" or "prompt"."""
    split = Prompts(prompts, prompts.skipped, prompts.reading)
    if any("split" in prompt.columns for prompt in prompts):
        bad = [BadRow(prompt.row, "it has no split") for prompt in prompts if "split" not in prompt.columns]
        refuse_rows(bad, len(prompts), "the prompts", "Give every row a split, or none.")
        seen = _seen_in_dev(split)
        if not (skip_bad_rows and split.skip(seen)):
            advice = "A test prompt must be new to the search: remove these, or add --skip-bad-rows."
            refuse_rows(seen, len(prompts), "the prompts", advice)
        how = "column"
    else:
        how, is_test = _made_split(prompts, seed)
        split[:] = [
            replace(prompt, columns=prompt.columns | {"split": "test" if test else "dev"})
            for prompt, test in zip(prompts, is_test, strict=True)
        ]
    if len({prompt.columns["split"] for prompt in split}) < 2:
        raise InputError(
            "a search needs at least one dev prompt to choose on and one test prompt to report on"
        )
    return split, how


def _seen_in_dev(prompts: Sequence[Prompt]) -> list[BadRow]:
    dev = {prompt.tokens: prompt.row for prompt in prompts if prompt.columns["split"] == "dev"}
    return [
        BadRow(prompt.row, f"this test prompt is also the dev prompt of row {dev[prompt.tokens]}")
        for prompt in prompts
        if prompt.columns["split"] == "test" and prompt.tokens in dev
    ]


def _made_split(prompts: Sequence[Prompt], seed: int) -> tuple[str, list[bool]]:
    """Half of the templates, or else of the prompts, are for the test.

    Copies of a prompt always stay together. So do prompts that are another's corrupt pair, or failing
    that, swapped pairs alone, if that leaves enough on each side.
    """
    copies = _links_by([prompt.tokens for prompt in prompts])
    templates = _links_by([prompt.columns.get("template") for prompt in prompts])
    how, needed = "template", copies + templates
    if len(set(_components(len(prompts), needed))) == 1:
        how, needed = "prompt", copies

    index_of = {prompt.tokens: index for index, prompt in enumerate(prompts)}
    pairs = {(prompt.tokens, prompt.corrupt_tokens) for prompt in prompts}
    chained, swapped = [], []
    for index, prompt in enumerate(prompts):
        if prompt.corrupt_tokens in index_of:
            chained.append((index, index_of[prompt.corrupt_tokens]))
            if (prompt.corrupt_tokens, prompt.tokens) in pairs:
                swapped.append(chained[-1])

    def halves(links: list[Link]) -> list[bool]:
        components = _components(len(prompts), links)
        distinct = list(dict.fromkeys(components))
        test = set(random.Random(f"split {seed}").sample(distinct, len(distinct) // 2))
        return [component in test for component in components]

    def smaller_side(is_test: list[bool]) -> int:
        return min(is_test.count(True), is_test.count(False))

    apart = halves(needed)
    for wanted in (chained, swapped):
        together = halves(needed + wanted)
        if 2 * smaller_side(together) >= smaller_side(apart):
            return how, together
    return how, apart


def _links_by(keys: Sequence[Hashable]) -> list[Link]:
    first: dict[Hashable, int] = {}
    return [(index, first.setdefault(key, index)) for index, key in enumerate(keys)]


def _components(count: int, links: Sequence[Link]) -> list[int]:
    """For each index, one that stands for all that are linked to it."""
    leader = list(range(count))

    def find(index: int) -> int:
        while leader[index] != index:
            leader[index] = leader[leader[index]]
            index = leader[index]
        return index

    for a, b in links:
        leader[find(a)] = find(b)
    return [find(index) for index in range(count)]


def hidden_from_dev(prompts: Sequence[Prompt], references: Sequence[Prompt], from_file: bool) -> set[int]:
    """The references of test rows: those marked so and, in a file, copies of a test prompt or its pair."""
    texts: dict[str, set] = {"dev": set(), "test": set()}
    for prompt in prompts if from_file else ():
        texts[prompt.columns["split"]] |= {prompt.tokens, prompt.corrupt_tokens}
    only_test = texts["test"] - texts["dev"]
    return {
        i
        for i, reference in enumerate(references)
        if reference.columns.get("split") == "test" or reference.tokens in only_test
    }
