"""A run's folder: its config, log, checkpoints and curves. Only the first process writes there."""

import contextlib
import json
import logging
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import filelock
import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from jaxtyping import Array
from ml_collections import ConfigDict
from tensorboardX import SummaryWriter

from facealign_jax.errors import InputError
from facealign_jax.files import drafts_in, replacing, visible_files
from facealign_jax.geometry.metrics import normalisers_for, point_errors
from facealign_jax.geometry.schemes import Scheme
from facealign_jax.methods.samples import Split, Tree
from facealign_jax.model_files.container import read_tree, write_tree

MODEL_FILE = "model.safetensors"

log = logging.getLogger(__name__)


@contextlib.contextmanager
def claim(folder: Path, config: ConfigDict, data: dict[str, Any]) -> Iterator[None]:
    """Takes a new workdir, or one of the same config and data, and copies the package's log into it."""
    identity = {"config.json": json.loads(config.to_json()), "data.json": data}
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
        for place in (".", "checkpoints", "cache")[: 3 if jax.process_count() == 1 else 2]:
            for draft in drafts_in(folder / place):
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


def _check_identity(folder: Path, identity: dict[str, dict[str, Any]]) -> None:
    if not (folder / "config.json").exists() and (
        (folder / MODEL_FILE).exists() or (folder / "checkpoints").exists()
    ):
        raise InputError(f"{folder}: holds results without their config.json; use a new workdir")
    for name, wanted in identity.items():
        if (folder / name).exists():
            try:
                saved = dict(json.loads((folder / name).read_bytes()))
            except (TypeError, ValueError):
                raise InputError(f"{folder / name}: not a training run's file; use a new workdir") from None
            if difference := next(_differences(saved, wanted, name.removesuffix(".json")), None):
                raise InputError(f"{folder}: holds a different run: {difference}; use a new workdir")


def _differences(saved: Any, wanted: Any, path: str) -> Iterator[str]:
    if isinstance(saved, dict) and isinstance(wanted, dict):
        for key in sorted(saved.keys() | wanted.keys()):
            yield from _differences(saved.get(key), wanted.get(key), f"{path}.{key}")
    elif saved != wanted:
        yield f"{path} was {saved} and is now {wanted}"


class WorkdirJournal:
    """`methods.samples.Journal` in a claimed workdir."""

    def __init__(self, folder: Path, scheme: Scheme) -> None:
        self._folder, self._scheme, self._started = folder, scheme, time.monotonic()
        self._errors: dict[int, dict[str, float]] = {}
        # Listed before anyone writes, so that all processes skip the same steps.
        self._saved = {path.stem for path in visible_files(folder / "checkpoints", ".safetensors")}
        if np.ptp(multihost_utils.process_allgather(np.int32(len(self._saved)))):
            raise InputError(f"{folder}: to resume, every host must see the same checkpoints there")

    def remember(self, name: str, fit: Callable[[], Tree]) -> Tree:
        path = self._folder / "checkpoints" / f"{name}.safetensors"
        if name in self._saved:
            log.info("%s: resumed from its checkpoint", name)
            return read_tree(path)
        result = fit()
        if not all(jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(result)):
            raise InputError(f"{name} has weights that aren't finite: check the data, or regularise more")
        if jax.process_index() == 0:
            write_tree(path, result)
        return result

    def report(self, stage: int, data: Split) -> float:
        train, validation = (samples.sum(_error_sums, self._scheme) for samples in data)
        errors = self._errors[stage] = {
            "train": float(train[0, 0] / train[0, 1]),
            "validation": float(validation[0, 0] / validation[0, 1]),
            "train_augmented": float(train[1, 0] / train[1, 1]),
            "validation_augmented": float(validation[1, 0] / validation[1, 1]),
        }
        if jax.process_index() == 0:
            figures = ", ".join(f"{name.replace('_', ' ')} {error:.3f}" for name, error in errors.items())
            log.info("stage %d after %.0f s: %s", stage, time.monotonic() - self._started, figures)
            self._write_curves()
        return errors["validation"]

    def validation_errors(self) -> tuple[float, float]:
        """That of the mean shape placed in the box, and that of the last stage."""
        return self._errors[0]["validation"], self._errors[max(self._errors)]["validation"]

    def _write_curves(self) -> None:
        # A resumed run reports every stage again, so the curves are replaced and not appended to.
        for old in (self._folder / "tensorboard").glob("events.out.tfevents.*.facealign"):
            old.unlink()
        with SummaryWriter(str(self._folder / "tensorboard"), filename_suffix=".facealign") as writer:
            for stage, errors in self._errors.items():
                for name, error in errors.items():
                    writer.add_scalar(f"error/{name}", error, stage)
        with replacing(self._folder / "errors.json") as file:
            file.write(json.dumps(self._errors, indent=2).encode())


def _error_sums(scheme: Scheme, *, shape: Array, truth: Array, copy: Array, weight: Array) -> Array:
    """The summed error and the count, of the faces as they are and of all their copies."""
    errors = point_errors(shape, truth, scheme, normalisers_for(scheme)[0]).mean(-1)
    return jnp.stack([weight * (copy == 0), weight]) @ jnp.stack([errors, jnp.ones_like(errors)], axis=1)
