"""YuNet (Wu, Peng and Yu), a face detector that OpenCV runs, and fetching its weights."""

import functools
import os
import threading
from pathlib import Path

import cv2
import numpy as np

from facealign_jax.errors import InputError
from facealign_jax.files import user_cache
from facealign_jax.geometry.box_maps import BoxMap
from facealign_jax.media.pixels import shrink, to_rgb
from facealign_jax.methods.detector.detection import MIN_FACE_PX, Detections
from facealign_jax.methods.model import Model

FILE_NAME = "face_detection_yunet_2023mar.onnx"
SHA256 = "8f2383e4dd3cfbb4553ea8718107fc0423210dc964f9f4280604804ed2552fa4"

_TIMEOUT_SECONDS = 10
_CLOSE_UP_SIDE = 256
# OpenCV 4.10 reads stray memory if a feature map is one cell wide, and a cell has 32 px.
_LEAST_SIDE = 64
_MIN_SCORE, _SURE_SCORE = 0.5, 0.75
_MOST_FROM_A_VERIFIER = 0.0004
# Grey levels that nine tenths of an image stay under.
_DARK, _WELL_LIT = 64, 200
# Measured on the training faces of London and MERL-RAV.
_TO_BUILT_IN = BoxMap(right=0.0, down=0.15, scale=0.9)


class YuNet:
    """It sees upright faces of about 10 to 300 px, so it looks at two sizes of the photo."""

    def __init__(self, weights: Path) -> None:
        self._lock = threading.Lock()
        try:
            model, no_config = np.fromfile(weights, np.uint8), np.zeros(0, np.uint8)
            self._network = cv2.FaceDetectorYN.create("onnx", model, no_config, (32, 32), _MIN_SCORE)
            self._network.detect(np.zeros((32, 32, 3), np.uint8))
        except cv2.error as error:
            raise InputError(f"{weights}: OpenCV can't run this as a YuNet model") from error

    def candidates(self, image: np.ndarray, min_face: float) -> Detections:
        detailed = shrink(image, MIN_FACE_PX / min_face)
        sizes = [detailed]
        if max(detailed.shape[:2]) > _CLOSE_UP_SIDE:
            sizes.append(shrink(detailed, _CLOSE_UP_SIDE))
        found = [self._detect(exposure, image) for shrunk in sizes for exposure in _exposures(shrunk)]
        boxes, scores = map(np.concatenate, zip(*found, strict=True))
        return Detections(boxes, np.zeros(len(boxes)), scores)

    def are_faces(self, model: Model, scores: np.ndarray, confidences: np.ndarray) -> np.ndarray:
        """The less sure the alignment is, the higher a score it needs. A linear verifier counts for little."""
        if model.verifier is not None:
            confidences = np.minimum(confidences, _MOST_FROM_A_VERIFIER)
        return scores > np.interp(np.log10(confidences + 1e-9), (-4, -1), (_SURE_SCORE, _MIN_SCORE))

    def as_built_in(self, box: np.ndarray) -> np.ndarray:
        """About the box that the built-in detector gives the same face."""
        return _TO_BUILT_IN(box, 0.0)

    def _detect(self, shrunk: np.ndarray, image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Gives the boxes in the whole image, and their scores."""
        below, beside = (max(0, _LEAST_SIDE - side) for side in shrunk.shape[:2])
        padded = np.pad(to_rgb(shrunk), ((0, below), (0, beside), (0, 0)))
        with self._lock:
            self._network.setInputSize(padded.shape[1::-1])
            faces = self._network.detect(cv2.cvtColor(padded, cv2.COLOR_RGB2BGR))[1]
        # OpenCV 4.10 may give rectangles that aren't finite.
        faces = np.zeros((0, 15)) if faces is None else faces[np.isfinite(faces).all(1)]
        corners = np.concatenate([faces[:, :2], faces[:, :2] + faces[:, 2:4]], axis=1)
        return corners * np.tile(np.divide(image.shape[1::-1], shrunk.shape[1::-1]), 2) - 0.5, faces[:, -1]


@functools.cache
def load_yunet(weights: Path | None = None) -> YuNet:
    return YuNet(weights or fetch_yunet())


def fetch_yunet() -> Path:
    """Gives the cached file, checked against its hash, and downloads it first if need be."""
    import pooch  # slow to import, and only this needs it

    pooch.get_logger().setLevel("ERROR")
    hub = os.environ.get("HF_ENDPOINT", "https://huggingface.co").rstrip("/")
    url = f"{hub}/opencv/face_detection_yunet/resolve/main/{FILE_NAME}"
    downloader = pooch.HTTPDownloader(timeout=_TIMEOUT_SECONDS)
    try:
        return Path(pooch.retrieve(url, f"sha256:{SHA256}", FILE_NAME, user_cache(), downloader=downloader))
    except (OSError, ValueError) as error:
        cause = "it is not the right file" if type(error) is ValueError else type(error).__name__
        raise InputError(
            f"YuNet can't be fetched to {user_cache()} ({cause}); "
            f"give the path of {FILE_NAME} as the detector, or use the default one"
        ) from error


def _exposures(image: np.ndarray) -> list[np.ndarray]:
    """The image and, if most of it is dark, a brighter copy. That alone would burn out a face in a spotlight."""
    sample = image[::8, ::8]
    lit = sample[sample > 0]  # black borders say nothing about the exposure
    level = float(np.quantile(lit, 0.9)) if lit.size else _DARK
    return [image] if level >= _DARK else [image, cv2.convertScaleAbs(image, alpha=_WELL_LIT / level)]
