"""Pose-indexed features: an image becomes a dense map once, and any number of shapes then read from it.

A feature is a `Feature` in a module of its own, listed in `FEATURES`. It then works with every method.
"""

from facealign_jax.features.brief import BRIEF, EDGE_BRIEF
from facealign_jax.features.feature import Feature
from facealign_jax.features.hog import HOG
from facealign_jax.features.sift import ROOT_SIFT, SIFT

FEATURES: dict[str, Feature] = {
    "sift": SIFT,
    "root_sift": ROOT_SIFT,
    "hog": HOG,
    "brief": BRIEF,
    "edge_brief": EDGE_BRIEF,
}
