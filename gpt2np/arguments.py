"""Checks of what a caller passes from Python: one function for each kind of argument."""

import reprlib
from collections.abc import Iterable
from numbers import Integral
from types import UnionType
from typing import Any

import numpy as np

from gpt2np.errors import InputError


def describe(given: object) -> str:
    """An argument, for a message: a plain value as it was typed, and anything else by its type."""
    if isinstance(given, np.generic):
        given = given.item()
    if given is None or isinstance(given, str | int | float):
        return reprlib.repr(given)
    if isinstance(given, np.ndarray):
        return f"an array of shape {given.shape}"
    name = type(given).__name__
    return f"{'an' if name[0].lower() in 'aeiou' else 'a'} {name}"


def whole_number(given: object, name: str, least: int | None = None, most: int | None = None) -> int:
    """Python's own integer, from that or NumPy's."""
    if isinstance(given, Integral) and not isinstance(given, bool):
        number = int(given)
        if (least is None or least <= number) and (most is None or number <= most):
            return number
    limits = "".join(f" {word} {end:,}" for word, end in (("from", least), ("to", most)) if end is not None)
    raise InputError(f"{name} must be a whole number{limits}, not {describe(given)}")


def flag(given: object, name: str) -> bool:
    """Anything would pass as true or false, even an argument that was meant for the place before."""
    if given is None or (isinstance(given, Integral | np.bool_) and given in (0, 1)):
        return bool(given)
    raise InputError(f"{name} must be True or False, not {describe(given)}")


def listed(given: Any, one: type | UnionType, wanted: str) -> list[Any]:
    """One item, of the type `one`, or any collection of items, as a list. The items are not looked at."""
    if isinstance(given, one):
        return [given]
    is_one_number = isinstance(given, np.ndarray) and given.ndim == 0
    if not isinstance(given, Iterable) or isinstance(given, str | bytes) or is_one_number:
        raise InputError(f"give {wanted}, not {describe(given)}")
    return given if isinstance(given, list) else list(given)


def list_of(given: Any, kind: type | UnionType, wanted: str) -> list[Any]:
    """As `listed`, where every item must be of one kind."""
    items = listed(given, kind, wanted)
    for item in items:
        if not isinstance(item, kind):
            raise InputError(f"give {wanted}, not {describe(item)}")
    return items


def real_array(given: object, name: str) -> np.ndarray:
    """A copy in float64, of numbers that float32 can hold."""
    try:
        array = np.asarray(given).astype(np.float64, casting="same_kind")
    except TypeError, ValueError:
        raise InputError(f"{name} must be an array of real numbers, not {describe(given)}") from None
    if not (np.abs(array) <= np.finfo(np.float32).max).all():
        raise InputError(f"{name} holds a number that is not finite in float32")
    return array


def of_kind[Kind](given: object, kind: type[Kind], wanted: str) -> Kind:
    if not isinstance(given, kind):
        raise InputError(f"give {wanted}, not {describe(given)}")
    return given


def one_text(given: Any, wanted: str) -> str:
    """Names as one text, from that or a list of them, or of things that print as their names."""
    return "\n".join(map(str, listed(given, str, wanted)))
