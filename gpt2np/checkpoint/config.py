"""config.json, read as its model's family reads it."""

import json
from pathlib import Path
from typing import Any

from gpt2np.errors import InputError
from gpt2np.families import FAMILIES
from gpt2np.families.config import Config, Settings


def read_json_object(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} is not a JSON object")
    return content


def read_config(path: Path) -> Config:
    settings = Settings(read_json_object(path))
    family = settings.raw.get("model_type", "gpt2")
    if not isinstance(family, str) or family not in FAMILIES:
        raise InputError(f"this is a {family!r:.40} model; gpt2np runs only the types {', '.join(FAMILIES)}")
    if settings.raw.get("quantization_config"):
        raise InputError("config.json sets quantization_config; quantised weights are not read")
    settings.refuse("add_cross_attention", "pruned_heads", "auto_map")
    if settings.raw.get("is_causal") is False:
        raise InputError("config.json turns is_causal off; gpt2np computes only causal attention")
    return FAMILIES[family].read_config(settings)
