import chex
import cv2
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.ndimage
from numpy.testing import assert_allclose

from facealign_jax.core.features import FEATURES, LEARNED_FEATURE, FeatureExtractor, orientation_histograms
from facealign_jax.core.geometry.similarity import similarity
from facealign_jax.core.layers import Linear, convolve


def texture(seed=0, side=176):
    noise = scipy.ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(side, side)), 3)
    return (128 + 40 * noise / noise.std()).astype("f4")


def describe(feature, canvas, pose, points):
    extractor = FeatureExtractor(feature, 72, 6, 1.3)
    return extractor.describe(extractor.dense_map(jnp.asarray(canvas), pose), points)


POSE = similarity(90.0, 0.0, jnp.full(2, 87.5))
POINTS = jnp.asarray(np.random.default_rng(1).uniform(-0.35, 0.35, (30, 2)), "f4")


@pytest.mark.parametrize(("bins", "signed"), [(8, True), (9, False)])
def test_histograms_match_voting_pixel_by_pixel(bins, signed):
    image, spacing = texture(side=18) / 40, (2 if signed else 1) * np.pi / bins
    votes = np.zeros((16, 16, bins))
    for y, x in np.ndindex(16, 16):
        dx, dy = image[y + 1, x + 2] - image[y + 1, x], image[y + 2, x + 1] - image[y, x + 1]
        below, past = divmod(np.arctan2(dy, dx), spacing)
        for index, angle in ((below, spacing - past), (below + 1, past)):
            votes[y, x, int(index) % bins] += np.hypot(dx, dy) * np.sin(angle) / np.sin(spacing)
    pooled = votes.reshape(8, 2, 8, 2, bins).mean((1, 3))
    expected = scipy.ndimage.convolve(pooled, np.outer([1, 2, 1], [1, 2, 1])[..., None] / 16)[1:-1, 1:-1]
    assert_allclose(orientation_histograms(jnp.asarray(image), 2, bins, signed), expected, atol=1e-5)


def test_a_layer_convolves_as_scipy_does():
    rng = np.random.default_rng(0)
    planes, kernel = rng.random((6, 6, 2)).astype("f4"), rng.random((3, 3, 2)).astype("f4")
    ours = convolve(Linear(jnp.asarray(kernel.reshape(18, 1)), jnp.ones(1)), jnp.asarray(planes))
    theirs = sum(scipy.ndimage.correlate(planes[..., c], kernel[..., c], mode="constant") for c in range(2))
    assert_allclose(ours[..., 0], theirs + 1, rtol=1e-5)


def test_sift_resembles_opencvs():
    image, points = texture(), np.random.default_rng(0).uniform(40, 130, (20, 2))
    # OpenCV's cells are 1.5 keypoint sizes wide, and its directions run the other way round.
    keypoints = [cv2.KeyPoint(x, y, 8 / 1.5, 0) for x, y in points]
    theirs = cv2.SIFT.create().compute(image.clip(0, 255).astype("u1"), keypoints)[1].reshape(-1, 16, 8)
    theirs = theirs[..., -np.arange(8)].reshape(-1, 128)
    extractor = FeatureExtractor("sift", 96, 8, 1.4)
    dense = extractor.dense_map(jnp.asarray(image), similarity(96.0, 0.0, jnp.full(2, 87.5)))
    ours = extractor.describe(dense, jnp.asarray(points - 87.5, "f4") / 96)
    assert np.min(np.sum(np.asarray(ours) * theirs, axis=1) / np.linalg.norm(theirs, axis=1)) > 0.95


@pytest.mark.parametrize("feature", sorted(set(FEATURES) - {LEARNED_FEATURE}))
class TestEveryFeature:
    def test_has_its_length_and_about_unit_norm(self, feature):
        descriptors = describe(feature, texture(), POSE, POINTS)
        chex.assert_shape(descriptors, (30, 144 if feature == "hog" else 128))
        assert_allclose(np.linalg.norm(descriptors, axis=1), 1, atol=0.4 if feature == "edge_brief" else 0.1)

    def test_ignores_brightness_and_contrast(self, feature):
        dimmed = describe(feature, 0.6 * texture() + 30, POSE, POINTS)
        assert_allclose(dimmed, describe(feature, texture(), POSE, POINTS), atol=2e-3)

    def test_turns_with_the_pose(self, feature):
        turned = describe(feature, np.rot90(texture(), -1), similarity(90.0, np.pi / 2, POSE.shift), POINTS)
        assert_allclose(turned, describe(feature, texture(), POSE, POINTS), atol=2e-3)

    def test_is_finite_on_flat_ground_and_far_outside(self, feature):
        def total(canvas):
            return describe(feature, canvas, POSE, 100 * POINTS).sum()

        chex.assert_tree_all_finite(jax.jit(jax.value_and_grad(total))(jnp.zeros((176, 176))))
