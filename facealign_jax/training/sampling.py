"""Which samples there are, and which process holds each. What a sample is never depends on the devices."""

import dataclasses
import functools
import math
from pathlib import Path

import jax
import numpy as np

from facealign_jax.datasets.crop_cache import CropCache
from facealign_jax.datasets.faces import AnnotatedFace
from facealign_jax.training.table import Column, Table

_FIRST_RANDOM_COPY = 1024


def own_share(faces: list[AnnotatedFace]) -> list[AnnotatedFace]:
    """The faces whose images this process reads."""
    return faces[jax.process_index() :: jax.process_count()]


def rarity(shapes: np.ndarray, balance: float) -> np.ndarray:
    """Weights that average 1, and are larger for aligned shapes far from the mean, such as turned heads."""
    weights = (np.linalg.norm(shapes - shapes.mean(0), axis=(1, 2)).astype(float) + 1e-6) ** balance
    return weights / weights.mean()


def copies_by_rarity(rarities: np.ndarray, copies: int) -> np.ndarray:
    return np.clip(np.round(copies * rarities), min(copies, 2), 4 * copies).astype(int)


def deal_into_folds(copies: np.ndarray, folds: int) -> list[np.ndarray]:
    """For each fold, the copies of a run of the shuffled faces, and 0 for the other faces."""
    count = min(folds, len(copies))
    fold = np.arange(len(copies)) * count // len(copies)
    return [np.where(fold == index, copies, 0) for index in range(count)]


@dataclasses.dataclass(frozen=True)
class Sampler:
    """Makes tables of samples, before augmentation. `cache` holds this process's faces."""

    cache: CropCache
    is_training: bool
    seed: int
    batch_size: int
    scratch: Path

    def copies(self, counts: np.ndarray) -> Table:
        """`counts[i]` samples of face i."""
        copy, face = np.nonzero(np.arange(counts.max())[:, None] < counts[None, :])
        return self._table(
            face, copy, tuple(self._batches(face[copy <= last]) for last in range(counts.max()))
        )

    def random_batch(self, rarities: np.ndarray, step: int, count: int) -> Table:
        """`count` samples of faces drawn by rarity. Their copy numbers, and so their seeds, are the step's."""
        face = np.random.default_rng([self.seed, step]).choice(
            len(rarities), count, p=rarities / rarities.sum()
        )
        return self._table(face, _FIRST_RANDOM_COPY + step * count + np.arange(count), (self._batches(face),))

    @property
    def _rows(self) -> int:
        return self.batch_size * jax.local_device_count()

    def _batches(self, face: np.ndarray) -> int:
        """Enough for the process that holds the most of these samples."""
        return math.ceil(np.bincount(face % jax.process_count()).max() / self._rows)

    def _table(self, face: np.ndarray, copy: np.ndarray, batches: tuple[int, ...]) -> Table:
        own = face % jax.process_count() == jax.process_index()
        face, copy, rows, cache = face[own], copy[own], self._rows, self.cache

        def padded(values: np.ndarray, filler: float) -> Column:
            whole = np.full((batches[-1] * rows, *values.shape[1:]), filler, values.dtype)
            whole[: len(values)] = values
            return lambda index: whole[index * rows : (index + 1) * rows]

        entries, copy_numbers = padded(face // jax.process_count(), -1), padded(copy.astype(np.int32), 0)

        def coordinates(field: str, index: int) -> np.ndarray:
            values = cache.read(field, entries(index))
            # Filler rows weigh nothing, but must not be degenerate: 0 times NaN is NaN.
            values[entries(index) < 0] = np.arange(values[0].size).reshape(values.shape[1:])
            return values

        def backdrops(index: int) -> np.ndarray:
            # Each copy of a face turns to the backdrop in one of the square's eight ways.
            pairs = zip(cache.read("backdrop", entries(index)), copy_numbers(index), strict=True)
            return np.stack([np.rot90(image.T if number & 4 else image, number) for image, number in pairs])

        seeds = np.stack([2 * face + self.is_training, (self.seed << 16) + copy], axis=1).astype(np.uint32)
        columns: dict[str, Column] = {
            "patch": lambda index: cache.read("patch", entries(index)),
            "backdrop": backdrops,
            "points": functools.partial(coordinates, "points"),
            "box": functools.partial(coordinates, "box"),
            "face": padded((face if self.is_training else np.full_like(face, -1)).astype(np.int32), -1),
            "copy": copy_numbers,
            "seed": padded(seeds, 0),
            "weight": padded(np.ones(len(face), np.float32), 0),
        }
        return Table(columns, batches, self.scratch)
