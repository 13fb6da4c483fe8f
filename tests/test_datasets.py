import shutil
import sys

import numpy as np
import pillow_heif
import pytest
from helpers import write_pts
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from facealign_jax import InputError
from facealign_jax.datasets import crop_cache, images
from facealign_jax.datasets.backdrops import pick_backdrop
from facealign_jax.datasets.boxes import read_box_csv
from facealign_jax.datasets.faces import read_faces, split_by_photo
from facealign_jax.datasets.readers.pts import read_pts

PTS = "version: 1\nn_points: 3\n{\n1 1\n11.5 1\n1 21\n}\n"
CSV = "image,x0,y0,x1,y1\nsub/é 1.jpg,1,2.5,30,40\n"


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
    ],
)
def test_a_bad_pts_file_says_why(text, cause, tmp_path):
    (tmp_path / "a.pts").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_pts(tmp_path / "a.pts")


@pytest.mark.parametrize(
    "text",
    [
        CSV,
        "\ufeff" + CSV.replace("\n", "\r\n") + ",,,,\r\n",
        CSV.replace(",", ", ").replace("image", "Image").replace("/", "\\"),
        'x0,x1,y0,y1,note,image\n1,30,2.5,40,"a, b",sub/é 1.jpg',
    ],
)
def test_box_files_as_people_save_them(text, tmp_path):
    (tmp_path / "b.csv").write_bytes(text.encode())
    ((image, box),) = read_box_csv(tmp_path / "b.csv")
    assert image == tmp_path / "sub/é 1.jpg"
    assert_array_equal(box, [1, 2.5, 30, 40])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CSV.replace("x1,y1", "w,h").encode(), "must name the columns"),
        (CSV.replace(",", ";").encode(), "with commas"),
        (CSV.replace("y1", "y1,x2,y2").encode(), "points and not boxes"),
        (CSV.replace("2.5", "2,5").encode(), "line 2: 6 values"),
        (CSV.replace(",40", "").encode(), "line 2: a box is four numbers"),
        (CSV.replace("30", "1").encode(), "line 2: bad box"),
        (CSV.replace("30", "nan").encode(), "line 2: bad box"),
        (CSV.encode("utf-16"), "UTF-8"),
    ],
)
def test_a_bad_box_file_says_why(content, cause, tmp_path):
    (tmp_path / "b.csv").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        read_box_csv(tmp_path / "b.csv")


def test_reads_300w_as_ibug_distributes_it(shared):
    root = shared / "formats/300w_original"
    training, test = read_faces(root, "train"), read_faces(root, "test")
    assert (len(training), [face.subset for face in test]) == (5, ["common", "challenging", "common"])
    assert_allclose(training[0].box, [705.824, 190.480, 899.836, 390.555], atol=1e-3)
    assert_allclose(training[0].points.min(0), [708.178, 192.449], atol=1e-3)
    for face in training + test:  # LFPW's two `image_0001` must each get their own box
        assert np.abs(face.box[:2] - face.points.min(0)).max() < 0.15 * images.box_size(face.box)


def test_validation_shares_no_photo_with_training(shared):
    faces = read_faces(shared / "300w", "train")
    training, validation = split_by_photo(faces, 0.1)
    assert (len(faces), len(training) + len(validation), len(read_faces(shared / "300w", "test"))) == (
        2012,
        2012,
        689,
    )
    assert 150 < len(validation) < 250

    def flickr_ids(faces):
        return {face.image.stem.split("_")[0] for face in faces if "lfpw" not in face.name}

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


@pytest.mark.parametrize("orientation", range(1, 9))
def test_images_are_read_as_a_viewer_shows_them(orientation, tmp_path):
    shown = np.arange(12, dtype="u1").reshape(3, 4)
    stored = [shown, shown[:, ::-1], shown[::-1, ::-1], shown[::-1]]
    stored += [shown.T, shown.T[::-1], shown.T[::-1, ::-1], shown.T[:, ::-1]]
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(stored[orientation - 1]).save(tmp_path / "a.png", exif=exif)
    assert_array_equal(images.read_image(tmp_path / "a.png"), shown)


@pytest.mark.parametrize(
    ("mode", "name"),
    [
        ("RGBA", "a.png"),
        ("P", "a.BMP"),
        ("I;16", "é a.png"),
        ("I;16", "a.pgm"),
        ("CMYK", "a.jpg"),
        ("RGB", "a.webp"),
        ("L", "a.tif"),
    ],
)
def test_every_kind_of_file_gives_the_same_pixels(mode, name, portrait, tmp_path):
    grey = images.to_grey(portrait)
    picture = (
        Image.fromarray(grey.astype("u2") * 257) if mode == "I;16" else Image.fromarray(grey).convert(mode)
    )
    picture.save(tmp_path / name, **({"quality": 98} if name.endswith(("jpg", "webp")) else {}))
    assert np.abs(images.read_image(tmp_path / name) - grey.astype(int)).mean() < 1.5
    assert images.read_image(tmp_path / name, colour=True).shape == portrait.shape


def test_heic_is_read_or_names_its_extra(portrait, tmp_path, monkeypatch):
    pillow_heif.from_pillow(Image.fromarray(portrait)).save(tmp_path / "a.HEIC", quality=95)
    assert np.abs(images.read_image(tmp_path / "a.HEIC", colour=True) - portrait.astype(int)).mean() < 2
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(InputError, match=r"facealign-jax\[heic\]"):
        images.read_image(tmp_path / "a.HEIC")


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [13_100, 20_000])
def test_a_huge_image_is_refused_from_its_header(side, tmp_path):
    (tmp_path / "a.pgm").write_text(f"P5 {side} {side} 255 ")
    with pytest.raises(InputError, match="limit of 170 megapixels"):
        images.read_image(tmp_path / "a.pgm")


@pytest.mark.parametrize("seed", range(20))
def test_a_window_maps_back_to_the_image(seed):
    rng = np.random.default_rng(seed)
    ramps = np.float32(np.meshgrid(range(300), range(200)))
    centre, half = rng.uniform(-20, [320, 220]), rng.uniform(25, 200)
    for axis, ramp in enumerate(ramps):
        window = images.cut_window(ramp, np.r_[centre - half, centre + half], 64, 1.5)
        places = window.to_image(np.dstack(np.meshgrid(range(64), range(64))))[..., axis]
        inside = (places > window.step) & (places < ramp.max() - window.step)
        assert_allclose(window.pixels[inside], places[inside], atol=1e-2)


def test_a_backdrop_comes_from_the_photo_if_it_has_room(tmp_path):
    photo, face = np.full((300, 300), 10, "u1"), np.array([20.0, 20, 80, 80])
    photo[20:80, 20:80] = 255
    Image.new("L", (50, 50), 99).save(tmp_path / "wall.png")
    rng = np.random.default_rng(0)
    assert all(pick_backdrop(rng, photo, [face], [tmp_path / "wall.png"]).max() == 10 for _ in range(30))
    assert np.all(pick_backdrop(rng, photo[:120, :120], [face], [tmp_path / "wall.png"]) == 99)
    assert pick_backdrop(rng, photo[:120, :120], [face], []).std() > 5


def test_the_crop_cache_decodes_once_and_notices_changes(toy_faces, tmp_path, monkeypatch):
    folder, decoded = shutil.copytree(toy_faces, tmp_path / "faces"), []
    monkeypatch.setattr(
        crop_cache, "read_image", lambda path: decoded.append(path) or images.read_image(path)
    )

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
