"""Copies of one photo, which must not lie on both sides of a split."""

import collections
import dataclasses
import functools
import hashlib
import logging
from collections.abc import Callable, Hashable, Iterator
from pathlib import Path

import numpy as np

from facealign_jax.datasets.faces import AnnotatedFace
from facealign_jax.errors import InputError, attempt
from facealign_jax.media.stills import Still

log = logging.getLogger(__name__)


def kept_apart(faces: list[AnnotatedFace], validation: list[AnnotatedFace]) -> list[AnnotatedFace]:
    """Gives the copies of a photo one `photo`, and leaves out the faces whose photo is among the `validation`."""
    from scipy.cluster.hierarchy import DisjointSet  # slow to import, and `predict` has no use for it

    everyone = faces + validation
    # Validation faces that only share a name with a training photo are other ones.
    keys = [(index >= len(faces), face.photo) for index, face in enumerate(everyone)]
    photos = DisjointSet(keys)
    for first, *others in _copies(everyone):
        for other in others:
            photos.merge(keys[first], keys[other])
    names: dict[tuple[bool, str], str] = {}  # of the photos that no validation face has
    for group in photos.subsets():
        if not any(validates for validates, _ in group):
            names |= dict.fromkeys(group, min(name for _, name in group))
    kept = [
        dataclasses.replace(face, photo=names[key])
        for face, key in zip(faces, keys, strict=False)
        if key in names
    ]
    if not kept:
        raise InputError("every training photo is among the validation faces too; validate on other photos")
    if lost := len(faces) - len(kept):
        log.warning("%d training faces are left out, as their photos are among the validation faces", lost)
    return kept


def _copies(faces: list[AnnotatedFace]) -> Iterator[list[int]]:
    """Yields groups of faces whose files have the same bytes, or whose labels and pixels are the same."""

    def size(face: AnnotatedFace) -> Hashable:
        still = face.still
        return (still.path.stat().st_size, still.frame, still.time) if isinstance(still, Still) else face.name

    @functools.cache  # a group photo has many faces, and a video many frames
    def digest(path: Path) -> bytes:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()

    def content(face: AnnotatedFace) -> Hashable:
        # The name of an image in memory is a hash of its pixels.
        return digest(face.still.path) if isinstance(face.still, Still) else face.name

    def pixels(face: AnnotatedFace) -> Hashable:
        image = attempt(face.pixels)
        return hashlib.sha256(image.tobytes()).digest() if isinstance(image, np.ndarray) else face.where

    def alike(indices: list[int], key: Callable[[AnnotatedFace], Hashable]) -> list[list[int]]:
        groups = collections.defaultdict(list)
        for index in indices:
            groups[key(faces[index])].append(index)
        return [group for group in groups.values() if len(group) > 1]

    # The quick test comes first, so that few files are read.
    for quick, sure in ((size, content), (lambda face: face.points.tobytes(), pixels)):
        for group in alike(list(range(len(faces))), quick):
            yield from alike(group, sure)
