import dataclasses

import numpy as np
import pytest
from helpers import PORTRAIT_BOX
from matplotlib.figure import Figure

import facealign_jax as fa
from facealign_jax.reproduction import wild_sets
from facealign_jax.reproduction.comparisons import claim, final, paired_gain
from facealign_jax.reproduction.face_sets import face_set
from facealign_jax.reproduction.report import Section, write_report


@pytest.fixture
def compared():
    """Three seeds' errors, which gain about 5% on the baseline's."""
    rng = np.random.default_rng(0)
    baseline = np.tile(rng.gamma(2, 3, 300), (3, 1))
    return baseline * rng.normal(0.95, 0.1, 300), baseline


def test_the_interval_is_near_that_of_the_delta_method(compared):
    errors, baseline = compared
    ratio = errors.mean() / baseline.mean()
    margin = 1.96 * np.std(errors - ratio * baseline) / baseline.mean() / 300**0.5
    assert paired_gain(errors, baseline) == pytest.approx(
        100 * (1 - ratio + margin * np.array([0, -1, 1])), abs=0.15
    )
    verdicts = [claim("", errors, baseline, line)[-1] for line in (0, 5, 10)]
    assert verdicts == ["reproduced", "undecided", "not reproduced here"]


def test_one_seed_on_the_other_side_leaves_a_claim_undecided(compared):
    errors, baseline = compared
    errors = errors * [[0.9], [1], [1.1]]
    assert paired_gain(errors, baseline).low > 0
    assert claim("", errors, baseline)[-1] == claim("", baseline, errors)[-1] == "undecided"
    assert claim("", errors, baseline[:1]) == claim("", errors[:1], baseline[:1])


def test_a_faces_nme_is_that_of_its_labelled_points_after_the_last_stage():
    assert final(np.array([[[[9, 9, np.nan], [1, 2, np.nan]]]])).tolist() == [[1.5]]


def test_a_balanced_set_has_as_many_faces_of_each_view():
    yaws = np.random.default_rng(0).normal(0, 35, 500)
    chosen = wild_sets.balanced_by_view(yaws, 1000)
    assert len(set(chosen)) == len(chosen)
    assert (
        np.histogram(np.abs(yaws[chosen]), [0, 30, 60, 999])[0].tolist() == [np.sum(np.abs(yaws) >= 60)] * 3
    )


def test_faces_are_occluded_from_four_points_and_profiles_are_neither(portrait, portrait_points):
    points, covered = np.stack([portrait_points] * 4), np.arange(68)[None] < np.array([[3], [4], [0], [9]])
    points[2:, -1] = np.nan
    faces = fa.Dataset([portrait] * 4, points, occluded=covered).faces
    assert [face.where for face in wild_sets.unoccluded(faces)] == ["face 0"]
    assert wild_sets.are_occluded(faces).tolist() == [False, True, False, False]


def test_a_highlight_stays_white_on_a_canvas(portrait_points):
    (face,) = fa.Dataset([np.full((600, 512), 200, "u1")], [portrait_points], [PORTRAIT_BOX]).faces
    pixels = face.pixels().copy()
    pixels[246:250, 250:254] = 250
    (canvas,) = face_set([dataclasses.replace(face, still=pixels)]).canvases
    assert canvas.max() == 255 and canvas.min() == np.median(canvas) < 255


def test_the_report_holds_its_plots_and_keeps_text_as_text(tmp_path):
    write_report([Section("<b>", "a & b", [["name", "error"], ["<i>", 1.234]], Figure())], tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert "<b>" not in page and "<i>" not in page and "data:image/png" in page
    assert "| <i> | 1.23 |" in (tmp_path / "tables.md").read_text()
