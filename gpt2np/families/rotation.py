"""Rotary positions: a query and a key are turned by their positions, so their product sees the distance."""

import math
from dataclasses import dataclass

import numpy as np

from gpt2np.errors import InputError
from gpt2np.families.config import Settings

WIDEST = 2**14  # of a head's rotated part. No model comes near it


@dataclass(frozen=True)
class Rotation:
    """With n frequencies, a head's dimensions i and i + n turn together, by position * frequencies[i]."""

    frequencies: tuple[float, ...]

    def angles(self, positions: np.ndarray) -> np.ndarray:
        """[position, frequency]. They are rounded to float32, as they were when the model was trained."""
        return np.outer(positions.astype(np.float32), np.array(self.frequencies, np.float32))


def rotary_settings(settings: Settings) -> Settings:
    """The rotation's own settings over the config's others, however the config spells them."""
    name = "rope_scaling" if settings.raw.get("rope_scaling") else "rope_parameters"
    own = settings.raw.get(name) or {}
    if not isinstance(own, dict) or any(isinstance(value, dict) for value in own.values()):
        raise InputError(f"config.json: {name} must be one object of settings, for every layer")
    return Settings({"rope_type": own.get("type", "default")} | own)


def read_rotation(settings: Settings, width: int, base: float, n_position: int) -> Rotation:
    """For the first `width` dimensions of a head. `base` counts unless the rotation's settings give one."""
    rotary = rotary_settings(settings)
    rotary.require("rope_type", ("default", "llama3"), "the rotations default and llama3")
    settings.refuse("rope_interleaved")
    if width % 2 or not 0 < width <= WIDEST:
        raise InputError(f"config.json has {width} dimensions of a head rotated, but they turn in pairs")
    base = rotary.number(base, "rope_theta")
    if base < 1:
        raise InputError(f"config.json: the rotation's base must be at least 1, not {base}")
    exponents = np.arange(0, width, 2, dtype=np.float32) / width
    frequencies = 1 / (base ** exponents.astype(np.float64)).astype(np.float32)
    if rotary.raw["rope_type"] == "llama3":
        name = "original_max_position_embeddings"
        frequencies = _slowed(frequencies, rotary, settings.size(rotary.size(n_position, name), name))
    return Rotation(tuple(frequencies.tolist()))


def _slowed(frequencies: np.ndarray, rotary: Settings, first_context: int) -> np.ndarray:
    """Llama 3 lengthened its context by slowing the pairs that turn only a few times within the first one."""
    factor, few, many = (rotary.number(None, f"{kind}factor") for kind in ("", "low_freq_", "high_freq_"))
    if many <= few:
        raise InputError("config.json: high_freq_factor must be above low_freq_factor")
    turns = first_context * frequencies / (2 * math.pi)
    unchanged = np.clip((turns - few) / (many - few), 0, 1)
    return (1 - unchanged) * frequencies / factor + unchanged * frequencies
