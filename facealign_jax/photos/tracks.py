"""Tracks: steadying their points, and deciding by motion and appearance which face belongs to which."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from facealign_jax.core.geometry.boxes import box_size, known_extent
from facealign_jax.core.geometry.matching import distances_between
from facealign_jax.photos.appearance import is_partly_unchanged, patch_distances
from facealign_jax.photos.cutouts import Face

# The lags that are clearly no noise. Noise mostly cancels over several points and frames, so theirs are smaller.
# In pixels for a 100 px face, of all points together and of a part such as the chin; in face sizes, of one point.
_FACE_LAG, _PART_LAG, _POINT_LAG = 0.4, 0.58, 0.015
# In pixels, noise grows only by about this power of the face's size.
_NOISE_GROWTH = 0.25
# In face sizes: the deviation of the Gaussian that makes a point's part.
_PART_WIDTH = 0.2
# The share of the way that a still point goes in a frame, and how sharply that rises toward a clear lag.
_STILL_GAIN, _SHARPNESS = 0.07, 6
# The shares of `lag` and of `motion` that are left a frame later. The latter carries a sway through its turns.
_LAG_KEPT, _MOTION_KEPT = 0.5, 0.9

# Gaps are in face sizes. Faces this near one another may overlap, which spoils their appearance and motion.
_CROWDED_GAP = 1.1
_RETURN_GAP = 1.5
_ON_COURSE_GAP = 0.4
# In frames: for how long a hidden or crowded face is expected to keep its velocity.
_COAST_FOR = 40
# In frames: how long a face may be gone, as while a call lays out its tiles, and still be known in any place.
_JUMP_FRAMES = 15
# Distances between patches: a new view of a face; the most at which a face is the same person's; and the most
# at which it still may be, if it is where that person should be by now.
_NEW_VIEW, SAME_PERSON, MAYBE_SAME_PERSON = 0.5, 0.9, 1.3
_MOST_VIEWS = 12
# Two people in the same light may be nearer than `SAME_PERSON`. So between two frames, a face may change only by
# this distance plus so many times its recent `change`, of which this share is left a frame later.
_SUDDEN, _CHANGE_FACTOR, _CHANGE_KEPT, _FIRST_CHANGE = 0.4, 1.5, 0.9, 0.3
# A face has jumped, as a call's tiles do, if it is this near one of a track's views, and no rival is near as well.
_SAME_PICTURE, _RIVAL_MARGIN = 0.45, 0.15
# If another lost track's cost is this close to the best, the face is given to neither.
_DOUBT = 0.1


class Steadied(NamedTuple):
    """The `points` that are shown, how far each has lately been behind, and from 0 to 1 how clearly it moves."""

    points: np.ndarray
    lag: np.ndarray
    motion: np.ndarray

    @classmethod
    def at(cls, points: np.ndarray) -> "Steadied":
        return cls(points, np.zeros_like(points), np.zeros(len(points), np.float32))

    def toward(self, found: np.ndarray) -> "Steadied":
        """Moves each point toward its new place: a little if that is within the noise, and fully if not."""
        moves, size = found - self.points, max(box_size(known_extent(found)), 1)
        lag, noise = _LAG_KEPT * self.lag + (1 - _LAG_KEPT) * moves, (size / 100) ** _NOISE_GROWTH
        parts = np.exp(-((distances_between(found, found) / (_PART_WIDTH * size)) ** 2) / 2)

        def evidence(vectors: np.ndarray, clear: float) -> np.ndarray:
            return np.minimum(np.linalg.norm(vectors, axis=-1) / clear, 1) ** _SHARPNESS

        of_face = evidence(np.median(lag, axis=0), _FACE_LAG * noise)
        of_part = evidence(parts @ lag / parts.sum(1, keepdims=True), _PART_LAG * noise)
        motion = np.maximum(np.maximum(of_face, of_part), _MOTION_KEPT * self.motion)
        gains = np.minimum(_STILL_GAIN + motion + evidence(moves, _POINT_LAG * size), 1)
        return Steadied(self.points + gains[:, None] * moves, lag, motion)


class Observation(NamedTuple):
    """A face in this frame. `origin` is the track from whose points it was refined, if it was."""

    face: Face
    patch: np.ndarray
    origin: int | None


@dataclasses.dataclass
class Track:
    """One person. `views`, `anchor` and `velocity` are learned only while no other face is near.

    Attributes:
        points: The last estimate, made in the frame `seen`.
        shown: Its smoothed form, which never feeds back.
        views: Patches of the face: some that differ from one another, and then the latest.
        anchor: The face's centre in the frame `anchored`.
        velocity: In pixels a frame.
        change: How far its patch has lately been from one frame's to the next.
        absence: For how many of the video's frames it has been lost.
    """

    points: np.ndarray
    shown: Steadied
    seen: int
    views: np.ndarray
    anchor: np.ndarray
    anchored: int
    velocity: np.ndarray
    change: float = _FIRST_CHANGE
    absence: int = 0

    @classmethod
    def starting(cls, sighting: Observation, frame: int) -> "Track":
        points, views = sighting.face.points, np.stack([sighting.patch] * 2)
        return cls(points, Steadied.at(points), frame, views, points.mean(0), frame, np.zeros(2, np.float32))

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Track":
        def restored(value: Any) -> Any:
            return np.array(value, np.float32) if isinstance(value, list) else value

        others = {name: restored(value) for name, value in fields.items() if name != "shown"}
        return cls(shown=Steadied(*map(restored, fields["shown"])), **others)

    def expected(self, frame: int) -> np.ndarray:
        """Its points, if it has kept its course since it was last clear of other faces."""
        centre = self.anchor + min(frame - self.anchored, _COAST_FOR) * self.velocity
        return self.points + (centre - self.points.mean(0))

    def update(self, sighting: Observation, frame: int, is_crowded: bool) -> None:
        if gap(sighting.face.points, np.stack([self.expected(frame), self.points])).min() > _RETURN_GAP:
            # A jump is no course.
            self.anchor, self.anchored = sighting.face.points.mean(0), frame - 1
            self.velocity = np.zeros_like(self.velocity)
        self.points, self.seen = sighting.face.points, frame
        if is_crowded and frame - self.anchored < _COAST_FOR and self.velocity.any():
            return
        centre = self.points.mean(0)
        velocity = (centre - self.anchor) / (frame - self.anchored)
        self.velocity = (self.velocity + velocity) / 2 if self.velocity.any() else velocity
        self.anchor, self.anchored = centre, frame
        *from_views, from_last = patch_distances(self.views, sighting.patch).tolist()
        self.change, is_new = max(from_last, _CHANGE_KEPT * self.change), min(from_views) > _NEW_VIEW
        self.views = np.stack([*self.views[:-1], *[sighting.patch] * (1 + int(is_new))][-_MOST_VIEWS:])


def gap(points: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The mean distance between shapes, in sizes of the second. Leading axes broadcast."""
    sizes = np.sqrt(np.ptp(others, axis=-2).prod(-1))
    return np.linalg.norm(points - others, axis=-1).mean(-1) / np.maximum(sizes, 1)


def crowding(sightings: list[Observation]) -> list[bool]:
    """For each face, whether another is near enough to overlap it."""
    if not sightings:
        return []
    shapes = np.stack([sighting.face.points for sighting in sightings])
    gaps = gap(shapes[:, None], shapes)
    np.fill_diagonal(gaps, np.inf)
    return (np.minimum(gaps, gaps.T).min(1) < _CROWDED_GAP).tolist()


def assign(
    sightings: list[Observation], tracks: dict[int, Track], frame: int, tolerance: float
) -> dict[int, int]:
    """For each sighting's index, its track, if that is clear. The cheapest pairs are taken first.

    `tolerance` is the most by which a face that is followed from the last frame may have changed in appearance.
    """
    crowded = crowding(sightings)
    assigned = _recognised(sightings, tracks, frame, crowded)
    pairs = (
        ((index, number), _cost(sighting, number, track, frame, tolerance, crowded[index]))
        for index, sighting in enumerate(sightings)
        for number, track in tracks.items()
        if index not in assigned and number not in assigned.values()
    )
    costs = {pair: cost for pair, cost in pairs if cost is not None}
    while costs:
        index, number = best = min(costs, key=costs.__getitem__)
        rivals = [cost for pair, cost in costs.items() if pair[0] == index and pair != best]
        is_clear = sightings[index].origin is not None or min(rivals, default=np.inf) > costs[best] + _DOUBT
        if is_clear:
            assigned[index] = number
        costs = {(i, n): c for (i, n), c in costs.items() if i != index and not (is_clear and n == number)}
    return assigned


def _recognised(
    sightings: list[Observation], tracks: dict[int, Track], frame: int, crowded: list[bool]
) -> dict[int, int]:
    """Pairs the faces and tracks that look just like one another and like no other, wherever they are."""
    if not (sightings and tracks):
        return {}
    by_track = [track.views for track in tracks.values()]
    starts, views = np.cumsum([0, *map(len, by_track[:-1])]), np.concatenate(by_track)
    apart = np.stack([np.minimum.reduceat(patch_distances(views, each.patch), starts) for each in sightings])
    numbers, found = list(tracks), {}
    for index, column in zip(*np.nonzero(apart < _SAME_PICTURE), strict=True):
        rivals = np.r_[np.delete(apart[index], column), np.delete(apart[:, column], index)]
        is_recent = frame - tracks[numbers[column]].seen <= _JUMP_FRAMES
        if (
            is_recent
            and not crowded[index]
            and np.all(rivals > max(apart[index, column] + _RIVAL_MARGIN, _SAME_PICTURE))
        ):
            found[int(index)] = numbers[column]
    return found


def _cost(
    sighting: Observation, number: int, track: Track, frame: int, tolerance: float, crowded: bool
) -> float | None:
    """How badly the face fits the track in appearance and course, or `None` if it can't be that person."""
    points, is_followed = sighting.face.points, sighting.origin == number
    off_course, moved = gap(points, np.stack([track.expected(frame), track.points])).tolist()
    if min(off_course, moved) > _RETURN_GAP:
        return None
    unlike = float(patch_distances(track.views, sighting.patch).min())
    limit = SAME_PERSON
    if track.seen == frame - 1:
        limit = min(tolerance, tolerance - SAME_PERSON + _SUDDEN + _CHANGE_FACTOR * track.change)
    if frame - track.anchored <= _COAST_FOR and (off_course < _ON_COURSE_GAP or is_followed):
        if crowded:  # a face that another half covers looks like neither
            limit = np.inf
        elif track.seen > track.anchored:  # it comes out of a crowd, where its changes went unseen
            limit = MAYBE_SAME_PERSON
    if unlike > limit and not (
        moved < _ON_COURSE_GAP and is_partly_unchanged(track.views[-1], sighting.patch)
    ):
        return None
    return unlike + min(off_course, _RETURN_GAP) / 2 - _DOUBT * is_followed
