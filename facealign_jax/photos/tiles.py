"""The built-in detector on the host. It reads tiles and crops of one size, so no photo's size recompiles."""

import dataclasses
import itertools
from collections.abc import Iterator

import cv2
import jax
import numpy as np
from jaxtyping import Array

from facealign_jax.media.pixels import shrink, to_rgb
from facealign_jax.methods.detector.detection import (
    LEAST_EVIDENCE,
    MIN_FACE_PX,
    PROPOSAL_WEIGHT,
    REFINEMENTS,
    Detections,
    Detector,
    are_faces,
    size_evidence,
)
from facealign_jax.methods.detector.networks import CELL_PX, CROP_PX, REGION_PX
from facealign_jax.methods.detector.pyramid import Pyramid, worth_refining
from facealign_jax.methods.model import Model

# Tiles overlap by two margins, so that each face has its surroundings in one of them.
_TILE_PX, _MARGIN_PX = 272, 16


@dataclasses.dataclass(frozen=True)
class TiledDetector:
    """Finds what `detect` does, in an image of any size and with any number of faces."""

    weights: Detector

    def candidates(self, image: np.ndarray, min_face: float) -> Detections:
        shrunk = shrink(image, MIN_FACE_PX / min_face)
        pyramid = Pyramid.of(*shrunk.shape[:2])
        atlas = _atlas(pyramid, shrunk)
        regions, evidence, levels = map(np.concatenate, zip(*self._propose(atlas, pyramid), strict=True))
        for mirrored in REFINEMENTS:
            for index, region in enumerate(regions):
                crop = _upright_crop(atlas, region)
                regions[index], evidence[index] = _refine(
                    self.weights, crop, region, evidence[index], mirrored
                )
            regions, evidence, levels = (
                each[evidence > LEAST_EVIDENCE] for each in (regions, evidence, levels)
            )
        regions = pyramid.to_image(regions, levels)
        evidence += size_evidence(regions)
        scales = np.divide(image.shape[1::-1], shrunk.shape[1::-1])
        regions[:, :2], regions[:, 2] = (regions[:, :2] + 0.5) * scales - 0.5, regions[:, 2] * scales.mean()
        return Detections.of(regions, evidence)

    def are_faces(self, model: Model, scores: np.ndarray, confidences: np.ndarray) -> np.ndarray:
        return are_faces(model, scores, confidences)

    def _propose(self, atlas: np.ndarray, pyramid: Pyramid) -> Iterator[tuple[np.ndarray, ...]]:
        """Yields each tile's regions in the atlas, their evidence and their levels."""
        cell_levels = pyramid.cell_levels()
        for (top, rows), (left, columns) in itertools.product(*map(_tiling, atlas.shape[:2])):
            part = atlas[top : top + _TILE_PX, left : left + _TILE_PX]
            tile = cv2.copyMakeBorder(
                part, 0, _TILE_PX - len(part), 0, _TILE_PX - part.shape[1], cv2.BORDER_CONSTANT
            )
            regions, evidence = (np.asarray(each)[rows, columns] for each in _propose(self.weights, tile))
            levels = cell_levels[top // CELL_PX :, left // CELL_PX :][rows, columns]
            chosen = (evidence > LEAST_EVIDENCE) & worth_refining(regions, levels)
            yield regions[chosen] + np.array([left, top, 0, 0], np.float32), evidence[chosen], levels[chosen]


def _atlas(pyramid: Pyramid, image: np.ndarray) -> np.ndarray:
    atlas = np.zeros((*pyramid.shape, 3), np.uint8)
    for index, level in enumerate(pyramid.levels):
        if index:
            even = image[: 2 * level.height, : 2 * level.width]
            image = cv2.resize(even, (level.width, level.height), interpolation=cv2.INTER_AREA)
        atlas[level.slices()] = to_rgb(image)
    return atlas


def _tiling(length: int) -> Iterator[tuple[int, slice]]:
    """Yields where each tile starts along one side, and which of its cells it answers for."""
    starts = range(0, max(length - 2 * _MARGIN_PX, 1), _TILE_PX - 2 * _MARGIN_PX)
    for start in starts:
        end = length - start if start == starts[-1] else _TILE_PX - _MARGIN_PX
        yield start, slice(_MARGIN_PX // CELL_PX if start else 0, end // CELL_PX)


def _upright_crop(atlas: np.ndarray, region: np.ndarray) -> np.ndarray:
    x, y, side, roll = region.tolist()
    linear = side / REGION_PX * np.array([[np.cos(roll), -np.sin(roll)], [np.sin(roll), np.cos(roll)]])
    # OpenCV warps no image with a side of over 32,767 px.
    left, top = (max(int(middle - 2 * side), 0) for middle in (x, y))
    near = atlas[top : top + int(4 * side) + 32, left : left + int(4 * side) + 32]
    to_near = np.column_stack([linear, [x - left, y - top] - linear.sum(1) * (CROP_PX - 1) / 2])
    return cv2.warpAffine(near, to_near, (CROP_PX, CROP_PX), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)


@jax.jit
def _propose(detector: Detector, tile: Array) -> tuple[Array, Array]:
    proposals = detector.proposal(tile)
    return proposals.regions(), PROPOSAL_WEIGHT * proposals.peaks()


_refine = jax.jit(Detector.refine)
