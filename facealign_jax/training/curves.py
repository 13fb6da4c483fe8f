"""A run's NME or loss after each stage: in the log, in `errors.json` and for TensorBoard."""

import functools
import json
import logging
import time
from collections.abc import Sequence
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from tensorboardX import SummaryWriter

from facealign_jax.batching.columns import summed
from facealign_jax.files import replacing
from facealign_jax.geometry.metrics import point_errors
from facealign_jax.geometry.schemes import Scheme
from facealign_jax.methods.samples import Sample, Split

log = logging.getLogger(__name__)


class Curves:
    """`kind` is the figures' group in TensorBoard, and `level` that of their lines in the log."""

    def __init__(self, workdir: Path, kind: str, level: int = logging.INFO) -> None:
        self._level = level
        self._workdir, self._kind, self._started = workdir, kind, time.monotonic()
        self._errors: dict[int, dict[str, float]] = {}

    def record(self, stage: int, errors: dict[str, float]) -> None:
        self._errors[stage] = errors
        if jax.process_index() == 0:
            figures = ", ".join(f"{name.replace('_', ' ')} {error:.3f}" for name, error in errors.items())
            log.log(
                self._level, "stage %d after %.0f s: %s", stage, time.monotonic() - self._started, figures
            )
            self._write()

    def _write(self) -> None:
        # A resumed run reports every stage again, so the curves are replaced and not appended to.
        for old in (self._workdir / "tensorboard").glob("events.out.tfevents.*.facealign"):
            old.unlink()
        with SummaryWriter(str(self._workdir / "tensorboard"), filename_suffix=".facealign") as writer:
            for stage, errors in self._errors.items():
                for name, error in errors.items():
                    writer.add_scalar(f"{self._kind}/{name}", error, stage)
        with replacing(self._workdir / "errors.json") as file:
            file.write(json.dumps(self._errors, indent=2).encode())


class NmeCurves(Curves):
    """Given the curves of a cross-validation's `folds`, the validation NME is that of all their held-out faces."""

    def __init__(
        self,
        workdir: Path,
        scheme: Scheme,
        normaliser: str,
        folds: Sequence["NmeCurves"] = (),
        level: int = logging.INFO,
    ) -> None:
        super().__init__(workdir, "error", level)
        self._error_sums, self._folds = functools.partial(_error_sums, scheme, normaliser), folds
        self._validation: dict[int, np.ndarray] = {}

    def report(self, stage: int, data: Split[Sample]) -> None:
        """Records the NME of the samples' shapes."""

        def sums_of(rows: Sample) -> np.ndarray:
            return np.asarray(self._error_sums(rows.shape, rows.truth, rows.labelled, rows.copy, rows.weight))

        held_out = [fold._validation[stage] for fold in self._folds] or [sums_of(data.validation)]
        train, self._validation[stage] = sums_of(data.train), np.sum(held_out, axis=0)
        errors = {
            name + suffix: float(sums[row, 0] / sums[row, 1])
            for row, suffix in enumerate(("", "_augmented"))
            for name, sums in (("train", train), ("validation", self._validation[stage]))
        }
        self.record(stage, errors)

    def validation_errors(self) -> tuple[float, float]:
        """Gives that of the mean shape placed in the box, and that of the last stage."""
        return self._errors[0]["validation"], self._errors[max(self._errors)]["validation"]


@summed
def _error_sums(
    scheme: Scheme, normaliser: str, shapes: Array, truth: Array, labelled: Array, copy: Array, weight: Array
) -> Array:
    """Sums the errors and the counts, of the faces as they are and of all their copies."""
    errors = point_errors(shapes, truth, scheme, normaliser).mean(-1, where=labelled)
    return jnp.array([[jnp.sum(share * errors), share.sum()] for share in (weight * (copy == 0), weight)])
