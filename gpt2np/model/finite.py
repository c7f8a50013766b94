"""A pass that overflows, or meets a NaN, is refused. It never gives a number.

Three things see to that. No op turns an infinity back into a finite number, so a spoilt value stays spoilt.
Every way to the logits leads through a norm, which refuses a row whose squares have no finite sum. And a
value that leaves a pass some other way, such as an activation or a gradient, goes through `require_finite`.
"""

import numpy as np

from gpt2np.errors import InputError

NOT_FINITE = (
    "a value in the pass is not a finite number: an edit or the checkpoint holds a NaN, an infinity, "
    "or numbers so large that the pass overflows float32"
)

# A decorator for arithmetic whose result is checked. NumPy's warning would only come before the refusal.
without_overflow_warnings = np.errstate(over="ignore", invalid="ignore")


def require_finite(values: np.ndarray) -> np.ndarray:
    if not np.isfinite(values).all():
        raise InputError(NOT_FINITE)
    return values
