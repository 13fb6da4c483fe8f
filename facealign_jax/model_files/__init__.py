"""Saving and loading models, and the bundled ones."""

import dataclasses
import filecmp
import os
from pathlib import Path
from typing import Literal, overload

from facealign_jax.errors import InputError
from facealign_jax.methods.detector.detection import Detector
from facealign_jax.methods.model import Model
from facealign_jax.model_files.container import read_flat, write_flat
from facealign_jax.model_files.flat import flatten, unflatten
from facealign_jax.pytrees import placed_on_first_use

_BUNDLED = Path(__file__).parent / "bundled"
_DEFAULT, DETECTOR, TRANSFER = "learned", "detector", "transfer"

PathLike = str | os.PathLike[str]


def bundled_names() -> list[str]:
    """Lists the bundled aligners."""
    return sorted(path.stem for path in _BUNDLED.glob("*.safetensors") if path.stem != DETECTOR)


@overload
def load(model: Literal["detector"] | Detector) -> Detector: ...  # type: ignore[overload-overlap]
@overload
def load(model: Model | PathLike = "default") -> Model: ...
def load(model: Model | Detector | PathLike = "default") -> Model | Detector:
    """Loads `"default"`, `"detector"`, another bundled name, or a file. A model passes through."""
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


def load_aligner(model: Model | PathLike = "default") -> Model:
    """Loads as `load` does, but refuses a detector."""
    if not isinstance(loaded := load(model), Model):
        raise InputError(f"{model}: a face detector, which has no landmarks; give it as the detector")
    return loaded


def save(model: Model | Detector, path: PathLike) -> None:
    """Writes a model file. Its large weights are rounded to 8 bits."""
    write_flat(Path(path), flatten(model), compact=True)
