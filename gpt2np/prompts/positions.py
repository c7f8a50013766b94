"""Positions as written after the @ of a node: `END`, `S1+1`, `3`, `S2..END`, `END..`."""

import re
from typing import NamedTuple

from gpt2np.errors import InputError, quote

NAME = r"[^\W\d]\w*"
_POINT = re.compile(rf"(?P<name>{NAME})(?P<offset>[+-][0-9]{{1,6}})?|(?P<index>[0-9]{{1,6}})")


class Point(NamedTuple):
    name: str  # empty for a token index
    offset: int

    def __str__(self) -> str:
        if not self.name:
            return str(self.offset)
        return f"{self.name}{self.offset:+d}" if self.offset else self.name


class Position(NamedTuple):
    """An inclusive range of tokens, most often of one."""

    first: Point
    last: Point
    onward: bool = False  # as in `S2..`: it ends at END, and also covers any tokens that follow the prompt

    def __str__(self) -> str:
        if self.onward:
            return f"{self.first}.."
        return str(self.first) if self.first == self.last else f"{self.first}..{self.last}"


def parse_position(text: str | int | Position) -> Position:
    if isinstance(text, Position):
        return text
    parts = str(text).upper().split("..", 1)
    onward = parts[1:] == [""]
    matches = [_POINT.fullmatch(part) for part in ([parts[0], "END"] if onward else parts)]
    points = [Point(m["name"] or "", int(m["offset"] or m["index"] or 0)) for m in matches if m]
    if len(points) < len(matches):
        raise InputError(f"{quote(str(text))} is not a position; write, for example, END, S1+1, 3 or S2..END")
    return Position(points[0], points[-1], onward)


def reaches_past_end(position: Position | None) -> bool:
    """Whether it covers what follows a prompt: generated tokens, or those of a long answer."""
    return position is None or position.onward


END = parse_position("END")
