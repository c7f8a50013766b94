"""Per-pass scores, in memory and as CSV. No cell holds users' text, so none can act as a formula."""

import csv
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpt2np.errors import InputError, quote


class Label(NamedTuple):
    """A condition, as a file names it."""

    scope: str
    replace: str  # "none" for an unedited run
    system: str  # "full", "kept" or "corrupt"
    knockout: str = ""
    circuit: str = ""  # a name in the summary's `circuits`; empty for the run's own circuit

    def __str__(self) -> str:
        parts = [self.circuit, self.system, self.knockout and f"without {self.knockout}"]
        return f"{' '.join(filter(None, parts))} (scope {self.scope}, replace {self.replace})"


@dataclass(frozen=True)
class ScoreTable:
    labels: Sequence[Any]  # Labels, or in direct.csv and estimates.csv, Parts
    columns: dict[str, np.ndarray]  # each [label, sample]

    def __getitem__(self, column: str) -> np.ndarray:
        return self.columns[column]

    @cached_property
    def places(self) -> dict[Any, int]:
        return {label: place for place, label in enumerate(self.labels)}

    @property
    def of_passes(self) -> bool:
        return isinstance(self.labels[0], Label)

    def index(self, **fields: str) -> int:
        """The one condition with these labels, such as `index(system="full", replace="none")`."""
        known = self.labels[0]._fields
        if unknown := fields.keys() - set(known):
            raise InputError(f"a condition has no label {min(unknown)!r}; its labels are {', '.join(known)}")
        found = [
            i for i, label in enumerate(self.labels) if all(getattr(label, f) == v for f, v in fields.items())
        ]
        if len(found) != 1:
            raise InputError(f"{len(found)} conditions have {fields}, not one")
        return found[0]

    def as_columns(self) -> dict[str, np.ndarray]:
        """A row for each label and sample, as in the CSV file. `pandas.DataFrame` takes it."""
        samples = next(iter(self.columns.values())).shape[1]
        found = {"sample": np.tile(np.arange(samples), len(self.labels))}
        for field in self._fields:
            found[field] = np.repeat(
                np.array([getattr(label, field) for label in self.labels], object), samples
            )
        return found | {name: column.flatten() for name, column in self.columns.items()}

    @property
    def _fields(self) -> list[str]:
        fields = list(self.labels[0]._fields)
        if "circuit" in fields and not any(label.circuit for label in self.labels):
            fields.remove("circuit")
        return fields

    def lines(self) -> Iterator[str]:
        fields = self._fields
        yield ",".join(["sample", *fields, *self.columns]) + "\n"
        # 9 digits give back a float32.
        numbers = ",".join("%d" if name == "top1" else "%.9g" for name in self.columns)
        for index, label in enumerate(self.labels):
            cells = (getattr(label, field) for field in fields)
            line = ",".join(["%d", *(f'"{cell}"' if "," in cell else cell for cell in cells), numbers]) + "\n"
            columns = [column[index].tolist() for column in self.columns.values()]
            yield "".join(line % row for row in zip(range(len(columns[0])), *columns, strict=True))


class Part(NamedTuple):
    """A term of the direct logit attribution, or a node whose effect is estimated."""

    part: str

    def __str__(self) -> str:
        return self.part


def read_table(path: Path, samples: int) -> ScoreTable:
    """Refuses a table in which any condition lacks a prompt, or has one twice."""
    with path.open(encoding="utf-8", newline="") as file:
        reader = csv.reader(file)
        header = next(reader, [])
        label_type: type[Label | Part] = Part if "part" in header else Label
        fields = [field for field in label_type._fields if field in header]
        names = header[1 + len(fields) :]
        if header[: 1 + len(fields)] != ["sample", *fields] or not fields or not names:
            raise InputError(f"{path.name} has lost its header")
        conditions: dict[tuple[str, ...], int] = {}
        places, numbers, first_number = array("q"), array("d"), 1 + len(fields)
        for line, row in enumerate(reader, 2):
            try:
                if len(row) != len(header) or not 0 <= int(row[0]) < samples:
                    raise ValueError
                numbers.extend(map(float, row[first_number:]))
            except ValueError:
                raise InputError(
                    f"{path.name}, line {line} is cut or malformed: {quote(','.join(row))}"
                ) from None
            places.append(
                conditions.setdefault(tuple(row[1:first_number]), len(conditions)) * samples + int(row[0])
            )
    labels = [label_type(**dict(zip(fields, key, strict=True))) for key in conditions]
    if not labels:
        raise InputError(f"{path.name} has no rows")
    counts = np.bincount(places, minlength=len(labels) * samples)
    if (counts != 1).any():
        place = int(np.flatnonzero(counts != 1)[0])
        fault = "has no row" if counts[place] == 0 else f"has {counts[place]} rows"
        raise InputError(f"{path.name} {fault} for sample {place % samples} of {labels[place // samples]}")
    grid = (
        np.frombuffer(numbers).reshape(-1, len(names))[np.argsort(places)].T.reshape(len(names), -1, samples)
    )
    with np.errstate(over="ignore"):
        unreadable = ~np.isfinite(grid.astype(np.float32))
    if "top1" in names:
        ids = grid[names.index("top1")]
        unreadable[names.index("top1")] |= (ids != np.floor(ids)) | (ids < 0) | (ids > np.iinfo(np.int32).max)
    if unreadable.any():
        column, label, sample = np.argwhere(unreadable)[0]
        value = grid[column, label, sample]
        raise InputError(f"{path.name}: {names[column]} is {value} for sample {sample} of {labels[label]}")
    columns = {
        name: grid[i].astype(np.int32 if name == "top1" else np.float32) for i, name in enumerate(names)
    }
    return ScoreTable(labels, columns)
