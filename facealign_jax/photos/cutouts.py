"""Faces are cut out on the host into windows of one size, so no photo's size or face count recompiles."""

import dataclasses
import functools
import itertools
import os
from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array

from facealign_jax.geometry.canvas import BOX_PX, CANVAS_PX
from facealign_jax.media.windows import Window, cut_window
from facealign_jax.methods.model import Model, Prediction, head_pose, predict, refine
from facealign_jax.model_files import bundled_names, load
from facealign_jax.photos.programs import traced_once
from facealign_jax.training.devices import Batch, map_batches

PathLike = str | os.PathLike[str]
Posed = tuple[Prediction, Array]

# Large enough that a shrunk face is still no smaller than it will be on the canvas.
_WINDOW_PX = 2 * CANVAS_PX + 16
# So few are done sooner one by one than by starting a batch on every device.
_FEW_FACES = 16


@dataclasses.dataclass(frozen=True)
class Face:
    """An aligned face in NumPy arrays: the `box` that it started from, and the fields of a `Prediction`.

    Attributes:
        pose: Yaw, pitch and roll, as `head_pose` gives them.
        track: In a video, the number that this face keeps from frame to frame.
    """

    box: np.ndarray
    points: np.ndarray
    confidence: float
    occlusion: np.ndarray | None
    pose: np.ndarray
    track: int | None = None


class Cutout(NamedTuple):
    box: np.ndarray
    window: Window

    def predict(self, model: Model) -> Face:
        return self.face(_predict_jitted(model, **self.inputs()))

    def refine(self, model: Model, points: np.ndarray) -> Face:
        return self.face(_refine_jitted(model, self.window.pixels, self.window.from_image(points)))

    def inputs(self) -> Batch:
        return {"pixels": self.window.pixels, "box": self.window.from_image(self.box)}

    def face(self, posed: Posed) -> Face:
        (points, confidence, occlusion), pose = jax.device_get(posed)
        return Face(
            self.box.astype(np.float32), self.window.to_image(points), float(confidence), occlusion, pose
        )


def cut_out(image: np.ndarray, box: np.ndarray) -> Cutout:
    return Cutout(box, cut_window(image, box, _WINDOW_PX, (CANVAS_PX + 4) / BOX_PX))


def predict_in_batches(model: Model, cutouts: Iterator[Cutout]) -> Iterator[Posed]:
    """On all devices. The last batch is filled up, so results go on past the cutouts."""
    size = jax.local_device_count() * (16 if jax.default_backend() == "cpu" else 128)
    first = list(itertools.islice(cutouts, _FEW_FACES + 1))
    if len(first) <= _FEW_FACES:
        for inputs in map(Cutout.inputs, first):
            yield traced_once(_predict_jitted, model, **inputs)(model, **inputs)
        return
    cutouts = itertools.chain(first, cutouts)

    def batches() -> Iterator[Batch]:
        while rows := [cutout.inputs() for cutout in itertools.islice(cutouts, size)]:
            rows += rows[-1:] * (size - len(rows))
            yield {name: np.stack([row[name] for row in rows]) for name in rows[0]}

    for batch, poses in map_batches(_predict, (model,), batches()):
        for row in range(size):
            yield Prediction._make(None if field is None else field[row] for field in batch), poses[row]


def as_model(model: Model | PathLike) -> Model:
    if isinstance(model, Model):
        return model
    # A file may be trained again between calls, and a bundled model can't.
    return _load_once(model) if model in ("default", *bundled_names()) else load(model)


def _predict(model: Model, *, pixels: Array, box: Array) -> Posed:
    prediction = predict(model, pixels, box)
    return prediction, head_pose(model, prediction.points)


def _refine(model: Model, pixels: Array, points: Array) -> Posed:
    prediction = refine(model, pixels, points)
    return prediction, head_pose(model, prediction.points)


_predict_jitted, _refine_jitted = jax.jit(_predict), jax.jit(_refine)
_load_once = functools.cache(load)
