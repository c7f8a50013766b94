"""The controls' records: each error is taken as recorded, and what follows from it is derived again."""

from collections.abc import Iterator

from gpt2np.check.derivation import Rows
from gpt2np.runs.data import Record


def _expected(rows: Rows) -> set[str]:
    """The controls that these rows call for. Each must have been run, or be listed as not checked."""
    if "written_as" in rows.settings:  # formats 1 and 2 had controls in audits only
        replacements = rows.settings["replacements"] if rows.result.kind == "audit" else ()
        first = "every edge summed" if "edges" in rows.saved else "empty intervention"
        return {name for each in replacements for name in (first, f"second route, {each}")}
    names = {f"rows of {name}" for name in rows.settings.get("files", ())[1:]}
    for label in rows.place:
        if label.knockout:
            names.add(f"knockouts of the {'circuit' if label.system == 'kept' else 'model'}, {label.replace}")
        else:
            names.add("circuits" if label.system == "kept" else "unedited runs")
    return names


def controls(rows: Rows) -> Iterator[Record]:
    records = rows.saved.get("controls", [])
    if _expected(rows) - {record["name"] for record in [*records, *rows.saved.get("unchecked", ())]}:
        rows.faults.append("summary.json lacks some of the controls")
    for record in records:
        tolerance = 0.0 if record["exact"] else max(1e-3, 10 * record.get("rounding", 0))
        if "written_as" not in rows.settings:
            tolerance = min(tolerance, 0.1)
        holds = record["max_error"] is not None and record["max_error"] <= tolerance
        if not holds:
            rows.faults.append(
                f"the control {record['name']!r} failed, with an error of {record['max_error']}"
            )
        yield record | {"tolerance": tolerance, "holds": holds}
