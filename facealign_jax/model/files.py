"""Saving and loading models. A file is arrays by path in safetensors, with settings and a checksum."""

import dataclasses
import filecmp
import hashlib
import json
import os
from pathlib import Path
from typing import Literal, overload

import numpy as np
import safetensors
import safetensors.numpy

from facealign_jax.core.drafts import replacing
from facealign_jax.core.errors import InputError
from facealign_jax.core.pytrees import as_tuples, placed_on_first_use
from facealign_jax.detector.detection import Detector
from facealign_jax.model.flat import Flat, flatten, is_array, migrate, unflatten
from facealign_jax.model.prediction import Model

_BUNDLED = Path(__file__).parent / "bundled"
_DEFAULT, DETECTOR = "learned", "detector"

PathLike = str | os.PathLike[str]
Trained = Model | Detector

FORMAT = "facealign-jax"
FORMAT_VERSION = 6

# The fields that hold the matrix of a `Linear`, a `LowRank` or a PCA.
_LINEAR_MAPS, _SMALLEST_TO_ROUND = ("weights", "squeeze", "basis"), 20_000


def bundled_names() -> list[str]:
    """Lists the bundled aligners."""
    return sorted(path.stem for path in _BUNDLED.glob("*.safetensors") if path.stem != DETECTOR)


@overload
def load(model: Literal["detector"] | Detector) -> Detector: ...  # type: ignore[overload-overlap]
@overload
def load(model: Model | PathLike = "default") -> Model: ...
@overload
def load(model: Trained | PathLike) -> Trained: ...
def load(model: Model | Detector | PathLike = "default") -> Model | Detector:
    """Loads `"default"`, `"detector"`, another bundled name, or a file. A model passes through.

    The result is a pytree. Its arrays are NumPy's until JAX first uses it, and then stay on the device.
    """
    if isinstance(model, Model | Detector):
        return model
    name = _DEFAULT if model == "default" else model
    path = _BUNDLED / f"{name}.safetensors" if name in (*bundled_names(), DETECTOR) else Path(name)
    if not path.is_file():
        names = ", ".join(["default", *bundled_names(), DETECTOR])
        raise InputError(f"{model}: neither a model file nor a bundled model ({names})")
    if "config_json" not in (flat := read_flat(path)):
        raise InputError(f"{path}: a checkpoint of one training step, not a whole model")
    try:
        loaded = unflatten(Detector if "proposal.stem.weights" in flat else Model, flat)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except (KeyError, TypeError) as error:
        raise InputError(f"{path}: the model file is damaged, or its plugin has changed ({error})") from error
    # The bundled models share their landmarks, and so one zero of the head pose, wherever their files lie.
    if isinstance(loaded, Model) and loaded.pose_map is None and _is_bundled(path):
        loaded = dataclasses.replace(loaded, pose_map=load().pose_map)
    return placed_on_first_use(loaded)


def _is_bundled(path: Path) -> bool:
    return any(filecmp.cmp(path, own) for own in _BUNDLED.glob("*.safetensors"))


def load_aligner(model: Trained | PathLike = "default") -> Model:
    """Loads as `load` does, but refuses a detector."""
    if not isinstance(loaded := load(model), Model):
        raise InputError(f"{model}: a face detector, which has no landmarks; give it as the detector")
    return loaded


def save(model: Model | Detector, path: PathLike, full_precision: bool = False) -> None:
    """Writes a model file. Its large matrices are rounded to 8 bits, unless you ask for `full_precision`."""
    write_flat(Path(path), flatten(model), rounded=not full_precision)


def write_flat(path: Path, flat: Flat, rounded: bool = False) -> None:
    """Writes atomically. If `rounded`, the large matrices become 8 bits, with a scale a column."""
    arrays = {name: np.asarray(value, order="C") for name, value in flat.items() if is_array(value)}
    settings = {name: value for name, value in flat.items() if name not in arrays}
    _require_finite(path, arrays)
    tensors, first_names, same_as = {}, dict[tuple[object, ...], str](), {}
    for name, array in arrays.items():
        # Stages share arrays, such as the shape space, and those are stored once.
        if (first := first_names.setdefault((array.shape, array.dtype, array.tobytes()), name)) != name:
            same_as[name] = first
            continue
        if rounded and _bears_rounding(name, array):
            scale = tensors[f"{name}:scale"] = np.abs(array).max(-2, keepdims=True) / 127
            array = np.round(array / np.where(scale > 0, scale, 1)).astype(np.int8)
        tensors[name] = array
    metadata = {"format": FORMAT, "format_version": str(FORMAT_VERSION)}
    metadata |= {"config": settings.pop("config_json")} if "config_json" in settings else {}
    metadata |= {"settings": json.dumps(settings), "same_as": json.dumps(same_as)}
    with replacing(path) as file:
        file.write(safetensors.numpy.save(tensors, metadata | {"checksum": _checksum(metadata, tensors)}))


def _bears_rounding(name: str, array: np.ndarray) -> bool:
    """Whether it is a large linear map. Its sums average the rounding out, which nothing does for a shape."""
    return name.endswith(_LINEAR_MAPS) and array.ndim > 1 and array.size >= _SMALLEST_TO_ROUND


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
        cause = f"format version {version} is newer than this release's {FORMAT_VERSION}"
        raise InputError(f"{path}: {cause}; upgrade facealign-jax")


def _checksum(metadata: dict[str, str], tensors: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256(json.dumps(metadata, sort_keys=True).encode())
    for name, array in sorted(tensors.items()):
        digest.update(json.dumps([name, array.dtype.name, array.shape]).encode() + array.tobytes())
    return digest.hexdigest()


def _require_finite(path: Path, arrays: dict[str, np.ndarray]) -> None:
    for name, array in arrays.items():
        if not np.isfinite(array).all():
            raise InputError(f"{path}: the weights are damaged, as {name} has values that aren't finite")
