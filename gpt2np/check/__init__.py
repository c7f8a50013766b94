"""Confirm a run folder from its saved rows, with no model.

Its logic is written twice on purpose: nothing here calls the code that made the
summary. Every figure is derived again with Python's own float64 arithmetic.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from gpt2np.check.conclusions import add_conclusions
from gpt2np.check.controls import controls
from gpt2np.check.derivation import Rows
from gpt2np.check.rows import prompt_faults, score_faults
from gpt2np.errors import InputError
from gpt2np.run_files import changed_files, listed_files, run_info
from gpt2np.runs.data import Record, ResultData
from gpt2np.runs.folder import MALFORMED, read_folder, require_run_folder

CANNOT_PROVE = (
    "This shows that the figures follow from the saved rows, not that the rows came from the model: two "
    "saved logits do not establish an argmax, and the controls' errors and a sweep's estimates are taken as "
    "recorded. To compute rows again with the model, add --replay N or --replay all."
)


@dataclass(frozen=True)
class Replay:
    """What the reference computed again. A row that differs is among the faults."""

    rows: int
    largest_error: float
    in_float64: int  # rows that float32 could not settle
    estimates: int  # prompts whose estimates were compared with a finite difference


@dataclass(frozen=True)
class Check:
    faults: list[str]
    rows: int = 0
    figures: int = 0
    replay: Replay | None = None

    def __bool__(self) -> bool:
        return not self.faults


def _stage_faults(result: ResultData) -> list[str]:
    stages = result.info["stages"]
    return [f"the stage {s['name']!r} is {s['status']}" for s in stages if s["status"] != "complete"]


def _hash_faults(folder: Path) -> list[str]:
    try:
        return list(changed_files(folder, listed_files(folder, run_info(folder) or {})))
    except InputError:  # run.json itself is at fault, and reading the folder has said so
        return []


def _check_content(folder: Path, derive: Callable[[Rows], Record]) -> Check:
    faults: list[str] = []
    try:
        result = read_folder(folder, compare_hashes=False)
        faults += prompt_faults(result)
        faults += score_faults(result)
        again = Rows(result, faults)
        derived = add_conclusions(again, derive(again))
        if records := list(controls(again)):
            derived["controls"] = records
        again.confirm(derived)
        faults += _stage_faults(result)
    except InputError as error:
        return Check([*faults, str(error)])
    except MALFORMED as error:
        return Check([*faults, f"the folder's records are malformed ({type(error).__name__}: {error})"])
    rows = sum(len(table.labels) for table in result.tables.values()) * len(result.prompts)
    return Check(faults, rows, again.figures)


def check_folder(path: str | os.PathLike[str], derive: Callable[[Rows], Record]) -> Check:
    folder = require_run_folder(path)
    found = _check_content(folder, derive)
    return replace(found, faults=list(dict.fromkeys(found.faults + _hash_faults(folder))))
