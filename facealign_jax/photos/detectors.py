"""Face detectors: YuNet, and OpenCV's Haar cascade for when YuNet's weights can't be had."""

import functools
import logging
import threading
from pathlib import Path
from typing import Protocol

import cv2
import numpy as np

from facealign_jax.errors import InputError
from facealign_jax.media.pixels import to_grey
from facealign_jax.photos.yunet_weights import fetch_yunet

MIN_FACE = 0.02
# Grey levels that nine tenths of an image stay under.
_DARK, _WELL_LIT = 64, 200

log = logging.getLogger(__name__)


class Detector(Protocol):
    """`MIN_CONFIDENCE` is what an alignment needs by default for the detection to be kept."""

    MIN_CONFIDENCE: float

    def __call__(self, image: np.ndarray, min_face: float) -> np.ndarray:
        """Gives `[faces, 4]` boxes in an 8-bit grey or RGB image. `min_face` is a share of its long side."""


@functools.cache
def load_detector(name: str = "yunet") -> Detector:
    """`"yunet"`, which falls back on Haar with a notice, `"haar"`, or the path of YuNet's ONNX file."""
    if name == "haar":
        return Haar()
    if name != "yunet":
        return YuNet(Path(name))
    if weights := fetch_yunet():
        return YuNet(weights)
    fallback = Haar()
    log.warning("YuNet couldn't be fetched; using OpenCV's Haar cascade, which misses more faces")
    return fallback


class YuNet:
    """YuNet (Wu, Peng and Yu) sees faces of about 10 to 300 px, so it looks at two sizes of the photo."""

    # It is rarely wrong, and a hard face that is roughly aligned is still worth having.
    MIN_CONFIDENCE = 0.001
    _SMALLEST_PX = 16
    _CLOSE_UP_SIDE = 256
    _MIN_SCORE = 0.7

    def __init__(self, weights: Path) -> None:
        if not weights.is_file():
            raise InputError(
                f"{weights}: no such detector; give yunet, haar or the path of YuNet's .onnx file"
            )
        self._lock = threading.Lock()
        try:
            model, no_config = np.fromfile(weights, np.uint8), np.zeros(0, np.uint8)
            self._network = cv2.FaceDetectorYN.create("onnx", model, no_config, (32, 32), self._MIN_SCORE)
            self._network.detect(np.zeros((32, 32, 3), np.uint8))
        except cv2.error as error:
            raise InputError(f"{weights}: OpenCV can't run this as a YuNet model") from error

    def __call__(self, image: np.ndarray, min_face: float) -> np.ndarray:
        detailed = _shrink(image, self._SMALLEST_PX / min_face)
        sizes = [detailed]
        if max(detailed.shape[:2]) > self._CLOSE_UP_SIDE:
            sizes.append(_shrink(detailed, self._CLOSE_UP_SIDE))
        sizes = [exposure for shrunk in sizes for exposure in _exposures(shrunk)]
        found = [self._detect(shrunk) for shrunk in sizes]
        boxes = np.concatenate([_in_image(f[:, :4], s, image) for f, s in zip(found, sizes, strict=True)])
        return _distinct(boxes, np.concatenate([faces[:, -1] for faces in found]))

    def _detect(self, image: np.ndarray) -> np.ndarray:
        bgr = cv2.cvtColor(image, cv2.COLOR_GRAY2BGR if image.ndim == 2 else cv2.COLOR_RGB2BGR)
        with self._lock:
            self._network.setInputSize(bgr.shape[1::-1])
            faces = self._network.detect(bgr)[1]
        return np.zeros((0, 15)) if faces is None else faces


class Haar:
    MIN_CONFIDENCE = 0.05
    _SMALLEST_PX = 20

    def __init__(self) -> None:
        folder = getattr(getattr(cv2, "data", None), "haarcascades", "")
        cascade = Path(folder, "haarcascade_frontalface_alt2.xml")
        if not (hasattr(cv2, "CascadeClassifier") and cascade.is_file()):
            raise InputError(
                "this OpenCV has no Haar cascade: give the path of YuNet's .onnx file as the detector, "
                "or install opencv-contrib-python-headless"
            )
        self._cascade, self._lock = cv2.CascadeClassifier(str(cascade)), threading.Lock()

    def __call__(self, image: np.ndarray, min_face: float) -> np.ndarray:
        shrunk = _shrink(to_grey(image), self._SMALLEST_PX / min_face)
        with self._lock:
            found = [
                self._cascade.detectMultiScale2(each, 1.15, minNeighbors=3) for each in _exposures(shrunk)
            ]
        rectangles = np.concatenate([np.reshape(faces, (-1, 4)) for faces, _ in found])
        return _distinct(
            _in_image(rectangles, shrunk, image), np.concatenate([np.ravel(v) for _, v in found])
        )


def _exposures(image: np.ndarray) -> list[np.ndarray]:
    """The image and, if most of it is dark, a brighter copy. That alone would burn out a face in a spotlight."""
    sample = image[::8, ::8]
    lit = sample[sample > 0]  # black borders say nothing about the exposure
    level = float(np.quantile(lit, 0.9)) if lit.size else _DARK
    return [image] if level >= _DARK else [image, cv2.convertScaleAbs(image, alpha=_WELL_LIT / level)]


def _shrink(image: np.ndarray, long_side: float) -> np.ndarray:
    scale = long_side / max(image.shape[:2])
    if scale >= 1:
        return image
    width, height = (max(1, round(side * scale)) for side in image.shape[1::-1])
    if scale < 0.25:  # area averaging reads every pixel, and four samples of each are as good
        image = cv2.resize(image, (2 * width, 2 * height), interpolation=cv2.INTER_LINEAR)
    return cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA)


def _in_image(rectangles: np.ndarray, shrunk: np.ndarray, image: np.ndarray) -> np.ndarray:
    """From OpenCV's `(x, y, w, h)` in the shrunk image to boxes in the whole one."""
    corners = np.concatenate([rectangles[:, :2], rectangles[:, :2] + rectangles[:, 2:]], axis=1)
    return corners * np.tile(np.divide(image.shape[1::-1], shrunk.shape[1::-1]), 2) - 0.5


def _distinct(boxes: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """The boxes, best first, without those that mostly cover a better one or lie in it."""
    kept = np.zeros((0, 4))
    for box in boxes[np.argsort(-scores, kind="stable")]:
        shared = (np.minimum(kept[:, 2:], box[2:]) - np.maximum(kept[:, :2], box[:2])).clip(0).prod(1)
        smaller = np.minimum((kept[:, 2:] - kept[:, :2]).prod(1), (box[2:] - box[:2]).prod())
        if np.all(box[2:] - box[:2] >= 1) and np.all(shared < 0.6 * smaller):
            kept = np.concatenate([kept, box[None]])
    return kept
