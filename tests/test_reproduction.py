import dataclasses
import re

import numpy as np
import pytest
from helpers import PORTRAIT_BOX, ROOT
from matplotlib.figure import Figure

import facealign_jax as fa
from facealign_jax.data.faces import read_faces
from facealign_jax.evaluation import cfss_paper, lab, srd_paper
from facealign_jax.evaluation.lab import face_set
from facealign_jax.evaluation.report import Section, claim_row, final, paired_gain, write_report
from facealign_jax.evaluation.srd_paper import are_occluded, balanced_by_view, unoccluded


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
    verdicts = [claim_row("", errors, baseline, line)[-1] for line in (0, 5, 10)]
    assert verdicts == ["reproduced", "undecided", "not reproduced here"]


def test_one_seed_on_the_other_side_leaves_a_claim_undecided(compared):
    errors, baseline = compared
    errors = errors * [[0.9], [1], [1.1]]
    assert paired_gain(errors, baseline).low > 0
    assert claim_row("", errors, baseline)[-1] == claim_row("", baseline, errors)[-1] == "undecided"
    assert claim_row("", errors, baseline[:1]) == claim_row("", errors[:1], baseline[:1])


def test_a_faces_nme_is_that_of_its_labelled_points_after_the_last_stage():
    assert final(np.array([[[[9, 9, np.nan], [1, 2, np.nan]]]])).tolist() == [[1.5]]


def test_a_balanced_set_has_as_many_faces_of_each_view():
    yaws = np.random.default_rng(0).normal(0, 35, 500)
    chosen = balanced_by_view(yaws, 1000)
    assert len(set(chosen)) == len(chosen)
    assert (
        np.histogram(np.abs(yaws[chosen]), [0, 30, 60, 999])[0].tolist() == [np.sum(np.abs(yaws) >= 60)] * 3
    )


def test_faces_are_occluded_from_four_points_and_profiles_are_neither(portrait, portrait_points):
    points, covered = np.stack([portrait_points] * 4), np.arange(68)[None] < np.array([[3], [4], [0], [9]])
    points[2:, -1] = np.nan
    faces = fa.Dataset([portrait] * 4, points, occluded=covered).faces
    assert [face.where for face in unoccluded(faces)] == ["face 0"]
    assert are_occluded(faces).tolist() == [False, True, False, False]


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


@pytest.fixture
def shrunken(monkeypatch):
    """Every experiment has three small stages and few faces, and every data set a share of its faces."""

    def small_config(name, overrides=None):
        config = fa.load_config(name, overrides)
        config.stages.update({key: values[:3] for key, values in config.stages.items()})
        components = 4 if name.endswith(":paper") else 12  # the others have BioID's 20 points, and not 68
        config.stages.update(face_px=(40,), cell_px=(6,), components=(components,))
        # A regression needs more samples than features. Each of CFSS's candidates is one.
        faces, copies = (60, 2) if config.method == "cfss" else (300, 5)
        config.data.update(max_faces=faces, copies=copies, validation_copies=1, validation_share=0.1)
        config.update({key: min(config[key], 2) for key in ("rounds", "shape_passes") if key in config})
        config.batch_size = 32
        return config

    for module in (lab, cfss_paper):
        monkeypatch.setattr(module, "load_config", small_config)
    for module in (lab, srd_paper):
        monkeypatch.setattr(module, "read_faces", lambda *arguments: read_faces(*arguments)[::8])
    monkeypatch.setattr(srd_paper, "_TRAINING_FRAMES", 125)


@pytest.mark.slow
def test_a_shrunken_reproduction_writes_every_table_and_resumes(shrunken, shared, cli, tmp_path):
    command = ("reproduce", "--data", shared / "300w", "--workdir", tmp_path, "--seeds", 1)
    assert cli(*command)[0] == 0
    tables, documented = (
        path.read_text() for path in (tmp_path / "tables.md", ROOT / "docs/reproduction.md")
    )
    assert re.findall("^### .*", tables, re.M) == re.findall("^### .*", documented, re.M)
    # The mean shape in the authors' boxes has an NME of over 20.
    errors = re.findall(r"^\| (?:SDM|O?SRD) \|.*\| ([\d.]+) \|$", tables, re.M)
    assert len(errors) == 3 and max(map(float, errors)) < 16
    assert (tmp_path / "report.html").read_text().count("data:image/png") == 5
    status, _, notices = cli(*command)
    assert status == 0 and not any(line.startswith("training ") for line in notices)


@pytest.mark.slow
def test_a_shrunken_reproduction_on_bioid(shrunken, shared, cli, tmp_path):
    assert cli("reproduce", "--data", shared / "bioid", "--workdir", tmp_path, "--only", "bioid")[0] == 0
    errors = re.findall(r"^\| (?:cfss|o?srd) \| ([\d.]+) ", (tmp_path / "tables.md").read_text(), re.M)
    assert len(errors) == 3 and max(map(float, errors)) < 10
