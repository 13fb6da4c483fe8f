"""Which samples there are, and which process holds each. What a sample is never depends on the devices."""

import dataclasses
import math
from collections.abc import Callable, Iterator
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


def rarity(shapes: np.ndarray, balance: float) -> np.ndarray:
    """Gives weights that average 1, and are larger for aligned shapes far from the mean, such as turned heads."""
    weights = (np.linalg.norm(shapes - shapes.mean(0), axis=(1, 2)).astype(float) + 1e-6) ** balance
    return weights / weights.mean()


def copies_by_rarity(rarities: np.ndarray, copies: int) -> np.ndarray:
    return np.clip(np.round(copies * rarities), min(copies, 2), 4 * copies).astype(int)


def deal_into_folds(copies: np.ndarray, folds: int) -> list[np.ndarray]:
    """Gives each fold the copies of a run of the shuffled faces, and 0 for the other faces."""
    count = min(folds, len(copies))
    fold = np.arange(len(copies)) * count // len(copies)
    return [np.where(fold == index, copies, 0) for index in range(count)]


class Sampler:
    """Makes samples of the training or of the validation faces. Each process reads only its share of them.

    Args:
        filled: The faces' points, with the missing ones filled in.
        crop: Builds the crop cache of some faces.
    """

    def __init__(
        self,
        faces: list[AnnotatedFace],
        filled: np.ndarray,
        is_training: bool,
        seed: int,
        crop: Callable[[list[AnnotatedFace]], CropCache],
    ) -> None:
        self._is_training, self._seed = is_training, seed
        self._labelled = labelled = np.stack([np.isfinite(face.points[:, 0]) for face in faces])
        faces = [dataclasses.replace(face, points=points) for face, points in zip(faces, filled, strict=True)]
        # A process without a share still needs a face to pad its batches with.
        self._cache = crop(faces[jax.process_index() :: jax.process_count()] or faces[:1])
        self._sources = np.array([face.source for face in faces], np.int32)
        self._covered = np.stack(
            [np.zeros_like(labelled[0]) if f.covered is None else f.covered for f in faces]
        )

    def copies(self, counts: np.ndarray, size: int, how: tuple[Any, ...], store: Store) -> Sample:
        """Makes columns of `counts[i]` samples of face i, augmented with the arguments `how`."""
        copy, face = np.nonzero(np.arange(counts.max())[:, None] < counts[None, :])
        # A batch's level is the first copy that it has in any process.
        ends = [_batches_for(face[copy <= last], size) for last in range(counts.max())]
        levels = tuple(np.searchsorted(ends, np.arange(ends[-1]), side="right").tolist())
        return store.collect(map_batches(augment_batch, how, self._read(face, copy, size)), levels)

    def random_batches(self, rarities: np.ndarray, count: int, size: int, step: int) -> list[CachedFace]:
        """Draws `count` faces by rarity. Their copy numbers, and so their seeds, are the step's own."""
        face = np.random.default_rng([self._seed, step]).choice(
            len(rarities), count, p=rarities / rarities.sum()
        )
        return list(self._read(face, _FIRST_RANDOM_COPY + step * count + np.arange(count), size))

    def _read(self, faces: np.ndarray, copies: np.ndarray, size: int) -> Iterator[CachedFace]:
        own = faces % jax.process_count() == jax.process_index()
        for (face, copy), mask in into_batches((faces[own], copies[own]), size, _batches_for(faces, size)):
            entries = self._cache.read(face // jax.process_count())
            # Each copy of a face turns its background in one of the square's eight ways.
            turns = zip(np.concatenate(entries["background"]), copy.ravel(), strict=True)
            backgrounds = np.stack([np.rot90(image.T if turn & 4 else image, turn) for image, turn in turns])
            fields: dict[str, Any] = dict(
                {name: entries[name] for name in ("patch", "points", "box")},
                background=backgrounds.reshape(entries["background"].shape),
                labelled=self._labelled[face],
                covered=self._covered[face],
                face=np.where(self._is_training, face, -1).astype(np.int32),
                source=self._sources[face],
                copy=copy.astype(np.int32),
                seed=np.stack([2 * face + self._is_training, (self._seed << 16) + copy], -1).astype(
                    np.uint32
                ),
                weight=mask,
            )
            yield CachedFace(**fields)


def augment_batch(how: tuple[Any, ...], faces: CachedFace) -> Sample:
    return augment(*how, faces)


def _batches_for(faces: np.ndarray, size: int) -> int:
    """Counts the batches of the process that holds the most of these faces."""
    return math.ceil(np.bincount(faces % jax.process_count()).max() / (size * jax.local_device_count()))
