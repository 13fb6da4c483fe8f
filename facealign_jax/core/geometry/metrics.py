"""The terms of the NME: errors in percent of a normaliser, for NumPy or JAX arrays with any leading axes."""

import numpy as np

from facealign_jax.core.geometry.schemes import Scheme
from facealign_jax.core.geometry.similarity import AnyArray


def inter_pupil_distance(truth: AnyArray, scheme: Scheme) -> AnyArray:
    """Measures between the centres of the eyes, as in the CFSS paper."""
    left, right = (truth[..., np.array(eye), :].mean(-2) for eye in scheme.eyes)
    return _length(left - right)


def outer_corner_distance(truth: AnyArray, scheme: Scheme) -> AnyArray:
    """Measures between the outer corners of the eyes, as in the 300-W challenge."""
    left, right = scheme.eye_corners
    return _length(truth[..., left, :] - truth[..., right, :])


def face_size(truth: AnyArray, scheme: Scheme) -> AnyArray:
    """The square root of the area of the points' extent, which every scheme has."""
    numbers = truth.__array_namespace__()
    return (numbers.nanmax(truth, -2) - numbers.nanmin(truth, -2)).prod(-1) ** 0.5


NORMALISERS = {
    "inter-pupil distance": inter_pupil_distance,
    "outer eye corner distance": outer_corner_distance,
    "face size": face_size,
}


def normalisers_for(scheme: Scheme, truth: np.ndarray | None = None) -> list[str]:
    """The names of the distances that the scheme defines, the headline one first.

    That is the face size if some of the `truth` lacks an eye, as a profile does.
    """
    defined = {"inter-pupil distance": scheme.eyes, "outer eye corner distance": scheme.eye_corners}
    names = [name for name, points in defined.items() if points]
    lacks_eyes = truth is not None and not all((NORMALISERS[name](truth, scheme) > 0).all() for name in names)
    return ["face size", *names] if lacks_eyes or not names else names


def point_errors(points: AnyArray, truth: AnyArray, scheme: Scheme, normaliser: str) -> AnyArray:
    """Each point's distance from the truth, in percent of the named distance."""
    return 100 * _length(points - truth) / NORMALISERS[normaliser](truth, scheme)[..., None]


def cumulative_errors(errors: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """The CED curve: the share of the faces whose error is at most each threshold."""
    return np.searchsorted(np.sort(errors), thresholds, side="right") / len(errors)


def area_under_ced(errors: np.ndarray, limit: float) -> float:
    """The exact area under the CED curve up to `limit`, as a share of the most that it can be."""
    return float(np.clip(1 - errors / limit, 0, None).mean())


def recall_at_precision(scores: np.ndarray, labels: np.ndarray, precision: float) -> float:
    """The largest share of the true labels that a threshold on the scores finds with at least this precision."""
    order = np.argsort(-scores)
    found = np.cumsum(labels[order])
    # A threshold can't part equal scores.
    usable = np.r_[np.diff(scores[order]) < 0, True] & (found >= precision * np.arange(1, len(found) + 1))
    return float(found[usable].max(initial=0) / found[-1])


def _length(vectors: AnyArray) -> AnyArray:
    return (vectors**2).sum(-1) ** 0.5
