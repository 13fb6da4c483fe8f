"""How often each training face is used: rare shapes, small data sets and rare expressions get more turns."""

import numpy as np
from ml_collections import ConfigDict

from facealign_jax.geometry.openings import apertures
from facealign_jax.geometry.schemes import Scheme

# The shares of the faces that count as wide-open mouths, and as blinks.
_WIDE_OPEN, _SHUT = 0.05, 0.03


def rarity(shapes: np.ndarray, balance: float) -> np.ndarray:
    """Gives weights that average 1, and are larger for aligned shapes far from the mean, such as turned heads."""
    weights = (np.linalg.norm(shapes - shapes.mean(0), axis=(1, 2)).astype(float) + 1e-6) ** balance
    return weights / weights.mean()


def copies_by_rarity(rarities: np.ndarray, copies: int) -> np.ndarray:
    return np.clip(np.round(copies * rarities), min(copies, 2), 4 * copies).astype(int)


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
