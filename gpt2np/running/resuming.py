"""Resuming a run: its recorded call is made again on its saved inputs, and finished tasks are skipped."""

import dataclasses
import inspect
import os
from collections.abc import Callable
from importlib import import_module
from typing import Any

from gpt2np.checkpoint.files import Identity
from gpt2np.errors import InputError
from gpt2np.folders import UNFINISHED, can_resume
from gpt2np.kinds import KINDS
from gpt2np.model.loading import load_again, load_gpt2, require_same
from gpt2np.result import Result, add_report, open_run
from gpt2np.running.spec import WHERE, Call
from gpt2np.running.unfinished import Unfinished
from gpt2np.runs.data import Record
from gpt2np.runs.folder import MALFORMED, require_run_folder
lazy from gpt2np.executors.submitting import Elsewhere
lazy from gpt2np.model.gpt2 import GPT2

FUNCTIONS = {"study": "run_study"} | {kind: kind for kind in KINDS}


def _recorded_call(call: Call, saved: dict[str, str]) -> tuple[Callable[..., Result], Record]:
    """The function that began a run, and its arguments. `saved` has the paths of the files that they name."""

    def located(given: Any) -> Any:
        return [*map(located, given)] if isinstance(given, list) else saved.get(given, given)

    arguments = {name: located(given) for name, given in call.arguments.items() if name not in WHERE}
    function = getattr(import_module("gpt2np"), FUNCTIONS[call.kind])  # the analyses lie above this module
    inspect.signature(function).bind(None, **arguments)
    return function, arguments


def _continue(unfinished: Unfinished, model: Any, metric: Any, options: Record) -> Result:
    info = unfinished.read_info()
    if info.get("status") == "complete":  # it was stopped while it wrote its report
        result = open_run(unfinished.run)
        add_report(result)
        unfinished.remove()
        return result
    if not can_resume(unfinished.run):
        raise InputError(
            "the run was stopped before it had saved its inputs, or done any work. Start it again"
        )
    try:
        manifest = unfinished.read_manifest()
        saved = {name: str(unfinished.path / name) for name in manifest["files"]}
        analysis, arguments = _recorded_call(Call(**info["call"]), saved)
        identity = Identity(*(info["model"][key] for key in ("name", "revision", "sha256")))
        location = str(manifest["model_location"])
    except InputError:
        raise
    except MALFORMED as error:
        raise InputError(f"the records of {unfinished.run} are malformed ({error!r})") from None

    if arguments.get("metric") == "custom":
        if not callable(metric):
            raise InputError(
                "the run's metric is a Python function, which its folder does not hold. Resume it from "
                "Python, with gpt2np.resume(DIR, metric=FUNCTION)"
            )
        arguments["metric"] = metric
    elif metric is not None:
        raise InputError(f"the run's metric is {info['settings']['metric']}, and a resumed run keeps it")

    if model is None:
        model = load_again(identity, location, options["threads"])
    elif isinstance(model, str | os.PathLike):
        model = load_gpt2(model, options["threads"])
    require_same(model, identity)
    # The run has already chosen this model, and keeps the name by which it knew it.
    model = dataclasses.replace(model, identity=identity, named=True)
    return analysis(model, **arguments, **options, out=unfinished)


def resume(
    folder: str | os.PathLike[str],
    model: GPT2 | str | os.PathLike[str] | None = None,
    *,
    metric: Callable[..., float] | None = None,
    threads: int | None = None,
    executor: Elsewhere | None = None,
    progress: bool = False,
) -> Result:
    """Finish a run that was stopped. One that is already complete is opened.

    `model` is needed only if the run's model has moved, and `metric` only if that was a function.
    """
    run = require_run_folder(folder)
    if not os.path.isdir(run / UNFINISHED):
        return open_run(run)
    unfinished = Unfinished(run)
    try:
        return _continue(
            unfinished, model, metric, {"threads": threads, "executor": executor, "progress": progress}
        )
    finally:
        unfinished.lock.release()
