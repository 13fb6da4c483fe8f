import dataclasses

import cv2
import jax
import numpy as np
import pytest
from helpers import distance, pupils
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

import facealign_jax as fa
from facealign_jax.core.geometry.chips import TEMPLATE
from facealign_jax.core.geometry.head_pose import degrees_between, factorise_face, fit_pose_map
from facealign_jax.core.geometry.schemes import IBUG_68, Scheme


def seen_from(face, yaw, pitch, roll):
    return Rotation.from_euler("yxz", [-yaw, -pitch, roll], degrees=True).apply(face)[:, :2]


@pytest.fixture(scope="module")
def model():
    return fa.load()


@pytest.mark.parametrize("seed", range(10))
def test_without_measured_poses_the_rigid_face_inverts_a_rotation(model, seed):
    angles = np.random.default_rng(seed).uniform(-50, 50, 3)
    points = 80 * seen_from(np.array(model.mean_face_3d), *angles) + 200
    assert_allclose(fa.head_pose(dataclasses.replace(model, pose_map=None), points), angles, atol=0.05)


def test_a_pose_map_learns_its_labels_zero_up_to_full_profile_and_at_any_roll(model):
    rng = np.random.default_rng(0)
    face = Rotation.from_euler("x", 12, degrees=True).apply(np.array(model.mean_face_3d))
    angles = rng.uniform([-90, -30, -20], [90, 30, 20], (400, 3))
    angles[300:, 2] *= 9
    shapes = np.stack([rng.uniform(20, 200) * seen_from(face, *each) + 300 for each in angles])
    labels = angles[:300].copy()
    labels[::30, 0] *= -1  # some labels are simply wrong
    pose_map = fit_pose_map(model.mean_shape, shapes[:300], labels, IBUG_68.mirror)
    assert degrees_between(jax.vmap(pose_map)(shapes[300:].astype("f4")), angles[300:]).max() < 3


def test_the_signs_are_the_documented_ones(model):
    ahead = np.asarray(model.mean_shape)
    nose_right, nose_up, left_eye_higher = ahead.copy(), ahead.copy(), ahead + np.outer(ahead[:, 0], [0, 0.3])
    nose_right[27:, 0] += 0.1
    nose_up[27:, 1] -= 0.1
    for axis, shape in enumerate((nose_right, nose_up, left_eye_higher)):
        assert fa.head_pose(model, shape)[axis] > 3
    assert_allclose(fa.head_pose(model, ahead)[::2], 0, atol=2)


def test_factorisation_recovers_a_rigid_face(model):
    face, rng = np.array(model.mean_face_3d), np.random.default_rng(0)
    views = np.stack([seen_from(face, *angles) for angles in rng.normal(0, [15, 6, 0], (500, 3))])
    assert_allclose(factorise_face(views, IBUG_68)[:, 2], face[:, 2], atol=0.06)


@pytest.mark.parametrize("size", [112, 40, 300])
def test_a_chip_is_upright_whatever_the_photos_turn(size, portrait, portrait_points):
    turn = cv2.getRotationMatrix2D((260, 240), 35, 0.8)
    turned_points = portrait_points @ turn[:, :2].T + turn[:, 2]
    upright = fa.chip(portrait, portrait_points, size)
    pixels, transform = fa.chip(cv2.warpAffine(portrait, turn, (512, 600)), turned_points, size)
    assert pixels.shape == (size, size, 3)
    assert np.abs(pixels.astype(int) - upright.pixels).mean() < 4
    in_chip = turned_points @ transform[:, :2].T + transform[:, 2]
    assert distance(pupils(in_chip), TEMPLATE[:2] * size / 112) < 0.04 * size
    plain = cv2.warpAffine(cv2.GaussianBlur(portrait, (0, 0), 90 / size), upright.transform, (size, size))
    assert np.abs(plain.astype(int) - upright.pixels).mean() < 3


def test_a_chip_of_fine_stripes_does_not_alias(portrait_points):
    stripes = np.tile(np.uint8([0, 255]), (2400, 1000))
    assert fa.chip(stripes, 4 * portrait_points).pixels.std() < 8


def test_a_chip_needs_the_five_points(portrait):
    with pytest.raises(fa.InputError, match="names the eyes"):
        fa.chip(portrait, np.ones((7, 2)))


@pytest.mark.parametrize(
    ("size", "scale", "shift"), [(112, 1, 0), (224, 2, 0), (128, 1, 8), (256, 2, 16), (512, 4, 32)]
)
def test_insightfaces_chips_have_its_scale_and_shift(size, scale, shift, portrait):
    points, scheme = 2 * TEMPLATE + 50, Scheme(5, eyes=((0,), (1,)), nose_tip=(2,), mouth_corners=(3, 4))
    transform = fa.chip(portrait, points, size, scheme, "insightface").transform
    assert_allclose(points @ transform[:, :2].T + transform[:, 2], scale * TEMPLATE + [shift, 0], atol=1e-6)


@pytest.mark.parametrize(("size", "convention"), [(112, "scaled"), (40, "scaled"), (256, "insightface")])
def test_the_pure_chip_is_the_hosts(size, convention, portrait, portrait_points):
    warp = jax.jit(lambda image, points: fa.warp_chip(image, points, size, convention=convention))
    expected = fa.chip(portrait, portrait_points, size, convention=convention).pixels
    assert np.abs(warp(portrait, portrait_points) - expected).mean() < 2


def test_the_pure_chips_gradient_is_its_slope_and_is_0_for_an_empty_slot(scene, portrait_points):
    smooth, points = cv2.GaussianBlur(scene[..., 1].astype("f4"), (0, 0), 3), portrait_points / 2
    weights, step = np.linspace(-1, 1, 32), 0.02 * (points - points.mean(0))
    loss = jax.jit(jax.value_and_grad(lambda shape: (weights**2 @ fa.warp_chip(smooth, shape, 32)).mean()))
    slope = float(loss(points + step)[0] - loss(points - step)[0]) / 2
    assert abs(slope) > 1 and np.vdot(loss(points)[1], step) == pytest.approx(slope, rel=0.03)
    value, gradient = loss(0 * points)
    assert value == 0 and np.all(gradient == 0)
