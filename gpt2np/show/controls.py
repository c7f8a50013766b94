"""A run's controls, in words and as a table."""

from collections.abc import Sequence

from gpt2np.runs.data import ResultData
from gpt2np.runs.summary import GRADIENT_CONTROL, Control
from gpt2np.show.layout import Section, Table


def _table(records: Sequence[Control]) -> Table:
    by_scope = len({record["name"] for record in records}) < len(records)
    rows = [
        [
            f"{record['name']} ({record['scope']})" if by_scope else record["name"],
            str(record["passes"] or "-"),
            "not a number" if record["max_error"] is None else f"{record['max_error']:.2g}",
            f"{record['tolerance']:.2g}",
            "yes" if record["holds"] else "NO",
        ]
        for record in records
    ]
    return Table(["control", "passes", "largest error", "allowed", "holds"], rows)


def _largest(records: Sequence[Control]) -> float:
    return max(record["max_error"] or 0 for record in records)


def _what_held(records: Sequence[Control]) -> list[str]:
    gradient = [record for record in records if record["name"] == GRADIENT_CONTROL]
    rows = [record for record in records if "at" in record and record not in gradient]
    routes = [record for record in records if "at" not in record]
    sentences = []
    if rows:
        sentences.append(
            f"The reference, a plain second implementation, computed {sum(each['passes'] for each in rows)} "
            f"of the rows again, and agrees within {_largest(rows):.1e}."
        )
    if gradient:
        sentences.append(f"A gradient matches its finite difference to {_largest(gradient):.1e} of its size.")
    if routes:
        exact = "The exact controls are exact, and a" if any(each["exact"] for each in routes) else "A"
        sentences.append(f"{exact} second route gives every logit within {_largest(routes):.1e}.")
    return [" ".join(sentences)] if sentences else []


def _notes(result: ResultData) -> list[str]:
    """What a reader must know besides the table: failures, coarse rounding, and what was left unchecked."""
    records = result.summary.get("controls", [])
    notes = [
        f'The control "{record["name"]}" failed at {record["at"]}.'
        for record in records
        if not record["holds"] and "at" in record
    ]
    if widened := [record for record in records if "rounding" in record and record["tolerance"] > 1e-3]:
        rounding, allowed = max((record["rounding"], record["tolerance"]) for record in widened)
        notes.append(
            f"Rounding in float32 alone moves a logit by up to {rounding:.1e} here, so an error of "
            f"{allowed:.2g} is allowed. The run's scores are no more exact than that rounding."
        )
    if unchecked := result.summary.get("unchecked"):
        names = "; ".join(each["name"] for each in unchecked)
        notes.append(
            f"NOT CHECKED: {names}. Controls may cost 5% of a run or 0.3 TFLOP, which leaves no room for a "
            "large pool of references, long prompts or a large model. `gpt2np check DIR --replay N` has no "
            "such limit."
        )
    return notes


def control_details(result: ResultData) -> list[str | Table]:
    """For the page, which has room for the table even when every control holds."""
    if not (records := result.summary.get("controls")):
        return [*_notes(result)]
    about = (
        "Checks on the patching itself. An error is the largest difference from a second computation, on the "
        "scale of a logit. A gradient's error is a share of its size."
    )
    return [about, *(_what_held(records) if result.controls_hold else ()), _table(records), *_notes(result)]


def controls(result: ResultData) -> list[Section]:
    records, notes = result.summary.get("controls", []), _notes(result)
    if not records and not notes:
        return []
    title = "Controls on the patching itself"
    if result.controls_hold:
        return [Section(title, [*_what_held(records), *notes])]
    warning = "A CONTROL FAILED. Do not trust the figures of this run."
    return [Section(title, [_table(records), *notes, warning])]
