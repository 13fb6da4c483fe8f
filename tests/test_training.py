"""Devices, hosts, kills and workdirs, on a small data set that the tests make."""

import dataclasses
import json
import logging
import shutil
import signal
import socket
import subprocess
import sys
import time

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from facealign_jax.configs import named_configs
from helpers import final_error, finish, sharing_programs, slow_but, start_command, write_pts
from numpy.testing import assert_allclose

import facealign_jax as fa
from facealign_jax.cascade.samples import first_copies
from facealign_jax.core.batching import Store, as_rows, summed
from facealign_jax.core.config_keys import flat_config
from facealign_jax.core.geometry.schemes import IBUG_68
from facealign_jax.data.faces import read_faces
from facealign_jax.model.prediction import METHODS
from facealign_jax.training.augment import Augmentation, augment
from facealign_jax.training.config_files import check_config, load_config
from facealign_jax.training.corpus import split_by_photo
from facealign_jax.training.crop_cache import CropCache
from facealign_jax.training.run import train
from facealign_jax.training.sampling import Sampler

EVERY_METHOD = slow_but([], METHODS, long=["sdm"])


def training(name, data, workdir, *extra):
    # 17 faces and 51 samples, which neither 2 nor 4 divides, in several batches.
    small = (
        "--config.data.copies=3",
        "--config.data.balance=0",
        "--config.batch_size=8",
        "--cross_validation=0",
    )
    # The NME of one or two samples would show every difference in rounding.
    small += ("--config.data.validation_share=0.26", "--config.data.validation_copies=7")
    small += ("--config.updates=40", "--config.faces_per_step=7") if name.startswith("learned") else ()
    return ("train", "--config", f"{name}:smoke", "--data", data, "--workdir", workdir, *small, *extra)


def write_boxes(folder, boxes):
    lines = [",".join(map(str, [name, *box])) for name, box in boxes.items()]
    (folder / "boxes.csv").write_text("\n".join(["image,x0,y0,x1,y1", *lines, ""]))


def two_processes(*arguments, devices=1):
    with socket.create_server(("127.0.0.1", 0)) as unused:
        address = f"127.0.0.1:{unused.getsockname()[1]}"
    joined = (*arguments, "--coordinator", address, "--processes=2")
    return [start_command(*joined, f"--process={n}", devices=devices, **sharing_programs()) for n in range(2)]


@pytest.fixture(scope="module")
def toy_faces(toy_faces, tmp_path_factory):
    """With boxes that are off, as a detector's are. In the points' own extent the mean shape is hard to beat."""
    folder = shutil.copytree(toy_faces, tmp_path_factory.mktemp("boxed") / "faces")
    write_boxes(folder, {face.name: face.box + 8 for face in read_faces(folder, "train")})
    return folder


@pytest.fixture(scope="module", params=EVERY_METHOD)
def reference(request, toy_faces, tmp_path_factory):
    """An uninterrupted run on one device."""
    workdir = tmp_path_factory.mktemp("reference")
    finish(start_command(*training(request.param, toy_faces, workdir), devices=1))
    return request.param, workdir


def test_a_run_learns_and_leaves_its_records(reference):
    name, workdir = reference
    errors = json.loads((workdir / "errors.json").read_text())
    assert final_error(workdir, "train_augmented") < errors["0"]["train_augmented"] / 2
    assert name == "learned" or final_error(workdir) < errors["0"]["validation"] / 2  # it needs more steps
    assert fa.load(workdir / "model.safetensors").config == json.loads((workdir / "config.json").read_text())
    assert (
        f"{'round' if name == 'learned' else 'stage'} {len(errors) - 1} after"
        in (workdir / "train.log").read_text()
    )
    (events,) = (workdir / "tensorboard").iterdir()
    assert events.read_bytes().count(b"error/validation_augmented") == len(errors), name


def test_four_devices_and_two_processes_agree_with_one_device(reference, toy_faces, tmp_path):
    name, workdir = reference
    finish(start_command(*training(name, toy_faces, tmp_path / "four"), devices=4))
    finish(*two_processes(*training(name, toy_faces, tmp_path / "two")))
    # Descent grows differences in rounding, which show too much in the NME of a few validation faces.
    figures = ("train_augmented" if name == "learned" else "validation", "validation_augmented")
    for other in (tmp_path / "four", tmp_path / "two"):
        for figure in figures:
            assert final_error(other, figure) == pytest.approx(final_error(workdir, figure), rel=0.01)
    # Each process cropped its own half of the training faces and of the validation faces.
    halves, whole = (
        [path.stat().st_size for path in run.glob("cache/*.crops")] for run in (tmp_path / "two", workdir)
    )
    assert len(halves) == 4 and sum(halves) == sum(whole)


@pytest.mark.slow
@pytest.mark.parametrize("name", list(METHODS))
def test_fewer_samples_than_devices(name, toy_faces, tmp_path):
    few = ("--config.data.max_faces=3", "--config.data.copies=1", "--config.data.validation_copies=1")
    few += ("--config.data.validation_share=0.01",)  # one face, so that a process has none
    few += ("--config.updates=16",) if name == "learned" else ()  # each further step grows the rounding
    alone = start_command(*training(name, toy_faces, tmp_path / "one", *few), devices=1)
    finish(alone, *two_processes(*training(name, toy_faces, tmp_path / "four", *few), devices=2))
    assert final_error(tmp_path / "four") == pytest.approx(final_error(tmp_path / "one"), rel=0.01)


KILLED_IN_A_WRITE = """
import os, signal, sys
from facealign_jax.cli.main import main

def fsync(descriptor):
    if sys.argv[1] in os.readlink(f"/proc/self/fd/{descriptor}"):
        os.ftruncate(descriptor, 100)
        os.kill(os.getpid(), signal.SIGKILL)

os.fsync = fsync
main(sys.argv[1:])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="finds the file being written through /proc")
def test_a_killed_run_resumes_to_the_same_model(reference, toy_faces, tmp_path, monkeypatch):
    name, workdir = reference
    command = [str(argument) for argument in training(name, toy_faces, tmp_path)]
    monkeypatch.setenv("JAX_NUM_CPU_DEVICES", "1")
    for victim in (".data.", ".crops", "stage_2"):
        assert subprocess.run([sys.executable, "-c", KILLED_IN_A_WRITE, victim, *command]).returncode == -9
    process = start_command(*command, devices=1)
    while process.poll() is None and not (tmp_path / "checkpoints/stage_2.safetensors").exists():
        time.sleep(0.02)
    process.kill()
    process.communicate()
    assert not (tmp_path / "model.safetensors").exists()

    finish(start_command(*command, devices=1))
    chex.assert_trees_all_equal(
        fa.load(tmp_path / "model.safetensors"), fa.load(workdir / "model.safetensors")
    )
    assert "stage_2: resumed" in (tmp_path / "train.log").read_text()
    assert not list(tmp_path.rglob("*.part*"))


@pytest.mark.long
def test_several_hosts_end_on_sigterm(toy_faces, tmp_path):
    processes = two_processes(*training("sdm", toy_faces, tmp_path))
    try:
        while processes[0].poll() is None and not (tmp_path / "train.log").exists():
            time.sleep(0.05)
        for process in processes:
            process.terminate()
        assert [process.wait(60) for process in processes] == [-signal.SIGTERM] * 2
    finally:
        for process in processes:
            process.kill()
            process.communicate()


@pytest.mark.long
def test_a_run_that_ends_worse_than_the_mean_shape_fails(toy_faces, tmp_path):
    """The validation faces' points are moved off the face, the other way than the training faces'."""
    folder = shutil.copytree(toy_faces, tmp_path / "faces")
    training_faces, validation = split_by_photo(read_faces(folder, "train"), 0.05)
    boxes = {}
    for faces, shift in ((training_faces, 12), (validation, -12)):
        for face in faces:
            write_pts(face.still.path.with_suffix(".pts"), face.points + shift)
            boxes[face.name] = face.box - 8 + shift
    write_boxes(folder, boxes)
    config = load_config("sdm:smoke", {"data.copies": 6, "augment.mirror": False, "augment.box_jitter": 0.1})
    with pytest.raises(fa.InputError, match="worse than the mean shape"):
        train(config, str(folder), str(tmp_path / "run"), cache=str(tmp_path / "cache"), cross_validation=0)
    assert [path.name for path in tmp_path.glob("run/*.safetensors")] == ["failed.safetensors"]


def test_another_config_or_other_data_is_refused(reference, toy_faces, other_faces, cli):
    name, workdir = reference
    before = {path: path.stat().st_mtime_ns for path in workdir.rglob("*")}
    for arguments, cause in [
        (training(name, toy_faces, workdir, "--config.seed", "7"), "config.seed was 0 and is now 7"),
        (training(name, other_faces, workdir), "data.annotations was"),
    ]:
        status, _, err = cli(*arguments)
        assert status == 1 and cause in err[-1]
    assert {path: path.stat().st_mtime_ns for path in workdir.rglob("*")} == before


@pytest.fixture
def other_faces(toy_faces, tmp_path):
    for path in toy_faces.glob("face1*"):
        (tmp_path / path.name).write_bytes(path.read_bytes())
    return tmp_path


@pytest.fixture(scope="module")
def sampler(toy_faces, tmp_path_factory):
    """Each face lacks point 0 and has point 1 covered."""
    faces, folder = read_faces(toy_faces, "train"), tmp_path_factory.mktemp("crops")
    marked = [
        dataclasses.replace(
            face, points=np.r_[[[np.nan] * 2], face.points[1:]], covered=np.arange(68) == 1, data_set=7
        )
        for face in faces
    ]
    return Sampler(marked, CropCache(folder, faces, faces, []), True, 0, HOW)


HOW = (
    Augmentation(
        True, 0.05, 0.5, 20.0, 2.0, 0.5, 0.5, noise=0, jpeg=0, occluders=0, trim=0, cuts=0, small_faces=0
    ),
    IBUG_68,
    np.zeros((68, 2), "f4"),
)


@pytest.mark.parametrize("batch_size", [1, 5, 64])
def test_each_copy_of_each_face_counts_once_however_they_are_batched(sampler, batch_size, tmp_path):
    @summed
    def count(samples):
        return jnp.zeros((23, 3)).at[samples.face, samples.copy].add(samples.weight)

    copies = 1 + np.arange(23) % 3
    samples, expected = (
        sampler.copies(copies, batch_size, Store(tmp_path)),
        np.arange(3) < copies[:, None],
    )
    assert_allclose(count(samples), expected)
    assert_allclose(count(first_copies(samples, 2)), expected & (np.arange(3) < 2))


def test_augmented_points_and_their_flags_stay_on_the_pixels_that_they_mark(sampler):
    faces = as_rows(sampler.random_batches(np.ones(23), 6, 3, step=0)[0])
    grid = np.dstack(np.meshgrid(range(256), range(256)))
    spots = 255 * np.exp(-((grid - faces.points[:, 36, None, None]) ** 2).sum(-1) / 8)
    made = jax.device_get(jax.jit(augment)(*HOW, dataclasses.replace(faces, patch=spots)))
    assert set(made.data_set) == {7}
    for row, mirrored in enumerate(made.copy % 2):
        mass = made.canvas[row].astype(float)
        centre = [mass.sum(axis) @ np.arange(len(mass)) / mass.sum() for axis in (0, 1)]
        assert_allclose(made.truth[row, 45 if mirrored else 36], centre, atol=0.25)
        assert np.flatnonzero(~made.labelled[row]).tolist() == [16 if mirrored else 0]
        assert np.flatnonzero(made.covered[row]).tolist() == ([15, 16] if mirrored else [0, 1])


def test_a_face_without_occlusion_labels_is_judged_only_if_no_face_has_any(sampler):
    unknown = [dataclasses.replace(face, covered=None) for face in sampler.faces]
    first = np.eye(23)[0]
    for faces, judged in ((sampler.faces, 68), (unknown[:1] + sampler.faces[1:], 0), (unknown, 67)):
        (batch,) = dataclasses.replace(sampler, faces=faces).random_batches(first, 2, 1, step=0)
        assert set(batch.judged.sum(-1).flat) == {judged}


@pytest.mark.parametrize("variant", ["", ":paper", ":smoke"])
@pytest.mark.parametrize("name", named_configs())
def test_named_configs_are_valid_and_load_by_path_too(name, variant):
    if name.startswith(("learned", "detector", "transfer")) and variant == ":paper":
        with pytest.raises(fa.InputError, match="no variant"):
            load_config(name + variant)
        return
    config = load_config(name + variant)
    assert check_config(config) == config  # it states all its keys
    assert config == load_config(f"{named_configs()[name]}{variant}")


@pytest.mark.parametrize("features", ["brief,brief,sift", "(brief, brief, sift)", ("brief", "brief", "sift")])
def test_overrides_are_parsed_as_the_values_that_they_replace(features):
    texts = {
        "augment.mirror": "false",
        "augment.roll": "5",
        "stages.ridge": "1,0.5",
        "stages.reach": 2,
        "start": "voting",
    }
    config = load_config("sdm", texts | {"stages.feature": features})
    assert (config.augment.mirror, repr(config.augment.roll), config.start) == (False, "5.0", "voting")
    assert (config.stages.ridge, config.stages.reach) == ((1, 0.5), (2,))
    assert config.stages.feature == ("brief", "brief", "sift")


def test_overrides_take_numpys_values_as_they_are():
    ridges = np.logspace(-2, 0, 6)
    for given in (tuple(ridges), ridges, list(ridges)):
        values = {"stages.ridge": given, "seed": np.int64(3), "augment.mirror": np.False_, "augment.roll": 5}
        config = load_config("sdm", values | {"stages.feature": np.array(["hog"])})
        check_config(config)
        saved = json.loads(config.to_json())
        assert (saved["stages"]["ridge"], saved["stages"]["feature"]) == (ridges.tolist(), ["hog"])
        assert (saved["seed"], saved["augment"]["mirror"], repr(config.augment.roll)) == (3, False, "5.0")
    with pytest.raises(fa.InputError, match=r"config\.seed takes a value like 0"):
        load_config("sdm", {"seed": 0.5})


@pytest.mark.parametrize("as_text", [False, True])
@pytest.mark.parametrize(
    ("name", "key", "value", "text"),
    [
        ("sdm", "augment.cuts", 0.1, "0.1"),
        ("transfer", "augment.trim", 1.0, "1"),
        ("learned", "loss", "distance", "distance"),
        ("sdm", "data.occlusion_set_copies", 2, "2"),
        ("sdm", "stages.described", (4,), "4"),
        ("sdm", "stages.shared_pca", (True,), "true"),
        ("osrd:paper", "occlusion.face_px", 48, "48"),
    ],
)
def test_an_override_adds_an_optional_key(name, key, value, text, as_text):
    config = load_config(name, {key: text if as_text else value})
    assert repr(flat_config(config)[key]) == repr(value) and config.is_locked
    with pytest.raises(fa.InputError, match=f"did you mean config.{key}"):
        load_config(name, {f"{key}s": value})


@pytest.mark.parametrize(("parameters", "seed"), [("variant", 0), ("variant='abc'", 3), ("", 4)])
def test_a_config_file_may_or_may_not_take_a_variant(parameters, seed, tmp_path):
    code = f"import facealign_jax as fa\nvariant = 'four'\ndef get_config({parameters}):\n"
    (tmp_path / "mine.py").write_text(code + "    return fa.load_config('sdm', {'seed': len(variant)})")
    assert load_config(tmp_path / "mine.py").seed == seed


@pytest.mark.parametrize(
    ("name", "stated"),
    [
        (
            "cfss",
            {"stages.regressors": (3,), "stages.candidates": (15,), "stages.training_candidates": (15,)},
        ),
        (
            "cfss",
            {"stages.feature": ("sift",), "replicator_iterations": 10, "shape_space": 0, "prior_axes": 0},
        ),
        (
            "cfss_practical",
            {"stages.feature": ("brief", "brief", "sift"), "stages.training_candidates": (10,)},
        ),
        ("srd", {"atoms": 100, "penalty": 0.05, "stages.feature": ("sift",), "learning": "four_steps"}),
        ("osrd", {"atoms": 100, "penalty": 0.05, "occlusion_atoms": 5, "occluded_share": 1}),
        ("sdm", {"stages.feature": ("sift",), "stages.locality": (0,)}),
    ],
)
def test_a_papers_config_has_what_the_paper_states_and_no_additions(name, stated):
    off = {"data.folds": 1, "data.balance": 0, "augment.warp": 0, "augment.occluders": 0}
    expected = stated | off | {"stages.shape_gain": (0,), "stages.robustness": (0,)}
    values = flat_config(load_config(f"{name}:paper"))
    assert {key: values[key] for key in expected} == expected


@pytest.mark.parametrize("name", ["learned", "cfss:paper"])
def test_a_runs_config_json_is_its_config(name, tmp_path):
    (tmp_path / "config.json").write_text(load_config(name).to_json())
    assert load_config(tmp_path / "config.json", {"seed": 3}) == load_config(name, {"seed": 3})
    (tmp_path / "config.json").write_text("[1]")
    with pytest.raises(fa.InputError, match="not a run's config"):
        load_config(tmp_path / "config.json")


def test_each_method_checks_its_own_keys_and_names_those_that_nothing_reads(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("facealign_jax"), "propagate", True)
    config = load_config("sdm").unlock()
    config.atoms = -1
    check_config(config)
    assert "config.atoms is no key of the method sdm" in caplog.text
    with pytest.raises(fa.InputError, match=r"config\.atoms must be from 1"):
        check_config(load_config("srd", {"atoms": -1}))
    with pytest.raises(fa.InputError, match=r"config\.polish\.stages\.cell_px must be a multiple of 2"):
        polished = load_config("learned").unlock()
        polished.polish = load_config("sdm", {"stages.cell_px": 5})
        check_config(polished)
