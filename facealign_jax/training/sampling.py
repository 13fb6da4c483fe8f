"""Which samples there are, and which process holds each. What a sample is never depends on the devices."""

import dataclasses
import functools
import math
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from facealign_jax.batching.columns import Store
from facealign_jax.batching.devices import into_batches, map_batches
from facealign_jax.datasets.crop_cache import CropCache
from facealign_jax.datasets.faces import AnnotatedFace
from facealign_jax.methods.samples import Sample
from facealign_jax.training.augment import CachedFace, augment

_FIRST_RANDOM_COPY = 1024


def own_share(faces: list[AnnotatedFace]) -> list[AnnotatedFace]:
    """Picks the faces whose images this process reads. Without a share it takes one, to pad its batches with."""
    return faces[jax.process_index() :: jax.process_count()] or faces[:1]


def deal_into_folds(copies: np.ndarray, folds: int) -> list[np.ndarray]:
    """Gives each fold the copies of a run of the shuffled faces, and 0 for the other faces."""
    count = min(folds, len(copies))
    fold = np.arange(len(copies)) * count // len(copies)
    return [np.where(fold == index, copies, 0) for index in range(count)]


@dataclasses.dataclass(frozen=True)
class Sampler:
    """Makes samples of the training or of the validation faces.

    Attributes:
        cache: Holds this process's share of the faces, with their missing points filled in.
        how: The first arguments of `augment`.
    """

    faces: list[AnnotatedFace]
    cache: CropCache
    is_training: bool
    seed: int
    how: tuple[Any, ...]

    def copies(self, counts: np.ndarray, size: int, store: Store) -> Sample:
        """Makes columns of `counts[i]` samples of face i, in batches of `size` a device."""
        copy, face = np.nonzero(np.arange(counts.max())[:, None] < counts[None, :])
        # A batch's level is the first copy that it has in any process.
        ends = [_batches_for(face[copy <= last], size) for last in range(counts.max())]
        levels = np.searchsorted(ends, np.arange(ends[-1]), side="right").tolist()
        return store.collect(map_batches(augment_batch, self.how, self._read(face, copy, size)), levels)

    def random_batches(self, rarities: np.ndarray, count: int, size: int, step: int) -> list[CachedFace]:
        """Draws `count` faces by rarity. Their copy numbers, and so their seeds, are the step's own."""
        rng = np.random.default_rng([self.seed, step])
        face = rng.choice(len(rarities), count, p=rarities / rarities.sum())
        return list(self._read(face, _FIRST_RANDOM_COPY + step * count + np.arange(count), size))

    def _read(self, faces: np.ndarray, copies: np.ndarray, size: int) -> Iterator[CachedFace]:
        own = faces % jax.process_count() == jax.process_index()
        for (face, copy), mask in into_batches((faces[own], copies[own]), size, _batches_for(faces, size)):
            entries, chosen = self.cache.read(face // jax.process_count()), [self.faces[i] for i in face.flat]
            # Each copy of a face turns its background in one of the square's eight ways.
            turns = zip(np.concatenate(entries["background"]), copy.flat, strict=True)
            labelled, covered, judged = zip(*map(self._flags, chosen), strict=True)
            rows: dict[str, Any] = dict(
                background=[np.rot90(image.T if turn & 4 else image, turn) for image, turn in turns],
                labelled=labelled,
                covered=covered,
                judged=judged,
                source=[np.int32(each.source) for each in chosen],
            )
            fields: dict[str, Any] = dict(
                {name: np.reshape(values, face.shape + values[0].shape) for name, values in rows.items()},
                **{name: entries[name] for name in ("patch", "points", "box", "bounds")},
                face=np.where(self.is_training, face, -1).astype(np.int32),
                copy=copy.astype(np.int32),
                seed=np.stack([2 * face + self.is_training, (self.seed << 16) + copy], -1).astype(np.uint32),
                weight=mask,
            )
            yield CachedFace(**fields)

    def _flags(self, face: AnnotatedFace) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Tells which points are labelled, covered and judged.

        Where the data tells of occlusion, a point without a place is hidden. Where no face does, all are clear.
        """
        labelled = np.isfinite(face.points[:, 0])
        if face.covered is not None:
            return labelled, face.covered | ~labelled, np.ones_like(labelled)
        return labelled, np.zeros_like(labelled), labelled & (not self._tells_occlusion)

    @functools.cached_property
    def _tells_occlusion(self) -> bool:
        return any(face.covered is not None for face in self.faces)


def augment_batch(how: tuple[Any, ...], faces: CachedFace) -> Sample:
    return augment(*how, faces)


def _batches_for(faces: np.ndarray, size: int) -> int:
    """Counts the batches of the process that holds the most of these faces."""
    return math.ceil(np.bincount(faces % jax.process_count()).max() / (size * jax.local_device_count()))
