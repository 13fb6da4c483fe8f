"""The detector's geometry, and the promises of `detect` and `detect_and_predict`."""

import itertools

import chex
import jax
import jax.export
import numpy as np
import pytest
from helpers import PORTRAIT_BOX, PORTRAIT_PUPILS, distance, pupils
from numpy.testing import assert_allclose, assert_array_equal

import facealign_jax as fa
from facealign_jax.core.geometry.boxes import on_same_face
from facealign_jax.detector.networks import (
    CELL_PX,
    LARGEST_PX,
    moved,
    offset_between,
    region_of,
    upright_crop,
)
from facealign_jax.detector.pyramid import ImagePyramid
from facealign_jax.photos import detectors
from facealign_jax.photos.detectors import load_detector

find = jax.jit(fa.detect_and_predict, static_argnums=3)
PUPILS = PORTRAIT_PUPILS / 2 - 0.25


@pytest.fixture(scope="module")
def models():
    return fa.load("learned_fast"), fa.load("detector")


@pytest.fixture(scope="module")
def pair(scene):
    """An upright face, and an upside-down one to its right. Most tests share this shape and type."""
    return np.hstack([scene, scene[::-1, ::-1]]).astype("f4")


@pytest.mark.parametrize("seed", range(5))
def test_a_region_is_the_square_around_the_upright_points(seed):
    rng = np.random.default_rng(seed)
    points, roll = rng.uniform(0, 50, (9, 2)), rng.uniform(-3, 3)
    centre = complex(*points.min(0) + points.max(0)) / 2 * np.exp(1j * roll)
    turned = points @ [1, 1j] * np.exp(1j * roll)
    region = region_of(np.float32([turned.real, turned.imag]).T, np.float32(roll))
    assert_allclose(region, [centre.real, centre.imag, np.ptp(points, axis=0).max(), roll], atol=1e-4)
    other = np.float32(rng.uniform([0, 0, 5, -3], [99, 99, 50, 3]))
    back = np.asarray(moved(other, offset_between(other, region)))
    assert_allclose([*back[:3], np.exp(1j * back[3])], [*region[:3], np.exp(1j * roll)], atol=1e-3)


def test_a_box_inside_another_is_the_same_face_and_a_neighbour_is_not():
    boxes = np.float32([[2, 2, 5, 5], [-9, -9, 30, 30], [2, 0, 12, 10], [6, 0, 16, 10], [20, 20, 30, 30]])
    assert on_same_face(boxes, np.float32([0, 0, 10, 10])).tolist() == [True, True, True, False, False]


@pytest.mark.parametrize("shape", [(1, 1), (27, 27), (480, 640), (801, 33), (33, 801), (799, 451)])
def test_the_pyramids_levels_lie_apart_and_lead_back_to_the_image(shape):
    pyramid = ImagePyramid.of(*shape)
    covered = np.zeros(pyramid.shape, int)
    for level in pyramid.levels:
        covered[level.slices()] += 1
    assert covered.max() == 1 and covered.sum() == sum(level.width * level.height for level in pyramid.levels)
    assert min(pyramid.levels[-1][2:]) <= LARGEST_PX / 1.5
    # Each pixel holds its own place in the image, and so does a mean of pixels.
    atlas = pyramid.atlas(np.dstack([*np.indices(shape, "f4")[::-1], np.zeros(shape, "f4")]))
    corners = np.float32([[x + width - 1, y + height - 1, 1, 0] for x, y, width, height in pyramid.levels])
    expected = np.asarray(atlas)[corners[:, 1].astype(int), corners[:, 0].astype(int), :2]
    assert_allclose(pyramid.to_image(corners, np.arange(len(corners)))[:, :2], expected, atol=1e-3)


def test_the_tiles_answer_for_each_cell_once():
    for length in range(16, 1300, 16):
        cells = [np.r_[own] + start // CELL_PX for start, own in detectors._tiling(length, 256)]
        assert_array_equal(np.concatenate(cells), np.arange(length // CELL_PX))


def test_the_hosts_crop_is_the_pure_one(scene):
    for region in np.float32([[130, 110, 40, 0.7], [8, 200, 25, -2.5], [250, 5, 14, 3]]):
        assert np.abs(upright_crop(scene, region) - detectors._upright_crop(scene, region)).mean() < 0.6


def test_a_doubtful_face_needs_confidence_or_company_and_a_clear_one_neither(models):
    def kept(model, *faces):
        return load_detector().are_faces(model, *np.array(faces).T).tolist()

    doubtful, aligned, clear = (0.6, 0.02), (0.6, 0.9), (0.9999, 0)
    assert [kept(models[0], face) for face in (doubtful, aligned, clear)] == [[False], [True], [True]]
    assert kept(models[0], doubtful, clear, clear, (0, 1)) == [True, True, True, False]
    assert [kept(fa.load("sdm"), face) for face in (aligned, clear)] == [[False], [True]]


def test_finds_each_face_once_and_leaves_the_other_slots_empty(models, pair):
    found = find(*models, pair, 4)
    chex.assert_shape([found.points, found.confidence, found.occlusion], [(4, 68, 2), (4,), (4, 68)])
    chex.assert_tree_all_finite(found)
    assert found.confidence[:2].min() > 0.5 and found.confidence[2:].tolist() == [0, 0]
    upright, turned = sorted(np.asarray(found.points[:2]), key=lambda points: points[0, 0])
    assert distance(pupils(upright), PUPILS) < 2 and distance([511, 219] - pupils(turned), PUPILS) < 2
    on_host = sorted(fa.align(pair, models[0]), key=lambda face: face.box[0])
    assert distance([face.points for face in on_host], [upright, turned]) < 0.5


def test_detect_gives_boxes_rolls_and_scores(models, pair):
    boxes, rolls, scores = map(np.asarray, fa.detect(models[1], pair, 4))
    first, second = np.argsort(boxes[:2, 0])
    assert_allclose(boxes[first], PORTRAIT_BOX / 2, atol=16)
    assert abs(rolls[first]) < 10 and abs(rolls[second]) > 170
    assert 1 >= scores[0] >= scores[1] > 0.9 > scores[2]
    empty = fa.detect(models[1], 0 * pair, 4)
    assert not (empty.scores.any() or empty.boxes.any())


def test_any_range_gives_the_same_faces_and_a_bad_image_none(models, pair):
    assert_allclose(find(*models, pair / 255, 4).points[:2], find(*models, pair, 4).points[:2], atol=0.05)
    for image in (0 * pair, 0 * pair + 200, np.nan * pair, np.random.default_rng(0).random(pair.shape, "f4")):
        found = find(*models, image, 4)
        assert not found.confidence.any() and np.isfinite(found.points).all()


@pytest.mark.parametrize("shape", [(1, 1), (5, 4000, 1), (3000, 4000, 4)])
def test_any_shape_traces(models, shape):
    found = jax.eval_shape(lambda image: fa.detect(models[1], image, 50), jax.ShapeDtypeStruct(shape, "u1"))
    assert found.boxes.shape == (50, 4)


def test_wrong_arguments_are_named(models, pair):
    with pytest.raises(TypeError, match="the detector must come from"):
        fa.detect_and_predict(*models[::-1], pair)
    with pytest.raises(ValueError, match="max_faces must be"):
        fa.detect(models[1], pair, 0)
    with pytest.raises(ValueError, match=r"batch with jax\.vmap"):
        fa.detect(models[1], pair[None])


@pytest.mark.slow
def test_a_loss_on_a_batchs_chips_is_exported_with_its_gradient(models, scene):
    def loss(image):
        found = fa.detect_and_predict(*models, image, max_faces=1)
        return (found.confidence[0] > 0) * fa.warp_chip(image, found.points[0], 32).var()

    images = np.float32([scene, scene[::-1, ::-1], 0 * scene])[..., 1]
    exported = jax.export.export(jax.jit(jax.vmap(jax.value_and_grad(loss))))(images)
    losses, gradients = map(np.asarray, jax.export.deserialize(exported.serialize()).call(images))
    assert losses[0] > 100 and losses[1] == pytest.approx(losses[0], rel=0.05) and losses[2] == 0
    assert gradients[0, 80:160, 90:170].any() and not gradients[2].any()
    # The variance is of degree two in the pixels, and their range does not move the points.
    assert np.vdot(gradients[0], images[0]) == pytest.approx(2 * losses[0], rel=0.02)


@pytest.mark.parametrize(("name", "turns"), list(itertools.product(["learned_fast", "sdm"], [1, 2])))
def test_predict_starts_from_a_roll(name, turns, scene):
    model, square, box = fa.load(name), scene[10:220, 27:237], np.float32([59, 65, 150, 157])
    upright = np.asarray(fa.predict(model, square, box).points)
    for _ in range(turns):
        square, upright = np.rot90(square, -1), np.c_[209 - upright[:, 1], upright[:, 0]]
        box = np.float32([209 - box[3], box[0], 209 - box[1], box[2]])
    assert distance(fa.predict(model, square, box, roll=90 * turns + 10).points, upright) < 1.5
    assert fa.predict(model, square, box, roll=np.nan).confidence == 0
