"""Finding a photo's faces on the host, with the built-in detector or with YuNet (Wu, Peng and Yu).

The built-in one reads tiles and crops of one size here, so no photo's size recompiles.
"""

import dataclasses
import functools
import itertools
import math
import os
import threading
from collections.abc import Iterator
from pathlib import Path

import cv2
import jax
import numpy as np
from jaxtyping import Array

from facealign_jax.core.errors import InputError
from facealign_jax.core.geometry.boxes import BoxMap, on_same_face
from facealign_jax.data.folders import user_cache
from facealign_jax.data.pixels import shrink, to_rgb
from facealign_jax.detector.detection import (
    MIN_FACE_PX,
    Detections,
    Detector,
    are_faces,
    doubting_tiny,
    proposal_evidence,
    refine_all,
)
from facealign_jax.detector.networks import CELL_PX, CROP_PX, REGION_PX
from facealign_jax.detector.pyramid import ImagePyramid, worth_refining
from facealign_jax.model.files import DETECTOR, load
from facealign_jax.model.prediction import Model

# Tiles overlap by two margins, so that each face has its surroundings in one of them.
_TILE, _MARGIN_PX = (256, 512), 16
_CROPS_AT_ONCE = 4

YUNET_FILE = "face_detection_yunet_2023mar.onnx"
YUNET_SHA256 = "8f2383e4dd3cfbb4553ea8718107fc0423210dc964f9f4280604804ed2552fa4"

_TIMEOUT_SECONDS = 10
_CLOSE_UP_SIDE = 256
# OpenCV 4.10 reads stray memory if a feature map is one cell wide, and a cell has 32 px.
_LEAST_SIDE = 64
# The scores that YuNet's detections need with a confidence of 0.1 or more, and with one of 0.0001 or less.
_MIN_SCORE, _SURE_SCORE = 0.5, 0.75
_MOST_FROM_A_VERIFIER = 0.0004
# Grey levels that nine tenths of an image stay under.
_DARK, _WELL_LIT = 64, 200
# Measured on the training faces of London and MERL-RAV.
_TO_BUILT_IN = BoxMap(right=0.0, down=0.15, scale=0.9)


@dataclasses.dataclass(frozen=True)
class TiledDetector:
    """Finds what `detect` does, in an image of any size and with any number of faces."""

    weights: Detector

    def candidates(self, image: np.ndarray, min_face: float) -> Detections:
        shrunk = shrink(image, MIN_FACE_PX / min_face)
        pyramid = ImagePyramid.of(*shrunk.shape[:2])
        atlas = _atlas(pyramid, shrunk)
        regions, evidence, levels = map(np.concatenate, zip(*self._propose(atlas, pyramid), strict=True))
        regions, evidence = refine_all(functools.partial(self._read, atlas), regions, evidence)
        regions = pyramid.to_image(regions, levels)
        evidence = doubting_tiny(regions, evidence)
        scales = np.divide(image.shape[1::-1], shrunk.shape[1::-1])
        regions[:, :2], regions[:, 2] = (regions[:, :2] + 0.5) * scales - 0.5, regions[:, 2] * scales.mean()
        return Detections.of(regions[evidence > -np.inf], evidence[evidence > -np.inf])

    def are_faces(self, model: Model, scores: np.ndarray, confidences: np.ndarray) -> np.ndarray:
        return np.asarray(are_faces(scores, confidences if model.knows_faces else None))

    def as_built_in(self, box: np.ndarray) -> np.ndarray:
        return box

    def _propose(self, atlas: np.ndarray, pyramid: ImagePyramid) -> Iterator[tuple[np.ndarray, ...]]:
        """Yields each tile's regions in the atlas, their evidence and their levels."""
        cell_levels = pyramid.cell_levels()
        for (top, rows), (left, columns) in itertools.product(*map(_tiling, atlas.shape, _TILE)):
            part, tile = atlas[top : top + _TILE[0], left : left + _TILE[1]], np.zeros((*_TILE, 3), np.uint8)
            tile[: len(part), : part.shape[1]] = part
            regions, evidence = (np.asarray(each)[rows, columns] for each in _propose(self.weights, tile))
            levels = cell_levels[top // CELL_PX :, left // CELL_PX :][rows, columns]
            chosen = (evidence > -np.inf) & worth_refining(regions, levels)
            yield regions[chosen] + np.array([left, top, 0, 0], np.float32), evidence[chosen], levels[chosen]

    def _read(
        self, atlas: np.ndarray, regions: np.ndarray, live: np.ndarray, mirrored: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Refines the live regions, a few at a time."""
        corrected, logits, wanted = regions.copy(), np.zeros(len(regions), np.float32), np.flatnonzero(live)
        for first in range(0, len(wanted), _CROPS_AT_ONCE):
            rows = wanted.take(range(first, first + _CROPS_AT_ONCE), mode="clip")
            crops = np.stack([_upright_crop(atlas, region) for region in regions[rows]])
            corrected[rows], logits[rows] = _refine_crops(self.weights, crops, regions[rows], mirrored)
        return corrected, logits


def _atlas(pyramid: ImagePyramid, image: np.ndarray) -> np.ndarray:
    atlas = np.zeros((*pyramid.shape, 3), np.uint8)
    for index, level in enumerate(pyramid.levels):
        if index:
            even = image[: 2 * level.height, : 2 * level.width]
            image = cv2.resize(even, (level.width, level.height), interpolation=cv2.INTER_AREA)
        atlas[level.slices()] = to_rgb(image)
    return atlas


def _tiling(length: int, tile: int) -> Iterator[tuple[int, slice]]:
    """Yields where each tile starts along one side, and which of its cells it answers for."""
    starts = range(0, max(length - 2 * _MARGIN_PX, 1), tile - 2 * _MARGIN_PX)
    for start in starts:
        end = length - start if start == starts[-1] else tile - _MARGIN_PX
        yield start, slice(_MARGIN_PX // CELL_PX if start else 0, end // CELL_PX)


def _upright_crop(atlas: np.ndarray, region: np.ndarray) -> np.ndarray:
    x, y, side, roll = region.tolist()
    cos, sin, middle = side / REGION_PX * math.cos(roll), side / REGION_PX * math.sin(roll), (CROP_PX - 1) / 2
    # OpenCV warps no image with a side of over 32,767 px.
    left, top = max(int(x - 2 * side), 0), max(int(y - 2 * side), 0)
    near = atlas[top : top + int(4 * side) + 32, left : left + int(4 * side) + 32]
    if not near.size:
        return np.zeros((CROP_PX, CROP_PX, 3), np.uint8)
    corner = x - left - (cos - sin) * middle, y - top - (sin + cos) * middle
    to_near = np.array([[cos, -sin, corner[0]], [sin, cos, corner[1]]])
    return cv2.warpAffine(near, to_near, (CROP_PX, CROP_PX), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)


@jax.jit
def _propose(detector: Detector, tile: Array) -> tuple[Array, Array]:
    proposals = detector.proposal(tile)
    return proposals.regions(), proposal_evidence(proposals.peaks())


_refine_crops = jax.jit(jax.vmap(Detector.refine, (None, 0, 0, None)))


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
        if not model.knows_faces:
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
    url = f"{hub}/opencv/face_detection_yunet/resolve/main/{YUNET_FILE}"
    downloader = pooch.HTTPDownloader(timeout=_TIMEOUT_SECONDS)
    try:
        digest = f"sha256:{YUNET_SHA256}"
        return Path(pooch.retrieve(url, digest, YUNET_FILE, user_cache(), downloader=downloader))
    except (OSError, ValueError) as error:
        cause = "it is not the right file" if type(error) is ValueError else type(error).__name__
        advice = f"give the path of {YUNET_FILE} as the detector, or use the default one"
        raise InputError(f"YuNet can't be fetched to {user_cache()} ({cause}); {advice}") from error


def _exposures(image: np.ndarray) -> list[np.ndarray]:
    """The image and, if most of it is dark, a brighter copy. That alone would burn out a face in a spotlight."""
    sample = image[::8, ::8]
    lit = sample[sample > 0]  # black borders say nothing about the exposure
    level = float(np.quantile(lit, 0.9)) if lit.size else _DARK
    return [image] if level >= _DARK else [image, cv2.convertScaleAbs(image, alpha=_WELL_LIT / level)]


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
        raise InputError(f"{path}: no such detector; give default, yunet, or a trained one's or YuNet's file")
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
