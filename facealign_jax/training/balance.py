"""How often each training face is used: rare shapes, small data sets and rare expressions get more turns."""

import numpy as np
from ml_collections import ConfigDict

from facealign_jax.datasets.faces import AnnotatedFace
from facealign_jax.geometry.openings import apertures
from facealign_jax.geometry.schemes import Scheme

# The shares of the faces that count as wide-open mouths, and as blinks.
_WIDE_OPEN, _SHUT = 0.05, 0.03


def rarity(shapes: np.ndarray, balance: float) -> np.ndarray:
    """Gives weights that average 1, and are larger for aligned shapes far from the mean, such as turned heads."""
    weights = (np.linalg.norm(shapes - shapes.mean(0), axis=(1, 2)).astype(float) + 1e-6) ** balance
    return weights / weights.mean()


def occlusion_sets(faces: list[AnnotatedFace]) -> tuple[int, ...]:
    """Lists the data sets that mark their covered points, where the first one doesn't."""
    marking = {face.source for face in faces if face.covered is not None}
    return () if min(face.source for face in faces) in marking else tuple(sorted(marking))


def count_copies(shapes: np.ndarray, in_occlusion_set: np.ndarray, data: ConfigDict) -> np.ndarray:
    """Gives each aligned shape its number of samples, by the keys of `config.data`."""
    counts = np.where(in_occlusion_set, data.get("occlusion_set_copies", 0), 0)
    by_rarity = np.round(data.copies * rarity(shapes[counts == 0], data.balance))
    counts[counts == 0] = np.clip(by_rarity, min(data.copies, 2), 4 * data.copies)
    return counts


def draw_weights(shapes: np.ndarray, sources: np.ndarray, scheme: Scheme, data: ConfigDict) -> np.ndarray:
    """Weighs aligned shapes for random draws, by the keys of `config.data`. `sources` are their data sets."""
    weights = rarity(shapes, data.balance) * (1 + data.get("expressions", 0) * _is_expressive(shapes, scheme))
    if "source_balance" in data:
        weights *= (
            np.bincount(sources)[sources] ** (1 - data.source_balance)
            / np.bincount(sources, weights)[sources]
        )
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
