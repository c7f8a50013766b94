"""Which column supplies each field: by its name, by a published layout, or by the user's choice."""

import ast
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any, NamedTuple

from gpt2np.errors import InputError, abridge, quote
from gpt2np.prompts.fields import (
    FIELDS,
    IDS_OF,
    SYNONYMS,
    field_name,
    is_blank,
    is_field,
    plain_name,
    plain_value,
)

Chosen = Mapping[str, str] | str | Iterable[str]  # {"answer": "attribute"}, or "answer=attribute"


class Layout(NamedTuple):
    name: str
    columns: dict[str, str]  # by field. A file has the layout if it has them all, and its `marks`
    marks: tuple[str, ...] = ()
    metric: str | None = None  # its makers' own, where that is not the logit difference
    spelt_in: str | None = None  # a field or label that holds the answer's text, and so vouches for its id


SAVED_RUN = Layout("a run folder", {}, marks=("sample", "token_ids", "bos"))
_BY_ID = {"answer_ids": "correct_idx", "distractor_ids": "incorrect_idx"}
LAYOUTS = (
    Layout("EAP-IG's IOI", _BY_ID, marks=("corrupted_hard",), spelt_in="prompt"),
    Layout("EAP-IG's token ids", _BY_ID),
    Layout("EAP-IG's gender", {"answer_ids": "clean_answer_idx", "distractor_ids": "corrupted_answer_idx"}),
    Layout(
        "EAP-IG's countries",
        {"answer_ids": "country_idx", "distractor_ids": "corrupted_country_idx"},
        spelt_in="country",
    ),
    Layout("EAP-IG's hypernyms", {"distractor": "corrupted_answers"}, marks=("answers", "answers_idx")),
    Layout("EAP-IG's years", {"start_year": "correct_idx"}, marks=("clean",), metric="prob-diff"),
    Layout("EAP-IG's years", {"start_year": "label"}, marks=("clean",), metric="prob-diff"),
    Layout(
        "feature-circuits",
        {
            "prompt": "clean_prefix",
            "corrupt": "patch_prefix",
            "answer": "clean_answer",
            "distractor": "patch_answer",
        },
    ),
    Layout(
        "BLiMP",
        {
            "prompt": "one_prefix_prefix",
            "answer": "one_prefix_word_good",
            "distractor": "one_prefix_word_bad",
        },
    ),
    Layout("PEAP", {"answer": "correct_token", "distractor": "wrong_token"}),
    Layout("PEAP's years", {"start_year": "label"}, marks=("prompt",), metric="prob-diff"),
    Layout("ROME's known facts", {"answer": "attribute"}, marks=("known_id",)),
    Layout(
        "MIB's IOI",
        {
            "corrupt": "s2_io_flip_counterfactual.prompt",
            "answer": "metadata.indirect_object",
            "distractor": "metadata.subject",
        },
    ),
)
# A span of years that stops at its second century: "from the year 1744 to the year 17".
YEARS = re.compile(r"(?<![0-9])(?P<century>[0-9]{2})(?P<start>[0-9]{2})[^0-9]+(?P=century)$")


def parse_chosen(chosen: Chosen | None) -> dict[str, str]:
    """`--column`'s headers by field. An empty header says that no column is that field."""
    if isinstance(chosen, Mapping):
        chosen = [f"{field}={header}" for field, header in chosen.items()]
    headers: dict[str, str] = {}
    for text in [chosen] if isinstance(chosen, str) else chosen or ():
        typed, equals, header = text.partition("=")
        field = field_name(typed)
        if not equals or not is_field(field):
            raise InputError(
                f"--column {quote(text)} is not FIELD=HEADER; the fields are {', '.join(FIELDS)} and at_NAME"
            )
        if field in headers:
            raise InputError(f"--column names two columns for {field}")
        headers[field] = header.strip()
    return headers


def known_names(chosen: Mapping[str, str]) -> tuple[set[str], set[str]]:
    """The headers that can supply a prompt, and all those that mean something."""
    sources = [*((field, field) for field in FIELDS), *((field, name) for name, field in SYNONYMS.items())]
    for columns in (chosen, *(layout.columns for layout in LAYOUTS)):
        for field, header in columns.items():
            sources += [(field, plain_name(header)), (field, plain_name(header.partition(".")[0]))]
    of_prompts = {name for field, name in sources if name and field in ("prompt", "token_ids")}
    return of_prompts, {name for _, name in sources if name}


def list_columns(examples: Mapping[str, Any]) -> str:
    """For a message: each header, with one of its values where that is known.

    A message shows what columns hold and leaves the choice to the user, because a name can mislead: `label`
    may be the answer, a class, or the year that the answers must follow.
    """
    shown = [
        quote(header) + ("" if is_blank(value) else f" (such as {quote(str(value), 30)})")
        for header, value in examples.items()
    ]
    return abridge(shown, 20)


def how_to_name(field: str) -> str:
    return f"--column {field}=HEADER for text, or --column {IDS_OF[field]}=HEADER for token ids"


def missing(field: str, examples: Mapping[str, Any]) -> str:
    return f"no column gives the {field}. The columns are {list_columns(examples)}. Give {how_to_name(field)}"


@dataclass(frozen=True)
class Columns:
    layout: Layout | None
    paths: dict[str, tuple[str, ...]]  # by field, for those that do not go by their own name
    names: dict[str, str]  # by header, the field or label that it is
    unused: list[str]

    def fields(self, record: Mapping[Any, Any]) -> dict[str, Any]:
        """A record's fields and labels, without the blank ones."""
        found: dict[str, Any] = {}
        for header, value in record.items():
            if (name := self.names.get(str(header))) is None:
                continue
            if name in found:
                first = next(str(other) for other in record if self.names.get(str(other)) == name)
                raise InputError(f"{quote(first)} and {quote(str(header))} name the same field; remove one")
            found[name] = plain_value(value)
        for field, path in self.paths.items():
            found[field] = plain_value(_follow(record, path))
        return {name: value for name, value in found.items() if not is_blank(value)}

    @property
    def taken(self) -> dict[str, str]:
        """The column of each field."""
        by_name = {name: header for header, name in self.names.items() if is_field(name)}
        return by_name | {field: ".".join(path) for field, path in self.paths.items()}

    @property
    def labels(self) -> list[str]:
        return list(dict.fromkeys(name for name in self.names.values() if not is_field(name)))


def _follow(value: Any, path: Sequence[str]) -> Any:
    for step in path:
        if isinstance(value, str) and value.startswith(("{", "[")):  # nested data, saved in a table's cell
            try:
                value = ast.literal_eval(value)
            except ValueError, SyntaxError, TypeError, RecursionError, MemoryError:
                return None
        if isinstance(value, Mapping):
            value = value.get(step)
        elif isinstance(value, list | tuple) and step.isdecimal() and int(step) < len(value):
            value = value[int(step)]
        else:
            return None
    return value


def _path(header: str, records: Sequence[Mapping[Any, Any]], spelled: dict[str, str]) -> tuple[str, ...]:
    """The way to a column's values, or () if there is none."""
    if plain_name(header) in spelled:
        return (spelled[plain_name(header)],)
    first, *rest = header.split(".")
    path = (spelled.get(plain_name(first), first), *rest)
    return path if any(_follow(record, path) is not None for record in records) else ()


def _with_twins(fields: Iterable[str]) -> set[str]:
    """Text and ids give the same thing, so whatever supplies one displaces the other."""
    found = set(fields)
    for pair in IDS_OF.items():
        if found.intersection(pair):
            found.update(pair)
    return found


def _layout(records: Sequence[Mapping[Any, Any]], spelled: dict[str, str]) -> Layout | None:
    if spelled.keys() >= set(SAVED_RUN.marks):
        return SAVED_RUN
    has_answers = "answer" in _with_twins(map(field_name, spelled))
    for layout in LAYOUTS:
        needed = (*layout.columns.values(), *layout.marks)
        if not all(header.partition(".")[0] in spelled for header in needed):
            continue
        if has_answers and layout.columns.keys() & {"answer", "answer_ids", "start_year"}:
            continue
        if "start_year" not in layout.columns:
            return layout
        # Other files have a token id or a class in the same column, so the prompts must show these years.
        years, prompts = spelled[layout.columns["start_year"]], spelled[layout.marks[0]]
        matches = sum(start_year(record.get(prompts), record.get(years)) is not None for record in records)
        if 2 * matches >= len(records):
            return layout
    return None


def start_year(prompt: Any, given: Any) -> int | None:
    """The two digits that were `given`, if the prompt's span of years starts at them."""
    span = YEARS.search(str(prompt).strip())
    if span and str(given).strip().removesuffix(".0").zfill(2) == span["start"]:
        return int(span["start"])
    return None


def assign_columns(
    records: Sequence[Mapping[Any, Any]], chosen: Mapping[str, str], lenient: bool = False
) -> Columns:
    """References are read `lenient`ly: they need not have the columns that were chosen for the prompts."""
    headers = list(dict.fromkeys(str(header) for record in records for header in record))
    spelled = {plain_name(header): header for header in headers}
    layout = _layout(records, spelled)
    paths = {}
    for field, header in chosen.items():
        if header and (path := _path(header, records, spelled)):
            paths[field] = path
        elif header and not lenient:
            raise InputError(
                f"--column {field}={header}: there is no such column. "
                f"The columns are {abridge([quote(each) for each in headers], 20)}"
            )
    settled = _with_twins(field for field, header in chosen.items() if field in paths or not header)
    if layout and "start_year" in layout.columns and "answer" in settled:
        layout = None
    if layout:
        own = _with_twins(map(field_name, headers))
        for field, header in layout.columns.items():
            if field not in settled | own and (path := _path(header, records, spelled)):
                paths[field] = path

    names, unused = {}, []
    for header in headers:
        name = field_name(header)
        if not name or (header,) in paths.values():
            continue
        # A run folder numbers its prompts as `sample`, and keeps labels as text.
        is_nested = not is_field(name) and any(isinstance(record.get(header), Mapping) for record in records)
        if name not in settled and name != "sample" and not is_nested:
            names[header] = name
        elif layout is not SAVED_RUN and not any(path[0] == header for path in paths.values()):
            unused.append(header)
    columns = Columns(layout, paths, names, unused)
    if not columns.taken.keys() & {"prompt", "token_ids"}:
        raise InputError(missing("prompt", {header: records[0].get(header) for header in headers}))
    if "corrupt" not in _with_twins([*columns.taken, *chosen]) and layout is None and not lenient:
        _refuse_misspelt_pair([header for header, name in names.items() if not is_field(name)], records[0])
    return columns


def _refuse_misspelt_pair(headers: Sequence[str], record: Mapping[Any, Any]) -> None:
    """Without its corrupt column, an audit would go on under zero alone."""
    spellings = ["corrupt", "corrupted", "corrupt_text", "corrupted_prompt", "counterfactual"]
    for header in headers:
        name = plain_name(header)
        if get_close_matches(name, spellings, cutoff=0.8) or name == "counterfactual_prompt":
            raise InputError(
                f"the column {list_columns({header: record.get(header)})} may hold the corrupt prompts. "
                f"If it does, give {how_to_name('corrupt')}. If it does not, give --column corrupt="
            )
