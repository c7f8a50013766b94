"""`check --replay`: a finished run's rows, computed again by the reference."""

import os
import random
from functools import partial

from tqdm import tqdm

from gpt2np.check import Replay
from gpt2np.checkpoint.files import Identity
from gpt2np.checkpoint.locate import MODEL_VARIABLE
from gpt2np.controls.comparing import Comparer, Outcome, describe_row
from gpt2np.cores import map_over_cores, thread_count
from gpt2np.errors import InputError, quote
from gpt2np.model.gpt2 import GPT2
from gpt2np.model.loading import load_again, load_gpt2, require_same
from gpt2np.runs.data import ResultData
from gpt2np.runs.table import Label

ModelChoice = GPT2 | str | os.PathLike[str] | None


def model_of(result: ResultData, given: ModelChoice, threads: int | None) -> GPT2:
    recorded = result.info["model"]
    identity = Identity(recorded["name"], recorded["revision"], recorded["sha256"])
    if given is None:
        if not identity.revision and not os.environ.get(MODEL_VARIABLE):
            raise InputError(
                f"the run's model was a folder named {quote(identity.name)}; give it with --model"
            )
        return load_again(identity, "", threads)
    model = given if isinstance(given, GPT2) else load_gpt2(given, threads)
    require_same(model, identity)
    return model


def _chosen_rows(files: list[ResultData], count: int | None, seed: int) -> list[dict[int, list[Label]]]:
    """For each file of prompts, the labels by sample. Every row is as likely to be drawn as any other."""
    labels = [[label for t in file.tables.values() if t.of_passes for label in t.labels] for file in files]
    sizes = [len(theirs) * len(file.prompts) for theirs, file in zip(labels, files, strict=True)]
    chosen: list[dict[int, list[Label]]] = [{} for _ in files]
    if count is None or count >= sum(sizes):
        return [dict.fromkeys(range(len(f.prompts)), theirs) for f, theirs in zip(files, labels, strict=True)]
    for number in random.Random(f"replay {seed}").sample(range(sum(sizes)), count):
        file = 0
        while number >= sizes[file]:
            number, file = number - sizes[file], file + 1
        sample, place = divmod(number, len(labels[file]))
        chosen[file].setdefault(sample, []).append(labels[file][place])
    return chosen


def _compare(comparer: Comparer, work: tuple[int, Label | None]) -> Outcome:
    sample, label = work
    return comparer.saved_estimates(sample) if label is None else comparer.row(label, sample)


def _work(result: ResultData, rows: dict[int, list[Label]]) -> list[tuple[int, Label | None]]:
    """Each (sample, label) to compare, ordered so that means are reused. None stands for the estimates."""
    prompts, estimates = result.prompts, [None] if "estimates" in result.tables else []
    samples = sorted(rows, key=lambda i: (prompts[i].get("template", ""), len(prompts[i]["token_ids"])))
    return [(sample, label) for sample in samples for label in (*rows[sample], *estimates)]


def replay_rows(
    result: ResultData, count: int | None, model: ModelChoice, seed: int, threads: int | None, progress: bool
) -> tuple[Replay, list[str]]:
    """Compare `count` random rows, or all if it is None. Returns totals, and a fault for each wrong row."""
    loaded = model_of(result, model, threads)
    threads = thread_count(loaded.threads if threads is None else threads)
    files = [result, *result.on_other_prompts()]
    faults, of_rows, estimated = [], [], 0
    for number, (file, rows) in enumerate(zip(files, _chosen_rows(files, count, seed), strict=True)):
        in_file, work = f"{result.settings['files'][number]}, " if number else "", _work(file, rows)
        compare = partial(_compare, Comparer(loaded.weights, file))
        outcomes = map_over_cores(compare, work, max(1, min(threads, len(work))))
        bar = tqdm(outcomes, total=len(work), unit=" rows", leave=False, disable=None if progress else True)
        for (sample, label), outcome in zip(work, bar, strict=True):
            if label is None:
                estimated += 1
            else:
                of_rows.append(outcome)
            if not outcome.holds:
                where = f"the estimates of sample {sample}" if label is None else describe_row(label, sample)
                faults.append(
                    f"{in_file}{where}: the reference differs by {outcome.error:.2g}, "
                    f"where {outcome.tolerance:.2g} is allowed"
                )
    in_float64 = sum(outcome.rounding is not None for outcome in of_rows)
    return Replay(len(of_rows), max(each.error for each in of_rows), in_float64, estimated), faults
