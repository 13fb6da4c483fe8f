"""A run's folder: whose it is, and its log. Only the first process writes there."""

import contextlib
import json
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
import jax
from ml_collections import ConfigDict

from facealign_jax.errors import InputError
from facealign_jax.files import drafts_in, replacing
from facealign_jax.model_files.container import FORMAT_VERSION

MODEL_FILE = "model.safetensors"


@contextlib.contextmanager
def claim(folder: Path, config: ConfigDict, data: dict[str, Any]) -> Iterator[None]:
    """Takes a new workdir, or one of the same config and data, and copies the package's log into it."""
    data = data | {"format_version": version} if (version := first_format(folder)) > 1 else data
    identity = {"config.json": json.loads(config.to_json()), "data.json": json.loads(json.dumps(data))}
    _check_identity(folder, identity)
    if jax.process_index():
        yield
        return
    folder.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(filelock.FileLock(folder / ".lock", timeout=0))
        except filelock.Timeout:
            raise InputError(f"{folder}: another run is training in this workdir") from None
        # Other hosts may be writing to the crop cache just now.
        caches = [folder / "cache"] if jax.process_count() == 1 else []
        for place in (folder, folder / "checkpoints", *folder.glob("fold_*/**/"), *caches):
            for draft in drafts_in(place):
                draft.unlink()
        for name, content in identity.items():
            if not (folder / name).exists():
                with replacing(folder / name) as file:
                    file.write(json.dumps(content, indent=2, sort_keys=True).encode())
        handler = stack.enter_context(contextlib.closing(logging.FileHandler(folder / "train.log")))
        handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
        package = logging.getLogger("facealign_jax")
        stack.callback(package.setLevel, package.level)
        stack.callback(package.removeHandler, handler)
        package.setLevel(logging.INFO)
        package.addHandler(handler)
        yield


def first_format(folder: Path) -> int:
    """Gives the model format of the release that began the run in this folder."""
    if not (folder / "data.json").exists():
        return FORMAT_VERSION
    version = _read(folder / "data.json").get("format_version", 1)
    return version if version in range(1, FORMAT_VERSION) else FORMAT_VERSION


def _read(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (TypeError, ValueError):
        raise InputError(f"{path}: not a training run's file; use a new workdir") from None


def _check_identity(folder: Path, identity: dict[str, dict[str, Any]]) -> None:
    if not (folder / "config.json").exists() and (
        (folder / MODEL_FILE).exists() or (folder / "checkpoints").exists()
    ):
        raise InputError(f"{folder}: holds results without their config.json; use a new workdir")
    for name, wanted in identity.items():
        if (folder / name).exists():
            differences = _differences(_read(folder / name), wanted, name.removesuffix(".json"))
            if difference := next(differences, None):
                resume = f", or go on with --config {folder / name}" if name == "config.json" else ""
                raise InputError(f"{folder}: holds a different run: {difference}; use a new workdir{resume}")


def _differences(saved: Any, wanted: Any, path: str) -> Iterator[str]:
    if isinstance(saved, dict) and isinstance(wanted, dict):
        for key in sorted(saved.keys() | wanted.keys()):
            yield from _differences(saved.get(key), wanted.get(key), f"{path}.{key}")
    elif saved != wanted:
        yield f"{path} was {saved} and is now {wanted}"
