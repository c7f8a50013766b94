"""A table as plain columns, which prints as one and goes into pandas as it is."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from gpt2np.arguments import whole_number
from gpt2np.errors import InputError, abridge
from gpt2np.show.layout import Section, Table, as_html, as_text

ROWS_PRINTED = 30


def _cell(value: Any) -> str:
    if value is None:
        return "-"
    if isinstance(value, list):
        return f"[{abridge([_cell(each) for each in value])}]"
    return f"{value:.3f}" if isinstance(value, float | np.floating) else str(value)


def _flat(record: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in record.items():
        flat |= _flat(value, f"{prefix}{name}.") if isinstance(value, Mapping) else {prefix + name: value}
    return flat


class Frame(dict[str, Any]):
    """Columns of equal length, by name. `pandas.DataFrame(frame)` takes it."""

    def __init__(self, columns: Mapping[str, Any], title: str = "") -> None:
        super().__init__(columns)
        self.title = title

    @classmethod
    def of(cls, records: Iterable[Mapping[str, Any]], title: str = "") -> Frame:
        """A field of a nested record becomes a column such as `intervals.R`."""
        rows = [_flat(record) for record in records]
        names = dict.fromkeys(name for row in rows for name in row)
        return cls({name: [row.get(name) for row in rows] for name in names}, title)

    def top(self, column: str, count: int = 10) -> Frame:
        """The rows in which a column is furthest from zero, in that order."""
        if not isinstance(column, str) or column not in self:
            raise InputError(f"there is no column {column!r}; the columns are {', '.join(self)}")
        try:
            sizes = np.abs(np.array(self[column], float))
        except TypeError, ValueError:
            raise InputError(
                f"the column {column!r} does not hold numbers, so cannot rank the rows"
            ) from None
        order = np.argsort(-sizes, kind="stable")[: whole_number(count, "count", 0)]
        chosen = {
            name: values[order] if isinstance(values, np.ndarray) else [values[row] for row in order]
            for name, values in self.items()
        }
        return Frame(chosen, self.title)

    def _section(self) -> Section:
        first = zip(*(values[:ROWS_PRINTED] for values in self.values()), strict=True)
        table = Table(list(self), [[_cell(value) for value in row] for row in first])
        more = max(map(len, self.values()), default=0) - ROWS_PRINTED
        return Section(self.title, [table, f"... and {more:,} more rows."] if more > 0 else [table])

    def __repr__(self) -> str:
        return as_text([self._section()])

    def _repr_html_(self) -> str:
        return as_html([self._section()])
