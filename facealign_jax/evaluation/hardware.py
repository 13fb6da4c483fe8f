"""Checking an accelerator or an export without any data, on the portrait that comes with Matplotlib."""

from typing import NamedTuple

import cv2
import jax
import matplotlib.cbook
import numpy as np

from facealign_jax.data.faces import Dataset
from facealign_jax.data.images import read_image
from facealign_jax.data.pixels import to_grey
from facealign_jax.detector.detection import Detector
from facealign_jax.evaluation.scores import evaluate
from facealign_jax.evaluation.speed import timed
from facealign_jax.model.prediction import Model, Prediction, detect_and_predict, predict

_BOX = np.array([172, 150, 355, 335], np.float32)

_SIDE_PX, _FACE_SHARE = 200, 0.305
_TRAINING_FACES, _TEST_FACES = 48, 8

# An aligner, or an aligner with the detector that gives it its boxes.
Checked = Model | tuple[Model, Detector]


class View(NamedTuple):
    """A square picture of the portrait, and its face's box."""

    image: np.ndarray
    box: np.ndarray


def portrait_view(
    side: int, face_share: float, roll: float = 0.0, centre: tuple[float, float] = (0.5, 0.5)
) -> View:
    """Draws the portrait in RGB. The face's size and centre are shares of the side, and `roll` is in degrees."""
    image = read_image(matplotlib.cbook.get_sample_data("grace_hopper.jpg", asfileobj=False), colour=True)
    scale = face_share * side / (_BOX[2] - _BOX[0])
    image = cv2.resize(image, None, fx=float(scale), fy=float(scale), interpolation=cv2.INTER_AREA)
    box = scale * _BOX
    middle = (box[:2] + box[2:]) / 2
    shift, move = side * np.array(centre) - middle, cv2.getRotationMatrix2D(middle.tolist(), -roll, 1)
    move[:, 2] += shift
    return View(cv2.warpAffine(image, move, (side, side)), (box + np.tile(shift, 2)).astype(np.float32))


class Portraits(NamedTuple):
    """Sheared and shifted copies of the portrait, all in one box, with points that a model labelled."""

    images: np.ndarray
    boxes: np.ndarray
    points: np.ndarray


def make_portraits(labeller: Model) -> Portraits:
    image, box = portrait_view(_SIDE_PX * 3 // 2, _FACE_SHARE)
    image = to_grey(image)
    points, rng, rows = np.asarray(predict(labeller, image, box).points), np.random.default_rng(0), []
    for _ in range(_TRAINING_FACES + _TEST_FACES):
        linear, centre = np.eye(2) + rng.normal(0, 0.05, (2, 2)), (box[:2] + box[2:]) / 2
        shift = _SIDE_PX / 2 + rng.normal(0, 4, 2) - linear @ centre
        moved = cv2.warpAffine(image, np.c_[linear, shift], (_SIDE_PX, _SIDE_PX))
        rows.append((moved, box + np.tile(_SIDE_PX / 2 - centre, 2), points @ linear.T + shift))
    return Portraits(*map(np.stack, zip(*rows, strict=True)))


def predict_on_cpu(model: Checked, faces: Portraits) -> Prediction:
    with jax.default_device(cpu := jax.devices("cpu")[0]):
        return _predict_all(jax.device_put(model, cpu), faces.images[:_TEST_FACES], faces.boxes[:_TEST_FACES])


def check_prediction(
    model: Checked, faces: Portraits, expected: Prediction, batch: int
) -> tuple[float, float, float]:
    """Measures the largest mean distance in pixels and change in confidence, and the faces a second."""
    rows = np.arange(max(batch, _TEST_FACES)) % _TEST_FACES
    images, boxes = faces.images[rows], faces.boxes[rows]
    found = _predict_all(model, images, boxes)
    distance = np.linalg.norm(found.points[:_TEST_FACES] - expected.points, axis=-1).mean(-1).max()
    change = np.abs(found.confidence[:_TEST_FACES] - expected.confidence).max()
    return distance, change, len(rows) / min(timed(_predict_all, model, images, boxes)[0] for _ in range(3))


def check_training(method: str, faces: Portraits) -> tuple[float, float]:
    """Trains the method's smoke config, and measures the seconds, and the NME on other copies."""
    from facealign_jax.training.run import train  # slow to import, and `export` has no use for it

    parts = slice(_TEST_FACES, None), slice(_TEST_FACES)
    training, test = (Dataset(faces.images[rows], faces.points[rows], faces.boxes[rows]) for rows in parts)
    seconds, model = timed(lambda: train(f"{method}:smoke", training, cross_validation=0))
    return seconds, evaluate(model, test)["nme"]


def _predict_all(model: Checked, images: np.ndarray, boxes: np.ndarray) -> Prediction:
    return jax.device_get(_predict_batch(model, images, boxes))


def _predict(model: Checked, image: jax.Array, box: jax.Array) -> Prediction:
    if isinstance(model, Model):
        return predict(model, image, box)
    return jax.tree.map(lambda slots: slots[0], detect_and_predict(*model, image, max_faces=1))


_predict_batch = jax.jit(jax.vmap(_predict, (None, 0, 0)))
