"""`evaluate`'s figures for profiles, occlusion and head pose, against independent references."""

import numpy as np
import pytest
import sklearn.metrics
from helpers import PORTRAIT_BOX
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

import facealign_jax as fa
from facealign_jax.core.geometry.head_pose import degrees_between
from facealign_jax.core.geometry.metrics import recall_at_precision


@pytest.mark.parametrize("seed", range(5))
def test_recall_at_precision_is_scikit_learns(seed):
    rng = np.random.default_rng(seed)
    labels = rng.random(200) < 0.3
    scores = np.round(labels + rng.normal(0, 0.5, 200), 1)
    precisions, recalls, _ = sklearn.metrics.precision_recall_curve(labels, scores)
    assert_allclose(recall_at_precision(scores, labels, 0.8), recalls[precisions >= 0.8].max())


def test_the_pose_error_is_the_angle_of_the_turn_between_two_poses():
    poses = np.random.default_rng(0).uniform(-90, 90, (2, 20, 3))
    first, second = (Rotation.from_euler("ZXY", each[:, ::-1] * [1, -1, -1], degrees=True) for each in poses)
    assert_allclose(degrees_between(*poses), np.degrees((first.inv() * second).magnitude()))


def test_a_set_with_a_profile_is_scored_whole_and_by_the_face_size(portrait, portrait_points):
    truth = np.stack([portrait_points + np.array([3, 4])] * 2)
    truth[1, 42:48] = np.nan
    figures = fa.evaluate("sdm", fa.Dataset([portrait] * 2, truth, [PORTRAIT_BOX] * 2))
    pupils = np.linalg.norm(portrait_points[36:42].mean(0) - portrait_points[42:48].mean(0))
    assert figures["faces"] == 2 and "covered_recall" not in figures and "pose_degrees" not in figures
    assert_allclose(figures["nme"], 500 / np.sqrt(np.ptp(portrait_points, axis=0).prod()), rtol=1e-3)
    assert_allclose(figures["nme_inter_pupil"], 500 / pupils, rtol=1e-3)
