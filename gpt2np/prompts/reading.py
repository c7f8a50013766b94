"""A whole set of prompts, from a file or a list, with every bad row found at once."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from gpt2np.arguments import flag, listed, of_kind, whole_number
from gpt2np.checkpoint.tokenizer import Tokenizer
from gpt2np.errors import InputError, quote
from gpt2np.metrics import Metric, MetricChoice, choose_metric
from gpt2np.prompts import slips
from gpt2np.prompts.answers import further_tokens
from gpt2np.prompts.auto_circuit import place_indices
from gpt2np.prompts.encode import encode_fields, rechecked
from gpt2np.prompts.layouts import Chosen, parse_chosen
from gpt2np.prompts.needs import drop_incomplete_sides, lacking, require_sides
from gpt2np.prompts.positions import Position, parse_position
from gpt2np.prompts.prompt import BadRow, Prompt, Prompts, refuse_rows, tokens_of
from gpt2np.prompts.records import PromptSource as PromptSource
from gpt2np.prompts.records import Records, open_sheet, read_records

MAX_PROMPTS = 100_000
MAX_TOKENS = 5_000_000
ROWS_TO_LEARN_FROM = 1000


def read_prompts(
    source: PromptSource,
    tokenizer: Tokenizer,
    *,
    bos: bool | None = None,
    exact_answers: bool = False,
    skip_bad_rows: bool = False,
    column: Chosen | None = None,
    encoding: str | None = None,
    samples: int | None = None,
    metric: MetricChoice | None = None,
    scored: bool = True,
    needs: str | Iterable[str | Position | None] = (),
) -> Prompts:
    """Read a prompt file, or a list of records with the same fields.

    `column` maps fields to headers, and `samples` takes the first rows. A row is bad if it lacks one of the
    positions in `needs`, or what `metric` needs. References are read with `scored=False`. By default a
    text gets BOS if the model's tokenizer adds one.
    """
    is_file = isinstance(source, str | os.PathLike)
    name = "the prompts" if scored else "the references"
    if is_file:
        name = str(source)
    tokenizer = of_kind(tokenizer, Tokenizer, "model.tokenizer")
    bos = None if bos is None else flag(bos, "bos")
    samples = None if samples is None else whole_number(samples, "samples", 1, MAX_PROMPTS)
    needed = [at if at is None else parse_position(at) for at in listed(needs, str | Position, "positions")]
    chosen = parse_chosen(column)
    scored_by = choose_metric(metric) if scored and metric is not None else None
    sheet = open_sheet(source, encoding, chosen, max((samples or MAX_PROMPTS) + 1, ROWS_TO_LEARN_FROM))
    if samples is None and len(sheet.rows) > MAX_PROMPTS:
        advice = "; take the first with --samples" if scored else ""
        raise InputError(f"{name}: over the limit of {MAX_PROMPTS:,} prompts{advice}")
    if not sheet.rows:
        raise InputError(f"{name}: there are no prompts")
    try:
        records = read_records(sheet, chosen, exact_answers, samples, scored)
        found, bad = _encode(records, tokenizer, bos, exact_answers, scored)
        found, notes = place_indices(found, sheet.shared, records.reading.columns)
        earlier = source if isinstance(source, Prompts) else Prompts(reading=records.reading)
        if len(records.rows) < len(sheet.rows):
            notes.append(f"Only the first rows are taken: {len(records.rows):,}.")
        if is_file:
            notes += slips.unseen_characters(found, tokenizer)
        if scored and found:
            notes += slips.stale_ids(records, found)
            require_sides(found, scored_by, earlier.reading)
            found, dropped = drop_incomplete_sides(found, scored_by)
            notes += dropped
    except InputError as error:
        raise InputError(f"{name}: {error}") from None

    prompts = Prompts(reading=replace(earlier.reading, notes=earlier.reading.notes + notes))
    for prompt, causes in _faults(found, list(dict.fromkeys(needed)), scored_by):
        if causes:
            bad.append(BadRow(prompt.row, "; ".join(causes)))
        else:
            prompts.append(prompt)
    if not prompts or not skip_bad_rows:
        advice = "Mend them, or go on without them with --skip-bad-rows." if prompts else ""
        refuse_rows(sorted(bad), len(records.rows), name, advice)
    prompts.skipped = earlier.skipped + sorted(bad)
    return prompts


def _encode(
    records: Records, tokenizer: Tokenizer, bos: bool | None, exact_answers: bool, scored: bool
) -> tuple[list[Prompt], list[BadRow]]:
    layout = records.columns.layout
    spelt_in = layout.spelt_in if layout and scored and "answer_ids" in records.columns.paths else None
    # Prompts that were read before keep their rows, if those still tell them apart.
    keeps_rows = len({each.row for _, each in records.rows if isinstance(each, Prompt)}) == len(records.rows)
    prompts, bad, tokens = [], [], 0
    for number, fields in records.rows:
        try:
            if isinstance(fields, InputError):
                raise fields
            if isinstance(fields, Prompt):
                number = fields.row if keeps_rows else number
                exact = fields.exact_answers or exact_answers
                prompt = replace(rechecked(fields, tokenizer, bos), row=number, exact_answers=exact)
            else:
                prompt = encode_fields(fields, number, tokenizer, bos, exact_answers, scored)
                if not (exact_answers or "token_ids" in fields):
                    slips.refuse_stray_space(prompt, fields, tokenizer)
                if spelt_in and prompt.answers:
                    slips.refuse_foreign_id(prompt, str(fields.get(spelt_in, "")), tokenizer)
        except InputError as error:
            bad.append(BadRow(number, str(error)))
            continue
        prompts.append(prompt)
        if (
            tokens := tokens + len(prompt.tokens) + further_tokens(prompt.answers + prompt.distractors)
        ) > MAX_TOKENS:
            raise InputError(f"over the limit of {MAX_TOKENS:,} tokens in all")
    return prompts, bad


def _faults(
    prompts: Sequence[Prompt], positions: Sequence[Position | None], metric: Metric | None
) -> Iterator[tuple[Prompt, list[str]]]:
    """What a prompt lacks, or where it is unlike the others."""
    has_templates = any("template" in prompt.columns for prompt in prompts)
    spellings: dict[str, str] = {}
    for prompt, causes in zip(prompts, lacking(prompts, metric), strict=True):
        causes += prompt.lacks(positions)
        # A blank template, or one typed two ways, would silently split a mean's pool and a search's prompts.
        typed = prompt.columns.get("template", "")
        first = spellings.setdefault(" ".join(typed.casefold().split()), typed)
        if has_templates and not typed.strip():
            causes.append("it has no template, where other rows have one")
        elif typed != first:
            causes.append(
                f"its template {quote(typed)} differs from {quote(first)} only in case or spacing; "
                "spell them alike"
            )
        yield prompt, causes


def read_with_references(
    source: PromptSource, reference: PromptSource | None, tokenizer: Tokenizer, **options: Any
) -> tuple[Prompts, Prompts | None]:
    """`options` are those of `read_prompts`. References follow the prompts in BOS and in a last space."""
    has_file = isinstance(source, str | os.PathLike) or isinstance(reference, str | os.PathLike)
    if options.get("encoding") and not has_file:
        raise InputError("--encoding is for a file, and there is none")
    prompts = read_prompts(source, tokenizer, **options)
    if reference is None:
        return prompts, None
    return prompts, read_prompts(
        reference,
        tokenizer,
        bos=all(prompt.bos for prompt in prompts),
        exact_answers=any(prompt.text.endswith(" ") for prompt in prompts),
        skip_bad_rows=options.get("skip_bad_rows", False),
        column=options.get("column"),
        encoding=options.get("encoding"),
        scored=False,
    )


def as_record(sample: int, prompt: Prompt, tokenizer: Tokenizer) -> dict[str, Any]:
    """A line of a run folder's prompts.jsonl, which reads back as the same prompt."""
    record: dict[str, Any] = {"sample": sample, "prompt": prompt.text, "token_ids": list(prompt.tokens)}
    if prompt.corrupt_tokens:
        record |= {"corrupt": prompt.corrupt, "corrupt_ids": list(prompt.corrupt_tokens)}
    for texts, ids, side in (
        ("answers", "answer_ids", prompt.answers),
        ("wrong_answers", "distractor_ids", prompt.distractors),
    ):
        if side:
            record[texts] = [tokenizer.decode(tokens_of(each)) for each in side]
            record[ids] = [list(each) if isinstance(each, tuple) else each for each in side]
    if prompt.answers:
        record["exact_answers"] = True
    if prompt.default_metric:
        record["default_metric"] = prompt.default_metric
    record["bos"] = prompt.bos
    if len(prompt.tokens) > prompt.bos:
        positions = prompt.positions | {"END": len(prompt.tokens) - 1 - prompt.bos}
        record |= {f"at_{name}": at for name, at in positions.items()}
    return record | prompt.columns
