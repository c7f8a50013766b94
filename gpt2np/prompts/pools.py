"""Which reference prompts each prompt's mean is taken over."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from gpt2np.errors import InputError, quote
from gpt2np.prompts.pairs import Positions, common_ending, ending, lie_in_ending, unequal
from gpt2np.prompts.prompt import BadRow, Prompt, Prompts, refuse_rows

EVERYWHERE: Positions = (None,)


@dataclass(frozen=True)
class Pool:
    template: str | None
    tokens: int  # of each of its samples, BOS included
    samples: list[int]  # the prompts that take their means from it
    references: list[int]  # of any length; they are aligned at END


@dataclass(frozen=True)
class Pools:
    references: Sequence[Prompt]
    pools: list[Pool]
    # By sample: why the references of its own length will not do, and why none will.
    unfit: dict[int, str] = field(default_factory=dict)
    hopeless: dict[int, str] = field(default_factory=dict)

    def mixes_lengths(self, pool: Pool) -> bool:
        return any(len(self.references[index].tokens) != pool.tokens for index in pool.references)

    def as_records(self) -> list[dict[str, Any]]:
        return [
            vars(pool) | ({"any_length": True} if self.mixes_lengths(pool) else {}) for pool in self.pools
        ]

    def faults(self, prompts: Sequence[Prompt], positions: Positions) -> list[BadRow]:
        """The rows that have no mean at these positions."""
        causes = dict(self.hopeless)
        narrowest: dict[str | None, int] = {}  # by template, where some node lies outside the common ending
        for pool in filter(self.mixes_lengths, self.pools):
            first, *others = (self.references[index].tokens for index in pool.references)
            alike = min((common_ending(first, other) for other in others), default=len(first))
            for prompt in (prompts[sample] for sample in pool.samples):
                shared = min(alike, common_ending(prompt.tokens, first))
                if not lie_in_ending(prompt, positions, shared):
                    narrowest[pool.template] = min(shared, narrowest.get(pool.template, shared))
        # Without these rows, their templates would be pooled by length again.
        for sample, cause in self.unfit.items():
            if (template := prompts[sample].columns.get("template")) in narrowest:
                only = f"{ending(narrowest[template])}, and no pattern"
                causes.setdefault(sample, f"{cause}; references of other lengths can serve only nodes {only}")
        return sorted(BadRow(prompts[sample].row, cause) for sample, cause in causes.items())

    def require(self, prompts: Sequence[Prompt], positions: Positions) -> None:
        advice = "Add references for these rows, or use another replacement than the mean."
        refuse_rows(self.faults(prompts, positions), len(prompts), "the prompts", advice)


def corrupt_references(prompts: Sequence[Prompt]) -> list[Prompt]:
    return [
        Prompt(
            prompt.corrupt or "", prompt.corrupt_tokens, prompt.bos, columns=prompt.columns, row=prompt.row
        )
        for prompt in prompts
        if prompt.corrupt_tokens
    ]


def make_pools(
    prompts: Sequence[Prompt],
    references: Sequence[Prompt] | None = None,
    hidden_from_dev: Collection[int] = (),
    positions: Positions = EVERYWHERE,
) -> Pools:
    """`pool_references`, refusing the rows that have no mean at some positions."""
    pools = pool_references(prompts, references, hidden_from_dev)
    pools.require(prompts, positions)
    return pools


def skip_unpooled(prompts: Prompts, references: Sequence[Prompt] | None, positions: Positions) -> None:
    # A skipped row takes its corrupt prompt out of the references, which may empty another pool.
    while prompts.skip(pool_references(prompts, references).faults(prompts, positions)):
        pass


def pool_references(
    prompts: Sequence[Prompt], references: Sequence[Prompt] | None, hidden_from_dev: Collection[int] = ()
) -> Pools:
    """Pool references by template and length, or by template alone where lengths will not do.

    They are the corrupt prompts unless given. A search names those that no dev prompt may draw on.
    """
    references = corrupt_references(prompts) if references is None else references
    if not references:
        raise InputError("a mean needs references: give --reference FILE, or the prompts a corrupt column")
    candidates = defaultdict(list)
    for index, reference in enumerate(references):
        candidates[reference.columns.get("template"), reference.bos].append(index)
    takers = defaultdict(list)
    for sample, prompt in enumerate(prompts):
        is_dev = bool(hidden_from_dev) and prompt.columns.get("split") == "dev"
        takers[prompt.columns.get("template"), prompt.bos, len(prompt.tokens), is_dev].append(sample)

    choices = []
    unfit = _unequal_pairs(prompts, references)
    hopeless: dict[int, str] = {}
    widened = set()  # dev prompts apart, so that no test row bears on their means
    for (template, bos, length, is_dev), samples in takers.items():
        members = [index for index in candidates[template, bos] if not (is_dev and index in hidden_from_dev)]
        as_long = [index for index in members if len(references[index].tokens) == length]
        own, wide = Pool(template, length, samples, as_long), Pool(template, length, samples, members)
        label = "no template" if template is None else f"template {quote(template)}"
        empty = f"no {'dev reference' if is_dev else 'reference'} has {length - bos} tokens and {label}"
        unfit |= _without_mean(own, prompts, references, empty)
        hopeless |= _without_mean(wide, prompts, references, empty)
        if any(sample in unfit and sample not in hopeless for sample in samples):
            widened.add((template, is_dev))
        choices.append(((template, is_dev), own, wide))
    pools = [wide if kind in widened else own for kind, own, wide in choices]
    return Pools(references, pools, unfit, hopeless)


def _unequal_pairs(prompts: Sequence[Prompt], references: Sequence[Prompt]) -> dict[int, str]:
    """Where the references are the pairs, length would part a prompt from its own."""
    if not {each.tokens for each in references} <= {prompt.corrupt_tokens for prompt in prompts}:
        return {}
    cause = "its corrupt prompt, which is its reference, has another length"
    return {sample: cause for sample, prompt in enumerate(prompts) if unequal([prompt])}


def _without_mean(
    pool: Pool, prompts: Sequence[Prompt], references: Sequence[Prompt], empty: str
) -> dict[int, str]:
    distinct = {references[index].tokens for index in pool.references}
    if not distinct:
        return dict.fromkeys(pool.samples, f"its pool for the mean is empty: {empty}")
    cause = "its pool for the mean holds only the prompt itself, so any circuit would look faithful"
    return {sample: cause for sample in pool.samples if distinct == {prompts[sample].tokens}}
