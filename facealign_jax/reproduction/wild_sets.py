"""Faces of MERL-RAV and AFLW2000 that stand for the SRD paper's MVFW and OCFW, which are not distributed."""

import jax
import numpy as np

from facealign_jax.datasets.faces import AnnotatedFace
from facealign_jax.datasets.missing import fill_missing
from facealign_jax.geometry.layouts import IBUG_68
from facealign_jax.methods.model import head_pose
from facealign_jax.model_files import load

# In degrees of yaw: where half profiles and full profiles begin.
VIEW_LIMITS = (30, 60)
# MVFW has 2,050 training faces.
_FACES_A_VIEW = 700
# Hair hides a temple or two of nearly every face, so a face counts as occluded only from so many points.
COVERED_POINTS = 4


def across_views(faces: list[AnnotatedFace]) -> list[AnnotatedFace]:
    """Picks equally many frontal faces, half profiles and full profiles."""
    shapes = fill_missing(np.stack([face.points for face in faces]), IBUG_68.mirror)
    yaws = np.asarray(jax.vmap(head_pose, (None, 0))(load(), shapes))[:, 0]
    return [faces[index] for index in balanced_by_view(yaws, _FACES_A_VIEW)]


def balanced_by_view(yaws: np.ndarray, most_a_view: int) -> np.ndarray:
    """Gives the indices of equally many faces from each view."""
    views = np.digitize(np.abs(yaws), VIEW_LIMITS)
    members = [np.flatnonzero(views == view) for view in range(len(VIEW_LIMITS) + 1)]
    count, rng = min(most_a_view, *map(len, members)), np.random.default_rng(0)
    return np.sort(np.concatenate([rng.choice(indices, count, replace=False) for indices in members]))


def unoccluded(faces: list[AnnotatedFace]) -> list[AnnotatedFace]:
    return [face for face in faces if _covered_points(face) < COVERED_POINTS]


def are_occluded(faces: list[AnnotatedFace]) -> np.ndarray:
    return np.array([_covered_points(face) >= COVERED_POINTS for face in faces])


def _covered_points(face: AnnotatedFace) -> float:
    """Counts them, or gives NaN for a face that is turned so far as to hide some points itself."""
    return np.nan if face.covered is None or np.isnan(face.points).any() else float(face.covered.sum())
