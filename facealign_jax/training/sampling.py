"""Which samples there are, how many each face gets, and which process holds each. None depends on the devices."""

import dataclasses
import functools
import math
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from facealign_jax.cascade.samples import Sample
from facealign_jax.core.batching import Store, into_batches, map_batches
from facealign_jax.core.geometry.schemes import Scheme, apertures
from facealign_jax.core.geometry.similarity import Shape
from facealign_jax.data.faces import AnnotatedFace
from facealign_jax.training.augment import Augmentation, CachedFace, augment
from facealign_jax.training.crop_cache import CropCache

# The first arguments of `augment`.
How = tuple[Augmentation, Scheme, Shape]
# A descent numbers its copies from here on, so that none is one that is kept for reports.
_FIRST_RANDOM_COPY = 1024

# The shares of the faces that count as wide-open mouths, and as blinks.
_WIDE_OPEN, _SHUT = 0.05, 0.03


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
    """

    faces: list[AnnotatedFace]
    cache: CropCache
    is_training: bool
    seed: int
    how: How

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
                data_set=[np.int32(each.data_set) for each in chosen],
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


def augment_batch(how: How, faces: CachedFace) -> Sample:
    return augment(*how, faces)


def _batches_for(faces: np.ndarray, size: int) -> int:
    """Counts the batches of the process that holds the most of these faces."""
    return math.ceil(np.bincount(faces % jax.process_count()).max() / (size * jax.local_device_count()))


def rarity(shapes: np.ndarray, balance: float) -> np.ndarray:
    """Gives weights that average 1, and are larger for aligned shapes far from the mean, such as turned heads."""
    weights = (np.linalg.norm(shapes - shapes.mean(0), axis=(1, 2)).astype(float) + 1e-6) ** balance
    return weights / weights.mean()


def occlusion_sets(faces: list[AnnotatedFace]) -> tuple[int, ...]:
    """Lists the data sets that mark their covered points, where the first one doesn't."""
    marking = {face.data_set for face in faces if face.covered is not None}
    return () if min(face.data_set for face in faces) in marking else tuple(sorted(marking))


def count_copies(shapes: np.ndarray, in_occlusion_set: np.ndarray, data: ConfigDict) -> np.ndarray:
    """Gives each aligned shape its number of samples, by the keys of `config.data`."""
    counts = np.where(in_occlusion_set, data.occlusion_set_copies, 0)
    by_rarity = np.round(data.copies * rarity(shapes[counts == 0], data.balance))
    counts[counts == 0] = np.clip(by_rarity, min(data.copies, 2), 4 * data.copies)
    return counts


def draw_weights(shapes: np.ndarray, data_sets: np.ndarray, scheme: Scheme, data: ConfigDict) -> np.ndarray:
    """Weighs aligned shapes for random draws, by the keys of `config.data`. Each has its data set's index."""
    weights = rarity(shapes, data.balance) * (1 + data.expressions * _is_expressive(shapes, scheme))
    if data.source_balance is not None:
        shares = np.bincount(data_sets)[data_sets] ** (1 - data.source_balance)
        weights *= shares / np.bincount(data_sets, weights)[data_sets]
    return weights


def _is_expressive(shapes: np.ndarray, scheme: Scheme) -> np.ndarray:
    """Tells which faces have the widest mouths or the most closed eyes."""
    gaps = {
        name: np.linalg.norm(shapes[:, each.upper] - shapes[:, each.lower], axis=2).mean(1)
        / np.ptp(shapes[:, :, 1], axis=1)
        for name, each in apertures(scheme).items()
    }
    if not gaps:
        return np.zeros(len(shapes), bool)
    mouth, eyes = gaps["mouth"], np.maximum(gaps["left_eye"], gaps["right_eye"])
    return (mouth > np.quantile(mouth, 1 - _WIDE_OPEN)) | (eyes < np.quantile(eyes, _SHUT))
