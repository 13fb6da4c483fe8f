"""Which faces serve for training, validation and testing, and which are left out."""

import ntpath
import os
import shutil

import numpy as np
import pytest
from helpers import write_pts

from facealign_jax import InputError
from facealign_jax.data.faces import read_faces
from facealign_jax.data.folders import splits_named
from facealign_jax.data.screening import find_outliers
from facealign_jax.data.text_formats import read_pts
from facealign_jax.training.corpus import split_by_photo


@pytest.fixture
def lay_out(toy_faces, tmp_path):
    """Copies a toy face to each of these names, and gives the folder."""

    def copy(*names):
        for index, name in enumerate(names):
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            for suffix in (".png", ".pts"):
                shutil.copy(toy_faces / f"face{index}{suffix}", tmp_path / f"{name}{suffix}")
        return tmp_path

    return copy


def write_list(path, faces):
    header = ",".join(["image", *(f"{axis}{index}" for index in range(68) for axis in "xy")])
    lines = [",".join([face.name, *map(str, face.points.ravel() + 1)]) for face in faces]
    path.write_text("\n".join([header, *lines, ""]))


def names(path, purpose):
    return [face.name for face in read_faces(path, purpose)]


def test_only_whole_words_name_a_split():
    for split, examples in {
        "train": "train Training_set train2017 trainset myTrainData greatest_train",
        "test": "TEST test-set testing2 helenTest",
        "validation": "val2017 valid validation_set",
    }.items():
        assert all(splits_named(name) == {split} for name in examples.split())
    assert not any(map(splits_named, ["latest", "contest", "constrained", "Valentina", "trainers", "testé"]))


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("train_set/", "test_set/"),
        ("train2017/", "val2017/"),
        ("a/Training/b/", "a/Testing/"),
        ("train_", "test_"),
    ],
)
def test_names_divide_a_set(train, test, lay_out):
    folder = lay_out(f"{train}1", f"{test}2")
    assert (names(folder, "train"), names(folder, "test")) == ([f"{train}1.png"], [f"{test}2.png"])


def test_validation_faces_and_strays_are_neither_trained_nor_tested_on(lay_out, cli):
    folder = lay_out("train/a", "val/b", "test/c", "more/d")
    assert (names(folder, "train"), names(folder, "test")) == (["train/a.png"], ["test/c.png"])
    status, _, err = cli("evaluate", "--model", "sdm", "--data", folder)
    assert status == 0 and "left out" in err[0] and "d.pts" in err[0]
    assert err[-1] == f"took 1 test faces from {folder / 'test/c.pts'}"


def test_a_list_is_divided_by_its_images_folders(lay_out):
    folder = lay_out("train/a", "test/b")
    write_list(folder / "faces.csv", read_faces(folder, "train") + read_faces(folder, "test"))
    with pytest.raises(InputError, match=r"several sets .* or .*faces\.csv"):
        read_faces(folder, "test")
    for path in folder.rglob("*.pts"):
        path.unlink()
    assert (names(folder, "train"), names(folder, "test")) == (["train/a.png"], ["test/b.png"])
    assert len(names(folder / "faces.csv", "train")) == 2


def test_predictions_beside_a_list_are_never_the_truth(lay_out):
    folder = lay_out("a", "b")
    loose = read_faces(folder, "test")
    write_list(folder / "test.csv", loose)
    assert np.allclose(read_faces(folder, "test")[0].points, loose[0].points + 1)
    with pytest.raises(InputError, match=r"no train faces .*\*\.pts' or .*test\.csv"):
        read_faces(folder, "train")
    (folder / "test.csv").rename(folder / "labels.csv")
    with pytest.raises(InputError, match=r"several sets .*\*\.pts' or .*labels\.csv"):
        read_faces(folder, "test")
    assert names(folder / "*.pts", "train") == ["a.png", "b.png"]


@pytest.mark.parametrize(
    ("layout", "cause"),
    [
        (("test/train_station/a", "train/b"), "both test and train"),
        (("helentrain/a", "helentest/b"), "may be divided"),
    ],
)
def test_unclear_names_are_refused(layout, cause, lay_out):
    with pytest.raises(InputError, match=cause):
        read_faces(lay_out(*layout), "train")


@pytest.mark.parametrize(
    ("stems", "photos"),
    [
        ("subject1_01 subject1_02 subject2_01 20240131_1 20240131_2 001_1 001_2", 7),
        ("134212_1 134212_2 134212_1_mirror 134213_1", 2),
        ("ibug/image_003_1 ibug/image_003_2 ibug/image_004_1", 2),
    ],
)
def test_which_images_are_one_photo(stems, photos, lay_out):
    assert len({face.photo for face in read_faces(lay_out(*stems.split()), "test")}) == photos


def test_mirrored_twins_stay_on_one_side(lay_out):
    folder = lay_out(*(f"image_{index}{twin}" for index in range(10) for twin in ("", "_mirror")))
    for path in folder.glob("*_mirror.png"):
        path.rename(path.with_suffix(".jpg"))
    training, validation = split_by_photo(read_faces(folder, "train"), 0.5)
    assert len(validation) == 10
    assert {face.name[:7] for face in training}.isdisjoint(face.name[:7] for face in validation)


@pytest.mark.parametrize("factor", [100, 0.1, -1])
@pytest.mark.parametrize("slips", [1, 2])
@pytest.mark.long
def test_a_slip_is_named_and_not_trained_on(factor, slips, toy_faces, cli, tmp_path):
    folder = shutil.copytree(toy_faces, tmp_path / "faces")
    for index in range(slips):
        points = read_pts(folder / f"face{index}.pts")
        points[54, 0] *= factor
        write_pts(folder / f"face{index}.pts", points)
    status, out, err = cli("inspect", folder, "--sheet", tmp_path / "sheet.png")
    assert (status, len(err)) == (1, slips) and f"{23 - slips} good faces" in out
    assert "face0.pts" in err[0] and "point 54 " in err[0]
    assert [len(read_faces(folder, use)) for use in ("train", "test")] == [23 - slips, 23]


def test_no_real_shape_is_taken_for_a_slip(shared):
    assert [len(read_faces(shared / name, "train")) for name in ("bioid", "london")] == [1520, 20]


def test_images_on_another_windows_drive(lay_out, monkeypatch):
    folder = lay_out("a")
    monkeypatch.setattr(os.path, "relpath", lambda path, start: ntpath.relpath("D:/a", "C:/b"))
    found = names(folder, "train")
    monkeypatch.undo()
    assert found == [(folder / "a.png").as_posix()]


@pytest.mark.parametrize("points", [list(range(68)), [36, 45, 30, 48, 54]])
@pytest.mark.parametrize("seed", range(10))
def test_a_slip_is_found_among_few_or_missing_points(points, seed, portrait_points):
    rng = np.random.default_rng(seed)
    shapes = portrait_points[points] + rng.normal(0, 4, (30, len(points), 2))
    point = rng.integers(len(points))
    shapes[20:, point] = np.nan
    shapes[3, point, rng.integers(2)] *= 100
    outliers = find_outliers(np.array(shapes), ["here"] * len(shapes))
    assert list(outliers) == [3] and f"point {point} " in str(outliers[3])


def test_predictions_in_a_subfolder_are_not_added_to_the_truth(lay_out):
    folder = lay_out("a")
    (folder / "predicted").mkdir()
    shutil.copy(folder / "a.pts", folder / "predicted")
    with pytest.raises(InputError, match=r"a\.png has \.pts files in .* too"):
        read_faces(folder, "test")
