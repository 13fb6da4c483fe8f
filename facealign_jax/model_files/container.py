"""The versioned file format of models and checkpoints: safetensors, with the tree's structure as metadata."""

import json
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors
import safetensors.numpy

from facealign_jax.errors import InputError
from facealign_jax.files import replacing
from facealign_jax.pytrees import from_plain, to_plain

FORMAT = "facealign-jax"
FORMAT_VERSION = 1

_SMALLEST_TO_ROUND = 20_000


def write_tree(path: Path, tree: Any, labels: dict[str, str] | None = None, compact: bool = False) -> None:
    """Writes a record atomically. If `compact`, marked weights become 8 bits, with a scale a column."""
    tensors: dict[str, np.ndarray] = {}
    names: dict[tuple[Any, ...], str] = {}

    def store(value: jax.Array, name: str, is_compact: bool) -> str:
        array = np.asarray(value, order="C")
        # Stages share arrays, such as the shape space, and those are stored once.
        if (first := names.setdefault((array.shape, array.dtype, array.tobytes()), name)) != name:
            return first
        if compact and is_compact and array.size >= _SMALLEST_TO_ROUND:
            scale = tensors[f"{name}:scale"] = np.abs(array).max(-2, keepdims=True) / 127
            array = np.round(array / np.where(scale > 0, scale, 1)).astype(np.int8)
        tensors[name] = array
        return name

    structure = json.dumps(to_plain(tree, store))
    metadata = {"format": FORMAT, "format_version": str(FORMAT_VERSION), "structure": structure}
    with replacing(path) as file:
        file.write(safetensors.numpy.save(tensors, metadata | (labels or {})))


def read_tree(path: Path) -> Any:
    """The record in a file. Raises `InputError` that says whether a bad one is truncated, foreign or newer."""
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            metadata = file.metadata() or {}
            _check_version(path, metadata)
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except safetensors.SafetensorError as error:
        with path.open("rb") as raw:
            start = raw.read(10)
        # Eight bytes of length, then a JSON header.
        if b'{"'.startswith(start[8:]):
            raise InputError(f"{path}: the model file is truncated or damaged; copy it again") from error
        raise InputError(f"{path}: not a facealign-jax model (a foreign file, not safetensors)") from error

    def fetch(name: str) -> jax.Array:
        scale = tensors.get(f"{name}:scale")
        return jax.device_put(tensors[name] if scale is None else tensors[name] * scale)

    try:
        return from_plain(json.loads(metadata["structure"]), fetch)
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path}: the model file is damaged, or from a newer release ({error!r})") from error


def _check_version(path: Path, metadata: dict[str, str]) -> None:
    version = metadata.get("format_version", "")
    if metadata.get("format") != FORMAT or not version.isdecimal():
        raise InputError(f"{path}: not a facealign-jax model (a foreign safetensors file)")
    if int(version) > FORMAT_VERSION:
        raise InputError(
            f"{path}: format version {version} is newer than this release's {FORMAT_VERSION}; "
            "upgrade facealign-jax"
        )
