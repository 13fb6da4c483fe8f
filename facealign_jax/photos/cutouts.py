"""Faces are cut out on the host into windows of one size, so no photo's size or face count recompiles."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array

from facealign_jax.core.batching import as_rows, into_batches, map_batches, per_sample
from facealign_jax.core.geometry.canvas import BOX_PX, CANVAS_PX
from facealign_jax.core.geometry.crops import image_bounds
from facealign_jax.core.geometry.similarity import outside
from facealign_jax.core.platforms import is_accelerator
from facealign_jax.data.pixels import Window, cut_window
from facealign_jax.model.files import PathLike, bundled_names, load_aligner
from facealign_jax.model.prediction import Model, Prediction, head_pose, predict, refine

Inputs = tuple[np.ndarray, np.ndarray, np.ndarray]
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
    """A face's `box` and its photo's `bounds`, which the `window` doesn't show, and what a detector said of it."""

    box: np.ndarray
    bounds: np.ndarray
    window: Window
    roll: float = 0.0
    score: float = 1.0

    def predict(self, model: Model) -> Face:
        return self.face(_predict_jitted(model, self.inputs()))

    def refine(self, model: Model, points: np.ndarray) -> Face:
        return self.face(_refine_jitted(model, self.window.pixels, self.window.from_image(points)))

    def inputs(self) -> Inputs:
        return self.window.pixels, self.window.from_image(self.box), np.asarray(self.roll, np.float32)

    def face(self, posed: Posed) -> Face:
        (points, confidence, occlusion), pose = jax.device_get(posed)
        points = self.window.to_image(points)
        if occlusion is not None:
            occlusion = np.where(outside(points, self.bounds), 1, occlusion)
        return Face(self.box.astype(np.float32), points, float(confidence), occlusion, pose)


def cut_out(image: np.ndarray, box: np.ndarray, roll: float = 0.0, score: float = 1.0) -> Cutout:
    window = cut_window(image, box, _WINDOW_PX, (CANVAS_PX + 4) / BOX_PX)
    return Cutout(box, image_bounds(image), window, roll, score)


def predict_in_batches(model: Model, cutouts: Iterator[Cutout]) -> Iterator[Posed]:
    """Aligns on all devices. The last batch is filled up, so results go on past the cutouts."""
    size = 128 if is_accelerator() else 16
    first = list(itertools.islice(cutouts, _FEW_FACES + 1))
    if len(first) <= _FEW_FACES:
        yield from (_predict_jitted(model, cutout.inputs()) for cutout in first)
        return
    cutouts = itertools.chain(first, cutouts)

    def batches() -> Iterator[Inputs]:
        while rows := [
            cutout.inputs() for cutout in itertools.islice(cutouts, size * jax.local_device_count())
        ]:
            yield next(into_batches(jax.tree.map(lambda *values: np.stack(values), *rows), size))[0]

    for batch, poses in map(as_rows, map_batches(_predict_rows, model, batches())):
        for row, pose in enumerate(poses):
            yield Prediction._make(None if field is None else field[row] for field in batch), pose


def as_model(model: Model | PathLike) -> Model:
    # A file may be trained again between calls, and a bundled model can't.
    if isinstance(model, str) and model in ("default", *bundled_names()):
        return _load_once(model)
    return load_aligner(model)


def _predict(model: Model, inputs: Inputs) -> Posed:
    pixels, box, roll = inputs
    prediction = predict(model, pixels, box, roll=roll)
    return prediction, head_pose(model, prediction.points)


def _refine(model: Model, pixels: Array, points: Array) -> Posed:
    prediction = refine(model, pixels, points)
    return prediction, head_pose(model, prediction.points)


_predict_jitted, _refine_jitted = jax.jit(_predict), jax.jit(_refine)
_predict_rows = per_sample(_predict)
_load_once = functools.cache(load_aligner)
