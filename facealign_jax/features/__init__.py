"""Pose-indexed features: an image becomes a dense map once, and any number of shapes then read from it."""

from facealign_jax.features.brief import BRIEF, EDGE_BRIEF
from facealign_jax.features.feature import Feature
from facealign_jax.features.hog import HOG
from facealign_jax.features.sift import ROOT_SIFT, SIFT
from facealign_jax.registry import Registry

# This one names the default model's last map. It has weights, so it is no `Feature`.
LEARNED_FEATURE = "learned"

FEATURES: Registry[Feature] = Registry(
    "feature",
    sift=SIFT,
    root_sift=ROOT_SIFT,
    hog=HOG,
    brief=BRIEF,
    edge_brief=EDGE_BRIEF,
    learned=NotImplemented,
)
