"""Dev prompts, on which a search chooses, and test prompts, which it never sees."""

import random
from collections.abc import Sequence
from dataclasses import replace

from gpt2np.errors import InputError
from gpt2np.prompts.prompt import BadRow, Prompt, refuse_rows


def split_prompts(prompts: Sequence[Prompt], seed: int) -> tuple[list[Prompt], str]:
    """The prompts with a `split` column, and what it came from: "column", "template" or "prompt"."""
    if any("split" in prompt.columns for prompt in prompts):
        bad = [BadRow(prompt.row, "it has no split") for prompt in prompts if "split" not in prompt.columns]
        refuse_rows(bad, len(prompts), "the prompts", "Give every row a split, or none.")
        split, how = list(prompts), "column"
    else:
        keys: list[object] = [prompt.columns.get("template") for prompt in prompts]
        how = "template" if len(set(keys)) > 1 else "prompt"
        if how == "prompt":  # by its tokens, so that a repeated prompt stays on one side
            keys = [prompt.tokens for prompt in prompts]
        distinct = list(dict.fromkeys(keys))
        test = set(random.Random(f"split {seed}").sample(distinct, len(distinct) // 2))
        split = [
            replace(prompt, columns=prompt.columns | {"split": "test" if key in test else "dev"})
            for prompt, key in zip(prompts, keys, strict=True)
        ]
    if len({prompt.columns["split"] for prompt in split}) < 2:
        raise InputError(
            "a search needs at least one dev prompt to choose on and one test prompt to report on"
        )
    return split, how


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
