"""Whether a sweep patches or estimates, and how well its estimates agree with patching."""

from collections.abc import Sequence

import numpy as np

from gpt2np.engine.edits import CLEAN
from gpt2np.engine.requirements import require_estimable
from gpt2np.errors import InputError, quote
from gpt2np.metrics import choose_metric
from gpt2np.prompts.pairs import unequal
from gpt2np.prompts.prompt import Prompt
from gpt2np.running.inputs import Inputs
from gpt2np.runs.maps import by_strength
from gpt2np.runs.summary import Agreement, Figures, SweptNode

METHODS = ("exact", "gradient", "ig")
STEPS = 5
MOST_NODES, MOST_ESTIMATES = 1_000_000, 100_000_000
PATCHED_EXACTLY = 10  # of the strongest estimates


def ig_applies(prompts: Sequence[Prompt], replace: str) -> bool:
    return replace == "resample" and not unequal(prompts)


def choose_method(
    method: str | None, steps: int | None, inputs: Inputs, replace: str, all_edges: bool = False
) -> tuple[str, int | None]:
    """The method, and its steps if it is `ig`."""
    if method is None and not all_edges:
        method = "exact"
    elif method is None:
        method = "ig" if ig_applies(inputs.prompts, replace) or steps is not None else "gradient"
    method = method.strip().lower()
    if method not in METHODS:
        raise InputError(f"{quote(method)} is not a method; use {', '.join(METHODS)}")
    if method != "ig" and steps is not None:
        raise InputError(f"--steps is for --method ig, and this sweep's method is {method}")
    if method == "ig" and steps is None:
        steps = STEPS
    if method != "exact":
        require_estimable(choose_metric(inputs.metric), inputs.prompts, replace, steps, CLEAN)
    return method, steps


def require_room_for_estimates(nodes: int, prompts: int) -> None:
    if nodes > MOST_NODES or nodes * prompts > MOST_ESTIMATES:
        raise InputError(
            f"{nodes:,} nodes on {prompts:,} prompts is over the limit of {MOST_NODES:,} nodes and "
            f"{MOST_ESTIMATES:,} estimates"
        )


def add_patched(figures: Figures, patched: list[SweptNode]) -> None:
    """As the sweep's records or, if it has estimates, as the exact effects of `to_patch`, in order."""
    if "sweep" not in figures:
        figures["sweep"] = patched
        return
    strongest = to_patch(figures)
    for record, found in zip(strongest, patched, strict=True):
        record["exact"] = found["effect"]
    figures["agreement"] = _agreement(strongest)


def to_patch(figures: Figures) -> list[SweptNode]:
    return by_strength(figures)[:PATCHED_EXACTLY]


def _agreement(records: Sequence[SweptNode]) -> Agreement:
    estimate, exact = np.array([(record["effect"], record["exact"]) for record in records]).T
    varies = len(records) > 2 and np.ptp(estimate) > 0 and np.ptp(exact) > 0
    return {
        "compared": len(records),
        "same_sign": int((np.sign(estimate) == np.sign(exact)).sum()),
        "error": float(np.abs(estimate - exact).sum() / np.abs(exact).sum()) if exact.any() else None,
        "correlation": float(np.corrcoef(estimate, exact)[0, 1]) if varies else None,
    }
