"""The built-in detector on the host. It reads tiles and crops of one size, so no photo's size recompiles."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator

import cv2
import jax
import numpy as np
from jaxtyping import Array

from facealign_jax.media.pixels import shrink, to_rgb
from facealign_jax.methods.detector.detection import MIN_FACE_PX, Detections, Detector
from facealign_jax.methods.detector.evidence import are_faces, doubting_tiny, proposal_evidence, refine_all
from facealign_jax.methods.detector.networks import CELL_PX, CROP_PX, REGION_PX
from facealign_jax.methods.detector.pyramid import Pyramid, worth_refining
from facealign_jax.methods.model import Model

# Tiles overlap by two margins, so that each face has its surroundings in one of them.
_TILE, _MARGIN_PX = (256, 512), 16
_CROPS_AT_ONCE = 4


@dataclasses.dataclass(frozen=True)
class TiledDetector:
    """Finds what `detect` does, in an image of any size and with any number of faces."""

    weights: Detector

    def candidates(self, image: np.ndarray, min_face: float) -> Detections:
        shrunk = shrink(image, MIN_FACE_PX / min_face)
        pyramid = Pyramid.of(*shrunk.shape[:2])
        atlas = _atlas(pyramid, shrunk)
        regions, evidence, levels = map(np.concatenate, zip(*self._propose(atlas, pyramid), strict=True))
        regions, evidence = refine_all(functools.partial(self._read, atlas), regions, evidence)
        regions = pyramid.to_image(regions, levels)
        evidence = doubting_tiny(regions, evidence)
        scales = np.divide(image.shape[1::-1], shrunk.shape[1::-1])
        regions[:, :2], regions[:, 2] = (regions[:, :2] + 0.5) * scales - 0.5, regions[:, 2] * scales.mean()
        return Detections.of(regions[evidence > -np.inf], evidence[evidence > -np.inf])

    def are_faces(self, model: Model, scores: np.ndarray, confidences: np.ndarray) -> np.ndarray:
        return are_faces(model, scores, confidences)

    def as_built_in(self, box: np.ndarray) -> np.ndarray:
        return box

    def _propose(self, atlas: np.ndarray, pyramid: Pyramid) -> Iterator[tuple[np.ndarray, ...]]:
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
            corrected[rows], logits[rows] = _refine(self.weights, crops, regions[rows], mirrored)
        return corrected, logits


def _atlas(pyramid: Pyramid, image: np.ndarray) -> np.ndarray:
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
    to_near = np.array(
        [[cos, -sin, x - left - (cos - sin) * middle], [sin, cos, y - top - (sin + cos) * middle]]
    )
    return cv2.warpAffine(near, to_near, (CROP_PX, CROP_PX), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)


@jax.jit
def _propose(detector: Detector, tile: Array) -> tuple[Array, Array]:
    proposals = detector.proposal(tile)
    return proposals.regions(), proposal_evidence(proposals.peaks())


_refine = jax.jit(jax.vmap(Detector.refine, (None, 0, 0, None)))
