"""How a set of prompts was understood, for run.json and for the reader of any output."""

from dataclasses import dataclass, field

from gpt2np.errors import abridge


@dataclass(frozen=True)
class Reading:
    format: str | None = None  # None for records from Python
    encoding: str | None = None
    first_not_ascii: str | None = None  # a row and its cell, where the encoding is not Unicode
    layout: str | None = None
    columns: dict[str, str] = field(default_factory=dict)  # by field; "" where the user said there is none
    labels: list[str] = field(default_factory=list)
    unused: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def lines(self, what: str = "Prompts") -> list[str]:
        lines = []
        if self.format:
            layout = f", in the layout of {self.layout}" if self.layout else ""
            lines.append(f"{what} read as {self.format} ({self.encoding}){layout}.")
        if self.first_not_ascii:
            lines.append(
                f"First text that is not ASCII: {self.first_not_ascii}. If garbled, --encoding is wrong."
            )
        taken = [
            header if header.casefold() == name else f"{header} as {name}"
            for name, header in self.columns.items()
            if header
        ]
        groups = {"Columns used": taken, "Kept as labels": self.labels, "Not used": self.unused}
        if taken and (self.format or self.layout or self.unused):  # a program knows its own records
            lines.append(
                " ".join(f"{title}: {abridge(names, 12)}." for title, names in groups.items() if names)
            )
        return lines + self.notes
