"""Landmark schemes: what each index means."""

import numpy as np
from jaxtyping import Bool

from facealign_jax.pytrees import settings

Indices = tuple[int, ...]
Masks = Bool[np.ndarray, "groups landmarks"]


@settings
class Scheme:
    """A set of landmarks. Left and right are the viewer's.

    Attributes:
        size: The number of points.
        mirror: For each point, the one that takes its place in a mirrored image.
        eyes: The points around the left and the right eye, whose means stand for the pupils.
        eye_corners: The outer corners of the left and the right eye.
        nose_tip: The points whose mean is the tip of the nose.
        mouth_corners: The left and the right one.
        inner: The points that are scored without the outline of the face.
        parts: Named groups that cover every point once. They are CFSS's facial parts (Eq. 9), and OSRD's
            elemental occlusion patterns.
        regions: Larger groups that cover every point once, each with a regressor of its own under `locality`.
    """

    size: int
    mirror: Indices = ()
    eyes: tuple[Indices, ...] = ()
    eye_corners: Indices = ()
    nose_tip: Indices = ()
    mouth_corners: Indices = ()
    inner: Indices = ()
    parts: tuple[tuple[str, Indices], ...] = ()
    regions: tuple[Indices, ...] = ()


def subset(scheme: Scheme, kept: Indices) -> Scheme:
    """The scheme of only these points, which must include the eyes, the nose's tip and the mouth's corners."""

    def renumber(points: Indices) -> Indices:
        return tuple(kept.index(point) for point in points if point in kept)

    return Scheme(
        size=len(kept),
        mirror=renumber(tuple(scheme.mirror[point] for point in kept)),
        eyes=tuple(map(renumber, scheme.eyes)),
        eye_corners=renumber(scheme.eye_corners),
        nose_tip=renumber(scheme.nose_tip),
        mouth_corners=renumber(scheme.mouth_corners),
    )


def part_masks(scheme: Scheme, mean_shape: np.ndarray) -> Masks:
    """Which points each part holds. A scheme that names none gets up to 16 by `_bisect`."""
    return _masks(scheme, [points for _, points in scheme.parts] or _bisect(mean_shape, 16))


def region_masks(scheme: Scheme, mean_shape: np.ndarray) -> Masks:
    """Which points each region holds. A scheme that names none gets up to 7 by `_bisect`."""
    return _masks(scheme, list(scheme.regions) or _bisect(mean_shape, 7))


def _bisect(shape: np.ndarray, count: int) -> list[Indices]:
    """Cuts the most spread-out group of points in two across its longer side, until there are `count`."""
    groups = [np.arange(len(shape))]
    while len(groups) < min(count, len(shape)):
        groups.sort(key=lambda group: (shape[group].var(0).sum() * len(group), len(group)))
        widest = groups.pop()
        along = shape[widest, shape[widest].var(0).argmax()]
        groups += np.array_split(widest[np.argsort(along, kind="stable")], 2)
    return [tuple(group) for group in groups]


def _masks(scheme: Scheme, groups: list[Indices]) -> Masks:
    return np.stack([np.isin(np.arange(scheme.size), group) for group in groups])
