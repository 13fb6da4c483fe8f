"""Which faces training draws, and what it does to their borders."""

import jax
import numpy as np
import pytest
from cartoons import cartoons
from ml_collections import ConfigDict
from numpy.testing import assert_allclose, assert_array_equal

import facealign_jax as fa
from facealign_jax.core.geometry.schemes import IBUG_68
from facealign_jax.data.faces import gather_faces
from facealign_jax.training.augment import cut_by_frame, sample_trimmed
from facealign_jax.training.sampling import count_copies, draw_weights, occlusion_sets

Y, X = np.mgrid[:176, :176].astype("f4")


@pytest.mark.parametrize(("balance", "share"), [(0.0, 0.1), (0.5, 0.25), (1.0, 0.5)])
def test_a_small_data_set_gets_its_share_of_the_draws(balance, share):
    shapes, sources = np.random.default_rng(0).normal(size=(100, 68, 2)), (np.arange(100) >= 10).astype(int)
    weights = draw_weights(
        shapes, sources, IBUG_68, ConfigDict({"balance": 1.0, "source_balance": balance, "expressions": 0})
    )
    assert_allclose(weights[:10].sum() / weights.sum(), share)


def test_wide_mouths_and_blinks_are_drawn_more_often(portrait_points):
    shapes = portrait_points + np.random.default_rng(0).normal(0, 0.2, (100, 68, 2))
    shapes[7, 65:68, 1] += 30
    shapes[9, [37, 38, 43, 44]] = shapes[9, [41, 40, 47, 46]]
    weights = draw_weights(
        shapes,
        np.zeros(100, int),
        IBUG_68,
        ConfigDict({"balance": 0.0, "expressions": 2.0, "source_balance": None}),
    )
    assert weights[7] == weights[9] == 3 and np.median(weights) == 1


@pytest.mark.parametrize("seed", range(8))
def test_the_points_that_the_frame_cuts_off_are_those_whose_pixels_are_gone(seed):
    canvas, places = jax.numpy.asarray(X + 1000 * Y), np.random.default_rng(seed).integers(40, 136, (300, 2))
    cut, cut_off = cut_by_frame(jax.random.key(seed), canvas, places.astype("f4"), 1.0)
    gone = np.asarray(cut != canvas)[places[:, 1], places[:, 0]]
    # The cut is rounded to a whole pixel.
    assert np.all(cut_off[gone]) and np.sum(cut_off & ~gone) < 10 and 0 < cut_off.mean() < 0.5
    assert_array_equal(cut_by_frame(jax.random.key(seed), canvas, places.astype("f4"), 0.0)[0], canvas)


def test_trimming_moves_a_crops_border_and_spares_the_face():
    face, bounds, edges = np.float32([50, 50, 126, 126]), np.float32([24, 24, 152, 152]), set()
    for seed in range(8):
        canvas = np.asarray(sample_trimmed(jax.random.key(seed), X, X, Y, face, bounds, 0 * X, 1.0))
        assert_allclose(canvas[38:139, 38:139], X[38:139, 38:139], atol=1e-3)
        edges.add(int(np.isclose(canvas[88, 10:], X[88, 10:]).argmax()) + 10)
    assert len(edges) > 4 and min(edges) >= 24


@pytest.mark.parametrize(("marks", "expected"), [((0, 1, 0, 1), (1, 3)), ((1, 1), ()), ((0, 0), ())])
def test_only_sets_that_add_marks_of_occlusion_count_as_occlusion_sets(marks, expected):
    images, points, boxes = cartoons(3)
    sets = [fa.Dataset(images, points, boxes, np.zeros((3, 6)) if own else None) for own in marks]
    assert occlusion_sets(gather_faces(sets, "train")[0]) == expected


def test_an_occlusion_set_has_its_own_copies_and_leaves_the_others_as_they_were():
    shapes, later = np.random.default_rng(0).normal(size=(30, 6, 2)), np.arange(30) >= 20
    data = ConfigDict({"balance": 1.0, "copies": 8, "occlusion_set_copies": 1})
    alone = count_copies(shapes[:20], later[:20], data)
    assert count_copies(shapes, later, data).tolist() == [*alone, *[1] * 10] and round(alone.mean()) == 8
    data.occlusion_set_copies = 0
    assert count_copies(shapes, later, data)[later].min() > 1
