"""How a circuit or a ranking was made. Its figures mean something only under the same four facts."""

import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

from gpt2np.checkpoint.files import PINNED_HASHES, PINNED_NAME, Identity, fingerprint
from gpt2np.circuits.nodes import words_of
from gpt2np.errors import InputError, quote

REPLACEMENTS = ("zero", "mean", "resample")
FACTS = ("scope", "replace", "model", "bos")
_BOOLEANS = {"true": True, "yes": True, "false": False, "no": False}
_HASH = re.compile(r"[0-9a-f]{16}", re.IGNORECASE)


@dataclass(frozen=True)
class ModelName:
    name: str
    hash: str | None = None  # as `--model-hash` takes it. A line typed by hand may give only the name

    def __post_init__(self) -> None:
        """A folder's name may hold anything, so it is cut down to what fits on a line of circuit.txt."""
        object.__setattr__(self, "name", " ".join(re.findall(r"[\w./+-]+", self.name)) or "model")
        if self.hash is not None and not _HASH.fullmatch(self.hash):
            raise InputError(f"a model's hash has 16 hexadecimal digits, unlike {quote(self.hash)}")

    @classmethod
    def of(cls, identity: Identity) -> ModelName:
        return cls(identity.name, fingerprint(identity.sha256))

    def is_model(self, identity: Identity) -> bool:
        """By its files where the hash is known, so a copy under another name is the same model."""
        found = ModelName.of(identity)
        if self.hash:
            return self.hash.lower() == found.hash
        return self.name.lower() in (found.name.lower(), found.name.lower().rpartition("/")[2])

    def __str__(self) -> str:
        return f"{self.name} {self.hash}" if self.hash else self.name


GPT2_SMALL = ModelName(PINNED_NAME, fingerprint(PINNED_HASHES))


@dataclass(frozen=True)
class Made:
    """Each fact is None where it is unknown."""

    scope: str | None = None
    replace: str | None = None
    model: ModelName | None = None
    bos: bool | None = None  # whether the prompts began with the beginning-of-sequence token

    def __post_init__(self) -> None:
        if self.replace not in (None, *REPLACEMENTS):
            raise InputError(f"replace must be zero, mean or resample, not {quote(str(self.replace))}")
        if not isinstance(self.bos, bool | None):
            raise InputError(f"bos must be true or false, not the value {quote(str(self.bos))}")

    def filled_from(self, other: Made) -> Made:
        """With the other's facts where this one's are unknown."""
        return replace(other, **{fact: value for fact, value in vars(self).items() if value is not None})

    def lines(self) -> list[tuple[str, str]]:
        """The known facts, as circuit.txt gives them."""
        values = vars(self) | {"bos": None if self.bos is None else str(self.bos).lower()}
        return [(fact, str(value)) for fact, value in values.items() if value is not None]

    @classmethod
    def from_lines(cls, words_of_fact: Mapping[str, list[str]]) -> Made:
        scope, replacement, model, bos = (words_of_fact.get(fact, []) for fact in FACTS)
        values: dict[str, Any] = {"scope": ",".join(scope) or None}
        values["replace"] = " ".join(replacement).lower() or None
        values["bos"] = _BOOLEANS.get(" ".join(bos).lower(), " ".join(bos) or None)
        if len(model) > 1 and _HASH.fullmatch(model[-1]):
            values["model"] = ModelName(" ".join(model[:-1]), model[-1].lower())
        elif model:
            values["model"] = ModelName(" ".join(model))
        return cls(**values)

    def as_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, entry: object) -> Made:
        if not isinstance(entry, dict):
            raise InputError("it must be an object")
        if unknown := entry.keys() - set(FACTS):
            raise InputError(f"{quote(min(unknown))} is not one of {', '.join(FACTS)}")
        if not isinstance(entry.get("scope"), str | None):
            raise InputError("scope must be text")
        facts: dict[str, Any] = entry | {"scope": ",".join(words_of(entry.get("scope") or "")) or None}
        match entry.get("model"):
            case None:
                return cls(**facts)
            case {"name": str(name), "hash": str() | None as digest}:
                return replace(cls(**facts), model=ModelName(name, digest))
        raise InputError("model must be an object with a name and a hash")
