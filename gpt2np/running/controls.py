"""The controls that end every run: a seeded sample of its rows, and a gradient, against the reference."""

import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, islice, repeat, zip_longest
from typing import NamedTuple

import numpy as np

from gpt2np.controls.budget import Bill, Budget, bill_for
from gpt2np.controls.comparing import Comparer, Outcome, describe_row
from gpt2np.controls.sampling import Row, rows_by_control, two_prompts
from gpt2np.cores import map_over_cores
from gpt2np.engine.edits import full
from gpt2np.engine.scorer import Scorer
from gpt2np.parts.kinds import as_members
from gpt2np.reference import Pass
from gpt2np.runs.data import ResultData
from gpt2np.runs.summary import GRADIENT_CONTROL, Control

AT_ONCE = 4  # comparisons, whatever the threads, so that those never change which rows are drawn
FURTHER_ROWS = 10  # at most, beyond the first of each control
ENGINE_PASSES = 2  # what the engine's own gradient for one prompt costs, in passes of the reference


class Comparison(NamedTuple):
    scope: str
    at: str  # what is compared, for the record
    bill: Bill
    make: Callable[[], Outcome]


def add_controls(result: ResultData, scorers: Sequence[Scorer]) -> None:
    """Fill in `controls` and `unchecked`. The first scorer made the rows, and the others only did work."""
    budget = Budget(sum(each.flops for each in scorers))
    controls = dict(_controls(result, scorers, budget))
    first = {name: next(comparisons) for name, comparisons in controls.items()}
    done: dict[str, list[tuple[Comparison, Outcome]]] = {name: [] for name in controls}

    def affordable() -> Iterator[tuple[str, Comparison]]:
        """The gradient, then the cheapest controls, so that a large pool does not crowd out the others."""
        for name in sorted(
            first, key=lambda name: name != GRADIENT_CONTROL and budget.price(first[name].bill)
        ):
            if budget.pay_if_affordable(first[name].bill, is_first=True):
                yield name, first.pop(name)
        further = _in_turn(zip(repeat(name), controls[name]) for name in controls if name not in first)
        for name, comparison in islice(further, FURTHER_ROWS):
            if budget.pay_if_affordable(comparison.bill, is_first=False):
                yield name, comparison

    waiting = affordable()
    while wave := list(islice(waiting, AT_ONCE)):
        # No thread goes to the matrix products, which are too small to gain from it.
        outcomes = list(map_over_cores(lambda each: each[1].make(), wave, min(scorers[0].threads, len(wave))))
        for (name, comparison), outcome in zip(wave, outcomes, strict=True):
            done[name].append((comparison, outcome))
            if outcome.rounding is not None:
                budget.pay_for_float64(comparison.bill)

    records = [_record(name, found) for name, found in done.items() if found]
    result.summary["controls"] = [*result.summary.get("controls", ()), *records]
    result.summary["unchecked"] = [
        {"name": name, "tflop": _in_tflop(budget.price(left.bill))} for name, left in first.items()
    ]
    result.info["controls_tflop"] = {"spent": _in_tflop(budget.spent), "allowed": _in_tflop(budget.limit)}


def _in_tflop(flops: float) -> float:
    return float(f"{flops / 1e12:.2g}")


def _in_turn(sequences: Iterable[Iterable]) -> Iterator:
    return filter(None, chain.from_iterable(zip_longest(*sequences)))


def _controls(
    result: ResultData, scorers: Sequence[Scorer], budget: Budget
) -> Iterator[tuple[str, Iterator[Comparison]]]:
    """Each control's name and its comparisons. A further file of prompts has one control for all its rows."""
    rng = random.Random(f"controls {result.settings['seed']}")
    for number, on_file in enumerate([result, *result.on_other_prompts()]):
        comparer = Comparer(scorers[0].model.weights, on_file)
        samples = two_prompts(comparer, rng, budget.limit / 2)
        rows = rows_by_control(on_file, samples, rng)
        if number:
            of_the_circuit_first = [rows[name] for name in sorted(rows)]
            rows = {f"rows of {result.settings['files'][number]}": _in_turn(of_the_circuit_first)}
        yield from ((name, map(partial(_of_row, comparer), theirs)) for name, theirs in rows.items())
        if not number and any(scorer.took_gradients for scorer in scorers):
            yield GRADIENT_CONTROL, iter([_of_gradient(comparer, scorers[0], samples[0], budget)])


def _of_row(comparer: Comparer, row: Row) -> Comparison:
    label, sample = row
    bill = bill_for(comparer, comparer.labels.meaning(label), sample)
    return Comparison(label.scope, describe_row(label, sample), bill, partial(comparer.row, label, sample))


def _of_gradient(comparer: Comparer, scorer: Scorer, sample: int, budget: Budget) -> Comparison:
    """A sweep's saved estimates of one prompt if there are any, or else the same estimates made afresh."""
    settings, labels = comparer.result.settings, comparer.labels
    name, steps = settings["scopes"][0], settings.get("steps")
    scope, at = labels.scope(name), f"the estimates of sample {sample}"
    if "estimates" in comparer.result.tables:
        what = Pass(scope, replacement=settings["replacements"][0])
        bill = bill_for(comparer, what, sample, 2 * (steps or 1)) | bill_for(comparer, Pass(), sample)
        if sum(bill.values()) <= budget.limit / 2:
            return Comparison(name, at, bill, partial(comparer.saved_estimates, sample))

    # The gradient is the same whatever the donor, so this takes one that needs no pool, and few steps.
    replacement = "resample" if "resample" in settings["replacements"] else "zero"
    steps = steps and min(steps, 2)
    # Near the unedited model, KL's slopes are zero or mere rounding. So a quarter of the scope is ablated.
    is_flat = scorer.metric.column == "kl" and not steps
    knockout = as_members(scope).take(frozenset(range(0, len(scope), 4))) if is_flat else ()
    what = Pass(scope, knockout=knockout, replacement=replacement)

    def compare() -> Outcome:
        alone = Scorer(scorer.model, [scorer.prompts[sample]], metric=scorer.metric, threads=1)
        estimates = alone.estimate(scope, replacement, steps, full(knockout, replacement))
        return comparer.estimates(what, scope, estimates[:, 0], sample, steps)

    bill = bill_for(comparer, what, sample, 2 * (steps or 1))
    return Comparison(name, at, bill | bill_for(comparer, Pass(), sample, 1 + ENGINE_PASSES), compare)


def _record(name: str, done: list[tuple[Comparison, Outcome]]) -> Control:
    comparison, outcome = max(done, key=lambda each: each[1].error / each[1].tolerance)
    record: Control = {
        "scope": comparison.scope,
        "name": name,
        "exact": False,
        "passes": len(done),
        "max_error": outcome.error if np.isfinite(outcome.error) else None,
        "tolerance": outcome.tolerance,
        "holds": outcome.holds,
        "at": comparison.at,
    }
    if outcome.rounding is not None:
        record["rounding"] = outcome.rounding
    return record
