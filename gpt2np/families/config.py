"""What every family's config says, and a checked way to read config.json."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields
from typing import Any

from gpt2np.errors import InputError


@dataclass(frozen=True, kw_only=True)
class Config:
    """A model's shape. Each family adds the settings that only its own file reads."""

    family: str  # the model_type of config.json
    n_layer: int
    n_head: int
    n_kv_head: int  # fewer than n_head where a group of heads shares its keys' and values' weights
    d_model: int
    d_head: int
    d_mlp: int
    n_position: int
    n_vocab: int
    epsilon: float
    tied: bool  # the unembedding is the token embedding
    parallel: bool = False  # an MLP reads its layer's input, and so not its layer's heads
    gated: bool = False  # a neuron is the product of two projections of the MLP's input

    @staticmethod
    def from_record(record: Mapping[str, Any]) -> Config:
        """From a run's record of its model. Folders of formats 1 and 2 are all of GPT-2's family."""
        heads = record["n_head"]
        known = {"family": "gpt2", "n_kv_head": heads, "d_head": record["d_model"] // heads, **record}
        return Config(**{each.name: known[each.name] for each in fields(Config) if each.name in known})

    @property
    def n_layer_weights(self) -> int:
        """The numbers in one layer's matrices."""
        attention = 2 * (self.n_head + self.n_kv_head) * self.d_head
        return self.d_model * (attention + (3 if self.gated else 2) * self.d_mlp)

    @property
    def n_weights(self) -> int:
        """The numbers in the layers' matrices, the token embedding and the unembedding."""
        return self.n_layer * self.n_layer_weights + (1 if self.tied else 2) * self.n_vocab * self.d_model


@dataclass(frozen=True)
class Settings:
    """The content of config.json. A setting that changes the maths is honoured or refused, never ignored.

    Where a setting has several names, the first that is given counts. Defaults are those of Transformers.
    """

    raw: Mapping[str, Any]

    def _first(self, default: Any, names: tuple[str, ...]) -> tuple[str, Any]:
        given = (name for name in names if self.raw.get(name) is not None)
        return next(((name, self.raw[name]) for name in given), (names[0], default))

    def size(self, default: int | None, *names: str) -> int:
        name, value = self._first(default, names)
        if type(value) is not int or not 1 <= value < 2**31:
            raise InputError(f"config.json: {name} must be a positive whole number, not {value!r:.40}")
        return value

    def number(self, default: float | None, *names: str, zero: bool = False) -> float:
        name, value = self._first(default, names)
        if type(value) not in (int, float) or not 0 <= value < 1e38 or (value == 0 and not zero):
            bound = "from 0 up" if zero else "above 0"
            raise InputError(f"config.json: {name} must be a number {bound}, not {value!r:.40}")
        return float(value)

    def flag(self, default: bool, name: str) -> bool:
        value = self.raw.get(name, default)
        if value not in (True, False, None):
            raise InputError(f"config.json: {name} must be true or false, not {value!r:.40}")
        return bool(value)

    def require(self, name: str, computed: Collection[str], what: str) -> None:
        """Refuse any value of a setting but those that are computed, of which the default must be one."""
        if name in self.raw and self.raw[name] not in tuple(computed):
            raise InputError(
                f"config.json sets {name} to {self.raw[name]!r:.40}; gpt2np computes only {what}"
            )

    def refuse(self, *names: str) -> None:
        for name in names:
            if self.raw.get(name):
                raise InputError(f"config.json sets {name}, which gpt2np does not compute")

    def require_architecture(self, *language_models: str) -> None:
        given = self.raw.get("architectures") or []
        for architecture in given if isinstance(given, list) else [given]:
            if architecture not in language_models:
                raise InputError(
                    f"the architecture {architecture!r:.60} is not a language model that gpt2np runs, "
                    f"such as {language_models[0]}"
                )


def divided(whole: int, parts: int, whole_name: str, parts_name: str) -> int:
    if whole % parts:
        raise InputError(f"config.json: {parts_name} must divide {whole_name}")
    return whole // parts
