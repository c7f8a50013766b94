"""Reading safetensors files into a model's weights, in float32."""

import json
import math
import re
from collections.abc import Iterator
from io import BufferedReader
from pathlib import Path
from types import ModuleType

import numpy as np
from safetensors import SafetensorError, safe_open

from gpt2np.errors import InputError, abridge
from gpt2np.families import FAMILIES
from gpt2np.families.config import Config
from gpt2np.families.weights import Tensors, Weights

STORED_AS = {"BF16": "<u2", "F16": "<f2", "F32": "<f4", "F64": "<f8"}


def _read_into(tensor: np.ndarray, file: BufferedReader, dtype: str) -> None:
    stored = tensor if tensor.dtype == STORED_AS[dtype] else np.empty(tensor.size, STORED_AS[dtype])
    if file.readinto(stored.data) != stored.nbytes:
        raise OSError("it was cut short while it was being read")
    if dtype == "BF16":  # the upper half of a float32
        np.left_shift(stored, 16, out=tensor.view(np.uint32), dtype=np.uint32)
    elif stored is not tensor:
        tensor[:] = stored


def _read_file(path: Path, family: ModuleType) -> Iterator[tuple[str, np.ndarray]]:
    # The library only validates the header. Its reader maps the file, which doubles the peak memory.
    with safe_open(path, "np") as checked, path.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        data_start = file.tell()
        names = {key: key.removeprefix(family.PREFIX) for key in checked.keys()}  # noqa: SIM118
        entries = {
            key: header[key] for key, name in names.items() if not re.fullmatch(family.NOT_WEIGHTS, name)
        }
        if other := {entry["dtype"] for entry in entries.values()} - STORED_AS.keys():
            raise InputError(f"{path} holds {abridge(sorted(other))} tensors; quantised weights are not read")

        # One large array gets huge pages, which makes products with few rows faster. The largest tensor
        # goes first, so that converting it happens while the rest of the array takes no memory yet.
        sizes = {key: math.prod(entry["shape"]) for key, entry in entries.items()}
        free = np.empty(sum(sizes.values()), np.float32)
        for key in sorted(sizes, key=sizes.__getitem__, reverse=True):
            tensor, free = np.split(free, [sizes[key]])
            file.seek(data_start + entries[key]["data_offsets"][0])
            _read_into(tensor, file, entries[key]["dtype"])
            yield names[key], tensor.reshape(entries[key]["shape"])


def _read_tensors(paths: list[Path], family: ModuleType) -> dict[str, np.ndarray]:
    tensors = {}
    for path in paths:
        try:
            for name, tensor in _read_file(path, family):
                if name in tensors:
                    raise InputError(f"the checkpoint holds {name} twice")
                tensors[name] = tensor
        except (OSError, SafetensorError) as error:
            raise InputError(f"cannot read {path}: {error}") from None
    return tensors


def read_weights(paths: list[Path], config: Config) -> Weights:
    family = FAMILIES[config.family]
    tensors = Tensors(_read_tensors(paths, family), config)
    weights = family.read_weights(tensors, config)
    tensors.require_all_taken()
    return weights
