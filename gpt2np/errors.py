"""The one error that users are meant to see."""

from collections.abc import Sequence


class InputError(ValueError):
    """Input that cannot be used. The message names the cause; the command line exits with 2."""


def abridge(items: Sequence[object], most: int = 8) -> str:
    """A list for a message, cut short where it is long."""
    shown = ", ".join(str(item) for item in items[:most])
    return shown if len(items) <= most else f"{shown} and {len(items) - most} more"


def quote(text: str, most: int = 60) -> str:
    """Users' text for a message, with spaces and control codes made visible."""
    return repr(text if len(text) <= most else text[:most] + "...")
