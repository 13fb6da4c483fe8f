"""The file format of models and checkpoints: arrays by path in safetensors, with settings and a checksum."""

import hashlib
import json
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from facealign_jax.errors import InputError
from facealign_jax.files import replacing
from facealign_jax.model_files.flat import Flat, is_array
from facealign_jax.model_files.format_1 import migrate
from facealign_jax.pytrees import as_tuples

FORMAT = "facealign-jax"
FORMAT_VERSION = 6

# The matrices that a finished model stores in 8 bits, by their names and size.
_ROUNDED, _SMALLEST_TO_ROUND = ("weights", "basis", "squeeze"), 20_000


def write_flat(path: Path, flat: Flat, compact: bool = False) -> None:
    """Writes atomically. If `compact`, large matrices become 8 bits, with a scale a column."""
    arrays = {name: np.asarray(value, order="C") for name, value in flat.items() if is_array(value)}
    settings = {name: value for name, value in flat.items() if name not in arrays}
    _require_finite(path, arrays)
    tensors, first_names, same_as = {}, dict[tuple[object, ...], str](), {}
    for name, array in arrays.items():
        # Stages share arrays, such as the shape space, and those are stored once.
        if (first := first_names.setdefault((array.shape, array.dtype, array.tobytes()), name)) != name:
            same_as[name] = first
            continue
        if compact and name.endswith(_ROUNDED) and array.ndim > 1 and array.size >= _SMALLEST_TO_ROUND:
            scale = tensors[f"{name}:scale"] = np.abs(array).max(-2, keepdims=True) / 127
            array = np.round(array / np.where(scale > 0, scale, 1)).astype(np.int8)
        tensors[name] = array
    metadata = {"format": FORMAT, "format_version": str(FORMAT_VERSION)}
    metadata |= {"config": settings.pop("config_json")} if "config_json" in settings else {}
    metadata |= {"settings": json.dumps(settings), "same_as": json.dumps(same_as)}
    with replacing(path) as file:
        file.write(safetensors.numpy.save(tensors, metadata | {"checksum": _checksum(metadata, tensors)}))


def read_flat(path: Path) -> Flat:
    """Reads any released format. Raises `InputError` that says whether a file is damaged, foreign or newer."""
    metadata, tensors = _read_safetensors(path)
    is_first = metadata["format_version"] == "1"
    if not is_first and metadata.pop("checksum", "") != _checksum(metadata, tensors):
        raise InputError(f"{path}: the model file is damaged, as its checksum doesn't match; copy it again")
    try:
        with np.errstate(all="ignore"):
            arrays = {
                name: array * tensors[f"{name}:scale"] if f"{name}:scale" in tensors else array
                for name, array in tensors.items()
                if not name.endswith(":scale")
            }
        _require_finite(path, arrays)
        if is_first:
            return migrate(metadata["structure"], arrays)
        flat = {name: as_tuples(value) for name, value in json.loads(metadata["settings"]).items()}
        flat |= {name: arrays[first] for name, first in json.loads(metadata["same_as"]).items()}
        return flat | arrays | ({"config_json": metadata["config"]} if "config" in metadata else {})
    except InputError:
        raise
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path}: the model file is damaged ({error!r})") from error


def _read_safetensors(path: Path) -> tuple[dict[str, str], dict[str, np.ndarray]]:
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            metadata = file.metadata() or {}
            _check_version(path, metadata)
            return metadata, {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except safetensors.SafetensorError as error:
        with path.open("rb") as raw:
            start = raw.read(10)
        # Eight bytes of length, then a JSON header.
        if b'{"'.startswith(start[8:]):
            raise InputError(f"{path}: the model file is truncated or damaged; copy it again") from error
        raise InputError(f"{path}: not a facealign-jax model (a foreign file, not safetensors)") from error


def _check_version(path: Path, metadata: dict[str, str]) -> None:
    version = metadata.get("format_version", "")
    if metadata.get("format") != FORMAT or not version.isdecimal():
        raise InputError(f"{path}: not a facealign-jax model (a foreign safetensors file)")
    if int(version) > FORMAT_VERSION:
        raise InputError(
            f"{path}: format version {version} is newer than this release's {FORMAT_VERSION}; "
            "upgrade facealign-jax"
        )


def _checksum(metadata: dict[str, str], tensors: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256(json.dumps(metadata, sort_keys=True).encode())
    for name, array in sorted(tensors.items()):
        digest.update(json.dumps([name, array.dtype.name, array.shape]).encode() + array.tobytes())
    return digest.hexdigest()


def _require_finite(path: Path, arrays: dict[str, np.ndarray]) -> None:
    for name, array in arrays.items():
        if not np.isfinite(array).all():
            raise InputError(f"{path}: the weights are damaged, as {name} has values that aren't finite")
