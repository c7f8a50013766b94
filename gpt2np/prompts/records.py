"""A file or a list as rows of fields, whatever its format and layout."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from gpt2np.errors import InputError, quote
from gpt2np.prompts import auto_circuit, edge_pruning
from gpt2np.prompts.answers import from_start_year
from gpt2np.prompts.encode import as_mapping
from gpt2np.prompts.fields import as_flag
from gpt2np.prompts.files import PLAIN_TEXT, TABLE, Sheet, read_sheet
from gpt2np.prompts.layouts import Columns, assign_columns
from gpt2np.prompts.prompt import Prompt
from gpt2np.prompts.spaces import Spaces
from gpt2np.prompts.tables import Row
from gpt2np.prompts.understood import Reading

PromptSource = str | os.PathLike[str] | Iterable[Mapping[str, Any] | str | Iterable[int] | Prompt]


def open_sheet(source: PromptSource, encoding: str | None, chosen: Mapping[str, str], most: int) -> Sheet:
    if isinstance(source, str | os.PathLike):
        return read_sheet(Path(source).expanduser(), encoding, chosen, most)
    if isinstance(source, Mapping) or hasattr(source, "columns"):  # iterating would give the columns' names
        raise InputError('give a list of records: [record] for one, or a table\'s .to_dict("records")')
    return Sheet(list(islice(enumerate(source, 1), most)))


@dataclass(frozen=True)
class Records:
    rows: list[Row]  # each holds its fields, a Prompt, or the InputError that says why it has neither
    columns: Columns
    reading: Reading


def read_records(
    sheet: Sheet, chosen: Mapping[str, str], exact_answers: bool, samples: int | None, scored: bool
) -> Records:
    """Rows past `samples` only help to tell the layout, and which spaces are meant."""
    records = _each(sheet.rows, as_mapping)
    mappings = [record for _, record in records if isinstance(record, Mapping)]
    if not mappings:
        if chosen and scored and any(isinstance(record, Prompt) for _, record in records):
            raise InputError("they are already read; give `column` to read_prompts")
        return Records(records[:samples], Columns(None, {}, {}, []), Reading(sheet.form, sheet.encoding))
    columns = assign_columns(mappings, chosen, lenient=not scored)
    rows = _each(records, columns.fields)
    layout, notes = columns.layout, []
    name = layout.name if layout else None

    if sheet.form in (TABLE, PLAIN_TEXT):
        spaces = Spaces(rows)
        rows = _each(
            rows[:samples],
            lambda fields: spaces.tidy(fields, as_flag(fields, "exact_answers") or exact_answers),
        )
        notes = spaces.notes()
    rows = rows[:samples]
    taken = dict.fromkeys(chosen, "") | columns.taken
    metric = layout.metric if layout else None
    if sheet.form == PLAIN_TEXT:
        taken, metric = {}, "loss"
    if auto_circuit.has_its_columns(taken) and sheet.shared:
        name = "auto-circuit"
        rows = _each(rows, auto_circuit.as_its_makers_meant)
        if any(isinstance(fields, dict) and "answer_ids" in fields for _, fields in rows):
            taken["answer_ids"] = taken.pop("answer")
    elif auto_circuit.has_its_columns(taken):
        rows = _each(rows, auto_circuit.without_integers)
    elif "start_year" in taken and scored:
        rows = _each(rows, from_start_year)
    elif layout is None and edge_pruning.has_its_tags(rows, taken):
        name, metric = "Edge Pruning", None
        taken["answer"] = "<predict>"
        rows = _each(rows, edge_pruning.cut_at_tags)
    if metric and scored:
        rows = _each(rows, lambda fields: fields | {"default_metric": metric})

    reading = Reading(
        format=sheet.form,
        encoding=sheet.encoding,
        first_not_ascii=_first_not_ascii(records[:samples], sheet.encoding),
        layout=name,
        columns=taken,
        labels=columns.labels,
        unused=columns.unused,
        notes=notes,
    )
    return Records(rows, columns, reading)


def _each(rows: list[Row], step: Callable[[Any], Any]) -> list[Row]:
    """A step on each row that still needs reading. A row that fails it holds the error from then on."""
    done = []
    for number, row in rows:
        try:
            done.append((number, row if isinstance(row, Prompt | InputError) else step(row)))
        except InputError as error:
            done.append((number, error))
    return done


def _first_not_ascii(records: list[Row], encoding: str | None) -> str | None:
    """Outside Unicode, a wrong --encoding seldom raises an error, but the user can see it in one cell."""
    if encoding is None or encoding.casefold().startswith(("utf", "ascii")):
        return None
    for number, record in records:
        for value in record.values() if isinstance(record, Mapping) else ():
            if not (text := str(value)).isascii():
                first = next(index for index, character in enumerate(text) if not character.isascii())
                return f"row {number}, {quote(text[max(first - 20, 0) :])}"
    return None
