"""A circuit's figures, from each prompt's score under the model, the circuit and the empty circuit.

A claim, a circuit that is compared with it, and a point on a curve all get their figures here.
"""

import numpy as np

from gpt2np.runs.summary import CircuitFigures
from gpt2np.runs.units import Units

# A ratio is withheld when its denominator is below the first, or below this share of its own terms' size.
SMALLEST_DENOMINATOR, SMALLEST_SHARE = 1e-3, 0.1


def residual(model: np.ndarray, circuit: np.ndarray) -> float:
    """The mean error, R. Errors of opposite sign do not cancel, as they do between two mean scores."""
    return float(np.abs(model - circuit).mean())


def ratio(numerator: np.ndarray, denominator: np.ndarray) -> float | None:
    floor = max(SMALLEST_DENOMINATOR, SMALLEST_SHARE * np.abs(denominator).mean())
    return float(numerator.mean() / denominator.mean()) if abs(denominator.mean()) >= floor else None


def circuit_figures(
    model: np.ndarray, circuit: np.ndarray, empty: np.ndarray, units: Units
) -> CircuitFigures:
    gained, possible = circuit - empty, model - empty
    recovered = ratio(gained, possible)
    return {
        "R": residual(model, circuit),
        "recovered": recovered,
        "intervals": {
            "R": units.mean_size(model - circuit),
            "recovered": None if recovered is None else units.ratio(gained, possible),
        },
    }
