"""A tiny fit of every method and of each paper's config, and the files and workdirs of earlier formats."""

import contextlib
import copy
import functools
import json
import re
import shutil
import sys
import tempfile
import zipfile

import chex
import jax
import numpy as np
import pytest
from cartoons import cartoons, get_config, write_cartoons, write_coco, write_labelme
from helpers import ROOT, distance, enable_x64, final_error, slow_but
from numpy.testing import assert_allclose

import facealign_jax as fa
from facealign_jax.core.batching import summed
from facealign_jax.core.geometry.schemes import Scheme
from facealign_jax.core.platforms import as_accelerator
from facealign_jax.learned import calibration
from facealign_jax.model.prediction import METHODS
from facealign_jax.training import descent
from facealign_jax.training.config_files import check_config
from facealign_jax.training.corpus import Corpus
from facealign_jax.training.recipes import base, landmarks, recipe_for
from facealign_jax.training.workdir import claim

BUILT_IN = ("sdm", "srd", "osrd", "cfss", "learned")
(IMAGE,), (POINTS,), (BOX,) = cartoons(1, seed=1)
train_once = functools.partial(fa.train, cross_validation=0)


@pytest.fixture(scope="module")
def faces():
    return fa.Dataset(*cartoons(40))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_cartoons(tmp_path_factory.mktemp("cartoons") / "faces")


@pytest.fixture
def format_1(tmp_path):
    """Each method's finished workdir, with the model's prediction, as release 0.1.0 (582a22a) wrote them."""
    zipfile.ZipFile(ROOT / "tests/data/format_1.zip").extractall(tmp_path)
    return tmp_path


def error(model):
    """In pixels, on a new face. The mean shape in the box is off by about 9."""
    return distance(fa.predict(model, IMAGE, BOX).points, POINTS)


@pytest.mark.parametrize("method", BUILT_IN)
def test_a_method_fits_with_folds_or_polish_and_saves_whole(method, folder, tmp_path):
    model = train_once(get_config(method), folder, tmp_path)
    assert error(model) < 4.5 and isinstance(model.aligner, METHODS[method])
    chex.assert_trees_all_close(fa.load(tmp_path / "model.safetensors"), model)
    chex.assert_trees_all_close(train_once(get_config(method), folder, tmp_path), model)
    assert "stage_2: resumed" in (tmp_path / "train.log").read_text()
    if method.endswith("srd"):
        assert re.search(
            r"stage 2, round 1: objective \d\.\d+, sparsity \d", (tmp_path / "train.log").read_text()
        )
        stage = model.aligner.stages[0]
        # An appearance atom has its own code as its strongest.
        codes = stage.coder(stage.appearance_atoms(np.eye(16, dtype="f4")))
        assert np.mean(np.argmax(codes, axis=1) == np.arange(16)) > 0.8


@pytest.mark.slow
@pytest.mark.parametrize("name", ["sdm", "srd", "osrd", "cfss", "cfss_practical"])
def test_a_papers_config_fits(name, faces, tmp_path):
    model = train_once(fa.load_config(f"{name}:paper", {"batch_size": 32}), faces, tmp_path)
    assert error(model) < 4.5
    assert jax.tree.structure(fa.load(tmp_path / "model.safetensors")) == jax.tree.structure(model)
    if name == "cfss":
        last = model.aligner.stages[-1]
        assert last.space.shapes.shape == (2 * 38, 6, 2) and last.space.mirrored
        assert last.region.prior.whitening.shape == (12, 12)
        assert [last.encoder_of(index).extractor.face_px for index in range(3)] == [72, 86, 104]


@pytest.mark.slow
def test_joint_learning_weighs_shape_and_appearance_alike_whatever_the_displacements_norm(faces):
    config = get_config("srd")
    config.learning, config.stages.displacement_norm = "joint", (30.0,)
    assert error(train_once(config, faces)) < 6


@pytest.mark.slow
def test_osrd_learns_occluders_from_a_second_set_but_not_its_labelling_style(faces):
    images, points, boxes = cartoons(150, seed=2)
    covered = np.arange(150) % 2 == 1
    for index in np.flatnonzero(covered):
        x, y = points[index, 0].astype(int)
        images[index, y - 9 : y + 9, x - 9 : x + 9] = 255 * (np.arange(18) % 6 < 3)
    labels, marks = points + np.array([0, 12]), np.outer(covered, np.arange(6) == 0)
    config = get_config("osrd")
    config.data.occlusion_set_copies, config.stages.occlusion_set_weight = 1, (0.01,)
    config.occlusion = dict(config.confidence, face_px=48, reach=1.6, components=8)
    model = train_once(config, [faces, fa.Dataset(images[:120], labels[:120], boxes[:120], marks[:120])])
    found = jax.vmap(fa.predict, (None, 0, 0))(model, images[120:], boxes[120:])
    assert abs(np.mean((found.points - points[120:])[::2, :, 1])) < 4  # at full weight, over half of the 12
    by_kind = np.asarray(found.occlusion)[:, :2].reshape(15, 2, 2).mean(0)
    assert (by_kind > 0.5).tolist() == [[False, False], [True, False]]


@pytest.mark.parametrize("method", BUILT_IN)
def test_a_users_model_of_format_1_predicts_as_it_did(method, format_1):
    expected = json.loads((format_1 / method / "prediction.json").read_text())
    found = fa.predict(fa.load(format_1 / method / "model.safetensors"), IMAGE, BOX, jax.random.key(0))
    for name, values in expected.items():
        assert values is None or np.abs(np.asarray(getattr(found, name)) - values).max() < 0.01


@pytest.mark.parametrize("method", slow_but(BUILT_IN[:-1], BUILT_IN))
@pytest.mark.long
def test_an_interrupted_workdir_of_format_1_resumes(method, folder, format_1):
    workdir = format_1 / method
    released, released_error = (
        fa.load(workdir / "model.safetensors"),
        final_error(workdir, "validation_augmented"),
    )
    for path in ("model", "checkpoints/stage_2", "checkpoints/verifier", "checkpoints/occlusion"):
        (workdir / f"{path}.safetensors").unlink(missing_ok=True)
    model = fa.train(workdir / "config.json", folder, workdir)
    assert "stage_1: resumed" in (workdir / "train.log").read_text()
    # SRD draws other first atoms now, and the learned method other negatives.
    tolerance = 0.03 if method in ("sdm", "cfss") else 0.15
    assert final_error(workdir, "validation_augmented") == pytest.approx(released_error, rel=tolerance)
    if method != "learned":
        chex.assert_trees_all_close(model.aligner.stages[0], released.aligner.stages[0])


@pytest.mark.long
def test_a_model_of_format_2_predicts_as_it_did_and_its_workdir_resumes_without_cocos_flags(tmp_path):
    zipfile.ZipFile(ROOT / "tests/data/format_2.zip").extractall(tmp_path)
    workdir, listing = tmp_path / "learned", write_coco(write_cartoons(tmp_path / "faces"))
    released = fa.load(workdir / "model.safetensors")
    found = fa.predict(released, IMAGE, BOX, jax.random.key(0))
    for name, values in json.loads((workdir / "prediction.json").read_text()).items():
        assert_allclose(getattr(found, name), values, atol=0.01)
    with pytest.raises(fa.InputError, match=r"go on with --config .*config\.json"):
        fa.train(get_config("learned"), listing, workdir)
    (workdir / "model.safetensors").unlink()
    resumed = fa.train(workdir / "config.json", listing, workdir)
    chex.assert_trees_all_equal(resumed.aligner.stages[0].steps, released.aligner.stages[0].steps)


@pytest.mark.long
def test_a_model_of_format_5_predicts_as_it_did_and_its_workdir_resumes_with_labelmes_points_unshifted(
    tmp_path,
):
    zipfile.ZipFile(ROOT / "tests/data/format_5.zip").extractall(tmp_path)
    workdir, labels = tmp_path / "sdm", write_labelme(write_cartoons(tmp_path / "faces"))
    released = fa.load(workdir / "model.safetensors")
    expected = json.loads((workdir / "prediction.json").read_text())
    assert_allclose(fa.predict(released, IMAGE, BOX).points, expected["points"], atol=0.01)
    for name in ("model", "checkpoints/stage_2", "checkpoints/verifier"):
        (workdir / f"{name}.safetensors").unlink()
    resumed = train_once(workdir / "config.json", labels, workdir)
    assert "stage_1: resumed" in (workdir / "train.log").read_text()
    assert_allclose(fa.predict(resumed, IMAGE, BOX).points, expected["points"], atol=0.2)


@pytest.mark.slow
@pytest.mark.parametrize(("version", "method"), [(3, "sdm"), (3, "learned"), (4, "cfss"), (4, "osrd")])
def test_a_model_of_format_3_or_4_predicts_as_it_did_and_its_workdir_resumes(version, method, tmp_path):
    """Releases 0.4.0 (b80dff2) and 0.6.0 (113a877) wrote them."""
    zipfile.ZipFile(ROOT / f"tests/data/format_{version}.zip").extractall(tmp_path)
    workdir, listing = tmp_path / method, write_coco(write_cartoons(tmp_path / "faces"))
    released, released_error = fa.load(workdir / "model.safetensors"), final_error(workdir)
    found = fa.predict(released, IMAGE, BOX, jax.random.key(0))
    for name, values in json.loads((workdir / "prediction.json").read_text()).items():
        assert values is None or np.abs(np.asarray(getattr(found, name)) - values).max() < 0.01
    for path in ("model", "checkpoints/stage_2", "checkpoints/verifier"):
        (workdir / f"{path}.safetensors").unlink(missing_ok=True)
    resumed = fa.train(workdir / "config.json", listing, workdir)
    log = (workdir / "train.log").read_text()
    # Those releases neither cross-validated nor looked for mirror pairs.
    assert "stage_1: resumed" in log and "32 training and 8 validation" in log and not resumed.scheme.mirror
    # A descent grows differences in rounding.
    assert final_error(workdir) == pytest.approx(released_error, rel=0.15 if method == "learned" else 0.03)
    if method != "learned":
        chex.assert_trees_all_close(resumed.aligner.stages[0], released.aligner.stages[0])


def test_a_config_that_leaves_options_out_is_the_same_run_as_one_that_turns_them_off(tmp_path):
    stated = fa.load_config("sdm:smoke")
    short = copy.deepcopy(stated).unlock()
    del short.stages.rank, short.augment.cuts, short.confidence.described
    assert check_config(short) == stated != short
    for config in (short, stated):
        with claim(tmp_path, config, {}):
            pass
    with (
        pytest.raises(fa.InputError, match=r"augment\.cuts was 0\.0 and is now 0\.5"),
        claim(tmp_path, fa.load_config("sdm:smoke", {"augment.cuts": 0.5}), {}),
    ):
        pass


@pytest.mark.long
def test_a_workdir_of_format_1_still_leaves_out_faces_with_missing_points(folder, format_1):
    more = shutil.copytree(folder, format_1 / "faces")
    shutil.copy(more / "0.bmp", more / "40.bmp")
    lines = (more / "0.pts").read_text().splitlines()
    (more / "40.pts").write_text("\n".join([*lines[:3], "nan nan", *lines[4:]]))
    with (more / "boxes.csv").open("a") as file:
        file.write("40.bmp,50,55,110,135\n")
    chex.assert_trees_all_close(
        fa.train(get_config("sdm"), more, format_1 / "sdm").aligner,
        fa.load(format_1 / "sdm/model.safetensors").aligner,
    )
    assert "verifier: resumed" in (format_1 / "sdm/train.log").read_text()


@pytest.mark.parametrize("method", slow_but(["sdm"], ["sdm", "osrd"]))
@pytest.mark.long
def test_samples_on_the_devices_and_on_disk_give_the_same_model(method, faces):
    resident, streamed = (
        train_once(get_config(method), faces, device_memory=megabytes) for megabytes in (1000, 0)
    )
    chex.assert_trees_all_equal(resident, streamed)


@pytest.mark.parametrize(
    ("method", "function"), [("srd", "four_steps"), ("osrd", "seven_steps"), ("cfss", "fit_stage")]
)
@pytest.mark.slow
def test_training_runs_the_public_functions(method, function, faces):
    public, called = getattr(fa.cfss if method == "cfss" else fa.srd, function), set()
    sys.setprofile(lambda frame, *_: called.add(frame.f_code))
    try:
        train_once(get_config(method), faces)
    finally:
        sys.setprofile(None)
    assert public.__code__ in called


@pytest.mark.long
def test_several_sets_with_missing_and_covered_points_mix(folder, tmp_path, monkeypatch):
    images, points, boxes = cartoons(60, seed=2)
    gaps = points.copy()
    gaps[np.arange(60), np.arange(60) % 6] = np.nan
    # Padding a picture on the right and below moves no point.
    sized = [np.pad(image, (0, index)) for index, image in enumerate(images)]
    mixed = [fa.Dataset(sized, gaps, boxes, occluded=np.zeros((60, 6))), folder]
    model = train_once(get_config("sdm"), mixed, tmp_path)
    assert "80 training and 20 validation faces" in (tmp_path / "train.log").read_text()
    figures = fa.evaluate(model, fa.Dataset(images, gaps, boxes))
    found = np.stack([face.points for (face,) in fa.align_many(images, model, boxes=boxes[:, None])])
    sizes = np.sqrt((np.nanmax(gaps, 1) - np.nanmin(gaps, 1)).prod(1))
    assert_allclose(
        figures["nme"], np.mean(100 * np.nanmean(np.linalg.norm(found - gaps, axis=2), 1) / sizes), rtol=1e-4
    )
    assert figures["nme"] < 5 and figures["faces"] == 60


@pytest.mark.parametrize(("count", "cause"), [(2, "at least 3 photos"), (9, "missing in every")])
def test_data_that_cant_be_used_claims_no_workdir(count, cause, tmp_path):
    images, points, boxes = cartoons(count)
    points[:, 2] = np.nan
    with pytest.raises(fa.InputError, match=cause):
        fa.train("sdm:smoke", fa.Dataset(images, points, boxes), tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.long
def test_without_a_workdir_nothing_is_left_on_disk_and_64_bit_mode_does_no_harm(faces, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    with enable_x64():
        model = train_once(get_config("sdm"), faces, device_memory=0)
    assert error(model) < 4.5 and not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("hardware", "shapes"), [(contextlib.nullcontext, [(2, 3)] * 3), (as_accelerator, [(2, 8)])]
)
def test_the_learned_state_never_leaves_the_devices(hardware, shapes, faces, monkeypatch):
    """A CPU's guard sees only what goes to a device, but state that left would have to come back."""
    descend, seen = descent.descend, []

    def guarded(train_step, state, how, steps):
        def spy(state, how, batches):
            seen.append([batch.weight.shape for batch in batches])
            return train_step(state, how, batches)

        # The guard is this thread's, and the input arrives from others.
        with jax.transfer_guard("disallow_explicit"):
            with pytest.raises(jax.errors.JaxRuntimeError, match="Disallowed"):
                jax.device_put(np.ones(2))
            return descend(spy, state, how, steps)

    monkeypatch.setattr(descent, "descend", guarded)
    config = get_config("learned")
    del config.polish
    config.update(updates=60, batch_size=3, zooms=(1.0,))
    with hardware():
        train_once(config, faces)
    assert seen == [shapes] * 60


@pytest.mark.parametrize("method", slow_but(["sdm"], BUILT_IN))
@pytest.mark.long
def test_every_method_learns_from_faces_that_all_lack_a_point(method, tmp_path):
    images, points, boxes = cartoons(40)
    points[np.arange(40), np.arange(40) % 6] = np.nan
    model = train_once(get_config(method), fa.Dataset(images, points, boxes), tmp_path)
    assert "32 training and 8 validation faces" in (tmp_path / "train.log").read_text()
    assert error(model) < 4.5 and model.scheme.mirror == (1, 0, 2, 4, 3, 5)


@pytest.mark.parametrize(
    "method", ["sdm", *(pytest.param(name, marks=pytest.mark.slow) for name in BUILT_IN[1:])]
)
@pytest.mark.long
def test_few_faces_are_cross_validated_and_then_all_trained_on(method, faces, tmp_path):
    model = fa.train(get_config(method), faces, tmp_path)
    log, folds = (
        (tmp_path / "train.log").read_text(),
        [final_error(tmp_path / f"fold_{n}") for n in (1, 2, 3)],
    )
    assert "40 training faces" in log and f"cross-validated NME is {final_error(tmp_path):.2f}" in log
    assert final_error(tmp_path) == pytest.approx(np.average(folds, weights=[14, 13, 13]), rel=1e-4)
    on_new_faces = fa.evaluate(model, fa.Dataset(*cartoons(60, seed=3)))["nme"]
    assert final_error(tmp_path) == pytest.approx(on_new_faces, rel=0.3)
    chex.assert_trees_all_close(fa.train(get_config(method), faces, tmp_path), model)


@pytest.mark.parametrize("method", ["sdm", pytest.param("learned", marks=pytest.mark.slow)])
@pytest.mark.long
def test_after_cross_validation_the_confidence_is_that_of_faces_that_were_held_out(method, monkeypatch):
    images, points, boxes = cartoons(12)
    module, calibrated_on = landmarks if method == "sdm" else calibration, []
    calibrate, total = module.calibrate, summed(lambda scored: (scored.weight.sum(), scored.evidence.sum()))
    monkeypatch.setattr(
        module, "calibrate", lambda layer, scored: calibrated_on.append(scored) or calibrate(layer, scored)
    )
    config, fits = get_config(method).unlock(), []
    fit_once = recipe_for(config).fit_once
    monkeypatch.setattr(recipe_for(config), "fit_once", lambda fit: fits.append(fit_once(fit)) or fits[-1])
    if method == "learned":
        del config.polish
    fa.train(config, fa.Dataset(images, points, boxes))
    by_fold = [total(scored["verifier" if method == "sdm" else "confidence"]) for _, scored in fits[:-1]]
    assert len(by_fold) == 3
    assert_allclose(total(calibrated_on[-1]), np.sum(by_fold, axis=0), rtol=1e-3)


def test_each_photo_is_held_out_once_and_whole():
    images, points, boxes = cartoons(7)
    faces = fa.Dataset([*images, *images], [*points, *points + 1], [*boxes, *boxes]).faces
    whole, folds = Corpus(faces, Scheme(6), [], None, [], trials=3).divide(get_config("sdm"))
    assert len(whole.training) == 14
    assert sorted(face.where for fold in folds for face in fold.validation) == sorted(f.where for f in faces)
    for training, validation, _ in folds:
        assert len(training + validation) == 14
        assert not {face.photo for face in training} & {face.photo for face in validation}


@pytest.mark.long
def test_a_fit_releases_the_programs_that_have_piled_up_and_leaves_a_few_alone(faces, monkeypatch):
    traces = []
    users = jax.jit(lambda x: traces.append(x) or x + 1)
    for most, expected in ((10**6, 1), (0, 2)):
        monkeypatch.setattr(base, "_MOST_PROGRAMS", most)
        users(1)
        train_once(get_config("sdm"), faces)
        assert users(1) == 2 and len(traces) == expected
