"""Built-in tasks. A task is a function that returns records with the fields of a prompt file."""

import random
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from gpt2np.arguments import of_kind, whole_number
from gpt2np.checkpoint.tokenizer import Tokenizer
from gpt2np.errors import InputError, abridge, quote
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
NAMES_PER_PAIR = 5  # two in the prompt, and three others in its corrupt prompt


def ioi_record(template: str, io: str, s: str, io_first: bool, **slots: str) -> Record:
    first, second = (io, s) if io_first else (s, io)
    prompt = template.format(first=first, second=second, S=s, **slots)
    return {"prompt": prompt, "answer": io, "distractor": s, "order": "IO first" if io_first else "S first"}


def _names_of_one_token(names: Sequence[str], tokenizer: Tokenizer) -> list[str]:
    """With these, a prompt and its pair have the same length, and an answer is one logit."""
    found = [name for name in names if len(tokenizer.encode(" " + name)) == 1]
    if len(found) < NAMES_PER_PAIR:
        raise InputError(
            f"IOI needs {NAMES_PER_PAIR} names that are one token each, and this model's tokenizer has "
            f"{len(found)} among {abridge(names)}. Give prompts of your own with --prompts"
        )
    return found


def ioi(tokenizer: Tokenizer, samples: int, rng: random.Random, pair: str = "abc") -> list[Record]:
    """Indirect object identification.

    `pair` says how the corrupt prompt differs. With `abc` it has three other names. With `s2` its second
    subject is a third name, and with `flip` its second subject is the indirect object.
    """
    names = {split: _names_of_one_token(IOI_NAMES[split], tokenizer) for split in SPLITS}
    records = []
    for sample in range(samples):
        # Split, order and template go round in turn, so that a few prompts are already balanced.
        split = SPLITS[sample % 2]
        number = sample // 4 % len(IOI_TEMPLATES[split])
        template = IOI_TEMPLATES[split][number]
        io, s, a, b, c = rng.sample(names[split], NAMES_PER_PAIR)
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

    def splits_after_century(century: int, year: int) -> bool:
        """The prompt stops after the century, so the model must be used to years that are cut there."""
        apart = tokenizer.encode(f" {century}") + tokenizer.encode(f"{year:02}")
        return tokenizer.encode(f" {century}{year:02}") == apart

    def suits(century: int, year: int) -> bool:
        as_long = len(tokenizer.encode(f"{year:02}")) == len(tokenizer.encode("01"))
        return as_long and splits_after_century(century, year) and splits_after_century(century, 1)

    starts = [(century, year) for century in range(11, 18) for year in range(2, 99) if suits(century, year)]
    if not starts:
        pieces = "|".join(tokenizer.pieces(tokenizer.encode(" 1732")))
        raise InputError(
            "greater-than stops each prompt after a century, so it needs years whose tokens end there. "
            f"This model's tokenizer has none: it splits 1732 as {quote(pieces)}"
        )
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
    if not isinstance(name, str) or name not in TASKS:
        raise InputError(f"there is no task {name!r}; the tasks are {', '.join(TASKS)}")
    samples = whole_number(samples, "samples", 1, MAX_PROMPTS)
    tokenizer = of_kind(tokenizer, Tokenizer, "model.tokenizer")
    return TASKS[name](tokenizer, samples, random.Random(whole_number(seed, "seed")))
