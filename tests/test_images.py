"""Photos in every form give the pixels that a viewer shows."""

import gc
import io
import struct
import subprocess
import sys
import tracemalloc

import cv2
import numpy as np
import pillow_heif
import pytest
from helpers import PORTRAIT, PORTRAIT_BOX, PORTRAIT_PUPILS, distance, pupils, rows
from numpy.testing import assert_allclose, assert_array_equal
from PIL import ExifTags, Image, ImageCms

import facealign_jax as fa
from facealign_jax import InputError
from facealign_jax.data import images
from facealign_jax.data.pixels import cut_window, to_grey
from facealign_jax.data.stills import as_image
from facealign_jax.data.text_formats import read_pts


def in_every_form(path):
    with path.open("rb") as file, Image.open(path) as picture:
        yield from (path, str(path), path.read_bytes(), io.BytesIO(path.read_bytes()), file, picture)


def as_stored(shown, orientation):
    turned = shown.swapaxes(0, 1)
    stored = [shown, shown[:, ::-1], shown[::-1, ::-1], shown[::-1]]
    return [*stored, turned, turned[::-1], turned[::-1, ::-1], turned[:, ::-1]][orientation - 1]


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(
    ("name", "options"),
    [("a.png", {}), ("a.tif", {}), ("a.tif", {"compression": "tiff_lzw"}), ("a.webp", {"lossless": True})],
)
def test_images_are_read_as_a_viewer_shows_them(orientation, name, options, tmp_path):
    shown, exif = np.arange(12, dtype="u1").reshape(3, 4), Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(as_stored(shown, orientation)).save(tmp_path / name, exif=exif, **options)
    for photo in in_every_form(tmp_path / name):
        assert_array_equal(as_image(photo, colour=False), shown)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_deep_colour_tiff_is_turned_once(orientation, tmp_path):
    shown = 5 * np.arange(52, dtype="<u2").reshape(4, 13, 1).repeat(3, 2)
    stored = as_stored(4 * shown, orientation).astype("<u2")
    tags = {256: stored.shape[1], 257: len(stored), 258: 16, 262: 2, 273: 8, 274: orientation, 277: 3}
    entries = [struct.pack("<HHII", tag, 3, 1, value) for tag, value in (tags | {279: stored.nbytes}).items()]
    directory = struct.pack("<H", len(entries)) + b"".join(entries) + bytes(4)
    (tmp_path / "a.tif").write_bytes(
        b"II*\0" + struct.pack("<I", 8 + stored.nbytes) + stored.tobytes() + directory
    )
    assert_array_equal(as_image(tmp_path / "a.tif"), shown)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("odd", [(282, 2, 3, b"72"), (271, 12, 1, b"\x08"), (34665, 4, 1, b"\xff\xff")])
def test_an_odd_exif_tag_does_not_hide_the_orientation(odd, tmp_path):
    entries = struct.pack("<HHII", 274, 3, 1, 6) + struct.pack("<HHI4s", *odd)
    Image.new("L", (40, 30)).save(
        tmp_path / "a.jpg", exif=b"Exif\0\0II*\0\x08\0\0\0\x02\0" + entries + bytes(4)
    )
    Image.new("L", (40, 30)).save(tmp_path / "b.png", exif=b"Exif\0\0no TIFF at all")
    assert [images.read_image(tmp_path / name).shape for name in ("a.jpg", "b.png")] == [(40, 30), (30, 40)]


def test_a_callers_image_is_left_as_it_was():
    with Image.open(PORTRAIT) as picture:
        fa.align(picture, "sdm", boxes=[PORTRAIT_BOX])
        assert picture.mode == "RGB" and np.asarray(picture).shape == (600, 512, 3)


@pytest.mark.parametrize("mode", ["P", "CMYK", "YCbCr", "HSV", "LA", "I", "F"])
def test_a_pil_image_of_any_mode(mode, scene):
    grey = to_grey(scene)
    assert np.abs(as_image(Image.fromarray(grey).convert(mode), colour=False) - grey.astype(int)).mean() < 1.5


def test_alpha_is_laid_over_a_background_that_shows_it(scene, tmp_path):
    grey = to_grey(scene)
    for colour, alpha in ((0, 255 - grey), (255, grey)):
        rgba = np.dstack([np.full_like(scene, colour), alpha])
        Image.fromarray(rgba).save(tmp_path / "a.png")
        for photo in (rgba, tmp_path / "a.png"):
            assert_array_equal(as_image(photo)[..., 1], grey)
    Image.fromarray(grey).convert("P").save(tmp_path / "a.gif", transparency=int(grey[0, 0]), optimize=False)
    assert images.read_image(tmp_path / "a.gif")[0, 0] == 255
    padded = np.dstack([scene, 0 * grey])
    assert_array_equal(as_image(padded), scene)
    assert as_image(Image.fromarray(padded)).min() == 255


def test_predict_honours_alpha_too(scene):
    model, grey = fa.load("sdm"), to_grey(scene)
    ink, plain = (
        fa.predict(model, each, PORTRAIT_BOX / 2) for each in (np.dstack([0 * scene, 255 - grey]), grey)
    )
    assert distance(ink.points, plain.points) < 0.2


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.ppm"])
@pytest.mark.parametrize("gain", [1, 4, 16, 257])
def test_few_bits_in_a_deep_colour_file(name, gain, scene, tmp_path):
    deep = gain * scene[..., ::-1].astype("u2")
    deep[5, 5] = deep[:, 9] = 65535  # a hot pixel and a hot column
    cv2.imwrite(str(tmp_path / name), deep)
    for photo in in_every_form(tmp_path / name):
        assert_array_equal(as_image(photo)[:, 10:], scene[:, 10:])


def test_hot_and_dead_pixels_do_not_set_the_range(scene):
    values = scene.astype("f4")
    values[0, 0], values[9, 9] = 1e9, -9999
    assert_array_equal(as_image(values)[10:], scene[10:])


@pytest.mark.parametrize("lighting", ["dark", "dark with a lamp", "spotlight"])
def test_faces_are_found_in_the_dark(lighting, detector, scene):
    photo = np.pad(
        scene if lighting == "spotlight" else scene // 30, ((0, 500), (0, 500), (0, 0)), constant_values=2
    )
    photo[400:440, 400:440] = 255 if "lamp" in lighting else 2
    (face,) = fa.align(photo, detector=detector)
    assert distance(pupils(face.points), PORTRAIT_PUPILS / 2) < 2.5


def test_the_photos_that_went_wrong(cli, shared, detector):
    folder = shared / "hard_inputs/photos"
    truth, photos = read_pts(folder / "clean.pts"), sorted(set(folder.iterdir()) - {folder / "clean.pts"})
    status, out, err = cli("predict", folder, "--detector", detector)
    assert (status, err, [row["image"] for row in rows(out)]) == (0, [], list(map(str, photos)))
    for path, row in zip(photos, rows(out), strict=True):
        with Image.open(path) as picture:
            (face,) = fa.align(picture, detector=detector)
        assert max(distance(row["points"], truth), distance(face.points, truth)) < 2, path


@pytest.mark.parametrize("content", [b"", b"no image", PORTRAIT.read_bytes()[:9000]], ids=range(3))
def test_bad_bytes_and_files_raise_an_input_error(content):
    for photo in (content, io.BytesIO(content), io.StringIO("text")):
        with pytest.raises(InputError, match="the image: "):
            fa.align(photo, "sdm")


def test_errors_hold_no_pixels(tmp_path):
    Image.new("L", (2000, 2000)).save(tmp_path / "a.png")
    tracemalloc.start()
    errors = list(fa.align_many([tmp_path / "a.png"] * 12, "sdm", boxes=[[(3000, 0, 3100, 100)]] * 12))
    gc.collect()
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 12e6 and all(isinstance(error, InputError) for error in errors)
    assert not any(error.__traceback__ or error.__cause__ or error.__context__ for error in errors)


def test_python_names_the_pages_that_it_leaves_out(tmp_path, monkeypatch):
    said = []
    monkeypatch.setattr(images.log, "warning", lambda text, *values: said.append(text % values))
    Image.new("L", (9, 9), 7).save(
        tmp_path / "a.tif", save_all=True, append_images=[Image.new("L", (9, 9), 8)]
    )
    assert [images.read_image(tmp_path / "a.tif", page=page)[0, 0] for page in (None, 1)] == [7, 8]
    assert said == [f"{tmp_path / 'a.tif'}: only the first of its 2 pages is read"]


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
    grey = to_grey(portrait)
    picture = (
        Image.fromarray(grey.astype("u2") * 257) if mode == "I;16" else Image.fromarray(grey).convert(mode)
    )
    picture.save(tmp_path / name, **({"quality": 98} if name.endswith(("jpg", "webp")) else {}))
    assert np.abs(images.read_image(tmp_path / name) - grey.astype(int)).mean() < 1.5
    assert images.read_image(tmp_path / name, colour=True).shape == portrait.shape


def test_heic_is_read_or_names_its_extra(portrait, tmp_path, monkeypatch):
    pillow_heif.from_pillow(Image.fromarray(portrait)).save(tmp_path / "a.HEIC", quality=95)
    assert np.abs(images.read_image(tmp_path / "a.HEIC", colour=True) - portrait.astype(int)).mean() < 2
    monkeypatch.setattr(images, "_has_heic", lambda: False)
    monkeypatch.delitem(Image.OPEN, "HEIF")
    monkeypatch.setattr(Image, "ID", [name for name in Image.ID if name != "HEIF"])
    with pytest.raises(InputError, match=r'pip install "\.\[heic\]" in the clone'):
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
        window = cut_window(ramp, np.r_[centre - half, centre + half], 64, 1.5)
        places = window.to_image(np.dstack(np.meshgrid(range(64), range(64))))[..., axis]
        inside = (places > window.step) & (places < ramp.max() - window.step)
        assert_allclose(window.pixels[inside], places[inside], atol=1e-2)


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P", "I;16", "CMYK"])
def test_reading_in_strips_changes_no_pixel(mode, scene, monkeypatch):
    values = np.dstack([scene, scene[::-1, :, 0]])
    picture = Image.fromarray(scene[..., 0] * np.uint16(9) if mode == "I;16" else values).convert(mode)
    whole = as_image(picture)
    monkeypatch.setattr("facealign_jax.data.pixels._STRIP_PIXELS", 7000)
    assert_array_equal(as_image(picture), whole)


@pytest.mark.parametrize("channels", [3, 4])
def test_a_huge_webp_has_the_pixels_that_a_small_one_has(channels, tmp_path, monkeypatch):
    turned = Image.Exif()
    turned[ExifTags.Base.Orientation] = 6
    pixels = np.random.default_rng(0).integers(0, 256, (20, 30, channels), np.uint8)
    Image.fromarray(pixels).save(path := tmp_path / "a.webp", exif=turned, lossless=True)
    small = images.read_image(path, colour=True)
    monkeypatch.setattr(images, "_HUGE_PIXELS", 1)
    assert_array_equal(images.read_image(path, colour=True), small)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory in Linux's unit")
def test_the_largest_photos_take_under_two_gigabytes(portrait, tmp_path):
    photo, turned = Image.new("RGB", (15_000, 11_300), "grey"), Image.Exif()
    photo.paste(Image.fromarray(portrait).resize((1280, 1500)), (9000, 5000))
    turned[ExifTags.Base.Orientation] = 6
    photo.save(tmp_path / "a.jpg")
    photo.save(tmp_path / "b.jpg", exif=turned)
    del photo
    program = "from facealign_jax.cli.main import run; print(run(['predict', '.', '--draw', 'drawn']))"
    program += "; print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    *faces, status, peak = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path).splitlines()
    assert (len(faces), int(status)) == (2, 0) and int(peak) * 1024 < 2e9


# The columns of each space's matrix to XYZ under D50, and its gamma.
WIDE_SPACES = {
    "ProPhoto": ([[0.7977, 0.2880, 0.0], [0.1352, 0.7119, 0.0], [0.0313, 0.0001, 0.8249]], 1.8),
    "P3": ([[0.5151, 0.2412, -0.0011], [0.2920, 0.6922, 0.0419], [0.1571, 0.0666, 0.7841]], 2.2),
}
SRGB_COLUMNS = [[0.4361, 0.2225, 0.0139], [0.3851, 0.7169, 0.0971], [0.1431, 0.0606, 0.7141]]


def icc_profile(columns, gamma):
    def xyz(values):
        return b"XYZ " + struct.pack(">4x3i", *(round(65536 * value) for value in values))

    white, curve = xyz([0.9642, 1, 0.8249]), b"curv" + struct.pack(">4xIH6x", 1, round(256 * gamma))
    tags = {b"wtpt": white} | {b"%cXYZ" % name: xyz(own) for name, own in zip(b"rgb", columns, strict=True)}
    tags |= {b"%cTRC" % name: curve for name in b"rgb"}
    table = b"".join(struct.pack(">4sII", name, 216 + 20 * index, 20) for index, name in enumerate(tags))
    header = struct.pack(">I4xI12s12x4s28x12s48xI", 356, 0x02100000, b"mntrRGB XYZ ", b"acsp", white[8:], 7)
    return header + table + b"".join(tags.values())


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.tif", "a.webp"])
@pytest.mark.parametrize("space", WIDE_SPACES)
def test_a_wide_gamut_photo_is_read_in_srgb(space, name, tmp_path):
    shown = (
        np.array([[[200, 60, 50], [60, 170, 90], [220, 170, 140], [70, 80, 200]]], "u1")
        .repeat(32, 0)
        .repeat(32, 1)
    )
    (columns, gamma), linear = WIDE_SPACES[space], ((shown / 255 + 0.055) / 1.055) ** 2.4
    stored = np.round(255 * (linear @ SRGB_COLUMNS @ np.linalg.inv(columns)) ** (1 / gamma)).astype("u1")
    Image.fromarray(stored).save(tmp_path / name, icc_profile=icc_profile(columns, gamma), lossless=True)
    assert np.abs(stored - shown.astype(int)).max() > 15
    for source in in_every_form(tmp_path / name):
        assert_allclose(as_image(source)[16, 16::32], shown[16, 16::32].astype(int), atol=5)
    if space == "ProPhoto":  # whose tone curve is far from sRGB's
        grey = as_image(tmp_path / name, colour=False)
        assert_allclose(grey[16, 16::32], to_grey(shown)[16, 16::32].astype(int), atol=3)


@pytest.mark.parametrize(
    "profile",
    [b"broken", ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()],
    ids=["broken", "srgb"],
)
def test_a_profile_that_is_broken_or_srgb_changes_nothing(profile, scene, tmp_path):
    Image.fromarray(scene).save(tmp_path / "a.png", icc_profile=profile)
    assert_array_equal(as_image(tmp_path / "a.png"), scene)
