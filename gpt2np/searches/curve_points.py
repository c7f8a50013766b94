"""A search's curve, read by method and size."""

from statistics import median
from typing import Literal

from gpt2np.runs.data import ResultData

Split = Literal["dev", "test"]
Figure = Literal["R", "kl", "top1"]


def median_figure(result: ResultData, method: str, size: int, split: Split, figure: Figure) -> float | None:
    """Over the circuits of that method and size, if there are any with that figure."""
    points = [
        point for point in result.summary["curve"] if (point["method"], point["size"]) == (method, size)
    ]
    found = [value for point in points if (value := point[split].get(figure)) is not None]
    return median(found) if found else None
