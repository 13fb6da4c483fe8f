"""Decoding images as a viewer shows them."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import io
import itertools
import logging
import os
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageCms

from facealign_jax.core.errors import InputError
from facealign_jax.data.folders import visible_files
from facealign_jax.data.pixels import as_grey_or_rgb, in_strips, to_grey, to_rgb

ImageInput = str | os.PathLike[str] | bytes | bytearray | IO[bytes] | Image.Image

_HEIC_SUFFIXES = (".heic", ".heif", ".hif")
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".jp2", ".png", ".apng", ".gif", ".webp", ".avif", *_HEIC_SUFFIXES),
    *(".tif", ".tiff", ".bmp", ".tga", ".pbm", ".pgm", ".ppm", ".pnm"),
)
MAX_PIXELS = 170_000_000
_HUGE_PIXELS = 64_000_000

_DEEP_MODES = ("I", "I;16", "I;16B", "I;16L", "I;16N", "F")
# In other formats, further images are previews, depth maps or layers.
_PAGED_FORMATS = ("TIFF", "GIF", "PNG", "WEBP", "AVIF", "HEIF")
# For each EXIF orientation, whether a viewer first mirrors the pixels, and its clockwise quarter turns.
ORIENTATIONS = {1: (0, 0), 2: (1, 0), 3: (0, 2), 4: (1, 2), 5: (1, 3), 6: (0, 1), 7: (1, 1), 8: (0, 3)}
# In grey levels: a profile that moves no colour further is one of the many copies of sRGB.
_SAME_COLOUR = 3

log = logging.getLogger(__name__)


def image_files(folder: Path) -> list[Path]:
    return visible_files(folder, *IMAGE_SUFFIXES)


def read_image(
    given: ImageInput, colour: bool = False, page: int | None = None, true_hues: bool = True
) -> np.ndarray:
    """8-bit grey `[H, W]` or sRGB `[H, W, 3]`. `page` counts from 0, and matters only if there are several.

    Converting a wide gamut takes twice as long as decoding, and finding faces needs no `true_hues`.
    """
    true_hues &= colour
    with _opened(given) as image:
        if not isinstance(given, Image.Image):
            # A JPEG then skips the colours that grey doesn't need.
            image.draft("RGB" if colour or _transform(image, "RGB", true_hues) else "L", None)
            if _is_paged(image) and page is not None:
                image.seek(page)
            elif len(pages := _page_numbers(image)) > 1:
                log.warning("%s: only the first of its %d pages is read", _name(given), len(pages))
        pixels, orientation = _decoded(image), _turn_left_to_do(image)
        transform = _transform(image, "RGB", true_hues)
    # Each copy is let go before the next is made, which bounds the memory of the largest photos.
    del image
    pixels = as_grey_or_rgb(pixels)
    pixels = _in_srgb(pixels, transform)
    return _as_shown(pixels, orientation, colour)


def is_huge(path: Path) -> bool:
    """Whether the file has so many pixels that no other should be decoded beside it. A bad file has not."""
    with contextlib.suppress(InputError):
        if os.path.isfile(path):  # a pipe can be read only once
            with _opened(path) as image:
                return _is_huge(image)
    return False


def page_numbers(path: Path) -> list[int]:
    """The pages or animation frames of an image file."""
    with _opened(path) as image:
        return _page_numbers(image)


def read_pages(path: Path) -> Iterator[tuple[int, np.ndarray]]:
    """Each page's number and RGB pixels, in one pass over the file."""
    with _opened(path) as image:
        for page in _page_numbers(image):
            image.seek(page)
            pixels = _in_srgb(as_grey_or_rgb(_decoded(image)), _transform(image, "RGB"))
            yield page, _as_shown(pixels, _turn_left_to_do(image), colour=True)


def stored_geometry(path: Path) -> tuple[int, tuple[int, int]]:
    """The EXIF orientation, and the width and height before that is applied. It reads only the header."""
    with _opened(path) as image:
        tags = getattr(image, "tag_v2", {})  # for a TIFF, Pillow gives the turned size
        width, height = ExifTags.Base.ImageWidth, ExifTags.Base.ImageLength
        return _orientation(image), (tags.get(width, image.width), tags.get(height, image.height))


def read_software(path: Path) -> str | None:
    """The program that made the image, as its EXIF says."""
    with _opened(path) as image:
        return image.getexif().get(ExifTags.Base.Software)


@contextlib.contextmanager
def _opened(given: ImageInput) -> Iterator[Image.Image]:
    """Opens an image, and turns whatever its decoding raises into an `InputError`."""
    name = _name(given)
    try:
        with contextlib.ExitStack() as stack:
            image = _open(given, stack)
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError as error:
        raise InputError(f"{name}: larger than the limit of {MAX_PIXELS // 10**6} megapixels") from error
    except Image.UnidentifiedImageError as error:
        if name.lower().endswith(_HEIC_SUFFIXES) and not _has_heic():
            raise InputError(
                f'{name}: HEIC needs the heic extra: pip install ".[heic]" in the clone'
            ) from None
        raise InputError(f"{name}: not an image in a format that can be read") from error
    except Exception as error:  # each of Pillow's decoders fails in a way of its own
        cause = getattr(error, "strerror", "") or error
        raise InputError(f"{name}: can't read the image: {cause}") from error


def _open(given: ImageInput, stack: contextlib.ExitStack) -> Image.Image:
    """Opens it by a file object: given a path, Pillow maps a rotated TIFF's rows to the wrong width."""
    _has_heic()
    if isinstance(given, str | os.PathLike):
        return Image.open(stack.enter_context(Path(given).open("rb")))
    if isinstance(given, bytes | bytearray):
        return Image.open(io.BytesIO(given))
    if not isinstance(given, Image.Image):
        return Image.open(given)
    if given.format != "TIFF" or not (file := _undecoded_file(given)):
        return given
    image = Image.open(file)
    image.seek(given.tell())
    return image


@functools.cache
def _has_heic() -> bool:
    """Registers the HEIC decoder, if it is installed."""
    if found := importlib.util.find_spec("pillow_heif"):
        importlib.import_module("pillow_heif").register_heif_opener()
    return bool(found)


def _name(given: ImageInput) -> str:
    if isinstance(given, str | os.PathLike):
        return os.fspath(given)
    return str(getattr(given, "name", "") or getattr(given, "filename", "") or "the image")


def _undecoded_file(image: Image.Image) -> IO[bytes] | None:
    return getattr(image, "fp", None) if getattr(image, "tile", None) else None


def _is_huge(image: Image.Image) -> bool:
    return image.width * image.height > _HUGE_PIXELS


def _is_paged(image: Image.Image) -> bool:
    return image.format in _PAGED_FORMATS and getattr(image, "is_animated", False)


def _page_numbers(image: Image.Image) -> list[int]:
    pages = list(range(getattr(image, "n_frames", 1) if _is_paged(image) else 1))
    if image.format != "TIFF":
        return pages

    def is_preview(page: int) -> bool:
        image.seek(page)
        return bool(image.getexif().get(ExifTags.Base.NewSubfileType, 0) & 1)

    pages = [page for page in pages if not is_preview(page)] or [0]
    image.seek(pages[0])
    return pages


def _as_shown(pixels: np.ndarray, orientation: int, colour: bool) -> np.ndarray:
    mirrored, turns = ORIENTATIONS[orientation]
    pixels = np.ascontiguousarray(np.rot90(pixels[:, ::-1] if mirrored else pixels, -turns))
    return to_rgb(pixels) if colour else to_grey(pixels)


def _transform(image: Image.Image, mode: str, true_hues: bool = True) -> ImageCms.ImageCmsTransform | None:
    profile = image.info.get("icc_profile")
    return to_srgb(profile, mode, true_hues) if isinstance(profile, bytes) else None


def _in_srgb(pixels: np.ndarray, transform: ImageCms.ImageCmsTransform | None) -> np.ndarray:
    if transform is None or pixels.ndim == 2:
        return pixels
    return in_strips(lambda rows: np.asarray(transform.apply(Image.fromarray(pixels[rows]))), pixels.shape)


def _turn_left_to_do(image: Image.Image) -> int:
    """Gives the orientation of the decoded pixels. A TIFF's decoders have turned them already."""
    # Only the tag is read. `ImageOps.exif_transpose` rewrites all the others, and fails on an odd one.
    return 1 if image.format == "TIFF" else _orientation(image)


def _decoded(image: Image.Image) -> np.ndarray:
    """Grey, RGB or RGBA, at the file's own depth."""
    # Pillow would keep only the high byte of deep colour, and hold four copies of a WebP.
    is_huge_webp = image.format == "WEBP" and _is_huge(image) and not _is_paged(image)
    file = getattr(image, "fp", None) if is_huge_webp else _undecoded_file(image)
    if file and (is_huge_webp or _has_deep_colour(image)):
        file.seek(0)
        page = image.tell()
        data = np.frombuffer(file.read(), np.uint8)
        decoded, pages = cv2.imdecodemulti(data, cv2.IMREAD_UNCHANGED, None, (page, page + 1))
        if not decoded:
            raise OSError("it is truncated or damaged")
        bgr = pages[0]
        return cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB if bgr.shape[2] == 3 else cv2.COLOR_BGRA2RGBA, bgr)
    image.load()  # which may turn a TIFF, and so change its size
    mode = "RGBA" if image.has_transparency_data else "L" if image.mode in ("1", "L") else "RGB"

    def convert(rows: slice) -> np.ndarray:
        strip = image.crop((0, rows.start, image.width, rows.stop))
        if image.mode == "CMYK" and (inks := _transform(image, "CMYK")):
            return np.asarray(inks.apply(strip))
        return np.asarray(strip if image.mode in (mode, *_DEEP_MODES) else strip.convert(mode))

    return in_strips(convert, (image.height, image.width))


def _has_deep_colour(image: Image.Image) -> bool:
    decoder, _, _, arguments = image.tile[0]  # type: ignore[attr-defined]
    is_deep = arguments[1] > 255 if decoder == "ppm" else ";16" in str(arguments)
    return is_deep and image.mode in ("RGB", "RGBA") and image.format in ("PNG", "TIFF", "PPM")


def _orientation(image: Image.Image) -> int:
    try:
        orientation = image.getexif().get(ExifTags.Base.Orientation)
    except (SyntaxError, TypeError, ValueError, struct.error):  # viewers ignore broken EXIF too
        return 1
    return int(orientation) if orientation in ORIENTATIONS else 1


@functools.lru_cache(16)
def to_srgb(profile: bytes, mode: str, true_hues: bool = True) -> ImageCms.ImageCmsTransform | None:
    """The transform for `RGB` or `CMYK` pixels with this ICC profile, or `None` if they need none.

    Without `true_hues`, a profile needs none if it leaves greys as they are, as phones' Display P3 does.
    """
    try:
        transform = ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB")
    except ImageCms.PyCMSError:  # viewers too ignore a profile that is broken, or is for other channels
        return None
    if mode != "RGB":
        return transform
    levels = itertools.product((32, 96, 160, 224), repeat=3)
    colours = np.array([[each for each in levels if true_hues or len(set(each)) == 1]], np.uint8)
    moves = np.asarray(transform.apply(Image.fromarray(colours)), int) - colours
    return transform if np.abs(moves).max() > _SAME_COLOUR else None
