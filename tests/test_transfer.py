"""Transfer and fine-tuning, on copies of the portrait with a scheme that the tests make up, and on real data."""

import dataclasses
import re
import shutil

import chex
import cv2
import jax
import numpy as np
import pytest
from cartoons import cartoons
from helpers import PORTRAIT_BOX, ROOT, distance, final_error, finish, start_command, write_pts
from numpy.testing import assert_allclose

import facealign_jax as fa
from facealign_jax.core.geometry.head_pose import degrees_between, rotation_matrix
from facealign_jax.core.geometry.schemes import BIOID_20
from facealign_jax.data.faces import read_faces
from facealign_jax.transfer.fitting import _ridge_by_point, fit_geometry, source_face

START = "learned_fast"


def own_points(points):
    """The pupils, the nose, the mouth's corners, the cheeks, and a point far above the brows."""
    pupils, cheeks = points[36:48].reshape(2, 6, 2).mean(1), (points[[2, 14]] + points[[31, 35]]) / 2
    return np.array([*pupils, *points[[30, 48, 54]], *cheeks, 1.5 * points[27] - 0.5 * points[8]])


def relabelled(source, folder, label):
    shutil.copytree(source, folder)
    for index, face in enumerate(read_faces(folder, "train")):
        write_pts(face.still.path.with_suffix(".pts"), label(index, face.points))
    return folder


@pytest.fixture(scope="module")
def faces(toy_faces, tmp_path_factory):
    """Without boxes. Every face lacks a point, and face 2 has one far from its place."""

    def label(index, points):
        own = own_points(points) + np.outer(np.arange(8) == 5, [0, 15 * (index == 2)])
        return np.where(np.arange(8)[:, None] == index % 8, np.nan, own)

    return relabelled(toy_faces, tmp_path_factory.mktemp("own") / "faces", label)


@pytest.fixture(scope="module")
def workdir(faces, tmp_path_factory):
    fa.train(
        "transfer:smoke", faces, folder := tmp_path_factory.mktemp("run"), init=START, cross_validation=2
    )
    return folder


@pytest.fixture(scope="module")
def model(workdir):
    return fa.load(workdir / "model.safetensors")


def test_it_finds_the_new_points_from_any_box_and_again_from_themselves(model, portrait, portrait_points):
    boxes = PORTRAIT_BOX + np.array([[0, 0, 0, 0], [-15, -60, 15, 0], [12, 10, -8, -5]])
    for face in fa.align(portrait, model, boxes=boxes):
        assert distance(face.points, own_points(portrait_points)) < 2.5
    assert distance(fa.refine(model, portrait, face.points + 6).points, face.points) < 1.5


def test_it_keeps_its_starts_confidence_occlusion_and_pose(model, portrait, portrait_points):
    covered, (x, y) = portrait.copy(), portrait_points[54].astype(int)
    covered[y - 35 : y + 45, x - 22 : x + 60] = portrait[500:580, 200:282]
    for image in (portrait, covered):
        (own,), (start,) = (fa.align(image, each, boxes=[PORTRAIT_BOX]) for each in (model, START))
        assert own.confidence == pytest.approx(start.confidence, abs=0.01)
        assert degrees_between(own.pose, start.pose) < 5
        assert_allclose(own.occlusion[2:5], start.occlusion[[30, 48, 54]], atol=0.1)
    assert own.occlusion[4] > 0.5 > own.occlusion[0]
    assert fa.align(np.zeros_like(portrait), model, boxes=[PORTRAIT_BOX])[0].confidence < 0.1


def test_it_names_its_eyes_nose_and_mouth_and_pairs_its_points(model, portrait):
    scheme = model.scheme
    assert (scheme.eyes, scheme.nose_tip, scheme.mouth_corners) == (((0,), (1,)), (2,), (3, 4))
    assert scheme.mirror == (1, 0, 2, 4, 3, 6, 5, 7)


def test_its_run_is_cross_validated_and_belongs_to_its_start(model, workdir, faces):
    log = (workdir / "train.log").read_text()
    assert "the model has all 23 faces" in log and "inherits the terms of its initial model" in log
    assert final_error(workdir) < 2.5 and fa.evaluate(model, faces)["nme"] < 2.5
    with pytest.raises(fa.InputError, match=r"data\.init was"):
        fa.train("transfer:smoke", faces, workdir, init="sdm", cross_validation=2)


def test_inspect_shows_the_pairs_and_puts_the_mislabelled_face_first(faces, cli, tmp_path):
    status, out, _ = cli("inspect", faces, "--sheet", tmp_path / "sheet.png", "--model", START)
    assert status == 0 and "counted from 0: 0-1 3-4 5-6\n" in out and "23 faces with missing points" in out
    first, pixels = re.search(r"has 1:\n  (\S+): [\d.]+; point 5 is (\d+) px", out).groups()
    assert first == read_faces(faces, "train")[2].where and int(pixels) == pytest.approx(15, abs=2)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({}, "--init default, or a --config"),
        ({"init": "detector"}, "a face detector"),
        ({"init": "nowhere"}, "neither a model file"),
        ({"config": "sdm", "init": "sdm"}, "leave out the config"),
        ({"config": "learned", "init": START}, "other landmarks than the data"),
        ({"config": fa.load_config("transfer", {"stages.feature": "learned"})}, "can't be learned"),
        ({"init": START, "cross_validation": 1}, "2 trials or more"),
        ({"init": START}, "finds a face at the labels of only 0"),
    ],
)
def test_a_start_that_cant_be_used_says_why_and_claims_no_workdir(arguments, cause, tmp_path):
    images, points, boxes = cartoons(4)
    with pytest.raises(fa.InputError, match=cause):
        fa.train(
            data=fa.Dataset(np.full_like(images, 90), points, boxes),
            workdir=tmp_path / "run",
            **arguments,
        )
    assert not (tmp_path / "run").exists()


def test_a_map_that_saw_only_frontal_faces_follows_a_turned_head():
    start, rng = fa.load(START), np.random.default_rng(0)
    face = source_face(start.mean_shape, start.mean_face_3d)
    sources = face[:, :2] + rng.normal(0, 0.004, (20, 68, 2))
    labels = np.stack([own_points(shape)[:5] for shape in sources])
    head = fit_geometry(face, labels[0], sources, labels, np.ones(20), 1e-3).head
    turned = 100 * face @ rotation_matrix([55, 15, 20])[:2].T
    assert distance(head.forward(turned), own_points(turned)[:5]) < 1
    assert distance(head.backward(own_points(turned)[:5]), turned) < 10


def test_a_map_that_saw_only_profiles_holds_from_the_front():
    start, rng, kept = fa.load(START), np.random.default_rng(0), [36, 45, 30, 48, 54]
    face, yaws = (
        source_face(start.mean_shape, start.mean_face_3d),
        rng.uniform(60, 85, 20) * np.resize([1, -1], 20),
    )
    sources = np.stack([face @ rotation_matrix([yaw, 0, 0])[:2].T for yaw in yaws])
    labels = sources[:, kept] + rng.normal(0, 0.01, (20, 5, 2))
    labels[np.outer(yaws, face[kept, 0]) > 5] = np.nan
    head = fit_geometry(face, face[kept, :2], sources, labels, np.ones(20), 1e-3).head
    assert distance(head.forward.upright(face[:, :2]) + head.correction(face[:, :2]), face[kept, :2]) < 0.01


@pytest.mark.slow
def test_a_transfer_from_profiles_is_nearly_as_good_as_its_start_on_frontal_faces(shared):
    faces, kept = read_faces(shared / "aflw2000/validation", "train"), [36, 45, 30, 48, 54]
    profiles, frontal = ([face for face in faces if face.subset == view] for view in ("profile", "frontal"))
    chosen = [dataclasses.replace(face, points=face.points[kept]) for face in profiles[:20]]
    model = fa.train(data=as_dataset(chosen), init="default", cross_validation=0)

    def error(model, points):
        found = fa.align_many([face.still for face in frontal], model, boxes=[[face.box] for face in frontal])
        return np.nanmean(
            [
                np.hypot(*(own.points[points] - face.points[kept]).T)
                for (own,), face in zip(found, frontal, strict=True)
            ]
        )

    assert model.scheme.mirror == (1, 0, 2, 4, 3) and error(model, slice(None)) < 1.2 * error("default", kept)


def test_closed_lips_open_the_right_way():
    start = fa.load(START)
    face = source_face(start.mean_shape, start.mean_face_3d)
    closed, opened = face[:, :2].copy(), face[:, :2].copy()
    closed[[62, 66]] = closed[[62, 66]].mean(0)
    opened[[*range(55, 60), 65, 66, 67], 1] += 0.1
    labels = closed[[36, 45, 62, 66]]
    head = fit_geometry(face, labels, np.stack([closed] * 4), np.stack([labels] * 4), np.ones(4), 1e-3).head
    assert_allclose(head.forward(opened)[2:], opened[[62, 66]], atol=0.02)


def test_each_points_ridge_is_the_least_squares_solution():
    rng = np.random.default_rng(0)
    inputs, outputs = rng.normal(size=(9, 4, 2)), rng.normal(size=(9, 3, 2))
    weights, penalties = rng.random((9, 3)) * (rng.random((9, 3)) > 0.2), rng.random((3, 4))
    slopes, intercepts = _ridge_by_point(inputs, outputs, weights, penalties)
    for point in range(3):
        roots = np.sqrt(weights[:, point] / weights[:, point].sum()).repeat(2)
        rows = roots[:, None] * np.c_[inputs.mT.reshape(18, 4), np.tile(np.eye(2), (9, 1))]
        rows = np.r_[rows, np.sqrt(penalties[point])[:, None] * np.eye(4, 6)]
        solution = np.linalg.lstsq(rows, np.r_[roots * outputs[:, point].ravel(), np.zeros(4)], rcond=None)[0]
        assert_allclose(np.r_[slopes[point], intercepts[point]], solution, atol=1e-8)


@pytest.mark.slow
def test_it_works_under_vmap_and_grad_and_in_the_tracker(model, scene):
    found = fa.detect_and_predict(model, fa.load("detector"), scene, max_faces=2)
    assert (found.confidence > 0).tolist() == [True, False]
    gradient = jax.grad(lambda own: fa.predict(own, scene, PORTRAIT_BOX / 2).points.sum())(model)
    chex.assert_tree_all_finite(gradient)
    tracker = fa.Tracker(model)
    for shift in range(0, 24, 3):
        (face,) = tracker(np.roll(scene, shift, axis=1))
        assert face.track == 0 and distance(face.points, found.points[0] + np.array([[shift, 0]])) < 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("start", "kept", "count"),
    [
        ("sdm", range(68), 23),
        (START, [48, 51, 54, 57], 23),
        (START, range(36, 42), 23),
        (START, [36, 45, 8], 3),
    ],
    ids=["the same scheme", "a mouth", "one eye", "three faces"],
)
def test_it_learns_a_shift_of_any_part_of_the_face(start, kept, count, toy_faces, portrait, portrait_points):
    chosen = read_faces(toy_faces, "train")[:count]
    labels = [face.points[list(kept)] + [0, 2] for face in chosen]
    model = fa.train(
        data=fa.Dataset([face.still.path for face in chosen], labels), init=start, cross_validation=2
    )
    assert distance(fa.align(portrait, model)[0].points, portrait_points[list(kept)] + [0, 4]) < 2
    assert bool(model.scheme.mirror) == (len(kept) != 6)


@pytest.mark.slow
def test_a_transferred_model_is_a_start_too_even_for_faces_on_their_side(
    model, toy_faces, portrait, portrait_points, tmp_path
):
    chosen = read_faces(toy_faces, "train")
    images = [cv2.rotate(face.pixels(), cv2.ROTATE_90_CLOCKWISE) for face in chosen]
    labels = [own_points(face.points)[:5] @ [[0, 1], [-1, 0]] + [199, 0] for face in chosen]
    fa.save(
        fa.train("transfer:smoke", fa.Dataset(images, labels), init=model), tmp_path / "twice.safetensors"
    )
    (face,) = fa.align(portrait, tmp_path / "twice.safetensors")
    assert distance(face.points, own_points(portrait_points)[:5]) < 2.5


@pytest.mark.slow
def test_the_command_gives_the_same_model_on_one_device_and_on_four(faces, tmp_path):
    arguments = ("train", "--init", START, "--data", faces, "--config.data.copies=4", "--cross_validation=2")
    for devices in (1, 4):
        finish(start_command(*arguments, "--workdir", tmp_path / str(devices), devices=devices))
    assert final_error(tmp_path / "4") == pytest.approx(final_error(tmp_path / "1"), rel=0.01)


@pytest.mark.slow
def test_descent_goes_on_from_a_learned_model(toy_faces, portrait, portrait_points, tmp_path):
    folder = relabelled(toy_faces, tmp_path / "faces", lambda _, points: points + np.array([0, 3]))
    config = fa.load_config("learned:smoke", {"updates": 60})
    model = fa.train(config, folder, tmp_path / "run", init=START, cross_validation=0)
    assert model.config["stages"] == fa.load(START).config["stages"]
    (face,) = fa.align(portrait, model, boxes=[PORTRAIT_BOX])
    assert distance(face.points, portrait_points + np.array([0, 6])) < 3
    turned = 100 * np.asarray(fa.load(START).mean_face_3d) @ rotation_matrix([55, 0, 0])[:2].T
    assert_allclose(fa.head_pose(model, turned), fa.head_pose(fa.load(START), turned), atol=0.1)
    assert fa.head_pose(model, turned)[0] > 40
    again = fa.train(tmp_path / "run/config.json", folder, tmp_path / "run", init=START, cross_validation=0)
    chex.assert_trees_all_close(again, model)


def documented(row):
    return float(re.search(rf"\| {row}.*?\| ([\d.]+) \|", (ROOT / "docs/results.md").read_text())[1])


def as_dataset(faces):
    return fa.Dataset([face.still.path for face in faces], [face.points for face in faces])


@pytest.mark.slow
def test_inspect_says_that_a_transfer_finds_londons_eyes(shared, cli, tmp_path):
    _, out, _ = cli("inspect", shared / "london/train", "--sheet", tmp_path / "sheet.png")
    assert "training will mirror, and divide by the face size" in out
    assert "with --init, it will mirror, and divide by the inter-pupil distance" in out


@pytest.mark.slow
def test_london_from_twenty_faces(shared, tmp_path):
    arguments = ("--init", "default", "--data", shared / "london/train", "--workdir", tmp_path)
    finish(start_command("train", *arguments, optimised=True))
    nme = fa.evaluate(tmp_path / "model.safetensors", shared / "london/test")["nme_inter_pupil"]
    assert nme <= 3.9 and nme == pytest.approx(documented("London"), rel=0.01)

    faces = read_faces(shared / "london/train", "train")
    gaps = np.random.default_rng(0).random((20, 189, 1)) < 0.2
    gapped = [
        dataclasses.replace(f, points=np.where(gap, np.nan, f.points))
        for f, gap in zip(faces, gaps, strict=True)
    ]
    model = fa.train(data=as_dataset(gapped), init="default")
    assert fa.evaluate(model, shared / "london/test")["nme_inter_pupil"] <= 1.05 * nme


@pytest.mark.slow
def test_bioid_from_twenty_frames(shared):
    frames = sorted(read_faces(shared / "bioid", "train"), key=lambda face: face.name)
    frames = [dataclasses.replace(face, points=face.points[list(BIOID_20.inner)]) for face in frames]
    model = fa.train(data=as_dataset(frames[:1000:50]), init="default")
    nme = fa.evaluate(model, as_dataset(frames[1000:]))["nme_inter_pupil"]
    assert nme <= 2.7 and nme == pytest.approx(documented("BioID"), rel=0.01)
