"""The layout of a circuit's text: comments, how it was made, and words in classes. No word is dropped."""

import re
import unicodedata
from collections.abc import Iterable
from typing import NamedTuple

from gpt2np.circuits.made import FACTS, Made
from gpt2np.circuits.nodes import could_be_a_score, is_number, parse_unit, require_no_scores, words_of
from gpt2np.errors import InputError, quote

# Anything that could be a node or an edge, even a misspelt one.
_MEMBER = re.compile(
    r"@|->|\N{RIGHTWARDS ARROW}|[0-9]\.[0-9]|[LA][0-9]+\.?H[0-9*]|\b(?:MLP|M|RESID|ATTN)[0-9]+\b",
    re.IGNORECASE,
)
# The first line of a search's circuit.txt, in run folders of formats 1 and 2.
_FOUND = re.compile(r"# Found (?:in the scope (\S+), )?under (zero|mean|resample)\.")
# A comment, so that any reader of circuits can pass over it: a knockout, and the members that it brings out.
_NEEDED = re.compile(r"^# Needed after losing ([^:\n]*):(.*)$", re.MULTILINE)

NeededAfter = dict[str, tuple[str, ...]]  # by a member's name, the knockout that shows it to be needed


class Listing(NamedTuple):
    members: list[tuple[str, str]]  # each word, after its class or ""
    made: Made
    needed_after: NeededAfter


def write_listing(made: Made, lines: Iterable[tuple[str, str]], needed_after: NeededAfter) -> str:
    members_of: dict[tuple[str, ...], list[str]] = {}
    for member, knockout in needed_after.items():
        members_of.setdefault(knockout, []).append(member)
    notes = [
        (f"# Needed after losing {' '.join(knockout)}", " ".join(members_of[knockout]))
        for knockout in sorted(members_of, key=len)
    ]
    every_line = (*made.lines(), *lines, *notes)
    return "".join(f"{name}: {words}\n" if name else f"{words}\n" for name, words in every_line)


def _needed_after(text: str) -> NeededAfter:
    notes = [(tuple(knockout.split()), members.split()) for knockout, members in _NEEDED.findall(text)]
    return {member: knockout for knockout, members in notes for member in members}


def _is_member(word: str) -> bool:
    try:
        return "->" in word or bool(parse_unit(word.partition("@")[0]))
    except InputError:
        return False


def _is_fact(name: str, words: list[str]) -> bool:
    """`bos: true` is a fact, and `bos: L0H1@BOS` a class. A scope may list nodes, so it is never a class."""
    if name.lower() == "scope":
        return True
    return name.lower() in FACTS and not all(_is_member(word) for word in words)


def read_listing(text: str) -> Listing:
    groups: list[tuple[str, list[str]]] = []
    heading = ""  # a class alone on its line holds the lines below it, as far as an empty one
    for line in text.splitlines():
        content = line.partition("#")[0]
        if not line.strip() or ":" in content:
            heading = ""
        for name, words in _groups(content):
            if words:
                groups.append((name or heading, words))
            elif name:
                heading = name

    facts: dict[str, list[str]] = {}
    for name, words in groups:
        if _is_fact(name, words) and (first := facts.setdefault(name.lower(), words)) != words:
            both = " and ".join(quote(" ".join(each)) for each in (first, words))
            raise InputError(f"a circuit has one {name.lower()}, and this gives {both}")
    made = Made.from_lines(facts)
    if found := _FOUND.match(text):
        made = made.filled_from(Made(scope=found[1], replace=found[2]))
    groups = [(name, words) for name, words in groups if not _is_fact(name, words)]
    require_no_scores([words for _, words in groups])
    _require_no_table(groups)
    return Listing([(name, word) for name, words in groups for word in words], made, _needed_after(text))


def _groups(line: str) -> list[tuple[str, list[str]]]:
    """`a: X Y, b: Z` as its classes and their words. A class begins at a line's start, or after a comma."""
    *before_colons, last = line.split(":")
    groups, name = [], ""
    for index, text in enumerate(before_colons):
        members, following = "", text
        if index > 0 or _MEMBER.search(text):
            members, _, following = text.replace(";", ",").rpartition(",")
        if _MEMBER.search(following):
            raise InputError(
                f"{quote(following.strip())} comes before a colon, but a class name is never a node or an "
                "edge. Leave scores out, and begin each class on a line of its own"
            )
        if name and not words_of(members):
            raise InputError(f"the class {quote(name)} is empty; a class name cannot hold a colon")
        groups.append((name, words_of(members)))
        name = " ".join(following.split())
        if any(unicodedata.category(character) in ("Cc", "Cs") for character in name):
            raise InputError(f"the class name {quote(name)} holds a control character")
    return [*groups, (name, words_of(last))]


def _require_no_table(groups: list[tuple[str, list[str]]]) -> None:
    """Rows of as many bare numbers, such as `9.9,2.5`, may be a head and its score."""
    rows = [words for name, words in groups if not name and is_number(words[-1])]
    if len(rows) > 1 and len({len(words) for words in rows}) == 1 and len(rows[0]) > 1:
        raise could_be_a_score(rows[0][-1])
