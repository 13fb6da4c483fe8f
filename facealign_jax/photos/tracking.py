"""Following faces through the frames of a video."""

import dataclasses
import itertools
from typing import Any

import jax
import numpy as np
from jaxtyping import ArrayLike

from facealign_jax.datasets.face_boxes import extent
from facealign_jax.media.stills import as_image
from facealign_jax.media.windows import box_size
from facealign_jax.methods.model import Model, head_pose
from facealign_jax.photos.align import MIN_CONFIDENCE, align
from facealign_jax.photos.cutouts import Face, PathLike, as_model, cut_out
from facealign_jax.photos.detectors import MIN_FACE

# In frames: how often to look for more faces, and how long a lost face keeps its number.
_DETECT_EVERY = 10
_REMEMBER_FOR = 150
# A track starts, and goes on without the detector's word, only while it is this sure.
_SURE = 0.5
# A point that moves by this share of the face's size is not smoothed at all, which bounds the lag.
_CLEAR_MOTION = 0.015
_STILL_GAIN = 0.1

_head_pose = jax.jit(head_pose)


@dataclasses.dataclass
class _Track:
    """`raw` is the last estimate, and `shown` its smoothed form, which never feeds back."""

    raw: Face
    shown: np.ndarray
    last_frame: int


class Tracker:
    """Call it with each frame in turn, grey or RGB, to get that frame's faces with their `track` numbers.

    The arguments are `align`'s. With `smooth`, points that barely move are steadied.
    """

    def __init__(
        self,
        model: Model | PathLike = "default",
        detector: PathLike = "yunet",
        *,
        min_face: float = MIN_FACE,
        min_confidence: float = MIN_CONFIDENCE,
        smooth: bool = True,
    ) -> None:
        self._model, self._detector, self._smooth = as_model(model), detector, smooth
        self._min_face, self._min_confidence = min_face, min_confidence
        self._tracks: dict[int, _Track] = {}
        self._numbers, self._frame = itertools.count(), -1

    def __call__(self, frame: ArrayLike) -> list[Face]:
        image = as_image(frame)
        self._frame += 1
        ages = {number: self._frame - track.last_frame for number, track in self._tracks.items()}
        self._tracks = {number: self._tracks[number] for number, age in ages.items() if age <= _REMEMBER_FOR}
        followed = [number for number, age in ages.items() if age == 1]

        faces: dict[int, Face] = {}
        for number in followed:
            face = self._follow(image, self._tracks[number].raw.points)
            if face.confidence >= max(_SURE, self._min_confidence) and not _is_among(face, faces):
                faces[number] = face
        just_lost = len(faces) < sum(age <= _DETECT_EVERY for age in ages.values())
        if just_lost or not faces or self._frame % _DETECT_EVERY == 0:
            self._detect(image, faces)
        return [self._show(number, faces[number], number in followed) for number in sorted(faces)]

    def _follow(self, image: np.ndarray, points: np.ndarray) -> Face:
        return cut_out(image, extent(points).astype(float)).refine(self._model, points)

    def _detect(self, image: np.ndarray, faces: dict[int, Face]) -> None:
        """Adds the faces that aren't followed yet, each under the number of a lost one near it, or a new one."""
        options: dict[str, Any] = {"min_face": self._min_face, "min_confidence": self._min_confidence}
        found = [
            face
            for face in align(image, self._model, self._detector, **options)
            if not _is_among(face, faces)
        ]
        lost = {number: track.raw for number, track in self._tracks.items() if number not in faces}
        pairs = (
            (_gap(face, lost[number]), index, number) for index, face in enumerate(found) for number in lost
        )
        unnamed = dict(enumerate(found))
        for gap, index, number in sorted(pairs):
            if gap < 1.5 and index in unnamed and number not in faces:
                faces[number] = unnamed.pop(index)
        for face in unnamed.values():
            if face.confidence >= _SURE and not _is_among(face, faces):
                faces[next(self._numbers)] = face

    def _show(self, number: int, face: Face, was_followed: bool) -> Face:
        points = (
            steady(self._tracks[number].shown, face.points) if was_followed and self._smooth else face.points
        )
        self._tracks[number] = _Track(face, points, self._frame)
        pose = np.asarray(_head_pose(self._model, points))
        return dataclasses.replace(face, box=extent(points), points=points.copy(), pose=pose, track=number)


def steady(shown: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Moves each shown point toward its new place: a little if that is within the noise, and fully if not."""
    moves = points - shown
    clear = _CLEAR_MOTION * box_size(extent(points))
    # Noise mostly cancels over the points, so a move that they share is believed sooner.
    evidence = np.linalg.norm(moves, axis=1, keepdims=True) ** 4 + (2 * np.linalg.norm(moves.mean(0))) ** 4
    return shown + np.minimum(_STILL_GAIN + evidence / clear**4, 1) * moves


def _gap(face: Face, other: Face) -> float:
    """The mean distance between their points, in face sizes."""
    return float(np.linalg.norm(face.points - other.points, axis=1).mean()) / box_size(extent(other.points))


def _is_among(face: Face, faces: dict[int, Face]) -> bool:
    return any(_gap(face, other) < 0.4 for other in faces.values())
