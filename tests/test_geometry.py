import cv2
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.ndimage
import scipy.spatial
from numpy.testing import assert_allclose

import facealign_jax as fa
from facealign_jax.core.geometry import metrics
from facealign_jax.core.geometry.crops import area_crop, average_pool, binomial_blur, warp
from facealign_jax.core.geometry.schemes import IBUG_68, Scheme, part_masks
from facealign_jax.core.geometry.similarity import fit_similarity, generalised_procrustes, similarity


@pytest.mark.parametrize("seed", range(3))
def test_similarity_fit_is_the_least_squares_one(seed):
    source, target = np.random.default_rng(seed).normal(size=(2, 9, 2)).astype("f4")
    design = np.concatenate([[[x, -y, 1, 0], [y, x, 0, 1]] for x, y in source])
    fitted = fit_similarity(jnp.asarray(source), jnp.asarray(target))
    assert_allclose(
        [fitted.a, fitted.b, *fitted.shift], np.linalg.lstsq(design, target.ravel())[0], atol=1e-5
    )
    assert_allclose(fitted.inverse()(fitted(jnp.asarray(source))), source, atol=1e-4)


def test_procrustes_removes_pose_and_keeps_shape():
    rng = np.random.default_rng(0)
    base = rng.normal(size=(12, 2))
    shapes = base + rng.normal(0, 0.02, (200, 12, 2))
    posed = [
        similarity(rng.uniform(1, 50), rng.normal(0, 0.3), rng.normal(0, 90, 2))(shape) for shape in shapes
    ]
    mean, aligned = generalised_procrustes(jnp.stack(posed))
    assert scipy.spatial.procrustes(base, mean)[2] < 1e-4
    assert scipy.spatial.procrustes(shapes[0], aligned[0])[2] < 1e-8
    assert np.ptp(mean, axis=0).prod() == pytest.approx(1, abs=1e-4)
    assert np.abs(aligned - mean[None]).max() < 0.05


def test_warp_matches_scipy_inside_and_outside_the_image():
    image = np.random.default_rng(0).random((20, 31)).astype("f4")
    transform = similarity(1.2, 0.4, jnp.array([3.0, -5.0]))
    points = transform(jnp.asarray(np.dstack(np.meshgrid(range(24), range(24))), "f4"))
    expected = scipy.ndimage.map_coordinates(image, [points[..., 1], points[..., 0]], order=1, mode="nearest")
    assert_allclose(warp(jnp.asarray(image), transform, 24), expected, atol=2e-3)


@pytest.mark.parametrize("size", [60, 40, 24, 16, 7])
def test_area_crop_matches_opencv(size):
    image, step = np.random.default_rng(0).random((60, 60)).astype("f4"), 60 / size
    crop = area_crop(
        jnp.asarray(image), similarity(step, shift=jnp.full(2, (step - 1) / 2)), size, step + 0.3
    )
    assert_allclose(crop, cv2.resize(image, (size, size), interpolation=cv2.INTER_AREA), atol=1e-4)


def test_pooling_and_blur_match_plain_versions():
    image = np.random.default_rng(0).random((13, 13)).astype("f4")
    assert_allclose(
        average_pool(jnp.asarray(image), 3), image[:12, :12].reshape(4, 3, 4, 3).mean((1, 3)), 1e-5
    )
    assert_allclose(binomial_blur(jnp.asarray(image)), cv2.GaussianBlur(image, (3, 3), 0)[1:-1, 1:-1], 1e-5)


def test_mirror_order_maps_the_mean_face_onto_itself():
    mean = np.asarray(fa.load("sdm").mean_shape)
    nearest = scipy.spatial.distance.cdist(mean * [-1, 1], mean).argmin(1)
    assert tuple(nearest) == IBUG_68.mirror


@pytest.mark.parametrize("size", [3, 5, 20, 68, 194])
def test_parts_cover_each_point_once(size):
    masks = part_masks(
        IBUG_68 if size == 68 else Scheme(size), np.random.default_rng(0).normal(size=(size, 2))
    )
    assert len(masks) == min(size, 16)
    assert masks.any(1).all() and (masks.sum(0) == 1).all()


def test_metrics_on_a_worked_example():
    truth = np.zeros((68, 2))
    truth[42:48, 0], truth[36, 0], truth[39, 0] = 50, -30, 30
    points = truth + np.array([3, 4])
    assert_allclose(metrics.point_errors(points, truth, IBUG_68, "inter-pupil distance"), 10)
    assert_allclose(metrics.point_errors(points, truth, IBUG_68, "outer eye corner distance"), 6.25)
    assert len(IBUG_68.inner) == 49


def test_auc_is_the_area_under_the_ced_curve():
    errors, thresholds = np.random.default_rng(0).gamma(3, 2, 50), np.linspace(0, 8, 20001)
    area = np.trapezoid(metrics.cumulative_errors(errors, thresholds), thresholds) / 8
    assert metrics.area_under_ced(errors, 8) == pytest.approx(area, abs=1e-3)
