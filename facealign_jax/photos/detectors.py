"""Choosing a face detector, and finding a photo's faces with it on the host."""

import functools
import os
from pathlib import Path

import numpy as np

from facealign_jax.errors import InputError
from facealign_jax.methods.detector.detection import Detections, Detector
from facealign_jax.methods.detector.regions import on_same_face
from facealign_jax.model_files import DETECTOR, load
from facealign_jax.photos.tiles import TiledDetector
from facealign_jax.photos.yunet import YuNet, load_yunet

# Each gives the `candidates` in an 8-bit image, says which `are_faces` once they have been aligned, and can give a
# box of its own `as_built_in`.
HostDetector = TiledDetector | YuNet
AnyDetector = Detector | HostDetector | str | os.PathLike[str]


def load_detector(detector: AnyDetector = "default") -> HostDetector:
    """Takes `"default"`, `"yunet"`, a trained detector or its file, or YuNet's ONNX file."""
    if isinstance(detector, HostDetector):
        return detector
    if isinstance(detector, Detector):
        return TiledDetector(detector)
    if not isinstance(detector, str | os.PathLike):
        raise InputError(f"{detector!r} is no detector")
    if detector in ("default", DETECTOR):
        return _bundled()
    if detector == "yunet":
        return load_yunet()
    if not (path := Path(detector)).is_file():
        raise InputError(
            f"{path}: no such detector; give default, yunet, a trained detector's file or YuNet's .onnx file"
        )
    if path.suffix.lower() != ".safetensors":
        return load_yunet(path)
    if not isinstance(trained := load(path), Detector):
        raise InputError(f"{path}: a landmark model, and no detector; give it as the model")
    return TiledDetector(trained)


def find_faces(detector: HostDetector, image: np.ndarray, min_face: float) -> Detections:
    """Gives the candidates, best first, without those that mostly cover a better one or lie in it."""
    boxes, rolls, scores = map(np.asarray, detector.candidates(image, min_face))
    is_real = np.all((boxes[:, 2:] - boxes[:, :2] >= 1) & (boxes[:, 2:] > 0), axis=1)
    is_real &= np.all(boxes[:, :2] < np.array(image.shape[1::-1]) - 1, axis=1)
    kept: list[int] = []
    for index in np.argsort(-scores, kind="stable"):
        if is_real[index] and not on_same_face(boxes[kept], boxes[index]).any():
            kept.append(index)
    return Detections(boxes[kept].astype(float), rolls[kept], scores[kept])


@functools.cache
def _bundled() -> TiledDetector:
    return TiledDetector(load("detector"))
