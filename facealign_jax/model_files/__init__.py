"""Saving and loading models, and the bundled ones."""

import json
import os
from pathlib import Path

from facealign_jax.errors import InputError
from facealign_jax.methods.model import Model
from facealign_jax.model_files.container import read_tree, write_tree
from facealign_jax.pytrees import to_plain

_BUNDLED = Path(__file__).parent / "bundled"
_DEFAULT = "learned"


def bundled_names() -> list[str]:
    return sorted(path.stem for path in _BUNDLED.glob("*.safetensors"))


def load(model: str | os.PathLike[str] = "default") -> Model:
    """Loads `"default"` (the most accurate), another bundled name, or the path of a model file."""
    name = _DEFAULT if model == "default" else model
    path = _BUNDLED / f"{name}.safetensors" if name in bundled_names() else Path(name)
    if not path.is_file():
        names = ", ".join(["default", *bundled_names()])
        raise InputError(f"{model}: neither a model file nor a bundled model ({names})")
    loaded = read_tree(path)
    if not isinstance(loaded, Model):
        raise InputError(f"{path}: a checkpoint of one training step, not a whole model")
    return loaded


def save(model: Model, path: str | os.PathLike[str]) -> None:
    """Writes a model file. Its large weights are rounded to 8 bits."""
    labels = {"config": model.config_json, "scheme": json.dumps(to_plain(model.scheme)["fields"])}
    write_tree(Path(path), model, labels, compact=True)
