"""Built-in tasks. A task is a function that returns records with the fields of a prompt file."""

import random
from collections.abc import Callable
from functools import partial
from typing import Any

from gpt2np.checkpoint.tokenizer import Tokenizer
from gpt2np.errors import InputError
from gpt2np.prompts.answers import years_around
from gpt2np.prompts.reading import MAX_PROMPTS

Record = dict[str, Any]

# The study's four templates, which are from the IOI dataset of Wang et al. (2022).
STUDY_TEMPLATES = (
    "Then, {first} and {second} went to the store. {S} gave a ring to",
    "Then, {first} and {second} had a lot of fun at the store. {S} gave a ring to",
    "Then, {first} and {second} were working at the store. {S} decided to give a ring to",
    "Then, {first} and {second} were thinking about going to the store. {S} wanted to give a ring to",
)
OLD_NAMES = ("Michael", "Christopher", "Jessica", "Matthew", "Ashley", "Jennifer", "Joshua", "Amanda")
NEW_NAMES = ("Daniel", "David", "James", "Robert", "John", "Joseph", "Andrew", "Ryan")

IOI_TEMPLATES = {
    "dev": (*STUDY_TEMPLATES, "Once {first} and {second} reached the {place}, {S} handed a {thing} to"),
    "test": (
        "As {first} and {second} were leaving the {place}, {S} passed a {thing} to",
        "On Monday, {first} and {second} met at the {place}. {S} offered a {thing} to",
        "Because {first} and {second} were early for the {place}, {S} showed a {thing} to",
        "That day, {first} and {second} walked past the {place}, and {S} gave a {thing} to",
        "Before {first} and {second} entered the {place}, {S} lent a {thing} to",
    ),
}
IOI_NAMES = {
    "dev": (*OLD_NAMES, *NEW_NAMES, "Sarah", "Laura", "Emily", "Rachel", "Anna", "Lisa", "Kevin", "Brian"),
    "test": (
        *(
            "Mary",
            "Alice",
            "Emma",
            "Kate",
            "Susan",
            "Karen",
            "Linda",
            "Nancy",
            "Helen",
            "Julia",
            "Maria",
            "Amy",
        ),
        *(
            "Tom",
            "Paul",
            "Peter",
            "George",
            "Henry",
            "Jack",
            "Simon",
            "Steven",
            "Eric",
            "Adam",
            "Sam",
            "Luke",
        ),
    ),
}
PLACES = ("market", "library", "station", "museum", "theater", "office", "airport", "gym")
THINGS = ("book", "ticket", "letter", "map", "pen", "key", "camera", "coin")

SPANS = {
    "dev": ("war", "siege", "famine", "voyage", "dynasty", "treaty", "revolt", "plague"),
    "test": ("conflict", "drought", "reign", "expedition", "alliance", "feud", "occupation", "crusade"),
}
SPLITS = ("dev", "test")


def ioi_record(template: str, io: str, s: str, io_first: bool, **slots: str) -> Record:
    first, second = (io, s) if io_first else (s, io)
    prompt = template.format(first=first, second=second, S=s, **slots)
    return {"prompt": prompt, "answer": io, "distractor": s, "order": "IO first" if io_first else "S first"}


def ioi(tokenizer: Tokenizer, samples: int, rng: random.Random, pair: str = "abc") -> list[Record]:
    """Indirect object identification.

    `pair` says how the corrupt prompt differs. With `abc` it has three other names. With `s2` its second
    subject is a third name, and with `flip` its second subject is the indirect object.
    """
    records = []
    for sample in range(samples):
        # Split, order and template go round in turn, so that a few prompts are already balanced.
        split = SPLITS[sample % 2]
        number = sample // 4 % len(IOI_TEMPLATES[split])
        template = IOI_TEMPLATES[split][number]
        io, s, a, b, c = rng.sample(IOI_NAMES[split], 5)
        slots = {"place": rng.choice(PLACES), "thing": rng.choice(THINGS)}
        io_first = sample // 2 % 2 == 1
        record = ioi_record(template, io, s, io_first, **slots)
        if pair != "abc":
            a, b = (io, s) if io_first else (s, io)
        if pair == "flip":
            c = io
        corrupt = template.format(first=a, second=b, S=c, **slots)
        records.append(record | {"corrupt": corrupt, "template": f"{split}{number}", "split": split})
    return records


def greater_than(tokenizer: Tokenizer, samples: int, rng: random.Random) -> list[Record]:
    """The task of Hanna et al. (2023): a span of years must end after it starts."""

    def splits_in_two(century: int, year: int) -> bool:
        return tokenizer.pieces(tokenizer.encode(f" {century}{year:02}")) == [f" {century}", f"{year:02}"]

    starts = [
        (c, y) for c in range(11, 18) for y in range(2, 99) if splits_in_two(c, y) and splits_in_two(c, 1)
    ]
    if not starts:
        raise InputError("greater-than needs a tokenizer that splits years into a century and two digits")
    template = "The {0} lasted from the year {1}{2:02} to the year {1}"
    records = []
    for sample in range(samples):
        split = SPLITS[sample % 2]
        span, (century, year) = rng.choice(SPANS[split]), rng.choice(starts)
        later, not_later = years_around(year)
        records.append(
            {
                "prompt": template.format(span, century, year),
                "corrupt": template.format(span, century, 1),
                "answers": later,
                "wrong_answers": not_later,
                "exact_answers": True,
                "default_metric": "prob-diff",
                "template": "span",
                "split": split,
                "at_NOUN": span,
                "at_YY": f"{century}{year:02}#1",
            }
        )
    return records


TASKS: dict[str, Callable[[Tokenizer, int, random.Random], list[Record]]] = {
    "ioi": ioi,
    "ioi-s2": partial(ioi, pair="s2"),
    "ioi-flip": partial(ioi, pair="flip"),
    "greater-than": greater_than,
}


def task(name: str, tokenizer: Tokenizer, samples: int = 100, seed: int = 0) -> list[Record]:
    """The records of a built-in task: `ioi`, `ioi-s2`, `ioi-flip` or `greater-than`."""
    if name not in TASKS:
        raise InputError(f"there is no task {name!r}; the tasks are {', '.join(TASKS)}")
    if not 1 <= samples <= MAX_PROMPTS:
        raise InputError(f"samples must be from 1 to {MAX_PROMPTS:,}, not {samples}")
    return TASKS[name](tokenizer, samples, random.Random(seed))
