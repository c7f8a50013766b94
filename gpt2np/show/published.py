"""A run's figures beside published ones, where it has those attached."""

from collections.abc import Iterator

from gpt2np.runs.summary import Published
from gpt2np.show.common import number
from gpt2np.show.layout import Section, Table


def agreement(records: list[Published]) -> str:
    matched = sum(record["agrees"] for record in records)
    return (
        f"Separately, as a reproduction: this run matches {matched} of the {len(records)} published figures."
    )


def _cell(record: Published) -> str:
    both = f"{number(record['ours'])} ({number(record['published'])})"
    return both if record["agrees"] else f"{both} DIFFERS"


def published_sections(records: list[Published]) -> Iterator[Section]:
    """Groups that have the same figures share a table. A lone group is a detail, if it agrees."""
    cells: dict[str, dict[str, str]] = {}
    for record in records:
        cells.setdefault(record["group"], {})[record["figure"]] = _cell(record)
    groups_with: dict[tuple[str, ...], list[str]] = {}
    for group, figures in cells.items():
        groups_with.setdefault(tuple(figures), []).append(group)
    differing = {record["group"] for record in records if not record["agrees"]}
    for names, groups in groups_with.items():
        table = Table(
            ["figure", *groups], [[name, *(cells[group][name] for group in groups)] for name in names]
        )
        detail = len(groups) == 1 and groups[0] not in differing
        yield Section("Ours, with the published figure in parentheses", [table], detail)
