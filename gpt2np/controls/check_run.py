"""`gpt2np check` as one call. Only a replay loads a model, so the plain check starts at once."""

import os
from dataclasses import replace
from typing import Literal

from gpt2np.arguments import describe, flag, whole_number
from gpt2np.check import Check, check_folder
from gpt2np.errors import InputError
from gpt2np.kinds import derivation_of
from gpt2np.result import blaming_damage
from gpt2np.runs.folder import read_folder
lazy from gpt2np.controls.replay import ModelChoice, replay_rows


def check_run(
    path: str | os.PathLike[str],
    *,
    replay: int | Literal["all"] | None = None,
    model: ModelChoice = None,
    seed: int = 0,
    threads: int | None = None,
    progress: bool = False,
) -> Check:
    """The faults of a run folder, each naming a row or a figure. The result is true if there are none.

    With `replay`, the reference also computes that many rows again, drawn by `seed`, or "all". That needs the
    run's model, which is found by its recorded name unless `model` gives it, its name or its folder.
    """
    if replay is None and (model is not None or seed):
        raise InputError("--model and --seed are for --replay; a check without it runs no model")
    if isinstance(replay, str) and replay != "all":
        raise InputError(f"--replay takes a number of rows, or all, not {describe(replay)}")
    count = None if replay in (None, "all") else whole_number(replay, "--replay", 1)
    seed, progress = whole_number(seed, "--seed", 0), flag(progress, "progress")

    found = check_folder(path, lambda rows: derivation_of(rows.result.kind).derive(rows))
    if replay is None or not found.rows:  # a folder with no rows could not be read, and its faults say why
        return found
    with blaming_damage(path):
        replayed, faults = replay_rows(
            read_folder(path, compare_hashes=False), count, model, seed, threads, progress
        )
    return replace(found, faults=found.faults + faults, replay=replayed)
