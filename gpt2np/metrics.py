"""A metric from the columns of scores.csv."""

from collections.abc import Mapping

import numpy as np

METRICS = ("logit-diff", "prob-diff", "kl")


def metric_values(columns: Mapping[str, np.ndarray], metric: str) -> np.ndarray:
    """D, in float64. "custom" is a user's own function, which like KL has a column to itself."""
    if metric in ("kl", "custom"):
        return columns[metric].astype(np.float64)
    kind = "p" if metric == "prob-diff" else "logit"
    return columns[f"{kind}_answer"].astype(np.float64) - columns[f"{kind}_distractor"]
