"""The bar that each test sets, and how a figure with an interval is held to one."""

import math
from collections.abc import Iterable, Mapping

import numpy as np

from gpt2np.errors import InputError, quote
from gpt2np.runs.summary import Interval, Outcome

# The first three are shares of the empty circuit's R. The last is the share of random circuits to beat.
THRESHOLDS = {"faithful": 0.2, "complete": 0.2, "minimal": 0.01, "chance": 0.95}
ROUNDING = 1e-4  # of the model's own D. If the empty circuit is as close as this, there is nothing to explain

Thresholds = Mapping[str, float] | str | Iterable[str]


def default_thresholds(members: int) -> dict[str, float]:
    """The members of a large circuit cannot each carry a hundredth of it, so less is asked of them."""
    return THRESHOLDS | {"minimal": min(THRESHOLDS["minimal"], 1 / (2 * members))}


def read_thresholds(given: Thresholds | None) -> dict[str, float]:
    """From such as `{"faithful": 0.1}`, `"faithful=0.1"` or `["faithful=10%", "minimal=0.05"]`."""
    if isinstance(given, Mapping):
        given = [f"{test}={share}" for test, share in given.items()]
    items = [given] if isinstance(given, str) else list(() if given is None else given)
    chosen: dict[str, float] = {}
    for item in (part for listed in items for part in listed.split(",")):
        test, _, text = (part.strip() for part in item.lower().partition("="))
        test = test.removeprefix("better than ")
        try:
            share = float(text[:-1]) / 100 if text.endswith("%") else float(text)
        except ValueError:
            share = math.nan
        if test not in THRESHOLDS or not 0 < share <= 1:
            raise InputError(
                f"{quote(item)} is not a threshold; write TEST=SHARE, such as faithful=0.1, with a share "
                f"above 0 and at most 1, for any of {', '.join(THRESHOLDS)}"
            )
        if chosen.setdefault(test, share) != share:
            raise InputError(f"the threshold for {test} is given twice")
    return chosen


def scale_of(model: np.ndarray, empty: np.ndarray) -> float:
    """The empty circuit's R, of which thresholds are shares. Zero where the replacement changes nothing."""
    R = float(np.abs(model - empty).mean())
    return R if ROUNDING * np.abs(model).mean() < R else 0.0


def at_most(figure: float, interval: Interval | None, threshold: float) -> Outcome:
    """A bare figure can fail, as the study's do, but nothing holds without an interval."""
    low, high = interval or (figure, math.inf)
    if high <= threshold:
        return "holds"
    return "fails" if low > threshold else "undecided"


def at_least(figure: float, interval: Interval | None, threshold: float) -> Outcome:
    low, high = interval or (-math.inf, figure)
    if low >= threshold:
        return "holds"
    return "fails" if high < threshold else "undecided"
