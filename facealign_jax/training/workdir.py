"""A run's folder: whose it is, its log, its checkpoints and its curves. Only the first process writes there."""

import contextlib
import functools
import json
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import chex
import filelock
import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from jaxtyping import Array
from ml_collections import ConfigDict
from tensorboardX import SummaryWriter

from facealign_jax.cascade.samples import Sample, Split
from facealign_jax.configs._omitted import OMITTED
from facealign_jax.core.batching import summed
from facealign_jax.core.drafts import drafts_in, replacing
from facealign_jax.core.errors import InputError
from facealign_jax.core.geometry.metrics import point_errors
from facealign_jax.core.geometry.schemes import Scheme
from facealign_jax.core.pytrees import as_tuples
from facealign_jax.data.folders import visible_files
from facealign_jax.model.files import read_flat, write_flat
from facealign_jax.model.flat import Flat, flatten, is_array

MODEL_FILE = "model.safetensors"

Tree = TypeVar("Tree")

log = logging.getLogger(__name__)


@contextlib.contextmanager
def claim(folder: Path, config: ConfigDict, data: dict[str, object]) -> Iterator[None]:
    """Takes a new workdir, or one of the same config and data, and copies the package's log into it."""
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


def read_record(path: Path) -> dict[str, Any]:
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
            differences = _differences(read_record(folder / name), wanted, name.removesuffix(".json"))
            if difference := next(differences, None):
                resume = f", or go on with --config {folder / name}" if name == "config.json" else ""
                raise InputError(f"{folder}: holds a different run: {difference}; use a new workdir{resume}")


def _differences(saved: object, wanted: object, path: str) -> Iterator[str]:
    if isinstance(saved, dict) and isinstance(wanted, dict):
        for key in sorted(saved.keys() | wanted.keys()):
            omitted = OMITTED.get(f"{path}.{key}".removeprefix("config."))
            yield from _differences(saved.get(key, omitted), wanted.get(key, omitted), f"{path}.{key}")
    elif as_tuples(saved) != as_tuples(wanted):
        yield f"{path} was {saved} and is now {wanted}"


class Checkpointer:
    def __init__(self, workdir: Path) -> None:
        self._folder = workdir / "checkpoints"
        # Listed before anyone writes, so that all processes skip the same steps.
        self._saved = {path.stem for path in visible_files(self._folder, ".safetensors")}
        if np.ptp(multihost_utils.process_allgather(np.int32(len(self._saved)))):
            raise InputError(f"{workdir}: to resume, every host must see the same checkpoints there")

    def restore_or_fit(self, name: str, restore: Callable[[Flat], Tree], fit: Callable[[], Tree]) -> Tree:
        """Restores what an interrupted run saved under this name, or else fits and saves it."""
        path = self._folder / f"{name}.safetensors"
        if name in self._saved:
            flat = {key: jax.device_put(v) if is_array(v) else v for key, v in read_flat(path).items()}
            try:
                result = restore(flat)
            except (KeyError, TypeError, ValueError) as error:
                raise InputError(f"{path}: does not fit this run ({error}); delete it to refit") from error
            log.info("%s: resumed from its checkpoint", name)
            return result
        result = fit()
        try:
            chex.assert_tree_all_finite(jax.device_get(result))
        except AssertionError:
            raise InputError(f"{name} has weights that aren't finite: check data and penalties") from None
        if jax.process_index() == 0:
            write_flat(path, flatten(result))
        return result


class Curves:
    """A run's figures after each stage or round: in the log, in `errors.json` and for TensorBoard.

    Args:
        kind: The figures' group in TensorBoard.
        unit: "stage" or "round".
        level: That of the lines in the log.
    """

    def __init__(self, workdir: Path, kind: str, unit: str, level: int = logging.INFO) -> None:
        self._workdir, self._kind, self._unit, self._level = workdir, kind, unit, level
        self._errors: dict[int, dict[str, float]] = {}
        self._started = time.monotonic()

    def note(self, line: str) -> None:
        if jax.process_index() == 0:
            log.log(self._level, "%s", line)

    def record(self, number: int, errors: dict[str, float]) -> None:
        self._errors[number] = errors
        figures = ", ".join(f"{name.replace('_', ' ')} {error:.3f}" for name, error in errors.items())
        self.note(f"{self._unit} {number} after {time.monotonic() - self._started:.0f} s: {figures}")
        if jax.process_index() == 0:
            self._write()

    def _write(self) -> None:
        # A resumed run reports everything again, so the curves are replaced and not appended to.
        for old in (self._workdir / "tensorboard").glob("events.out.tfevents.*.facealign"):
            old.unlink()
        with SummaryWriter(str(self._workdir / "tensorboard"), filename_suffix=".facealign") as writer:
            for number, errors in self._errors.items():
                for name, error in errors.items():
                    writer.add_scalar(f"{self._kind}/{name}", error, number)
        with replacing(self._workdir / "errors.json") as file:
            file.write(json.dumps(self._errors, indent=2).encode())


class NmeCurves(Curves):
    """Given a cross-validation's `trials`, the validation NME is that of all their held-out faces."""

    def __init__(
        self,
        workdir: Path,
        unit: str,
        level: int,
        scheme: Scheme,
        normaliser: str,
        trials: Sequence["NmeCurves"],
    ) -> None:
        super().__init__(workdir, "error", unit, level)
        self._error_sums, self._trials = functools.partial(_error_sums, scheme, normaliser), trials
        self._validation: dict[int, np.ndarray] = {}

    def report(self, number: int, data: Split[Sample]) -> None:
        """Records the NME of the samples' shapes."""

        def sums_of(rows: Sample) -> np.ndarray:
            return np.asarray(self._error_sums(rows.shape, rows.truth, rows.labelled, rows.copy, rows.weight))

        held_out = [trial._validation[number] for trial in self._trials] or [sums_of(data.validation)]
        train, self._validation[number] = sums_of(data.train), np.sum(held_out, axis=0)
        errors = {
            name + suffix: float(sums[row, 0] / sums[row, 1])
            for row, suffix in enumerate(("", "_augmented"))
            for name, sums in (("train", train), ("validation", self._validation[number]))
        }
        self.record(number, errors)

    def validation_errors(self) -> tuple[float, float]:
        """Gives that of the mean shape placed in the box, and that at the end."""
        return self._errors[0]["validation"], self._errors[max(self._errors)]["validation"]


@summed
def _error_sums(
    scheme: Scheme, normaliser: str, shapes: Array, truth: Array, labelled: Array, copy: Array, weight: Array
) -> Array:
    """Sums the errors and the counts, of the faces as they are and of all their copies."""
    errors = point_errors(shapes, truth, scheme, normaliser).mean(-1, where=labelled)
    return jnp.array([[jnp.sum(share * errors), share.sum()] for share in (weight * (copy == 0), weight)])
