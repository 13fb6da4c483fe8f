"""The bundled models and the smoke configs on 300-W, by the independent scorer."""

import json
import re
import subprocess
import sys

import cv2
import jax
import numpy as np
import pytest
import sklearn.datasets
import sklearn.metrics
from helpers import PORTRAIT_BOX, ROOT, SHARED, distance, finish, slow_but, start_command

import facealign_jax as fa
from facealign_jax.core.geometry.metrics import point_errors
from facealign_jax.core.geometry.schemes import IBUG_68
from facealign_jax.data.faces import read_faces
from facealign_jax.data.images import read_image
from facealign_jax.data.pixels import to_grey
from facealign_jax.data.tables import read_table
from facealign_jax.evaluation.lab import CANVAS_BOX, face_set
from facealign_jax.model.files import bundled_names

LEARNED = ["learned", "learned_fast"]


def documented(name, first_column="Common"):
    """The model's row in a table of the results."""
    header, _, *lines = re.search(
        rf"\| Model \| {first_column}.*?\n\n", (ROOT / "docs/results.md").read_text(), re.DOTALL
    )[0].splitlines()
    row = next(line for line in lines if line.startswith(f"| `{name}` |"))
    cells = zip(header.split("|")[2:], re.sub("[%°]", "", row).split("|")[2:], strict=True)
    return {column.strip(): float(cell) for column, cell in cells if cell.strip() not in ("", "None")}


def scores(model, folder, boxes, tmp_path, scorer="score.py"):
    header, *lines = (folder / boxes).read_text().splitlines()
    test_lines = [
        f"{folder}/{line}" for line in lines if "trainset" not in line and not line.startswith("afw")
    ]
    (tmp_path / "boxes.csv").write_text("\n".join([header, *test_lines]))
    out = tmp_path / "faces.jsonl"
    finish(
        start_command(
            "predict", "--model", model, "--boxes", tmp_path / "boxes.csv", "--out", out, optimised=True
        )
    )
    return json.loads(subprocess.check_output([sys.executable, SHARED.parent / scorer, out, folder]))


@pytest.mark.parametrize("name", slow_but([*LEARNED, "sdm"], bundled_names()))
@pytest.mark.long
def test_the_nme_is_within_a_percent_of_the_documented_one(name, shared, tmp_path):
    figures = scores(name, shared / "300w", "boxes.csv", tmp_path)
    for subset in ("Common", "Challenging", "Full"):
        assert figures[subset.lower()] == pytest.approx(documented(name)[subset], rel=0.01)


@pytest.mark.slow
def test_the_enhanced_cfss_passes_the_published_figures_and_takes_yunets_boxes(shared, tmp_path):
    theirs, yunet = (
        scores("cfss", shared / "300w", f"{kind}_boxes.csv", tmp_path) for kind in ("cfss", "yunet")
    )
    assert theirs["common"] <= 4.73 and theirs["challenging"] <= 9.98 and theirs["full"] <= 5.76
    assert yunet["full"] == pytest.approx(documented("cfss")["YuNet's boxes"], rel=0.01)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "row"),
    [
        ("sdm", "SDM"),
        ("srd", "SRD"),
        ("osrd", "OSRD"),
        ("cfss", "CFSS"),
        ("cfss_practical", "CFSS-Practical"),
    ],
)
def test_a_papers_config_gives_its_documented_figure(name, row, shared, tmp_path):
    """That is the mean of three seeds, from which one differs by about 1%."""
    arguments = ("--config", f"{name}:paper", "--data", shared / "300w", "--workdir", tmp_path)
    finish(start_command("train", *arguments, "--nocheck_labels", optimised=True), timeout=1500)
    figure = re.search(
        rf"^\| {row} \|.*\| ([\d.]+)[^|]*\|$", (ROOT / "docs/reproduction.md").read_text(), re.M
    )[1]
    found = scores(tmp_path / "model.safetensors", shared / "300w", "cfss_boxes.csv", tmp_path)["full"]
    print(name, found, figure)
    assert found == pytest.approx(float(figure), rel=0.025)


@pytest.mark.slow
def test_osrd_beats_srd_under_real_occluders_and_both_use_few_atoms(shared):
    table = read_table(shared / "300w/really_occluded.csv")
    listed, errors = set(map(table.image_name, table.rows)), {}
    faces = read_faces(shared / "300w", "test")
    occluded, regular = face_set([face for face in faces if face.name in listed]), face_set(faces[::14][:49])
    trace = jax.jit(jax.vmap(fa.trace, (None, 0, None)))
    for name in ("srd", "osrd"):
        model = fa.load(name)
        shapes = trace(model, occluded.canvases, CANVAS_BOX)[-1]["shape"]
        errors[name] = point_errors(shapes, occluded.truth, IBUG_68, "inter-pupil distance").mean()
        assert (
            max(np.mean(stage["codes"] != 0) for stage in trace(model, regular.canvases, CANVAS_BOX)) <= 0.4
        )
    assert len(shapes) == 49 and errors["osrd"] < errors["srd"]


@pytest.mark.parametrize("name", ["osrd", "learned", "learned_fast"])
@pytest.mark.long
def test_occluded_faces(name, shared, tmp_path):
    figures, expected = scores(name, shared / "occluded", "boxes.csv", tmp_path), documented(name)
    assert figures["full"] == pytest.approx(expected["Pasted occluders"], rel=0.01)
    assert figures["occlusion_recall_at_80_precision"] == pytest.approx(
        expected["Pasted points found"], abs=1
    )


@pytest.mark.parametrize("name", slow_but(LEARNED, [*LEARNED, "osrd"]))
@pytest.mark.long
def test_profiles_real_occlusion_and_pose_are_as_documented_and_as_evaluate_says(name, shared, tmp_path):
    folder = shared / "aflw2000/test"
    theirs, ours = scores(name, folder, "boxes.csv", tmp_path, "score_wild.py"), fa.evaluate(name, folder)
    expected = documented(name, "NME")
    for column, their_name, our_name in [
        ("NME", "nme", "nme"),
        ("Pose error", "pose_degrees", "pose_degrees"),
        ("Covered points found", "covered_recall_at_80_precision", "covered_recall"),
        ("Far side flagged", "turned_away_flagged_%", "far_side_flagged"),
        ("Good and trusted", "good_and_trusted_%", "good_and_trusted"),
    ]:
        # One far-side point is 0.045%, which is more than a hundredth of the few that `osrd` flags.
        slack = 0.1 if column == "Far side flagged" else 0
        assert ours[our_name] == pytest.approx(theirs[their_name], rel=0.01, abs=slack)
        assert expected[column] == pytest.approx(theirs[their_name], rel=0.015, abs=slack)
    assert ours["faces"] == 550 and expected["Profile"] == pytest.approx(theirs["profile"], rel=0.01)


@pytest.mark.parametrize("name", LEARNED)
def test_a_turned_face_is_not_trusted(name, portrait):
    square = portrait[:484, 22:506]
    for turns in range(4):
        (face,) = fa.align(np.rot90(square, turns), name, boxes=[(150, 150, 334, 334)])
        assert (face.confidence > 0.5) == (turns == 0)


@pytest.mark.parametrize("name", LEARNED)
def test_a_face_that_the_frame_cuts_is_trusted_and_its_lost_points_are_flagged(name, portrait):
    (whole,), photo = fa.align(portrait, name, boxes=[PORTRAIT_BOX]), portrait[:, :320]
    for face in (
        *fa.align(photo, name, boxes=[PORTRAIT_BOX]),
        fa.predict(fa.load(name), photo, PORTRAIT_BOX),
    ):
        points, occlusion = np.asarray(face.points), np.asarray(face.occlusion)
        lost = points[:, 0] > 319.5
        assert lost.sum() > 4 and np.all(occlusion[lost] == 1) and occlusion[28:36].max() < 0.5
        assert face.confidence > 0.5 and distance(points, whole.points) < 5


@pytest.mark.slow
@pytest.mark.parametrize("name", bundled_names())
def test_a_smoke_config_learns(name, shared, tmp_path):
    arguments = ("--config", f"{name}:smoke", "--data", shared / "300w", "--workdir", tmp_path)
    finish(start_command("train", *arguments, optimised=True))
    assert scores(tmp_path / "model.safetensors", shared / "300w", "boxes.csv", tmp_path)["full"] < 18


@pytest.mark.long
def test_the_default_models_confidence_can_be_trusted(shared):
    faces = read_faces(shared / "300w", "test")
    results = fa.align_many([face.still.path for face in faces], boxes=[[face.box] for face in faces])
    points, confidence = map(
        np.array, zip(*((face.points, face.confidence) for (face,) in results), strict=True)
    )
    truth = np.stack([face.points for face in faces])
    failed = point_errors(points, truth, IBUG_68, "outer eye corner distance").mean(1) > 8
    by_pupils = point_errors(points, truth, IBUG_68, "inter-pupil distance").mean(1)
    for bound, share in documented("learned", "3 ").items():
        assert 100 * np.mean(by_pupils <= float(bound)) == pytest.approx(share, abs=0.5)
    expected = documented("learned", "Failures")["AUROC for them"]
    assert sklearn.metrics.roc_auc_score(failed, -confidence) == pytest.approx(expected, abs=0.02)
    assert np.mean(confidence[[face.subset == "common" for face in faces]] > 0.5) >= 0.98

    patches = face_free_patches(shared, 300)
    results = fa.align_many(patches, boxes=[[(40, 40, 136, 136)]] * len(patches))
    assert np.mean([face.confidence < 0.5 for (face,) in results]) >= 0.99


def face_free_patches(shared, count):
    """From two landscape photos, and from the office walls beside BioID's faces. Training sees neither."""
    rng, patches = np.random.default_rng(0), []
    scenes = [to_grey(image) for image in sklearn.datasets.load_sample_images().images]
    for index, face in enumerate(read_faces(shared / "bioid", "test")[:: 1520 // count][:count]):
        image = (
            scenes[index // 2 % 2] if index % 2 else read_image(face.still.path)[:, : int(face.box[0]) - 20]
        )
        side = int(min(image.shape) * rng.uniform(0.3, 1))
        top, left = (rng.integers(length - side + 1) for length in image.shape)
        patches.append(cv2.resize(image[top : top + side, left : left + side], (176, 176)))
    return patches


@pytest.mark.parametrize("name", LEARNED)
@pytest.mark.parametrize("damage", ["roll 45", "roll -45", "small", "jpeg", "dark"])
def test_the_learned_models_take_what_users_bring(name, damage, portrait):
    (clean,) = fa.align(portrait, name, boxes=[PORTRAIT_BOX])
    angle, scale = int(damage[5:]) if damage.startswith("roll") else 0, 0.15 if damage == "small" else 1
    move = cv2.getRotationMatrix2D((260, 240), angle, scale)
    photo = cv2.warpAffine(cv2.GaussianBlur(portrait, (0, 0), 0.4 / scale), move, (512, 600))
    if damage == "jpeg":
        photo = cv2.imdecode(cv2.imencode(".jpg", photo, [cv2.IMWRITE_JPEG_QUALITY, 8])[1], cv2.IMREAD_COLOR)
    if damage == "dark":
        photo = np.random.default_rng(0).poisson(photo / 12).astype("u1")
    expected = clean.points @ move[:, :2].T + move[:, 2]
    (face,) = fa.align(photo, name, boxes=[[*expected.min(0), *expected.max(0)]])
    assert distance(face.points, expected) / scale < 6
