"""The tracker, which aligns each frame's faces from those of the last."""

import dataclasses
from typing import Any

import jax
import numpy as np

from facealign_jax.core.geometry.boxes import fitted_box, known_extent
from facealign_jax.data.stills import Photo, as_image
from facealign_jax.data.video import Frame
from facealign_jax.detector.detection import MIN_FACE
from facealign_jax.model.files import PathLike
from facealign_jax.model.prediction import Model, head_pose
from facealign_jax.photos.align import align
from facealign_jax.photos.appearance import face_patch, is_cut, thumbnail
from facealign_jax.photos.cutouts import Face, as_model, cut_out
from facealign_jax.photos.detectors import AnyDetector, load_detector
from facealign_jax.photos.tracks import (
    MAYBE_SAME_PERSON,
    SAME_PERSON,
    Observation,
    Steadied,
    Track,
    assign,
    crowding,
    gap,
)

# More faces are looked for after so many calls or so many seconds, whichever comes first.
_DETECT_EVERY, _DETECT_SECONDS = 10, 0.4
# In the video's frames, also those that the tracker isn't given: how long a lost face keeps its number.
_REMEMBER_FOR = 150
# A track starts, and goes on without the detector's word, only while it is this sure.
_SURE = 0.2
# In face sizes: two shapes this near are on the same face.
_SAME_FACE_GAP = 0.4
# The seconds between two frames, and how much a face's appearance may change in that time.
_TOLERANCES = ((0.1, 0.5), (SAME_PERSON, MAYBE_SAME_PERSON))

_head_pose = jax.jit(head_pose)


class Tracker:
    """Call it with each frame in turn, to get that frame's faces with their `track` numbers.

    A frame is one from `read_video`, or any photo. The arguments are `align`'s. With `smooth`, points that
    barely move are steadied.
    """

    def __init__(
        self,
        model: Model | PathLike = "default",
        detector: AnyDetector = "default",
        *,
        min_face: float = MIN_FACE,
        min_confidence: float | None = None,
        smooth: bool = True,
    ) -> None:
        self._model, self._detector, self._smooth = as_model(model), load_detector(detector), smooth
        self._min_face, self._min_confidence = min_face, min_confidence
        self._mean_shape = np.asarray(self._model.mean_shape)
        self._tracks: dict[int, Track] = {}
        self._scene: np.ndarray | None = None
        self._next_number, self._frame = 0, -1
        # The last frame's index and time, and the time of the last search for faces.
        self._index, self._time, self._searched = -1, 0.0, 0.0

    def __call__(self, frame: Photo | Frame) -> list[Face]:
        if not isinstance(frame, Frame):
            frame = Frame(self._index + 1, self._time, 0, as_image(frame))
        image = frame.with_square_pixels()
        tolerance = float(np.interp(frame.time - self._time, *_TOLERANCES))
        self._end_tracks(image, max(1, frame.index - self._index))
        self._frame, self._index, self._time = self._frame + 1, frame.index, frame.time

        sightings = self._follow(image)
        numbers = assign(sightings, self._tracks, self._frame, tolerance)
        recent = sum(self._frame - track.seen <= _DETECT_EVERY for track in self._tracks.values())
        is_due = self._frame % _DETECT_EVERY == 0 or abs(frame.time - self._searched) > _DETECT_SECONDS
        if is_due or len(numbers) < recent or not numbers:
            self._searched = frame.time
            # Points that slid onto someone else are not kept: the detector gives that face a fresh start.
            sightings = self._detect(image, [sightings[index] for index in numbers])
            numbers = assign(sightings, self._tracks, self._frame, tolerance)

        faces, crowded = {}, crowding(sightings)
        for index, sighting in enumerate(sightings):
            if index in numbers:
                faces[numbers[index]] = self._continue(numbers[index], sighting, crowded[index])
            elif sighting.face.confidence >= _SURE:
                self._tracks[self._next_number] = Track.starting(sighting, self._frame)
                faces[self._next_number] = sighting.face
                self._next_number += 1
        return [self._shown(number, faces[number], float(frame.pixel_aspect)) for number in sorted(faces)]

    def state(self) -> dict[str, Any]:
        """All that the tracker remembers, as JSON values."""
        tracks = [(number, dataclasses.asdict(track)) for number, track in self._tracks.items()]
        counts = self._next_number, self._frame, self._index, self._time, self._searched
        state = {"tracks": tracks, "scene": self._scene, "counts": counts}
        return jax.tree.map(lambda value: np.asarray(value).tolist(), state)

    def restore(self, state: dict[str, Any]) -> None:
        """Goes on from another tracker's `state`."""
        self._tracks = {number: Track.from_json(fields) for number, fields in state["tracks"]}
        self._scene = state["scene"] and np.array(state["scene"], np.uint8)
        self._next_number, self._frame, self._index, self._time, self._searched = state["counts"]

    def _end_tracks(self, image: np.ndarray, elapsed: int) -> None:
        """Ends all at a cut, and those that have long been lost. `elapsed` frames have passed since the last."""
        if (scene := thumbnail(image)) is not None:
            if self._tracks and self._scene is not None and is_cut(self._scene, scene):
                self._tracks = {}
            self._scene = scene
        for track in self._tracks.values():
            track.absence = 0 if track.seen == self._frame else track.absence + elapsed
        self._tracks = {n: track for n, track in self._tracks.items() if track.absence < _REMEMBER_FOR}

    def _follow(self, image: np.ndarray) -> list[Observation]:
        """Refines each of the last frame's faces from where its motion takes it."""
        followed = []
        for number, track in self._tracks.items():
            if track.seen == self._frame - 1:
                points = track.points + track.velocity
                face = cut_out(image, fitted_box(self._mean_shape, points)).refine(self._model, points)
                if face.confidence >= max(_SURE, self._min_confidence or 0):
                    followed.append((number, face))
        sightings: list[Observation] = []
        for number, face in sorted(followed, key=lambda pair: -pair[1].confidence):
            sightings += self._if_new(image, face, number, sightings)
        return sightings

    def _detect(self, image: np.ndarray, sightings: list[Observation]) -> list[Observation]:
        """These, and the further faces that the detector finds."""
        options: dict[str, Any] = {"min_face": self._min_face, "min_confidence": self._min_confidence}
        for face in align(image, self._model, self._detector, **options):
            sightings = sightings + self._if_new(image, face, None, sightings)
        return sightings

    def _if_new(
        self, image: np.ndarray, face: Face, origin: int | None, known: list[Observation]
    ) -> list[Observation]:
        if any(gap(face.points, other.face.points) < _SAME_FACE_GAP for other in known):
            return []
        return [Observation(face, face_patch(image, face.points, self._mean_shape), origin)]

    def _continue(self, number: int, sighting: Observation, is_crowded: bool) -> Face:
        track, points = self._tracks[number], sighting.face.points
        goes_on = self._smooth and track.seen == self._frame - 1
        track.shown = track.shown.toward(points) if goes_on else Steadied.at(points)
        track.update(sighting, self._frame, is_crowded)
        return sighting.face

    def _shown(self, number: int, face: Face, pixel_aspect: float) -> Face:
        """The face with its steadied points, in the frame's own pixels."""
        points = self._tracks[number].shown.points.copy()
        pose = np.asarray(_head_pose(self._model, points))
        points[:, 0] = (points[:, 0] - (pixel_aspect - 1) / 2) / pixel_aspect
        return dataclasses.replace(face, box=known_extent(points), points=points, pose=pose, track=number)
