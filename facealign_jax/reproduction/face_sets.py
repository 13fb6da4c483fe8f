"""The sets of faces that the experiments use, held in memory as canvases."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from facealign_jax.batching.devices import as_rows, into_batches, map_batches
from facealign_jax.datasets.backgrounds import pick_background
from facealign_jax.datasets.face_boxes import extent
from facealign_jax.datasets.faces import AnnotatedFace
from facealign_jax.geometry.canvas import BOX_PX, CANVAS_PX, canvas_frame, draw_canvas
from facealign_jax.geometry.occluders import paste_occluder
from facealign_jax.photos.cutouts import cut_out
from facealign_jax.threads import map_ahead

CANVAS_BOX = ((CANVAS_PX - 1 + BOX_PX * np.array([-1, -1, 1, 1])) / 2).astype(np.float32)


class FaceSet(NamedTuple):
    """Each canvas shows its face in `CANVAS_BOX`. A background is a face-free part of its photo, or made up."""

    canvases: np.ndarray
    truth: np.ndarray
    backgrounds: np.ndarray


def face_set(faces: list[AnnotatedFace], seed: int = 0) -> FaceSet:
    def row(index: int) -> tuple[np.ndarray, ...]:
        face, image = faces[index], faces[index].pixels()
        window = cut_out(image, face.box).window
        canvas, truth = _canvas(window.pixels, window.from_image(face.box), window.from_image(face.points))
        background = pick_background(np.random.default_rng([seed, index]), image, [extent(face.points)], [])
        # A few pixels may be above 255, and would wrap round to black.
        levels = np.asarray(canvas) * (255 / max(255, float(canvas.max())))
        return levels.round().astype(np.uint8), truth, background

    return FaceSet(*map(np.stack, zip(*map_ahead(row, range(len(faces))), strict=True)))


def with_occluders(faces: FaceSet, seed: int = 0) -> FaceSet:
    keys = jax.random.split(jax.random.key(seed), len(faces.truth))
    paste = jax.jit(jax.vmap(paste_occluder, (0, 0, 0, 0, None)))
    return faces._replace(
        canvases=np.asarray(paste(keys, faces.canvases, faces.backgrounds, faces.truth, 1.0)[0])
    )


def map_faces(function: Callable[[Any, Any], Any], params: Any, rows: np.ndarray) -> np.ndarray:
    """Applies `function(params, batch)` to the rows, on all devices."""
    batches = (batch for batch, _ in into_batches(rows, 32))
    return np.concatenate(list(map(as_rows, map_batches(function, params, batches))))[: len(rows)]


@jax.jit
def _canvas(pixels: jax.Array, box: jax.Array, points: jax.Array) -> tuple[jax.Array, jax.Array]:
    frame = canvas_frame(box)
    return draw_canvas(pixels, frame), frame.inverse()(points)
