"""Other libraries' face aligners, to time ours against."""

import importlib.util
import logging
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from facealign_jax.errors import InputError
from facealign_jax.media.pixels import to_rgb
from facealign_jax.media.windows import box_size

log = logging.getLogger(__name__)


class Contender(NamedTuple):
    """`align` takes an image and a box to points. `prepare` first turns a grey image into its input, untimed."""

    align: Callable[[np.ndarray, np.ndarray], np.ndarray]
    prepare: Callable[[np.ndarray], np.ndarray] = lambda image: image


def load_dlib() -> Contender:
    models = importlib.util.find_spec("face_recognition_models")
    if not (models and models.origin and importlib.util.find_spec("dlib")):
        raise InputError('the benchmark needs dlib: pip install ".[benchmark]" in the project\'s folder')
    import dlib

    predictor = dlib.shape_predictor(
        str(Path(models.origin).parent / "models/shape_predictor_68_face_landmarks.dat")
    )

    def align(image: np.ndarray, box: np.ndarray) -> np.ndarray:
        # Its model expects its own detector's boxes: square, 7% larger and 8% higher.
        size = box_size(box)
        x, y, half = (box[0] + box[2]) / 2, (box[1] + box[3]) / 2 - 0.08 * size, 1.07 * size / 2
        found = predictor(
            image, dlib.rectangle(round(x - half), round(y - half), round(x + half), round(y + half))
        )
        return np.array([(point.x, point.y) for point in found.parts()])

    return Contender(align)


def load_mediapipe() -> Contender | None:
    """Gives MediaPipe's Face Mesh if it is installed. It is timed while it tracks, and so without its detector."""
    try:
        from mediapipe.python.solutions.face_mesh import FaceMesh
    except ImportError as error:
        log.info("MediaPipe is left out (%s); version 0.10.21 has Face Mesh and its models", error)
        return None
    mesh = FaceMesh()

    def prepare(image: np.ndarray) -> np.ndarray:
        colour = to_rgb(image)
        # One call loses the last face, and the next detects this one.
        for _ in range(2):
            mesh.process(colour)
        return colour

    def align(image: np.ndarray, box: np.ndarray) -> np.ndarray:
        faces = mesh.process(image).multi_face_landmarks or []
        return np.array([(point.x, point.y) for face in faces for point in face.landmark]) * len(image)

    return Contender(align, prepare)
