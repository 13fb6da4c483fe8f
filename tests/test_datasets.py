import shutil

import numpy as np
import pytest
from cartoons import cartoons
from helpers import write_pts
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from facealign_jax import Dataset, InputError, load
from facealign_jax.core.geometry.boxes import box_size
from facealign_jax.core.geometry.head_pose import rotation_matrix
from facealign_jax.core.geometry.missing import fill_missing
from facealign_jax.core.geometry.schemes import IBUG_68
from facealign_jax.data.faces import gather_faces, read_faces
from facealign_jax.data.stills import Still
from facealign_jax.data.text_formats import read_pts
from facealign_jax.training import crop_cache
from facealign_jax.training.corpus import split_by_photo
from facealign_jax.training.crop_cache import Background, find_backgrounds, pick_background

PTS = "version: 1\nn_points: 3\n{\n1 1\n11.5 1\n1 21\n}\n"


@pytest.mark.parametrize(
    "text", [PTS, "\ufeff" + PTS.replace("\n", "\r\n"), "1 1\n11.5\t1\n\n1 21", PTS.replace("\n}", "}")]
)
def test_pts_files_as_people_save_them(text, tmp_path):
    (tmp_path / "a.pts").write_bytes(text.encode())
    assert_array_equal(read_pts(tmp_path / "a.pts"), [[0, 0], [10.5, 0], [0, 20]])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (PTS[:-7], "says 3 points"),
        (PTS.replace(".", ","), "line 5"),
        (PTS.replace("21", "inf"), "finite"),
        ("", "three"),
        (PTS[:-4], "cut off"),
        ("1.000 1.000\n11.500 1.000\n1.000 2", "cut off"),
    ],
)
def test_a_bad_pts_file_says_why(text, cause, tmp_path):
    (tmp_path / "a.pts").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_pts(tmp_path / "a.pts")


def test_reads_300w_as_ibug_distributes_it(shared):
    root = shared / "formats/300w_original"
    training, test = read_faces(root, "train"), read_faces(root, "test")
    assert (len(training), [face.subset for face in test]) == (5, ["common", "challenging", "common"])
    assert_allclose(training[0].box, [705.824, 190.480, 899.836, 390.555], atol=1e-3)
    assert_allclose(training[0].points.min(0), [708.178, 192.449], atol=1e-3)
    for face in training + test:  # LFPW's two `image_0001` must each get their own box
        assert np.abs(face.box[:2] - face.points.min(0)).max() < 0.15 * box_size(face.box)


@pytest.mark.long
def test_validation_shares_no_photo_with_training(shared):
    faces = read_faces(shared / "300w", "train")
    training, validation = split_by_photo(faces, 0.1)
    assert (len(faces), len(training) + len(validation), len(read_faces(shared / "300w", "test"))) == (
        3111,
        3111,
        689,
    )
    assert 260 < len(validation) < 360

    def flickr_ids(faces):
        return {face.still.path.stem.split("_")[0] for face in faces if "lfpw" not in face.name}

    assert not flickr_ids(training) & flickr_ids(validation)


@pytest.mark.parametrize(
    ("root", "folder"), [("set", "set/lfpw/testset"), ("set", "set/ibug"), ("set", "set/test")]
)
def test_never_trains_on_300ws_test_folders(root, folder, toy_faces, tmp_path):
    shutil.copytree(toy_faces, tmp_path / folder)
    with pytest.raises(InputError, match="no train faces"):
        read_faces(tmp_path / root, "train")


def test_a_face_with_other_points_or_no_image_is_named(toy_faces, tmp_path):
    folder = shutil.copytree(toy_faces, tmp_path / "faces")
    (folder / "face0.pts").write_text(PTS)
    with pytest.raises(InputError, match=r"face0\.pts: 3 points"):
        read_faces(folder, "train")
    (folder / "face1.png").unlink()
    with pytest.raises(InputError, match=r"face1\.pts: no image"):
        read_faces(folder, "train")


def test_a_background_comes_from_the_photo_if_it_has_room(tmp_path):
    photo, face = np.full((300, 300), 10, "u1"), np.array([20.0, 20, 80, 80])
    photo[20:80, 20:80] = 255
    Image.new("L", (50, 50), 99).save(tmp_path / "wall.png")
    rng, wall = np.random.default_rng(0), Background(tmp_path / "wall.png")
    assert all(pick_background(rng, photo, [face], [wall]).max() == 10 for _ in range(30))
    assert np.all(pick_background(rng, photo[:120, :120], [face], [wall]) == 99)
    assert pick_background(rng, photo[:120, :120], [face], []).std() > 5


def test_backgrounds_keep_clear_of_the_faces_that_their_folder_lists(tmp_path):
    photo = np.full((200, 300), 99, "u1")
    photo[70:130, 120:180] = 255
    (tmp_path / "images").mkdir()
    for name in ("images/crowd.png", "beside.png"):
        Image.fromarray(photo).save(tmp_path / name)
    (tmp_path / "faces.csv").write_text(
        "image,x0,y0,x1,y1\nimages/crowd.png,120,70,180,130\nbeside.png,120,70,180,130\n"
    )
    backgrounds, rng = find_backgrounds([], [tmp_path]), np.random.default_rng(0)
    assert len(backgrounds) == 2
    for _ in range(30):
        assert np.all(pick_background(rng, photo[:9, :9], [np.array([0.0, 0, 9, 9])], backgrounds) == 99)


def test_the_crop_cache_decodes_once_and_notices_changes(toy_faces, tmp_path, monkeypatch):
    folder, decoded = shutil.copytree(toy_faces, tmp_path / "faces"), []
    read = Still.read
    monkeypatch.setattr(Still, "read", lambda still, *how: decoded.append(still) or read(still, *how))

    def rebuilds():
        faces, before = read_faces(folder, "train"), len(decoded)
        crop_cache.CropCache(tmp_path / "cache", faces, faces, [])
        return len(decoded) > before

    assert rebuilds() and len(decoded) == 23 and not rebuilds()
    shutil.copy(folder / "face1.png", folder / "face0.png")
    assert rebuilds()
    write_pts(folder / "face0.pts", read_pts(folder / "face1.pts"))
    assert rebuilds()
    monkeypatch.setattr(crop_cache, "FACE_PX", 100)
    assert rebuilds() and not rebuilds()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"points": np.ones((2, 6, 2))}, r"points must have shape \[3, landmarks, 2\]"),
        ({"points": [np.ones((6, 2)), np.ones((5, 2)), np.ones((6, 2))]}, "the same for every face"),
        ({"points": np.full((3, 6, 2), np.nan)}, "no face with half"),
        ({"points": np.full((3, 6, 2), np.inf)}, "face 0: needs at least three finite"),
        ({"boxes": np.zeros((3, 4))}, "face 0: bad box"),
        ({"occluded": np.zeros((3, 5))}, r"occluded must have shape \[3, 6\]"),
        ({"images": np.zeros((3, 9, 9, 7))}, "image"),
    ],
)
def test_arrays_that_make_no_data_set_are_refused(changes, cause):
    with pytest.raises(InputError, match=cause):
        Dataset(**dict(zip(("images", "points", "boxes"), cartoons(3), strict=True)) | changes)


def test_a_data_set_takes_any_kind_of_image_and_keeps_a_photos_faces_together(tmp_path):
    (image,), points, _ = cartoons(1)
    Image.fromarray(image).save(tmp_path / "face.png")
    kinds = [image, np.dstack([image] * 3), Image.fromarray(image), tmp_path / "face.png"]
    faces = Dataset(kinds, points.repeat(4, 0)).faces
    assert all(np.array_equal(face.pixels(), image) for face in faces)
    assert len({face.photo for face in faces[:3]}) == 1
    assert_array_equal(faces[0].box, [*points[0].min(0), *points[0].max(0)])


def test_data_sets_with_other_landmarks_dont_mix(toy_faces):
    with pytest.raises(InputError, match="face 0: 6 points, where the others have 68"):
        gather_faces([toy_faces, Dataset(*cartoons(3))], "train")


def test_the_far_side_of_a_profile_is_filled_in_behind_the_near_side():
    face, rng = np.asarray(load("sdm").mean_face_3d), np.random.default_rng(0)
    angles = rng.uniform([-90, -20, -20], [90, 20, 20], (300, 3))
    shapes = 100 * face @ rotation_matrix(angles).mT[..., :2] + rng.normal(0, 0.5, (300, 68, 2))
    far = np.outer(angles[:, 0] * (np.abs(angles[:, 0]) > 45), face[:, 0]) > 5
    filled = fill_missing(np.where(far[..., None], np.nan, shapes), IBUG_68.mirror)
    assert np.linalg.norm(filled - shapes, axis=2)[far].mean() < 3  # the face is 100 px wide


def test_missing_points_are_filled_in_from_the_others(portrait_points):
    rng = np.random.default_rng(0)
    shapes = portrait_points @ (np.eye(2) + rng.normal(0, 0.08, (80, 2, 2))) + rng.normal(0, 50, (80, 1, 2))
    missing = rng.random((80, 68)) < 0.2
    filled = fill_missing(np.where(missing[..., None], np.nan, shapes))
    assert_array_equal(filled[~missing], shapes[~missing])
    assert np.linalg.norm(filled - shapes, axis=2)[missing].mean() < 1  # the mean shape is off by 6 px
    with pytest.raises(InputError, match=r"point 3 .* missing in every"):
        fill_missing(np.where(np.arange(68)[:, None] == 3, np.nan, shapes))
