"""The parts of the learned method: its convolution, its likelihood, its crops and its labelling styles."""

import contextlib

import jax
import numpy as np
import pytest
import scipy.signal
from cartoons import cartoons, get_config
from numpy.testing import assert_allclose

import facealign_jax as fa
from facealign_jax.core.layers import Linear, convolve
from facealign_jax.core.platforms import as_accelerator
from facealign_jax.learned.loss import laplace_surprise


@pytest.mark.parametrize("form", [contextlib.nullcontext, as_accelerator])
def test_a_convolution_is_scipys(form):
    rng = np.random.default_rng(0)
    kernel, bias = rng.normal(size=(3, 3, 2, 1)).astype("f4"), np.float32([0.5])
    with form():
        for side, stride in ((4, 1), (12, 1), (6, 2), (12, 2)):
            planes = rng.normal(size=(side, side, 2)).astype("f4")
            whole = sum(scipy.signal.correlate2d(planes[..., c], kernel[..., c, 0], "same") for c in range(2))
            found = convolve(Linear(kernel.reshape(-1, 1), bias), planes, stride)[..., 0]
            assert_allclose(found, whole[stride - 1 :: stride, stride - 1 :: stride] + 0.5, atol=1e-4)


def test_the_surprise_is_a_mahalanobis_distance_and_a_log_determinant():
    rng = np.random.default_rng(0)
    precision, offsets = rng.normal(size=(20, 3)).astype("f4"), rng.normal(0, 3, (20, 2)).astype("f4")
    for (log_x, log_y, shear), offset, found in zip(
        precision / 2, offsets, laplace_surprise(precision, offsets), strict=True
    ):
        root = np.array([[np.exp(log_x), shear], [0, np.exp(log_y)]])
        covariance = np.linalg.inv(root.T @ root)
        expected = (
            np.sqrt(offset @ np.linalg.solve(covariance, offset)) + np.linalg.slogdet(covariance)[1] / 4
        )
        assert_allclose(found, expected, atol=5e-3)


@pytest.mark.parametrize("narrowness", [1, 0.7, 0.4])
def test_a_narrow_shape_fills_its_crop_as_a_wide_one_does(narrowness):
    stage = fa.load("learned_fast").aligner.stages[-1]
    shape = np.asarray(stage.mean_shape) * np.float32([[90 * narrowness, 90]]) + 80
    in_crop = np.asarray(stage.pose(shape).inverse()(shape))
    assert_allclose(in_crop.min(0), -in_crop.max(0), atol=1e-4)
    assert_allclose(np.ptp(in_crop, axis=0).max(), np.ptp(stage.mean_shape, axis=0).max(), rtol=1e-4)


@pytest.mark.slow
def test_a_model_takes_the_style_of_the_set_that_counts_most(tmp_path):
    """The second set marks the nose 8 px further right."""
    (images, points, boxes), others = cartoons(60), cartoons(60, seed=3)
    others[1][:, 2, 0] += 8
    config = get_config("learned")
    del config.polish
    config.update(updates=300, zooms=(1.0,), first_style=1.0)
    model = fa.train(
        config, [fa.Dataset(images, points, boxes), fa.Dataset(*others)], tmp_path, cross_validation=0
    )
    images, points, boxes = cartoons(20, seed=4)
    found = jax.vmap(fa.predict, (None, 0, 0))(model, images, boxes).points
    assert abs(np.mean(np.asarray(found)[:, 2, 0] - points[:, 2, 0])) < 2
