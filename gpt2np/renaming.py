"""Putting a file in the place of another, which some other program may be reading."""

import time
from pathlib import Path

TRIES, SECONDS_BETWEEN_TRIES = 100, 0.05


def replace_when_free(source: Path, target: Path) -> None:
    """Windows refuses while either file is open elsewhere, as in a virus scanner or a script that polls."""
    for tries_left in reversed(range(TRIES)):
        try:
            source.replace(target)
            return
        except PermissionError:
            if not tries_left:
                raise
        time.sleep(SECONDS_BETWEEN_TRIES)
