import numpy as np
import pytest
from matplotlib.figure import Figure

from facealign_jax.reproduction.comparisons import claim, paired_gain
from facealign_jax.reproduction.face_sets import balanced_by_view, yaw_bins
from facealign_jax.reproduction.report import Section, write_report


def test_the_interval_is_near_that_of_the_delta_method():
    rng = np.random.default_rng(0)
    baseline = rng.gamma(2, 3, 300)
    errors = baseline * rng.normal(0.95, 0.1, 300)
    ratio = errors.mean() / baseline.mean()
    margin = 1.96 * np.std(errors - ratio * baseline) / baseline.mean() / 300**0.5
    assert paired_gain(errors, baseline) == pytest.approx(
        100 * (1 - ratio + margin * np.array([0, -1, 1])), abs=0.15
    )
    assert [claim("", errors, baseline, line)[-1] for line in (0, 5, 10)] == [
        "held",
        "not shown",
        "did not hold",
    ]


def test_a_balanced_set_has_as_many_faces_of_each_view():
    yaws = np.random.default_rng(0).normal(0, 8, 500)
    chosen = balanced_by_view(yaws, 1000)
    assert len(set(chosen)) == len(chosen)
    assert np.bincount(yaw_bins(yaws[chosen])).tolist() == [np.sum(np.abs(yaws) >= 13)] * 4


def test_the_report_holds_its_plots_and_keeps_text_as_text(tmp_path):
    write_report([Section("<b>", "a & b", [["name", "error"], ["<i>", 1.234]], Figure())], tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert "<b>" not in page and "<i>" not in page and "data:image/png" in page
    assert "| <i> | 1.23 |" in (tmp_path / "tables.md").read_text()
