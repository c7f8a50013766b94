"""How a prompt file was read: its tokens, positions and pools."""

from gpt2np.checkpoint.tokenizer import Tokenizer
from gpt2np.errors import InputError, abridge
from gpt2np.metrics import choose_metric
from gpt2np.prompts.needs import default_metric
from gpt2np.prompts.pairs import unequal, what_would_work
from gpt2np.prompts.pools import make_pools, skip_unpooled
from gpt2np.prompts.positions import END
from gpt2np.prompts.prompt import Answer, Prompt, Prompts, tokens_of
from gpt2np.show.common import plural, pool_note
from gpt2np.show.layout import Section, Table


def _describe(sample: int, prompt: Prompt, tokenizer: Tokenizer) -> Section:
    def split(tokens: tuple[int, ...]) -> str:
        return "|".join(tokenizer.pieces(tokens))

    def named(answer: Answer) -> str:
        return f"{split(tokens_of(answer))!r} ({' '.join(map(str, tokens_of(answer)))})"

    lines = [f"prompt:  {split(prompt.tokens)}"]
    if prompt.corrupt_tokens:
        lines.append(f"corrupt: {split(prompt.corrupt_tokens)}")
    sides = {"answer": prompt.answers, "distractor": prompt.distractors}
    if prompt.answers:
        lines.append(
            ", ".join(f"{what} {abridge([*map(named, side)], 4)}" for what, side in sides.items() if side)
        )
    if pieces := tokenizer.pieces(prompt.tokens[prompt.bos :]):
        places = sorted((prompt.positions | {"END": len(pieces) - 1}).items(), key=lambda place: place[1])
        lines.append("at " + ", ".join(f"{name}={at} {pieces[at]!r}" for name, at in places))
    return Section(f"Sample {sample}, row {prompt.row}: {plural(len(prompt.tokens), 'token')}", lines)


def _pairs(prompts: Prompts) -> str:
    line = f"Corrupt pairs, for resampling: {sum(bool(prompt.corrupt_tokens) for prompt in prompts):,}."
    if rows := [prompt.row for prompt in unequal(prompts)]:
        line += (
            f" The lengths differ in rows {abridge(rows)}, so they can serve only {what_would_work(prompts)}."
        )
    return line


def _pools(prompts: Prompts, references: Prompts | None, most: int | None) -> list[str | Table]:
    if references is None and not any(prompt.corrupt_tokens for prompt in prompts):
        return ["A mean would need --reference FILE, or a corrupt column."]
    try:
        pools = make_pools(prompts, references, positions=[END])
    except InputError as error:
        if references is not None:
            raise
        return [*f"No mean is possible: {error}".splitlines()]
    rows = [
        [pool.template or "-", str(pool.tokens), str(len(pool.samples)), str(len(pool.references))]
        for pool in pools.pools[: None if most is None else 4 * most]
    ]
    return [pool_note(pools.as_records()), Table(["template", "tokens", "prompts", "references"], rows)]


def preview(
    prompts: Prompts,
    references: Prompts | None,
    tokenizer: Tokenizer,
    metric: str | None,
    most: int | None,
    skip_bad_rows: bool,
) -> list[Section]:
    if skip_bad_rows and references is not None:
        skip_unpooled(prompts, references, [END])
    everywhere = sorted(set.intersection(*(set(prompt.positions) for prompt in prompts)))
    columns = list(dict.fromkeys(column for prompt in prompts for column in prompt.columns))
    blocks: list[str | Table] = [*prompts.reading.lines()]
    if references is not None:
        blocks += references.reading.lines("References")
    blocks += [
        f"Metric: {choose_metric(metric or default_metric(prompts)).words}.",
        f"Positions that every prompt has: {', '.join([*everywhere, 'END'])}. "
        f"Columns for --by: {abridge(columns) or 'none'}.",
        _pairs(prompts),
        *_pools(prompts, references, most),
    ]
    for what, read in (("row", prompts), ("reference row", references or Prompts())):
        blocks += [f"Skipped {what} {row}: {cause}" for row, cause in read.skipped]
    lengths = [len(prompt.tokens) for prompt in prompts]
    title = f"{plural(len(prompts), 'prompt')} of {min(lengths)} to {max(lengths)} tokens"
    if most and most < len(prompts):
        title += f"; the first {most} are above, and --all shows the rest"
    samples = [_describe(sample, prompt, tokenizer) for sample, prompt in enumerate(prompts[:most])]
    return [*samples, Section(title, blocks)]
